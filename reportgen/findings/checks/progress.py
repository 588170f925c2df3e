"""Checks whether a run learned anything, ends better than guessing, stalled, or was still improving."""

import math
from dataclasses import replace

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.config.schema import Thresholds, TrainingKind
from reportgen.findings.check import ANY_FAULT, BREAKDOWNS, JUDGED_BY_LOSS, Check, Finding, Outcome, Spoils
from reportgen.findings.remedies import used_fp16
from reportgen.findings.signals.chance import (
    can_show_guessing,
    find_chance_level_loss,
    find_guessing,
    is_near_its_worst,
)
from reportgen.findings.signals.course import MIN_EVALUATIONS, Course, course_of, has_barely_begun, progress_courses
from reportgen.findings.signals.curves import constant_tail, final_level, negligible_rise, noise_against, overall_change
from reportgen.run import Series
from reportgen.wording import count, percent, sentences, whole

# For no-progress.
_MIN_ZERO_ROWS = 5  # A warm-up, or a few steps that fp16 skipped, can explain fewer.
_WORSE_THAN_UNTRAINED_SHARE = 0.03  # Of the score at step 0.
# Healthy runs on a hard task have tied rewards in half of their groups, and still learn from the rest.
_MOSTLY_TIED_SHARE = 0.8
_EARLY_SHARE_OF_RUN = 0.1  # Of the planned steps. A first evaluation that comes later may come after all the learning.
_EARLY_FALL_SHARE = 0.03  # Of the training loss. A flat eval loss that begins after such a fall proves nothing.
_NO_LEARNING_ADVICE: dict[TrainingKind, str] = {
    "supervised": "Check the learning rate and the labels, and that some parameters are trainable.",
    "preference": "Check that the chosen and rejected answers differ, and that some parameters are trainable.",
    "reinforcement": "Check the learning rate, and compare some completions with their rewards.",
}

# For at-chance.
_BETTER_THAN_CHANCE_SHARE = 0.1  # Of the last score. The luckiest of several guessing checkpoints leads by less.

# For stall.
# Of the peak rate. Under bf16, updates at the tail of a decay are too small to change a weight.
_EFFECTIVE_RATE_SHARE = 0.1
_ROUNDED_DECIMALS = 4
_MIN_REPEATS_IF_ROUNDED = 4  # Rounded values repeat by chance.
_MIN_REPEATS_IF_EXACT = 2  # At full precision, two equal values are proof.
_CONVERGED_LOSS_SHARE = 0.1  # Of a negligible rise. At such a loss, gradients underflow to 0 in a healthy run.

# For still-improving.
_LATE_SHARE = 1 / 5  # Of the evaluations: the gain has to come from these.


@Check(
    "no-progress",
    "No learning",
    explained_by=(*BREAKDOWNS, "loss-scale", "schedule", "cut-off"),
    question="learned",
)
def _no_progress(facts: Facts, settings: Thresholds) -> Outcome:
    finding = _find_worse_than_untrained(facts)
    if finding:
        return finding

    min_gain = settings["gain"]
    courses = progress_courses(facts)
    if find_chance_level_loss(facts):  # An accuracy is then chance, however it moves.
        courses = [course for course in courses if course.metric.is_loss]
    if any(course.has_gained(min_gain) for course in courses):
        return "passed"
    for course in courses:
        # `has_gained` leaves out the first row, and all of the learning may lie in the fall from it.
        if course.fell_from_first_row and overall_change(course.series, 1).is_clear_gain:
            return "inconclusive"

    finding = _find_no_updates(facts)
    if finding:
        if facts.kind == "reinforcement":
            finding = replace(finding, title="Most prompts gave no learning signal", mark="tied rewards")
            if courses and courses[0].ends_above_its_start:  # The task may have been solved early.
                finding = replace(finding, spoils="perhaps-later")
        if courses and courses[0].metric.name != finding.series:
            return replace(finding, evidence=f"{finding.evidence} {courses[0]}.")
        return finding

    if facts.metrics.progress is None and not facts.scores:
        return "not-logged"
    if has_barely_begun(facts) or not any(course.is_long_enough for course in courses):
        return "too-short"
    flat = [course for course in courses if _proves_no_learning(course, facts, min_gain)]
    if not flat or _learned_before_getting_worse(facts, min_gain):
        return "inconclusive"
    quoted = [course for course in courses if course in flat or not course.metric.eval_set]
    return _no_learning_finding(facts, quoted)


