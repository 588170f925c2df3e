"""Reads numbers from JSON values, which scripts and people write in many ways."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from reportgen.errors import InputError

# Above this, a float no longer counts steps exactly. The Trainer's "unbounded" is 2^63-1.
MAX_COUNT = 2**53
MAX_SERIES = 10_000
MAX_ROWS = 5_000_000
_SECONDS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}


class TooManySeries(Exception):
    pass


class TooManyRows(Exception):
    pass


@contextmanager
def limits_explained(path: Path) -> Iterator[None]:
    """Turn a log that exceeds a limit into an InputError that names the file and the limit."""
    try:
        yield
    except TooManySeries:
        raise InputError(path, f"logs more than {MAX_SERIES:,} different keys, which is the limit") from None
    except TooManyRows:
        raise InputError(
            path, f"has more than {MAX_ROWS:,} rows, or one in every ten bytes, which is the limit"
        ) from None
    except MemoryError:
        raise InputError(path, "needs more memory than is available, up to 4 times its size") from None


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


def flattened(key: str, value: object) -> Iterator[tuple[str, object]]:
    """Yield the names and values inside a nested value.

    A dict gives `key/entry` for each entry, or plain `key` if it has only one.
    """
    if isinstance(value, dict):
        for entry, inner in value.items():
            yield from flattened(key if len(value) == 1 else f"{key}/{entry}", inner)
    elif isinstance(value, list) and len(value) == 1:
        yield from flattened(key, value[0])
    elif value is not None:
        yield key, value


def numbers_in(row: Mapping[str, Any], skipped: set[str]) -> dict[str, float]:
    """Return the numbers in a row, and add the names of its other values to `skipped`."""
    numbers = {}
    for key, value in row.items():
        if type(value) is float:  # Nearly every value is, and a long log has millions.
            numbers[key] = value
            continue
        for name, leaf in flattened(key, value):
            if (number := as_number(leaf)) is None:
                skipped.add(name)
            else:
                numbers[name] = number
            check_series_count(max(len(numbers), len(skipped)))
    check_series_count(len(numbers))
    return dict(sorted(numbers.items()))


def as_seconds(text: object) -> float | None:
    """Return the seconds in tqdm's `1:02:03`, Python's `9 days, 1:02:03` or ms-swift's `1d 2h 3m 4s`."""
    if not isinstance(text, str):
        return None
    if clock := re.fullmatch(r"(?:(\d{1,5}) days?, )?(?:(\d{1,6}):)?(\d\d?):(\d\d)", text):
        return sum(int(part or 0) * size for part, size in zip(clock.groups(), _SECONDS.values(), strict=True))
    parts = re.findall(r"\b(\d{1,6})([dhms])\b", text)
    if not parts:
        return None
    return sum(int(amount) * _SECONDS[unit] for amount, unit in parts)
