"""Checks for a training loss that looks alarming and is harmless: stairs, or another scale than the eval loss."""

import math

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.smoothing import around, noise
from reportgen.config import schema
from reportgen.findings.finding import Finding, Outcome
from reportgen.wording import at_steps, listing, number, whole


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
