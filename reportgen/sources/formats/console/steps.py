"""Gives each row of console output its position, where the log prints its step or where only counting is left.

The Trainer prints no step in a row. `reader.py` tries these in order, and never estimates a step:

1. `stated_steps`: the rows have a key such as `'global_step/max_steps': '5/200'`.
2. `steps_from_bars`: the progress bar beside each row shows its step.
3. `deduction.deduce_steps`: only one set of steps agrees with all that was printed.
4. `positions_without_steps`: the rows are placed by their epochs, or counted.

An "interval" is the number of steps from one training row to the next, which is the Trainer's `logging_steps`.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from reportgen.run import Flags, Floats, Ints, PositionUnit
from reportgen.sources.formats.launch import Row
from reportgen.sources.values import MAX_COUNT

_EPOCH_ROUNDING = 0.005  # transformers 4 prints an epoch with 2 decimals.
_RELATIVE_EPOCH_ROUNDING = 5e-4  # transformers 5 prints it with 4 significant digits.
_UNEVEN_EPOCH_STEPS = 1  # With gradient accumulation, an epoch's last step may be a short one.
_MAX_STEPS_TO_CHECK = 4  # More regular rows than this need no proof from their epochs, which a stream could not give.


@dataclass
class StepEvidence:
    """What a launch's output tells about where its rows belong.

    The first six lists have an entry for each row. In the three that hold steps, -1 stands for none.
    """

    epochs: list[float] = field(default_factory=list)
    is_training: list[bool] = field(default_factory=list)
    other_keys: list[tuple[str, ...]] = field(default_factory=list)
    """The keys of a row that is no training row, which tell one eval set from another."""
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
    last_learning_rates: list[float] = field(default_factory=list)
    """Those of the last two training rows."""
    steps_per_epoch: float | None = None

    def add(self, row: Row, is_training: bool, stated: int | None, before: int | None, after: int | None) -> None:
        """Record the evidence of the next row."""
        self.epochs.append(row.get("epoch", math.nan))
        self.is_training.append(is_training)
        self.other_keys.append(() if is_training else tuple(row))
        self.stated.append(-1 if stated is None else stated)
        self.bars_before.append(-1 if before is None else before)
        self.bars_after.append(-1 if after is None else after)
        if is_training and "learning_rate" in row:
            self.last_learning_rates = [*self.last_learning_rates[-1:], row["learning_rate"]]

    def training_mask(self) -> Flags:
        return np.array(self.is_training, dtype=bool)

    def epoch_bounds(self) -> "EpochBounds":
        """Return the range in which the true epoch of each row lies, given how it was rounded."""
        epochs = np.array(self.epochs, dtype=np.float64)
        is_known = (epochs >= 0) & (epochs < MAX_COUNT)
        epochs = np.where(is_known, epochs, 0)
        have_two_decimals = (epochs.round(2) == epochs).all()
        errors = np.maximum(_EPOCH_ROUNDING if have_two_decimals else 0.0, _RELATIVE_EPOCH_ROUNDING * epochs)
        return EpochBounds(np.maximum(epochs - errors, 0), np.where(is_known, epochs + errors, math.inf))


@dataclass(frozen=True)
class EpochBounds:
    """The lowest and the highest epoch that each of some rows may have."""

    lowest: Floats
    highest: Floats

    def where(self, keep: Flags | Ints) -> "EpochBounds":
        return EpochBounds(self.lowest[keep], self.highest[keep])

    def epoch_length(self, fewest_steps: Ints | Floats, most_steps: Ints | Floats) -> tuple[float, float]:
        """Return the range of steps per epoch that puts each row between two steps. It may be empty."""
        with np.errstate(all="ignore"):
            shortest = np.nanmax((fewest_steps - _UNEVEN_EPOCH_STEPS) / self.highest, initial=0)
            longest = np.nanmin((most_steps + _UNEVEN_EPOCH_STEPS) / self.lowest, initial=math.inf)
        return float(shortest), float(longest)

    def steps(self, shortest_epoch: float, longest_epoch: float) -> tuple[Floats, Floats]:
        """Return the lowest and the highest step of each row, given the range of steps per epoch."""
        with np.errstate(all="ignore"):
            most_steps = np.nan_to_num(self.highest * longest_epoch, nan=0, posinf=math.inf)
            return self.lowest * shortest_epoch - _UNEVEN_EPOCH_STEPS, most_steps + _UNEVEN_EPOCH_STEPS

    def are_in_proportion_to(self, steps: Ints) -> bool:
        shortest, longest = self.epoch_length(steps, steps)
        return shortest <= longest


def stated_steps(evidence: StepEvidence) -> Ints | None:
    """Return the steps that the training rows state themselves. Another row that states none gets the one before."""
    steps = np.array(evidence.stated, dtype=np.int64)
    is_stated = steps >= 0
    if is_stated.any() and is_stated[evidence.training_mask()].all():
        return np.maximum.accumulate(np.maximum(steps, 0))
    return None


def steps_from_bars(evidence: StepEvidence) -> Ints | None:
    """Return the steps that the progress bar shows beside the rows, or None unless it is clear which bar is whose."""
    redrawn = np.array(evidence.redrawn_at[: len(evidence.epochs)], dtype=np.int64)
    if _can_be_steps(redrawn, evidence):
        follows_each_row = evidence.redrawn_at == evidence.bars_after
        if follows_each_row or _are_regular(redrawn, evidence):
            return redrawn

    # Without redraws, a bar may be beside a row by accident. At a single step, nothing would show that.
    candidates = []
    for bars in (evidence.bars_before, evidence.bars_after):
        steps = np.array(bars, dtype=np.int64)
        if len(set(bars)) > 1 and _can_be_steps(steps, evidence) and _are_regular(steps, evidence):
            candidates.append(steps)

    # If a log has bars only beside its rows, those before the rows and those after them are both regular.
    if len(candidates) == 2 and evidence.bars_before != evidence.bars_after:
        starting_afresh = [steps for steps in candidates if starts_afresh(steps[evidence.training_mask()])]
        in_proportion = [steps for steps in candidates if evidence.epoch_bounds().are_in_proportion_to(steps)]
        candidates = starting_afresh or in_proportion
        if len(candidates) > 1:
            return None
    return candidates[0] if candidates else None


def _can_be_steps(steps: Ints, evidence: StepEvidence) -> bool:
    """Return whether each row has a step, each training row one of its own, and rows at one step have one epoch."""
    if len(steps) != len(evidence.epochs) or (steps < 0).any():
        return False
    gaps = np.diff(steps)
    training_gaps = np.diff(steps[evidence.training_mask()], prepend=0)
    with np.errstate(all="ignore"):
        epoch_rises = np.diff(evidence.epochs) > 0
    return not ((gaps < 0).any() or (training_gaps <= 0).any() or epoch_rises[gaps == 0].any())


def _are_regular(steps: Ints, evidence: StepEvidence) -> bool:
    """Return whether the training rows are at consecutive multiples of an interval, as the Trainer logs them."""
    if len(np.unique(steps)) <= _MAX_STEPS_TO_CHECK and not evidence.epoch_bounds().are_in_proportion_to(steps):
        return False

    # The Trainer may add a row at the first step, and one at the last, which the summary then shares.
    regular = steps[evidence.training_mask() & (steps > 1)]
    if len(regular) > 2 and regular[-1] == steps[-1] and not evidence.is_training[-1]:
        regular = regular[:-1]
    if len(regular) < 2:
        return True
    interval = regular[1] - regular[0]
    return bool(regular[0] % interval == 0 and (np.diff(regular) == interval).all())


def starts_afresh(training_steps: Ints) -> bool:
    """Return whether the first row is within the first interval, which that of a resumed launch is not."""
    return len(training_steps) > 1 and bool(training_steps[0] <= training_steps[1] - training_steps[0])


def positions_without_steps(evidence: StepEvidence) -> tuple[Ints, PositionUnit]:
    """Return the rows' epochs if those are whole and tell all rows apart, and otherwise the rows' numbers."""
    numbers = number_rows(evidence)
    epochs = np.array(evidence.epochs, dtype=np.float64)
    if ((epochs >= 0) & (epochs < MAX_COUNT)).all() and (epochs % 1 == 0).all():
        moves_on = np.diff(numbers, prepend=0) > 0
        gaps = np.diff(epochs, prepend=0)
        if (gaps >= 0).all() and (gaps[moves_on] > 0).all():
            return epochs.astype(np.int64), "epoch"
    return numbers, "row"


def continues_epochs(earlier: StepEvidence, later: StepEvidence) -> bool:
    """Return whether a launch begins at an epoch that the one before had reached. A new training begins near 0."""
    earlier_epochs = np.array(earlier.epochs)[earlier.training_mask()]
    epochs = np.array(later.epochs)[later.training_mask()]
    if len(epochs) < 2 or not len(earlier_epochs):
        return False
    first_epoch, last_epoch = float(epochs[0]), float(epochs[-1])
    # Two intervals allow for the rounding of the epoch, and for a last row that is off the interval.
    margin = 2 * ((last_epoch - first_epoch) / (len(epochs) - 1) + _EPOCH_ROUNDING)
    return margin < first_epoch <= float(earlier_epochs[-1]) + margin


def number_rows(evidence: StepEvidence) -> Ints:
    """Count the training rows. An evaluation shares the number before it, unless that would merge two evaluations.

    The number 0 is kept for an evaluation before training.
    """
    takes_a_number = evidence.training_mask()
    keys_at_this_number: set[tuple[str, ...]] = set()
    for index in np.flatnonzero(~takes_a_number).tolist():
        if index and evidence.is_training[index - 1]:
            keys_at_this_number = set()
        keys = evidence.other_keys[index]
        has_trained_unlogged = index == 0 and evidence.epochs[0] > 0
        if keys in keys_at_this_number or has_trained_unlogged:
            takes_a_number[index] = True
            keys_at_this_number = set()
        keys_at_this_number.add(keys)
    return np.cumsum(takes_a_number, dtype=np.int64)
