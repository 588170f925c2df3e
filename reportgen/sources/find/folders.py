"""Finds the runs in a folder tree, and the files that belong to each."""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from reportgen.sources.file_names import (
    CARD,
    HPARAMS_FOLDER,
    KERAS_FOLDERS,
    LOG_FOLDERS,
    STATE,
    checkpoint_step,
    error_stream_of,
    is_checkpoint,
    is_events,
    is_side_file,
    is_weights,
    newest_checkpoints,
    short_name,
)
from reportgen.sources.formats.kinds import (
    LOG_KINDS,
    has_generic_name,
    head_of,
    kind_of_file,
    kind_of_named_file,
    may_be_a_lost_log,
)
from reportgen.sources.public_names import LAUNCH_FOLDER
from reportgen.sources.source import RunFiles
from reportgen.wording import natural_order

Found = list[tuple[str, Path]]

_TIME = r"[ T](?P<time>\d\d:\d\d:\d\d)"
_DATES = (
    re.compile(r"(?P<year>20\d\d)[-/](?P<month>\d\d)[-/](?P<day>\d\d)" + _TIME),
    re.compile(r"(?P<month>\d\d)/(?P<day>\d\d)/(?P<year>20\d\d)" + _TIME),  # As the example scripts log it.
)


@dataclass
class Finder:
    """Searches folders for runs. `kinds` names the kinds of log that count."""

    kinds: Collection[str]
    _visited: set[Path] = field(default_factory=set)
    _side_files_by_folder: dict[Path, tuple[Path, ...]] = field(default_factory=dict)

    def runs_in(self, top: Path) -> list[RunFiles]:
        """Return the runs in a folder and beneath it, and one for each state file that lies directly in it."""
        files = [path for path in sorted(top.iterdir()) if path.name != STATE]
        loose = [path for path in files if "state" in self.kinds and kind_of_file(path) == "state"]
        in_folders = list(self._folder_runs(top))
        piled = [path for run in in_folders if run.loose_in == absolute(top) for _, path in run.logs]
        suffixes = {path.suffix.lower() for path in (*loose, *piled)} | (
            {".json"} if loose or not in_folders else set()
        )
        if "state" in self.kinds:
            loose = sorted([*loose, *(path for path in files if may_be_a_lost_log(path, suffixes))])
        return [*in_folders, *map(self.file_run, loose)]

    def file_run(self, path: Path) -> RunFiles:
        """Return the run of a file that the user named. That file is the only log that is read."""
        kind, side_files = kind_of_named_file(path), self._side_files(path.parent)
        place = absolute(path)
        if has_generic_name(path, kind):
            place = run_folder(path.parent)
        elif side_files and any(other != path and kind_of_file(other) == kind for other in path.parent.iterdir()):
            side_files = ()  # With several logs here, we cannot tell which one the side files belong to.
        name = Path(short_name(path)).stem if place == absolute(path) else place.name
        home = path.parent if has_generic_name(path, kind) else None
        if kind != "state":
            return RunFiles(
                name, place, (), side_files, ((kind, path),), *checkpoint_steps(path.parent), weights_folder=home
            )
        is_of_a_checkpoint = path.name == STATE and _is_checkpoint(path.parent)
        return RunFiles(name, place, (path,), side_files, weights_folder=home, is_one_checkpoint=is_of_a_checkpoint)

    def log_runs(self, logs: Found, *, has_company: bool) -> list[RunFiles]:
        """Return the runs of the logs that a glob matched. Those in one folder may turn out to be one training."""
        by_folder: dict[Path, Found] = {}
        for kind, path in logs:
            by_folder.setdefault(absolute(path).parent, []).append((kind, path))
        runs = []
        for folder, found in by_folder.items():
            if len(found) == 1 and not has_company:
                runs.append(self.file_run(found[0][1]))
            else:
                runs.append(RunFiles(folder.name, folder, (), logs=tuple(oldest_first(found)), loose_in=folder))
        return runs

    def _folder_runs(self, folder: Path) -> Iterator[RunFiles]:
        if folder.resolve() in self._visited:  # Links may form a loop.
            return
        self._visited.add(folder.resolve())
        children = subfolders(folder)
        checkpoints = newest_checkpoints(child.name for child in children if (child / STATE).exists())
        homes = [folder, *(folder / name for name in checkpoints)]
        states = tuple(home / STATE for home in homes if "state" in self.kinds and (home / STATE).exists())
        logs = [] if _is_checkpoint(folder) else self._logs(folder, is_a_run=bool(states))
        claimed = {absolute(path) for _, path in logs}
        beneath = [
            run
            for child in children
            if not is_checkpoint(child.name) and not (logs and child.name == "wandb")
            for run in self._folder_runs(child)
            if run.states or not claimed.issuperset(absolute(path) for _, path in run.logs)
        ]
        if beneath and not states:  # A project's own card is no log of the runs beneath it.
            logs = [(kind, path) for kind, path in logs if not LOG_KINDS[kind].last_resort]
        if states or logs:
            place = run_folder(folder)
            yield RunFiles(
                place.name,
                place,
                states,
                tuple(file for home in homes for file in self._side_files(home)),
                tuple(logs),
                *checkpoint_steps(folder),
                loose_in=None if states or self._is_output_folder(folder, logs) else place,
                is_one_checkpoint=_is_checkpoint(folder),
                weights_folder=folder,
                weights_in_root=any(is_weights(path.name) for path in folder.iterdir()),
            )
        yield from beneath

    def _is_output_folder(self, folder: Path, logs: Found) -> bool:
        """Return whether the Trainer wrote to this folder. However often it did, such a folder is one run."""
        return (
            any(path.name != CARD for path in self._side_files(folder))
            or any(is_checkpoint(child.name) for child in subfolders(folder))
            or any(kind != "console" and has_generic_name(path, kind) for kind, path in logs)
        )

    def _side_files(self, folder: Path) -> tuple[Path, ...]:
        """Return a folder's side files. They are listed only once, because a thousand states may share a folder."""
        if folder not in self._side_files_by_folder:
            found = [path for path in folder.glob("*") if is_side_file(path.name) and path.is_file()]
            self._side_files_by_folder[folder] = tuple(sorted(found))
        return self._side_files_by_folder[folder]

    def _logs(self, folder: Path, *, is_a_run: bool) -> Found:
        """Return a folder's logs.

        A subfolder of `runs/` counts if the Trainer named it, or if the folder has a state.
        """
        homes = [folder, *(child for child in subfolders(folder) if LAUNCH_FOLDER.match(child.name))]
        for inner in (folder / name for name in LOG_FOLDERS if (folder / name).is_dir()):
            launches = [child for child in subfolders(inner) if is_a_run or LAUNCH_FOLDER.match(child.name)]
            homes += [home for home in (inner, *launches) if not _has_state(home)]
        homes += [home / name for home in homes if _is_of_keras(home) for name in KERAS_FOLDERS]
        homes += folder.glob("wandb/*run-*/files")
        kinds = {
            path: kind_of_file(path) for home in homes for path in home.glob("*") if path.name != CARD or home == folder
        }
        found: Found = [(kind, path) for path, kind in kinds.items() if kind and kind != "state" and kind in self.kinds]
        error_streams = {error_stream_of(path) for _, path in found}
        found = [(kind, path) for kind, path in found if path not in error_streams]
        if is_a_run:
            found = [(kind, path) for kind, path in found if not LOG_KINDS[kind].last_resort]
        return oldest_first(found)


