r"""Finds the few places that matter in console output, in one pass, and parses the rows that were printed.

Most of a log is tqdm drawing its bar again and again. For a row, tqdm blanks its line, prints, and draws the bar anew:

    \r  0%|          | 0/200 [00:00<?, ?it/s]              A new bar.
    \r  4%|▍         | 9/200 [00:03<01:02,  3.05it/s]
    \r                                               \r    The line is cleared.
    {'loss': 0.69, 'learning_rate': 5e-05, 'epoch': 0.1}   A row.
    \r  5%|▌         | 10/200 [00:03<01:02,  3.05it/s]     The redrawn bar.

Only the text near such places is ever parsed.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pydantic_core import from_json

from reportgen.sources.formats.keys import STEP_OF_TOTAL_KEYS
from reportgen.sources.formats.launch import Row
from reportgen.sources.values import TooManyRows, as_number, as_seconds

CONTEXT_BYTES = 2**16
"""The number of bytes on either side of a place that are in its buffer."""

# The kinds of place. An alarm is a traceback or a message from the scheduler.
ROW, CLEARED, NEW_BAR, BANNER, ALARM, METRICS, SAVE, OVERFLOW, OUT_OF_DATA, LOADED_BEST, END_OF_BUFFER = range(11)
_KIND_BY_LITERAL = {
    b"{'": ROW,
    b"\r          ": CLEARED,  # tqdm blanks its line before it prints a row.
    b" 0/": NEW_BAR,
    b"* Running training *": BANNER,
    b" metrics *****": METRICS,
    b"Saving model checkpoint to ": SAVE,
    b"Loading best model from ": LOADED_BEST,
    b" loss scale": OVERFLOW,
    b" a single sample in your epoch_iterator": OUT_OF_DATA,
    # A bar can go on for some steps after these two, although the launch is over.
    b"Traceback (most recent": ALARM,
    b" CANCELLED AT ": ALARM,
}
_MAX_PLACES_PER_CHUNK = 400_000  # One in ten bytes: no training prints that.

_NEARBY_BYTES = 4096  # How far from a place we look for a bar.
# The Trainer's bars have no label, and ms-swift calls its own "Train". With ncols=0, a bar has no blocks.
_BAR_START = rb"(?:^|[\r\n\]]|\d: |\bTrain(?:ing)?: ) {0,3}"
# The first group of these two is the bar's total. A nested bar ends with the code that moves the cursor up.
_ANY_BAR = re.compile(_BAR_START + rb"\d{1,3}%(?:\|[^|\r\n]{0,900}+\|)? *\d{1,12}/(\d{1,12}) \[")
_NEW_BAR = re.compile(_BAR_START + rb"0%(?:\| {0,300}\|)? 0/(\d{1,12}) \[00:00<\?, \?it/s\](\x1b\[A)?")
_BAR_STEP = re.compile(rb"[|%] *(\d{1,12})$")
_TIME_LEFT = re.compile(rb"[\d:]{1,12}<([\d:]{1,12})")

# A dict on one line, which may hold dicts one level deep.
_DICT = re.compile(rb"\{'(?:[^{}\n]++|\{[^{}\n]*+\})*+\}")
# Scripts print dicts of their own. A row has one of these keys.
_ROW_KEYS = ("epoch", "eval_runtime", *STEP_OF_TOTAL_KEYS)
_HAS_ROW_KEY = re.compile(b"'(?:%b)': " % "|".join(_ROW_KEYS).encode())
# Such as np.float64(0.5) or tensor(0.5, device='cuda:0').
_WRAPPED_NUMBER = re.compile(rb"(?:np\.\w{1,12}|tensor|array)\(([^(),]{1,40})[^()]{0,80}\)")
_PYTHON_WORD = re.compile(rb"(?<=: )(-?)(nan|inf|None|True|False)(?=[,}])")
_JSON_WORDS = {b"nan": b"NaN", b"inf": b"Infinity", b"None": b"null", b"True": b"true", b"False": b"false"}

# Such as `  eval_loss = 0.4321`, perhaps after the prefix of a logger.
_METRIC_LINE = re.compile(r"(?:.{0,120}[:\]>])? +([A-Za-z][\w/@.-]*) += +(\S+(?: days?, \S+)?)\s*")
_MAX_METRIC_LINE = 400  # Characters.
_GIGAFLOPS = 2**30  # What log_metrics() calls GF.


class Place(NamedTuple):
    """A position at which one of the literals stands, or up to which a buffer has been searched."""

    kind: int
    buffer: bytes
    position: int

    def text_before(self, size: int) -> bytes:
        """Return up to so many bytes that come just before this place."""
        return self.buffer[max(self.position - size, 0) : self.position]


class ProgressBar(NamedTuple):
    """One drawing of a bar."""

    step: int
    time_left: str | None


def find_places(chunks: Iterable[bytes]) -> Iterator[Place]:
    """Yield the places in order, with an END_OF_BUFFER before each change of buffer and at the very end.

    The buffers overlap, so that every place has its context on both sides.
    """
    buffer = b""
    searched_to = 0
    for chunk in chunks:
        dropped = max(searched_to - CONTEXT_BYTES, 0)
        buffer = buffer[dropped:] + chunk
        start = searched_to - dropped
        # The last bytes wait for the next chunk, which has their context.
        searched_to = max(len(buffer) - CONTEXT_BYTES, start)
        yield from _find_places_between(buffer, start, searched_to)
    yield from _find_places_between(buffer, searched_to, len(buffer))


def _find_places_between(buffer: bytes, start: int, end: int) -> Iterator[Place]:
    # Searching for each literal by itself is many times as fast as one pattern for all.
    found = []
    for literal, kind in _KIND_BY_LITERAL.items():
        if not all(byte in buffer for byte in literal):  # One byte is found, or ruled out, faster still.
            continue
        search_end = end + len(literal) - 1  # A literal only has to begin before the end.
        position = buffer.find(literal, start, search_end)
        while position >= 0:
            found.append((position, kind))
            if len(found) > _MAX_PLACES_PER_CHUNK:
                raise TooManyRows
            position = buffer.find(literal, position + 1, search_end)

    for position, kind in sorted(found):
        yield Place(kind, buffer, position)
    yield Place(END_OF_BUFFER, buffer, end)


def new_bar_at(place: Place) -> tuple[int, bool] | None:
    """Return the total of a bar that starts here and may be a training's, and whether it is nested in another."""
    # The place is at the bar's count. Its blocks, at most 300, and its percentage come before that.
    percentage = place.buffer.rfind(b"0%", max(place.position - 310, 0), place.position)
    if percentage < 0:
        return None
    found = _NEW_BAR.search(place.buffer, max(percentage - 16, 0), place.position + 64)
    if found is None:
        return None
    total, cursor_up = found.groups()
    return int(total), bool(cursor_up)


