"""Runs cut down to what a comparison needs, and which of them can be ranked against each other."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metric import Metric
from reportgen.analysis.smoothing import (
    MIN_SMOOTHED,
    moving_average,
    rolling_quantile,
    smoothing_weight,
    thinned,
)
from reportgen.run import Series, Setting, Status

_BUCKETS = 60
_SAME_START = 1.5  # Models with the same kind of loss start within this factor of each other.


@dataclass(frozen=True, eq=False)
class Digest:
    """A few kilobytes, however long the run."""

    name: str
    status: Status
    global_step: int | None
    max_steps: int | None
    main: str | None
    """The usual name of the result's headline metric, if that is an evaluation."""
    result: Mapping[str, Any]
    """As in report.json."""
    scores: Mapping[str, float]
    """The result, by usual name."""
    metrics: Mapping[str, Metric]
    """By usual name, and thinned, which keeps the best and last values."""
    trends: Mapping[str, Series]
    """The long training series, smoothed."""
    epochs: Series | None
    scored: frozenset[str]
    """The names of all eval metrics with a direction, those of single classes too."""
    eval_sizes: Mapping[str, tuple[float, float]]
    model: tuple[Setting | None, ...]
    settings: Mapping[str, Setting]


@dataclass(frozen=True)
class Group:
    """Runs that look comparable, best first. A run that is like no other is a group of one."""

    metric: str | None
    runs: list[Digest]


def digest(facts: Facts, result_data: Mapping[str, Any]) -> Digest:
    run, result, metrics = facts.run, facts.result, facts.metrics
    # Where a score exists only after training, it stands at the last step.
    at_end = np.array([run.global_step or 0])
    closing = [
        replace(one, series=replace(one.series, steps=at_end)) for one, _ in result.scores if one.name not in metrics
    ]
    evaluations = [*facts.evaluations, *closing]
    progress = metrics.reward if facts.kind == "reinforcement" else metrics.loss
    noisy = [metric for metric in (progress, metrics.grad_norm) if metric]
    shown = [metric for metric in (*evaluations, *noisy, metrics.learning_rate) if metric and metric.finite]
    return Digest(
        name=run.name,
        status=run.status,
        global_step=run.global_step,
        max_steps=run.max_steps,
        main=result.main.metric.usual_name if result.main and result.basis != "training" else None,
        result=result_data,
        scores={metric.usual_name: value for metric, value in result.scores},
        metrics={one.usual_name: replace(one, series=(thin := _thin(one.series)), logged=thin) for one in shown},
        trends={metric.usual_name: _trend(metric) for metric in noisy if len(metric.finite) >= MIN_SMOOTHED},
        epochs=_thin(run.epochs) if run.epochs else None,
        scored=frozenset(one.usual_name for one in (*metrics.values(), *closing) if one.eval_set and one.best),
        eval_sizes={
            one.eval_set.name: run.eval_sizes[prefix]
            for one in evaluations
            if one.eval_set and (prefix := one.series.prefix or "") in run.eval_sizes
        },
        model=(run.setup.model.get("base_model"), run.setup.model.get("architecture")),
        settings=_settings(facts),
    )


def _trend(metric: Metric) -> Series:
    """A median ignores a loss's spikes, but would hide the progress of a reward that is mostly 0 or 1."""
    values = np.clip(metric.finite.values, -1e100, 1e100)  # So that their sums cannot overflow.
    if metric.role == "reward":
        smooth = moving_average(values, smoothing_weight(values))
    else:
        smooth = rolling_quantile(values, len(values) // 40 | 1)
    return _thin(replace(metric.finite, values=smooth))


def _settings(facts: Facts) -> dict[str, Setting]:
    run = facts.run
    settings = {**run.setup.model, **run.setup.hyperparameters}
    if facts.batch_size and facts.batch_size.exact:
        settings["effective batch"] = facts.batch_size.size
    if facts.schedule and facts.schedule.shape and "learning_rate" not in settings:
        settings["peak learning rate"] = float(f"{facts.schedule.peak:.2g}")
    return settings


def comparable_groups(runs: Sequence[Digest]) -> list[Group]:
    """Largest first."""
    clusters: list[list[Digest]] = []
    for run in runs:
        home = next((cluster for cluster in clusters if _comparable(cluster[0], run)), None)
        if home is None:
            clusters.append(home := [])
        home.append(run)
    return [_ranked(cluster) for cluster in sorted(clusters, key=len, reverse=True)]


def cost(run: Digest, name: str) -> float:
    """The run's result in the unit shown, and lower is better. A run without one comes last."""
    metric, value = run.metrics[name], run.scores.get(name, math.nan)
    return round(metric.sign * metric.factor * value, 12) if math.isfinite(value) else math.inf


def _thin(series: Series) -> Series:
    last_finite = np.flatnonzero(np.isfinite(series.values))[-1:]
    return series.where(np.union1d(thinned(series.values, _BUCKETS), last_finite))


def _ranked(runs: list[Digest]) -> Group:
    name = Counter(run.main for run in runs).most_common(1)[0][0]
    return Group(name, sorted(runs, key=lambda run: cost(run, name)) if name else runs)


def _comparable(first: Digest, second: Digest) -> bool:
    """A state names no dataset. The evidence is the same metrics, on one scale, over eval sets of one size."""
    if not (first.main and second.main) or first.scored != second.scored or first.main not in second.metrics:
        return False
    if first.eval_sizes.keys() != second.eval_sizes.keys():
        return False
    for prefix, (least, most) in first.eval_sizes.items():
        if least > second.eval_sizes[prefix][1] or most < second.eval_sizes[prefix][0]:
            return False
    own, other = first.metrics[first.main], second.metrics[first.main]
    if own.is_loss:
        # A loss also depends on the model's vocabulary and objective.
        starts = [run.metrics.get("loss", run.metrics[first.main]).finite.values[0] for run in (first, second)]
        return first.model == second.model and bool(max(starts) <= _SAME_START * min(starts))
    # A score of 0.3 beside one of 30 is probably in another unit.
    return bool(own.unit) or own.direction == "min" or (own.finite.values.max() > 1) == (other.finite.values.max() > 1)
