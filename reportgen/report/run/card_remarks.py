"""Writes the sentences that keep a card's section from being misread beside the rest of the card."""

from collections.abc import Sequence

from reportgen.analysis.facts import Facts
from reportgen.run import VALUE_ROUNDING
from reportgen.sources.formats.trainer_table import key_of, numbers_of


def card_remarks(facts: Facts, stated: Sequence[tuple[str, str]]) -> str:
    """Say why the results in the Trainer's own text higher up the card differ from ours, if they do."""
    theirs = numbers_of((key_of(name), value) for name, value in stated)
    shared = [
        (score.metric, score.value, theirs[score.metric.name.lower()])
        for score in facts.result.scores
        if score.metric.name.lower() in theirs
    ]
    if all(_are_equal(own, other) for _, own, other in shared):
        return ""
    opening = "The results higher up this card differ from these because they are"
    for step in reversed(shared[0][0].series.steps.tolist()):
        if all(_are_equal(metric.series.at(step), other) for metric, _, other in shared):
            return f"{opening} of the weights at {facts.run.at(step)}."
    return f"{opening} of an evaluation that this log does not have, perhaps of other data or weights."


def _are_equal(logged: float | None, stated: float) -> bool:
    return logged is not None and abs(logged - stated) <= 1.01 * VALUE_ROUNDING  # The margin is for float errors.
