"""An eval loss that turns upward while the training loss goes on falling."""

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.smoothing import around
from reportgen.config.schema import Thresholds
from reportgen.findings.check import BREAKDOWNS, JUDGED_BY_LOSS, Check
from reportgen.findings.finding import Finding, Outcome
from reportgen.findings.signals.setback import LARGE_RISE, MIN_EVALUATIONS, Setback, find_setback, is_negligible
from reportgen.findings.signals.shapes import final_level, trend
from reportgen.run import Series
from reportgen.wording import whole

_NEGLIGIBLE = 0.04  # Of the starting loss.
_GAP = 0.7  # Up to this share of the eval loss, the training loss is clearly the lower.
_MEMORISED = 0.3  # The training loss is below this share of the eval loss.


def _overfitting(facts: Facts, settings: Thresholds) -> Outcome:
    if facts.metrics.loss is None or not facts.eval_losses:
        return "not-logged"
    training = facts.metrics.loss.finite
    losses = [metric for metric in facts.eval_losses if len(metric.finite) > 1]
    if not losses or len(training) <= 1:
        return "too-short"
    risen = [metric for metric in losses if not is_negligible(metric, facts, _NEGLIGIBLE)]
    setbacks = [setback for metric in risen if (setback := _turn(metric, training, settings))]
    if len(setbacks) < len(losses):  # One set getting worse while another improves is a regression.
        if any(len(metric.finite) >= MIN_EVALUATIONS for metric in losses):
            return "passed"
        return "too-short"
    worst = max(setbacks, key=lambda setback: setback.share)
    has_fallen = _has_fallen(training, worst)
    if not has_fallen and not _is_memorised(training, worst.metric):
        return "passed"
    return Finding(
        severity="warning",
        title=f"The model appears to overfit after step {whole(worst.best.step)}",
        mark="overfits from here",
        evidence=f"{worst}, while training loss {'fell' if has_fallen else 'stayed far lower'}.",
        advice=_advice(facts, worst),
        series=worst.metric.name,
        steps=(worst.best.step,),
        spoils_later_weights=True,
    )


def _turn(metric: Metric, training: Series, settings: Thresholds) -> Setback | None:
    """Among few evaluations a turn looks like noise. Beside a memorised training set, a large one is none."""
    if not (metric.best and metric.last):
        return None
    plain = Setback(metric, metric.best, metric.last)
    shows_on_the_curve = plain.last.value - plain.best.value >= settings["rise"] * metric.finite.values[0]
    if plain.share >= LARGE_RISE * settings["rise"] and shows_on_the_curve and _is_memorised(training, metric):
        return plain
    return find_setback(metric, settings)


def _has_fallen(training: Series, turn: Setback) -> bool:
    """Since the turn. Where it is no lower than the eval loss, the fall has to be beyond its noise."""
    then, now = around(training, turn.best.step).mean(), around(training, turn.last.step).mean()
    since = training.where(training.steps >= turn.best.step)
    has_a_gap = min(now, final_level(training)) < _GAP * turn.last.value
    return bool(now < then and (has_a_gap or (len(since) > 1 and trend(since.values).fell())))


def _is_memorised(training: Series, eval_loss: Metric) -> bool:
    return bool(around(training, int(eval_loss.finite.steps[-1])).mean() < _MEMORISED * eval_loss.finite.values[-1])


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
        before, after = task.show(then), task.show(task.last.value)
        if before == after:
            return f"{task.label} is {after} at both steps, so the later training gained nothing."
        return f"{task.label} went from {before} to {after}; prefer an earlier checkpoint."
    return "Prefer the checkpoint nearest that step, or train for less long."


OVERFITTING = Check(
    id="overfitting",
    title="Overfitting",
    run=_overfitting,
    kinds=JUDGED_BY_LOSS,
    explained_by=(*BREAKDOWNS, "no-progress", "at-chance"),
)
