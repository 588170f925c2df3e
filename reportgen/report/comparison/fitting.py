"""Fits a table of runs to the width of a page, by moving its last columns into folded tables below it.

Markdown cannot set the width of a column, and the reader's font is unknown. So widths are estimated in characters: a
column needs room for its longest text that must not break.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from reportgen.report.run.headline import STATUS_WORDS
from reportgen.report.table import Cell, Table
from reportgen.wording import listing

# The headings of the columns that say how a run went. These are never folded.
STATUS = Cell("Status")
ENDING = Cell("Ending")
FINDINGS = Cell("Findings")

# The endings that a narrow table does not mention.
FINISHED = Cell(STATUS_WORDS["finished"])
UNKNOWN_ENDING = Cell("Unknown")

_LEADING_COLUMNS = 3  # The name, the rank or metric, and the score. These are never folded either.
_SMALL_PRINT = 0.75  # The width of a character in small print, as a share of the usual width.
_LONGEST_UNBROKEN_NAME = 36  # A longer name has to break, or it would push the score off the page.
_INDENT = 2  # Of a run beneath its group, in characters.
_MOST_COLUMNS_NAMED = 5

# The widths of characters in the usual sans-serif fonts, as shares of a digit's width.
_NARROW_CHARACTERS = "fijlrt.,- "
_NARROW = 0.55
_WIDE_CHARACTERS = "mw"
_WIDE = 1.4


class _Page(NamedTuple):
    """The sizes of a page, in pixels."""

    width: int
    character: float
    """The width of a digit, which is a little more than that of the average letter. Fonts differ, so it errs high."""
    padding: int
    """What a column takes beside its text."""
    findings: int
    """The least width of the column Findings."""


_GITHUB = _Page(width=838, character=9.6, padding=27, findings=120)
_LAPTOP = _Page(width=1190, character=8.4, padding=16, findings=144)  # index.html in a window of 1280 px.


def fit_to_html(table: Table) -> list[Table]:
    """Return the table with the columns that fit on a laptop, and folded tables with the others."""
    return _split(table, _LAPTOP)


def fit_to_markdown(table: Table) -> list[Table]:
    """Return the table with the columns that fit on GitHub, and folded tables with the others."""
    return [_widen_names(part) for part in _split(_move_ending_into_status(table), _GITHUB)]


def _split(table: Table, page: _Page) -> list[Table]:
    widths = [_column_width(table, index, page) for index in range(len(table.columns))]
    shown = []
    optional = []
    for index, heading in enumerate(table.columns):
        if index < _LEADING_COLUMNS or heading in (STATUS, ENDING, FINDINGS):
            shown.append(index)
        else:
            optional.append(index)

    # Each part lists its columns. A column that does not fit in the last part starts a new one, with the names again.
    parts = [shown]
    for index in optional:
        if sum(widths[other] for other in parts[-1]) + widths[index] > page.width:
            parts.append([0])
        parts[-1].append(index)

    tables = [_select(table, sorted(shown))]
    for part in parts[1:]:
        titles = [table.columns[index].text for index in part[1:]]
        title = f"More columns: {listing(titles, _MOST_COLUMNS_NAMED)}"
        tables.append(replace(_select(table, part), title=title, note="", folded=True, subjects=()))
    return tables


def _select(table: Table, indices: Sequence[int]) -> Table:
    rows = []
    for row in table.rows:
        rows.append([row[index] for index in indices])
    return replace(table, columns=[table.columns[index] for index in indices], rows=rows)


def _column_width(table: Table, index: int, page: _Page) -> float:
    """Estimate the least width of a column, in pixels."""
    heading = table.columns[index]
    characters = max(_longest_word(heading.text), _SMALL_PRINT * _longest_word(heading.key))
    for row in table.rows:
        cell = row[index]
        is_number = cell.numeric and cell.value is not None
        text = len(cell.text) if is_number else _longest_word(cell.text)
        characters = max(characters, text, _SMALL_PRINT * _longest_word(cell.key))
    if index == 0:
        characters = _name_length(table)
    width = characters * page.character + page.padding
    if heading == FINDINGS:
        return max(width, page.findings)
    return width


def _longest_word(text: str) -> int:
    return max((len(word) for word in text.split()), default=0)


def _width_in_digits(name: str) -> int:
    """Estimate how many digits are as wide as a name."""
    width = 0.0
    for character in name:
        if character in _NARROW_CHARACTERS:
            width += _NARROW
        elif character.isupper() or character in _WIDE_CHARACTERS:
            width += _WIDE
        else:
            width += 1
    return math.ceil(width)


def _name_length(table: Table) -> int:
    """Return how many characters the first column needs, so that no run's name breaks."""
    longest = _longest_word(table.columns[0].text)
    for position, row in enumerate(table.rows):
        name = row[0]
        length = _width_in_digits(name.text) if name.link else _longest_word(name.text)
        if table.subjects and table.subjects[position].kind == "member":
            length += _INDENT
        longest = max(longest, length)
    return min(longest, _LONGEST_UNBROKEN_NAME)


def _widen_names(table: Table) -> Table:
    """Pad the first heading to the length of the names, which a browser would otherwise break at each hyphen.

    Non-breaking hyphens would do that too, but a name with them can be neither searched for nor pasted into a shell.
    """
    if not any("-" in row[0].text or " " in row[0].text for row in table.rows):
        return table
    heading = table.columns[0].text.replace(" ", "\N{NO-BREAK SPACE}")
    padded = heading.ljust(_name_length(table) + 1, "\N{FIGURE SPACE}")
    return replace(table, columns=[Cell(padded), *table.columns[1:]])


def _move_ending_into_status(table: Table) -> Table:
    """Drop the column Ending, and put an unusual ending beside the status in small print."""
    if ENDING not in table.columns:
        return table
    status = table.columns.index(STATUS)
    ending = table.columns.index(ENDING)
    rows = []
    for row in table.rows:
        cells = list(row)
        if row[ending] not in (FINISHED, UNKNOWN_ENDING, Cell()):
            cells[status] = replace(row[status], key=row[ending].text)
        rows.append(cells)
    others = [index for index in range(len(table.columns)) if index != ending]
    return _select(replace(table, rows=rows), others)
