"""Puts together the section of a model card."""

from dataclasses import dataclass, replace

from reportgen.analysis.facts import Facts
from reportgen.config.schema import Config
from reportgen.findings.diagnosis import Diagnosis
from reportgen.report.figure import Figure
from reportgen.report.run.headline import headline
from reportgen.report.run.report import Report
from reportgen.report.run.results import score_table, weights_in_words
from reportgen.report.table import Table
from reportgen.wording import sentences


@dataclass(frozen=True)
class CardSection:
    report: Report
    weights: str
    scores: Table
    figures: list[Figure]
    folder: str
    """The path of the full report's folder, relative to the card."""
    space_url: str | None


def make_card_section(
    report: Report, facts: Facts, diagnosis: Diagnosis, config: Config, folder: str, space_url: str | None, remarks: str
) -> CardSection:
    """Return what the card's section says."""
    figures, top = report.figures[: config.card.figures], headline(facts, diagnosis, for_a_card=True)
    if facts.result.weights.kind == "unknown":  # Figures and answers quote scores, which would be taken for theirs.
        figures, top = [], replace(top, answers=[])
    weights = sentences(weights_in_words(facts), remarks)
    scores = score_table(facts, published=True)
    return CardSection(replace(report, headline=top), weights, scores, figures, folder, space_url)
