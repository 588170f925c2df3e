"""Checks for what goes wrong in preference training and reinforcement learning while the loss looks fine."""

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.config.schema import Thresholds
from reportgen.findings.check import BREAKDOWNS, Check, Finding, Need, Outcome
from reportgen.findings.signals.course import course_of
from reportgen.findings.signals.curves import overall_change, trend
from reportgen.findings.signals.excursions import MIN_ROWS, excursions
from reportgen.run import Series
from reportgen.wording import about, count, percent, rough

_NOTABLE_KL = 0.1  # Per token. A KL grows from 0 by large factors in every run, which means nothing below this.
_HIGHEST_USUAL_KL = 10  # PPO logs the sum over a completion.
_LASTING_SHARE = 0.1  # Of the log. Its first tenth does not count, because the KL then grows from 0.
_LASTING_ROWS = 3
_EXPLOSION = 20  # Times `ratio` and the usual KL. It takes several such rows, or one that is far higher still.
_ONE_EXPLOSION = 100


@Check(
    "chosen-collapse",
    "Chosen answers that become unlikely",
    kinds=("preference",),
    needs=(Need("chosen-log-probability", min_rows=MIN_ROWS),),
    explained_by=BREAKDOWNS,
    question="stable",
)
def _chosen_collapse(facts: Facts, settings: Thresholds, metric: Metric) -> Outcome:
    series = metric.finite
    change = overall_change(series, 1)  # With this sign, a fall counts as the gain.
    if not (change.is_clear_gain and change.after < settings["ratio"] * change.before < 0):
        return "passed"
    return Finding(
        severity="warning",
        title="The chosen answers became far less likely",
        mark="collapses",
        evidence=f"{course_of(metric, facts)}.",
        advice=(
            "Read some generations, because the model may have degraded whatever the margin did. "
            "A higher beta, a lower learning rate or an added SFT loss usually helps."
        ),
        series=metric.name,
        steps=(int(series.steps[np.argmax(series.values < (change.before + change.after) / 2)]),),
    )


@Check(
    "cut-off",
    "Completions that are cut off",
    kinds=("reinforcement",),
    needs=(Need("share-cut-off", min_rows=MIN_ROWS), Need("reward", min_rows=MIN_ROWS)),
    explained_by=("non-finite", "kl-jump"),
    question="learned",
)
def _cut_off(facts: Facts, settings: Thresholds, metric: Metric, reward: Metric) -> Outcome:
    series = metric.finite
    share = float(series.values[len(series) // 2 :].mean())
    if share < settings["share"] or trend(reward.finite, reward.sign).is_clear_gain:
        return "passed"
    return Finding(
        severity="warning",
        title="Nearly all completions are cut off, and the reward does not rise",
        mark="cut off",
        evidence=f"In the second half of the run, {percent(share)} of them reached the length limit.",
        advice=f"Allow longer ones{facts.run.hint('max_completion_length')}, and check that the model can end one.",
        series=metric.name,
        steps=(int(series.steps[np.argmax(series.values >= settings["share"])]),),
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
def _kl_jump(facts: Facts, settings: Thresholds, metric: Metric) -> Outcome:
    kl = metric.finite
    usual = float(np.clip(np.median(kl.values), _NOTABLE_KL, _HIGHEST_USUAL_KL))
    limit = _EXPLOSION * settings["ratio"] * usual
    exploded, peak = kl.where(kl.values > limit), kl.point(kl.values.argmax())
    if len(exploded) >= _LASTING_ROWS or peak.value > _ONE_EXPLOSION * limit:
        evidence = (
            f"It is above {rough(limit)} in {count(len(exploded), 'row')}, "
            f"and reached {rough(peak.value)} at {facts.run.at(peak.step)}."
        )
        return _kl_finding(facts, kl, "exploded", int(exploded.steps[0]), evidence)
    lasting = max(_LASTING_ROWS, int(_LASTING_SHARE * len(kl)))
    for leap in excursions(kl, settings["ratio"], noise_multiple=2, least_rise=_NOTABLE_KL):
        earlier = kl.values[kl.steps < leap.start]
        has_left_its_range = leap.level > settings["ratio"] * np.quantile(earlier, 1 - _LASTING_SHARE)
        if min(leap.rows, len(earlier)) >= lasting and has_left_its_range:
            evidence = f"It had been {about(leap.before)}, and then stayed at {about(leap.level)}."
            return _kl_finding(facts, kl, "jumped", leap.start, evidence)
    return "passed"


def _kl_finding(facts: Facts, kl: Series, verb: str, step: int, evidence: str) -> Finding:
    return Finding(
        severity="warning",
        title=f"The KL from the reference model {verb} at {facts.run.at(step)}",
        mark=f"KL {verb}",
        evidence=evidence,
        advice=(
            "Compare completions from before and after. An unstable update is likely, and reward hacking is possible. "
            "Try a higher beta or a lower learning rate."
        ),
        series=kl.name,
        steps=(step,),
        spoils="later",
    )
