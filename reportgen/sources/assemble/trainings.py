"""Sorts the launches in a run's logs into trainings, and joins the logs of the latest into one Run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from reportgen.errors import InputError
from reportgen.run import Run
from reportgen.sources.assemble.history import run_of
from reportgen.sources.assemble.merge import (
    first_step,
    fit_as_a_resume,
    have_one_plan,
    join_resume,
    logs_agree,
    merge_logs,
    resumed_from,
    same_training,
    with_later_evaluation,
)
from reportgen.sources.assemble.placement import split_at_restarts
from reportgen.sources.file_names import short_name
from reportgen.sources.formats.keys import is_training_row
from reportgen.sources.formats.kinds import LOG_KINDS
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.source import Source
from reportgen.sources.values import limits_explained
from reportgen.wording import listing


@dataclass
class Logs:
    """The contents of the logs other than the state."""

    by_kind: dict[str, list[Run]] = field(default_factory=dict)
    """For each kind of log, a Run for each training, with the latest last."""
    unplaced: list[Run] = field(default_factory=list)
    """The trainings whose steps only count their rows."""
    by_file: dict[str, list[Run]] = field(default_factory=dict)
    """The trainings of each file that could be read, by its name within the run."""
    errors: list[InputError] = field(default_factory=list)


def read_logs(source: Source, file_reader: HashingReader, *, has_state: bool) -> Logs:
    """Read every log other than the state. A file that cannot be read adds an error and stops nothing."""
    logs = Logs()
    for kind in LOG_KINDS.values():
        if kind.last_resort and (has_state or logs.by_kind or logs.unplaced):
            continue
        files = []
        for path in (path for own_kind, path in source.files.logs if own_kind == kind.name):
            try:
                trainings = trainings_in(kind.name, path, source, file_reader)
            except InputError as error:
                logs.errors.append(error)
                continue
            if (position := source.files.shared_logs.get(path)) is not None:
                trainings = _alone(trainings, position)
            logs.by_file[short_name(path)] = trainings
            files.append([one for one in trainings if one.has_true_steps])
            logs.unplaced += [one for one in trainings if not one.has_true_steps]
        if any(files):
            logs.by_kind[kind.name] = joined_across_files(files)
    return logs


def latest_training(state: Run | None, logs: Logs) -> tuple[Run | None, list[str]]:
    """Return the latest training, and the names of the files that hold others. The state may be one of those."""
    candidates = list(logs.by_kind.values())
    if state:
        candidates.insert(0, [state])
    if not candidates and not logs.unplaced:
        return None, []
    run = _first_that_is_not_superseded(candidates) if candidates else logs.unplaced[-1]
    for trainings in logs.by_kind.values():
        run = _with_log(run, trainings)
    others = [one for trainings in candidates for one in trainings if logs_agree(run, one) is False]
    others += [one for one in logs.unplaced if one is not run and "loss" in one.series and not same_training(run, one)]
    unmatched = [trainings[-1] for trainings in logs.by_kind.values() if logs_agree(run, trainings[-1]) is None]
    for one in (*unmatched, *logs.unplaced[-1:]):
        if one not in others and have_one_plan(run, one):
            run = _with_ending_of(one, run)
    return run, list(dict.fromkeys(file for one in others for file in one.sources))


def unused_files(run: Run, others: Sequence[str], logs: Logs) -> dict[str, str]:
    """Return why each file was not used, except for those that only repeat what the run has."""
    reasons = {short_name(Path(error.where)): error.cause for error in logs.errors}
    for name, trainings in logs.by_file.items():
        if (
            name in run.sources
            or name in others
            or any(logs_agree(run, one) or same_training(run, one) for one in trainings)
        ):
            continue
        has_rows = any(one.series for one in trainings)
        reasons[name] = "has no row in common with this training" if has_rows else "holds no rows of a training"
        if trainings and (crash := trainings[-1].crash):
            reasons[name] += f", and it ends in an error ({crash.event})"
    return reasons


def _alone(trainings: list[Run], position: int) -> list[Run]:
    """Return only one of a file's trainings, without the errors that ended those of other runs."""
    foreign = [crash for one in trainings[:position] for crash in (one.crash, *one.earlier_crashes)]
    return [
        replace(one, earlier_crashes=tuple(crash for crash in one.earlier_crashes if crash not in foreign))
        for one in trainings[position : position + 1]
    ]


def _with_ending_of(log: Run, run: Run) -> Run:
    """Take the error from a log that cannot be lined up with the run's steps."""
    if not log.crash or run.crash or (run.summary and not log.summary):
        return run
    crash = replace(log.crash, step=run.global_step)
    return replace(run, crash=crash, end_sign="missing", sources=(*run.sources, *log.sources))


def notices_of(others: Sequence[str], unused: Mapping[str, str]) -> list[str]:
    """Return a notice for each log that was not used, and one for the trainings that were left out."""
    notices = [f"{name} was not used: it {reason}." for name, reason in unused.items()]
    if others:
        notices.append(f"The folder holds more than one training. Another, which is left out, is in {listing(others)}.")
    return notices


def _first_that_is_not_superseded(candidates: list[list[Run]]) -> Run:
    """Return the latest training of the most exact kind, unless another kind of log shows one after it."""
    for trainings in candidates:
        run = trainings[-1]
        is_superseded = any(
            logs_agree(run, other[-1]) is False and any(logs_agree(run, earlier) for earlier in other[:-1])
            for other in candidates
        )
        if not is_superseded:
            return run
    return candidates[0][-1]


def _with_log(run: Run, trainings: list[Run]) -> Run:
    latest = trainings[-1]
    if latest is run:
        return run
    same = logs_agree(run, latest)
    if same or (same is None and not (run.series and latest.series) and _can_be_one(run, latest)):
        return merge_logs(run, latest)
    if same is None and (checkpoint := resumed_from(run, latest)) is not None:
        return replace(merge_logs(run, latest), resumes=(*run.resumes, checkpoint))
    return run


def _can_be_one(run: Run, other: Run) -> bool:
    """Return whether a log without rows can belong to the run. A kill before the first flush leaves such a log."""
    return not run.summary and have_one_plan(run, other)


def trainings_in(kind: str, path: Path, source: Source, file_reader: HashingReader) -> list[Run]:
    """Return a Run for each training in one file, with the latest last. Raise an InputError if it is unreadable."""
    with limits_explained(path):
        logs = LOG_KINDS[kind].read(path, file_reader, source.options.columns)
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
            trainings[-1] = merge_logs(trainings[-1], first)
        else:
            _add_launch(trainings, first)
        trainings += others
    # The names of files need not show their order: resume.log comes before train.log.
    for later in sorted(trainings, key=first_step):
        earlier = _likeliest_origin(later, trainings)
        if earlier and (checkpoint := resumed_from(earlier, later)) is not None:
            position = max(trainings.index(earlier), trainings.index(later))
            trainings[position] = joined = join_resume(earlier, later, checkpoint)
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
        trainings.append(join_resume(origin, launch, checkpoint))
    elif launch.series or launch.crash:
        has_got_past = (launch.global_step or 0) > (previous.global_step or 0)
        if has_got_past and previous.crash:
            launch = replace(launch, earlier_crashes=(*previous.earlier_crashes, previous.crash))
        trainings.append(launch)
