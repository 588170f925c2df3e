"""Checks for a loss that rises and stays up, whether by a jump or gradually."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.config.schema import Thresholds
from reportgen.findings.check import JUDGED_BY_LOSS, Check, Finding, Need, Outcome
from reportgen.findings.remedies import suggest_checkpoint_before
from reportgen.findings.signals.chance import find_chance_level_loss
from reportgen.findings.signals.course import Course, course_of
from reportgen.findings.signals.curves import (
    decline_from_best,
    negligible_rise,
    running_means,
    trend,
)
from reportgen.findings.signals.excursions import MIN_ROWS
from reportgen.findings.signals.loss_jumps import LASTING_ROWS, find_unexplained_jumps, is_lasting
from reportgen.findings.signals.resumes import advice_at_resume, resume_before
from reportgen.findings.signals.shortfall import shortfall_of
from reportgen.run import Run, Series
from reportgen.wording import about, sentences

_EVALUATION_SHARE_OF_RISE = 1 / 3  # An evaluation has no batch noise, so a smaller rise in it confirms a divergence.


class _LastingRise(NamedTuple):
    step: int
    before: float
    """The level that the loss rose from."""


@Check(
    "divergence",
    "A loss that diverges",
    kinds=JUDGED_BY_LOSS,
    needs=(Need("training-loss", min_rows=1),),
    explained_by=("non-finite",),
    question="stable",
)
def _divergence(facts: Facts, settings: Thresholds, training_loss: Metric) -> Outcome:
    loss = training_loss.finite
    if len(loss) < MIN_ROWS:
        return _find_diverged_eval_loss(facts, loss, settings) or "too-short"
    rise = _find_lasting_jump(facts, loss, settings) or _find_gradual_rise(facts, loss, settings)
    if rise is None:
        return _find_diverged_eval_loss(facts, loss, settings) or "passed"

    # The evaluations since the rise can confirm it or contradict it.
    later_evaluations = _evaluated_since(facts, rise.step)
    min_share = _EVALUATION_SHARE_OF_RISE * settings["rise"]
    worsened = _first_worsened(later_evaluations, rise.step, min_share)
    if worsened:
        return _rise_finding(facts, training_loss, rise, course_of(worsened, facts))
    if any(_can_contradict_rise(metric, rise.step) for metric in later_evaluations):
        return "passed"
    return _rise_finding(facts, training_loss, rise, worsened_evaluation=None)


def _find_lasting_jump(facts: Facts, loss: Series, settings: Thresholds) -> _LastingRise | None:
    for jump in find_unexplained_jumps(facts, loss, settings):
        if is_lasting(jump):
            return _LastingRise(jump.start, jump.before)
    return None


def _find_gradual_rise(facts: Facts, loss: Series, settings: Thresholds) -> _LastingRise | None:
    """Find a rise that is too slow to be a jump."""
    change = decline_from_best(loss, 1, settings["noise_multiple"])
    if change is None:
        return None
    min_rise = max(settings["rise"] * abs(change.before), negligible_rise(facts))
    # The median passes over a late spike, which lifts the mean.
    last_rows = max(change.rows_after, LASTING_ROWS)
    final_median = float(np.median(loss.values[-last_rows:]))
    if min(change.after, final_median) - change.before <= min_rise:
        return None

    # The rise starts at the first high row from the middle of the last stretch that was still low.
    halfway = change.before + min_rise / 2
    is_low = running_means(loss.values, change.rows_before) < halfway
    last_low_start = int(np.flatnonzero(is_low).max(initial=0))
    middle = last_low_start + change.rows_before // 2
    first_high_row = middle + np.argmax(loss.values[middle:] > halfway)
    return _LastingRise(int(loss.steps[first_high_row]), change.before)


def _find_diverged_eval_loss(facts: Facts, loss: Series, settings: Thresholds) -> Finding | None:
    """Find an eval loss that ends far above its start while the training loss does not fall.

    This shows a divergence when the training loss is too sparse or too noisy to show it.
    """
    if len(facts.eval_losses) != 1 or len(loss) < 2:
        return None
    eval_loss = facts.eval_losses[0]
    series = eval_loss.finite
    if len(series) < LASTING_ROWS:
        return None

    main = facts.result.main
    if main and main.metric.measure:  # A headline such as an accuracy decides, so it has to be worse too.
        shortfall = shortfall_of(facts)
        if shortfall is None or not shortfall.matters:
            return None

    first = series.values[0]
    highest_good = first + max(settings["rise"] * abs(first), negligible_rise(facts))
    if series.values[-1] <= highest_good:
        return None
    if decline_from_best(series, 1, settings["noise_multiple"]) is None:
        return None
    if trend(loss, 1).gain > 0:
        return None
    last_good_row = np.flatnonzero(series.values <= highest_good)[-1]
    step = int(series.steps[last_good_row + 1])
    evidence = f"{course_of(eval_loss, facts)}. Training loss did not fall."
    finding = _divergence_finding(facts, series, step, evidence)
    resume = resume_before(facts, series, step)
    if resume:
        return replace(finding, advice=advice_at_resume(resume), remedies=())
    return finding


def _evaluated_since(facts: Facts, step: int) -> list[Metric]:
    """Return the eval losses, or else the headline, as far as they have several values and reach this step."""
    metrics = []
    for metric in facts.eval_losses or facts.main:
        if len(metric.finite) > 1 and metric.finite.steps[-1] >= step:
            metrics.append(metric)
    return metrics


def _first_worsened(metrics: list[Metric], step: int, min_share: float) -> Metric | None:
    """Return the first metric that ends worse than its best before a step, or its best of all if it began later."""
    for metric in metrics:
        series = metric.finite
        earlier = series.where(series.steps < step)
        if not earlier:
            earlier = series
        best_cost = (metric.sign * earlier.values).min()
        last_cost = metric.sign * series.values[-1]
        if last_cost - best_cost > min_share * abs(best_cost):
            return metric
    return None


def _can_contradict_rise(metric: Metric, step: int) -> bool:
    """Evaluations that all came after a rise cannot speak against it, unless they improve."""
    if metric.finite.steps[0] < step:
        return True
    return trend(metric.finite, metric.sign).is_clear_gain


def _rise_finding(
    facts: Facts,
    training_loss: Metric,
    rise: _LastingRise,
    worsened_evaluation: Course | None,
) -> Finding:
    """Report an error if an evaluation or a loss at chance level confirms the rise, and otherwise a warning."""
    run = facts.run
    loss = training_loss.finite
    course = course_of(training_loss, facts)
    description = f"{training_loss.label} was {about(rise.before)} before the rise, and {course.quote_end()}."

    confirmations = []
    if worsened_evaluation:
        confirmations.append(f"{worsened_evaluation}.")
    guessing = find_chance_level_loss(facts)
    if guessing:
        confirmations.append(guessing.evidence)

    evidence = sentences(description, *confirmations)
    finding = _divergence_finding(facts, loss, rise.step, evidence)
    if not confirmations:
        finding = replace(
            finding, title=f"Training loss rose near {run.at(rise.step)} and stayed high", mark="rose here"
        )
    resume = resume_before(facts, loss, rise.step)
    if resume:
        finding = replace(
            finding,
            title=f"Training loss rose after the resume from {resume.place}",
            mark="rose at the resume",
            way_back=f"Use the checkpoint from {resume.place}.",
            advice=advice_at_resume(resume),
            remedies=(),
        )
    elif save_step := _save_just_before(run, loss, rise.step):  # A state does not mark a resume.
        finding = replace(
            finding,
            advice=f"If the run was resumed from {run.at(save_step)}, check that the weights were loaded.",
        )
    if confirmations:
        return finding
    # Harder data looks the same, but does not undo all that was learned.
    starting_level = float(np.median(loss.values[:LASTING_ROWS]))
    is_learning_undone = course.end.value > starting_level or not course.change.is_clear_gain
    return replace(finding, severity="warning", spoils="later" if is_learning_undone else "perhaps-later")


def _divergence_finding(facts: Facts, series: Series, step: int, evidence: str) -> Finding:
    return Finding(
        severity="error",
        title=f"Training diverged near {facts.run.at(step)}",
        mark="diverged",
        evidence=evidence,
        way_back=suggest_checkpoint_before(facts, step, last_good_step=step - 1),
        remedies=("lower-learning-rate",),
        series=series.name,
        steps=(step,),
        spoils="later",
    )


def _save_just_before(run: Run, loss: Series, step: int) -> int | None:
    """Return the step of the last save before this step, unless another row of the loss lies between the two."""
    save_steps = run.header.save_steps
    # The state has a save_steps even when nothing is saved by it.
    strategy = run.setup.hyperparameters.get("save_strategy", "steps")
    if not save_steps or strategy != "steps" or run.unit != "step":
        return None
    last_save = (step - 1) // save_steps * save_steps
    previous_row_step = loss.steps[loss.steps < step].max(initial=1)
    if last_save >= previous_row_step:
        return last_save
    return None
