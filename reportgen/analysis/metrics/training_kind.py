"""What kind of training a run was."""

from dataclasses import replace

from reportgen.analysis.metrics.metric import MetricSet
from reportgen.config.schema import TrainingKind

_SIGNS_OF_PREFERENCE = ("reward-accuracy", "reward-margin", "chosen-reward", "chosen-log-probability")


def kind_of(metrics: MetricSet) -> TrainingKind:
    # Online DPO logs a reward as well, but its loss still measures progress.
    if any(metric.topic in _SIGNS_OF_PREFERENCE for metric in metrics.values()):
        return "preference"
    if metrics.reward:
        return "reinforcement"
    return "supervised"


def for_kind(metrics: MetricSet, kind: TrainingKind) -> MetricSet:
    """A policy's loss may be zero, negative or rising while all is well, so it has no better and worse."""
    if kind != "reinforcement":
        return metrics
    return metrics.updated(*(replace(metric, direction=None) for metric in metrics.values() if metric.is_loss))
