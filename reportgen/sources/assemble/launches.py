"""Joins the launches in logs of one kind into trainings."""

from dataclasses import replace
from pathlib import Path

from reportgen.run import Run
from reportgen.sources.assemble.merge import (
    extended,
    first_step,
    fit_as_a_resume,
    resumed_from,
    same_training,
    spliced,
    with_later_evaluation,
)
from reportgen.sources.assemble.restarts import split_at_restarts
from reportgen.sources.assemble.single_launch import run_of
from reportgen.sources.formats.keys import is_training_row
from reportgen.sources.formats.kinds import LOG_KINDS
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.source import Source
from reportgen.sources.values import limits_explained


def trainings_in(kind: str, path: Path, source: Source, file_reader: HashingReader) -> list[Run]:
    """Return a Run for each training in one file, with the latest last. Raise an InputError if it is unreadable."""
    with limits_explained(path):
        logs = LOG_KINDS[kind].read(path, file_reader, source.columns)
        own = [launch for log in logs for launch in split_at_restarts(log)]
        launches = [run_of(launch, path, source.name) for launch in own]
    trainings: list[Run] = []
    for launch in launches:
        _add_launch(trainings, launch)
    return trainings


def joined_across_files(files: list[list[Run]]) -> list[Run]:
    """Return the trainings of several files, oldest file first, with each resume joined to what it continues."""
    trainings: list[Run] = []
    for first, *others in filter(None, files):
        if trainings and _only_evaluates(first) and not first.global_step and first.status != "unknown":
            pass  # An evaluate() without training has an event file of its own, which is named as unused.
        elif trainings and (_repeats(first, trainings[-1]) or _complements(first, trainings[-1])):
            trainings[-1] = extended(trainings[-1], first)
        else:
            _add_launch(trainings, first)
        trainings += others
    # The names of files need not show their order: resume.log comes before train.log.
    for later in sorted(trainings, key=first_step):
        earlier = _likeliest_origin(later, trainings)
        if earlier and (checkpoint := resumed_from(earlier, later)) is not None:
            position = max(trainings.index(earlier), trainings.index(later))
            trainings[position] = joined = spliced(earlier, later, checkpoint)
            trainings = [one for one in trainings if one is joined or one not in (earlier, later)]
    return trainings


def _likeliest_origin(later: Run, trainings: list[Run]) -> Run | None:
    """Return the training whose curve a launch continues best, or None if it surely resumes none of them."""
    fits = {one: fit_as_a_resume(one, later) for one in reversed(trainings) if one is not later}
    return max(fits, key=fits.__getitem__) if any(fits.values()) else None


def _repeats(launch: Run, training: Run) -> bool:
    """Return whether a launch is a second copy of a training's output, or of its beginning."""
    is_behind = (launch.global_step or 0) <= (training.global_step or 0)
    starts_with_it = launch.has_true_steps == training.has_true_steps and first_step(launch) == first_step(training)
    return is_behind and starts_with_it and same_training(training, launch)


def _complements(launch: Run, training: Run) -> bool:
    """Return whether two files hold different series of one training, as Keras and TensorBoard's exports do."""
    are_plain = launch.status == training.status == "unknown" and bool(launch.series and training.series)
    return are_plain and launch.series.keys().isdisjoint(training.series)


def _only_evaluates(launch: Run) -> bool:
    has_scores = any(series.prefix for series in launch.series.values())
    return has_scores and not launch.crash and not launch.summary and not is_training_row(launch.series)


def _add_launch(trainings: list[Run], launch: Run) -> None:
    if not trainings or not (launch.has_true_steps and trainings[-1].has_true_steps):
        trainings.append(launch)
        return
    previous = trainings[-1]
    if _only_evaluates(launch) and previous.summary and launch.global_step == previous.global_step:
        trainings[-1] = with_later_evaluation(previous, launch)
    elif _only_evaluates(launch) and not launch.global_step:
        notice = f"Left out the scores in {launch.sources[0]} of an evaluate() that followed no training."
        trainings[-1] = replace(previous, notices=(*previous.notices, notice))
    elif (checkpoint := resumed_from(origin := _likeliest_origin(launch, trainings) or previous, launch)) is not None:
        trainings.remove(origin)
        trainings.append(spliced(origin, launch, checkpoint))
    elif launch.series or launch.crash:
        has_got_past = (launch.global_step or 0) > (previous.global_step or 0)
        if has_got_past and previous.crash:
            launch = replace(launch, earlier_crashes=(*previous.earlier_crashes, previous.crash))
        trainings.append(launch)
