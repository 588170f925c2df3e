"""Reads a repository on the Hub at one revision, and updates it against that revision in one commit.

These files of a model's repository concern reportgen:

    README.md                 The card.
    report/.reportgen.json    The manifest of the report.
    report/report.md, ...     The report's pages and figures.

A Space has its manifest in the root.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from reportgen.publish.folder import refuse_to_overwrite
from reportgen.publish.manifest import RunManifest, file_hash, parse_manifest
from reportgen.sources.file_names import CARD, MANIFEST, is_weights
from reportgen.sources.hub.client import call_with_deadline, call_with_retry, file_hashes, file_sizes, timeout
from reportgen.sources.weights.files import WeightFiles

if TYPE_CHECKING:
    from huggingface_hub import CommitInfo, HfApi

REPORT_FOLDER = "report"
"""The folder beside a model card that holds its report, on the Hub and on disk."""

_MARKDOWN_PAGE = "report.md"


@dataclass(frozen=True)
class Remote:
    """A repository on the Hub, as it was when we read it."""

    repository: str
    kind: str
    """`model` or `space`."""
    revision: str | None = None
    private: bool = False
    gated: bool = False
    names: frozenset[str] = frozenset()
    """The path of each of its files."""
    card: bytes = b""
    manifest: RunManifest = field(default_factory=RunManifest)
    page_hash: str | None = None
    """The hash of the report's Markdown page."""
    weights: Mapping[str, str] = field(default_factory=dict)
    """The hash of each file of weights in its root: SHA-256 for a large file, and else Git's own."""

    @property
    def where(self) -> str:
        """Return the repository's name for use in a message."""
        if self.kind == "space":
            return f"spaces/{self.repository}"
        return self.repository

    @property
    def report_files(self) -> set[str]:
        """Return the names of the files in the report folder, without that folder's name."""
        prefix = f"{REPORT_FOLDER}/"
        return {name.removeprefix(prefix) for name in self.names if name.startswith(prefix)}


@dataclass(frozen=True)
class Commit:
    """Changes to a repository, which have not been sent yet."""

    remote: Remote
    uploads: Mapping[str, bytes]
    """The contents of each file, by its path in the repository."""
    deletions: Sequence[str] = ()

    def describe(self) -> list[str]:
        """Return a line for each file that the commit uploads or deletes."""
        where = self.remote.where
        lines = []
        for name, contents in self.uploads.items():
            lines.append(f"{where}: upload {name} ({len(contents):,} bytes)")
        for name in self.deletions:
            lines.append(f"{where}: delete {name}")
        return lines

    def push(self, *, create_pr: bool = False) -> str:
        """Send the commit, and return the address of it or of the pull request."""
        from huggingface_hub import CommitOperationAdd, CommitOperationDelete

        def create_commit(hub: "HfApi") -> "CommitInfo":
            additions = [CommitOperationAdd(name, data) for name, data in self.uploads.items()]
            deletions = [CommitOperationDelete(name) for name in self.deletions]
            return hub.create_commit(
                self.remote.repository,
                [*additions, *deletions],
                repo_type=self.remote.kind,
                commit_message="Update the training report",
                parent_commit=self.remote.revision,  # A change since we read it must not be overwritten.
                create_pr=create_pr,
            )

        commit = call_with_deadline(self.remote.where, create_commit)
        return commit.pr_url or commit.commit_url


def read_remote(repository: str, kind: str = "model") -> Remote:
    """Read a repository's list of files, its card and our manifest."""
    where = Remote(repository, kind).where
    info = call_with_retry(
        where,
        lambda hub: hub.repo_info(repository, repo_type=kind, files_metadata=True, timeout=timeout()),
    )
    names = frozenset(file_sizes(info, where))

    def download(name: str) -> bytes:
        """Return a file's contents at the revision that was listed, or nothing if there is no such file."""
        if name not in names:
            return b""
        path = call_with_retry(
            where,
            lambda hub: hub.hf_hub_download(repository, name, repo_type=kind, revision=info.sha),
        )
        return Path(str(path)).read_bytes()

    manifest = download(MANIFEST if kind == "space" else _in_report_folder(MANIFEST))
    page = download(_in_report_folder(_MARKDOWN_PAGE))
    card = download(CARD)
    weights = {name: digest for name, digest in file_hashes(info).items() if is_weights(name)}
    return Remote(
        repository,
        kind,
        revision=info.sha,
        private=bool(info.private),
        gated=bool(info.gated),
        names=names,
        card=card,
        manifest=parse_manifest(manifest, RunManifest),
        page_hash=file_hash(_MARKDOWN_PAGE, page),
        weights=weights,
    )


def has_other_weights(remote: Remote, local: WeightFiles) -> bool:
    """Return whether a repository has weights, and not these. Local files are read whole, to get the Hub's hash."""
    if not remote.weights:
        return False
    for file in local.files:
        remote_hash = remote.weights.get(file.path.name, "")
        if not file.matches_hash(remote_hash):
            return True
    return False


def make_model_commit(
    remote: Remote, card: bytes, files: Mapping[str, bytes], manifest: RunManifest, *, force: bool
) -> Commit | None:
    """Return the commit that uploads the card and the report, or None if the Hub has all of it already."""
    manifest = manifest.with_files(files)
    present = remote.report_files
    if card == remote.card and manifest == remote.manifest and present >= files.keys():
        return None
    if not force:
        for name in sorted(present & files.keys()):
            _refuse_to_overwrite_on_hub(remote, name)

    uploads = {CARD: card}
    for name, contents in files.items():
        uploads[_in_report_folder(name)] = contents
    uploads[_in_report_folder(MANIFEST)] = manifest.encoded()

    # Only a file that an earlier push has listed is ours to delete.
    our_old_files = present & remote.manifest.files.keys()
    outdated = sorted(our_old_files - files.keys())
    return Commit(remote, uploads, [_in_report_folder(name) for name in outdated])


def _refuse_to_overwrite_on_hub(remote: Remote, name: str) -> None:
    """Raise an error if a file in the report folder is not ours, or was edited."""
    if name == _MARKDOWN_PAGE:
        digest = remote.page_hash
    else:
        # Only the Markdown can be edited on the Hub's pages, so the other files are not downloaded to compare them.
        digest = remote.manifest.files.get(name, "not ours")
    where = f"{remote.repository}/{_in_report_folder(name)}"
    refuse_to_overwrite(where, remote.manifest, name, digest)


def _in_report_folder(name: str) -> str:
    return f"{REPORT_FOLDER}/{name}"
