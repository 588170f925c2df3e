"""Deduces the steps of rows that have no bar of their own, where only one answer agrees with all that was printed.

The Trainer logs at the multiples of an interval, and the epoch rises in proportion to the step. So each printed fact
limits where the rows can be:

    {'loss': 0.9, 'epoch': 0.33}          An epoch has 300 steps, by the last two lines.
    {'loss': 0.7, 'epoch': 0.67}          So the rows are at 97 to 102, 199 to 203, and 298 to 300,
    {'loss': 0.6, 'epoch': 1.0}           and the only interval that fits is 100.
    100%|██████████| 300/300
    {'train_loss': 0.73, 'epoch': 1.0}

If several intervals fit, or none, the steps are unknown. None fits the epochs of a stream that was read more than once.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from reportgen.run import RATE_ROUNDING, Floats, Ints
from reportgen.sources.formats.console.launches import ConsoleLaunch
from reportgen.sources.formats.console.steps import EpochBounds, StepEvidence, starts_afresh
from reportgen.sources.formats.keys import is_summary
from reportgen.sources.values import MAX_COUNT, as_positive

_PRINTED_PRECISION = 5e-4  # transformers 5 prints 4 significant digits.
_MAX_CANDIDATES = 1000  # Facts that leave more intervals than this are too vague to single one out.
_MAX_VALUES_TO_COMPARE = 5 * 10**7  # Candidates times rows, which is about a second's work.
_EARLIEST_CHECKPOINT = 3  # An epoch cannot tell a fresh start from a resume before this step, which nobody makes.

_MIN_ROWS_BESIDE_BARS = 5
_MIN_SHARE_WITH_NEW_BAR = 0.8  # Rows that waited in a buffer come in blocks, with no bar between them.
_MAX_LAG_IN_INTERVALS = 3


@dataclass(frozen=True)
class _Limits:
    """What the steps of some rows have to agree with."""

    epochs: EpochBounds
    epoch_length: tuple[float, float]
    """The fewest and the most steps that an epoch may have."""
    lowest: Floats
    highest: Floats
    """With `lowest`, the range of each row's step."""
    nearby_bars: Ints | None = None
    """The bar before each row, if the rows were printed without waiting in a buffer."""
    final_step: int | None = None
    """The step at which training ended normally."""
    may_be_resumed: bool = True

    def allow(self, steps: Ints, interval: int) -> bool:
        """Return whether rows that are logged at this interval can be at these steps."""
        if (steps < self.lowest).any() or (steps > self.highest).any():
            return False
        if self.final_step is not None and steps[-1] + interval <= self.final_step:
            return False  # There would be another row.
        if self.nearby_bars is not None:
            lags = (steps - self.nearby_bars) / interval
            # At the start of a training, bars that are a whole interval behind would mean a resume from that far.
            is_at_start = self.nearby_bars[0] <= interval
            usual_lag_limit = 1 if is_at_start else _MAX_LAG_IN_INTERVALS
            if not -0.5 < np.median(lags) < usual_lag_limit or np.abs(lags).max() > _MAX_LAG_IN_INTERVALS:
                return False
        shortest, longest = _overlap(self.epoch_length, self.epochs.epoch_length(steps, steps))
        return shortest <= longest


def final_step_of(output: ConsoleLaunch) -> int | None:
    """Return the step at which a launch ended normally, if its log shows that."""
    if not output.summary:
        return None
    if output.out_of_data_at is not None:
        return output.out_of_data_at
    if output.total and output.reached_step == output.total:
        return output.total
    if output.reached_step and not output.evidence.bars_are_late:
        return output.reached_step
    if output.total and _has_completed_its_plan(output):
        return output.total
    return None


def deduce_steps(output: ConsoleLaunch) -> Ints | None:
    """Return the step of each row, or None unless they are certain."""
    evidence = output.evidence
    is_training = evidence.training_mask()
    limits = _find_limits(output)
    if limits is None:
        return None

    steps = np.zeros(len(is_training), dtype=np.int64)
    if is_training.any():
        training_steps = _only(_regular_steps(_limits_of_training_rows(limits, evidence)))
        if training_steps is None:
            return None
        steps[is_training] = training_steps
        shown_length = limits.epochs.where(is_training).epoch_length(training_steps, training_steps)
        limits = replace(limits, epoch_length=_overlap(limits.epoch_length, shown_length))
    return _add_other_rows(steps, limits, evidence)


