"""Puts into words how far a result can be trusted."""

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.labels import in_words
from reportgen.analysis.predictions.scoring import interval_of_a_match
from reportgen.analysis.result.result import Score
from reportgen.analysis.result.support import Interval, examples_of, interval_of
from reportgen.wording import count, rough, sentences


def basis_in_words(facts: Facts) -> str:
    """Say on how many examples the headline was measured and how sure it is, or return "" if nothing shows that."""
    support, main = facts.support, facts.result.main
    parts = []
    if support.examples:
        parts.append(
            f"on {count(support.examples, 'example')}" + ", which also chose the checkpoint" * support.chose_the_weights
        )
    elif support.chose_the_weights:
        parts.append("on the set that also chose the checkpoint")
    if main and support.interval:
        parts.append(_interval(main, support.interval))
    return "; ".join(parts)


def label_of_a_test(test: Score) -> str:
    """Return what to call a score on a test set, such as `Test WER`."""
    return f"Test {in_words(test.metric.bare_name) or test.metric.bare_name}"


def held_out_basis(test: Score, facts: Facts) -> str:
    """Say the same of the score on a test set. Saved predictions that reproduce it can give it an interval."""
    examples, predictions = examples_of(test.metric, facts.run), facts.predictions
    interval = interval_of(test, examples)
    if predictions and facts.match and facts.match.metric.name == test.metric.name:
        examples, interval = predictions.examples, interval_of_a_match(facts.match, predictions) or interval
    basis = f"on {count(examples, 'test example')}" if examples else "on the test set"
    return f"{basis}; {_interval(test, interval)}" if interval else basis


def gain_in_words(before: Score, main: Score) -> str:
    """Say how far training moved the headline."""
    metric = main.metric
    change = metric.sign * (before.value - main.value)
    if not change:
        return "training did not change it"
    amount = metric.show_change(change)
    if metric.direction is None:
        return f"training changed it by {amount}"
    return f"training {'gained' if change > 0 else 'lost'} {amount}"


def support_in_words(facts: Facts) -> str:
    """Return all of that as sentences, for the formats that have no tiles."""
    support, main = facts.support, facts.result.main
    if main is None:
        return ""
    basis, before, test = basis_in_words(facts), support.main_before, support.main_test
    return sentences(
        basis and f"{main.metric.label} was measured {basis}.",
        f"Before training it was {before}." if before else "",
        f"The test score is {test}, {held_out_basis(test, facts)}." if test else "",
    )


def _interval(score: Score, interval: Interval) -> str:
    low, high = map(score.metric.show if score.metric.in_percent else rough, interval)
    return f"95% interval {low} to {high}"
