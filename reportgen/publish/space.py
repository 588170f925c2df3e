"""Publishes the HTML page in a static Space. A model's repository would only offer it as a download.

The Space holds index.html, a card of its own and a manifest. The manifest names the model, which shows that reportgen
made the Space for that model:

    {"schema": 1, "fingerprint": "9c1e…", "files": {"index.html": "41ab…"}, "inputs": {"model": "acme/whisper-ward"}}
"""

import re
from dataclasses import dataclass

import yaml

from reportgen.errors import InputError
from reportgen.publish.hub import Commit, Remote, read_remote
from reportgen.publish.manifest import Manifest
from reportgen.sources.file_names import CARD, MANIFEST
from reportgen.sources.hub.client import NoSuchRepository, call_with_deadline

_PAGE = "index.html"
_LINK_TO_SPACE = re.compile(r"\]\((\S+/spaces/[\w.-]+/[\w.-]+)\)")


@dataclass(frozen=True)
class Space:
    """The Space that serves a model's page, which may still have to be created."""

    remote: Remote
    """The Space's own repository."""
    model: Remote
    exists: bool

    @property
    def url(self) -> str:
        from huggingface_hub import constants

        return f"{constants.ENDPOINT}/spaces/{self.remote.repository}"

    @property
    def is_ours(self) -> bool:
        """Return whether reportgen made this Space for this model."""
        return self.remote.manifest.inputs.get("model") == self.model.repository

    def is_built_from(self, fingerprint: str | None) -> bool:
        """Return whether the Space has our page for these inputs."""
        if not self.is_ours or _PAGE not in self.remote.names:
            return False
        return self.remote.manifest.fingerprint == fingerprint

    def make_commit(self, page: bytes, fingerprint: str | None) -> Commit | None:
        """Return the commit that uploads the page, or None if the Space has it already."""
        manifest = Manifest(fingerprint=fingerprint, inputs={"model": self.model.repository})
        manifest = manifest.with_files({_PAGE: page})
        if self.is_built_from(fingerprint) and manifest.files == self.remote.manifest.files:
            return None
        uploads = {_PAGE: page, MANIFEST: manifest.encoded()}
        # A card that we wrote before is kept, because its owner may have given it another title or emoji.
        has_our_card = self.is_ours and bool(self.remote.card)
        if not has_our_card:
            uploads[CARD] = self._make_card()
        return Commit(self.remote, uploads)

    def describe(self, commit: Commit | None) -> list[str]:
        """Return a line for each thing that `publish` would do."""
        lines = []
        if not self.exists:
            visibility = "private" if self._must_be_private else "public"
            lines.append(f"{self.remote.where}: create as a {visibility} static Space")
        elif self._is_too_public:
            lines.append(f"{self.remote.where}: make private, because the model is private or gated")
        if commit:
            lines += commit.describe()
            card = commit.uploads.get(CARD, b"").decode()
            lines += [f"  {line}" for line in card.splitlines()]
        return lines

    def publish(self, commit: Commit | None) -> None:
        """Create the Space or make it private if necessary, and send the commit."""
        if not self.exists:
            self._create()
        elif self._is_too_public:
            self._make_private()
        if commit:
            commit.push()

    def _create(self) -> None:
        name = self.remote.repository
        private = self._must_be_private
        # Without exist_ok: a Space that this token cannot see is somebody's too.
        call_with_deadline(
            self.remote.where,
            lambda hub: hub.create_repo(name, repo_type="space", space_sdk="static", private=private),
        )

    def _make_private(self) -> None:
        name = self.remote.repository
        call_with_deadline(
            self.remote.where,
            lambda hub: hub.update_repo_settings(name, repo_type="space", private=True),
        )

    @property
    def _must_be_private(self) -> bool:
        """A Space cannot be gated, so a public one would show what a model's gate holds back."""
        return self.model.private or self.model.gated

    @property
    def _is_too_public(self) -> bool:
        return self._must_be_private and not self.remote.private

    def _make_card(self) -> bytes:
        """Return the Space's README.md, whose metadata tells the Hub which page to serve."""
        model = self.model.repository
        metadata = {
            "title": f"Training report of {model.split('/')[-1]}",
            "sdk": "static",
            "app_file": _PAGE,
            "models": [model],
        }
        front_matter = yaml.safe_dump(metadata, sort_keys=False)
        return f"---\n{front_matter}---\n\nMade with reportgen.\n".encode()


def read_space(repository: str, model: Remote, *, force: bool) -> Space:
    """Read a Space, which need not exist yet. Refuse someone else's, unless `force` is set."""
    try:
        space = Space(read_remote(repository, "space"), model, exists=True)
    except NoSuchRepository:
        return Space(Remote(repository, "space"), model, exists=False)
    is_empty = space.remote.names <= {".gitattributes"}
    if not (space.is_ours or is_empty or force):
        reason = "is a Space that reportgen did not make for this model; choose another with --space-id, or add --force"
        raise InputError(space.remote.where, reason)
    return space


def linked_space(section: str) -> str | None:
    """Return the Space's address that an earlier push put into a card's section, or None."""
    link = _LINK_TO_SPACE.search(section)
    if link is None:
        return None
    return link[1]