# What the printed facts allow


def _find_limits(output: ConsoleLaunch) -> _Limits | None:
    """Return the limits for all rows of a launch, or None if its facts contradict each other."""
    evidence = output.evidence
    epochs = evidence.epoch_bounds()
    final_step = final_step_of(output)
    ranges = [_stated_epoch_length(output)]
    if evidence.bars_are_late:
        ranges.append(_epoch_length_from_late_bars(evidence, epochs))

    last_step = float(output.total or MAX_COUNT)
    # A bar that was written late, or that lags behind each row, may not have shown the last steps.
    if output.reached_step and not evidence.bars_are_late and _nearby_bars(evidence) is None:
        last_step = output.reached_step

    may_be_resumed = True
    if final_step is not None:
        last_step = final_step
        ranges.append(_epoch_length_from_end(output, epochs, final_step, final_step))
    elif not output.total and (step_range := _steps_from_throughput(output)):
        last_step = step_range[1]
        ranges.append(_epoch_length_from_end(output, epochs, *step_range))
        may_be_resumed = False  # After a resume, the throughput may count only this launch's steps.
        if step_range[0] == step_range[1]:
            final_step = step_range[0]

    epoch_length = _overlap(*ranges)
    if epoch_length[0] > epoch_length[1] or epoch_length[0] >= MAX_COUNT:
        return None
    lowest, highest = epochs.steps(*epoch_length)
    return _Limits(epochs, epoch_length, lowest, np.minimum(highest, last_step), None, final_step, may_be_resumed)


def _limits_of_training_rows(limits: _Limits, evidence: StepEvidence) -> _Limits:
    is_training = evidence.training_mask()
    return replace(
        limits,
        epochs=limits.epochs.where(is_training),
        lowest=np.maximum(limits.lowest[is_training], 1),
        highest=limits.highest[is_training],
        nearby_bars=_nearby_bars(evidence),
    )


def _overlap(*ranges: tuple[float, float]) -> tuple[float, float]:
    return max(low for low, _ in ranges), min(high for _, high in ranges)


def _stated_epoch_length(output: ConsoleLaunch) -> tuple[float, float]:
    """Return the range of steps per epoch that the Trainer's banner gives."""
    if steps := output.evidence.steps_per_epoch:
        return math.floor(steps), math.ceil(steps)
    return output.epoch_length_by_plan or (0, math.inf)


def _epoch_length_from_late_bars(evidence: StepEvidence, epochs: EpochBounds) -> tuple[float, float]:
    """Return the range of steps per epoch that puts each row between the bar before it and the next batch of bars."""
    before = np.maximum.accumulate(np.maximum(evidence.bars_before, 0))
    next_batch = np.searchsorted(before, before, side="right")
    after = np.append(before, math.inf)[next_batch]
    return epochs.epoch_length(before, after)


def _epoch_length_from_end(output: ConsoleLaunch, epochs: EpochBounds, fewest: int, most: int) -> tuple[float, float]:
    """Return the range of steps per epoch that follows from the summary's epoch and the range of its step."""
    last_epoch = as_positive((output.summary or {}).get("epoch"))
    if not last_epoch:
        return 0, math.inf
    if fewest == most and last_epoch.is_integer() and most % last_epoch == 0:  # It was planned in epochs.
        return most / last_epoch, most / last_epoch
    summary_index = np.array([output.evidence.epochs.index(last_epoch)])
    return epochs.where(summary_index).epoch_length(np.array([fewest]), np.array([most]))


def _steps_from_throughput(output: ConsoleLaunch) -> tuple[int, int] | None:
    """Return the range of the last step by the summary. Before transformers 5.20, it counts the planned steps."""
    if not output.summary or not _has_completed_its_plan(output):
        return None
    runtime = as_positive(output.summary.get("train_runtime"))
    speed = as_positive(output.summary.get("train_steps_per_second"))
    if not runtime or not speed or runtime * speed >= MAX_COUNT:
        return None
    error = RATE_ROUNDING * runtime + 2 * _PRINTED_PRECISION * runtime * speed
    if error >= MAX_COUNT:
        return None
    return math.ceil(runtime * speed - error), math.floor(runtime * speed + error)


