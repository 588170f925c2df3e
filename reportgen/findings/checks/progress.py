"""Checks whether a run learned anything, ends better than guessing, stalled, or was still improving."""

from dataclasses import replace

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.config.schema import Thresholds
from reportgen.findings.check import ANY_FAULT, BREAKDOWNS, JUDGED_BY_LOSS, Check, Finding, Outcome
from reportgen.findings.signals.chance import loss_of_a_guess, signs_of_guessing
from reportgen.findings.signals.course import MIN_EVALUATIONS, Course, course_of, has_barely_begun, progress_of
from reportgen.findings.signals.curves import final_level, negligible_rise, noise_against, overall_change, stuck_stretch
from reportgen.run import Series
from reportgen.wording import count, percent, sentences, whole

_MIN_ZERO_ROWS = 5  # A warm-up, or a few steps that fp16 skipped, can explain fewer.
_WORSE_THAN_UNTRAINED = 0.03
_MOSTLY_TIED = 0.8  # Healthy runs on a hard task have a tie in half of their groups, and still learn from the rest.
_EARLY_IN_THE_RUN = 0.1  # A first evaluation that comes later may come after all the learning.

_LIVE_RATE = 0.1  # Of the peak. Under bf16, updates at the tail of a decay are too small to change a weight.
_ROUNDED_DECIMALS = 4
_REPEATS_IF_ROUNDED = 4  # Such values repeat by chance. Of whole floats, two are proof.
_NOTHING_LEFT = 0.1  # Of a negligible rise. At such a loss, gradients underflow to 0 in a healthy run.

_LATE_SHARE = 1 / 5  # Of the evaluations: the gain has to come from these.


@Check(
    "no-progress", "No learning", explained_by=(*BREAKDOWNS, "loss-scale", "schedule", "cut-off"), question="learned"
)
def _no_progress(facts: Facts, settings: Thresholds) -> Outcome:
    gain, progress = settings["gain"], progress_of(facts)
    until = facts.result.weights.step
    if facts.support.main_before and facts.main[0].direction:
        headline = course_of(facts.main[0], facts, until)
        if len(headline.series) > 1 and headline.has_worsened(_WORSE_THAN_UNTRAINED):
            return _worse_than_untrained(headline)
    if loss_of_a_guess(facts):  # An accuracy is then chance, however it moves.
        progress = [one for one in progress if one.metric.is_loss]
    if any(one.has_gained(gain) for one in progress):
        return "passed"
    if any(one.opens_with_a_gain and overall_change(one.series, 1).is_clear_gain for one in progress):
        return "inconclusive"
    if finding := _no_updates(facts):
        return replace(finding, evidence=sentences(finding.evidence, *(f"{one}." for one in progress[:1])))
    if facts.metrics.progress is None and not facts.scores:
        return "not-logged"
    if has_barely_begun(facts) or not any(one.is_long_enough for one in progress):
        return "too-short"
    flat = [one for one in progress if one.is_flat(gain) and _can_convict(one, facts)]
    if not flat or _was_better_on_the_way(facts, gain):
        return "inconclusive"
    return _little_learned(facts, [one for one in progress if one in flat or not one.metric.eval_set])


def _worse_than_untrained(headline: Course) -> Finding:
    return Finding(
        severity="warning",
        title=f"{headline.metric.label} is worse than before training",
        mark="better before training",
        evidence=f"{headline}.",
        advice="Check the learning rate, and that the training data is labelled as the evaluation's is.",
        series=headline.metric.name,
        steps=(0,),
    )


def _can_convict(progress: Course, facts: Facts) -> bool:
    """A flat evaluation counts only if it began early, or if the training loss is there to show earlier learning."""
    if not progress.metric.eval_set:
        return True
    began_early = progress.metric.finite.steps[0] <= _EARLY_IN_THE_RUN * (facts.run.max_steps or 0)
    training = facts.metrics.loss
    return progress.metric.is_loss and (began_early or (training is not None and len(training.finite) > 2))


def _was_better_on_the_way(facts: Facts, gain: float) -> bool:
    """Then it learned and got worse again, which other checks report."""
    bests = [metric.best.step for metric in facts.eval_losses if metric.best]
    return any(one.matters(gain) for step in bests[:1] for one in progress_of(facts, step) if one.metric.is_loss)


def _little_learned(facts: Facts, progress: list[Course]) -> Finding:
    guess, metric = loss_of_a_guess(facts), progress[-1].metric
    advice = {
        "supervised": "Check the learning rate, the labels and whether any weights are trainable.",
        "preference": "Check that the chosen and rejected answers differ, and that the weights train.",
        "reinforcement": "Check the learning rate, and read some completions to see whether the reward suits them.",
    }
    return Finding(
        severity="warning",
        title="Little or nothing appears to have been learned",
        mark="no gain",
        evidence=sentences(*(f"{one}." for one in reversed(progress)), guess.evidence if guess else ""),
        advice=advice[facts.kind],
        series=metric.name,
        steps=(int(metric.finite.steps[0]),),
    )


