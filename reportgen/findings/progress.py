"""The check that a run learned anything at all."""

import math

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics import Metric
from reportgen.analysis.smoothing import end_means, noise
from reportgen.config import schema
from reportgen.findings.finding import TOO_LITTLE_DATA, Finding, Outcome
from reportgen.findings.jumps import MIN_ROWS
from reportgen.run import Run, Series
from reportgen.wording import count, number, whole

_MIN_ZERO_ROWS = 5


def no_progress(facts: Facts, settings: schema.Gain) -> Outcome:
    run = facts.run
    rates = run.learning_rate
    coin_toss = run.loss is not None and math.isclose(end_means(run.loss.values)[1], math.log(2), rel_tol=0.01)
    # At ln 2 an accuracy is chance, however it moves.
    if any(_improved(metric, settings.gain) for metric in [*facts.eval_losses, *([] if coin_toss else facts.main)]):
        return None
    if rates and len(rates) >= _MIN_ZERO_ROWS and not rates.values.any() and not _fell(facts, settings.gain):
        return _stuck_at_zero(facts, rates)
    if run.reward:
        return _no_gradient(run)
    if not run.loss or len(loss := run.loss.finite()) < MIN_ROWS or _has_barely_begun(facts):
        return TOO_LITTLE_DATA
    start, end, size = end_means(loss.values)
    doubt = noise(loss.values) * math.sqrt(2 / size)
    if _fell(facts, settings.gain) or abs(end - start) > 10 * settings.gain * abs(start):
        return None
    # A loss this noisy could hide real progress, unless evaluation shows that nothing changed.
    if max(doubt / 3, (start - end) / 2) > settings.gain * abs(start) and not _unchanged(facts):
        return TOO_LITTLE_DATA
    advice = "Little or nothing appears to have been learned: check the learning rate, the labels and frozen weights."
    if coin_toss:
        advice = "That is ln 2, a coin toss: check that the two answers or labels differ, and that the weights train."
    message = (
        f"Training loss stayed flat: {number(start)} over the first {count(size, 'row')} and {number(end)} over "
        f"the last. {advice}"
    )
    return Finding("no-progress", "warning", loss.name, (int(loss.steps[0]),), message)


def _fell(facts: Facts, gain: float) -> bool:
    """Against the first tenth, and against the first rows alone: a run may converge within its first tenth."""
    if not facts.run.loss or len(values := facts.run.loss.finite().values) < 2:
        return False
    _, _, size = end_means(values)
    later = min(float(part.mean()) for part in np.array_split(values[len(values) // 2 :], min(3, len(values) // 2)))
    return any(
        values[:rows].mean() - later > max(gain * abs(later), sigmas * noise(values) / math.sqrt(rows))
        for rows, sigmas in ((1, 3), (min(5, size), 3), (size, 2))
    )


def _improved(metric: Metric, gain: float) -> bool:
    if not metric.best:
        return False
    first = metric.finite.values[0]
    # A task metric on a small eval set moves a few percent by chance.
    return bool(abs(metric.best.value - first) > (gain if metric.is_loss else 10 * gain) * abs(first))


def _unchanged(facts: Facts) -> Metric | None:
    return next((one for one in facts.eval_losses if len(one.finite) > 1 and not np.ptp(one.finite.values)), None)


def _has_barely_begun(facts: Facts) -> bool:
    run = facts.run
    warming_up = facts.schedule is not None and facts.schedule.shape is None
    return run.status == "incomplete" and (warming_up or (run.global_step or 0) < 0.02 * (run.max_steps or 0))


def _no_gradient(run: Run) -> Outcome:
    """Where all completions of a prompt get the same reward, none is preferred."""
    witnesses = [series for series in (run.grad_norm, run.reward_spread) if series and len(series) >= _MIN_ZERO_ROWS]
    for series in witnesses:
        if not series.values.any():
            message = (
                f"{series.name} is 0 in all {whole(len(series))} rows, so the reward appears to have taught the policy "
                "nothing. Check that it differs between the completions of one prompt."
            )
            return Finding("no-progress", "warning", series.name, (int(series.steps[0]),), message)
    return None if witnesses else TOO_LITTLE_DATA


def _stuck_at_zero(facts: Facts, rates: Series) -> Finding:
    evidence = f"The learning rate is 0 in all {whole(len(rates))} rows"
    if still := _unchanged(facts):
        values = still.finite.values
        evidence += f" and {still.name} is exactly {number(values[0], 5)} at all {whole(len(values))} evaluations"
    message = (
        f"{evidence}: the weights appear not to have changed. Likely causes are steps skipped after fp16 overflow "
        "(check the console, try bf16) or a schedule that gives 0."
    )
    return Finding("no-progress", "warning", rates.name, (int(rates.steps[0]),), message)
