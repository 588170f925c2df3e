"""Finds the runs in a folder tree, and the files that belong to each.

A folder is a run if it has a state or a log. These files all belong to the run `out`:

    out/trainer_state.json
    out/checkpoint-500/trainer_state.json
    out/train.log
    out/logs/train.log
    out/runs/Jan05_12-30-00_host/events.out.tfevents.1704457800.host.7.0
    out/wandb/run-20240105_123000-abc/files/output.log

If nothing shows that the Trainer wrote to a folder, its logs are marked as loose, and `loose_logs` sorts them later.
Files are only recognised here, and not parsed.
"""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from reportgen.sources.file_names import (
    ARGUMENTS,
    CARD,
    HPARAMS_FOLDER,
    KERAS_FOLDERS,
    LOG_FOLDERS,
    PREDICTIONS_FOLDER,
    STATE,
    absolute,
    checkpoint_step,
    error_stream_of,
    is_checkpoint,
    is_events,
    is_side_file,
    is_weights,
    name_within_run,
    newest_checkpoints,
)
from reportgen.sources.find import output_dirs, wandb_folders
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

_TIME = r"[ T](?P<time>\d\d:\d\d:\d\d)"
_DATES = (
    re.compile(r"(?P<year>20\d\d)[-/](?P<month>\d\d)[-/](?P<day>\d\d)" + _TIME),
    # As the example scripts log it.
    re.compile(r"(?P<month>\d\d)/(?P<day>\d\d)/(?P<year>20\d\d)" + _TIME),
)

FoundLog = tuple[str, Path]
"""The name of a log's kind, and its path."""


