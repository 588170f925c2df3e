"""Reads a trainer_state.json, or raises an error that says what is wrong with it.

    {
      "global_step": 20,
      "log_history": [
        {"epoch": 0.5, "loss": 2.1, "step": 10},
        {"epoch": 1.0, "eval_loss": 1.8, "step": 20}
      ],
      "max_steps": 20
    }

A file that holds only the list of rows is read too.
"""

import re
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import from_json

from reportgen.errors import InputError
from reportgen.sources.file_names import MAX_STATE_BYTES
from reportgen.sources.formats.launch import Block, Launch, rows_to_blocks
from reportgen.sources.formats.state_fields import read_ending, read_plan
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.text import decode_text

# A web file viewer's table, copied as text, puts each line in a cell: `| "max_steps": 20 | |`.
_CELL_BORDERS = re.compile(r"^\| ?| ?\| \|[ \t\r]*$", re.MULTILINE)
_LOG_START = re.compile(rb'"log_history"\s*:\s*\[')
_BETWEEN_ROWS = re.compile(rb"(?<=\})\s*,\s*(?=\{)")
_STRETCH = 2**19  # The least number of bytes of a long log that are parsed at a time.
_POSITION_KEYS = ("step", "global_step", "epoch")
_NO_STATE_ADVICE = "pass the trainer_state.json in the Trainer's output or checkpoint folder"


class _LeadingRows(NamedTuple):
    """The first rows of a long log, which are converted before the rest of the file is parsed."""

    blocks: list[Block]
    row_count: int
    rest_of_file: bytes
    """The file with these rows cut out of its log."""


def read_state(path: Path, file_reader: HashingReader) -> list[Launch]:
    """Return the state as one Launch. Of a file that is cut off, the complete rows are kept."""
    leading = _take_leading_rows(file_reader.read(path, MAX_STATE_BYTES))
    text = decode_text(leading.rest_of_file, path)
    if re.match(r"\s*\|", text):
        text = _CELL_BORDERS.sub("", text)

    # The parser ends the process when memory runs out. Asking for that memory first gives a MemoryError instead.
    bytes(3 * len(text))
    cut_off = False
    try:
        document = from_json(text, cache_strings="keys")
    except ValueError as error:
        document = _salvage(text, str(error), path)
        cut_off = True

    if _is_bare_history(document):
        document = {"log_history": document}
    rows = None
    if isinstance(document, dict):
        rows = document.pop("log_history", None)

    if isinstance(rows, list):
        blocks = leading.blocks + rows_to_blocks(rows, leading.row_count)
        ending = read_ending(document, is_cut_off=cut_off)
        return [Launch(blocks, leading.row_count + len(rows), read_plan(document), ending)]
    if cut_off:
        raise InputError(path, "is truncated before its log_history", "try an earlier checkpoint")
    raise InputError(path, "has no log_history list", _NO_STATE_ADVICE)


def _take_leading_rows(data: bytes) -> _LeadingRows:
    """Convert a long log a stretch at a time, which halves the memory.

    A stretch that was cut within a row or a string does not parse, and is then left to the rest. So is all of a
    file that is not in UTF-8.
    """
    opening = _LOG_START.search(data)
    log_start = opening.end() if opening else len(data)

    blocks: list[Block] = []
    row_count = 0
    position = log_start
    while separator := _BETWEEN_ROWS.search(data, position + _STRETCH, position + 2 * _STRETCH):
        try:
            rows = from_json(b"[%b]" % data[position : separator.start()], cache_strings="keys")
        except ValueError:
            break
        blocks += rows_to_blocks(rows, row_count)
        row_count += len(rows)
        position = separator.end()

    # The line breaks stay, so that an error further on names the right line.
    line_breaks = b"\n" * data.count(b"\n", log_start, position)
    return _LeadingRows(blocks, row_count, data[:log_start] + line_breaks + data[position:])


def _is_bare_history(document: object) -> bool:
    """Return whether a document is a log_history without the state around it."""
    if not isinstance(document, list):
        return False
    return any(isinstance(row, dict) and not row.keys().isdisjoint(_POSITION_KEYS) for row in document)


def _salvage(text: str, parse_error: str, path: Path) -> Any:
    """Return the complete part of a file that was cut off. Raise an InputError for any other fault."""
    # A crash can leave the unwritten part of a file as zero bytes.
    text = text.rstrip("\0\ufffd \t\r\n")
    try:
        from_json(text)
    except ValueError as error:
        parse_error = str(error)
    if not text or not parse_error.startswith("EOF"):
        problem, advice = _explain_invalid_json(text[:200].lstrip(), parse_error)
        raise InputError(path, problem, advice)

    try:
        document = from_json(text, allow_partial=True)
    except ValueError:
        return None
    return _drop_unfinished_value(document, text)


def _drop_unfinished_value(document: Any, text: str) -> Any:
    """Return the parsed part of a cut-off text without the field or the row in which the text ends.

    That value may be half written: step 27 for step 270.
    """
    if isinstance(document, dict):
        ends_in_log = list(document)[-1:] == ["log_history"]
        if not ends_in_log:
            return dict(list(document.items())[:-1])
        rows = document["log_history"]
        closing_brackets = "]}"
    else:
        rows = document
        closing_brackets = "]"

    last_row_end = text.rfind("}") + 1
    try:
        return from_json(text[:last_row_end] + closing_brackets)
    except ValueError:  # The last brace closes something inside the unfinished row.
        if isinstance(rows, list):
            del rows[-1:]
        return document


def _explain_invalid_json(beginning: str, parse_error: str) -> tuple[str, str]:
    """Return the problem and the advice for a file that begins with this text and does not parse."""
    if not beginning:
        return "is empty", "try again if the Trainer is still saving, or pass an earlier checkpoint"
    if beginning.startswith("<"):
        return "is a saved web page, not the file itself", "download it with the page's Raw or Download link"
    if "recursion limit" in parse_error:
        return "is nested deeper than the limit of 200 levels", _NO_STATE_ADVICE
    return f"is not valid JSON ({parse_error})", _NO_STATE_ADVICE
