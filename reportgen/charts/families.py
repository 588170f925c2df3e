"""Gathers the series that no configured figure names into families, and gives each family a title."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile

from reportgen.analysis.metrics.eval_sets import VALIDATION
from reportgen.analysis.metrics.labels import Label, in_words
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.metrics.names import words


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
