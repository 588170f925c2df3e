"""Joins the evaluations in the callback's record with those in the log and in the results files.

Made             Becomes
before training  step 0 of its curve, if it has a curve on the same data
during training  a note on its row of the curve, which says what data and weights that row is of
after training   a set of final values; a row or a results file that repeats it is tied to it
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from reportgen.run import ALL_RESULTS, VALUE_ROUNDING, Final, Provenance, RecordedEvaluation, Series
from reportgen.sources.assemble.eval_size import PRINTED_ROUNDING, Size
from reportgen.sources.data_fingerprint import compare_data
from reportgen.sources.file_names import RECORD
from reportgen.sources.weights.stamps import compare_stamps

_Rows = dict[tuple[str, int], RecordedEvaluation]


class WithRecord(NamedTuple):
    """The values of a run, with what the record adds to them."""

    series: dict[str, Series]
    finals: tuple[Final, ...]
    rows: _Rows
    sizes: dict[str, Size]
    """The size of each eval set that the record has, by its prefix."""


def join_record(provenance: Provenance | None, series: Mapping[str, Series], finals: Sequence[Final]) -> WithRecord:
    """Return the series and the final values of a run, joined with its record."""
    if provenance is None or not provenance.evaluations:
        return WithRecord(dict(series), tuple(finals), {}, {})

    rows: _Rows = {}
    for evaluation in provenance.evaluations:
        if evaluation.when == "during" and _is_on_the_curves(evaluation, series):
            rows[evaluation.prefix, evaluation.step] = evaluation  # After a resume, the later launch counts.

    joined_series = dict(series)
    last_rows = {row.prefix: row for row in rows.values()}
    for evaluation in evaluations_of_starting_weights(provenance):
        last_row = last_rows.get(evaluation.prefix)
        if last_row and compare_data(evaluation.data, last_row.data) != "different":
            joined_series |= _curves_from_step_zero(evaluation, joined_series)
            rows.setdefault((evaluation.prefix, 0), replace(evaluation, step=0))

    outside_training = [evaluation for evaluation in provenance.evaluations if evaluation.when != "during"]
    after = [evaluation for evaluation in outside_training if evaluation.when == "after"]
    tied_finals = [_tie_to_record(final, outside_training) for final in finals]

    sizes: dict[str, Size] = {}
    for evaluation in (*after, *last_rows.values()):  # The set of a curve takes priority.
        if evaluation.examples:
            sizes[evaluation.prefix] = (evaluation.examples, evaluation.examples)
    return WithRecord(joined_series, (*tied_finals, *_finals_only_in_record(after, tied_finals)), rows, sizes)


def evaluations_of_starting_weights(provenance: Provenance) -> list[RecordedEvaluation]:
    """Return the evaluations of the weights from which the training began, with the latest first.

    A script may also evaluate other weights before it trains, such as a checkpoint that it is going to resume from.
    """
    evaluations = []
    for evaluation in reversed(provenance.evaluations):
        if evaluation.when != "before":
            continue
        match = "unknown"
        if evaluation.weights and provenance.starting_weights:
            match = compare_stamps(evaluation.weights, provenance.starting_weights)
        if match == "same" or (match == "unknown" and evaluation.step == 0):
            evaluations.append(evaluation)
    return evaluations


def final_of(evaluation: RecordedEvaluation) -> Final:
    """Return a recorded evaluation as a set of final values."""
    values = own_values(evaluation)
    return Final(RECORD, values, dict.fromkeys(values, evaluation.prefix), recorded={evaluation.prefix: evaluation})


def own_values(evaluation: RecordedEvaluation) -> dict[str, float]:
    """Return the values that an evaluation measured, without those that the Trainer adds, such as the epoch."""
    start = f"{evaluation.prefix}_"
    return {key: value for key, value in evaluation.metrics.items() if key.startswith(start)}


def _is_on_the_curves(evaluation: RecordedEvaluation, series: Mapping[str, Series]) -> bool:
    """Return whether the log has this evaluation's values at its step."""
    logged = {}
    for key in own_values(evaluation):
        value = series[key].at(evaluation.step) if key in series else None
        if value is not None:
            logged[key] = value
    return _repeats(logged, evaluation, relative_error=PRINTED_ROUNDING)


def _repeats(values: Mapping[str, float], evaluation: RecordedEvaluation, relative_error: float) -> bool:
    """Return whether the values share a key with an evaluation, and agree with it in all that they share."""
    shared_keys = [key for key in own_values(evaluation) if key in values]
    for key in shared_keys:
        value = values[key]
        recorded = evaluation.metrics[key]
        are_both_nan = math.isnan(value) and math.isnan(recorded)
        if not are_both_nan and not math.isclose(value, recorded, rel_tol=relative_error, abs_tol=VALUE_ROUNDING):
            return False
    return bool(shared_keys)


def _curves_from_step_zero(evaluation: RecordedEvaluation, series: Mapping[str, Series]) -> dict[str, Series]:
    """Return the curves of an evaluation's keys that begin after step 0, with its values in front."""
    curves = {}
    for key, value in own_values(evaluation).items():
        curve = series.get(key)
        if curve and curve.steps[0] > 0:
            curves[key] = replace(curve, steps=np.append(0, curve.steps), values=np.append(value, curve.values))
    return curves


def _tie_to_record(final: Final, evaluations: Sequence[RecordedEvaluation]) -> Final:
    """Return final values with the recorded evaluations that they repeat. Of several, the latest counts."""
    recorded = {}
    for evaluation in evaluations:
        if _repeats(final.values, evaluation, relative_error=PRINTED_ROUNDING):
            recorded[evaluation.prefix] = evaluation
    return replace(final, recorded=recorded)


def _finals_only_in_record(after: Sequence[RecordedEvaluation], finals: Sequence[Final]) -> list[Final]:
    """Return the evaluations after training that no row or results file has exactly and in full."""
    new_finals = []
    for evaluation in after:
        values = own_values(evaluation)
        copies = [final for final in finals if final.recorded.get(evaluation.prefix) is evaluation]
        # The scores in all_results.json are never used.
        if not any(copy.source != ALL_RESULTS and values.items() <= copy.values.items() for copy in copies):
            new_finals.append(final_of(evaluation))
    return new_finals
