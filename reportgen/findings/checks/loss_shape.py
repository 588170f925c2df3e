"""Explains a training loss that looks alarming but is harmless: one with stairs, or on another scale."""

import math
from typing import NamedTuple

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.smoothing import around, evenly_spaced, noise
from reportgen.config.schema import Thresholds
from reportgen.findings.check import BREAKDOWNS, JUDGED_BY_LOSS, Check
from reportgen.findings.finding import Finding, Outcome
from reportgen.run import Series
from reportgen.wording import listing, plural, rough, times, whole

_STAIR_SHARE_OF_EPOCH = 1 / 4  # The loss is compared over this much on either side of a boundary.
_STAIR_SIGMAS = 4  # Many boundaries are tried, so one has to be far outside the noise,
_STAIR_OVER_TREND = 3  # and far steeper than the fall that leads up to it.
# These three only bound the time that a very long log takes.
_MOST_STAIR_ROWS = 50
_MOST_BOUNDARIES = 20
_MOST_EVALUATIONS = 200


class _Stair(NamedTuple):
    step: int
    before: float
    after: float


def _epoch_steps(facts: Facts, settings: Thresholds) -> Outcome:
    if not facts.run.epochs or facts.metrics.loss is None or not (loss := facts.metrics.loss.finite):
        return "not-logged"
    epochs = np.interp(loss.steps, facts.run.epochs.steps, facts.run.epochs.values)
    # The first row that ends after a boundary. A row's epoch has only 2 decimals before 4.40.
    edges = np.flatnonzero(np.diff(np.ceil(epochs)) == 1) + 1
    edges = edges[epochs[edges] > 1]
    reach = min(int(len(loss) / max(epochs[-1], 1) * _STAIR_SHARE_OF_EPOCH), _MOST_STAIR_ROWS)
    if not len(edges):
        return "not-applicable"
    edges = edges[(edges >= 2 * reach) & (edges + reach <= len(loss))][:_MOST_BOUNDARIES]
    if reach <= 1 or not len(edges):
        return "too-short"
    stairs = [stair for edge in edges.tolist() if (stair := _stair_at(loss, edge, reach, settings["gain"]))]
    if len(stairs) < len(edges) / 2:
        return "passed"
    places = [f"{whole(step)} (about {rough(before)} to {rough(after)})" for step, before, after in stairs]
    return Finding(
        severity="info",
        title="Training loss steps down at epoch boundaries",
        mark="new epoch",
        evidence=f"It drops after {plural('step', len(stairs))} {listing(places)}.",
        advice=f"This is usual when examples are seen again; judge the run by its evaluation{_best_eval_loss(facts)}.",
        series=loss.name,
        steps=tuple(stair.step for stair in stairs),
    )


def _stair_at(loss: Series, edge: int, reach: int, gain: float) -> _Stair | None:
    nearby = loss.values[edge - 2 * reach : edge + reach]
    earlier, before, after = np.median(nearby.reshape(-1, reach), axis=1)
    doubt = noise(nearby) * math.sqrt(2 / reach)
    if before - after > max(gain * abs(before), _STAIR_SIGMAS * doubt, _STAIR_OVER_TREND * (earlier - before)):
        return _Stair(int(loss.steps[edge - 1]), before, after)
    return None


def _best_eval_loss(facts: Facts) -> str:
    if len(facts.eval_losses) != 1 or not (best := (metric := facts.eval_losses[0]).best):
        return ""
    where = "the end" if best == metric.last else f"step {whole(best.step)}"
    return f": {metric.phrase} is best at {where} ({metric.show(best.value)})"


def _scaled_loss(facts: Facts, settings: Thresholds) -> Outcome:
    if facts.metrics.loss is None or not (loss := facts.metrics.loss.finite) or not facts.eval_losses:
        return "not-logged"
    ratios = [ratio for metric in facts.eval_losses for ratio in _ratios(loss, metric)]
    if len(ratios) <= 1:
        return "too-short"
    if min(ratios) < settings["ratio"]:
        return "passed"
    low, high = times(min(ratios)), times(max(ratios))
    extent = f"about {low}" if low == high else f"{low.removesuffix(' times')} to {high}"
    return Finding(
        severity="info",
        title="Training and validation loss are on different scales",
        evidence=f"Training loss is {extent} the validation loss at every evaluation, so do not compare the two.",
        advice=_scaling_cause(facts),
        series=loss.name,
    )


def _ratios(loss: Series, eval_loss: Metric) -> list[float]:
    # Before its first row the training loss is unknown.
    seen = eval_loss.finite.where((eval_loss.finite.steps >= loss.steps[0]) & (eval_loss.finite.values > 0))
    points = map(seen.point, evenly_spaced(len(seen), _MOST_EVALUATIONS))
    return [float(np.median(around(loss, step))) / value for step, value in points]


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


EPOCH_STEPS = Check(
    id="epoch-steps",
    title="Steps in the loss at epoch boundaries",
    run=_epoch_steps,
    kinds=JUDGED_BY_LOSS,
    explained_by=(*BREAKDOWNS, "no-progress"),
    incidental=True,
)
SCALED_LOSS = Check(
    id="scaled-loss",
    title="Losses on different scales",
    run=_scaled_loss,
    kinds=JUDGED_BY_LOSS,
    explained_by=BREAKDOWNS,
    incidental=True,
)
