"""Collects the values from after training, and sorts their scores into trusted ones and those in doubt.

The name of a score proves little. Scripts save a test set as `eval_results.json`, predict the validation set again as
`test_results.json`, and leave the files of an earlier launch behind. So each evaluation is compared with the curves
and with the other evaluations. `_find_doubt` has the rules. Where the callback has recorded an evaluation, its record
decides instead, in `recorded_doubts.py`.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from reportgen.analysis.metrics.describe import describe_final
from reportgen.analysis.metrics.metric import Metric, MetricSet
from reportgen.analysis.result.eval_data import eval_data_at, eval_size_at, find_eval_data
from reportgen.analysis.result.recorded_doubts import (
    doubt_about_data,
    doubt_about_weights,
    is_known_to_be_no_validation,
    usual_evaluation,
)
from reportgen.analysis.result.score import Doubt, EvalData, Score
from reportgen.analysis.result.stamps import Relation
from reportgen.config.schema import Metrics
from reportgen.run import ALL_RESULTS, Final, RecordedEvaluation, Run
from reportgen.sources.assemble.eval_size import Size, overlap, size_in_row
from reportgen.sources.data_fingerprint import compare_data
from reportgen.sources.file_names import RECORD, RESULTS_SUFFIX

# A log whose rows all lack a step may have a million sets of final values, which no page could show.
# This many are kept from each end.
MOST_LISTED = 500
# As a share. Two evaluations of the same weights differ by the order of their float32 sums.
_SAME_VALUE = 1e-5
# As a share. On a plateau, a test score is nearer to an earlier evaluation by chance.
_CLEARLY_NEARER = 0.02
# Two different sets can both score nothing, or 100% on either scale.
_EXTREME_SCORES = (0, 1, 100)

DescribedFinals = list[tuple[Final, list[Metric]]]
"""Each set of final values, with a metric of one point for each of its values."""


class FinalValue(NamedTuple):
    """One value from after training, and the row or file that it is from."""

    metric: Metric
    final: Final

    @property
    def source(self) -> str:
        return self.final.source

    @property
    def recorded(self) -> RecordedEvaluation | None:
        """Return the callback's record of this value's evaluation, or None."""
        return self.final.recorded.get(self.metric.series.prefix or "")

    @property
    def size(self) -> Size | None:
        """Return the size of the set, as the record or else this evaluation's own speed shows it."""
        if self.recorded and self.recorded.examples:
            return self.recorded.examples, self.recorded.examples
        return size_in_row(self.final.values, self.metric.series.prefix)

    @property
    def value(self) -> float:
        return float(self.metric.series.values[0])


_Evaluation = list[FinalValue]
"""The scores of one call of evaluate() or predict(). They share their source, their eval set and its size."""

_CurvesOfSet = dict[str, Metric]
"""The curves of one eval set, by their names without the set."""


@dataclass
class AfterTraining:
    """The scores from after training, sorted by whether the result may use them."""

    trusted: list[FinalValue] = field(default_factory=list)
    """The first value of each score that is in no doubt."""
    set_aside: list[Score] = field(default_factory=list)
    """The scores that are in doubt. They are shown, and nothing relies on them."""


@dataclass(frozen=True)
class Resume:
    """The step from which the last launch went on, and the step of the weights that it left."""

    step: int
    kept_step: int


RelateWeights = Callable[[RecordedEvaluation], Relation]
"""A function that tells whether a recorded evaluation measured the weights of the result."""


def describe_finals(finals: Sequence[Final], curves: MetricSet, settings: Metrics) -> DescribedFinals:
    """Return each set of final values together with the meaning of its values."""
    if len(finals) > 2 * MOST_LISTED:
        finals = [*finals[:MOST_LISTED], *finals[-MOST_LISTED:]]
    return [(final, describe_final(final, curves, settings)) for final in finals]


