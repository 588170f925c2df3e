"""Finds what happened at a resume: whether a curve's event follows one, and whether the length of an epoch changed.

The Trainer resumes at a checkpoint's step, and works out the epoch anew from the steps that an epoch now has. So half
the batch size makes the epoch fall back, and twice the batch size makes it jump:

    {"step": 2400, "epoch": 2.4}
    {"step": 2450, "epoch": 1.225}    An epoch had 1,000 steps, and now has 2,000.
"""

from typing import NamedTuple

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.run import Floats, Run, Series

# The largest error of a logged epoch. It is rounded to 2 decimals, to 4 significant digits, or not at all.
_ERROR_OF_TWO_DECIMALS = 0.005
_SHARE_LOST_BY_FOUR_DIGITS = 0.0005
# With gradient accumulation, the last step of an epoch may be a short one. So the epoch can drift by this share.
_MAX_DRIFT = 0.03
_MIN_JUMP_RATIO = 1.1  # Of the epochs per step. One more device beside seven gives 1.14.
_MIN_ROWS_AFTER_A_JUMP = 2  # So many show the new pace.
_MAX_BREAKS = 100  # With more, the series is no count of epochs.
# In a noisy curve, an event may be placed this share of the rows after its true start.
_LATE_SHARE_OF_ROWS = 0.01


class EpochBreak(NamedTuple):
    """A place where the epoch falls back or jumps ahead while the steps go on."""

    last_step: int
    """The step of the last row before the break."""
    step: int
    before: float
    after: float
    steps_per_epoch: tuple[float, float] | None
    """Before and after the break, if the epoch is proportional to the step on both sides."""


class Resume(NamedTuple):
    place: str
    """The checkpoint that was resumed from, such as "step 500"."""
    has_epoch_break: bool


def epoch_breaks(facts: Facts) -> list[EpochBreak]:
    """Return each fall of the epoch, and each jump to another number of steps per epoch."""
    if EpochBreak not in facts.measured:
        facts.measured[EpochBreak] = _find_epoch_breaks(facts.run)
    breaks: list[EpochBreak] = facts.measured[EpochBreak]
    return breaks


def _find_epoch_breaks(run: Run) -> list[EpochBreak]:
    if not run.epochs:
        return []
    epochs = run.epochs.where((run.epochs.steps > 0) & (run.epochs.values > 0))
    lowest, highest = _bounds(epochs.values)
    falls = highest[1:] < lowest[:-1]
    jumps = lowest[1:] / epochs.steps[1:] > _MIN_JUMP_RATIO * highest[:-1] / epochs.steps[:-1]
    rows = (np.flatnonzero(falls | jumps) + 1).tolist()
    if len(rows) > _MAX_BREAKS:
        return []

    breaks = []
    edges = [0, *rows, len(epochs)]
    for start, row, end in zip(edges, rows, edges[2:], strict=False):
        earlier = epochs.where(np.arange(start, row))
        later = epochs.where(np.arange(row, end))
        lengths = _epoch_lengths(earlier, later) if run.unit == "step" else None
        if falls[row - 1]:
            # Another tool's epoch may start again for reasons of its own, such as the next fold.
            is_break = run.is_trainer_log or lengths is not None
        else:
            is_break = lengths is not None and _keeps_a_faster_pace(later, *lengths)
        if is_break:
            last, first = earlier.point(-1), later.point(0)
            breaks.append(EpochBreak(last.step, first.step, last.value, first.value, lengths))
    return breaks


def resume_before(facts: Facts, series: Series, step: int) -> Resume | None:
    """Return the resume after which a series' row at this step is the first, or None."""
    row = int(np.searchsorted(series.steps, step))
    if row == 0:
        return None
    earliest_row = max(row - 1 - int(_LATE_SHARE_OF_ROWS * len(series)), 0)
    stretch = range(series.steps[earliest_row], step)

    break_steps = [found.last_step for found in epoch_breaks(facts) if found.last_step in stretch]
    for candidates in (facts.run.resumes, [facts.audit.resume_step or 0], break_steps):
        in_stretch = [candidate for candidate in candidates if candidate and candidate in stretch]
        if in_stretch:
            return Resume(facts.run.at(max(in_stretch)), has_epoch_break=bool(break_steps))
    return None


def advice_at_resume(resume: Resume) -> str:
    """Say what to check if a loss goes wrong right after a resume."""
    advice = f"The weights or the optimizer state may not have been restored from {resume.place}. Check both."
    if resume.has_epoch_break:
        advice += " The epoch count changes at the resume, so also check the batch size and the dataset."
    return advice


def _bounds(epochs: Floats) -> tuple[Floats, Floats]:
    """Return the lowest and the highest epoch that each logged value may stand for."""
    has_two_decimals = np.isclose(epochs, epochs.round(2), rtol=1e-6, atol=0)  # An event file has 32-bit floats.
    errors = np.maximum(_SHARE_LOST_BY_FOUR_DIGITS * epochs, _ERROR_OF_TWO_DECIMALS * has_two_decimals)
    return epochs - errors, epochs + errors


def _epoch_lengths(earlier: Series, later: Series) -> tuple[float, float] | None:
    """Return the steps per epoch of two stretches, or None unless each has one such number in all its rows."""
    lengths = []
    for stretch in (earlier, later):
        last = stretch.point(-1)
        length = last.step / last.value
        lowest, highest = _bounds(stretch.values)
        if (lowest / stretch.steps).max() > (1 + _MAX_DRIFT) * (highest / stretch.steps).min():
            return None
        lengths.append(length)
    return lengths[0], lengths[1]


def _keeps_a_faster_pace(later: Series, old_length: float, new_length: float) -> bool:
    """A streamed dataset's epoch also jumps, whenever its data runs out. But it then rises as slowly as before."""
    if len(later) < _MIN_ROWS_AFTER_A_JUMP:
        return False
    first, last = later.point(0), later.point(-1)
    halfway_pace = (1 / old_length + 1 / new_length) / 2
    return last.value - first.value > halfway_pace * (last.step - first.step)
