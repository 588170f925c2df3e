"""Reads what a diff needs out of a report.json, whichever release wrote it.

The models below mirror a part of that file, which docs/report-json.md describes:

    {
      "schema": 1, "name": "asr", "status": "finished", "global_step": 30,
      "result": {"main": "eval_wer", "step": 30, "scored_at": 30, "values": {"eval_wer": 26.0}},
      "series": {"eval_wer": {"direction": "min", "unit": "percent", "last": {"step": 30, "value": 26.0}}},
      "findings": []
    }

Older releases wrote fewer fields. `read_side` works out what is missing from the fields that are there, so that later
code does not have to know which release wrote a report.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field, field_validator

from reportgen.analysis.intervals import Interval
from reportgen.analysis.metrics.describe import describe
from reportgen.analysis.metrics.metric import Direction, Metric, Scale
from reportgen.analysis.metrics.scales import KnownFractions, assign_scales, is_shown_in_percent
from reportgen.analysis.predictions.paired import PerExample
from reportgen.analysis.result.eval_data import eval_data_from_name
from reportgen.analysis.result.result import main_metrics
from reportgen.analysis.result.score import DISPROOFS, Doubt, EvalData, Score, ScoredModel
from reportgen.config.schema import Metrics
from reportgen.run import Provenance, Series, Setting
from reportgen.sources.assemble.eval_size import size_in_row
from reportgen.sources.formats.keys import eval_prefixes
from reportgen.sources.setup.settings import identifying_model_facts
from reportgen.wording import uncapitalised


class _StoredPoint(BaseModel):
    step: int
    value: float


class _StoredSeries(BaseModel):
    """A series, of which a report keeps only four points."""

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
    """An eval set, with the names of the scores that were measured on it."""

    series: tuple[str, ...] = ()


class _StoredResult(BaseModel):
    main: str | None
    values: dict[str, float | None]
    weights: str = "last"
    assumed: bool = False
    step: int | None = None
    scored_at: int | None = None
    """The step of the evaluation that gave the values. `step` is that of the weights."""
    doubts: list[_StoredDoubt] | None = None
    sets: list[_StoredEvalSet] = []
    otherwise: dict[str, float | None] | None = None
    """If it is only assumed which of two sets of weights was left, the scores of the other."""
    recent_mean: float | None = None
    examples: int | None = None
    interval: Interval | None = None


class _StoredAssessment(BaseModel):
    overall: str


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
    """The name of the logged score that the predictions reproduce."""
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
    assessment: _StoredAssessment | None = None
    result: _StoredResult | None = None
    selection: _StoredSelection | None = None
    final: list[_StoredFinal] = []
    predictions: _StoredPredictions | None = None
    model: dict[str, Setting] = {}
    hyperparameters: dict[str, Setting] = {}
    provenance: Provenance | None = None

    @field_validator("provenance", mode="before")
    @classmethod
    def _drop_evaluations(cls, provenance: object) -> object:
        """A report has only a part of each recorded evaluation. A diff finds the fingerprints in `result.sets`."""
        if isinstance(provenance, dict):
            return {name: value for name, value in provenance.items() if name != "evaluations"}
        return provenance


@dataclass(frozen=True)
class Side:
    """The old or the new version of a run."""

    report: StoredReport
    main: str | None
    scores: dict[str, Score]
    """The scores, by their usual names. `main` is such a name too, and so are the keys of `intervals`."""
    intervals: dict[str, Interval]


def read_side(report: StoredReport, settings: Metrics) -> Side:
    """Return the scores of a stored report, with their meaning."""
    values = report.result.values if report.result else _infer_result_values(report)
    last_values = _last_values(report)
    prefixes = eval_prefixes([*last_values, *values], may_be_summary=False)
    metrics = _describe_scores(report, values, prefixes, settings)

    result = report.result or _StoredResult(main=_infer_headline(metrics, settings), values=values)
    if result.doubts is None:
        result = _infer_doubts(result, report)

    main = None
    scores = {}
    intervals = {}
    for metric in metrics:
        if metric.name == result.main:
            main = metric.usual_name
        data = _stored_eval_set(metric, result) or _infer_eval_data(metric, result, last_values)
        scores[metric.usual_name] = _make_score(metric, data, result, report)
        if interval := _find_interval(metric, result, report):
            intervals[metric.usual_name] = interval
    return Side(report, main, scores, intervals)


def _last_values(report: StoredReport) -> dict[str, float | None]:
    """Return the values from after training, and the last value of each series, which wins if a name is in both."""
    values: dict[str, float | None] = {}
    for final in report.final:
        values |= final.values
    for name, series in report.series.items():
        if series.last:
            values[name] = series.last.value
    return values


def _describe_scores(
    report: StoredReport, values: dict[str, float | None], prefixes: dict[str, str], settings: Metrics
) -> list[Metric]:
    """Describe each score by its name. The direction and unit are the report's own, because it saw the whole curve."""
    all_series = []
    for name, value in values.items():
        known = _known_values(report, name, value)
        all_series.append(Series(name, np.arange(len(known)), np.array(known), prefixes.get(name)))
    described = list(describe(all_series, settings).values())
    described = assign_scales(described, settings, KnownFractions())

    # A score with no curve, such as `test_wer`, follows the same metric on another set, such as `eval_wer`.
    curves_by_bare_name = {}
    for metric in described:
        if metric.name in report.series:
            curves_by_bare_name[metric.bare_name] = report.series[metric.name]

    metrics = []
    for metric in described:
        curve = report.series.get(metric.name) or curves_by_bare_name.get(metric.bare_name)
        if curve:
            metric = _adopt_direction_and_unit(metric, curve, settings)
        metrics.append(metric)
    return metrics


