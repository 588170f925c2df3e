"""Gives each series its role, eval set, label and direction, so that no later stage has to look at its name."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np

from reportgen.analysis.metrics.eval_sets import VALIDATION, eval_set_of
from reportgen.analysis.metrics.labels import Label, label_of, set_suffix
from reportgen.analysis.metrics.metric import Metric, MetricSet
from reportgen.analysis.metrics.names import (
    SINGLE_ROLES,
    bare_name,
    best_match,
    eval_losses_spelled_otherwise,
    known_words,
    single_roles,
    words,
)
from reportgen.config.schema import Metrics, Role, TrainingKind
from reportgen.run import Final, Run, Series
from reportgen.wording import listing_with_verb

Value = TypeVar("Value")

_COCO_FAMILIES = ("map", "mar")
_COCO_NOT_APPLICABLE = -1  # The set has no object of that size or class.

_SIGNS_OF_PREFERENCE = ("reward-accuracy", "reward-margin", "chosen-reward", "chosen-log-probability")


def describe(logged: Iterable[Series], settings: Metrics) -> MetricSet:
    """Return the meaning of each series, from its name and the config."""
    series = list(logged)
    configured = {one.name: role for one in series if (role := _configured(one, settings.roles))}
    roles = single_roles(series, configured) | eval_losses_spelled_otherwise(series) | configured
    metrics = [_in_role(_recognised(one, settings), roles.get(one.name)) for one in series]
    metrics = _with_classes(metrics, settings)
    metrics = [_with_choice(metric, settings.main) for metric in _labelled(metrics, settings)]
    return MetricSet({metric.name: metric for metric in metrics})


def with_held_out_scores(run: Run, metrics: MetricSet) -> Run:
    """Make evaluations of the scores that name no set, if the log marks its losses as in `train_loss`."""
    losses = [metric for metric in metrics.values() if metric.is_loss and not metric.eval_set]
    if run.is_the_trainers or not losses or not all("train" in metric.name.lower() for metric in losses):
        return run
    evaluated = {metric.family for metric in metrics.values() if metric.eval_set == VALIDATION}
    held_out = [
        name
        for name, metric in metrics.items()
        if metric.measure and not metric.eval_set and metric.family not in evaluated and "train" not in name.lower()
    ]
    if not held_out:
        return run
    series = {name: replace(one, prefix="eval") if name in held_out else one for name, one in run.series.items()}
    notice = f"The log marks its series of training, so {listing_with_verb(held_out)} taken to be from validation."
    return replace(run, series=series, notices=(*run.notices, notice))


def describe_final(final: Final, curves: MetricSet, settings: Metrics) -> list[Metric]:
    """Return each final value as a metric of one point. It has the direction of its curve, if there is one."""
    points = [
        Series(key, np.zeros(1, dtype=np.int64), np.array([value]), final.prefixes.get(key))
        for key, value in final.values.items()
    ]
    described = describe(points, settings).values()
    return [replace(metric, direction=curves.get(metric.name, metric).direction) for metric in described]


def is_aggregate(metric: Metric, settings: Metrics) -> bool:
    """Return whether a metric covers the whole eval set, and not one class or part."""
    own_words = set(metric.variant.split("_")) - {"", "score"}
    return not own_words or not own_words.isdisjoint(settings.aggregates)


def is_named_by(metric: Metric, pattern: str) -> bool:
    """Return whether a pattern from `metrics.main` stands for this metric."""
    if pattern in (metric.name, metric.usual_name):
        return True
    return metric.deserves_a_curve and best_match(metric.series, [pattern]) is not None


def _with_choice(metric: Metric, patterns: list[str]) -> Metric:
    for place, pattern in enumerate(patterns):
        if is_named_by(metric, pattern):
            return replace(metric, chosen=place, per_class=False)
    return metric


def _configured(series: Series, setting: Mapping[str, Value]) -> Value | None:
    return setting.get(series.name) or setting.get(bare_name(series))


def _recognised(series: Series, settings: Metrics) -> Metric:
    """Return what the words of a series' name say about it."""
    eval_set = eval_set_of(series.prefix) if series.prefix else None
    name = known_words(bare_name(series))
    unknown = Metric(series, series, "other", eval_set, Label.verbatim(series.name), variant=name)
    known = best_match(series, settings.directions)
    direction = settings.directions[known.pattern] if known else "none"
    if direction == "none" and best_match(series, settings.bookkeeping):
        return replace(unknown, role="bookkeeping")
    if known is None:
        return unknown
    start = max(known.end - known.length, 0)
    metric = replace(unknown, family=name[start : known.end], variant=words(f"{name[:start]} {name[known.end :]}"))
    if direction == "none":
        return metric
    return _without_sentinels(replace(metric, role=_role_of_directed(metric), direction=direction))


