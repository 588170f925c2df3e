"""Defines a table whose text is ready, so that any format only has to arrange it.

The functions here make the cells. The numbers of a column are written together, so that all have the same decimals.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.result.after_training import MOST_LISTED
from reportgen.wording import column_style, whole

MOST_UNFOLDED_ROWS = 16  # A table with more rows than this starts folded.
MOST_COLUMNS = 24  # For a table that has a column for each metric.
_DECIMALS_OF_A_PERCENTAGE = 2


@dataclass(frozen=True)
class Cell:
    """One cell of a table. `Cell()` is an empty cell, which is shown as a dash."""

    text: str = "–"
    value: float | None = None
    """The exact number, by which the page sorts."""
    best: bool = False
    """Whether the text is in bold."""
    key: str = ""
    """The logged name or the id behind the text. It is shown in small print."""
    link: str | None = None
    """The path of a report that the cell links to, without its suffix."""
    colour: str | None = None
    tone: str = ""
    numeric: bool = True
    """False for text that has a value only to be sorted by."""
    shade: float = 0
    """How strongly the page tints the cell, from 0 to 1."""
    bar: float = 0
    """The length of a bar behind the text, as a share of the cell's width."""
    changes: Sequence[tuple[str, str]] = ()
    """The text in parts, each with its kind: `same`, `removed` or `added`. A page shows these instead of `text`."""


@dataclass(frozen=True)
class RunRow:
    """What a row of a comparison stands for, so that the page can filter it and lift its curve."""

    group: str
    kind: Literal["group", "member", "run"]
    name: str = ""
    status: str = ""
    findings: str = ""
    """Their ids and severities, with spaces between."""


@dataclass(frozen=True)
class Table:
    """A table with its title, and a note that explains it."""

    title: str
    columns: list[Cell]
    """The heading of each column."""
    rows: list[list[Cell]]
    note: str = ""
    folded: bool = False
    """Whether only the title is shown until the reader opens the table."""
    is_a_matrix: bool = False
    subjects: Sequence[RunRow] = ()
    """In a comparison, what each row stands for."""

    @property
    def numeric(self) -> list[bool]:
        """Return for each column whether it holds numbers."""
        return [self._holds_numbers(index) for index in range(len(self.columns))]

    def _holds_numbers(self, column: int) -> bool:
        return any(row[column].numeric and row[column].value is not None for row in self.rows)


def headings(*titles: str) -> list[Cell]:
    """Return a cell for each title."""
    return [Cell(title) for title in titles]


def name_cell(metric: Metric) -> Cell:
    """Return a cell with a metric's label, and its logged name if that differs."""
    if metric.label == metric.name:
        return Cell(metric.label)
    return Cell(metric.label, key=metric.name)


def value_style(metric: Metric, values: Sequence[float]) -> Callable[[float], str]:
    """Return the function that writes each of these values of a metric, once it is in the unit shown."""
    shown = [value * metric.factor for value in values]
    is_count = metric.direction is None and all(float(value).is_integer() for value in shown)
    if is_count:
        return column_style(shown, decimals=0)
    if metric.in_percent:
        return column_style(shown, _DECIMALS_OF_A_PERCENTAGE)
    return column_style(shown)


def value_cells(metric: Metric, values: Sequence[float | None]) -> list[Cell]:
    """Return cells for values of one metric, all written in one style."""
    style = value_style(metric, [value for value in values if value is not None])
    cells = []
    for value in values:
        if value is None:
            cells.append(Cell())
            continue
        shown = value * metric.factor
        text = style(shown)
        if metric.in_percent and math.isfinite(shown):
            text += "%"
        cells.append(Cell(text, float(value)))
    return cells


def number_cells(values: Sequence[float | None], decimals: int) -> list[Cell]:
    """Return cells for plain numbers, all written in one style."""
    style = column_style([value for value in values if value is not None], decimals)
    cells = []
    for value in values:
        if value is None:
            cells.append(Cell())
        else:
            cells.append(Cell(style(value), value))
    return cells


def count_cell(amount: int | None) -> Cell:
    """Return a cell for a step or a count, or an empty one."""
    if amount is None:
        return Cell()
    return Cell(whole(amount), amount)


def emphasised(cell: Cell) -> Cell:
    """Return the cell in bold, unless it is empty."""
    if cell == Cell():
        return cell
    return replace(cell, best=True)


def columns_to_rows(columns: Sequence[Sequence[Cell]]) -> list[list[Cell]]:
    """Turn columns into rows."""
    return [list(row) for row in zip(*columns, strict=True)]


def row_limit_note(rows: int) -> str:
    """Return a sentence for a table that has more rows than are shown, and otherwise an empty text."""
    if rows <= MOST_LISTED:
        return ""
    return f"The first {MOST_LISTED} of {whole(rows)} are shown; report.json has all."


def drop_empty_columns(table: Table) -> Table:
    """Drop the columns in which every cell is empty."""
    empty = Cell()
    kept = []
    for index in range(len(table.columns)):
        if any(row[index] != empty for row in table.rows):
            kept.append(index)

    columns = [table.columns[index] for index in kept]
    rows = []
    for row in table.rows:
        rows.append([row[index] for index in kept])
    return replace(table, columns=columns, rows=rows)


def drop_empty_tables(tables: Sequence[Table]) -> list[Table]:
    """Return the tables that have rows."""
    return [table for table in tables if table.rows]
