"""A table with its text ready, for either format to arrange."""

from dataclasses import dataclass

from reportgen.analysis.facts import MOST_LISTED
from reportgen.analysis.metrics import Metric
from reportgen.wording import whole

FOLDED_FROM = 16
MOST_COLUMNS = 24


@dataclass(frozen=True)
class Cell:
    text: str = "–"
    value: float | None = None
    """The exact number, to sort by and to save."""
    best: bool = False
    link: str | None = None
    """A report's path, without its suffix."""
    colour: str | None = None
    numeric: bool = True
    """False for text that has a value only to be sorted by."""


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    rows: list[list[Cell]]
    note: str = ""
    folded: bool = False

    @property
    def numeric(self) -> list[bool]:
        return [
            any(row[index].numeric and row[index].value is not None for row in self.rows)
            for index in range(len(self.columns))
        ]


def value_cell(metric: Metric, value: float | None, *, best: bool = False) -> Cell:
    return Cell() if value is None else Cell(metric.show(value, padded=True), float(value), best)


def step_cell(step: int | None) -> Cell:
    return Cell() if step is None else Cell(whole(step), step)


def cut_note(rows: int) -> str:
    return f"The first {MOST_LISTED} of {whole(rows)} are shown; report.json has all." if rows > MOST_LISTED else ""


def without_empty_columns(table: Table) -> Table:
    kept = [index for index in range(len(table.columns)) if any(row[index] != Cell() for row in table.rows)]
    rows = [[row[index] for index in kept] for row in table.rows]
    return Table(table.title, [table.columns[index] for index in kept], rows, table.note, table.folded)
