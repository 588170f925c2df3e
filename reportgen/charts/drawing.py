"""Draws a Chart as a matplotlib Figure. The margins are fixed, because automatic layout doubles the time."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator
from matplotlib.transforms import ScaledTranslation

from reportgen.charts.axes import share_of, ticks
from reportgen.charts.chart import ROLES, Axis, Chart, Curve, Note, Panel, curve_colour
from reportgen.charts.event_labels import across, label_places
from reportgen.run import Floats
from reportgen.wording import printable, shortened

_MARKERS = {"best": "o", "drop": "v", "above": "^", "below": "v", "nan": "x", "finding": "o"}
_MOST_LABELLED_BESTS = 3
_BACKING = {"facecolor": ROLES["paper"], "edgecolor": "none", "alpha": 0.8, "pad": 0.5}
_LINE_OF_LABELS = 12  # In points.
_NEAR = (0.16, 0.09)  # Labels closer than these shares of the width and height would cover each other.


@dataclass(frozen=True)
class Medium:
    """The sizes of a figure on the page, as an image or in a paper. Lengths are in inches."""

    width: float
    lone_panel: float
    stack: float
    """The height that two or three panels share."""
    font_size: float = 9.5
    in_grey: bool = False
    """Whether curves must be told apart without their colours."""

    @property
    def most_x_ticks(self) -> int:
        """Return how many ticks fit. A figure in grey is for a paper's narrow column, so it gets fewer."""
        return 5 if self.in_grey else 7

    def scaled(self, inches: float) -> float:
        """Scale a length with the size of the text."""
        return inches * self.font_size / PAGE.font_size


PAGE = Medium(5.0, 2.3, 3.3)  # At 9.5 points the text stays above 9 px on a phone that is 390 px wide.
IMAGE = Medium(7.0, 2.4, 3.6)
PAPER = Medium(3.25, 1.6, 2.5, font_size=7.5, in_grey=True)  # A column of ACL, ICML or IEEE.

_CHARACTER, _LINE = 0.082, 0.21  # The width of a digit and the height of a legend's line.
_TITLE_LINE = _BETWEEN_PANELS = 0.16
_BAR, _LONGEST_BAR_LABEL = 0.26, 24
_MOST_LARGE_MARKERS = 30
_DASHED = (0, (2.5, 2.5))
_DASHES_IN_GREY = ("solid", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)))
_MARKERS_IN_GREY = "os^DvP*X"


def draw(chart: Chart, medium: Medium = PAGE) -> Figure:
    """Draw a chart without its title and legend, which the HTML page has as text."""
    figure = Figure()
    if chart.bars:
        _draw_bars(figure.add_axes((0, 0, 1, 1)), chart, medium)
    first_index = 0
    for panel in chart.panels:
        axes = figure.add_axes((0, 0, 1, 1))
        _draw_axes(axes, panel, chart, medium)
        _draw_grey_curves(axes, panel, chart)
        for index, curve in enumerate(panel.curves, first_index):
            if curve.colour is not None:
                _draw_curve(axes, curve, panel.y, chart, _identity(curve, index, medium) | {"gid": f"curve-{index}"})
        draw_notes(axes, panel, chart, first_index)
        draw_events(axes, panel, chart)
        first_index += len(panel.curves)
    _place(figure, chart, medium, heading=0)
    return figure


def add_heading(figure: Figure, chart: Chart, medium: Medium, *, titled: bool) -> None:
    """Resize the figure for a file of its own, and give it a legend."""
    named = {curve.key: (index, curve) for index, curve in enumerate(chart.curves) if curve.colour is not None}
    most_characters = int(medium.width / medium.scaled(_CHARACTER)) - 8
    labels = [_text(curve.label, most_characters) for _, curve in named.values()]
    entry_width = medium.scaled(_CHARACTER * max(map(len, labels), default=0) + 0.55)
    columns = max(1, int((medium.width - 0.1) / entry_width))
    title_height = 0.28 if titled else 0
    heading = 0.08 + title_height + medium.scaled(_LINE) * math.ceil(len(labels) / columns)
    height = _place(figure, chart, medium, heading)
    if titled:
        figure.text(
            0.012, 1 - 0.08 / height, _text(chart.title, 64), va="top", size=11.5, weight="bold", color=ROLES["ink"]
        )
    handles = [Line2D([], [], **_identity(curve, index, medium)) for index, curve in named.values()]
    if handles:
        anchor = (0.012, 1 - (0.06 + title_height) / height)
        figure.legend(handles, labels, loc="upper left", bbox_to_anchor=anchor, ncols=columns, handlelength=2.2)


