"""Defines the output formats, and renders a report or a comparison in those that are asked for.

With every format, the folder of a run's report holds:

    report.html, report.md, report.json, history.csv
    figures/                                            the images that the Markdown shows
    paper/                                              results.tex, and each figure as a PDF

Jinja and matplotlib are slow to import, so only a format that needs them loads them.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from reportgen.charts.pictures import Helper, start_drawing
from reportgen.config.images import data_address
from reportgen.config.schema import Config
from reportgen.render.logo import logo_on_white

if TYPE_CHECKING:
    from reportgen.render.pages import Drawn
    from reportgen.report.comparison.index import Index
    from reportgen.report.diff import DiffReport
    from reportgen.report.run.card import CardSection
    from reportgen.report.run.report import Report

_TIDIED_SUFFIXES = (".html", ".md", ".svg", ".tex")

Files = dict[str, bytes]
"""The contents of files, by their paths within a report's folder."""

_FigureForm = Literal["inline", "image", "pdf"]
"""How a format shows a figure: as SVG inside the page, as an image file beside it, or as a PDF file."""


@dataclass(frozen=True, kw_only=True)
class Format:
    """An output format: the files that it writes, and how it makes them."""

    report_file: str
    index_file: str | None
    """None if a comparison has no file in this format."""
    text: "Callable[[str, Any, list[Drawn], Config], str]"
    """Returns the file's text, given the file's name, a Report or an Index, its figures and the config."""
    figures: _FigureForm | None
    """None if the format shows no figures."""


# The `text` function of each format


def _as_json(name: str, subject: "Report | Index", figures: "list[Drawn]", config: Config) -> str:
    return json_text(subject.data)


def _as_csv(name: str, report: "Report", figures: "list[Drawn]", config: Config) -> str:
    from reportgen.render.exports import csv_text

    return csv_text(report.logged)


def _as_latex(name: str, subject: "Report | Index", figures: "list[Drawn]", config: Config) -> str:
    from reportgen.render.exports import latex_text

    return latex_text(subject.paper_tables)


def _as_page(name: str, subject: Any, figures: "list[Drawn]", config: Config) -> str:
    from reportgen.render.pages import index_page, report_page

    if name.startswith("index"):
        return index_page(name, subject, figures, config)
    return report_page(name, subject, figures, config)


FORMATS = {
    "html": Format(report_file="report.html", index_file="index.html", text=_as_page, figures="inline"),
    "md": Format(report_file="report.md", index_file="index.md", text=_as_page, figures="image"),
    "json": Format(report_file="report.json", index_file="index.json", text=_as_json, figures=None),
    "csv": Format(report_file="history.csv", index_file=None, text=_as_csv, figures=None),
    "paper": Format(report_file="paper/results.tex", index_file="paper/results.tex", text=_as_latex, figures="pdf"),
}
REPORT_FILES = {output.report_file for output in FORMATS.values()}
INDEX_FILES = {output.index_file for output in FORMATS.values() if output.index_file}


def report_formats(config: Config) -> dict[str, Format]:
    """Return the formats that are asked for, by the name of a run's file."""
    return {FORMATS[name].report_file: FORMATS[name] for name in config.formats}


def index_formats(config: Config) -> dict[str, Format]:
    """Return the formats that are asked for and that a comparison has, by the name of its file."""
    formats = {}
    for name in config.formats:
        output = FORMATS[name]
        if output.index_file:
            formats[output.index_file] = output
    return formats


def report_files(report: "Report", config: Config, helper: Helper | None = None) -> Files:
    """Return all files of a run's report. `helper` is the process that draws the figures, if there is one."""
    formats = report_formats(config)
    files = _render_files(report, formats, config, helper, for_run=True)
    if report.notes and config.images and "image" in _figure_forms(formats):
        from reportgen.render.notes import image_files

        files |= _tidy_files(image_files(report.notes, config.images))
    return files


def index_files(index: "Index", config: Config, helper: Helper | None = None) -> Files:
    """Return all files of a comparison."""
    return _render_files(index, index_formats(config), config, helper, for_run=False)


def figure_notices(subject: "Report | Index", config: Config, *, for_run: bool) -> tuple[str, ...]:
    """Return what the author should know about the images of a report or a comparison."""
    from reportgen.charts.fonts import font_notices
    from reportgen.render.pages import forms_to_draw

    formats = report_formats(config) if for_run else index_formats(config)
    return font_notices([figure.chart for figure in subject.figures], forms_to_draw(_figure_forms(formats), config))


