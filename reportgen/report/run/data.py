"""Puts together the contents of report.json.

Shortened, the file looks like this:

    {
      "schema": 1,
      "name": "my-run",
      "assessment": {"overall": "sound", "ended": {"answer": "yes", "evidence": "..."}, ...},
      "result": {"weights": "best", "step": 90, "main": "eval_wer", "values": {"eval_wer": 1.56}, ...},
      "series": {"loss": {"role": "training-loss", "min": {"step": 120, "value": 0.01}, ...}, ...},
      "findings": [{"id": "loss-spike", "severity": "warning", "step": 40, ...}],
      ...
    }

Logged values keep the unit of the log. A part that the run does not have, such as `predictions`, is null. In this
module, `part and describe(part)` gives that null if `part` is None.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.result.result import Result
from reportgen.analysis.result.score import Doubt, EvalData, Score, why_not_publishable
from reportgen.analysis.result.selection import Selection
from reportgen.analysis.schedule import Schedule
from reportgen.findings.assessment import Assessment
from reportgen.findings.check import Finding
from reportgen.findings.diagnosis import Diagnosis
from reportgen.report.run.headline import headline
from reportgen.report.run.predictions import predictions_data
from reportgen.report.run.provenance import provenance_data
from reportgen.report.run.stages import stages_data
from reportgen.run import Final, Point, SavedWeights
from reportgen.sources.stage import Stage
from reportgen.wording import sentences

SCHEMA = 1


def report_data(facts: Facts, diagnosis: Diagnosis, stages: Sequence[Stage] = ()) -> dict[str, Any]:
    """Return the contents of report.json. `stages` has the trainings before this one."""
    run = facts.run
    batch = facts.batch_size
    global_step, max_steps = run.printed_progress or (run.global_step, run.max_steps)
    return {
        "schema": SCHEMA,
        "name": run.name,
        "verdict": headline(facts, diagnosis).verdict,
        "assessment": _assessment_data(diagnosis.assessment),
        "result": result_data(facts),
        "predictions": facts.predictions and predictions_data(facts.predictions, facts.match),
        "saved_weights": run.saved_weights and _saved_weights_data(run.saved_weights, facts.result),
        "kind": facts.kind,
        "sources": list(run.sources),
        "status": run.status,
        "global_step": global_step,
        "max_steps": max_steps,
        "step_unit": run.unit,
        "effective_batch_size": batch and batch.size,
        "effective_batch_size_exact": batch and batch.exact,
        "selection": facts.selection and _selection_data(facts.selection),
        "schedule": facts.schedule and _schedule_data(facts.schedule),
        "model": dict(run.setup.model),
        "hyperparameters": dict(run.setup.hyperparameters),
        "provenance": provenance_data(facts),
        "stages": stages_data(stages),
        "series": {name: _series_data(metric) for name, metric in facts.metrics.items()},
        "final": [_final_data(final) for final in run.final],
        "findings": [_finding_data(finding) for finding in diagnosis.findings],
        "checks": {check.id: ending for check, ending in diagnosis.endings.items()},
        "unchecked": [check.id for check in diagnosis.unchecked],
        "notices": list(run.notices),
    }


def result_data(facts: Facts) -> dict[str, Any]:
    """Return the `result` of report.json and index.json."""
    result = facts.result
    support = facts.support
    main = result.main
    scores = _result_scores(facts)

    recent_mean = None
    if main and main.rows > 1:
        recent_mean = main.value

    return {
        "weights": "best" if result.weights.is_best else "last",
        "assumed": result.weights.is_assumed or result.weights.kind == "unknown",
        "basis": main.basis if main else "unconfirmed",
        "doubts": _doubts_data(result),
        "step": result.weights.step,
        "scored_at": main and main.step,
        "main": main and main.metric.name,
        "recent_mean": recent_mean,
        "values": {score.metric.name: _finite_or_none(score.value) for score in scores},
        "before": {score.metric.name: score.value for score in support.before},
        "examples": main and main.data.examples,
        "test": {score.metric.name: score.value for score in support.test},
        "interval": support.interval and list(support.interval),
        "sets": _eval_sets_data(scores),
        "otherwise": _other_weights_data(scores),
    }


def _result_scores(facts: Facts) -> list[Score]:
    """Return the scores that go under `values`, with those of the headline first. A score may be listed twice.

    A test score can be of the weights although the other values are from an earlier step. It is then left out here,
    and stands only under `test`.
    """
    result = facts.result
    is_headline_of_the_weights = result.main in result.own_scores
    scores = list(result.leading)
    for score in result.scores:
        if is_headline_of_the_weights or score not in facts.support.test:
            scores.append(score)
    return scores


def _doubts_data(result: Result) -> list[dict[str, Any]]:
    """Return each doubt once, with the series that it is about."""
    names_by_doubt: dict[Doubt, list[str]] = defaultdict(list)
    if result.weights.doubt:
        names_by_doubt[result.weights.doubt] = []
    for score in (*result.leading, *result.scores, *result.set_aside):
        for doubt in score.doubts:
            names_by_doubt[doubt].append(score.metric.name)

    entries = []
    for doubt, names in names_by_doubt.items():
        entry = {
            "id": doubt.id,
            "series": list(dict.fromkeys(names)),
            "message": doubt.message,
            "source": doubt.source,
        }
        entries.append(entry)
    return entries


def _eval_sets_data(scores: Sequence[Score]) -> list[dict[str, Any]]:
    """Return each eval set once, with the series that were measured on it."""
    names_by_set: dict[EvalData, list[str]] = defaultdict(list)
    for score in scores:
        if score.metric.eval_set:
            names_by_set[score.data].append(score.metric.name)

    entries = []
    for eval_data, names in names_by_set.items():
        entry = asdict(eval_data)
        if eval_data.size:
            entry["size"] = list(eval_data.size)
        entry["series"] = list(dict.fromkeys(names))
        entries.append(entry)
    return entries


def _other_weights_data(scores: Sequence[Score]) -> dict[str, float | None] | None:
    """Return the scores of the other weights that the run may have left, with None where those were not evaluated."""
    values: dict[str, float | None] = {}
    for score in scores:
        other = score.otherwise
        if other is None:
            continue
        if why_not_publishable(other):
            values[other.metric.name] = None
        else:
            values[other.metric.name] = other.value
    return values or None


def _assessment_data(assessment: Assessment) -> dict[str, Any]:
    data: dict[str, Any] = {"overall": assessment.overall}
    for question, answer in assessment.answers.items():
        data[question] = {"answer": answer.answer, "evidence": answer.evidence}
    return data


def _saved_weights_data(saved: SavedWeights, result: Result) -> dict[str, Any]:
    # Several checkpoints can equal the saved weights. The result's own is preferred, and then the latest.
    step = result.weights.step
    if step not in saved.equals:
        step = max(saved.equals, default=None)
    return {
        "files": list(saved.files),
        "bytes": saved.size,
        "parameters": saved.parameters,
        "dtype": saved.dtype,
        "fingerprint": saved.fingerprint or None,
        "step": step,
    }


def _selection_data(selection: Selection) -> dict[str, Any]:
    return {
        "series": selection.metric and selection.metric.name,
        "step": selection.step,
        "value": selection.value,
        "checkpoint_step": selection.saved_step,
    }


def _schedule_data(schedule: Schedule) -> dict[str, Any]:
    return {
        "shape": schedule.shape,
        "peak": _finite_or_none(schedule.peak),
        "warmup_steps": schedule.warmup_steps,
        "estimated": not schedule.recorded,
    }


def _series_data(metric: Metric) -> dict[str, Any]:
    finite_rows = metric.logged.finite()
    # `min`, `max` and `last` give the log as it is, COCO's -1 included. The only rows left out are those of the
    # training loss whose window was partly NaN, because such a row is no value of the loss.
    if metric.role == "training-loss":
        values = metric.finite
    else:
        values = finite_rows
    return {
        "label": metric.label,
        "role": metric.role,
        "direction": metric.direction,
        "unit": metric.scale,
        "unit_inferred": metric.scale is not None and not metric.is_scale_known,
        "points": len(metric.logged),
        "non_finite": len(metric.logged) - len(finite_rows),
        "min": _point_data(values.lowest()),
        "max": _point_data(values.highest()),
        "last": _point_data(values.last()),
        "best": _point_data(metric.best),
    }


def _point_data(point: Point | None) -> dict[str, Any] | None:
    if point is None:
        return None
    return point._asdict()


def _final_data(final: Final) -> dict[str, Any]:
    values = {key: _finite_or_none(value) for key, value in final.values.items()}
    return {"source": final.source, "values": values}


def _finding_data(finding: Finding) -> dict[str, Any]:
    return {
        "id": finding.id,
        "severity": finding.severity,
        "series": finding.series,
        "step": finding.step,
        "steps": list(finding.steps),
        "title": finding.title,
        "message": sentences(f"{finding.title}.", finding.message),
    }


def _finite_or_none(value: float) -> float | None:
    """Return None for NaN and infinity, which JSON cannot hold."""
    return value if math.isfinite(value) else None
