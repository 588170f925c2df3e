"""Drawn charts as the templates place them."""

import base64
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from markupsafe import Markup

from reportgen.charts.chart import Chart, Curve
from reportgen.charts.palette import curve_colour
from reportgen.config.schema import Config
from reportgen.run import Floats
from reportgen.wording import printable

_DIGITS = 7  # As many as a 32-bit float holds.


@dataclass(frozen=True)
class LegendEntry:
    index: int
    label: str
    colour: str
    marked: bool


@dataclass(frozen=True)
class Figure:
    slug: str
    title: str
    caption: str
    alt: str
    legend: list[LegendEntry]
    svg: Markup
    readout: dict[str, Any]
    """What the page's script needs to show the logged values under the cursor."""
    image: Markup
    """The address of the image, for Markdown."""


def place_figures(charts: Sequence[Chart], config: Config, folder: str) -> tuple[list[Figure], dict[str, bytes]]:
    """Draw the charts. Return them with the image files that the Markdown refers to, by path."""
    from reportgen.charts.export import export  # matplotlib takes longer to import than all the rest.

    images = config.markdown.images
    wanted: Literal["png", "svg"] | None = None if "md" not in config.formats else "svg" if images == "svg" else "png"
    figures, files = [], {}
    for picture in export(charts, inline="html" in config.formats, file=wanted):
        chart = picture.chart
        image = f"{folder}/{chart.slug}.{wanted}"
        if picture.file and images == "embedded":
            image = f"data:image/png;base64,{base64.b64encode(picture.file).decode()}"
        elif picture.file:
            files[image] = picture.file
        named = {index: curve for index, curve in enumerate(chart.curves) if curve.colour is not None}
        legend = [
            LegendEntry(index, one.label, css_colour(one.colour), one.style == "markers")
            for index, one in named.items()
        ]
        readout = {
            "axis": chart.x.label,
            "range": [chart.x.low, chart.x.high],
            "area": [round(share, 5) for share in picture.area],
            "curves": [_readout(index, curve) for index, curve in named.items()],
        }
        svg = Markup(picture.inline_svg or "")
        figures.append(Figure(chart.slug, chart.title, chart.caption, chart.alt, legend, svg, readout, Markup(image)))
    return figures, files


def css_colour(index: int | None) -> str:
    return f"var(--series-{index}, {curve_colour(index)})"


def _readout(index: int, curve: Curve) -> dict[str, Any]:
    return {
        "index": index,
        "label": printable(curve.label),
        "suffix": curve.suffix,
        "x": [int(x) if x.is_integer() else float(f"{x:.4g}") for x in curve.x.tolist()],
        "y": _rounded(curve.y, _DIGITS),
        "epochs": None if curve.epochs is None else _rounded(curve.epochs, 4),
    }


def _rounded(values: Floats, digits: int) -> list[float | str]:
    """JSON has no NaN, so a non-finite value goes as the text that JavaScript reads back as one."""
    words = {math.inf: "Infinity", -math.inf: "-Infinity"}
    return [
        float(f"{value:.{digits}g}") if math.isfinite(value) else words.get(value, "NaN") for value in values.tolist()
    ]
