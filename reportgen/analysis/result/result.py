"""Finds the result of a run: its headline metric, and the scores of the weights that it left."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from reportgen.analysis.metrics.describe import is_aggregate
from reportgen.analysis.metrics.eval_sets import SPLITS
from reportgen.analysis.metrics.metric import Metric, MetricSet
from reportgen.analysis.metrics.names import best_match
from reportgen.analysis.result.after_training import AfterTraining, FinalValue
from reportgen.analysis.result.eval_data import data_of, size_at
from reportgen.analysis.result.score import Doubt, Score, ScoredModel, why_not_publishable
from reportgen.analysis.result.weights import Weights
from reportgen.config.schema import Metrics, TrainingKind
from reportgen.run import Run
from reportgen.sources.setup.settings import kind_of_model

_MIN_ROWS_FOR_A_MEAN = 20  # A tenth of fewer rows is a single row.

PickMain = Callable[[Iterable[Metric]], list[Metric]]


@dataclass(frozen=True, eq=False)
class Result:
    weights: Weights
    scores: Sequence[Score] = ()
    """The evaluations of the weights, or else the last ones before them."""
    leading: Sequence[Score] = ()
    """The scores of the headline metric, one for each eval set. With no evaluation, that is a series of training."""
    set_aside: Sequence[Score] = ()
    """The scores from after training that may be of other weights or of another set."""

    @property
    def main(self) -> Score | None:
        """Return the headline score."""
        return self.leading[0] if self.leading else None

    @property
    def own_scores(self) -> list[Score]:
        """Return the finite evaluations at the step of the weights, whether or not the files hold those."""
        return [score for score in self.scores if score.is_evaluated and math.isfinite(score.value)]

    @property
    def publishable(self) -> list[Score]:
        """Return the evaluations that are known to be those of the saved weights."""
        return [score for score in self.scores if why_not_publishable(score) is None]


@dataclass(frozen=True)
class Scorer:
    """Makes scores that know what they are of, for the weights that a run left."""

    run: Run
    weights: Weights

    def during_training(self, metric: Metric, value: float, step: int) -> Score:
        """Return the score of an evaluation on a curve."""
        score = self._evaluation(metric, value, step, self.weights.step)
        other_step = self.weights.other_step
        if other_step is None:
            return self._attributed(score, None)
        step_before = _step_before(metric, other_step) or step
        value_before = metric.series.at(step_before)
        other = self._evaluation(metric, math.nan if value_before is None else value_before, step_before, other_step)
        return self._attributed(score, other)

    def after_training(self, metric: Metric, closing: FinalValue) -> Score:
        """Return a score from after training. It measured the weights that were left, whichever of two those are."""
        score = Score(metric, closing.value, self.weights.step, data=data_of(metric, self.run, closing.size))
        if self.weights.other_step is None:
            return self._attributed(score, None)
        return Scorer(self.run, replace(self.weights, is_assumed=False))._attributed(score, None)

    def of_training(self, metric: Metric) -> Score:
        """Return where a series of training stands at the weights."""
        other_step = self.weights.other_step
        other = None if other_step is None else training_score(metric, other_step)
        return self._attributed(training_score(metric, self.weights.step), other)

    def _evaluation(self, metric: Metric, value: float, step: int, weights_step: int | None) -> Score:
        score = Score(metric, value, step, data=data_of(metric, self.run, size_at(metric, self.run, step)))
        if step == weights_step:
            return score
        message = f"the weights of {self.run.at(weights_step)} were not evaluated"
        return replace(score, doubts=(Doubt("not-evaluated", message),))

    def _attributed(self, score: Score, otherwise: Score | None) -> Score:
        doubts = (self.weights.doubt, *score.doubts) if self.weights.doubt else score.doubts
        saved = self.run.saved_weights
        model = ScoredModel(kind_of_model(self.run.setup.model), saved.fingerprint if saved else "")
        basis = "unconfirmed" if doubts else self.weights.basis
        return replace(score, basis=basis, doubts=doubts, model=model, otherwise=otherwise)


def find_result(scorer: Scorer, metrics: MetricSet, after: AfterTraining, pick_main: PickMain) -> Result:
    """Return the result for the scorer's weights."""
    if scorer.weights.kind == "unknown":
        return Result(scorer.weights)
    result = replace(_from_evaluations(scorer, metrics, after.trusted, pick_main), set_aside=after.set_aside)
    chosen = [metric for metric in metrics.values() if metric.chosen is not None and metric.finite]
    first_choice = min(chosen, key=lambda metric: (metric.chosen, not metric.is_score), default=None)
    if first_choice and not first_choice.is_score:
        return replace(result, leading=[scorer.of_training(first_choice)])
    if result.leading:
        return result
    # Some trainers log only the terms of their loss.
    terms = [metric for metric in metrics.values() if metric.is_loss and not metric.eval_set]
    others = [metric for metric in metrics.in_role("metric") if not metric.eval_set]
    usable = [metric for metric in (metrics.reward, metrics.loss, *terms, *others) if metric and metric.finite]
    return replace(result, leading=[scorer.of_training(metric) for metric in usable[:1]])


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
    scorer: Scorer, metrics: MetricSet, afterwards: Sequence[FinalValue], pick_main: PickMain
) -> Result:
    weights = scorer.weights
    curves = [metric for metric in metrics.values() if metric.is_score]
    own = _scores_at(curves, weights.step, scorer)
    known = {score.metric.name for score in own}
    later = [closing for closing in afterwards if closing.metric.name not in known]
    own += [scorer.after_training(metrics.get(closing.metric.name, closing.metric), closing) for closing in later]
    main, leading = pick_main(curves), _leading(own, pick_main)
    # A test set does not take the place of a validation set, unless the user has asked for that.
    is_only_tested = leading and main and leading[0].metric.is_of_a_test and not main[0].is_of_a_test
    if leading and (not is_only_tested or leading[0].metric.chosen is not None):
        return Result(weights, own, leading)
    earlier = _step_before(main[0], weights.step) if main else None
    if earlier is None:
        return Result(weights, own, leading)
    if _broke_after(earlier, metrics) and not weights.is_best and weights.step is not None:
        unusable = [scorer.during_training(main[0], math.nan, weights.step)]
        return Result(weights, unusable, unusable)
    tested = {score.metric: score for score in own if score.metric.is_of_a_test}
    scores = _scores_at([metric for metric in curves if metric not in tested], earlier, scorer)
    return Result(weights, [*scores, *tested.values()], _leading(scores, pick_main))


