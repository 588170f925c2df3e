"""Writes tables for other programs: history.csv, and LaTeX for a paper."""

import csv
import io
import re
from collections.abc import Sequence

import numpy as np

from reportgen.report.run.logged import Logged
from reportgen.report.table import Cell, Table
from reportgen.run import Ints, Series
from reportgen.wording import printable

_ROWS_AT_A_TIME = 50_000
_AS_IN_THE_STATE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
    }  # A row may not start with these.
    | {"±": r"$\pm$", "∞": r"$\infty$", "–": "--", "…": r"\dots{}", "−": "$-$"}
)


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


def latex_text(tables: Sequence[Table]) -> str:
    """Return the tables as bare `tabular`s, because a paper has its own captions and placement."""
    return "\n".join(["% Made with reportgen. It needs \\usepackage{booktabs}.", *map(_tabular, tables)])


def _tabular(table: Table) -> str:
    alignment = "".join("r" if numeric else "l" for numeric in table.numeric)
    lines = [f"% {printable(table.note)}"] if table.note else []
    lines += [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", _row(table.columns), r"\midrule"]
    return "\n".join([*lines, *map(_row, table.rows), r"\bottomrule", r"\end{tabular}", ""])


def _row(cells: Sequence[Cell]) -> str:
    return " & ".join(map(_cell, cells)) + r" \\"


def _cell(cell: Cell) -> str:
    text = printable(cell.text).translate(_ESCAPES)
    if cell.best:
        return rf"\textbf{{{text}}}"
    return text
