"""An eval loss that turns upward while the training loss goes on falling."""

from reportgen.analysis.facts import Facts
from reportgen.analysis.smoothing import around
from reportgen.config.schema import Thresholds
from reportgen.findings.check import BREAKDOWNS, JUDGED_BY_LOSS, Check
from reportgen.findings.finding import Finding, Outcome
from reportgen.findings.setback import MIN_EVALUATIONS, Setback, find_setback
from reportgen.wording import whole


def _overfitting(facts: Facts, settings: Thresholds) -> Outcome:
    if facts.metrics.loss is None or not facts.eval_losses:
        return "not-logged"
    training = facts.metrics.loss.finite
    losses = [metric for metric in facts.eval_losses if len(metric.finite) >= MIN_EVALUATIONS]
    if not losses or len(training) <= 1:
        return "too-short"
    setbacks = [setback for metric in losses if (setback := find_setback(metric, settings))]
    if len(setbacks) < len(losses):  # One set getting worse while another improves is a regression.
        return "passed"
    worst = max(setbacks, key=lambda setback: setback.share)
    if around(training, worst.last.step).mean() >= around(training, worst.best.step).mean():
        return "passed"
    return Finding(
        severity="warning",
        title=f"The model appears to overfit after step {whole(worst.best.step)}",
        evidence=f"{worst}, while training loss fell.",
        advice=_advice(facts, worst),
        series=worst.metric.name,
        steps=(worst.best.step,),
        spoils_later_weights=True,
    )


def _advice(facts: Facts, loss: Setback) -> str:
    """A model can grow overconfident, which raises its loss, and still answer better."""
    for task in facts.main:
        then = task.finite.at(loss.best.step)
        if task.is_loss or task.eval_set != loss.metric.eval_set or then is None or not (task.best and task.last):
            continue
        if task.sign * (task.last.value - then) < 0:
            return (
                f"{task.label} still improved, from {task.show(then)} to its best of {task.show(task.best.value)} at "
                f"step {whole(task.best.step)}, so choose the checkpoint by the measure that matters to you."
            )
        course = f"{task.label} went from {task.show(then)} to {task.show(task.last.value)}"
        return f"{course}; prefer an earlier checkpoint."
    return "Prefer the checkpoint nearest that step, or train for less long."


OVERFITTING = Check(
    id="overfitting",
    title="Overfitting",
    run=_overfitting,
    kinds=JUDGED_BY_LOSS,
    explained_by=(*BREAKDOWNS, "no-progress"),
)
