"""Works out the step of each row in console output, which usually prints none.

Each public function here uses one kind of evidence, and returns None if that evidence is missing or does not fit.
`reader.py` tries them in this order:

1. `stated_steps`: the rows have a key such as `'global_step/max_steps': '5/200'`.
2. `steps_from_bars`: the progress bar beside each row shows its step.
3. `steps_ahead_of_bars`: the bar before each row lags a little behind it.
4. `steps_from_epochs`: the row's epoch, times the length of an epoch.
5. `steps_between_bars`: the log has kept only a few bars.

An "interval" is the number of steps from one training row to the next, which is the Trainer's `logging_steps`.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from reportgen.run import Flags, Floats, Ints

_EPOCH_ROUNDING = 0.005  # transformers 4 prints an epoch with 2 decimals.
_RELATIVE_EPOCH_ROUNDING = 5e-4  # transformers 5 prints it with 4 significant digits.
_UNEVEN_EPOCH_SHARE = 0.01  # With gradient accumulation, an epoch's last step may be a short one.
_MAX_EPOCHS = 1e6
_MAX_STEPS_PER_EPOCH = 1e9

_MIN_ROWS_FOR_INTERVAL = 5  # So many training rows show their interval.
_MAX_LAG_IN_INTERVALS = 3
_MAX_STEPS_TO_CHECK = 4  # More regular rows than this need no proof from their epochs.


@dataclass
class StepEvidence:
    """What a launch's output tells about where its rows belong.

    The first five lists have an entry for each row. In the three that hold steps, -1 stands for none.
    """

    epochs: list[float] = field(default_factory=list)
    is_training: list[bool] = field(default_factory=list)
    stated: list[int] = field(default_factory=list)
    """The step that the row itself states."""
    bars_before: list[int] = field(default_factory=list)
    """The step of the bar before the row."""
    bars_after: list[int] = field(default_factory=list)
    """The step of the bar after the row."""
    redrawn_at: list[int] = field(default_factory=list)
    """The step of each redrawn bar. The bar is redrawn when a row is logged, even if the row is printed later."""
    bars_are_late: bool = False
    """Whether the first rows came before any bar. Usually it is the rows that wait in a buffer."""
    steps_per_epoch: float | None = None
    epoch_error: float = 0
    """The share by which `steps_per_epoch` may be wrong."""

    def add(self, epoch: float, is_training: bool, stated: int | None, before: int | None, after: int | None) -> None:
        """Record the evidence of the next row."""
        self.epochs.append(epoch)
        self.is_training.append(is_training)
        self.stated.append(-1 if stated is None else stated)
        self.bars_before.append(-1 if before is None else before)
        self.bars_after.append(-1 if after is None else after)

    def training_mask(self) -> Flags:
        return np.array(self.is_training, dtype=bool)


def stated_steps(evidence: StepEvidence) -> Ints | None:
    """Return the steps that the training rows state themselves. Another row that states none gets the one before."""
    steps = np.array(evidence.stated, dtype=np.int64)
    is_stated = steps >= 0
    if is_stated.any() and is_stated[evidence.training_mask()].all():
        return np.maximum.accumulate(np.maximum(steps, 0))
    return None


def steps_from_bars(evidence: StepEvidence) -> Ints | None:
    """Return the steps that the progress bar shows beside the rows, or None unless they are all plausible."""
    is_training = evidence.training_mask()
    epochs = np.array(evidence.epochs)
    row_count = len(epochs)
    for candidate in (evidence.redrawn_at[:row_count], evidence.bars_after, evidence.bars_before):
        steps = np.array(candidate, dtype=np.int64)
        is_complete = len(steps) == row_count and (steps >= 0).all()
        if not is_complete or (np.diff(steps) < 0).any():
            continue
        if _are_one_interval_apart(steps[is_training]) and _agree_with_epochs(steps, epochs):
            return steps
    return None


def _are_one_interval_apart(steps: Ints) -> bool:
    """Return whether steps are evenly spaced. The Trainer may add a row at the first step and at the last."""
    if (np.diff(steps) <= 0).any():
        return False
    steps = steps[steps > 1]
    if len(steps) < 2:
        return True
    if len(steps) == 2:
        interval = steps[1] - steps[0]
        return bool(steps[0] % interval == 0)
    intervals = np.diff(steps[:-1])
    return bool(intervals.min() == intervals.max())


def _agree_with_epochs(steps: Ints, epochs: Floats) -> bool:
    """Return whether rows at one step have one epoch, and the steps are in proportion to the epochs."""
    stays_at_step = np.diff(steps) == 0
    if (np.diff(epochs)[stays_at_step] > 0).any():
        return False
    if len(np.unique(steps)) > _MAX_STEPS_TO_CHECK:
        return True
    has_last_epoch = len(epochs) > 0 and epochs[-1] > 0
    if not has_last_epoch:
        return True

    steps_per_epoch = steps[-1] / epochs[-1]
    tolerances = 1 + 2 * _rounding_errors(epochs) * steps_per_epoch + _UNEVEN_EPOCH_SHARE * steps
    return bool((np.abs(epochs * steps_per_epoch - steps) <= tolerances).all())


def has_coarse_epochs(evidence: StepEvidence) -> bool:
    """Return whether the epoch is rounded so much that rows of training share one."""
    training_epochs = np.array(evidence.epochs)[evidence.training_mask()]
    return bool((np.diff(training_epochs) == 0).any())


def steps_ahead_of_bars(evidence: StepEvidence) -> Ints | None:
    """Place the rows one interval apart, if the bar before each lags only a little behind that.

    For example, bars at 8, 19, 27, 38 and 49 give the steps 10, 20, 30, 40 and 50.
    """
    is_training = evidence.training_mask()
    bars = np.array(evidence.bars_before, dtype=np.int64)[is_training]
    if len(bars) < _MIN_ROWS_FOR_INTERVAL or bars.min() < 0:
        return None

    indices = np.arange(len(bars))
    slope = float(np.polyfit(indices, bars, 1)[0])
    interval = max(_roundest_number(slope, abs(slope) / len(bars)), 1)

    # The first row is at the lowest multiple of the interval that puts no row before its bar.
    lowest_first_step = (bars - interval * indices).max()
    first_step = interval * max(math.ceil(lowest_first_step / interval), 1)
    lags = first_step + interval * indices - bars
    if np.median(lags) > interval or lags.max() > _MAX_LAG_IN_INTERVALS * interval:
        return None

    # Any other row gets the step of the training row before it.
    latest_training_row = np.cumsum(is_training) - 1
    steps: Ints = np.maximum(first_step + interval * latest_training_row, 0)
    return steps


def steps_from_epochs(evidence: StepEvidence) -> Ints | None:
    """Return the steps that follow from the rows' epochs, or None if the length of an epoch is unknown."""
    is_training = evidence.training_mask()
    epochs = np.array(evidence.epochs)
    if not np.isfinite(epochs).all():
        return None
    if not 0 < epochs.max(initial=0) < _MAX_EPOCHS or epochs.min() < 0:
        return None

    steps_per_epoch = evidence.steps_per_epoch
    relative_error = evidence.epoch_error
    if not steps_per_epoch:
        steps_per_epoch = _steps_per_epoch_from_bars(evidence, epochs)
        relative_error = _UNEVEN_EPOCH_SHARE
    if not steps_per_epoch or not 0 < steps_per_epoch < _MAX_STEPS_PER_EPOCH:
        return None

    estimates = epochs * steps_per_epoch
    tolerances = 0.5 + _rounding_errors(epochs) * steps_per_epoch
    tolerances += relative_error * estimates
    rounded = map(_roundest_number, estimates.tolist(), tolerances.tolist())
    steps = np.array(list(rounded), dtype=np.int64)
    if is_training.sum() > 1:
        regular_steps = _fit_interval(estimates[is_training], tolerances[is_training])
        if regular_steps is not None:
            steps[is_training] = regular_steps

    # An evaluation in the same epoch as the row before it most likely belongs to that step.
    repeats_epoch = np.diff(epochs) == 0
    for index in np.flatnonzero(~is_training[1:] & repeats_epoch) + 1:
        steps[index] = steps[index - 1]
    return np.maximum.accumulate(steps)


