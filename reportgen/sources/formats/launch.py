"""Defines Launch, which every reader returns: rows under the state's key names, and the state's other fields."""

import itertools
import struct
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from reportgen.run import Crash, EndSign, Final, Floats, Ints, PositionUnit, Setup
from reportgen.sources.file_names import MAX_STATE_BYTES
from reportgen.sources.values import MAX_COUNT, MAX_ROWS, TooManyRows, as_number, check_series_count

STEP_KEYS = ("step", "global_step", "train/global_step")

Row = dict[str, Any]

_SHORTEST_ROW = 4  # Bytes.
_STRETCH = 20_000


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


@dataclass(frozen=True)
class Launch:
    """What one start of a script logged. Where its steps go back, assemble/ may find several launches in it."""

    fields: dict[str, Any]
    """The state's fields, such as `global_step` and `max_steps`, as far as the log shows them."""
    blocks: list[Block]
    row_count: int
    cut_off: bool = False
    notices: tuple[str, ...] = ()
    setup: Setup | None = None
    crash: Crash | None = None
    """The error that ends the log."""
    before: Row | None = None
    """Values from before the first step that the log has apart from its rows."""
    finals: tuple[Final, ...] = ()
    """Values from after training that the log has apart from its rows."""
    seconds_left: float | None = None
    last_save: int | None = None
    """The step of the last checkpoint that the log says was saved."""
    end_sign: EndSign = "never-recorded"
    has_true_steps: bool = True
    """False if the rows could only be counted, so that the log cannot be lined up with another."""
    may_restart: bool = False
    """Whether later launches append to such a log without a mark."""
    has_two_writers: bool = False
    """Whether two processes wrote the rows in turn, so that a step which goes back is no resume."""
    is_the_trainers: bool = True
    """False if any tool may have written it."""
    has_every_loss: bool = True
    """False for a table that shows the training loss only beside evaluations."""
    unit: PositionUnit = "step"
    part: str | None = None
    """In a file that holds several runs, the name of the one that this log belongs to."""
    only_scores: bool = False
    """Whether every series is an evaluation, although its name does not say so."""
    in_percent: Collection[str] = ()
    """The keys whose values have a percent sign."""
    error_stream: Path | None = None
    """The second file that the log was read from, if any."""

    @cached_property
    def steps(self) -> Ints:
        """Return the step of each row in the order of the file, with -1 for a row that has none."""
        steps = np.full(self.row_count, -1, dtype=np.int64)
        for block in self.blocks:
            steps[block.positions] = block.steps
        return steps

    def rows_between(self, start: int, end: int) -> "Launch":
        """Return the launch with only the rows from one position up to another."""
        blocks = [block.between(start, end) for block in self.blocks]
        return replace(self, blocks=[block for block in blocks if len(block.positions)], row_count=end - start)

    def rows_at(self, positions: Ints) -> dict[int, Row]:
        """Return the rows at these positions as dicts, by position and in order."""
        wanted = np.zeros(self.row_count, dtype=bool)
        wanted[positions[positions < self.row_count]] = True
        rows = {
            int(block.positions[index]): block.row(index)
            for block in self.blocks
            for index in np.flatnonzero(wanted[block.positions]).tolist()
        }
        return dict(sorted(rows.items()))


class Rows:
    """Collects a reader's rows and converts them a stretch at a time, so that few are ever held as dicts."""

    def __init__(self) -> None:
        self.count = 0
        self._blocks: list[Block] = []
        self._waiting: list[Row] = []

    def add(self, row: Row) -> None:
        """Add a row. Raise TooManyRows past the limit."""
        self._waiting.append(row)
        self.count += 1
        if self.count > MAX_ROWS:
            raise TooManyRows
        if len(self._waiting) == _STRETCH:
            self.blocks()

    def blocks(self) -> list[Block]:
        """Return all rows so far as blocks."""
        if self._waiting:
            self._blocks += blocks_of(self._waiting, self.count - len(self._waiting))
            self._waiting = []
        return self._blocks


def refuse_too_many_rows(path: Path, sign_of_a_row: bytes) -> None:
    """Raise TooManyRows before any parsing if a large file has too many. Counting them takes a second a gigabyte."""
    with suppress(OSError), path.open("rb") as file:  # The reader reports a file that cannot be read.
        if not MAX_ROWS * _SHORTEST_ROW < path.stat().st_size <= MAX_STATE_BYTES:
            return
        rows = 0
        while chunk := file.read(2**22):
            rows += chunk.count(sign_of_a_row)
            if rows > MAX_ROWS:
                raise TooManyRows