def _text(text: str, most: int) -> str:
    return shortened(printable(text), most)


def _longest_tick(chart: Chart) -> int:
    return max([4, *(len(label) for panel in chart.panels for _, label in _value_ticks(panel, chart))])


def _value_ticks(panel: Panel, chart: Chart) -> list[tuple[float, str]]:
    return ticks(panel.y, 5 if len(chart.panels) > 1 else 6)


def _place(figure: Figure, chart: Chart, medium: Medium, heading: float) -> float:
    """Size the figure and position its panels. Return the figure's height."""
    left, right = medium.scaled(0.3 + _CHARACTER * _longest_tick(chart)), medium.scaled(0.16)
    left += medium.scaled(_TITLE_LINE) * max([0, *(len(chart.title_of(panel)) - 1 for panel in chart.panels)])
    if chart.bars:
        left = medium.scaled(
            0.15 + 0.9 * _CHARACTER * max(len(_text(bar.label, _LONGEST_BAR_LABEL)) for bar in chart.bars)
        )
    top, bottom = heading + medium.scaled(0.27 if chart.epoch_ticks else 0.1), medium.scaled(0.44)
    count = len(figure.axes)
    panel_height = medium.lone_panel if count == 1 else medium.stack / count
    if chart.bars:
        panel_height = medium.scaled(_BAR * len(chart.bars))
    height = top + count * panel_height + (count - 1) * _BETWEEN_PANELS + bottom
    figure.set_size_inches(medium.width, height)
    for from_below, axes in enumerate(reversed(figure.axes)):
        lower_edge = bottom + from_below * (panel_height + _BETWEEN_PANELS)
        axes.set_position(
            (left / medium.width, lower_edge / height, 1 - (left + right) / medium.width, panel_height / height)
        )
    return height


def _draw_axes(axes: Axes, panel: Panel, chart: Chart, medium: Medium) -> None:
    for axis, own, set_scale in ((axes.xaxis, chart.x, axes.set_xscale), (axes.yaxis, panel.y, axes.set_yscale)):
        if own.scale != "linear":
            set_scale("log")
            axis.set_minor_locator(NullLocator())
    x_ticks, x_label = [], ""
    if panel is chart.panels[-1]:  # Stacked panels share the lowest one's axis.
        x_ticks, x_label = ticks(chart.x, medium.most_x_ticks), _text(chart.x.label, 56)
    for axis, marks in ((axes.xaxis, x_ticks), (axes.yaxis, _value_ticks(panel, chart))):
        axis.set_ticks([value for value, _ in marks], [_text(label, 16) for _, label in marks])
    axes.xaxis.set_label_text(x_label)
    axes.yaxis.set_label_text("\n".join(chart.title_of(panel)))
    axes.set(xlim=(chart.x.low, chart.x.high), ylim=(panel.y.low, panel.y.high))
    # Placed by hand: matplotlib would measure every tick label to find these, again at each drawing.
    inches = axes.figure.dpi_scale_trans
    beside = ScaledTranslation(-medium.scaled(0.07 + _CHARACTER * _longest_tick(chart)), 0, inches)
    axes.yaxis.set_label_coords(0, 0.5, axes.transAxes + beside)
    axes.xaxis.set_label_coords(0.5, 0, axes.transAxes + ScaledTranslation(0, -medium.scaled(0.27), inches))
    if chart.epoch_ticks and panel is chart.panels[0]:
        axes.xaxis.remove_overlapping_locs = False
        axes.tick_params("x", which="minor", top=True, labeltop=True, bottom=False, labelbottom=False)
        axes.set_xticks([step for step, _ in chart.epoch_ticks], [label for _, label in chart.epoch_ticks], minor=True)
        axes.annotate("epoch", (0, 1), (4, 6.5), "axes fraction", "offset points", ha="right", va="baseline")


