"""Checks for a training loss that goes up: for good, or for a moment."""

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.smoothing import noise, preceding_median, rolling_quantile
from reportgen.config import schema
from reportgen.findings.finding import TOO_LITTLE_DATA, Finding, Outcome
from reportgen.run import Flags, Run, Series
from reportgen.wording import at_steps, number, whole

_MIN_ROWS = 10
# A rise from 0.001 to 0.003 is large as a ratio, and nothing beside a loss that began at 2.
_SHARE_OF_START = 0.1
_LEVEL_ROWS = 15
_NOISE_ROWS = 101


def divergence(facts: Facts, settings: schema.Rise) -> Outcome:
    run = facts.run
    if run.reward:
        return None
    if not run.loss or len(loss := run.loss.finite()) < _MIN_ROWS:
        return TOO_LITTLE_DATA
    window = max(3, len(loss) // 20) | 1
    levels = rolling_quantile(loss.values, window)
    lowest = int(levels.argmin())
    low, end = float(levels[lowest]), float(levels[-1])
    around = loss.values[max(0, lowest - 2 * window) : lowest + 2 * window]
    least = max(
        settings.rise * abs(low), settings.noise_multiple * noise(around), _SHARE_OF_START * abs(float(levels[0]))
    )
    if end - low <= least or not _means_agree(loss, lowest, window, least):
        return None
    # Walk back from where the level is last near its low to the first row that stays above it.
    calm = int(np.flatnonzero(levels <= low + least / 2)[-1])
    reach = loss.values[: calm + window // 2 + 2] <= low + least / 2
    onset = min(int(np.flatnonzero(reach)[-1]) + 1, len(loss) - 1)
    step, before = int(loss.steps[onset]), int(loss.steps[onset - 1])
    agreement = _evaluation_agrees(facts, step, settings.rise / 3)
    if agreement is None:
        return None
    message = f"Training loss rose from about {number(low, 3)} to {number(end, 3)}, starting near step {whole(step)}, and stayed up{agreement}. "
    saved = run.header.save_steps and step - 1 - (step - 1) % run.header.save_steps
    abrupt = loss.values[onset] - low > (end - low) / 2
    if saved and saved >= before and abrupt and _saves_by_step(run):
        message += f"It starts right after the save at step {whole(saved)}, as when a resume loses the weights: check that they were loaded."
    else:
        message += "Use a checkpoint from before that, and try a lower learning rate."
    return Finding("divergence", "error", loss.name, (step,), message)


def _means_agree(loss: Series, lowest: int, window: int, least: float) -> bool:
    """With tiny batches the median flips between 'all right' and 'one wrong', while the mean stays put."""
    early = loss.values[max(0, lowest - window) : lowest + window // 2 + 1]
    return bool(loss.values[-window:].mean() - np.sort(early)[: max(1, len(early) * 9 // 10)].mean() > least)


def _saves_by_step(run: Run) -> bool:
    """The state has a save_steps even when nothing is saved by it."""
    return run.setup.hyperparameters.get("save_strategy", "steps") == "steps"


def _evaluation_agrees(facts: Facts, onset: int, rise: float) -> str | None:
    """A clause with the evidence; an empty one with no evaluation on both sides; None if evaluation disagrees."""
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
        return None
    if not run.loss or len(loss := run.loss.finite()) < _MIN_ROWS:
        return TOO_LITTLE_DATA
    values = loss.values
    level = preceding_median(values, min(_LEVEL_ROWS, max(3, len(values) // 8) | 1))
    jump = values - level
    # Small batches give noise with a long tail, so the yardstick is an upper quantile of the row-to-row changes.
    usual = rolling_quantile(np.abs(np.diff(values, prepend=values[0])), _NOISE_ROWS, 0.8)
    least = np.maximum(
        settings.noise_multiple * usual,
        np.maximum(settings.rise * np.abs(level), _SHARE_OF_START * abs(np.median(values[:5]))),
    )
    high = (jump > least) & ~_in_a_crowd(jump, least) & ~_after_restart(run, loss)
    high[:3] = False  # They have no level to jump from.
    # The lowest value still to come shows whether the loss recovered.
    floor = np.minimum.accumulate(values[::-1])[::-1]
    starts = np.flatnonzero(high & ~np.roll(high, 1) & (floor < level + least / 2))
    if not len(starts):
        return None
    peaks = np.flatnonzero(high & (floor < level + least / 2))
    worst = peaks[jump[peaks].argmax()]
    steps = loss.steps[starts].tolist()
    where = f" at step {whole(loss.steps[worst])}" if steps != [loss.steps[worst]] else ""
    message = (
        f"Training loss spiked at {at_steps(steps)} and recovered: it reached {number(values[worst])}{where}, from about "
        f"{number(level[worst], 3)}. Look at the data and the learning rate there, and avoid a checkpoint saved just after."
    )
    return Finding("loss-spike", "warning", loss.name, tuple(steps), message)


def _in_a_crowd(jump: np.ndarray, least: np.ndarray) -> Flags:
    """Where lesser jumps are common, a large one is the tail of the noise and not an event."""
    lesser = (jump > least / 3) & (jump <= least)
    rises = (lesser & (np.roll(jump, 1) <= least / 3)).astype(np.float64)
    totals = np.append(0, np.cumsum(rises))
    index = np.arange(len(jump))
    first, last = np.maximum(index - _NOISE_ROWS, 0), np.minimum(index + _NOISE_ROWS, len(jump))
    crowded: Flags = (totals[last] - totals[first] >= np.maximum(3, 0.02 * (last - first))) & (jump < 4 * least)
    return crowded


def _after_restart(run: Run, loss: Series) -> Flags:
    """Rows at which the learning rate has just jumped back up."""
    if not run.learning_rate or len(rates := run.learning_rate.finite()) < 2:
        return np.zeros(len(loss), dtype=bool)
    rate = np.interp(loss.steps, rates.steps, rates.values)
    has_decayed = np.logical_or.accumulate(rate < 0.5 * np.maximum.accumulate(rate))
    earlier = np.minimum.reduce([np.pad(rate, (lag, 0), mode="edge")[: len(rate)] for lag in (1, 3, 5)])
    restarted: Flags = has_decayed & (rate > 2 * earlier)
    return restarted