def _has_completed_its_plan(output: ConsoleLaunch) -> bool:
    """Return whether a launch that ended normally was not stopped early, judged without its bar."""
    evidence = output.evidence
    last_epoch = as_positive((output.summary or {}).get("epoch"))
    if not last_epoch:
        return False
    # Early stopping follows an evaluation, so the row before the summary would be one.
    ends_with_evaluation = False
    for index in np.flatnonzero(~evidence.training_mask()).tolist():
        if is_summary(evidence.other_keys[index], only_one=True):
            break
        ends_with_evaluation = evidence.epochs[index] == last_epoch

    if len(set(evidence.last_learning_rates)) < 2:
        return last_epoch.is_integer() and not ends_with_evaluation
    # A rate that decays to 0 shows how much of the plan is left.
    previous, last = evidence.last_learning_rates
    if last >= previous:
        return False
    intervals_left = round(last / (previous - last), 2)
    if not ends_with_evaluation:
        return intervals_left <= 1
    return intervals_left < 1 and (last_epoch.is_integer() or last == 0)


def _nearby_bars(evidence: StepEvidence) -> Ints | None:
    """Return the bar before each training row, if bars and rows alternate as they were printed."""
    bars = np.array(evidence.bars_before, dtype=np.int64)[evidence.training_mask()]
    if len(bars) < _MIN_ROWS_BESIDE_BARS or bars.min() < 0:
        return None
    if (np.diff(bars) != 0).mean() < _MIN_SHARE_WITH_NEW_BAR:
        return None
    return bars


# The steps that fit


class _TooVague(Exception):
    """The limits leave too many candidates to try."""


def _only(candidates: Iterator[Ints]) -> Ints | None:
    """Return the only candidate, or None if there are several or none."""
    try:
        found = list(islice(candidates, 2))
    except _TooVague:
        return None
    return found[0] if len(found) == 1 else None


