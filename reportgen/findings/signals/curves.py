"""Measures a curve: its level, its noise, and its change between two stretches.

A stretch is a number of consecutive rows. Several functions take a `sign`, which is 1 if lower values are better and
-1 if higher values are better. They work on the "costs", which are the values times the sign, so lower is better.
"""

import math
from dataclasses import dataclass

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.smoothing import end_means, noise, rolling_quantile
from reportgen.run import Floats, Run, Series

# A change is clear from this many standard errors. Chance gives that on about one flat curve in a hundred.
CLEAR_STD_ERRORS = 2.5

FEW_EVALUATIONS = 10  # Up to this many, a turn of the curve is a large part of all its moves.

# The loss at the start of a run.
_STARTING_ROWS = 5
_COIN_TOSS_LOSS = math.log(2)  # A new classifier's loss starts here or above, even if its first row hides that.
_HIGHEST_PLAUSIBLE_START = 12  # About ln of the largest vocabularies. A first row above it is an outlier.
_NEGLIGIBLE_SHARE_OF_START = 0.1

# Small batches give noise with a long tail, so its size is read from an upper quantile and not from the median.
_NOISE_QUANTILE = 0.9
_NOISE_QUANTILE_IN_DEVIATIONS = 1.28  # Where that quantile lies in normal noise.
_ROWS_OF_A_SPIKE = 2.5  # In a short log this many of the highest rows are left out, or a spike would hide itself.
_NOISE_WINDOW = 201  # In rows.
_MEDIAN_WINDOW_SHARE = 1 / 4  # Of the rows.

# The noise that is assumed for a series of one row, as a share of its value. It shrinks as the series gets longer.
_ASSUMED_TRAINING_NOISE = 0.35  # So 4 rows are assumed to vary by 18%.
_ASSUMED_EVALUATION_NOISE = 0.05  # So 4 evaluations are assumed to vary by 2.5%.

# The step at which a decline starts.
_MIN_ROWS_TO_MEASURE_NOISE = 10  # With fewer, the decline itself would be taken for noise.
_VISIBLE_SHARE_OF_DECLINE = 0.1  # On a curve with no noise, less than this still looks flat.


@dataclass(frozen=True)
class Change:
    """The means of an earlier stretch of a series and of its last stretch."""

    before: float
    after: float
    rows_before: int
    rows_after: int
    step_before: int
    """The step in the middle of the earlier stretch."""
    gain: float
    """The difference between the two means, which is positive if the series got better."""
    std_error: float
    """The standard error of the gain."""

    @property
    def share(self) -> float:
        """Return the gain as a share of the earlier value."""
        return self.gain / max(abs(self.before), 1e-12)

    @property
    def is_clear_gain(self) -> bool:
        """Return whether the curve improved by more than its noise can explain."""
        return self.gain > CLEAR_STD_ERRORS * self.std_error


# The level of a curve.


def starting_loss(facts: Facts) -> float:
    """Return the size of the training loss at the start, or 0 if it was not logged."""
    loss = facts.metrics.loss
    if loss is None or not loss.finite:
        return 0
    values = loss.finite.values
    first_row = min(abs(float(values[0])), _HIGHEST_PLAUSIBLE_START)
    early_median = abs(float(np.median(values[:_STARTING_ROWS])))
    start = max(first_row, early_median)
    if any(score.measure in ("accuracy", "f1", "correlation") for score in facts.scores):
        return max(start, _COIN_TOSS_LOSS)
    return start


def negligible_rise(facts: Facts) -> float:
    """Return the rise in a loss that is too small to matter, such as 0.001 to 0.003 after a start at 2."""
    return _NEGLIGIBLE_SHARE_OF_START * starting_loss(facts)


def final_level(series: Series) -> float:
    """Return where a finite series ends: its last evaluation, or the mean of its last rows of training."""
    if series.prefix:
        return float(series.values[-1])
    return end_means(series.values).end


def constant_tail(series: Series) -> Series:
    """Return the rows at the end that all have exactly the last value. Of 2, 3, 2, 2 they are the last two."""
    equals_last_backwards = series.values[::-1] == series.values[-1]
    is_in_tail_backwards = np.logical_and.accumulate(equals_last_backwards)
    return series.where(is_in_tail_backwards[::-1])


