"""Which series share a figure, and which of those share a panel."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import takewhile

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics import Metric
from reportgen.analysis.patterns import words
from reportgen.charts.palette import SERIES
from reportgen.config.schema import Config, Figure
from reportgen.wording import listing

_MAX_PANELS = 6
_PLAIN_NAMES = {"loss": "training", "eval_loss": "evaluation"}
_FLATTENED = 0.15  # A curve that takes less of the height than this cannot be read.


@dataclass(frozen=True)
class Panel:
    id: str
    title: str
    figure: Figure
    metrics: list[Metric]
    colours: list[int]


def lay_out(facts: Facts, config: Config) -> list[Panel]:
    """The figures that the config names, and the remaining series by family. Outcomes come before settings."""
    figures = {name: (figure, _named(facts, figure)) for name, figure in config.figures.items()}
    claimed = {metric for _, members in figures.values() for metric in members}
    others = [metric for metric in facts.metrics.values() if metric not in claimed and _varies(metric)]
    families = sorted(_families(others).items(), key=lambda family: _interest(family[1], facts))
    for title, members in families[: config.max_other_figures]:
        figures[f"{title} "] = config.figure_defaults.model_copy(update={"title": title}), members

    def place(name: str) -> tuple[int, bool]:
        wanted = config.figure_order.index(name) if name in config.figure_order else len(config.figure_order)
        return wanted, not any(one.series.prefix or one.is_loss or one.direction for one in figures[name][1])

    return [panel for name in sorted(figures, key=place) for panel in _panels(name, *figures[name])]


def _named(facts: Facts, figure: Figure) -> list[Metric]:
    matches = (
        metric
        for pattern in figure.series
        for name, metric in facts.metrics.items()
        if name == pattern or (fnmatchcase(name, pattern) and metric.role != "bookkeeping")
    )
    # A lone loss or score is worth its dot. A lone learning rate is not, and the report lists it instead.
    return [metric for metric in dict.fromkeys(matches) if len(metric.finite) > (metric.direction is None)]


def _varies(metric: Metric) -> bool:
    if metric.role != "measure" or len(metric.finite) < 2:
        return False
    return bool(metric.is_result and metric.direction) or bool((metric.finite.values != metric.finite.values[0]).any())


def _families(metrics: Sequence[Metric]) -> dict[str, list[Metric]]:
    """By folder and direction (`rewards/*`), else by known word (`f1`), else by name less its number or `_max`."""
    families = defaultdict(list)
    for metric in metrics:
        folder, slash, _ = metric.series.metric.partition("/")
        kind = metric.kind and (metric.direction or metric.is_loss) and re.sub(r"^rouge.*", "rouge", metric.kind)
        stem = re.sub(r"(_?\d+|_(mean|min|max|std))$", "", words(metric.series.metric)) or metric.series.metric
        families[(folder, str(metric.direction)) if slash else ("", kind or stem)].append(metric)
    titled: dict[str, list[Metric]] = {}
    for (_, kind), members in families.items():
        title = _shared_pattern([metric.series.metric for metric in members]) or str(kind)
        titled.setdefault(title, []).extend(sorted(members, key=lambda metric: metric.series.prefix or ""))
    return titled


def _shared_pattern(names: list[str]) -> str:
    """Such as `rewards/*/mean`: the words that all the names begin and end with."""
    if len(set(names)) == 1:
        return names[0]
    parts = [re.split(r"([_/-])", name) for name in names]
    head = _common_start(parts)
    tail = _common_start([own[len(head) :][::-1] for own in parts])
    return "".join([*head, "*", *reversed(tail)]) if head or tail else ""


def _common_start(lists: list[list[str]]) -> list[str]:
    return [column[0] for column in takewhile(lambda column: len(set(column)) == 1, zip(*lists, strict=False))]


def _interest(members: list[Metric], facts: Facts) -> tuple[bool, ...]:
    return (
        not any(metric in facts.main for metric in members),
        not any(metric.direction for metric in members),
        not any(metric.series.prefix for metric in members),
    )


def _panels(name: str, figure: Figure, members: list[Metric]) -> list[Panel]:
    groups: list[list[Metric]] = []
    members = [] if figure.hide else members[: _MAX_PANELS * len(SERIES)]
    ranges = {metric: _usual_range(metric) for metric in members}
    for metric in members:
        alike = (group for group in groups if len(group) < len(SERIES) and bool(group[0].unit) == bool(metric.unit))
        home = next((group for group in alike if _readable([ranges[one] for one in (*group, metric)])), None)
        if home is None:
            groups.append(home := [])
        home.append(metric)
    title = figure.title or name
    panels = []
    for group in groups[:_MAX_PANELS]:
        # A family's title only repeats what the names say, and a configured one makes their ends needless.
        names = listing([_short_name(metric) if figure.series else metric.name for metric in group], 2)
        own_title = title if len(groups) == 1 else f"{title}: {names}" if figure.series else names
        colours = [members.index(one) if len(members) <= len(SERIES) else group.index(one) for one in group]
        panels.append(Panel(name, own_title, figure, group, colours))
    return panels


def _short_name(metric: Metric) -> str:
    return _PLAIN_NAMES.get(metric.name) or metric.name.removeprefix("eval_").removesuffix("_loss")


def _usual_range(metric: Metric) -> tuple[float, float]:
    values = metric.finite.values
    low, high = np.quantile(values[:: 1 + len(values) // 10_000], [0.02, 0.98]) * metric.factor
    return float(low), float(high)


def _readable(ranges: list[tuple[float, float]]) -> bool:
    """No curve is flattened, unless it lies within the range of another of its own order of magnitude."""
    height = max(high for _, high in ranges) - min(low for low, _ in ranges)
    for own, (low, high) in enumerate(ranges):
        overlaps = (
            low <= other_high + 0.1 * height and high >= other_low - 0.1 * height
            and max(abs(other_low), abs(other_high)) <= 20 * max(abs(low), abs(high))
            for other, (other_low, other_high) in enumerate(ranges)
            if other != own
        )  # fmt: skip
        if high - low < _FLATTENED * height and not any(overlaps):
            return False
    return True
