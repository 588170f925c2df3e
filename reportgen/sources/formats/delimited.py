"""Reads text whose cells are separated by commas, semicolons or tabs. Logs and predictions both come that way."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice, tee
from typing import NamedTuple

HEAD_BYTES = 2**20
_LINES_ABOVE_A_HEADER = 30
_LINE_END = re.compile(rb"\r\n?|\n")
_QUOTED = re.compile(rb'"[^"]*"')


class TableHeader(NamedTuple):
    titles: list[str]
    delimiter: str
    end: int
    """The position in the file at which the rows begin."""


def possible_headers(data: bytes) -> Iterator[TableHeader]:
    """Yield each of the first lines of a UTF-8 file as a header, because a title or a comment may stand above that."""
    head, start = data[:HEAD_BYTES] + b"\n", 0
    for line_end in islice(_LINE_END.finditer(head), _LINES_ABOVE_A_HEADER):
        line, start = head[start : line_end.start()], line_end.end()
        delimiter = chr(max(b",;\t", key=_QUOTED.sub(b"", line).count))
        # We put an apostrophe before a title that a spreadsheet would run as a formula.
        titles = [re.sub(r"^'(?=\s*[=+\-@])", "", cell.strip()) for cell in next(rows_in(line, delimiter), [])]
        yield TableHeader(titles, delimiter, start)


def rows_in(data: bytes, delimiter: str) -> Iterator[list[str]]:
    """Yield the rows of UTF-8 text. In a line whose quotation marks do not enclose cells, they are part of the text."""
    lines: Iterator[str] = io.TextIOWrapper(io.BytesIO(data), "utf-8", "ignore", newline="")
    while True:
        lines, unread = tee(lines)
        reader, done = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True), 0
        try:
            for row in reader:
                yield row
                while done < reader.line_num:
                    next(unread)
                    done += 1
            return
        except csv.Error:
            yield next(unread).rstrip("\r\n").split(delimiter)
            lines = unread
