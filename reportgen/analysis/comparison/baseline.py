"""Finds the run or group that the user named as the baseline."""

import re
from collections.abc import Collection
from dataclasses import replace
from difflib import get_close_matches
from typing import NamedTuple

from reportgen.analysis.comparison.ranking import Section, score_of


class Trouble(NamedTuple):
    """Why the comparison has no baseline."""

    sentence: str
    is_a_mistake: bool
    """Whether the name is wrong, as opposed to the run being broken."""


def with_baseline(
    sections: list[Section], wanted: str, unread: Collection[str]
) -> tuple[list[Section], Trouble | None]:
    """Mark the baseline in its section. The user may name a group, a run or a run's path."""
    known: dict[str, tuple[Section, str, float | None]] = {}
    for section in sections:
        known |= {group.short_name: (section, group.name, group.mean) for group in reversed(section.groups)}
        known |= {
            run.name: (section, run.name, score_of(run, section.main, by_best=section.by_best)) for run in section.runs
        }
        known |= {group.name: (section, group.name, group.mean) for group in section.groups}
    last_part = re.split(r"[\\/]", wanted.rstrip("\\/"))[-1]
    spellings = (wanted, last_part, last_part.rpartition(".")[0])
    found = next((known[name] for name in spellings if name in known), None)
    if found is None and (not known or any(name in unread for name in spellings)):
        return sections, Trouble(f"The baseline {last_part!r} could not be read, so no difference is shown.", False)
    if found is None:
        close = get_close_matches(wanted, known, n=1) or list(known)[:1]
        return sections, Trouble(
            f"The baseline {last_part!r} is no run or group of this build; name one such as {close[0]!r}.", True
        )
    home, name, score = found
    if score is None:
        return sections, Trouble(
            f"The baseline {name!r} has no result to compare with, so no difference is shown.", False
        )
    return [replace(section, baseline=(name, score)) if section is home else section for section in sections], None
