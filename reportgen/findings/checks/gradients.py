"""Checks for outsized gradients, and for the fp16 loss scale that backs off when they overflow."""

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.config.schema import Thresholds
from reportgen.findings.check import BREAKDOWNS, Check, Finding, Need, Outcome
from reportgen.findings.signals.course import has_barely_begun, progress_of
from reportgen.findings.signals.excursions import Excursion, excursions
from reportgen.wording import count, number, rough, times, whole

_MIN_ROWS = 20  # A norm varies more than a loss, so it takes more rows to know its usual level.
_STARTING_SHARE = 0.05  # Large gradients are usual in this first share of a run.
_NOISE_MULTIPLE = 5
_WORTH_A_MENTION = 3  # Times its level: a norm that may have caused the back-off in its row.


def _spikes(facts: Facts, ratio: float) -> list[Excursion]:
    if facts.metrics.grad_norm is None or len(norms := facts.metrics.grad_norm.finite) < _MIN_ROWS:
        return []
    earliest = norms.steps[int(_STARTING_SHARE * len(norms))]
    return [one for one in excursions(norms, ratio, _NOISE_MULTIPLE) if one.start >= earliest and one.before > 0]


@Check(
    "grad-spike",
    "Spikes in the gradient norm",
    needs=(Need("gradient-norm", min_rows=_MIN_ROWS),),
    explained_by=(*BREAKDOWNS, "loss-spike"),
)
def _grad_spike(facts: Facts, settings: Thresholds, norms: Metric) -> Outcome:
    if not (spikes := _spikes(facts, settings["ratio"])):
        return "passed"
    worst = max(spikes, key=lambda spike: spike.peak.value)
    step, norm = worst.peak
    evidence = f"It reached {rough(norm)} at {facts.run.at(step)}, {times(norm / worst.before)} its level before that"
    if len(spikes) > 1:
        evidence += f", the largest of {count(len(spikes), 'such spike')}"
    return Finding(
        severity="info",
        title="The gradient norm spiked",
        mark=f"spike to {rough(norm)}",
        focus=step,
        is_peak=True,
        evidence=f"{evidence}.",
        advice="It is logged before clipping, so it matters only if the loss moved too.",
        series=norms.name,
        steps=tuple(spike.peak.step for spike in spikes),
    )


@Check(
    "huge-gradients",
    "Huge gradients beside a loss that barely moves",
    needs=(Need("gradient-norm", min_rows=1),),
    explained_by=BREAKDOWNS,
    incidental=True,
    question="stable",
)
def _huge_gradients(facts: Facts, settings: Thresholds, norms: Metric) -> Outcome:
    progress = progress_of(facts)
    if not progress or has_barely_begun(facts):
        return "too-short"
    usual = float(np.median(norms.finite.values[len(norms.finite) // 2 :]))
    if usual < settings["norm"] or any(one.has_gained(settings["gain"]) for one in progress):
        return "passed"
    return Finding(
        severity="warning",
        title="The gradients are huge, and the run barely moves",
        mark="huge gradients",
        evidence=f"The gradient norm is typically {rough(usual)} in the second half of the log. {progress[0]}.",
        advice="Clipping then shrinks each update to almost nothing. Look for an overflow or a bad input.",
        series=norms.name,
        steps=(int(norms.finite.steps[0]),),
    )


@Check(
    "loss-scale",
    "A falling fp16 loss scale",
    needs=(Need("loss-scale"),),
    explained_by=BREAKDOWNS,
    question="stable",
    incidental=True,
)
def _loss_scale(facts: Facts, settings: Thresholds, metric: Metric) -> Outcome:
    scale = metric.finite
    drops = scale.drops().tolist()
    if not drops:
        return "passed"
    peak, last = scale.values.max(), scale.values[-1]
    if last <= settings["collapsed_at"] and last < peak:
        onset = int(scale.steps[np.flatnonzero(scale.values == peak)[-1] + 1])
        return Finding(
            severity="warning",
            title="The fp16 loss scale collapsed",
            mark="scale collapses",
            evidence=(
                f"It fell from {number(peak)} to {number(last)}, starting at {facts.run.at(onset)}: "
                "gradients keep overflowing, and each overflow skips an update."
            ),
            advice="Try bf16 or a lower learning rate.",
            series=scale.name,
            steps=tuple(step for step in drops if step >= onset),
        )
    return Finding(
        severity="info",
        title="The fp16 loss scale backed off",
        mark="scale halved",
        evidence=f"It dropped at {facts.run.at(*drops)} and ends at {number(last)}.{_coincidence(facts, drops)}",
        advice="Occasional back-offs are normal.",
        series=scale.name,
        steps=tuple(drops),
    )


def _coincidence(facts: Facts, drops: list[int]) -> str:
    peaks = [spike.peak for spike in _spikes(facts, _WORTH_A_MENTION) if spike.peak.step in drops]
    if not peaks:
        return ""
    step, norm = max(peaks, key=lambda peak: peak.value)
    return f" The back-off at {whole(step)} coincides with a gradient norm of {rough(norm)}."