def block_means(values: Floats, size: int) -> Floats:
    """Return the mean of each `size` rows. The first rows are left out if they do not fill a block."""
    left_out = len(values) % size
    blocks = values[left_out:].reshape(-1, size)
    return np.asarray(blocks.mean(axis=1))


def running_means(values: Floats, rows: int) -> Floats:
    """Return the mean of the `rows` values that start at each row, as far as there are that many."""
    if rows == 1:
        return values
    totals = np.append(0, np.cumsum(values))
    return np.asarray((totals[rows:] - totals[:-rows]) / rows)


# The noise of a curve.


def noise_against(values: Floats, direction: float) -> float:
    """Return the standard deviation of a row, judged only by the moves that go against a direction.

    A negative `direction` is downwards, so that only the rises count. On a flat curve half of the moves count, which
    gives its full noise. A steep but smooth curve has no noise.
    """
    moves = np.diff(values)
    if not len(moves):
        return 0
    opposing_moves = np.minimum(math.copysign(1, direction) * moves, 0)
    return math.sqrt(float(np.mean(opposing_moves**2)))


def _turns_within_few_evaluations(series: Series, costs: Floats) -> bool:
    """Return whether a short series of evaluations has several after its best, so that no single row makes the turn."""
    rows_after_best = len(costs) - 1 - int(costs.argmin())
    return bool(series.prefix) and len(costs) <= FEW_EVALUATIONS and rows_after_best > 1


