"""Smooths, thins and summarises a series. Each function takes linear or n log n time."""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from reportgen.run import Floats, Ints, Series

MIN_SMOOTHED = 30
MIN_FOR_NOISE = 5  # With fewer values, one blip is in most of their second differences.
_ROUGH = 0.05  # Noise of this share of a curve's range gets the full smoothing.
# For normal noise, the standard deviation is this multiple of the median absolute deviation.
_MAD_TO_SIGMA = 1.4826


def smoothing_weight(values: Floats) -> float:
    """Return a weight for the moving average that calms the noise of finite values without lagging behind them."""
    if len(values) < MIN_SMOOTHED:
        return 0
    sample = values[:: 1 + len(values) // 10_000]
    spread = float(np.ptp(np.quantile(sample, [0.05, 0.95])))
    roughness = np.clip(np.nan_to_num(noise(sample) / spread / _ROUGH), 0.1, 1) if spread else 1
    memory = float(roughness * min(len(values) / 50, math.sqrt(len(values))))
    return memory / (memory + 1)


def moving_average(values: Floats, weight: float) -> Floats:
    """Return the debiased exponential moving average of finite values."""
    sums = values.copy()
    # Each pass doubles the reach of every sum, so about 20 passes cover a million values.
    reach, decay = 1, weight
    while reach < len(values) and decay > 1e-12:
        sums[reach:] += decay * sums[:-reach]
        reach, decay = 2 * reach, decay * decay
    weights = np.cumsum(weight ** np.arange(min(reach, len(values))))
    sums /= np.pad(weights, (0, len(values) - len(weights)), mode="edge")
    return sums


def thinned(values: Floats, buckets: int) -> Ints:
    """Return the indices to draw: both ends, and the lowest and highest finite value of each bucket."""
    total = len(values)
    if total <= 2 * buckets:
        return np.arange(total)
    size = math.ceil(total / buckets)
    padded = np.pad(values, (0, -total % size), constant_values=np.nan).reshape(-1, size)
    valid, starts = np.isfinite(padded), np.arange(0, total, size)
    lows = starts + np.where(valid, padded, np.inf).argmin(axis=1)
    highs = starts + np.where(valid, padded, -np.inf).argmax(axis=1)
    return np.unique(np.concatenate([[0, total - 1], lows, highs]))


def evenly_spaced(total: int, most: int) -> Ints:
    """Return at most `most` evenly spaced indices into `total` items, with the first and the last among them."""
    return np.linspace(0, total - 1, min(total, most)).astype(np.int64)


def rolling_quantile(values: Floats, window: int, quantile: float = 0.5) -> Floats:
    """Return a quantile of the `window` values around each value. At the ends, the nearest full window is used.

    On a long series it is computed every few rows and on a sample of the window, which keeps the time linear.
    """
    window = min(window, len(values))
    windows = sliding_window_view(values, window)[:, :: 1 + window // 1000]
    stride = max(1, min(len(values) // 2000, window * 3 // 4))
    starts = np.append(np.arange(0, len(windows) - 1, stride), len(windows) - 1)
    # Sorting many short rows is several times as fast as np.quantile.
    ordered = windows[starts]
    ordered.sort(axis=1)
    rank = quantile * (ordered.shape[1] - 1)
    levels = ordered[:, math.floor(rank)] / 2 + ordered[:, math.ceil(rank)] / 2
    return np.asarray(np.interp(np.arange(len(values)), starts + (window - 1) / 2, levels))


def preceding_quantile(values: Floats, window: int, quantile: float = 0.5) -> Floats:
    """Return a quantile of the `window` values before each value. `window` must be odd."""
    return rolling_quantile(np.pad(values, (window, 0), mode="edge"), window, quantile)[window // 2 :][: len(values)]


def noise(values: Floats) -> float:
    """Estimate the standard deviation of the values around their trend, from their second differences."""
    if len(values) < MIN_FOR_NOISE:
        return 0
    return _MAD_TO_SIGMA * float(np.median(np.abs(np.diff(values, 2)))) / math.sqrt(6)


def around(series: Series, step: int) -> Floats:
    """Return the few values of a finite series around a step. A short series gives one interpolated value."""
    reach = len(series) // 30
    if not reach:
        return np.interp([step], series.steps, series.values)
    index = min(int(np.searchsorted(series.steps, step)), len(series) - 1)
    return series.values[max(0, index - reach) : index + reach + 1]


class Ends(NamedTuple):
    start: float
    end: float
    size: int
    """How many values each is the mean of."""


def end_means(values: Floats) -> Ends:
    """Return the means of the first and the last tenth. In a short log they are of 5 rows, or of each half."""
    size = max(len(values) // 10, min(5, len(values) // 2), 1)
    return Ends(float(values[:size].mean()), float(values[-size:].mean()), size)
