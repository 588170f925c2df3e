"""Checks on how the training loss fell: not at all, in stairs, or on another scale than the eval loss."""

import math

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics import Metric
from reportgen.analysis.smoothing import around, end_means, noise
from reportgen.config import schema
from reportgen.findings.finding import TOO_LITTLE_DATA, Finding, Outcome
from reportgen.run import Series
from reportgen.wording import at_steps, count, listing, number, whole

_MIN_ROWS = 10
_MIN_ZERO_ROWS = 5


def no_progress(facts: Facts, settings: schema.Gain) -> Outcome:
    run = facts.run
    rates, norms = run.learning_rate, run.grad_norm
    if any(_improved(metric, settings.gain) for metric in [*facts.eval_losses, *facts.main]):
        return None
    if rates and len(rates) >= _MIN_ZERO_ROWS and not rates.values.any() and not _fell(facts, settings.gain):
        return _stuck_at_zero(facts, rates)
    if run.reward:
        if not norms or len(norms) < _MIN_ZERO_ROWS:
            return TOO_LITTLE_DATA
        message = (
            f"The gradient norm is 0 in all {whole(len(norms))} rows, so the policy appears not to have changed. "
            "Check that the reward differs between the completions of one prompt."
        )
        return (
            None
            if norms.values.any()
            else Finding("no-progress", "warning", norms.name, (int(norms.steps[0]),), message)
        )
    if not run.loss or len(loss := run.loss.finite()) < _MIN_ROWS or _has_barely_begun(facts):
        return TOO_LITTLE_DATA
    start, end, size = end_means(loss.values)
    doubt = noise(loss.values) * math.sqrt(2 / size)
    if _fell(facts, settings.gain) or abs(end - start) > 10 * settings.gain * abs(start):
        return None
    # A loss this noisy could hide real progress, unless evaluation shows that nothing changed.
    if max(doubt / 3, (start - end) / 2) > settings.gain * abs(start) and not _unchanged(facts):
        return TOO_LITTLE_DATA
    advice = "Little or nothing appears to have been learned: check the learning rate, the labels and frozen weights."
    if math.isclose(end, math.log(2), rel_tol=0.01):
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


def epoch_steps(facts: Facts, settings: schema.Gain) -> Outcome:
    run = facts.run
    if run.reward or not run.loss or not run.epochs or not (loss := run.loss.finite()):
        return None
    epochs = np.interp(loss.steps, run.epochs.steps, run.epochs.values)
    # The first row that ends after a boundary. A row's epoch has only 2 decimals before 4.40.
    edges = np.flatnonzero(np.diff(np.ceil(epochs)) == 1) + 1
    edges = edges[epochs[edges] > 1]
    reach = min(int(len(loss) / max(epochs[-1], 1)) // 4, 50)
    if reach < 2 or not len(edges := edges[(edges >= 2 * reach) & (edges + reach <= len(loss))][:20]):
        return None
    drops = []
    for edge in edges:
        earlier, before, after = (
            np.median(loss.values[edge + k * reach : edge + (k + 1) * reach]) for k in (-2, -1, 0)
        )
        doubt = noise(loss.values[edge - 2 * reach : edge + reach]) * math.sqrt(2 / reach)
        if before - after > max(settings.gain * abs(before), 4 * doubt, 3 * (earlier - before)):
            drops.append((int(loss.steps[edge - 1]), before, after))
    if 2 * len(drops) < len(edges):
        return None
    places = listing([f"{whole(step)} (about {number(high, 3)} to {number(low, 3)})" for step, high, low in drops], 4)
    message = (
        f"Training loss steps down at epoch boundaries, after step{'s' * (len(drops) > 1)} {places}. "
        "This is usual when examples are seen again; judge the run by its evaluation"
    )
    if len(facts.eval_losses) == 1 and (best := (metric := facts.eval_losses[0]).best):
        where = "the end" if best == metric.last else at_steps([best.step])
        message += f": {metric.name} is best at {where} ({metric.show(best.value)})"
    return Finding("epoch-steps", "info", loss.name, tuple(step for step, _, _ in drops), f"{message}.")


def scaled_loss(facts: Facts, settings: schema.Ratio) -> Outcome:
    if not facts.run.loss or not (loss := facts.run.loss.finite()) or not facts.eval_losses:
        return None
    ratios = []
    for metric in facts.eval_losses:
        # Before its first row the training loss is unknown.
        seen = metric.finite.where((metric.finite.steps >= loss.steps[0]) & (metric.finite.values > 0))
        seen = seen.where(np.unique(np.linspace(0, len(seen) - 1, min(len(seen), 200)).astype(np.int64)))
        ratios += [
            float(np.median(around(loss, step))) / value
            for step, value in zip(seen.steps.tolist(), seen.values, strict=True)
        ]
    if len(ratios) < 2 or min(ratios) < settings.ratio:
        return None
    low, high = number(min(ratios), 2), number(max(ratios), 2)
    name = facts.eval_losses[0].name if len(facts.eval_losses) == 1 else "the eval loss"
    message = (
        f"Training loss is {f'about {low}' if low == high else f'{low} to {high}'} times {name} at every evaluation "
        f"(median {number(float(np.median(ratios)), 3)}), so do not compare the two. {_scaling_cause(facts)}"
    )
    return Finding("scaled-loss", "info", loss.name, (), message)


def _scaling_cause(facts: Facts) -> str:
    accumulation = facts.run.setup.hyperparameters.get("gradient_accumulation_steps")
    others = "augmentation or extra loss terms"
    if accumulation == 1:
        return f"With no gradient accumulation, {others} could explain it."
    setting = f"{accumulation} here" if accumulation else "compare with that setting"
    return (
        f"From transformers 4.46 some models multiply it by the gradient accumulation steps ({setting}); "
        f"{others} can also raise it."
    )
