"""Runs cut down to what a comparison needs, and which of them can be ranked against each other."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics import Metric, main_metrics
from reportgen.analysis.smoothing import (
    MIN_SMOOTHED,
    end_means,
    moving_average,
    rolling_quantile,
    smoothing_weight,
    thinned,
)
from reportgen.config.schema import Metrics
from reportgen.run import Run, Series, Setting, Status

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
    metrics: Mapping[str, Metric]
    """Thinned, which keeps the best and last values."""
    trends: Mapping[str, Series]
    """The long training series, smoothed."""
    final_reward: float | None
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


def digest(facts: Facts, settings: Metrics) -> Digest:
    run = facts.run
    # Where the scores exist only after training, they stand at the last step.
    at_end = np.array([run.global_step or 0])
    results = facts.results or [replace(one, series=replace(one.series, steps=at_end)) for one in facts.after_training]
    noisy = [series for series in (run.reward or run.loss, run.grad_norm) if series]
    training = [facts.metrics[series.name] for series in (*noisy, run.learning_rate) if series]
    main = facts.main or main_metrics(results, settings)
    return Digest(
        name=run.name,
        status=run.status,
        global_step=run.global_step,
        max_steps=run.max_steps,
        main=main[0].name if main else None,
        metrics={one.name: replace(one, series=_thin(one.series)) for one in (*results, *training) if one.finite},
        trends={series.name: _trend(series, run) for series in noisy if len(series.finite()) >= MIN_SMOOTHED},
        final_reward=end_means(rewards.values)[1] if run.reward and (rewards := run.reward.finite()) else None,
        epochs=_thin(run.epochs) if run.epochs else None,
        scored=frozenset(one.name for one in (*facts.metrics.values(), *results) if one.series.prefix and one.best),
        eval_sizes={
            prefix: size
            for prefix, size in run.eval_sizes.items()
            if any(one.series.prefix == prefix for one in results)
        },
        model=(run.setup.model.get("base_model"), run.setup.model.get("architecture")),
        settings=_settings(facts),
    )


def _trend(series: Series, run: Run) -> Series:
    """A median ignores a loss's spikes, but would hide the progress of a reward that is mostly 0 or 1."""
    values = np.clip(series.finite().values, -1e100, 1e100)  # So that their sums cannot overflow.
    if series is run.reward:
        smooth = moving_average(values, smoothing_weight(values))
    else:
        smooth = rolling_quantile(values, len(values) // 40 | 1)
    return _thin(replace(series.finite(), values=smooth))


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


def best_cost(metric: Metric) -> float:
    """In the unit shown, and lower is better."""
    return round(metric.sign * metric.factor * metric.best.value, 12) if metric.best else math.inf


def _thin(series: Series) -> Series:
    last_finite = np.flatnonzero(np.isfinite(series.values))[-1:]
    return series.where(np.union1d(thinned(series.values, _BUCKETS), last_finite))


def _ranked(runs: list[Digest]) -> Group:
    name = Counter(run.main for run in runs).most_common(1)[0][0]
    return Group(name, sorted(runs, key=lambda run: best_cost(run.metrics[name])) if name else runs)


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
        starts = [run.metrics.get("loss", run.metrics[own.name]).finite.values[0] for run in (first, second)]
        return first.model == second.model and bool(max(starts) <= _SAME_START * min(starts))
    # A score of 0.3 beside one of 30 is probably in another unit.
    return bool(own.unit) or own.direction == "min" or (-best_cost(own) > 1) == (-best_cost(other) > 1)
