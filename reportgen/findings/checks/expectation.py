"""Checks the result against the bounds in the `expect` section of the config, such as `eval_wer: {max: 0.1}`."""

from reportgen.analysis.facts import Facts
from reportgen.analysis.result.score import Score, why_not_publishable
from reportgen.config.schema import Bounds, Thresholds
from reportgen.findings.check import Check, Finding, Outcome
from reportgen.wording import sentences


@Check("expectation", "Required score missed", incidental=True)
def _expectation(facts: Facts, _: Thresholds) -> Outcome:
    if not facts.expected:
        return "not-applicable"
    missed_names = []
    misses = []
    for name, bounds in facts.expected.items():
        miss = _describe_miss(facts, name, bounds)
        if miss:
            missed_names.append(name)
            misses.append(miss)
    if not misses:
        return "passed"

    # A figure marks the first miss.
    series = None
    steps: tuple[int, ...] = ()
    score = facts.score_named(missed_names[0])
    if score:
        series = score.metric.name
        if score.step is not None:
            steps = (score.step,)
    return Finding(
        severity="error",
        title=misses[0],
        mark="misses the requirement",
        evidence=sentences(*(f"{miss}." for miss in misses[1:])),
        hint="The bounds under `expect` in the config are in the unit that the metric was logged in.",
        series=series,
        steps=steps,
        spoils="nothing",  # A bound is the user's wish, and says nothing about how the training went.
    )


def _describe_miss(facts: Facts, name: str, bounds: Bounds) -> str:
    """Return why a score is not known to be within its bounds, without a full stop, or an empty text if it is."""
    score = facts.score_named(name)
    if score is None:
        for metric in facts.metrics.values():
            if name in (metric.name, metric.usual_name):
                return f"The required metric {name} has no value at {facts.run.at(facts.result.weights.step)}"
        return f"The required metric {name} was not logged"

    # If the run may have left either of two sets of weights, both have to meet the bounds.
    for candidate in score.possibilities():
        doubt = why_not_publishable(candidate)
        if doubt:
            return f"The required metric {name} cannot be checked, because {doubt.message}"
        place = f" at {facts.run.at(candidate.step)}" if score.otherwise else ""
        if bounds.max is not None and candidate.value > bounds.max:
            value, bound = _show_with_bound(candidate, bounds.max)
            return f"{score.metric.label} is {value}{place}, above the allowed maximum of {bound}"
        if bounds.min is not None and candidate.value < bounds.min:
            value, bound = _show_with_bound(candidate, bounds.min)
            return f"{score.metric.label} is {value}{place}, below the required minimum of {bound}"
    return ""


def _show_with_bound(score: Score, bound: float) -> tuple[str, str]:
    """Write a score and its bound as the report shows that metric, or as logged if rounding would hide the miss."""
    if score.metric.show(bound) == str(score):
        return f"{score.value:.10g}", f"{bound:.10g}"
    return str(score), score.metric.show(bound)
