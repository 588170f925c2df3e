"""Smooths, thins and summarises a series. Each function takes linear or n log n time."""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from reportgen.run import Floats, Ints, Series

# A series with fewer values is not smoothed.
MIN_SMOOTHED = 30
# With fewer values, a single outlier is part of most of their second differences.
_MIN_FOR_NOISE = 5
# Noise of this share of a curve's range gets the full smoothing.
_FULL_SMOOTHING_NOISE = 0.05
# The noise of a longer series is estimated from a sample of at most this size.
_MAX_NOISE_SAMPLE = 10_000
# The moving average leaves out the values that are so far back that their weight is below this.
_NEGLIGIBLE_WEIGHT = 1e-12
# For normal noise, the standard deviation is this multiple of the median absolute deviation.
_MAD_TO_SIGMA = 1.4826


class Ends(NamedTuple):
    """The mean levels at the start and at the end of a series."""

    start: float
    end: float
    size: int
    """How many values each is the mean of."""


def smoothing_weight(values: Floats) -> float:
    """Return a weight for the moving average that calms the noise of finite values without lagging behind them."""
    if len(values) < MIN_SMOOTHED:
        return 0
    stride = 1 + len(values) // _MAX_NOISE_SAMPLE
    sample = values[::stride]
    spread = float(np.ptp(np.quantile(sample, [0.05, 0.95])))
    if spread:
        relative_noise = noise(sample) / spread
        strength = np.clip(np.nan_to_num(relative_noise / _FULL_SMOOTHING_NOISE), 0.1, 1)
    else:
        strength = 1

    # The memory is the mean age, in rows, of the values in the average.
    longest_memory = min(len(values) / 50, math.sqrt(len(values)))
    memory = float(strength * longest_memory)
    return memory / (memory + 1)


def moving_average(values: Floats, weight: float) -> Floats:
    """Return the debiased exponential moving average of finite values.

    Each result is a weighted mean of the values so far, in which the value k rows back has the weight `weight ** k`.
    """
    return _decaying_sums(values, weight) / _total_weights(len(values), weight)


def centred_average(values: Floats, weight: float) -> Floats:
    """Return a moving average of finite values that does not lag: a value k rows away has the weight `weight ** k`.

    Near the start, the later rows count only as much as the earlier ones. Otherwise they would pull a steep start
    down. So the first result is the first value.
    """
    sums_so_far = _decaying_sums(values, weight)
    weights_so_far = _total_weights(len(values), weight)
    later_sums = weight * np.append(_decaying_sums(values[::-1], weight)[::-1][1:], 0)
    later_weights = weights_so_far[::-1] - 1
    later_share = (weights_so_far - 1) * (1 - weight) / weight  # It rises from 0 to 1.
    return np.asarray((sums_so_far + later_share * later_sums) / (weights_so_far + later_share * later_weights))


def _decaying_sums(values: Floats, weight: float) -> Floats:
    """Return for each row the sum of the values so far, with the value k rows back multiplied by `weight ** k`."""
    sums = values.copy()
    # Each pass doubles the reach of every sum, so about 20 passes cover a million values.
    reach = 1
    decay = weight
    while reach < len(values) and decay > _NEGLIGIBLE_WEIGHT:
        sums[reach:] += decay * sums[:-reach]
        reach *= 2
        decay = decay * decay
    return sums


def _total_weights(length: int, weight: float) -> Floats:
    """Return the total of the weights in each of the `_decaying_sums`. After some rows, that total stays the same."""
    reach = math.ceil(math.log(_NEGLIGIBLE_WEIGHT) / math.log(weight)) if weight else 1
    totals = np.cumsum(weight ** np.arange(min(reach, length)))
    return np.pad(totals, (0, length - len(totals)), mode="edge")


def thinned_indices(values: Floats, buckets: int) -> Ints:
    """Return the indices to draw: both ends, and the lowest and highest finite value of each bucket."""
    total = len(values)
    if total <= 2 * buckets:
        return np.arange(total)

    # Make a table with one bucket in each row. NaN fills up the last row.
    bucket_size = math.ceil(total / buckets)
    padding = -total % bucket_size
    table = np.pad(values, (0, padding), constant_values=np.nan).reshape(-1, bucket_size)

    is_finite = np.isfinite(table)
    starts = np.arange(0, total, bucket_size)
    lows = starts + np.where(is_finite, table, np.inf).argmin(axis=1)
    highs = starts + np.where(is_finite, table, -np.inf).argmax(axis=1)
    return np.unique(np.concatenate([[0, total - 1], lows, highs]))


def evenly_spaced(total: int, most: int) -> Ints:
    """Return at most `most` evenly spaced indices into `total` items, with the first and the last among them."""
    return np.linspace(0, total - 1, min(total, most)).astype(np.int64)


def rolling_quantile(values: Floats, window: int, quantile: float = 0.5) -> Floats:
    """Return a quantile of the `window` values around each value. At the ends, the nearest full window is used.

    On a long series it is computed every few rows and on a sample of the window, which keeps the time linear.
    """
    window = min(window, len(values))
    # Each row is one window, of which at most 1,000 values are used.
    stride_in_window = 1 + window // 1000
    windows = sliding_window_view(values, window)[:, ::stride_in_window]

    # Use about 2,000 of the windows, or more if they would otherwise not overlap. The last is always used.
    stride = max(1, min(len(values) // 2000, window * 3 // 4))
    last_start = len(windows) - 1
    starts = np.append(np.arange(0, last_start, stride), last_start)

    # Sorting many short rows is several times as fast as np.quantile.
    ordered = windows[starts]
    ordered.sort(axis=1)
    rank = quantile * (ordered.shape[1] - 1)
    levels = ordered[:, math.floor(rank)] / 2 + ordered[:, math.ceil(rank)] / 2

    centres = starts + (window - 1) / 2
    return np.asarray(np.interp(np.arange(len(values)), centres, levels))


def preceding_quantile(values: Floats, window: int, quantile: float = 0.5) -> Floats:
    """Return a quantile of the `window` values before each value. `window` must be odd."""
    # Copies of the first value give the first rows a full window too.
    padded = np.pad(values, (window, 0), mode="edge")
    centred = rolling_quantile(padded, window, quantile)
    # The window that ends just before values[0] has its centre at this index.
    first = window // 2
    return centred[first : first + len(values)]


def noise(values: Floats) -> float:
    """Estimate the standard deviation of the values around their trend, from their second differences."""
    if len(values) < _MIN_FOR_NOISE:
        return 0
    # A second difference, a - 2b + c, cancels a straight trend. It has 1 + 4 + 1 times the variance of one value.
    median_difference = float(np.median(np.abs(np.diff(values, 2))))
    return _MAD_TO_SIGMA * median_difference / math.sqrt(6)


def values_around(series: Series, step: int) -> Floats:
    """Return the few values of a finite series around a step. A short series gives one interpolated value."""
    reach = len(series) // 30
    if not reach:
        return np.interp([step], series.steps, series.values)
    index = min(int(np.searchsorted(series.steps, step)), len(series) - 1)
    return series.values[max(0, index - reach) : index + reach + 1]


def end_means(values: Floats) -> Ends:
    """Return the means of the first and the last tenth. In a short log they are of 5 rows, or of each half."""
    size_in_short_log = min(5, len(values) // 2)
    size = max(len(values) // 10, size_in_short_log, 1)
    start = float(values[:size].mean())
    end = float(values[-size:].mean())
    return Ends(start, end, size)
