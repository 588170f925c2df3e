"""Puts into words how far a result can be trusted."""

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.labels import in_words
from reportgen.analysis.predictions.scoring import interval_of_a_match
from reportgen.analysis.result.score import Score
from reportgen.analysis.result.support import interval_of
from reportgen.wording import count, rough, sentences


def basis_in_words(score: Score, facts: Facts) -> str:
    """Say on how many examples a score was measured and how sure it is, or return "" if nothing shows that."""
    examples, predictions = score.data.examples, facts.predictions
    interval = interval_of(score)
    if predictions and facts.match and (facts.match.metric.name, facts.match.value) == (score.metric.name, score.value):
        examples, interval = predictions.examples, interval_of_a_match(facts.match, predictions) or interval
    parts = [count(examples, "example")] if examples else []
    if interval:
        low, high = map(score.metric.show if score.metric.in_percent else rough, interval)
        parts.append(f"95% interval {low} to {high}")
    return "; ".join(parts)


def label_of_a_test(test: Score) -> str:
    """Return what to call a score on a test set, such as `Test WER` or `Test F1 (clean)`."""
    label = f"Test {in_words(test.metric.bare_name) or test.metric.bare_name}"
    return f"{label} ({test.data.name})" if test.data.name else label


def support_in_words(facts: Facts) -> str:
    """Return all of that as sentences, for the formats that have no tiles."""
    support, main = facts.support, facts.result.main
    if main is None:
        return ""
    basis, before, test = basis_in_words(main, facts), support.main_before, support.main_test
    return sentences(
        basis and f"{main.metric.label} was measured on {basis}.",
        on_flattery(facts),
        f"Before training it was {before}." if before else "",
        f"{label_of_a_test(test)} is {test}, on {basis_in_words(test, facts) or 'the test set'}." if test else "",
    )


def on_flattery(facts: Facts) -> str:
    return "The validation score chose the checkpoint, and so flatters it." if facts.support.chose_the_weights else ""
