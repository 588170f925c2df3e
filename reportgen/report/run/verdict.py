"""Writes the sentences that open every format: how the run ended, what it scored, and what matters most."""

import math

from reportgen.analysis.facts import Facts
from reportgen.analysis.result.result import Score
from reportgen.analysis.smoothing import end_means
from reportgen.findings.diagnosis import Diagnosis
from reportgen.findings.finding import Finding
from reportgen.run import Run
from reportgen.wording import about, count, listing, uncapitalised, whole

STATUS_WORDS = {
    "finished": "Finished",
    "early-stopped": "Stopped early",
    "incomplete": "Incomplete",
    "crashed": "Crashed",
    "unknown": "Status unknown",
}


def verdict(facts: Facts, diagnosis: Diagnosis) -> str:
    """Return the verdict on a run."""
    return f"{_ending(facts.run)}{_result(facts)}. {_judgement(facts, diagnosis)}."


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


def reward_trend(facts: Facts) -> str:
    """One batch's reward is mostly noise, so it needs its neighbours. Empty if it has none."""
    if facts.metrics.reward is None or len(rewards := facts.metrics.reward.finite) <= 1:
        return ""
    start, end, size = end_means(rewards.values)
    return f"from {about(start)} to {about(end)} in means of {count(size, 'row')}"


def _ending(run: Run) -> str:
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
    if not math.isfinite(main.value):
        return f": {weights} have no usable {main.metric.phrase}{_better(facts, main, 'but')}"
    if result.basis == "earlier-evaluation":
        earlier = f"step {whole(result.scored_at or 0)} scored {score}"
        return f": {weights} were not evaluated; {earlier}{_better(facts, main, 'and')}"
    return f": {weights} score {score}{_better(facts, main, 'but')}"


def _without_evaluation(facts: Facts, main: Score) -> str:
    lacking = "no usable held-out score" if facts.evaluations else "no evaluation"
    value = f"{main.metric.phrase} is {main.metric.show(main.value)} at step {whole(facts.result.scored_at or 0)}"
    if main.metric.role == "reward" and (trend := reward_trend(facts)):
        value += f", and went {trend}"
    return f", with {lacking}: {value}"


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
    fault = next((finding for finding in diagnosis.findings if finding.is_fault), None)
    missed = diagnosis.main_checks_missed
    if fault and diagnosis.check_of(fault).spares_model and not missed:
        return f"Training looks sound, but {uncapitalised(fault.title)}"
    if fault:
        return fault.title + _sparing(fault, facts)
    if not missed:
        return "No problem found in the log"
    if switched_off := [uncapitalised(check.title) for check, ending in missed.items() if ending == "switched-off"]:
        return f"It was not checked for {listing(switched_off)}, which the config switches off"
    if facts.run.series and facts.metrics.loss is None and facts.kind != "reinforcement":
        return "With no training loss, the log is too short to judge"
    return "The log is too short to judge"


def _sparing(fault: Finding, facts: Facts) -> str:
    """Where the best checkpoint was kept, a later fault is no reason to distrust it."""
    weights = facts.result.weights
    if not fault.spoils_later_weights or weights.choice != "best" or weights.step is None or fault.step is None:
        return ""
    # An error marks the first bad step, and a warning the last good one.
    last_good = fault.step - 1 if fault.severity == "error" else fault.step
    if weights.step <= last_good:
        return ", which does not affect these weights"
    return ""