def _draw_bars(axes: Axes, chart: Chart, medium: Medium) -> None:
    rows = range(len(chart.bars))
    axes.barh(rows, [bar.value for bar in chart.bars], 0.62, color=curve_colour(0), linewidth=0)
    for row, bar in zip(rows, chart.bars, strict=True):
        if bar.interval:
            axes.plot(bar.interval, [row, row], color=ROLES["ink"], linewidth=1.2, solid_capstyle="butt")
        end = max(bar.interval or [bar.value])
        axes.annotate(bar.text, (end, row), (4, 0), textcoords="offset points", va="center", color=ROLES["ink"])
    axes.set_yticks(rows, [_text(bar.label, _LONGEST_BAR_LABEL) for bar in chart.bars], color=ROLES["ink"])
    axes.set_xticks(*zip(*ticks(chart.x, medium.most_x_ticks - 1), strict=True))
    axes.set(xlim=(chart.x.low, chart.x.high), ylim=(len(rows) - 0.4, -0.6), xlabel=chart.x.label)
    axes.grid(False, axis="y")
    axes.grid(True, axis="x")


def _marker_size(curve: Curve) -> float:
    """Return the size of a marker in points: large if no line joins the markers, and small if they would merge."""
    if curve.style == "points":
        return 5.5
    if len(curve.y) <= _MOST_LARGE_MARKERS:
        return 3.8
    return 2.5


def _identity(curve: Curve, index: int, medium: Medium) -> dict[str, Any]:
    """Return the colour, line and marker that identify a curve in the plot and in the legend."""
    look: dict[str, Any] = {"color": curve_colour(curve.colour), "linewidth": medium.scaled(1.5), "markeredgewidth": 0}
    if curve.style in ("markers", "points") or len(curve.y) == 1:  # A lone point has no line to show it.
        look |= {"marker": "o", "markersize": medium.scaled(_marker_size(curve))}
        if medium.in_grey:
            look |= {"marker": _MARKERS_IN_GREY[index % len(_MARKERS_IN_GREY)], "markersize": look["markersize"] + 0.8}
    if curve.style == "points":
        look["linestyle"] = ""
    elif medium.in_grey:
        look["linestyle"] = _DASHES_IN_GREY[index % len(_DASHES_IN_GREY)]
    elif curve.dashed:
        look |= {"linestyle": _DASHED, "markerfacecolor": "none", "markeredgewidth": 1, "markersize": 6}
    return look


def _draw_curve(axes: Axes, curve: Curve, axis: Axis, chart: Chart, look: dict[str, Any]) -> None:
    x = chart.place(curve.x)
    if curve.style == "steps":
        look = look | {"drawstyle": "steps-post"}
    if curve.band:
        low, high = (_within_reach(edge, axis) for edge in curve.band)
        axes.fill_between(x, low, high, color=look["color"], alpha=0.16, linewidth=0, gid=look["gid"], zorder=1.9)
    if curve.trend:
        faint: dict[str, Any] = {"alpha": 0.28, "linewidth": 0.8, "linestyle": "solid", "zorder": 2}
        axes.plot(x, _within_reach(curve.y, axis), **look | faint)
        axes.plot(chart.place(curve.trend[0]), _within_reach(curve.trend[1], axis), **look, zorder=2.5)
    else:
        axes.plot(x, _within_reach(curve.y, axis), **look, zorder=3)


def _draw_grey_curves(axes: Axes, panel: Panel, chart: Chart) -> None:
    """Draw all grey curves as one path, because there may be a thousand."""
    grey = [curve for curve in panel.curves if curve.colour is None]
    points = [np.column_stack([chart.place(curve.x), _within_reach(curve.y, panel.y)]) for curve in grey]
    is_line = [curve.style != "points" and len(curve.x) > 1 for curve in grey]
    # One path with gaps is far smaller in an SVG than a path for each.
    gap = np.full((1, 2), np.nan)
    if lines := [part for own, wanted in zip(points, is_line, strict=True) if wanted for part in (own, gap)]:
        axes.plot(*np.concatenate(lines).T, color=ROLES["faint"], linewidth=0.8, zorder=1.8)
    if dots := [own for own, wanted in zip(points, is_line, strict=True) if not wanted]:
        axes.plot(*np.concatenate(dots).T, ".", color=ROLES["faint"], markeredgewidth=0, zorder=1.8)


