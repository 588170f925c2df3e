"""Checks for a learning-rate schedule that was made for a run of another length."""

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.schedule import recorded_warmup
from reportgen.config.schema import Thresholds
from reportgen.findings.check import BREAKDOWNS, Check
from reportgen.findings.finding import Finding, Outcome
from reportgen.findings.signals.level import stuck_stretch
from reportgen.run import Run, Series
from reportgen.wording import percent, rough, whole

# The last of two rising rows may lie past the peak, so it takes a third on the same line.
_MIN_ROWS_OF_A_RAMP = 3
_STILL_CLIMBING = 0.9  # The last rise is at least this share of the first one, step for step.


def _schedule(facts: Facts, settings: Thresholds) -> Outcome:
    if facts.metrics.learning_rate is None or not (rates := facts.metrics.learning_rate.finite):
        return _by_the_arguments(facts.run)
    end = max(facts.run.global_step or 0, int(rates.steps[-1]))
    if rates.values.any() and not rates.values[-1]:
        onset = int(stuck_stretch(rates).steps[0])
        if onset < rates.steps[-1] and end - onset >= settings["share"] * end:
            return _ran_out(rates, onset, end)
    if facts.run.has_ended and _ended_in_warm_up(facts, rates):
        return _still_warming_up(facts, rates, end)
    if len(rates) >= _MIN_ROWS_OF_A_RAMP:
        return "passed"
    return "too-short"


def _by_the_arguments(run: Run) -> Outcome:
    """Judge by the arguments alone, because a run can stop before it has logged any rate."""
    warmup, end = recorded_warmup(run), run.global_step
    if not (run.has_ended and warmup and end and warmup >= end):
        return "not-logged"
    return _inside_the_warm_up(run, f"It ended at step {whole(end)} of a warm-up of {whole(warmup)}.", None, end)


def _ended_in_warm_up(facts: Facts, rates: Series) -> bool:
    if facts.schedule and facts.schedule.recorded:
        return (facts.schedule.warmup_steps or 0) >= (facts.run.global_step or 1)
    if len(rates) < _MIN_ROWS_OF_A_RAMP or (np.diff(rates.values) < 0).any():
        return False
    # By halves, since fp16 skips a step here and there.
    first, middle, last = rates.point(0), rates.point(len(rates) // 2), rates.point(-1)
    early = (middle.value - first.value) * (last.step - middle.step)
    late = (last.value - middle.value) * (middle.step - first.step)
    return late >= _STILL_CLIMBING * early > 0 and rates.values[-1] > rates.values[-_MIN_ROWS_OF_A_RAMP]


def _ran_out(rates: Series, onset: int, end: int) -> Finding:
    return Finding(
        severity="warning",
        title=f"The learning rate is 0 from step {whole(onset)} of {whole(end)}",
        mark=f"0 from {whole(onset)}",
        evidence=f"Those steps, {percent(1 - onset / end)} of the run, changed nothing.",
        advice="A likely cause is a scheduler sized for fewer steps: check the epochs and the gradient accumulation.",
        series=rates.name,
        steps=(onset,),
    )


def _still_warming_up(facts: Facts, rates: Series, end: int) -> Finding:
    evidence = f"At step {whole(end)} the learning rate was still rising, at {rough(rates.values[-1])}"
    if facts.schedule and facts.schedule.recorded:
        evidence += f" on its way to {rough(facts.schedule.peak)}"
    if any(loss.best == loss.last and len(loss.finite) > 1 for loss in facts.eval_losses):
        evidence += ", and validation loss was still falling"
    return _inside_the_warm_up(facts.run, f"{evidence}.", rates.name, end)


def _inside_the_warm_up(run: Run, evidence: str, series: str | None, end: int) -> Finding:
    title, advice = "The run never left its warm-up", "Shorten the warm-up, or give it as a share of the steps."
    if run.status == "early-stopped":
        title = "Training stopped early, inside the warm-up"
        advice = "Shorten the warm-up, or raise early stopping's patience so that it outlasts it."
    return Finding(
        severity="warning",
        title=title,
        mark="still warming up",
        evidence=evidence,
        advice=advice,
        series=series,
        steps=(end,),
    )


SCHEDULE = Check(
    id="schedule",
    title="A schedule that does not fit the run",
    run=_schedule,
    explained_by=BREAKDOWNS,
)
