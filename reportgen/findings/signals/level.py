"""Measures where a curve starts, where it ends, and from where it stands still."""

import math

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.smoothing import end_means
from reportgen.run import Series

_FIRST_ROWS = 5
_COIN_TOSS = math.log(2)  # A new classifier's loss starts here or above, even if its first row hides that.
_HIGHEST_PLAUSIBLE_START = 12  # About ln of the largest vocabularies. A first row above it is an outlier.
_NEGLIGIBLE_SHARE = 0.1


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
