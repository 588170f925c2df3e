"""Cuts a run down to the few kilobytes that a comparison needs."""

import math
import zlib
from collections.abc import Sequence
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
from reportgen.analysis.result.eval_data import data_of
from reportgen.analysis.result.score import Doubt, EvalData, Score, ScoredModel
from reportgen.analysis.smoothing import (
    MIN_SMOOTHED,
    evenly_spaced,
    moving_average,
    rolling_quantile,
    smoothing_weight,
    thinned,
)
from reportgen.config.schema import Role
from reportgen.run import Floats, PositionUnit, Run, Series, Setting, Status
from reportgen.sources.setup.settings import kind_of_model, model_of
from reportgen.wording import printable

_POINTS = 60
_MOST_EVALUATIONS = 24
_LARGEST = 1e100  # So that sums cannot overflow.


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
    """How the run logged it."""
    is_scale_known: bool
    in_percent: bool
    is_loss: bool
    is_evaluated: bool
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
        series = Series(
            self.wording.title, np.array(self.steps, dtype=np.int64), np.array(self.values, dtype=np.float64)
        )
        eval_set = VALIDATION if self.is_evaluated else None
        metric = Metric(series, series, self.role, eval_set, self.wording, direction=self.direction)
        return replace(metric, scale="percent" if self.in_percent else self.scale, in_percent=self.in_percent)

    @property
    def factor(self) -> int:
        """Return the factor by which the logged values were multiplied."""
        return 100 if self.in_percent and self.scale == "fraction" else 1

    def shown_in_percent(self) -> "Track":
        """Return the track of a share in percent, so that it can stand beside those of other scales."""
        if self.in_percent or self.scale is None:
            return self
        factor = 100 if self.scale == "fraction" else 1
        values, score = [value * factor for value in self.values], self.score and self.score * factor
        return Track.model_validate(self.model_dump() | {"in_percent": True, "values": values, "score": score})


class Digest(_Stored):
    name: str
    status: Status
    global_step: int | None
    max_steps: int | None
    steps_per_epoch: float | None
    batch_size: int | None
    unit: PositionUnit
    result: dict[str, Any]
    """The run's result as report.json has it."""
    main: str | None
    main_test: str | None
    """The headline metric on a test set."""
    tracks: dict[str, Track]
    """The series, by their usual names. `main` is such a name too."""
    scored: int
    """A checksum of the names of all eval metrics, those of single classes included. It is 0 if there are none."""
    eval_sizes: dict[str, tuple[float, float]]
    settings: dict[str, Setting]
    model: dict[str, Setting]
    fingerprint: str
    """That of the saved weights, if they were at hand."""
    per_example: PerExample | None
    predicted: EvalData | None
    """The data of the logged score that the predictions reproduce."""
    remarks: list[FindingTag]
    assessment: dict[str, str]
    """The `overall` judgement, and the answer to each question."""

    @property
    def interval(self) -> tuple[float, float] | None:
        """Return the headline's 95% interval, in the unit shown."""
        if not (self.main and self.result["interval"]):
            return None
        low, high = (end * self.tracks[self.main].factor for end in self.result["interval"])
        return low, high

    @property
    def has_error(self) -> bool:
        """Return whether a finding of the run is an error, such as a crash."""
        return any(remark.severity == "error" for remark in self.remarks)

    @cached_property
    def scores(self) -> dict[str, Score]:
        """Return each track's score in the unit that was logged. It is NaN if the result has none."""
        scores = {}
        for name, track in self.tracks.items():
            metric = replace(track.metric, scale=track.scale, is_scale_known=track.is_scale_known)
            if track.is_loss:
                metric = replace(metric, family="loss")
            value = math.nan if track.score is None else track.score / track.factor
            model = ScoredModel(self.model, self.fingerprint)
            scores[name] = Score(metric, value, None, data=track.data, doubts=track.doubts, model=model)
        return scores

    def packed(self) -> str:
        """Return the digest as compressed text, which is stored in .reportgen.json."""
        return pack(self.model_dump_json().encode())


def unpacked(text: str) -> Digest | None:
    """Return the digest in a packed text, or None if that is damaged or from another release."""
    try:
        return Digest.model_validate_json(unpack(text))
    except ValueError:
        return None


