"""Writes history.csv, with a row for each step and a column for each series."""

import csv
import io
import re

import numpy as np

from reportgen.report.run.logged import Logged
from reportgen.run import Ints, Series
from reportgen.wording import printable

_ROWS_AT_A_TIME = 50_000
_AS_IN_THE_STATE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def csv_text(logged: Logged) -> str:
    """Return the CSV. A series with several values at one step gets as many rows there."""
    columns = [column.series for column in logged.columns]
    steps = np.unique(np.concatenate([np.empty(0, np.int64), *(series.steps for series in columns)]))
    heights = np.ones(len(steps), dtype=np.int64)
    for series in columns:
        heights = np.maximum(heights, np.bincount(np.searchsorted(steps, series.steps), minlength=len(steps)))
    first_rows, row_steps = np.cumsum(heights) - heights, np.repeat(steps, heights)
    rows = [first_rows[np.searchsorted(steps, series.steps)] + _repeats_so_far(series) for series in columns]

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([logged.unit, *(_as_text(series.name) for series in columns)])
    for start in range(0, len(row_steps), _ROWS_AT_A_TIME):
        own_steps = row_steps[start : start + _ROWS_AT_A_TIME].tolist()
        cells = [_cells(series, own, start, len(own_steps)) for series, own in zip(columns, rows, strict=True)]
        writer.writerows(zip(own_steps, *cells, strict=True))
    return text.getvalue()


def _repeats_so_far(series: Series) -> Ints:
    return np.arange(len(series)) - np.searchsorted(series.steps, series.steps)


def _cells(series: Series, rows: Ints, start: int, count: int) -> list[str]:
    cells = [""] * count
    first, end = np.searchsorted(rows, [start, start + count])
    for row, text in zip(rows[first:end].tolist(), map(repr, series.values[first:end].tolist()), strict=True):
        cells[row - start] = _AS_IN_THE_STATE.get(text, text)
    return cells


def _as_text(name: str) -> str:
    """Put an apostrophe before a name that a spreadsheet would run as a formula."""
    return re.sub(r"^\s*[=+\-@]", r"'\g<0>", printable(name))
