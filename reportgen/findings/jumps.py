"""Where the training loss leaps far outside its own local noise."""

from dataclasses import dataclass

import numpy as np

from reportgen.analysis.smoothing import preceding_quantile, rolling_quantile
from reportgen.config import schema
from reportgen.run import Flags, Floats, Run, Series

MIN_ROWS = 10
_LEVEL_ROWS = 15
_NOISE_ROWS = 101
_CROWD_ROWS = 300


@dataclass(frozen=True)
class Jumps:
    """Each array has one entry for each row of the loss."""

    level: Floats
    """What the loss was just before."""
    high: Flags
    recovers: Flags
    """Whether the loss comes back to that level at some later row."""


def negligible_rise(values: Floats) -> float:
    """A rise from 0.001 to 0.003 is large as a ratio, and nothing beside a loss that began at 2."""
    return 0.1 * abs(float(np.median(values[:5])))


def find_jumps(run: Run, loss: Series, settings: schema.Rise, *, only_lasting: bool = False) -> Jumps:
    """For a loss of at least MIN_ROWS finite values."""
    values = loss.values
    level = preceding_quantile(values, min(_LEVEL_ROWS, max(3, len(values) // 8) | 1))
    rise = values - level
    # Small batches give noise with a long tail, so the yardstick is an upper quantile of the row-to-row changes.
    changes = np.abs(np.diff(values, prepend=values[0]))
    window = min(_NOISE_ROWS, max(21, len(values) // 2))
    floor = np.maximum(settings.rise * np.abs(level), negligible_rise(values))
    least = np.maximum(settings.noise_multiple * rolling_quantile(changes, window, 0.75), floor)
    # A long burst makes its own neighbourhood noisy, so it is held against the rows before it, more strictly.
    before = preceding_quantile(changes, window | 1, 0.95)
    is_burst = (rise > np.maximum(settings.noise_multiple * before, 2 * floor)) & (np.arange(len(values)) >= window)
    lowest_to_come = np.minimum.accumulate(values[::-1])[::-1]
    recovers = lowest_to_come < level + np.minimum(least, rise) / 2
    high = ((rise > least) | is_burst) & ~(recovers & only_lasting)
    high[:3] = False  # They have no level to jump from.
    if high.any():
        high &= (is_burst | ~_in_a_crowd(rise, least)) & ~_after_restart(run, loss)
    return Jumps(level, high, recovers)


def _in_a_crowd(rise: Floats, least: Floats) -> Flags:
    """Where lesser jumps are common, a larger one is the tail of the noise and no event, unless it dwarfs them."""
    tail = rolling_quantile(rise, 2 * _CROWD_ROWS, 0.97)
    scale = np.maximum(least, tail)
    lesser = (rise > scale / 3) & (rise <= np.maximum(least, 0.75 * tail)) & (np.roll(rise, 1) <= scale / 3)
    totals = np.append(0, np.cumsum(lesser))
    index = np.arange(len(rise))
    first, last = np.maximum(index - _CROWD_ROWS, 0), np.minimum(index + _CROWD_ROWS, len(rise))
    crowded: Flags = (totals[last] - totals[first] >= np.maximum(3, 0.012 * (last - first))) & (rise < 4 * scale)
    return crowded


def _after_restart(run: Run, loss: Series) -> Flags:
    """The rows just after the learning rate has jumped back up."""
    if not run.learning_rate or len(rates := run.learning_rate.finite()) < 2:
        return np.zeros(len(loss), dtype=bool)
    rate = np.interp(loss.steps, rates.steps, rates.values)
    has_decayed = np.logical_or.accumulate(rate < 0.5 * np.maximum.accumulate(rate))
    # The loss follows within a few rows, which is more of them the more often it is logged.
    lags = np.unique(np.linspace(1, max(5, len(rate) // 50), 5).astype(np.int64))
    earlier = np.minimum.reduce([np.pad(rate, (lag, 0), mode="edge")[: len(rate)] for lag in lags])
    restarted: Flags = has_decayed & (rate > 2 * earlier)
    return restarted