def largest_total_before(place: Place) -> int | None:
    """Return the total of the longest bar just before a place, for a log that lacks the start of its bars."""
    start = max(place.position - _NEARBY_BYTES, 0)
    if place.buffer.find(b"%", start, place.position) < 0:  # A log with no bars asks for each of its rows.
        return None
    totals = _ANY_BAR.findall(place.buffer, start, place.position)
    return max(map(int, totals), default=None)


def bar_before(place: Place, total: int, *, since: int | None = None) -> ProgressBar | None:
    """Return the last drawing of the bar with this total before a place. Look nearby, or back to `since`."""
    if since is None:
        since = max(place.position - _NEARBY_BYTES, 0)
    slash = place.buffer.rfind(b"/%d [" % total, since, place.position)
    return _parse_bar(place.buffer, slash)


def bar_after(place: Place, total: int) -> ProgressBar | None:
    """Return the next drawing of the bar with this total, if it comes soon after a place."""
    slash = place.buffer.find(b"/%d [" % total, place.position, place.position + _NEARBY_BYTES)
    return _parse_bar(place.buffer, slash)


def _parse_bar(buffer: bytes, slash: int) -> ProgressBar | None:
    """Read the bar around the slash of its count, as in `| 10/200 [00:03<01:02`. -1 means that none was found."""
    if slash <= 0:
        return None
    step = _BAR_STEP.search(buffer[max(slash - 16, 0) : slash])
    if step is None:
        return None
    time_left = _TIME_LEFT.search(buffer, slash, slash + 40)
    return ProgressBar(int(step[1]), time_left[1].decode() if time_left else None)


def end_of_first_drawing(place: Place, bar: ProgressBar, total: int, since: int) -> int:
    """Return the position after the first drawing of a bar's step, or `since` if there is none from there on.

    The first drawing counts because tqdm draws the same step again after an error.
    """
    buffer = place.buffer
    count = b"%d/%d [" % (bar.step, total)
    start = buffer.find(count, since, place.position)
    while start > 0 and buffer[start - 1] not in b"| ":  # It is the end of a longer number.
        start = buffer.find(count, start + 1, place.position)
    if start < 0:
        return since

    closing_bracket = buffer.find(b"]", start, start + 256)
    if closing_bracket < 0:
        return since
    return min(closing_bracket + 1, place.position)


def row_at(place: Place, *, needs_row_key: bool = True) -> Row | None:
    """Return the row that is printed here: None if this is none of the Trainer's, and {} if it cannot be parsed.

    The text is never evaluated. It is rewritten as JSON, and then parsed.
    """
    found = _DICT.match(place.buffer, place.position, place.position + CONTEXT_BYTES)
    if found is None:
        return None
    text = found[0]
    if needs_row_key and not _HAS_ROW_KEY.search(text):
        return None

    text = _WRAPPED_NUMBER.sub(rb"\1", text)
    text = _PYTHON_WORD.sub(_as_json_word, text)
    try:
        row: Row = from_json(text.replace(b"'", b'"'))
    except ValueError:
        if b"loss': " in text:
            return {}
        return None

    if any(map(_is_trainer_key, row)):
        return row
    return None


def _as_json_word(found: re.Match[bytes]) -> bytes:
    sign, word = found.groups()
    if word == b"inf":  # The parser takes no sign before the other words.
        return sign + _JSON_WORDS[word]
    return _JSON_WORDS[word]


def _is_trainer_key(key: str) -> bool:
    if key in ("reward", "train_runtime"):
        return True
    return key.endswith("loss") or key.startswith(("eval_", "test_", "loss/"))


def metrics_at(place: Place) -> dict[str, float]:
    """Return the values in the block that log_metrics() prints under a heading such as `***** eval metrics *****`."""
    text = place.buffer[place.position : place.position + CONTEXT_BYTES].decode(errors="replace")
    values = {}
    for line in text.split("\n")[1:-1]:  # The first is the heading, and the last may be incomplete.
        found = _METRIC_LINE.fullmatch(line[:_MAX_METRIC_LINE])
        if found is None:
            break
        key, printed_value = found.groups()
        value = _parse_metric(printed_value)
        if value is not None:
            values[key] = value
    return values


def _parse_metric(text: str) -> float | None:
    """Return a value as log_metrics() formats it: a number, a time such as `0:01:23.45`, or a count such as `12GF`."""
    if ":" in text:
        clock, _, decimals = text.partition(".")
        value = as_seconds(clock)
        if value is not None:
            value += as_number(f"0.{decimals}") or 0
    else:
        value = as_number(text.removesuffix("GF"))

    if value is not None and text.endswith("GF"):
        return value * _GIGAFLOPS
    return value
