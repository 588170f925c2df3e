"""Draws the marked points and the labelled events on a panel."""

import numpy as np
from matplotlib.axes import Axes

from reportgen.charts.axes import share_of
from reportgen.charts.chart import Chart, Curve, Note, Panel
from reportgen.charts.event_labels import across, label_places
from reportgen.charts.palette import ROLES, curve_colour

_MARKERS = {"best": "o", "drop": "v", "above": "^", "below": "v", "nan": "x", "finding": "o"}
_MOST_LABELLED_BESTS = 3
_BACKING = {"facecolor": ROLES["paper"], "edgecolor": "none", "alpha": 0.8, "pad": 0.5}
_LINE_OF_LABELS = 12  # In points.
_NEAR = (0.16, 0.09)  # Labels closer than these shares of the width and height would cover each other.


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
