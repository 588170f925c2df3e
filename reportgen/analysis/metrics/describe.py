"""Gives each series its role, eval set, label and direction, so that no later stage has to look at its name.

For example, `eval_test_macro_f1` gets the eval set `test`, the family `f1`, the variant `macro` and the direction
`max`. Its role is `metric`, and its label is "Macro F1 (test)".
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from reportgen.analysis.metrics.eval_sets import VALIDATION, eval_set_of
from reportgen.analysis.metrics.labels import Label, label_of, set_suffix
from reportgen.analysis.metrics.metric import Metric, MetricSet
from reportgen.analysis.metrics.names import (
    SINGLE_ROLES,
    bare_name,
    best_match,
    find_eval_loss_roles,
    find_single_roles,
    known_words,
    words,
)
from reportgen.config.schema import Metrics, Role, TrainingKind
from reportgen.run import Final, Run, Series
from reportgen.wording import listing_with_verb

_COCO_FAMILIES = ("map", "mar")
# COCO's metrics have this value if the set has no object of that size or class.
_COCO_NOT_APPLICABLE = -1

# A series with one of these topics shows preference training, such as DPO.
_PREFERENCE_TOPICS = ("reward-accuracy", "reward-margin", "chosen-reward", "chosen-log-probability")


def describe(logged: Iterable[Series], settings: Metrics) -> MetricSet:
    """Return the meaning of each series, from its name and the config."""
    all_series = list(logged)
    roles = _find_roles(all_series, settings)

    metrics = []
    for series in all_series:
        metric = _describe_by_words(series, settings)
        if series.name in roles:
            metric = _assign_role(metric, roles[series.name])
        metrics.append(metric)

    metrics = _mark_per_class(metrics, settings)
    metrics = _assign_labels(metrics, settings)
    metrics = [_mark_if_chosen(metric, settings.main) for metric in metrics]
    return MetricSet({metric.name: metric for metric in metrics})


def describe_final(final: Final, curves: MetricSet, settings: Metrics) -> list[Metric]:
    """Return each final value as a metric of one point. It has the direction of its curve, if there is one."""
    single_points = []
    for key, value in final.values.items():
        steps = np.zeros(1, dtype=np.int64)
        single_points.append(Series(key, steps, np.array([value]), final.prefixes.get(key)))

    metrics = []
    for metric in describe(single_points, settings).values():
        if metric.name in curves:
            metric = replace(metric, direction=curves[metric.name].direction)
        metrics.append(metric)
    return metrics


def mark_validation_scores(run: Run, metrics: MetricSet) -> Run:
    """Give the prefix `eval` to the scores that name no set, if the log marks its series of training.

    In another tool's log with `train_loss` and `accuracy`, the accuracy is taken to be from validation, because it
    would otherwise be called `train_accuracy`. If there is nothing to mark, the same Run object is returned.
    """
    if run.is_trainer_log:
        return run
    losses = [metric for metric in metrics.values() if metric.is_loss and not metric.eval_set]
    if not losses or not all("train" in loss.name.lower() for loss in losses):
        return run

    validated_families = {metric.family for metric in metrics.values() if metric.eval_set == VALIDATION}
    names_to_mark = []
    for name, metric in metrics.items():
        names_its_set = metric.eval_set is not None or "train" in name.lower()
        if metric.measure and not names_its_set and metric.family not in validated_families:
            names_to_mark.append(name)
    if not names_to_mark:
        return run

    all_series = {}
    for name, series in run.series.items():
        if name in names_to_mark:
            series = replace(series, prefix="eval")
        all_series[name] = series
    notice = (
        f'{listing_with_verb(names_to_mark)} assumed to be from validation, because the loss has "train" in its name.'
    )
    return replace(run, series=all_series, notices=(*run.notices, notice))


def detect_training_kind(metrics: MetricSet) -> TrainingKind:
    """Return the kind of training that the logged series show."""
    # This test comes first. Online DPO logs a reward as well, but its loss still measures progress.
    if any(metric.topic in _PREFERENCE_TOPICS for metric in metrics.values()):
        return "preference"
    if metrics.reward:
        return "reinforcement"
    return "supervised"


def clear_loss_directions(metrics: MetricSet) -> MetricSet:
    """Return the metrics with no direction for any loss.

    In reinforcement learning, the losses of a good run may be zero, negative or rising.
    """
    losses = [replace(metric, direction=None) for metric in metrics.values() if metric.is_loss]
    return metrics.updated(*losses)


def is_aggregate(metric: Metric, settings: Metrics) -> bool:
    """Return whether a metric covers the whole eval set, and not one class or part.

    `f1`, `f1_score` and `macro_f1` are aggregates. `f1_cat` is not.
    """
    variant_words = set(metric.variant.split("_")) - {"", "score"}
    if not variant_words:
        return True
    return not variant_words.isdisjoint(settings.aggregates)


def is_named_by(metric: Metric, pattern: str) -> bool:
    """Return whether a pattern from `metrics.main` stands for this metric."""
    if pattern in (metric.name, metric.usual_name):
        return True
    return metric.deserves_a_curve and best_match(metric.series, [pattern]) is not None


def _find_roles(all_series: list[Series], settings: Metrics) -> dict[str, Role]:
    """Return the roles that follow from a whole name or from the config, by logged name. The config has priority."""
    configured: dict[str, Role] = {}
    for series in all_series:
        role = settings.roles.get(series.name) or settings.roles.get(bare_name(series))
        if role:
            configured[series.name] = role
    return find_single_roles(all_series, configured) | find_eval_loss_roles(all_series) | configured


def _describe_by_words(series: Series, settings: Metrics) -> Metric:
    """Return what the words of a series' name say about it."""
    eval_set = eval_set_of(series.prefix) if series.prefix else None
    name = known_words(bare_name(series))
    metric = Metric(series, series, "other", eval_set, Label.verbatim(series.name), variant=name)

    match = best_match(series, settings.directions)
    direction = settings.directions[match.pattern] if match else "none"
    if direction == "none" and best_match(series, settings.bookkeeping):
        return replace(metric, role="bookkeeping")
    if match is None:
        return metric

    # The words that matched are the family, and the words around them are the variant.
    start = max(match.end - match.length, 0)
    family = name[start : match.end]
    variant = words(f"{name[:start]} {name[match.end :]}")
    metric = replace(metric, family=family, variant=variant)
    if direction == "none":
        return metric

    metric = replace(metric, role=_default_role(metric), direction=direction)
    return _drop_coco_placeholders(metric)


