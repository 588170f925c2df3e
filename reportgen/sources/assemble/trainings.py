"""Sorts the launches in a run's logs into trainings, and joins the logs of the latest.

This is steps 2 to 4 in the docstring of this package. `merge` tells whether two logs belong together.

- Step 2: `join` joins the launches within one file, and `read_logs` the files of one kind.
- Steps 3 and 4: `latest_training` picks one training, and merges into it what the other kinds of log show of it.

In every list of trainings, the latest comes last.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from reportgen.errors import InputError
from reportgen.sources.assemble.history import training_from_launch
from reportgen.sources.assemble.merge import (
    add_later_evaluation,
    first_step,
    fit_as_a_resume,
    join_resume,
    logs_agree,
    merge_logs,
    plans_agree,
    resumed_from,
    same_training,
)
from reportgen.sources.assemble.restarts import split_at_restarts
from reportgen.sources.file_names import name_within_run
from reportgen.sources.formats.keys import is_training_row
from reportgen.sources.formats.kinds import LOG_KINDS
from reportgen.sources.formats.launch import Launch
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.source import Source
from reportgen.sources.training import Training
from reportgen.sources.values import explain_exceeded_limits
from reportgen.wording import listing

GUESS_NOTICE = "The logs do not show which training is newer, so this choice is a guess."


@dataclass
class Logs:
    """The contents of the logs other than the state."""

    by_kind: dict[str, list[Training]] = field(default_factory=dict)
    """The trainings in each kind of log. The most exact kind comes first."""
    without_steps: list[Training] = field(default_factory=list)
    """The trainings whose steps only count their rows. They cannot be lined up, and are not in `by_kind`."""
    by_file: dict[str, list[Training]] = field(default_factory=dict)
    """The trainings of each file that could be read, by its name within the run."""
    errors: list[InputError] = field(default_factory=list)

    @property
    def latest_of_each_kind(self) -> list[Training]:
        return [trainings[-1] for trainings in self.by_kind.values()]


class Latest(NamedTuple):
    """The training that a run reports."""

    training: Training
    other_files: list[str]
    """The names of the files that hold other trainings."""
    is_a_guess: bool
    """Whether nothing shows that it is newer than those."""


# Level 1: the launches in one file


def trainings_in(kind: str, path: Path, source: Source, file_reader: HashingReader) -> list[Training]:
    """Return the trainings in one file, with the latest last. Raise an InputError if it is unreadable."""
    return join(LOG_KINDS[kind].read(path, file_reader, source.options.columns), path)


def join(launches: Sequence[Launch], path: Path) -> list[Training]:
    """Return the trainings that the launches in one file make up, with the latest last."""
    trainings: list[Training] = []
    with explain_exceeded_limits(path):
        for logged in launches:
            for launch in split_at_restarts(logged):
                _add_launch(trainings, training_from_launch(launch, path))
    return trainings


def _add_launch(trainings: list[Training], launch: Training) -> None:
    """Join a launch to the training that it continues, or else append it as a new training."""
    if not trainings or not launch.origin.can_be_lined_up or not trainings[-1].origin.can_be_lined_up:
        trainings.append(launch)
        return
    previous = trainings[-1]

    if _only_evaluates(launch):
        if previous.summary and launch.ending.step == previous.ending.step:
            trainings[-1] = add_later_evaluation(previous, launch)
            return
        if not launch.ending.step:
            file_name = launch.sources[0]
            notice = f"Left out an evaluation at step 0 in {file_name}, because no training belongs to it."
            trainings[-1] = replace(previous, notices=(*previous.notices, notice))
            return

    origin = _likeliest_origin(launch, trainings) or previous
    checkpoint = resumed_from(origin, launch)
    if checkpoint is not None:
        trainings.remove(origin)
        trainings.append(join_resume(origin, launch, checkpoint))
        return

    # The launch started from scratch. With no row, summary or error, it has nothing to report.
    if launch.series or launch.summary or launch.ending.crash:
        got_further = launch.step > previous.step
        if got_further and previous.ending.crash:
            launch = replace(launch, earlier_crashes=(*previous.earlier_crashes, previous.ending.crash))
        trainings.append(launch)


def _only_evaluates(launch: Training) -> bool:
    """Return whether a launch has scores and no sign of training."""
    if launch.ending.crash or launch.summary or is_training_row(launch.series):
        return False
    return any(series.prefix for series in launch.series.values())


def _likeliest_origin(later: Training, trainings: list[Training]) -> Training | None:
    """Return the training whose curve a launch continues best, or None if it surely resumes none of them.

    Of several that fit equally well, the latest is returned.
    """
    fits = {}
    for training in reversed(trainings):
        if training is not later:
            fits[training] = fit_as_a_resume(training, later)
    if not any(fits.values()):
        return None
    return max(fits, key=lambda training: fits[training])


# Level 2: the files of one kind


def read_logs(source: Source, file_reader: HashingReader, *, has_state: bool) -> Logs:
    """Read every log other than the state. A file that cannot be read adds an error and stops nothing."""
    logs = Logs()
    for kind in LOG_KINDS.values():
        has_a_log = has_state or logs.by_kind or logs.without_steps
        if kind.last_resort and has_a_log:
            continue
        _read_kind(kind.name, source, file_reader, logs)
    return logs


def _read_kind(kind: str, source: Source, file_reader: HashingReader, logs: Logs) -> None:
    """Add the run's files of one kind to `logs`."""
    trainings_by_file = []
    for kind_of_log, path in source.files.logs:
        if kind_of_log != kind:
            continue
        try:
            trainings = trainings_in(kind, path, source, file_reader)
        except InputError as error:
            logs.errors.append(error)
            continue

        logs.by_file[name_within_run(path)] = trainings
        logs.without_steps += [training for training in trainings if not training.origin.can_be_lined_up]
        if with_steps := [training for training in trainings if training.origin.can_be_lined_up]:
            trainings_by_file.append(with_steps)

    if trainings_by_file:
        logs.by_kind[kind] = _join_resumes_in_any_order(_join_files(trainings_by_file))


