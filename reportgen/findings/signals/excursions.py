"""Finds where a curve leaps out of its range, how far it goes, and whether it comes back."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from reportgen.analysis.smoothing import preceding_quantile
from reportgen.findings.signals.curves import block_means, local_noise, running_means, unseen_noise
from reportgen.run import Floats, Ints, Point, Series

MIN_ROWS = 5  # With fewer, a leap cannot be told from the level around it.

_LEVEL_ROWS = range(3, 15 + 1)  # Enough to pass over a spike, and few enough to follow a steep fall.
_LEVEL_SHARE = 1 / 8
_COARSER = 4  # A leap that is lost in the noise of single rows may show in the means of 4, 16 or more.
_FEWEST_BLOCKS = 12
_SMALLEST = 1e-4  # Of a curve's size. The Trainer rounds smaller losses to 0.
_MOST = 1000  # This only bounds the time that a pathological log takes.


@dataclass(frozen=True)
class Excursion:
    start: int
    """The step of the first row that is out of the range."""
    rows: int
    before: float
    """The level that it left."""
    level: float
    """The median of its rows."""
    peak: Point
    came_back: bool


class _Leap(NamedTuple):
    row: int
    size: int
    """The number of rows in whose mean it shows."""
    before: float
    least: float
    """The smallest rise that counts there."""


class _Rises(NamedTuple):
    """The means of `size` rows that rose far enough to be a leap, whatever the noise."""

    size: int
    blocks: Ints
    before: Floats
    means: Floats
    least: Floats
    rise: Floats
    noise: Floats
    """This and `rise` are on a logarithmic scale."""


def excursions(series: Series, ratio: float, noise_multiple: float, least_rise: float = 0) -> list[Excursion]:
    """Return, in order, each stretch in which a finite series leaps above the level just before it.

    A leap counts if it reaches `ratio` times that level, `least_rise` above it, and `noise_multiple` times the noise.
    It has come back once the series is within half of the smallest leap that would count.
    """
    if len(series) < MIN_ROWS:
        return []
    found: list[Excursion] = []
    end = 0
    for row, size, before, least in sorted(_leaps(series, ratio, noise_multiple, least_rise)):
        if row < end or len(found) >= _MOST:
            continue
        is_back = running_means(series.values[row:], min(size, len(series) - row)) < before + least / 2
        came_back = bool(is_back.any())
        rows = max(int(is_back.argmax()), 1) if came_back else len(series) - row
        # A lasting leap sets a new level, from which the series can leap again.
        end = row + (rows if came_back else size * _LEVEL_ROWS[-1])
        own = series.where(np.arange(row, row + rows))
        peak, level = own.point(own.values.argmax()), float(np.median(own.values))
        found.append(Excursion(int(own.steps[0]), len(own), before, level, peak, came_back))
    return found


def _leaps(series: Series, ratio: float, noise_multiple: float, least_rise: float) -> Iterator[_Leap]:
    values = series.values
    for size, blocks, before, means, least, rise, noise in _rises(series, ratio, least_rise):
        for index in np.flatnonzero(rise > noise_multiple * noise)[:_MOST].tolist():
            first = len(values) % size + int(blocks[index]) * size
            is_up = values[first : first + size] >= (before[index] + means[index]) / 2
            yield _Leap(first + int(is_up.argmax()), size, float(before[index]), float(least[index]))


@lru_cache(maxsize=2)  # Several checks ask about the loss, and on a long log this is most of their time.
def _rises(series: Series, ratio: float, least_rise: float) -> list[_Rises]:
    """Look at single rows, and then at ever longer means. Noise grows with a curve's size, so it is a ratio here."""
    values, size, found = series.values, 1, []
    smallest = _SMALLEST * (float(np.abs(values[:MIN_ROWS]).max()) or 1)
    noise = np.zeros(len(values))
    while size == 1 or len(values) // size >= _FEWEST_BLOCKS:
        means = block_means(values, size)
        window = min(max(int(len(means) * _LEVEL_SHARE), _LEVEL_ROWS[0]), _LEVEL_ROWS[-1])
        before = preceding_quantile(means, window | 1)
        least = np.maximum((ratio - 1) * np.abs(before), least_rise)
        logs = np.arcsinh(means / smallest)
        noise = np.maximum(noise, np.maximum(local_noise(logs), unseen_noise(series)))
        blocks = np.flatnonzero(means - before > least)
        rise = logs[blocks] - np.arcsinh(before[blocks] / smallest)
        found.append(_Rises(size, blocks, before[blocks], means[blocks], least[blocks], rise, noise[blocks]))
        size, noise = size * _COARSER, block_means(noise, _COARSER) / math.sqrt(_COARSER)
    return found
