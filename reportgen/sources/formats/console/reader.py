"""The Trainer's console output, as a redirection, Slurm or W&B keeps it. Nothing in it is evaluated."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from reportgen.run import Crash, Ints
from reportgen.sources.formats.console.crashes import crash_in
from reportgen.sources.formats.console.launches import LAG_OF_A_BAR, ConsoleLaunch, launches_in
from reportgen.sources.formats.console.steps import steps_from_bars, steps_from_epochs
from reportgen.sources.formats.console.streams import with_error_stream
from reportgen.sources.formats.log import Log
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.source import MAX_STATE_BYTES, error_stream_of
from reportgen.sources.values import as_positive, as_seconds

_BY_ORDER = "it tells no steps, so the steps here only count its rows"


def read_console(path: Path, file_reader: HashingReader) -> list[Log]:
    launches = launches_in(file_reader.stream_text(path, MAX_STATE_BYTES))
    if errors := error_stream_of(path):
        launches = with_error_stream(launches, launches_in(file_reader.stream_text(errors, MAX_STATE_BYTES)))
    logs = []
    for before, launch in zip([None, *launches], launches, strict=False):
        came_after_training = before is not None and before.summary is not None and not launch.announced
        if launch.training_rows or (
            not came_after_training and (launch.rows.count or launch.error or launch.announced)
        ):
            logs.append(_log(launch, path.name, errors if launch.has_two_streams else None))
    return logs


def _log(launch: ConsoleLaunch, file: str, error_stream: Path | None) -> Log:
    steps, basis = _steps(launch)
    has_true_steps = basis != _BY_ORDER
    reached = int(steps.max(initial=0))
    if launch.reached and has_true_steps:  # The bar goes on past the last row.
        reached = max(reached, launch.reached.step)
    notices = []
    if launch.rows.count:
        notices.append(f"Values from {file} are rounded as they were printed, and {basis}.")
    return Log(
        fields={"global_step": reached, "max_steps": launch.total if has_true_steps else None},
        blocks=[replace(block, steps=steps[block.positions]) for block in launch.rows.blocks()],
        row_count=launch.rows.count,
        notices=tuple(notices),
        crash=_crash(launch, reached),
        seconds_left=as_seconds(launch.reached.time_left) if launch.reached else None,
        stops_at_its_end=True,
        has_true_steps=has_true_steps,
        error_stream=error_stream,
    )


def _steps(launch: ConsoleLaunch) -> tuple[Ints, str]:
    clues = launch.clues
    if (steps := steps_from_bars(clues)) is not None:
        return steps, "their steps are those of its progress bar"
    if launch.summary and not clues.steps_per_epoch and (epoch := as_positive(launch.summary.get("epoch"))):
        last_step = launch.summary.get("train_runtime", 0) * launch.summary.get("train_steps_per_second", 0)
        if launch.reached:
            last_step = launch.reached.step
        clues.steps_per_epoch = as_positive(last_step / epoch)
    if (steps := steps_from_epochs(clues)) is not None:
        return steps, "their steps are inferred from the epoch"
    return np.cumsum(clues.is_training, dtype=np.int64), _BY_ORDER


def _crash(launch: ConsoleLaunch, reached: int) -> Crash | None:
    """An error after the summary struck whatever the script did next, and not the training."""
    error = launch.error
    if error is None or launch.summary or (launch.reached and launch.reached.step > error.step + LAG_OF_A_BAR):
        return None
    crash = crash_in(error.text.decode(errors="replace"))
    return crash and replace(crash, step=reached)
