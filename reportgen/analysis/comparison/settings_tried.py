"""Finds the settings that a sweep varied, and where among their values the best result lies."""

from collections.abc import Sequence
from dataclasses import replace

from reportgen.analysis.comparison.ranking import Group, Section
from reportgen.analysis.comparison.seeds import (
    shared_setting,
)
from reportgen.run import Setting

_FEWEST_VALUES_OF_A_RANGE = 3  # Of two values, the better is always at an edge.


def drop_groups_with_unknown_settings(section: Section) -> Section:
    """Return the section without the groups whose settings are unknown, as those of a run that died early are.

    A group for which only some settings are known stays if it has a score and has not failed.
    """
    known_counts = [_count_known_settings(group, section.differing) for group in section.groups]
    most_known = max(known_counts)
    kept = []
    for group, known in zip(section.groups, known_counts, strict=True):
        has_succeeded = bool(group.scores) and not group.has_failed
        if known == most_known or (known > 0 and has_succeeded):
            kept.append(group)
    return replace(section, groups=kept)


def _count_known_settings(group: Group, names: Sequence[str]) -> int:
    values = [shared_setting(group.runs, name) for name in names]
    return len(values) - values.count(None)


def settings_tried(section: Section) -> dict[str, list[Setting]]:
    """Return each group's value of every setting that was varied, and is known for all groups.

    The setting with the most values comes first, and in a tie the learning rate does. A setting that only follows
    another, as lora_alpha follows the rank, is left out.
    """
    tried: dict[str, list[Setting]] = {}
    for name in section.differing:
        values = _value_of_each_group(section.groups, name)
        if values is None or len(set(values)) < 2:
            continue
        if not any(_follows(values, earlier) for earlier in tried.values()):
            tried[name] = values

    def precedence(name: str) -> tuple[int, bool]:
        return -len(set(tried[name])), "learning" not in name

    return {name: tried[name] for name in sorted(tried, key=precedence)}


def _value_of_each_group(groups: Sequence[Group], name: str) -> list[Setting] | None:
    """Return each group's value of a setting, or None if any group has no single value."""
    values = []
    for group in groups:
        value = shared_setting(group.runs, name)
        if value is None:
            return None
        values.append(value)
    return values


def _follows(values: list[Setting], other_values: list[Setting]) -> bool:
    """Return whether two settings always change together, as in [16, 16, 32] and [8, 8, 16]."""
    combinations = len(set(zip(values, other_values, strict=True)))
    if combinations < len(values):
        return combinations == len(set(values)) == len(set(other_values))

    # In a random search all values differ, so only a fixed ratio shows a link.
    numbers = as_numbers(values)
    other_numbers = as_numbers(other_values)
    if not numbers or not other_numbers or 0 in other_numbers:
        return False
    ratios = {number / other for number, other in zip(numbers, other_numbers, strict=True)}
    return len(ratios) == 1


def as_numbers(values: Sequence[Setting]) -> list[float] | None:
    """Return the values of a setting as numbers, or None if any is a word or a switch."""
    numbers = []
    for value in values:
        if isinstance(value, bool) or not isinstance(value, int | float):
            return None
        numbers.append(float(value))
    return numbers


def best_at_an_edge(section: Section) -> dict[str, str]:
    """Return "lowest" or "highest" for each setting whose best value is an end of the range that was tried.

    There is none while a group is unfinished, because that group might have been the best.
    """
    if any(group.is_unfinished for group in section.groups):
        return {}
    section = drop_groups_with_unknown_settings(section)
    edges = {}
    for name, values in settings_tried(section).items():
        numbers = as_numbers(values)
        if not numbers or len(set(numbers)) < _FEWEST_VALUES_OF_A_RANGE:
            continue
        best = set()
        for number, group in zip(numbers, section.groups, strict=True):
            if group.rank == 1:
                best.add(number)
        if best == {max(numbers)}:
            edges[name] = "highest"
        elif best == {min(numbers)} and min(numbers) > 0:  # Nothing lies below a weight decay of 0.
            edges[name] = "lowest"
    return edges
