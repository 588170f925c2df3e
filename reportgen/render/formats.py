"""The table of output formats, and a report or a comparison in each that is asked for.

Jinja and matplotlib are slow to import, so only a format that needs them loads them.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from reportgen.config.schema import Config

if TYPE_CHECKING:
    from reportgen.render.figures import Drawn
    from reportgen.report.comparison.index import Index
    from reportgen.report.run.card import CardSection
    from reportgen.report.run.report import Report

Files = dict[str, bytes]
"""Contents, by path within a report's folder."""


@dataclass(frozen=True)
class Format:
    report_file: str
    index_file: str | None
    text: "Callable[[str, Any, list[Drawn], Config], str]"
    """From the file's name, its Report or Index, and their figures."""
    has_figures: bool


def json_text(data: object) -> str:
    return json.dumps(data, indent=2, allow_nan=False) + "\n"


def _as_json(name: str, subject: "Report | Index", figures: "list[Drawn]", config: Config) -> str:
    return json_text(subject.data)


def _as_csv(name: str, report: "Report", figures: "list[Drawn]", config: Config) -> str:
    from reportgen.render.csv_text import csv_text

    return csv_text(report.logged)


def _as_latex(name: str, subject: "Report | Index", figures: "list[Drawn]", config: Config) -> str:
    from reportgen.render.latex import latex_text

    return latex_text(subject.paper_tables)


def _as_page(name: str, subject: Any, figures: "list[Drawn]", config: Config) -> str:
    from reportgen.render.pages import index_page, report_page

    if name.startswith("index"):
        return index_page(name, subject, figures, config)
    return report_page(name, subject, figures, config)


FORMATS = {
    "html": Format("report.html", "index.html", _as_page, has_figures=True),
    "md": Format("report.md", "index.md", _as_page, has_figures=True),
    "json": Format("report.json", "index.json", _as_json, has_figures=False),
    "csv": Format("history.csv", None, _as_csv, has_figures=False),
    "paper": Format("paper/results.tex", "paper/results.tex", _as_latex, has_figures=True),
}


def report_formats(config: Config) -> dict[str, Format]:
    """The formats that are asked for, by the name of a run's file."""
    return {FORMATS[name].report_file: FORMATS[name] for name in config.formats}


def index_formats(config: Config) -> dict[str, Format]:
    """The formats that are asked for, by the name of the comparison's file."""
    return {file: FORMATS[name] for name in config.formats if (file := FORMATS[name].index_file)}


def report_files(report: "Report", config: Config) -> Files:
    files = _files(report, report_formats(config), config, of_a_run=True)
    if report.notes and config.images and "md" in config.formats:
        from reportgen.render.notes import image_files

        files |= image_files(report.notes, config.images)
    return files


def index_files(index: "Index", config: Config) -> Files:
    return _files(index, index_formats(config), config, of_a_run=False)


def card_section(card: "CardSection", config: Config) -> str:
    from reportgen.render.templating import render

    return render("card.md", config.templates, card=card, report=card.report, image_type=config.markdown.images)


def _files(subject: "Report | Index", formats: dict[str, Format], config: Config, *, of_a_run: bool) -> Files:
    figures: list[Drawn] = []
    files: Files = {}
    if subject.figures and any(one.has_figures for one in formats.values()):
        from reportgen.render.figures import draw_figures

        figures, files = draw_figures(subject.figures, config, of_a_run=of_a_run)
    for name, one in formats.items():
        files[name] = one.text(name, subject, figures, config).encode()
    return files
