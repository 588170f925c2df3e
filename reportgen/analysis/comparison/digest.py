"""Cuts a run down to the few kilobytes that a comparison needs.

A digest holds the run's settings, its result, and about 60 points of each main series. It is stored in the report's
.reportgen.json, so that a comparison of many runs has to read only the logs that have changed. The names of the fields
below are therefore a stored format.
"""

import math
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.eval_sets import VALIDATION
from reportgen.analysis.metrics.labels import Label
from reportgen.analysis.metrics.metric import Direction, Metric, Scale
from reportgen.analysis.packing import pack, unpack
from reportgen.analysis.predictions.paired import PerExample
from reportgen.analysis.result.eval_data import eval_data_at
from reportgen.analysis.result.score import Doubt, EvalData, Score, ScoredModel
from reportgen.analysis.smoothing import (
    MIN_SMOOTHED,
    evenly_spaced,
    moving_average,
    rolling_quantile,
    smoothing_weight,
    thinned_indices,
)
from reportgen.config.schema import Role
from reportgen.run import Floats, PositionUnit, Run, Series, Setting, Status
from reportgen.sources.setup.settings import comparable_model_facts, identifying_model_facts
from reportgen.wording import printable

_POINTS_PER_TRACK = 60
_MOST_EVAL_METRICS = 24
_LARGEST_VALUE = 1e100  # So that sums cannot overflow.
_MEDIAN_WINDOWS_PER_SERIES = 40  # The window of the rolling median is about a fortieth of the series.


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants", defer_build=True)


class FindingTag(NamedTuple):
    """The id and severity of a finding."""

    id: str
    severity: str


class Track(_Stored):
    """A series with its values in the unit shown. A long series of training is smoothed."""

    wording: Label
    role: Role
    direction: Direction | None
    scale: Scale | None
    """How the run logged the series."""
    is_scale_known: bool
    in_percent: bool
    is_loss: bool
    is_evaluated: bool
    """Whether the series was measured on an eval set, and not during the training steps."""
    is_smoothed: bool = False
    steps: list[int]
    values: list[float]
    score: float | None
    """The series' value in the run's result."""
    data: EvalData
    doubts: tuple[Doubt, ...]

    @cached_property
    def metric(self) -> Metric:
        """Return the track as a Metric, which can find its best value and write its numbers."""
        steps = np.array(self.steps, dtype=np.int64)
        values = np.array(self.values, dtype=np.float64)
        series = Series(self.wording.title, steps, values)
        return Metric(
            logged=series,
            series=series,
            role=self.role,
            eval_set=VALIDATION if self.is_evaluated else None,
            wording=self.wording,
            direction=self.direction,
            scale="percent" if self.in_percent else self.scale,  # The values are already converted.
            in_percent=self.in_percent,
        )

    @property
    def factor(self) -> int:
        """Return the factor by which the logged values were multiplied."""
        if self.in_percent and self.scale == "fraction":
            return 100
        return 1

    def shown_in_percent(self) -> "Track":
        """Return the track of a share in percent, so that it can stand beside tracks of the other scale."""
        if self.in_percent or self.scale is None:
            return self
        factor = 100 if self.scale == "fraction" else 1
        # `model_copy` would also copy the cached `metric`, which has the old values.
        fields = self.model_dump()
        fields["in_percent"] = True
        fields["values"] = [value * factor for value in self.values]
        if self.score is not None:
            fields["score"] = self.score * factor
        return Track.model_validate(fields)


