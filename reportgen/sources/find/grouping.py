"""Turns what the folders show into one RunFiles for each training. Logs are only read if their places leave that open.

Reading needs numpy, which loads slowly, so `loose_logs` is imported only where it is used.
"""

from collections.abc import Sequence
from pathlib import Path

from reportgen.config.schema import Columns
from reportgen.sources.file_names import CARD, is_events
from reportgen.sources.find import wandb_folders
from reportgen.sources.find.copies import split_into_runs
from reportgen.sources.find.folders import Finder, subfolders
from reportgen.sources.find.quick_look import may_hold_several_trainings
from reportgen.sources.formats.kinds import LOG_KINDS
from reportgen.sources.public_names import LAUNCH_FOLDER
from reportgen.sources.source import RunFiles

# An event file begins with a record of its version, and one row takes more than the rest of this size.
_EMPTY_EVENTS_BYTES = 128


def group_by_training(found: list[RunFiles], columns: Columns | None) -> tuple[list[RunFiles], dict[Path, str]]:
    """Return one RunFiles for each training, and the reason for each log that belongs to none."""
    runs = []
    unused = {}
    for run in found:
        if _has_only_empty_events(run):
            for _, path in run.logs:
                unused[path] = "contains no training log"
        else:
            runs.append(run)

    settled = []
    loose = []
    for run in runs:
        if _may_need_regrouping(run, runs):
            loose.append(run)
        else:
            settled += split_into_runs(run, columns)
    copies = [run for run in settled if _is_a_copy(run)]
    runs = [run for run in settled if not _is_a_copy(run)]
    if loose:
        from reportgen.sources.find.loose_logs import assign_loose_logs

        runs, unassigned = assign_loose_logs(runs, loose)
        unused.update(unassigned)
    runs += copies

    if not runs:  # Reading these gives the error that names the cause.
        return found, {}
    return _drop_repeated_copies(runs, columns, unused), unused


def _drop_repeated_copies(runs: list[RunFiles], columns: Columns | None, unused: dict[Path, str]) -> list[RunFiles]:
    """Leave out the tables and notebooks that only show another of the runs, and add their files to `unused`."""
    if not any(map(_is_a_copy, runs)) or len({_kinds_of(run) for run in runs}) == 1:
        return runs
    from reportgen.sources.find.loose_logs import find_repeated_copies

    repeated = find_repeated_copies(runs, columns)
    kept = [run for run in runs if not any(run is copy for copy in repeated)]
    kept_paths = {path for run in kept for _, path in run.logs}
    for copy in repeated:
        for _, path in copy.logs:
            if path not in kept_paths:
                unused[path] = "repeats a training that another log records more precisely"
    return kept


def _has_only_empty_events(run: RunFiles) -> bool:
    if run.states:
        return False
    return all(_is_empty_event_file(path) for _, path in run.logs)


def _is_empty_event_file(path: Path) -> bool:
    return is_events(path.name) and path.stat().st_size <= _EMPTY_EVENTS_BYTES


def _may_need_regrouping(run: RunFiles, runs: Sequence[RunFiles]) -> bool:
    """Return whether a folder's logs may be those of several trainings, or of another of the runs."""
    if run.states or _is_a_copy(run):
        return False
    kind, path = run.logs[0]
    if run.is_one_file:
        return kind == "wandb" or may_hold_several_trainings(kind, path)

    others = [other for other in runs if other is not run and not _is_a_copy(other)]
    # A trial of a search has its events inside a launch's folder, apart from its state.
    if LAUNCH_FOLDER.match(run.place.parent.name):
        return any(other.states for other in others)
    if any(other.place.is_relative_to(run.place) for other in others):
        return True
    if run.loose_in is None and not _may_be_a_logging_dir(run):
        return False

    # Folders side by side that all have the same kind of log are a sweep. Another kind may be a second record.
    if any(_kinds_of(other) != _kinds_of(run) for other in others):
        return True
    if run.loose_in is None:
        return False
    if len(run.logs) > 1 or wandb_folders.launch_of(path):
        return True
    if kind == "events":  # Its `output_dir` may be a folder here that has a model and no log.
        return any(map(Finder(kinds=()).has_files_of_the_trainer, subfolders(run.place)))
    return may_hold_several_trainings(kind, path)


def _may_be_a_logging_dir(run: RunFiles) -> bool:
    """Return whether a folder has nothing but event files, and those not where the Trainer puts them by default."""
    if run.saved_steps or run.half_saved_steps or any(path.name != CARD for path in run.side_files):
        return False
    for kind, path in run.logs:
        folder = path.absolute().parent
        if kind != "events" or (LAUNCH_FOLDER.match(folder.name) and folder.parent.name == "runs"):
            return False
    return True


def _is_a_copy(run: RunFiles) -> bool:
    return not run.states and LOG_KINDS[run.logs[0][0]].is_a_copy


def _kinds_of(run: RunFiles) -> frozenset[str]:
    kinds = {kind for kind, _ in run.logs}
    if run.states:
        kinds.add("state")
    return frozenset(kinds)
