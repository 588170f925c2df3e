"""Finds the result of a run: its headline metric, and the scores of the weights that it left.

The scores are the evaluations at the step of those weights, together with the trusted ones from after training. If
the weights were not evaluated, the last evaluation before them is used, and its scores carry a doubt. If there is no
evaluation at all, a series of training gives the headline.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from reportgen.analysis.metrics.describe import is_aggregate
from reportgen.analysis.metrics.eval_sets import SPLITS
from reportgen.analysis.metrics.metric import Metric, MetricSet
from reportgen.analysis.metrics.names import best_match
from reportgen.analysis.result.after_training import AfterTraining, FinalValue
from reportgen.analysis.result.eval_data import eval_data_at, find_eval_data, recorded_row
from reportgen.analysis.result.recorded_doubts import doubt_about_data, is_on_validation_data
from reportgen.analysis.result.score import Doubt, Score, ScoredModel, why_not_publishable
from reportgen.analysis.result.weights import Weights
from reportgen.config.schema import Metrics, TrainingKind
from reportgen.run import RecordedEvaluation, Run
from reportgen.sources.file_names import RECORD
from reportgen.sources.setup.settings import identifying_model_facts

# A noisy series is reported as the mean of its last tenth. With fewer rows than this, a tenth is a single row.
_MIN_ROWS_FOR_A_MEAN = 20

PickMain = Callable[[Iterable[Metric]], list[Metric]]
"""A function that picks the headline metric among candidates. It is `main_metrics` with the settings of one run."""


@dataclass(frozen=True, eq=False)
class Result:
    """The weights that a run left, and their scores."""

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
        """Return the finite evaluations at the step of the weights, whether or not the files hold those weights."""
        return [score for score in self.scores if score.is_evaluated and math.isfinite(score.value)]

    @property
    def publishable(self) -> list[Score]:
        """Return the evaluations that are known to be those of the saved weights."""
        return [score for score in self.scores if why_not_publishable(score) is None]


@dataclass(frozen=True)
class Scorer:
    """Makes the scores for the weights that a run left, each with its data, its model and its doubts.

    If the weights are only assumed, a score also carries the score of the other weights that the run may have left.
    """

    run: Run
    weights: Weights

    def during_training(self, metric: Metric, value: float, step: int) -> Score:
        """Return the score of an evaluation on a curve."""
        score = self._score_evaluation(metric, value, step, self.weights.step)
        other_weights_step = self.weights.other_step
        if other_weights_step is None:
            return self._attribute_to_weights(score, recorded=recorded_row(metric, self.run, step))

        other_step = _last_evaluated_step(metric, other_weights_step) or step
        other_value = metric.series.at(other_step)
        if other_value is None:
            other_value = math.nan
        other_score = self._score_evaluation(metric, other_value, other_step, other_weights_step)
        return self._attribute_to_weights(score, otherwise=other_score)

    def after_training(self, metric: Metric, final_value: FinalValue) -> Score:
        """Return a score from after training."""
        data = find_eval_data(metric, self.run, final_value.size, final_value.recorded)
        score = Score(metric, final_value.value, self.weights.step, data=data)
        if self.weights.other_step is None:
            return self._attribute_to_weights(score, recorded=final_value.recorded)
        # This evaluation measured the weights that were left, whichever of the two those are. So it assumes nothing.
        certain_weights = replace(self.weights, is_assumed=False)
        return Scorer(self.run, certain_weights)._attribute_to_weights(score)

    def of_training(self, metric: Metric) -> Score:
        """Return where a series of training stands at the weights."""
        score = training_score(metric, self.weights.step)
        if self.weights.other_step is None:
            return self._attribute_to_weights(score)
        other_score = training_score(metric, self.weights.other_step)
        return self._attribute_to_weights(score, otherwise=other_score)

    def _score_evaluation(self, metric: Metric, value: float, step: int, weights_step: int | None) -> Score:
        """Return the score of the evaluation at `step`. It is in doubt if the weights are from another step."""
        score = Score(metric, value, step, data=eval_data_at(metric, self.run, step))
        if step != weights_step:
            message = f"the model was not evaluated at {self.run.at(weights_step)}"
        elif self.weights.is_changed:
            message = f"the model was changed after its evaluation at {self.run.at(step)}"
        else:
            return score
        return replace(score, doubts=(Doubt("not-evaluated", message),))

    def _attribute_to_weights(
        self, score: Score, otherwise: Score | None = None, recorded: RecordedEvaluation | None = None
    ) -> Score:
        """Add what is known about the weights to a score: their model, and their doubt or else their basis."""
        doubts = score.doubts
        if self.weights.doubt:
            doubts = (self.weights.doubt, *doubts)

        saved = self.run.saved_weights
        basis = self.weights.basis
        if doubts:
            basis = "unconfirmed"
        elif saved and recorded and recorded.weights in saved.has_stamps:
            basis = "recorded"

        fingerprint = saved.fingerprint if saved else ""
        model = ScoredModel(identifying_model_facts(self.run.setup.model), fingerprint)
        return replace(score, basis=basis, doubts=doubts, model=model, otherwise=otherwise)


def find_result(scorer: Scorer, metrics: MetricSet, after: AfterTraining, pick_main: PickMain) -> Result:
    """Return the result for the scorer's weights."""
    if scorer.weights.kind == "unknown":
        return Result(scorer.weights)
    result = _result_from_evaluations(scorer, metrics, after.trusted, pick_main)
    result = _set_aside_false_test_sets(replace(result, set_aside=after.set_aside), scorer.run)

    # The user may choose a headline that is no score, such as the training loss.
    first_choice = _first_chosen_metric(metrics)
    if first_choice and not first_choice.is_score:
        return replace(result, leading=[scorer.of_training(first_choice)])
    if result.leading:
        return result

    fallback = _fallback_headline(metrics)
    if fallback is None:
        return result
    return replace(result, leading=[scorer.of_training(fallback)])


