"""Prepares the values from which the page's script redraws figures and saves a CSV.

They are embedded in the page as JSON, and `templates/scripts/log.js` reads them. The log looks like this:

    {
      "series": [{"name": "loss", "steps": [10, 3], "values": [2.26, 1.4, "NaN"]}],
      "unit": "step",
      "rulers": {"epoch": {"steps": [10, 1, 20, 1], "values": [0.1, 0.3]}}
    }

Steps are stored as pairs of a gap and how often it repeats, so `[10, 3]` stands for the steps 10, 20 and 30. A very
long series is cut into buckets of neighbouring values, and only a summary of each bucket is stored.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from reportgen.analysis.smoothing import evenly_spaced
from reportgen.charts.chart import Axis, Chart, Curve, Note, Panel, Picture, css_colour
from reportgen.report.run.logged import Logged, LoggedColumn
from reportgen.run import Floats, Ints, Series
from reportgen.wording import count, listing, printable, whole

# These limits keep a page small.
_MAX_SERIES_LENGTH = 10_000  # A longer series is cut into buckets.
_MAX_BUCKETS = 1500
_MAX_EXACT_VALUES = 6000  # With more values in all, they are rounded.
_MAX_UNDRAWN_VALUES = 6000  # If the series that no figure shows have more, they are all left out.
_MAX_RULER_POINTS = 500

# Significant digits.
_VALUE_DIGITS = 7  # As many as a 32-bit float holds.
_SUMMARY_DIGITS = 5
_LAYOUT_DIGITS = 5

_MAX_EXACT_INTEGER = 2**53  # Up to here, a number in JavaScript holds every integer.
_STRAIGHT_LINE_TOLERANCE = 1e-4  # A share of each value.
_MAX_NAMES_IN_CAVEAT = 4
_REDRAWN_NOTE_KINDS = ("best", "drop", "finding", "unfinished", "failed")


@dataclass(frozen=True)
class Embedded:
    """The log as a page holds it."""

    data: dict[str, Any] = field(default_factory=dict)
    bucketed: Collection[str] = ()
    """The names of the series that were cut into buckets."""
    caveat: str = ""
    """A sentence that says what the page's CSV lacks."""


# The log


def embedded_log(logged: Logged, charts: Sequence[Chart]) -> Embedded:
    """Return the logged values for the page, reduced where they would make it too large."""
    columns = _columns_to_embed(logged, charts)
    bucketed = [column.name for column in columns if len(column.series) > _MAX_SERIES_LENGTH]
    is_rounded = _count_values(columns) > _MAX_EXACT_VALUES
    digits = _VALUE_DIGITS if is_rounded else None
    marked_steps = _marked_steps(charts)
    data = {
        "series": [_encode_column(column, marked_steps, digits) for column in columns],
        "unit": logged.unit,
        "rulers": {name: _encode_ruler(ruler) for name, ruler in logged.rulers.items()},
    }
    left_out_count = len(logged.columns) - len(columns)
    return Embedded(data, bucketed, _csv_caveat(bucketed, left_out_count, is_rounded=is_rounded))


def bucket_note(chart: Chart, bucketed: Collection[str]) -> str:
    """Return a sentence for the caption of a chart whose series the page holds only in reduced form."""
    if not any(curve.key in bucketed for curve in chart.curves):
        return ""
    return f"A series of over {whole(_MAX_SERIES_LENGTH)} values is shown in bins, with the mean and range of each."


def _columns_to_embed(logged: Logged, charts: Sequence[Chart]) -> list[LoggedColumn]:
    """Return all columns, or only those that a chart shows if the others have too many values."""
    drawn_names: set[str] = set()
    for chart in charts:
        drawn_names.update(curve.key for curve in chart.curves)
    undrawn = [column for column in logged.columns if column.name not in drawn_names]
    if _count_values(undrawn) <= _MAX_UNDRAWN_VALUES:
        return logged.columns
    return [column for column in logged.columns if column.name in drawn_names]


def _count_values(columns: Sequence[LoggedColumn]) -> int:
    return sum(len(column.series) for column in columns)


def _marked_steps(charts: Sequence[Chart]) -> set[int]:
    """Return the steps at which any chart has an event or a note."""
    steps: set[int] = set()
    for chart in charts:
        for event in chart.events:
            steps.update(event.steps)
        for curve in chart.curves:
            for note in curve.notes:
                steps.add(int(note.x))
    return steps


