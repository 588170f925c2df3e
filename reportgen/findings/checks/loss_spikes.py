"""A training loss that goes up for a moment."""

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.config.schema import Thresholds
from reportgen.findings.check import BREAKDOWNS, Check
from reportgen.findings.finding import Finding, Outcome
from reportgen.findings.jumps import LASTING_ROWS, MIN_ROWS, find_jumps
from reportgen.run import Series
from reportgen.wording import about, at_steps, count, number, whole

_EXPLOSION = 1000  # A policy's loss is usually below 1, and swings by far less than this factor.


def _loss_spike(facts: Facts, settings: Thresholds) -> Outcome:
    if facts.metrics.loss is None or len(loss := facts.metrics.loss.finite) < MIN_ROWS:
        return "too-short"
    if facts.kind == "reinforcement":
        return _exploded(loss)
    jumps = find_jumps(loss, facts.metrics.learning_rate, settings)
    too_late_to_tell = np.arange(len(loss)) > len(loss) - LASTING_ROWS
    is_peak = jumps.high & (jumps.recovers | too_late_to_tell)
    # A jump that the rows before it have already made belongs to their event, whichever that is.
    starts = np.flatnonzero(is_peak & ~np.roll(jumps.high, 1))
    if not len(starts):
        return "passed"
    worst = np.where(is_peak, loss.values - jumps.level, -np.inf).argmax()
    steps, peak = loss.steps[starts].tolist(), loss.point(worst)
    evidence = f"It reached {number(peak.value)} at step {whole(peak.step)}, from {about(jumps.level[worst])}"
    if jumps.recovers[starts[-1]]:
        evidence += ", and recovered."
    else:
        evidence += ", and the log ends too soon to show a recovery."
    return Finding(
        severity="warning",
        title=f"Training loss spiked at {at_steps(steps)}",
        evidence=evidence,
        advice="Look at the data and the learning rate there, and avoid a checkpoint saved just after.",
        series=loss.name,
        steps=tuple(steps),
    )


def _exploded(loss: Series) -> Outcome:
    """A policy's loss is no measure of progress, but a reader who sees it reach 1e15 is owed a word."""
    sizes = np.abs(loss.values)
    huge = np.flatnonzero(sizes > _EXPLOSION * max(np.median(sizes), 1))
    if not len(huge):
        return "passed"
    peak = loss.point(sizes.argmax())
    return Finding(
        severity="info",
        title="The policy's loss exploded",
        evidence=(
            f"It is beyond ±{whole(_EXPLOSION)} in {count(len(huge), 'row')}, "
            f"and reached {number(peak.value)} at step {whole(peak.step)}."
        ),
        advice="In reinforcement learning this is often the KL term: see whether the reward suffered.",
        series=loss.name,
        steps=tuple(loss.steps[huge].tolist()),
    )


LOSS_SPIKE = Check(
    id="loss-spike", title="Spikes in the loss", run=_loss_spike, needs=("training-loss",), explained_by=BREAKDOWNS
)
