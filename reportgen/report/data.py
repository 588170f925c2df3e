"""report.json."""

import math
from typing import Any

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics import Metric
from reportgen.findings.diagnosis import Diagnosis

SCHEMA = 1


def report_data(facts: Facts, diagnosis: Diagnosis) -> dict[str, Any]:
    run, selection, schedule, batch = facts.run, facts.selection, facts.schedule, facts.batch_size
    return {
        "schema": SCHEMA,
        "name": run.name,
        "sources": list(run.sources),
        "status": run.status,
        "global_step": run.global_step,
        "max_steps": run.max_steps,
        "effective_batch_size": batch and batch.size,
        "effective_batch_size_exact": batch and batch.exact,
        "selection": selection
        and {
            "series": selection.metric and selection.metric.name,
            "step": selection.step,
            "value": selection.value,
            "checkpoint_step": selection.checkpoint_step,
        },
        "schedule": schedule
        and {"shape": schedule.shape, "peak": _finite(schedule.peak), "warmup_steps": schedule.warmup_steps},
        "model": dict(run.setup.model),
        "hyperparameters": dict(run.setup.hyperparameters),
        "series": {name: _series(metric) for name, metric in facts.metrics.items()},
        "final": [
            {"source": final.source, "values": {key: _finite(value) for key, value in final.values.items()}}
            for final in run.final
        ],
        "findings": [
            {
                "id": finding.id,
                "severity": finding.severity,
                "series": finding.series,
                "step": finding.step,
                "steps": list(finding.steps),
                "message": finding.message,
            }
            for finding in diagnosis.findings
        ],
        "unchecked": list(diagnosis.unchecked),
        "notices": list(run.notices),
    }


def _series(metric: Metric) -> dict[str, Any]:
    points = {"min": metric.lowest, "max": metric.highest, "last": metric.last, "best": metric.best}
    return {
        "direction": metric.direction,
        "unit": metric.unit,
        "points": len(metric.series),
        "non_finite": len(metric.series) - len(metric.finite),
        **{name: point and point._asdict() for name, point in points.items()},
    }


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
