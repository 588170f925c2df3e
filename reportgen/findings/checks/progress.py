"""Whether a run learned anything at all."""

import math

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.smoothing import end_means, median_smoothed, noise
from reportgen.config.schema import Thresholds
from reportgen.findings.check import BREAKDOWNS, Check
from reportgen.findings.finding import Finding, Outcome
from reportgen.findings.signals.chance import loss_of_a_guess
from reportgen.findings.signals.jumps import MIN_ROWS
from reportgen.findings.signals.reward import MIN_ZERO_ROWS, no_signal_in_the_reward
from reportgen.findings.signals.setback import MIN_EVALUATIONS
from reportgen.findings.signals.shapes import trend
from reportgen.findings.signals.stage import has_barely_begun
from reportgen.run import Floats, Series
from reportgen.wording import count, number, sentences, whole

# A task metric on a small eval set, like the mean loss of a few rows, moves by several times `gain` by chance.
_CLEAR_GAINS = 10
# A flat loss convicts only if a real gain would have shown: its ends must be this close, and this well measured.
_FLAT_GAINS = 2
_MOST_DOUBT_IN_GAINS = 3
# A fall counts from this many standard errors: more for the first rows alone, which are tried in addition.
_SIGMAS_FOR_A_TENTH = 2
_SIGMAS_FOR_FIRST_ROWS = 3
_FIRST_ROWS = 5
_LATER_PARTS = 3  # The second half is cut into parts and the lowest counts, so a late rise hides no fall.
_EARLY_IN_THE_PLAN = 0.1  # A first evaluation that comes later may come after all the learning.


def _no_progress(facts: Facts, settings: Thresholds) -> Outcome:
    gain, metrics = settings["gain"], facts.metrics
    # While the loss is that of a guess, an accuracy is chance, however it moves.
    witnesses = facts.eval_losses if loss_of_a_guess(facts) else [*facts.eval_losses, *facts.main]
    if any(_improved(metric, gain) for metric in witnesses):
        return "passed"
    has_fallen = _fell(facts, gain)
    if metrics.learning_rate and _is_all_zero(metrics.learning_rate) and not has_fallen:
        return _rate_stuck_at_zero(facts, metrics.learning_rate.series)
    if facts.kind == "reinforcement":
        return no_signal_in_the_reward(facts)
    if metrics.loss is None:
        return _by_evaluation_alone(facts, gain) or "not-logged"
    if metrics.grad_norm and _is_all_zero(metrics.grad_norm) and not has_fallen:
        return _no_gradient(metrics.grad_norm, metrics.loss)
    if has_barely_begun(facts) or not metrics.loss.finite:
        return "too-short"
    if (flat := _flat_evaluation(facts, gain)) and not _fell(facts, _CLEAR_GAINS * gain):
        return _flat(facts, metrics.loss.finite, flat)
    if len(metrics.loss.finite) < MIN_ROWS:
        return "too-short"
    if has_fallen:
        return "passed"
    return _flat_loss(facts, metrics.loss.finite, gain)


def _by_evaluation_alone(facts: Facts, gain: float) -> Finding | None:
    """For a run that ended before its first logging step."""
    if not facts.run.has_ended or not facts.eval_losses:
        return None
    metric = facts.eval_losses[0]
    steps, values = metric.finite.steps, metric.finite.values
    if len(values) < MIN_EVALUATIONS or steps[0] > _EARLY_IN_THE_PLAN * (facts.run.max_steps or 0):
        return None
    if np.ptp(values) > gain * abs(values[0]):
        return None
    return _little_learned(facts, metric.finite, _only_went(metric))


def _flat_loss(facts: Facts, loss: Series, gain: float) -> Outcome:
    start, end, doubt = trend(loss.values)
    least_gain = gain * abs(start)
    too_noisy_to_tell = doubt > _MOST_DOUBT_IN_GAINS * least_gain or start - end > max(_FLAT_GAINS * least_gain, doubt)
    if too_noisy_to_tell or end - start > _CLEAR_GAINS * least_gain:
        return "too-short"
    return _flat(facts, loss)


def _flat_evaluation(facts: Facts, gain: float) -> str:
    """An eval loss has none of a batch's noise, so it can convict where the training loss is too noisy or sparse."""
    for metric in facts.eval_losses:
        values = metric.finite.values
        is_constant = len(values) > 1 and not np.ptp(values)
        if is_constant or (len(values) >= MIN_EVALUATIONS and _is_level(values, gain)):
            return _only_went(metric)
    return ""


