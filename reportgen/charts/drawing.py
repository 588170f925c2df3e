"""Draws a Chart as a matplotlib Figure. The margins are fixed, because automatic layout doubles the time.

Lengths are in inches unless a comment says otherwise. The parts of a panel are stacked by their `zorder`, from the
back: event lines, grey curves, bands, curves, markers and labels.

What belongs to a coloured curve has the id `curve-N`, where N is the curve's index in `Chart.curves`. `export` turns
that id into a `data-curve` attribute for the page.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis as MatplotlibAxis
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.ticker import NullLocator
from matplotlib.transforms import ScaledTranslation

from reportgen.charts.axes import share_of, ticks
from reportgen.charts.chart import ROLES, Axis, Chart, Curve, Event, Note, Panel, curve_colour
from reportgen.charts.event_labels import share_of_width
from reportgen.charts.label_places import EVENT_LINE_COST, FAINT_LINE_COST, LINE_COST, Place, Space
from reportgen.run import Floats
from reportgen.wording import printable, shortened

_DIGIT_WIDTH = 0.082
_LEGEND_LINE_HEIGHT = 0.21
_AXIS_TITLE_LINE_HEIGHT = 0.16
_GAP_BETWEEN_PANELS = 0.16
_RIGHT_MARGIN = 0.16
_HEIGHT_PER_BAR = 0.26
_HEIGHT_PER_BAR_WITH_INTERVAL = 0.36  # Its value stands above it.
_POINTS_PER_INCH = 72
_GAP_BETWEEN_TICK_LABELS = 3  # In points.

# Texts are shortened to this many characters.
_LONGEST_TITLE = 64
_LONGEST_X_TITLE = 56
_LONGEST_BAR_LABEL = 24
_LONGEST_TICK_LABEL = 16

_LABEL_BACKGROUND = {"facecolor": ROLES["paper"], "edgecolor": "none", "alpha": 0.8, "pad": 0.5}
_MOST_LABELLED_BESTS = 3  # In a panel with more best values, each gets a ring but no label.
_MOST_AVOIDED_CURVES = 30  # More grey curves are a background, which labels do not avoid.
_EVENT_ZORDER = 1.7
_LABEL_ZORDER = 5

_MOST_LARGE_MARKERS = 30  # More large markers would merge.
_NOTE_MARKERS = {
    "best": "o",
    "drop": "v",
    "above": "^",
    "below": "v",
    "nan": "x",
    "finding": "o",
    "unfinished": "s",
    "failed": "D",
}
_HOLLOW_MARKER_SIZES = {"best": 9, "failed": 8, "unfinished": 6.5}  # In points. They leave the curve's point visible.
_MARKERS_IN_GREY = "os^DvP*X"

# A dash pattern is an offset, and then the lengths of the dashes and the gaps between them.
_OVERLAP_DASHES = (0, (2.5, 2.5))
_MUTED_EVENT_DASHES = (0, (1, 2))
_FINDING_DASHES = (0, (4, 2))
_DASHES_IN_GREY = ("solid", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)))


@dataclass(frozen=True)
class Medium:
    """The sizes of a figure on the page, as an image or in a paper. Lengths are in inches."""

    width: float
    single_panel_height: float
    stack_height: float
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


# At 9.5 points the text stays above 9 px on a phone that is 390 px wide.
PAGE = Medium(width=5.0, single_panel_height=2.3, stack_height=3.3)
IMAGE = Medium(width=7.0, single_panel_height=2.4, stack_height=3.6)
# A column of ACL, ICML or IEEE.
PAPER = Medium(width=3.25, single_panel_height=1.6, stack_height=2.5, font_size=7.5, in_grey=True)


def draw(chart: Chart, medium: Medium = PAGE) -> Figure:
    """Draw a chart without its title and legend, which the HTML page has as text."""
    figure = Figure()
    # Each plot fills the whole figure until `_arrange_panels` gives it its place.
    if chart.bars:
        _draw_bars(figure.add_axes((0, 0, 1, 1)), chart, medium)
    first_index = 0
    for panel in chart.panels:
        _draw_panel(figure.add_axes((0, 0, 1, 1)), panel, chart, medium, first_index)
        first_index += len(panel.curves)
    _arrange_panels(figure, chart, medium, heading_height=0)
    _label_panels(figure, chart, medium)
    return figure


def add_heading(figure: Figure, chart: Chart, medium: Medium, *, titled: bool) -> None:
    """Resize the figure for a file of its own, and give it a legend."""
    handles, labels = _legend_entries(chart, medium)
    longest_label = max(map(len, labels), default=0)
    entry_width = medium.scaled(_DIGIT_WIDTH * longest_label + 0.55)
    columns = max(1, int((medium.width - 0.1) / entry_width))
    legend_height = medium.scaled(_LEGEND_LINE_HEIGHT) * math.ceil(len(labels) / columns)
    title_height = 0.28 if titled else 0
    height = _arrange_panels(figure, chart, medium, 0.08 + title_height + legend_height)
    _label_panels(figure, chart, medium)

    # The title and the legend are placed by shares of the figure's width and height.
    left = 0.012
    if titled:
        title = _fit_text(chart.title, _LONGEST_TITLE)
        title_top = 1 - 0.08 / height
        figure.text(left, title_top, title, va="top", size=11.5, weight="bold", color=ROLES["ink"])
    if handles:
        legend_top = 1 - (0.06 + title_height) / height
        figure.legend(
            handles,
            labels,
            loc="upper left",
            bbox_to_anchor=(left, legend_top),
            ncols=columns,
            handlelength=2.2,
        )


def _legend_entries(chart: Chart, medium: Medium) -> tuple[list[Line2D], list[str]]:
    """Return a sample line and a label for each coloured curve. Curves with the same key share an entry."""
    most_characters = int(medium.width / medium.scaled(_DIGIT_WIDTH)) - 8
    handles = {}
    labels = {}
    for index, curve in enumerate(chart.curves):
        if curve.colour is not None:
            handles[curve.key] = Line2D([], [], **_line_style(curve, index, medium))
            labels[curve.key] = _fit_text(curve.label, most_characters)
    return list(handles.values()), list(labels.values())


def _fit_text(text: str, most_characters: int) -> str:
    return shortened(printable(text), most_characters)


@lru_cache(maxsize=1000)
def _text_width(text: str, font_size: float) -> float:
    """Return the width of a text in points."""
    width, _, _ = text_to_path.get_text_width_height_descent(text, FontProperties(size=font_size), ismath=False)
    return width


# Sizes and margins


def _arrange_panels(figure: Figure, chart: Chart, medium: Medium, heading_height: float) -> float:
    """Size the figure and position its panels. Return the figure's height."""
    left = _left_margin(chart, medium)
    right = medium.scaled(_RIGHT_MARGIN)
    top = heading_height + medium.scaled(0.27 if chart.epoch_ticks else 0.1)
    bottom = medium.scaled(0.44)

    panel_count = len(figure.axes)
    if chart.bars:
        row_height = _HEIGHT_PER_BAR_WITH_INTERVAL if _has_intervals(chart) else _HEIGHT_PER_BAR
        panel_height = medium.scaled(row_height * len(chart.bars))
    elif panel_count == 1:
        panel_height = medium.single_panel_height
    else:
        panel_height = medium.stack_height / panel_count
    height = top + panel_count * panel_height + (panel_count - 1) * _GAP_BETWEEN_PANELS + bottom
    figure.set_size_inches(medium.width, height)

    # A position is the left edge, the lower edge, the width and the height, as shares of the figure's size.
    left_share = left / medium.width
    width_share = 1 - (left + right) / medium.width
    for panels_below, axes in enumerate(reversed(figure.axes)):
        lower_edge = bottom + panels_below * (panel_height + _GAP_BETWEEN_PANELS)
        axes.set_position((left_share, lower_edge / height, width_share, panel_height / height))
    return height


