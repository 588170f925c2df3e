"""Decides which series share a figure, and which of those share a panel."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.eval_sets import VALIDATION
from reportgen.analysis.metrics.labels import Label, in_words
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.metrics.names import known_words, words
from reportgen.charts.chart import SERIES
from reportgen.config.schema import Config, FigureSettings

_MAX_PANELS = 6
_MOST_STACKED = 3
_FLATTENED = 0.15  # A curve that takes less of the height than this cannot be read,
_NEAR = 0.1  # unless it runs within this share of the height of another,
_SAME_MAGNITUDE = 20  # whose values are no more than this many times its own.


def families(metrics: Sequence[Metric]) -> dict[str, list[Metric]]:
    """Return the members of each family, by its title."""
    related = defaultdict(list)
    for metric in metrics:
        related[_family(metric)].append(metric)
    titled: dict[str, list[Metric]] = defaultdict(list)
    for (_, stem), members in related.items():
        titled[_title(members, stem)] += sorted(members, key=_training_first)
    return titled


def shared_measure(metrics: Sequence[Metric]) -> str | None:
    """Return in words what all these metrics measure, or None if that is not one thing."""
    for names in ({metric.bare_name for metric in metrics}, {metric.family for metric in metrics}):
        if len(names) == 1 and (name := names.pop()):
            return in_words(name) or name
    return None


def _family(metric: Metric) -> tuple[str, str]:
    """Return a key for a series' family: its folder and direction, else its known word, else the stem of its name."""
    folder, slash, _ = metric.bare_name.partition("/")
    if slash:
        return folder, str(metric.direction)
    if metric.family and (metric.direction or metric.is_loss):
        return "", re.sub(r"^rouge.*", "rouge", metric.family)
    return "", re.sub(r"(_?\d+|_(mean|min|max|std))$", "", words(metric.bare_name)) or metric.bare_name


def _training_first(metric: Metric) -> tuple[bool, tuple[int, str]]:
    return metric.eval_set is not None, (metric.eval_set or VALIDATION).order


def _title(members: Sequence[Metric], stem: str) -> str:
    if len(members) == 1:
        return members[0].label
    names = list(dict.fromkeys(metric.bare_name for metric in members))
    phrases = [in_words(name) for name in names]
    if None in phrases:
        return _shared_pattern(names) or stem
    if len(phrases) == 1:
        return Label.of_words(str(phrases[0])).title
    shared_words = _common_start([str(phrase).split() for phrase in phrases])
    if "/" in names[0]:
        return Label.of_words(" ".join(shared_words).removesuffix(" of") or names[0].partition("/")[0]).title
    return Label.of_words(in_words(stem) or stem).title


def _shared_pattern(names: list[str]) -> str:
    """Return the words that all names begin and end with, such as `rewards/*/mean`."""
    if len(names) == 1:
        return names[0]
    parts = [re.split(r"([_/-])", name) for name in names]
    head = _common_start(parts)
    tail = _common_start([own[len(head) :][::-1] for own in parts])
    if not head and not tail:
        return ""
    return "".join([*head, "*", *reversed(tail)])


def _common_start(lists: list[list[str]]) -> list[str]:
    return [column[0] for column in takewhile(lambda column: len(set(column)) == 1, zip(*lists, strict=False))]


@dataclass(frozen=True)
class Plan:
    """The series of one figure, by panel."""

    id: str
    title: str
    figure: FigureSettings
    panels: list[list[Metric]]

    @property
    def metrics(self) -> list[Metric]:
        return [metric for panel in self.panels for metric in panel]


class _Range(NamedTuple):
    low: float
    high: float

    @property
    def magnitude(self) -> float:
        return max(abs(self.low), abs(self.high))


