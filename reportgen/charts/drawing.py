"""A Chart as a matplotlib Figure. Margins are fixed, because automatic layout doubles the time."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from reportgen.charts.axes import ticks
from reportgen.charts.chart import Axis, Chart, Curve, Note
from reportgen.charts.palette import ROLES, curve_colour
from reportgen.run import Floats
from reportgen.wording import printable, shortened

# 5 inches at 9.5 points keep the text above 9 px on a phone that is 390 px wide.
PAGE_SIZE = (5.0, 2.9)
FILE_SIZE = (7.0, 3.1)
FONT_SIZE = 9.5
_CHARACTER = 0.082  # The width of a digit, in inches.
_LINE = 0.21

_NOTE_MARKERS = {"best": "o", "drop": "v", "above": "^", "below": "v", "nan": "x"}
_MOST_LABELLED_BESTS = 3
_MOST_LARGE_MARKERS = 30


def draw(chart: Chart) -> Figure:
    """For the HTML page, which has the title and the legend as text of its own."""
    figure = Figure(figsize=PAGE_SIZE)
    axes = figure.add_axes((0, 0, 1, 1))
    _draw_axes(axes, chart)
    bests = sum(note.kind == "best" for curve in chart.curves for note in curve.notes)
    placed: list[tuple[float, float]] = []
    for index, curve in enumerate(chart.curves):
        _draw_curve(axes, curve, chart.y, f"curve-{index}")
        _draw_notes(axes, curve, chart, f"curve-{index}", placed if bests <= _MOST_LABELLED_BESTS else None)
    _draw_events(axes, chart)
    _place(figure, chart, PAGE_SIZE, heading=0)
    return figure


def make_standalone(figure: Figure, chart: Chart) -> None:
    """Widen the figure and add its title and legend, for an image file."""
    width, height = FILE_SIZE
    named = [curve for curve in chart.curves if curve.colour is not None]
    labels = [_text(curve.label, 70) for curve in named]
    columns = max(1, int((width - 0.3) / (_CHARACTER * max(map(len, labels), default=0) + 0.5)))
    heading = 0.36 + _LINE * math.ceil(len(labels) / columns)
    _place(figure, chart, (width, height + heading), heading)
    top = 1 - 0.08 / (height + heading)
    figure.text(0.012, top, _text(chart.title, 64), va="top", size=11.5, weight="bold", color=ROLES["ink"])
    handles = [
        Line2D([], [], color=curve_colour(curve.colour), marker="o" if curve.style == "markers" else "", markersize=3.5)
        for curve in named
    ]
    if handles:
        anchor = (0.012, top - 0.26 / (height + heading))
        figure.legend(handles, labels, loc="upper left", bbox_to_anchor=anchor, ncols=columns)


def _text(text: str, most: int) -> str:
    return shortened(printable(text), most)


def _place(figure: Figure, chart: Chart, size: tuple[float, float], heading: float) -> None:
    width, height = size
    left = 0.3 + _CHARACTER * max([4, *(len(label) for _, label in ticks(chart.y))])
    bottom, top = 0.44, heading + (0.27 if chart.epoch_ticks else 0.1)
    figure.set_size_inches(size)
    figure.axes[0].set_position((left / width, bottom / height, 1 - (left + 0.14) / width, 1 - (bottom + top) / height))


def _draw_axes(axes: Axes, chart: Chart) -> None:
    if chart.y.scale != "linear":
        axes.set_yscale("log")
        axes.yaxis.set_minor_locator(NullLocator())
    for axis, own, most_ticks in ((axes.xaxis, chart.x, 8), (axes.yaxis, chart.y, 6)):
        marks = ticks(own, most_ticks)
        axis.set_ticks([value for value, _ in marks], [label for _, label in marks])
        axis.set_label_text(_text(own.label, 30))
    axes.set(xlim=(chart.x.low, chart.x.high), ylim=(chart.y.low, chart.y.high))
    if chart.epoch_ticks:
        axes.xaxis.remove_overlapping_locs = False
        axes.tick_params("x", which="minor", top=True, labeltop=True, bottom=False, labelbottom=False)
        axes.set_xticks([step for step, _ in chart.epoch_ticks], [label for _, label in chart.epoch_ticks], minor=True)
        axes.annotate("epoch", (0, 1), (4, 6.5), "axes fraction", "offset points", ha="right", va="baseline")


def _draw_curve(axes: Axes, curve: Curve, axis: Axis, gid: str) -> None:
    line: dict[str, Any] = {"color": curve_colour(curve.colour), "gid": gid}
    logged, trend = _strokes(curve)
    if curve.style != "trend":
        axes.plot(curve.x, _within_reach(curve.y, axis), markeredgewidth=0, **_points(curve), **logged, **line)
    if curve.trend:
        x, y = curve.trend
        axes.plot(x, _within_reach(y, axis), **trend, **line)


def _strokes(curve: Curve) -> tuple[dict[str, Any], dict[str, Any]]:
    """Of the logged values and of their trend. Grey runs lie behind the others, and a trend over its values."""
    logged = {"alpha": 1, "linewidth": 1.5, "zorder": 3}
    trend = {"linewidth": 1.5, "zorder": 2.5}
    if curve.trend:
        logged = {"alpha": 0.28, "linewidth": 0.8, "zorder": 2}
    if curve.colour is None:
        behind = {"linewidth": 0.8, "zorder": 1.8}
        return logged | behind, behind
    return logged, trend


def _points(curve: Curve) -> dict[str, Any]:
    """How the points are marked and joined. A lone point has no line to show it."""
    points: dict[str, Any] = {}
    if curve.style == "markers" or len(curve.y) == 1:
        points = {"marker": "o", "markersize": 3.5 if len(curve.y) <= _MOST_LARGE_MARKERS else 2.5}
    if curve.style == "steps":
        points["drawstyle"] = "steps-post"
    return points


def _within_reach(values: Floats, axis: Axis) -> Floats:
    """The line to a far-off value only has to leave the plot."""
    reach = axis.high - axis.low
    floor = axis.low - reach if axis.scale == "linear" else axis.low / 10
    return np.where(np.isfinite(values), np.clip(values, floor, axis.high + reach), np.nan)


def _draw_notes(axes: Axes, curve: Curve, chart: Chart, gid: str, placed: list[tuple[float, float]] | None) -> None:
    for kind, marker in _NOTE_MARKERS.items():
        if notes := [note for note in curve.notes if note.kind == kind]:
            colour = {"nan": ROLES["error"], "drop": ROLES["warning"]}.get(kind, curve_colour(curve.colour))
            axes.plot(
                [note.x for note in notes],
                np.clip([note.y for note in notes], chart.y.low, chart.y.high),
                linestyle="",
                marker=marker,
                markersize=9 if kind == "best" else 5,
                markerfacecolor="none" if kind == "best" else colour,
                markeredgewidth=1.2,
                color=colour,
                gid=gid,
                clip_on=False,
                zorder=4,
            )
    for note in curve.notes:
        if note.text and (placed is not None or note.kind != "best"):
            _label(axes, note, gid, [] if placed is None else placed)


def _label(axes: Axes, note: Note, gid: str, placed: list[tuple[float, float]]) -> None:
    """A label that would cover an earlier one is left out: the caption has its number."""
    across, up = (axes.transScale + axes.transLimits).transform((note.x, note.y))
    if not 0 <= round(up, 6) <= 1 or any(abs(across - x) < 0.16 and abs(up - y) < 0.09 for x, y in placed):
        return
    placed.append((across, up))
    side = _alignment(note, across)
    inward = -3 if note.kind == "best" else 5
    axes.annotate(
        note.text,
        (across, up),
        ({"left": inward, "right": -inward, "center": 0}[side], -6.5 if note.text_below else 6.5),
        "axes fraction",
        "offset points",
        ha=side,
        va="top" if note.text_below else "bottom",
        color=ROLES["error" if note.kind == "nan" else "ink"],
        bbox={"facecolor": ROLES["paper"], "edgecolor": "none", "alpha": 0.75, "pad": 0.5},
        annotation_clip=False,
        gid=gid,
        zorder=5,
    )


def _alignment(note: Note, across: float) -> str:
    """A label runs inward from either edge. Between them, a best value's is centred and others start at their point."""
    if across > 0.85:
        return "right"
    if across < 0.1 or note.kind != "best":
        return "left"
    return "center"


def _draw_events(axes: Axes, chart: Chart) -> None:
    for event in chart.events:
        if event.steps:
            axes.plot(
                np.repeat(event.steps, 3),
                np.tile([0, 1, np.nan], len(event.steps)),
                transform=axes.get_xaxis_transform(),
                color=ROLES[event.tone],
                linewidth=5,
                alpha=0.14 if event.tone == "info" else 0.24,
                solid_capstyle="butt",
                zorder=1.7,
            )
