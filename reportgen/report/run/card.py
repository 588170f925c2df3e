"""Puts together the section of a model card, for someone who is choosing a model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.labels import in_words
from reportgen.analysis.result.score import Score
from reportgen.config.schema import Card
from reportgen.findings.diagnosis import Diagnosis
from reportgen.report.figures import Figure
from reportgen.report.run.headline import ending_in_words, judgement, on_flattery
from reportgen.report.run.report import Report
from reportgen.report.run.results import listed_scores, weights_in_words
from reportgen.report.table import Cell, Table, count_cell, headings, value_cells, without_empty_columns
from reportgen.run import VALUE_ROUNDING
from reportgen.sources.formats.trainer_table import key_of, numbers_of
from reportgen.wording import capitalised, sentences


@dataclass(frozen=True)
class CardSection:
    report: Report
    faults: str
    """What is wrong or unclear, in one line. It is empty for a sound run with no warning."""
    weights: str
    scores: Table
    figures: list[Figure]
    folder: str
    """The path of the full report's folder, relative to the card."""
    space_url: str | None


def make_card_section(
    report: Report, facts: Facts, diagnosis: Diagnosis, settings: Card, folder: str, space_url: str | None, remarks: str
) -> CardSection:
    """Return what the card's section says."""
    # A figure shows scores, which would be taken for those of unknown weights.
    figures = [] if facts.result.weights.kind == "unknown" else report.figures[: settings.figures]
    ending = "" if facts.run.has_ended else f"{ending_in_words(facts.run)}."
    weights = sentences(ending, weights_in_words(facts), remarks or on_flattery(facts))
    shown = [score for score in listed_scores(facts) if score.metric.is_score and math.isfinite(score.value)]
    # Each split lists its metrics in the same order, which starts with the headline.
    splits, names = [one.metric.eval_set for one in shown], [one.metric.bare_name for one in shown]
    shown.sort(key=lambda one: (splits.index(one.metric.eval_set), names.index(one.metric.bare_name)))
    rows = [_row(score, facts) for score in shown]
    scores = Table("Results", headings("Metric", "Split", "Examples", "Score", "Before training"), rows)
    return CardSection(
        report, _faults(facts, diagnosis), weights, without_empty_columns(scores), figures, folder, space_url
    )


def _faults(facts: Facts, diagnosis: Diagnosis) -> str:
    faults = [finding for finding in diagnosis.findings if finding.is_fault]
    if diagnosis.assessment.overall == "sound" and not faults:
        return ""
    named = diagnosis.assessment.harm or (None if diagnosis.assessment.doubt else next(iter(faults), None))
    others = [f"{fault.title}." for fault in faults if not named or fault.id != named.id]
    return sentences(f"{judgement(diagnosis, facts.run)}.", *others)


def _row(score: Score, facts: Facts) -> list[Cell]:
    metric = score.metric
    before = next((one.value for one in facts.support.before if one.metric.name == metric.name), None)
    name = metric.label if metric.eval_set and not metric.eval_set.name and not metric.is_loss else None
    split = metric.eval_set.name if metric.eval_set and metric.eval_set.name else "validation"
    return [
        Cell(name or capitalised(in_words(metric.bare_name) or metric.bare_name)),
        Cell(split),
        count_cell(score.data.examples),
        *value_cells(metric, [score.value, before]),
    ]


def card_remarks(facts: Facts, stated: Sequence[tuple[str, str]]) -> str:
    """Say why the results in the Trainer's own text higher up the card differ from ours, if they do."""
    theirs = numbers_of((key_of(name), value) for name, value in stated)
    shared = [
        (score.metric, score.value, theirs[score.metric.name.lower()])
        for score in facts.result.scores
        if score.metric.name.lower() in theirs
    ]
    if all(_are_equal(own, other) for _, own, other in shared):
        return ""
    opening = "The results higher up this card differ from these because they are"
    for step in reversed(shared[0][0].series.steps.tolist()):
        if all(_are_equal(metric.series.at(step), other) for metric, _, other in shared):
            return f"{opening} of the weights at {facts.run.at(step)}."
    return f"{opening} of an evaluation that this log does not have, perhaps of other data or weights."


def _are_equal(logged: float | None, stated: float) -> bool:
    return logged is not None and abs(logged - stated) <= 1.01 * VALUE_ROUNDING  # The margin is for float errors.
