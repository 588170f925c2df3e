"""Checks the result against the bounds in the `expect` section of the config."""

from reportgen.analysis.facts import Facts
from reportgen.analysis.result.score import why_not_publishable
from reportgen.config.schema import Bounds, Thresholds
from reportgen.findings.check import Check, Finding, Outcome
from reportgen.wording import listing


@Check("expectation", "The config's expectations", incidental=True, question="learned")
def _expectation(facts: Facts, _: Thresholds) -> Outcome:
    if not facts.expected:
        return "not-applicable"
    misses = {name: miss for name, bounds in facts.expected.items() if (miss := _miss(facts, name, bounds))}
    if not misses:
        return "passed"
    first = facts.score_named(next(iter(misses)))
    return Finding(
        severity="error",
        title=f"It misses what the config expects of {listing(list(misses))}",
        mark="misses its bar",
        evidence=" ".join(misses.values()),
        advice="Bounds are in the unit that the metric was logged in.",
        series=first.metric.name if first else None,
        steps=(first.step,) if first and first.step is not None else (),
    )


def _miss(facts: Facts, name: str, bounds: Bounds) -> str:
    score = facts.score_named(name)
    if score is None and any(name in (metric.name, metric.usual_name) for metric in facts.metrics.values()):
        return f"{name} has no value for the weights of {facts.run.at(facts.result.weights.step)}."
    if score is None:
        return f"{name} was not logged."
    for possible in score.possibilities():
        if doubt := why_not_publishable(possible):
            return f"{name} cannot be checked: {doubt.message}."
        where = f" at {facts.run.at(possible.step)}" if score.otherwise else ""
        if bounds.max is not None and possible.value > bounds.max:
            return f"{name} is {possible.value:.6g}{where}, above its maximum of {bounds.max:g}."
        if bounds.min is not None and possible.value < bounds.min:
            return f"{name} is {possible.value:.6g}{where}, below its minimum of {bounds.min:g}."
    return ""
