"""Lists the files of an input that look relevant and that no run has, and gives each to the nearest runs.

Only what the user named is searched: a folder and what lies beneath it, or the folder of a named file. Each run's own
folder is searched by itself, so that its notice is the same whichever other runs are built with it.
"""

import glob
import os
import re
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from pathlib import Path

from reportgen.sources.file_names import (
    HPARAMS_FOLDER,
    MANIFEST,
    PREDICTIONS_FOLDER,
    STATE,
    absolute,
    error_stream_of,
    is_checkpoint,
)
from reportgen.sources.formats.kinds import kind_of_file
from reportgen.sources.source import RunFiles
from reportgen.sources.unused import signs

# These limits keep the search of a folder with a dataset to a fraction of a second. Folders are searched level by
# level, so a limit cuts off only what lies deepest.
_MAX_DEPTH = 5
_MAX_ENTRIES = 20_000
_MAX_ENTRIES_IN_A_FOLDER = 10_000  # A larger folder is skipped whole, because its listing comes in no fixed order.
_MAX_ENTRIES_BESIDE_A_LOG = 200  # Each log of such a pile may be named, and then lists the folder again.
_MAX_LOOKS = 400
_MAX_LOOKS_IN_A_FOLDER = 100
_MAX_VAIN_LOOKS_AT_NUMBERED_FILES = 3  # If `1.txt` to `3.txt` show nothing, neither will `4.txt`.

# A folder with one of these holds our own reports, installed packages, a saved dataset or another repository.
_SIGNS_OF_A_FOREIGN_FOLDER = {MANIFEST, "pyvenv.cfg", "conda-meta", "dataset_dict.json", ".git"}
# Trackers keep a second copy of what the Trainer logs, and logs of their own.
_FOREIGN_FOLDERS = {"wandb", "mlruns", "swanlog", "node_modules", "site-packages", "__pycache__"}
_OUR_TABLES = ("history.csv", "index.csv")

_ERROR_REASON = "shows an error, but could not be matched to this training"


@dataclass
class _Looks:
    """How many more files one search may open."""

    left: int = _MAX_LOOKS


def add_unused_files(
    runs: Sequence[RunFiles],
    typed: str,
    kinds: Collection[str],
    reasons: Mapping[Path, str],
) -> list[RunFiles]:
    """Return the runs of an input with their `unused` files. `reasons` has the logs that were given to no run."""
    taken: set[Path] = set()
    for run in runs:
        taken.update(map(absolute, run.paths))

    if runs and runs[0].listed_files is not None:
        unused = dict.fromkeys(_search_listing(runs[0].listed_files, taken, kinds), "")
    else:
        unused = {}
        for path in _search_disk(typed, runs, taken, kinds):
            unused[path] = _ERROR_REASON if signs.shows_an_error(path) else ""
    for path, reason in reasons.items():
        unused[absolute(path)] = reason

    unused_by_run: list[dict[Path, str]] = [{} for _ in runs]
    runs_by_folder = _runs_by_folder(runs)
    for path in sorted(unused):
        for position in _nearest_runs(path, runs, runs_by_folder):
            unused_by_run[position][path] = unused[path]
    return [replace(run, unused=own) for run, own in zip(runs, unused_by_run, strict=True)]


# Listing the files on disk


def _search_disk(typed: str, runs: Sequence[RunFiles], taken: set[Path], kinds: Collection[str]) -> set[Path]:
    matches = [Path(typed)]
    if not os.path.lexists(typed):
        matches = [Path(match) for match in glob.glob(typed, recursive=True)]  # noqa: PTH207 - may be absolute
    named = set(map(absolute, matches))
    named_folders = {path for path in named if path.is_dir()}
    places = {run.place for run in runs}

    # A folder beneath another that was named is reached from there, unless it is a run's.
    roots = {folder for folder in named_folders if named_folders.isdisjoint(folder.parents)}
    roots.update(place for place in places if not named_folders.isdisjoint(place.parents) and place.is_dir())

    found: set[Path] = set()
    for root in roots:
        found.update(_search_tree(root, roots, taken, kinds))
    for folder in {path.parent for path in named & taken if roots.isdisjoint(path.parents)}:
        if folder in places:
            found.update(_search_beside_main_log(folder, taken, kinds))
        else:
            found.update(_search_beside_any_log(folder) - taken)
    return found


