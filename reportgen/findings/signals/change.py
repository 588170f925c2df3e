"""Measures how a curve changes between two stretches, with a standard error."""

import math
from dataclasses import dataclass

import numpy as np

from reportgen.analysis.smoothing import noise
from reportgen.findings.signals.noise import luck_of_the_best, noise_against, running_means, unseen_noise
from reportgen.run import Floats, Series

CLEAR = 2.5  # Standard errors. Chance gives that on about one flat curve in a hundred.
_ROWS_THAT_SHOW_NOISE = 10  # With fewer, the turn itself passes for noise.
_VISIBLE_SHARE = 0.1  # Of a whole rise. On a curve with no noise, less than this still looks flat.


@dataclass(frozen=True)
class Change:
    """The means of an earlier stretch of a series and of its last one."""

    before: float
    after: float
    rows_before: int
    rows_after: int
    step_before: int
    """The step in the middle of the earlier stretch."""
    gain: float
    """The difference between the two, which is positive if the series got better."""
    std_error: float

    @property
    def share(self) -> float:
        """Return the gain as a share of the earlier value."""
        return self.gain / max(abs(self.before), 1e-12)

    @property
    def is_clear_gain(self) -> bool:
        """Return whether the curve improved by more than its noise can explain."""
        return self.gain > CLEAR * self.std_error


def overall_change(series: Series, sign: int) -> Change:
    """Return the change from the start of a finite series to its end. `sign` is 1 if lower is better, and else -1.

    An evaluation is exact for the weights that it measured, so the first and the last count. Training may learn in its
    first rows or slowly throughout, so stretches of several lengths are tried, and the clearest gain counts.
    """
    if series.prefix:
        return _between(series, sign, 0, 1, 1)
    tenth, third = max(len(series) // 10, 1), max(len(series) // 3, 1)
    changes = [_between(series, sign, 0, rows, max(rows, tenth)) for rows in sorted({1, tenth, third})]
    return max(changes, key=lambda change: change.gain - CLEAR * change.std_error)


def trend(series: Series, sign: int, parts: int = 3) -> Change:
    """Return the change from the first third of a finite series to its last, or between other equal parts."""
    rows = max(len(series) // parts, 1)
    return _between(series, sign, 0, rows, rows)


def setback(series: Series, sign: int, noise_multiple: float) -> Change | None:
    """Return the change from the best stretch of a finite series to its last, if that is worse beyond the noise."""
    costs, found = sign * series.values, []
    shortest = 1 if series.prefix else max(len(costs) // 20, 1)
    for rows in sorted({shortest, max(len(costs) // 6, 1), max(len(costs) // 3, 1)}):
        best = int(running_means(costs, rows).argmin())
        # The fall that led up to the best stretch is no noise.
        since = costs[min(best + rows // 2, len(costs) // 2) :]
        change = _between(series, sign, best, rows, rows, noise_from=since)
        luck = luck_of_the_best(len(costs) / rows)
        least = unseen_noise(series) * abs(change.before) * math.sqrt(2 / rows)
        if -change.gain > (noise_multiple + luck) * max(change.std_error, least):
            found.append(change)
    return min(found, key=lambda change: change.gain, default=None)


def onset_of(series: Series, sign: int, turn: Change) -> int:
    """Return the last step at which a series that has got worse was still within the noise of its best stretch."""
    costs, best = sign * series.values, sign * turn.before
    wobble = noise(costs) if len(costs) >= _ROWS_THAT_SHOW_NOISE else 0
    margin = min(max(CLEAR * wobble, _VISIBLE_SHARE * -turn.gain), -turn.gain / 2)
    rows = 1 if series.prefix else min(turn.rows_before, max(len(costs) // 20, 1))
    is_low = running_means(costs, rows) <= best + margin
    return int(series.steps[np.flatnonzero(is_low).max(initial=0) + rows // 2])


def _between(
    series: Series, sign: int, start: int, rows_before: int, rows_after: int, noise_from: Floats | None = None
) -> Change:
    before, after = float(series.values[start : start + rows_before].mean()), float(series.values[-rows_after:].mean())
    gain = sign * (before - after)
    costs = sign * series.values if noise_from is None else noise_from
    # A mean over many steps has less noise than one batch, and an evaluation has none of that kind.
    steps_in_a_row = max((series.steps[-1] - series.steps[0]) / len(series), 1)
    least = 0 if series.prefix else unseen_noise(series) * abs(after) / math.sqrt(steps_in_a_row)
    std_error = max(noise_against(costs, -gain), least) * math.sqrt(1 / rows_before + 1 / rows_after)
    middle = int(series.steps[start + rows_before // 2])
    return Change(before, after, rows_before, rows_after, middle, gain, std_error)
