"""The few things that checks ask of any curve: its level, its trend, and from where it stands still."""

import math
from typing import NamedTuple

import numpy as np

from reportgen.analysis.smoothing import end_means, noise
from reportgen.run import Floats, Series

_SIGMAS_OF_A_TREND = 2.5  # Chance gives that about once in a hundred flat curves.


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
    spread = max(noise(values), float(np.std(np.diff(values))) / math.sqrt(2) if len(values) > third else 0)
    return Trend(float(first.mean()), float(last.mean()), spread * math.sqrt(2 / third))


def final_level(series: Series) -> float:
    """Where a noisy, finite series ends."""
    return end_means(series.values).end


def stuck_stretch(series: Series) -> Series:
    """The rows at the end that all have the last value, to the last digit."""
    return series.where(np.logical_and.accumulate(series.values[::-1] == series.values[-1])[::-1])
