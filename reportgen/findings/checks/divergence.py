"""A training loss that goes up for good."""

import math
from typing import NamedTuple

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.smoothing import around, noise, rolling_quantile
from reportgen.config.schema import Thresholds
from reportgen.findings.check import JUDGED_BY_LOSS, Check
from reportgen.findings.finding import Finding, Outcome
from reportgen.findings.signals.chance import loss_of_a_guess
from reportgen.findings.signals.jumps import LASTING_ROWS, MIN_ROWS, find_jumps, negligible_rise
from reportgen.findings.signals.setback import find_setback
from reportgen.run import Floats, Run, Series
from reportgen.wording import about, sentences, whole

_LEVEL_SHARE_OF_LOG = 1 / 20  # A running median this wide passes over spikes, and still finds a late rise.
# An evaluation is a mean over a whole set, so it confirms a divergence with a smaller rise than the loss needs.
_EVALUATION_SHARE_OF_RISE = 1 / 3

_CLEAR_IN_A_WIDE_WINDOW = 0.5  # Of the doubt about one row. Data that comes in some order can move the median by less.

_EARLY_ROWS = 5  # A rise after more rows has a level to be held against.
_BLOW_UP_FACTOR = 1.5  # One easy batch can open a healthy run, but every later row is not that much higher.
_MOST_OF_THE_GAIN = 0.75  # Weights that start again have learned a little by the time of the next row.
_TINY, _LARGEST_EXPONENT = 1e-12, 50  # They only keep the logarithm and its inverse finite.

_MIN_TEETH = 3  # They give two periods.
_TOOTH_HEIGHT = 0.8  # Of the last rise.
_LONGEST_TOOTH = 1.25  # In periods.

_USUAL_ADVICE = "Use a checkpoint from before that, and try a lower learning rate."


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
    if facts.metrics.loss is None or not (loss := facts.metrics.loss.finite):
        return "too-short"
    if rise := _early_blow_up(loss.values, settings):
        return _finding(facts, loss, rise, "")
    if len(loss) < MIN_ROWS:
        return _in_a_sparse_log(facts, loss, settings) or _convicted_by_evaluation(facts, loss, settings) or "too-short"
    rise = _risen_level(loss.values, settings)
    if rise is None or not rise.beyond_doubt:
        rise = _lasting_jump(facts, loss, settings) or rise
    if rise is None or _is_one_more_tooth(loss.values, rise):
        return _convicted_by_evaluation(facts, loss, settings) or "passed"
    needed = settings["rise"] * (_EVALUATION_SHARE_OF_RISE if rise.beyond_doubt else 1)
    evaluation = _evaluation_since(facts, int(loss.steps[rise.onset]), needed)
    if evaluation.disagrees or not (rise.beyond_doubt or evaluation.agreement):
        return "passed"
    return _finding(facts, loss, rise, evaluation.agreement)


def _finding(facts: Facts, loss: Series, rise: _Rise, evaluation: str) -> Finding:
    step = int(loss.steps[rise.onset])
    advice = _USUAL_ADVICE
    if saved := _save_just_before(facts.run, loss, rise):
        advice = (
            f"It starts right after the save at step {whole(saved)}, as when a resume loses the weights: "
            "if the run was resumed there, check that they were loaded."
        )
    course = f"Training loss rose from {about(rise.low)} and stayed up, ending at {about(rise.end)}."
    guess = loss_of_a_guess(facts)
    return Finding(
        severity="error",
        title=f"Training diverged near step {whole(step)}",
        mark="diverged",
        evidence=sentences(course, evaluation, guess.sentence if guess else ""),
        advice=advice,
        series=loss.name,
        steps=(step,),
        spoils_later_weights=True,
    )