def _regular_steps(limits: _Limits) -> Iterator[Ints]:
    """Yield each placement of the rows at consecutive multiples of an interval that the limits allow."""
    row_count = len(limits.lowest)
    indices = np.arange(row_count)
    budget = min(_MAX_CANDIDATES, _MAX_VALUES_TO_COMPARE // row_count)
    for interval in _possible_intervals(limits, budget):
        # `logging_first_step` adds a row at step 1.
        if interval > 1 and row_count > 1 and limits.lowest[0] <= 1:
            steps = np.maximum(interval * indices, 1)
            if limits.allow(steps, interval):
                yield steps

        for multiple in _possible_first_multiples(limits, interval):
            budget -= 1
            if budget < 0:
                raise _TooVague
            steps = interval * (multiple + indices)
            if limits.allow(steps, interval):
                yield steps


def _possible_intervals(limits: _Limits, budget: int) -> range:
    gap_count = len(limits.lowest) - 1
    if not gap_count:  # One row shows no interval. Each step that it may have counts as one.
        shortest, longest = limits.lowest[0], limits.highest[0]
    elif limits.nearby_bars is not None:
        span = limits.nearby_bars[-1] - limits.nearby_bars[0]
        shortest = span / (gap_count + 2 * _MAX_LAG_IN_INTERVALS)
        longest = min(span / max(gap_count - 2 * _MAX_LAG_IN_INTERVALS, 1), limits.highest[-1] / gap_count)
    else:
        shortest = (limits.lowest[-1] - limits.highest[0]) / gap_count
        longest = (limits.highest[-1] - max(limits.lowest[0], 0)) / gap_count + 1
    intervals = range(max(math.ceil(shortest), 1), math.floor(longest) + 1)
    if len(intervals) > budget:
        raise _TooVague
    return intervals


def _possible_first_multiples(limits: _Limits, interval: int) -> Iterator[int]:
    """Yield the multiples of the interval at which the first row may be. Any but 1 means that the launch resumed."""
    yield 1
    if not limits.may_be_resumed or len(limits.lowest) == 1:
        return
    indices = np.arange(len(limits.lowest))
    lowest = float((limits.lowest / interval - indices).max())
    highest = float((limits.highest / interval - indices).min())
    if limits.nearby_bars is not None:
        lowest = max(lowest, limits.nearby_bars[0] / interval - _MAX_LAG_IN_INTERVALS)
        highest = min(highest, limits.nearby_bars[0] / interval + _MAX_LAG_IN_INTERVALS)
    yield from range(math.ceil(max(lowest, 1 + _EARLIEST_CHECKPOINT / interval)), math.floor(highest) + 1)


# Evaluations and the summary


def _add_other_rows(steps: Ints, limits: _Limits, evidence: StepEvidence) -> Ints | None:
    """Complete the steps of the training rows with those of the evaluations and the summary."""
    is_training = evidence.training_mask()
    rows_by_keys: dict[tuple[str, ...], list[int]] = {}
    first_training_row = int(is_training.argmax()) if is_training.any() else len(is_training)
    untrained_sets = set()
    has_ended = False
    closing_rows = []
    for index in np.flatnonzero(~is_training).tolist():
        keys = evidence.other_keys[index]
        has_ended = has_ended or is_summary(keys, only_one=True)
        if has_ended:
            closing_rows.append(index)
            continue
        is_untrained = index < first_training_row and evidence.epochs[index] == 0 and keys not in rows_by_keys
        rows_of_set = rows_by_keys.setdefault(keys, [])
        if is_untrained:
            untrained_sets.add(keys)
        else:
            rows_of_set.append(index)

    # Each other row lies between the training rows around it.
    step_before = np.maximum.accumulate(steps)
    step_after = np.minimum.accumulate(np.where(is_training, steps, math.inf)[::-1])[::-1]
    lowest, highest = limits.epochs.steps(*limits.epoch_length)
    lowest = np.maximum(lowest, step_before)
    highest = np.minimum.reduce([highest, limits.highest, step_after - 1])

    epochs = np.array(evidence.epochs).clip(0, MAX_COUNT)
    epoch_before = epochs[np.maximum.accumulate(np.where(is_training, np.arange(len(steps)), 0))]
    shared_steps = np.where(epochs == epoch_before, step_before, 0)
    for keys, indices in rows_by_keys.items():
        if not indices:
            continue
        rows = np.array(indices)
        of_this_set = replace(
            limits, epochs=limits.epochs.where(rows), lowest=lowest[rows], highest=highest[rows], may_be_resumed=True
        )
        evaluation_steps = _evaluation_steps(of_this_set, epochs[rows], shared_steps[rows])
        if evaluation_steps is None:
            return None
        if keys in untrained_sets and len(rows) > 1 and not starts_afresh(evaluation_steps):
            return None  # The row of epoch 0.0 may be the first regular evaluation.
        steps[rows] = evaluation_steps

    steps[closing_rows] = limits.final_step or steps.max(initial=0)
    return steps if (np.diff(steps) >= 0).all() else None


def _evaluation_steps(limits: _Limits, epochs: Floats, shared_steps: Ints) -> Ints | None:
    """Return the steps of one eval set's rows, which the Trainer evaluates by epoch or at an interval of its own.

    `shared_steps` has the step of the training row before each, if that has the same epoch. If those steps are regular,
    they are taken even where the rounding of the epoch leaves room for an interval that is a little longer.
    """
    final_step = limits.final_step
    limits = replace(limits, final_step=None)
    # transformers 5 also evaluates a last step that is off the interval.
    may_end_off_interval = final_step is not None and limits.lowest[-1] <= final_step <= limits.highest[-1]

    usual = [shared_steps]
    shortest_epoch, longest_epoch = math.ceil(limits.epoch_length[0]), limits.epoch_length[1]
    may_be_by_epoch = (epochs[:-1] % 1 == 0).all() and (len(epochs) > 1 or epochs[0] % 1 == 0) and epochs[0] > 0
    if may_be_by_epoch and shortest_epoch <= longest_epoch:
        if longest_epoch >= shortest_epoch + 1:
            return None
        usual.append(np.nan_to_num(epochs * shortest_epoch).clip(0, MAX_COUNT).round().astype(np.int64))

    fitting = {}
    for steps in usual:
        if not _is_one_interval_apart(steps) and may_end_off_interval and _is_one_interval_apart(steps[:-1]):
            steps = np.append(steps[:-1], np.array([final_step], dtype=np.int64))
        elif not _is_one_interval_apart(steps):
            continue
        if (np.diff(steps, prepend=0) > 0).all() and limits.allow(steps, 1):
            fitting[steps.tobytes()] = steps
    if fitting:
        return _only(iter(fitting.values()))
    return _only(_regular_steps(replace(limits, lowest=np.maximum(limits.lowest, 2))))


def _is_one_interval_apart(steps: Ints) -> bool:
    """Return whether steps are consecutive multiples of one number."""
    gaps = np.diff(steps)
    if not len(gaps):
        return True
    return bool(gaps[0] > 0 and (gaps == gaps[0]).all() and steps[0] % gaps[0] == 0)
