"""Finds where a curve jumps out of its range, how far it goes, and whether it comes back.

In 1.0, 1.1, 1.0, 6.0, 4.0, 1.1 there is a jump to 6.0. It starts an excursion of two rows, which comes back.

The search has three steps. `_find_rises` finds the rows that are far above the level before them. `_find_jumps` keeps
those that are also beyond the noise. `find_excursions` follows each jump until the curve is back.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from reportgen.analysis.smoothing import preceding_quantile
from reportgen.findings.signals.curves import assumed_noise, block_means, local_noise, running_means
from reportgen.run import Floats, Ints, Point, Series

MIN_ROWS = 5  # With fewer, a jump cannot be told from the level around it.

# The level before a row is the median of a window of earlier rows.
_LEVEL_WINDOW_SHARE = 1 / 8  # Of the rows.
_MIN_LEVEL_WINDOW = 3  # Enough to pass over a spike.
_MAX_LEVEL_WINDOW = 15  # Few enough to follow a steep fall.

_BLOCK_GROWTH = 4  # A jump that is lost in the noise of single rows may show in the means of 4, 16 or more.
_MIN_BLOCKS = 12
_SMALLEST_SHARE = 1e-4  # Of a curve's size. The Trainer rounds smaller losses to 0.
_MAX_JUMPS = 1000  # This only bounds the time that a pathological log takes.


@dataclass(frozen=True)
class Excursion:
    """Consecutive rows in which a curve is above its range."""

    start: int
    """The step of the first row that is out of the range."""
    rows: int
    before: float
    """The level that it left."""
    level: float
    """The median of its rows."""
    peak: Point
    came_back: bool


class _Jump(NamedTuple):
    row: int
    block_size: int
    """The number of rows in whose mean it shows."""
    before: float
    min_rise: float
    """The smallest rise that counts there."""


class _Rises(NamedTuple):
    """The blocks of one size whose mean rose far enough to be a jump, whatever the noise.

    Each array has one entry for each such block.
    """

    block_size: int
    blocks: Ints
    """Their places among all blocks of this size."""
    before: Floats
    means: Floats
    min_rise: Floats
    log_rise: Floats
    log_noise: Floats


def find_excursions(series: Series, ratio: float, noise_multiple: float, min_rise: float = 0) -> list[Excursion]:
    """Return, in order, each stretch in which a finite series jumps above the level just before it.

    A jump counts if it reaches `ratio` times that level, `min_rise` above it, and `noise_multiple` times the noise.
    It has come back once the series is within half of the smallest jump that would count.
    """
    if len(series) < MIN_ROWS:
        return []
    excursions: list[Excursion] = []
    next_free_row = 0
    for jump in sorted(_find_jumps(series, ratio, noise_multiple, min_rise)):
        if len(excursions) >= _MAX_JUMPS:
            break
        if jump.row < next_free_row:
            continue
        excursion = _follow_jump(series, jump)
        excursions.append(excursion)
        if excursion.came_back:
            next_free_row = jump.row + excursion.rows
        else:  # A lasting jump sets a new level, from which the series can jump again.
            next_free_row = jump.row + jump.block_size * _MAX_LEVEL_WINDOW
    return excursions


def _follow_jump(series: Series, jump: _Jump) -> Excursion:
    """Return the rows from a jump until the series is back, or else until its end."""
    rows_left = len(series) - jump.row
    means = running_means(series.values[jump.row :], min(jump.block_size, rows_left))
    is_back = means < jump.before + jump.min_rise / 2
    came_back = bool(is_back.any())
    if came_back:
        rows = max(int(is_back.argmax()), 1)
    else:
        rows = rows_left
    stretch = series.where(np.arange(jump.row, jump.row + rows))
    return Excursion(
        start=int(stretch.steps[0]),
        rows=rows,
        before=jump.before,
        level=float(np.median(stretch.values)),
        peak=stretch.point(stretch.values.argmax()),
        came_back=came_back,
    )


def _find_jumps(series: Series, ratio: float, noise_multiple: float, min_rise: float) -> Iterator[_Jump]:
    """Yield each rise that is beyond the noise. It is placed at the first row of its block that is halfway up."""
    values = series.values
    for rises in _find_rises(series, ratio, min_rise):
        size = rises.block_size
        rows_left_out = len(values) % size  # By `block_means`.
        beyond_noise = np.flatnonzero(rises.log_rise > noise_multiple * rises.log_noise)
        for index in beyond_noise[:_MAX_JUMPS].tolist():
            first_row = rows_left_out + int(rises.blocks[index]) * size
            halfway = (rises.before[index] + rises.means[index]) / 2
            is_up = values[first_row : first_row + size] >= halfway
            yield _Jump(
                row=first_row + int(is_up.argmax()),
                block_size=size,
                before=float(rises.before[index]),
                min_rise=float(rises.min_rise[index]),
            )


@lru_cache(maxsize=2)  # Several checks ask about the loss, and on a long log this is most of their time.
def _find_rises(series: Series, ratio: float, min_rise: float) -> list[_Rises]:
    """Look for rises in single rows, and then in the means of ever larger blocks.

    Noise grows with a curve's size, so rises and noise are compared on a logarithmic scale. The scale is arcsinh,
    which is like a logarithm for large values and is also defined for 0 and below.
    """
    values = series.values
    starting_size = float(np.abs(values[:MIN_ROWS]).max()) or 1
    log_unit = _SMALLEST_SHARE * starting_size

    all_rises = []
    block_size = 1
    log_noise = np.zeros(len(values))
    while block_size == 1 or len(values) // block_size >= _MIN_BLOCKS:
        means = block_means(values, block_size)
        before = _preceding_level(means)
        min_rises = np.maximum((ratio - 1) * np.abs(before), min_rise)
        log_means = np.arcsinh(means / log_unit)
        measured_noise = np.maximum(local_noise(log_means), assumed_noise(series))
        log_noise = np.maximum(log_noise, measured_noise)

        blocks = np.flatnonzero(means - before > min_rises)
        rises = _Rises(
            block_size=block_size,
            blocks=blocks,
            before=before[blocks],
            means=means[blocks],
            min_rise=min_rises[blocks],
            log_rise=log_means[blocks] - np.arcsinh(before[blocks] / log_unit),
            log_noise=log_noise[blocks],
        )
        all_rises.append(rises)

        # The next, larger blocks have at least the noise that averaging these blocks leaves.
        block_size *= _BLOCK_GROWTH
        log_noise = block_means(log_noise, _BLOCK_GROWTH) / math.sqrt(_BLOCK_GROWTH)
    return all_rises


def _preceding_level(values: Floats) -> Floats:
    """Return, for each value, the median of the few values before it."""
    window = int(len(values) * _LEVEL_WINDOW_SHARE)
    window = min(max(window, _MIN_LEVEL_WINDOW), _MAX_LEVEL_WINDOW)
    odd_window = window | 1
    return preceding_quantile(values, odd_window)