def absolute(path: Path) -> Path:
    """Make a path absolute without following links, because files in the Hub's cache link to nameless blobs."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def run_folder(folder: Path) -> Path:
    """Return the run's own folder, given that folder or one of its folders of checkpoints or logs."""
    folder = absolute(folder)
    if is_checkpoint(folder.name):
        return folder.parent
    if LAUNCH_FOLDER.match(folder.name):
        folder = folder.parent
    elif not any(LAUNCH_FOLDER.match(child.name) for child in subfolders(folder)):
        return folder
    if folder.name in LOG_FOLDERS:
        return folder.parent
    return folder


def _is_checkpoint(folder: Path) -> bool:
    return is_checkpoint(absolute(folder).name)


def _is_of_keras(folder: Path) -> bool:
    return all(any((folder / name).glob("events.out.tfevents.*")) for name in KERAS_FOLDERS)


def _has_state(folder: Path) -> bool:
    return (folder / STATE).exists() or any(folder.glob(f"*checkpoint*/{STATE}"))


def subfolders(folder: Path) -> list[Path]:
    """Return the folders in a folder that may hold a run or its logs."""
    if not os.access(folder, os.R_OK):
        return []
    named = (path for path in folder.iterdir() if path.name[0] != "." and not HPARAMS_FOLDER.fullmatch(path.name))
    return sorted(path for path in named if path.is_dir() and os.access(path, os.R_OK))


def checkpoint_steps(folder: Path) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the steps of the checkpoints in a folder that have a state, and of those that have none."""
    steps = {path: step for path in folder.glob("checkpoint-*") if (step := checkpoint_step(path.name))}
    saved = {step for path, step in steps.items() if (path / STATE).exists()}
    return tuple(sorted(saved)), tuple(sorted(set(steps.values()) - saved))


def oldest_first(logs: list[tuple[str, Path]]) -> list[tuple[str, Path]]:
    """Sort logs by the first date in them if all have one, and otherwise by the time or job number in their names."""
    by_name = sorted(logs, key=lambda log: natural_order(log[1].name if is_events(log[1].name) else log[1].as_posix()))
    texts = [path for _, path in logs if not is_events(path.name)]
    if len(texts) < 2:
        return by_name
    dates = {path: _first_date(path) for path in texts}
    if not all(dates.values()):
        return by_name
    return sorted(by_name, key=lambda log: dates.get(log[1], ()))


def _first_date(path: Path) -> tuple[str, ...]:
    try:
        head = head_of(path)
    except OSError:
        return ()
    found = next(filter(None, (date.search(head) for date in _DATES)), None)
    return found.group("year", "month", "day", "time") if found else ()
