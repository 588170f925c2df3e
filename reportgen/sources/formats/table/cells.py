"""Converts the cells of a table into columns of numbers, a stretch of rows at a time.

There are two ways through a file. A long table of plain numbers between commas takes a fast path. The general path
starts where that one gives up, and also reads numbers such as `1.234,5`, `93%` and `tensor(0.5)`.
"""

import struct
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count, islice, zip_longest
from typing import NamedTuple

import numpy as np
from pydantic_core import from_json

from reportgen.run import Flags, Floats, Ints
from reportgen.sources.formats.delimited import rows_in
from reportgen.sources.formats.table.layout import Layout
from reportgen.sources.formats.table.numbers import DecimalMark, parse_number
from reportgen.sources.values import MAX_ROWS, TooManyRows

_STRETCH = 2**18  # The least number of bytes that the fast path converts at a time.
_CELLS_AT_A_TIME = 20_000  # On the general path.

_COMMA = ord(",")
_RETURN = ord("\r")
_NEWLINE = ord("\n")
_SPACE = ord(" ")

_MISSING_VALUES = {"", "na", "n/a", "#n/a", "none", "null", "-", "no log"}


class ParsedColumn(NamedTuple):
    rows: Ints
    """The rows in which the column has a number."""
    values: Floats

    def where(self, keep: Flags | Ints) -> "ParsedColumn":
        """Return the part that a mask or a list of indices selects."""
        return ParsedColumn(self.rows[keep], self.values[keep])

    def at(self, rows: Ints) -> Floats:
        """Return the value in each of these rows, with NaN where there is none."""
        if not len(self.rows):
            return np.full(len(rows), np.nan)
        nearest = np.minimum(np.searchsorted(self.rows, rows), len(self.rows) - 1)
        return np.where(self.rows[nearest] == rows, self.values[nearest], np.nan)


@dataclass
class Cells:
    """The contents of a table. A column is known by its index."""

    row_count: int = 0
    columns: dict[int, ParsedColumn] = field(default_factory=dict)
    """The numbers of each column. In a column of names, each number is an index into `names`."""
    names: dict[int, list[str]] = field(default_factory=dict)
    """For the columns that name the series or the run, the different names in the order of first use."""
    text_columns: set[int] = field(default_factory=set)
    """The columns that had text where a number was expected."""
    percent_rows: dict[int, list[int]] = field(default_factory=lambda: defaultdict(list))
    """For each column, the rows whose cell has a percent sign."""
    overlong_row_count: int = 0
    """The number of rows that have more cells than the header."""


class _PlainStretch(NamedTuple):
    """Lines of plain numbers, as two matrices with a row for each line."""

    numbers: Floats
    is_filled: Flags
    end: int
    """The position in the file at which the next line begins."""


class _CellReader:
    """Collects the columns of one table, with a piece of each column for each stretch of rows."""

    def __init__(self, layout: Layout, decimal_mark: DecimalMark) -> None:
        self._cells = Cells()
        self._delimiter = layout.delimiter
        self._width = len(layout.titles)
        self._pieces: dict[int, list[ParsedColumn]] = defaultdict(list)
        self._decimal_mark = decimal_mark
        self._numeric_columns = layout.numeric_columns
        self._name_numbers: dict[int, dict[str, int]] = {}
        for index in (layout.name, layout.run):
            if index is not None:
                # A name gets the next free number when it is first looked up.
                self._name_numbers[index] = defaultdict(count().__next__)

    def read_plain_rows(self, data: bytes, start: int) -> int:
        """Take the fast path for as long as it applies, and return the position of the first line that is left."""
        if self._delimiter != "," or self._decimal_mark != "." or self._name_numbers:
            return start
        while stretch := _parse_plain_stretch(data, start, self._width):
            for index in self._numeric_columns:
                filled_rows = np.flatnonzero(stretch.is_filled[:, index])
                self._add_piece(index, filled_rows, stretch.numbers[filled_rows, index])
            self._cells.row_count += len(stretch.numbers)
            start = stretch.end
        return start

    def read_any_rows(self, data: bytes) -> None:
        """Take the general path through all these lines. Raise TooManyRows past the limit."""
        all_rows = rows_in(data, self._delimiter, self._width)
        rows_at_a_time = 1 + _CELLS_AT_A_TIME // self._width
        while stretch := list(islice(all_rows, rows_at_a_time)):
            rows = self._drop_blank_and_overlong(stretch)
            columns = zip_longest(*rows, fillvalue="")
            for index, texts in enumerate(islice(columns, self._width)):
                if index in self._name_numbers:
                    self._add_names(index, texts)
                elif index in self._numeric_columns:
                    self._add_numbers(index, texts)

            self._cells.row_count += len(rows)
            if self._cells.row_count > MAX_ROWS:
                raise TooManyRows

    def finish(self) -> Cells:
        """Join the pieces of each column, and return the table."""
        for index in sorted(self._pieces):
            rows, values = zip(*self._pieces.pop(index), strict=True)
            self._cells.columns[index] = ParsedColumn(np.concatenate(rows), np.concatenate(values))
        for index, numbers_by_name in self._name_numbers.items():
            self._cells.names[index] = list(numbers_by_name)
        return self._cells

    def _drop_blank_and_overlong(self, stretch: list[list[str]]) -> list[list[str]]:
        """Return the rows that have some text, and none to the right of the header's last title."""
        width = self._width
        rows = list(filter(any, stretch))
        if max(map(len, rows), default=0) <= width:
            return rows
        fitting_rows = [row for row in rows if not any(row[width:])]
        self._cells.overlong_row_count += len(rows) - len(fitting_rows)
        return fitting_rows

    def _add_names(self, index: int, texts: Sequence[str]) -> None:
        names = map(str.strip, texts)
        numbers = map(self._name_numbers[index].__getitem__, names)
        self._add_piece(index, np.arange(len(texts)), np.fromiter(numbers, np.float64, len(texts)))

    def _add_numbers(self, index: int, texts: Sequence[str]) -> None:
        column, has_text = _parse_column(texts, self._decimal_mark)
        self._add_piece(index, column.rows, column.values)
        if has_text:
            self._cells.text_columns.add(index)
        if "%" in "".join(texts):
            numbered_texts = enumerate(texts, self._cells.row_count)
            self._cells.percent_rows[index] += [row for row, text in numbered_texts if "%" in text]

    def _add_piece(self, index: int, rows_in_stretch: Ints, values: Floats) -> None:
        self._pieces[index].append(ParsedColumn(self._cells.row_count + rows_in_stretch, values))


