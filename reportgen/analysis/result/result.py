"""Finds the result of a run, which is the scores of the weights that it left. Every format leads with it."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from reportgen.analysis.metrics.metric import Metric, MetricSet
from reportgen.analysis.result.final_values import FinalValue
from reportgen.analysis.result.weights import Weights
from reportgen.run import Point, Series

Basis = Literal["evaluation", "after-training", "earlier-evaluation", "training", "broken", "nothing"]
"""Where the values come from. `broken` weights turned NaN after their last evaluation, and have no score."""

_MIN_ROWS_FOR_A_MEAN = 20  # A tenth of fewer rows is a single row.

PickMain = Callable[[Iterable[Metric]], list[Metric]]


class Score(NamedTuple):
    metric: Metric
    value: float


class Recent(NamedTuple):
    """The mean of the last rows of a series of training."""

    mean: float
    rows: int


@dataclass(frozen=True, eq=False)
class Result:
    weights: Weights
    basis: Basis
    scored_at: int | None = None
    """The step that the values are from. It is that of the weights, unless those were not evaluated."""
    scores: Sequence[Score] = ()
    leading: Sequence[Score] = ()
    """The scores of the headline metric, one for each eval set."""

    recent: Recent | None = None
    """The mean that leads in place of the headline score, if that is one noisy row of training."""

    @property
    def main(self) -> Score | None:
        """Return the headline score."""
        return self.leading[0] if self.leading else None

    @property
    def is_evaluated(self) -> bool:
        return self.basis in ("evaluation", "after-training", "earlier-evaluation")

    @property
    def publishable(self) -> list[Score]:
        """Return the scores that a model card may state: finite evaluations of weights that were saved."""
        if not (self.is_evaluated and self.weights.saved):
            return []
        return [score for score in self.scores if math.isfinite(score.value)]

    def better_than(self, score: Score) -> Point | None:
        """Return the run's best evaluation of a score's metric, if it is visibly better than that score."""
        metric, best = score.metric, score.metric.best
        if not metric.eval_set or best is None or metric.show(best.value) == metric.show(score.value):
            return None
        if math.isfinite(score.value) and metric.sign * best.value > metric.sign * score.value:
            return None
        return best


def find_result(weights: Weights, metrics: MetricSet, afterwards: Sequence[FinalValue], pick_main: PickMain) -> Result:
    """Return the result for these weights. `afterwards` has their scores from an evaluation after training."""
    if not weights.known:
        return Result(weights, "nothing")
    result = _from_evaluations(weights, metrics, afterwards, pick_main)
    chosen = [metric for metric in metrics.values() if metric.chosen is not None and metric.finite]
    first_choice = min(chosen, key=lambda metric: (metric.chosen, not metric.is_score), default=None)
    if first_choice and not first_choice.is_score:
        led = _from_training(weights, [first_choice])
        return replace(result, leading=led.leading, recent=led.recent) if result else led
    # Some trainers log only the terms of their loss.
    terms = [metric for metric in metrics.values() if metric.is_loss and not metric.eval_set]
    others = [metric for metric in metrics.in_role("metric") if not metric.eval_set]
    return result or _from_training(weights, [metrics.reward, metrics.loss, *terms, *others])


def _from_evaluations(
    weights: Weights, metrics: MetricSet, afterwards: Sequence[FinalValue], pick_main: PickMain
) -> Result | None:
    curves = [metric for metric in metrics.values() if metric.is_score]
    at_step = _scores_at(curves, weights.step)
    known = {score.metric.name for score in at_step}
    later = [
        Score(metrics.get(one.metric.name, one.metric), one.value) for one in afterwards if one.metric.name not in known
    ]
    measured = [*at_step, *later]
    main = pick_main(curves)
    if leading := _leading(measured, main, pick_main):
        basis: Basis = "evaluation" if leading[0].metric.name in known else "after-training"
        return Result(weights, basis, weights.step, measured, leading)
    if main and (earlier := _step_before(main[0], weights.step)):
        if _broke_after(earlier, metrics) and weights.choice == "last":
            unusable = [Score(main[0], math.nan)]
            return Result(weights, "broken", weights.step, unusable, unusable)
        scores = _scores_at(curves, earlier)
        return Result(weights, "earlier-evaluation", earlier, scores, _leading(scores, main, pick_main))
    return None


def _scores_at(curves: Sequence[Metric], step: int | None) -> list[Score]:
    if step is None:
        return []
    return [Score(metric, value) for metric in curves if (value := metric.series.at(step)) is not None]


def _leading(scores: Sequence[Score], main: Sequence[Metric], pick_main: PickMain) -> list[Score]:
    """Return the headline scores among these, or nothing if only a test set has them and the headline is not of one."""
    by_metric = {score.metric: score for score in scores}
    lead = pick_main(by_metric)
    if lead and main and _split(lead[0]) == "test" and _split(main[0]) != "test":
        return []
    return [by_metric[metric] for metric in lead]


def _split(metric: Metric) -> str | None:
    return metric.eval_set.split if metric.eval_set else None


def _step_before(metric: Metric, step: int | None) -> int | None:
    """Return the step of the metric's last evaluation up to a step. Step 0 does not count, as nothing was trained."""
    steps = metric.series.steps
    if step is not None:
        steps = steps[steps <= step]
    return int(steps.max(initial=0)) or None


def _broke_after(step: int, metrics: MetricSet) -> bool:
    if metrics.loss is None:
        return False
    last = metrics.loss.series.point(-1)
    return last.step > step and not math.isfinite(last.value)


def _from_training(weights: Weights, candidates: Sequence[Metric | None]) -> Result:
    """Return a result from the first of these series that has a finite value."""
    for metric in candidates:
        if metric is None or not metric.finite:
            continue
        series = metric.series
        if weights.step is not None and series.steps[0] <= weights.step:
            series = series.where(series.steps <= weights.step)
        step, value = series.point(-1)
        scores = [Score(metric, value)]
        return Result(weights, "training", step, scores, scores, recent_mean(metric, series))
    return Result(weights, "nothing")


def recent_mean(metric: Metric, series: Series) -> Recent | None:
    """Return the mean of the last tenth of a training loss or reward, if it has enough rows and ends finite."""
    is_noisy = metric.role in ("training-loss", "reward") and not metric.eval_set
    if not is_noisy or len(series) < _MIN_ROWS_FOR_A_MEAN or not math.isfinite(series.values[-1]):
        return None
    last_tenth = series.values[-(len(series) // 10) :]
    finite = last_tenth[np.isfinite(last_tenth)]
    return Recent(float(finite.mean()), len(finite)) if np.isfinite(finite.mean()) else None
