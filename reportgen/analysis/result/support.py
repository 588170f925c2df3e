"""Finds what a reader needs to weigh a result: the score before training, the size of the set, and the test score."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from reportgen.analysis.metrics.metric import Metric, MetricSet
from reportgen.analysis.metrics.patterns import words
from reportgen.analysis.result.result import Result, Score
from reportgen.analysis.result.selection import Selection
from reportgen.run import VALUE_ROUNDING, Run

Interval = tuple[float, float]

_Z = 1.959964  # For 95%.
# With one of these words, an accuracy is not the share of examples that were right.
_NOT_BY_EXAMPLE = {"token", "tokens", "balanced", "mean", "macro", "weighted", "overall", "pixel", "word", "char"}


@dataclass(frozen=True)
class Support:
    before: Sequence[Score] = ()
    """The scores at step 0."""
    test: Sequence[Score] = ()
    """The scores of these weights on a test set."""
    examples: int | None = None
    """The size of the eval set behind the headline."""
    interval: Interval | None = None
    """The headline's 95% interval, in the logged unit."""
    main_before: Score | None = None
    main_test: Score | None = None
    """The headline metric on a test set, unless the headline itself is of one."""
    chose_the_weights: bool = False
    """Whether the headline's eval set also picked the checkpoint, which flatters its score."""


def find_support(run: Run, result: Result, metrics: MetricSet, selection: Selection | None) -> Support:
    """Return what the run shows about its result."""
    main = result.main
    if main is None or not result.is_evaluated:
        return Support()
    before = _before(run, metrics)
    test = [one for one in result.publishable if one.metric.eval_set and one.metric.eval_set.split == "test"]
    namesakes = (one for one in test if one.metric.bare_name == main.metric.bare_name and main not in test)
    examples = examples_of(main.metric, run)
    chooser = selection.metric if selection and result.weights.choice == "best" else None
    return Support(
        before=before,
        test=test,
        examples=examples,
        interval=interval_of(main, examples),
        main_before=next((one for one in before if one.metric.name == main.metric.name), None),
        main_test=next(namesakes, None),
        chose_the_weights=chooser is not None and chooser.eval_set == main.metric.eval_set,
    )


def examples_of(metric: Metric, run: Run) -> int | None:
    """Return the size of a metric's eval set, if the log allows only one."""
    low, high = run.eval_sizes.get(metric.series.prefix or "", (0, 1))
    return int(low) if low == high else None


def interval_of(score: Score, examples: int | None) -> Interval | None:
    """Return an interval for a score that is the share of right examples. Other scores need more than their count."""
    metric = score.metric
    counts_examples = metric.measure == "accuracy" or metric.family in ("exact_match", "exact", "em")
    if not examples or not counts_examples or not _NOT_BY_EXAMPLE.isdisjoint(words(metric.bare_name).split("_")):
        return None
    share = score.value / metric.whole
    # An accuracy over tokens or pixels gives no whole number of examples.
    if not 0 <= share <= 1 or abs(share * examples - round(share * examples)) > VALUE_ROUNDING * examples:
        return None
    low, high = wilson(share, examples)
    return low * metric.whole, high * metric.whole


def wilson(share: float, examples: int) -> Interval:
    """Return Wilson's 95% interval for a share of independent examples."""
    middle = share + _Z**2 / (2 * examples)
    reach = _Z * math.sqrt(share * (1 - share) / examples + (_Z / (2 * examples)) ** 2)
    scale = 1 + _Z**2 / examples
    return max((middle - reach) / scale, 0), min((middle + reach) / scale, 1)


def _before(run: Run, metrics: MetricSet) -> list[Score]:
    # Tools that count from 0 have trained by then, and log a training loss there.
    if run.unit != "step" or not run.global_step or (metrics.loss and metrics.loss.series.at(0) is not None):
        return []
    values = {metric: metric.finite.at(0) for metric in metrics.values() if metric.is_score}
    return [Score(metric, value) for metric, value in values.items() if value is not None]
