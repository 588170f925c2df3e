"""Finds the settings that a sweep varied, and where among their values the best result lies."""

from collections.abc import Sequence
from dataclasses import replace

from reportgen.analysis.comparison.ranking import Group, Section
from reportgen.analysis.comparison.seeds import shared_setting
from reportgen.run import Setting

_VALUES_OF_A_RANGE = 3  # Of two values, the better is always at an edge.


def placed(section: Section) -> Section:
    """Return the section without the groups whose settings are unknown, as those of a run that died early are."""

    def known(group: Group) -> int:
        return sum(shared_setting(group.runs, name) is not None for name in section.differing)

    most = max(map(known, section.groups))
    groups = [one for one in section.groups if known(one) == most or (one.scores and not one.has_failed and known(one))]
    return replace(section, groups=groups)


def settings_tried(section: Section) -> dict[str, list[Setting]]:
    """Return each group's value of every setting that was varied, with the one that has the most values first.

    A setting that only follows another, as lora_alpha follows the rank, is left out.
    """
    tried: dict[str, list[Setting]] = {}
    for name in section.differing:
        values = [value for group in section.groups if (value := shared_setting(group.runs, name)) is not None]
        if (
            len(values) == len(section.groups)
            and len(set(values)) > 1
            and not any(_follows(values, other) for other in tried.values())
        ):
            tried[name] = values
    return dict(sorted(tried.items(), key=lambda one: (-len(set(one[1])), "learning" not in one[0])))


def as_numbers(values: Sequence[Setting]) -> list[float] | None:
    """Return the values of a setting as numbers, or None if any is a word or a switch."""
    numbers = [float(value) for value in values if isinstance(value, int | float) and not isinstance(value, bool)]
    return numbers if len(numbers) == len(values) else None


def best_at_an_edge(section: Section) -> dict[str, str]:
    """Return "lowest" or "highest" for each setting whose best value is an end of the range that was tried."""
    edges, section = {}, placed(section)
    for name, values in settings_tried(section).items():
        if (numbers := as_numbers(values)) and len(set(numbers)) >= _VALUES_OF_A_RANGE:
            best = {number for number, group in zip(numbers, section.groups, strict=True) if group.rank == 1}
            if best == {max(numbers)}:
                edges[name] = "highest"
            elif best == {min(numbers)} and min(numbers) > 0:  # Nothing lies below a weight decay of 0.
                edges[name] = "lowest"
    return edges


def _follows(values: list[Setting], other: list[Setting]) -> bool:
    pairs = len(set(zip(values, other, strict=True)))
    if pairs == len(values):  # In a random search all values differ, so only a fixed ratio shows a link.
        own, theirs = as_numbers(values) or [], as_numbers(other) or []
        return bool(own and theirs and all(theirs)) and len({a / b for a, b in zip(own, theirs, strict=True)}) == 1
    return pairs == len(set(values)) == len(set(other))
