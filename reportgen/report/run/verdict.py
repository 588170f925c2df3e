"""Writes the sentences that open every format: how the run ended, what it scored, and what matters most."""

import math

from reportgen.analysis.facts import Facts
from reportgen.analysis.result.result import Score
from reportgen.analysis.result.support import are_far_apart
from reportgen.analysis.unit_words import in_unit
from reportgen.findings.diagnosis import Diagnosis
from reportgen.report.run.support import label_of_a_test
from reportgen.run import Run
from reportgen.wording import count, sentences, whole

STATUS_WORDS = {
    "finished": "Finished",
    "early-stopped": "Stopped early",
    "incomplete": "Incomplete",
    "crashed": "Crashed",
    "unknown": "Status unknown",
}


def verdict(facts: Facts, diagnosis: Diagnosis) -> str:
    """Return the verdict on a run."""
    text = sentences(f"{_ending(facts.run)}{_result(facts)}.", _test(facts), f"{_judgement(facts, diagnosis)}.")
    return in_unit(text, facts.run.unit)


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
    weights, main = facts.result.weights, facts.result.main
    named = f"the {weights.words.name}"
    if weights.step:
        named += f" (step {whole(weights.step)})"
    if weights.kind == "unknown":
        return f", but {named} may be from another step or training, so no score is given for them"
    if main is None:
        return ", with no finite loss or score at any step"
    metric, at = main.metric, f"step {whole(main.step or 0)}"
    if not facts.result.scores and facts.main and weights.kind == "checkpoint":
        return f": {named} were not evaluated{_better(facts, Score(facts.main[0], math.nan, None), 'and')}"
    if not metric.is_score:
        stands = f"averages {main} over its last {count(main.rows, 'row')}" if main.rows > 1 else f"is {main} at {at}"
        if facts.result.scores:  # The user has chosen it as the headline.
            return f": {metric.phrase} {stands}"
        lacking = "no usable held-out score" if facts.evaluations else "no evaluation"
        return f", with {lacking}: {metric.phrase} {stands}"
    if weights.kind == "unsaved":
        return f": {at} scored {metric.phrase} {main}, but no checkpoint was found, so that belongs to no saved weights"
    if not math.isfinite(main.value):
        return f": {named} have no usable {metric.phrase}{_better(facts, main, 'but')}"
    if main.step != weights.step:
        lacking = "have only a test score" if facts.support.test else "were not evaluated"
        return f": {named} {lacking}; {at} scored {metric.phrase} {main}{_better(facts, main, 'and')}"
    return f": {named} score {metric.phrase} {main}{_better(facts, main, 'but')}"


def _better(facts: Facts, main: Score, conjunction: str) -> str:
    best, weights = main.better, facts.result.weights
    saved_until = (weights.step or 0) if weights.kind == "checkpoint" else math.inf
    if best is None:
        return "; later scores belong to no saved weights" if main.metric.series.steps[-1] > saved_until else ""
    text = f", {conjunction} step {whole(best.step)} reached {main.metric.show(best.value)}"
    if best.step > saved_until:
        text += ", past the last checkpoint and so with no saved weights"
    return text


def _test(facts: Facts) -> str:
    main, test = facts.result.main, facts.support.main_test
    if main is None or test is None:
        return ""
    if test.metric.bare_name == main.metric.bare_name and are_far_apart(main, test):
        return f"{label_of_a_test(test)} is {test}, so validation and test are far apart."
    return f"{label_of_a_test(test)} is {test}."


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
