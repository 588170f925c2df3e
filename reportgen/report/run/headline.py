"""Puts together what a reader sees first: the verdict, the scores that decide, and the four answers.

A verdict says how the run ended, what its weights score, and whether they are sound:

    Finished: the saved weights (step 90) score WER 1.56%. Test WER is 1.31%. It looks sound.
"""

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

_QUESTIONS = {
    "ended": "Ended as planned",
    "learned": "Learned",
    "stable": "Stable",
    "kept": "Right weights kept",
}
_TONES = {"sound": "sound", "faulty": "error", "unclear": "unjudged"}

STATUS_WORDS = {
    "finished": "Finished",
    "early-stopped": "Stopped early",
    "incomplete": "Incomplete",
    "crashed": "Crashed",
    "unknown": "Status unknown",
}


@dataclass(frozen=True)
class Tile:
    """One prominent number at the top of the report, such as the test score."""

    label: str
    value: str
    note: str


@dataclass(frozen=True)
class Headline:
    """The top of a run's report."""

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
    assessment = diagnosis.assessment
    harm = assessment.harm

    answers = []
    for question, answer in answers_in_words(diagnosis):
        # The verdict has named the gravest fault, so an answer need not repeat it.
        if harm and answer.evidence == f"{harm.title}.":
            answer = answer._replace(evidence="")
        answers.append((question, answer))

    if harm:
        tone: str = harm.severity
    else:
        tone = _TONES[assessment.overall]
    return Headline(verdict(facts, diagnosis), tone, _advice(diagnosis), _tiles(facts), answers)


def answers_in_words(diagnosis: Diagnosis) -> list[tuple[str, Answer]]:
    """Return each question as a reader sees it, with its answer."""
    answers = diagnosis.assessment.answers
    return [(_QUESTIONS[question], answer) for question, answer in answers.items()]


def _advice(diagnosis: Diagnosis) -> str:
    """Return what to do about the gravest fault: which checkpoint to use instead, or else the finding's advice."""
    harm = diagnosis.assessment.harm
    if harm is None:
        return ""
    for finding in diagnosis.findings:
        if finding.id == harm.id:
            return finding.way_back or finding.advice
    return ""


def _tiles(facts: Facts) -> list[Tile]:
    """Return tiles for the score before training, the headline score, the test score and the time left."""
    run = facts.run
    main = facts.result.main
    before = facts.support.main_before
    test = facts.support.main_test

    test_before = facts.support.test_before

    tiles = []
    if before:  # There is no room for a fourth tile.
        note = f"{_test_label(test)} {test_before}" if test and test_before else ""
        tiles.append(Tile("Before training", str(before), note))
    elif test and test_before:
        tiles.append(Tile("Before training", str(test_before), _test_label(test)))
    if main and main.metric.eval_set:
        label = main.metric.label
        # Beside `Test WER`, a plain `WER` would not say which set it is of. The label of a loss already says so.
        if test and main.metric.eval_set == VALIDATION and not main.metric.is_loss:
            label = f"Validation {main.metric.phrase}"
        tiles.append(Tile(label, str(main), _size_and_interval(main, facts)))
    if test:
        tiles.append(Tile(_test_label(test), str(test), _size_and_interval(test, facts)))
    if run.status == "incomplete" and run.seconds_left and not run.crash:
        tiles.append(Tile("Time left", duration(run.seconds_left), "at the log's pace"))
    return tiles


# The verdict


