"""Decides, from what they logged, which run each log outside an output folder belongs to.

Such a log is *loose*. It may be the console output of a run nearby, the resume of another loose log, or a training of
its own:

    out/trainer_state.json    The run `out`.
    slurm-101.out             It has the same values as that state, so it joins `out`.
    slurm-102.out             It has other values, so it is the run `slurm-102`.
    slurm-103.out             It resumes slurm-102.out, so it joins `slurm-102`.

The tests for "the same values" and "resumes" are those of `assemble/merge.py`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from reportgen.errors import InputError
from reportgen.sources.assemble.merge import first_step, fit_as_a_resume, same_training
from reportgen.sources.assemble.reader import read_training
from reportgen.sources.assemble.trainings import trainings_in
from reportgen.sources.file_names import name_within_run
from reportgen.sources.find.folders import FoundLog, absolute, oldest_first
from reportgen.sources.formats.kinds import has_generic_name
from reportgen.sources.hashing_reader import HashingReader, ParsedLog
from reportgen.sources.source import RunFiles, Source
from reportgen.sources.training import Training

_FIT_OF_THE_SAME_TRAINING = 2  # It beats every resume, whose fit is at most 1.


@dataclass(eq=False)
class _RunWithLogs:
    """A run, and the loose logs that have been found to belong to it."""

    files: RunFiles
    launches: list[Training]
    """What the run's logs hold so far. Further logs are compared with these."""
    logs: list[FoundLog] = field(default_factory=list)
    shared_logs: dict[Path, int] = field(default_factory=dict)
    """As in `RunFiles.shared_logs`."""

    def fit(self, training: Training) -> float:
        """Return 2 if the training repeats one of the run's launches, up to 1 if it resumes one, and otherwise 0."""
        if any(same_training(launch, training) for launch in self.launches):
            return _FIT_OF_THE_SAME_TRAINING
        return max((fit_as_a_resume(launch, training) for launch in self.launches), default=0)


def assign_loose_logs(
    settled: Sequence[RunFiles],
    loose: Sequence[RunFiles],
) -> tuple[list[RunFiles], dict[Path, str]]:
    """Return the runs once every loose log has been given to one, and the reason for each log that belongs to none.

    `settled` has the runs whose files are known. Each item of `loose` has the loose logs of one folder.
    """
    parsed: dict[Path, ParsedLog] = {}  # All readers share this, so that no log is parsed twice.
    unused: dict[Path, str] = {}
    runs = [_RunWithLogs(files, _read_settled_run(files, parsed)) for files in settled]

    for folder in loose:
        trainings_by_log = _read_loose_logs(folder, parsed, unused)
        new_runs = _assign_logs(folder, trainings_by_log, runs, unused)
        # A folder with one training gives the run its name.
        if len(new_runs) == 1 and (folder.loose_in is None or not _has_runs_beneath(folder, runs)):
            new_runs[0].files = replace(folder, logs=())
        runs += new_runs
    return [_complete_files(run, parsed) for run in runs], unused


def _read_settled_run(files: RunFiles, parsed: dict[Path, ParsedLog]) -> list[Training]:
    try:
        return [read_training(Source(files.name, files), HashingReader(parsed))]
    except InputError:  # The build reports it.
        return []


def _read_loose_logs(
    folder: RunFiles,
    parsed: dict[Path, ParsedLog],
    unused: dict[Path, str],
) -> dict[FoundLog, list[Training]]:
    """Return the trainings in each log of a folder. A log that cannot be read is added to `unused`."""
    source = Source(folder.name, folder)
    trainings_by_log = {}
    for kind, path in folder.logs:
        try:
            trainings_by_log[kind, path] = trainings_in(kind, path, source, HashingReader(parsed))
        except InputError as error:
            unused[path] = error.cause
    return trainings_by_log


def _assign_logs(
    folder: RunFiles,
    trainings_by_log: dict[FoundLog, list[Training]],
    known_runs: list[_RunWithLogs],
    unused: dict[Path, str],
) -> list[_RunWithLogs]:
    """Add each log of a folder to the runs that it fits. Return new runs for the other logs, oldest first."""

    def earliest_step(log: FoundLog) -> int:
        return min(map(first_step, trainings_by_log[log]), default=0)

    def position_of_newest_log(run: _RunWithLogs) -> int:
        return max(map(folder.logs.index, run.logs))

    new_runs: list[_RunWithLogs] = []
    # What begins first is assigned first, so that a resume finds the launch that it continues.
    for log in sorted(trainings_by_log, key=earliest_step):
        kind, path = log
        trainings = trainings_by_log[log]
        if not any(training.series or training.ending.crash for training in trainings):
            unused[path] = "holds no rows of a training"
            continue

        # Only the last training in a log can start a new run. An earlier one that fits no run has no owner.
        owners = [_best_fit(training, known_runs + new_runs) for training in trainings]
        if owners[-1] is None:
            new_runs.append(_start_run(kind, path, folder))
            owners[-1] = new_runs[-1]

        has_several_owners = len(set(owners) - {None}) > 1
        for position, owner in enumerate(owners):
            if owner is None:
                continue
            owner.launches.append(trainings[position])
            owner.logs.append(log)
            # The owner must then read only its own training from this log.
            if len(trainings) > 1 and (owner in known_runs or has_several_owners):
                owner.shared_logs[path] = position
    return sorted(new_runs, key=position_of_newest_log)


def _best_fit(training: Training, runs: list[_RunWithLogs]) -> _RunWithLogs | None:
    """Return the run that a training fits best, or None if it fits none. Of equal fits, the last one wins."""
    if not runs:
        return None
    fits = [(run.fit(training), index) for index, run in enumerate(runs)]
    best_fit, best_index = max(fits)
    return runs[best_index] if best_fit else None


def _start_run(kind: str, path: Path, folder: RunFiles) -> _RunWithLogs:
    """Return a run that is named after a log, or after the folder if its only log has a name such as train.log."""
    name = path.stem
    if len(folder.logs) == 1 and has_generic_name(path, kind):
        name = folder.name
    files = RunFiles(name, absolute(path), states=(), loose_in=folder.loose_in)
    return _RunWithLogs(files, launches=[])


def _has_runs_beneath(folder: RunFiles, runs: list[_RunWithLogs]) -> bool:
    return any(run.files.place.is_relative_to(folder.place) for run in runs)


def _complete_files(run: _RunWithLogs, parsed: dict[Path, ParsedLog]) -> RunFiles:
    """Return the run's files together with the logs that it was given, and with what has been parsed of them."""
    files = run.files
    taken_names = {name_within_run(path) for path in files.paths}
    added = []
    for kind, path in dict.fromkeys(run.logs):
        # A report tells its files apart by name. A namesake is a second copy of the same output.
        if name_within_run(path) not in taken_names:
            added.append((kind, path))
    if added:
        logs = oldest_first([*files.logs, *added])
        files = replace(files, logs=tuple(logs), shared_logs=run.shared_logs)
    return replace(files, parsed={path: parsed[path] for path in files.paths if path in parsed})