def _set_aside_false_test_sets(result: Result, run: Run) -> Result:
    """Move the scores of a test curve to those in doubt, if the record shows that its data is a validation set."""
    false_tests = {}
    for score in result.scores:
        row = recorded_row(score.metric, run, score.step or 0)
        if row and is_on_validation_data(row, run) and (doubt := doubt_about_data(row, run, RECORD)):
            false_tests[score.metric] = replace(score, basis="unconfirmed", doubts=(doubt,))
    return replace(
        result,
        scores=[score for score in result.scores if score.metric not in false_tests],
        leading=[false_tests.get(score.metric, score) for score in result.leading],
        set_aside=[*result.set_aside, *false_tests.values()],
    )


def training_score(metric: Metric, until: int | None = None) -> Score:
    """Return where a series of training stands at a step. A loss or reward is noisy, so its last tenth is averaged."""
    series = metric.series
    if until is not None and series.steps[0] <= until < series.steps[-1]:
        series = series.where(series.steps <= until)
    step, last_value = series.point(-1)

    is_noisy = metric.role in ("training-loss", "reward") and not metric.eval_set
    if is_noisy and len(series) >= _MIN_ROWS_FOR_A_MEAN and math.isfinite(last_value):
        rows = len(series) // 10
        last_tenth = series.values[-rows:]
        finite = last_tenth[np.isfinite(last_tenth)]
        mean = float(finite.mean())
        if math.isfinite(mean):  # The sum of huge values can overflow.
            return Score(metric, mean, step, rows=len(finite))
    return Score(metric, last_value, step)


def main_metrics(
    metrics: Iterable[Metric], kind: TrainingKind, selected: Metric | None, settings: Metrics
) -> list[Metric]:
    """Return the headline metric, followed by the same metric on the other eval sets of its split.

    `selected` is the metric by which the Trainer selected the best checkpoint.
    """
    scores = [metric for metric in metrics if metric.is_score and metric.finite]
    if not scores:
        return []
    headline_patterns = settings.headline[kind]
    has_several_sets = len({metric.eval_set for metric in scores}) > 1

    def precedence(metric: Metric) -> tuple[object, ...]:
        """Return a sort key. The first difference decides, and False comes before True."""
        place_in_user_choice = math.inf if metric.chosen is None else metric.chosen
        # TRL logs the token accuracy without saying for which set.
        has_unclear_set = has_several_sets and metric.topic == "token-accuracy"
        is_loss_term = metric.is_loss and metric.role != "eval-loss"
        selected_the_checkpoint = selected is not None and metric.name == selected.name
        return (
            place_in_user_choice,
            _split_rank(metric),
            has_unclear_set,
            metric.is_loss,  # A task metric says more than a loss.
            is_loss_term,  # The whole loss says more than one of its terms.
            not selected_the_checkpoint,
            _first_matching_place(metric, headline_patterns),
            not is_aggregate(metric, settings),
            len(metric.variant),
            metric.usual_name,
        )

    scores.sort(key=precedence)
    headline = scores[0]
    main = []
    for metric in scores:
        if metric.bare_name == headline.bare_name and _split_rank(metric) == _split_rank(headline):
            main.append(metric)
    return main


