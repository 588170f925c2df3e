"""Checks for what goes wrong in preference training and reinforcement learning while the loss looks fine."""

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.config.schema import Thresholds
from reportgen.findings.check import BREAKDOWNS, Check, Finding, Need, Outcome
from reportgen.findings.signals.curves import overall_change, trend
from reportgen.findings.signals.excursions import MIN_ROWS, find_excursions
from reportgen.run import Run, Series
from reportgen.wording import about, count, percent, rough

_NOTABLE_KL = 0.1  # Per token. A KL grows from 0 by large factors in every run, which means nothing below this.
_HIGHEST_USUAL_KL = 10  # PPO logs the sum over a completion.
_LASTING_SHARE = 0.1  # Of the log. Its first tenth does not count, because the KL then grows from 0.
_LASTING_ROWS = 3
_EXPLOSION_FACTOR = 20  # Times `ratio` and the usual KL. An explosion takes several rows above that limit.
_EXTREME_FACTOR = 100  # Times that limit. With one such row, a second above the limit is enough.

# The log-probability is summed over a response, so one batch of short responses is no baseline.
_MIN_ROWS_OF_A_LEVEL = 3
_START_SHARE = 0.05  # Of the rows. It is small, because a collapse can begin early.
_END_SHARE = 0.1


@Check(
    "chosen-collapse",
    "Collapse of the chosen log-probability",
    kinds=("preference",),
    needs=(Need("chosen-log-probability", min_rows=MIN_ROWS),),
    explained_by=BREAKDOWNS,
    question="stable",
)
def _chosen_collapse(facts: Facts, settings: Thresholds, log_probability: Metric) -> Outcome:
    """Find a log-probability that ends at a multiple of its start, such as -200 after -100."""
    series = log_probability.finite
    start_rows = max(_MIN_ROWS_OF_A_LEVEL, int(_START_SHARE * len(series)))
    end_rows = max(_MIN_ROWS_OF_A_LEVEL, int(_END_SHARE * len(series)))
    start = float(np.median(series.values[:start_rows]))
    end = float(np.median(series.values[-end_rows:]))
    if start >= 0:
        return "not-applicable"
    if end >= settings["ratio"] * start:
        return "passed"
    after_first_row = series.where(series.steps > series.steps[0])
    if not overall_change(after_first_row, 1).is_clear_gain:  # With this sign, a fall counts as the gain.
        return "inconclusive"
    first_low_row = np.argmax(series.values < (start + end) / 2)
    return Finding(
        severity="warning",
        title="The chosen responses became much less likely",
        mark="collapses",
        evidence=f"Their log-probability fell from {about(start)} at the start to {about(end)} at the end.",
        advice="Read some generations, because the model may be worse even if the reward margin rose.",
        remedies=("lower-learning-rate", "higher-beta", "sft-loss"),
        series=series.name,
        steps=(int(series.steps[first_low_row]),),
    )


@Check(
    "cut-off",
    "Truncated completions with no gain in reward",
    kinds=("reinforcement",),
    needs=(Need("share-cut-off", min_rows=MIN_ROWS), Need("reward", min_rows=MIN_ROWS)),
    explained_by=("non-finite", "kl-jump"),
    question="learned",
)
def _cut_off(facts: Facts, settings: Thresholds, share_cut_off: Metric, reward: Metric) -> Outcome:
    shares = share_cut_off.finite
    late_share = float(shares.values[len(shares) // 2 :].mean())
    if late_share < settings["share"] or trend(reward.finite, reward.sign).is_clear_gain:
        return "passed"
    first_high_row = np.argmax(shares.values >= settings["share"])
    return Finding(
        severity="warning",
        title="Nearly all completions are truncated, and the reward did not clearly rise",
        mark="truncated",
        evidence=f"In the second half of the log, {percent(late_share)} of the completions reached the length limit.",
        advice="Raise the maximum completion length, and check that the model generates its end-of-sequence token.",
        series=shares.name,
        steps=(int(shares.steps[first_high_row]),),
    )


@Check(
    "kl-jump",
    "Jumps in the KL divergence",
    kinds=("preference", "reinforcement"),
    needs=(Need("kl", min_rows=MIN_ROWS),),
    explained_by=BREAKDOWNS,
    incidental=True,
    question="stable",
)
def _kl_jump(facts: Facts, settings: Thresholds, kl: Metric) -> Outcome:
    series = kl.finite
    if not series.values.any():  # Without a reference model, some trainers log a KL of 0.
        return "not-logged"
    usual_kl = float(np.clip(np.median(series.values), _NOTABLE_KL, _HIGHEST_USUAL_KL))
    limit = _EXPLOSION_FACTOR * settings["ratio"] * usual_kl
    above_limit = series.where(series.values > limit)
    peak = series.point(series.values.argmax())
    is_extreme = peak.value > _EXTREME_FACTOR * limit

    if len(above_limit) >= _LASTING_ROWS or (is_extreme and len(above_limit) > 1):
        median = rough(np.median(series.values))
        evidence = f"The highest KL is {rough(peak.value)} at {facts.run.at(peak.step)}. The median is {median}."
        return _kl_finding(facts.run, series, "exploded", int(above_limit.steps[0]), evidence)
    jump = _find_lasting_kl_jump(facts.run, series, settings["ratio"])
    if jump:
        return jump
    if is_extreme:
        return Finding(
            severity="info",
            title=f"The KL divergence spiked at {facts.run.at(peak.step)}",
            mark=f"spike to {rough(peak.value)}",
            is_peak=True,
            evidence=f"One row has a KL of {rough(peak.value)}. The median is {rough(np.median(series.values))}.",
            series=series.name,
            steps=(peak.step,),
        )
    return "passed"


def _find_lasting_kl_jump(run: Run, kl: Series, ratio: float) -> Finding | None:
    min_rows = max(_LASTING_ROWS, int(_LASTING_SHARE * len(kl)))
    for jump in find_excursions(kl, ratio, noise_multiple=2, min_rise=_NOTABLE_KL):
        earlier_values = kl.values[kl.steps < jump.start]
        top_of_range = np.quantile(earlier_values, 1 - _LASTING_SHARE)
        if jump.rows < min_rows or len(earlier_values) < min_rows:
            continue
        if jump.level > ratio * top_of_range:
            evidence = f"The KL rose from {about(jump.before)} to {about(jump.level)} for {count(jump.rows, 'row')}."
            return _kl_finding(run, kl, "jumped", jump.start, evidence)
    return None


def _kl_finding(run: Run, kl: Series, verb: str, step: int, evidence: str) -> Finding:
    return Finding(
        severity="warning",
        title=f"The KL divergence {verb} at {run.at(step)}",
        mark=f"KL {verb}",
        evidence=evidence,
        advice="Read some completions, and look for broken text.",
        remedies=("lower-learning-rate",),
        series=kl.name,
        steps=(step,),
        spoils="later",
    )
