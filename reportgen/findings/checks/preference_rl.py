"""Checks for what goes wrong in preference training and reinforcement learning while the loss looks fine."""

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.config.schema import Thresholds
from reportgen.findings.check import BREAKDOWNS, Check, Finding, Need, Outcome
from reportgen.findings.signals.course import course_of
from reportgen.findings.signals.curves import overall_change, trend
from reportgen.findings.signals.excursions import MIN_ROWS, find_excursions
from reportgen.run import Run, Series
from reportgen.wording import about, count, percent, rough

_NOTABLE_KL = 0.1  # Per token. A KL grows from 0 by large factors in every run, which means nothing below this.
_HIGHEST_USUAL_KL = 10  # PPO logs the sum over a completion.
_LASTING_SHARE = 0.1  # Of the log. Its first tenth does not count, because the KL then grows from 0.
_LASTING_ROWS = 3
_EXPLOSION_FACTOR = 20  # Times `ratio` and the usual KL. An explosion takes several rows above that limit.
_SINGLE_ROW_FACTOR = 100  # Times that limit. One such row is enough.


@Check(
    "chosen-collapse",
    "Chosen answers that become unlikely",
    kinds=("preference",),
    needs=(Need("chosen-log-probability", min_rows=MIN_ROWS),),
    explained_by=BREAKDOWNS,
    question="stable",
)
def _chosen_collapse(facts: Facts, settings: Thresholds, log_probability: Metric) -> Outcome:
    """Find a log-probability that ends at a multiple of its start, such as -200 after -100."""
    series = log_probability.finite
    change = overall_change(series, 1)  # With this sign, a fall counts as the gain.
    limit = settings["ratio"] * change.before
    has_collapsed = change.is_clear_gain and change.after < limit < 0
    if not has_collapsed:
        return "passed"
    halfway = (change.before + change.after) / 2
    first_low_row = np.argmax(series.values < halfway)
    return Finding(
        severity="warning",
        title="The chosen answers became far less likely",
        mark="collapses",
        evidence=f"{course_of(log_probability, facts)}.",
        advice=(
            "Read some generations, because the model may have degraded whatever the margin did. "
            "A higher beta, a lower learning rate or an added SFT loss usually helps."
        ),
        series=series.name,
        steps=(int(series.steps[first_low_row]),),
    )


@Check(
    "cut-off",
    "Completions that are cut off",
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
    hint = facts.run.hint("max_completion_length")
    return Finding(
        severity="warning",
        title="Nearly all completions are cut off, and the reward does not rise",
        mark="cut off",
        evidence=f"In the second half of the run, {percent(late_share)} of them reached the length limit.",
        advice=f"Allow longer ones{hint}, and check that the model can end one.",
        series=shares.name,
        steps=(int(shares.steps[first_high_row]),),
    )


@Check(
    "kl-jump",
    "A jump in the KL",
    kinds=("preference", "reinforcement"),
    needs=(Need("kl", min_rows=MIN_ROWS),),
    explained_by=BREAKDOWNS,
    incidental=True,
    question="stable",
)
def _kl_jump(facts: Facts, settings: Thresholds, kl: Metric) -> Outcome:
    explosion = _find_kl_explosion(facts.run, kl.finite, settings["ratio"])
    if explosion:
        return explosion
    return _find_lasting_kl_jump(facts.run, kl.finite, settings["ratio"]) or "passed"


def _find_kl_explosion(run: Run, kl: Series, ratio: float) -> Finding | None:
    usual_kl = float(np.clip(np.median(kl.values), _NOTABLE_KL, _HIGHEST_USUAL_KL))
    limit = _EXPLOSION_FACTOR * ratio * usual_kl
    above_limit = kl.where(kl.values > limit)
    peak = kl.point(kl.values.argmax())
    has_exploded = len(above_limit) >= _LASTING_ROWS or peak.value > _SINGLE_ROW_FACTOR * limit
    if not has_exploded:
        return None
    evidence = (
        f"It is above {rough(limit)} in {count(len(above_limit), 'row')}, "
        f"and reached {rough(peak.value)} at {run.at(peak.step)}."
    )
    return _kl_finding(run, kl, "exploded", int(above_limit.steps[0]), evidence)


def _find_lasting_kl_jump(run: Run, kl: Series, ratio: float) -> Finding | None:
    min_rows = max(_LASTING_ROWS, int(_LASTING_SHARE * len(kl)))
    for jump in find_excursions(kl, ratio, noise_multiple=2, min_rise=_NOTABLE_KL):
        earlier_values = kl.values[kl.steps < jump.start]
        top_of_range = np.quantile(earlier_values, 1 - _LASTING_SHARE)
        if jump.rows < min_rows or len(earlier_values) < min_rows:
            continue
        if jump.level > ratio * top_of_range:
            evidence = f"It had been {about(jump.before)}, and then stayed at {about(jump.level)}."
            return _kl_finding(run, kl, "jumped", jump.start, evidence)
    return None


def _kl_finding(run: Run, kl: Series, verb: str, step: int, evidence: str) -> Finding:
    return Finding(
        severity="warning",
        title=f"The KL from the reference model {verb} at {run.at(step)}",
        mark=f"KL {verb}",
        evidence=evidence,
        advice=(
            "Compare completions from before and after. "
            "An unstable update is likely, and reward hacking is possible. "
            "Try a higher beta or a lower learning rate."
        ),
        series=kl.name,
        steps=(step,),
        spoils="later",
    )