def _steps_per_epoch_from_bars(evidence: StepEvidence, epochs: Floats) -> float | None:
    """Estimate the length of an epoch from the bar that is least ahead of its row, or least behind it."""
    bars = np.array(evidence.bars_before, dtype=np.float64)
    is_usable = (bars > 0) & (epochs >= epochs.max() / 2)
    if not is_usable.any():
        return None
    estimates = bars[is_usable] / epochs[is_usable]
    if evidence.bars_are_late:
        return float(estimates.max())
    return float(estimates.min())


def _fit_interval(estimates: Floats, tolerances: Floats) -> Ints | None:
    """Place the training rows one interval apart, or return None if that moves one too far from its estimate.

    Together the rows fix that interval far better than any one epoch does.
    """
    # The Trainer may add a row at step 1, which is not on the interval.
    has_row_at_step_one = len(estimates) > 2 and estimates[0] < (estimates[2] - estimates[1]) / 2
    regular = estimates[1:] if has_row_at_step_one else estimates

    gap_count = len(regular) - 1
    mean_gap = (regular[-1] - regular[0]) / gap_count
    interval = max(_roundest_number(mean_gap, 2 * tolerances[-1] / gap_count), 1)
    first_multiple = max(round(regular[0] / interval), 1)
    steps = interval * (first_multiple + np.arange(len(regular)))
    if has_row_at_step_one:
        steps = np.append(1, steps)

    if (np.abs(steps - estimates) <= 2 * tolerances).all():
        return steps
    return None


