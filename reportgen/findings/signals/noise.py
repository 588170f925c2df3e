"""Measures how much a curve moves by chance."""

import math

import numpy as np

from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.smoothing import rolling_quantile
from reportgen.run import Floats, Run, Series

# Small batches give noise with a long tail, so its size is read from an upper quantile and not from the median.
_TAIL = 0.9
_TAIL_IN_DEVIATIONS = 1.28  # Where that quantile lies in normal noise.
_ROWS_OF_A_SPIKE = 2.5  # In a short log this many of the highest rows are left out, or a spike would hide itself.
_NEIGHBOURS = 201
_LEVEL_SHARE = 1 / 4
# For a single row. With these, 4 rows are assumed to vary by 18%, and 4 evaluations by 2.5%.
_UNSEEN_IN_TRAINING, _UNSEEN_IN_EVALUATION = 0.35, 0.05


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
