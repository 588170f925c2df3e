"""One series as a curve: smoothed whole, then thinned, with its notable points."""

from typing import Literal

import numpy as np

from reportgen.analysis.metric import Metric
from reportgen.analysis.smoothing import MIN_SMOOTHED, evenly_spaced, moving_average, smoothing_weight, thinned
from reportgen.charts.chart import Axis, Curve, Note, Style
from reportgen.config.schema import Figure
from reportgen.run import Floats, Ints, Series
from reportgen.wording import number

_MOST_MARKERS = 60
_MOST_NOTES = 40


def make_curve(
    metric: Metric, figure: Figure, axis: Axis, colour: int, epochs: Series | None, *, smooth: bool, buckets: int
) -> Curve:
    steps, values = metric.series.steps.astype(np.float64), metric.series.values * metric.factor
    trend = _trend(steps, values, axis, figure.smoothing, buckets) if smooth else None
    kept = thinned(values, buckets)
    suffix = "%" if metric.unit else ""
    return Curve(
        label=metric.label,
        key=metric.name,
        colour=colour,
        x=steps[kept],
        y=values[kept],
        style=_style(metric, figure, smoothed=trend is not None),
        trend=trend,
        notes=(*edge_notes(steps, values, axis, suffix), *_own_notes(metric, figure)),
        epochs=_epochs_at(metric.series.steps[kept], epochs),
        suffix=suffix,
    )


def _style(metric: Metric, figure: Figure, *, smoothed: bool) -> Style:
    if figure.style == "steps":
        return "steps"
    most_markers = _MOST_MARKERS if metric.eval_set else MIN_SMOOTHED - 1
    if smoothed or len(metric.finite) > most_markers:
        return "line"
    return "markers"


def _trend(
    steps: Floats, values: Floats, axis: Axis, smoothing: Literal["auto"] | float, buckets: int
) -> tuple[Floats, Floats] | None:
    """Averaged as drawn, clipped and on the axis's scale: else one huge value lifts the line for hundreds of rows."""
    valid = np.isfinite(values)
    drawn = np.clip(values[valid], axis.low, axis.high)
    if axis.scale != "linear":
        drawn = np.log(drawn)
    weight = smoothing_weight(drawn) if smoothing == "auto" else smoothing
    if not weight:
        return None
    average = moving_average(drawn, weight)
    kept = thinned(average, buckets // 2)
    if axis.scale != "linear":
        return steps[valid][kept], np.exp(average[kept])
    return steps[valid][kept], average[kept]


def _epochs_at(steps: Ints, epochs: Series | None) -> Floats | None:
    """As logged: NaN where a row had none."""
    if not epochs:
        return None
    index = np.minimum(np.searchsorted(epochs.steps, steps), len(epochs) - 1)
    return np.where(epochs.steps[index] == steps, epochs.values[index], np.nan)


def _spread(indices: Ints) -> Ints:
    return indices[evenly_spaced(len(indices), _MOST_NOTES)]


def edge_notes(steps: Floats, values: Floats, axis: Axis, suffix: str) -> list[Note]:
    """Marks for the values that cannot be drawn: non-finite ones, and those beyond the axis."""
    valid = np.isfinite(values)
    notes = []
    if len(missing := _spread(np.flatnonzero(~valid))):
        notes.append(Note(steps[missing[0]], axis.high, "nan", number(values[missing[0]]), text_below=True))
        notes += [Note(steps[at], axis.high, "nan", text_below=True) for at in missing[1:]]
    sides: list[tuple[Literal["above", "below"], float, int]] = [("above", axis.high, 1), ("below", axis.low, -1)]
    for kind, edge, sign in sides:
        if len(beyond := np.flatnonzero(valid & (sign * values > sign * edge))):
            furthest = beyond[(sign * values[beyond]).argmax()]
            notes += [Note(steps[at], edge, kind) for at in _spread(beyond) if at != furthest]
            notes.append(Note(steps[furthest], edge, kind, number(values[furthest], 3) + suffix, sign > 0))
    return notes


def _own_notes(metric: Metric, figure: Figure) -> list[Note]:
    series = metric.finite
    if figure.style == "steps" and figure.scale == "log2":
        drops = _spread(np.flatnonzero(np.isin(series.steps, series.drops())))
        return [Note(series.steps[at], series.values[at] * metric.factor, "drop") for at in drops]
    if metric.eval_set and metric.best and len(series) > 1 and np.ptp(series.values):
        step, value = metric.best
        return [Note(step, value * metric.factor, "best", metric.show(value), text_below=metric.direction == "min")]
    return []
