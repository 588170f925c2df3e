"""Decides which series share a figure, and which of those share a panel.

The config names the series of some figures. The other series are grouped into families of related names, such as
`eval_rouge1` and `eval_rougeL`, and each family gets a figure. Within a figure, series share a panel as long as each
of them stays readable on a common axis.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.eval_sets import VALIDATION
from reportgen.analysis.metrics.labels import Label, in_words
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.metrics.names import known_words, words
from reportgen.charts.axes import log_axis_if_falling, share_of, switch_to_log_if_flat, value_axis
from reportgen.charts.chart import SERIES
from reportgen.config.schema import Config, FigureSettings, TrainingKind

_MOST_PANELS = 6  # For a figure and its continuations together.
_MOST_STACKED_PANELS = 3  # A figure with more would be too tall, so it is continued in another.
_MOST_CURVES = len(SERIES)  # Each curve of a figure needs a colour of its own.

# A curve that takes less of the panel's height than this cannot be read by itself.
_MIN_READABLE_SHARE = 0.15
# Such a flat curve may still share the panel if it runs within this share of the height of another curve.
_NEAR_SHARE = 0.1
# The values of that other curve may be at most this many times those of the flat one.
_MAX_MAGNITUDE_RATIO = 20

# The headline gets a panel of its own rather than be flat, if it varies by more than this share of its size.
_NOTABLE_HEADLINE_CHANGE = 0.05
_MIN_HEADLINE_SHARE = 0.12  # Of the height, margins included. A headline with less is flat.

# A series with one of these words in its name is a share or a ratio, and not a count or a length.
_RATIO_WORDS = {"ratio", "frac", "fraction", "share"}
# The titles of the families that TRL logs in reinforcement learning, by their key.
_TITLES = {
    ("rewards", "max"): "Reward by function",
    ("rewards", "std"): "Standard deviation by reward function",
    ("completions", "length"): "Completion length",
    ("completions", "terminated_length"): "Length of untruncated completions",
}

_UNITS_BY_TITLE = {
    "Reward by function": "reward",
    "Standard deviation by reward function": "standard deviation",
    "Completion length": "tokens",
    "Length of untruncated completions": "tokens",
}

_PanelMetrics = list[Metric]


@dataclass(frozen=True)
class Plan:
    """The series of one figure, by panel."""

    id: str
    title: str
    figure: FigureSettings
    panels: list[_PanelMetrics]

    @property
    def metrics(self) -> list[Metric]:
        """Return the series of all panels, from the top panel down."""
        metrics = []
        for panel in self.panels:
            metrics.extend(panel)
        return metrics


class _Range(NamedTuple):
    low: float
    high: float

    @property
    def magnitude(self) -> float:
        return max(abs(self.low), abs(self.high))


def lay_out(facts: Facts, config: Config) -> list[Plan]:
    """Plan the figures that the config names, and one for each family of other series.

    The figures in `figure_order` come first. Of the others, those of an outcome, such as a loss or a score, come
    before those of a setting, such as the learning rate.
    """
    settings = dict(config.figures)
    members = {}
    claimed = set()
    for name, figure in config.figures.items():
        members[name] = configured_metrics(facts, figure)
        claimed.update(members[name])

    unclaimed = [metric for metric in facts.metrics.values() if metric not in claimed]
    families = _group_into_families([metric for metric in unclaimed if _deserves_figure(metric)], facts.kind)
    titles = sorted(families, key=lambda title: _family_priority(families[title], facts))
    for title in titles[: config.max_other_figures]:
        name = f"{title} "  # The space keeps it apart from a configured figure with that id.
        unit = config.figure_defaults.unit or _UNITS_BY_TITLE.get(title)
        settings[name] = config.figure_defaults.model_copy(update={"title": title, "unit": unit})
        members[name] = families[title]

    plans = []
    for name in sorted(members, key=lambda name: _figure_priority(name, members[name], config)):
        plans += _plan_figure(name, settings[name], members[name], facts.main)
    return plans


def shared_measure(metrics: Sequence[Metric]) -> str | None:
    """Return in words what all these metrics measure, or None if that is not one thing."""
    bare_names = {metric.bare_name for metric in metrics}
    families = {metric.family for metric in metrics}
    for names in (bare_names, families):
        if len(names) != 1:
            continue
        name = names.pop()
        if name:
            return in_words(name) or name
    return None


def is_reward_function(metric: Metric) -> bool:
    """Return whether a series is the mean of one of the functions whose sum is the reward, as TRL logs them."""
    return metric.bare_name.startswith("rewards/") and metric.direction == "max" and metric.topic is None


# Which series are drawn, and in which order


def configured_metrics(facts: Facts, figure: FigureSettings) -> list[Metric]:
    """Return the series that a figure's patterns match, each once and in the order of the patterns."""
    matches = []
    for pattern in figure.series:
        for metric in facts.metrics.values():
            if _matches(metric, pattern):
                matches.append(metric)
    return [metric for metric in dict.fromkeys(matches) if _has_enough_points(metric)]