def verdict(facts: Facts, diagnosis: Diagnosis) -> str:
    """Return the verdict on a run."""
    return sentences(
        f"{ending_in_words(facts.run)}{_result_clause(facts)}.",
        _unspaced_script_sentence(facts),
        _test_sentence(facts),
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


def _result_clause(facts: Facts) -> str:
    """Say what the weights score. The clause continues `ending_in_words`, so it starts with a comma or a colon."""
    weights = facts.result.weights
    main = facts.result.main
    the_weights = f"the {weights.words.name}"
    if weights.step:
        the_weights += f" ({facts.run.at(weights.step)})"

    if weights.kind == "unknown":
        return f", but {the_weights} may be from another step or training, so no score is given for them"
    if main is None:
        return ", with no usable loss or score"
    if not facts.result.scores and facts.main and weights.kind == "checkpoint":
        # Any evaluation counts as better than a score of NaN.
        missing_score = Score(facts.main[0], math.nan, None)
        return f": {the_weights} were not evaluated{_better_step_clause(facts, missing_score, 'and')}"
    if not main.metric.is_score:
        return _training_value_clause(facts, main)

    if weights.kind == "unstated" and not weights.defect:
        return _last_evaluation_clause(facts, main)

    step = facts.run.at(main.step)
    score = f"{main.metric.phrase} {main}"
    if weights.kind == "unsaved":
        return f": {step} scored {score}, but no checkpoint was found, so that belongs to no saved weights"
    if not math.isfinite(main.value):
        better = _better_step_clause(facts, main, "but")
        return f": {the_weights} have no usable {main.metric.phrase}{better}"
    if not main.is_evaluated and weights.is_changed:
        return f": the saved weights were changed after training; before that, {step} scored {score}"
    if not main.is_evaluated:
        lack = "have only a test score" if facts.support.test else "were not evaluated"
        better = _better_step_clause(facts, main, "and")
        return f": {the_weights} {lack}; {step} scored {score}{better}"
    better = _better_step_clause(facts, main, "but")
    return f": {the_weights} score {score}{better}"


def _last_evaluation_clause(facts: Facts, main: Score) -> str:
    """Return the result clause for a log that does not show which weights were left."""
    metric = main.metric
    better = _better_step_clause(facts, main, "but")
    is_on_curve = metric.name in facts.metrics and metric.series.at(main.step or 0) is not None
    if not is_on_curve and not math.isfinite(main.value):
        return f": there is no usable {metric.phrase} at {facts.run.at(main.step)}{better}"

    evaluation = f"the last evaluation ({facts.run.at(main.step)})" if is_on_curve else "the evaluation after training"
    if not math.isfinite(main.value):
        return f": {evaluation} has no usable {metric.phrase}{better}"
    return f": {evaluation} scored {metric.phrase} {main}{better}"


def _training_value_clause(facts: Facts, main: Score) -> str:
    """Return the result clause for a headline that is no held-out score, such as the training loss."""
    if main.rows > 1:
        statement = f"{main.metric.phrase} averages {main} over its last {count(main.rows, 'row')}"
    else:
        statement = f"{main.metric.phrase} is {main} at {facts.run.at(main.step)}"

    if facts.result.scores:  # The user has chosen it as the headline.
        return f": {statement}"
    if facts.evaluations:
        return f", with no usable held-out score: {statement}"
    return f", with no evaluation: {statement}"


def _better_step_clause(facts: Facts, score: Score, conjunction: str) -> str:
    """Return a clause on a step that scored better, such as ", but step 500 reached 0.91".

    If no step did, the clause only says whether there are evaluations past the last checkpoint. It may be empty.
    """
    best = score.better
    saved_until = facts.result.weights.saved_until
    if best is None:
        if score.metric.series.steps[-1] > saved_until:
            return "; later scores belong to no saved weights"
        return ""

    clause = f", {conjunction} {facts.run.at(best.step)} reached {score.metric.show(best.value)}"
    if best.step > saved_until:
        clause += ", past the last checkpoint and so with no saved weights"
    return clause


def _unspaced_script_sentence(facts: Facts) -> str:
    """Give the CER if the headline is the WER of a text that seems to have no spaces between its words."""
    main = facts.result.main
    if main is None or main.metric.family != "wer":
        return ""
    cer = cer_of_unspaced_text(facts)
    if cer is None:
        return ""
    return f"CER is {in_percent(100 * cer)}, and WER seems not to suit this script."


def _test_sentence(facts: Facts) -> str:
    main = facts.result.main
    test = facts.support.main_test
    if main is None or test is None:
        return ""
    is_same_metric = test.metric.bare_name == main.metric.bare_name
    is_matching_set = test.data.name == main.data.name  # As `test_clean` matches `eval_clean`.
    are_same_weights = main.is_evaluated or not facts.result.weights.is_changed
    if is_same_metric and is_matching_set and are_same_weights and are_far_apart(main, test):
        return f"{_test_label(test)} is {test}, so validation and test are far apart."
    return f"{_test_label(test)} is {test}."


def judgement(diagnosis: Diagnosis, run: Run) -> str:
    """Say whether the weights are sound, and name the fault that matters most, without a full stop."""
    assessment = diagnosis.assessment
    if assessment.harm:
        return assessment.harm.title
    if assessment.overall == "faulty":
        return "An error ended it"
    if assessment.doubt:
        return assessment.doubt

    if assessment.overall != "sound":
        opening = "The log does not show whether it learned"
    elif run.status == "incomplete":
        opening = "It looks sound so far"
    else:
        opening = "It looks sound"

    faults = [finding for finding in diagnosis.findings if finding.is_fault]
    if not faults:
        return opening
    gravest = faults[0]
    if assessment.overall != "sound":
        return f"{opening}. {gravest.title}"
    if gravest.spoils == "nothing":
        return f"{opening}, with a warning: {uncapitalised(gravest.title)}"
    return f"{opening}. {gravest.title}, which does not affect these weights"


# How far a score can be trusted


def support_in_words(facts: Facts) -> str:
    """Return what the tiles say about the scores as sentences, for the formats that have no tiles."""
    main = facts.result.main
    if main is None:
        return ""
    before = facts.support.main_before
    test = facts.support.main_test

    parts = []
    main_basis = _size_and_interval(main, facts)
    if main_basis:
        parts.append(f"{main.metric.label} was measured on {main_basis}.")
    parts.append(selection_bias_note(facts))
    if before:
        parts.append(f"Before training it was {before}.")
    if test:
        test_basis = _size_and_interval(test, facts) or "the test set"
        parts.append(f"{_test_label(test)} is {test}, on {test_basis}.")
        if facts.support.test_before:
            parts.append(f"{_test_label(test)} before training was {facts.support.test_before}.")
    return sentences(*parts)


def selection_bias_note(facts: Facts) -> str:
    """Return a warning if the headline's eval set also selected the checkpoint, and otherwise an empty text."""
    if facts.support.chose_the_weights:
        return "The validation score chose the checkpoint, and so flatters it."
    return ""


def _size_and_interval(score: Score, facts: Facts) -> str:
    """Say on how many examples a score was measured and how sure it is, or return "" if nothing shows that.

    For example: "400 examples; 95% interval 0.81% to 1.88%". Saved predictions that reproduce the score are
    preferred as the source of both.
    """
    metric = score.metric
    examples = score.data.examples
    interval = interval_of(score)

    predictions = facts.predictions
    match = facts.match
    if predictions and match and _is_same_score(match, score):
        examples = predictions.examples
        interval = interval_of_a_match(match, predictions) or interval

    parts = []
    if examples:
        parts.append(count(examples, "example"))
    if interval:
        low, high = interval
        show = metric.show if metric.in_percent else rough
        parts.append(f"95% interval {show(low)} to {show(high)}")
    return "; ".join(parts)


def _is_same_score(first: Score, second: Score) -> bool:
    return (first.metric.name, first.value) == (second.metric.name, second.value)


def _test_label(test: Score) -> str:
    """Return what to call a score on a test set, such as `Test WER` or `Test F1 (clean)`."""
    name = in_words(test.metric.bare_name) or test.metric.bare_name
    if test.data.name:
        return f"Test {name} ({test.data.name})"
    return f"Test {name}"
