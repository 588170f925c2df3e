"""An evaluation that had not levelled off when training ended."""

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.metrics.units import is_perfect
from reportgen.analysis.smoothing import noise
from reportgen.config.schema import Thresholds
from reportgen.findings.check import Check
from reportgen.findings.finding import Finding, Outcome
from reportgen.findings.signals.setback import MIN_EVALUATIONS
from reportgen.wording import whole

_LATE_SHARE = 1 / 5  # Of the evaluations: the gain has to come from these.
_TURNED_IN_GAINS = 2  # An eval loss that ends this far above its best has turned, and is not just wobbling.


def _still_improving(facts: Facts, settings: Thresholds) -> Outcome:
    watched = list(dict.fromkeys([*facts.main, *facts.eval_losses]))
    if not watched:
        return "not-logged"
    judged = [metric for metric in watched if len(metric.finite) >= MIN_EVALUATIONS]
    if not judged:
        return "too-short"
    if any(metric.last and is_perfect(metric, metric.last.value) for metric in facts.main):
        return "passed"
    # A task metric that creeps up while the eval loss has turned is no reason to train on.
    if any(_has_turned(loss, settings["gain"]) for loss in facts.eval_losses):
        return "passed"
    for metric in judged:
        if finding := _late_gain(metric, settings["gain"]):
            return finding
    return "passed"


def _has_turned(loss: Metric, gain: float) -> bool:
    if not (loss.best and loss.last):
        return False
    return loss.last.value - loss.best.value > _TURNED_IN_GAINS * gain * abs(loss.best.value)


def _late_gain(metric: Metric, least_gain: float) -> Finding | None:
    costs = metric.sign * metric.finite.values
    before_late = len(costs) - 1 - max(1, int(len(costs) * _LATE_SHARE))
    gain = costs[: before_late + 1].min() - costs[-1]
    if metric.best != metric.last or gain <= max(least_gain * abs(costs[before_late]), noise(costs)):
        return None
    earlier, last = metric.finite.point(before_late), metric.finite.point(-1)
    return Finding(
        severity="info",
        title=f"{metric.label} was still improving at the end",
        mark="still improving",
        evidence=(
            f"It went from {metric.show(earlier.value)} at step {whole(earlier.step)} "
            f"to {metric.show(last.value)} at step {whole(last.step)}."
        ),
        advice="More training may help.",
        series=metric.name,
        steps=(last.step,),
    )


STILL_IMPROVING = Check(
    id="still-improving",
    title="Room for more training",
    run=_still_improving,
    only_if_sound=True,
    incidental=True,
)
