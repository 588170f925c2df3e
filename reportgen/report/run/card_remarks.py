"""Writes the sentences that keep a card's section from being misread beside the rest of the card."""

from collections.abc import Sequence

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.eval_sets import eval_set_of
from reportgen.run import VALUE_ROUNDING
from reportgen.sources.formats.trainer_table import key_of, numbers_of
from reportgen.wording import sentences


def card_remarks(facts: Facts, split: str | None, stated: Sequence[tuple[str, str]]) -> str:
    """Return the remarks. `stated` has the results in the Trainer's own text higher up the card."""
    return sentences(_on_the_split(facts, split), _on_the_stated_results(facts, stated))


def is_test_in_name_only(facts: Facts, split: str | None) -> bool:
    """Return whether the user calls the split a test set, although it is the one that was evaluated during training."""
    is_called_test = split is not None and eval_set_of(split).split == "test"
    return is_called_test and not facts.result.doubt and not facts.was_tested


def _on_the_split(facts: Facts, split: str | None) -> str:
    if not is_test_in_name_only(facts, split):
        return ""
    if facts.result.weights.is_best:
        return f"The {split} split was evaluated during training and chose the checkpoint, which flatters its scores."
    return f"The {split} split was evaluated during training, but did not choose the checkpoint."


def _on_the_stated_results(facts: Facts, stated: Sequence[tuple[str, str]]) -> str:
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