def final_values(finals: DescribedFinals) -> list[FinalValue]:
    """Return the values from after training. Those of all_results.json come last, as they are the least trustworthy."""
    values = []
    for final, metrics in finals:
        if final.source in ("no-step", "earlier-summary"):
            continue
        for metric in metrics:
            values.append(FinalValue(metric, final))
    return sorted(values, key=lambda value: value.source == ALL_RESULTS)


def scores_after_training(finals: DescribedFinals) -> list[FinalValue]:
    """Return the scores from after training. They measured the weights that were in memory then.

    A score that only all_results.json has is left out, because it may be from an earlier launch.
    """
    values = final_values(finals)
    return [value for value in values if value.metric.is_score and value.source != ALL_RESULTS]


def split_by_trust(
    values: Sequence[FinalValue],
    run: Run,
    curves: MetricSet,
    resume: Resume | None = None,
    relate_weights: RelateWeights = lambda _: "unknown",
) -> AfterTraining:
    """Sort scores from after training into the trusted ones and those in doubt."""
    evaluations = _latest_recorded_first(_group_by_evaluation(values), run)
    after = AfterTraining()
    trusted_names: set[str] = set()
    # A results file repeats the row that the log has, and the repeat is not listed.
    seen: set[tuple[str, float]] = set()

    for evaluation in evaluations:
        doubt = _find_recorded_doubt(evaluation[0], run, relate_weights)
        doubt = doubt or _find_doubt(evaluation, evaluations, run, curves, resume)
        for final_value in evaluation:
            metric = final_value.metric
            if doubt is None:
                if metric.name not in trusted_names:
                    trusted_names.add(metric.name)
                    after.trusted.append(final_value)
            elif (metric.name, final_value.value) not in seen:
                data = find_eval_data(metric, run, final_value.size, final_value.recorded)
                after.set_aside.append(Score(metric, final_value.value, None, data=data, doubts=(doubt,)))
            seen.add((metric.name, final_value.value))
    return after


def _group_by_evaluation(values: Sequence[FinalValue]) -> list[_Evaluation]:
    """Group the values that come from the same row or file, and are of the same eval set."""
    groups: dict[object, _Evaluation] = defaultdict(list)
    for value in values:
        # A Final holds dicts, so it cannot be a key itself.
        groups[id(value.final), value.metric.eval_set].append(value)
    return list(groups.values())


def _latest_recorded_first(evaluations: list[_Evaluation], run: Run) -> list[_Evaluation]:
    """Return the evaluations in the order in which they count. Those that were not recorded keep their order."""
    place_by_id = {id(recorded): place for place, recorded in enumerate(run.recorded("after"))}

    def precedence(evaluation: _Evaluation) -> tuple[int, bool]:
        first = evaluation[0]
        return -place_by_id.get(id(first.recorded), -1), first.source != RECORD  # A copy may be rounded.

    return sorted(evaluations, key=precedence)


def _find_recorded_doubt(value: FinalValue, run: Run, relate_weights: RelateWeights) -> Doubt | None:
    """Return the reason that the callback's record gives not to rely on a value's evaluation, or None."""
    source = value.source
    if recorded := value.recorded:
        doubt = doubt_about_weights(recorded, relate_weights(recorded), run, source)
        return doubt or doubt_about_data(recorded, run, source)

    is_superseded = any(other.prefix == value.metric.series.prefix for other in run.recorded("after"))
    if is_superseded and source.endswith(RESULTS_SUFFIX):
        return Doubt(
            "not-recorded",
            f"{source} is not used, because its scores differ from those recorded during the run",
            source,
        )
    return None


