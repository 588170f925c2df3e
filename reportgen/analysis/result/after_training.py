"""Collects the values from after training, and sorts their scores into trusted ones and those in doubt.

The name of a score proves little. Scripts save a test set as `eval_results.json`, predict the validation set again as
`test_results.json`, and leave the files of an earlier launch behind.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from reportgen.analysis.metrics.describe import describe_final
from reportgen.analysis.metrics.metric import Metric, MetricSet
from reportgen.analysis.result.eval_data import data_of, size_at
from reportgen.analysis.result.score import Doubt, Score
from reportgen.config.schema import Metrics
from reportgen.run import ALL_RESULTS, Final, Run
from reportgen.sources.assemble.eval_size import Size, overlap, size_from
from reportgen.sources.file_names import RESULTS_SUFFIX

MOST_LISTED = 500

DescribedFinals = list[tuple[Final, list[Metric]]]


class FinalValue(NamedTuple):
    """One value from after training, and the row or file that it is from."""

    metric: Metric
    final: Final

    @property
    def source(self) -> str:
        return self.final.source

    @property
    def size(self) -> Size | None:
        """Return the size of the set, as this evaluation's own speed shows it."""
        prefix, values = self.metric.series.prefix, self.final.values
        return size_from(values.get(f"{prefix}_samples_per_second"), values.get(f"{prefix}_runtime"))

    @property
    def value(self) -> float:
        return float(self.metric.series.values[0])


def describe_finals(finals: Sequence[Final], curves: MetricSet, settings: Metrics) -> DescribedFinals:
    """Return each set of final values together with the meaning of its values."""
    if len(finals) > 2 * MOST_LISTED:  # A log whose rows all lack a step may have a million, which no page could show.
        finals = [*finals[:MOST_LISTED], *finals[-MOST_LISTED:]]
    return [(final, describe_final(final, curves, settings)) for final in finals]


def final_values(finals: DescribedFinals) -> list[FinalValue]:
    """Return the values from after training, with the most trustworthy first."""
    closing = [(final, metrics) for final, metrics in finals if final.source not in ("no-step", "earlier-summary")]
    closing.sort(key=lambda entry: entry[0].source == ALL_RESULTS)
    return [FinalValue(metric, final) for final, metrics in closing for metric in metrics]


def scores_after_training(finals: DescribedFinals) -> list[FinalValue]:
    """Return the scores from after training. They measured the weights that were in memory then.

    A score that only all_results.json has is left out, because it may be from an earlier launch.
    """
    return [closing for closing in final_values(finals) if closing.metric.is_score and closing.source != ALL_RESULTS]


Evaluation = list[FinalValue]
"""The scores of one call of evaluate() or predict()."""

_SAME_VALUE = 1e-5  # As a share. Two evaluations of the same weights differ by the order of their float32 sums.
_CLEARLY_NEARER = 0.02  # As a share. On a plateau, a test score is nearer to an earlier evaluation by chance.


@dataclass
class AfterTraining:
    trusted: list[FinalValue] = field(default_factory=list)
    """The first value of each score that is in no doubt."""
    set_aside: list[Score] = field(default_factory=list)
    """The scores that are in doubt. They are shown, and nothing relies on them."""


@dataclass(frozen=True)
class Resume:
    """The step from which the last launch went on, and the step of the weights that it left."""

    step: int
    kept_step: int


def sort_out(values: Sequence[FinalValue], run: Run, curves: MetricSet, resume: Resume | None = None) -> AfterTraining:
    """Return the scores with and without a doubt."""
    by_call: dict[object, Evaluation] = defaultdict(list)
    for value in values:
        by_call[id(value.final), value.metric.eval_set].append(value)
    evaluations = list(by_call.values())
    after = AfterTraining()
    seen: set[tuple[str, float]] = set()  # A results file repeats the row that the log has.
    trusted_names: set[str] = set()
    for evaluation in evaluations:
        doubt = _doubt(evaluation, evaluations, run, curves, resume)
        for value in evaluation:
            metric = value.metric
            if doubt is None and metric.name not in trusted_names:
                trusted_names.add(metric.name)
                after.trusted.append(value)
            elif doubt and (metric.name, value.value) not in seen:
                data = data_of(metric, run, value.size)
                after.set_aside.append(Score(metric, value.value, None, data=data, doubts=(doubt,)))
            seen.add((metric.name, value.value))
    return after


