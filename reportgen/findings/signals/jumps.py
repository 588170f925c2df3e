"""Where the training loss leaps far outside its own local noise."""

from dataclasses import dataclass

import numpy as np

from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.smoothing import preceding_quantile, rolling_quantile
from reportgen.config.schema import Thresholds
from reportgen.run import Flags, Floats, Series

MIN_ROWS = 10  # With fewer, a level and its noise cannot be told apart.
LASTING_ROWS = 3  # A loss that is up for fewer rows at the end of the log may still come back.

_STARTING_ROWS = 5
_WEIGHT_OF_FIRST_ROW = 0.5
_HIGHEST_PLAUSIBLE_START = 12  # About ln of the largest vocabularies. A first row above it is an outlier.
_NEGLIGIBLE_SHARE_OF_START = 0.1
_ROWS_WITHOUT_A_LEVEL = 3

# The level is a median of the rows before: enough to pass over a spike, and few enough to follow a steep fall.
_LEVEL_ROWS = range(3, 15 + 1)
_LEVEL_SHARE_OF_LOG = 1 / 8
# The noise needs more rows than the level, but changes as the loss falls.
_NOISE_ROWS = range(21, 101 + 1)
# Small batches give noise with a long tail, so the yardstick is an upper quantile of the row-to-row changes.
_USUAL_CHANGE = 0.75
# A long burst makes its own neighbourhood noisy, so it is held against the rows before it, more strictly.
_RARE_CHANGE = 0.95
_BURST_FLOOR_MULTIPLE = 2

# Where lesser jumps are common, a larger one is the tail of the noise and no event, unless it dwarfs them.
_CROWD_REACH = 300  # Rows on either side.
_CROWD_TAIL = 0.97  # The quantile of the rises that marks where the tail of the noise begins.
_LESSER_JUMP = 1 / 3  # A rise counts as one from this share of the threshold,
_LESSER_JUMP_BELOW_TAIL = 0.75  # and up to this share of the tail.
_CROWD_SHARE = 0.012  # More than one row in a hundred,
_CROWD_COUNT = 3  # and never just one or two.
_DWARFS = 4

# Where one row in ten is this many times the level, the noise is lopsided.
_HARD_BATCH_QUANTILE, _HARD_BATCH_RATIO = 0.9, 2.5
# No hard batch costs this many times the untrained model's loss, however noisy the log.
_ABSURD_MULTIPLE = 20

_RESTART_RATIO = 2  # A rate that has halved and then doubles again belongs to a new cycle.
# The loss follows a restart within a few rows, which is more of them the more often it is logged.
_RESTART_ROWS = 5
_RESTART_SHARE_OF_LOG = 1 / 50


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
    return _NEGLIGIBLE_SHARE_OF_START * starting_loss(values)


def starting_loss(values: Floats) -> float:
    """The median of the first rows. If the loss is gone within those, the first row counts, with less weight."""
    first = min(abs(float(values[0])), _HIGHEST_PLAUSIBLE_START)
    return max(abs(float(np.median(values[:_STARTING_ROWS]))), _WEIGHT_OF_FIRST_ROW * first)


