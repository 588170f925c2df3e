"""Works out the step of each row in console output, which usually prints none."""

import math
from dataclasses import dataclass, field

import numpy as np

from reportgen.run import Flags, Floats, Ints

_EPOCH_ROUNDING = 0.005  # 4.x prints 2 decimals,
_EPOCH_DIGITS = 5e-4  # and 5.x 4 significant digits.
_UNEVEN_EPOCHS = 0.01  # With gradient accumulation, an epoch's last step may be a short one.
_ROWS_THAT_SHOW_AN_INTERVAL = 5
_MOST_INTERVALS_OF_LAG = 3


@dataclass
class StepEvidence:
    """What a launch's output tells about where its rows belong. The first five lists have an entry for each row."""

    epochs: list[float] = field(default_factory=list)
    is_training: list[bool] = field(default_factory=list)
    stated: list[int] = field(default_factory=list)
    bars_before: list[int] = field(default_factory=list)
    bars_after: list[int] = field(default_factory=list)
    """The step of the bar after the row. In these three lists, -1 stands for none."""
    redrawn_at: list[int] = field(default_factory=list)
    """The step of each redrawn bar. The bar is redrawn when a row is logged, even if the row is printed later."""
    bars_are_late: bool = False
    """Whether the first rows came before any bar. Usually it is the rows that wait in a buffer."""
    steps_per_epoch: float | None = None
    epoch_error: float = 0
    """The share by which `steps_per_epoch` may be wrong."""

    def add(self, epoch: float, is_training: bool, stated: int | None, before: int | None, after: int | None) -> None:
        """Record the clues of the next row."""
        self.epochs.append(epoch)
        self.is_training.append(is_training)
        for steps, step in ((self.stated, stated), (self.bars_before, before), (self.bars_after, after)):
            steps.append(-1 if step is None else step)


def stated_steps(clues: StepEvidence) -> Ints | None:
    """Return the steps that the training rows state themselves. A row that states none gets the one before."""
    steps = np.array(clues.stated, dtype=np.int64)
    if (steps >= 0).any() and (steps[np.array(clues.is_training)] >= 0).all():
        return np.maximum.accumulate(np.maximum(steps, 0))
    return None


def steps_between_bars(clues: StepEvidence, reached: int) -> Ints | None:
    """Spread the rows evenly between the few bars that a log has kept, as W&B's copy of the console does."""
    rows = np.cumsum(clues.is_training, dtype=np.int64)
    if not len(rows) or not 0 < rows[-1] <= reached:
        return None
    bars = np.maximum.accumulate(np.maximum(clues.bars_before, 0))
    news = np.flatnonzero((np.diff(bars, prepend=0) > 0) & (rows < rows[-1]))
    steps: Floats = np.interp(rows, [0, *(rows[news] - 1), rows[-1]], [0, *bars[news], reached])
    return steps.round().astype(np.int64)


def has_coarse_epochs(clues: StepEvidence) -> bool:
    """Return whether the epoch is rounded so much that rows of training share one."""
    epochs = np.array(clues.epochs)[np.array(clues.is_training, dtype=bool)]
    return bool((np.diff(epochs) == 0).any())


def steps_ahead_of_bars(clues: StepEvidence) -> Ints | None:
    """Place the rows one interval apart, if the bar before each lags only a little behind that."""
    training = np.array(clues.is_training, dtype=bool)
    bars = np.array(clues.bars_before, dtype=np.int64)[training]
    if len(bars) < _ROWS_THAT_SHOW_AN_INTERVAL or bars.min() < 0:
        return None
    order = np.arange(len(bars))
    slope = float(np.polyfit(order, bars, 1)[0])
    interval = max(_roundest(slope, abs(slope) / len(bars)), 1)
    first = interval * max(math.ceil((bars - interval * order).max() / interval), 1)
    lags = first + interval * order - bars
    if np.median(lags) > interval or lags.max() > _MOST_INTERVALS_OF_LAG * interval:
        return None
    steps: Ints = np.maximum(first + interval * (np.cumsum(training) - 1), 0)
    return steps


def with_a_step_for_each_row(steps: Ints, clues: StepEvidence, last_step: int | None) -> Ints:
    """Move inferred steps apart so that no training row replaces another, and none lies past the last step."""
    training = np.array(clues.is_training, dtype=bool)
    order = np.arange(1, training.sum() + 1)
    gaps = np.maximum.accumulate(np.maximum(steps[training] - order, 0))
    if last_step and last_step >= len(order):
        steps, gaps = np.minimum(steps, last_step), np.minimum(gaps, last_step - len(order))
    steps = steps.copy()
    steps[training] = gaps + order
    later_training = np.minimum.accumulate(np.where(training, steps, steps.max(initial=0))[::-1])[::-1]
    return np.maximum.accumulate(np.minimum(steps, later_training))