def _default_role(metric: Metric) -> Role:
    """Return the role of a metric that has a direction."""
    if metric.eval_set and metric.bare_name.lower() == "loss":
        return "eval-loss"
    if metric.eval_set and metric.bare_name in SINGLE_ROLES["reward"]:
        return "reward"
    return "metric"


def _drop_coco_placeholders(metric: Metric) -> Metric:
    """Remove the rows in which a COCO metric does not apply. If it never applies, it becomes bookkeeping."""
    first_word = (metric.family or "").split("_")[0]
    if first_word not in _COCO_FAMILIES:
        return metric
    is_applicable = metric.logged.values != _COCO_NOT_APPLICABLE
    if not is_applicable.any():
        return replace(metric, role="bookkeeping", family=None, direction=None)
    return replace(metric, series=metric.logged.where(is_applicable))


def _assign_role(metric: Metric, role: Role) -> Metric:
    """Give a metric a role, with the eval set, family and direction that follow from that role."""
    metric = replace(metric, role=role)

    if role in ("eval-loss", "metric"):
        metric = replace(metric, eval_set=metric.eval_set or VALIDATION)
    elif role in SINGLE_ROLES and role != "reward":  # Of these roles, only a reward can also be evaluated.
        metric = replace(metric, eval_set=None)

    if role in ("training-loss", "eval-loss"):
        direction = metric.direction if metric.is_loss else "min"
        return replace(metric, family="loss", variant="", direction=direction)
    if role == "reward":
        return replace(metric, family="reward", variant="", direction="max")
    if role == "metric":
        return metric
    return replace(metric, family=None, direction=None)


def _mark_per_class(metrics: list[Metric], settings: Metrics) -> list[Metric]:
    """Mark the evaluations that are logged for each class, such as an F1 for each of 40 classes.

    They are recognised by the number of variants in their family. Series of training are never marked, so each of
    them gets a curve.
    """
    candidates = []
    variants_by_family: dict[str | None, set[str]] = defaultdict(set)
    for metric in metrics:
        if metric.family and metric.is_result and not is_aggregate(metric, settings):
            candidates.append(metric)
            variants_by_family[metric.family].add(metric.variant)

    per_class = set()
    for metric in candidates:
        if len(variants_by_family[metric.family]) > settings.max_variants:
            per_class.add(metric)
    return [replace(metric, per_class=metric in per_class) for metric in metrics]


def _assign_labels(metrics: list[Metric], settings: Metrics) -> list[Metric]:
    """Give each metric its label. Two series under one label could not be told apart, so they keep their names."""
    evaluated_names = {metric.bare_name for metric in metrics if metric.eval_set}
    labels = [_choose_label(metric, settings, evaluated_names) for metric in metrics]
    uses = Counter(labels)

    labelled = []
    for metric, label in zip(metrics, labels, strict=True):
        if label and uses[label] == 1:
            metric = replace(metric, wording=label)
        labelled.append(metric)
    return labelled


def _choose_label(metric: Metric, settings: Metrics, evaluated_names: set[str]) -> Label | None:
    """Return the label from the config, or else our own. Return None if the logged name should stay."""
    if metric.name in settings.labels:
        return Label.verbatim(settings.labels[metric.name])
    # The bare name of an eval loss is `loss`, which is also the full name of the training loss.
    if metric.bare_name in settings.labels and metric.role != "eval-loss":
        return Label.verbatim(settings.labels[metric.bare_name] + set_suffix(metric.eval_set))
    also_evaluated = metric.bare_name in evaluated_names
    return label_of(metric.bare_name, metric.role, metric.eval_set, also_evaluated=also_evaluated)


def _mark_if_chosen(metric: Metric, patterns: list[str]) -> Metric:
    """Record the place of the first pattern of `metrics.main` that names this metric, if any does."""
    for place, pattern in enumerate(patterns):
        if is_named_by(metric, pattern):
            return replace(metric, chosen=place, per_class=False)
    return metric
