"""A training loss that goes up for a moment."""

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.config.schema import Thresholds
from reportgen.findings.check import BREAKDOWNS, Check
from reportgen.findings.finding import Finding, Outcome
from reportgen.findings.signals.jumps import LASTING_ROWS, MIN_ROWS, after_restart, find_jumps, is_absurd, starting_loss
from reportgen.findings.signals.shapes import final_level, sharpest_shift
from reportgen.run import Flags, Floats, Series
from reportgen.wording import about, at_steps, count, number, rough, whole

_EXPLOSION = 1000  # A policy's loss is usually below 1, and swings by far less than this factor.
_EXPLOSIVE_START = 100  # Times the usual loss. Even a CTC loss starts below that,
_FIRST_DROP = 10  # and a loss that is only large falls by less than this factor in a row.
_MIN_SHIFT_ROWS = 7
_SHIFT_SHARE_OF_LOG = 1 / 40
_SHIFT_SIGMAS = 1.3  # Times `noise_multiple`: every row is tried, and neighbouring batches are alike.

_FEW_ROWS = 20  # With more, the calm ones are enough to measure the noise.
_STEPS_OF_A_LONG_MEAN = 20  # It has less than a quarter of one batch's noise,
_DOUBLE = 2  # so it does not double by chance,
_SHARE_OF_START_IN_A_MEAN = 0.5  # unless it is near 0 and made of the rare wrong answer.

_ADVICE = "Look at the data and the learning rate there, and avoid a checkpoint saved just after."


def _loss_spike(facts: Facts, settings: Thresholds) -> Outcome:
    if facts.metrics.loss is None or not (loss := facts.metrics.loss.finite):
        return "too-short"
    if facts.kind == "reinforcement":
        return _exploded(loss)
    if len(loss) < MIN_ROWS:
        return _absurd(loss) or _in_long_means(facts, loss) or _explosive_start(loss) or "too-short"
    jumps = find_jumps(loss, facts.metrics.learning_rate, settings)
    too_late_to_tell = np.arange(len(loss)) > len(loss) - LASTING_ROWS
    is_peak = jumps.high & (jumps.recovers | too_late_to_tell)
    # A jump that the rows before it have already made belongs to their event, whichever that is.
    if not (is_peak & ~np.roll(jumps.high, 1)).any():
        return _explosive_start(loss) or _shifted(facts, loss, settings) or _in_long_means(facts, loss) or "passed"
    return _spike(loss, is_peak, jumps.level)


def _spike(loss: Series, is_peak: Flags, level: Floats) -> Finding:
    starts = np.flatnonzero(is_peak & ~np.roll(is_peak, 1))
    worst = np.where(is_peak, loss.values - level, -np.inf).argmax()
    steps, peak = loss.steps[starts].tolist(), loss.point(worst)
    evidence = f"It reached {number(peak.value)} at step {whole(peak.step)}, from {about(level[worst])}"
    last = starts[-1]
    if loss.values[last:].min() < (level[last] + loss.values[last]) / 2:
        evidence += ", and recovered."
    else:
        evidence += ", and the log ends too soon to show a recovery."
    return Finding(
        severity="warning",
        title=f"Training loss spiked at {at_steps(steps)}",
        mark=f"spike to {rough(peak.value)}",
        focus=peak.step,
        is_peak=True,
        evidence=evidence,
        advice=_ADVICE,
        series=loss.name,
        steps=tuple(steps),
    )


def _absurd(loss: Series) -> Finding | None:
    is_peak = is_absurd(loss.values)
    if is_peak.any():
        return _spike(loss, is_peak, level=np.full(len(loss), np.median(loss.values)))
    return None


def _in_long_means(facts: Facts, loss: Series) -> Finding | None:
    """Among few rows, a spike makes up most of the measured noise. But a mean over many steps has little of that."""
    if not 1 < len(loss) <= _FEW_ROWS or np.median(np.diff(loss.steps)) < _STEPS_OF_A_LONG_MEAN:
        return None
    least = _SHARE_OF_START_IN_A_MEAN * starting_loss(loss.values)
    is_peak = _has_doubled(loss.values, least)
    if not is_peak.any():
        return None
    dwarfs_the_start = loss.values[is_peak].max() > _DOUBLE * loss.values[0]
    if not (dwarfs_the_start or _evaluation_agrees(facts, loss, is_peak, least)):
        return None
    return _spike(loss, is_peak, level=np.minimum.accumulate(loss.values))


def _has_doubled(values: Floats, least_rise: float) -> Flags:
    lowest = np.minimum.accumulate(values)
    return (lowest > 0) & (values > _DOUBLE * lowest) & (values - lowest > least_rise)


def _evaluation_agrees(facts: Facts, loss: Series, is_peak: Flags, least_rise: float) -> bool:
    """Whether an eval loss has doubled too, within the steps that one of these rows is the mean of."""
    for metric in facts.eval_losses:
        steps = metric.finite.steps[_has_doubled(metric.finite.values, least_rise)]
        if np.isin(np.searchsorted(loss.steps, steps), np.flatnonzero(is_peak)).any():
            return True
    return False


def _explosive_start(loss: Series) -> Finding | None:
    """The first row is a mean, so it can hide a blow-up with no calm row before it."""
    first, usual = float(loss.values[0]), float(np.median(loss.values))
    if first < _EXPLOSIVE_START * max(usual, 1) or first < _FIRST_DROP * loss.values[1]:
        return None
    return Finding(
        severity="warning",
        title="Training loss appears to have exploded in the first steps",
        mark=f"starts at {rough(first)}",
        evidence=f"Its first row is {number(first)}, against {about(usual)} later.",
        advice="Unless the targets are on a large scale, add a warm-up or lower the learning rate.",
        series=loss.name,
        steps=(int(loss.steps[0]),),
    )


def _shifted(facts: Facts, loss: Series, settings: Thresholds) -> Finding | None:
    """A jump that is lost in the noise of single rows still shows in their mean."""
    window = max(_MIN_SHIFT_ROWS, int(_SHIFT_SHARE_OF_LOG * len(loss)))
    shift = sharpest_shift(loss.values, window, _SHIFT_SIGMAS * settings["noise_multiple"])
    if shift is None or shift.after - shift.before < settings["rise"] * max(shift.before, starting_loss(loss.values)):
        return None
    recovers = final_level(loss) < (shift.before + shift.after) / 2
    if not recovers or after_restart(loss, facts.metrics.learning_rate)[shift.row : shift.row + window].any():
        return None
    step = int(loss.steps[shift.row])
    return Finding(
        severity="warning",
        title=f"Training loss jumped near step {whole(step)}",
        mark="jump",
        evidence=f"Its mean went from {about(shift.before)} to {about(shift.after)}, and it took a while to recover.",
        advice=_ADVICE,
        series=loss.name,
        steps=(step,),
    )


def _exploded(loss: Series) -> Outcome:
    """A policy's loss is no measure of progress, but a reader who sees it reach 1e15 is owed a word."""
    if len(loss) < MIN_ROWS:
        return "too-short"
    sizes = np.abs(loss.values)
    huge = np.flatnonzero(sizes > _EXPLOSION * max(np.median(sizes), 1))
    if not len(huge):
        return "passed"
    peak = loss.point(sizes.argmax())
    return Finding(
        severity="info",
        title="The policy's loss exploded",
        mark=f"reaches {rough(peak.value)}",
        focus=peak.step,
        is_peak=True,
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
