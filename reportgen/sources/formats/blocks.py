"""Converts rows that have the same keys into columns together, which keeps a log of a million rows quick."""

import itertools
import struct
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np

from reportgen.run import Floats, Ints
from reportgen.sources.values import MAX_COUNT, as_number, check_series_count

STEP_KEYS = ("step", "global_step", "train/global_step")

Row = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Block:
    """Rows that have the same keys, held as columns."""

    keys: tuple[str, ...]
    positions: Ints
    """The place of each row in the log."""
    steps: Ints
    """The step of each row, or -1 for a row that has none."""
    columns: dict[str, Floats]
    """The columns that hold nothing but numbers."""
    others: dict[str, list[Any]]

    def between(self, start: int, end: int) -> "Block":
        """Return the rows from one position up to another. Their positions then count from the first."""
        keep = (self.positions >= start) & (self.positions < end)
        columns = {key: column[keep] for key, column in self.columns.items()}
        others = {key: list(itertools.compress(values, keep)) for key, values in self.others.items()}
        return Block(self.keys, self.positions[keep] - start, self.steps[keep], columns, others)

    def row(self, index: int) -> Row:
        """Return one of the rows as a dict."""
        return {
            key: float(self.columns[key][index]) if key in self.columns else self.others[key][index]
            for key in self.keys
        }


def blocks_of(rows: Sequence[Any], offset: int) -> list[Block]:
    """Convert a stretch of a log that starts at position `offset`. An item that is not a dict is left out."""
    if not set(map(type, rows)) <= {dict}:
        rows = [row if isinstance(row, dict) else {} for row in rows]
    if block := _uniform_block(rows, offset):
        return [block]
    numbers: dict[tuple[str, ...], int] = defaultdict(itertools.count().__next__)
    kinds = np.fromiter(map(numbers.__getitem__, map(tuple, rows)), np.int64, len(rows))
    check_series_count(len(set().union(*numbers)))
    groups = np.split(np.argsort(kinds, kind="stable"), np.bincount(kinds).cumsum())
    return [_block(rows, keys, groups[number], offset) for keys, number in numbers.items() if keys]


def _uniform_block(rows: Sequence[Row], offset: int) -> Block | None:
    """Return one block if all rows have the same keys. Most stretches of a long log do, and need no sorting."""
    if not rows or not rows[0] or len(set(map(len, rows))) > 1:
        return None
    check_series_count(len(rows[0]))
    try:
        return _block(rows, tuple(rows[0]), np.arange(len(rows)), offset)
    except KeyError:
        return None


def _block(rows: Sequence[Row], keys: tuple[str, ...], positions: Ints, offset: int) -> Block:
    alike = list(rows) if len(positions) == len(rows) else list(map(rows.__getitem__, positions.tolist()))
    numeric = [key for key in keys if type(alike[0][key]) in (int, float)]
    if not (columns := _columns(alike, numeric)):
        for key in numeric:
            columns |= _columns(alike, [key])
    steps = _steps(alike, keys, columns)
    whole_steps = np.where((steps >= 0) & (steps < MAX_COUNT), steps, -1).astype(np.int64)
    others = {key: [row[key] for row in alike] for key in keys if key not in columns}
    return Block(keys, positions + offset, whole_steps, columns, others)


def _steps(rows: list[Row], keys: tuple[str, ...], columns: dict[str, Floats]) -> Floats:
    """Return the step of each row, with NaN for a row that has none."""
    key = next((key for key in STEP_KEYS if key in keys), "step")
    if key in columns:
        return columns[key]
    return np.array([as_number(row.get(key)) for row in rows], dtype=np.float64)


def _columns(rows: list[Row], keys: list[str]) -> dict[str, Floats]:
    """Return a column for each key, or nothing if any of their values is not a number."""
    if not keys:
        return {}
    values: Iterable[Any] = map(itemgetter(*keys), rows)
    if len(keys) > 1:  # Only then does itemgetter give tuples.
        values = itertools.chain.from_iterable(values)
    try:
        numbers = struct.pack(f"{len(rows) * len(keys)}d", *values)  # Several times as fast as numpy or array.
    except (struct.error, OverflowError):
        return {}
    return dict(zip(keys, np.frombuffer(numbers).reshape(-1, len(keys)).T, strict=True))
