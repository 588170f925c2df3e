"""Checks for weights that stop changing part of the way through a run."""

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.config.schema import Thresholds
from reportgen.findings.check import BREAKDOWNS, JUDGED_BY_LOSS, Check
from reportgen.findings.finding import Finding, Outcome
from reportgen.findings.signals.change import trend
from reportgen.findings.signals.level import final_level, negligible_rise, stuck_stretch
from reportgen.run import Series
from reportgen.wording import count, whole

# Under bf16, updates at the tail of a decay are too small to change a weight, and that is no fault.
_LIVE_RATE = 0.1  # Of the peak.
_ROUNDED_DECIMALS = 4
_REPEATS_IF_ROUNDED = 4  # Such values repeat by chance. Of whole floats, two are proof.
_NOTHING_LEFT = 0.1  # Of a negligible rise: at such a loss, gradients underflow to 0 in a healthy run.


def _stall(facts: Facts, settings: Thresholds) -> Outcome:
    if not facts.eval_losses and not facts.metrics.grad_norm:
        return "not-logged"
    for metric in facts.eval_losses:
        if not metric.finite:
            continue
        stuck = stuck_stretch(metric.finite)
        if _repeats(stuck) and _matters(facts, stuck, settings):
            value = f"{metric.label} is {metric.show(stuck.values[0])}"
            return _finding(metric, stuck, f"{value}, to the last digit, at {count(len(stuck), 'evaluation')}")
    norms = facts.metrics.grad_norm
    if norms and norms.finite and not norms.finite.values[-1]:
        stuck = stuck_stretch(norms.finite)
        began_alive = len(stuck) < len(norms.finite)  # Some loggers give 0 throughout.
        if began_alive and len(stuck) > 1 and _matters(facts, stuck, settings) and not _loss_falls(facts, stuck):
            return _finding(norms, stuck, f"The gradient norm is 0 in {count(len(stuck), 'row')}")
    return "passed"


def _repeats(stuck: Series) -> bool:
    is_rounded = round(float(stuck.values[0]), _ROUNDED_DECIMALS) == stuck.values[0]
    if is_rounded:
        return len(stuck) >= _REPEATS_IF_ROUNDED
    return len(stuck) > 1


def _matters(facts: Facts, stuck: Series, settings: Thresholds) -> bool:
    """Return whether a stall covers much of the run, at a rate that should move the weights, with something left to
    learn.
    """
    onset, end = stuck.steps[0], stuck.steps[-1]
    if end - onset < settings["share"] * end:
        return False
    rates, loss = facts.metrics.learning_rate, facts.metrics.loss
    if rates and rates.finite:
        rate = np.interp(onset, rates.finite.steps, rates.finite.values)
        if rate <= _LIVE_RATE * rates.finite.values.max():
            return False
    if loss and loss.finite:
        return final_level(loss.finite) > negligible_rise(facts) * _NOTHING_LEFT
    return bool(stuck.values[0])


def _loss_falls(facts: Facts, stuck: Series) -> bool:
    loss = facts.metrics.loss
    since = loss.finite.where(loss.finite.steps >= stuck.steps[0]) if loss else None
    return since is not None and len(since) > 1 and trend(since, 1).is_clear_gain


def _finding(metric: Metric, stuck: Series, evidence: str) -> Finding:
    onset = int(stuck.steps[0])
    return Finding(
        severity="warning",
        title=f"The model appears to have stopped changing by step {whole(onset)}",
        mark="stops changing",
        evidence=f"{evidence} from there to the end.",
        advice=(
            "Likely causes are weights that were frozen, updates that fp16 keeps skipping, "
            "or an evaluation of another copy of the model."
        ),
        series=metric.name,
        steps=(onset,),
    )


STALL = Check(
    id="stall",
    title="Weights that stop changing",
    run=_stall,
    kinds=JUDGED_BY_LOSS,
    explained_by=(*BREAKDOWNS, "loss-scale", "no-progress", "at-chance", "schedule"),
)
