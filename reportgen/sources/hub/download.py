"""Downloads the few small files of a run from the Hub. Of its weights, only the listing and the headers are read.

The files go into huggingface_hub's cache. We keep two more kinds of file in its assets folder, for each repository:

    main.json                          the listing of a revision, for use offline: [commit, {name: size}, {name: hash}]
    <commit>-model.safetensors.json    the header of a file of weights
"""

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

_FileSizes = dict[PurePosixPath, int]
"""The size of each file in bytes, by its path in the repository."""


class Download(NamedTuple):
    """The local copy of what an address names."""

    path: Path
    """A folder, or a log whose name does not show its kind."""
    name: str
    """The name for a run that lies directly in the folder."""
    weights: dict[Path, WeightFile]
    """The files of weights, which are not downloaded, by the paths that they would have."""
    files: dict[Path, bool]
    """Whether each file that is not empty was downloaded, by the path that it has or would have."""


class _RepositoryFiles(NamedTuple):
    """The listing of a repository at one commit."""

    commit: str
    sizes: dict[str, int]
    hashes: dict[str, str]
    offline: bool = False
    """Whether the listing comes from the cache, because the Hub is out of reach."""


def download(address: str, kinds: Collection[str], predictions: str | None) -> Download:
    """Fetch a run's files into huggingface_hub's cache, or use the cached ones if the Hub is out of reach.

    `kinds` are the kinds of log to fetch, and `predictions` is the file that the config names, if any.
    """
    repository, revision, subfolder = parse_address(address)
    if subfolder.name == STATE or _kind_of_other_log(subfolder):  # The address names a log, and not a folder.
        subfolder = subfolder.parent
    listing = _list_repository(repository, revision, address)
    sizes = _sizes_within(subfolder, listing)
    if subfolder in sizes:  # It names a log with an unusual name, which is then read by its contents.
        wanted = _select_named_file(subfolder, sizes[subfolder], address)
    else:
        wanted = _select_files(sizes, address, kinds, predictions)
    local_paths = [_fetch_file(repository, str(path), listing, address) for path in wanted]

    # The snapshot is the folder in the cache that stands for the top of the repository.
    depth = len(wanted[0].parts)
    snapshot = local_paths[0].parents[depth - 1]
    weights = _list_weights(repository, listing, wanted, snapshot)
    downloaded = set(wanted)
    files = {snapshot / path: path in downloaded for path in sizes if sizes[path]}
    return Download(snapshot / subfolder, _run_name(repository, subfolder), weights, files)


def _run_name(repository: str, subfolder: PurePosixPath) -> str:
    """Return the innermost folder that is not named after a checkpoint or a launch, or else the model's name."""
    for folder in reversed(subfolder.parts):
        if not is_checkpoint(folder) and not LAUNCH_FOLDER.match(folder):
            return folder
    _owner, model = repository.split("/")
    return model


def _fetch_file(repository: str, name: str, listing: _RepositoryFiles, address: str) -> Path:
    local_path = call_with_retry(
        address,
        lambda hub: hub.hf_hub_download(repository, name, revision=listing.commit, local_files_only=listing.offline),
    )
    return Path(str(local_path))


# The listing of the repository


def _list_repository(repository: str, revision: str, address: str) -> _RepositoryFiles:
    """Ask the Hub for the files of a revision. If it is out of reach, take them from the cache."""
    asked_revision = None if revision == "main" else revision
    try:
        info = call_with_retry(
            address,
            lambda hub: hub.model_info(repository, revision=asked_revision, files_metadata=True, timeout=timeout()),
        )
    except Unreachable:
        cached = _read_saved_listing(repository, revision)
        if cached is None:
            cached = _list_cached_snapshot(repository, revision)
        if cached is None:
            raise
        _log.warning("%s: the Hub cannot be reached, so the cached copy is used.", address)
        return cached

    listing = _RepositoryFiles(str(info.sha), file_sizes(info, address), file_hashes(info))
    with suppress(OSError):  # With a read-only cache, only the use offline is lost.
        text = json.dumps([listing.commit, listing.sizes, listing.hashes])
        _saved_listing_path(repository, revision).write_text(text, encoding="utf-8")
    return listing


def _saved_listing_path(repository: str, revision: str) -> Path:
    """Return the file in which we keep a revision's listing.

    We fetch files by commit, so huggingface_hub's cache does not learn which commit a branch is at.
    """
    return _asset_path(repository, f"{quote(revision, safe='')}.json")


def _asset_path(repository: str, name: str) -> Path:
    from huggingface_hub import cached_assets_path

    return Path(cached_assets_path("reportgen", repository), name)


def _read_saved_listing(repository: str, revision: str) -> _RepositoryFiles | None:
    try:
        commit, sizes, hashes = json.loads(_saved_listing_path(repository, revision).read_bytes())
        return _RepositoryFiles(str(commit), dict(sizes), dict(hashes), offline=True)
    except (OSError, ValueError, TypeError):
        return None


def _list_cached_snapshot(repository: str, revision: str) -> _RepositoryFiles | None:
    """Return the files that another program has downloaded into the cache, or None. Their hashes are not known."""
    from huggingface_hub import snapshot_download

    try:
        snapshot = Path(snapshot_download(repository, revision=revision, local_files_only=True))
    except OSError:
        return None
    sizes = {}
    for path in snapshot.rglob("*"):
        if path.is_file():
            sizes[path.relative_to(snapshot).as_posix()] = path.stat().st_size
    return _RepositoryFiles(snapshot.name, sizes, {}, offline=True)


# Choosing what to download


