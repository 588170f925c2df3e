"""Puts together what a reader sees first: the verdict, the scores that decide, and the four answers."""

import math
from dataclasses import dataclass

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.eval_sets import VALIDATION
from reportgen.analysis.metrics.labels import in_words
from reportgen.analysis.predictions.scoring import interval_of_a_match
from reportgen.analysis.result.score import Score
from reportgen.analysis.result.support import are_far_apart, interval_of
from reportgen.findings.assessment import Answer
from reportgen.findings.diagnosis import Diagnosis
from reportgen.findings.signals.chance import cer_of_unspaced_text
from reportgen.run import Run
from reportgen.wording import count, duration, in_percent, rough, sentences, uncapitalised

QUESTIONS = {"ended": "Ended as planned", "learned": "Learned", "stable": "Stable", "kept": "Right weights kept"}

STATUS_WORDS = {
    "finished": "Finished",
    "early-stopped": "Stopped early",
    "incomplete": "Incomplete",
    "crashed": "Crashed",
    "unknown": "Status unknown",
}


@dataclass(frozen=True)
class Tile:
    label: str
    value: str
    note: str


@dataclass(frozen=True)
class Headline:
    verdict: str
    tone: str
    """The severity of the gravest fault that touches the weights, or else `sound` or `unjudged`."""
    advice: str
    """What to do about the fault that the verdict names."""
    tiles: list[Tile]
    answers: list[tuple[str, Answer]]
    """Each question of the assessment in words, with its answer."""


def headline(facts: Facts, diagnosis: Diagnosis) -> Headline:
    """Return the top of the report."""
    said, harm = verdict(facts, diagnosis), diagnosis.assessment.harm
    # The verdict has named the gravest fault, so an answer need not repeat it.
    answers = [
        (question, answer._replace(evidence="") if harm and answer.evidence == f"{harm.title}." else answer)
        for question, answer in answers_in_words(diagnosis)
    ]
    return Headline(said, _tone(diagnosis), _advice(diagnosis), _tiles(facts), answers)


def answers_in_words(diagnosis: Diagnosis) -> list[tuple[str, Answer]]:
    """Return each question as a reader sees it, with its answer."""
    return [(QUESTIONS[question], answer) for question, answer in diagnosis.assessment.answers.items()]


def _advice(diagnosis: Diagnosis) -> str:
    harm = diagnosis.assessment.harm
    return next((one.way_back or one.advice for one in diagnosis.findings if harm and one.id == harm.id), "")


def _tone(diagnosis: Diagnosis) -> str:
    if harm := diagnosis.assessment.harm:
        return harm.severity
    return {"sound": "sound", "faulty": "error", "unclear": "unjudged"}[diagnosis.assessment.overall]


def _tiles(facts: Facts) -> list[Tile]:
    """Return the headline between its score before training and its test score."""
    run, support, main, tiles = facts.run, facts.support, facts.result.main, []
    if before := support.main_before:
        tiles.append(Tile("Before training", str(before), ""))
    if main and main.metric.eval_set:
        is_plain = support.main_test and main.metric.eval_set == VALIDATION and not main.metric.is_loss
        label = f"Validation {main.metric.phrase}" if is_plain else main.metric.label
        tiles.append(Tile(label, str(main), basis_in_words(main, facts)))
    if test := support.main_test:
        tiles.append(Tile(label_of_a_test(test), str(test), basis_in_words(test, facts)))
    if run.status == "incomplete" and run.seconds_left and not run.crash:
        tiles.append(Tile("Time left", duration(run.seconds_left), "at the log's pace"))
    return tiles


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
    best, saved_until = main.better, facts.result.weights.saved_until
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


def basis_in_words(score: Score, facts: Facts) -> str:
    """Say on how many examples a score was measured and how sure it is, or return "" if nothing shows that."""
    examples, predictions = score.data.examples, facts.predictions
    interval = interval_of(score)
    if predictions and facts.match and (facts.match.metric.name, facts.match.value) == (score.metric.name, score.value):
        examples, interval = predictions.examples, interval_of_a_match(facts.match, predictions) or interval
    parts = [count(examples, "example")] if examples else []
    if interval:
        low, high = map(score.metric.show if score.metric.in_percent else rough, interval)
        parts.append(f"95% interval {low} to {high}")
    return "; ".join(parts)


def label_of_a_test(test: Score) -> str:
    """Return what to call a score on a test set, such as `Test WER` or `Test F1 (clean)`."""
    label = f"Test {in_words(test.metric.bare_name) or test.metric.bare_name}"
    return f"{label} ({test.data.name})" if test.data.name else label


def support_in_words(facts: Facts) -> str:
    """Return all of that as sentences, for the formats that have no tiles."""
    support, main = facts.support, facts.result.main
    if main is None:
        return ""
    basis, before, test = basis_in_words(main, facts), support.main_before, support.main_test
    return sentences(
        basis and f"{main.metric.label} was measured on {basis}.",
        on_flattery(facts),
        f"Before training it was {before}." if before else "",
        f"{label_of_a_test(test)} is {test}, on {basis_in_words(test, facts) or 'the test set'}." if test else "",
    )


def on_flattery(facts: Facts) -> str:
    return "The validation score chose the checkpoint, and so flatters it." if facts.support.chose_the_weights else ""
