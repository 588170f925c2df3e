"""Reads stretches of a CSV that hold only numbers and gaps, five times as fast as the csv module and float() do."""

import struct

import numpy as np
from pydantic_core import from_json

from reportgen.run import Flags, Floats

_STRETCH = 2**18  # Bytes.
_COMMA, _RETURN, _NEWLINE, _SPACE = b",\r\n "


def plain_numbers(data: bytes, start: int, width: int) -> tuple[Floats, Flags, int] | None:
    """Return the next stretch as a matrix, which cells of it are filled, and its end. Return None if it is not plain.

    The stretch is rewritten as one JSON list, because that parser is the fastest for numbers that we have.
    """
    end = data.find(b"\n", start + _STRETCH) + 1
    if not end:  # The last stretch, which is all of a short file, is left to the general reader.
        return None
    stretch = data[start:end]
    text = np.frombuffer(stretch.replace(b"nan", b"NaN") if b"n" in stretch else stretch, np.uint8).copy()
    ends = np.flatnonzero((text == _COMMA) | (text == _NEWLINE))
    if not np.array_equal(text[ends] == _NEWLINE, np.arange(1, len(ends) + 1) % width == 0):
        return None
    is_filled = np.diff(ends, prepend=-1) > 1 + (text[ends - 1] == _RETURN)
    text[ends] = np.where(is_filled, _COMMA, _SPACE)
    numbers = np.zeros(len(ends))
    try:
        listed = from_json(b"[%b0]" % text.tobytes())  # The 0 follows the last comma.
        numbers[is_filled] = np.frombuffer(struct.pack(f"{len(listed)}d", *listed))[:-1]
    except (ValueError, OverflowError, struct.error):
        return None
    return numbers.reshape(-1, width), is_filled.reshape(-1, width), end