def _doubt(
    evaluation: Evaluation, evaluations: list[Evaluation], run: Run, curves: MetricSet, resume: Resume | None
) -> Doubt | None:
    first = evaluation[0]
    source = first.source
    where = source if source.endswith(RESULTS_SUFFIX) else "the evaluation after training"
    if first.final.is_older_than_training:
        return Doubt(
            "older-than-training", f"{where} is older than this training, and may be of an earlier one", source
        )
    curve = curves.get(first.metric.name) or _curve_of_the_set(first.metric, curves)
    usual = data_of(curve, run, size_at(curve, run, int(curve.series.steps[-1]))) if curve else None
    if usual and _sizes_differ(first.size, usual.size):
        own = data_of(first.metric, run, first.size)
        sizes = f"it has {own.size_in_words}, and the {usual.split} set has {usual.size_in_words}"
        return Doubt("other-set", f"{where} is of another set: {sizes}", source)
    if first.metric.is_of_a_test and _repeats_the_validation(evaluation, evaluations, run, curves):
        message = f"the test scores in {where} repeat the validation scores, so they are of the validation set"
        return Doubt("validation-set", message, source)
    is_stamped = first.final.epoch is not None or not source.endswith(RESULTS_SUFFIX)
    if resume and not is_stamped and _fits_the_earlier_launch(evaluation, curves, resume):
        message = f"{where} fits the weights from before the resume at {run.at(resume.step)} better than the final ones"
        return Doubt("before-resume", message, source)
    return None


def _curve_of_the_set(metric: Metric, curves: MetricSet) -> Metric | None:
    return next((curve for curve in curves.values() if curve.series.prefix == metric.series.prefix), None)


def _sizes_differ(one: Size | None, other: Size | None) -> bool:
    return one is not None and other is not None and overlap(one, other) is None


def _validation_curves(curves: MetricSet) -> list[dict[str, Metric]]:
    """Return the scores of each validation set, by their names without the set."""
    by_set: dict[object, dict[str, Metric]] = defaultdict(dict)
    for curve in curves.values():
        if curve.is_score and not curve.is_of_a_test:
            by_set[curve.eval_set][curve.bare_name] = curve
    return list(by_set.values())


def _repeats_the_validation(test: Evaluation, evaluations: list[Evaluation], run: Run, curves: MetricSet) -> bool:
    for other in evaluations:
        row = {value.metric.bare_name: value.value for value in other}
        # A test set that was also evaluated as `eval` is still a test set, if the curve is of a set of another size.
        is_validation = not other[0].metric.is_of_a_test and not _doubt(other, [], run, curves, None)
        if is_validation and _is_the_same_evaluation(test, row, other[0].size):
            return True
    for own in _validation_curves(curves):
        shared = next((value for value in test if value.metric.bare_name in own), None)
        if shared is None:
            continue
        curve = own[shared.metric.bare_name]
        for step, logged in zip(curve.series.steps.tolist(), curve.series.values.tolist(), strict=True):
            if math.isclose(logged, shared.value, rel_tol=_SAME_VALUE):
                row = {name: value for name, metric in own.items() if (value := metric.series.at(step)) is not None}
                if _is_the_same_evaluation(test, row, size_at(curve, run, step)):
                    return True
    return False


def _is_the_same_evaluation(test: Evaluation, row: dict[str, float], size: Size | None) -> bool:
    """Two sets can share one round score, or score 100% in everything. So it takes a loss, two values or one size."""
    shared = [value for value in test if value.metric.bare_name in row]
    are_equal = all(math.isclose(value.value, row[value.metric.bare_name], rel_tol=_SAME_VALUE) for value in shared)
    if not are_equal or _sizes_differ(test[0].size, size):
        return False
    telling = {value.value: value.metric for value in shared if value.value not in (0, 1, 100)}
    has_a_loss = any(metric.is_loss for metric in telling.values())
    return has_a_loss or len(telling) > 1 or bool(telling and test[0].size and size)


def _fits_the_earlier_launch(evaluation: Evaluation, curves: MetricSet, resume: Resume) -> bool:
    """Return whether scores are nearer to the validation scores before the resume than to those of the kept weights."""
    validation_sets = _validation_curves(curves)
    if resume.kept_step <= resume.step or not validation_sets:
        return False
    eval_set = evaluation[0].metric.eval_set
    qualifier = eval_set.qualifier if eval_set else ""
    paired = [own for own in validation_sets if _qualifier_of(own) == qualifier]
    own = (paired or validation_sets)[0]
    to_earlier, to_kept = [], []
    for value in evaluation:
        if value.metric.bare_name not in own or not math.isfinite(value.value):
            continue
        series = own[value.metric.bare_name].finite
        earlier = series.where((series.steps > 0) & (series.steps <= resume.step))
        kept = series.where(series.steps <= resume.kept_step).last()
        if not earlier or kept is None:
            continue
        # The earlier launch left its last weights, or its best.
        best = earlier.highest() if value.metric.direction == "max" else earlier.lowest()
        to_earlier.append(min(_gap(value.value, point.value) for point in (earlier.last(), best) if point))
        to_kept.append(_gap(value.value, kept.value))
    return bool(to_kept) and fmean(to_earlier) + _CLEARLY_NEARER < fmean(to_kept)


def _qualifier_of(curves: dict[str, Metric]) -> str:
    eval_set = next(iter(curves.values())).eval_set
    return eval_set.qualifier if eval_set else ""


def _gap(one: float, other: float) -> float:
    """Return the difference of two values as a share of the larger."""
    return abs(one - other) / (max(abs(one), abs(other)) or 1)
