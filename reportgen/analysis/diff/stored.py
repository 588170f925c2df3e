"""Reads what a diff needs out of a report.json, whichever release wrote it."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from reportgen.analysis.metrics.describe import describe
from reportgen.analysis.metrics.metric import Direction, Metric, Scale
from reportgen.analysis.metrics.scales import Evidence, is_for_percent, with_scales
from reportgen.analysis.predictions.paired import PerExample
from reportgen.analysis.result.main_metric import main_metrics
from reportgen.analysis.result.support import Interval
from reportgen.config.schema import Metrics
from reportgen.run import Provenance, Series, Setting
from reportgen.sources.assemble.eval_size import Size, size_from
from reportgen.sources.formats.keys import eval_prefixes


class _Point(BaseModel):
    step: int
    value: float


class _Series(BaseModel):
    direction: Direction | None = None
    unit: Scale | None = None
    min: _Point | None = None
    max: _Point | None = None
    last: _Point | None = None
    best: _Point | None = None

    @property
    def points(self) -> list[_Point]:
        return [point for point in (self.min, self.max, self.last, self.best) if point]


class _Result(BaseModel):
    main: str | None
    values: dict[str, float | None]
    recent_mean: float | None = None
    examples: int | None = None
    interval: Interval | None = None


class _Selection(BaseModel):
    step: int | None = None


class _Final(BaseModel):
    values: dict[str, float | None]


class _Predictions(BaseModel):
    matches: str | None = None
    per_example: PerExample | None = None
    interval: Interval | None = None


class StoredFinding(BaseModel):
    id: str
    severity: str
    title: str = ""
    message: str = ""


class StoredReport(BaseModel):
    """The fields that a diff uses. Release 1.0.0 wrote no `result`."""

    version: Literal[1] = Field(alias="schema")
    name: str
    status: str
    series: dict[str, _Series]
    findings: list[StoredFinding]
    result: _Result | None = None
    selection: _Selection | None = None
    final: list[_Final] = []
    predictions: _Predictions | None = None
    model: dict[str, Setting] = {}
    hyperparameters: dict[str, Setting] = {}
    provenance: Provenance | None = None


@dataclass(frozen=True)
class Measured:
    """One score of a run's result."""

    metric: Metric
    value: float | None
    """None if it was not a number."""
    size: Size | None
    """The number of rows that were evaluated."""
    examples: int | None
    interval: Interval | None


@dataclass(frozen=True)
class Side:
    """The old or the new version of a run."""

    report: StoredReport
    main: str | None
    scores: dict[str, Measured]
    """The scores, by their usual names. `main` is such a name too."""


def side_of(report: StoredReport, settings: Metrics) -> Side:
    """Return the scores of a stored report, with their meaning."""
    values = report.result.values if report.result else _values_before_there_was_a_result(report)
    last: dict[str, Any] = {key: value for final in report.final for key, value in final.values.items()}
    last |= {name: series.last.value for name, series in report.series.items() if series.last}
    metrics = _metrics(report, values, eval_prefixes([*last, *values], may_be_summary=False), settings)
    main = report.result.main if report.result else _first_choice(metrics, settings)
    scores = {}
    for metric in metrics:
        prefix, result = metric.series.prefix, report.result if metric.name == main else None
        size = size_from(last.get(f"{prefix}_samples_per_second"), last.get(f"{prefix}_runtime"))
        scores[metric.usual_name] = Measured(
            metric,
            (result and result.recent_mean) or values[metric.name],  # Up to 1.2.0, `values` had the last row.
            size=(result.examples, result.examples) if result and result.examples else size,
            examples=result.examples if result else None,
            interval=(result and result.interval) or _interval_from_predictions(report, metric),
        )
    return Side(report, next((metric.usual_name for metric in metrics if metric.name == main), None), scores)


def _metrics(
    report: StoredReport, values: dict[str, float | None], prefixes: dict[str, str], settings: Metrics
) -> list[Metric]:
    """Describe each score by its name. The direction and unit are the report's own, because it saw the whole curve."""
    series = []
    for name, value in values.items():
        known = [point.value for point in report.series.get(name, _Series()).points] or [
            np.nan if value is None else value
        ]
        series.append(Series(name, np.arange(len(known)), np.array(known), prefixes.get(name)))
    described = with_scales(list(describe(series, settings).values()), settings, Evidence())
    curves = {metric.bare_name: report.series[metric.name] for metric in described if metric.name in report.series}
    return [
        _as_reported(metric, curve, settings)
        if (curve := report.series.get(metric.name) or curves.get(metric.bare_name))
        else metric
        for metric in described
    ]


def _as_reported(metric: Metric, curve: _Series, settings: Metrics) -> Metric:
    scale = curve.unit or metric.scale
    return replace(metric, direction=curve.direction, scale=scale, in_percent=is_for_percent(metric, scale, settings))


def _values_before_there_was_a_result(report: StoredReport) -> dict[str, float | None]:
    """Return the scores at the selected step, as far as a series' four points tell them, or else the last scores."""
    evaluated = eval_prefixes(report.series.keys())
    scored = {
        name: one for name, one in report.series.items() if one.direction and (name in evaluated or not evaluated)
    }
    selected = report.selection.step if report.selection and report.status != "incomplete" else None
    if selected is None:
        return {name: series.last.value for name, series in scored.items() if series.last}
    return {name: point.value for name, series in scored.items() for point in series.points if point.step == selected}


def _first_choice(metrics: list[Metric], settings: Metrics) -> str | None:
    return next((metric.name for metric in (*main_metrics(metrics, "supervised", None, settings), *metrics)), None)


def _interval_from_predictions(report: StoredReport, metric: Metric) -> Interval | None:
    saved = report.predictions
    if saved is None or saved.interval is None or saved.matches != metric.name or metric.family == "cer":
        return None
    return saved.interval[0] * metric.whole, saved.interval[1] * metric.whole
