"""Explains a training loss that looks alarming but is harmless: one with stairs, or on another scale."""

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.smoothing import around, evenly_spaced
from reportgen.config.schema import Thresholds
from reportgen.findings.check import BREAKDOWNS, JUDGED_BY_LOSS, Check, Finding, Outcome
from reportgen.findings.signals.curves import trend
from reportgen.wording import listing, number, plural, rough, whole

_STAIR_SHARE_OF_EPOCH = 1 / 4  # The loss is compared over this much on either side of a boundary.
_STAIR_OVER_TREND = 3  # A stair is this many times steeper than the fall that leads up to it.
# These three only bound the time that a very long log takes.
_MOST_STAIR_ROWS = 50
_MOST_BOUNDARIES = 20
_MOST_EVALUATIONS = 200


@Check(
    "epoch-steps",
    "Steps in the loss at epoch boundaries",
    kinds=JUDGED_BY_LOSS,
    explained_by=(*BREAKDOWNS, "no-progress"),
    incidental=True,
)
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
    stairs = {}
    for edge in edges.tolist():
        lead_up, across = (
            trend(loss.where(np.arange(at - reach, at + reach)), 1, parts=2) for at in (edge - reach, edge)
        )
        if across.is_clear_gain and across.share > settings["gain"] and across.gain > _STAIR_OVER_TREND * lead_up.gain:
            stairs[int(loss.steps[edge - 1])] = across
    if len(stairs) < len(edges) / 2:
        return "passed"
    places = [f"{whole(step)} (about {rough(one.before)} to {rough(one.after)})" for step, one in stairs.items()]
    return Finding(
        severity="info",
        title="Training loss steps down at epoch boundaries",
        mark="new epoch",
        evidence=f"It drops after {plural(facts.run.unit, len(stairs))} {listing(places)}.",
        advice="This is usual when examples are seen again, so judge the run by its evaluation.",
        series=loss.name,
        steps=tuple(stairs),
    )


@Check("scaled-loss", "Losses on different scales", kinds=JUDGED_BY_LOSS, explained_by=BREAKDOWNS, incidental=True)
def _scaled_loss(facts: Facts, settings: Thresholds) -> Outcome:
    if facts.metrics.loss is None or not (loss := facts.metrics.loss.finite) or not facts.eval_losses:
        return "not-logged"
    ratios = []
    for series in (metric.finite for metric in facts.eval_losses):
        seen = series.where((series.steps >= loss.steps[0]) & (series.values > 0))
        for step, value in map(seen.point, evenly_spaced(len(seen), _MOST_EVALUATIONS)):
            ratios.append(float(np.median(around(loss, step))) / value)
    if len(ratios) <= 1:
        return "too-short"
    if min(ratios) < settings["ratio"]:
        return "passed"
    low, high = number(min(ratios), 2), number(max(ratios), 2)
    extent = f"about {low} times" if low == high else f"{low} to {high} times"
    causes = "Augmentation or extra terms in the loss can cause that."
    if facts.run.is_the_trainers and facts.run.setup.hyperparameters.get("gradient_accumulation_steps") != 1:
        causes += " From transformers 4.46, some models also multiply it by the gradient accumulation steps."
    return Finding(
        severity="info",
        title="Training and validation loss are on different scales",
        evidence=f"Training loss is {extent} the validation loss at every evaluation, so do not compare the two.",
        advice=causes,
        series=loss.name,
    )
