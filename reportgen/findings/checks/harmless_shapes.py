"""Checks for shapes of the training loss that only look alarming, and so get a note.

These are drops at epoch boundaries, and a training loss on another scale than the eval loss.
"""

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.smoothing import evenly_spaced, values_around
from reportgen.config.schema import Thresholds
from reportgen.findings.check import BREAKDOWNS, JUDGED_BY_LOSS, Check, Finding, Need, Outcome
from reportgen.findings.signals.curves import (
    Change,
    trend,
)
from reportgen.run import Series
from reportgen.wording import number

# For epoch-steps.
_WINDOW_SHARE_OF_EPOCH = 1 / 4  # The loss is compared over this much on either side of a boundary.
_DROP_OVER_TREND = 3  # A drop at a boundary is this many times steeper than the fall that leads up to it.
_VISIBLE_SHARE_OF_START = 0.01  # Near 0, any wobble is a large share of the loss.

# These only bound the time that a very long log takes.
_MAX_WINDOW_ROWS = 50
_MAX_BOUNDARIES = 20
_MAX_EVALUATIONS = 200


@Check(
    "epoch-steps",
    "Drops in the loss at epoch boundaries",
    kinds=JUDGED_BY_LOSS,
    needs=(Need("training-loss"),),
    explained_by=(*BREAKDOWNS, "no-progress"),
    incidental=True,
)
def _epoch_steps(facts: Facts, settings: Thresholds, training_loss: Metric) -> Outcome:
    """Find a loss that looks like a staircase, with a drop at the start of each epoch."""
    loss = training_loss.finite
    if not facts.run.epochs or not loss:
        return "not-logged"
    epochs = np.interp(loss.steps, facts.run.epochs.steps, facts.run.epochs.values)
    rows_per_epoch = len(loss) / max(epochs[-1], 1)
    window = min(int(rows_per_epoch * _WINDOW_SHARE_OF_EPOCH), _MAX_WINDOW_ROWS)

    # The first row that ends after each boundary. A row's epoch has only 2 decimals before transformers 4.40.
    boundaries = np.flatnonzero(np.diff(np.ceil(epochs)) == 1) + 1
    boundaries = boundaries[epochs[boundaries] > 1]
    if not len(boundaries):
        return "not-applicable"
    # A boundary is judged by two windows before it and one after it.
    has_room = (boundaries >= 2 * window) & (boundaries + window <= len(loss))
    boundaries = boundaries[has_room][:_MAX_BOUNDARIES]
    if window <= 1 or not len(boundaries):
        return "too-short"

    smallest_drop = _VISIBLE_SHARE_OF_START * abs(loss.values[0])
    drops = {}
    for row in boundaries.tolist():
        lead_up = _change_across(loss, row - window, window)
        drop = _change_across(loss, row, window)
        is_large = drop.is_clear_gain and drop.share > settings["gain"] and drop.gain > smallest_drop
        if is_large and drop.gain > _DROP_OVER_TREND * lead_up.gain:
            drops[int(loss.steps[row - 1])] = drop
    if len(drops) <= len(boundaries) / 2:
        return "passed"
    return _epoch_steps_finding(facts, loss, drops)


def _change_across(loss: Series, row: int, window: int) -> Change:
    """Compare the `window` rows before a row with the `window` rows that start at it."""
    both_windows = loss.where(np.arange(row - window, row + window))
    return trend(both_windows, 1, parts=2)


def _epoch_steps_finding(facts: Facts, loss: Series, drops: dict[int, Change]) -> Finding:
    step = max(drops, key=lambda boundary: drops[boundary].gain)
    advice = "Such drops are common when the model sees the same examples again."
    if facts.scores:
        advice += " Judge the model by its validation scores."
    return Finding(
        severity="info",
        title="Training loss drops at epoch boundaries",
        mark="new epoch",
        focus=step,
        evidence=f"The loss drops after {facts.run.at(*drops)}.",
        advice=advice,
        series=loss.name,
        steps=tuple(drops),
    )


@Check(
    "scaled-loss",
    "Losses on different scales",
    kinds=JUDGED_BY_LOSS,
    needs=(Need("training-loss"),),
    explained_by=BREAKDOWNS,
    incidental=True,
)
def _scaled_loss(facts: Facts, settings: Thresholds, training_loss: Metric) -> Outcome:
    loss = training_loss.finite
    if not loss or not facts.eval_losses:
        return "not-logged"
    ratios = []
    for eval_loss in facts.eval_losses:
        ratios += _ratios_to_eval_loss(loss, eval_loss.finite)
    if len(ratios) <= 1:
        return "too-short"
    if min(ratios) < settings["ratio"]:
        return "passed"

    extent = f"typically {number(float(np.median(ratios)), 2)} times"
    causes = "Data augmentation or extra loss terms can cause the difference."
    accumulation_steps = facts.run.setup.hyperparameters.get("gradient_accumulation_steps")
    if facts.run.is_trainer_log and accumulation_steps != 1:
        causes += " Since transformers 4.46, some models also log the loss summed over gradient accumulation steps."
    return Finding(
        severity="info",
        title="Training and validation loss are on different scales",
        evidence=f"Training loss is {extent} the validation loss, so the two cannot be compared.",
        advice=causes,
        series=loss.name,
    )


def _ratios_to_eval_loss(loss: Series, eval_loss: Series) -> list[float]:
    """Divide the training loss around each evaluation by that evaluation's loss."""
    comparable = eval_loss.where((eval_loss.steps >= loss.steps[0]) & (eval_loss.values > 0))
    ratios = []
    for row in evenly_spaced(len(comparable), _MAX_EVALUATIONS):
        step, value = comparable.point(row)
        ratios.append(float(np.median(values_around(loss, step))) / value)
    return ratios
