"""Converts the cells of a table into columns of numbers, a stretch of rows at a time."""

import re
import struct
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count, islice, zip_longest
from typing import NamedTuple

import numpy as np
from pydantic_core import from_json

from reportgen.run import Flags, Floats, Ints
from reportgen.sources.formats.delimited import rows_in
from reportgen.sources.formats.table.layout import Layout
from reportgen.sources.values import MAX_ROWS, TooManyRows, as_number

_CELLS_AT_A_TIME = 20_000
_MISSING = {"", "na", "n/a", "#n/a", "none", "null", "-", "no log"}
_WRAPPED = re.compile(r"(?:tensor\(|\[)([^,()\[\]]{1,40})[])]|tensor\(([^,()]{1,40}), .*\)")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}(?:[,.' ]\d{3})+")
_COMMA_DECIMAL = re.compile(r"-?[\d.]+,\d+(?:[Ee][+-]?\d+)?%?")
_SPACES = re.compile(r"[' ]")

_STRETCH = 2**18  # Bytes.
_COMMA, _RETURN, _NEWLINE, _SPACE = b",\r\n "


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
    row_count: int = 0
    columns: dict[int, ParsedColumn] = field(default_factory=dict)
    """The numbers of each column. In a column of names, each number is an index into `names`."""
    names: dict[int, list[str]] = field(default_factory=dict)
    with_text: set[int] = field(default_factory=set)
    """The columns that had text where a number was expected."""
    with_percent: dict[int, list[int]] = field(default_factory=lambda: defaultdict(list))
    """For each column, the rows whose cell ends in a percent sign."""
    too_long: int = 0
    """The number of rows that have more cells than the header."""


def read_cells(data: bytes, layout: Layout) -> Cells:
    """Return the numbers in a table that is encoded as UTF-8."""
    named = {index: defaultdict[str, int](count().__next__) for index in (layout.name, layout.run) if index is not None}
    numeric = {index for index in (layout.step, layout.epoch, *layout.series) if index is not None}
    cells, width, decimal_comma = Cells(), len(layout.titles), None
    pieces: dict[int, list[ParsedColumn]] = defaultdict(list)
    start = layout.start
    while layout.delimiter == "," and not named and (plain := plain_numbers(data, start, width)):
        numbers, is_filled, start = plain
        for index in numeric:
            filled = np.flatnonzero(is_filled[:, index])
            pieces[index].append(ParsedColumn(cells.row_count + filled, numbers[filled, index]))
        cells.row_count += len(numbers)
    lines = rows_in(data[start:], layout.delimiter)
    while stretch := list(islice(lines, 1 + _CELLS_AT_A_TIME // width)):
        rows = list(filter(any, stretch))
        if max(map(len, rows), default=0) > width:
            cells.too_long += sum(any(row[width:]) for row in rows)
            rows = [row for row in rows if not any(row[width:])]
        columns = list(islice(zip_longest(*rows, fillvalue=""), width))
        if decimal_comma is None and rows:
            decimal_comma = _has_decimal_commas((cell.strip() for row in rows for cell in row), layout.delimiter)
        for index, texts in enumerate(columns):
            if index in named:
                own = np.fromiter(map(named[index].__getitem__, map(str.strip, texts)), np.float64, len(texts))
                pieces[index].append(ParsedColumn(cells.row_count + np.arange(len(texts)), own))
            elif index in numeric:
                column, has_text = _numbers(texts, decimal_comma=bool(decimal_comma))
                pieces[index].append(ParsedColumn(cells.row_count + column.rows, column.values))
                cells.with_text |= {index} if has_text else set()
                if "%" in "".join(texts):
                    cells.with_percent[index] += [cells.row_count + row for row, one in enumerate(texts) if "%" in one]
        cells.row_count += len(rows)
        if cells.row_count > MAX_ROWS:
            raise TooManyRows
    for index in sorted(pieces):
        cells.columns[index] = ParsedColumn(*map(np.concatenate, zip(*pieces.pop(index), strict=True)))
    cells.names = {index: list(names) for index, names in named.items()}
    return cells


def _has_decimal_commas(cells: Iterable[str], delimiter: str) -> bool:
    """A cell such as 0,25 proves it. One such as 1,250 counts only between semicolons, as Excel writes them then."""
    with_comma = list(filter(_COMMA_DECIMAL.fullmatch, cells))
    return any(delimiter == ";" or not _GROUPED.fullmatch(cell) for cell in with_comma)


def _numbers(texts: Sequence[str], *, decimal_comma: bool) -> tuple[ParsedColumn, bool]:
    """Return the numbers among some cells, and whether any other cell held text."""
    if not decimal_comma:
        try:
            values = np.fromiter(map(float, filter(None, texts)), np.float64)
        except ValueError:
            pass
        else:
            is_full = len(values) == len(texts)
            return ParsedColumn(
                np.arange(len(texts)) if is_full else np.flatnonzero(list(map(bool, texts))), values
            ), False
    filled = {row: text for row, text in enumerate(map(str.strip, texts)) if text.lower() not in _MISSING}
    numbers = {row: value for row, text in filled.items() if (value := _typed(text, decimal_comma)) is not None}
    return ParsedColumn(np.fromiter(numbers, np.int64), np.fromiter(numbers.values(), np.float64)), len(numbers) < len(
        filled
    )


def _typed(text: str, decimal_comma: bool) -> float | None:
    """Return a number as a spreadsheet or a script writes it, such as 1.234,5 or 93% or tensor(0.5)."""
    text = unicodedata.normalize("NFKC", text.strip('"'))  # It turns wide digits and narrow spaces into plain ones.
    if wrapped := _WRAPPED.fullmatch(text):
        text = wrapped[1] or wrapped[2]
    decimal, grouping = (",", ".") if decimal_comma else (".", ",")
    integer, point, fraction = text.removesuffix("%").replace("\u2212", "-").partition(decimal)
    if _GROUPED.fullmatch(integer):
        integer = _SPACES.sub("", integer.replace(grouping, ""))
    return as_number(f"{integer}.{fraction}" if point else integer)


def plain_numbers(data: bytes, start: int, width: int) -> tuple[Floats, Flags, int] | None:
    """Return the next stretch as a matrix, which cells of it are filled, and its end. Return None if it is not plain.

    The stretch is rewritten as one JSON list, because that parser is the fastest for numbers that we have.
    """
    end = data.find(b"\n", start + _STRETCH) + 1
    if not end:  # The last stretch, which is all of a short file, is left to the general reader.
        return None
    stretch = data[start:end]
    text = np.frombuffer(stretch.replace(b"nan", b"NaN") if b"n" in stretch else stretch, np.uint8).copy()
    ends = np.flatnonzero((text == _COMMA) | (text == _NEWLINE))
    if not np.array_equal(text[ends] == _NEWLINE, np.arange(1, len(ends) + 1) % width == 0):
        return None
    is_filled = np.diff(ends, prepend=-1) > 1 + (text[ends - 1] == _RETURN)
    text[ends] = np.where(is_filled, _COMMA, _SPACE)
    numbers = np.zeros(len(ends))
    try:
        listed = from_json(b"[%b0]" % text.tobytes())  # The 0 follows the last comma.
        numbers[is_filled] = np.frombuffer(struct.pack(f"{len(listed)}d", *listed))[:-1]
    except (ValueError, OverflowError, struct.error):
        return None
    return numbers.reshape(-1, width), is_filled.reshape(-1, width), end
