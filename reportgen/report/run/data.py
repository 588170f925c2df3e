"""Puts together the contents of report.json."""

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
from reportgen.findings.check import Finding
from reportgen.findings.diagnosis import Diagnosis
from reportgen.report.run.headline import verdict
from reportgen.report.run.predictions import predictions_data
from reportgen.run import SavedWeights

SCHEMA = 1


def report_data(facts: Facts, diagnosis: Diagnosis) -> dict[str, Any]:
    """Return the contents of report.json."""
    run, batch, assessment = facts.run, facts.batch_size, diagnosis.assessment
    return {
        "schema": SCHEMA,
        "name": run.name,
        "verdict": verdict(facts, diagnosis),
        "assessment": {"overall": assessment.overall}
        | {name: one._asdict() for name, one in assessment.answers.items()},
        "result": result_data(facts),
        "predictions": facts.predictions and predictions_data(facts.predictions, facts.match),
        "saved_weights": run.saved_weights and _saved_weights(run.saved_weights, facts.result.weights.step),
        "kind": facts.kind,
        "sources": list(run.sources),
        "status": run.status,
        "global_step": run.global_step,
        "max_steps": run.max_steps,
        "step_unit": run.unit,
        "effective_batch_size": batch and batch.size,
        "effective_batch_size_exact": batch and batch.exact,
        "selection": facts.selection and _selection(facts.selection),
        "schedule": facts.schedule and _schedule(facts.schedule),
        "model": dict(run.setup.model),
        "hyperparameters": dict(run.setup.hyperparameters),
        "provenance": run.setup.provenance and asdict(run.setup.provenance),
        "series": {name: _series(metric) for name, metric in facts.metrics.items()},
        "final": [
            {"source": final.source, "values": {key: _finite(value) for key, value in final.values.items()}}
            for final in run.final
        ],
        "findings": [_finding(finding) for finding in diagnosis.findings],
        "checks": {check.id: ending for check, ending in diagnosis.endings.items()},
        "unchecked": [check.id for check in diagnosis.unchecked],
        "notices": list(run.notices),
    }


def result_data(facts: Facts) -> dict[str, Any]:
    """Return the `result` of report.json and index.json."""
    result, support, main = facts.result, facts.support, facts.result.main
    # A test score can be of the weights although the other values are from an earlier step.
    values = [*result.leading, *(one for one in result.scores if one not in support.test or main in result.own_scores)]
    return {
        "weights": "best" if result.weights.is_best else "last",
        "assumed": result.weights.is_assumed or result.weights.kind == "unknown",
        "basis": main.basis if main else "unconfirmed",
        "doubts": _doubts(result),
        "step": result.weights.step,
        "scored_at": main and main.step,
        "main": main and main.metric.name,
        "recent_mean": main.value if main and main.rows > 1 else None,
        "values": {score.metric.name: _finite(score.value) for score in values},
        "before": {score.metric.name: score.value for score in support.before},
        "examples": main and main.data.examples,
        "test": {score.metric.name: score.value for score in support.test},
        "interval": support.interval and list(support.interval),
        "sets": _sets(values),
        "otherwise": _otherwise(values),
    }


def _doubts(result: Result) -> list[dict[str, Any]]:
    """Return each doubt once, with the series that it is about."""
    series: dict[Doubt, dict[str, None]] = defaultdict(dict)
    if result.weights.doubt:
        series[result.weights.doubt] = {}
    for score in (*result.leading, *result.scores, *result.set_aside):
        for doubt in score.doubts:
            series[doubt][score.metric.name] = None
    return [
        {"id": doubt.id, "series": list(names), "message": doubt.message, "source": doubt.source}
        for doubt, names in series.items()
    ]


def _sets(scores: Sequence[Score]) -> list[dict[str, Any]]:
    """Return each eval set once, with the series that were measured on it."""
    series: dict[EvalData, dict[str, None]] = defaultdict(dict)
    for score in scores:
        if score.metric.eval_set:
            series[score.data][score.metric.name] = None
    return [
        asdict(data) | {"size": data.size and list(data.size), "series": list(names)} for data, names in series.items()
    ]


def _otherwise(scores: Sequence[Score]) -> dict[str, float | None] | None:
    """Return the scores of the other weights that the run may have left, with None where those were not evaluated."""
    others = [score.otherwise for score in scores if score.otherwise]
    return {other.metric.name: None if why_not_publishable(other) else other.value for other in others} or None


def _saved_weights(saved: SavedWeights, step: int | None) -> dict[str, Any]:
    return {
        "files": list(saved.files),
        "bytes": saved.size,
        "parameters": saved.parameters,
        "dtype": saved.dtype,
        "fingerprint": saved.fingerprint or None,
        "step": step if step in saved.equals else max(saved.equals, default=None),
    }


def _selection(selection: Selection) -> dict[str, Any]:
    return {
        "series": selection.metric and selection.metric.name,
        "step": selection.step,
        "value": selection.value,
        "checkpoint_step": selection.saved_step,
    }


def _schedule(schedule: Schedule) -> dict[str, Any]:
    return {"shape": schedule.shape, "peak": _finite(schedule.peak), "warmup_steps": schedule.warmup_steps}


def _series(metric: Metric) -> dict[str, Any]:
    logged = metric.logged.finite()
    # These three give the log as it is, COCO's -1 included. A partly NaN window alone is no value of the loss.
    stated = metric.finite if metric.role == "training-loss" else logged
    points = {"min": stated.lowest(), "max": stated.highest(), "last": stated.last(), "best": metric.best}
    return {
        "label": metric.label,
        "role": metric.role,
        "direction": metric.direction,
        "unit": metric.scale,
        "unit_inferred": metric.scale is not None and not metric.is_scale_known,
        "points": len(metric.logged),
        "non_finite": len(metric.logged) - len(logged),
        **{name: point and point._asdict() for name, point in points.items()},
    }


def _finding(finding: Finding) -> dict[str, Any]:
    return {
        "id": finding.id,
        "severity": finding.severity,
        "series": finding.series,
        "step": finding.step,
        "steps": list(finding.steps),
        "title": finding.title,
        "message": f"{finding.title}. {finding.message}",
    }


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