def _find_worse_than_untrained(facts: Facts) -> Finding | None:
    """Return a finding if the headline of the kept weights is worse than at step 0."""
    if not facts.support.main_before or not facts.main[0].direction:
        return None
    courses = [course_of(metric, facts, until=facts.result.weights.step) for metric in facts.main]
    for course in courses:  # A gain on another eval set shows that the model has learned something.
        if len(course.series) < 2 or not course.has_worsened(_WORSE_THAN_UNTRAINED_SHARE):
            return None
    headline = courses[0]
    return Finding(
        severity="warning",
        title=f"{headline.metric.label} is worse than before training",
        mark="better before training",
        evidence=f"{headline}.",
        advice="Check the learning rate, and that the training and validation sets are labelled in the same way.",
        series=headline.metric.name,
        steps=(0,),
    )


def _proves_no_learning(course: Course, facts: Facts, min_gain: float) -> bool:
    """Return whether a series is flat, and cannot have missed the learning.

    Of the evaluations, only a loss counts. It has to begin before the learning could have happened.
    """
    if not course.is_flat(min_gain):
        return False
    metric = course.metric
    if not metric.eval_set:
        return True
    if not metric.is_loss:
        return False
    first_step = metric.finite.steps[0]
    if first_step == 0:
        return True
    training_loss = facts.metrics.loss
    if training_loss is None or len(training_loss.finite) < MIN_EVALUATIONS:
        return bool(first_step <= _EARLY_SHARE_OF_RUN * (facts.run.max_steps or 0))
    return overall_change(training_loss.finite, 1).share <= _EARLY_FALL_SHARE


def _learned_before_getting_worse(facts: Facts, min_gain: float) -> bool:
    """Return whether a loss shows learning up to the best evaluation. Other checks report what came after it."""
    best_steps = [metric.best.step for metric in facts.eval_losses if metric.best]
    if not best_steps:
        return False
    for course in progress_courses(facts, until=best_steps[0]):
        if course.metric.is_loss and course.shows_learning(min_gain):
            return True
    return False


def _no_learning_finding(facts: Facts, courses: list[Course]) -> Finding:
    """Quote the courses from last to first, so that a series of training comes before the evaluations."""
    evidence = [f"{course}." for course in reversed(courses)]
    guessing = find_chance_level_loss(facts)
    if guessing:
        evidence.append(guessing.evidence)
    metric = courses[-1].metric
    return Finding(
        severity="warning",
        title="The model learned little or nothing",
        mark="no gain",
        evidence=sentences(*evidence),
        advice=_NO_LEARNING_ADVICE[facts.kind],
        series=metric.name,
        steps=(int(metric.finite.steps[0]),),
    )


def _find_no_updates(facts: Facts) -> Finding | None:
    """Return a finding if some series shows that the weights had no reason to change, however short the log is."""
    is_reinforcement = facts.kind == "reinforcement"
    loss = facts.metrics.loss
    if not is_reinforcement and loss and not loss.series.values.any():
        advice = "Decode one batch to see whether all labels are masked or truncated. A loss of 0 can also hide NaN."
        return _zero_series_finding(loss, advice)

    learning_rate = facts.metrics.learning_rate
    if learning_rate and _is_zero(learning_rate, share_of_rows=1):
        advice = "Check the learning rate schedule."
        if used_fp16(facts) is not False:
            advice += " With fp16, an overflow at every step also keeps the learning rate at 0."
        return _zero_series_finding(learning_rate, advice)

    if is_reinforcement:
        return _find_tied_rewards(facts)

    grad_norm = facts.metrics.grad_norm
    if grad_norm and _is_zero(grad_norm, share_of_rows=1):
        advice = "Check that some parameters are trainable. An adapter may be frozen."
        return _zero_series_finding(grad_norm, advice)
    return None


def _find_tied_rewards(facts: Facts) -> Finding | None:
    """Return a finding if the completions of most prompts got equal rewards, from which a policy cannot learn."""
    advice = "Read some completions. The task may be too hard or too easy, or the reward function too coarse."
    for metric in (facts.metrics.grad_norm, facts.metrics.about("reward-spread")):
        if metric and _is_zero(metric, share_of_rows=_MOSTLY_TIED_SHARE):
            return _zero_series_finding(metric, advice)

    tied = facts.metrics.about("share-without-spread")
    if tied is None or len(tied.finite) < _MIN_ZERO_ROWS:
        return None
    share = tied.finite.values.mean()
    if share >= _MOSTLY_TIED_SHARE:
        evidence = f"For {percent(share)} of the prompts, all completions got the same reward."
        return _no_updates_finding(tied, evidence, advice)
    return None