class Digest(_Stored):
    """What a comparison knows of one run."""

    name: str
    status: Status
    global_step: int | None
    max_steps: int | None
    steps_per_epoch: float | None
    batch_size: int | None
    """The effective batch size, if it is known exactly."""
    unit: PositionUnit
    result: dict[str, Any]
    """The run's result as report.json has it."""
    main: str | None
    """The headline metric."""
    main_test: str | None
    """The headline metric on a test set."""
    tracks: dict[str, Track]
    """The series, by their usual names. `main` and `main_test` are such names too."""
    scored: int
    """A checksum of the names of all eval metrics, those of single classes included. It is 0 if there are none."""
    eval_sizes: dict[str, tuple[float, float]]
    """The smallest and the largest possible number of examples in each eval set, by the set's name."""
    settings: dict[str, Setting]
    model: dict[str, Setting]
    """The facts that tell one kind of model from another, such as the architecture."""
    fingerprint: str
    """The fingerprint of the saved weights, or "" if they were not at hand."""
    per_example: PerExample | None
    predicted: EvalData | None
    """The data of the logged score that the predictions reproduce."""
    remarks: list[FindingTag]
    """The findings, with the gravest first."""
    assessment: dict[str, str]
    """The `overall` judgement, and the answer to each question."""

    @property
    def interval(self) -> tuple[float, float] | None:
        """Return the headline's 95% interval, in the unit shown."""
        if not (self.main and self.result["interval"]):
            return None
        low, high = self.result["interval"]
        factor = self.tracks[self.main].factor
        return low * factor, high * factor

    @property
    def has_evaluation(self) -> bool:
        """Return whether anything was measured on an eval set."""
        return bool(self.scored) or any(track.is_evaluated for track in self.tracks.values())

    @property
    def has_error(self) -> bool:
        """Return whether a finding of the run is an error, such as a crash."""
        return any(remark.severity == "error" for remark in self.remarks)

    @cached_property
    def conditions(self) -> str:
        """Return a key that is equal for runs whose scores have the same model, data, direction and unit."""
        of_tracks = [
            (name, track.data, track.direction, track.scale, track.is_scale_known, bool(track.values))
            for name, track in self.tracks.items()
        ]
        return repr((self.model, of_tracks))

    @cached_property
    def scores(self) -> dict[str, Score]:
        """Return each track's score in the unit that was logged. It is NaN if the result has none."""
        model = ScoredModel(self.model, self.fingerprint)
        scores = {}
        for name, track in self.tracks.items():
            metric = replace(track.metric, scale=track.scale, is_scale_known=track.is_scale_known)
            if track.is_loss:
                metric = replace(metric, family="loss")
            value = math.nan if track.score is None else track.score / track.factor
            scores[name] = Score(metric, value, None, data=track.data, doubts=track.doubts, model=model)
        return scores

    def packed(self) -> str:
        """Return the digest as compressed text, which is stored in .reportgen.json."""
        return pack(self.model_dump_json().encode())


def unpack_digest(text: str) -> Digest | None:
    """Return the digest in a packed text, or None if that is damaged or from another release."""
    try:
        return Digest.model_validate_json(unpack(text))
    except ValueError:
        return None


def make_digest(
    facts: Facts, result: dict[str, Any], remarks: Sequence[FindingTag], assessment: dict[str, str]
) -> Digest:
    """Return the digest of a run."""
    run = facts.run
    scores = {score.metric: score for score in (*facts.result.leading, *facts.result.scores)}
    # These were logged only after training, so they have no curve.
    final_only = [metric for metric in scores if metric.name not in facts.metrics]

    main = main_test = predicted = None
    if facts.result.leading:
        main = _track_name(facts.result.leading[0].metric)
    if facts.support.main_test:
        main_test = _track_name(facts.support.main_test.metric)
    if facts.match:
        predicted = _printable_data(facts.match.metric, facts.match, run)

    return Digest(
        name=run.name,
        status=run.status,
        global_step=run.global_step,
        max_steps=run.max_steps,
        steps_per_epoch=_steps_per_epoch(run),
        batch_size=_exact_batch_size(facts),
        unit=run.unit,
        result=result,
        main=main,
        main_test=main_test,
        tracks=_make_tracks(facts, scores, final_only),
        scored=_checksum_of_eval_metrics(facts.metrics.values(), final_only),
        eval_sizes=_eval_sizes(facts.scores or final_only, run),
        settings=_settings(facts),
        model=identifying_model_facts(run.setup.model),
        fingerprint=run.saved_weights.fingerprint if run.saved_weights else "",
        predicted=predicted,
        per_example=facts.predictions.per_example if facts.predictions else None,
        remarks=list(remarks),
        assessment=assessment,
    )


def _steps_per_epoch(run: Run) -> float | None:
    if run.unit == "epoch":
        return 1
    if not run.epochs:
        return None
    last = run.epochs.point(-1)
    if 0 < last.value < _LARGEST_VALUE:
        return last.step / last.value
    return None


def _exact_batch_size(facts: Facts) -> int | None:
    if facts.batch_size and facts.batch_size.exact:
        return facts.batch_size.size
    return None


def _checksum_of_eval_metrics(curves: Iterable[Metric], final_only: Sequence[Metric]) -> int:
    """Return a number that is equal for runs which logged the same eval metrics, or 0 for a run that logged none."""
    names = {metric.usual_name for metric in curves if metric.eval_set and metric.direction}
    # Scores from after training count only if there are no others, because often only the winner is tested.
    if not names:
        names = {metric.usual_name for metric in final_only if metric.direction}
    if not names:
        return 0
    return zlib.crc32(ascii(sorted(names)).encode())


