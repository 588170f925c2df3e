"""Reads console output into launches, from one file or from a pair for stdout and stderr.

`scan.py` finds the places that matter, and `launches.py` collects them into a ConsoleLaunch for each start of the
script. This module turns those into Launches, with positions from `steps.py` and `deduction.py`, and a crash
from `endings.py`.

In a pair such as `job.out` and `job.err`, stdout usually has the rows, and stderr has the bars and the errors.
"""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from reportgen.notices import for_author
from reportgen.run import Crash, Final, Ints, PositionUnit, PrintedProgress
from reportgen.sources.file_names import MAX_STATE_BYTES, error_stream_of
from reportgen.sources.formats.console.deduction import deduce_steps, final_step_of
from reportgen.sources.formats.console.endings import OUT_OF_DATA, raised_at
from reportgen.sources.formats.console.launches import ConsoleLaunch, Tail, launches_in
from reportgen.sources.formats.console.steps import (
    continues_epochs,
    positions_without_steps,
    stated_steps,
    steps_from_bars,
)
from reportgen.sources.formats.keys import EPOCH_KEYS, eval_prefixes, is_summary
from reportgen.sources.formats.launch import Block, Ending, Launch, Origin, Plan, refuse_too_many_rows
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.values import as_seconds
from reportgen.wording import count, sentences, whole


class _Positions(NamedTuple):
    """The position of each row of a launch."""

    values: Ints
    unit: PositionUnit
    basis: str
    """A sentence on where the positions come from, unless the rows state them."""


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
            launches[-1] = _add_epilogue(launches[-1], launch, last_training)
        elif last_training and _resumes_counted_rows(output, launch, last_training, launches[-1]):
            launches[-1] = _append_counted_rows(launches[-1], launch)
            last_training = output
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
    positions = _find_positions(output)
    blocks = []
    for block in output.rows.blocks():
        if positions.unit == "epoch":  # The position says it already.
            block = _without_epoch(block)
        blocks.append(replace(block, steps=positions.values[block.positions]))

    finals = []
    for metrics in output.metric_blocks:
        # The block of train metrics only repeats the summary.
        if metrics and not is_summary(metrics, only_one=True):
            finals.append(_as_final(metrics))

    has_steps = positions.unit == "step"
    return Launch(
        blocks,
        output.rows.count,
        Plan(max_steps=(output.total or None) if has_steps else None),
        _read_ending(output, positions),
        Origin(unit=positions.unit, can_be_lined_up=has_steps, error_stream=error_stream),
        before=output.before,
        finals=tuple(finals),
        notices=_notices(output, file_name, positions.basis),
    )


def _find_positions(output: ConsoleLaunch) -> _Positions:
    """Return the step of each row if that is certain, and otherwise its epoch or its number."""
    evidence = output.evidence
    if not output.rows.count:
        return _Positions(np.zeros(0, dtype=np.int64), "step", "")

    steps = stated_steps(evidence)
    if steps is not None:
        return _Positions(steps, "step", "")

    steps = steps_from_bars(evidence)
    if steps is not None:
        return _Positions(steps, "step", "Steps are taken from the progress bar.")

    steps = deduce_steps(output)
    if steps is not None:
        return _Positions(steps, "step", "Steps are calculated from the epochs and the progress bar.")

    positions, unit = positions_without_steps(evidence)
    return _Positions(positions, unit, f"The log has no steps, so the report counts {unit}s.")


def _without_epoch(block: Block) -> Block:
    return replace(
        block,
        keys=tuple(key for key in block.keys if key != "epoch"),
        columns={key: column for key, column in block.columns.items() if key != "epoch"},
    )


def _read_ending(output: ConsoleLaunch, positions: _Positions) -> Ending:
    """Return how far a launch got, and why it went no further."""
    last_position = int(positions.values.max(initial=0))
    printed_step = final_step_of(output) or output.out_of_data_at or output.reached_step
    printed_progress = None
    if positions.unit == "step":
        last_position = max(last_position, printed_step)  # The bar goes on past the last row.
    elif printed_step:
        printed_progress = PrintedProgress(printed_step, output.total)

    saved_steps = output.saved_steps if positions.unit == "step" else []
    crash = _find_crash(output)
    if crash:
        crash = replace(crash, step=last_position)
    if crash and not crash.is_out_of_data:  # The error may have come in the middle of a save.
        saved_steps = [step for step in saved_steps if step < last_position]

    return Ending(
        step=last_position,
        printed_progress=printed_progress,
        sign="missing",
        crash=crash,
        seconds_left=as_seconds(output.furthest_bar.time_left) if output.furthest_bar else None,
        last_save=max(saved_steps, default=None),
        best=output.loaded_best,
    )


def _find_crash(output: ConsoleLaunch) -> Crash | None:
    """Return the error that ends a launch's output, or else the lack of data that stopped it."""
    crash = output.tail.find_crash(output.reached_step)
    if crash is None or (crash.is_interruption and output.summary):
        return crash if output.out_of_data_at is None else OUT_OF_DATA
    if not output.summary:
        return crash

    stage = output.tail.stage_after_summary()
    # With no bar to line two streams up, the error may be that of an earlier launch.
    if stage == "training" and output.has_two_streams and not output.furthest_bar:
        stage = "outside-training"
    if stage != "training" and output.out_of_data_at is not None:
        return replace(OUT_OF_DATA, advice=f"{OUT_OF_DATA.advice} The log also has an error outside training.")
    return raised_at(crash, stage)


