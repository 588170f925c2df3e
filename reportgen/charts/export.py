"""Saves charts as SVG, PNG and PDF, with the same bytes every time.

The bytes stay the same because the style starts from matplotlib's defaults, the ids in an SVG come from a fixed salt,
and no file gets a date or the name of the software that made it.
"""

import io
import re
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from PIL import Image

from reportgen.charts.chart import ROLES, VARIABLES, Chart, Forms, Picture, curve_colour
from reportgen.charts.drawing import IMAGE, PAGE, PAPER, add_heading, draw
from reportgen.charts.fonts import romanised

_DPI = 160
_POINTS_PER_INCH = 72
_MAX_PNG_BYTES = 100_000  # The Hub's Git server is reported to refuse larger binaries.
# A PNG's palette has each colour in several strengths, mixed with white. The first set that keeps the file small
# enough is used, or else the last one.
_PALETTE_STRENGTHS = ((1, 0.85, 0.7, 0.55, 0.4, 0.28, 0.14), (1, 0.6, 0.28), (1,))
_TRUETYPE = 42  # The value of `pdf.fonttype` that avoids Type 3 fonts.
_MISSING_GLYPH_WARNINGS = r"Glyph \d+ .* missing from|Matplotlib currently does not support"
_STYLE: dict[Any, Any] = {
    "font.family": "DejaVu Sans",
    "font.size": PAGE.font_size,
    "text.color": ROLES["muted"],
    "text.parse_math": False,
    "axes.labelcolor": ROLES["muted"],
    "axes.edgecolor": ROLES["faint"],
    "axes.facecolor": "none",
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.color": ROLES["grid"],
    "xtick.color": ROLES["faint"],
    "xtick.labelcolor": ROLES["muted"],
    "xtick.minor.size": 3,
    "xtick.minor.pad": 1.5,
    "ytick.labelcolor": ROLES["muted"],
    "ytick.left": False,
    "ytick.major.pad": 0,
    "legend.frameon": False,
    "legend.borderpad": 0,
    "legend.borderaxespad": 0,
    "legend.handlelength": 1.4,
    "legend.handletextpad": 0.5,
    "legend.columnspacing": 1.4,
    "legend.labelcolor": ROLES["ink"],
    "svg.fonttype": "none",  # Text stays text, and is not turned into paths.
    "svg.hashsalt": "reportgen",
}
# rcParams are global, and a caller may build in threads.
_STYLE_LOCK = threading.Lock()


def export(charts: Sequence[Chart], forms: Forms) -> list[Picture]:
    """Draw each chart in the forms that are wanted."""
    with _chart_style():
        return [_make_picture(chart, forms) for chart in charts]


@contextmanager
def _chart_style() -> Iterator[None]:
    """Start from matplotlib's defaults, so that a matplotlibrc changes nothing, and put the caller's settings back."""
    with _STYLE_LOCK, mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()
        mpl.rcParams.update(_STYLE)
        # An SVG keeps every character, and the browser finds a font for it.
        warnings.filterwarnings("ignore", _MISSING_GLYPH_WARNINGS)
        yield


def _make_picture(chart: Chart, forms: Forms) -> Picture:
    # The size and the areas are those of the inline SVG, so they are read before `add_heading` resizes the figure.
    figure = draw(chart)
    width_in_inches, height_in_inches = figure.get_size_inches()
    width = float(width_in_inches) * _POINTS_PER_INCH
    height = float(height_in_inches) * _POINTS_PER_INCH
    areas = []
    for axes in figure.axes:
        box = axes.get_position()
        # matplotlib measures from the bottom, and SVG from the top.
        top = (1 - box.y1) * height
        bottom = (1 - box.y0) * height
        areas.append((box.x0 * width, box.x1 * width, top, bottom))

    inline_svg = None
    if forms.inline:
        inline_svg = _adapt_to_page(_save_svg(figure, background="none"), chart.slug)

    image = None
    if forms.image == "png":
        drawable = romanised(chart)
        if drawable is not chart:
            figure = draw(drawable)
        add_heading(figure, drawable, IMAGE, titled=True)
        image = _save_png(figure, chart)
    elif forms.image == "svg":
        add_heading(figure, chart, IMAGE, titled=True)
        image = _save_svg(figure, background=ROLES["paper"]).encode()

    pdf = _save_pdf(romanised(chart)) if forms.pdf else None
    return Picture(inline_svg, (width, height), tuple(areas), image, pdf)


def _save_svg(figure: Figure, background: str) -> str:
    """Return the figure as a compact SVG, without the XML prolog."""
    buffer = io.StringIO()
    no_metadata = {"Date": None, "Creator": None, "Format": None, "Type": None}
    figure.savefig(buffer, format="svg", facecolor=background, metadata=no_metadata)
    document = buffer.getvalue()
    svg = document[document.index("<svg") :]

    used_ids = set(re.findall(r'(?:href="#|url\(#)([\w-]+)', svg))
    # Shorten each tag, and drop the space before it.
    # Text is escaped in the SVG, so working on tags alone leaves names from the log untouched.
    return re.sub(r"\s*(<[^>]+>)", lambda match: _compact_tag(match[1], used_ids), svg)


