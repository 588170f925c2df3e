"""Checks for an evaluation or a reward that ends clearly worse than it once was."""

from typing import NamedTuple

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.smoothing import around
from reportgen.config.schema import Thresholds
from reportgen.findings.check import BREAKDOWNS, JUDGED_BY_LOSS, Check
from reportgen.findings.finding import Finding, Outcome
from reportgen.findings.signals.change import setback, trend
from reportgen.findings.signals.learning import MIN_EVALUATIONS
from reportgen.findings.signals.level import starting_loss
from reportgen.run import Point
from reportgen.wording import count, listing, percent, rough, whole

# Near a perfect score any wobble is large beside the best value, so a rise is compared with this much of the start.
_LEAST_SCALE = 0.1
_LEAST_SCALE_OF_A_SHARE = 0.2  # By default, one point of an error rate or an accuracy.
_USUAL_START = 1  # A CTC loss starts at 10 or more, and a rise from 0.3 to 0.4 still matters there.
_MIN_REWARD_ROWS = 50
_STRICTER = 2  # Times `rise`, for an eval loss with no sign of overfitting, and for a reward, whose prompts vary.
_GAP = 0.7  # Up to this share of the eval loss, the training loss is clearly the lower one.


class _Decline(NamedTuple):
    metric: Metric
    best: Point
    last: Point
    spares_weights: bool
    """Whether the weights that were kept are from before the decline began to matter."""

    @property
    def share(self) -> float:
        return abs(self.last.value - self.best.value) / abs(self.best.value) if self.best.value else 0

    def __str__(self) -> str:
        show = self.metric.show
        text = (
            f"{self.metric.label} was best at step {whole(self.best.step)} ({show(self.best.value)}) "
            f"and ends at {show(self.last.value)} at step {whole(self.last.step)}"
        )
        return f"{text}, {percent(self.share)} worse" if self.share else text


def _decline(metric: Metric, facts: Facts, settings: Thresholds, strictness: float = 1) -> _Decline | None:
    """Return how an evaluation got worse, if that is beyond its noise and large enough to matter."""
    series, best, last = metric.finite, metric.best, metric.last
    if not (best and last) or (change := setback(series, metric.sign, settings["noise_multiple"])) is None:
        return None
    scale = max(abs(change.before), _LEAST_SCALE * abs(float(np.median(series.values[:MIN_EVALUATIONS]))))
    if metric.role == "eval-loss":
        scale = max(scale, strictness * min(starting_loss(facts), _USUAL_START))
    elif metric.scale and best.value:
        scale = max(scale, _LEAST_SCALE_OF_A_SHARE * metric.whole)
    least = settings["rise"] * scale
    worse_by = min(-change.gain, metric.sign * (last.value - change.before))
    if worse_by <= least:
        return None
    step = facts.result.weights.step or last.step
    kept = metric.sign * float(np.interp(step, series.steps, series.values))
    return _Decline(metric, best, last, step <= best.step or kept <= metric.sign * best.value + least)


@Check(
    "overfitting",
    "Overfitting",
    kinds=JUDGED_BY_LOSS,
    explained_by=(*BREAKDOWNS, "no-progress", "at-chance"),
    question="kept",
)
def _overfitting(facts: Facts, settings: Thresholds) -> Outcome:
    if facts.metrics.loss is None or not facts.eval_losses:
        return "not-logged"
    training = facts.metrics.loss.finite
    losses = [metric for metric in facts.eval_losses if len(metric.finite) > 1]
    if not losses or len(training) <= 1:
        return "too-short"
    declines = [decline for metric in losses if (decline := _decline(metric, facts, settings))]
    if len(declines) < len(losses):  # One set that gets worse while another improves is a regression.
        return "passed" if any(len(metric.finite) >= MIN_EVALUATIONS for metric in losses) else "too-short"
    worst = max(declines, key=lambda decline: decline.share)
    then, now = (float(around(training, point.step).mean()) for point in (worst.best, worst.last))
    since = training.where(training.steps >= worst.best.step)
    if now >= _GAP * worst.last.value and not (len(since) > 1 and trend(since, 1).is_clear_gain):
        return "passed"
    course = "fell" if now < then else "stayed far lower"
    return Finding(
        severity="warning",
        title=f"The model appears to overfit after step {whole(worst.best.step)}",
        mark="overfits from here",
        evidence=f"{worst}, while training loss {course}.",
        advice=_task_meanwhile(facts, worst) or _way_back(facts, worst, worst.best.step),
        series=worst.metric.name,
        steps=(worst.best.step,),
        spares_weights=all(decline.spares_weights for decline in declines),
        spoils_later_weights=True,
    )