def _early_blow_up(values: Floats, settings: Thresholds) -> _Rise | None:
    """Before any level exists, the first rows are the only yardstick: every row since must be far above them."""
    for onset in range(1, min(_EARLY_ROWS, len(values) - LASTING_ROWS) + 1):
        start, lowest_since = float(np.median(values[:onset])), float(values[onset:].min())
        if start <= 0 or lowest_since <= _BLOW_UP_FACTOR * start:
            continue
        calm_noise = noise(np.log(np.abs(values[onset:]) + _TINY))
        factor = max(_BLOW_UP_FACTOR, math.exp(min(settings["noise_multiple"] * calm_noise, _LARGEST_EXPONENT)))
        if np.median(values[onset:]) > factor * start:
            return _Rise(onset, start, float(np.median(values[-LASTING_ROWS:])))
    return None


def _in_a_sparse_log(facts: Facts, loss: Series, settings: Thresholds) -> Finding | None:
    """A few rows show no noise to judge a rise by. So most of the gain has to be lost, and evaluation to agree."""
    values, lowest = loss.values, int(loss.values.argmin())
    least = max(settings["rise"] * abs(values[lowest]), negligible_rise(values))
    rise, gain = values[-1] - values[lowest], values[0] - values[lowest]
    if rise < _MOST_OF_THE_GAIN * gain or rise <= least:
        return None
    onset = int(np.flatnonzero(values <= values[lowest] + least / 2)[-1]) + 1
    evaluation = _evaluation_since(facts, int(loss.steps[onset]), settings["rise"])
    if not evaluation.agreement:
        return None
    return _finding(facts, loss, _Rise(onset, float(values[lowest]), float(values[-1])), evaluation.agreement)


def _convicted_by_evaluation(facts: Facts, loss: Series, settings: Thresholds) -> Finding | None:
    """For a loss too sparse or noisy to show it: all scores end worse than they began, and the loss did not fall."""
    judged = list(dict.fromkeys([*facts.eval_losses, *facts.main]))
    setbacks = [setback for metric in judged if (setback := find_setback(metric, settings))]
    if not setbacks or setbacks[0].metric is not judged[0] or not all(map(_ends_worse_than_it_began, judged)):
        return None
    worst = setbacks[0]
    if around(loss, worst.last.step).mean() < around(loss, worst.best.step).mean():  # That is overfitting.
        return None
    series = worst.metric.finite
    costs = worst.metric.sign * series.values
    still_good = costs.min() + _EVALUATION_SHARE_OF_RISE * settings["rise"] * abs(costs.min())
    last_good = np.flatnonzero(costs <= still_good)[-1]
    step = int(series.steps[min(last_good + 1, len(series) - 1)])
    return Finding(
        severity="error",
        title=f"Training diverged by step {whole(step)}",
        mark="diverged",
        evidence=f"{worst}, and worse than it began. Training loss did not fall in that time.",
        advice=_USUAL_ADVICE,
        series=series.name,
        steps=(step,),
        spoils_later_weights=True,
    )


def _ends_worse_than_it_began(metric: Metric) -> bool:
    values = metric.finite.values
    return len(values) > 1 and bool(metric.sign * (values[-1] - values[0]) > 0)


def _is_one_more_tooth(values: Floats, rise: _Rise) -> bool:
    """Batches sorted by length make a sawtooth, whose earlier teeth were as high and as long, and all came down."""
    height = rise.end - rise.low
    earlier = values[: rise.onset]
    is_up = earlier > rise.low + _TOOTH_HEIGHT * height
    marks = np.flatnonzero(is_up | (earlier < rise.low + height / 2))
    falls = marks[1:][is_up[marks[:-1]] & ~is_up[marks[1:]]]
    if len(falls) < _MIN_TEETH:
        return False
    period = np.diff(falls[-_MIN_TEETH:]).max()
    return bool(len(values) - falls[-1] <= _LONGEST_TOOTH * period)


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
    return _Rise(
        min(last_calm + 1, len(values) - 1),
        low,
        end,
        beyond_doubt=end - low > doubt * max(_CLEAR_IN_A_WIDE_WINDOW, 1 / math.sqrt(window)),
    )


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
            course = f"{metric.label} went from {metric.show(good)} to {metric.show(metric.last.value)}."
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