@dataclass
class Finder:
    """Searches folders for runs. `kinds` names the kinds of log that count."""

    kinds: Collection[str]
    _visited: set[Path] = field(default_factory=set)
    _side_files_by_folder: dict[Path, tuple[Path, ...]] = field(default_factory=dict)

    def runs_in(self, top: Path) -> list[RunFiles]:
        """Return the runs in a folder and beneath it, and one for each renamed state that lies directly in it."""
        files = [path for path in sorted(top.iterdir()) if path.name != STATE]
        runs = self._runs_in_tree(top)
        if "state" not in self.kinds:
            return runs

        renamed_states = [path for path in files if kind_of_file(path) == "state"]
        # A file that lies among logs and has their suffix may be a damaged one, which deserves an error.
        suffixes = _suffixes_of_logs(top, renamed_states, runs)
        damaged = [path for path in files if may_be_a_lost_log(path, suffixes)]
        return runs + [self.file_run(path) for path in sorted(renamed_states + damaged)]

    def file_run(self, path: Path) -> RunFiles:
        """Return the run of a file that the user named. That file is the only log that is read."""
        kind = kind_of_named_file(path)
        folder = path.parent
        side_files = self._side_files(folder)

        if launch := wandb_folders.launch_of(path):
            place = absolute(path)
            name = _name_of_wandb_run(launch)
            weights_folder = None
            side_files = ()
        elif has_generic_name(path, kind):
            # A file such as trainer_state.json stands for its folder.
            place = _run_folder(folder)
            name = place.name
            weights_folder = folder
        else:
            place = absolute(path)
            name = Path(name_within_run(path)).stem
            weights_folder = None
            # With several logs here, we cannot tell which one the side files belong to.
            if side_files and _has_sibling_of_kind(path, kind):
                side_files = ()

        if kind == "state":
            return RunFiles(
                name=name,
                place=place,
                states=(path,),
                side_files=side_files,
                weights_folder=weights_folder,
                is_one_checkpoint=path.name == STATE and _is_checkpoint_folder(folder),
            )
        saved_steps, half_saved_steps = checkpoint_steps(folder)
        return RunFiles(
            name=name,
            place=place,
            states=(),
            side_files=side_files,
            logs=((kind, path),),
            saved_steps=saved_steps,
            half_saved_steps=half_saved_steps,
            weights_folder=weights_folder,
            is_one_file=True,
        )

    def run_without_logs(self, folder: Path) -> RunFiles | None:
        """Return the run of an output folder whose logs lie elsewhere, or None if the Trainer left nothing in it."""
        if not self.has_files_of_the_trainer(folder):
            return None
        return self._folder_run(folder, checkpoints=[], states=[], logs=[])

    def has_files_of_the_trainer(self, folder: Path) -> bool:
        """Return whether a folder has settings, results or checkpoints. Any project can have a README.md."""
        if any(path.name != CARD for path in self._side_files(folder)):
            return True
        return any(is_checkpoint(child.name) for child in subfolders(folder))

    def wandb_logs(self, launches: list[Path]) -> list[FoundLog]:
        """Return the logs in the folders of W&B's launches, oldest first."""
        logs = []
        for launch in launches:
            for path in wandb_folders.files_of(launch):
                kind = kind_of_file(path)
                if kind and kind != "state" and kind in self.kinds:
                    logs.append((kind, path))
        return oldest_first(drop_cards(logs))

    def log_runs(self, logs: list[FoundLog], *, has_other_runs: bool) -> list[RunFiles]:
        """Return the runs of the logs that a glob matched.

        Logs are marked as loose if they may be one training with others in their folder, or belong to another run.
        """
        logs_by_folder: dict[Path, list[FoundLog]] = {}
        for kind, path in logs:
            logs_by_folder.setdefault(absolute(path).parent, []).append((kind, path))

        runs = []
        for folder, own_logs in logs_by_folder.items():
            if len(own_logs) == 1 and not has_other_runs:
                _, path = own_logs[0]
                runs.append(self.file_run(path))
            else:
                in_order = tuple(oldest_first(own_logs))
                runs.append(RunFiles(folder.name, folder, states=(), logs=in_order, loose_in=folder))
        return runs

    def _runs_in_tree(self, folder: Path) -> list[RunFiles]:
        """Return the folder's own run, if it has one, and then the runs beneath it."""
        if folder.resolve() in self._visited:  # Links may form a loop.
            return []
        self._visited.add(folder.resolve())

        if launch := wandb_folders.launch_at(absolute(folder)):
            return self._wandb_runs(folder, [launch])

        children = subfolders(folder)
        with_state = [child.name for child in children if (child / STATE).exists()]
        checkpoints = [folder / name for name in newest_checkpoints(with_state)]
        states = self._states([folder, *checkpoints])
        logs = []
        if not _is_checkpoint_folder(folder):
            logs = self._logs(folder, has_state=bool(states))

        # A subfolder such as `runs/` is no run of its own if this folder has taken all of its logs.
        claimed = {absolute(path) for _, path in logs}
        runs_beneath = self._wandb_runs(folder, wandb_folders.launches_in(folder))
        for child in children:
            if is_checkpoint(child.name) or wandb_folders.is_launch(child):
                continue
            if logs and child.name == wandb_folders.WANDB:
                continue
            for run in self._runs_in_tree(child):
                if run.states or not claimed.issuperset(absolute(path) for _, path in run.logs):
                    runs_beneath.append(run)

        if runs_beneath and not states:  # A project's own card is no log of the runs beneath it.
            logs = drop_cards(logs)
        if not states and not logs:
            return runs_beneath
        return [self._folder_run(folder, checkpoints, states, logs), *runs_beneath]

    def _wandb_runs(self, folder: Path, launches: list[Path]) -> list[RunFiles]:
        """Return the logs of W&B's launches as loose ones, for a folder that is W&B's own."""
        logs = self.wandb_logs(launches)
        if not logs:
            return []
        place = absolute(folder)
        name = _name_of_wandb_run(launches[-1])
        return [RunFiles(name, place, states=(), logs=tuple(logs), loose_in=place)]

    def _folder_run(
        self,
        folder: Path,
        checkpoints: list[Path],
        states: list[Path],
        logs: list[FoundLog],
    ) -> RunFiles:
        """Return the run of a folder that has these states and logs."""
        place = _run_folder(folder)
        side_files = list(self._side_files(folder))
        for checkpoint in checkpoints:
            side_files += self._side_files(checkpoint)
        saved_steps, half_saved_steps = checkpoint_steps(folder)
        is_loose = not states and not self._is_output_folder(folder, logs)

        return RunFiles(
            name=place.name,
            place=place,
            states=tuple(states),
            side_files=tuple(side_files),
            logs=tuple(logs),
            saved_steps=saved_steps,
            half_saved_steps=half_saved_steps,
            loose_in=place if is_loose else None,
            is_one_checkpoint=_is_checkpoint_folder(folder),
            weights_folder=folder,
            weights_in_root=any(is_weights(path.name) for path in folder.iterdir()),
        )

    def _is_output_folder(self, folder: Path, logs: list[FoundLog]) -> bool:
        """Return whether the Trainer wrote to this folder. However often it did, such a folder is one run."""
        # A project can have a config.json too, so W&B's word that training wrote elsewhere counts for more.
        if _wandb_wrote_elsewhere(folder, logs) and not (folder / ARGUMENTS).exists():
            return any(is_checkpoint(child.name) for child in subfolders(folder))
        if self.has_files_of_the_trainer(folder):
            return True
        return any(_is_written_to_output_folder(kind, path) for kind, path in logs)

    def _states(self, folders: list[Path]) -> list[Path]:
        if "state" not in self.kinds:
            return []
        return [folder / STATE for folder in folders if (folder / STATE).exists()]

    def _logs(self, folder: Path, *, has_state: bool) -> list[FoundLog]:
        """Return a folder's logs other than its states, oldest first."""
        kind_by_path = {}
        for log_folder in _log_folders(folder, has_state=has_state):
            for path in log_folder.glob("*"):
                if path.name != CARD or log_folder == folder:
                    kind_by_path[path] = kind_of_file(path)

        logs = []
        for path, kind in kind_by_path.items():
            if kind and kind != "state" and kind in self.kinds:
                logs.append((kind, path))

        # A file such as job.err is read as a part of job.out.
        error_streams = {error_stream_of(path) for _, path in logs}
        logs = [(kind, path) for kind, path in logs if path not in error_streams]
        logs += self.wandb_logs(wandb_folders.launches_in(folder / wandb_folders.WANDB))
        if has_state:
            logs = drop_cards(logs)
        return oldest_first(logs)

    def _side_files(self, folder: Path) -> tuple[Path, ...]:
        """Return a folder's side files. They are listed only once, because a thousand states may share a folder."""
        if folder not in self._side_files_by_folder:
            found = [path for path in folder.glob("*") if is_side_file(path.name) and path.is_file()]
            self._side_files_by_folder[folder] = tuple(sorted(found))
        return self._side_files_by_folder[folder]


