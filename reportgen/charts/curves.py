"""Turns a series into a curve: it is smoothed, then thinned, and its notable points are marked.

Thinning cuts a long series into buckets of rows, and keeps the lowest and the highest value of each bucket. A spike
of a single row therefore stays visible.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.smoothing import MIN_SMOOTHED, evenly_spaced, moving_average, smoothing_weight, thinned_indices
from reportgen.charts.chart import Axis, Colour, Curve, Note, Style
from reportgen.config.schema import FigureSettings
from reportgen.run import Floats, Ints
from reportgen.wording import number

_MOST_EVAL_MARKERS = 60  # A curve with more evaluations is drawn as a plain line.
_MOST_NOTES = 40  # Of each kind, on one curve.
_OVERLAP_TOLERANCE = 0.01  # As a share of the height: about the width of a line.


def make_curve(
    metric: Metric, figure: FigureSettings, axis: Axis, colour: Colour, *, smooth: bool, buckets: int
) -> Curve:
    """Return the curve of a metric, thinned to this many buckets."""
    steps = metric.series.steps.astype(np.float64)
    values = metric.series.values * metric.factor

    weight = None
    trend = None
    if smooth and figure.smoothing != 0:
        is_finite = np.isfinite(values)
        heights = _heights_on_axis(values[is_finite], axis)
        if figure.smoothing == "auto":
            weight = round(smoothing_weight(heights), 6)
        else:
            weight = figure.smoothing
        if weight:
            trend = _trend(steps[is_finite], heights, weight, axis, buckets)

    kept = thinned_indices(values, buckets)
    suffix = "%" if metric.in_percent else ""
    notes = edge_notes(steps, values, axis, suffix) + _drop_or_best_notes(metric, figure)
    return Curve(
        key=metric.name,
        label=metric.label,
        colour=colour,
        x=steps[kept],
        y=values[kept],
        style=_choose_style(metric, figure, smoothed=trend is not None),
        trend=trend,
        weight=weight,
        notes=tuple(notes),
        factor=metric.factor,
        suffix=suffix,
    )


def edge_notes(steps: Floats, values: Floats, axis: Axis, suffix: str) -> list[Note]:
    """Return marks for the values that cannot be drawn, because they are not finite or lie beyond the axis."""
    non_finite = np.flatnonzero(~np.isfinite(values))
    notes = [Note(steps[index], axis.high, "nan") for index in _limit_notes(non_finite)]
    notes += _notes_beyond_edge("above", steps, values, axis, suffix)
    notes += _notes_beyond_edge("below", steps, values, axis, suffix)
    return notes


def dash_overlapping(curves: Sequence[Curve], axis: Axis) -> tuple[Curve, ...]:
    """Dash each curve that lies on an earlier one, so that both can be seen. Grey curves are ignored."""
    tolerance = _OVERLAP_TOLERANCE * (axis.high - axis.low)
    result = []
    for index, curve in enumerate(curves):
        dashed = False
        if curve.colour is not None:
            dashed = any(_hides(curve, earlier, tolerance) for earlier in curves[:index])
        result.append(replace(curve, dashed=dashed))
    return tuple(result)


def _hides(curve: Curve, earlier: Curve, tolerance: float) -> bool:
    if earlier.colour is None or not np.array_equal(curve.x, earlier.x):
        return False
    return np.allclose(curve.y, earlier.y, rtol=0, atol=tolerance, equal_nan=True)


def _heights_on_axis(values: Floats, axis: Axis) -> Floats:
    """Clip values and put them on the axis's scale. Otherwise one huge value would lift the average for long."""
    clipped = np.clip(values, axis.low, axis.high)
    if axis.scale == "linear":
        return clipped
    return np.log(clipped)


def _trend(steps: Floats, heights: Floats, weight: float, axis: Axis, buckets: int) -> tuple[Floats, Floats]:
    """Return the steps and the values of the thinned moving average. `heights` come from `_heights_on_axis`."""
    average = moving_average(heights, weight)
    kept = thinned_indices(average, buckets // 2)
    if axis.scale == "linear":
        return steps[kept], average[kept]
    return steps[kept], np.exp(average[kept])


def _choose_style(metric: Metric, figure: FigureSettings, *, smoothed: bool) -> Style:
    if figure.style == "steps":
        return "steps"
    if metric.eval_set:
        most_markers = _MOST_EVAL_MARKERS
    else:
        most_markers = MIN_SMOOTHED - 1
    if smoothed or len(metric.finite) > most_markers:
        return "line"
    return "markers"


def _notes_beyond_edge(
    side: Literal["above", "below"], steps: Floats, values: Floats, axis: Axis, suffix: str
) -> list[Note]:
    """Return marks for the finite values beyond one end of the axis. Only the furthest is labelled with its value."""
    # After multiplying by the sign, a value that is further out is always higher.
    if side == "above":
        edge, sign = axis.high, 1
    else:
        edge, sign = axis.low, -1
    beyond = np.flatnonzero(np.isfinite(values) & (sign * values > sign * edge))
    if not len(beyond):
        return []

    furthest = beyond[(sign * values[beyond]).argmax()]
    notes = [Note(steps[index], edge, side) for index in _limit_notes(beyond) if index != furthest]
    text = number(values[furthest], 3) + suffix
    notes.append(Note(steps[furthest], edge, side, text, text_below=side == "above"))
    return notes


def _drop_or_best_notes(metric: Metric, figure: FigureSettings) -> list[Note]:
    """Return marks for the drops of a loss scale, or for the best value of an evaluation that is not constant."""
    series = metric.finite
    is_drawn_as_loss_scale = figure.style == "steps" and figure.scale == "log2"
    if is_drawn_as_loss_scale:
        drops = np.flatnonzero(np.isin(series.steps, series.drops()))
        notes = []
        for index in _limit_notes(drops):
            notes.append(Note(series.steps[index], series.values[index] * metric.factor, "drop"))
        return notes

    if metric.eval_set and metric.best and len(series) > 1 and np.ptp(series.values):
        step, value = metric.best
        text_below = metric.direction == "min"
        return [Note(step, value * metric.factor, "best", metric.show(value), text_below)]
    return []


def _limit_notes(indices: Ints) -> Ints:
    """Return the indices that get a mark: all of them, or an evenly spaced choice if there are too many."""
    return indices[evenly_spaced(len(indices), _MOST_NOTES)]