def _find_doubt(
    evaluation: _Evaluation, evaluations: list[_Evaluation], run: Run, curves: MetricSet, resume: Resume | None
) -> Doubt | None:
    """Return the first reason not to rely on an evaluation, or None. It is compared with `evaluations`."""
    first = evaluation[0]
    source = first.source
    is_results_file = source.endswith(RESULTS_SUFFIX)
    where = source if is_results_file else "the evaluation after training"
    recorded = first.recorded

    if first.final.is_older_than_training and not recorded:
        message = f"{where} is older than this run, and may be from an earlier run"
        return Doubt("older-than-training", message, source)

    curve_data = _data_during_training(first.metric, run, curves)
    if curve_data and _sizes_differ(first.size, curve_data.size) and not _has_usual_data(recorded, run):
        data = find_eval_data(first.metric, run, first.size, recorded)
        sizes = f"it has {data.size_in_words}, and the {curve_data.split} set has {curve_data.size_in_words}"
        return Doubt("other-set", f"{where} is from a different set: {sizes}", source)

    may_be_validation = not (recorded and is_known_to_be_no_validation(recorded, run))
    if first.metric.is_on_test_set and may_be_validation and _repeats_validation(evaluation, evaluations, run, curves):
        message = f"the test scores in {where} equal the validation scores, and seem to be from the same set"
        return Doubt("validation-set", message, source)

    # Only a results file without an epoch does not show when it was written.
    is_undated = is_results_file and first.final.epoch is None and not recorded
    if resume and is_undated and _fits_earlier_launch(evaluation, curves, resume):
        message = f"{where} may be from before the resume at {run.at(resume.step)}"
        return Doubt("before-resume", message, source)
    return None


def _has_usual_data(recorded: RecordedEvaluation | None, run: Run) -> bool:
    """Return whether the fingerprints show that an evaluation is of the set that its prefix stands for."""
    if recorded is None:
        return False
    usual = usual_evaluation(recorded.prefix, run)
    return usual is not None and usual is not recorded and compare_data(recorded.data, usual.data) == "same"


def _data_during_training(metric: Metric, run: Run, curves: MetricSet) -> EvalData | None:
    """Return the data of the last evaluation during training that has this metric's prefix, or None."""
    curve = curves.get(metric.name) or _first_curve_of_prefix(metric.series.prefix, curves)
    if curve is None:
        return None
    return eval_data_at(curve, run, int(curve.series.steps[-1]))


def _first_curve_of_prefix(prefix: str | None, curves: MetricSet) -> Metric | None:
    for curve in curves.values():
        if curve.series.prefix == prefix:
            return curve
    return None


def _sizes_differ(first: Size | None, second: Size | None) -> bool:
    """Return whether both sizes are known and contradict each other."""
    if first is None or second is None:
        return False
    return overlap(first, second) is None


def _validation_sets(curves: MetricSet) -> list[_CurvesOfSet]:
    """Return the curves of the scores of each validation set."""
    by_set: dict[object, _CurvesOfSet] = defaultdict(dict)
    for curve in curves.values():
        if curve.is_score and not curve.is_on_test_set:
            by_set[curve.eval_set][curve.bare_name] = curve
    return list(by_set.values())


def _repeats_validation(test: _Evaluation, evaluations: list[_Evaluation], run: Run, curves: MetricSet) -> bool:
    """Return whether the test scores are those of a validation, either after training or during it."""
    for other in evaluations:
        if other[0].metric.is_on_test_set:
            continue
        row = {value.metric.bare_name: value.value for value in other}
        if not _is_same_evaluation(test, row, other[0].size):
            continue
        # An `eval` that is in doubt does not count. A test set that was also evaluated as `eval` is still a
        # test set, if the curve is of a set of another size.
        if _find_doubt(other, [], run, curves, None) is None:
            return True

    return any(_repeats_logged_row(test, set_curves, run) for set_curves in _validation_sets(curves))


