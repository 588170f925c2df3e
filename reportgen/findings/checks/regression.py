"""A score or a reward that ends clearly worse than it once was."""

import math

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.smoothing import noise
from reportgen.config.schema import Thresholds
from reportgen.findings.check import BREAKDOWNS, Check
from reportgen.findings.finding import Finding, Outcome
from reportgen.findings.signals.setback import MIN_EVALUATIONS, find_setback, is_negligible, is_within_sampling_error
from reportgen.wording import listing, rough, whole

# One batch's reward is mostly noise, so tenths of the run are compared, each of several rows.
_REWARD_BLOCKS = 10
_MIN_REWARD_ROWS = 50
# The prompts differ from tenth to tenth, so a reward has to fall further than a score on a fixed set.
_REWARD_RISE_MULTIPLE = 2
# Of the starting loss. With no gap to the training loss, a smaller rise is a small eval set's wobble.
_NEGLIGIBLE = 0.1


def _metric_regression(facts: Facts, settings: Thresholds) -> Outcome:
    reward = facts.metrics.reward if facts.kind == "reinforcement" else None
    if reward and (collapse := _reward_collapse(reward, settings)):
        return collapse
    judged = [metric for metric in facts.scores if len(metric.finite) >= MIN_EVALUATIONS]
    if not judged and reward:
        if len(reward.finite) >= _MIN_REWARD_ROWS:
            return "passed"
        return "too-short"
    if not judged:
        return "too-short" if facts.scores else "not-logged"
    judged = [one for one in judged if not (one.role == "eval-loss" and is_negligible(one, facts, _NEGLIGIBLE))]
    setbacks = [setback for metric in _telling(judged, facts) if (setback := find_setback(metric, settings))]
    setbacks = [setback for setback in setbacks if not is_within_sampling_error(setback, facts)]
    if not setbacks:
        return "passed"
    worst, *others = sorted(setbacks, key=lambda setback: (setback.metric not in facts.main, -setback.share))
    evidence = f"{worst}."
    if others:
        evidence += f" The same goes for {listing([other.metric.phrase for other in others])}."
    return Finding(
        severity="warning",
        title=f"{worst.metric.label} got worse after step {whole(worst.best.step)}",
        mark="worse from here",
        evidence=evidence,
        advice=f"If this measure matters to you, use the checkpoint nearest step {whole(worst.best.step)}.",
        series=worst.metric.name,
        steps=(worst.best.step,),
        spoils_later_weights=True,
    )


def _telling(metrics: list[Metric], facts: Facts) -> list[Metric]:
    """Precision and recall trade against each other, and one class or part is too noisy beside its whole."""
    if facts.kind == "preference":  # It gives up token accuracy and the like on purpose.
        metrics = [metric for metric in metrics if metric.topic or metric.is_loss or metric in facts.main]
    if any(metric.family == "f1" for metric in metrics):
        metrics = [metric for metric in metrics if metric.family not in ("precision", "recall")]
    wholes = {metric.family for metric in metrics if not metric.variant and not metric.is_loss}
    return [metric for metric in metrics if not metric.variant or metric.family not in wholes or metric in facts.main]


def _reward_collapse(metric: Metric, settings: Thresholds) -> Finding | None:
    reward = metric.finite
    if len(reward) < _MIN_REWARD_ROWS:
        return None
    blocks = np.array_split(reward.values, _REWARD_BLOCKS)
    means = np.array([block.mean() for block in blocks])
    best = int(means.argmax())
    standard_error = math.sqrt((blocks[best].var() + blocks[-1].var()) / len(blocks[-1]))
    # The best of ten is high by chance, by about one more standard error.
    doubt = (settings["noise_multiple"] + 1) * max(standard_error, noise(means))
    if means[best] - means[-1] <= max(_REWARD_RISE_MULTIPLE * settings["rise"] * abs(means[best]), doubt):
        return None
    step = int(np.array_split(reward.steps, _REWARD_BLOCKS)[best][-1])
    return Finding(
        severity="warning",
        title=f"The reward fell after step {whole(step)}",
        mark="falls from here",
        evidence=(
            f"It averaged {rough(means[best])} in the tenth of the run up to that step, "
            f"and only {rough(means[-1])} in the last."
        ),
        advice="Compare a checkpoint from around that step with the final one.",
        series=reward.name,
        steps=(step,),
        spoils_later_weights=True,
    )


METRIC_REGRESSION = Check(
    id="metric-regression",
    title="A score that ends below its best",
    run=_metric_regression,
    explained_by=(*BREAKDOWNS, "no-progress", "at-chance", "kl-jump", "overfitting"),
)
