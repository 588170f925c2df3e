"""Reads text whose cells are separated by commas, semicolons or tabs. Logs and predictions both come that way.

The header does not have to be the first line:

    Results of the second try
    epoch;loss;val_loss
    1;0.69;0.71
"""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice, tee
from typing import NamedTuple

# The header is looked for only in so many bytes and lines at the start of a file.
_HEAD_BYTES = 2**20
_HEAD_LINES = 30
_TAIL_BYTES = 2**16  # A row of totals is looked for in so many bytes at the end.

_DELIMITERS = b",;\t"
_LINE_END = re.compile(rb"\r\n?|\n")
_QUOTED = re.compile(rb'"[^"]*"')
_TOTAL = re.compile(r"(?i)(?:(?:grand )?total|sum|average|avg|mean|overall):?")
_NUMERIC = re.compile(r"[\d.,'\s%Ee+-]+")
# Our own CSV files have an apostrophe before a title that a spreadsheet would run as a formula, as in '=loss.
_FORMULA_ESCAPE = re.compile(r"^'(?=\s*[=+\-@])")


class TableHeader(NamedTuple):
    titles: list[str]
    delimiter: str
    end: int
    """The position in the file at which the rows begin."""


def possible_headers(data: bytes) -> Iterator[TableHeader]:
    """Yield each of the first lines of a UTF-8 file as a header, because a title or a comment may stand above that."""
    head = data[:_HEAD_BYTES] + b"\n"
    line_start = 0
    for line_end in islice(_LINE_END.finditer(head), _HEAD_LINES):
        line = head[line_start : line_end.start()]
        line_start = line_end.end()

        delimiter = _guess_delimiter(line)
        cells = next(rows_in(line, delimiter), [])
        titles = [_FORMULA_ESCAPE.sub("", cell.strip()) for cell in cells]
        yield TableHeader(titles, delimiter, line_end.end())


def rows_in(data: bytes, delimiter: str, width: int | None = None) -> Iterator[list[str]]:
    """Yield the rows of UTF-8 text. `width` is the number of cells in the header, where that is known.

    Many scripts join their cells without quoting them, so quotation marks that do not enclose a cell are part of the
    text. For example, the line `"Yes" he said,1` gives the cells `"Yes" he said` and `1`.
    """
    lines: Iterator[str] = io.TextIOWrapper(io.BytesIO(data), "utf-8", "ignore", newline="")
    while True:
        # After a stray quotation mark, the csv module may use up many lines before it fails. This second iterator
        # stays at the first line that has not become a row, so that reading can go on from there.
        lines, unparsed_lines = tee(lines)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        parsed_count = 0
        try:
            for row in reader:
                first_line = next(unparsed_lines)
                parsed_count += 1
                if parsed_count == reader.line_num and len(row) == width:
                    yield row
                    continue

                lines_of_row = [first_line, *islice(unparsed_lines, reader.line_num - parsed_count)]
                parsed_count = reader.line_num
                if width and _has_swallowed_cells(lines_of_row, delimiter, width):
                    yield from (_split(line, delimiter) for line in lines_of_row)
                else:
                    yield row
            return
        except csv.Error:
            yield _split(next(unparsed_lines), delimiter)
            lines = unparsed_lines


def _has_swallowed_cells(lines: list[str], delimiter: str, width: int) -> bool:
    """Return whether lines that the csv module took for one row are full rows if their quotation marks are text.

    That happens where a quotation opens in one transcript and closes in a later one. In a cell that really has several
    lines, the lines do not have the header's number of cells, or their commas are those of prose.
    """
    if '"' not in lines[0]:
        return False
    if delimiter != "\t" and any(f"{delimiter} " in line for line in lines):
        return False
    rows = [_split(line, delimiter) for line in lines if line.strip()]
    if len(rows[0]) != width or len(rows[-1]) != width:
        return False
    # A line that begins with a tab is more likely indented text than a row.
    full_row_count = sum(len(row) == width and bool(row[0]) for row in rows)
    return 2 * full_row_count > len(rows)


def _split(line: str, delimiter: str) -> list[str]:
    return line.rstrip("\r\n").split(delimiter)


def find_row_of_totals(data: bytes, start: int, delimiter: str) -> int | None:
    """Return where the last line begins if it sums up the rows from `start` on, as `Total,,43200` does."""
    tail_start = max(start, len(data) - _TAIL_BYTES)
    lines = data[tail_start:].rstrip(b"\r\n\t ,;").splitlines(keepends=True)
    if len(lines) < 2:
        return None

    first_cell, *other_cells = _filled_cells(lines[-1], delimiter) or [""]
    if not _TOTAL.fullmatch(first_cell) or first_cell in _filled_cells(lines[-2], delimiter):
        return None
    if not other_cells or not all(map(_NUMERIC.fullmatch, other_cells)):
        return None
    return tail_start + sum(map(len, lines[:-1]))


def _filled_cells(line: bytes, delimiter: str) -> list[str]:
    cells = next(rows_in(line, delimiter), [])
    return [cell.strip() for cell in cells if cell.strip()]


def _guess_delimiter(line: bytes) -> str:
    """Return the delimiter that is most frequent outside quotation marks. In a tie, the first of the list wins."""
    unquoted = _QUOTED.sub(b"", line)
    return chr(max(_DELIMITERS, key=unquoted.count))