def _left_margin(chart: Chart, medium: Medium) -> float:
    """Return the width that the bars' labels need, or else the vertical axes' tick labels and titles."""
    if chart.bars:
        longest_label = max(len(_fit_text(bar.label, _LONGEST_BAR_LABEL)) for bar in chart.bars)
        return medium.scaled(0.15 + 0.9 * _DIGIT_WIDTH * longest_label)

    extra_title_lines = 0
    for panel in chart.panels:
        extra_title_lines = max(extra_title_lines, len(chart.axis_title_lines(panel)) - 1)
    margin = medium.scaled(0.3 + _DIGIT_WIDTH * _longest_y_tick(chart))
    return margin + medium.scaled(_AXIS_TITLE_LINE_HEIGHT) * extra_title_lines


def _longest_y_tick(chart: Chart) -> int:
    """Return the length of the longest tick label on any vertical axis, but at least 4."""
    longest = 4
    for panel in chart.panels:
        for _, label in _y_ticks(panel, chart):
            longest = max(longest, len(label))
    return longest


def _y_ticks(panel: Panel, chart: Chart) -> list[tuple[float, str]]:
    is_stacked = len(chart.panels) > 1
    return ticks(panel.y, 5 if is_stacked else 6)


# Bars


def _has_intervals(chart: Chart) -> bool:
    return any(bar.interval for bar in chart.bars)


