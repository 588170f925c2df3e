"""What goes wrong in preference training and reinforcement learning while the loss looks well."""

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.smoothing import preceding_quantile
from reportgen.config.schema import Thresholds
from reportgen.findings.check import BREAKDOWNS, Check
from reportgen.findings.finding import Finding, Outcome
from reportgen.findings.signals.jumps import LASTING_ROWS
from reportgen.findings.signals.reward import MIN_ZERO_ROWS, has_risen
from reportgen.findings.signals.shapes import final_level, trend
from reportgen.wording import about, percent, rough, whole

_START_SHARE = 1 / 20  # The fall can be steep, so the start is the mean of few rows.
_KL_WINDOW_SHARE = 1 / 10  # "Abruptly" means within this share of the log.
_KL_RANGE = 0.9  # The quantile that marks the top of its range, so that one earlier spike does not widen it.
_NOTABLE_KL = 0.1  # Per token. A KL grows from 0 by large factors in every run, which means nothing below this.


def _chosen_collapse(facts: Facts, settings: Thresholds) -> Outcome:
    metric = facts.metrics.about("chosen-log-probability")
    if metric is None:
        return "not-logged"
    if len(series := metric.finite) < MIN_ZERO_ROWS:
        return "too-short"
    start = float(series.values[: max(LASTING_ROWS, int(_START_SHARE * len(series)))].mean())
    end = final_level(series)
    is_far_below = end < settings["ratio"] * start < 0
    is_beyond_noise = trend(series.values).fell() or end < settings["ratio"] * series.values[0]
    if not (is_far_below and is_beyond_noise):
        return "passed"
    return Finding(
        severity="warning",
        title="The chosen answers became far less likely",
        mark="collapses",
        evidence=f"Their log-probability fell from {about(start)} to {about(end)}, whatever the margin did.",
        advice=(
            "Read some generations, as the model may have degraded. "
            "A higher beta, a lower learning rate or an added SFT loss usually helps."
        ),
        series=metric.name,
        steps=(int(series.steps[np.argmax(series.values < (start + end) / 2)]),),
    )


def _cut_off(facts: Facts, settings: Thresholds) -> Outcome:
    metric = facts.metrics.about("share-cut-off")
    if metric is None:
        return "not-logged"
    if len(series := metric.finite) < MIN_ZERO_ROWS:
        return "too-short"
    share = float(series.values[len(series) // 2 :].mean())
    if share < settings["share"] or has_risen(facts):
        return "passed"
    return Finding(
        severity="warning",
        title="Nearly all completions are cut off, and the reward does not rise",
        mark="cut off",
        evidence=f"In the second half of the run, {percent(share)} of them reached the length limit.",
        advice="Raise max_completion_length, and check that the model can produce its end-of-sequence token.",
        series=metric.name,
        steps=(int(series.steps[np.argmax(series.values >= settings["share"])]),),
    )


def _kl_jump(facts: Facts, settings: Thresholds) -> Outcome:
    metric = facts.metrics.about("kl")
    if metric is None:
        return "not-logged"
    series = metric.finite
    window = max(LASTING_ROWS, int(_KL_WINDOW_SHARE * len(series))) | 1
    if len(series) < window + LASTING_ROWS:
        return "too-short"
    before = np.maximum.accumulate(preceding_quantile(series.values, window, _KL_RANGE))
    # What it stays above, most of the time, in the window that starts at each row.
    after = preceding_quantile(series.values[::-1], window, 1 - _KL_RANGE)[::-1]
    has_left = np.minimum(series.values, after) > np.maximum(settings["ratio"] * before, _NOTABLE_KL)
    jumps = window + np.flatnonzero(has_left[window : 1 - LASTING_ROWS])
    if not len(jumps):
        return "passed"
    step = int(series.steps[jumps[0]])
    return Finding(
        severity="warning",
        title=f"The KL from the reference model jumped at step {whole(step)}",
        mark="KL jumps",
        evidence=f"It had kept below {about(before[jumps[0]])}, and then stayed above {rough(after[jumps[0]])}.",
        advice=(
            "Compare completions from before and after. An unstable update is likely, and reward hacking is possible; "
            "try a higher beta or a lower learning rate."
        ),
        series=metric.name,
        steps=(step,),
        spoils_later_weights=True,
    )


CHOSEN_COLLAPSE = Check(
    id="chosen-collapse",
    title="Chosen answers that become unlikely",
    run=_chosen_collapse,
    kinds=("preference",),
    explained_by=BREAKDOWNS,
)
CUT_OFF = Check(
    id="cut-off",
    title="Completions that are cut off",
    run=_cut_off,
    kinds=("reinforcement",),
    explained_by=("non-finite", "kl-jump"),
)
KL_JUMP = Check(
    id="kl-jump",
    title="A jump in the KL",
    run=_kl_jump,
    kinds=("preference", "reinforcement"),
    explained_by=BREAKDOWNS,
    incidental=True,
)
