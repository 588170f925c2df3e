"""One run's report: what its pages say, and their files."""

from dataclasses import dataclass
from typing import Any

from reportgen.analysis.facts import Facts
from reportgen.charts.run_charts import run_charts
from reportgen.config.schema import Config
from reportgen.findings.diagnosis import Diagnosis
from reportgen.findings.finding import Finding
from reportgen.render.figures import Figure, place_figures
from reportgen.render.notes import Notes, cleaned_notes
from reportgen.render.templating import render
from reportgen.report.data import report_data
from reportgen.report.details import Details, details, not_drawn
from reportgen.report.headline import Headline, caveats, headline, verdict
from reportgen.report.history import history_table
from reportgen.report.results import curve_results, other_results, selection_in_words
from reportgen.report.table import Table


@dataclass(frozen=True)
class Report:
    """Templates are promised `name`, `title` and `data`."""

    name: str
    title: str
    data: dict[str, Any]
    headline: Headline
    findings: list[tuple[Finding, Figure | None]]
    """Each with the figure that marks it."""
    verdict: str
    caveats: list[str]
    notes: Notes | None
    selection: str
    results: list[Table]
    other_results: list[Table]
    figures: list[Figure]
    not_drawn: str
    history: Table | None
    details: Details
    images: dict[str, bytes]


def make_report(facts: Facts, diagnosis: Diagnosis, config: Config, title: str | None, notes: str | None) -> Report:
    charts = run_charts(facts, diagnosis.findings, config)
    figures, images = place_figures(charts, config, "figures")
    marked = {
        event.id: figure for chart, figure in reversed([*zip(charts, figures, strict=True)]) for event in chart.events
    }
    return Report(
        name=facts.run.name,
        title=title or facts.run.name,
        data=report_data(facts, diagnosis),
        headline=headline(facts, config.metrics),
        findings=[(finding, marked.get(finding.id)) for finding in diagnosis.findings],
        verdict=verdict(diagnosis),
        caveats=caveats(facts, diagnosis),
        notes=cleaned_notes(notes) if notes else None,
        selection=selection_in_words(facts),
        results=curve_results(facts),
        other_results=other_results(facts),
        figures=figures,
        not_drawn=not_drawn(facts, charts),
        history=history_table(facts),
        details=details(facts),
        images=images,
    )


def report_pages(report: Report, config: Config) -> dict[str, bytes]:
    names = [f"report.{suffix}" for suffix in config.formats if suffix != "json"]
    return {name: render(name, config.templates, report=report).encode() for name in names} | report.images