def steps_from_bars(clues: StepEvidence) -> Ints | None:
    """Return the steps that the progress bar shows beside the rows, or None unless they are all plausible."""
    training, epochs = np.array(clues.is_training, dtype=bool), np.array(clues.epochs)
    for candidate in (clues.redrawn_at[: len(epochs)], clues.bars_after, clues.bars_before):
        steps = np.array(candidate, dtype=np.int64)
        is_whole = len(steps) == len(epochs) and (steps >= 0).all() and (np.diff(steps) >= 0).all()
        if is_whole and _are_regular(steps[training]) and _suit_the_epochs(steps, epochs):
            return steps
    return None


def steps_from_epochs(clues: StepEvidence) -> Ints | None:
    """Return the steps that follow from the rows' epochs, or None if the length of an epoch is unknown."""
    training, epochs = np.array(clues.is_training, dtype=bool), np.array(clues.epochs)
    if not (np.isfinite(epochs).all() and 0 < epochs.max(initial=0) < 1e6 and epochs.min() >= 0):
        return None
    per_epoch = clues.steps_per_epoch or _steps_per_epoch_by_bars(clues, epochs)
    if not per_epoch or not 0 < per_epoch < 1e9:
        return None
    estimates = epochs * per_epoch
    tolerances = 0.5 + _rounding(epochs) * per_epoch
    tolerances += (clues.epoch_error if clues.steps_per_epoch else _UNEVEN_EPOCHS) * estimates
    steps = np.array(
        [_roundest(*pair) for pair in zip(estimates.tolist(), tolerances.tolist(), strict=True)], dtype=np.int64
    )
    if training.sum() > 1:
        steps[training] = _on_the_interval(estimates[training], tolerances[training], steps[training])
    # An evaluation in the same epoch as the row before it most likely belongs to that step.
    for index in np.flatnonzero(~training[1:] & (np.diff(epochs) == 0)) + 1:
        steps[index] = steps[index - 1]
    return np.maximum.accumulate(steps)


def _are_regular(steps: Ints) -> bool:
    """Return whether steps are one interval apart. The Trainer may add a row at the first step and at the last."""
    if (np.diff(steps) <= 0).any():
        return False
    steps = steps[steps > 1]
    if len(steps) == 2:
        return bool(steps[0] % (steps[1] - steps[0]) == 0)
    return len(steps) < 2 or not np.ptp(np.diff(steps[:-1]))


def _suit_the_epochs(steps: Ints, epochs: Floats) -> bool:
    """Return whether rows at one step have one epoch, and the steps are in proportion to the epochs."""
    if (np.diff(epochs)[np.diff(steps) == 0] > 0).any():
        return False
    if len(np.unique(steps)) > 4 or not epochs[-1:].sum() > 0:  # So many regular rows need no more proof.
        return True
    per_epoch = steps[-1] / epochs[-1]
    tolerances = 1 + 2 * _rounding(epochs) * per_epoch + _UNEVEN_EPOCHS * steps
    return bool((np.abs(epochs * per_epoch - steps) <= tolerances).all())


def _rounding(epochs: Floats) -> Floats:
    has_two_decimals: Flags = epochs.round(2) == epochs
    return np.maximum(_EPOCH_ROUNDING * has_two_decimals.all(), _EPOCH_DIGITS * epochs)


def _steps_per_epoch_by_bars(clues: StepEvidence, epochs: Floats) -> float | None:
    """Estimate the length of an epoch from the bar that is least ahead of its row, or least behind it."""
    bars = np.array(clues.bars_before, dtype=np.float64)
    usable = (bars > 0) & (epochs >= epochs.max() / 2)
    if usable.any():
        lengths = bars[usable] / epochs[usable]
        return float(lengths.max() if clues.bars_are_late else lengths.min())
    return None


def _on_the_interval(estimates: Floats, tolerances: Floats, fallback: Ints) -> Ints:
    """Place the rows one interval apart. Together they fix that interval far better than any one epoch does."""
    has_first_step = len(estimates) > 2 and estimates[0] < (estimates[2] - estimates[1]) / 2
    regular = estimates[int(has_first_step) :]
    gaps = len(regular) - 1
    interval = max(_roundest((regular[-1] - regular[0]) / gaps, 2 * tolerances[-1] / gaps), 1)
    steps = interval * (max(round(regular[0] / interval), 1) + np.arange(len(regular)))
    if has_first_step:
        steps = np.append(1, steps)
    if (np.abs(steps - estimates) <= 2 * tolerances).all():
        return steps
    return fallback


def _roundest(estimate: float, tolerance: float) -> int:
    """Return the roundest number within the tolerance, because people log at round numbers."""
    for power in range(int(math.log10(max(estimate, 1))), -1, -1):
        for unit in (5 * 10**power, 10**power):
            if abs(round(estimate / unit) * unit - estimate) <= tolerance and round(estimate / unit):
                return int(round(estimate / unit) * unit)
    return round(estimate)