def _task_meanwhile(facts: Facts, loss: _Decline) -> str:
    """A model can grow overconfident, which raises its loss, and still give better answers."""
    for task in facts.main:
        then = task.finite.at(loss.best.step)
        if task.is_loss or task.eval_set != loss.metric.eval_set or then is None or not (task.best and task.last):
            continue
        before, after = task.show(then), task.show(task.last.value)
        if before == after:
            return f"{task.label} is {after} at both steps, so the later training gained nothing."
        if task.sign * (task.last.value - then) > 0:
            return f"{task.label} went from {before} to {after}. {_way_back(facts, loss, task.best.step)}"
        return (
            f"{task.label} still improved, from {before} to its best of {task.show(task.best.value)} at "
            f"step {whole(task.best.step)}, so choose the checkpoint by the measure that matters to you."
        )
    return ""


def _way_back(facts: Facts, decline: _Decline, best_step: int) -> str:
    kept = facts.result.weights
    if kept.is_best and kept.step is not None and (decline.spares_weights or kept.step == best_step):
        return f"The checkpoint of step {whole(kept.step)} was kept, so a shorter training would do."
    return f"Prefer the checkpoint nearest step {whole(best_step)}, or train for less long."


@Check(
    "metric-regression",
    "A score that ends below its best",
    explained_by=(*BREAKDOWNS, "no-progress", "at-chance", "kl-jump", "overfitting"),
    question="kept",
)
def _metric_regression(facts: Facts, settings: Thresholds) -> Outcome:
    reward = facts.metrics.reward if facts.kind == "reinforcement" else None
    has_rewards = reward is not None and len(reward.finite) >= _MIN_REWARD_ROWS
    if reward and has_rewards and (collapse := _reward_collapse(reward, settings)):
        return collapse
    judged = [metric for metric in _telling(facts) if len(metric.finite) >= MIN_EVALUATIONS]
    if not judged and not has_rewards:
        return "too-short" if facts.scores or reward else "not-logged"
    declines = [decline for metric in judged if (decline := _decline(metric, facts, settings, _STRICTER))]
    if not declines:
        return "passed"
    worst, *others = sorted(declines, key=lambda decline: (decline.metric not in facts.main, -decline.share))
    evidence = f"{worst}."
    if others:
        evidence += f" The same goes for {listing([other.metric.phrase for other in others])}."
    return Finding(
        severity="warning",
        title=f"{worst.metric.label} got worse after step {whole(worst.best.step)}",
        mark="worse from here",
        evidence=evidence,
        advice=_way_back(facts, worst, worst.best.step),
        series=worst.metric.name,
        steps=(worst.best.step,),
        spares_weights=all(decline.spares_weights for decline in declines),
        spoils_later_weights=True,
    )


def _telling(facts: Facts) -> list[Metric]:
    """Leave out precision and recall beside an F1, because they trade off, and a part beside its whole."""
    metrics = facts.scores
    if facts.kind == "preference":  # It gives up token accuracy and the like on purpose.
        metrics = [one for one in metrics if one.topic not in (None, "token-accuracy") or one.is_loss]
    if any(metric.measure == "f1" for metric in metrics):
        metrics = [metric for metric in metrics if metric.measure != "precision-or-recall"]
    wholes = {metric.family for metric in metrics if not metric.variant and not metric.is_loss}
    metrics = [metric for metric in metrics if not metric.variant or metric.family not in wholes]
    return list(dict.fromkeys([*(metric for metric in facts.main if metric.direction), *metrics]))


def _reward_collapse(metric: Metric, settings: Thresholds) -> Finding | None:
    change = setback(metric.finite, metric.sign, settings["noise_multiple"])
    if change is None or -change.share <= _STRICTER * settings["rise"]:
        return None
    return Finding(
        severity="warning",
        title=f"The reward fell after step {whole(change.step_before)}",
        mark="falls from here",
        evidence=(
            f"It averaged {rough(change.before)} in the {count(change.rows_before, 'row')} around that step, "
            f"and only {rough(change.after)} in the last {whole(change.rows_after)}."
        ),
        advice="Compare a checkpoint from around that step with the final one.",
        series=metric.name,
        steps=(change.step_before,),
        spoils_later_weights=True,
    )
