"""A model's card on the Hub: read at one revision, and updated against it in one commit."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from reportgen.errors import InputError
from reportgen.publish.manifest import MANIFEST, Manifest, hashes, parse_manifest
from reportgen.sources.hub import hub_client

CARD = "README.md"
FOLDER = "report"


@dataclass(frozen=True)
class RemoteCard:
    repository: str
    revision: str | None
    contents: bytes
    manifest: Manifest
    report_files: frozenset[str]


def read_remote(repository: str) -> RemoteCard:
    with hub_client(repository) as hub:
        info = hub.model_info(repository)
        names = {file.rfilename for file in info.siblings or []}
        card, manifest = (
            Path(str(hub.hf_hub_download(repository, name, revision=info.sha))).read_bytes() if name in names else b""
            for name in (CARD, f"{FOLDER}/{MANIFEST}")
        )
    in_folder = frozenset(name.removeprefix(f"{FOLDER}/") for name in names if name.startswith(f"{FOLDER}/"))
    return RemoteCard(repository, info.sha, card, parse_manifest(manifest), in_folder)


def push(
    remote: RemoteCard, card: bytes, files: Mapping[str, bytes], manifest: Manifest, *, create_pr: bool, force: bool
) -> str | None:
    """Return the address of the commit or pull request, or None if the Hub has all of this already."""
    manifest = replace(manifest, files=hashes(files))
    if card == remote.contents and manifest == remote.manifest and remote.report_files >= files.keys():
        return None
    foreign = sorted((remote.report_files & files.keys()) - remote.manifest.files.keys())
    if foreign and not force:
        reason = f"has a {FOLDER}/{foreign[0]} that reportgen did not write; overwrite it with --force"
        raise InputError(remote.repository, reason)
    uploads = {f"{FOLDER}/{name}": contents for name, contents in {**files, MANIFEST: manifest.encoded()}.items()}
    outdated = sorted((remote.report_files & remote.manifest.files.keys()) - files.keys())
    with hub_client(remote.repository) as hub:
        from huggingface_hub import CommitOperationAdd, CommitOperationDelete

        commit = hub.create_commit(
            remote.repository,
            [
                *(CommitOperationAdd(name, contents) for name, contents in {CARD: card, **uploads}.items()),
                *(CommitOperationDelete(f"{FOLDER}/{name}") for name in outdated),
            ],
            commit_message="Update the training report",
            parent_commit=remote.revision,
            create_pr=create_pr,
        )
    return commit.pr_url or commit.commit_url
