"""Reads a trainer_state.json, or raises an error that says what is wrong with it."""

import re
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from reportgen.errors import InputError
from reportgen.sources.file_names import MAX_STATE_BYTES
from reportgen.sources.formats.launch import Block, Launch, blocks_of
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.text import text_of

# A web file viewer's table, copied as text, puts each line in a cell.
_TABLE_CELL = re.compile(r"^\| ?| ?\| \|[ \t\r]*$", re.MULTILINE)
_LOG_START = re.compile(rb'"log_history"\s*:\s*\[')
_BETWEEN_ROWS = re.compile(rb"(?<=\})\s*,\s*(?=\{)")
_STRETCH = 2**19
_NO_STATE = "name the trainer_state.json in the Trainer's output or checkpoint folder"


def read_state(path: Path, file_reader: HashingReader) -> list[Launch]:
    """Return the state as one Launch. Of a file that is cut off, the complete rows are kept."""
    blocks, taken, rest = _take_leading_rows(file_reader.read(path, MAX_STATE_BYTES))
    text = text_of(rest, path)
    if re.match(r"\s*\|", text):
        text = _TABLE_CELL.sub("", text)
    # The parser ends the process when memory runs out. Asking for that memory first gives a MemoryError instead.
    bytes(3 * len(text))
    try:
        document, cut_off = from_json(text, cache_strings="keys"), False
    except ValueError as error:
        document, cut_off = _salvaged(text, str(error), path), True
    fields = {"log_history": document} if _is_history(document) else document
    rows = fields.pop("log_history", None) if isinstance(fields, dict) else None
    if isinstance(rows, list):
        return [Launch(fields, blocks + blocks_of(rows, taken), taken + len(rows), cut_off)]
    if cut_off:
        raise InputError(path, "is cut off before its log begins", "an earlier checkpoint's copy may be whole")
    raise InputError(path, "is JSON with no log_history list", _NO_STATE)


def _take_leading_rows(data: bytes) -> tuple[list[Block], int, bytes]:
    """Convert a long log a stretch at a time, which halves the memory. Return the blocks, their rows and the rest.

    A stretch that was cut within a row or a string does not parse, and is then left to the rest. So is all of a
    file that is not in UTF-8.
    """
    blocks: list[Block] = []
    opening = _LOG_START.search(data)
    start = end = opening.end() if opening else len(data)
    taken = 0
    while gap := _BETWEEN_ROWS.search(data, end + _STRETCH, end + 2 * _STRETCH):
        try:
            rows = from_json(b"[%b]" % data[end : gap.start()], cache_strings="keys")
        except ValueError:
            break
        blocks += blocks_of(rows, taken)
        taken, end = taken + len(rows), gap.end()
    # The line breaks stay, so that an error further on names the right line.
    return blocks, taken, data[:start] + b"\n" * data.count(b"\n", start, end) + data[end:]


def _is_history(document: object) -> bool:
    return isinstance(document, list) and any(
        isinstance(row, dict) and not row.keys().isdisjoint(("step", "global_step", "epoch")) for row in document
    )


def _salvaged(text: str, problem: str, path: Path) -> Any:
    """Return the complete part of a file that was cut off. Raise an InputError for any other fault."""
    # A crash can leave the unwritten part of a file as zero bytes.
    text = text.rstrip("\0\ufffd \t\r\n")
    try:
        from_json(text)
    except ValueError as error:
        problem = str(error)
    if not (text and problem.startswith("EOF")):
        raise InputError(path, *_cause(text[:200].lstrip(), problem))
    try:
        document = from_json(text, allow_partial=True)
    except ValueError:
        return None
    # The last value may be half written: step 27 for step 270.
    if isinstance(document, dict) and list(document)[-1:] != ["log_history"]:
        return dict(list(document.items())[:-1])
    rows, closing = document, "]"
    if isinstance(document, dict):
        rows, closing = document["log_history"], "]}"
    try:
        return from_json(text[: text.rfind("}") + 1] + closing)
    except ValueError:  # The last brace closes something inside the unfinished row.
        if isinstance(rows, list):
            del rows[-1:]
        return document


def _cause(start: str, problem: str) -> tuple[str, str]:
    if not start:
        return "is empty", "if training is still writing it, try again, or name an earlier checkpoint"
    if start.startswith("<"):
        return "is a saved web page, not the file itself", "download it with the page's Raw or Download link"
    if "recursion limit" in problem:
        return "is nested more than 200 levels deep, which is the limit", _NO_STATE
    return f"is not valid JSON ({problem})", _NO_STATE