def _draw_bars(axes: Axes, chart: Chart, medium: Medium) -> None:
    ink = ROLES["ink"]
    rows = range(len(chart.bars))
    lengths = [bar.value for bar in chart.bars]
    has_intervals = _has_intervals(chart)
    axes.barh(rows, lengths, height=0.34 if has_intervals else 0.62, color=curve_colour(0), linewidth=0)
    for row, bar in enumerate(chart.bars):
        if bar.interval:
            axes.plot(bar.interval, [row, row], color=ink, linewidth=1.2, solid_capstyle="butt")
        # The text starts at the end of the bar, and above the interval's line if there is one.
        offset = (2.5, medium.scaled(7)) if has_intervals else (4, 0)
        axes.annotate(bar.text, xy=(bar.value, row), xytext=offset, textcoords="offset points", va="center", color=ink)

    bar_labels = [_fit_text(bar.label, _LONGEST_BAR_LABEL) for bar in chart.bars]
    axes.set_yticks(rows, bar_labels, color=ink)
    tick_places, tick_labels = zip(*ticks(chart.x, medium.most_x_ticks - 1), strict=True)
    axes.set_xticks(tick_places, tick_labels)
    # The vertical axis is reversed, so that the first bar is at the top.
    axes.set(xlim=(chart.x.low, chart.x.high), ylim=(len(rows) - 0.4, -0.6), xlabel=chart.x.label)
    axes.grid(False, axis="y")
    axes.grid(True, axis="x")


# Panels and their axes


def _draw_panel(axes: Axes, panel: Panel, chart: Chart, medium: Medium, first_index: int) -> None:
    """Draw all of a panel. `first_index` is the index of its first curve in `Chart.curves`."""
    _draw_axes(axes, panel, chart, medium)
    _draw_grey_curves(axes, panel, chart)
    for index, curve in enumerate(panel.curves, first_index):
        if curve.colour is not None:
            style = _line_style(curve, index, medium) | {"gid": f"curve-{index}"}
            _draw_curve(axes, curve, panel.y, chart, style)
    for index, curve in enumerate(panel.curves, first_index):
        _draw_note_markers(axes, _visible_notes(curve, panel, chart), curve, panel, chart, f"curve-{index}")
    for event in panel.events:
        if event.steps:
            _draw_event_lines(axes, event, chart)


def _draw_axes(axes: Axes, panel: Panel, chart: Chart, medium: Medium) -> None:
    if chart.x.scale != "linear":
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
    if panel.y.scale != "linear":
        axes.set_yscale("log")
        axes.yaxis.set_minor_locator(NullLocator())

    if panel is chart.panels[-1]:
        x_ticks = _x_ticks(chart, medium)
        x_title = _fit_text(chart.x.label, _LONGEST_X_TITLE)
    else:  # Stacked panels share the lowest one's axis.
        x_ticks = []
        x_title = ""
    _set_ticks(axes.xaxis, x_ticks)
    _set_ticks(axes.yaxis, _y_ticks(panel, chart))
    axes.xaxis.set_label_text(x_title)
    axes.yaxis.set_label_text("\n".join(chart.axis_title_lines(panel)))
    axes.set(xlim=(chart.x.low, chart.x.high), ylim=(panel.y.low, panel.y.high))
    _place_axis_titles(axes, chart, medium)

    if chart.epoch_ticks and panel is chart.panels[0]:
        _draw_epoch_ticks(axes, chart)


