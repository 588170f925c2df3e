"""Parses the two ways in which the Trainer prints values: as a dict, and as a block of metrics."""

import re

from pydantic_core import from_json

from reportgen.sources.formats.console.scan import REACH, Place
from reportgen.sources.formats.keys import STEP_OF_TOTAL_KEYS
from reportgen.sources.formats.launch import Row
from reportgen.sources.values import as_number, as_seconds

_DICT = re.compile(rb"\{'(?:[^{}\n]++|\{[^{}\n]*+\})*+\}")
_PLACED = re.compile(b"'(?:%b)': " % "|".join(["epoch", "eval_runtime", *STEP_OF_TOTAL_KEYS]).encode())
_WRAPPED_NUMBER = re.compile(rb"(?:np\.\w{1,12}|tensor|array)\(([^(),]{1,40})[^()]{0,80}\)")
_WORD = re.compile(rb"(?<=: )(-?)(nan|inf|None|True|False)(?=[,}])")
_AS_JSON = {b"nan": b"NaN", b"inf": b"Infinity", b"None": b"null", b"True": b"true", b"False": b"false"}
_METRIC_LINE = re.compile(r"(?:.{0,120}[:\]>])? +([A-Za-z][\w/@.-]*) += +(\S+(?: days?, \S+)?)\s*")
_GIGAFLOPS = 2**30  # What log_metrics() calls GF.


def row_at(place: Place, *, needs_a_place: bool = True) -> Row | None:
    """Return the row that is printed here: None if this is none of the Trainer's, and {} if it cannot be parsed."""
    found = _DICT.match(place.buffer, place.position, place.position + REACH)
    if found is None or (needs_a_place and not _PLACED.search(found[0])):
        return None
    text = _WRAPPED_NUMBER.sub(rb"\1", found[0])
    text = _WORD.sub(lambda word: (word[1] if word[2] == b"inf" else b"") + _AS_JSON[word[2]], text)
    try:
        row: Row = from_json(text.replace(b"'", b'"'))
    except ValueError:
        return {} if b"loss': " in text else None
    return row if any(map(_is_logged_by_a_trainer, row)) else None


def metrics_at(place: Place) -> dict[str, float]:
    """Return the values in the block that log_metrics() prints under a heading such as `***** eval metrics *****`."""
    values = {}
    for line in place.buffer[place.position : place.position + REACH].decode(errors="replace").split("\n")[1:-1]:
        if not (found := _METRIC_LINE.fullmatch(line[:400])):
            break
        key, text = found.groups()
        value = as_seconds(text.partition(".")[0]) if ":" in text else as_number(text.removesuffix("GF"))
        if value is not None and ":" in text:
            value += as_number(f"0.{text.partition('.')[2]}") or 0
        if value is not None:
            values[key] = value * _GIGAFLOPS if text.endswith("GF") else value
    return values


def _is_logged_by_a_trainer(key: str) -> bool:
    return key in ("reward", "train_runtime") or key.endswith("loss") or key.startswith(("eval_", "test_", "loss/"))
