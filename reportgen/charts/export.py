"""Saves charts as SVG, PNG and PDF, with the same bytes every time."""

import io
import re
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from PIL import Image

from reportgen.charts.chart import ROLES, VARIABLES, Chart, Forms, Picture, curve_colour
from reportgen.charts.drawing import IMAGE, PAGE, PAPER, add_heading, draw

_DPI = 160
_POINTS_PER_INCH = 72
_MAX_PNG_BYTES = 100_000  # The Hub's Git server is reported to refuse larger binaries.
# matplotlib ships only DejaVu, which has no CJK. These are used for a name that needs them, where installed.
_FALLBACK_FONTS = ("Noto Sans CJK JP", "Noto Sans CJK SC", "Microsoft YaHei", "Malgun Gothic", "Arial Unicode MS")
_STYLE = {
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
    "svg.fonttype": "none",
    "svg.hashsalt": "reportgen",
}
# rcParams are global, and a caller may build in threads.
_ONE_AT_A_TIME = threading.Lock()


def export(charts: Sequence[Chart], forms: Forms) -> list[Picture]:
    """Draw each chart in the forms that are wanted."""
    with _own_style():
        return [_picture(chart, forms) for chart in charts]


@contextmanager
def _own_style() -> Iterator[None]:
    """Start from matplotlib's defaults, so that a matplotlibrc changes nothing, and put the caller's settings back."""
    with _ONE_AT_A_TIME, mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()
        installed = {font.name for font in font_manager.fontManager.ttflist}
        fonts = ["DejaVu Sans", *(font for font in _FALLBACK_FONTS if font in installed)]
        settings: dict[Any, Any] = {**_STYLE, "font.family": fonts}
        mpl.rcParams.update(settings)
        warnings.filterwarnings("ignore", r"Glyph \d+ .* missing from|Matplotlib currently does not support")
        yield


def _picture(chart: Chart, forms: Forms) -> Picture:
    figure = draw(chart)
    width, height = (float(inches) * _POINTS_PER_INCH for inches in figure.get_size_inches())
    boxes = [axes.get_position() for axes in figure.axes]
    areas = tuple((box.x0 * width, box.x1 * width, (1 - box.y1) * height, (1 - box.y0) * height) for box in boxes)
    inline_svg = _for_page(_svg(figure, "none"), chart.slug) if forms.inline else None
    image = None
    if forms.image:
        add_heading(figure, chart, IMAGE, titled=True)
        image = _png(figure, chart) if forms.image == "png" else _svg(figure, ROLES["paper"]).encode()
    return Picture(inline_svg, (width, height), areas, image, _pdf(chart) if forms.pdf else None)


def _pdf(chart: Chart) -> bytes:
    """Return the chart as a PDF for a paper: with no title, and without the Type 3 fonts that publishers refuse."""
    black = dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), ROLES["ink"])
    settings: dict[Any, Any] = {"font.size": PAPER.font_size, "pdf.fonttype": 42, **black}
    with mpl.rc_context(settings):
        figure = draw(chart, PAPER)
        add_heading(figure, chart, PAPER, titled=False)
        buffer = io.BytesIO()
        figure.savefig(buffer, format="pdf", metadata=dict.fromkeys(("CreationDate", "Creator", "Producer")))
    return buffer.getvalue()


def _svg(figure: Figure, background: str) -> str:
    buffer = io.StringIO()
    figure.savefig(
        buffer, format="svg", facecolor=background, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
    )
    text = buffer.getvalue()
    text = text[text.index("<svg") :]
    used = set(re.findall(r'(?:href="#|url\(#)([\w-]+)', text))
    # Text is escaped in the SVG, so working on tags alone leaves names from the log untouched.
    return re.sub(r"\s*(<[^>]+>)", lambda match: _compact(match[1], used), text)


def _compact(tag: str, used_ids: set[str]) -> str:
    tag = re.sub(r' id="curve-(\d+)"', r' data-curve="\1"', tag)
    tag = re.sub(r' id="([^"]*)"', lambda match: match[0] if match[1] in used_ids else "", tag)
    tag = re.sub(r"'DejaVu Sans'[^;\"]*", "'DejaVu Sans', sans-serif", tag)
    if tag.startswith("<path"):
        tag = re.sub(r"\s+([LMCz])\s*", r"\1", tag)
    return re.sub(r"(\d\.\d\d)\d+", r"\1", tag)


def _for_page(svg: str, slug: str) -> str:
    """Adapt an SVG to the page: prefix its ids, use the page's colour variables, and drop its global style rule."""
    variables = {colour: f"var(--{name}, {colour})" for name, colour in VARIABLES.items()}

    def adapted(match: re.Match[str]) -> str:
        tag = re.sub(r'( id="|href="#|url\(#)', rf"\g<1>{slug}--", match[0].replace("xlink:href", "href"))
        return re.sub(r"(?<=: )#[0-9a-f]{6}", lambda colour: variables.get(colour[0], colour[0]), tag)

    svg = re.sub(r"<style.*?</style>", "", svg, flags=re.DOTALL)
    svg = re.sub(r'<svg[^>]*?( viewBox="[^"]*")[^>]*>', r'<svg aria-hidden="true"\1>', svg, count=1)
    return re.sub(r"<[^>]+>", adapted, svg).strip()


def _png(figure: Figure, chart: Chart) -> bytes:
    """Return the figure as a PNG with a palette of the chart's own colours, a third of the size of full colour."""
    figure.set_dpi(_DPI)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()  # type: ignore[no-untyped-call]
    image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")  # type: ignore[no-untyped-call]
    inks = [ROLES[role] for role in ("ink", "muted", "error", "warning", "info")]
    inks += dict.fromkeys(curve_colour(curve.colour) for curve in chart.curves) or [curve_colour(0)]
    for strengths in ((1, 0.85, 0.7, 0.55, 0.4, 0.28, 0.14), (1, 0.6, 0.28), (1,)):
        shades = [1 - strength * (1 - np.array(to_rgb(ink))) for ink in inks for strength in strengths]
        palette = Image.new("P", (1, 1))
        palette.putpalette(
            (255 * np.array([(1, 1, 1), to_rgb(ROLES["grid"]), *shades])).round().astype(np.uint8).tobytes()
        )
        buffer = io.BytesIO()
        image.quantize(palette=palette, dither=Image.Dither.NONE).save(buffer, "png")
        if buffer.tell() < _MAX_PNG_BYTES:
            break
    return buffer.getvalue()
