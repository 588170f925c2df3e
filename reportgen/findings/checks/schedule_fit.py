"""Checks for a learning-rate schedule that was made for a run of another length.

A schedule that is too short reaches 0 before the end. One that is too long never leaves its warm-up. One whose state
was lost in a resume starts again. A resume with another batch size or plan moves the epoch or the rate.
"""

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.schedule import MIN_ROWS_OF_A_SHAPE, ended_in_warm_up, recorded_warmup
from reportgen.config.schema import Thresholds
from reportgen.findings.check import BREAKDOWNS, Check, Finding, Outcome, Spoils
from reportgen.findings.signals.course import progress_courses
from reportgen.findings.signals.curves import constant_tail
from reportgen.findings.signals.resumes import EpochBreak, epoch_breaks
from reportgen.run import Run, Series
from reportgen.wording import number, percent, rough, whole

_MIN_GAIN_OF_LEARNING = 0.03  # As a share. With this gain, the model has learned in spite of its schedule.


# It declares no need, because the training arguments alone can show that a run ended in its warm-up.
@Check("schedule", "Learning rate schedule that does not fit the run", explained_by=BREAKDOWNS, question="learned")
def _schedule(facts: Facts, settings: Thresholds) -> Outcome:
    learning_rate = facts.metrics.learning_rate
    rates = learning_rate.finite if learning_rate else None
    last_step = facts.run.global_step or 0
    if rates:
        last_step = max(last_step, int(rates.steps[-1]))
        finding = _find_early_zero(facts, rates, last_step, settings["share"])
        if finding:
            return finding
    if ended_in_warm_up(facts.run, facts.schedule, rates):
        return _warm_up_finding(facts, rates, last_step)
    breaks = epoch_breaks(facts)
    if breaks:
        return _epoch_break_finding(facts.run, rates, breaks)
    if not rates:
        return "not-logged"
    if not rates.values.any():  # The check for no progress reports a rate that is always 0.
        return "not-applicable"

    restart_step = _find_unplanned_restart(facts, rates)
    if restart_step:
        return _restart_finding(facts.run, rates, restart_step)
    if len(rates) < MIN_ROWS_OF_A_SHAPE:
        return "too-short"
    return "passed"


def _find_early_zero(facts: Facts, rates: Series, last_step: int, min_share: float) -> Finding | None:
    """Return a finding if the rate fell to 0 and stayed there for this share of the run."""
    fell_to_zero = rates.values.any() and rates.values[-1] == 0
    if not fell_to_zero:
        return None
    onset = int(constant_tail(rates).steps[0])
    is_only_last_row = onset >= rates.steps[-1]
    if is_only_last_row or last_step - onset < min_share * last_step:
        return None
    run = facts.run
    return Finding(
        severity="warning",
        title=f"The learning rate is 0 from {run.at(onset)} of {whole(last_step)}",
        mark=f"0 from {run.at(onset)}",
        evidence=f"The weights did not change in the last {percent(1 - onset / last_step)} of the {run.unit}s.",
        advice="Check the scheduler's total number of steps against the epochs and the gradient accumulation.",
        series=rates.name,
        steps=(onset,),
        spoils=_spoiled_weights(facts),
    )


def _warm_up_finding(facts: Facts, rates: Series | None, last_step: int) -> Finding:
    run = facts.run
    if run.status == "early-stopped":
        title = "Training stopped early, during the warm-up"
        advice = "Shorten the warm-up."
        if run.header.patience is not None:
            advice = "Shorten the warm-up, or raise the early stopping patience."
    else:
        title = "Training ended during the warm-up"
        advice = "Shorten the warm-up, or set it as a ratio of the total steps."
    if rates:
        last = rates.point(-1)
        evidence = f"The learning rate was still rising at {run.at(last.step)}, where it was {rough(last.value)}."
    else:
        warmup_steps = recorded_warmup(run) or 0
        evidence = f"The warm-up has {whole(warmup_steps)} steps, and training ended at step {whole(last_step)}."
    return Finding(
        severity="warning",
        title=title,
        mark="still warming up",
        evidence=evidence,
        advice=advice,
        series=rates.name if rates else None,
        steps=(last_step,),
        spoils=_spoiled_weights(facts),
    )