def _x_ticks(chart: Chart, medium: Medium) -> list[tuple[float, str]]:
    """Return the ticks of the horizontal axis. Where settings lie close together, only the first gets its label."""
    if not chart.x.marks:
        return ticks(chart.x, medium.most_x_ticks)
    width = _POINTS_PER_INCH * (medium.width - _left_margin(chart, medium) - medium.scaled(_RIGHT_MARGIN))
    labelled_places = []
    free_from = -math.inf
    for place, label in sorted(chart.x.marks):
        centre = width * share_of(chart.x, place)
        half_width = _text_width(_fit_text(label, _LONGEST_TICK_LABEL), medium.font_size) / 2
        if centre - half_width < free_from:
            labelled_places.append((place, ""))
        else:
            labelled_places.append((place, label))
            free_from = centre + half_width + _GAP_BETWEEN_TICK_LABELS
    return labelled_places


def _set_ticks(axis: MatplotlibAxis, labelled_places: list[tuple[float, str]]) -> None:
    places = [place for place, _ in labelled_places]
    labels = [_fit_text(label, _LONGEST_TICK_LABEL) for _, label in labelled_places]
    axis.set_ticks(places, labels)


def _place_axis_titles(axes: Axes, chart: Chart, medium: Medium) -> None:
    """Give the titles fixed places. Otherwise matplotlib would measure every tick label, again at each drawing."""
    inches = axes.figure.dpi_scale_trans
    tick_labels_width = medium.scaled(0.07 + _DIGIT_WIDTH * _longest_y_tick(chart))
    shift_left = ScaledTranslation(-tick_labels_width, 0, inches)
    axes.yaxis.set_label_coords(0, 0.5, axes.transAxes + shift_left)
    shift_down = ScaledTranslation(0, -medium.scaled(0.27), inches)
    axes.xaxis.set_label_coords(0.5, 0, axes.transAxes + shift_down)


def _draw_epoch_ticks(axes: Axes, chart: Chart) -> None:
    """Mark the epochs along the top edge, as the minor ticks of the horizontal axis."""
    # By default, matplotlib drops a minor tick that lies on a major one.
    axes.xaxis.remove_overlapping_locs = False
    axes.tick_params("x", which="minor", top=True, labeltop=True, bottom=False, labelbottom=False)
    steps = [step for step, _ in chart.epoch_ticks]
    labels = [label for _, label in chart.epoch_ticks]
    axes.set_xticks(steps, labels, minor=True)
    axes.annotate(
        "epoch",
        xy=(0, 1),
        xytext=(4, 6.5),
        xycoords="axes fraction",
        textcoords="offset points",
        ha="right",
        va="baseline",
    )


# Curves


def _line_style(curve: Curve, index: int, medium: Medium) -> dict[str, Any]:
    """Return the colour, line and marker that identify a curve in the plot and in the legend."""
    style: dict[str, Any] = {
        "color": curve_colour(curve.colour),
        "linewidth": medium.scaled(1.5),
        "markeredgewidth": 0,
    }

    is_single_point = len(curve.y) == 1  # It has no line to show it.
    if curve.style in ("markers", "points") or is_single_point:
        style["marker"] = "o"
        style["markersize"] = medium.scaled(_marker_size(curve))
        if medium.in_grey:
            style["marker"] = _MARKERS_IN_GREY[index % len(_MARKERS_IN_GREY)]
            style["markersize"] += 0.8

    if curve.style == "points":
        style["linestyle"] = ""
    elif medium.in_grey:
        style["linestyle"] = _DASHES_IN_GREY[index % len(_DASHES_IN_GREY)]
    elif curve.dashed:
        # Large hollow markers leave those of the curve below visible.
        style.update(linestyle=_OVERLAP_DASHES, markerfacecolor="none", markeredgewidth=1, markersize=6)
    return style


def _marker_size(curve: Curve) -> float:
    """Return the size of a marker in points: large if no line joins the markers, and small if they would merge."""
    if curve.style == "points":
        return 5.5
    if len(curve.y) <= _MOST_LARGE_MARKERS:
        return 3.8
    return 2.5


