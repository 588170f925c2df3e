"""Puts together what a reader sees first: the verdict, the scores that decide, and the four answers."""

from dataclasses import dataclass

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.eval_sets import VALIDATION
from reportgen.findings.assessment import Answer
from reportgen.findings.diagnosis import Diagnosis
from reportgen.report.run.support import basis_in_words, label_of_a_test
from reportgen.report.run.verdict import verdict
from reportgen.wording import duration

QUESTIONS = {"ended": "Ended as planned", "learned": "Learned", "stable": "Stable", "kept": "Right weights kept"}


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
