"""Checks for weights that stop changing part of the way through a run."""

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.config.schema import Thresholds
from reportgen.findings.check import BREAKDOWNS, JUDGED_BY_LOSS, Check, Finding, Outcome
from reportgen.findings.signals.curves import final_level, negligible_rise, stuck_stretch
from reportgen.run import Series
from reportgen.wording import count

_LIVE_RATE = 0.1  # Of the peak. Under bf16, updates at the tail of a decay are too small to change a weight.
_ROUNDED_DECIMALS = 4
_REPEATS_IF_ROUNDED = 4  # Such values repeat by chance. Of whole floats, two are proof.
_NOTHING_LEFT = 0.1  # Of a negligible rise. At such a loss, gradients underflow to 0 in a healthy run.


@Check(
    "stall",
    "Weights that stop changing",
    kinds=JUDGED_BY_LOSS,
    explained_by=(*BREAKDOWNS, "loss-scale", "no-progress", "at-chance", "schedule"),
    question="stable",
)
def _stall(facts: Facts, settings: Thresholds) -> Outcome:
    norms = facts.metrics.grad_norm
    if not facts.eval_losses and not norms:
        return "not-logged"
    for metric in (*facts.eval_losses, norms):
        if metric is None or not metric.finite:
            continue
        stuck = stuck_stretch(metric.finite)
        value, onset = float(stuck.values[0]), int(stuck.steps[0])
        if metric is norms:  # Some loggers give 0 throughout.
            is_stuck = value == 0 and 1 < len(stuck) < len(metric.finite)
        else:
            is_stuck = len(stuck) >= (_REPEATS_IF_ROUNDED if round(value, _ROUNDED_DECIMALS) == value else 2)
        if is_stuck and _matters(facts, stuck, settings["share"]):
            return Finding(
                severity="warning",
                title=f"The model appears to have stopped changing by {facts.run.at(onset)}",
                mark="stops changing",
                evidence=f"{metric.label} is exactly {metric.show(value)} in its last {count(len(stuck), 'row')}.",
                advice="The weights may have been frozen, fp16 may be skipping updates, or another copy was evaluated.",
                series=metric.name,
                steps=(onset,),
                spoils="later",
            )
    return "passed"


def _matters(facts: Facts, stuck: Series, share: float) -> bool:
    """Return whether a stall is long, at a rate that should move the weights, and with something left to learn."""
    onset, end = stuck.steps[0], stuck.steps[-1]
    rates, loss = facts.metrics.learning_rate, facts.metrics.loss
    if end - onset < share * end:
        return False
    if rates and (rate := rates.finite) and np.interp(onset, rate.steps, rate.values) <= _LIVE_RATE * rate.values.max():
        return False
    if loss and loss.finite:
        return final_level(loss.finite) > negligible_rise(facts) * _NOTHING_LEFT
    return bool(stuck.values[0])
