"""Reads console output into launches, from one file or from a pair for stdout and stderr.

`scan.py` finds the places that matter, and `launches.py` collects them into a ConsoleLaunch for each start of the
script. This module turns those into Launches, with steps from `steps.py` and a crash from `endings.py`.

In a pair such as `job.out` and `job.err`, stdout usually has the rows, and stderr has the bars and the errors.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from reportgen.run import RATE_ROUNDING, Final, Ints
from reportgen.sources.file_names import MAX_STATE_BYTES, error_stream_of
from reportgen.sources.formats.console.launches import ConsoleLaunch, Tail, launches_in
from reportgen.sources.formats.console.steps import (
    has_coarse_epochs,
    separate_training_rows,
    stated_steps,
    steps_ahead_of_bars,
    steps_between_bars,
    steps_from_bars,
    steps_from_epochs,
)
from reportgen.sources.formats.keys import EPOCH_KEYS, eval_prefixes, is_summary
from reportgen.sources.formats.launch import Ending, Launch, Origin, Plan, refuse_too_many_rows
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.values import as_positive, as_seconds
from reportgen.wording import count, whole

_ROWS_ARE_COUNTED = "it tells no steps, so the steps here only count its rows"


def read_console(path: Path, file_reader: HashingReader) -> list[Launch]:
    """Return the launches in a file of console output, and in the file of errors beside it."""
    refuse_too_many_rows(path, b"'epoch': ")
    launches = _scan_file(path, file_reader)
    error_stream = error_stream_of(path)
    if error_stream:
        launches = _merge_streams(launches, _scan_file(error_stream, file_reader))
    return convert_launches(launches, path.name, error_stream)


def convert_launches(printed: list[ConsoleLaunch], file_name: str, error_stream: Path | None = None) -> list[Launch]:
    """Return the launches that trained. What came after a training without training itself is added to it."""
    launches: list[Launch] = []
    last_training = None
    for output in printed:
        launch = _convert_launch(output, file_name, error_stream if output.has_two_streams else None)
        if last_training and _is_epilogue(output, last_training):
            launches[-1] = _add_epilogue(launches[-1], launch)
        elif output.rows.count:
            launches.append(launch)
            last_training = output
        elif launch.ending.crash or output.has_banner or output.tail.alarms:
            launches.append(launch)
            last_training = None
    return launches


def _scan_file(path: Path, file_reader: HashingReader) -> list[ConsoleLaunch]:
    return launches_in(file_reader.stream_text(path, MAX_STATE_BYTES, is_strict=False))


def _convert_launch(output: ConsoleLaunch, file_name: str, error_stream: Path | None) -> Launch:
    steps, basis = _infer_steps(output)
    has_true_steps = basis != _ROWS_ARE_COUNTED or not output.rows.count
    global_step = int(steps.max(initial=0))
    max_steps = None
    if has_true_steps:
        global_step = max(global_step, output.reached_step)  # The bar goes on past the last row.
        max_steps = output.total

    saved_steps = output.saved_steps
    crash = output.tail.find_crash(output.reached_step)
    if crash:
        crash = replace(crash, step=global_step)
        # The error may have come in the middle of a save.
        saved_steps = [step for step in saved_steps if step < global_step]

    finals = []
    for metrics in output.metric_blocks:
        # The block of train metrics only repeats the summary.
        if metrics and not is_summary(metrics, only_one=True):
            finals.append(_as_final(metrics))

    seconds_left = None
    if output.furthest_bar:
        seconds_left = as_seconds(output.furthest_bar.time_left)

    blocks = [replace(block, steps=steps[block.positions]) for block in output.rows.blocks()]
    ending = Ending(
        step=global_step,
        sign="missing",
        crash=crash,
        seconds_left=seconds_left,
        last_save=max(saved_steps, default=None),
    )
    return Launch(
        blocks,
        output.rows.count,
        Plan(max_steps=max_steps or None),
        ending,
        Origin(has_true_steps=has_true_steps, error_stream=error_stream),
        before=output.before,
        finals=tuple(finals),
        notices=_notices(output, file_name, basis),
    )


def _infer_steps(output: ConsoleLaunch) -> tuple[Ints, str]:
    """Return the step of each row from the best evidence that there is, and the words that say which that was."""
    evidence = output.evidence
    steps = stated_steps(evidence)
    if steps is not None:
        return steps, "their steps are those that the rows state"

    steps = steps_from_bars(evidence)
    if steps is not None:
        return steps, "their steps are those of its progress bar"

    _estimate_epoch_length_from_summary(output)
    if has_coarse_epochs(evidence):
        steps = steps_ahead_of_bars(evidence)
        if steps is not None:
            return steps, "their steps are estimated from its progress bar"

    steps = steps_from_epochs(evidence)
    if steps is not None:
        last_step = output.total
        if output.summary and output.reached_step:
            last_step = output.reached_step
        return separate_training_rows(steps, evidence, last_step), "their steps are inferred from the epoch"

    steps = steps_between_bars(evidence, output.reached_step)
    if steps is not None:
        steps = separate_training_rows(steps, evidence, output.reached_step)
        return steps, "their steps are estimated from its few bars"

    return np.cumsum(evidence.is_training, dtype=np.int64), _ROWS_ARE_COUNTED


def _estimate_epoch_length_from_summary(output: ConsoleLaunch) -> None:
    """Set the steps per epoch if they are unknown. The steps are those of the bar, or the run time times the speed."""
    evidence = output.evidence
    if not output.summary or evidence.steps_per_epoch:
        return
    last_epoch = as_positive(output.summary.get("epoch"))
    if not last_epoch:
        return

    steps_per_second = as_positive(output.summary.get("train_steps_per_second"))
    if output.reached_step:
        evidence.steps_per_epoch = output.reached_step / last_epoch
    elif steps_per_second:
        step_count = output.summary.get("train_runtime", 0) * steps_per_second
        evidence.steps_per_epoch = as_positive(step_count / last_epoch)
        evidence.epoch_error = RATE_ROUNDING / steps_per_second


def _notices(output: ConsoleLaunch, file_name: str, basis: str) -> tuple[str, ...]:
    notices = []
    if output.rows.count:
        notices.append(f"Values from {file_name} are rounded as they were printed, and {basis}.")
    if output.copied_row_count:
        copies = count(output.copied_row_count, "row")
        notices.append(f"Left out {copies} of {file_name} that a second process had printed again.")
    if output.unreadable_row_count:
        unreadable = whole(output.unreadable_row_count)
        notices.append(f"Left out {unreadable} of the rows in {file_name}, which could not be read.")
    return tuple(notices)


def _as_final(row: dict[str, float]) -> Final:
    values = {key: value for key, value in row.items() if key not in EPOCH_KEYS}
    prefixes = eval_prefixes(values, may_be_summary=False)
    return Final("after-summary", values, prefixes, row.get("epoch"))


def _is_epilogue(output: ConsoleLaunch, training: ConsoleLaunch) -> bool:
    """Return whether this is only an evaluation after a training, or a relaunch that failed before its first step."""
    if output.training_row_count or output.summary:
        return False
    if training.summary:
        return not output.has_banner
    if output.rows.count:
        return False
    has_training_bar = output.has_banner or output.total == training.total
    has_trained = has_training_bar and output.reached_step > 0
    return not has_trained


def _add_epilogue(launch: Launch, epilogue: Launch) -> Launch:
    """Return a launch with the scores and the error of its epilogue. An error of its own counts first."""
    rows = epilogue.rows_at(np.arange(epilogue.row_count))
    evaluations = [_as_final(row) for row in rows.values()]
    error_stream = launch.origin.error_stream or epilogue.origin.error_stream
    launch = replace(
        launch,
        finals=(*launch.finals, *evaluations, *epilogue.finals),
        origin=replace(launch.origin, error_stream=error_stream),
    )
    ending = launch.ending
    later_crash = epilogue.ending.crash
    if later_crash is None:
        return launch
    if ending.crash is None or ending.crash.is_interruption:
        return replace(launch, ending=replace(ending, crash=replace(later_crash, step=ending.step)))
    notice = f"A later launch ended before its first step: {later_crash.event}."
    return replace(launch, notices=(*launch.notices, notice))


def _merge_streams(stdout: list[ConsoleLaunch], stderr: list[ConsoleLaunch]) -> list[ConsoleLaunch]:
    """Return the launches of stdout, completed by those of stderr."""
    # A redraw tells a training's bar from an evaluation's, but there is none before the first row.
    training_bars = [launch for launch in stderr if launch.redrawn_steps]
    if not training_bars:
        training_bars = [launch for launch in stderr if launch.furthest_bar]
    stdout_has_bars = any(launch.furthest_bar for launch in stdout)
    if stdout_has_bars or not training_bars:
        return [*stdout[:-1], _merge_banner_and_error(stdout[-1], stderr)]

    trainings = [launch for launch in stdout if launch.rows.count] or stdout[-1:]
    if len(trainings) == len(training_bars):
        merged = list(map(_merge_whole_bar, trainings, training_bars))
    else:
        # Rows alone do not show every resume. Then only the end of the last launch can be told.
        merged = [*trainings[:-1], _merge_end_of_bar(trainings[-1], training_bars[-1])]

    # These are launches such as one that died before its first row.
    first_later = stderr.index(training_bars[-1]) + 1
    for launch in stderr[first_later:]:
        merged.append(replace(launch, has_two_streams=True))
    return merged


def _merge_whole_bar(stdout: ConsoleLaunch, stderr: ConsoleLaunch) -> ConsoleLaunch:
    """Return a launch of stdout with the steps at which the bar in stderr was redrawn, and with that bar's end."""
    evidence = replace(stdout.evidence, redrawn_at=stderr.evidence.redrawn_at)
    return _merge_end_of_bar(replace(stdout, evidence=evidence), stderr)


