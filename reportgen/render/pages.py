"""Fills the templates of the HTML and Markdown pages."""

from typing import TYPE_CHECKING

from reportgen.config.schema import Config
from reportgen.render.embedded import Embedded, bucket_note, embedded_log
from reportgen.render.figures import Drawn
from reportgen.render.logo import logo_address
from reportgen.render.templating import render
from reportgen.report.run.report import Report

if TYPE_CHECKING:
    from reportgen.report.comparison.index import Index


def report_page(name: str, report: Report, figures: list[Drawn], config: Config) -> str:
    """Return a run's page from the template with this name."""
    is_html = name.endswith(".html")
    log = embedded_log(report.logged, [figure.chart for figure in report.figures]) if is_html else Embedded()
    notes = None
    if report.notes:
        from reportgen.render.notes import notes_as_html, notes_as_markdown

        convert = notes_as_html if is_html else notes_as_markdown
        notes = convert(report.notes, config.images)
    context = {
        "log": log,
        "remarks": {one.figure: bucket_note(one.figure.chart, log.bucketed) for one in figures},
        "drawn_bars": [one for one in figures if one.figure.chart.bars],
        "notes": notes,
        "logo": logo_address(name, config, of_a_run=True),
        "sections": list(dict.fromkeys(config.sections)),
    }
    return render(
        name, config.templates, report=report, figures=[one for one in figures if not one.figure.chart.bars], **context
    )


def index_page(name: str, index: "Index", figures: list[Drawn], config: Config) -> str:
    """Return the comparison's page from the template with this name."""
    logo = logo_address(name, config, of_a_run=False)
    return render(name, config.templates, index=index, logo=logo, drawn={one.figure: one for one in figures})
