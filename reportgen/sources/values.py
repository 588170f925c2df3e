"""Reads numbers from JSON values, which scripts and people write in many ways, and limits the size of a log.

Each `as_*` function takes any value, and returns None if the value is not of the kind that it looks for.
"""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from reportgen.errors import InputError

# Above this, a float no longer counts steps exactly. The Trainer's "unbounded" is 2^63-1.
MAX_COUNT = 2**53

# A log that has more keys or rows than this is refused.
MAX_SERIES = 10_000
MAX_ROWS = 5_000_000

_SECONDS_PER_UNIT = {"d": 86_400, "h": 3600, "m": 60, "s": 1}


class TooManySeries(Exception):
    """A log has more than MAX_SERIES keys. `explain_exceeded_limits` words this for the user."""


class TooManyRows(Exception):
    """A log has too many rows to read. `explain_exceeded_limits` words this for the user."""


@contextmanager
def explain_exceeded_limits(path: Path) -> Iterator[None]:
    """Turn a log that exceeds a limit into an InputError that names the file and the limit."""
    try:
        yield
    except TooManySeries:
        cause = f"exceeds the limit of {MAX_SERIES:,} different keys"
        raise InputError(path, cause) from None
    except TooManyRows:
        cause = f"exceeds the limit of {MAX_ROWS:,} rows, or of one row per ten bytes"
        raise InputError(path, cause) from None
    except MemoryError:
        cause = "needs more memory than is available (up to 4 times the file size)"
        raise InputError(path, cause) from None


def check_series_count(count: int) -> None:
    """Raise TooManySeries if a log has more keys than the limit."""
    if count > MAX_SERIES:
        raise TooManySeries


def as_number(value: object) -> float | None:
    """Return a number, or text that holds one, as a float. Return None for anything else."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        return float(value)
    except (ValueError, OverflowError):
        return None


def as_finite(value: object) -> float | None:
    """Return the value as a float, or None unless it is a finite number."""
    number = as_number(value)
    if number is not None and math.isfinite(number):
        return number
    return None


def as_positive(value: object) -> float | None:
    """Return the value as a float, or None unless it is finite and above 0."""
    number = as_finite(value)
    if number is not None and number > 0:
        return number
    return None


def as_step(value: object) -> int | None:
    """Return the value as a whole number, or None if it cannot be a step or a count."""
    number = as_number(value)
    if number is not None and 0 <= number < MAX_COUNT:
        return int(number)
    return None


def as_seconds(text: object) -> float | None:
    """Return the seconds in tqdm's `1:02:03`, Python's `9 days, 1:02:03` or ms-swift's `1d 2h 3m 4s`."""
    if not isinstance(text, str):
        return None

    if clock := re.fullmatch(r"(?:(\d{1,5}) days?, )?(?:(\d{1,6}):)?(\d\d?):(\d\d)", text):
        parts = list(zip(clock.groups(default="0"), "dhms", strict=True))
    else:
        parts = re.findall(r"\b(\d{1,6})([dhms])\b", text)
    if not parts:
        return None
    return sum(int(amount) * _SECONDS_PER_UNIT[unit] for amount, unit in parts)


def numbers_in(row: Mapping[str, Any], skipped: set[str]) -> dict[str, float]:
    """Return the numbers in a row, sorted by name, and add the names of its other values to `skipped`."""
    numbers = {}
    for key, value in row.items():
        if type(value) is float:  # Nearly every value is, and a long log has millions.
            numbers[key] = value
            continue
        for name, leaf in _flatten(key, value):
            number = as_number(leaf)
            if number is None:
                skipped.add(name)
            else:
                numbers[name] = number
            check_series_count(max(len(numbers), len(skipped)))
    check_series_count(len(numbers))
    return dict(sorted(numbers.items()))


def _flatten(key: str, value: object) -> Iterator[tuple[str, object]]:
    """Yield the names and values inside a nested value. A dict or a list with one item is only unwrapped.

    Under the key `f1`, the value `{"macro": 0.8, "micro": 0.9}` gives the names `f1/macro` and `f1/micro`, while
    `{"macro": 0.8}` and `[0.8]` both give plain `f1`.
    """
    if isinstance(value, dict):
        for inner_key, inner_value in value.items():
            name = key if len(value) == 1 else f"{key}/{inner_key}"
            yield from _flatten(name, inner_value)
    elif isinstance(value, list) and len(value) == 1:
        yield from _flatten(key, value[0])
    elif value is not None:
        yield key, value
