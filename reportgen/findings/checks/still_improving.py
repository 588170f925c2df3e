"""Notes an evaluation that had not levelled off when training ended."""

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.config.schema import Thresholds
from reportgen.findings.check import ANY_FAULT, Check, Finding, Outcome
from reportgen.findings.signals.course import MIN_EVALUATIONS, course_of
from reportgen.findings.signals.curves import noise_against

_LATE_SHARE = 1 / 5  # Of the evaluations: the gain has to come from these.


@Check("still-improving", "Room for more training", explained_by=ANY_FAULT, incidental=True)
def _still_improving(facts: Facts, settings: Thresholds) -> Outcome:
    watched = list(dict.fromkeys(one for one in (*facts.main, *facts.eval_losses) if one.direction))
    if not watched:
        return "not-logged"
    judged = [metric for metric in watched if len(metric.finite) >= MIN_EVALUATIONS]
    if not judged:
        return "too-short"
    if any(_ends_perfect(metric) for metric in facts.main):
        return "passed"
    outcomes = [_late_gain(facts, metric, settings["gain"]) for metric in judged]
    findings = [outcome for outcome in outcomes if isinstance(outcome, Finding)]
    if findings:
        return findings[0]
    return "inconclusive" if "inconclusive" in outcomes else "passed"


def _ends_perfect(metric: Metric) -> bool:
    perfect = metric.whole if metric.direction == "max" else 0
    return bool(metric.measure and metric.last and metric.last.value == perfect)


def _late_gain(facts: Facts, metric: Metric, least_gain: float) -> Outcome:
    costs = metric.sign * metric.finite.values
    before_late = len(costs) - 1 - max(1, int(len(costs) * _LATE_SHARE))
    gain = costs[: before_late + 1].min() - costs[-1]
    if gain <= least_gain * abs(costs[before_late]):
        return "passed"
    if gain <= noise_against(costs[len(costs) // 2 :], -1) or not course_of(metric, facts).change.is_clear_gain:
        return "inconclusive"
    earlier, last = metric.finite.point(before_late), metric.finite.point(-1)
    return Finding(
        severity="info",
        title=f"{metric.label} was still improving at the end",
        mark="still improving",
        evidence=(
            f"It went from {metric.show(earlier.value)} at {facts.run.at(earlier.step)} "
            f"to {metric.show(last.value)} at {facts.run.at(last.step)}."
        ),
        advice="More training may help.",
        series=metric.name,
        steps=(last.step,),
    )
