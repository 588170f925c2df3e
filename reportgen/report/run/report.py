"""Puts together everything that one run's report says, in no particular format."""

from dataclasses import dataclass
from typing import Any

from reportgen.analysis.facts import Facts
from reportgen.charts.run_charts import run_charts
from reportgen.config.schema import Config
from reportgen.findings.check import Ending, Finding
from reportgen.findings.diagnosis import Diagnosis
from reportgen.report.figures import Figure, captioned
from reportgen.report.run.data import report_data
from reportgen.report.run.details import Details, details, not_drawn
from reportgen.report.run.headline import Headline, headline, on_flattery
from reportgen.report.run.logged import Logged, logged_values
from reportgen.report.run.predictions import PredictionsSection, predictions_section
from reportgen.report.run.results import (
    curve_results,
    final_results,
    history_table,
    per_class,
    rows_without_step,
    score_table,
    selection_in_words,
    weights_in_words,
)
from reportgen.report.table import Cell, Table
from reportgen.sources.source import Source
from reportgen.wording import sentences

_ENDINGS: dict[Ending, str] = {
    "found": "Found",
    "passed": "Passed",
    "inconclusive": "The log is too noisy to tell",
    "too-short": "The log is too short",
    "not-logged": "Not logged",
    "not-applicable": "Does not apply",
    "switched-off": "Switched off",
}


@dataclass(frozen=True)
class Report:
    """One run's report. Users' templates can rely on `name`, `title` and `data`."""

    name: str
    title: str
    data: dict[str, Any]
    headline: Headline
    findings: list[tuple[Finding, Figure | None]]
    """Each finding, with the figure that marks it."""
    checks: Table
    notices: tuple[str, ...]
    notes: str | None
    """The user's Markdown."""
    weights: str
    """Sentences that say which weights the result is of, and how the Trainer chose them."""
    results: list[Table]
    other_results: list[Table]
    predictions: PredictionsSection | None
    figures: list[Figure]
    not_drawn: str
    history: Table | None
    details: Details
    logged: Logged
    paper_tables: list[Table]
    in_comparison: bool
    """Whether the report lies beside an index that it can link to."""


def make_report(facts: Facts, diagnosis: Diagnosis, config: Config, source: Source) -> Report:
    """Return the report of a run."""
    shows_figures = "figures" in config.sections
    charts = run_charts(facts, diagnosis.findings, config) if shows_figures or "paper" in config.formats else []
    figures = captioned(charts, facts)
    marked = {event.id: figure for figure in reversed(figures) for event in figure.chart.events if shows_figures}
    predictions = predictions_section(facts, figures)
    return Report(
        name=facts.run.name,
        title=source.options.title or facts.run.name,
        data=report_data(facts, diagnosis),
        headline=headline(facts, diagnosis),
        findings=[(finding, marked.get(finding.id)) for finding in diagnosis.findings],
        checks=checklist(diagnosis),
        notices=facts.run.notices,
        notes=source.options.notes,
        weights=_weights(facts),
        results=curve_results(facts),
        other_results=[
            table for table in (final_results(facts), rows_without_step(facts), per_class(facts)) if table.rows
        ],
        predictions=predictions,
        figures=[*figures, *(predictions.figures if predictions and "predictions" in config.sections else ())],
        not_drawn=not_drawn(facts, charts),
        history=history_table(facts),
        details=details(facts),
        logged=logged_values(facts),
        paper_tables=[table for table in [score_table(facts)] if table.rows],
        in_comparison=source.options.in_comparison,
    )


def _weights(facts: Facts) -> str:
    if not (facts.evaluations or facts.result.scores or facts.selection):
        return ""
    return sentences(selection_in_words(facts.selection), weights_in_words(facts), on_flattery(facts))


def checklist(diagnosis: Diagnosis) -> Table:
    """Return a row for each check, with those that found something first."""
    order = list(_ENDINGS)
    endings = sorted(diagnosis.endings.items(), key=lambda entry: order.index(entry[1]))
    rows = [[Cell(check.title, key=check.id), Cell(_ENDINGS[ending])] for check, ending in endings]
    return Table("What was checked", [Cell("Looking for"), Cell("Outcome")], rows, folded=True)