def _repeats_logged_row(test: _Evaluation, set_curves: _CurvesOfSet, run: Run) -> bool:
    """Return whether the test scores are those of an evaluation of this set during training."""
    shared = [value for value in test if value.metric.bare_name in set_curves]
    if not shared:
        return False

    # Search one curve for its test value, and compare the whole row only at the steps where that matches.
    curve = set_curves[shared[0].metric.bare_name]
    test_value = shared[0].value
    steps = curve.series.steps.tolist()
    for step, logged_value in zip(steps, curve.series.values.tolist(), strict=True):
        if not math.isclose(logged_value, test_value, rel_tol=_SAME_VALUE):
            continue
        if _is_same_evaluation(test, _row_at(set_curves, step), eval_size_at(curve, run, step)):
            return True
    return False


def _row_at(set_curves: _CurvesOfSet, step: int) -> dict[str, float]:
    """Return the values that were logged at a step, by their names without the set."""
    row = {}
    for name, curve in set_curves.items():
        value = curve.series.at(step)
        if value is not None:
            row[name] = value
    return row


def _is_same_evaluation(test: _Evaluation, row: dict[str, float], row_size: Size | None) -> bool:
    """Return whether the test scores equal those of a row, in a way that two different sets would hardly do.

    Two sets can share one round score, such as an accuracy of 0.9, or score 100% in everything. So it takes an equal
    loss, or two different values that are both equal, or one equal value and the same size.
    """
    shared = [value for value in test if value.metric.bare_name in row]
    for value in shared:
        if not math.isclose(value.value, row[value.metric.bare_name], rel_tol=_SAME_VALUE):
            return False
    test_size = test[0].size
    if _sizes_differ(test_size, row_size):
        return False

    # Metrics with the same value, such as accuracy and micro F1, count once.
    metrics_by_value = {}
    for value in shared:
        if value.value not in _EXTREME_SCORES:
            metrics_by_value[value.value] = value.metric
    if any(metric.is_loss for metric in metrics_by_value.values()):
        return True
    are_sizes_known = test_size is not None and row_size is not None
    values_needed = 1 if are_sizes_known else 2
    return len(metrics_by_value) >= values_needed


def _fits_earlier_launch(evaluation: _Evaluation, curves: MetricSet, resume: Resume) -> bool:
    """Return whether scores are nearer to the validation scores before the resume than to those of the kept weights."""
    validation_sets = _validation_sets(curves)
    if resume.kept_step <= resume.step or not validation_sets:
        return False
    set_curves = _matching_validation_set(evaluation[0].metric, validation_sets)

    gaps_to_earlier = []
    gaps_to_kept = []
    for final_value in evaluation:
        metric = final_value.metric
        value = final_value.value
        if metric.bare_name not in set_curves or not math.isfinite(value):
            continue
        curve = set_curves[metric.bare_name].finite
        earlier = curve.where((curve.steps > 0) & (curve.steps <= resume.step))
        kept = curve.where(curve.steps <= resume.kept_step).last()
        if not earlier or kept is None:
            continue

        # The earlier launch left its last weights, or its best.
        best = earlier.highest() if metric.direction == "max" else earlier.lowest()
        gaps = [_relative_gap(value, point.value) for point in (earlier.last(), best) if point]
        gaps_to_earlier.append(min(gaps))
        gaps_to_kept.append(_relative_gap(value, kept.value))

    if not gaps_to_kept:
        return False
    return fmean(gaps_to_earlier) + _CLEARLY_NEARER < fmean(gaps_to_kept)


def _matching_validation_set(metric: Metric, validation_sets: list[_CurvesOfSet]) -> _CurvesOfSet:
    """Return the set that goes with a metric's set, such as `dev_clean` for `test_clean`, or else the first."""
    for set_curves in validation_sets:
        any_curve = next(iter(set_curves.values()))
        if _set_qualifier(any_curve) == _set_qualifier(metric):
            return set_curves
    return validation_sets[0]


def _set_qualifier(metric: Metric) -> str:
    return metric.eval_set.qualifier if metric.eval_set else ""


def _relative_gap(first: float, second: float) -> float:
    """Return the difference of two values as a share of the larger."""
    larger = max(abs(first), abs(second))
    return abs(first - second) / (larger or 1)
