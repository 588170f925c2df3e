"""Reads what a diff needs out of a report.json, whichever release wrote it."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from reportgen.analysis.intervals import Interval
from reportgen.analysis.metrics.describe import describe
from reportgen.analysis.metrics.metric import Direction, Metric, Scale
from reportgen.analysis.metrics.scales import Evidence, assign_scales, is_for_percent
from reportgen.analysis.predictions.paired import PerExample
from reportgen.analysis.result.eval_data import named_data
from reportgen.analysis.result.result import main_metrics
from reportgen.analysis.result.score import Basis, Doubt, EvalData, Score, ScoredModel
from reportgen.config.schema import Metrics
from reportgen.run import Provenance, Series, Setting
from reportgen.sources.assemble.eval_size import size_from
from reportgen.sources.formats.keys import eval_prefixes
from reportgen.sources.setup.settings import kind_of_model
from reportgen.wording import uncapitalised


class _StoredPoint(BaseModel):
    step: int
    value: float


class _StoredSeries(BaseModel):
    direction: Direction | None = None
    unit: Scale | None = None
    unit_inferred: bool | None = None
    min: _StoredPoint | None = None
    max: _StoredPoint | None = None
    last: _StoredPoint | None = None
    best: _StoredPoint | None = None

    @property
    def points(self) -> list[_StoredPoint]:
        return [point for point in (self.min, self.max, self.last, self.best) if point]


class _StoredDoubt(BaseModel):
    id: str
    series: list[str]
    message: str
    source: str | None = None


@dataclass(frozen=True)
class _StoredEvalSet(EvalData):
    series: tuple[str, ...] = ()


class _StoredResult(BaseModel):
    main: str | None
    values: dict[str, float | None]
    weights: str = "last"
    assumed: bool = False
    step: int | None = None
    scored_at: int | None = None
    basis: Basis = "configured"
    doubts: list[_StoredDoubt] | None = None
    sets: list[_StoredEvalSet] = []
    otherwise: dict[str, float | None] | None = None
    recent_mean: float | None = None
    examples: int | None = None
    interval: Interval | None = None


class _StoredSelection(BaseModel):
    step: int | None = None


class _StoredFinal(BaseModel):
    values: dict[str, float | None]


class _StoredWeights(BaseModel):
    fingerprint: str | None = None


class _StoredPredictions(BaseModel):
    file: str = ""
    examples: int = 0
    matches: str | None = None
    per_example: PerExample | None = None
    interval: Interval | None = None


class StoredFinding(BaseModel):
    id: str
    severity: str
    title: str = ""
    message: str = ""

    @property
    def is_error(self) -> bool:
        return self.severity == "error"


class StoredReport(BaseModel):
    """The fields that a diff uses. Release 1.0.0 wrote no `result`, and those up to 1.3.0 no doubts or sets."""

    version: Literal[1] = Field(alias="schema")
    name: str
    status: str
    global_step: int | None = None
    saved_weights: _StoredWeights | None = None
    series: dict[str, _StoredSeries]
    findings: list[StoredFinding]
    result: _StoredResult | None = None
    selection: _StoredSelection | None = None
    final: list[_StoredFinal] = []
    predictions: _StoredPredictions | None = None
    model: dict[str, Setting] = {}
    hyperparameters: dict[str, Setting] = {}
    provenance: Provenance | None = None


@dataclass(frozen=True)
class Side:
    """The old or the new version of a run."""

    report: StoredReport
    main: str | None
    scores: dict[str, Score]
    """The scores, by their usual names. `main` is such a name too, and so are the keys of `intervals`."""
    intervals: dict[str, Interval]


def side_of(report: StoredReport, settings: Metrics) -> Side:
    """Return the scores of a stored report, with their meaning."""
    values = report.result.values if report.result else _values_before_there_was_a_result(report)
    last: dict[str, Any] = {key: value for final in report.final for key, value in final.values.items()}
    last |= {name: series.last.value for name, series in report.series.items() if series.last}
    metrics = _metrics(report, values, eval_prefixes([*last, *values], may_be_summary=False), settings)
    result = report.result or _StoredResult(main=_first_choice(metrics, settings), values=values)
    if result.doubts is None:
        result = _with_doubts(result, report)
    scores, intervals = {}, {}
    for metric in metrics:
        data = next((known for known in result.sets if metric.name in known.series), None)
        scores[metric.usual_name] = _score(metric, data or _data_from_the_speed(metric, result, last), result, report)
        own_interval = result.interval if metric.name == result.main else None
        if interval := own_interval or _interval_from_predictions(report, metric):
            intervals[metric.usual_name] = interval
    main = next((metric.usual_name for metric in metrics if metric.name == result.main), None)
    return Side(report, main, scores, intervals)


def _score(metric: Metric, data: EvalData, result: _StoredResult, report: StoredReport) -> Score:
    value = result.values[metric.name]
    if metric.name == result.main and result.recent_mean:  # Up to 1.2.0, `values` had the last row.
        value = result.recent_mean
    # A doubt with a source is about a score that was set aside, which may have the same name.
    stored = [doubt for doubt in result.doubts or () if metric.name in doubt.series and doubt.source is None]
    doubts = tuple(Doubt(doubt.id, doubt.message) for doubt in stored)
    fingerprint = report.saved_weights.fingerprint if report.saved_weights else None
    score = Score(
        metric,
        math.nan if value is None else value,
        result.step,
        data=data,
        model=ScoredModel(kind_of_model(report.model), fingerprint or ""),
    )
    otherwise = None
    if result.otherwise and metric.name in result.otherwise:
        other_value = result.otherwise[metric.name]
        if other_value is None:
            unevaluated = Doubt("not-evaluated", "the run may have left other weights, which have no usable score")
            otherwise = replace(score, value=math.nan, doubts=(unevaluated,))
        else:
            otherwise = replace(score, value=other_value)
    basis = result.basis if result.basis != "unconfirmed" else "configured"
    return replace(score, basis="unconfirmed" if doubts else basis, doubts=doubts, otherwise=otherwise)


def _with_doubts(result: _StoredResult, report: StoredReport) -> _StoredResult:
    """Work out the doubts of a report that was written before those were stored."""
    names = list(result.values)
    doubts = []
    for finding in report.findings:
        if finding.id in ("broken-weights", "other-weights"):
            doubts.append(_StoredDoubt(id=finding.id, series=names, message=uncapitalised(finding.title)))
    otherwise = None
    if result.assumed:
        doubts.append(_StoredDoubt(id="assumed-weights", series=names, message="the saved weights are only assumed"))
        ends = {name: report.series[name].last for name in names if name in report.series}
        otherwise = {name: end.value if end and end.step == report.global_step else None for name, end in ends.items()}
    if result.scored_at != result.step:
        evaluated = list(eval_prefixes(names, may_be_summary=False))
        doubts.append(
            _StoredDoubt(id="not-evaluated", series=evaluated, message="the saved weights were not evaluated")
        )
    return result.model_copy(update={"doubts": doubts, "otherwise": otherwise})


def _data_from_the_speed(metric: Metric, result: _StoredResult, last: dict[str, Any]) -> EvalData:
    """Work out a score's data for a report that was written before the sets were stored."""
    if metric.eval_set is None:
        return EvalData()
    data = named_data(metric.eval_set)
    if metric.name == result.main and result.examples:
        return replace(data, size=(result.examples, result.examples), examples=result.examples)
    prefix = metric.series.prefix
    return replace(data, size=size_from(last.get(f"{prefix}_samples_per_second"), last.get(f"{prefix}_runtime")))


def _metrics(
    report: StoredReport, values: dict[str, float | None], prefixes: dict[str, str], settings: Metrics
) -> list[Metric]:
    """Describe each score by its name. The direction and unit are the report's own, because it saw the whole curve."""
    series = []
    for name, value in values.items():
        known = [point.value for point in report.series.get(name, _StoredSeries()).points] or [
            np.nan if value is None else value
        ]
        series.append(Series(name, np.arange(len(known)), np.array(known), prefixes.get(name)))
    described = assign_scales(list(describe(series, settings).values()), settings, Evidence())
    curves = {metric.bare_name: report.series[metric.name] for metric in described if metric.name in report.series}
    return [
        _as_reported(metric, curve, settings)
        if (curve := report.series.get(metric.name) or curves.get(metric.bare_name))
        else metric
        for metric in described
    ]


def _as_reported(metric: Metric, curve: _StoredSeries, settings: Metrics) -> Metric:
    scale = curve.unit or metric.scale
    is_known = (curve.unit is not None and curve.unit_inferred is False) or (
        metric.is_scale_known and metric.scale == scale
    )
    in_percent = is_for_percent(metric, scale, settings)
    return replace(metric, direction=curve.direction, scale=scale, is_scale_known=is_known, in_percent=in_percent)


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
