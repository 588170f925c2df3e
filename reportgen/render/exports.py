r"""Writes tables for other programs: history.csv, and LaTeX for a paper.

The CSV has a column for each series, and a cell is empty where that series has no value:

    step,epoch,loss,eval_loss
    10,0.5,2.262,
    20,1.0,NaN,1.87

The LaTeX needs the booktabs package:

    \begin{tabular}{lr}
    \toprule
    Run & WER \\
    \midrule
    small & \textbf{1.56\%} \\
    \bottomrule
    \end{tabular}
"""

import csv
import io
import re
from collections.abc import Sequence

import numpy as np

from reportgen.report.run.logged import Logged
from reportgen.report.table import Cell, Table
from reportgen.run import Ints, Series
from reportgen.wording import printable

_ROWS_PER_CHUNK = 50_000  # Only so many rows are in memory as separate cells at a time.
# Python's spelling of each non-finite number, and the one in trainer_state.json.
_NON_FINITE_SPELLINGS = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}

_LATEX_ESCAPES = str.maketrans(
    {
        "&": r"\&",
        "%": r"\%",
        "$": r"\$",
        "#": r"\#",
        "_": r"\_",
        "{": r"\{",
        "}": r"\}",
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "|": r"\textbar{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        # A row may not start with these, because LaTeX would read them as options of the `\\` before it.
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        # Signs that are not ASCII.
        "±": r"$\pm$",
        "∞": r"$\infty$",
        "–": "--",
        "…": r"\dots{}",
        "−": "$-$",
    }
)


def csv_text(logged: Logged) -> str:
    """Return the CSV. A series with several values at one step gets as many rows there."""
    columns = [column.series for column in logged.columns]
    step_of_each_row = _steps_of_rows(columns)
    rows_of_each_column = [_rows_of_values(series, step_of_each_row) for series in columns]

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    titles = [_escape_formula(series.name) for series in columns]
    writer.writerow([logged.unit, *titles])
    for first_row in range(0, len(step_of_each_row), _ROWS_PER_CHUNK):
        steps = step_of_each_row[first_row : first_row + _ROWS_PER_CHUNK].tolist()
        cells_of_each_column = []
        for series, rows in zip(columns, rows_of_each_column, strict=True):
            cells_of_each_column.append(_csv_cells(series, rows, first_row, len(steps)))
        writer.writerows(zip(steps, *cells_of_each_column, strict=True))
    return text.getvalue()


def latex_text(tables: Sequence[Table]) -> str:
    """Return the tables as bare `tabular`s, because a paper has its own captions and placement."""
    parts = [r"% Made with reportgen. It needs \usepackage{booktabs}."]
    parts.extend(map(_latex_table, tables))
    return "\n".join(parts)


def _steps_of_rows(columns: Sequence[Series]) -> Ints:
    """Return the step of each row, in rising order. A step occurs as often as in the series that repeats it most."""
    no_steps = np.empty(0, np.int64)  # np.concatenate needs at least one array.
    steps_of_each_column = [series.steps for series in columns]
    steps = np.unique(np.concatenate([no_steps, *steps_of_each_column]))
    rows_per_step = np.ones(len(steps), dtype=np.int64)
    for series in columns:
        values_per_step = np.bincount(np.searchsorted(steps, series.steps), minlength=len(steps))
        rows_per_step = np.maximum(rows_per_step, values_per_step)
    return np.repeat(steps, rows_per_step)


def _rows_of_values(series: Series, step_of_each_row: Ints) -> Ints:
    """Return the row in which each value of a series goes. A second value at one step goes a row lower."""
    first_row_of_step = np.searchsorted(step_of_each_row, series.steps)
    first_value_of_step = np.searchsorted(series.steps, series.steps)
    earlier_values_at_step = np.arange(len(series)) - first_value_of_step
    return first_row_of_step + earlier_values_at_step


def _csv_cells(series: Series, rows: Ints, first_row: int, row_count: int) -> list[str]:
    """Return a column's cells in one chunk of rows. `rows` has the row of each value of the series."""
    start, end = np.searchsorted(rows, [first_row, first_row + row_count])
    texts = map(repr, series.values[start:end].tolist())
    cells = [""] * row_count
    for row, text in zip(rows[start:end].tolist(), texts, strict=True):
        cells[row - first_row] = _NON_FINITE_SPELLINGS.get(text, text)
    return cells


def _escape_formula(name: str) -> str:
    """Put an apostrophe before a name that a spreadsheet would run as a formula."""
    return re.sub(r"^\s*[=+\-@]", r"'\g<0>", printable(name))


def _latex_table(table: Table) -> str:
    alignment = "".join("r" if is_numeric else "l" for is_numeric in table.numeric)
    lines = []
    if table.note:
        lines.append(f"% {printable(table.note)}")
    lines.append(r"\begin{tabular}{" + alignment + "}")
    lines += [r"\toprule", _latex_row(table.columns), r"\midrule"]
    lines.extend(map(_latex_row, table.rows))
    lines += [r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines) + "\n"


def _latex_row(cells: Sequence[Cell]) -> str:
    return " & ".join(map(_latex_cell, cells)) + r" \\"


def _latex_cell(cell: Cell) -> str:
    text = printable(cell.text).translate(_LATEX_ESCAPES)
    if cell.best:
        return r"\textbf{" + text + "}"
    return text