def find_jumps(loss: Series, rate: Metric | None, settings: Thresholds, *, only_lasting: bool = False) -> Jumps:
    """For a loss of at least MIN_ROWS finite values."""
    values = loss.values
    level = preceding_quantile(values, _within(_LEVEL_ROWS, int(len(values) * _LEVEL_SHARE_OF_LOG)) | 1)
    rise = values - level
    changes = np.abs(np.diff(values, prepend=values[0]))
    window = _within(_NOISE_ROWS, len(values) // 2)
    floor = np.maximum(settings["rise"] * np.abs(level), negligible_rise(values))
    lowest_to_come = np.minimum.accumulate(values[::-1])[::-1]
    if only_lasting and (lowest_to_come < level + floor / 2).all():  # The usual case, which spares a long log the rest.
        return Jumps(level, np.zeros(len(values), dtype=bool), np.ones(len(values), dtype=bool))
    least = np.maximum(settings["noise_multiple"] * rolling_quantile(changes, window, _USUAL_CHANGE), floor)

    rare_change = preceding_quantile(changes, window | 1, _RARE_CHANGE)
    is_burst = rise > np.maximum(settings["noise_multiple"] * rare_change, _BURST_FLOOR_MULTIPLE * floor)
    is_burst[:window] = False

    halfway_back = level + np.minimum(least, rise) / 2
    recovers = lowest_to_come < halfway_back
    high = (rise > least) | is_burst
    high[:_ROWS_WITHOUT_A_LEVEL] = False
    if only_lasting:
        high &= ~recovers
    if high.any():
        high &= (is_burst | ~_in_a_crowd(rise, least)) & ~after_restart(loss, rate)
        high &= _is_lasting(high) | ~_has_hard_batches(values, level) | _dwarfs_all_others(values, rise)
    if not only_lasting:
        high |= is_absurd(values)
    return Jumps(level, high, recovers)


def is_absurd(values: Floats) -> Flags:
    return values > max(_ABSURD_MULTIPLE * max(values[0], np.median(values)), _HIGHEST_PLAUSIBLE_START)


def _dwarfs_all_others(values: Floats, rise: Floats) -> Flags:
    """Even among hard batches, one event may be far above the rest, and above the untrained model's loss."""
    others = np.partition(rise, -LASTING_ROWS - 1)[-LASTING_ROWS - 1]
    dwarfs: Flags = (rise > _DWARFS * others) & (values > _BURST_FLOOR_MULTIPLE * values[0])
    return dwarfs


def _within(allowed: range, wanted: int) -> int:
    return min(max(wanted, allowed[0]), allowed[-1])


def _is_lasting(high: Flags) -> Flags:
    """The rows of each stretch of at least LASTING_ROWS."""
    kernel = np.ones(LASTING_ROWS)
    stretch_starts = np.convolve(high, kernel, "valid") == LASTING_ROWS
    lasting: Flags = np.convolve(stretch_starts, kernel) > 0
    return lasting


def _has_hard_batches(values: Floats, level: Floats) -> Flags:
    """Once most small batches are all right, the loss is made of the rare wrong one, and single rows say nothing."""
    ratios = np.divide(values, level, out=np.ones_like(values), where=level > 0)
    is_skewed: Flags = rolling_quantile(ratios, _NOISE_ROWS[-1], _HARD_BATCH_QUANTILE) > _HARD_BATCH_RATIO
    return is_skewed


def _in_a_crowd(rise: Floats, least: Floats) -> Flags:
    tail = rolling_quantile(rise, 2 * _CROWD_REACH, _CROWD_TAIL)
    scale = np.maximum(least, tail)
    is_raised = rise > _LESSER_JUMP * scale
    is_lesser = is_raised & ~np.roll(is_raised, 1) & (rise <= np.maximum(least, _LESSER_JUMP_BELOW_TAIL * tail))
    totals = np.append(0, np.cumsum(is_lesser))
    index = np.arange(len(rise))
    first, last = np.maximum(index - _CROWD_REACH, 0), np.minimum(index + _CROWD_REACH, len(rise))
    are_common = totals[last] - totals[first] >= np.maximum(_CROWD_COUNT, _CROWD_SHARE * (last - first))
    crowded: Flags = are_common & (rise < _DWARFS * scale)
    return crowded


def after_restart(loss: Series, learning_rate: Metric | None) -> Flags:
    """The rows just after the learning rate has jumped back up."""
    if learning_rate is None or not learning_rate.finite:
        return np.zeros(len(loss), dtype=bool)
    logged = learning_rate.finite.values
    if not (np.diff(logged[logged.argmax() :]) > 0).any() and (np.diff(logged[: logged.argmax()]) >= 0).all():
        return np.zeros(len(loss), dtype=bool)  # It only rises and then falls, as nearly always.
    rate = np.interp(loss.steps, learning_rate.finite.steps, learning_rate.finite.values)
    has_decayed = np.logical_or.accumulate(_RESTART_RATIO * rate < np.maximum.accumulate(rate))
    longest_lag = max(_RESTART_ROWS, int(len(rate) * _RESTART_SHARE_OF_LOG))
    lags = np.unique(np.linspace(1, longest_lag, _RESTART_ROWS).astype(np.int64))
    earlier = np.minimum.reduce([np.pad(rate, (lag, 0), mode="edge")[: len(rate)] for lag in lags])
    restarted: Flags = has_decayed & (rate > _RESTART_RATIO * earlier)
    return restarted
