"""Measures a curve: its level, its noise, and its change between two stretches."""

import math
from dataclasses import dataclass

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.smoothing import end_means, noise, rolling_quantile
from reportgen.run import Floats, Run, Series

_FIRST_ROWS = 5
_COIN_TOSS = math.log(2)  # A new classifier's loss starts here or above, even if its first row hides that.
_HIGHEST_PLAUSIBLE_START = 12  # About ln of the largest vocabularies. A first row above it is an outlier.
_NEGLIGIBLE_SHARE = 0.1

# Small batches give noise with a long tail, so its size is read from an upper quantile and not from the median.
_TAIL = 0.9
_TAIL_IN_DEVIATIONS = 1.28  # Where that quantile lies in normal noise.
_ROWS_OF_A_SPIKE = 2.5  # In a short log this many of the highest rows are left out, or a spike would hide itself.
_NEIGHBOURS = 201
_LEVEL_SHARE = 1 / 4
# For a single row. With these, 4 rows are assumed to vary by 18%, and 4 evaluations by 2.5%.
_UNSEEN_IN_TRAINING, _UNSEEN_IN_EVALUATION = 0.35, 0.05

CLEAR = 2.5  # Standard errors. Chance gives that on about one flat curve in a hundred.
_ROWS_THAT_SHOW_NOISE = 10  # With fewer, the turn itself passes for noise.
_VISIBLE_SHARE = 0.1  # Of a whole rise. On a curve with no noise, less than this still looks flat.


def starting_loss(facts: Facts) -> float:
    """Return the size of the training loss at the start, or 0 if it was not logged."""
    if facts.metrics.loss is None or not (loss := facts.metrics.loss.finite):
        return 0
    start = max(
        min(abs(float(loss.values[0])), _HIGHEST_PLAUSIBLE_START), abs(float(np.median(loss.values[:_FIRST_ROWS])))
    )
    if any(score.measure in ("accuracy", "f1", "correlation") for score in facts.scores):
        return max(start, _COIN_TOSS)
    return start


def negligible_rise(facts: Facts) -> float:
    """Return the rise that is too small to matter. From 0.001 to 0.003 is nothing in a loss that began at 2."""
    return _NEGLIGIBLE_SHARE * starting_loss(facts)


def final_level(series: Series) -> float:
    """Return where a finite series ends: its last evaluation, or the mean of its last rows of training."""
    if series.prefix:
        return float(series.values[-1])
    return end_means(series.values).end


def stuck_stretch(series: Series) -> Series:
    """Return the rows at the end that all have exactly the last value."""
    return series.where(np.logical_and.accumulate(series.values[::-1] == series.values[-1])[::-1])


def block_means(values: Floats, size: int) -> Floats:
    """Return the mean of each `size` rows. The first rows are left out if they do not fill a block."""
    return np.asarray(values[len(values) % size :].reshape(-1, size).mean(axis=1))


def running_means(values: Floats, rows: int) -> Floats:
    """Return the mean of the `rows` values that start at each row, as far as there are that many."""
    if rows == 1:
        return values
    totals = np.append(0, np.cumsum(values))
    return np.asarray((totals[rows:] - totals[:-rows]) / rows)


def noise_against(values: Floats, direction: float) -> float:
    """Return the standard deviation of a row, judged only by the moves that go against a direction.

    On a flat curve half of the moves do, which gives its full noise. A steep but smooth curve has none.
    """
    moves = np.diff(values)
    if not len(moves):
        return 0
    return math.sqrt(float(np.mean(np.minimum(math.copysign(1, direction) * moves, 0) ** 2)))


def luck_of_the_best(candidates: float) -> float:
    """Return by how many standard errors the best of so many equal candidates leads, by luck alone."""
    return math.sqrt(math.log(candidates))


def unseen_noise(series: Series) -> float:
    """Return the noise, as a share of a value, that a series may have although it is too short to show it."""
    return (_UNSEEN_IN_EVALUATION if series.prefix else _UNSEEN_IN_TRAINING) / math.sqrt(len(series))