def _is_zero(metric: Metric, share_of_rows: float) -> bool:
    if len(metric.series) < _MIN_ZERO_ROWS:
        return False
    zero_share = (metric.series.values == 0).mean()
    return bool(zero_share >= share_of_rows)


def _zero_series_finding(metric: Metric, advice: str) -> Finding:
    rows = len(metric.series)
    zero_rows = int((metric.series.values == 0).sum())
    if rows == 1:
        where = "the only logged row"
    elif zero_rows == rows:
        where = f"all {count(rows, 'logged row')}"
    else:
        where = f"{whole(zero_rows)} of {count(rows, 'logged row')}"
    return _no_updates_finding(metric, f"{metric.label} is 0 in {where}.", advice)


def _no_updates_finding(metric: Metric, evidence: str, advice: str) -> Finding:
    return Finding(
        severity="warning",
        title="The model got few or no updates",
        mark="no updates",
        evidence=evidence,
        advice=advice,
        series=metric.name,
        steps=(int(metric.series.steps[0]),),
    )


@Check(
    "at-chance",
    "Scores at chance",
    kinds=JUDGED_BY_LOSS,
    explained_by=(*BREAKDOWNS, "no-progress"),
    question="learned",
)
def _at_chance(facts: Facts, _: Thresholds) -> Outcome:
    if not facts.scores and facts.metrics.loss is None:
        return "not-logged"
    if has_barely_begun(facts):
        return "too-short"
    guessing = find_guessing(facts)
    if guessing is None:
        return "passed" if can_show_guessing(facts) else "inconclusive"

    steps = guessing.metric.finite.steps
    spoils: Spoils = "all"
    marked_step = int(steps[-1])
    if not guessing.is_proof:
        spoils = "perhaps-later"
        marked_step = int(steps[len(steps) // 3])
    elif _were_kept_before_collapse(facts):
        spoils = "later"
    return Finding(
        severity="warning",
        title=guessing.title,
        mark=guessing.mark,
        evidence=guessing.evidence,
        advice=guessing.advice,
        series=guessing.metric.name,
        steps=(marked_step,),
        spoils=spoils,
    )


def _were_kept_before_collapse(facts: Facts) -> bool:
    """Return whether the kept weights score clearly better than the last ones, which are at chance."""
    main = facts.result.main
    if main is None or not main.metric.eval_set or main.metric.last is None:
        return False
    if is_near_its_worst(main.metric, main.value, facts):
        return False
    last = main.metric.last.value
    return main.metric.sign * (last - main.value) > _BETTER_THAN_CHANCE_SHARE * abs(last)


@Check(
    "stall",
    "Weights that stop changing",
    kinds=JUDGED_BY_LOSS,
    explained_by=(*BREAKDOWNS, "loss-scale", "no-progress", "at-chance", "schedule"),
    question="stable",
)
def _stall(facts: Facts, settings: Thresholds) -> Outcome:
    """Find an eval loss that repeats exactly, or a gradient norm that falls to 0, until the end of the log."""
    metrics = list(facts.eval_losses)
    if facts.metrics.grad_norm:
        metrics.append(facts.metrics.grad_norm)
    if not metrics:
        return "not-logged"
    metrics = [metric for metric in metrics if len(metric.finite) >= _MIN_REPEATS_IF_EXACT]
    if not metrics:
        return "too-short"
    for metric in metrics:
        tail = constant_tail(metric.finite)
        if _is_stuck(metric, tail) and _is_serious_stall(facts, tail, settings["share"]):
            return _stall_finding(facts, metric, tail)
    return "passed"


def _is_stuck(metric: Metric, tail: Series) -> bool:
    """Return whether the equal values at the end of a series show that the weights no longer change."""
    value = float(tail.values[0])
    if metric.role == "gradient-norm":
        is_constant = len(tail) == len(metric.finite)  # Some loggers give 0 throughout.
        return value == 0 and len(tail) > 1 and not is_constant
    if round(value, _ROUNDED_DECIMALS) == value:
        return len(tail) >= _MIN_REPEATS_IF_ROUNDED
    return len(tail) >= _MIN_REPEATS_IF_EXACT


def _is_serious_stall(facts: Facts, tail: Series, min_share: float) -> bool:
    """Return whether a stall is long, at a rate that should move the weights, and with something left to learn."""
    onset = tail.steps[0]
    last_step = tail.steps[-1]
    if last_step - onset < min_share * last_step:
        return False

    learning_rate = facts.metrics.learning_rate
    if learning_rate and learning_rate.finite:
        rates = learning_rate.finite
        rate_at_onset = np.interp(onset, rates.steps, rates.values)
        if rate_at_onset <= _EFFECTIVE_RATE_SHARE * rates.values.max():
            return False

    loss = facts.metrics.loss
    if loss and loss.finite:
        return final_level(loss.finite) > negligible_rise(facts) * _CONVERGED_LOSS_SHARE
    return bool(tail.values[0] != 0)


def _stall_finding(facts: Facts, metric: Metric, tail: Series) -> Finding:
    onset, value = tail.point(0)
    advice = "Check that no parameters were frozen, and that the evaluated model is the one being trained."
    if used_fp16(facts):
        advice += " An fp16 overflow can also skip updates."
    last_step = tail.point(-1).step
    return Finding(
        severity="warning",
        title=f"The model appears to have stopped changing by {facts.run.at(onset)}",
        mark="stops changing",
        evidence=f"{metric.label} is exactly {metric.show(value)} from {facts.run.at(onset)} to {whole(last_step)}.",
        advice=advice,
        series=metric.name,
        steps=(onset,),
        spoils="later",
    )


@Check("still-improving", "Room for more training", explained_by=ANY_FAULT, incidental=True)
def _still_improving(facts: Facts, settings: Thresholds) -> Outcome:
    run = facts.run
    kept_step = facts.result.weights.step or math.inf
    has_kept_earlier_weights = any(metric.last and metric.last.step > kept_step for metric in facts.main)
    was_stopped_for_lack_of_gain = run.status == "early-stopped" and run.header.patience is not None
    if not run.has_ended or was_stopped_for_lack_of_gain or has_kept_earlier_weights:
        return "not-applicable"
    candidates = dict.fromkeys([*facts.main, *facts.eval_losses])  # The headline may be an eval loss.
    metrics = [metric for metric in candidates if metric.direction]
    if not metrics:
        return "not-logged"
    metrics = [metric for metric in metrics if len(metric.finite) >= MIN_EVALUATIONS]
    if not metrics:
        return "too-short"
    if any(_ends_perfect(metric) for metric in facts.main):
        return "passed"

    overall: Outcome = "passed"
    for metric in metrics:
        outcome = _check_late_gain(facts, metric, settings["gain"])
        if isinstance(outcome, Finding):
            return outcome
        if outcome == "inconclusive":
            overall = outcome
    return overall


def _ends_perfect(metric: Metric) -> bool:
    if not metric.measure or metric.last is None:
        return False
    if metric.direction == "max":
        return metric.last.value == metric.whole
    return metric.last.value == 0


def _check_late_gain(facts: Facts, metric: Metric, min_gain: float) -> Outcome:
    """Return a finding if the last evaluation clearly beats all that came before the late ones."""
    costs = metric.sign * metric.finite.values
    late_rows = max(1, int(len(costs) * _LATE_SHARE))
    early_costs = costs[:-late_rows]
    gain = early_costs.min() - costs[-1]
    if gain <= min_gain * abs(early_costs[-1]):
        return "passed"
    noise = noise_against(costs[len(costs) // 2 :], -1)
    if gain <= noise or not course_of(metric, facts).change.is_clear_gain:
        return "inconclusive"

    earlier = metric.finite.point(len(early_costs) - 1)
    last = metric.finite.point(-1)
    return Finding(
        severity="info",
        title=f"{metric.label} was still improving at the last evaluation",
        mark="still improving",
        evidence=(
            f"{metric.label} was {metric.show(earlier.value)} at {facts.run.at(earlier.step)} "
            f"and {metric.show(last.value)} at {facts.run.at(last.step)}."
        ),
        advice="Longer training may help.",
        series=metric.name,
        steps=(last.step,),
    )
