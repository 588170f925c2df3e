"""Checks for a training loss that goes up: for good, or for a moment."""

import math
from typing import NamedTuple

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.smoothing import noise, rolling_quantile
from reportgen.config import schema
from reportgen.findings.finding import TOO_LITTLE_DATA, Finding, Outcome
from reportgen.findings.jumps import MIN_ROWS, find_jumps, negligible_rise
from reportgen.run import Floats, Run, Series
from reportgen.wording import at_steps, count, number, whole

_LASTING_ROWS = 3
_EXPLOSION = 1000


class _Rise(NamedTuple):
    onset: int
    """The index of the first row that stays up."""
    low: float
    end: float
    beyond_doubt: bool = True
    """False if single rows vary about as much, so that it counts only where evaluation agrees."""


def divergence(facts: Facts, settings: schema.Rise) -> Outcome:
    run = facts.run
    if run.reward:
        return None
    if not run.loss or len(loss := run.loss.finite()) < MIN_ROWS:
        return TOO_LITTLE_DATA
    rise = _risen_level(loss.values, settings)
    if rise is None or not rise.beyond_doubt:
        rise = _lasting_jump(run, loss, settings) or rise
    if rise is None:
        return None
    step = int(loss.steps[rise.onset])
    agreement = _evaluation_agrees(facts, step, settings.rise / 3)
    if agreement is None or not (agreement or rise.beyond_doubt):
        return None
    advice = "Use a checkpoint from before that, and try a lower learning rate."
    if saved := _save_just_before(run, loss, rise):
        advice = (
            f"It starts right after the save at step {whole(saved)}, as when a resume loses the weights: "
            "if the run was resumed there, check that they were loaded."
        )
    message = (
        f"Training loss rose from about {number(rise.low, 3)} near step {whole(step)} and stayed up, "
        f"ending at about {number(rise.end, 3)}{agreement}. {advice}"
    )
    return Finding("divergence", "error", loss.name, (step,), message)


def _risen_level(values: Floats, settings: schema.Rise) -> _Rise | None:
    """The running median ends far above its lowest."""
    window = max(3, len(values) // 20) | 1
    levels = rolling_quantile(values, window)
    lowest = int(levels.argmin())
    low, end = float(levels[lowest]), float(levels[-1])
    nearby = values[max(0, lowest - 2 * window) : lowest + 2 * window]
    doubt = settings.noise_multiple * noise(nearby)
    least = max(settings.rise * abs(low), doubt / math.sqrt(window), negligible_rise(values))
    # With tiny batches the median flips between "all right" and "one wrong" while the mean stays put.
    calm_mean = np.sort(values[max(0, lowest - window) : lowest + window // 2 + 1])[: window * 4 // 3].mean()
    if not least < min(end - low, values[-window:].mean() - calm_mean) < math.inf:
        return None
    last_calm = int(np.flatnonzero(levels <= low + least / 2)[-1])
    onset = int(np.flatnonzero(values[: last_calm + window // 2 + 2] <= low + least / 2).max(initial=0)) + 1
    return _Rise(min(onset, len(values) - 1), low, end, beyond_doubt=end - low > doubt)


def _lasting_jump(run: Run, loss: Series, settings: schema.Rise) -> _Rise | None:
    """A jump that the loss never makes up for, even if it falls again: too late or too slight to move the median."""
    jumps = find_jumps(run, loss, settings, only_lasting=True)
    onsets = np.flatnonzero(jumps.high[: 1 - _LASTING_ROWS])
    if not len(onsets):
        return None
    return _Rise(int(onsets[0]), float(jumps.level[onsets[0]]), float(np.median(loss.values[-_LASTING_ROWS:])))


def _save_just_before(run: Run, loss: Series, rise: _Rise) -> int | None:
    # The state has a save_steps even when nothing is saved by it.
    if not run.header.save_steps or run.setup.hyperparameters.get("save_strategy", "steps") != "steps":
        return None
    saved = int(loss.steps[rise.onset] - 1) // run.header.save_steps * run.header.save_steps
    is_abrupt = loss.values[rise.onset] - rise.low > (rise.end - rise.low) / 2
    return saved if is_abrupt and saved >= loss.steps[rise.onset - 1] else None


def _evaluation_agrees(facts: Facts, onset: int, rise: float) -> str | None:
    """A clause with the evidence; an empty one if nothing was evaluated since; None if evaluation disagrees."""
    clause: str | None = ""
    for metric in facts.eval_losses or facts.main:
        earlier = metric.finite.values[metric.finite.steps < onset]
        if metric.last and metric.last.step >= onset and len(metric.finite) > 1:
            good = metric.sign * (metric.sign * (earlier if len(earlier) else metric.finite.values)).min()
            if metric.sign * (metric.last.value - good) > rise * abs(good):
                return f"; {metric.name} went from {metric.show(good)} to {metric.show(metric.last.value)}"
            clause = None
    return clause


def loss_spike(facts: Facts, settings: schema.Rise) -> Outcome:
    run = facts.run
    if run.reward:
        return _exploded(run.loss.finite()) if run.loss else None
    if not run.loss or len(loss := run.loss.finite()) < MIN_ROWS:
        return TOO_LITTLE_DATA
    jumps = find_jumps(run, loss, settings)
    too_late_to_tell = np.arange(len(loss)) > len(loss) - _LASTING_ROWS
    # A jump that the rows before it have already made belongs to their event, whichever that is.
    starts = np.flatnonzero(jumps.high & ~np.roll(jumps.high, 1) & (jumps.recovers | too_late_to_tell))
    if not len(starts):
        return None
    peaks = np.flatnonzero(jumps.high & (jumps.recovers | too_late_to_tell))
    worst = peaks[(loss.values - jumps.level)[peaks].argmax()]
    steps, (worst_step, peak) = loss.steps[starts].tolist(), loss.point(worst)
    outcome = "and recovered" if jumps.recovers[starts[-1]] else "and the log ends too soon to show a recovery"
    where = f" at step {whole(worst_step)}" if steps != [worst_step] else ""
    message = (
        f"Training loss spiked at {at_steps(steps)} {outcome}: it reached {number(peak)}{where}, from about "
        f"{number(jumps.level[worst], 3)}. Look at the data and the learning rate there, and avoid a checkpoint "
        "saved just after."
    )
    return Finding("loss-spike", "warning", loss.name, tuple(steps), message)


def _exploded(loss: Series) -> Finding | None:
    """A policy's loss is no measure of progress, but a reader who sees it reach 1e15 is owed a word."""
    sizes = np.abs(loss.values)
    if len(loss) < MIN_ROWS or not len(huge := np.flatnonzero(sizes > _EXPLOSION * max(np.median(sizes), 1))):
        return None
    step, peak = loss.point(sizes.argmax())
    message = (
        f"The loss is beyond ±{_EXPLOSION} in {count(len(huge), 'row')}, and reached {number(peak, 3)} at step "
        f"{whole(step)}. In reinforcement learning this is often the KL term: see whether the reward suffered."
    )
    return Finding("loss-spike", "info", loss.name, tuple(loss.steps[huge].tolist()), message)
