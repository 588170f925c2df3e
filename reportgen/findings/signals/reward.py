"""Whether a reward gave the policy anything to learn from."""

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.findings.finding import Finding, Outcome
from reportgen.findings.signals.shapes import trend
from reportgen.wording import percent, whole

MIN_ZERO_ROWS = 5  # A warm-up, or a few skipped fp16 steps, can explain fewer.

# Healthy runs on a hard task have a tie in half of their groups, and still learn from the rest.
_MOSTLY_TIED = 0.8


def has_risen(facts: Facts) -> bool:
    reward = facts.metrics.reward
    return reward is not None and len(reward.finite) > 1 and trend(reward.finite.values).rose()


def no_signal_in_the_reward(facts: Facts) -> Outcome:
    """Where all completions of a prompt get the same reward, none is preferred."""
    metrics = facts.metrics
    if has_risen(facts):  # Ties are then the mark of a task that is solved.
        return "passed"
    spread, tied = metrics.about("reward-spread"), metrics.about("share-without-spread")
    witnesses = [one for one in (metrics.grad_norm, spread, tied) if one]
    if not witnesses:
        return "not-logged"
    for metric in (one for one in witnesses if len(one.finite) >= MIN_ZERO_ROWS):
        values = metric.finite.values
        if metric is tied and values.mean() >= _MOSTLY_TIED:
            return _finding(
                metric, f"For {percent(values.mean())} of the prompts, all completions got the same reward."
            )
        if metric is not tied and (values == 0).mean() >= _MOSTLY_TIED:
            zeros = "all" if not values.any() else f"{whole((values == 0).sum())} of"
            return _finding(metric, f"{metric.label} is 0 in {zeros} {whole(len(values))} rows.")
    if any(len(one.finite) >= MIN_ZERO_ROWS for one in witnesses):
        return "passed"
    return "too-short"


def _finding(metric: Metric, evidence: str) -> Finding:
    return Finding(
        severity="warning",
        title="The reward appears to have taught the policy little or nothing",
        mark="no signal",
        evidence=f"{evidence} The reward did not rise.",
        advice="Read some completions. The task may be too hard or too easy, or the reward may not tell them apart.",
        series=metric.name,
        steps=(int(metric.finite.steps[0]),),
    )