def digest(facts: Facts, result: dict[str, Any], remarks: Sequence[FindingTag], assessment: dict[str, str]) -> Digest:
    """Return the digest of a run."""
    run, metrics = facts.run, facts.metrics
    scores = {score.metric: score for score in (*facts.result.leading, *facts.result.scores)}
    # Where a score exists only after training, it stands at the last step.
    closing = {
        metric: replace(metric, series=replace(metric.series, steps=np.array([run.global_step or 0])))
        for metric in scores
        if metric.name not in metrics
    }
    progress = metrics.reward if facts.kind == "reinforcement" else metrics.loss
    evaluations = [*facts.scores, *closing]
    leading = [score.metric for score in facts.result.leading]
    tested = [facts.support.main_test.metric] if facts.support.main_test else []
    kept = dict.fromkeys(
        [*leading, *tested, *evaluations[:_MOST_EVALUATIONS], progress, metrics.grad_norm, metrics.learning_rate]
    )
    # Scores from after training count only if there are no others, because often only the winner is tested.
    scored = [one.usual_name for one in metrics.values() if one.eval_set and one.direction]
    scored = sorted(set(scored or (one.usual_name for one in closing if one.direction)))
    epoch = run.epochs.point(-1) if run.epochs else None
    steps_per_epoch = epoch.step / epoch.value if epoch and 0 < epoch.value < _LARGEST else None
    return Digest(
        name=run.name,
        status=run.status,
        global_step=run.global_step,
        max_steps=run.max_steps,
        steps_per_epoch=1 if run.unit == "epoch" else steps_per_epoch,
        batch_size=facts.batch_size.size if facts.batch_size and facts.batch_size.exact else None,
        unit=run.unit,
        result=result,
        main=printable(leading[0].usual_name) if leading else None,
        main_test=printable(tested[0].usual_name) if tested else None,
        tracks={printable(one.usual_name): _track(closing.get(one, one), scores.get(one), run) for one in kept if one},
        scored=zlib.crc32(ascii(scored).encode()) if scored else 0,
        eval_sizes={
            printable(one.eval_set.name): run.eval_sizes[prefix]
            for one in facts.scores or closing
            if one.eval_set and (prefix := one.series.prefix or "") in run.eval_sizes
        },
        settings=_settings(facts),
        model=kind_of_model(run.setup.model),
        fingerprint=run.saved_weights.fingerprint if run.saved_weights else "",
        predicted=_data(facts.match.metric, facts.match, run) if facts.match else None,
        per_example=facts.predictions.per_example if facts.predictions else None,
        remarks=list(remarks),
        assessment=assessment,
    )


def _data(metric: Metric, score: Score | None, run: Run) -> EvalData:
    data = data_of(metric, run, score.data.size if score else None)
    return replace(data, name=printable(data.name), dataset=data.dataset and printable(data.dataset))


def _track(metric: Metric, score: Score | None, run: Run) -> Track:
    series = replace(metric.finite, values=np.clip(metric.finite.values * metric.factor, -_LARGEST, _LARGEST))
    is_smoothed = metric.role != "learning-rate" and not metric.eval_set and len(series) >= MIN_SMOOTHED
    if is_smoothed:
        series = replace(series, values=_trend(series, metric.role)).where(evenly_spaced(len(series), _POINTS))
    else:
        series = series.where(thinned(series.values, _POINTS // 2))  # Which keeps the best and the last.
    value = None
    if score and math.isfinite(score.value):
        value = min(max(score.value * metric.factor, -_LARGEST), _LARGEST)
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
        values=[float(f"{value:.5g}") if is_smoothed else value for value in series.values.tolist()],
        score=value,
        data=_data(metric, score, run),
        doubts=score.doubts if score else (),
    )


def _trend(series: Series, role: Role) -> Floats:
    """Smooth a series. A median ignores the spikes of a loss, but would hide the progress of a reward of 0 or 1."""
    if role == "reward":
        return moving_average(series.values, smoothing_weight(series.values))
    return rolling_quantile(series.values, len(series) // 40 | 1)


def _settings(facts: Facts) -> dict[str, Setting]:
    run = facts.run
    settings = {**model_of(run.setup.model), **run.setup.hyperparameters}
    if run.setup.hyperparameters:
        return settings
    # Without the arguments, the log itself shows these two.
    if facts.batch_size and facts.batch_size.exact:
        settings["effective batch"] = facts.batch_size.size
    if facts.schedule and facts.schedule.shape:
        settings["peak learning rate"] = float(f"{facts.schedule.peak:.2g}")
    return settings
