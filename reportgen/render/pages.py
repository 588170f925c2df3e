"""Fills the templates of the HTML and Markdown pages, and places their figures."""

import base64
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from markupsafe import Markup

from reportgen.charts.chart import Chart, Forms, Picture, css_colour
from reportgen.config.schema import Config
from reportgen.render.embedded import Embedded, bucket_note, embedded_log, figure_data
from reportgen.render.formats import logo_address
from reportgen.render.templating import render
from reportgen.report.figures import Figure
from reportgen.report.run.report import Report

if TYPE_CHECKING:
    from reportgen.report.comparison.index import Index


@dataclass(frozen=True)
class LegendEntry:
    index: int
    label: str
    key: str
    """The logged name, where the label differs from it."""
    colour: str
    look: str
    """CSS classes."""


@dataclass(frozen=True)
class Drawn:
    figure: Figure
    legend: list[LegendEntry]
    svg: Markup
    data: dict[str, Any]
    """What the page's script needs to redraw the figure."""
    image: Markup
    """The address of the image, for Markdown."""


def forms_of(wanted: Collection[str], config: Config) -> Forms:
    """Return the forms in which to draw, given those that the formats show."""
    return Forms("inline" in wanted, _image_type(config) if "image" in wanted else None, "pdf" in wanted)


def _image_type(config: Config) -> Literal["png", "svg"]:
    return "svg" if config.markdown.images == "svg" else "png"


def place_figures(
    figures: Sequence[Figure], pictures: Sequence[Picture], config: Config, *, of_a_run: bool
) -> tuple[list[Drawn], dict[str, bytes]]:
    """Return the figures as the templates need them, and the contents of their files by path."""
    folder = "figures" if of_a_run else "index-figures"
    drawn, files = [], {}
    for figure, picture in zip(figures, pictures, strict=True):
        image = f"{folder}/{figure.slug}.{_image_type(config)}"
        if picture.image and config.markdown.images == "embedded":
            image = f"data:image/png;base64,{base64.b64encode(picture.image).decode()}"
        elif picture.image:
            files[image] = picture.image
        if picture.pdf:
            files[f"paper/{figure.slug}.pdf"] = picture.pdf
        drawn.append(_drawn(figure, picture, image, of_a_run))
    return drawn, files


def _drawn(figure: Figure, picture: Picture, image: str, of_a_run: bool) -> Drawn:
    data = {} if figure.chart.bars else figure_data(figure.chart, picture, from_log=of_a_run)
    return Drawn(figure, _legend(figure.chart), Markup(picture.inline_svg or ""), data, Markup(image))


def _legend(chart: Chart) -> list[LegendEntry]:
    entries = []
    for index, curve in enumerate(chart.curves):
        if curve.colour is not None:
            look = f"{curve.style} dashed" if curve.dashed else curve.style
            key = "" if curve.key == curve.label else curve.key
            entries.append(LegendEntry(index, curve.label, key, css_colour(curve.colour), look))
    return entries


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
