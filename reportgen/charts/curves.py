"""One series as a curve: smoothed whole, then thinned, with its notable points."""

from typing import Literal

import numpy as np

from reportgen.analysis.metrics import Metric
from reportgen.analysis.smoothing import MIN_SMOOTHED, moving_average, smoothing_weight, thinned
from reportgen.charts.chart import Axis, Curve, Note
from reportgen.config.schema import Figure
from reportgen.run import Floats, Ints, Series
from reportgen.wording import number

BUCKETS = 350  # About one for each point of the plot's width.
MOST_MARKERS = 60
_MOST_NOTES = 40


def make_curve(
    metric: Metric, figure: Figure, axis: Axis, colour: int, epochs: Series | None, *, smooth: bool
) -> Curve:
    steps, values = metric.series.steps.astype(np.float64), metric.series.values * metric.factor
    weight = 0 if not smooth else smoothing_weight(len(values)) if figure.smoothing == "auto" else figure.smoothing
    suffix = "%" if metric.unit else ""
    trend = None
    if weight:
        # A value beyond the axis would drag the average off it for hundreds of rows.
        valid = np.isfinite(values)
        average = moving_average(np.where(valid, np.clip(values, axis.low, axis.high), np.nan), weight)[valid]
        kept = thinned(average, BUCKETS // 3)
        trend = steps[valid][kept], average[kept]
    kept = thinned(values, BUCKETS)
    few = len(metric.finite) <= (MOST_MARKERS if metric.series.prefix else MIN_SMOOTHED - 1)
    return Curve(
        label=metric.name,
        colour=colour,
        x=steps[kept],
        y=values[kept],
        style="steps" if figure.style == "steps" else "markers" if few and not trend else "line",
        trend=trend,
        notes=(*edge_notes(steps, values, axis, suffix), *_own_notes(metric, figure)),
        epochs=_epochs_at(metric.series.steps[kept], epochs),
        suffix=suffix,
    )


def _epochs_at(steps: Ints, epochs: Series | None) -> Floats | None:
    """As logged: NaN where a row had none."""
    if not epochs:
        return None
    index = np.minimum(np.searchsorted(epochs.steps, steps), len(epochs) - 1)
    return np.where(epochs.steps[index] == steps, epochs.values[index], np.nan)


def _spread(indices: Ints) -> Ints:
    return indices[np.linspace(0, len(indices) - 1, min(len(indices), _MOST_NOTES)).astype(np.int64)]


def edge_notes(steps: Floats, values: Floats, axis: Axis, suffix: str) -> list[Note]:
    """Marks for the values that cannot be drawn: non-finite ones, and those beyond the axis."""
    valid = np.isfinite(values)
    missing = _spread(np.flatnonzero(~valid))
    notes = [Note(steps[at], axis.high, "nan", number(values[at]) * bool(at == missing[0]), True) for at in missing]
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
    if series.prefix and metric.best and len(series) > 1 and np.ptp(series.values):
        step, value = metric.best
        return [Note(step, value * metric.factor, "best", metric.show(value), text_below=metric.direction == "min")]
    return []
