"""Finds the few places that matter in console output, in one pass, and parses the rows that were printed."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pydantic_core import from_json

from reportgen.sources.formats.keys import STEP_OF_TOTAL_KEYS
from reportgen.sources.formats.launch import Row
from reportgen.sources.values import TooManyRows, as_number, as_seconds

REACH = 2**16
"""The number of bytes on either side of a place that are in its buffer."""

ROW, CLEARED, NEW_BAR, BANNER, ALARM, METRICS, SAVE, OVERFLOW, END_OF_BUFFER = range(9)
_LITERALS = {
    b"{'": ROW,
    b"\r          ": CLEARED,  # tqdm blanks its line before it prints a row.
    b" 0/": NEW_BAR,
    b"* Running training *": BANNER,
    b" metrics *****": METRICS,
    b"Saving model checkpoint to ": SAVE,
    b" loss scale": OVERFLOW,
    # A bar can go on for some steps after these two, although the launch is over.
    b"Traceback (most recent": ALARM,
    b" CANCELLED AT ": ALARM,
}
_MOST_PLACES_IN_A_CHUNK = 400_000  # One in ten bytes: no training prints that.

_COUNT = re.compile(rb"[|%] *(\d{1,12})$")
_TIME_LEFT = re.compile(rb"[\d:]{1,12}<([\d:]{1,12})")
# The Trainer's bars have no label, and ms-swift calls its own "Train". With ncols=0, a bar has no blocks.
_BAR_START = rb"(?:^|[\r\n\]]|\d: |\bTrain(?:ing)?: ) {0,3}"
_ANY_BAR = re.compile(_BAR_START + rb"\d{1,3}%(?:\|[^|\r\n]{0,900}+\|)? *\d{1,12}/(\d{1,12}) \[")
_NEW_BAR = re.compile(_BAR_START + rb"0%(?:\| {0,300}\|)? 0/(\d{1,12}) \[00:00<\?, \?it/s\](\x1b\[A)?")
_NEARBY = 4096

_DICT = re.compile(rb"\{'(?:[^{}\n]++|\{[^{}\n]*+\})*+\}")
_PLACED = re.compile(b"'(?:%b)': " % "|".join(["epoch", "eval_runtime", *STEP_OF_TOTAL_KEYS]).encode())
_WRAPPED_NUMBER = re.compile(rb"(?:np\.\w{1,12}|tensor|array)\(([^(),]{1,40})[^()]{0,80}\)")
_WORD = re.compile(rb"(?<=: )(-?)(nan|inf|None|True|False)(?=[,}])")
_AS_JSON = {b"nan": b"NaN", b"inf": b"Infinity", b"None": b"null", b"True": b"true", b"False": b"false"}
_METRIC_LINE = re.compile(r"(?:.{0,120}[:\]>])? +([A-Za-z][\w/@.-]*) += +(\S+(?: days?, \S+)?)\s*")
_GIGAFLOPS = 2**30  # What log_metrics() calls GF.


class Place(NamedTuple):
    kind: int
    buffer: bytes
    position: int


class ProgressBar(NamedTuple):
    step: int
    time_left: str | None


def first_drawn(place: Place, bar: ProgressBar, total: int, since: int) -> int:
    """Return the position after the first drawing of a bar's step. tqdm draws it again after an error."""
    count = b"%d/%d [" % (bar.step, total)
    start = place.buffer.find(count, since, place.position)
    while start > 0 and place.buffer[start - 1] not in b"| ":  # It is the end of a longer number.
        start = place.buffer.find(count, start + 1, place.position)
    end = place.buffer.find(b"]", start, start + 256) if start >= 0 else -1
    return min(end + 1, place.position) if end >= 0 else since


def places(chunks: Iterable[bytes]) -> Iterator[Place]:
    """Yield the places in order. Searching for each literal by itself is many times as fast as one pattern for all."""
    buffer, done = b"", 0
    for chunk in chunks:
        kept = max(done - REACH, 0)
        buffer, done = buffer[kept:] + chunk, done - kept
        end = max(len(buffer) - REACH, done)
        yield from _places_in(buffer, done, end)
        done = end
    yield from _places_in(buffer, done, len(buffer))


def new_bar(place: Place) -> tuple[int, bool] | None:
    """Return the total of a bar that starts here and may be a training's, and whether it is nested in another."""
    percent = place.buffer.rfind(b"0%", max(place.position - 310, 0), place.position)
    found = _NEW_BAR.search(place.buffer, max(percent - 16, 0), place.position + 64) if percent >= 0 else None
    return (int(found[1]), bool(found[2])) if found else None


def largest_total_before(place: Place) -> int | None:
    """Return the total of the longest bar just before a place, for a log that lacks the start of its bars."""
    totals = _ANY_BAR.findall(place.buffer, max(place.position - _NEARBY, 0), place.position)
    return max(map(int, totals), default=None)


def bar_before(place: Place, total: int, *, since: int | None = None) -> ProgressBar | None:
    """Return the last drawing of the bar with this total before a place."""
    start = max(place.position - _NEARBY, 0) if since is None else since
    return _bar_at(place.buffer, place.buffer.rfind(b"/%d [" % total, start, place.position))


def bar_after(place: Place, total: int) -> ProgressBar | None:
    """Return the next drawing of the bar with this total after a place."""
    return _bar_at(place.buffer, place.buffer.find(b"/%d [" % total, place.position, place.position + _NEARBY))


def _bar_at(buffer: bytes, slash: int) -> ProgressBar | None:
    step = _COUNT.search(buffer[max(slash - 16, 0) : slash]) if slash > 0 else None
    if step is None:
        return None
    time_left = _TIME_LEFT.search(buffer, slash, slash + 40)
    return ProgressBar(int(step[1]), time_left[1].decode() if time_left else None)


def _places_in(buffer: bytes, start: int, end: int) -> Iterator[Place]:
    found = []
    for literal, kind in _LITERALS.items():
        position = buffer.find(literal, start, end + len(literal) - 1)
        while position >= 0:
            found.append((position, kind))
            if len(found) > _MOST_PLACES_IN_A_CHUNK:
                raise TooManyRows
            position = buffer.find(literal, position + 1, end + len(literal) - 1)
    for position, kind in sorted(found):
        yield Place(kind, buffer, position)
    yield Place(END_OF_BUFFER, buffer, end)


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