def _draw_curve(axes: Axes, curve: Curve, axis: Axis, chart: Chart, style: dict[str, Any]) -> None:
    """Draw a coloured curve with its band. A curve with a moving average is drawn faintly, behind that average."""
    x = chart.place(curve.x)
    y = _clip_far_values(curve.y, axis)
    if curve.style == "steps":
        style = style | {"drawstyle": "steps-post"}

    if curve.band:
        lower_edge, upper_edge = curve.band
        axes.fill_between(
            x,
            _clip_far_values(lower_edge, axis),
            _clip_far_values(upper_edge, axis),
            color=style["color"],
            alpha=0.16,
            linewidth=0,
            gid=style["gid"],
            zorder=1.9,
        )

    lift = 0.2 if curve.is_headline else 0
    if curve.trend:
        trend_steps, trend_values = curve.trend
        faint_style: dict[str, Any] = style | {"alpha": 0.28, "linewidth": 0.8, "linestyle": "solid"}
        axes.plot(x, y, **faint_style, zorder=2)
        axes.plot(chart.place(trend_steps), _clip_far_values(trend_values, axis), **style, zorder=2.5 + lift)
    else:
        axes.plot(x, y, **style, zorder=3 + lift)


def _draw_grey_curves(axes: Axes, panel: Panel, chart: Chart) -> None:
    """Draw all grey curves as one path, because there may be a thousand.

    One path with gaps is far smaller in an SVG than a path for each curve. A point of NaN makes such a gap.
    """
    gap = np.full((1, 2), np.nan)
    lines = []
    dots = []
    for curve in panel.curves:
        if curve.colour is not None:
            continue
        points = np.column_stack([chart.place(curve.x), _clip_far_values(curve.y, panel.y)])
        if curve.style != "points" and len(curve.x) > 1:
            lines += [points, gap]
        else:
            dots.append(points)

    if lines:
        x, y = np.concatenate(lines).T
        axes.plot(x, y, color=ROLES["faint"], linewidth=0.8, zorder=1.8)
    if dots:
        x, y = np.concatenate(dots).T
        axes.plot(x, y, ".", color=ROLES["faint"], markeredgewidth=0, zorder=1.8)


def _clip_far_values(values: Floats, axis: Axis) -> Floats:
    """Pull far-off values closer, as the line to them only has to leave the plot. Infinite values become NaN."""
    span = axis.high - axis.low
    if axis.scale == "linear":
        floor = axis.low - span
    else:
        floor = axis.low / 10
    clipped = np.clip(values, floor, axis.high + span)
    return np.where(np.isfinite(values), clipped, np.nan)


# Marked points


def _count_best_notes(panel: Panel) -> int:
    total = 0
    for curve in panel.curves:
        for note in curve.notes:
            if note.kind == "best":
                total += 1
    return total


def _visible_notes(curve: Curve, panel: Panel, chart: Chart) -> list[Note]:
    return [note for note in curve.notes if _is_visible(note, panel, chart)]


def _is_visible(note: Note, panel: Panel, chart: Chart) -> bool:
    """Return whether to draw a note. Above or below the panel, a best value is dropped and others move to the edge."""
    if not 0 <= share_of_width(chart, note.x) <= 1:
        return False
    return note.kind != "best" or panel.y.low <= note.y <= panel.y.high