def local_noise(values: Floats) -> Floats:
    """Return, for each row, the standard deviation of its neighbours above their running median."""
    window = min(int(len(values) * _LEVEL_SHARE), _NEIGHBOURS // 4)
    above = values - rolling_quantile(values, max(window, 3) | 1)
    tail = min(_TAIL, 1 - _ROWS_OF_A_SPIKE / len(values))
    return rolling_quantile(above, _NEIGHBOURS, tail) / _TAIL_IN_DEVIATIONS


def sampling_error(metric: Metric, value: float, run: Run) -> float:
    """Return the standard error that the eval set's size gives a score such as an accuracy, or 0 if it is unknown."""
    sizes = run.eval_sizes.get(metric.series.prefix or "")
    share = value / metric.whole
    if sizes is None or metric.measure not in ("accuracy", "f1", "ranking") or not 0 < share < 1:
        return 0
    return math.sqrt(share * (1 - share) / max(sizes)) * metric.whole


@dataclass(frozen=True)
class Change:
    """The means of an earlier stretch of a series and of its last one."""

    before: float
    after: float
    rows_before: int
    rows_after: int
    step_before: int
    """The step in the middle of the earlier stretch."""
    gain: float
    """The difference between the two, which is positive if the series got better."""
    std_error: float

    @property
    def share(self) -> float:
        """Return the gain as a share of the earlier value."""
        return self.gain / max(abs(self.before), 1e-12)

    @property
    def is_clear_gain(self) -> bool:
        """Return whether the curve improved by more than its noise can explain."""
        return self.gain > CLEAR * self.std_error


def overall_change(series: Series, sign: int) -> Change:
    """Return the change from the start of a finite series to its end. `sign` is 1 if lower is better, and else -1.

    An evaluation is exact for the weights that it measured, so the first and the last count. Training may learn in its
    first rows or slowly throughout, so stretches of several lengths are tried, and the clearest gain counts.
    """
    if series.prefix:
        return _between(series, sign, 0, 1, 1)
    tenth, third = max(len(series) // 10, 1), max(len(series) // 3, 1)
    changes = [_between(series, sign, 0, rows, max(rows, tenth)) for rows in sorted({1, tenth, third})]
    return max(changes, key=lambda change: change.gain - CLEAR * change.std_error)


def trend(series: Series, sign: int, parts: int = 3) -> Change:
    """Return the change from the first third of a finite series to its last, or between other equal parts."""
    rows = max(len(series) // parts, 1)
    return _between(series, sign, 0, rows, rows)


def setback(series: Series, sign: int, noise_multiple: float) -> Change | None:
    """Return the change from the best stretch of a finite series to its last, if that is worse beyond the noise."""
    costs, found = sign * series.values, []
    shortest = 1 if series.prefix else max(len(costs) // 20, 1)
    for rows in sorted({shortest, max(len(costs) // 6, 1), max(len(costs) // 3, 1)}):
        best = int(running_means(costs, rows).argmin())
        # The fall that led up to the best stretch is no noise.
        since = costs[min(best + rows // 2, len(costs) // 2) :]
        change = _between(series, sign, best, rows, rows, noise_from=since)
        luck = luck_of_the_best(len(costs) / rows)
        least = unseen_noise(series) * abs(change.before) * math.sqrt(2 / rows)
        if -change.gain > (noise_multiple + luck) * max(change.std_error, least):
            found.append(change)
    return min(found, key=lambda change: change.gain, default=None)


def onset_of(series: Series, sign: int, turn: Change) -> int:
    """Return the last step at which a series that has got worse was still within the noise of its best stretch."""
    costs, best = sign * series.values, sign * turn.before
    wobble = noise(costs) if len(costs) >= _ROWS_THAT_SHOW_NOISE else 0
    margin = min(max(CLEAR * wobble, _VISIBLE_SHARE * -turn.gain), -turn.gain / 2)
    rows = 1 if series.prefix else min(turn.rows_before, max(len(costs) // 20, 1))
    is_low = running_means(costs, rows) <= best + margin
    return int(series.steps[np.flatnonzero(is_low).max(initial=0) + rows // 2])


def _between(
    series: Series, sign: int, start: int, rows_before: int, rows_after: int, noise_from: Floats | None = None
) -> Change:
    before, after = float(series.values[start : start + rows_before].mean()), float(series.values[-rows_after:].mean())
    gain = sign * (before - after)
    costs = sign * series.values if noise_from is None else noise_from
    # A mean over many steps has less noise than one batch, and an evaluation has none of that kind.
    steps_in_a_row = max((series.steps[-1] - series.steps[0]) / len(series), 1)
    least = 0 if series.prefix else unseen_noise(series) * abs(after) / math.sqrt(steps_in_a_row)
    std_error = max(noise_against(costs, -gain), least) * math.sqrt(1 / rows_before + 1 / rows_after)
    middle = int(series.steps[start + rows_before // 2])
    return Change(before, after, rows_before, rows_after, middle, gain, std_error)