def subfolders(folder: Path) -> list[Path]:
    """Return the folders in a folder that may hold a run or its logs, sorted by name."""
    if not os.access(folder, os.R_OK):
        return []
    children = []
    for path in folder.iterdir():
        if path.name.startswith(".") or path.name == PREDICTIONS_FOLDER or HPARAMS_FOLDER.fullmatch(path.name):
            continue
        if path.is_dir() and os.access(path, os.R_OK):
            children.append(path)
    return sorted(children)


def checkpoint_steps(folder: Path) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the steps of the checkpoints in a folder that have a state, and of those that have none."""
    all_steps = set()
    saved_steps = set()
    for checkpoint in folder.glob("checkpoint-*"):
        if step := checkpoint_step(checkpoint.name):
            all_steps.add(step)
            if (checkpoint / STATE).exists():
                saved_steps.add(step)
    return tuple(sorted(saved_steps)), tuple(sorted(all_steps - saved_steps))


def drop_cards(logs: list[FoundLog]) -> list[FoundLog]:
    """Leave out the model cards, which count as logs only where there is nothing else."""
    return [(kind, path) for kind, path in logs if not LOG_KINDS[kind].last_resort]


def oldest_first(logs: list[FoundLog]) -> list[FoundLog]:
    """Sort logs by the first date in them if all have one, and otherwise by the time or job number in their names."""
    by_name = sorted(logs, key=_order_by_name)
    text_logs = [path for _, path in logs if not is_events(path.name)]
    if len(text_logs) < 2:
        return by_name

    dates = {path: _first_date(path) for path in text_logs}
    if not all(dates.values()):
        return by_name
    # Event files have no entry, so they come first and keep their order.
    return sorted(by_name, key=lambda log: dates.get(log[1], ()))


def _order_by_name(log: FoundLog) -> list[str]:
    _, path = log
    # An event file's name begins with its time. Its folder's name begins with the month, which would sort wrongly.
    if is_events(path.name):
        return natural_order(path.name)
    if launch := wandb_folders.launch_of(path):  # The folder's name may begin with `offline`.
        return natural_order(" ".join([wandb_folders.WANDB, *wandb_folders.start_time(launch), path.name]))
    return natural_order(path.as_posix())


def _first_date(path: Path) -> tuple[str, ...]:
    """Return a date from the beginning of a log as its year, month, day and time. Return () if there is none."""
    if launch := wandb_folders.launch_of(path):
        return wandb_folders.start_time(launch)
    try:
        head = head_of(path)
    except OSError:
        return ()
    for pattern in _DATES:
        if date := pattern.search(head):
            return date.group("year", "month", "day", "time")
    return ()


def _name_of_wandb_run(launch: Path) -> str:
    """Return the name of the launch's output folder, or else that of W&B's folder for it."""
    return output_dirs.name_of(wandb_folders.output_dir_of_launch(launch)) or launch.resolve().name


def _wandb_wrote_elsewhere(folder: Path, logs: list[FoundLog]) -> bool:
    """Return whether one of W&B's launches had another output folder than this one."""
    for _, path in logs:
        if launch := wandb_folders.launch_of(path):
            name = output_dirs.name_of(wandb_folders.output_dir_of_launch(launch))
            if name and name != absolute(folder).name:
                return True
    return False