def _csv_caveat(bucketed: list[str], left_out_count: int, *, is_rounded: bool) -> str:
    """Return a sentence on how the CSV that the page saves differs from the log. It is empty if they are equal."""
    differences = []
    if bucketed:
        names = listing(bucketed, _MAX_NAMES_IN_CAVEAT)
        differences.append(f"gives {names} as the mean, lowest and highest value of each bin")
    if left_out_count:
        differences.append(f"leaves out {count(left_out_count, 'column')} that no figure shows")
    if is_rounded:
        differences.append(f"rounds to {_VALUE_DIGITS} digits")
    if not differences:
        return ""
    return f"The file {listing(differences)}."


def _encode_column(column: LoggedColumn, marked_steps: Collection[int], digits: int | None) -> dict[str, Any]:
    series = column.series
    if len(series) > _MAX_SERIES_LENGTH:
        return _encode_buckets(column, marked_steps)
    data = {
        "name": column.name,
        "steps": _encode_gaps(series.steps),
        "values": _encode_numbers(series.values, digits),
    }
    # These two hold the numbers of rows, and not steps.
    if column.hides_nan.any():
        data["nan"] = _encode_gaps(np.flatnonzero(column.hides_nan))
    if column.unused.any():
        data["unused"] = _encode_gaps(np.flatnonzero(column.unused))
    return data


def _encode_buckets(column: LoggedColumn, marked_steps: Collection[int]) -> dict[str, Any]:
    """Reduce a long series to the mean, lowest and highest value of each bucket. Only the means are smoothed later."""
    series = column.series
    bucket_size = math.ceil(len(series) / _MAX_BUCKETS)
    first_rows = np.arange(0, len(series), bucket_size)
    last_rows = np.minimum(first_rows + bucket_size, len(series)) - 1

    # A value that must not count becomes NaN. It adds 0 to a sum, and fmin and fmax skip it.
    is_usable = np.isfinite(series.values) & ~column.hides_nan & ~column.unused
    values = np.where(is_usable, series.values, np.nan)
    # `reduceat` gives one result for each bucket.
    with np.errstate(all="ignore"):  # A bucket with no usable value has the mean 0 / 0, which is NaN.
        sums = np.add.reduceat(np.nan_to_num(values), first_rows)
        usable_counts = np.add.reduceat(is_usable, first_rows, dtype=np.int64)
        means = sums / usable_counts
    lows = np.fmin.reduceat(values, first_rows)
    highs = np.fmax.reduceat(values, first_rows)

    return {
        "name": column.name,
        "size": bucket_size,
        "firsts": _encode_gaps(series.steps[first_rows]),
        "steps": _encode_gaps(series.steps[last_rows]),
        "values": _encode_numbers(means, _SUMMARY_DIGITS),
        "lows": _encode_numbers(lows, _SUMMARY_DIGITS),
        "highs": _encode_numbers(highs, _SUMMARY_DIGITS),
        "exact": _exact_points(column, marked_steps),
    }


def _exact_points(column: LoggedColumn, marked_steps: Collection[int]) -> list[tuple[int, float | str]]:
    """Return the step and the unrounded value of the first row, the last row and each marked row of a series."""
    series = column.series
    wanted_steps = np.array(sorted({*marked_steps, series.steps[0], series.steps[-1]}), dtype=np.int64)
    nearby_rows = np.minimum(np.searchsorted(series.steps, wanted_steps), len(series) - 1)
    rows = nearby_rows[series.steps[nearby_rows] == wanted_steps]  # This series may lack a marked step.
    values = np.where(column.hides_nan, np.nan, series.values)[rows]
    return list(zip(series.steps[rows].tolist(), _encode_numbers(values, None), strict=True))


def _encode_ruler(ruler: Series) -> dict[str, Any]:
    """Return the epochs or tokens by step. Usually they form a straight line, which needs only its ends."""
    end_rows = np.array([0, len(ruler) - 1])
    straight_line = np.interp(ruler.steps, ruler.steps[end_rows], ruler.values[end_rows])
    if np.allclose(straight_line, ruler.values, rtol=_STRAIGHT_LINE_TOLERANCE, atol=0):
        kept = ruler.where(end_rows)
    else:
        kept = ruler.where(evenly_spaced(len(ruler), _MAX_RULER_POINTS))
    return {"steps": _encode_gaps(kept.steps), "values": _encode_numbers(kept.values, _VALUE_DIGITS)}


