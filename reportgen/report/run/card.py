"""Puts together the section of a model card, for someone who is choosing a model."""

import math
from dataclasses import dataclass

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.labels import in_words
from reportgen.analysis.result.score import Score
from reportgen.config.schema import Card
from reportgen.findings.diagnosis import Diagnosis
from reportgen.report.figure import Figure
from reportgen.report.run.report import Report
from reportgen.report.run.results import listed_scores, weights_in_words
from reportgen.report.run.support import on_flattery
from reportgen.report.run.verdict import ending_in_words, judgement
from reportgen.report.table import Cell, Table, count_cell, headings, value_cells, without_empty_columns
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