def _known_values(report: StoredReport, name: str, score: float | None) -> list[float]:
    """Return the stored points of a score's series, or else only the score."""
    series = report.series.get(name)
    if series and series.points:
        return [point.value for point in series.points]
    return [np.nan if score is None else score]


def _adopt_direction_and_unit(metric: Metric, curve: _StoredSeries, settings: Metrics) -> Metric:
    scale = curve.unit or metric.scale
    # `unit_inferred` is None if the report does not say.
    was_known_to_the_report = curve.unit is not None and curve.unit_inferred is False
    is_known_here = metric.is_scale_known and metric.scale == scale
    return replace(
        metric,
        direction=curve.direction,
        scale=scale,
        is_scale_known=was_known_to_the_report or is_known_here,
        in_percent=is_shown_in_percent(metric, scale, settings),
    )


def _stored_eval_set(metric: Metric, result: _StoredResult) -> EvalData | None:
    for eval_set in result.sets:
        if metric.name in eval_set.series:
            return eval_set
    return None


def _make_score(metric: Metric, data: EvalData, result: _StoredResult, report: StoredReport) -> Score:
    value = result.values[metric.name]
    if metric.name == result.main and result.recent_mean is not None:  # Up to 1.2.0, `values` had the last row.
        value = result.recent_mean
    if value is None:
        value = math.nan

    fingerprint = report.saved_weights.fingerprint if report.saved_weights else None
    model = ScoredModel(identifying_model_facts(report.model), fingerprint or "")
    score = Score(metric, value, result.step, data=data, model=model)

    doubts = _doubts_about(metric, result)
    return replace(score, doubts=doubts, otherwise=_score_of_other_weights(score, result))


def _doubts_about(metric: Metric, result: _StoredResult) -> tuple[Doubt, ...]:
    doubts = []
    for doubt in result.doubts or ():
        # A doubt with a source is about a score that was set aside, which may have the same name.
        if metric.name in doubt.series and doubt.source is None:
            doubts.append(Doubt(doubt.id, doubt.message))
    return tuple(doubts)