def steps_between_bars(evidence: StepEvidence, reached_step: int) -> Ints | None:
    """Spread the rows evenly between the few bars that a log has kept, as W&B's copy of the console does."""
    training_rows_so_far = np.cumsum(evidence.is_training, dtype=np.int64)
    if not len(training_rows_so_far):
        return None
    training_row_count = training_rows_so_far[-1]
    if not 0 < training_row_count <= reached_step:
        return None

    furthest_bars = np.maximum.accumulate(np.maximum(evidence.bars_before, 0))
    follows_new_bar = np.diff(furthest_bars, prepend=0) > 0
    anchors = np.flatnonzero(follows_new_bar & (training_rows_so_far < training_row_count))

    # A new bar gives the step of the row before it. The start and the end of the log are known too.
    known_rows = [0, *(training_rows_so_far[anchors] - 1), training_row_count]
    known_steps = [0, *furthest_bars[anchors], reached_step]
    steps: Floats = np.interp(training_rows_so_far, known_rows, known_steps)
    return steps.round().astype(np.int64)


def separate_training_rows(steps: Ints, evidence: StepEvidence, last_step: int | None) -> Ints:
    """Move inferred steps apart so that no training row replaces another, and none lies past the last step.

    For example, the steps 0, 0, 5, 5 become 1, 2, 5, 6.
    """
    is_training = evidence.training_mask()
    # The nth training row is at step n or later. If its lead over that never shrinks, each row has its own step.
    earliest_steps = np.arange(1, is_training.sum() + 1)
    leads = np.maximum.accumulate(np.maximum(steps[is_training] - earliest_steps, 0))
    if last_step and last_step >= len(earliest_steps):
        steps = np.minimum(steps, last_step)
        leads = np.minimum(leads, last_step - len(earliest_steps))
    steps = steps.copy()
    steps[is_training] = leads + earliest_steps

    # Any other row has to stay between the training rows around it.
    upper_bounds = np.where(is_training, steps, steps.max(initial=0))
    next_training_steps = np.minimum.accumulate(upper_bounds[::-1])[::-1]
    return np.maximum.accumulate(np.minimum(steps, next_training_steps))


def _rounding_errors(epochs: Floats) -> Floats:
    """Return how far each printed epoch may be from the true one."""
    errors = _RELATIVE_EPOCH_ROUNDING * epochs
    have_two_decimals = (epochs.round(2) == epochs).all()
    return np.maximum(_EPOCH_ROUNDING if have_two_decimals else 0.0, errors)


def _roundest_number(estimate: float, tolerance: float) -> int:
    """Return the roundest number within the tolerance, because people log at round numbers.

    For example, 487 gives 500 with a tolerance of 20, and 490 with a tolerance of 5.
    """
    highest_power = int(math.log10(max(estimate, 1)))
    for power in range(highest_power, -1, -1):
        for unit in (5 * 10**power, 10**power):
            nearest_multiple = round(estimate / unit) * unit
            if nearest_multiple and abs(nearest_multiple - estimate) <= tolerance:
                return int(nearest_multiple)
    return round(estimate)
