"""Reads console output into launches, from one file or from a pair for stdout and stderr."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from reportgen.run import RATE_ROUNDING, Crash, Final, Ints
from reportgen.sources.file_names import MAX_STATE_BYTES, error_stream_of
from reportgen.sources.formats.console import steps as placing
from reportgen.sources.formats.console.launches import ConsoleLaunch, Tail, launches_in
from reportgen.sources.formats.keys import EPOCH_KEYS, eval_prefixes, is_summary
from reportgen.sources.formats.launch import Launch, refuse_too_many_rows
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.values import as_positive, as_seconds
from reportgen.wording import count, whole

_BY_ORDER = "it tells no steps, so the steps here only count its rows"


def read_console(path: Path, file_reader: HashingReader) -> list[Launch]:
    """Return the launches in a file of console output, and in the file of errors beside it."""
    refuse_too_many_rows(path, b"'epoch': ")
    launches = launches_in(file_reader.stream_text(path, MAX_STATE_BYTES, is_strict=False))
    if errors := error_stream_of(path):
        launches = with_error_stream(
            launches, launches_in(file_reader.stream_text(errors, MAX_STATE_BYTES, is_strict=False))
        )
    return logs_of(launches, path.name, errors)


def logs_of(launches: list[ConsoleLaunch], file: str, error_stream: Path | None = None) -> list[Launch]:
    """Return the launches that trained. What came after a training without training itself is added to it."""
    logs: list[Launch] = []
    trained = None
    for launch in launches:
        log = _log(launch, file, error_stream if launch.has_two_streams else None)
        if trained and _is_an_epilogue(launch, trained):
            logs[-1] = _with_epilogue(logs[-1], log)
        elif launch.rows.count or log.crash or launch.announced or launch.tail.alarms:
            logs.append(log)
            trained = launch if launch.rows.count else None
    return logs


def _is_an_epilogue(launch: ConsoleLaunch, trained: ConsoleLaunch) -> bool:
    """Return whether this is only an evaluation after a training, or a relaunch that failed before its first step."""
    if launch.training_rows or launch.summary:
        return False
    if trained.summary:
        return not launch.announced
    has_stepped = launch.reached is not None and launch.reached.step > 0
    return not launch.rows.count and not (has_stepped and (launch.announced or launch.total == trained.total))


def _with_epilogue(log: Launch, epilogue: Launch) -> Launch:
    evaluations = [_final(row) for row in epilogue.rows_at(np.arange(epilogue.row_count)).values()]
    log = replace(log, finals=(*log.finals, *evaluations, *epilogue.finals))
    log = replace(log, error_stream=log.error_stream or epilogue.error_stream)
    if epilogue.crash is None:
        return log
    if log.crash is None or log.crash.is_interruption:
        return replace(log, crash=replace(epilogue.crash, step=log.fields["global_step"]))
    return replace(log, notices=(*log.notices, f"A later launch ended before its first step: {epilogue.crash.event}."))


def _log(launch: ConsoleLaunch, file: str, error_stream: Path | None) -> Launch:
    steps, basis = _steps(launch)
    has_true_steps = basis != _BY_ORDER or not launch.rows.count
    reached = int(steps.max(initial=0))
    if launch.reached and has_true_steps:  # The bar goes on past the last row.
        reached = max(reached, launch.reached.step)
    crash = _crash(launch, reached)
    return Launch(
        fields={"global_step": reached, "max_steps": launch.total if has_true_steps else None},
        blocks=[replace(block, steps=steps[block.positions]) for block in launch.rows.blocks()],
        row_count=launch.rows.count,
        notices=tuple(_notices(launch, file, basis)),
        crash=crash,
        before=launch.before,
        # The error may have come in the middle of a save.
        last_save=max((step for step in launch.saves if step < reached or not crash), default=None),
        # The block of train metrics only repeats the summary.
        finals=tuple(_final(block) for block in launch.metric_blocks if block and not is_summary(block, only_one=True)),
        seconds_left=as_seconds(launch.reached.time_left) if launch.reached else None,
        end_sign="missing",
        has_true_steps=has_true_steps,
        error_stream=error_stream,
    )


def _notices(launch: ConsoleLaunch, file: str, basis: str) -> Iterator[str]:
    if launch.rows.count:
        yield f"Values from {file} are rounded as they were printed, and {basis}."
    if launch.copies:
        yield f"Left out {count(launch.copies, 'row')} of {file} that a second process had printed again."
    if launch.unreadable:
        yield f"Left out {whole(launch.unreadable)} of the rows in {file}, which could not be read."


def _final(row: dict[str, float]) -> Final:
    values = {key: value for key, value in row.items() if key not in EPOCH_KEYS}
    return Final("after-summary", values, eval_prefixes(values, may_be_summary=False), row.get("epoch"))


def _steps(launch: ConsoleLaunch) -> tuple[Ints, str]:
    """Return the step of each row from the best clue that there is, and the words that say which that was."""
    clues, reached = launch.clues, launch.reached.step if launch.reached else 0
    if (steps := placing.stated_steps(clues)) is not None:
        return steps, "their steps are those that the rows state"
    if (steps := placing.steps_from_bars(clues)) is not None:
        return steps, "their steps are those of its progress bar"
    if launch.summary and not clues.steps_per_epoch and (epoch := as_positive(launch.summary.get("epoch"))):
        speed = as_positive(launch.summary.get("train_steps_per_second"))
        if reached:
            clues.steps_per_epoch = reached / epoch
        elif speed:
            clues.steps_per_epoch = as_positive(launch.summary.get("train_runtime", 0) * speed / epoch)
            clues.epoch_error = RATE_ROUNDING / speed
    last_step = reached if launch.summary and reached else launch.total
    if placing.has_coarse_epochs(clues) and (steps := placing.steps_ahead_of_bars(clues)) is not None:
        return steps, "their steps are estimated from its progress bar"
    if (steps := placing.steps_from_epochs(clues)) is not None:
        return placing.with_a_step_for_each_row(steps, clues, last_step), "their steps are inferred from the epoch"
    if (steps := placing.steps_between_bars(clues, reached)) is not None:
        return placing.with_a_step_for_each_row(steps, clues, reached), "their steps are estimated from its few bars"
    return np.cumsum(clues.is_training, dtype=np.int64), _BY_ORDER


def _crash(launch: ConsoleLaunch, reached: int) -> Crash | None:
    crash = launch.tail.crash(launch.reached.step if launch.reached else 0)
    return crash and replace(crash, step=reached)


def with_error_stream(printed: list[ConsoleLaunch], drawn: list[ConsoleLaunch]) -> list[ConsoleLaunch]:
    """Return the launches of stdout, completed by those of stderr."""
    trainings = [launch for launch in printed if launch.rows.count] or printed[-1:]
    # A redraw tells a training's bar from an evaluation's, but there is none before the first row.
    with_bars = [launch for launch in drawn if launch.redrawn_steps] or [launch for launch in drawn if launch.reached]
    has_its_own_bars = any(launch.reached for launch in printed)
    if has_its_own_bars or not with_bars:
        return [*printed[:-1], _with_banner_and_error(printed[-1], drawn)]
    # These are launches such as one that died before its first row.
    later = [replace(launch, has_two_streams=True) for launch in drawn[drawn.index(with_bars[-1]) + 1 :]]
    if len(with_bars) == len(trainings):
        return [*map(_with_steps_of_the_bar, trainings, with_bars), *later]
    # Rows alone do not show every resume. Then only the end of the last launch can be told.
    return [*trainings[:-1], _with_end_of_the_bar(trainings[-1], with_bars[-1]), *later]


def _with_steps_of_the_bar(launch: ConsoleLaunch, drawn: ConsoleLaunch) -> ConsoleLaunch:
    launch = replace(launch, clues=replace(launch.clues, redrawn_at=drawn.clues.redrawn_at))
    return _with_end_of_the_bar(launch, drawn)


def _with_end_of_the_bar(launch: ConsoleLaunch, drawn: ConsoleLaunch) -> ConsoleLaunch:
    clues = replace(launch.clues, steps_per_epoch=launch.clues.steps_per_epoch or drawn.clues.steps_per_epoch)
    tail = _both_tails(launch, drawn)
    return replace(
        launch,
        clues=clues,
        total=drawn.total,
        reached=drawn.reached,
        tail=tail,
        saves=launch.saves or drawn.saves,
        has_two_streams=True,
    )


def _with_banner_and_error(launch: ConsoleLaunch, drawn: list[ConsoleLaunch]) -> ConsoleLaunch:
    """With no bar to line the streams up, an error that ends stderr is taken to come after the last row."""
    announced = [one for one in drawn if one.announced]
    if announced and launch.total is None:
        clues = replace(launch.clues, steps_per_epoch=announced[-1].clues.steps_per_epoch)
        launch = replace(launch, clues=clues, total=announced[-1].total, has_two_streams=True)
    # Once training has ended, only the very end of stderr is known to come after it.
    tail = drawn[-1].tail
    if launch.summary:
        tail = tail.since_training()
    if tail.crash(0):
        return replace(launch, tail=_both_tails(launch, replace(drawn[-1], tail=tail)), has_two_streams=True)
    return launch


def _both_tails(printed: ConsoleLaunch, drawn: ConsoleLaunch) -> Tail:
    """Launchers such as DeepSpeed report a worker's death on stdout."""
    return replace(drawn.tail, text=drawn.tail.text + b"\n" + printed.tail.text)
