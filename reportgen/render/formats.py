"""Defines the output formats, and renders a report or a comparison in those that are asked for.

Jinja and matplotlib are slow to import, so only a format that needs them loads them.
"""

import json
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from reportgen.config.images import data_address
from reportgen.config.schema import Config

if TYPE_CHECKING:
    from reportgen.render.pages import Drawn
    from reportgen.report.comparison.index import Index
    from reportgen.report.diff import DiffReport
    from reportgen.report.run.card import CardSection
    from reportgen.report.run.report import Report

Files = dict[str, bytes]
"""The contents of files, by their paths within a report's folder."""


FigureForm = Literal["inline", "image", "pdf"]
"""How a format shows a figure: as SVG inside the page, as an image file beside it, or as a PDF file."""


@dataclass(frozen=True, kw_only=True)
class Format:
    report_file: str
    index_file: str | None
    """None if a comparison has no file in this format."""
    text: "Callable[[str, Any, list[Drawn], Config], str]"
    """Returns the file's text, given the file's name, a Report or an Index, its figures and the config."""
    figures: FigureForm | None


def json_text(data: object) -> str:
    """Return data as strict, indented JSON."""
    return json.dumps(data, indent=2, allow_nan=False) + "\n"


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
_TEXT_FILES = (".html", ".md", ".svg", ".tex")
REPORT_FILES = {one.report_file for one in FORMATS.values()}
INDEX_FILES = {one.index_file for one in FORMATS.values() if one.index_file}


def report_formats(config: Config) -> dict[str, Format]:
    """Return the formats that are asked for, by the name of a run's file."""
    return {FORMATS[name].report_file: FORMATS[name] for name in config.formats}


def index_formats(config: Config) -> dict[str, Format]:
    """Return the formats that are asked for, by the name of the comparison's file."""
    return {file: FORMATS[name] for name in config.formats if (file := FORMATS[name].index_file)}


def report_files(report: "Report", config: Config, helper: Executor | None = None) -> Files:
    """Return all files of a run's report."""
    files = _files(report, report_formats(config), config, helper, of_a_run=True)
    if report.notes and config.images and any(one.figures == "image" for one in report_formats(config).values()):
        from reportgen.render.notes import image_files

        files |= _tidied(image_files(report.notes, config.images))
    return files


def index_files(index: "Index", config: Config, helper: Executor | None = None) -> Files:
    """Return all files of a comparison."""
    return _files(index, index_formats(config), config, helper, of_a_run=False)


def card_section(card: "CardSection", config: Config) -> str:
    """Return the Markdown of a model card's section."""
    from reportgen.render.notes import notes_as_markdown
    from reportgen.render.templating import render

    notes = notes_as_markdown(card.report.notes, config.images, f"{card.folder}/") if card.report.notes else None
    context = {"card": card, "report": card.report, "notes": notes, "image_type": config.markdown.images}
    text = render("card.md", config.templates, **context)
    return _tidy(text.encode()).decode()


def diff_text(diff: "DiffReport", config: Config) -> str:
    """Return a diff as Markdown."""
    from reportgen.render.templating import render

    return render("diff.md", config.templates, diff=diff)


def _files(
    subject: "Report | Index", formats: dict[str, Format], config: Config, helper: Executor | None, *, of_a_run: bool
) -> Files:
    figures: list[Drawn] = []
    files: Files = {}
    forms = {one.figures for one in formats.values() if one.figures}
    if subject.figures and forms:
        from reportgen.charts.pictures import start_drawing
        from reportgen.render.pages import forms_of, place_figures

        wait_for_pictures = start_drawing([figure.chart for figure in subject.figures], forms_of(forms, config), helper)
        from reportgen.render.templating import prepare

        prepare([name for name, one in formats.items() if one.text is _as_page], config.templates)
        figures, files = place_figures(subject.figures, wait_for_pictures(), config, of_a_run=of_a_run)
    if "image" in forms:
        files |= logo_files(config, of_a_run=of_a_run)
    for name, one in formats.items():
        files[name] = one.text(name, subject, figures, config).encode()
    return _tidied(files)


def _tidied(files: Files) -> Files:
    return {name: _tidy(contents) if name.endswith(_TEXT_FILES) else contents for name, contents in files.items()}


def _tidy(text: bytes) -> bytes:
    """Leave nothing for a formatter or a pre-commit hook to change, because that would count as an edit."""
    return b"\n".join(line.rstrip() for line in text.rstrip().split(b"\n")) + b"\n"


def logo_files(config: Config, *, of_a_run: bool) -> dict[str, bytes]:
    """Return the logo by its path beside the Markdown, or nothing if there is none or it is embedded."""
    if config.logo is None or config.logo_image is None or config.markdown.images == "embedded":
        return {}
    folder = "figures" if of_a_run else "index-figures"
    return {f"{folder}/own-logo{config.logo.suffix.lower()}": config.logo_image}


def logo_address(page: str, config: Config, *, of_a_run: bool) -> str | None:
    """Return the address from which the page with this name shows the logo."""
    if config.logo is None or config.logo_image is None:
        return None
    beside = {} if page.endswith(".html") else logo_files(config, of_a_run=of_a_run)
    return next(iter(beside), None) or data_address(config.logo.suffix.lower(), config.logo_image)