def _role_of_directed(metric: Metric) -> Role:
    if metric.eval_set and metric.bare_name.lower() == "loss":
        return "eval-loss"
    if metric.eval_set and metric.bare_name in SINGLE_ROLES["reward"]:
        return "reward"
    return "metric"


def _without_sentinels(metric: Metric) -> Metric:
    if (metric.family or "").split("_")[0] not in _COCO_FAMILIES:
        return metric
    applicable = metric.logged.values != _COCO_NOT_APPLICABLE
    if not applicable.any():
        return replace(metric, role="bookkeeping", family=None, direction=None)
    return replace(metric, series=metric.logged.where(applicable))


def _in_role(metric: Metric, role: Role | None) -> Metric:
    """Give a metric a role that its whole name or the config assigns, and all that follows from that role."""
    if role is None:
        return metric
    metric = replace(metric, role=role)
    if role in ("eval-loss", "metric"):
        metric = replace(metric, eval_set=metric.eval_set or VALIDATION)
    elif role in SINGLE_ROLES and role != "reward":
        metric = replace(metric, eval_set=None)
    if role in ("training-loss", "eval-loss"):
        direction = metric.direction if metric.is_loss else "min"
        return replace(metric, family="loss", variant="", direction=direction)
    if role == "reward":
        return replace(metric, family="reward", variant="", direction="max")
    if role == "metric":
        return metric
    return replace(metric, family=None, direction=None)


def _with_classes(metrics: list[Metric], settings: Metrics) -> list[Metric]:
    """Mark the evaluations that are logged for each class.

    Series of training are never marked, so each gets a curve.
    """
    parts = [one for one in metrics if one.family and one.is_result and not is_aggregate(one, settings)]
    variants = defaultdict(set)
    for metric in parts:
        variants[metric.family].add(metric.variant)
    classes = {metric for metric in parts if len(variants[metric.family]) > settings.max_variants}
    return [replace(metric, per_class=metric in classes) for metric in metrics]


def _labelled(metrics: list[Metric], settings: Metrics) -> list[Metric]:
    evaluated = {metric.bare_name for metric in metrics if metric.eval_set}
    labels = [_label(metric, settings, also_evaluated=metric.bare_name in evaluated) for metric in metrics]
    uses = Counter(labels)
    # Two series under one label could not be told apart, so they keep their logged names.
    return [
        replace(metric, wording=label) if label and uses[label] == 1 else metric
        for metric, label in zip(metrics, labels, strict=True)
    ]


def _label(metric: Metric, settings: Metrics, *, also_evaluated: bool) -> Label | None:
    if metric.name in settings.labels:
        return Label.verbatim(settings.labels[metric.name])
    if metric.bare_name in settings.labels and metric.role != "eval-loss":
        return Label.verbatim(settings.labels[metric.bare_name] + set_suffix(metric.eval_set))
    return label_of(metric.bare_name, metric.role, metric.eval_set, also_evaluated=also_evaluated)


def kind_of(metrics: MetricSet) -> TrainingKind:
    """Return the kind of training that the logged series show."""
    # Online DPO logs a reward as well, but its loss still measures progress.
    if any(metric.topic in _SIGNS_OF_PREFERENCE for metric in metrics.values()):
        return "preference"
    if metrics.reward:
        return "reinforcement"
    return "supervised"


def for_kind(metrics: MetricSet, kind: TrainingKind) -> MetricSet:
    """Take the direction from the losses of reinforcement learning, which may be zero, negative or rising in a good
    run.
    """
    if kind != "reinforcement":
        return metrics
    return metrics.updated(*(replace(metric, direction=None) for metric in metrics.values() if metric.is_loss))
