"""Finds the result of a run, which is the scores of the weights that it left. Every format leads with it."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from reportgen.analysis.metrics.metric import Metric, MetricSet
from reportgen.analysis.result.final_values import FinalValue
from reportgen.analysis.result.weights import Weights
from reportgen.run import Point

_MIN_ROWS_FOR_A_MEAN = 20  # A tenth of fewer rows is a single row.

PickMain = Callable[[Iterable[Metric]], list[Metric]]


@dataclass(frozen=True)
class Score:
    """The one value that is reported for a metric."""

    metric: Metric
    value: float
    step: int | None
    """The step of the weights that it measured."""
    rows: int = 1
    """The number of rows that it is the mean of."""

    def __str__(self) -> str:
        return self.metric.show(self.value)

    @property
    def better(self) -> Point | None:
        """Return the run's best evaluation of the metric, if it is visibly better than this score."""
        metric, best = self.metric, self.metric.best
        if not metric.eval_set or best is None or metric.show(best.value) == str(self):
            return None
        if math.isfinite(self.value) and metric.sign * best.value > metric.sign * self.value:
            return None
        return best


@dataclass(frozen=True, eq=False)
class Result:
    weights: Weights
    scores: Sequence[Score] = ()
    """The evaluations of the weights, or else the last ones before them."""
    leading: Sequence[Score] = ()
    """The scores of the headline metric, one for each eval set. With no evaluation, that is a series of training."""

    @property
    def main(self) -> Score | None:
        """Return the headline score."""
        return self.leading[0] if self.leading else None

    @property
    def own_scores(self) -> list[Score]:
        """Return the finite evaluations of the weights themselves, if those were saved."""
        own = [score for score in self.scores if score.step == self.weights.step and math.isfinite(score.value)]
        return [] if self.weights.kind == "unsaved" else own

    @property
    def doubt(self) -> str:
        """Return why no score is known to be that of the weights, and what would settle it. Else return ""."""
        if self.weights.words.doubt or self.own_scores:
            return self.weights.words.doubt
        return "these weights were not evaluated; evaluate them after training, and save the metrics"


def find_result(weights: Weights, metrics: MetricSet, afterwards: Sequence[FinalValue], pick_main: PickMain) -> Result:
    """Return the result for these weights. `afterwards` has their scores from an evaluation after training."""
    if weights.kind == "unknown":
        return Result(weights)
    result = _from_evaluations(weights, metrics, afterwards, pick_main)
    chosen = [metric for metric in metrics.values() if metric.chosen is not None and metric.finite]
    first_choice = min(chosen, key=lambda metric: (metric.chosen, not metric.is_score), default=None)
    if first_choice and not first_choice.is_score:
        return replace(result, leading=[training_score(first_choice, weights.step)])
    if result.leading:
        return result
    # Some trainers log only the terms of their loss.
    terms = [metric for metric in metrics.values() if metric.is_loss and not metric.eval_set]
    others = [metric for metric in metrics.in_role("metric") if not metric.eval_set]
    usable = [metric for metric in (metrics.reward, metrics.loss, *terms, *others) if metric and metric.finite]
    return replace(result, leading=[training_score(metric, weights.step) for metric in usable[:1]])


def training_score(metric: Metric, until: int | None = None) -> Score:
    """Return where a series of training stands at a step. A loss or reward is noisy, so its last tenth is averaged."""
    series = metric.series
    if until is not None and series.steps[0] <= until < series.steps[-1]:
        series = series.where(series.steps <= until)
    step, value = series.point(-1)
    is_noisy = metric.role in ("training-loss", "reward") and not metric.eval_set
    if is_noisy and len(series) >= _MIN_ROWS_FOR_A_MEAN and math.isfinite(value):
        last_tenth = series.values[-(len(series) // 10) :]
        finite = last_tenth[np.isfinite(last_tenth)]
        if math.isfinite(mean := float(finite.mean())):
            return Score(metric, mean, step, len(finite))
    return Score(metric, value, step)


def _from_evaluations(
    weights: Weights, metrics: MetricSet, afterwards: Sequence[FinalValue], pick_main: PickMain
) -> Result:
    curves = [metric for metric in metrics.values() if metric.is_score]
    own = _scores_at(curves, weights.step)
    known = {score.metric.name for score in own}
    later = [one for one in afterwards if one.metric.name not in known]
    own += [Score(metrics.get(one.metric.name, one.metric), one.value, weights.step) for one in later]
    main, leading = pick_main(curves), _leading(own, pick_main)
    # A test set does not take the place of a validation set, unless the user has asked for that.
    is_only_tested = leading and main and leading[0].metric.is_of_a_test and not main[0].is_of_a_test
    if leading and (not is_only_tested or leading[0].metric.chosen is not None):
        return Result(weights, own, leading)
    earlier = _step_before(main[0], weights.step) if main else None
    if earlier is None:
        return Result(weights, own, leading)
    if _broke_after(earlier, metrics) and not weights.is_best:
        unusable = [Score(main[0], math.nan, weights.step)]
        return Result(weights, unusable, unusable)
    tested = {score.metric: score for score in own if score.metric.is_of_a_test}
    scores = _scores_at([metric for metric in curves if metric not in tested], earlier)
    return Result(weights, [*scores, *tested.values()], _leading(scores, pick_main))


def _scores_at(curves: Sequence[Metric], step: int | None) -> list[Score]:
    if step is None:
        return []
    return [Score(metric, value, step) for metric in curves if (value := metric.series.at(step)) is not None]


def _leading(scores: Sequence[Score], pick_main: PickMain) -> list[Score]:
    by_metric = {score.metric: score for score in scores}
    return [by_metric[metric] for metric in pick_main(by_metric)]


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
