"""Recognises the rewards that a preference trainer logs before it has trained, which say nothing about the model.

DPO, KTO and their relatives reward an answer by how far the model has moved from a reference model. At step 0 the two
are the same. So every reward and margin is 0, every pair is a tie, and the reward accuracy is 0 or mere rounding.
ORPO and CPO have no reference model. Their rewards are below 0 from the start, and their first accuracy is real.
"""

from collections.abc import Iterable
from dataclasses import replace

from reportgen.analysis.metrics.metric import Metric, MetricSet

# A reference that was computed in other batches or in half precision leaves rewards of about 1e-4. Without a reference
# model, a reward is beta times a log-probability, which is 0.01 or more in size.
_LARGEST_TIED_REWARD = 2e-3


def tied_at_step_zero(metrics: Iterable[Metric]) -> list[Metric]:
    """Return the evaluated rewards, margins and reward accuracies whose value at step 0 is only that of a tie."""
    rewards_by_set: dict[object, list[Metric]] = {}
    for metric in metrics:
        if metric.eval_set and metric.bare_name.startswith("rewards/") and metric.logged.at(0) is not None:
            rewards_by_set.setdefault(metric.eval_set, []).append(metric)

    tied = []
    for rewards in rewards_by_set.values():
        if _are_all_ties(rewards):
            tied += rewards
    return tied


def drop_tied_accuracies(metrics: MetricSet) -> MetricSet:
    """Take step 0 out of a reward accuracy that began with ties. A rise from there to chance is no learning."""
    changed = []
    for metric in tied_at_step_zero(metrics.values()):
        if metric.topic != "reward-accuracy":
            continue
        trained = metric.series.where(metric.series.steps > 0)
        if trained:
            changed.append(replace(metric, series=trained))
        else:
            changed.append(replace(metric, role="bookkeeping", direction=None))
    return metrics.updated(*changed)


def _are_all_ties(rewards: list[Metric]) -> bool:
    """Return whether the rewards of one eval set are 0 at step 0. The most direct evidence that was logged decides."""
    at_start = {metric.topic: metric.logged.at(0) or 0 for metric in rewards}
    for topic in ("chosen-reward", "reward-margin"):
        if topic in at_start:
            return abs(at_start[topic]) <= _LARGEST_TIED_REWARD
    return at_start.get("reward-accuracy") == 0