def _epoch_break_finding(run: Run, rates: Series | None, breaks: list[EpochBreak]) -> Finding:
    """Report the first break. It also explains a jump of the rate, because the schedule follows the planned steps."""
    first = breaks[0]
    movement = "falls back" if first.after < first.before else "jumps"
    evidence = f"The logged epoch goes from {number(first.before)} to {number(first.after)}."
    advice = "The run was probably resumed with another batch size, number of devices or dataset"
    if first.steps_per_epoch:
        # Two digits, because the logged epochs may be rounded.
        old_length, new_length = [float(f"{length:.2g}") for length in first.steps_per_epoch]
        evidence += f" An epoch had about {rough(old_length)} steps before, and about {rough(new_length)} after."
        advice += ". Such a change also affects the planned steps and the learning rate schedule."
    else:
        advice += ", or the data loader restarted."
    if len(breaks) > 1:
        evidence += f" The epoch also breaks at {run.at(*[later.step for later in breaks[1:]])}."
    return Finding(
        severity="info",
        title=f"The epoch {movement} at {run.at(first.step)}",
        mark=f"epoch {movement}",
        evidence=evidence,
        advice=advice,
        series=rates.name if rates else None,
        steps=tuple(found.step for found in breaks),
    )


def _restart_finding(run: Run, rates: Series, step: int) -> Finding:
    if _repeats_its_start(rates, step):
        movement = "restarts"
        evidence = "The schedule repeats its start after the decay had begun."
        advice = "If the restart was not planned, a resume probably lost the scheduler's state."
    else:
        movement = "jumps up"
        evidence = "The decay continues from a higher rate, which is below the peak."
        advice = "The run was probably resumed with more planned steps or epochs."
    return Finding(
        severity="info",
        title=f"The learning rate {movement} at {run.at(step)}",
        mark=movement,
        evidence=evidence,
        advice=advice,
        series=rates.name,
        steps=(step,),
    )


def _repeats_its_start(rates: Series, step: int) -> bool:
    """Return whether the rate warms up again from this step on, or is back at the start of its decay."""
    earlier = rates.values[rates.steps < step]
    later = rates.values[rates.steps >= step]
    if later.argmax() > 0:
        return True
    # The rows of the second decay may lie up to one row further into it.
    row_after_peak = min(int(earlier.argmax()) + 1, len(earlier) - 1)
    return bool(later[0] >= earlier[row_after_peak])


def _spoiled_weights(facts: Facts) -> Spoils:
    """A schedule that wastes steps does not count against a model that has learned all the same."""
    if any(course.has_gained(_MIN_GAIN_OF_LEARNING) for course in progress_courses(facts)):
        return "nothing"
    return "all"


def _find_unplanned_restart(facts: Facts, rates: Series) -> int | None:
    """Return the step at which a decaying rate climbs again. Several restarts are taken to be planned."""
    if facts.schedule is None or facts.schedule.shape != "cyclic":
        return None
    scheduler = str(facts.run.setup.hyperparameters.get("lr_scheduler_type"))
    if "restart" in scheduler:
        return None

    # Without the rows that repeat a rate, each move is a rise or a fall.
    distinct = rates.where(np.diff(rates.values, prepend=np.nan) != 0)
    is_rise = np.diff(distinct.values) > 0
    # A fall from row i and then a rise end in row i + 2.
    restart_rows = np.flatnonzero(~is_rise[:-1] & is_rise[1:]) + 2
    if len(restart_rows) != 1:
        return None
    return int(distinct.steps[restart_rows[0]])
