"""Downloads the few small files of a run from the Hub. Of its weights, only the listing and the headers are read."""

import json
import logging
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import quote

from reportgen.errors import InputError
from reportgen.sources.file_names import (
    MAX_PREDICTIONS_BYTES,
    MAX_SIDE_BYTES,
    MAX_STATE_BYTES,
    STATE,
    is_checkpoint,
    is_predictions,
    is_side_file,
    is_weights,
    newest_checkpoints,
)
from reportgen.sources.formats.kinds import kind_on_the_hub
from reportgen.sources.hub.client import Unreachable, call_with_retry, file_hashes, file_sizes, parse_address, timeout
from reportgen.sources.public_names import LAUNCH_FOLDER
from reportgen.sources.weights.files import WeightFile

_log = logging.getLogger("reportgen")

_CHECKPOINTS_FETCHED = 3  # The newest may be half written, and the next just being rotated away.


class Download(NamedTuple):
    folder: Path
    name: str
    """The name for a run that lies directly in the folder."""
    weights: dict[Path, WeightFile]


class _RepositoryFiles(NamedTuple):
    commit: str
    sizes: dict[str, int]
    hashes: dict[str, str]
    offline: bool = False


def download(address: str, kinds: Collection[str], predictions: str | None) -> Download:
    """Fetch a run's files into huggingface_hub's cache, or use the cached ones if the Hub is out of reach."""
    repository, revision, subfolder = parse_address(address)
    if subfolder.name == STATE or _kind_by_name(subfolder):
        subfolder = subfolder.parent
    listing = _listing(repository, revision, address)
    sizes = {PurePosixPath(name): size for name, size in listing.sizes.items()}
    wanted = _wanted(
        {path: size for path, size in sizes.items() if path.is_relative_to(subfolder)}, address, kinds, predictions
    )
    fetched = [_fetch(repository, str(path), listing, address) for path in wanted]
    snapshot = fetched[0].parents[len(wanted[0].parts) - 1]
    names = [
        repository.split("/")[1],
        *(part for part in subfolder.parts if not is_checkpoint(part) and not LAUNCH_FOLDER.match(part)),
    ]
    weights, homes = {}, {folder for path in wanted for folder in path.parents}
    for name, size in listing.sizes.items():
        if is_weights(PurePosixPath(name).name) and PurePosixPath(name).parent in homes:
            header = header_of(repository, listing.commit, name, is_offline=listing.offline)
            # Without a hash, the name keeps it from passing for any other file.
            weights[snapshot / name] = WeightFile(snapshot / name, size, listing.hashes.get(name) or name, header)
    return Download(snapshot / subfolder, names[-1], weights)


def _listing(repository: str, revision: str, address: str) -> _RepositoryFiles:
    asked = None if revision == "main" else revision
    try:
        info = call_with_retry(
            address, lambda hub: hub.model_info(repository, revision=asked, files_metadata=True, timeout=timeout())
        )
    except Unreachable:
        if cached := _remembered(repository, revision) or _cached_by_others(repository, revision):
            _log.warning("%s: the Hub is out of reach, so the copy in the cache is used.", address)
            return cached
        raise
    sizes = file_sizes(info, address)
    listing = _RepositoryFiles(str(info.sha), sizes, file_hashes(info))
    with suppress(OSError):  # A read-only cache only costs the use offline.
        _note(repository, revision).write_text(json.dumps(listing[:3]), encoding="utf-8")
    return listing


def _note(repository: str, revision: str) -> Path:
    """Return the file in which we note a branch's commit. We fetch by commit, so the cache does not learn it."""
    from huggingface_hub import cached_assets_path

    return Path(cached_assets_path("reportgen", repository), f"{quote(revision, safe='')}.json")


def _remembered(repository: str, revision: str) -> _RepositoryFiles | None:
    try:
        commit, sizes, hashes = json.loads(_note(repository, revision).read_bytes())
        return _RepositoryFiles(str(commit), dict(sizes), dict(hashes), offline=True)
    except (OSError, ValueError, TypeError):
        return None