def _noise_around_best(costs: Floats) -> float:
    """Return the standard deviation of an evaluation, in a series that improves up to its best and then gets worse.

    Neither the improvement nor the decline is noise, so only rises before the best and falls after it count.
    The first half is left out if it comes before the best, because early evaluations vary more.
    """
    best_row = int(costs.argmin())
    first_row = min(best_row, len(costs) // 2)
    rises_before = np.maximum(np.diff(costs[first_row : best_row + 1]), 0)
    falls_after = np.minimum(np.diff(costs[best_row:]), 0)
    opposing_moves = np.concatenate([rises_before, falls_after])
    return math.sqrt(float(np.mean(opposing_moves**2)))


def selection_bias(candidates: float) -> float:
    """Return by how many standard errors the best of so many equal candidates leads, by chance alone."""
    return math.sqrt(math.log(candidates))


def assumed_noise(series: Series) -> float:
    """Return the noise, as a share of a value, that a series may have although it is too short to show it."""
    if series.prefix:
        return _ASSUMED_EVALUATION_NOISE / math.sqrt(len(series))
    return _ASSUMED_TRAINING_NOISE / math.sqrt(len(series))


def local_noise(values: Floats) -> Floats:
    """Return, for each row, the standard deviation of its neighbours above their running median."""
    window = min(int(len(values) * _MEDIAN_WINDOW_SHARE), _NOISE_WINDOW // 4)
    odd_window = max(window, 3) | 1
    residuals = values - rolling_quantile(values, odd_window)
    quantile = min(_NOISE_QUANTILE, 1 - _ROWS_OF_A_SPIKE / len(values))
    return rolling_quantile(residuals, _NOISE_WINDOW, quantile) / _NOISE_QUANTILE_IN_DEVIATIONS


def sampling_error(metric: Metric, value: float, run: Run) -> float:
    """Return the standard error that the eval set's size gives a score such as an accuracy, or 0 if it is unknown."""
    size_range = run.eval_sizes.get(metric.series.prefix or "")
    if size_range is None or metric.measure not in ("accuracy", "f1", "ranking"):
        return 0
    share = value / metric.whole
    if not 0 < share < 1:
        return 0
    return math.sqrt(share * (1 - share) / max(size_range)) * metric.whole


# The change of a curve.


def overall_change(series: Series, sign: int) -> Change:
    """Return the change from the start of a finite series to its end.

    An evaluation is exact for the weights that it measured, so the first and the last count. Training may learn in its
    first rows or slowly throughout, so stretches of several lengths are tried, and the clearest gain counts.
    """
    if series.prefix:
        return _compare_with_end(series, sign, rows_before=1, rows_after=1)
    tenth = _rows_in_part(series, 10)
    third = _rows_in_part(series, 3)
    changes = []
    for rows in sorted({1, tenth, third}):
        change = _compare_with_end(series, sign, rows_before=rows, rows_after=max(rows, tenth))
        changes.append(change)
    return max(changes, key=lambda change: change.gain - CLEAR_STD_ERRORS * change.std_error)


def trend(series: Series, sign: int, parts: int = 3) -> Change:
    """Return the change from the first third of a finite series to its last, or between other equal parts."""
    rows = _rows_in_part(series, parts)
    return _compare_with_end(series, sign, rows_before=rows, rows_after=rows)


def decline_from_best(series: Series, sign: int, noise_multiple: float) -> Change | None:
    """Return the change from the best stretch of a finite series to its last, if that is worse beyond the noise.

    Stretches of several lengths are tried, and the largest decline counts.
    """
    costs = sign * series.values
    shortest = 1 if series.prefix else _rows_in_part(series, 20)
    declines = []
    for rows in sorted({shortest, _rows_in_part(series, 6), _rows_in_part(series, 3)}):
        best_start = int(running_means(costs, rows).argmin())
        # The improvement that led up to the best stretch is not noise.
        noise_start = min(best_start + rows // 2, len(costs) // 2)
        row_noise = noise_against(costs[noise_start:], 1)
        if _turns_within_few_evaluations(series, costs):
            row_noise = min(row_noise, _noise_around_best(costs))
        change = _compare_with_end(
            series,
            sign,
            rows_before=rows,
            rows_after=rows,
            start=best_start,
            row_noise=row_noise,
        )
        min_std_error = assumed_noise(series) * abs(change.before) * math.sqrt(2 / rows)
        std_errors_needed = noise_multiple + selection_bias(len(costs) / rows)
        if -change.gain > std_errors_needed * max(change.std_error, min_std_error):
            declines.append(change)
    return min(declines, key=lambda change: change.gain, default=None)


def onset_of_decline(series: Series, sign: int, decline: Change) -> int:
    """Return the last step at which a series that has got worse was still within the noise of its best stretch."""
    costs = sign * series.values
    best_cost = sign * decline.before
    worse_by = -decline.gain

    row_noise: float = 0
    if len(costs) >= _MIN_ROWS_TO_MEASURE_NOISE:
        row_noise = noise(costs)
    margin = max(CLEAR_STD_ERRORS * row_noise, _VISIBLE_SHARE_OF_DECLINE * worse_by)
    margin = min(margin, worse_by / 2)

    if series.prefix:
        rows = 1
    else:
        rows = min(decline.rows_before, _rows_in_part(series, 20))
    is_near_best = running_means(costs, rows) <= best_cost + margin
    last_good_start = np.flatnonzero(is_near_best).max(initial=0)
    return int(series.steps[last_good_start + rows // 2])


def _rows_in_part(series: Series, parts: int) -> int:
    """Return the number of rows in one of so many equal parts. It is at least 1."""
    return max(len(series) // parts, 1)


def _compare_with_end(
    series: Series,
    sign: int,
    *,
    rows_before: int,
    rows_after: int,
    start: int = 0,
    row_noise: float | None = None,
) -> Change:
    """Compare the stretch that begins at the row `start` with the last `rows_after` rows.

    Unless `row_noise` is given, the noise is measured on the whole series.
    """
    before = float(series.values[start : start + rows_before].mean())
    after = float(series.values[-rows_after:].mean())
    gain = sign * (before - after)

    # A mean over many steps has less noise than one batch, and an evaluation has no batch noise.
    min_noise: float = 0
    if not series.prefix:
        steps_per_row = max((series.steps[-1] - series.steps[0]) / len(series), 1)
        min_noise = assumed_noise(series) * abs(after) / math.sqrt(steps_per_row)
    if row_noise is None:
        row_noise = noise_against(sign * series.values, -gain)
    row_noise = max(row_noise, min_noise)

    return Change(
        before=before,
        after=after,
        rows_before=rows_before,
        rows_after=rows_after,
        step_before=int(series.steps[start + rows_before // 2]),
        gain=gain,
        std_error=row_noise * math.sqrt(1 / rows_before + 1 / rows_after),
    )