def _join_files(trainings_by_file: list[list[Training]]) -> list[Training]:
    """Return the trainings of several files, given oldest first.

    Only the first training in a file is compared with the earlier files here.
    """
    trainings: list[Training] = []
    for first, *rest in trainings_by_file:
        if not trainings:
            trainings.append(first)
        elif _only_evaluates(first) and not first.ending.step and first.status != "unknown":
            pass  # An evaluate() without training has an event file of its own, which is named as unused.
        elif _repeats(first, trainings[-1]) or _complements(first, trainings[-1]):
            trainings[-1] = merge_logs(trainings[-1], first)
        else:
            _add_launch(trainings, first)
        trainings += rest
    return trainings


def _repeats(launch: Training, training: Training) -> bool:
    """Return whether a launch is a second copy of a training's output, or of its beginning."""
    if launch.step > training.step:
        return False
    if launch.origin.can_be_lined_up != training.origin.can_be_lined_up:
        return False
    return first_step(launch) == first_step(training) and same_training(training, launch)


def _complements(launch: Training, training: Training) -> bool:
    """Return whether two files hold different series of one training, as Keras and TensorBoard's exports do."""
    if launch.status != "unknown" or training.status != "unknown":
        return False
    if not launch.series or not training.series:
        return False
    return launch.series.keys().isdisjoint(training.series)


def _join_resumes_in_any_order(trainings: list[Training]) -> list[Training]:
    """Join each remaining resume to the training that it continues, wherever in the list that is.

    The names of files need not show their order: resume.log comes before train.log.
    """
    for later in sorted(trainings, key=first_step):
        earlier = _likeliest_origin(later, trainings)
        if earlier is None:
            continue
        checkpoint = resumed_from(earlier, later)
        if checkpoint is None:
            continue
        # The joined training takes the place of whichever of the two comes last.
        position = max(trainings.index(earlier), trainings.index(later))
        trainings[position] = join_resume(earlier, later, checkpoint)
        trainings = [training for training in trainings if training not in (earlier, later)]
    return trainings


# Level 3: all kinds of log


def latest_training(in_the_state: list[Training], logs: Logs) -> Latest | None:
    """Return the latest training, or None if no log holds one. `in_the_state` has those of the chosen state."""
    trainings_by_kind = list(logs.by_kind.values())
    if in_the_state:
        trainings_by_kind.insert(0, in_the_state)

    if trainings_by_kind:
        chosen = _choose_base(trainings_by_kind)
    elif logs.without_steps:
        chosen = logs.without_steps[-1]
    else:
        return None

    for log in logs.latest_of_each_kind:
        chosen = _merge_if_same_training(chosen, log)
    others = _other_trainings(chosen, trainings_by_kind, logs.without_steps)

    # A log that cannot be lined up with the chosen one adds no rows, but it may still show why training ended.
    unmatched = [log for log in logs.latest_of_each_kind if logs_agree(chosen, log) is None]
    unmatched += logs.without_steps[-1:]
    for log in unmatched:
        if log not in others and plans_agree(chosen, log):
            chosen = _take_crash(chosen, log)

    other_files: list[str] = []
    for training in others:
        other_files += training.sources
    is_a_guess = not all(_is_in_known_order(chosen, other, logs) for other in others)
    return Latest(chosen, list(dict.fromkeys(other_files)), is_a_guess)


def _is_in_known_order(chosen: Training, other: Training, logs: Logs) -> bool:
    """Return whether the logs show which of two trainings came first.

    They do if the two lie in one file, or in files whose names are numbered, as those of jobs and event files are.
    """
    own_files = list(chosen.sources)
    for name, trainings in logs.by_file.items():
        if any(logs_agree(chosen, training) for training in trainings):
            own_files.append(name)
    if not set(map(_numbering_of, own_files)).isdisjoint(map(_numbering_of, other.sources)):
        return True

    # The other training may be in two kinds of log, of which only one shows the order.
    for *earlier, latest in logs.by_kind.values():
        if other not in earlier and logs_agree(chosen, latest) and any(logs_agree(other, log) for log in earlier):
            return True
    return False