def _draw_note_markers(axes: Axes, notes: list[Note], curve: Curve, panel: Panel, chart: Chart, gid: str) -> None:
    for kind, marker in _NOTE_MARKERS.items():
        same_kind = [note for note in notes if note.kind == kind]
        if not same_kind:
            continue

        if kind in ("nan", "failed"):
            colour = ROLES["error"]
        elif kind == "drop":
            colour = ROLES["warning"]
        else:
            colour = curve_colour(curve.colour)
        if kind in _HOLLOW_MARKER_SIZES:
            size, fill = _HOLLOW_MARKER_SIZES[kind], "none"
        else:
            size, fill = 5, colour

        axes.plot(
            chart.place([note.x for note in same_kind]),
            np.clip([note.y for note in same_kind], panel.y.low, panel.y.high),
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


# Events


def _draw_event_lines(axes: Axes, event: Event, chart: Chart) -> None:
    """Draw a vertical line at each step of an event, all as one path."""
    # Each step gives three points: one at the bottom of the panel, one at the top, and a NaN that makes a gap.
    x = np.repeat(chart.place(list(event.steps)), 3)
    y = np.tile([0, 1, np.nan], len(event.steps))
    axes.plot(
        x,
        y,
        transform=axes.get_xaxis_transform(),
        color=ROLES[event.tone],
        linewidth=1,
        linestyle=_MUTED_EVENT_DASHES if event.tone == "muted" else _FINDING_DASHES,
        alpha=0.8,
        zorder=_EVENT_ZORDER,
    )


# Labels


def _label_panels(figure: Figure, chart: Chart, medium: Medium) -> None:
    """Draw the labels for the panels' present size, instead of any that were drawn for another size."""
    first_index = 0
    for axes, panel in zip(figure.axes, chart.panels, strict=False):
        for text in list(axes.texts):
            if text.get_zorder() == _LABEL_ZORDER:
                text.remove()
        _draw_labels(axes, panel, chart, medium, first_index)
        first_index += len(panel.curves)


def _draw_labels(axes: Axes, panel: Panel, chart: Chart, medium: Medium, first_index: int) -> None:
    """Draw the labels of the marked points, and then those of the events, which can move further.

    A label with no room is left out. The caption or the finding has its text anyway.
    """
    if not any(event.label for event in panel.events) and not any(curve.notes for curve in panel.curves):
        return
    space = _measure_space(axes, panel, medium)
    labels_best_values = _count_best_notes(panel) <= _MOST_LABELLED_BESTS
    has_several_curves = sum(curve.colour is not None for curve in panel.curves) > 1
    for index, curve in enumerate(panel.curves, first_index):
        # The colour says which curve a value belongs to.
        colour = curve_colour(curve.colour) if has_several_curves and curve.colour is not None else ROLES["ink"]
        for note in _visible_notes(curve, panel, chart):
            if not note.text or (note.kind == "best" and not labels_best_values):
                continue
            shares = (share_of_width(chart, note.x), min(max(share_of(panel.y, note.y), 0), 1))
            x, y = shares[0] * space.width, shares[1] * space.height
            places = space.beside_point(x, y, below=note.text_below)
            place = space.take(places, _text_width(note.text, medium.font_size), np.array([x, y]))
            if place:
                _draw_label(axes, note.text, shares, place, space, color=colour, gid=f"curve-{index}")

    for event in panel.events:
        if not event.label or not event.steps:
            continue
        share = share_of_width(chart, event.steps[0])
        if not 0 <= share <= 1:
            continue
        place = space.take(space.beside_event(share * space.width), _text_width(event.label, medium.font_size))
        if place:
            _draw_label(axes, event.label, (share, place.y / space.height), place, space, color=ROLES[event.tone])


def _measure_space(axes: Axes, panel: Panel, medium: Medium) -> Space:
    """Return the area of a panel with the lines and markers that have been drawn in it."""
    points_per_pixel = _POINTS_PER_INCH / axes.figure.dpi
    area = axes.bbox
    space = Space(area.width * points_per_pixel, area.height * points_per_pixel, line_height=medium.font_size)
    for line in axes.lines:
        pixels = line.get_transform().transform(line.get_path().vertices)
        points = (pixels - area.min) * points_per_pixel
        is_grey = line.get_color() == ROLES["faint"]
        if line.get_marker() != "None":
            space.add_markers(points, line.get_markersize())
        if line.get_linestyle() == "None" or (is_grey and len(panel.curves) > _MOST_AVOIDED_CURVES):
            continue
        if line.get_zorder() == _EVENT_ZORDER:
            space.add_line(points, EVENT_LINE_COST)
        elif is_grey or line.get_alpha():
            space.add_line(points, FAINT_LINE_COST)
        else:
            space.add_line(points, LINE_COST)
    return space


def _draw_label(axes: Axes, text: str, anchor: tuple[float, float], place: Place, space: Space, **style: Any) -> None:
    """Draw a label at its place. `anchor` is the point that it belongs to, in shares of the panel."""
    if place.has_leader:
        label_end = (0 if place.side == "left" else 1, 0.5)
        leader = {"arrowstyle": "-", "linewidth": 0.6, "shrinkA": 1, "shrinkB": 3, "relpos": label_end}
        style["arrowprops"] = leader | {"color": style["color"]}
    axes.annotate(
        text,
        xy=anchor,
        xytext=(place.x - anchor[0] * space.width, place.y - anchor[1] * space.height),
        xycoords="axes fraction",
        textcoords="offset points",
        ha=place.side,
        va="center",
        bbox=_LABEL_BACKGROUND,
        annotation_clip=False,
        zorder=_LABEL_ZORDER,
        **style,
    )
