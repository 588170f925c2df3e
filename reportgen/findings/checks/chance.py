"""A model that ends no better than guessing, even if its loss fell on the way."""

from reportgen.analysis.facts import Facts
from reportgen.config.schema import Thresholds
from reportgen.findings.check import BREAKDOWNS, JUDGED_BY_LOSS, Check
from reportgen.findings.finding import Finding, Outcome
from reportgen.findings.signals.chance import signs_of_guessing
from reportgen.findings.signals.stage import has_barely_begun


def _at_chance(facts: Facts, _: Thresholds) -> Outcome:
    if not facts.scores and facts.metrics.loss is None:
        return "not-logged"
    if has_barely_begun(facts):
        return "too-short"
    evidence = signs_of_guessing(facts)
    if evidence is None:
        return "passed"
    return Finding(
        severity="warning",
        title="The model appears to end no better than chance",
        mark="at chance",
        evidence=evidence.sentence,
        advice=f"Look at a few predictions. A likely cause is {evidence.cause}.",
        series=evidence.metric.name,
        steps=(int(evidence.metric.finite.steps[-1]),),
    )


AT_CHANCE = Check(
    id="at-chance",
    title="Scores at chance",
    run=_at_chance,
    kinds=JUDGED_BY_LOSS,
    explained_by=(*BREAKDOWNS, "no-progress"),
)