def _is_written_to_output_folder(kind: str, path: Path) -> bool:
    """Return whether a log is of a sort that lies in an output folder. Any project can have a train.log."""
    if kind == "console" or wandb_folders.launch_of(path):
        return False
    # Event files that lie directly in a folder such as `logs` were sent there by `logging_dir`.
    if kind == "events" and absolute(path).parent.name in LOG_FOLDERS:
        return False
    return has_generic_name(path, kind)


def _suffixes_of_logs(top: Path, renamed_states: list[Path], runs: list[RunFiles]) -> set[str]:
    """Return the suffixes of a folder's renamed states and loose logs. If it has no run at all, a state is expected."""
    logs = list(renamed_states)
    for run in runs:
        if run.loose_in == absolute(top):
            logs += [path for _, path in run.logs]

    suffixes = {path.suffix.lower() for path in logs}
    if renamed_states or not runs:
        suffixes.add(".json")
    return suffixes


def _log_folders(folder: Path, *, has_state: bool) -> list[Path]:
    """Return the folders in which the logs of a run may lie, beginning with the run's own.

    A subfolder of `runs/` counts if the Trainer named it, or if the run has a state. One that has a state of its own is
    another run.
    """
    folders = [folder, *_launch_folders(folder)]
    for name in LOG_FOLDERS:
        log_folder = folder / name
        if not log_folder.is_dir():
            continue
        children = subfolders(log_folder) if has_state else _launch_folders(log_folder)
        for candidate in (log_folder, *children):
            if not _holds_a_state(candidate):
                folders.append(candidate)

    keras_folders = []
    for candidate in folders:
        if _holds_keras_logs(candidate):
            keras_folders += [candidate / name for name in KERAS_FOLDERS]
    return [*folders, *keras_folders]


def _run_folder(folder: Path) -> Path:
    """Return the run's own folder, given that folder or one of its folders of checkpoints or logs.

    `out/checkpoint-500`, `out/runs` and `out/runs/Jan05_12-30-00_host` all give `out`.
    """
    folder = absolute(folder)
    if is_checkpoint(folder.name):
        return folder.parent

    if LAUNCH_FOLDER.match(folder.name):
        parent_of_launches = folder.parent
    elif _launch_folders(folder):
        parent_of_launches = folder
    else:
        return folder

    if parent_of_launches.name in LOG_FOLDERS:
        return parent_of_launches.parent
    return parent_of_launches


def _launch_folders(folder: Path) -> list[Path]:
    return [child for child in subfolders(folder) if LAUNCH_FOLDER.match(child.name)]


def _is_checkpoint_folder(folder: Path) -> bool:
    """Return whether a folder is a checkpoint, even if it is given as `.`."""
    return is_checkpoint(absolute(folder).name)


def _holds_keras_logs(folder: Path) -> bool:
    return all(any((folder / name).glob("events.out.tfevents.*")) for name in KERAS_FOLDERS)


def _holds_a_state(folder: Path) -> bool:
    return (folder / STATE).exists() or any(folder.glob(f"*checkpoint*/{STATE}"))


def _has_sibling_of_kind(path: Path, kind: str) -> bool:
    return any(other != path and kind_of_file(other) == kind for other in path.parent.iterdir())
