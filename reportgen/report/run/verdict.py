"""Writes the sentences that open every format: how the run ended, what it scored, and what matters most."""

import math

from reportgen.analysis.facts import Facts
from reportgen.analysis.result.score import Score
from reportgen.analysis.result.support import are_far_apart
from reportgen.findings.diagnosis import Diagnosis
from reportgen.findings.signals.chance import cer_of_unspaced_text
from reportgen.report.run.support import label_of_a_test
from reportgen.run import Run
from reportgen.wording import count, in_percent, sentences, uncapitalised

STATUS_WORDS = {
    "finished": "Finished",
    "early-stopped": "Stopped early",
    "incomplete": "Incomplete",
    "crashed": "Crashed",
    "unknown": "Status unknown",
}


def verdict(facts: Facts, diagnosis: Diagnosis) -> str:
    """Return the verdict on a run."""
    main = facts.result.main
    cer = cer_of_unspaced_text(facts) if main and main.metric.family == "wer" else None
    on_the_script = "" if cer is None else f"CER is {in_percent(100 * cer)}, and WER seems not to suit this script."
    return sentences(
        f"{ending_in_words(facts.run)}{_result(facts)}.",
        on_the_script,
        _test(facts),
        f"{judgement(diagnosis, facts.run)}.",
    )


def ending_in_words(run: Run) -> str:
    """Say how far a run got, without a full stop."""
    if run.damage and run.damage.reached is not None and not run.has_ended:
        return f"The log is cut off after {run.at(run.damage.reached)}"
    if run.status == "finished" or run.global_step is None:
        return STATUS_WORDS[run.status]
    if run.status == "unknown":
        return f"The log ends at {run.progress}"
    return f"{STATUS_WORDS[run.status]} at {run.progress}"


def _result(facts: Facts) -> str:
    weights, main = facts.result.weights, facts.result.main
    named = f"the {weights.words.name}"
    if weights.step:
        named += f" ({facts.run.at(weights.step)})"
    if weights.kind == "unknown":
        return f", but {named} may be from another step or training, so no score is given for them"
    if main is None:
        return ", with no usable loss or score"
    metric, at = main.metric, facts.run.at(main.step)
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
    if not main.is_evaluated:
        lacking = "have only a test score" if facts.support.test else "were not evaluated"
        return f": {named} {lacking}; {at} scored {metric.phrase} {main}{_better(facts, main, 'and')}"
    return f": {named} score {metric.phrase} {main}{_better(facts, main, 'but')}"


def _better(facts: Facts, main: Score, conjunction: str) -> str:
    best, weights = main.better, facts.result.weights
    saved_until = (weights.step or 0) if weights.kind == "checkpoint" else math.inf
    if best is None:
        return "; later scores belong to no saved weights" if main.metric.series.steps[-1] > saved_until else ""
    text = f", {conjunction} {facts.run.at(best.step)} reached {main.metric.show(best.value)}"
    if best.step > saved_until:
        text += ", past the last checkpoint and so with no saved weights"
    return text


def _test(facts: Facts) -> str:
    main, test = facts.result.main, facts.support.main_test
    if main is None or test is None:
        return ""
    is_a_pair = test.metric.bare_name == main.metric.bare_name and test.data.name == main.data.name
    if is_a_pair and are_far_apart(main, test):
        return f"{label_of_a_test(test)} is {test}, so validation and test are far apart."
    return f"{label_of_a_test(test)} is {test}."


def judgement(diagnosis: Diagnosis, run: Run) -> str:
    """Say whether the weights are sound, and name the fault that matters most, without a full stop."""
    assessment = diagnosis.assessment
    if assessment.harm:
        return assessment.harm.title
    if assessment.overall == "faulty":
        return "An error ended it"
    if assessment.doubt:
        return assessment.doubt
    opening = "The log does not show whether it learned"
    if assessment.overall == "sound":
        opening = "It looks sound so far" if run.status == "incomplete" else "It looks sound"
    fault = next((finding for finding in diagnosis.findings if finding.is_fault), None)
    if fault is None:
        return opening
    if assessment.overall != "sound":
        return f"{opening}. {fault.title}"
    if fault.spoils == "nothing":
        return f"{opening}, with a warning: {uncapitalised(fault.title)}"
    return f"{opening}. {fault.title}, which does not affect these weights"