def lay_out(facts: Facts, config: Config) -> list[Plan]:
    """Plan the figures that the config names, and one for each family of other series.

    Outcomes come before settings.
    """
    figures = {name: (figure, _named(facts, figure)) for name, figure in config.figures.items()}
    claimed = {metric for _, members in figures.values() for metric in members}
    others = [metric for metric in facts.metrics.values() if metric not in claimed and _varies(metric)]
    by_interest = sorted(families(others).items(), key=lambda family: _dullness(family[1], facts))
    for title, members in by_interest[: config.max_other_figures]:
        # The space keeps it apart from a configured figure with that id.
        figures[f"{title} "] = config.figure_defaults.model_copy(update={"title": title}), members

    def place(name: str) -> tuple[int, bool]:
        order = [*config.figure_order, name]
        shows_an_outcome = any(one.eval_set or one.is_loss or one.direction for one in figures[name][1])
        return order.index(name), not shows_an_outcome

    return [plan for name in sorted(figures, key=place) for plan in _plans(name, *figures[name])]


def _named(facts: Facts, figure: FigureSettings) -> list[Metric]:
    matches = (metric for pattern in figure.series for metric in facts.metrics.values() if _matches(metric, pattern))
    # A lone loss or score is worth its dot. A lone learning rate is not, and the report lists it instead.
    return [one for one in dict.fromkeys(matches) if len(one.finite) > 1 or (one.finite and one.direction)]


def _matches(metric: Metric, pattern: str) -> bool:
    if metric.name == pattern:
        return True
    names = (metric.name, metric.usual_name, known_words(metric.usual_name))
    return metric.role != "bookkeeping" and any(fnmatchcase(name, pattern) for name in names)


def _varies(metric: Metric) -> bool:
    """Return whether a series deserves a figure. A constant one does only if it is a score."""
    if not metric.deserves_a_curve or len(metric.finite) <= 1:
        return False
    return bool(metric.eval_set and metric.direction) or bool(np.ptp(metric.finite.values))


def _dullness(members: list[Metric], facts: Facts) -> tuple[bool, ...]:
    return (
        not any(metric in facts.main for metric in members),
        not any(metric.direction for metric in members),
        not any(metric.eval_set for metric in members),
    )


def _plans(name: str, figure: FigureSettings, members: list[Metric]) -> list[Plan]:
    """Return the plan of one figure, or of several if one would be too tall or have more curves than colours."""
    if figure.hide:
        return []
    stacks: list[list[list[Metric]]] = []
    for panel in _readable_groups(members[: _MAX_PANELS * len(SERIES)])[:_MAX_PANELS]:
        if not stacks or len(stacks[-1]) == _MOST_STACKED or sum(map(len, [*stacks[-1], panel])) > len(SERIES):
            stacks.append([])
        stacks[-1].append(panel)
    title = figure.title or name
    return [
        Plan(name, f"{title}, continued" if number else title, figure, stack) for number, stack in enumerate(stacks)
    ]


def _readable_groups(members: list[Metric]) -> list[list[Metric]]:
    ranges = {metric: _usual_range(metric) for metric in members}
    groups: list[list[Metric]] = []
    for metric in members:
        for group in groups:
            has_room = len(group) < len(SERIES) and group[0].in_percent == metric.in_percent
            if has_room and _readable([ranges[one] for one in (*group, metric)]):
                group.append(metric)
                break
        else:
            groups.append([metric])
    return groups


def _usual_range(metric: Metric) -> _Range:
    values = metric.finite.values
    low, high = np.quantile(values[:: 1 + len(values) // 10_000], [0.02, 0.98]) * metric.factor
    return _Range(float(low), float(high))


def _readable(ranges: list[_Range]) -> bool:
    height = max(one.high for one in ranges) - min(one.low for one in ranges)
    for index, own in enumerate(ranges):
        others = ranges[:index] + ranges[index + 1 :]
        if own.high - own.low < _FLATTENED * height and not any(_runs_along(own, other, height) for other in others):
            return False
    return True


def _runs_along(own: _Range, other: _Range, height: float) -> bool:
    is_near = own.low <= other.high + _NEAR * height and own.high >= other.low - _NEAR * height
    return is_near and other.magnitude <= _SAME_MAGNITUDE * own.magnitude
