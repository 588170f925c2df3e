"""Sorts the logs in a run's folder into trainings, and joins those of the latest into one Run."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from reportgen.errors import InputError
from reportgen.run import Run
from reportgen.sources.assemble.merge import agree, extended, resumed_from, spliced, with_later_evaluation
from reportgen.sources.assemble.single_log import limits_explained, run_of
from reportgen.sources.formats.kinds import LOG_KINDS
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.source import Source, short_name
from reportgen.wording import listing


@dataclass
class Logs:
    """The contents of the logs other than the state."""

    by_kind: dict[str, list[Run]] = field(default_factory=dict)
    """For each kind of log, a Run for each training, with the latest last."""
    unplaced: list[Run] = field(default_factory=list)
    """The launches whose steps only count their rows."""
    errors: list[InputError] = field(default_factory=list)


def read_logs(source: Source, file_reader: HashingReader, *, has_state: bool) -> Logs:
    """Read every log other than the state. A file that cannot be read adds an error and stops nothing."""
    logs = Logs()
    for kind in LOG_KINDS.values():
        if kind.last_resort and (has_state or logs.by_kind or logs.unplaced):
            continue
        for path in (path for own_kind, path in source.logs if own_kind == kind.name):
            try:
                with limits_explained(path):
                    launches = [(log, run_of(log, path, source.name)) for log in kind.read(path, file_reader)]
            except InputError as error:
                logs.errors.append(error)
                continue
            for log, run in launches:
                if log.has_true_steps:
                    _add_launch(logs.by_kind.setdefault(kind.name, []), run)
                else:
                    logs.unplaced.append(run)
    return logs


def latest_training(state: Run | None, logs: Logs) -> tuple[Run | None, list[str]]:
    """Return the latest training, and the names of the files that hold others. The state may be one of those."""
    candidates = list(logs.by_kind.values())
    if state:
        candidates.insert(0, [state])
    if not candidates and logs.unplaced:
        return logs.unplaced[-1], []
    if not candidates:
        return None, []
    run = _first_that_is_not_superseded(candidates)
    for trainings in logs.by_kind.values():
        run = _with_log(run, trainings)
    others = [one for trainings in candidates for one in trainings if agree(run, one) is False]
    if ended_badly := [one.crash for one in logs.unplaced[-1:] if one.crash and not (run.crash or run.summary)]:
        crash = replace(ended_badly[0], step=run.global_step)
        run = replace(run, crash=crash, status=crash.status, sources=(*run.sources, *logs.unplaced[-1].sources))
    return run, list(dict.fromkeys(file for one in others for file in one.sources))


def notices_of(others: Sequence[str], errors: Sequence[InputError]) -> list[str]:
    """Return a notice for each log that could not be read, and one for the trainings that were left out."""
    notices = [
        f"{short_name(Path(error.where))} was not used: it {error.reason.partition(';')[0]}." for error in errors
    ]
    if others:
        notices.append(
            f"This is the latest training in the folder. Another, which is left out, is in {listing(others)}."
        )
    return notices


def _add_launch(trainings: list[Run], launch: Run) -> None:
    if not trainings:
        trainings.append(launch)
        return
    previous = trainings[-1]
    only_evaluates = launch.series and all(series.prefix for series in launch.series.values()) and not launch.crash
    if only_evaluates and previous.summary and launch.global_step == previous.global_step:
        trainings[-1] = with_later_evaluation(previous, launch)
    elif only_evaluates and not launch.global_step:
        return  # evaluate() without training.
    elif (checkpoint := resumed_from(previous, launch)) is not None:
        trainings[-1] = spliced(previous, launch, checkpoint)
    elif launch.series or launch.crash:
        has_got_past = previous.crash and (launch.global_step or 0) > (previous.global_step or 0)
        if has_got_past and previous.crash:
            launch = replace(launch, earlier_crashes=(*previous.earlier_crashes, previous.crash))
        trainings.append(launch)


def _first_that_is_not_superseded(candidates: list[list[Run]]) -> Run:
    """Return the latest training of the most exact kind, unless another kind of log shows one after it."""
    for trainings in candidates:
        run = trainings[-1]
        is_superseded = any(
            agree(run, other[-1]) is False and any(agree(run, earlier) for earlier in other[:-1])
            for other in candidates
        )
        if not is_superseded:
            return run
    return candidates[0][-1]


def _with_log(run: Run, trainings: list[Run]) -> Run:
    latest = trainings[-1]
    if latest is run:
        return run
    same = agree(run, latest)
    if same or (same is None and not (run.series and latest.series) and _can_be_one(run, latest)):
        return extended(run, latest)
    if same is None and (checkpoint := resumed_from(run, latest)) is not None:
        return replace(extended(run, latest), resumes=(*run.resumes, checkpoint))
    return run


def _can_be_one(run: Run, other: Run) -> bool:
    """Return whether a log without rows can belong to the run. A kill before the first flush leaves such a log."""
    return not run.summary and (None in (run.max_steps, other.max_steps) or run.max_steps == other.max_steps)