def _merge_end_of_bar(stdout: ConsoleLaunch, stderr: ConsoleLaunch) -> ConsoleLaunch:
    """Return a launch of stdout with the plan, the last step and the ending that stderr shows."""
    steps_per_epoch = stdout.evidence.steps_per_epoch or stderr.evidence.steps_per_epoch
    return replace(
        stdout,
        evidence=replace(stdout.evidence, steps_per_epoch=steps_per_epoch),
        total=stderr.total,
        furthest_bar=stderr.furthest_bar,
        tail=_merge_tails(stdout.tail, stderr.tail),
        saved_steps=stdout.saved_steps or stderr.saved_steps,
        has_two_streams=True,
    )


def _merge_banner_and_error(launch: ConsoleLaunch, stderr: list[ConsoleLaunch]) -> ConsoleLaunch:
    """Return the last launch of stdout with the last banner and the last error of stderr.

    With no bar to line the streams up, an error that ends stderr is taken to come after the last row.
    """
    banners = [output for output in stderr if output.has_banner]
    if banners and launch.total is None:
        banner = banners[-1]
        evidence = replace(launch.evidence, steps_per_epoch=banner.evidence.steps_per_epoch)
        launch = replace(launch, evidence=evidence, total=banner.total, has_two_streams=True)

    stderr_tail = stderr[-1].tail
    if launch.summary:  # Once training has ended, only the very end of stderr is known to come after it.
        stderr_tail = stderr_tail.since_training()
    if stderr_tail.find_crash(0):
        return replace(launch, tail=_merge_tails(launch.tail, stderr_tail), has_two_streams=True)
    return launch


def _merge_tails(stdout: Tail, stderr: Tail) -> Tail:
    """Return the tail of stderr with the text of both. Launchers such as DeepSpeed report a death on stdout."""
    return replace(stderr, text=stderr.text + b"\n" + stdout.text)