def _matches(metric: Metric, pattern: str) -> bool:
    """Return whether a glob matches a series. A bookkeeping series, such as a run time, needs its exact name."""
    if metric.name == pattern:
        return True
    if metric.role == "bookkeeping":
        return False
    names = (metric.name, metric.usual_name, known_words(metric.usual_name))
    return any(fnmatchcase(name, pattern) for name in names)


def _has_enough_points(metric: Metric) -> bool:
    if len(metric.finite) == 1:
        # A lone loss or score is worth its dot. A lone learning rate is not, and the report lists it instead.
        return metric.direction is not None
    return len(metric.finite) > 1


def _deserves_figure(metric: Metric) -> bool:
    """Return whether to draw a series that the config does not name. A constant one is drawn only if it is a score."""
    if not metric.deserves_a_curve or len(metric.finite) <= 1:
        return False
    if metric.eval_set and metric.direction:
        return True
    return bool(np.ptp(metric.finite.values))


def _family_priority(members: list[Metric], facts: Facts) -> tuple[bool, bool, bool]:
    """Return a sort key that puts first the headline's family, then those with a direction, then evaluations."""
    has_headline = any(metric in facts.main for metric in members)
    has_direction = any(metric.direction for metric in members)
    has_evaluation = any(metric.eval_set for metric in members)
    return not has_headline, not has_direction, not has_evaluation


def _figure_priority(name: str, members: list[Metric], config: Config) -> tuple[int, bool]:
    """Return a sort key that follows `figure_order`, and then puts outcomes before settings."""
    if name in config.figure_order:
        position = config.figure_order.index(name)
    else:
        position = len(config.figure_order)
    shows_outcome = any(metric.eval_set or metric.is_loss or metric.direction for metric in members)
    return position, not shows_outcome


# Families and their titles


def _group_into_families(metrics: Sequence[Metric], kind: TrainingKind) -> dict[str, list[Metric]]:
    """Return the members of each family, by its title. Families that get the same title are joined."""
    by_key = defaultdict(list)
    for metric in metrics:
        by_key[_family_key(metric)].append(metric)

    by_title: dict[str, list[Metric]] = defaultdict(list)
    for key, members in by_key.items():
        title = _family_title(members, key, kind)
        by_title[title] += sorted(members, key=_training_first)
    return by_title


def _family_key(metric: Metric) -> tuple[str, str]:
    """Return a key that the series of one family share. The first of these rules that applies gives it:

    - A name with a slash, such as `rewards/chosen`, goes by its folder and its direction. TRL's lengths of
      completions, and the standard deviations of its reward functions, are families of their own.
    - A known score or loss goes by its known word, such as `f1` in `macro_f1`. All kinds of ROUGE go together.
    - Any other name goes by its stem, without a number or a statistic at its end: `length_max` gives `length`.
    """
    folder, slash, rest = metric.bare_name.partition("/")
    if slash:
        quantity = re.sub(r"^(mean|min|max)_", "", rest.rpartition("/")[2])
        if (folder, quantity) in _TITLES and metric.direction is None:
            return folder, quantity
        return folder, str(metric.direction)
    if metric.family and (metric.direction or metric.is_loss):
        return "", re.sub(r"^rouge.*", "rouge", metric.family)
    stem = re.sub(r"(_?\d+|_(mean|min|max|std))$", "", words(metric.bare_name))
    return "", stem or metric.bare_name


def _training_first(metric: Metric) -> tuple[bool, tuple[int, str]]:
    """Return a sort key that puts the series of training first, and then the eval sets in their order."""
    is_evaluation = metric.eval_set is not None
    eval_set = metric.eval_set or VALIDATION
    return is_evaluation, eval_set.order


def _family_title(members: Sequence[Metric], key: tuple[str, str], kind: TrainingKind) -> str:
    """Return a title in words. Only a single series may keep the name under which it was logged."""
    if len(members) == 1 and members[0].label != members[0].name:
        return members[0].label
    if kind == "reinforcement" and key in _TITLES:
        return _TITLES[key]

    folder, stem = key
    names = list(dict.fromkeys(metric.bare_name for metric in members))
    if len(members) == 1:
        return members[0].label
    if len(names) == 1 and in_words(names[0]) is None:
        return names[0]

    phrases = [in_words(name) or "" for name in names]
    if len(phrases) == 1:
        title = phrases[0]
    elif not all(phrases):
        title = _shared_words(names) or folder or stem
    elif folder:
        shared_words = _common_start([phrase.split() for phrase in phrases])
        title = " ".join(shared_words).removesuffix(" of") or folder
    else:
        title = in_words(stem) or stem
    return Label.of_words(title).title


