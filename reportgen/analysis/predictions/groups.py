"""Breaks a score down by a column of the predictions, such as the speaker.

The functions take `names`, `errors` and `lengths`, which have one item for each example: the name of its group, its
number of errors, and its length. A transcript's length is in words or characters, and a label's length is 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reportgen.analysis.intervals import Interval, bootstrap_interval, clustered_wilson_interval
from reportgen.run import Ints

FEWEST_RANKED = 10  # Examples. One bad clip can make a smaller group the worst.
_FEWEST_GROUPS_TO_RESAMPLE = 10  # With fewer, the interval would itself be mostly luck.


@dataclass(frozen=True)
class ExampleGroup:
    """The examples that have one value in a column, such as all clips of one speaker."""

    by: str
    """The name of the column."""
    name: str
    """The value in that column."""
    examples: int
    error_rate: float
    interval: Interval

    @property
    def is_ranked(self) -> bool:
        return self.examples >= FEWEST_RANKED


def score_groups(column: str, names: Sequence[str], errors: Ints, lengths: Ints) -> list[ExampleGroup]:
    """Return the groups with the worst first. Those that are too small to rank come last."""
    groups = []
    for name, rows in _rows_by_group(names).items():
        group_errors = errors[rows]
        group_lengths = lengths[rows]
        error_rate = float(group_errors.sum() / max(group_lengths.sum(), 1))
        interval = clustered_wilson_interval(group_errors, group_lengths)
        groups.append(ExampleGroup(column, name, len(rows), error_rate, interval))
    return sorted(groups, key=lambda group: (not group.is_ranked, -group.error_rate, group.name))


def interval_over_groups(names: Sequence[str], errors: Ints, lengths: Ints) -> Interval | None:
    """Return the error rate's interval from resampling whole groups, or None if there are too few groups."""
    groups = _rows_by_group(names).values()
    if len(groups) < _FEWEST_GROUPS_TO_RESAMPLE:
        return None
    group_errors = np.array([errors[rows].sum() for rows in groups])
    group_lengths = np.array([lengths[rows].sum() for rows in groups])
    return bootstrap_interval(group_errors, group_lengths)


def _rows_by_group(names: Sequence[str]) -> dict[str, list[int]]:
    rows: dict[str, list[int]] = {}
    for row, name in enumerate(names):
        rows.setdefault(name, []).append(row)
    return rows
