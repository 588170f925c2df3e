"""The section of a model card."""

from dataclasses import dataclass

from reportgen.analysis.facts import Facts
from reportgen.analysis.metric import Metric
from reportgen.config.schema import Config
from reportgen.report.figure import Figure
from reportgen.report.report import Report
from reportgen.report.results import result_heading, weights_in_words
from reportgen.report.table import Cell, Table, headings, name_cell, step_cell, value_cells, without_empty_columns

_MOST_SCORES = 30


@dataclass(frozen=True)
class CardSection:
    report: Report
    weights: str
    scores: Table
    figures: list[Figure]
    folder: str
    """That of the full report, from the card's."""
    space_url: str | None


def make_card_section(report: Report, facts: Facts, config: Config, folder: str, space_url: str | None) -> CardSection:
    scores = dict(facts.result.publishable)
    rows = [_row(metric, scores[metric]) for metric in facts.in_order(scores)[:_MOST_SCORES]]
    table = Table("Results", headings("Metric", result_heading(facts), "Best in the run", "Best step"), rows)
    # Their descriptions have scores in them.
    figures = report.figures[: config.card.figures] if facts.result.weights.known else []
    return CardSection(report, weights_in_words(facts), without_empty_columns(table), figures, folder, space_url)


def _row(metric: Metric, value: float) -> list[Cell]:
    if metric.best is None or len(metric.series) == 1:
        return [name_cell(metric), *value_cells(metric, [value, None]), Cell()]
    return [name_cell(metric), *value_cells(metric, [value, metric.best.value]), step_cell(metric.best.step)]
