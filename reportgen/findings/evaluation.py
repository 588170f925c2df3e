"""Checks on where the evaluation ended, against its best."""

import math
from dataclasses import dataclass

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics import Metric
from reportgen.analysis.smoothing import around, median_smoothed, noise
from reportgen.config import schema
from reportgen.findings.finding import TOO_LITTLE_DATA, Finding, Outcome
from reportgen.run import Point
from reportgen.wording import listing, number, percent, whole

_MIN_EVALUATIONS = 3
_ENOUGH_TO_SMOOTH = 5
_REWARD_BLOCKS = 10


@dataclass(frozen=True)
class _Setback:
    metric: Metric
    best: Point
    last: Point

    @property
    def share(self) -> float:
        return abs(self.last.value - self.best.value) / abs(self.best.value) if self.best.value else 0

    def __str__(self) -> str:
        show = self.metric.show
        size = f", {percent(self.share)} worse," if self.share else ""
        return (
            f"{self.metric.name} was best at step {whole(self.best.step)} ({show(self.best.value)}) and ends at "
            f"{show(self.last.value)}{size} at step {whole(self.last.step)}"
        )


def _setback(metric: Metric, settings: schema.Rise) -> _Setback | None:
    """Prechelt's generalisation loss on a running median, where it exceeds the noise."""
    if not metric.best or not metric.last or len(metric.finite) < _MIN_EVALUATIONS:
        return None
    costs = metric.sign * metric.finite.values
    smooth = median_smoothed(costs)
    # Near a perfect score, any wobble is large beside the best value itself.
    scale = max(abs(smooth.min()), 0.1 * abs(np.median(costs[:3])))
    least = settings.rise * scale * (1 if len(costs) >= _ENOUGH_TO_SMOOTH else 2)
    doubt = settings.noise_multiple * noise(costs)
    rise = min(smooth[-1], costs[-1]) - smooth.min()
    # The lowest of many noisy values is low by chance, so a modest rise must also show in the means of thirds.
    third = max(2, len(costs) // 3)
    totals = np.append(0, np.cumsum(costs))
    means = (totals[third:] - totals[:-third]) / third
    lasting = rise > least and (rise > 2.5 * doubt or means[-1] - means.min() > doubt * math.sqrt(2 / third))
    # The median hides a collapse at the very last evaluation, so that is tested apart, and more strictly.
    sudden = costs[-1] - smooth.min() > 4 * max(least, doubt)
    return _Setback(metric, metric.best, metric.last) if lasting or sudden else None


def overfitting(facts: Facts, settings: schema.Rise) -> Outcome:
    if facts.run.reward:
        return None
    losses = [metric for metric in facts.eval_losses if len(metric.finite) >= _MIN_EVALUATIONS]
    if not losses or not facts.run.loss or len(training := facts.run.loss.finite()) < 2:
        return TOO_LITTLE_DATA
    setbacks = [setback for metric in losses if (setback := _setback(metric, settings))]
    if len(setbacks) < len(losses):
        return None
    worst = max(setbacks, key=lambda setback: setback.share)
    then, now = around(training, worst.best.step).mean(), around(training, worst.last.step).mean()
    if now >= then:
        return None
    message = (
        f"{worst}, while training loss fell: the model appears to overfit after step {whole(worst.best.step)}. "
        + _overfitting_advice(facts, worst)
    )
    return Finding("overfitting", "warning", worst.metric.name, (worst.best.step,), message)


def _overfitting_advice(facts: Facts, loss: _Setback) -> str:
    for task in (one for one in facts.main if not one.is_loss and one.series.prefix == loss.metric.series.prefix):
        then = task.finite.at(loss.best.step)
        if then is None or not (task.best and task.last):
            continue
        if task.sign * (task.last.value - then) < 0:
            return (
                f"{task.name} still improved, from {task.show(then)} to its best of {task.show(task.best.value)} at "
                f"step {whole(task.best.step)}, so choose the checkpoint by the measure that matters to you."
            )
        return f"{task.name} went from {task.show(then)} to {task.show(task.last.value)}; prefer an earlier checkpoint."
    return "Prefer the checkpoint nearest that step, or train for less long."


def metric_regression(facts: Facts, settings: schema.Rise) -> Outcome:
    if collapse := _reward_collapse(facts, settings):
        return collapse
    judged = [metric for metric in facts.results if metric.direction and len(metric.finite) >= _MIN_EVALUATIONS]
    if not judged:
        return None if facts.run.reward else TOO_LITTLE_DATA
    # Precision and recall trade against each other, and a metric of one class is too noisy to warn about.
    has_f1 = any(metric.kind == "f1" for metric in judged)
    judged = [metric for metric in judged if not (has_f1 and metric.kind in ("precision", "recall"))]
    plain = {metric.kind for metric in judged if not metric.variant and not metric.is_loss}
    judged = [metric for metric in judged if not metric.variant or metric.kind not in plain or metric in facts.main]
    setbacks = [setback for metric in judged if (setback := _setback(metric, settings))]
    if not setbacks:
        return None
    worst, *others = sorted(setbacks, key=lambda setback: (setback.metric not in facts.main, -setback.share))
    also = f", and {listing([other.metric.name for other in others], 4)} ended worse too" if others else ""
    message = (
        f"{worst}{also}. If this measure matters to you, use the checkpoint nearest step {whole(worst.best.step)}."
    )
    return Finding("metric-regression", "warning", worst.metric.name, (worst.best.step,), message)


def _reward_collapse(facts: Facts, settings: schema.Rise) -> Finding | None:
    """One batch's reward is mostly noise, so tenths of the run are compared."""
    if not facts.run.reward or len(reward := facts.run.reward.finite()) < 5 * _REWARD_BLOCKS:
        return None
    blocks = np.array_split(reward.values, _REWARD_BLOCKS)
    means = np.array([block.mean() for block in blocks])
    best = int(means.argmax())
    doubt = max(np.sqrt((blocks[best].var() + blocks[-1].var()) / len(blocks[-1])), noise(means))
    if means[best] - means[-1] <= max(2 * settings.rise * abs(means[best]), (settings.noise_multiple + 1) * doubt):
        return None
    step = int(np.array_split(reward.steps, _REWARD_BLOCKS)[best][-1])
    message = (
        f"{reward.name} averaged {number(means[best], 3)} in the tenth of the run up to step {whole(step)}, and only "
        f"{number(means[-1], 3)} in the last. Compare a checkpoint from around that step with the final one."
    )
    return Finding("metric-regression", "warning", reward.name, (step,), message)


def still_improving(facts: Facts, settings: schema.Gain) -> Outcome:
    for loss in facts.eval_losses:
        # A task metric that creeps up while the eval loss has turned is no reason to train on.
        if loss.best and loss.last and loss.last.value - loss.best.value > 2 * settings.gain * abs(loss.best.value):
            return None
    for metric in dict.fromkeys([*facts.main, *facts.eval_losses]):
        if len(series := metric.finite) < _MIN_EVALUATIONS or metric.best != metric.last:
            continue
        costs = metric.sign * series.values
        since = -1 - max(1, len(costs) // 5)
        gain = costs[: since + 1].min() - costs[-1]
        if gain > max(settings.gain * abs(costs[since]), noise(costs)):
            earlier, last = series.point(since), series.point(-1)
            message = (
                f"{metric.name} was still improving at the end: from {metric.show(earlier.value)} at step "
                f"{whole(earlier.step)} to {metric.show(last.value)} at step {whole(last.step)}. "
                "More training may help."
            )
            return Finding("still-improving", "info", metric.name, (last.step,), message)
    return None
