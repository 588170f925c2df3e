"""Turns a series into a curve: it is smoothed, then thinned, and its notable points are marked.

Thinning cuts a long series into buckets of rows, and keeps the lowest and the highest value of each bucket. A spike
of a single row therefore stays visible.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.smoothing import MIN_SMOOTHED, centred_average, evenly_spaced, smoothing_weight, thinned_indices
from reportgen.charts.chart import Axis, Colour, Curve, Note, Style
from reportgen.config.schema import FigureSettings
from reportgen.run import Floats, Ints
from reportgen.wording import number

_MOST_EVAL_MARKERS = 60  # A curve with more evaluations is drawn as a plain line.
_MOST_NOTES = 40  # Of each kind, on one curve.
_OVERLAP_TOLERANCE = 0.01  # As a share of the height: about the width of a line.
# A value this many heights beyond a linear axis is left out of the moving average, which it would lift for long.
_FAR_BEYOND_AXIS = 10
# A moving average is drawn only if more than this share of the rows lie outside its line.
_MIN_SHARE_OFF_TREND = 0.1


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
        weight, trend = _smooth(steps[is_finite], values[is_finite], figure.smoothing, axis, buckets)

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


def _smooth(
    steps: Floats, values: Floats, smoothing: float | Literal["auto"], axis: Axis, buckets: int
) -> tuple[float, tuple[Floats, Floats] | None]:
    """Return the weight and the thinned moving average of finite values, or 0 and None if it would add nothing.

    The values are averaged on the axis's scale. They are never clipped, because the page shows the average as a number.
    """
    if axis.scale == "linear":
        axis_height = axis.high - axis.low
        reach = _FAR_BEYOND_AXIS * axis_height
        is_averaged = (values >= axis.low - reach) & (values <= axis.high + reach)
        heights = values[is_averaged]
    else:
        axis_height = np.log(axis.high) - np.log(axis.low)
        is_averaged = values > 0
        heights = np.log(values[is_averaged])

    weight = round(smoothing_weight(heights), 6) if smoothing == "auto" else smoothing
    if not weight or not len(heights):
        return 0, None
    average = centred_average(heights, weight)
    is_off_trend = np.abs(average - heights) > _OVERLAP_TOLERANCE / 2 * axis_height
    if is_off_trend.mean() <= _MIN_SHARE_OFF_TREND:
        return 0, None

    line = np.full(len(values), np.nan)  # The line has a gap where a value was left out.
    line[is_averaged] = average
    kept = thinned_indices(line, buckets // 2)
    if axis.scale == "linear":
        return weight, (steps[kept], line[kept])
    return weight, (steps[kept], np.exp(line[kept]))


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
