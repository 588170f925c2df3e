"""Puts together everything that one run's report says, in no particular format.

The other modules of this package each make one part. `render/` then arranges the Report as HTML, Markdown and so on.
"""

from dataclasses import dataclass, replace
from typing import Any

from reportgen.analysis.facts import Facts
from reportgen.analysis.result.score import DISPROOFS
from reportgen.charts.run_charts import run_charts
from reportgen.config.schema import Config
from reportgen.findings.check import Ending, Finding
from reportgen.findings.diagnosis import Diagnosis
from reportgen.notices import for_readers
from reportgen.report.figures import Figure, add_captions, number_in_page_order
from reportgen.report.folding import split_off_folded
from reportgen.report.run.data import report_data
from reportgen.report.run.details import Details, details, not_drawn
from reportgen.report.run.headline import Headline, findings_below_verdict, headline, named_faults, selection_bias_note
from reportgen.report.run.logged import Logged, logged_values
from reportgen.report.run.predictions import PredictionsSection, predictions_section
from reportgen.report.run.results import (
    after_training_table,
    evaluation_tables,
    history_table,
    per_class_table,
    rows_without_step_table,
    score_table,
    selection_in_words,
    weights_in_words,
)
from reportgen.report.run.stages import describe_stage, stage_problems, stages_table
from reportgen.report.table import Cell, Table, drop_empty_tables, headings
from reportgen.sources.source import Source
from reportgen.wording import sentences

_NOT_SHOWN_BY_A_CURVE = (*DISPROOFS, "ignored-class")

# How each check can end, in the order in which the table of checks lists them.
_ENDINGS: dict[Ending, str] = {
    "found": "Found",
    "passed": "Passed",
    "inconclusive": "Inconclusive",
    "too-short": "Skipped: too few values",
    "not-logged": "Skipped: not logged",
    "not-applicable": "Skipped: not applicable",
    "switched-off": "Skipped: disabled",
}


@dataclass(frozen=True)
class Report:
    """One run's report. Users' templates can rely on `name`, `title` and `data`."""

    name: str
    title: str
    data: dict[str, Any]
    """The contents of report.json."""
    headline: Headline
    stages: Table | None
    """The chain from the base model to this run, if it has an earlier stage."""
    stage_problems: list[str]
    """A line for each earlier stage with a fault."""
    findings: list[tuple[Finding, Figure | None]]
    """Each finding, with the figure that marks it."""
    checks: Table
    notices: tuple[str, ...]
    notes: str | None
    """The user's Markdown."""
    weights: str
    """Sentences that say which weights the result is of, and how the Trainer chose them."""
    results: list[Table]
    """The tables of the evaluations during training."""
    other_results: list[Table]
    """The tables of the values from after training, of the rows without a step, and of each class."""
    predictions: PredictionsSection | None
    figures: list[Figure]
    not_drawn: str
    """A sentence that names the series which no figure shows."""
    history: Table | None
    details: Details
    logged: Logged
    paper_tables: list[Table]
    in_comparison: bool
    """Whether the report lies beside an index that it can link to."""


def make_report(facts: Facts, diagnosis: Diagnosis, config: Config, source: Source) -> Report:
    """Return the report of a run."""
    shows_figures = "figures" in config.sections
    charts = []
    if shows_figures or "paper" in config.formats:
        charts = run_charts(facts, diagnosis.findings, config, named_faults(diagnosis))
    shown, folded = split_off_folded(charts, facts, diagnosis.findings, config)
    curve_figures = add_captions(shown, folded, facts)

    predictions = predictions_section(facts, curve_figures)
    bar_figures: list[Figure] = []
    if predictions and "predictions" in config.sections:
        curve_figures, bar_figures = number_in_page_order(curve_figures, predictions.figures, config.sections)
        predictions = replace(predictions, figures=bar_figures)

    figure_of_finding = {}
    if shows_figures:
        figure_of_finding = _first_figure_by_event(curve_figures)
    findings = []
    for finding in findings_below_verdict(diagnosis):
        figure = None if finding.id in _NOT_SHOWN_BY_A_CURVE else figure_of_finding.get(finding.id)
        findings.append((finding, figure))

    stages = None
    if source.stages:
        stages = stages_table([*source.stages, describe_stage(facts, diagnosis)])

    other_results = [after_training_table(facts), rows_without_step_table(facts), per_class_table(facts)]
    return Report(
        name=facts.run.name,
        title=source.options.title or facts.run.name,
        data=report_data(facts, diagnosis, source.stages),
        headline=headline(facts, diagnosis),
        stages=stages,
        stage_problems=stage_problems(source.stages),
        findings=findings,
        checks=_checks_table(diagnosis),
        notices=for_readers(facts.run.notices),
        notes=source.options.notes,
        weights=_describe_weights(facts),
        results=evaluation_tables(facts),
        other_results=drop_empty_tables(other_results),
        predictions=predictions,
        figures=[*curve_figures, *bar_figures],
        not_drawn=not_drawn(facts, charts),
        history=history_table(facts),
        details=details(facts, source.stages),
        logged=logged_values(facts),
        paper_tables=drop_empty_tables([score_table(facts)]),
        in_comparison=source.options.in_comparison,
    )


def _first_figure_by_event(figures: list[Figure]) -> dict[str, Figure]:
    """Return the first figure that marks each event, by the event's id. A finding's event has the finding's id."""
    by_event: dict[str, Figure] = {}
    for figure in figures:
        for event in figure.chart.events:
            by_event.setdefault(event.id, figure)
    return by_event


def _checks_table(diagnosis: Diagnosis) -> Table:
    """Return a row for each check, with those that found something first."""
    order = list(_ENDINGS)
    endings = diagnosis.endings
    rows = []
    for check in sorted(endings, key=lambda check: order.index(endings[check])):
        outcome = _ENDINGS[endings[check]]
        rows.append([Cell(check.title, key=check.id), Cell(outcome)])
    return Table("Checks", headings("Check", "Result"), rows, folded=True)


def _describe_weights(facts: Facts) -> str:
    if not (facts.evaluations or facts.result.scores or facts.selection):
        return ""
    weights = facts.result.weights
    is_last = weights.kind in ("final", "latest", "checkpoint") and not weights.doubt and not weights.is_changed
    if is_last and facts.evaluations:  # The verdict and the table's heading already name the model.
        return selection_in_words(facts)
    return sentences(selection_in_words(facts), weights_in_words(facts), selection_bias_note(facts))