def _search_tree(root: Path, other_roots: set[Path], taken: set[Path], kinds: Collection[str]) -> Iterator[Path]:
    looks = _Looks()
    for files in _walk(root, other_roots):
        others = [path for path in files if path not in taken and not _is_state_of_checkpoint(path)]
        yield from _telling_files(others, root, kinds, looks)


def _search_beside_main_log(folder: Path, taken: set[Path], kinds: Collection[str]) -> Iterator[Path]:
    """Return the files beside a named log that stands for its folder, as trainer_state.json does."""
    files, _ = _sort_entries(_entries_in(folder))
    others = [path for path in files if path not in taken and kind_of_file(path) != "state"]
    return _telling_files(others, folder, kinds, _Looks())


def _search_beside_any_log(folder: Path) -> set[Path]:
    """Return the results, and error streams without a log, in a folder such as Downloads. Its logs are other runs."""
    entries = _entries_in(folder)
    if len(entries) > _MAX_ENTRIES_BESIDE_A_LOG:
        return set()
    streams = [entry for entry in entries if signs.is_named_like_error_stream(entry.name)]
    outputs = [entry for entry in entries if signs.is_named_like_trainer_output(entry.name)]
    files, _ = _sort_entries(streams + outputs)
    found = set(files)
    if streams:
        found -= {error_stream_of(Path(entry.path)) for entry in entries}
    return found


def _telling_files(files: list[Path], root: Path, kinds: Collection[str], looks: _Looks) -> Iterator[Path]:
    """Yield the files of one folder whose names or contents are telling."""
    unknown = []
    for path in files:
        within_root = path.relative_to(root)
        if signs.has_telling_name(within_root) and _is_wanted(path, kinds):
            yield path
        elif not signs.may_be_a_dataset(within_root):
            unknown.append(path)

    for path, is_telling in islice(_look_inside(unknown, kinds), min(looks.left, _MAX_LOOKS_IN_A_FOLDER)):
        looks.left -= 1
        if is_telling:
            yield path


def _look_inside(files: list[Path], kinds: Collection[str]) -> Iterator[tuple[Path, bool]]:
    """Yield files of one folder, the likeliest logs first, each with whether its contents are telling."""
    vain_looks: dict[str, int] = {}
    for path in sorted(files, key=lambda path: not signs.is_named_like_log(path)):
        series = re.sub(r"\d+", "0", path.name)
        if vain_looks.get(series, 0) >= _MAX_VAIN_LOOKS_AT_NUMBERED_FILES and not signs.is_named_like_log(path):
            continue
        is_telling = signs.has_telling_contents(path, kinds)
        if not is_telling:
            vain_looks[series] = vain_looks.get(series, 0) + 1
        yield path, is_telling


def _is_state_of_checkpoint(path: Path) -> bool:
    """A run has the states of all its checkpoints, unless the user has named one or has turned states off."""
    return path.name == STATE and is_checkpoint(path.parent.name)


def _is_wanted(path: Path, kinds: Collection[str]) -> bool:
    """Return False for a log of a kind that the config has turned off."""
    kind = kind_of_file(path) if path.suffix in (".csv", ".tsv") else None
    return kind is None or kind in kinds


def _walk(root: Path, other_roots: set[Path]) -> Iterator[list[Path]]:
    """Yield the files of each folder, level by level."""
    queue = deque([(root, 0)])
    entries_left = _MAX_ENTRIES
    while queue and entries_left > 0:
        folder, depth = queue.popleft()
        entries = _entries_in(folder)
        entries_left -= len(entries) + 1
        is_foreign = any(entry.name in _SIGNS_OF_A_FOREIGN_FOLDER for entry in entries)
        if is_foreign and folder != root:
            continue
        files, subfolders = _sort_entries(entries)
        yield files
        if depth < _MAX_DEPTH:
            queue.extend((child, depth + 1) for child in subfolders if child not in other_roots)