def _eval_sizes(metrics: Sequence[Metric], run: Run) -> dict[str, tuple[float, float]]:
    sizes = {}
    for metric in metrics:
        prefix = metric.series.prefix or ""
        if metric.eval_set and prefix in run.eval_sizes:
            sizes[printable(metric.eval_set.name)] = run.eval_sizes[prefix]
    return sizes


def _settings(facts: Facts) -> dict[str, Setting]:
    setup = facts.run.setup
    settings = {**comparable_model_facts(setup.model), **setup.hyperparameters}
    if setup.hyperparameters:
        return settings
    # Without the training arguments, the log itself shows these two.
    batch_size = _exact_batch_size(facts)
    if batch_size is not None:
        settings["effective batch"] = batch_size
    if facts.schedule and facts.schedule.shape:
        settings["estimated peak learning rate"] = float(f"{facts.schedule.peak:.2g}")
    return settings


def _make_tracks(facts: Facts, scores: Mapping[Metric, Score], final_only: Sequence[Metric]) -> dict[str, Track]:
    run = facts.run
    tracks = {}
    for metric in _metrics_to_keep(facts, final_only):
        score = scores.get(metric)
        if metric in final_only:  # Its one value is put at the last step.
            last_step = np.array([run.global_step or 0])
            metric = replace(metric, series=replace(metric.series, steps=last_step))
        tracks[_track_name(metric)] = _make_track(metric, score, run)
    return tracks


def _metrics_to_keep(facts: Facts, final_only: Sequence[Metric]) -> list[Metric]:
    """Return the headline metric and its test score, then other evaluations, then the main series of training."""
    kept = [score.metric for score in facts.result.leading]
    if facts.support.main_test:
        kept.append(facts.support.main_test.metric)
    evaluations = [*facts.scores, *final_only]
    kept += evaluations[:_MOST_EVAL_METRICS]

    metrics = facts.metrics
    progress = metrics.reward if facts.kind == "reinforcement" else metrics.loss
    for metric in (progress, metrics.grad_norm, metrics.learning_rate):
        if metric:
            kept.append(metric)
    return list(dict.fromkeys(kept))


def _track_name(metric: Metric) -> str:
    return printable(metric.usual_name)


def _make_track(metric: Metric, score: Score | None, run: Run) -> Track:
    shown_values = np.clip(metric.finite.values * metric.factor, -_LARGEST_VALUE, _LARGEST_VALUE)
    series = replace(metric.finite, values=shown_values)
    is_smoothed = metric.role != "learning-rate" and not metric.eval_set and len(series) >= MIN_SMOOTHED
    if is_smoothed:
        series = replace(series, values=_smooth(series, metric.role))
        series = series.where(evenly_spaced(len(series), _POINTS_PER_TRACK))
        values = [float(f"{value:.5g}") for value in series.values.tolist()]
    else:
        # This keeps the lowest and the highest value of each bucket, so the best and the last value stay.
        buckets = _POINTS_PER_TRACK // 2
        series = series.where(thinned_indices(series.values, buckets))
        values = series.values.tolist()

    shown_score = None
    if score and math.isfinite(score.value):
        shown_score = min(max(score.value * metric.factor, -_LARGEST_VALUE), _LARGEST_VALUE)

    return Track(
        wording=Label(*map(printable, metric.wording)),
        role=metric.role,
        direction=metric.direction,
        scale=metric.scale,
        is_scale_known=metric.is_scale_known,
        in_percent=metric.in_percent,
        is_loss=metric.is_loss,
        is_evaluated=metric.eval_set is not None,
        is_smoothed=is_smoothed,
        steps=series.steps.tolist(),
        values=values,
        score=shown_score,
        data=_printable_data(metric, score, run),
        doubts=score.doubts if score else (),
    )


def _smooth(series: Series, role: Role) -> Floats:
    """Smooth a series. A median ignores the spikes of a loss, but would hide the progress of a reward of 0 or 1."""
    if role == "reward":
        return moving_average(series.values, smoothing_weight(series.values))
    window = len(series) // _MEDIAN_WINDOWS_PER_SERIES
    if window % 2 == 0:  # An odd window has a middle row.
        window += 1
    return rolling_quantile(series.values, window)


def _printable_data(metric: Metric, score: Score | None, run: Run) -> EvalData:
    """Return the data that a metric was measured on, with names that are safe to show."""
    if score and score.data.split != "training":
        data = score.data
    else:
        data = eval_data_at(metric, run, int(metric.series.steps[-1]))
    data = replace(data, name=printable(data.name))
    if data.dataset:
        data = replace(data, dataset=printable(data.dataset))
    return data