def _scores_at(curves: Sequence[Metric], step: int | None, scorer: Scorer) -> list[Score]:
    if step is None:
        return []
    values = {metric: metric.series.at(step) for metric in curves}
    return [scorer.during_training(metric, value, step) for metric, value in values.items() if value is not None]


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


def main_metrics(
    metrics: Iterable[Metric], kind: TrainingKind, selected: Metric | None, settings: Metrics
) -> list[Metric]:
    """Return the headline metric, followed by the same metric on the other eval sets of its split."""
    scores = [metric for metric in metrics if metric.is_score and metric.finite]
    usual = settings.headline[kind]
    has_several_sets = len({metric.eval_set for metric in scores}) > 1

    def precedence(metric: Metric) -> tuple[object, ...]:
        listed = (place for place, pattern in enumerate(usual) if best_match(metric.series, [pattern]))
        selected_the_checkpoint = selected is not None and metric.name == selected.name
        return (
            math.inf if metric.chosen is None else metric.chosen,
            _split_rank(metric),
            has_several_sets and metric.topic == "token-accuracy",  # TRL logs it without saying for which set.
            metric.is_loss,  # A task metric says more than a loss,
            metric.is_loss and metric.role != "eval-loss",  # and the whole loss more than one of its terms.
            not selected_the_checkpoint,
            next(listed, len(usual)),
            not is_aggregate(metric, settings),
            len(metric.variant),
            metric.usual_name,
        )

    candidates = sorted(scores, key=precedence)
    if not candidates:
        return []
    lead = candidates[0]
    return [one for one in candidates if one.bare_name == lead.bare_name and _split_rank(one) == _split_rank(lead)]


def _split_rank(metric: Metric) -> int:
    if metric.eval_set:
        return SPLITS.index(metric.eval_set.split)
    return len(SPLITS)
