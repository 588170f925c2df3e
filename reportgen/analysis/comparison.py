"""Runs cut down to what a comparison needs, and which of them can be ranked against each other."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics import Metric
from reportgen.analysis.smoothing import moving_average, smoothing_weight, thinned
from reportgen.run import Series, Setting, Status

_BUCKETS = 60
_SAME_SIZE = 0.015  # An eval set's size comes from two rounded figures.
_SAME_START = 1.5  # Models with the same kind of loss start within this factor of each other.


@dataclass(frozen=True, eq=False)
class Digest:
    """A few kilobytes, however long the run."""

    name: str
    status: Status
    global_step: int | None
    max_steps: int | None
    main: str | None
    metrics: Mapping[str, Metric]
    """Thinned, which keeps the best and last values."""
    trends: Mapping[str, Series]
    """The moving averages of long training series."""
    epochs: Series | None
    eval_sizes: Mapping[str, float]
    model: tuple[Setting | None, ...]
    settings: Mapping[str, Setting]


@dataclass(frozen=True)
class Group:
    """Runs that look comparable, best first. A run that is like no other is a group of one."""

    metric: str | None
    runs: list[Digest]


def digest(facts: Facts) -> Digest:
    run = facts.run
    training = [series.name for series in (run.reward, run.loss, run.learning_rate, run.grad_norm) if series]
    kept = [one for one in (*facts.results, *(facts.metrics[name] for name in training)) if one.finite]
    trends = {}
    for metric in kept:
        weight = smoothing_weight(len(metric.finite))
        if weight and metric.name in training and metric.series is not run.learning_rate:
            trends[metric.name] = _thin(replace(metric.finite, values=moving_average(metric.finite.values, weight)))
    settings = {**run.setup.model, **run.setup.hyperparameters}
    if facts.batch_size and facts.batch_size.exact:
        settings["effective batch"] = facts.batch_size.size
    if facts.schedule and facts.schedule.shape and "learning_rate" not in settings:
        settings["highest logged rate"] = float(f"{facts.schedule.peak:.2g}")
    return Digest(
        name=run.name,
        status=run.status,
        global_step=run.global_step,
        max_steps=run.max_steps,
        main=facts.main[0].name if facts.main else run.reward.name if run.reward else None,
        metrics={metric.name: replace(metric, series=_thin(metric.series)) for metric in kept},
        trends=trends,
        epochs=_thin(run.epochs) if run.epochs else None,
        eval_sizes=run.eval_sizes,
        model=(run.setup.model.get("base_model"), run.setup.model.get("architecture")),
        settings=settings,
    )


def comparable_groups(runs: Sequence[Digest]) -> list[Group]:
    """Largest first."""
    clusters: list[list[Digest]] = []
    for run in runs:
        home = next((cluster for cluster in clusters if _comparable(cluster[0], run)), None)
        if home is None:
            clusters.append(home := [])
        home.append(run)
    return [_ranked(cluster) for cluster in sorted(clusters, key=len, reverse=True)]


def best_cost(metric: Metric) -> float:
    """In the unit shown, and lower is better."""
    return round(metric.sign * metric.factor * metric.best.value, 12) if metric.best else math.inf


def _thin(series: Series) -> Series:
    last_finite = np.flatnonzero(np.isfinite(series.values))[-1:]
    return series.where(np.union1d(thinned(series.values, _BUCKETS), last_finite))


def _ranked(runs: list[Digest]) -> Group:
    name = Counter(run.main for run in runs).most_common(1)[0][0]
    return Group(name, sorted(runs, key=lambda run: best_cost(run.metrics[name])) if name else runs)


def _scored(run: Digest) -> set[str]:
    return {name for name, metric in run.metrics.items() if metric.series.prefix and metric.direction}


def _comparable(first: Digest, second: Digest) -> bool:
    """A state names no dataset. The evidence is the same metrics, on the same scale, over eval sets of the same size."""
    if first.main not in _scored(first) or second.main not in _scored(second) or _scored(first) != _scored(second):
        return False
    sizes = first.eval_sizes, second.eval_sizes
    if sizes[0].keys() != sizes[1].keys():
        return False
    if not all(math.isclose(size, sizes[1][prefix], rel_tol=_SAME_SIZE) for prefix, size in sizes[0].items()):
        return False
    own, other = first.metrics[first.main or ""], second.metrics[first.main or ""]
    if own.is_loss:
        # A loss also depends on the model's vocabulary and objective.
        starts = [run.metrics.get("loss", run.metrics[own.name]).finite.values[0] for run in (first, second)]
        return first.model == second.model and bool(max(starts) <= _SAME_START * min(starts))
    # A score of 0.3 beside one of 30 is probably in another unit.
    return bool(own.unit) or own.direction == "min" or (-best_cost(own) > 1) == (-best_cost(other) > 1)