def _within_reach(values: Floats, axis: Axis) -> Floats:
    """Pull far-off values closer. The line to such a value only has to leave the plot."""
    reach = axis.high - axis.low
    floor = axis.low - reach if axis.scale == "linear" else axis.low / 10
    return np.where(np.isfinite(values), np.clip(values, floor, axis.high + reach), np.nan)


def draw_notes(axes: Axes, panel: Panel, chart: Chart, first_index: int) -> None:
    """Draw the marked points of each curve, and those of their labels that fit."""
    bests = sum(note.kind == "best" for curve in panel.curves for note in curve.notes)
    placed = [(across(chart, event.steps[0]), 1.0) for event, _, _ in label_places(panel.events, chart)]
    for index, curve in enumerate(panel.curves, first_index):
        notes = [note for note in curve.notes if 0 <= across(chart, note.x) <= 1]
        notes = [note for note in notes if note.kind != "best" or panel.y.low <= note.y <= panel.y.high]
        _draw_markers(axes, notes, curve, panel, chart, f"curve-{index}")
        for note in notes:
            if note.text and (note.kind != "best" or bests <= _MOST_LABELLED_BESTS):
                place = across(chart, note.x), share_of(panel.y, note.y)
                _label(axes, note, place, f"curve-{index}", placed)


def draw_events(axes: Axes, panel: Panel, chart: Chart) -> None:
    """Draw a vertical line at each step of each event, and the event's label."""
    for event in panel.events:
        if event.steps:
            axes.plot(
                np.repeat(chart.place([*event.steps]), 3),
                np.tile([0, 1, np.nan], len(event.steps)),
                transform=axes.get_xaxis_transform(),
                color=ROLES[event.tone],
                linewidth=1,
                linestyle=(0, (1, 2) if event.tone == "muted" else (4, 2)),
                alpha=0.8,
                zorder=1.7,
            )
    for event, line, is_leftward in label_places(panel.events, chart):
        gap, alignment = (-4, "right") if is_leftward else (4, "left")
        axes.annotate(
            event.label,
            (across(chart, event.steps[0]), 1),
            (gap, -5 - line * _LINE_OF_LABELS),
            "axes fraction",
            "offset points",
            ha=alignment,
            va="top",
            color=ROLES[event.tone],
            bbox=_BACKING,
            zorder=5,
        )


def _draw_markers(axes: Axes, notes: list[Note], curve: Curve, panel: Panel, chart: Chart, gid: str) -> None:
    for kind, marker in _MARKERS.items():
        if own := [note for note in notes if note.kind == kind]:
            colour = {"nan": ROLES["error"], "drop": ROLES["warning"]}.get(kind, curve_colour(curve.colour))
            size, fill = 5, colour
            if kind == "best":  # A ring around the curve's own point.
                size, fill = 9, "none"
            axes.plot(
                chart.place([note.x for note in own]),
                np.clip([note.y for note in own], panel.y.low, panel.y.high),
                linestyle="",
                marker=marker,
                markersize=size,
                markerfacecolor=fill,
                markeredgewidth=1.2,
                color=colour,
                gid=gid,
                clip_on=False,
                zorder=4,
            )


def _label(axes: Axes, note: Note, place: tuple[float, float], gid: str, placed: list[tuple[float, float]]) -> None:
    """Draw a label unless it would cover an earlier one. The caption or the finding has its number anyway."""
    along, up = place
    if any(abs(along - x) < _NEAR[0] and abs(up - y) < _NEAR[1] for x, y in placed):
        return
    placed.append(place)
    side = _alignment(note, along)
    inward = -3 if note.kind == "best" else 5
    sideways = {"left": inward, "right": -inward, "center": 0}[side]
    lift, anchor = (-6.5, "top") if note.text_below else (6.5, "bottom")
    axes.annotate(
        note.text,
        place,
        (sideways, lift),
        "axes fraction",
        "offset points",
        ha=side,
        va=anchor,
        color=ROLES["ink"],
        bbox=_BACKING,
        annotation_clip=False,
        gid=gid,
        zorder=5,
    )


def _alignment(note: Note, along: float) -> str:
    """A label runs inward from either edge. Between them, a best value's is centred and others start at their point."""
    if along > 0.85:
        return "right"
    if along < 0.1 or note.kind != "best":
        return "left"
    return "center"