def _notices(output: ConsoleLaunch, file_name: str, basis: str) -> tuple[str, ...]:
    notices = []
    has_only_a_summary = output.rows.count == 1 and output.summary
    if output.rows.count and not has_only_a_summary:
        notices.append(sentences(f"Values from {file_name} are rounded as they were printed.", basis))
    if output.copied_row_count:
        copies = count(output.copied_row_count, "row")
        notices.append(for_author(f"Left out {copies} of {file_name} that another process had also printed."))
    if output.unreadable_row_count:
        unreadable = count(output.unreadable_row_count, "row")
        notices.append(f"Left out {unreadable} of {file_name} that could not be read.")
    return tuple(notices)


def _as_final(row: dict[str, float]) -> Final:
    values = {key: value for key, value in row.items() if key not in EPOCH_KEYS}
    prefixes = eval_prefixes(values, may_be_summary=False)
    return Final("after-summary", values, prefixes, row.get("epoch"))


def _is_epilogue(output: ConsoleLaunch, training: ConsoleLaunch) -> bool:
    """Return whether this is only an evaluation after a training, or a relaunch that failed before its first step."""
    if output.training_row_count or output.summary or output.out_of_data_at is not None:
        return False
    if training.summary:
        is_next_training = output.reached_step > 0 and output.tail.ends_within_training
        return not (output.has_banner or is_next_training)
    if output.rows.count:
        return False
    has_training_bar = output.has_banner or output.total == training.total
    has_trained = has_training_bar and output.reached_step > 0
    return not has_trained


def _add_epilogue(launch: Launch, epilogue: Launch, training: ConsoleLaunch) -> Launch:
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
    if training.summary:  # Something else has begun since, so the error is not of the training or of its last save.
        was_saved = training.tail.stage_after_summary() == "after-save"
        later_crash = raised_at(later_crash, "after-save" if was_saved else "outside-training")
    if ending.crash is None or ending.crash.is_interruption:
        return replace(launch, ending=replace(ending, crash=replace(later_crash, step=ending.step)))
    notice = f"A later launch ended before its first step: {later_crash.event}."
    return replace(launch, notices=(*launch.notices, notice))


def _resumes_counted_rows(
    output: ConsoleLaunch, launch: Launch, earlier_output: ConsoleLaunch, earlier: Launch
) -> bool:
    """Return whether a launch resumes the one before, where neither has the steps by which assemble/ would tell."""
    if launch.origin.unit != "row" or earlier.origin.unit != "row" or earlier_output.summary:
        return False
    return continues_epochs(earlier_output.evidence, output.evidence)


def _append_counted_rows(earlier: Launch, later: Launch) -> Launch:
    """Return one launch with the rows of both in the order of the log. Without steps, none is known to be abandoned."""
    offset = earlier.ending.step or 0
    blocks = list(earlier.blocks)
    for block in later.blocks:
        # An evaluation of the checkpoint must not take the number of the earlier launch's last row.
        steps = block.steps + offset + int(later.steps[0] == 0)
        blocks.append(replace(block, positions=block.positions + earlier.row_count, steps=steps))
    last_row = max(int(block.steps.max()) for block in blocks)

    crash = later.ending.crash
    ending = replace(later.ending, step=last_row, crash=replace(crash, step=last_row) if crash else None)
    notice = f"Training was resumed after row {whole(offset)}. The report shows the rows of both launches."
    if earlier.ending.crash:
        notice += f" In the first launch, {earlier.ending.crash.event}."
    return replace(
        later,
        blocks=blocks,
        row_count=earlier.row_count + later.row_count,
        ending=ending,
        before=earlier.before,
        notices=tuple(dict.fromkeys([*earlier.notices, *later.notices, notice])),
    )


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
    return replace(
        _merge_messages(stdout, stderr),
        total=stderr.total,
        furthest_bar=stderr.furthest_bar,
        tail=_merge_tails(stdout.tail, stderr.tail),
        saved_steps=stdout.saved_steps or stderr.saved_steps,
        has_two_streams=True,
    )


def _merge_messages(stdout: ConsoleLaunch, stderr: ConsoleLaunch) -> ConsoleLaunch:
    """Return a launch of stdout with what the Trainer's logger has written to stderr."""
    steps_per_epoch = stdout.evidence.steps_per_epoch or stderr.evidence.steps_per_epoch
    return replace(
        stdout,
        evidence=replace(stdout.evidence, steps_per_epoch=steps_per_epoch),
        epoch_length_by_plan=stdout.epoch_length_by_plan or stderr.epoch_length_by_plan,
        out_of_data_at=stdout.out_of_data_at or stderr.out_of_data_at,
        loaded_best=stdout.loaded_best or stderr.loaded_best,
    )


def _merge_banner_and_error(launch: ConsoleLaunch, stderr: list[ConsoleLaunch]) -> ConsoleLaunch:
    """Return the last launch of stdout with the last banner and the last error of stderr.

    With no bar to line the streams up, an error that ends stderr is taken to come after the last row.
    """
    banners = [output for output in stderr if output.has_banner]
    if banners and launch.total is None:
        banner = banners[-1]
        launch = replace(_merge_messages(launch, banner), total=banner.total, has_two_streams=True)
    if stderr[-1].out_of_data_at is not None or stderr[-1].loaded_best:
        launch = replace(_merge_messages(launch, stderr[-1]), has_two_streams=True)
        launch.total = launch.total or stderr[-1].total

    stderr_tail = stderr[-1].tail
    if launch.summary:  # Once training has ended, only the very end of stderr is known to come after it.
        stderr_tail = stderr_tail.since_training()
    if stderr_tail.find_crash(0):
        return replace(launch, tail=_merge_tails(launch.tail, stderr_tail), has_two_streams=True)
    return launch


def _merge_tails(stdout: Tail, stderr: Tail) -> Tail:
    """Return the tail of stderr with the text of both. Launchers such as DeepSpeed report a death on stdout."""
    return replace(stderr, text=stderr.text + b"\n" + stdout.text)