def _result_from_evaluations(
    scorer: Scorer, metrics: MetricSet, trusted: Sequence[FinalValue], pick_main: PickMain
) -> Result:
    """Return the evaluations of the weights. If those give no headline, use the last evaluation before them."""
    weights = scorer.weights
    curves = [metric for metric in metrics.values() if metric.is_score]
    scores = [] if weights.is_changed else _scores_at(curves, weights.step, scorer)
    scores += _further_scores_after_training(scores, trusted, metrics, scorer)
    leading = _leading_scores(scores, pick_main)

    main_curves = pick_main(curves)
    if not main_curves:
        return Result(weights, scores, leading)
    main_curve = main_curves[0]
    if leading and _can_lead(leading[0].metric, main_curve):
        return Result(weights, scores, leading)

    earlier_step = _last_evaluated_step(main_curve, weights.step)
    if earlier_step is None:
        return Result(weights, scores, leading)

    if _loss_broke_after(earlier_step, metrics) and not weights.is_best and weights.step is not None:
        # An evaluation from before the loss broke says nothing about these weights.
        unusable = [scorer.during_training(main_curve, math.nan, weights.step)]
        return Result(weights, unusable, unusable)

    # The test scores of the weights themselves are kept. All other scores are from the earlier step.
    test_scores = {score.metric: score for score in scores if score.metric.is_on_test_set}
    other_curves = [metric for metric in curves if metric not in test_scores]
    earlier_scores = _scores_at(other_curves, earlier_step, scorer)
    leading = _leading_scores(earlier_scores, pick_main)
    return Result(weights, [*earlier_scores, *test_scores.values()], leading)


def _scores_at(curves: Sequence[Metric], step: int | None, scorer: Scorer) -> list[Score]:
    """Return a score for each curve that has a value at exactly this step."""
    if step is None:
        return []
    scores = []
    for metric in curves:
        value = metric.series.at(step)
        if value is not None:
            scores.append(scorer.during_training(metric, value, step))
    return scores


def _further_scores_after_training(
    known: Sequence[Score], trusted: Sequence[FinalValue], metrics: MetricSet, scorer: Scorer
) -> list[Score]:
    """Return the scores from after training for the metrics that have no known score."""
    known_names = {score.metric.name for score in known}
    scores = []
    for final_value in trusted:
        name = final_value.metric.name
        if name not in known_names:
            # If the metric has a curve, the score refers to that curve and not to the single point.
            metric = metrics.get(name, final_value.metric)
            scores.append(scorer.after_training(metric, final_value))
    return scores


def _leading_scores(scores: Sequence[Score], pick_main: PickMain) -> list[Score]:
    """Return the scores of the headline metric."""
    by_metric = {score.metric: score for score in scores}
    return [by_metric[metric] for metric in pick_main(by_metric)]


def _can_lead(metric: Metric, main_curve: Metric) -> bool:
    """Return False for a test set that would take the place of a validation set, unless the user has asked for it."""
    replaces_validation = metric.is_on_test_set and not main_curve.is_on_test_set
    return not replaces_validation or metric.chosen is not None


def _last_evaluated_step(metric: Metric, until: int | None) -> int | None:
    """Return the step of the metric's last evaluation up to a step. Step 0 does not count, as nothing was trained."""
    steps = metric.series.steps
    if until is not None:
        steps = steps[steps <= until]
    last_step = int(steps.max(initial=0))
    return last_step or None


def _loss_broke_after(step: int, metrics: MetricSet) -> bool:
    """Return whether the training loss goes on past this step, and ends as NaN or infinity."""
    if metrics.loss is None:
        return False
    last = metrics.loss.series.point(-1)
    return last.step > step and not math.isfinite(last.value)


def _first_chosen_metric(metrics: MetricSet) -> Metric | None:
    """Return the metric that comes first in `metrics.main`. If a name there fits several, a score is preferred."""
    chosen = [metric for metric in metrics.values() if metric.chosen is not None and metric.finite]
    if not chosen:
        return None
    return min(chosen, key=lambda metric: (metric.chosen, not metric.is_score))


def _fallback_headline(metrics: MetricSet) -> Metric | None:
    """Return the series of training that leads a result with no evaluation, or None."""
    of_training = [metric for metric in metrics.values() if not metric.eval_set]
    # Some trainers log only the terms of their loss.
    loss_terms = [metric for metric in of_training if metric.is_loss]
    task_metrics = [metric for metric in of_training if metric.role == "metric"]
    for metric in (metrics.reward, metrics.loss, *loss_terms, *task_metrics):
        if metric and metric.finite:
            return metric
    return None


def _first_matching_place(metric: Metric, patterns: Sequence[str]) -> int:
    """Return the place of the first pattern that matches the metric, or a place after all of them."""
    for place, pattern in enumerate(patterns):
        if best_match(metric.series, [pattern]):
            return place
    return len(patterns)


def _split_rank(metric: Metric) -> int:
    """Return the place of the metric's split in SPLITS. A series of training comes after all splits."""
    if metric.eval_set:
        return SPLITS.index(metric.eval_set.split)
    return len(SPLITS)
