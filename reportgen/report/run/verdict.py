"""Writes the sentences that open every format: how the run ended, what it scored, and what matters most."""

import math

from reportgen.analysis.facts import Facts
from reportgen.analysis.result.result import Score
from reportgen.analysis.unit_words import in_unit
from reportgen.findings.diagnosis import Diagnosis
from reportgen.run import Run
from reportgen.wording import count, rough, whole

STATUS_WORDS = {
    "finished": "Finished",
    "early-stopped": "Stopped early",
    "incomplete": "Incomplete",
    "crashed": "Crashed",
    "unknown": "Status unknown",
}


def verdict(facts: Facts, diagnosis: Diagnosis) -> str:
    """Return the verdict on a run."""
    return in_unit(f"{_ending(facts.run)}{_result(facts)}. {_judgement(facts, diagnosis)}.", facts.run.unit)


def weights_name(facts: Facts) -> str:
    """Return what to call the weights, such as `saved weights`. Only a checkpoint on disk is called saved."""
    weights = facts.result.weights
    if weights.assumed:
        return "weights presumably kept"
    if not weights.saved:
        return "unsaved weights"
    if weights.choice == "best" or facts.run.outran_its_saves:
        return "saved weights"
    if facts.run.has_ended:
        return "final weights"
    return "latest weights"


def _ending(run: Run) -> str:
    if run.damage and run.damage.reached is not None and not run.has_ended:
        return f"The log is cut off after step {whole(run.damage.reached)}"
    if run.status == "finished" or run.global_step is None:
        return STATUS_WORDS[run.status]
    reached = f"step {whole(run.global_step)}"
    if run.max_steps:
        reached += f" of {whole(run.max_steps)}"
    if run.status == "unknown":
        return f"The log ends at {reached}"
    return f"{STATUS_WORDS[run.status]} at {reached}"


def _result(facts: Facts) -> str:
    result, main = facts.result, facts.result.main
    if not result.weights.known:
        return ", but the published weights may be newer than this log, which has no score for them"
    if main is None:
        return ", with no finite loss or score at any step"
    if result.basis == "training" and facts.main and facts.run.last_save is not None:
        later = _better(facts, Score(facts.main[0], math.nan), "and")
        return f": the last checkpoint (step {whole(facts.run.last_save)}) was not evaluated{later}"
    if result.basis == "training":
        return _without_evaluation(facts, main)
    if not result.weights.saved:
        scored = f"step {whole(result.scored_at or 0)} scored {main.metric.phrase} {main.metric.show(main.value)}"
        return f": {scored}, but no checkpoint was found, so that belongs to no saved weights"
    weights = f"the {weights_name(facts)}"
    if result.weights.step:
        weights += f" (step {whole(result.weights.step)})"
    score = f"{main.metric.phrase} {main.metric.show(main.value)}"
    if result.recent:
        score = f"{main.metric.phrase} {rough(result.recent.mean)} (the mean of {count(result.recent.rows, 'row')})"
    if not math.isfinite(main.value):
        return f": {weights} have no usable {main.metric.phrase}{_better(facts, main, 'but')}"
    if result.basis == "earlier-evaluation":
        earlier = f"step {whole(result.scored_at or 0)} scored {score}"
        return f": {weights} were not evaluated; {earlier}{_better(facts, main, 'and')}"
    return f": {weights} score {score}{_better(facts, main, 'but')}"


def _without_evaluation(facts: Facts, main: Score) -> str:
    lacking = "no usable held-out score" if facts.evaluations else "no evaluation"
    metric, recent = main.metric, facts.result.recent
    if recent:
        return (
            f", with {lacking}: {metric.phrase} averages {rough(recent.mean)} over its last {count(recent.rows, 'row')}"
        )
    return (
        f", with {lacking}: {metric.phrase} is {metric.show(main.value)} at step {whole(facts.result.scored_at or 0)}"
    )


def _better(facts: Facts, main: Score, conjunction: str) -> str:
    best, last_save = facts.result.better_than(main), facts.run.last_save
    has_unsaved_scores = last_save is not None and main.metric.series.steps[-1] > last_save
    if best is None:
        if not has_unsaved_scores:
            return ""
        return "; later scores belong to no saved weights"
    text = f", {conjunction} step {whole(best.step)} reached {main.metric.show(best.value)}"
    if last_save is not None and best.step > last_save:
        text += ", past the last checkpoint and so with no saved weights"
    return text


def _judgement(facts: Facts, diagnosis: Diagnosis) -> str:
    assessment, main = diagnosis.assessment, facts.result.main
    if assessment.harm:
        return assessment.harm.title
    if assessment.doubt and assessment.overall == "unclear":
        return assessment.doubt
    opening = "The log does not show whether it learned"
    if assessment.overall == "faulty":
        opening = "An error ended it"
    elif assessment.overall == "sound":
        opening = "It looks sound so far" if facts.run.status == "incomplete" else "It looks sound"
    elif assessment.answers["learned"].answer == "yes" and main:
        opening = f"It is learning, but {main.metric.phrase} is still near its worst"
    fault = next((finding for finding in diagnosis.findings if finding.is_fault), None)
    if fault is None:
        return opening
    is_past_its_start = fault.step is not None and (facts.result.weights.step or 0) > fault.step
    if fault.spoils_later_weights and is_past_its_start:
        return f"{opening}. {fault.title}, but only slightly in these weights"
    return f"{opening}. {fault.title}, which does not affect these weights"