def _cached_by_others(repository: str, revision: str) -> _RepositoryFiles | None:
    from huggingface_hub import snapshot_download

    try:
        snapshot = Path(snapshot_download(repository, revision=revision, local_files_only=True))
    except OSError:
        return None
    sizes = {
        path.relative_to(snapshot).as_posix(): path.stat().st_size for path in snapshot.rglob("*") if path.is_file()
    }
    return _RepositoryFiles(snapshot.name, sizes, {}, offline=True)


def _fetch(repository: str, name: str, listing: _RepositoryFiles, address: str) -> Path:
    revision, offline = listing.commit, listing.offline
    return Path(
        str(
            call_with_retry(
                address, lambda hub: hub.hf_hub_download(repository, name, revision=revision, local_files_only=offline)
            )
        )
    )


def _wanted(
    sizes: dict[PurePosixPath, int], address: str, kinds: Collection[str], predictions: str | None
) -> list[PurePosixPath]:
    sizes = {path: size for path, size in sizes.items() if ".." not in path.parts}
    homes = {path.parent for path in sizes if path.name == STATE and "state" in kinds}
    roots = {home.parent if is_checkpoint(home.name) else home for home in homes}
    # Beside a root's own state, other logs would add little for their download.
    logs = [path for path in sizes if _kind_by_name(path) in kinds and homes.isdisjoint(path.parents)]
    folders = roots | {parent for path in logs for parent in path.parents}
    for root in roots:
        checkpoints = newest_checkpoints(one.name for one in homes if one.parent == root)
        folders |= {root / name for name in checkpoints[:_CHECKPOINTS_FETCHED]}
    states = [home / STATE for home in homes & folders]
    if not states and not logs:
        raise InputError(address, f"holds no {STATE} or other log; its author has to upload one")
    if any(sizes[path] > MAX_STATE_BYTES for path in states):
        raise InputError(address, f"holds a state larger than the limit of {MAX_STATE_BYTES // 1024**2} MiB")
    side_files = [path for path in sizes if path.parent in folders and is_side_file(path.name)]
    side_files += [
        path
        for path in sizes
        if is_weights(path.name.removesuffix(".index.json")) and path.suffix == ".json" and path.parent in folders
    ]
    small_logs = [path for path in logs if sizes[path] <= MAX_STATE_BYTES]
    wanted = {*states, *small_logs, *(path for path in side_files if sizes[path] <= MAX_SIDE_BYTES)}
    saved = (
        [folder / predictions for folder in folders]
        if predictions
        else [path for path in side_files if is_predictions(path.name)]
    )
    wanted.update(path for path in saved if 0 < sizes.get(path, 0) <= MAX_PREDICTIONS_BYTES)
    if not wanted:
        raise InputError(address, f"holds only logs larger than the limit of {MAX_STATE_BYTES // 1024**2} MiB")
    return sorted(wanted)


def _kind_by_name(path: PurePosixPath) -> str | None:
    """Return the kind of a log other than the state. Checkpoints hold no such logs."""
    if is_checkpoint(path.parent.name) or path.name == STATE:
        return None
    return kind_on_the_hub(path.name)


def header_of(repository: str, commit: str, name: str, *, is_offline: bool) -> Mapping[str, Any] | None:
    """Return the header of a safetensors file outside the checkpoints, or None. It is fetched once for each commit."""
    from huggingface_hub import cached_assets_path

    path = PurePosixPath(name)
    if path.suffix != ".safetensors" or is_checkpoint(path.parent.name):
        return None
    with suppress(OSError, ValueError, InputError):
        kept = Path(cached_assets_path("reportgen", repository), f"{commit}-{'--'.join(path.parts)}.json")
        if kept.exists() or is_offline:
            return dict(json.loads(kept.read_bytes()))
        found = call_with_retry(
            repository, lambda hub: hub.parse_safetensors_file_metadata(repository, name, revision=commit)
        )
        header = {tensor: vars(entry) for tensor, entry in found.tensors.items()}
        kept.write_text(json.dumps(header), encoding="utf-8")
        return header
    return None
