"""Puts together the section of a model card."""

from dataclasses import dataclass, replace

from reportgen.analysis.facts import Facts
from reportgen.analysis.unit_words import in_unit
from reportgen.config.schema import Config
from reportgen.report.figure import Figure
from reportgen.report.run.report import Report
from reportgen.report.run.results import score_table, weights_in_words
from reportgen.report.table import Table


@dataclass(frozen=True)
class CardSection:
    report: Report
    weights: str
    scores: Table
    figures: list[Figure]
    folder: str
    """The path of the full report's folder, relative to the card."""
    space_url: str | None


def make_card_section(report: Report, facts: Facts, config: Config, folder: str, space_url: str | None) -> CardSection:
    """Return what the card's section says."""
    figures = report.figures[: config.card.figures]
    if (
        not facts.result.weights.known
    ):  # Figures and answers quote scores, which would be taken for those of the weights.
        figures, report = [], replace(report, headline=replace(report.headline, answers=[]))
    weights, scores = in_unit((weights_in_words(facts), score_table(facts, published=True)), facts.run.unit)
    return CardSection(report, weights, scores, figures, folder, space_url)
