"""Fills the templates of the HTML and Markdown pages, and places their figures."""

import base64
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from markupsafe import Markup

from reportgen.charts.chart import Chart, Forms, Picture, css_colour
from reportgen.config.schema import Config
from reportgen.render.embedded import Embedded, bucket_note, embedded_log, figure_data
from reportgen.render.formats import figure_folder, logo_address
from reportgen.render.templating import render
from reportgen.report.figures import Figure
from reportgen.report.run.report import Report

if TYPE_CHECKING:
    from reportgen.report.comparison.index import Index


@dataclass(frozen=True)
class LegendEntry:
    """One curve in the legend of a figure."""

    index: int
    """The position of the curve in its chart, by which the page's script finds it."""
    label: str
    key: str
    """The logged name, where the label differs from it."""
    colour: str
    look: str
    """CSS classes."""


@dataclass(frozen=True)
class Drawn:
    """A figure that has been drawn, as the templates need it."""

    figure: Figure
    legend: list[LegendEntry]
    svg: Markup
    """The picture, for HTML."""
    data: dict[str, Any]
    """What the page's script needs to redraw the figure. It is empty for a bar chart."""
    image: Markup
    """The address of the image, for Markdown."""


def report_page(name: str, report: Report, figures: list[Drawn], config: Config) -> str:
    """Return a run's page from the template with this name."""
    is_html = name.endswith(".html")
    if is_html:
        log = embedded_log(report.logged, [figure.chart for figure in report.figures])
    else:
        log = Embedded()

    curve_figures = []
    bar_figures = []
    remarks = {}
    for drawn in figures:
        chart = drawn.figure.chart
        remarks[drawn.figure] = bucket_note(chart, log.bucketed)
        if chart.bars:
            bar_figures.append(drawn)
        else:
            curve_figures.append(drawn)

    return render(
        name,
        config.templates,
        report=report,
        figures=curve_figures,
        log=log,
        remarks=remarks,
        drawn_bars=bar_figures,
        notes=_convert_notes(report.notes, config, is_html=is_html),
        logo=logo_address(name, config, for_run=True),
        sections=list(dict.fromkeys(config.sections)),  # A section that is listed twice is shown once.
    )


def index_page(name: str, index: "Index", figures: list[Drawn], config: Config) -> str:
    """Return the comparison's page from the template with this name."""
    logo = logo_address(name, config, for_run=False)
    drawn_by_figure = {drawn.figure: drawn for drawn in figures}
    return render(name, config.templates, index=index, logo=logo, drawn=drawn_by_figure)


def forms_to_draw(wanted: Collection[str], config: Config) -> Forms:
    """Return the forms in which to draw, given those that the formats show."""
    image_type = _image_type(config) if "image" in wanted else None
    return Forms(inline="inline" in wanted, image=image_type, pdf="pdf" in wanted)


def place_figures(
    figures: Sequence[Figure], pictures: Sequence[Picture], config: Config, *, for_run: bool
) -> tuple[list[Drawn], dict[str, bytes]]:
    """Return the figures as the templates need them, and the contents of their files by path."""
    folder = figure_folder(for_run=for_run)
    drawn_figures = []
    files = {}
    for figure, picture in zip(figures, pictures, strict=True):
        image_address = f"{folder}/{figure.slug}.{_image_type(config)}"
        if picture.image and config.markdown.images == "embedded":
            image_address = f"data:image/png;base64,{base64.b64encode(picture.image).decode()}"
        elif picture.image:
            files[image_address] = picture.image
        if picture.pdf:
            files[f"paper/{figure.slug}.pdf"] = picture.pdf

        script_data = {}
        if not figure.chart.bars:
            # Only a run's page holds a log from which the curves can take their values.
            script_data = figure_data(figure.chart, picture, from_log=for_run)
        drawn = Drawn(
            figure=figure,
            legend=_legend(figure.chart),
            svg=Markup(picture.inline_svg or ""),
            data=script_data,
            image=Markup(image_address),
        )
        drawn_figures.append(drawn)
    return drawn_figures, files


def _convert_notes(notes: str | None, config: Config, *, is_html: bool) -> Markup | None:
    if not notes:
        return None
    from reportgen.render.notes import notes_as_html, notes_as_markdown

    if is_html:
        return notes_as_html(notes, config.images)
    return notes_as_markdown(notes, config.images)


def _image_type(config: Config) -> Literal["png", "svg"]:
    """Return the type of the images in Markdown. Embedded ones are PNG."""
    return "svg" if config.markdown.images == "svg" else "png"


def _legend(chart: Chart) -> list[LegendEntry]:
    entries = []
    for index, curve in enumerate(chart.curves):
        if curve.colour is None:
            continue
        look: str = curve.style
        if curve.dashed:
            look += " dashed"
        key = "" if curve.key == curve.label else curve.key
        entries.append(LegendEntry(index, curve.label, key, css_colour(curve.colour), look))
    return entries
