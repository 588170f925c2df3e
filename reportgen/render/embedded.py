"""Prepares the values from which the page's script redraws figures and saves a CSV."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from reportgen.analysis.smoothing import evenly_spaced
from reportgen.charts.chart import Axis, Chart, Curve, Picture, css_colour
from reportgen.report.run.logged import Logged, LoggedColumn
from reportgen.run import Floats, Ints, Series
from reportgen.wording import count, listing, printable, whole

MOST_VALUES = 10_000
_BUCKETS = 1500
# These two keep a page small. Up to the first, values keep every digit; series that no figure shows get the second.
_MOST_EXACT_VALUES = 6000
_MOST_UNDRAWN_VALUES = 6000
_DIGITS = 7  # As many as a 32-bit float holds.
_DIGITS_OF_A_SUMMARY = 5
_RULER_POINTS = 500


@dataclass(frozen=True)
class Embedded:
    data: dict[str, Any] = field(default_factory=dict)
    bucketed: Collection[str] = ()
    caveat: str = ""
    """A sentence that says what the page's CSV lacks."""


def embedded_log(logged: Logged, charts: Sequence[Chart]) -> Embedded:
    """Return the logged values for the page, reduced where they would make it too large."""
    drawn = {curve.key for chart in charts for curve in chart.curves}
    undrawn = [column for column in logged.columns if column.name not in drawn]
    left_out = undrawn if sum(len(column.series) for column in undrawn) > _MOST_UNDRAWN_VALUES else []
    columns = [column for column in logged.columns if column.name in drawn or not left_out]
    bucketed = [column.name for column in columns if len(column.series) > MOST_VALUES]
    is_exact = sum(len(column.series) for column in columns) <= _MOST_EXACT_VALUES
    marked = {step for chart in charts for event in chart.events for step in event.steps}
    marked |= {int(note.x) for chart in charts for curve in chart.curves for note in curve.notes}
    data = {
        "series": [_column(column, marked, None if is_exact else _DIGITS) for column in columns],
        "unit": logged.unit,
        "rulers": {name: _ruler(ruler) for name, ruler in logged.rulers.items()},
    }
    lacks = []
    if bucketed:
        lacks.append(f"gives {listing(bucketed, 4)} as the mean, lowest and highest value of each stretch")
    if left_out:
        lacks.append(f"leaves out {count(len(left_out), 'column')} that no figure shows")
    if not is_exact:
        lacks.append(f"rounds to {_DIGITS} digits")
    return Embedded(data, bucketed, f"It {listing(lacks)}; --format csv writes everything." if lacks else "")


def bucket_note(chart: Chart, bucketed: Collection[str]) -> str:
    """Return a sentence for the caption of a chart whose series the page holds only in reduced form."""
    if not any(curve.key in bucketed for curve in chart.curves):
        return ""
    return f"Beyond {whole(MOST_VALUES)} values, the page keeps each stretch's mean, lowest and highest."


def figure_data(chart: Chart, picture: Picture, *, from_log: bool) -> dict[str, Any]:
    """Return what the script needs to redraw a chart.

    With `from_log`, the curves take their values from the page's log.
    """
    indices = iter(range(len(chart.curves)))
    return {
        "size": _numbers(np.array(picture.size), 5),
        "x": _axis(chart.x),
        "panels": [
            {
                "area": _numbers(np.array(area), 5),
                "y": _axis(panel.y),
                "title": chart.title_of(panel),
                "curves": [_curve(curve, next(indices), from_log) for curve in panel.curves],
                "events": [
                    {"label": one.label, "tone": one.tone, "steps": one.steps} for one in panel.events if one.steps
                ],
            }
            for panel, area in zip(chart.panels, picture.areas, strict=True)
        ],
    }


def _axis(axis: Axis) -> dict[str, Any]:
    marks = [(place, printable(text)) for place, text in axis.marks]
    return {"label": printable(axis.label), "low": axis.low, "high": axis.high, "scale": axis.scale, "marks": marks}


