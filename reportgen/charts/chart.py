"""Defines a chart as plain data, with its colours and all that is needed to draw it and to read values off it.

    Chart               One figure, with one horizontal Axis.
      Panel             One plot of the figure, with its own vertical Axis.
        Curve           One series or, in a comparison, one group of runs.
          Note          A marked point, such as the best value.
        Event           A vertical line, such as the step of a finding.
      Bar               A bar chart has bars instead of panels.

`run_charts` and `comparison_charts` make charts, and `export` turns each chart into a Picture.
"""

import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from reportgen.run import Floats, Series
from reportgen.wording import printable

if TYPE_CHECKING:
    from reportgen.config.schema import AxisScale

Style = Literal["line", "markers", "steps", "points"]
Tone = Literal["error", "warning", "info", "muted"]
Colour = int | str | None
"""An index into the palette, `#rrggbb`, or None for grey."""

# The characters that fit in one line of a vertical axis title, in a chart with one, two and three panels.
_TITLE_WIDTHS = (27, 19, 13)
_MOST_TITLE_LINES = 3

# Okabe and Ito's colour-blind-safe hues, with the pale ones darkened to show on white, and a violet from Paul Tol.
SERIES = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#c48a00", "#3fa2dc", "#332288", "#6b6b00")
# The colours of everything but the curves, by their use.
ROLES = {
    "paper": "#ffffff",
    "ink": "#1f2328",
    "muted": "#59636e",
    "grid": "#e4e7eb",
    "faint": "#b4bac2",
    "error": "#b42318",
    "warning": "#8f5b00",
    "info": "#4a6785",
}
# Each colour, by the name of the CSS variable that replaces it on the page.
VARIABLES = ROLES | {f"series-{index}": colour for index, colour in enumerate(SERIES)}


@dataclass(frozen=True)
class Axis:
    """The title, range and scale of an axis."""

    label: str
    low: float
    high: float
    scale: "AxisScale" = "linear"
    whole: bool = False
    """Whether only whole numbers make sense as ticks."""
    marks: tuple[tuple[float, str], ...] = ()
    """The places and labels of ticks that replace the usual round numbers."""


@dataclass(frozen=True)
class Note:
    """A marked point, in the colour of its curve."""

    x: float
    y: float
    kind: Literal["best", "drop", "above", "below", "nan", "finding", "unfinished", "failed"]
    """`above` and `below` mark a value beyond the axis, and `drop` a step at which a loss scale fell.

    In a comparison, `unfinished` marks the last score of a run that stopped short, and `failed` a run with an error.
    """
    text: str = ""
    text_below: bool = False


@dataclass(frozen=True, eq=False)
class Curve:
    """The points of one series, and how to draw them."""

    key: str
    """The logged name of its series; in a comparison, the name of its run or group."""
    label: str
    colour: Colour
    x: Floats
    y: Floats
    """The values in the unit shown: either all logged points, or the extremes of each stretch."""
    style: Style = "line"
    trend: tuple[Floats, Floats] | None = None
    """The steps and the values of the moving average."""
    weight: float | None = None
    """The weight of the moving average in `trend`. It is None for a curve that is never smoothed."""
    band: tuple[Floats, Floats] | None = None
    """The lower and upper edge of a band around the curve, at each `x`."""
    dashed: bool = False
    """Whether it is drawn dashed because it would hide an earlier curve."""
    notes: tuple[Note, ...] = ()
    factor: int = 1
    """The factor that converts the logged unit into the one shown."""
    suffix: str = ""
    """The text that follows each value, such as `%`."""
    is_headline: bool = False
    """Whether it is drawn in front of the other curves."""


@dataclass(frozen=True)
class Event:
    """A vertical mark for a finding, the kept checkpoint or a resume."""

    id: str
    label: str
    tone: Tone
    steps: tuple[int, ...]
    """The steps that are marked. The label stands at the first."""
    is_peak: bool = False
    """Whether the steps are those of spikes, which also get a dot on the curve."""


@dataclass(frozen=True, eq=False)
class Panel:
    """The curves that share a vertical axis."""

    y: Axis
    curves: tuple[Curve, ...]
    events: tuple[Event, ...] = ()


@dataclass(frozen=True)
class Bar:
    """A horizontal bar, with `label` at its start and `text` at its end."""

    label: str
    value: float
    text: str
    interval: tuple[float, float] | None = None


@dataclass(frozen=True, eq=False)
class Chart:
    """One or more panels, stacked above one horizontal axis. Or bars, which lie along that axis."""

    slug: str
    """The name of the chart in file names, URLs and ids."""
    title: str
    x: Axis
    panels: tuple[Panel, ...]
    ruler: Series | None = None
    """The epochs or tokens by step, if the axis shows those. Everything else in a chart is in steps."""
    epoch_ticks: tuple[tuple[float, str], ...] = ()
    """The step and the label of each epoch that is marked along the top edge."""
    bars: tuple[Bar, ...] = ()

    @property
    def curves(self) -> list[Curve]:
        """Return the curves of all panels, from the top panel down."""
        curves: list[Curve] = []
        for panel in self.panels:
            curves.extend(panel.curves)
        return curves

    @property
    def events(self) -> list[Event]:
        """Return the events of all panels, from the top panel down."""
        events: list[Event] = []
        for panel in self.panels:
            events.extend(panel.events)
        return events

    def axis_title_lines(self, panel: Panel) -> list[str]:
        """Return the lines of a panel's axis title, each short enough for the panel's height."""
        panel_count = min(len(self.panels), len(_TITLE_WIDTHS))
        width = _TITLE_WIDTHS[panel_count - 1]
        title = printable(panel.y.label)
        return textwrap.wrap(title, width, max_lines=_MOST_TITLE_LINES, placeholder="…")

    def place(self, steps: Floats | list[float]) -> Floats:
        """Convert steps to places on the horizontal axis."""
        if self.ruler is None:
            return np.asarray(steps, dtype=np.float64)
        return np.asarray(np.interp(steps, self.ruler.steps, self.ruler.values))


@dataclass(frozen=True)
class Forms:
    """The forms in which each chart is wanted."""

    inline: bool
    """Whether an SVG is wanted for use inside the HTML page."""
    image: Literal["png", "svg"] | None
    pdf: bool


@dataclass(frozen=True, eq=False)
class Picture:
    """A chart in each form that was asked for."""

    inline_svg: str | None
    size: tuple[float, float]
    areas: tuple[tuple[float, float, float, float], ...]
    """The left, right, top and bottom of each panel in the inline SVG. These and the size are in points."""
    image: bytes | None
    pdf: bytes | None


def curve_colour(colour: Colour) -> str:
    """Return a curve's colour as `#rrggbb`."""
    if colour is None:
        return ROLES["faint"]
    if isinstance(colour, str):
        return colour
    return SERIES[colour % len(SERIES)]


def css_colour(colour: Colour) -> str:
    """Return a curve's colour as CSS that follows the page's theme."""
    if isinstance(colour, str):
        return colour
    if colour is None:
        variable = "faint"
    else:
        variable = f"series-{colour % len(SERIES)}"
    return f"var(--{variable}, {curve_colour(colour)})"