def card_section(card: "CardSection", config: Config) -> str:
    """Return the Markdown of a model card's section."""
    from reportgen.render.notes import notes_as_markdown
    from reportgen.render.templating import render

    notes = None
    if card.report.notes:
        notes = notes_as_markdown(card.report.notes, config.images, f"{card.folder}/")
    text = render(
        "card.md",
        config.templates,
        card=card,
        report=card.report,
        notes=notes,
        image_type=config.markdown.images,
    )
    return _tidy_whitespace(text.encode()).decode()


def diff_text(diff: "DiffReport", config: Config) -> str:
    """Return a diff as Markdown."""
    from reportgen.render.templating import render

    return render("diff.md", config.templates, diff=diff)


def json_text(data: object) -> str:
    """Return data as strict, indented JSON."""
    return json.dumps(data, indent=2, allow_nan=False) + "\n"


def figure_folder(*, for_run: bool) -> str:
    """Return the folder, beside the Markdown, that holds the images of a run's report or of a comparison."""
    return "figures" if for_run else "index-figures"


def logo_address(page: str, config: Config, *, for_run: bool) -> str | None:
    """Return the address from which the page with this name shows the logo. An HTML page always embeds it."""
    if config.logo is None or config.logo_image is None:
        return None
    if page.endswith(".html"):
        return data_address(config.logo.suffix.lower(), config.logo_image)
    suffix, contents = logo_on_white(config.logo.suffix.lower(), config.logo_image)
    if config.markdown.images == "embedded":
        return data_address(suffix, contents)
    return _logo_path(suffix, for_run=for_run)


def _logo_files(config: Config, *, for_run: bool) -> Files:
    """Return the logo by its path beside the Markdown, or nothing if there is none or it is embedded."""
    if config.logo is None or config.logo_image is None or config.markdown.images == "embedded":
        return {}
    suffix, contents = logo_on_white(config.logo.suffix.lower(), config.logo_image)
    return {_logo_path(suffix, for_run=for_run): contents}


def _logo_path(suffix: str, *, for_run: bool) -> str:
    return f"{figure_folder(for_run=for_run)}/own-logo{suffix}"


def _render_files(
    subject: "Report | Index", formats: dict[str, Format], config: Config, helper: Helper | None, *, for_run: bool
) -> Files:
    """Return the file of each format, and the images and PDFs that go with them."""
    figures: list[Drawn] = []
    files: Files = {}
    forms = _figure_forms(formats)
    if subject.figures and forms:
        figures, files = _draw_figures(subject, formats, config, helper, for_run=for_run)
    if "image" in forms:
        files |= _logo_files(config, for_run=for_run)
    for name, output in formats.items():
        files[name] = output.text(name, subject, figures, config).encode()
    return _tidy_files(files)


def _figure_forms(formats: dict[str, Format]) -> set[_FigureForm]:
    return {output.figures for output in formats.values() if output.figures}


def _draw_figures(
    subject: "Report | Index", formats: dict[str, Format], config: Config, helper: Helper | None, *, for_run: bool
) -> "tuple[list[Drawn], Files]":
    """Return the figures as the templates need them, and the files of those figures."""
    from reportgen.render.pages import forms_to_draw, place_figures

    charts = [figure.chart for figure in subject.figures]
    wait_for_pictures = start_drawing(charts, forms_to_draw(_figure_forms(formats), config), helper)

    # While the helper draws, this process has time to compile the templates.
    from reportgen.render.templating import precompile

    pages = [name for name, output in formats.items() if output.text is _as_page]
    precompile(pages, config.templates)
    return place_figures(subject.figures, wait_for_pictures(), config, for_run=for_run)


def _tidy_files(files: Files) -> Files:
    tidied = dict(files)
    for name, contents in files.items():
        if name.endswith(_TIDIED_SUFFIXES):
            tidied[name] = _tidy_whitespace(contents)
    return tidied


def _tidy_whitespace(text: bytes) -> bytes:
    """Remove the spaces at the end of each line, and end the text with one line break.

    That leaves nothing for a formatter or a pre-commit hook to change, which would count as an edit.
    """
    lines = text.rstrip().split(b"\n")
    return b"\n".join(line.rstrip() for line in lines) + b"\n"
