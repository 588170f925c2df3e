"""Puts together what a reader sees first: the verdict, how far the run got, and a few tiles."""

import math
from dataclasses import dataclass

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.eval_sets import VALIDATION
from reportgen.analysis.result.result import Score, training_score
from reportgen.findings.assessment import Answer
from reportgen.findings.diagnosis import Diagnosis
from reportgen.report.run.support import basis_in_words, gain_in_words, held_out_basis, label_of_a_test
from reportgen.report.run.verdict import STATUS_WORDS, verdict
from reportgen.run import Run
from reportgen.wording import count, duration, number, rough, sentences

QUESTIONS = {"ended": "Ended as planned", "learned": "Learned", "stable": "Stable", "kept": "Right weights kept"}
_MOST_SETS = 3


@dataclass(frozen=True)
class Tile:
    label: str
    value: str
    note: str
    key: str = ""
    """The logged name."""


@dataclass(frozen=True)
class Headline:
    verdict: str
    tone: str
    """The severity of the gravest fault that touches the weights, or else `sound` or `unjudged`."""
    advice: str
    """What to do about the fault that the verdict names."""
    status: str
    progress: str
    tiles: list[Tile]
    answers: list[tuple[str, Answer]]
    """Each question of the assessment in words, with its answer."""


def headline(facts: Facts, diagnosis: Diagnosis, *, for_a_card: bool = False) -> Headline:
    """Return the top of the report. Someone who is choosing a model has no use for how long it was trained."""
    run = facts.run
    tiles = [*_score_tiles(facts), *_training_tiles(facts)]
    if not for_a_card:
        tiles += _effort_tiles(facts)
    return Headline(
        verdict(facts, diagnosis),
        _tone(diagnosis),
        _advice(diagnosis),
        STATUS_WORDS[run.status],
        _progress(run),
        tiles,
        answers_in_words(diagnosis),
    )


def answers_in_words(diagnosis: Diagnosis) -> list[tuple[str, Answer]]:
    """Return each question as a reader sees it, with its answer."""
    return [(QUESTIONS[question], answer) for question, answer in diagnosis.assessment.answers.items()]


def _advice(diagnosis: Diagnosis) -> str:
    harm = diagnosis.assessment.harm
    return next((sentences(one.way_back, one.advice) for one in diagnosis.findings if harm and one.id == harm.id), "")


def _tone(diagnosis: Diagnosis) -> str:
    if harm := diagnosis.assessment.harm:
        return harm.severity
    return {"sound": "sound", "faulty": "error", "unclear": "unjudged"}[diagnosis.assessment.overall]


def _progress(run: Run) -> str:
    if run.global_step is None:
        return f"no {run.unit} logged"
    if run.damage and not run.has_ended:
        return f"rows up to {run.at(run.damage.reached)}"
    if run.max_steps is None:
        return run.progress
    share = 100 * run.global_step // run.max_steps
    return f"{run.progress}, {share or 'under 1'}%"


def _score_tiles(facts: Facts) -> list[Tile]:
    result = facts.result
    if result.main and not result.main.metric.eval_set:
        return []
    shown = list(result.leading[:_MOST_SETS])
    if len(shown) == 1 and not shown[0].metric.is_loss:
        own_set = shown[0].metric.eval_set
        shown += [one for one in result.scores if one.metric in facts.eval_losses and one.metric.eval_set == own_set]
    tiles = [_score_tile(score, facts) for score in shown]
    return [*tiles[:1], *_support_tiles(facts), *tiles[1:]]


def _support_tiles(facts: Facts) -> list[Tile]:
    support, main, tiles = facts.support, facts.result.main, []
    if test := support.main_test:
        tiles.append(Tile(label_of_a_test(test), str(test), held_out_basis(test, facts), test.metric.name))
    if main and (before := support.main_before) and math.isfinite(main.value):
        tiles.append(Tile("Before training", str(before), gain_in_words(before, main)))
    return tiles


def _score_tile(score: Score, facts: Facts) -> Tile:
    result, metric = facts.result, score.metric
    note = result.weights.words.name if score.step == result.weights.step else "last evaluation"
    if score.step:
        note += f", {facts.run.at(score.step)}"
    if best := score.better:
        note += f"; best {metric.show(best.value)} at {facts.run.at(best.step)}"
    label = metric.label
    if score == result.main:
        note = "; ".join(filter(None, [note, basis_in_words(facts)]))
        if facts.support.main_test and metric.eval_set == VALIDATION and metric.role != "eval-loss":
            label = f"Validation {metric.phrase}"
    return Tile(label, str(score), note, metric.name)


def _training_tiles(facts: Facts) -> list[Tile]:
    score, progress = facts.result.main, facts.metrics.progress
    if score is None or score.metric.eval_set:
        if progress is None or facts.result.weights.kind == "unknown":
            return []
        score = training_score(progress, facts.result.weights.step)
    metric, note = score.metric, facts.run.at(score.step)
    if score.rows > 1:
        note = f"mean of {count(score.rows, 'row')} up to {note}"
    elif not math.isfinite(score.value) and metric.last:
        note = f"last finite: {metric.show(metric.last.value)} at {facts.run.at(metric.last.step)}"
    return [Tile(metric.label, str(score), note, metric.name)]


def _effort_tiles(facts: Facts) -> list[Tile]:
    run, tiles = facts.run, []
    if facts.audit.runtime:
        tiles.append(Tile("Run time", duration(facts.audit.runtime), "with evaluation and saving"))
    if run.status == "incomplete" and run.seconds_left and not run.crash:
        tiles.append(Tile("Time left", duration(run.seconds_left), "at the log's pace, from its last line"))
    epoch = run.header.epoch
    if not epoch and run.epochs:
        epoch = float(run.epochs.values[-1])
    if epoch:
        note = "trained"
        if run.status != "finished" and run.header.planned_epochs:
            note = f"of {number(run.header.planned_epochs)} planned"
        tiles.append(Tile("Epochs", rough(epoch), note))
    return tiles
