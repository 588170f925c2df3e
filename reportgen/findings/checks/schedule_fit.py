"""Checks for a learning-rate schedule that was made for a run of another length."""

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.schedule import MIN_ROWS_OF_A_SHAPE, ended_in_warm_up, recorded_warmup
from reportgen.config.schema import Thresholds
from reportgen.findings.check import BREAKDOWNS, Check, Finding, Outcome, Spoils
from reportgen.findings.signals.course import progress_of
from reportgen.findings.signals.curves import stuck_stretch
from reportgen.run import Series
from reportgen.wording import percent, rough, whole

_REAL_GAIN = 0.03


@Check("schedule", "A schedule that does not fit the run", explained_by=BREAKDOWNS, question="learned")
def _schedule(facts: Facts, settings: Thresholds) -> Outcome:
    run, metric = facts.run, facts.metrics.learning_rate
    rates = metric.finite if metric else None
    end = max(run.global_step or 0, int(rates.steps[-1]) if rates else 0)
    if rates and rates.values.any() and not rates.values[-1]:
        onset = int(stuck_stretch(rates).steps[0])
        if onset < rates.steps[-1] and end - onset >= settings["share"] * end:
            return Finding(
                severity="warning",
                title=f"The learning rate is 0 from {run.at(onset)} of {whole(end)}",
                mark=f"0 from {whole(onset)}",
                evidence=f"Those {run.unit}s, {percent(1 - onset / end)} of the run, changed nothing.",
                advice="The scheduler may be sized for fewer steps: check the epochs and the gradient accumulation.",
                series=rates.name,
                steps=(onset,),
                spoils=_spoils(facts),
            )
    if ended_in_warm_up(run, facts.schedule, rates):
        return _inside_the_warm_up(facts, rates, end)
    if not rates:
        return "not-logged"
    if restart := _one_restart(facts, rates):
        return Finding(
            severity="info",
            title=f"The learning rate starts again at {run.at(restart)}",
            mark="starts again",
            evidence="It had begun to decay, and rises once more.",
            advice="Unless that was planned, a resume has lost the scheduler's state.",
            series=rates.name,
            steps=(restart,),
        )
    return "passed" if len(rates) >= MIN_ROWS_OF_A_SHAPE else "too-short"


def _spoils(facts: Facts) -> Spoils:
    """A schedule that wastes steps is a remark on a model that has learned all the same."""
    return "nothing" if any(course.has_gained(_REAL_GAIN) for course in progress_of(facts)) else "all"


def _one_restart(facts: Facts, rates: Series) -> int | None:
    """Return the step at which a decaying rate climbs again, unless it does so often enough to be meant."""
    is_cyclic = facts.schedule is not None and facts.schedule.shape == "cyclic"
    moves = rates.where(np.diff(rates.values, prepend=np.nan) != 0)
    rises = np.diff(moves.values) > 0
    turns = np.flatnonzero(rises[1:] & ~rises[:-1]) + 2
    is_planned = "restart" in str(facts.run.setup.hyperparameters.get("lr_scheduler_type"))
    return int(moves.steps[turns[0]]) if is_cyclic and len(turns) == 1 and not is_planned else None


def _inside_the_warm_up(facts: Facts, rates: Series | None, end: int) -> Finding:
    title, advice = "The run never left its warm-up", "Shorten the warm-up, or give it as a share of the steps."
    if facts.run.status == "early-stopped":
        title = "Training stopped early, inside the warm-up"
        advice = "Shorten the warm-up, or raise early stopping's patience so that it outlasts it."
    evidence = f"It ended at step {whole(end)} of a warm-up of {whole(recorded_warmup(facts.run) or 0)}."
    if rates:
        evidence = f"At {facts.run.at(end)} the learning rate was still rising, at {rough(rates.values[-1])}."
    return Finding(
        severity="warning",
        title=title,
        mark="still warming up",
        evidence=evidence,
        advice=advice,
        series=rates.name if rates else None,
        steps=(end,),
        spoils=_spoils(facts),
    )
