"""The section of a model card."""

from dataclasses import dataclass

from reportgen.analysis.metrics import Metric
from reportgen.analysis.weights import Weights
from reportgen.config.schema import Config
from reportgen.report.figure import Figure
from reportgen.report.report import Report
from reportgen.report.table import Cell, Table, value_cell, without_empty_columns
from reportgen.wording import whole

_MOST_SCORES = 30


@dataclass(frozen=True)
class CardSection:
    report: Report
    weights: str
    scores: Table
    figures: list[Figure]


def make_card_section(report: Report, weights: Weights, config: Config) -> CardSection:
    rows = [
        [Cell(metric.name), value_cell(metric, value), _best(metric)] for metric, value in weights.scores[:_MOST_SCORES]
    ]
    scores = without_empty_columns(Table("Results", ["Metric", "Published weights", "Best in the run"], rows))
    return CardSection(report, weights_in_words(weights), scores, report.figures[: config.card.figures])


def weights_in_words(weights: Weights) -> str:
    step = f" (step {whole(weights.step)})" if weights.step is not None else ""
    if weights.assumed:
        text = f"The published weights are assumed to be the best checkpoint's{step}; no file confirms it."
    elif weights.choice == "best":
        text = f"The published weights are those of the checkpoint that the Trainer selected as best{step}."
    else:
        text = f"The published weights are the last ones{step}."
    if not weights.scores:
        return f"{text} The log has no usable evaluation of them."
    if weights.evaluated_at is None:
        return f"{text} Their values come from the evaluation after training."
    if weights.evaluated_at != weights.step:
        evaluated = whole(weights.evaluated_at)
        return f"{text} They were not evaluated: the values are from the last evaluation, at step {evaluated}."
    return text


def _best(metric: Metric) -> Cell:
    if not metric.best or len(metric.series) < 2:
        return Cell()
    return Cell(f"{metric.show(metric.best.value, padded=True)} at step {whole(metric.best.step)}", metric.best.value)
