"""Reads numbers as spreadsheets write them, and decides the decimal mark once for a whole table.

Most numbers show their mark: `0,25`, `1.234,5` and `1.234.567` all prove a comma. A number such as `2,868` is
ambiguous. It follows the rest of the table, and the table is refused if nothing in it decides.
"""

import re
import unicodedata
from collections import defaultdict
from pathlib import Path
from typing import Literal, NamedTuple

from reportgen.errors import InputError
from reportgen.sources.formats.delimited import rows_in
from reportgen.sources.formats.table.layout import Layout
from reportgen.sources.values import as_number

DecimalMark = Literal[".", ","]

_WRAPPED_NUMBER = re.compile(
    r"(?:tensor\(|\[)([^,()\[\]]{1,40})[])]"  # tensor(0.5) or [0.5]
    r"|tensor\(([^,()]{1,40}), .*\)"  # tensor(0.5, device='cuda:0')
)
_GROUPED_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(?:[,.' ]\d{3})+")  # 1,250 or 1.250 or 1'250 or 1 250
_OTHER_GROUP_SEPARATORS = re.compile(r"[' ]")
_MINUS_SIGN = "\u2212"

# The first alternative that matches names what a number shows.
_SHAPE = re.compile(
    r"[+-]?(?:"
    r"(?P<ambiguous>[1-9]\d{0,2}[.,]\d{3})"
    r"|(?P<point>(?:\d*|\d{1,3}(?:[,' ]\d{3})+)\.\d+(?:[Ee][+-]?\d+)?|\d{1,3}(?:,\d{3}){2,})"
    r"|(?P<comma>(?:\d+|\d{1,3}(?:[.' ]\d{3})+),\d+(?:[Ee][+-]?\d+)?|\d{1,3}(?:\.\d{3}){2,})"
    r")"
)
# Between commas, only a quoted cell can have a comma of its own.
_QUOTED_COMMA = re.compile(rb'"[^",\r\n]+,[^",]')
# Such a series is not a whole number above 1,000 in every row, as a count of tokens or a reward may be.
_FRACTION_TITLE = re.compile(r"(?i)loss|(?<![a-z])(?:acc|accuracy|f1|wer|cer|bleu|rouge\w*|precision|recall)(?![a-z])")


class _Evidence(NamedTuple):
    """What the columns of a table show, by their index."""

    proven: dict[int, set[DecimalMark]]
    ambiguous: dict[int, dict[DecimalMark, str]]
    """The first ambiguous cell with each mark."""


def parse_number(text: str, decimal_mark: DecimalMark) -> float | None:
    """Return a number as a spreadsheet or a script writes it, such as 1.234,5 or 93% or tensor(0.5)."""
    text = _bare_number(text)
    group_mark = "." if decimal_mark == "," else ","
    integer, has_fraction, fraction = text.partition(decimal_mark)
    if _GROUPED_THOUSANDS.fullmatch(integer):
        integer = _OTHER_GROUP_SEPARATORS.sub("", integer.replace(group_mark, ""))
    if has_fraction:
        return as_number(f"{integer}.{fraction}")
    return as_number(integer)


def _bare_number(text: str) -> str:
    """Return a cell without what stands around its number."""
    # This turns wide digits and narrow spaces into plain ones.
    text = unicodedata.normalize("NFKC", text.strip('"'))
    if wrapped := _WRAPPED_NUMBER.fullmatch(text):
        text = wrapped[1] or wrapped[2]
    return text.removesuffix("%").rstrip().replace(_MINUS_SIGN, "-")


def decimal_mark_of(path: Path, data: bytes, layout: Layout) -> DecimalMark:
    """Return the decimal mark of a table in UTF-8. Raise an InputError if a number in it could be read in two ways."""
    if not _may_have_commas_in_cells(data, layout):
        return "."
    evidence = _collect_evidence(data, layout)
    proven = _union(evidence.proven, layout.numeric_columns)
    if "," not in proven and not any("," in cells for cells in evidence.ambiguous.values()):
        return "."
    if not evidence.ambiguous:
        return ","

    if len(proven) > 1:  # Columns were pasted together, and only those with an ambiguous number need a decision.
        proven = _union(evidence.proven, set(evidence.ambiguous))
    marks = proven | _marks_of_fractions(evidence, layout)
    if not proven:
        marks |= _likely_marks(evidence, layout)
    if len(marks) != 1:
        raise _ambiguous_number(path, data, layout, evidence)
    return marks.pop()


def _may_have_commas_in_cells(data: bytes, layout: Layout) -> bool:
    """Return False for an ordinary table, which then needs no closer look."""
    if layout.delimiter == ",":
        return data.find(b'"', layout.start) >= 0 and _QUOTED_COMMA.search(data, layout.start) is not None
    return data.find(b",", layout.start) >= 0


def _collect_evidence(data: bytes, layout: Layout) -> _Evidence:
    evidence = _Evidence(defaultdict(set), defaultdict(dict))
    for row in rows_in(data[layout.start :], layout.delimiter, len(layout.titles)):
        for index, cell in enumerate(row):
            if index not in layout.numeric_columns or not cell or cell.isdigit():
                continue
            cell = cell.strip()
            shape = _SHAPE.fullmatch(cell) or _SHAPE.fullmatch(_bare_number(cell))
            if shape is None:
                continue
            if shape["ambiguous"]:
                evidence.ambiguous[index].setdefault("," if "," in shape[0] else ".", cell)
            else:
                evidence.proven[index].add("," if shape["comma"] else ".")
    return evidence


def _union(marks_by_column: dict[int, set[DecimalMark]], columns: set[int]) -> set[DecimalMark]:
    marks: set[DecimalMark] = set()
    for index in columns:
        marks.update(marks_by_column.get(index, ()))
    return marks


def _marks_of_fractions(evidence: _Evidence, layout: Layout) -> set[DecimalMark]:
    """Return the marks in the losses and scores that have nothing but ambiguous numbers."""
    marks: set[DecimalMark] = set()
    for index, cells in evidence.ambiguous.items():
        if index not in evidence.proven and _FRACTION_TITLE.search(layout.titles[index]):
            marks.update(cells)
    return marks


def _likely_marks(evidence: _Evidence, layout: Layout) -> set[DecimalMark]:
    """Return the marks that a table suggests without proof: steps are whole numbers, and a `value` is not."""
    marks: set[DecimalMark] = set()
    for index, cells in evidence.ambiguous.items():
        if index == layout.step:
            for group_mark in cells:
                marks.add("." if group_mark == "," else ",")
        elif index == layout.value:
            marks.update(cells)
    return marks


def _ambiguous_number(path: Path, data: bytes, layout: Layout, evidence: _Evidence) -> InputError:
    """Return the error for the first ambiguous number, or for the first with a comma if there is one."""
    columns = evidence.ambiguous.values()
    candidates = [cells[","] for cells in columns if "," in cells] or [cells["."] for cells in columns]
    cell = candidates[0]

    whole_cell = re.compile(rb"(?<![\d.])%b(?!\d)" % re.escape(cell.encode()))
    found = whole_cell.search(data, layout.start)
    line_number = len(data[: found.end() if found else layout.start].splitlines())

    as_fraction = _bare_number(cell).replace(",", ".")
    as_whole = as_fraction.replace(".", "")
    return InputError(
        path,
        f"has a number in line {line_number:,} whose decimal mark is unclear",
        "save the table with decimal points and without thousands separators",
        quoted=f"{cell} may be {float(as_fraction):g} or {as_whole}",
    )
