"""The step of each row in console output, which prints none."""

import math
from dataclasses import dataclass, field

import numpy as np

from reportgen.run import Flags, Floats, Ints

_EPOCH_ROUNDING = 0.005  # 4.x prints 2 decimals,
_EPOCH_DIGITS = 5e-4  # and 5.x 4 significant digits.
_UNEVEN_EPOCHS = 0.01  # With gradient accumulation, an epoch's last step may be a short one.


@dataclass
class Clues:
    """What a launch's output tells of where its rows belong. The first four have an entry for each row."""

    epochs: list[float] = field(default_factory=list)
    is_training: list[bool] = field(default_factory=list)
    bars_before: list[int] = field(default_factory=list)
    bars_after: list[int] = field(default_factory=list)
    """-1 where there is no training bar nearby."""
    redrawn_at: list[int] = field(default_factory=list)
    """The bar is redrawn for every row when that is logged, however long the row waits in a buffer."""
    steps_per_epoch: float | None = None


def steps_from_bars(clues: Clues) -> Ints | None:
    training, epochs = np.array(clues.is_training, dtype=bool), np.array(clues.epochs)
    for candidate in (clues.redrawn_at[: len(epochs)], clues.bars_after, clues.bars_before):
        steps = np.array(candidate, dtype=np.int64)
        is_whole = len(steps) == len(epochs) and (steps >= 0).all() and (np.diff(steps) >= 0).all()
        if is_whole and _are_regular(steps[training]) and _suit_the_epochs(steps, epochs):
            return steps
    return None


def steps_from_epochs(clues: Clues) -> Ints | None:
    training, epochs = np.array(clues.is_training, dtype=bool), np.array(clues.epochs)
    if not (np.isfinite(epochs).all() and 0 < epochs.max(initial=0) < 1e6 and epochs.min() >= 0):
        return None
    per_epoch = clues.steps_per_epoch or _steps_per_epoch_by_bars(clues, epochs)
    if not per_epoch or not 0 < per_epoch < 1e9:
        return None
    estimates = epochs * per_epoch
    doubts = 0.5 + _rounding(epochs) * per_epoch
    if not clues.steps_per_epoch:
        doubts += _UNEVEN_EPOCHS * estimates
    steps = np.array(
        [_roundest(*pair) for pair in zip(estimates.tolist(), doubts.tolist(), strict=True)], dtype=np.int64
    )
    if training.sum() > 1:
        steps[training] = _on_the_interval(estimates[training], doubts[training], steps[training])
    # An evaluation in the same epoch as the row before it most likely belongs to that step.
    for index in np.flatnonzero(~training[1:] & (np.diff(epochs) == 0)) + 1:
        steps[index] = steps[index - 1]
    return np.maximum.accumulate(steps)


def _are_regular(steps: Ints) -> bool:
    """One interval apart, except that the Trainer may add a row at the first step and one at the last."""
    if (np.diff(steps) <= 0).any():
        return False
    steps = steps[steps > 1]
    if len(steps) == 2:
        return bool(steps[0] % (steps[1] - steps[0]) == 0)
    return len(steps) < 2 or not np.ptp(np.diff(steps[:-1]))


def _suit_the_epochs(steps: Ints, epochs: Floats) -> bool:
    """Rows at one step have one epoch, and where epochs count evenly, steps are proportional to them."""
    if (np.diff(epochs)[np.diff(steps) == 0] > 0).any():
        return False
    if len(np.unique(steps)) > 4 or not epochs[-1:].sum() > 0:  # So many regular rows need no more proof.
        return True
    per_epoch = steps[-1] / epochs[-1]
    doubts = 1 + 2 * _rounding(epochs) * per_epoch + _UNEVEN_EPOCHS * steps
    return bool((np.abs(epochs * per_epoch - steps) <= doubts).all())


def _rounding(epochs: Floats) -> Floats:
    has_two_decimals: Flags = epochs.round(2) == epochs
    return np.maximum(_EPOCH_ROUNDING * has_two_decimals.all(), _EPOCH_DIGITS * epochs)


def _steps_per_epoch_by_bars(clues: Clues, epochs: Floats) -> float | None:
    """A row is printed at its step or later, so the bar that is least ahead of its row tells most."""
    bars = np.array(clues.bars_before, dtype=np.float64)
    usable = (bars > 0) & (epochs >= epochs.max() / 2)
    if usable.any():
        return float((bars[usable] / epochs[usable]).min())
    return None


def _on_the_interval(estimates: Floats, doubts: Floats, fallback: Ints) -> Ints:
    """Rows are evenly spaced, so together they fix the interval far better than any one epoch does."""
    has_first_step = len(estimates) > 2 and estimates[0] < (estimates[2] - estimates[1]) / 2
    regular = estimates[int(has_first_step) :]
    gaps = len(regular) - 1
    interval = max(_roundest((regular[-1] - regular[0]) / gaps, 2 * doubts[-1] / gaps), 1)
    steps = interval * (max(round(regular[0] / interval), 1) + np.arange(len(regular)))
    if has_first_step:
        steps = np.append(1, steps)
    if (np.abs(steps - estimates) <= 2 * doubts).all():
        return steps
    return fallback


def _roundest(estimate: float, doubt: float) -> int:
    """People log at round numbers: the one with the most zeros that the doubt allows."""
    for power in range(int(math.log10(max(estimate, 1))), -1, -1):
        for unit in (5 * 10**power, 10**power):
            if abs(round(estimate / unit) * unit - estimate) <= doubt and round(estimate / unit):
                return int(round(estimate / unit) * unit)
    return round(estimate)
