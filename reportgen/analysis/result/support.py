"""Finds what a reader needs to weigh a result: the score before training, the size of the set, and the test score."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from reportgen.analysis.intervals import Interval, wilson
from reportgen.analysis.metrics.metric import Metric, MetricSet
from reportgen.analysis.metrics.names import words
from reportgen.analysis.metrics.ties import tied_at_step_zero
from reportgen.analysis.result.after_training import DescribedFinals
from reportgen.analysis.result.result import PickMain, Result
from reportgen.analysis.result.score import Score
from reportgen.analysis.result.selection import Selection
from reportgen.run import VALUE_ROUNDING, Run
from reportgen.sources.data_fingerprint import compare_data

_EXACT_MATCH_FAMILIES = ("exact_match", "exact", "em")
# With one of these words, an accuracy is not the share of examples that were right.
_NOT_BY_EXAMPLE = {"token", "tokens", "balanced", "mean", "macro", "weighted", "overall", "pixel", "word", "char"}
# Two scores are far apart if one has this share more errors than the other.
_MIN_RELATIVE_GAP = 0.5
# They must also differ by this share of 100%, which is 3 points.
_MIN_ABSOLUTE_GAP = 0.03


@dataclass(frozen=True)
class Support:
    """The figures that a report shows beside the headline score."""

    before: Sequence[Score] = ()
    """The scores before training."""
    test: Sequence[Score] = ()
    """The scores of these weights on a test set."""
    interval: Interval | None = None
    """The headline's 95% interval, in the logged unit."""
    main_before: Score | None = None
    """The headline metric at step 0."""
    main_test: Score | None = None
    """The leading test score, preferably of the headline metric. It is None if the headline is itself a test score."""
    test_before: Score | None = None
    """The metric of `main_test` before training."""
    is_optimistic: bool = False
    """Whether the headline's eval set selected the best of several checkpoints, and no test score corrects for that."""


def find_support(
    run: Run,
    result: Result,
    metrics: MetricSet,
    at_start: DescribedFinals,
    selection: Selection | None,
    pick_main: PickMain,
) -> Support:
    """Return what the run shows about its result. `at_start` has the recorded evaluations from before training."""
    main = result.main
    if main is None or not result.scores:
        return Support()

    before = _scores_before_training(run, metrics)
    before += _recorded_before_training(at_start, result, metrics)
    test_scores = {score.metric: score for score in result.publishable if score.metric.is_on_test_set}
    main_test = _leading_test_score(main, test_scores, pick_main)
    return Support(
        before=before,
        test=list(test_scores.values()),
        interval=interval_of(main),
        main_before=_score_with_name(before, main.metric.name),
        main_test=main_test,
        test_before=_score_with_name(before, main_test.metric.name) if main_test else None,
        is_optimistic=main_test is None and _selected_the_weights(main, result, selection),
    )


def _selected_the_weights(main: Score, result: Result, selection: Selection | None) -> bool:
    """Return whether the weights won a choice among several evaluations on the headline's eval set."""
    if selection is None or selection.metric is None or not result.weights.is_best or result.weights.defect:
        return False
    metric = selection.metric
    if metric.eval_set != main.metric.eval_set or not math.isfinite(main.value):
        return False
    candidates = metric.finite.values[metric.finite.steps > 0]
    selected = metric.finite.at(selection.step or 0)
    if selected is None or len(candidates) < 2:
        return False
    # A choice in the wrong direction, or among equal scores, gains nothing.
    return bool(metric.sign * selected < (metric.sign * candidates).mean() and candidates.min() < candidates.max())


def are_far_apart(first: Score, second: Score) -> bool:
    """Return whether the gap between two scores of one metric is large enough to matter, if it is not noise.

    Accuracies of 90% and 84% are far apart, because their errors are 10% and 16%. Those of 99% and 98% are not,
    because they differ by only one point.
    """
    metric = first.metric
    gap = abs(first.value - second.value)
    if metric.scale is None:
        return gap > _MIN_RELATIVE_GAP * min(abs(first.value), abs(second.value))

    if metric.direction == "max":
        errors = [metric.whole - first.value, metric.whole - second.value]
    else:
        errors = [first.value, second.value]
    # For a score below 50%, the score itself is smaller than its errors, and the gap is measured against the score.
    smallest = min(*errors, first.value, second.value)
    return gap > max(_MIN_RELATIVE_GAP * smallest, _MIN_ABSOLUTE_GAP * metric.whole)


def interval_of(score: Score) -> Interval | None:
    """Return an interval for a score that is the share of right examples. Other scores need more than their count."""
    metric = score.metric
    examples = score.data.examples
    if not examples or not _counts_right_examples(metric):
        return None
    share = score.value / metric.whole
    if not 0 <= share <= 1:
        return None

    # An accuracy over tokens or pixels gives no whole number of examples.
    right_examples = share * examples
    if abs(right_examples - round(right_examples)) > VALUE_ROUNDING * examples:
        return None
    low, high = wilson(share, examples)
    return low * metric.whole, high * metric.whole


def _counts_right_examples(metric: Metric) -> bool:
    """Return whether the name of a metric says that it is the share of examples that were right."""
    if metric.measure != "accuracy" and metric.family not in _EXACT_MATCH_FAMILIES:
        return False
    name_words = words(metric.bare_name).split("_")
    return _NOT_BY_EXAMPLE.isdisjoint(name_words)


def _scores_before_training(run: Run, metrics: MetricSet) -> list[Score]:
    """Return the finite scores at step 0, if the model was still untrained there."""
    if run.unit != "step" or not run.global_step:
        return []
    # Tools that count from 0 have trained by then, and log a training loss there.
    if metrics.loss and metrics.loss.series.at(0) is not None:
        return []

    tied = tied_at_step_zero(metrics.values())
    scores = []
    for metric in metrics.values():
        if not metric.is_score or metric in tied:
            continue
        value = metric.finite.at(0)
        if value is not None:
            scores.append(Score(metric, value, step=0))
    return scores


def _recorded_before_training(at_start: DescribedFinals, result: Result, curves: MetricSet) -> list[Score]:
    """Return the recorded scores before training that are on no curve, such as those of a test set.

    One that was measured on other data than the result's score of the same name is left out.
    """
    scores: dict[str, Score] = {}
    for final, metrics in at_start:
        (evaluation,) = final.recorded.values()
        tied = tied_at_step_zero(metrics)
        for metric in metrics:
            value = final.values[metric.name]
            if not metric.is_score or metric in tied or metric.name in curves or not math.isfinite(value):
                continue
            later = _score_with_name(result.scores, metric.name)
            if later is None or compare_data(evaluation.data, later.data.fingerprint) != "different":
                scores.setdefault(metric.name, Score(metric, value, step=0))
    return list(scores.values())


def _score_with_name(scores: Sequence[Score], name: str) -> Score | None:
    for score in scores:
        if score.metric.name == name:
            return score
    return None


def _leading_test_score(main: Score, test_scores: dict[Metric, Score], pick_main: PickMain) -> Score | None:
    """Return the test score to show beside the headline, or None."""
    if main.metric.is_on_test_set:
        return None
    candidates = [metric for metric in test_scores if metric.bare_name == main.metric.bare_name]
    if not candidates:
        candidates = pick_main(test_scores)
    if not candidates:
        return None

    # Prefer the test set that goes with the headline's set, as `test_clean` goes with `eval_clean`.
    for metric in candidates:
        if test_scores[metric].data.name == main.data.name:
            return test_scores[metric]
    return test_scores[candidates[0]]
