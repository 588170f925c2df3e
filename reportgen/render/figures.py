"""Drawn charts as the templates place them."""

import base64
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from markupsafe import Markup

from reportgen.charts.backend import import_matplotlib
from reportgen.charts.chart import Curve, Picture
from reportgen.charts.palette import css_colour
from reportgen.config.schema import Config
from reportgen.report.figure import Figure
from reportgen.run import Floats
from reportgen.wording import printable

_DIGITS = 7  # As many as a 32-bit float holds.


@dataclass(frozen=True)
class LegendEntry:
    index: int
    label: str
    key: str
    """The logged name, where the label differs from it."""
    colour: str
    marked: bool


@dataclass(frozen=True)
class Drawn:
    figure: Figure
    legend: list[LegendEntry]
    svg: Markup
    readout: dict[str, Any]
    """What the page's script needs to show the logged values under the cursor."""
    image: Markup
    """The address of the image, for Markdown."""


def draw_figures(figures: Sequence[Figure], config: Config, folder: str) -> tuple[list[Drawn], dict[str, bytes]]:
    """Return the figures as drawn, and the image files that the Markdown refers to, by path."""
    import_matplotlib()  # Only now: it takes longer than all other imports together.
    from reportgen.charts.export import export

    image_type = _image_type(config)
    pictures = export([figure.chart for figure in figures], inline="html" in config.formats, file=image_type)
    drawn, files = [], {}
    for figure, picture in zip(figures, pictures, strict=True):
        image = f"{folder}/{figure.slug}.{image_type}"
        if picture.file and config.markdown.images == "embedded":
            image = f"data:image/png;base64,{base64.b64encode(picture.file).decode()}"
        elif picture.file:
            files[image] = picture.file
        drawn.append(_drawn(figure, picture, image))
    return drawn, files


def _image_type(config: Config) -> Literal["png", "svg"] | None:
    if "md" not in config.formats:
        return None
    return "svg" if config.markdown.images == "svg" else "png"


def _drawn(figure: Figure, picture: Picture, image: str) -> Drawn:
    chart = figure.chart
    named = {index: curve for index, curve in enumerate(chart.curves) if curve.colour is not None}
    legend = [
        LegendEntry(
            index,
            curve.label,
            "" if curve.key == curve.label else curve.key,
            css_colour(curve.colour),
            curve.style == "markers",
        )
        for index, curve in named.items()
    ]
    readout = {
        "axis": chart.x.label,
        "range": [chart.x.low, chart.x.high],
        "area": [round(share, 5) for share in picture.area],
        "curves": [_readout(index, curve) for index, curve in named.items()],
    }
    return Drawn(figure, legend, Markup(picture.inline_svg or ""), readout, Markup(image))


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
