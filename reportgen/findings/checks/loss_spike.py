"""Checks for a training loss that jumps and comes back, or that explodes where no jump can show."""

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.config.schema import Thresholds
from reportgen.findings.check import BREAKDOWNS, Check, Finding, Need, Outcome, Spoils
from reportgen.findings.signals.excursions import MIN_ROWS, Excursion
from reportgen.findings.signals.loss_jumps import find_unexplained_jumps, is_lasting
from reportgen.findings.signals.resumes import advice_at_resume, resume_before
from reportgen.findings.signals.shortfall import shortfall_of
from reportgen.run import Run, Series
from reportgen.wording import count, number, rough, whole

_EXPLODED_START_RATIO = 100  # Times the usual loss. No model starts that far above where it ends, and falls so fast.
_FIRST_DROP_RATIO = 10  # Of the first row to the second.
_EXPLODED_POLICY_LOSS = 1000  # A policy's loss is usually below 1.


@Check(
    "loss-spike",
    "Spikes in the loss",
    needs=(Need("training-loss", min_rows=MIN_ROWS),),
    explained_by=BREAKDOWNS,
    question="stable",
)
def _loss_spike(facts: Facts, settings: Thresholds, training_loss: Metric) -> Outcome:
    loss = training_loss.finite
    if facts.kind == "reinforcement":
        return _find_exploded_policy_loss(facts.run, loss) or "not-applicable"
    jumps = find_unexplained_jumps(facts, loss, settings)
    spikes = [jump for jump in jumps if not is_lasting(jump)]
    if not spikes:
        return _find_exploded_start(loss, settings["rise"]) or "passed"

    worst = max(spikes, key=lambda spike: spike.peak.value - spike.before)
    peak_step = facts.run.at(worst.peak.step)
    earlier_values = loss.values[loss.steps < worst.start]
    rise = f"to {number(worst.peak.value)}"
    if len(earlier_values):
        rise = f"from {number(earlier_values[-1])} {rise}"
    if len(spikes) == 1:
        title = f"Training loss spiked at {peak_step}"
        size = f"The loss rose {rise}."
    else:
        title = f"Training loss had {count(len(spikes), 'spike')}"
        size = f"The largest is at {peak_step}, {rise}."
    ending = "The loss came back down." if spikes[-1].came_back else "The loss is still high where the log ends."
    return Finding(
        severity="warning",
        title=title,
        mark=f"spike to {rough(worst.peak.value)}",
        focus=worst.peak.step,
        is_peak=True,
        evidence=f"{size} {ending}",
        advice=_spike_advice(facts, loss, spikes),
        series=loss.name,
        steps=tuple(spike.start for spike in spikes),
        spoils=_spoiled_by_spikes(facts, loss, spikes),
    )


def _spike_advice(facts: Facts, loss: Series, spikes: list[Excursion]) -> str:
    """A spike at a resume points at the loading of the checkpoint, and any other at the data or the rate."""
    resumes = [resume_before(facts, loss, spike.start) for spike in spikes]
    first_resume = next((resume for resume in resumes if resume), None)
    if first_resume is None:
        return f"Check the batches and the learning rate just before {'each' if len(spikes) > 1 else 'the'} spike."
    if all(resumes):
        return advice_at_resume(first_resume)
    return f"{advice_at_resume(first_resume)} For the other spikes, check the batches and the learning rate."


def _spoiled_by_spikes(facts: Facts, loss: Series, spikes: list[Excursion]) -> Spoils:
    """A spike speaks only against weights that were saved during it, unless an evaluation clears them."""
    weights_step = facts.result.weights.step or 0
    if not any(_is_during(spike, loss, weights_step) for spike in spikes):
        return "nothing"
    if not facts.result.own_scores:
        return "perhaps-later"
    shortfall = shortfall_of(facts)
    if shortfall and shortfall.is_clear:
        return "later"
    return "nothing"


def _is_during(spike: Excursion, loss: Series, step: int) -> bool:
    """Return whether the last row up to a step belongs to a spike."""
    row = int(np.searchsorted(loss.steps, step, side="right")) - 1
    first_row = int(np.searchsorted(loss.steps, spike.start))
    return first_row <= row < first_row + spike.rows


def _find_exploded_start(loss: Series, min_rise: float) -> Finding | None:
    """The first row is a mean of several steps, so it can hide a jump that has no calm row before it."""
    first = float(loss.values[0])
    usual = float(np.median(loss.values))
    min_ratio = max(_EXPLODED_START_RATIO, 1 + min_rise)
    if first < min_ratio * max(usual, 1):
        return None
    if first < _FIRST_DROP_RATIO * loss.values[1]:
        return None
    return Finding(
        severity="warning",
        title="Training loss was very high at the start",
        mark=f"starts at {rough(first)}",
        evidence=f"The first logged loss is {number(first)}, and the median is {rough(usual)}.",
        advice="Large regression targets can cause this. Otherwise, try a longer warm-up.",
        series=loss.name,
        steps=(int(loss.steps[0]),),
        spoils="nothing",
    )


def _find_exploded_policy_loss(run: Run, loss: Series) -> Finding | None:
    """A policy's loss is no measure of progress, but a reader who sees it reach 1e15 needs an explanation."""
    sizes = np.abs(loss.values)
    limit = _EXPLODED_POLICY_LOSS * max(np.median(sizes), 1)
    huge = loss.where(sizes > limit)
    if not huge:
        return None
    peak = loss.point(sizes.argmax())
    return Finding(
        severity="info",
        title="The policy loss reached extreme values",
        mark=f"reaches {rough(peak.value)}",
        focus=peak.step,
        is_peak=True,
        evidence=(
            f"The loss is outside ±{whole(limit)} at {count(len(huge), 'logged step')}. "
            f"The most extreme value is {number(peak.value)} at {run.at(peak.step)}."
        ),
        advice="In reinforcement learning, the KL term is a common cause.",
        series=loss.name,
        steps=tuple(huge.steps.tolist()),
    )