def _only_went(metric: Metric) -> str:
    values = metric.finite.values
    return f"{metric.label} went only from {number(values[0])} to {number(values[-1])}."


def _is_level(values: Floats, gain: float) -> bool:
    return bool(np.ptp(median_smoothed(values)) <= _CLEAR_GAINS * gain * abs(values[0]))


def _flat(facts: Facts, loss: Series, evaluation: str = "") -> Finding:
    start, end, size = end_means(loss.values)
    course = f"{number(start)} over the first {count(size, 'row')} and {number(end)} over the last"
    return _little_learned(facts, loss, sentences(f"Training loss stayed flat: {course}.", evaluation))


def _little_learned(facts: Facts, loss: Series, evidence: str) -> Finding:
    guess = loss_of_a_guess(facts)
    advice = "Check the learning rate, the labels and whether any weights are trainable."
    if facts.kind == "preference":
        advice = "Check that the chosen and rejected answers differ, and that the weights train."
    return Finding(
        severity="warning",
        title="Little or nothing appears to have been learned",
        mark="flat",
        evidence=sentences(evidence, guess.sentence if guess else ""),
        advice=advice,
        series=loss.name,
        steps=(int(loss.steps[0]),),
    )


def _no_gradient(norms: Metric, loss: Metric) -> Finding:
    evidence = f"The gradient norm is 0 in all {whole(len(norms.series))} rows, and "
    if loss.series.values.any():
        evidence += "training loss is flat."
        advice = "Check that any parameter is trainable: a frozen adapter is a likely cause."
    else:
        evidence += "so is training loss."
        advice = "A likely cause is that every label is masked or truncated away: decode the labels of one batch."
    return Finding(
        severity="warning",
        title="Nothing appears to have been trained",
        mark="no gradient",
        evidence=evidence,
        advice=advice,
        series=norms.name,
        steps=(int(norms.series.steps[0]),),
    )


def _fell(facts: Facts, gain: float) -> bool:
    """Against the first tenth, and against the first rows alone: a run may converge within its first tenth."""
    if facts.metrics.loss is None or len(values := facts.metrics.loss.finite.values) <= 1:
        return False
    half, tenth = len(values) // 2, end_means(values).size
    later = min(float(part.mean()) for part in np.array_split(values[half:], min(_LATER_PARTS, half)))
    starts = (
        (1, _SIGMAS_FOR_FIRST_ROWS),
        (min(_FIRST_ROWS, tenth), _SIGMAS_FOR_FIRST_ROWS),
        (tenth, _SIGMAS_FOR_A_TENTH),
    )
    return any(
        values[:rows].mean() - later > max(gain * abs(later), sigmas * noise(values) / math.sqrt(rows))
        for rows, sigmas in starts
    )


def _improved(metric: Metric, gain: float) -> bool:
    """Clearly at some time, or for a loss by `gain` at the end."""
    if not metric.best:
        return False
    costs = metric.sign * metric.finite.values
    smooth, least = median_smoothed(costs), gain * abs(costs[0])
    if costs[0] - smooth.min() > max(_CLEAR_GAINS * least, _SIGMAS_FOR_FIRST_ROWS * noise(costs)):
        return True
    return metric.is_loss and bool(costs[0] - smooth[-1] > max(least, _SIGMAS_FOR_FIRST_ROWS * noise(costs)))


def _unchanged(facts: Facts) -> Metric | None:
    return next((one for one in facts.eval_losses if len(one.finite) > 1 and not np.ptp(one.finite.values)), None)


def _is_all_zero(metric: Metric) -> bool:
    return len(metric.series) >= MIN_ZERO_ROWS and not metric.series.values.any()


def _rate_stuck_at_zero(facts: Facts, rates: Series) -> Finding:
    evidence = f"The learning rate is 0 in all {whole(len(rates))} rows"
    if still := _unchanged(facts):
        values = still.finite.values
        evidence += f", and {still.phrase} is exactly {number(values[0])} at all {whole(len(values))} evaluations"
    return Finding(
        severity="warning",
        title="The weights appear not to have changed",
        mark="rate is 0",
        evidence=f"{evidence}.",
        advice=(
            "Likely causes are steps skipped after fp16 overflow (check the console, try bf16) "
            "or a schedule that gives 0."
        ),
        series=rates.name,
        steps=(int(rates.steps[0]),),
    )


NO_PROGRESS = Check(
    id="no-progress",
    title="No learning",
    run=_no_progress,
    explained_by=(*BREAKDOWNS, "loss-scale", "schedule", "cut-off"),
    main=True,
)
