"""A training loss that goes up for good."""

import math
from typing import NamedTuple

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.smoothing import noise, rolling_quantile
from reportgen.config.schema import Thresholds
from reportgen.findings.check import JUDGED_BY_LOSS, Check
from reportgen.findings.finding import Finding, Outcome
from reportgen.findings.jumps import LASTING_ROWS, MIN_ROWS, find_jumps, negligible_rise
from reportgen.run import Floats, Run, Series
from reportgen.wording import about, whole

_LEVEL_SHARE_OF_LOG = 1 / 20  # A running median this wide passes over spikes, and still finds a late rise.
# An evaluation is a mean over a whole set, so it confirms a divergence with a smaller rise than the loss needs.
_EVALUATION_SHARE_OF_RISE = 1 / 3


class _Rise(NamedTuple):
    onset: int
    """The index of the first row that stays up."""
    low: float
    end: float
    beyond_doubt: bool = True
    """False if single rows vary about as much, so that it counts only where evaluation agrees."""


class _Evaluation(NamedTuple):
    disagrees: bool = False
    agreement: str = ""
    """A sentence with the evidence. Both are unset if nothing was evaluated since the rise."""


def _divergence(facts: Facts, settings: Thresholds) -> Outcome:
    if facts.metrics.loss is None or len(loss := facts.metrics.loss.finite) < MIN_ROWS:
        return "too-short"
    rise = _risen_level(loss.values, settings)
    if rise is None or not rise.beyond_doubt:
        rise = _lasting_jump(facts, loss, settings) or rise
    if rise is None:
        return "passed"
    step = int(loss.steps[rise.onset])
    evaluation = _evaluation_since(facts, step, settings["rise"] * _EVALUATION_SHARE_OF_RISE)
    if evaluation.disagrees or not (rise.beyond_doubt or evaluation.agreement):
        return "passed"
    advice = "Use a checkpoint from before that, and try a lower learning rate."
    if saved := _save_just_before(facts.run, loss, rise):
        advice = (
            f"It starts right after the save at step {whole(saved)}, as when a resume loses the weights: "
            "if the run was resumed there, check that they were loaded."
        )
    return Finding(
        severity="error",
        title=f"Training diverged near step {whole(step)}",
        evidence=(
            f"Training loss rose from {about(rise.low)} and stayed up, ending at {about(rise.end)}."
            f"{evaluation.agreement}"
        ),
        advice=advice,
        series=loss.name,
        steps=(step,),
        spoils_later_weights=True,
    )


def _risen_level(values: Floats, settings: Thresholds) -> _Rise | None:
    """The running median ends far above its lowest."""
    window = max(LASTING_ROWS, int(len(values) * _LEVEL_SHARE_OF_LOG)) | 1
    levels = rolling_quantile(values, window)
    lowest = int(levels.argmin())
    low, end = float(levels[lowest]), float(levels[-1])
    doubt = settings["noise_multiple"] * noise(values[max(0, lowest - 2 * window) : lowest + 2 * window])
    least = max(settings["rise"] * abs(low), doubt / math.sqrt(window), negligible_rise(values))
    # With tiny batches the median flips between "all right" and "one wrong" while the mean stays put.
    rise_of_the_mean = values[-window:].mean() - _calm_mean(values, lowest, window)
    if not least < min(end - low, rise_of_the_mean) < math.inf:
        return None
    halfway_up = low + least / 2
    end_of_calm_window = int(np.flatnonzero(levels <= halfway_up)[-1]) + window // 2 + 1
    last_calm = int(np.flatnonzero(values[: end_of_calm_window + 1] <= halfway_up).max(initial=0))
    return _Rise(min(last_calm + 1, len(values) - 1), low, end, beyond_doubt=end - low > doubt)


def _calm_mean(values: Floats, lowest: int, window: int) -> float:
    """Of the window and a half that ends the lowest level, less the highest ninth, which may belong to the rise."""
    nearby = values[max(0, lowest - window) : lowest + window // 2 + 1]
    return float(np.sort(nearby)[: window + window // 3].mean())


def _lasting_jump(facts: Facts, loss: Series, settings: Thresholds) -> _Rise | None:
    """A jump that the loss never makes up for, even if it falls again: too late or too slight to move the median."""
    jumps = find_jumps(loss, facts.metrics.learning_rate, settings, only_lasting=True)
    onsets = np.flatnonzero(jumps.high[: 1 - LASTING_ROWS])
    if not len(onsets):
        return None
    return _Rise(int(onsets[0]), float(jumps.level[onsets[0]]), float(np.median(loss.values[-LASTING_ROWS:])))


def _save_just_before(run: Run, loss: Series, rise: _Rise) -> int | None:
    # The state has a save_steps even when nothing is saved by it.
    if not run.header.save_steps or run.setup.hyperparameters.get("save_strategy", "steps") != "steps":
        return None
    saved = int(loss.steps[rise.onset] - 1) // run.header.save_steps * run.header.save_steps
    is_abrupt = loss.values[rise.onset] > (rise.low + rise.end) / 2
    if is_abrupt and saved >= loss.steps[rise.onset - 1]:
        return saved
    return None


def _evaluation_since(facts: Facts, onset: int, least_rise: float) -> _Evaluation:
    evaluated_since = False
    for metric in facts.eval_losses or facts.main:
        if metric.last is None or metric.last.step < onset or len(metric.finite) == 1:
            continue
        evaluated_since = True
        earlier = metric.finite.where(metric.finite.steps < onset) or metric.finite
        good = metric.sign * (metric.sign * earlier.values).min()
        if metric.sign * (metric.last.value - good) > least_rise * abs(good):
            course = f" {metric.label} went from {metric.show(good)} to {metric.show(metric.last.value)}."
            return _Evaluation(agreement=course)
    return _Evaluation(disagrees=evaluated_since)


DIVERGENCE = Check(
    id="divergence",
    title="A loss that rises for good",
    run=_divergence,
    kinds=JUDGED_BY_LOSS,
    needs=("training-loss",),
    explained_by=("non-finite",),
    main=True,
)
