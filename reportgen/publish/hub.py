"""Reads a repository on the Hub at one revision, and updates it against that revision in one commit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from reportgen.publish.folder import refuse_to_overwrite
from reportgen.publish.manifest import RunManifest, file_hash, parse_manifest
from reportgen.sources.file_names import CARD, MANIFEST, is_weights
from reportgen.sources.hub.client import call_with_deadline, call_with_retry, file_hashes, file_sizes, timeout
from reportgen.sources.weights.files import WeightFiles

FOLDER = "report"
_PAGE = "report.md"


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


@dataclass(frozen=True)
class Commit:
    remote: Remote
    uploads: Mapping[str, bytes]
    deletions: Sequence[str] = ()

    def in_words(self) -> list[str]:
        """Return a line for each file that the commit uploads or deletes."""
        where = self.remote.where
        uploads = [f"{where}: upload {name} ({len(contents):,} bytes)" for name, contents in self.uploads.items()]
        return [*uploads, *(f"{where}: delete {name}" for name in self.deletions)]

    def push(self, *, create_pr: bool = False) -> str:
        """Send the commit, and return the address of it or of the pull request."""
        from huggingface_hub import CommitOperationAdd, CommitOperationDelete

        commit = call_with_deadline(
            self.remote.where,
            lambda hub: hub.create_commit(
                self.remote.repository,
                [
                    *(CommitOperationAdd(name, contents) for name, contents in self.uploads.items()),
                    *map(CommitOperationDelete, self.deletions),
                ],
                repo_type=self.remote.kind,
                commit_message="Update the training report",
                parent_commit=self.remote.revision,
                create_pr=create_pr,
            ),
        )
        return commit.pr_url or commit.commit_url


def read_remote(repository: str, kind: str = "model") -> Remote:
    """Read a repository's list of files, its card and our manifest."""
    where = Remote(repository, kind).where
    info = call_with_retry(
        where, lambda hub: hub.repo_info(repository, repo_type=kind, files_metadata=True, timeout=timeout())
    )
    names = frozenset(file_sizes(info, where))

    def contents(name: str) -> bytes:
        if name not in names:
            return b""
        path = call_with_retry(
            where, lambda hub: hub.hf_hub_download(repository, name, repo_type=kind, revision=info.sha)
        )
        return Path(str(path)).read_bytes()

    manifest = contents(MANIFEST if kind == "space" else f"{FOLDER}/{MANIFEST}")
    page = file_hash(_PAGE, contents(f"{FOLDER}/{_PAGE}"))
    return Remote(
        repository,
        kind,
        revision=info.sha,
        private=bool(info.private),
        gated=bool(info.gated),
        names=names,
        card=contents(CARD),
        manifest=parse_manifest(manifest, RunManifest),
        page_hash=page,
        weights={name: digest for name, digest in file_hashes(info).items() if is_weights(name)},
    )


def has_other_weights(remote: Remote, local: WeightFiles) -> bool:
    """Return whether a repository has weights, and not these. Local files are read whole, to get the Hub's hash."""
    if not remote.weights:
        return False
    return not all(file.has_the_hash(remote.weights.get(file.path.name, "")) for file in local.files)


def model_commit(
    remote: Remote, card: bytes, files: Mapping[str, bytes], manifest: RunManifest, *, force: bool
) -> Commit | None:
    """Return the commit that uploads the card and the report, or None if the Hub has all of it already."""
    manifest = manifest.with_files(files)
    present = report_files_in(remote)
    if card == remote.card and manifest == remote.manifest and present >= files.keys():
        return None
    for name in () if force else sorted(present & files.keys()):
        # Only the Markdown can be edited on the Hub's pages, so the other files are not downloaded to compare them.
        found = remote.page_hash if name == _PAGE else remote.manifest.files.get(name, "not ours")
        refuse_to_overwrite(f"{remote.repository}/{FOLDER}/{name}", remote.manifest, name, found)
    uploads = {f"{FOLDER}/{name}": contents for name, contents in {**files, MANIFEST: manifest.encoded()}.items()}
    outdated = sorted((present & remote.manifest.files.keys()) - files.keys())
    return Commit(remote, {CARD: card, **uploads}, [f"{FOLDER}/{name}" for name in outdated])


def report_files_in(remote: Remote) -> set[str]:
    """Return the names of the files in a repository's report folder."""
    return {name.removeprefix(f"{FOLDER}/") for name in remote.names if name.startswith(f"{FOLDER}/")}
