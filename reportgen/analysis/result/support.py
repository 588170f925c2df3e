"""Finds what a reader needs to weigh a result: the score before training, the size of the set, and the test score."""

from collections.abc import Sequence
from dataclasses import dataclass

from reportgen.analysis.intervals import Interval, wilson
from reportgen.analysis.metrics.metric import MetricSet
from reportgen.analysis.metrics.names import words
from reportgen.analysis.result.result import PickMain, Result
from reportgen.analysis.result.score import Score
from reportgen.analysis.result.selection import Selection
from reportgen.run import VALUE_ROUNDING, Run

# With one of these words, an accuracy is not the share of examples that were right.
_NOT_BY_EXAMPLE = {"token", "tokens", "balanced", "mean", "macro", "weighted", "overall", "pixel", "word", "char"}
# Two scores are far apart if one has half as many errors again, and they differ by 3 points.
_FAR_APART, _LEAST_GAP = 0.5, 0.03


@dataclass(frozen=True)
class Support:
    before: Sequence[Score] = ()
    """The scores at step 0."""
    test: Sequence[Score] = ()
    """The scores of these weights on a test set."""
    interval: Interval | None = None
    """The headline's 95% interval, in the logged unit."""
    main_before: Score | None = None
    main_test: Score | None = None
    """The leading test score, which is that of the headline metric if there is one, unless the headline is a test."""
    chose_the_weights: bool = False
    """Whether the headline's eval set also picked the checkpoint, which flatters its score."""


def find_support(
    run: Run, result: Result, metrics: MetricSet, selection: Selection | None, pick_main: PickMain
) -> Support:
    """Return what the run shows about its result."""
    main = result.main
    if main is None or not result.scores:
        return Support()
    before = _before(run, metrics)
    test = {score.metric: score for score in result.publishable if score.metric.is_of_a_test}
    namesakes = [metric for metric in test if metric.bare_name == main.metric.bare_name]
    leading = [] if main.metric.is_of_a_test else namesakes or pick_main(test)
    leading.sort(key=lambda metric: test[metric].data.name != main.data.name)  # `test_clean` goes with `eval_clean`.
    chooser = selection.metric if selection and result.weights.is_best else None
    return Support(
        before=before,
        test=list(test.values()),
        interval=interval_of(main),
        main_before=next((one for one in before if one.metric.name == main.metric.name), None),
        main_test=test[leading[0]] if leading else None,
        chose_the_weights=chooser is not None and chooser.eval_set == main.metric.eval_set,
    )


def are_far_apart(one: Score, other: Score) -> bool:
    """Return whether two scores of one metric differ by more than two samples of the same data would."""
    metric, gap = one.metric, abs(one.value - other.value)
    if metric.scale is None:
        return gap > _FAR_APART * min(abs(one.value), abs(other.value))
    shortfalls = [metric.whole - score.value if metric.direction == "max" else score.value for score in (one, other)]
    return gap > max(_FAR_APART * min(*shortfalls, one.value, other.value), _LEAST_GAP * metric.whole)


def interval_of(score: Score) -> Interval | None:
    """Return an interval for a score that is the share of right examples. Other scores need more than their count."""
    metric, examples = score.metric, score.data.examples
    counts_examples = metric.measure == "accuracy" or metric.family in ("exact_match", "exact", "em")
    if not examples or not counts_examples or not _NOT_BY_EXAMPLE.isdisjoint(words(metric.bare_name).split("_")):
        return None
    share = score.value / metric.whole
    # An accuracy over tokens or pixels gives no whole number of examples.
    if not 0 <= share <= 1 or abs(share * examples - round(share * examples)) > VALUE_ROUNDING * examples:
        return None
    low, high = wilson(share, examples)
    return low * metric.whole, high * metric.whole


def _before(run: Run, metrics: MetricSet) -> list[Score]:
    # Tools that count from 0 have trained by then, and log a training loss there.
    if run.unit != "step" or not run.global_step or (metrics.loss and metrics.loss.series.at(0) is not None):
        return []
    values = {metric: metric.finite.at(0) for metric in metrics.values() if metric.is_score}
    return [Score(metric, value, 0) for metric, value in values.items() if value is not None]