def read_cells(data: bytes, layout: Layout, decimal_mark: DecimalMark) -> Cells:
    """Return the numbers in a table that is encoded as UTF-8."""
    reader = _CellReader(layout, decimal_mark)
    position = reader.read_plain_rows(data, layout.start)
    reader.read_any_rows(data[position:])
    return reader.finish()


def _parse_plain_stretch(data: bytes, start: int, width: int) -> _PlainStretch | None:
    """Return the next stretch, or None unless each of its lines has `width` cells that are plain numbers or empty.

    The stretch is rewritten as one JSON list, because that parser is the fastest for numbers that we have. For
    example, the lines `10,,0.5` and `20,0.7,` become `[10, 0.5,20,0.7, 0]`.
    """
    end = data.find(b"\n", start + _STRETCH) + 1
    if not end:  # The last stretch, which is all of a short file, is left to the general path.
        return None
    stretch = data[start:end]
    if b"n" in stretch:
        stretch = stretch.replace(b"nan", b"NaN")
    characters = np.frombuffer(stretch, np.uint8).copy()

    cell_ends = np.flatnonzero((characters == _COMMA) | (characters == _NEWLINE))
    ends_a_line = characters[cell_ends] == _NEWLINE
    should_end_a_line = np.arange(1, len(cell_ends) + 1) % width == 0
    if not np.array_equal(ends_a_line, should_end_a_line):
        return None

    cell_lengths = np.diff(cell_ends, prepend=-1) - 1
    ends_in_return = characters[cell_ends - 1] == _RETURN
    is_filled = cell_lengths > ends_in_return  # A cell that holds only the \r of a line end is empty.
    characters[cell_ends] = np.where(is_filled, _COMMA, _SPACE)

    numbers = np.zeros(len(cell_ends))
    try:
        listed = from_json(b"[%b0]" % characters.tobytes())  # The 0 follows the last comma.
        packed = struct.pack(f"{len(listed)}d", *listed)
        numbers[is_filled] = np.frombuffer(packed)[:-1]
    except (ValueError, OverflowError, struct.error):
        return None
    return _PlainStretch(numbers.reshape(-1, width), is_filled.reshape(-1, width), end)


def _parse_column(texts: Sequence[str], decimal_mark: DecimalMark) -> tuple[ParsedColumn, bool]:
    """Return the numbers among some cells, and whether any other cell held text."""
    if decimal_mark == ".":
        column = _parse_floats(texts)
        if column is not None:
            return column, False

    rows = []
    values = []
    has_text = False
    for row, text in enumerate(map(str.strip, texts)):
        if text.lower() in _MISSING_VALUES:
            continue
        value = parse_number(text, decimal_mark)
        if value is None:
            has_text = True
        else:
            rows.append(row)
            values.append(value)
    return ParsedColumn(np.array(rows, np.int64), np.array(values, np.float64)), has_text


def _parse_floats(texts: Sequence[str]) -> ParsedColumn | None:
    """Convert cells without a loop in Python. Return None if one is neither empty nor accepted by `float`."""
    try:
        values = np.fromiter(map(float, filter(None, texts)), np.float64)
    except ValueError:
        return None
    if len(values) == len(texts):
        return ParsedColumn(np.arange(len(texts)), values)
    is_filled = list(map(bool, texts))
    return ParsedColumn(np.flatnonzero(is_filled), values)