def _compact_tag(tag: str, used_ids: set[str]) -> str:
    """Rewrite one tag of an SVG: `<g id="curve-0">` becomes `<g data-curve="0">`, and `<g id="text_1">` just `<g>`."""

    def keep_if_used(attribute: re.Match[str]) -> str:
        return attribute[0] if attribute[1] in used_ids else ""

    # Several elements belong to one curve, and an id has to be unique.
    tag = re.sub(r' id="curve-(\d+)"', r' data-curve="\1"', tag)
    tag = re.sub(r' id="([^"]*)"', keep_if_used, tag)
    # The reader's machine may not have the font.
    tag = re.sub(r"'DejaVu Sans'[^;\"]*", "'DejaVu Sans', sans-serif", tag)
    if tag.startswith("<path"):
        # A path needs no space around its commands: `M 1 2 L 3 4` becomes `M 1 2L3 4`.
        tag = re.sub(r"\s+([LMCz])\s*", r"\1", tag)
    # Cut every number to two decimals.
    return re.sub(r"(\d\.\d\d)\d+", r"\1", tag)


def _adapt_to_page(svg: str, slug: str) -> str:
    """Adapt an SVG to the page: prefix its ids, use the page's colour variables, and drop its global style rule."""
    variables = {colour: f"var(--{name}, {colour})" for name, colour in VARIABLES.items()}

    def colour_as_variable(colour: re.Match[str]) -> str:
        return variables.get(colour[0], colour[0])

    def adapt_tag(match: re.Match[str]) -> str:
        tag = match[0].replace("xlink:href", "href")
        # All charts of a page share one space of ids, so `id="p1"` becomes `id="loss--p1"`.
        tag = re.sub(r'( id="|href="#|url\(#)', rf"\g<1>{slug}--", tag)
        # `fill: #1f2328` becomes `fill: var(--ink, #1f2328)`.
        return re.sub(r"(?<=: )#[0-9a-f]{6}", colour_as_variable, tag)

    svg = re.sub(r"<style.*?</style>", "", svg, flags=re.DOTALL)
    # The root element keeps only its viewBox, so that the page decides the size.
    svg = re.sub(r'<svg[^>]*?( viewBox="[^"]*")[^>]*>', r'<svg aria-hidden="true"\1>', svg, count=1)
    return re.sub(r"<[^>]+>", adapt_tag, svg).strip()


def _save_png(figure: Figure, chart: Chart) -> bytes:
    """Return the figure as a PNG with a palette of the chart's own colours, a third of the size of full colour."""
    figure.set_dpi(_DPI)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()  # type: ignore[no-untyped-call]
    pixels = np.asarray(canvas.buffer_rgba())  # type: ignore[no-untyped-call]
    image = Image.fromarray(pixels).convert("RGB")

    colours = _colours_in(chart)
    for strengths in _PALETTE_STRENGTHS:
        palette = _make_palette(colours, strengths)
        buffer = io.BytesIO()
        image.quantize(palette=palette, dither=Image.Dither.NONE).save(buffer, "png")
        if buffer.tell() < _MAX_PNG_BYTES:
            break
    return buffer.getvalue()


def _colours_in(chart: Chart) -> list[str]:
    """Return the colours of the texts and events, and then each colour of the curves or bars once."""
    colours = [ROLES[role] for role in ("ink", "muted", "error", "warning", "info")]
    if chart.curves:
        colours.extend(dict.fromkeys(curve_colour(curve.colour) for curve in chart.curves))
    else:
        colours.append(curve_colour(0))
    return colours


def _make_palette(colours: Sequence[str], strengths: Sequence[float]) -> Image.Image:
    """Return a palette of white, the grid's colour, and each colour in each strength. Pillow takes it as an image."""
    white = (1, 1, 1)
    shades = [np.array(white), np.array(to_rgb(ROLES["grid"]))]
    for colour in colours:
        distance_from_white = 1 - np.array(to_rgb(colour))
        for strength in strengths:
            shades.append(1 - strength * distance_from_white)
    channels = (255 * np.array(shades)).round().astype(np.uint8)
    palette = Image.new("P", (1, 1))
    palette.putpalette(channels.tobytes())
    return palette


def _save_pdf(chart: Chart) -> bytes:
    """Return the chart as a PDF for a paper: with no title, and without the Type 3 fonts that publishers refuse."""
    settings: dict[Any, Any] = {
        "font.size": PAPER.font_size,
        "pdf.fonttype": _TRUETYPE,
        "text.color": ROLES["ink"],
        "axes.labelcolor": ROLES["ink"],
        "xtick.labelcolor": ROLES["ink"],
        "ytick.labelcolor": ROLES["ink"],
    }
    no_metadata = {"CreationDate": None, "Creator": None, "Producer": None}
    buffer = io.BytesIO()
    with mpl.rc_context(settings):
        figure = draw(chart, PAPER)
        add_heading(figure, chart, PAPER, titled=False)
        figure.savefig(buffer, format="pdf", metadata=no_metadata)
    return buffer.getvalue()