def _numbering_of(name: str) -> str:
    """Return what the files of one numbered sequence have in common, such as `slurm-#.out`."""
    file_name = PurePosixPath(name).name
    if file_name.endswith(".wandb"):  # The time is in the name of its folder.
        return ".wandb"
    return re.sub(r"\d+", "#", file_name)


def _choose_base(trainings_by_kind: list[list[Training]]) -> Training:
    """Return the latest training of the most exact kind, unless another kind of log shows one after it."""
    for trainings in trainings_by_kind:
        if not _is_superseded(trainings[-1], trainings_by_kind):
            return trainings[-1]
    return trainings_by_kind[0][-1]


def _is_superseded(chosen: Training, trainings_by_kind: list[list[Training]]) -> bool:
    """Return whether some kind of log has this training, and a different one after it.

    For example, a second training died before it saved a state. Only the event files then show both.
    """
    for *earlier, latest in trainings_by_kind:
        if logs_agree(chosen, latest) is not False:
            continue
        if any(logs_agree(chosen, training) for training in earlier):
            return True
    return False


def _merge_if_same_training(chosen: Training, log: Training) -> Training:
    """Merge a log into the chosen training if it belongs to the same training. Otherwise, change nothing."""
    if log is chosen:
        return chosen
    agrees = logs_agree(chosen, log)
    if agrees is True:
        return merge_logs(chosen, log)
    if agrees is False:
        return chosen

    # They share no step. Either may have no rows at all, as when a kill came before the first flush.
    either_is_empty = not chosen.series or not log.series
    if either_is_empty and not chosen.summary and plans_agree(chosen, log):
        return merge_logs(chosen, log)

    # Or the log begins where the chosen one ends.
    checkpoint = resumed_from(chosen, log)
    if checkpoint is not None:
        return replace(merge_logs(chosen, log), resumes=(*chosen.resumes, checkpoint))
    return chosen


def _other_trainings(
    chosen: Training,
    trainings_by_kind: list[list[Training]],
    without_steps: list[Training],
) -> list[Training]:
    """Return the trainings whose values contradict the run's."""
    others = []
    for trainings in trainings_by_kind:
        for training in trainings:
            if logs_agree(chosen, training) is False:
                others.append(training)
    for training in without_steps:
        if training is not chosen and "loss" in training.series and not same_training(chosen, training):
            others.append(training)
    return others


def _take_crash(chosen: Training, log: Training) -> Training:
    """Take the error from a log that cannot be lined up with the run's steps."""
    if not log.ending.crash or chosen.ending.crash:
        return chosen
    if chosen.summary and not log.summary:  # A later launch has got past the error.
        return chosen
    ending = replace(chosen.ending, crash=replace(log.ending.crash, step=chosen.ending.step), sign="missing")
    return replace(chosen, ending=ending, sources=(*chosen.sources, *log.sources))


# What was left out


def unused_files(chosen: Training, other_files: Sequence[str], logs: Logs) -> dict[str, str]:
    """Return why each file was not used, by its name within the run.

    The files of other trainings are not listed, nor are those that only repeat what the run has.
    """
    reasons = {name_within_run(Path(error.where)): error.cause for error in logs.errors}
    for name, trainings in logs.by_file.items():
        if name in chosen.sources or name in other_files:
            continue
        if any(logs_agree(chosen, training) or same_training(chosen, training) for training in trainings):
            continue

        if any(training.series for training in trainings):
            reason = "has no row in common with this training"
        else:
            reason = "contains no training log"
        if trainings and trainings[-1].ending.crash:
            reason += f", and ends in an error ({trainings[-1].ending.crash.event})"
        reasons[name] = reason
    return reasons


def only_repeats(chosen: Training, source: Source, kind: str, path: Path) -> bool:
    """Return whether a log that is none of the run's shows its training, with no further step and no further error."""
    # The run's own reader tells files apart by name, and this file may have the name of one of them.
    for training in trainings_in(kind, path, source, HashingReader()):
        if logs_agree(chosen, training) or same_training(chosen, training):
            goes_further = training.origin.can_be_lined_up and training.step > chosen.step
            adds_an_error = training.ending.crash is not None and chosen.ending.crash is None
            return not goes_further and not adds_an_error
    return False


def other_trainings_notices(latest: Latest) -> list[str]:
    if not latest.other_files:
        return []
    notice = f"The folder holds more than one training. This report leaves out {listing(latest.other_files)}."
    if latest.is_a_guess:
        notice += f" {GUESS_NOTICE}"
    return [notice]