def _shared_words(names: list[str]) -> str:
    """Return the words that all names begin and end with: `clip ratio` for `clip_ratio/low` and `clip_ratio/high`."""
    split_names = [re.split(r"[_/ -]+", name) for name in names]
    head = _common_start(split_names)
    reversed_rests = [parts[len(head) :][::-1] for parts in split_names]
    tail = _common_start(reversed_rests)[::-1]
    return " ".join(in_words(word) or word for word in (*head, *tail) if word)


def _common_start(lists: list[list[str]]) -> list[str]:
    """Return the items with which all lists begin."""
    common = []
    for items in zip(*lists, strict=False):
        if len(set(items)) > 1:
            break
        common.append(items[0])
    return common


# Panels


def _plan_figure(name: str, figure: FigureSettings, members: list[Metric], headline: list[Metric]) -> list[Plan]:
    """Return the plan of one figure, or of several if one would be too tall or have more curves than colours."""
    if figure.hide:
        return []
    most_members = _MOST_PANELS * _MOST_CURVES
    late_headline = [metric for metric in members[most_members:] if metric in headline]
    panels = _split_into_panels([*late_headline, *members][:most_members], headline)
    if len(panels) > _MOST_STACKED_PANELS:
        # The headline must not end up in a continuation, or be left out.
        panels.sort(key=lambda panel: not any(metric in headline for metric in panel))

    stacks: list[list[_PanelMetrics]] = []
    for panel in panels[:_MOST_PANELS]:
        if stacks and _fits_in_stack(panel, stacks[-1]):
            stacks[-1].append(panel)
        else:
            stacks.append([panel])

    plans: list[Plan] = []
    for stack in stacks:
        title = figure.title or name
        if plans:
            title += ", continued"
        plans.append(Plan(name, title, figure, stack))
    return plans


def _fits_in_stack(panel: _PanelMetrics, stack: list[_PanelMetrics]) -> bool:
    curves_so_far = sum(map(len, stack))
    return len(stack) < _MOST_STACKED_PANELS and curves_so_far + len(panel) <= _MOST_CURVES


def _split_into_panels(members: list[Metric], headline: list[Metric]) -> list[_PanelMetrics]:
    """Put each series into the first panel that it can share, or else into a new one."""
    ranges = {metric: _usual_range(metric) for metric in members}
    panels: list[_PanelMetrics] = []
    for metric in members:
        for panel in panels:
            if _fits_in_panel(metric, panel, ranges) and not _flattens_headline([*panel, metric], headline):
                panel.append(metric)
                break
        else:
            panels.append([metric])
    return panels


def _usual_range(metric: Metric) -> _Range:
    """Return the range of a series in the unit shown, without its rare extremes."""
    values = metric.finite.values
    sample = values[:: 1 + len(values) // 10_000]
    low, high = np.quantile(sample, [0.02, 0.98]) * metric.factor
    return _Range(float(low), float(high))


def _fits_in_panel(metric: Metric, panel: _PanelMetrics, ranges: dict[Metric, _Range]) -> bool:
    if len(panel) >= _MOST_CURVES or panel[0].in_percent != metric.in_percent:
        return False
    if _is_ratio(panel[0]) != _is_ratio(metric):
        return False
    return _are_all_readable([ranges[member] for member in (*panel, metric)])


def _is_ratio(metric: Metric) -> bool:
    return not _RATIO_WORDS.isdisjoint(words(metric.bare_name).split("_"))


def _flattens_headline(panel: _PanelMetrics, headline: list[Metric]) -> bool:
    """Return whether the other curves would hide a notable change of the headline, even on the axis that suits them."""
    if not headline or headline[0] not in panel:
        return False
    series = headline[0].finite
    trained = series.values[series.steps > 0] * headline[0].factor
    if not len(trained) or np.ptp(trained) <= _NOTABLE_HEADLINE_CHANGE * np.abs(trained).max():
        return False

    curves = [metric.finite.values * metric.factor for metric in panel]
    axis = log_axis_if_falling("", curves) or value_axis("", curves, "auto", trained.tolist())
    axis = switch_to_log_if_flat(axis, curves, trained)
    return share_of(axis, trained.max()) - share_of(axis, trained.min()) < _MIN_HEADLINE_SHARE


def _are_all_readable(ranges: list[_Range]) -> bool:
    """Return whether curves with these ranges can all be read on one axis."""
    height = max(high for _, high in ranges) - min(low for low, _ in ranges)
    for index, curve in enumerate(ranges):
        is_flat = curve.high - curve.low < _MIN_READABLE_SHARE * height
        others = ranges[:index] + ranges[index + 1 :]
        if is_flat and not any(_runs_along(curve, other, height) for other in others):
            return False
    return True


def _runs_along(flat: _Range, other: _Range, height: float) -> bool:
    """Return whether a flat curve is near another of a similar size, as a validation loss is near the training loss."""
    reach = _NEAR_SHARE * height
    is_near = flat.low <= other.high + reach and flat.high >= other.low - reach
    return is_near and other.magnitude <= _MAX_MAGNITUDE_RATIO * flat.magnitude