# The figures


def figure_data(chart: Chart, picture: Picture, *, from_log: bool) -> dict[str, Any]:
    """Return what the script needs to redraw a chart.

    With `from_log`, the curves take their values from the page's log. Otherwise each curve holds its own.
    """
    panels = []
    curve_index = 0  # It counts through all panels, as the legend does.
    for panel, area in zip(chart.panels, picture.areas, strict=True):
        curves = []
        for curve in panel.curves:
            curves.append(_encode_curve(curve, curve_index, from_log=from_log))
            curve_index += 1
        panel_data = {
            "area": _encode_numbers(np.array(area), _LAYOUT_DIGITS),
            "y": _encode_axis(panel.y),
            "title": chart.axis_title_lines(panel),
            "curves": curves,
            "events": _encode_events(panel),
        }
        panels.append(panel_data)
    return {
        "size": _encode_numbers(np.array(picture.size), _LAYOUT_DIGITS),
        "x": _encode_axis(chart.x),
        "panels": panels,
    }


def _encode_axis(axis: Axis) -> dict[str, Any]:
    return {
        "label": printable(axis.label),
        "low": axis.low,
        "high": axis.high,
        "scale": axis.scale,
        "marks": [(position, printable(text)) for position, text in axis.marks],
    }


def _encode_events(panel: Panel) -> list[dict[str, Any]]:
    events = []
    for event in panel.events:
        if event.steps:
            events.append({"label": event.label, "tone": event.tone, "steps": event.steps})
    return events


def _encode_curve(curve: Curve, index: int, *, from_log: bool) -> dict[str, Any]:
    data: dict[str, Any] = {"key": curve.key}
    if curve.style != "line":
        data["style"] = curve.style
    if curve.is_headline:
        data["headline"] = True
    if curve.suffix:
        data["suffix"] = curve.suffix
    if not from_log:
        data["x"] = _encode_numbers(curve.x, _VALUE_DIGITS)
        data["y"] = _encode_numbers(curve.y, _SUMMARY_DIGITS)
    if curve.band:
        data["band"] = [_encode_numbers(edge, _SUMMARY_DIGITS) for edge in curve.band]
    if curve.colour is None:  # Such a curve has no entry in the legend.
        return data
    return data | {
        "index": index,
        "label": printable(curve.label),
        "colour": css_colour(curve.colour),
        "factor": curve.factor,
        "weight": curve.weight,
        "dashed": curve.dashed,
        "notes": [_encode_note(note) for note in curve.notes if note.kind in _REDRAWN_NOTE_KINDS],
    }


def _encode_note(note: Note) -> dict[str, Any]:
    return {
        "step": float(note.x),
        "value": note.y,
        "kind": note.kind,
        "text": note.text,
        "below": note.text_below,
    }


# Steps and numbers


def _encode_gaps(steps: Ints) -> list[int]:
    """Encode steps as pairs of a gap and how often it repeats, starting from 0: 10, 20, 30, 35 gives [10, 3, 5, 1]."""
    gaps = np.diff(steps, prepend=0)
    # No gap is -1, so the first one always counts as a change.
    change_positions = np.flatnonzero(np.diff(gaps, prepend=-1))
    repeats = np.diff(change_positions, append=len(gaps))
    pairs = np.column_stack([gaps[change_positions], repeats])
    return list(map(int, pairs.ravel()))


def _encode_numbers(values: Floats, digits: int | None) -> list[float | str]:
    """Round values to significant digits for JSON, or keep every digit if `digits` is None.

    A non-finite value becomes text that JavaScript converts back.
    """
    numbers: list[float | str] = []
    for value in values.tolist():
        if not math.isfinite(value):
            numbers.append(_non_finite_as_text(value))
        elif value.is_integer() and abs(value) < _MAX_EXACT_INTEGER:
            numbers.append(int(value))
        elif digits is None:
            numbers.append(value)
        else:
            numbers.append(float(f"{value:.{digits}g}"))
    return numbers


def _non_finite_as_text(value: float) -> str:
    if math.isnan(value):
        return "NaN"
    return "Infinity" if value > 0 else "-Infinity"
