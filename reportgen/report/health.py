"""Chooses the one word that sums up a run on its page, on the card, in the index and in the terminal."""

from collections.abc import Iterable
from typing import NamedTuple


class Health(NamedTuple):
    id: str
    """Names the colour in the style sheet."""
    word: str


HEALTHY = Health("healthy", "Healthy")
HEALTHY_WITH_WARNINGS = Health("warnings", "Healthy with warnings")
UNCLEAR = Health("unclear", "Unclear")
HAS_ERRORS = Health("errors", "Has errors")
FAULTY = Health("faulty", "Faulty")

BEST_TO_WORST = (HEALTHY, HEALTHY_WITH_WARNINGS, UNCLEAR, HAS_ERRORS, FAULTY)


def health_of(overall: str, severities: Iterable[str]) -> Health:
    """Return a run's health from the `overall` of its assessment and the severities of its findings.

    `overall` is only about the weights. They can be sound while the run has an error, such as a missed minimum score.
    """
    found = set(severities)
    if overall == "faulty":
        return FAULTY
    if "error" in found:
        return HAS_ERRORS
    if overall == "unclear":
        return UNCLEAR
    if "warning" in found:
        return HEALTHY_WITH_WARNINGS
    return HEALTHY
