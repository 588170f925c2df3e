"""Outsized gradients, and the fp16 loss scale that backs off when they overflow."""

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.smoothing import rolling_quantile
from reportgen.config.schema import Thresholds
from reportgen.findings.check import BREAKDOWNS, Check
from reportgen.findings.finding import Finding, Outcome
from reportgen.run import Floats, Series
from reportgen.wording import at_steps, count, number, rough, times, whole

_MIN_ROWS = 20  # A norm varies more than a loss, so its usual level takes more rows to know.
_STARTING_SHARE = 0.05  # Large gradients are usual in this first share of a run.
_LEVEL_ROWS = 33  # A burst of up to half as many rows leaves their median alone.
# Where large gradients are routine, a spike has to stand out from those too, by half the ratio.
_ROUTINE_ROWS = 101
_ROUTINE_QUANTILE = 0.9
_WORTH_A_MENTION = 3  # Times its level: a norm that may have caused the back-off in its row.


def _grad_spike(facts: Facts, settings: Thresholds) -> Outcome:
    norms = _norms(facts)
    if norms is None:
        return "too-short"
    ratios = _over_local_level(norms)
    routine = rolling_quantile(norms.values, _ROUTINE_ROWS, _ROUTINE_QUANTILE)
    stands_out = (ratios > settings["ratio"]) & (norms.values > settings["ratio"] / 2 * routine)
    past_the_start = np.arange(len(norms)) >= _STARTING_SHARE * len(norms)
    spikes = np.flatnonzero(stands_out & past_the_start)
    if not len(spikes):
        return "passed"
    worst = spikes[norms.values[spikes].argmax()]
    step, norm = norms.point(worst)
    evidence = f"It reached {rough(norm)} at step {whole(step)}, {times(ratios[worst])} its local level"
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
        steps=tuple(norms.steps[spikes].tolist()),
    )


def _loss_scale(facts: Facts, settings: Thresholds) -> Outcome:
    if facts.metrics.loss_scale is None or not len((scale := facts.metrics.loss_scale.finite).drops()):
        return "passed"
    drops = scale.drops().tolist()
    peak, last = scale.values.max(), scale.values[-1]
    if last <= settings["collapsed_at"] and last < peak:
        onset = int(scale.steps[np.flatnonzero(scale.values == peak)[-1] + 1])
        return Finding(
            severity="warning",
            title="The fp16 loss scale collapsed",
            mark="scale collapses",
            evidence=(
                f"It fell from {number(peak)} to {number(last)}, starting at step {whole(onset)}: "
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
        evidence=f"It dropped at {at_steps(drops)} and ends at {number(last)}.{_coincidence(facts, drops)}",
        advice="Occasional back-offs are normal.",
        series=scale.name,
        steps=tuple(drops),
    )


def _coincidence(facts: Facts, drops: list[int]) -> str:
    norms = _norms(facts)
    if norms is None:
        return ""
    ratios = _over_local_level(norms) * np.isin(norms.steps, drops)
    if ratios.max() <= _WORTH_A_MENTION:
        return ""
    step, norm = norms.point(ratios.argmax())
    return f" The back-off at {whole(step)} coincides with a gradient norm of {rough(norm)}."


def _norms(facts: Facts) -> Series | None:
    """If there are enough to judge."""
    norms = facts.metrics.grad_norm
    if norms and len(norms.finite) >= _MIN_ROWS:
        return norms.finite
    return None


def _over_local_level(norms: Series) -> Floats:
    level = rolling_quantile(norms.values, _LEVEL_ROWS)
    ratios: Floats = np.divide(norms.values, level, out=np.zeros_like(level), where=level > 0)
    return ratios


GRAD_SPIKE = Check(
    id="grad-spike",
    title="Spikes in the gradient norm",
    run=_grad_spike,
    needs=("gradient-norm",),
    explained_by=(*BREAKDOWNS, "loss-spike"),
)
LOSS_SCALE = Check(
    id="loss-scale",
    title="A falling fp16 loss scale",
    run=_loss_scale,
    needs=("loss-scale",),
    softened_by=BREAKDOWNS,
    incidental=True,
)
