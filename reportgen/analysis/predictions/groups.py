"""Breaks a score down by a column of the predictions, such as the speaker."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reportgen.analysis.intervals import Interval, bootstrap, by_formula
from reportgen.run import Ints

FEWEST_RANKED = 10  # Examples. One bad clip can make a smaller group the worst.
_GROUPS_TO_RESAMPLE = 10  # With fewer, the interval would itself be mostly luck.


@dataclass(frozen=True)
class ExampleGroup:
    by: str
    name: str
    examples: int
    error_rate: float
    interval: Interval

    @property
    def is_ranked(self) -> bool:
        return self.examples >= FEWEST_RANKED


def groups_of(by: str, names: Sequence[str], errors: Ints, lengths: Ints) -> list[ExampleGroup]:
    """Return the groups with the worst first. Those that are too small to rank come last."""
    groups = [
        ExampleGroup(
            by,
            name,
            len(own),
            float(errors[own].sum() / max(lengths[own].sum(), 1)),
            by_formula(errors[own], lengths[own]),
        )
        for name, own in _members(names).items()
    ]
    return sorted(groups, key=lambda group: (not group.is_ranked, -group.error_rate, group.name))


def interval_over_groups(names: Sequence[str], errors: Ints, lengths: Ints) -> Interval | None:
    """Return the interval from resampling whole groups, or None if there are too few."""
    members = _members(names).values()
    if len(members) < _GROUPS_TO_RESAMPLE:
        return None
    return bootstrap(*(np.array([counts[own].sum() for own in members]) for counts in (errors, lengths)))


def _members(names: Sequence[str]) -> dict[str, list[int]]:
    members: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        members.setdefault(name, []).append(index)
    return members
