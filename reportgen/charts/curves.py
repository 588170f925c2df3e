"""Turns a series into a curve: it is smoothed, then thinned, and its notable points are marked."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.smoothing import MIN_SMOOTHED, evenly_spaced, moving_average, smoothing_weight, thinned
from reportgen.charts.chart import Axis, Colour, Curve, Note, Style
from reportgen.config.schema import FigureSettings
from reportgen.run import Floats, Ints
from reportgen.wording import number

_MOST_MARKERS = 60
_MOST_NOTES = 40
_COINCIDING = 0.01  # Of the height: about the width of a line.


def make_curve(
    metric: Metric, figure: FigureSettings, axis: Axis, colour: Colour, *, smooth: bool, buckets: int
) -> Curve:
    """Return the curve of a metric, thinned to this many buckets."""
    steps, values = metric.series.steps.astype(np.float64), metric.series.values * metric.factor
    valid = np.isfinite(values)
    weight = trend = None
    if smooth and figure.smoothing != 0:
        drawn = _as_drawn(values[valid], axis)
        weight = round(smoothing_weight(drawn), 6) if figure.smoothing == "auto" else figure.smoothing
        trend = _trend(steps[valid], drawn, weight, axis, buckets) if weight else None
    kept = thinned(values, buckets)
    suffix = "%" if metric.in_percent else ""
    return Curve(
        key=metric.name,
        label=metric.label,
        colour=colour,
        x=steps[kept],
        y=values[kept],
        style=_style(metric, figure, smoothed=trend is not None),
        trend=trend,
        weight=weight,
        notes=(*edge_notes(steps, values, axis, suffix), *_own_notes(metric, figure)),
        factor=metric.factor,
        suffix=suffix,
    )


def dash_overlapping(curves: Sequence[Curve], axis: Axis) -> tuple[Curve, ...]:
    """Dash each curve that lies on an earlier one, so that both can be seen."""
    tolerance = _COINCIDING * (axis.high - axis.low)

    def covers(curve: Curve, other: Curve) -> bool:
        same_points = other.colour is not None and np.array_equal(curve.x, other.x)
        return same_points and np.allclose(curve.y, other.y, rtol=0, atol=tolerance, equal_nan=True)

    return tuple(
        replace(curve, dashed=curve.colour is not None and any(covers(curve, other) for other in curves[:index]))
        for index, curve in enumerate(curves)
    )


def _style(metric: Metric, figure: FigureSettings, *, smoothed: bool) -> Style:
    if figure.style == "steps":
        return "steps"
    most_markers = _MOST_MARKERS if metric.eval_set else MIN_SMOOTHED - 1
    if smoothed or len(metric.finite) > most_markers:
        return "line"
    return "markers"


def _as_drawn(values: Floats, axis: Axis) -> Floats:
    """Clip values and put them on the axis's scale. Otherwise one huge value would lift the average for long."""
    clipped = np.clip(values, axis.low, axis.high)
    if axis.scale == "linear":
        return clipped
    return np.log(clipped)


def _trend(steps: Floats, drawn: Floats, weight: float, axis: Axis, buckets: int) -> tuple[Floats, Floats]:
    average = moving_average(drawn, weight)
    kept = thinned(average, buckets // 2)
    if axis.scale == "linear":
        return steps[kept], average[kept]
    return steps[kept], np.exp(average[kept])


def _spread(indices: Ints) -> Ints:
    return indices[evenly_spaced(len(indices), _MOST_NOTES)]


def edge_notes(steps: Floats, values: Floats, axis: Axis, suffix: str) -> list[Note]:
    """Return marks for the values that cannot be drawn, because they are not finite or lie beyond the axis."""
    valid = np.isfinite(values)
    notes = []
    if len(missing := _spread(np.flatnonzero(~valid))):
        notes += [Note(steps[at], axis.high, "nan") for at in missing]
    sides: list[tuple[Literal["above", "below"], float, int]] = [("above", axis.high, 1), ("below", axis.low, -1)]
    for kind, edge, sign in sides:
        if len(beyond := np.flatnonzero(valid & (sign * values > sign * edge))):
            furthest = beyond[(sign * values[beyond]).argmax()]
            notes += [Note(steps[at], edge, kind) for at in _spread(beyond) if at != furthest]
            notes.append(Note(steps[furthest], edge, kind, number(values[furthest], 3) + suffix, sign > 0))
    return notes


def _own_notes(metric: Metric, figure: FigureSettings) -> list[Note]:
    series = metric.finite
    if figure.style == "steps" and figure.scale == "log2":
        drops = _spread(np.flatnonzero(np.isin(series.steps, series.drops())))
        return [Note(series.steps[at], series.values[at] * metric.factor, "drop") for at in drops]
    if metric.eval_set and metric.best and len(series) > 1 and np.ptp(series.values):
        step, value = metric.best
        return [Note(step, value * metric.factor, "best", metric.show(value), text_below=metric.direction == "min")]
    return []