def _sizes_within(subfolder: PurePosixPath, listing: _RepositoryFiles) -> _FileSizes:
    """Return the sizes of the files below a folder. A path with `..` is left out, because it may lead elsewhere."""
    sizes = {}
    for name, size in listing.sizes.items():
        path = PurePosixPath(name)
        if path.is_relative_to(subfolder) and ".." not in path.parts:
            sizes[path] = size
    return sizes


def _select_named_file(path: PurePosixPath, size: int, address: str) -> list[PurePosixPath]:
    if is_weights(path.name):
        raise InputError(address, "is a file of weights, not a log", "pass its folder")
    if size > MAX_STATE_BYTES:
        raise InputError(address, f"is larger than the limit of {MAX_STATE_BYTES // 1024**2} MiB")
    return [path]


def _select_files(
    sizes: _FileSizes, address: str, kinds: Collection[str], predictions: str | None
) -> list[PurePosixPath]:
    """Return the logs and the side files to download. Raise an InputError if there is no log that can be read."""
    state_folders: set[PurePosixPath] = set()
    if "state" in kinds:
        state_folders = {path.parent for path in sizes if path.name == STATE}
    other_logs = []
    for path in sizes:
        # Beside or below a state, other logs would add little for their download.
        if _kind_of_other_log(path) in kinds and state_folders.isdisjoint(path.parents):
            other_logs.append(path)
    folders = _select_folders(state_folders, other_logs)
    states = [folder / STATE for folder in state_folders & folders]

    log_limit = f"the limit of {MAX_STATE_BYTES // 1024**2} MiB"
    if not states and not other_logs:
        raise InputError(address, f"contains no {STATE} or other log", "ask its author to upload one")
    if any(sizes[path] > MAX_STATE_BYTES for path in states):
        raise InputError(address, f"has a {STATE} larger than {log_limit}")

    wanted = set(states)
    wanted.update(path for path in other_logs if sizes[path] <= MAX_STATE_BYTES)
    wanted.update(_select_side_files(sizes, folders, predictions))
    if not wanted:
        raise InputError(address, f"has only logs larger than {log_limit}")
    return sorted(wanted)


def _select_folders(state_folders: set[PurePosixPath], other_logs: list[PurePosixPath]) -> set[PurePosixPath]:
    """Return the root of each run with a state, its newest checkpoints, and every folder above another log."""
    roots = set()
    for folder in state_folders:
        if is_checkpoint(folder.name):
            roots.add(folder.parent)
        else:
            roots.add(folder)

    selected = set(roots)
    for root in roots:
        subfolder_names = [folder.name for folder in state_folders if folder.parent == root]
        for name in newest_checkpoints(subfolder_names)[:_CHECKPOINTS_FETCHED]:
            selected.add(root / name)
    for log in other_logs:
        selected.update(log.parents)
    return selected


def _select_side_files(sizes: _FileSizes, folders: set[PurePosixPath], predictions: str | None) -> set[PurePosixPath]:
    """Return the side files in these folders that are within their limits. Predictions have a higher limit."""
    side_files = []
    for path in sizes:
        if path.parent in folders and (is_side_file(path.name) or _is_index_of_shards(path)):
            side_files.append(path)
    selected = {path for path in side_files if sizes[path] <= MAX_SIDE_BYTES}

    if predictions:
        prediction_files = [folder / predictions for folder in folders]
    else:
        prediction_files = [path for path in side_files if is_predictions(path.name)]
    for path in prediction_files:
        if 0 < sizes.get(path, 0) <= MAX_PREDICTIONS_BYTES:
            selected.add(path)
    return selected


def _is_index_of_shards(path: PurePosixPath) -> bool:
    """Return whether a file is named like `model.safetensors.index.json`."""
    return path.suffix == ".json" and is_weights(path.name.removesuffix(".index.json"))


def _kind_of_other_log(path: PurePosixPath) -> str | None:
    """Return the kind of a log other than the state, or None. Checkpoints hold no such logs."""
    if is_checkpoint(path.parent.name) or path.name == STATE:
        return None
    return kind_on_the_hub(path.name)


# The weights


def _list_weights(
    repository: str, listing: _RepositoryFiles, downloaded: list[PurePosixPath], snapshot: Path
) -> dict[Path, WeightFile]:
    """Describe the files of weights that lie beside or above a downloaded file."""
    folders: set[PurePosixPath] = set()
    for path in downloaded:
        folders.update(path.parents)

    weights = {}
    for name, size in listing.sizes.items():
        path = PurePosixPath(name)
        if not is_weights(path.name) or path.parent not in folders:
            continue
        header = _fetch_header(repository, name, listing)
        # Where the hash is not known, the name keeps the file from passing for any other.
        digest = listing.hashes.get(name) or name
        local_path = snapshot / name
        weights[local_path] = WeightFile(local_path, size, digest, header)
    return weights


def _fetch_header(repository: str, name: str, listing: _RepositoryFiles) -> Mapping[str, Any] | None:
    """Return the header of a safetensors file outside the checkpoints, or None. It is fetched once for each commit."""
    path = PurePosixPath(name)
    if path.suffix != ".safetensors" or is_checkpoint(path.parent.name):
        return None
    flat_name = "--".join(path.parts)
    try:
        saved_header = _asset_path(repository, f"{listing.commit}-{flat_name}.json")
        if saved_header.exists() or listing.offline:
            return dict(json.loads(saved_header.read_bytes()))
        metadata = call_with_retry(
            repository,
            lambda hub: hub.parse_safetensors_file_metadata(repository, name, revision=listing.commit),
        )
        header = {tensor: vars(entry) for tensor, entry in metadata.tensors.items()}
        saved_header.write_text(json.dumps(header), encoding="utf-8")
    except (OSError, ValueError, InputError):
        return None
    return header
