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

_DELIMITERS = b",;\t"
_LINE_END = re.compile(rb"\r\n?|\n")
_QUOTED = re.compile(rb'"[^"]*"')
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


def rows_in(data: bytes, delimiter: str) -> Iterator[list[str]]:
    """Yield the rows of UTF-8 text.

    In a line whose quotation marks do not enclose cells, they are part of the text. For example, the line
    `"Yes" he said,1` gives the cells `"Yes" he said` and `1`.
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
                yield row
                while parsed_count < reader.line_num:
                    next(unparsed_lines)
                    parsed_count += 1
            return
        except csv.Error:
            refused_line = next(unparsed_lines)
            yield refused_line.rstrip("\r\n").split(delimiter)
            lines = unparsed_lines


def _guess_delimiter(line: bytes) -> str:
    """Return the delimiter that is most frequent outside quotation marks. In a tie, the first of the list wins."""
    unquoted = _QUOTED.sub(b"", line)
    return chr(max(_DELIMITERS, key=unquoted.count))
