"""Tells supervised training, preference training and reinforcement learning apart."""

from dataclasses import replace

from reportgen.analysis.metrics.metric import MetricSet
from reportgen.config.schema import TrainingKind

_SIGNS_OF_PREFERENCE = ("reward-accuracy", "reward-margin", "chosen-reward", "chosen-log-probability")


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
