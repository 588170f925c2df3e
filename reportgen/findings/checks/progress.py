"""Whether a run learned anything at all."""

import math

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metric import Metric
from reportgen.analysis.smoothing import end_means, noise
from reportgen.config.schema import Thresholds
from reportgen.findings.check import BREAKDOWNS, Check
from reportgen.findings.finding import Finding, Outcome
from reportgen.findings.jumps import MIN_ROWS
from reportgen.run import Series
from reportgen.wording import count, number, whole

_MIN_ZERO_ROWS = 5  # A warm-up, or a few skipped fp16 steps, can explain fewer.
_COIN_TOSS_TOLERANCE = 0.01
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
_BARELY_BEGUN = 0.02  # Of the planned steps.


def _no_progress(facts: Facts, settings: Thresholds) -> Outcome:
    gain, rates = settings["gain"], facts.metrics.learning_rate
    # At ln 2 an accuracy is chance, however it moves.
    witnesses = facts.eval_losses if _is_coin_toss(facts) else [*facts.eval_losses, *facts.main]
    if any(_improved(metric, gain) for metric in witnesses):
        return "passed"
    if rates and _is_all_zero(rates.series) and not _fell(facts, gain):
        return _rate_stuck_at_zero(facts, rates.series)
    if facts.kind == "reinforcement":
        return _no_gradient(facts)
    if facts.metrics.loss is None:
        return "not-logged"
    if len(facts.metrics.loss.finite) < MIN_ROWS or _has_barely_begun(facts):
        return "too-short"
    return _flat_loss(facts, facts.metrics.loss.finite, gain)


def _flat_loss(facts: Facts, loss: Series, gain: float) -> Outcome:
    start, end, size = end_means(loss.values)
    least_gain = gain * abs(start)
    if _fell(facts, gain) or abs(end - start) > _CLEAR_GAINS * least_gain:
        return "passed"
    doubt = noise(loss.values) * math.sqrt(2 / size)
    too_noisy_to_tell = doubt > _MOST_DOUBT_IN_GAINS * least_gain or start - end > _FLAT_GAINS * least_gain
    if too_noisy_to_tell and not _unchanged(facts):
        return "too-short"
    advice = "Check the learning rate, the labels and whether any weights are trainable."
    if _is_coin_toss(facts):
        advice = "That is ln 2, a coin toss: check that the two answers or labels differ, and that the weights train."
    return Finding(
        severity="warning",
        title="Little or nothing appears to have been learned",
        evidence=(
            f"Training loss stayed flat: {number(start)} over the first {count(size, 'row')} "
            f"and {number(end)} over the last."
        ),
        advice=advice,
        series=loss.name,
        steps=(int(loss.steps[0]),),
    )


def _is_coin_toss(facts: Facts) -> bool:
    loss = facts.metrics.loss
    if loss is None:
        return False
    return math.isclose(end_means(loss.series.values).end, math.log(2), rel_tol=_COIN_TOSS_TOLERANCE)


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
    if not metric.best:
        return False
    first = metric.finite.values[0]
    needed = gain if metric.is_loss else _CLEAR_GAINS * gain
    return bool(abs(metric.best.value - first) > needed * abs(first))


def _unchanged(facts: Facts) -> Metric | None:
    return next((one for one in facts.eval_losses if len(one.finite) > 1 and not np.ptp(one.finite.values)), None)


def _is_all_zero(series: Series) -> bool:
    return len(series) >= _MIN_ZERO_ROWS and not series.values.any()


def _has_barely_begun(facts: Facts) -> bool:
    run = facts.run
    if run.status != "incomplete":
        return False
    warming_up = facts.schedule is not None and facts.schedule.shape is None
    return warming_up or (run.global_step or 0) < _BARELY_BEGUN * (run.max_steps or 0)


def _no_gradient(facts: Facts) -> Outcome:
    """Where all completions of a prompt get the same reward, none is preferred."""
    witnesses = [metric for metric in (facts.metrics.grad_norm, facts.metrics.signal("reward-spread")) if metric]
    for metric in witnesses:
        if _is_all_zero(metric.series):
            return Finding(
                severity="warning",
                title="The reward appears to have taught the policy nothing",
                evidence=f"{metric.label} is 0 in all {whole(len(metric.series))} rows.",
                advice="Check that the reward differs between the completions of one prompt.",
                series=metric.name,
                steps=(int(metric.series.steps[0]),),
            )
    if not witnesses:
        return "not-logged"
    return "passed" if any(len(metric.series) >= _MIN_ZERO_ROWS for metric in witnesses) else "too-short"


def _rate_stuck_at_zero(facts: Facts, rates: Series) -> Finding:
    evidence = f"The learning rate is 0 in all {whole(len(rates))} rows"
    if still := _unchanged(facts):
        values = still.finite.values
        evidence += f", and {still.phrase} is exactly {number(values[0])} at all {whole(len(values))} evaluations"
    return Finding(
        severity="warning",
        title="The weights appear not to have changed",
        evidence=f"{evidence}.",
        advice=(
            "Likely causes are steps skipped after fp16 overflow (check the console, try bf16) "
            "or a schedule that gives 0."
        ),
        series=rates.name,
        steps=(int(rates.steps[0]),),
    )


NO_PROGRESS = Check(
    id="no-progress", title="No learning", run=_no_progress, explained_by=(*BREAKDOWNS, "loss-scale"), main=True
)