def _score_of_other_weights(score: Score, result: _StoredResult) -> Score | None:
    """Return the score of the other candidate, if it is only assumed which weights were left."""
    name = score.metric.name
    if not result.otherwise or name not in result.otherwise:
        return None
    value = result.otherwise[name]
    if value is None:
        doubt = Doubt("not-evaluated", "the saved model may be another checkpoint, which has no usable score")
        return replace(score, value=math.nan, doubts=(doubt,))
    return replace(score, value=value)


def _find_interval(metric: Metric, result: _StoredResult, report: StoredReport) -> Interval | None:
    """Return a score's 95% interval in the logged unit, from the result or else from the predictions."""
    if metric.name == result.main and result.interval:
        return result.interval
    predictions = report.predictions
    if predictions is None or predictions.interval is None:
        return None
    # For transcripts the stored interval is the WER's, even if they reproduce a CER.
    if predictions.matches != metric.name or metric.family == "cer":
        return None
    low, high = predictions.interval
    return low * metric.whole, high * metric.whole


# The functions below work out what older releases did not store.


def _infer_result_values(report: StoredReport) -> dict[str, float | None]:
    """Return the scores at the selected step, as far as a series' four points tell them, or else the last scores.

    The series of training count as scores only if the run has no evaluation.
    """
    evaluated = eval_prefixes(report.series.keys())
    selected_step = None
    if report.selection and report.status != "incomplete":
        selected_step = report.selection.step

    values: dict[str, float | None] = {}
    for name, series in report.series.items():
        is_score = series.direction is not None and (name in evaluated or not evaluated)
        if not is_score:
            continue
        if selected_step is not None:
            for point in series.points:
                if point.step == selected_step:
                    values[name] = point.value
        elif series.last:
            values[name] = series.last.value
    return values


def _infer_headline(metrics: list[Metric], settings: Metrics) -> str | None:
    candidates = main_metrics(metrics, "supervised", None, settings) or metrics
    if not candidates:
        return None
    return candidates[0].name


def _infer_doubts(result: _StoredResult, report: StoredReport) -> _StoredResult:
    """Return the result with its doubts, and with the scores of the other weights that the run may have left."""
    names = list(result.values)
    doubts = []
    for finding in report.findings:
        if finding.id in DISPROOFS:
            message = uncapitalised(finding.title)
            doubts.append(_StoredDoubt(id=finding.id, series=names, message=message))

    otherwise = None
    if result.assumed:
        message = "it is not known which checkpoint was saved"
        doubts.append(_StoredDoubt(id="assumed-weights", series=names, message=message))
        otherwise = _values_at_the_last_step(names, report)

    if result.scored_at != result.step:
        evaluated = list(eval_prefixes(names, may_be_summary=False))
        message = "the saved weights were not evaluated"
        doubts.append(_StoredDoubt(id="not-evaluated", series=evaluated, message=message))
    return result.model_copy(update={"doubts": doubts, "otherwise": otherwise})


def _values_at_the_last_step(names: list[str], report: StoredReport) -> dict[str, float | None]:
    """Return the value of each of these series at the run's last step, or None for a series that ends earlier."""
    values: dict[str, float | None] = {}
    for name in names:
        if name not in report.series:
            continue
        last = report.series[name].last
        if last and last.step == report.global_step:
            values[name] = last.value
        else:
            values[name] = None
    return values


def _infer_eval_data(metric: Metric, result: _StoredResult, last_values: dict[str, float | None]) -> EvalData:
    """Return a score's data. Unless the result states its size, that follows from the evaluation's speed and time."""
    if metric.eval_set is None:
        return EvalData()
    data = eval_data_from_name(metric.eval_set)
    if metric.name == result.main and result.examples:
        return replace(data, size=(result.examples, result.examples), examples=result.examples)
    return replace(data, size=size_in_row(last_values, metric.series.prefix))
