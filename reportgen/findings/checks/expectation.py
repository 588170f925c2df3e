"""Checks the result against the bounds in the `expect` section of the config, such as `eval_wer: {max: 0.1}`."""

from reportgen.analysis.facts import Facts
from reportgen.analysis.result.score import why_not_publishable
from reportgen.config.schema import Bounds, Thresholds
from reportgen.findings.check import Check, Finding, Outcome
from reportgen.wording import listing


@Check("expectation", "The config's expectations", incidental=True, question="learned")
def _expectation(facts: Facts, _: Thresholds) -> Outcome:
    if not facts.expected:
        return "not-applicable"
    missed_names = []
    reasons = []
    for name, bounds in facts.expected.items():
        reason = _describe_miss(facts, name, bounds)
        if reason:
            missed_names.append(name)
            reasons.append(reason)
    if not missed_names:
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
        title=f"It misses what the config expects of {listing(missed_names)}",
        mark="misses its bar",
        evidence=" ".join(reasons),
        advice="Bounds are in the unit that the metric was logged in.",
        series=series,
        steps=steps,
    )


def _describe_miss(facts: Facts, name: str, bounds: Bounds) -> str:
    """Return why a score is not known to be within its bounds, or an empty text if it is."""
    score = facts.score_named(name)
    if score is None:
        for metric in facts.metrics.values():
            if name in (metric.name, metric.usual_name):
                weights_step = facts.run.at(facts.result.weights.step)
                return f"{name} has no value for the weights of {weights_step}."
        return f"{name} was not logged."

    # If the run may have left either of two sets of weights, both have to meet the bounds.
    for candidate in score.possibilities():
        doubt = why_not_publishable(candidate)
        if doubt:
            return f"{name} cannot be checked: {doubt.message}."
        statement = f"{name} is {candidate.value:.6g}"
        if score.otherwise:
            statement += f" at {facts.run.at(candidate.step)}"
        if bounds.max is not None and candidate.value > bounds.max:
            return f"{statement}, above its maximum of {bounds.max:g}."
        if bounds.min is not None and candidate.value < bounds.min:
            return f"{statement}, below its minimum of {bounds.min:g}."
    return ""