def _curve(curve: Curve, index: int, from_log: bool) -> dict[str, Any]:
    data: dict[str, Any] = {"key": curve.key}
    if curve.style != "line":
        data["style"] = curve.style
    if curve.suffix:
        data["suffix"] = curve.suffix
    if not from_log:
        data |= {"x": _numbers(curve.x, _DIGITS), "y": _numbers(curve.y, _DIGITS_OF_A_SUMMARY)}
    if curve.band:
        data["band"] = [_numbers(edge, _DIGITS_OF_A_SUMMARY) for edge in curve.band]
    if curve.colour is None:
        return data
    notes = [note for note in curve.notes if note.kind in ("best", "drop", "finding")]
    return data | {
        "index": index,
        "label": printable(curve.label),
        "colour": css_colour(curve.colour),
        "factor": curve.factor,
        "weight": curve.weight,
        "dashed": curve.dashed,
        "notes": [
            {"step": float(note.x), "value": note.y, "kind": note.kind, "text": note.text, "below": note.text_below}
            for note in notes
        ],
    }


def _column(column: LoggedColumn, marked: Collection[int], digits: int | None) -> dict[str, Any]:
    series = column.series
    if len(series) > MOST_VALUES:
        return {"name": column.name} | _buckets(column, marked)
    data = {"name": column.name, "steps": _runs(series.steps), "values": _numbers(series.values, digits)}
    return data | {
        name: _runs(np.flatnonzero(rows))
        for name, rows in (("nan", column.hides_nan), ("unused", column.unused))
        if rows.any()
    }


def _buckets(column: LoggedColumn, marked: Collection[int]) -> dict[str, Any]:
    """Reduce a long series to the mean, lowest and highest value of each stretch. Only the means are smoothed later."""
    series = column.series
    size = math.ceil(len(series) / _BUCKETS)
    starts = np.arange(0, len(series), size)
    is_usable = np.isfinite(series.values) & ~column.hides_nan & ~column.unused
    values = np.where(is_usable, series.values, np.nan)
    with np.errstate(all="ignore"):
        means = np.add.reduceat(np.nan_to_num(values), starts) / np.add.reduceat(is_usable, starts, dtype=np.int64)
    wanted = np.array(sorted({*marked, series.steps[0], series.steps[-1]}), dtype=np.int64)
    rows = np.minimum(np.searchsorted(series.steps, wanted), len(series) - 1)
    rows = rows[series.steps[rows] == wanted]
    return {
        "size": size,
        "firsts": _runs(series.steps[starts]),
        "steps": _runs(series.steps[np.minimum(starts + size, len(series)) - 1]),
        "values": _numbers(means, _DIGITS_OF_A_SUMMARY),
        "lows": _numbers(np.fmin.reduceat(values, starts), _DIGITS_OF_A_SUMMARY),
        "highs": _numbers(np.fmax.reduceat(values, starts), _DIGITS_OF_A_SUMMARY),
        "exact": list(
            zip(
                series.steps[rows].tolist(),
                _numbers(np.where(column.hides_nan, np.nan, series.values)[rows], None),
                strict=True,
            )
        ),
    }


def _ruler(ruler: Series) -> dict[str, Any]:
    """Return the epochs or tokens by step. Usually they form a straight line, which needs only its ends."""
    ends = np.array([0, len(ruler) - 1])
    line = np.interp(ruler.steps, ruler.steps[ends], ruler.values[ends])
    is_straight = np.allclose(line, ruler.values, rtol=1e-4, atol=0)
    kept = ruler.where(ends if is_straight else evenly_spaced(len(ruler), _RULER_POINTS))
    return {"steps": _runs(kept.steps), "values": _numbers(kept.values, _DIGITS)}


def _runs(steps: Ints) -> list[int]:
    """Encode steps as pairs of a gap and how often it repeats, starting from 0."""
    gaps = np.diff(steps, prepend=0)
    starts = np.flatnonzero(np.diff(gaps, prepend=-1))
    return [
        int(number) for pair in zip(gaps[starts], np.diff(starts, append=len(gaps)), strict=True) for number in pair
    ]


def _numbers(values: Floats, digits: int | None) -> list[float | str]:
    """Round values for JSON. A non-finite value becomes text that JavaScript converts back."""
    numbers: list[float | str] = []
    for value in values.tolist():
        if not math.isfinite(value):
            numbers.append({math.inf: "Infinity", -math.inf: "-Infinity"}.get(value, "NaN"))
        elif value.is_integer() and abs(value) < 2**53:
            numbers.append(int(value))
        else:
            numbers.append(value if digits is None else float(f"{value:.{digits}g}"))
    return numbers