def _entries_in(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as listing:
            return list(islice(listing, _MAX_ENTRIES_IN_A_FOLDER + 1))
    except OSError:
        return []


def _sort_entries(entries: list[os.DirEntry[str]]) -> tuple[list[Path], list[Path]]:
    """Return the files and the subfolders that are worth a look. A link to a folder may lead anywhere, and is not."""
    files: list[Path] = []
    subfolders: list[Path] = []
    if len(entries) > _MAX_ENTRIES_IN_A_FOLDER:
        return files, subfolders

    holds_a_report = any(entry.name == MANIFEST for entry in entries)
    for entry in sorted(entries, key=lambda entry: entry.name):
        try:
            if entry.is_dir(follow_symlinks=False):
                if not _is_foreign_folder(entry.name):
                    subfolders.append(Path(entry.path))
            elif holds_a_report and entry.name in _OUR_TABLES:
                continue
            elif not signs.is_other_file(entry.name) and entry.is_file() and entry.stat().st_size:
                files.append(Path(entry.path))
        except OSError:  # Such as a checkpoint that is just being rotated away.
            continue
    return files, subfolders


def _is_foreign_folder(name: str) -> bool:
    if name == PREDICTIONS_FOLDER:  # The callback saves a file for each eval set, and a report needs only one.
        return True
    return name.startswith(".") or name in _FOREIGN_FOLDERS or HPARAMS_FOLDER.fullmatch(name) is not None


# Listing the files on the Hub


def _search_listing(listed: Mapping[Path, bool], taken: set[Path], kinds: Collection[str]) -> Iterator[Path]:
    """Yield the files of a repository. One that was not downloaded is judged by its name."""
    if not listed:
        return
    root = Path(os.path.commonpath([path.parent for path in listed]))
    folders_of_reports = {path.parent for path in listed if path.name == MANIFEST}
    for path, is_downloaded in listed.items():
        within_root = path.relative_to(root)
        if path in taken or signs.is_other_file(path.name) or path.name == STATE:
            continue
        if path.parent in folders_of_reports or any(map(_is_foreign_folder, within_root.parent.parts)):
            continue

        if signs.has_telling_name(within_root):
            yield path
        elif is_downloaded:
            if signs.has_telling_contents(path, kinds):
                yield path
        elif path.suffix in (".log", ".out") and "console" in kinds:
            # The event files and JSON lines beside a state only repeat it, but console output may end in an error.
            yield path


# Choosing the runs


def _runs_by_folder(runs: Sequence[RunFiles]) -> dict[Path, list[int]]:
    """Return for each folder the positions of the runs that it is the place of, or else of those beneath it."""
    at_place: dict[Path, list[int]] = {}
    beneath: dict[Path, list[int]] = {}
    for position, run in enumerate(runs):
        at_place.setdefault(run.place, []).append(position)
        for folder in run.place.parents:
            beneath.setdefault(folder, []).append(position)
    return beneath | at_place


def _nearest_runs(path: Path, runs: Sequence[RunFiles], runs_by_folder: dict[Path, list[int]]) -> list[int]:
    """Return the positions of the run that a file lies in, or else of the runs that it lies beside.

    If the file's path has the name of some of those, as `logs/lr3.err` has that of `lr3`, only they are returned.
    """
    for folder in path.parents:
        if folder not in runs_by_folder:
            continue
        nearest = runs_by_folder[folder]
        own_words = _words(path.relative_to(folder).as_posix())
        namesakes = [position for position in nearest if _words(runs[position].name) in own_words]
        return namesakes or nearest
    return []


@lru_cache(maxsize=10_000)
def _words(name: str) -> str:
    """Return a name with a space around each word, so that `lr3` is not found in `lr30`."""
    words = re.findall(r"[^\W_]+", name)
    return f" {' '.join(words)} "
