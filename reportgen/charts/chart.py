"""A chart as plain data: all that is needed to draw it and to read values off it."""

from dataclasses import dataclass
from typing import Literal

from reportgen.config.schema import Scale
from reportgen.run import Floats

Style = Literal["line", "markers", "steps", "trend"]
"""`trend` draws the moving average alone."""
Tone = Literal["error", "warning", "info"]


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float
    scale: Scale = "linear"
    whole: bool = False
    """Whether only whole numbers make sense as ticks."""


@dataclass(frozen=True)
class Note:
    """A marked point, in the colour of its curve."""

    x: float
    y: float
    kind: Literal["best", "drop", "above", "below", "nan"]
    text: str = ""
    text_below: bool = False


@dataclass(frozen=True, eq=False)
class Curve:
    label: str
    colour: int | None
    """An index into the palette, or None for grey."""
    x: Floats
    y: Floats
    """Logged points, in the unit shown: all of them, or the extremes of each stretch."""
    style: Style = "line"
    trend: tuple[Floats, Floats] | None = None
    notes: tuple[Note, ...] = ()
    epochs: Floats | None = None
    suffix: str = ""
    key: str = ""
    """The logged name."""


@dataclass(frozen=True)
class Event:
    """The places that one finding marks."""

    id: str
    title: str
    tone: Tone
    steps: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Chart:
    slug: str
    title: str
    x: Axis
    y: Axis
    curves: tuple[Curve, ...]
    events: tuple[Event, ...] = ()
    epoch_ticks: tuple[tuple[float, str], ...] = ()


@dataclass(frozen=True, eq=False)
class Picture:
    """A chart in each form that was asked for."""

    chart: Chart
    inline_svg: str | None
    area: tuple[float, float, float, float]
    """The left, right, top and bottom of the plot area in the inline SVG, as shares of its size."""
    file: bytes | None
