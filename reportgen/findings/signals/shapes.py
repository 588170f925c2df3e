"""The few things that checks ask of any curve: its level, its trend, and from where it stands still."""

import math
from typing import NamedTuple

import numpy as np

from reportgen.analysis.smoothing import end_means, noise, rolling_quantile
from reportgen.run import Floats, Series

_SIGMAS_OF_A_TREND = 2.5  # Chance gives that about once in a hundred flat curves.
_PAST_WINDOWS = 3


class Trend(NamedTuple):
    start: float
    end: float
    doubt: float
    """The standard error of their difference."""

    def rose(self, share: float = 0) -> bool:
        """Beyond the noise, and by more than this share of the start."""
        return self.end - self.start > max(_SIGMAS_OF_A_TREND * self.doubt, share * abs(self.start))

    def fell(self, share: float = 0) -> bool:
        return Trend(-self.start, -self.end, self.doubt).rose(share)


def trend(values: Floats) -> Trend:
    """From the first to the last third of finite values. Their own spread gives the noise, so that it may be lumpy."""
    third = max(1, len(values) // 3)
    first, last = values[:third], values[-third:]
    spread = max(noise(values), _row_spread(values))
    return Trend(float(first.mean()), float(last.mean()), spread * math.sqrt(2 / third))


def final_level(series: Series) -> float:
    """Where a noisy, finite series ends."""
    return end_means(series.values).end


def stuck_stretch(series: Series) -> Series:
    """The rows at the end that all have the last value, to the last digit."""
    return series.where(np.logical_and.accumulate(series.values[::-1] == series.values[-1])[::-1])


class Shift(NamedTuple):
    row: int
    before: float
    after: float


def sharpest_shift(values: Floats, window: int, sigmas: float) -> Shift | None:
    """Where the mean of a window is furthest above that of the stretch before it, if by this many standard errors.

    The stretch's own spread is the yardstick, so a curve that always wanders has to wander further.
    """
    past = _PAST_WINDOWS * window
    rows = np.arange(past, len(values) - window + 1)
    if not len(rows):
        return None
    sums, squares = (np.append(0, np.cumsum(part)) for part in (values, values**2))
    before, after = (sums[rows] - sums[rows - past]) / past, (sums[rows + window] - sums[rows]) / window
    spread = np.sqrt(np.maximum((squares[rows] - squares[rows - past]) / past - before**2, 0))
    spread = np.maximum(spread, _row_spread(values))  # A stretch can be calm by chance.
    # Half of the window has to be up, or one huge row could lift its mean.
    typical = rolling_quantile(values, window)[rows + window // 2]
    margin = np.minimum(after, typical) - before - sigmas * spread / math.sqrt(window)
    best = int(np.nan_to_num(margin, nan=-np.inf).argmax())
    if margin[best] > 0:
        return Shift(int(rows[best]), float(before[best]), float(after[best]))
    return None


def _row_spread(values: Floats) -> float:
    """Unlike `noise`, this counts the rare large value in full."""
    if len(values) <= 1:
        return 0
    return float(np.std(np.diff(values))) / math.sqrt(2)