def _no_updates(facts: Facts) -> Finding | None:
    """Return a finding if some series shows that the weights had no reason to change, however short the log is."""
    metrics = facts.metrics
    if facts.kind != "reinforcement" and metrics.loss and not metrics.loss.series.values.any():
        advice = "Every label may be masked or truncated away, so decode one batch. A loss of 0 can also hide NaN."
        return _zero_throughout(metrics.loss, advice)
    if _is_zero(metrics.learning_rate, 1) and metrics.learning_rate:
        advice = "Likely causes are steps skipped after fp16 overflow (try bf16), or a schedule that gives 0."
        return _zero_throughout(metrics.learning_rate, advice)
    if facts.kind != "reinforcement":
        if _is_zero(metrics.grad_norm, 1) and metrics.grad_norm:
            advice = "Check that any parameter is trainable. A frozen adapter is a likely cause."
            return _zero_throughout(metrics.grad_norm, advice)
        return None
    advice = "Read some completions. The task may be too hard or too easy, or the reward may not tell them apart."
    for metric in (metrics.grad_norm, metrics.about("reward-spread")):
        if _is_zero(metric, _MOSTLY_TIED) and metric:
            return _zero_throughout(metric, advice)
    tied = metrics.about("share-without-spread")
    if tied and len(tied.finite) >= _MIN_ZERO_ROWS and (share := tied.finite.values.mean()) >= _MOSTLY_TIED:
        return _unchanged(tied, f"For {percent(share)} of the prompts, all completions got the same reward.", advice)
    return None


def _is_zero(metric: Metric | None, share: float) -> bool:
    return bool(metric and len(metric.series) >= _MIN_ZERO_ROWS and (metric.series.values == 0).mean() >= share)


def _zero_throughout(metric: Metric, advice: str) -> Finding:
    zeros, rows = int((metric.series.values == 0).sum()), len(metric.series)
    amount = "all" if zeros == rows else f"{whole(zeros)} of"
    where = "its only row" if rows == 1 else f"{amount} {count(rows, 'row')}"
    return _unchanged(metric, f"{metric.label} is 0 in {where}.", advice)


def _unchanged(metric: Metric, evidence: str, advice: str) -> Finding:
    return Finding(
        severity="warning",
        title="Little or nothing appears to have been trained",
        mark="no updates",
        evidence=evidence,
        advice=advice,
        series=metric.name,
        steps=(int(metric.series.steps[0]),),
    )


@Check(
    "at-chance", "Scores at chance", kinds=JUDGED_BY_LOSS, explained_by=(*BREAKDOWNS, "no-progress"), question="learned"
)
def _at_chance(facts: Facts, _: Thresholds) -> Outcome:
    if not facts.scores and facts.metrics.loss is None:
        return "not-logged"
    if has_barely_begun(facts):
        return "too-short"
    guessing = signs_of_guessing(facts)
    if guessing is None:
        return "passed"
    return Finding(
        severity="warning",
        title="The model appears to end little better than chance",
        mark="at chance",
        evidence=guessing.evidence,
        advice=f"Look at a few predictions. A likely cause is {guessing.cause}.",
        series=guessing.metric.name,
        steps=(int(guessing.metric.finite.steps[-1]),),
    )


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


@Check("still-improving", "Room for more training", explained_by=ANY_FAULT, incidental=True)
def _still_improving(facts: Facts, settings: Thresholds) -> Outcome:
    watched = list(dict.fromkeys(one for one in (*facts.main, *facts.eval_losses) if one.direction))
    if not watched:
        return "not-logged"
    judged = [metric for metric in watched if len(metric.finite) >= MIN_EVALUATIONS]
    if not judged:
        return "too-short"
    if any(_ends_perfect(metric) for metric in facts.main):
        return "passed"
    outcomes = [_late_gain(facts, metric, settings["gain"]) for metric in judged]
    findings = [outcome for outcome in outcomes if isinstance(outcome, Finding)]
    if findings:
        return findings[0]
    return "inconclusive" if "inconclusive" in outcomes else "passed"


def _ends_perfect(metric: Metric) -> bool:
    perfect = metric.whole if metric.direction == "max" else 0
    return bool(metric.measure and metric.last and metric.last.value == perfect)


def _late_gain(facts: Facts, metric: Metric, least_gain: float) -> Outcome:
    costs = metric.sign * metric.finite.values
    before_late = len(costs) - 1 - max(1, int(len(costs) * _LATE_SHARE))
    gain = costs[: before_late + 1].min() - costs[-1]
    if gain <= least_gain * abs(costs[before_late]):
        return "passed"
    if gain <= noise_against(costs[len(costs) // 2 :], -1) or not course_of(metric, facts).change.is_clear_gain:
        return "inconclusive"
    earlier, last = metric.finite.point(before_late), metric.finite.point(-1)
    return Finding(
        severity="info",
        title=f"{metric.label} was still improving at the end",
        mark="still improving",
        evidence=(
            f"It went from {metric.show(earlier.value)} at {facts.run.at(earlier.step)} "
            f"to {metric.show(last.value)} at {facts.run.at(last.step)}."
        ),
        advice="More training may help.",
        series=metric.name,
        steps=(last.step,),
    )
