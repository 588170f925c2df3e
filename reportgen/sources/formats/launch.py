"""Defines Launch, which every reader returns: rows under the state's key names, a plan, an ending and an origin.

A long log has millions of rows, so they are not kept as dicts. Rows with the same keys form a Block of columns:

    position 0  {"loss": 2.1, "step": 10}         Block: positions [0, 2], steps [10, 20], loss [2.1, 1.7]
    position 1  {"eval_loss": 2.0, "step": 10}    Block: positions [1],    steps [10],     eval_loss [2.0]
    position 2  {"loss": 1.7, "step": 20}
"""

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

from reportgen.run import Crash, EndSign, Final, Floats, Ints, PositionUnit, PrintedProgress, RecordedBest, Setup
from reportgen.sources.file_names import MAX_STATE_BYTES
from reportgen.sources.values import MAX_COUNT, MAX_ROWS, TooManyRows, as_number, check_series_count

STEP_KEYS = ("step", "global_step", "train/global_step")

Row = dict[str, Any]

_SHORTEST_ROW_BYTES = 4
_ROWS_PER_BATCH = 20_000
_COUNTING_CHUNK_BYTES = 2**22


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
    """The remaining columns, with their values as they were logged."""

    def between(self, start: int, end: int) -> "Block":
        """Return the rows from one position up to another. Their positions then count from the first."""
        keep = (self.positions >= start) & (self.positions < end)
        columns = {key: column[keep] for key, column in self.columns.items()}
        others = {}
        for key, values in self.others.items():
            others[key] = list(itertools.compress(values, keep))
        return Block(self.keys, self.positions[keep] - start, self.steps[keep], columns, others)

    def row(self, index: int) -> Row:
        """Return one of the rows as a dict."""
        row: Row = {}
        for key in self.keys:
            if key in self.columns:
                row[key] = float(self.columns[key][index])
            else:
                row[key] = self.others[key][index]
        return row


@dataclass(frozen=True)
class Plan:
    """What a launch set out to do. A field is None if the log does not show it."""

    max_steps: int | None = None
    epochs: float | None = None
    logging_steps: int | None = None
    save_steps: int | None = None
    device_batch_size: int | None = None
    patience: int | None = None
    """That of early stopping, in evaluations."""

    @property
    def counts_epochs(self) -> bool:
        """Return whether `epoch` counts real passes. For data of no known length, the plan is 2^63-1 epochs."""
        return self.epochs is None or self.epochs < MAX_COUNT


@dataclass(frozen=True)
class Ending:
    """How far a launch got, and what the log shows of its end. A field is None if the log does not show it."""

    step: int | None = None
    """The step that was reached. Without it, the step of the last row counts."""
    sign: EndSign = "never-recorded"
    crash: Crash | None = None
    """The error that ends the log."""
    is_cut_off: bool = False
    """Whether the file ends too early, so that only its complete rows were read."""
    seconds_left: float | None = None
    """An estimate of the time that training still needed where the log ends."""
    last_save: int | None = None
    """The step of the last checkpoint that the log says was saved."""
    printed_progress: PrintedProgress | None = None
    """If the unit is not the step, how far the progress bar got."""
    best: RecordedBest | None = None
    # The totals up to `step`.
    epoch: float | None = None
    flops: float | None = None
    tokens: int | None = None


@dataclass(frozen=True)
class Origin:
    """What sort of log a launch was read from, which limits what its rows can show."""

    unit: PositionUnit = "step"
    can_be_lined_up: bool = True
    """False if its rows are only counted, or its epochs are rounded. No row then has a place in another log."""
    is_trainer_log: bool = True
    """False if any tool may have written it."""
    has_every_loss: bool = True
    """False for a table that shows the training loss only beside evaluations."""
    has_two_writers: bool = False
    """Whether two processes wrote the rows in turn, so that a step which goes back is no resume."""
    only_scores: bool = False
    """Whether every series is an evaluation, although its name does not say so."""
    in_percent: Collection[str] = ()
    """The keys whose values have a percent sign."""
    part: str | None = None
    """In a file that holds several runs, the name of the one that this log belongs to."""
    error_stream: Path | None = None
    """The second file that the log was read from, if any."""
    output_dir: str | None = None
    """The output folder, as the training arguments in the log give it. It is private."""


@dataclass(frozen=True)
class Launch:
    """What one start of a script logged. Where its steps go back, assemble/ may find several launches in it."""

    blocks: list[Block]
    row_count: int
    plan: Plan = Plan()
    ending: Ending = Ending()
    origin: Origin = Origin()
    setup: Setup | None = None
    before: Row | None = None
    """Values from before the first step that the log has apart from its rows."""
    finals: tuple[Final, ...] = ()
    """Values from after training that the log has apart from its rows."""
    notices: tuple[str, ...] = ()

    @cached_property
    def steps(self) -> Ints:
        """Return the step of each row in the order of the file, with -1 for a row that has none."""
        steps = np.full(self.row_count, -1, dtype=np.int64)
        for block in self.blocks:
            steps[block.positions] = block.steps
        return steps

    def rows_between(self, start: int, end: int) -> "Launch":
        """Return the launch with only the rows from one position up to another."""
        blocks = []
        for block in self.blocks:
            part = block.between(start, end)
            if len(part.positions):
                blocks.append(part)
        return replace(self, blocks=blocks, row_count=end - start)

    def rows_at(self, positions: Ints) -> dict[int, Row]:
        """Return the rows at these positions as dicts, by position and in order."""
        is_wanted = np.zeros(self.row_count, dtype=bool)
        is_wanted[positions[positions < self.row_count]] = True

        rows = {}
        for block in self.blocks:
            for index in np.flatnonzero(is_wanted[block.positions]).tolist():
                rows[int(block.positions[index])] = block.row(index)
        return dict(sorted(rows.items()))


class Rows:
    """Collects a reader's rows and converts them in batches, so that few are ever held as dicts."""

    def __init__(self) -> None:
        self.count = 0
        self._blocks: list[Block] = []
        self._batch: list[Row] = []

    def add(self, row: Row) -> None:
        """Add a row. Raise TooManyRows past the limit."""
        self._batch.append(row)
        self.count += 1
        if self.count > MAX_ROWS:
            raise TooManyRows
        if len(self._batch) == _ROWS_PER_BATCH:
            self._convert_batch()

    def blocks(self) -> list[Block]:
        """Return all rows so far as blocks."""
        if self._batch:
            self._convert_batch()
        return self._blocks

    def _convert_batch(self) -> None:
        self._blocks += rows_to_blocks(self._batch, self.count - len(self._batch))
        self._batch = []


def refuse_too_many_rows(path: Path, row_marker: bytes) -> None:
    """Raise TooManyRows before any parsing if a large file has too many. Counting them takes a second a gigabyte.

    `row_marker` is text that the format has once in a row, such as the line break in a CSV file.
    """
    # The reader itself reports a file that cannot be read, or that is over the limit of size.
    with suppress(OSError), path.open("rb") as file:
        size = path.stat().st_size
        if size <= MAX_ROWS * _SHORTEST_ROW_BYTES or size > MAX_STATE_BYTES:
            return
        row_count = 0
        while chunk := file.read(_COUNTING_CHUNK_BYTES):
            row_count += chunk.count(row_marker)
            if row_count > MAX_ROWS:
                raise TooManyRows


def rows_to_blocks(rows: Sequence[Any], offset: int) -> list[Block]:
    """Convert a part of a log that starts at position `offset`. An item that is not a dict is left out."""
    # Here and in the steps below, `map` keeps the work for each row in C.
    row_types = set(map(type, rows))
    if not row_types <= {dict}:
        rows = [row if isinstance(row, dict) else {} for row in rows]

    uniform_block = _make_uniform_block(rows, offset)
    if uniform_block is not None:
        return [uniform_block]

    blocks = []
    for keys, positions in _group_by_keys(rows).items():
        if keys:
            blocks.append(_make_block(rows, keys, positions, offset))
    return blocks


def _make_uniform_block(rows: Sequence[Row], offset: int) -> Block | None:
    """Return one block if all rows have the same keys. Most parts of a long log do, and need no sorting."""
    if not rows or not rows[0]:
        return None
    row_lengths = set(map(len, rows))
    if len(row_lengths) > 1:
        return None

    check_series_count(len(rows[0]))
    try:
        return _make_block(rows, tuple(rows[0]), np.arange(len(rows)), offset)
    except KeyError:  # A row has as many keys as the first, but other ones.
        return None


def _group_by_keys(rows: Sequence[Row]) -> dict[tuple[str, ...], Ints]:
    """Return each tuple of keys, in the order of first use, with the positions of the rows that have it."""
    # A tuple gets the next free number when it is first looked up.
    group_numbers: dict[tuple[str, ...], int] = defaultdict(itertools.count().__next__)
    keys_of_rows = map(tuple, rows)
    group_of_row = np.fromiter(map(group_numbers.__getitem__, keys_of_rows), np.int64, len(rows))

    all_keys: set[str] = set().union(*group_numbers)
    check_series_count(len(all_keys))

    sorted_by_group = np.argsort(group_of_row, kind="stable")
    group_ends = np.bincount(group_of_row).cumsum()
    groups = np.split(sorted_by_group, group_ends)
    return {keys: groups[number] for keys, number in group_numbers.items()}


def _make_block(rows: Sequence[Row], keys: tuple[str, ...], positions: Ints, offset: int) -> Block:
    """Convert the rows at these positions, which all have these keys."""
    if len(positions) == len(rows):
        selected = list(rows)
    else:
        selected = list(map(rows.__getitem__, positions.tolist()))

    numeric_keys = [key for key in keys if type(selected[0][key]) in (int, float)]
    columns = _pack_columns(selected, numeric_keys)
    if not columns:
        # A later row has something else under one of those keys, so try each key by itself.
        for key in numeric_keys:
            columns |= _pack_columns(selected, [key])

    steps = _read_steps(selected, keys, columns)
    whole_steps = np.where((steps >= 0) & (steps < MAX_COUNT), steps, -1).astype(np.int64)

    others = {}
    for key in keys:
        if key not in columns:
            others[key] = [row[key] for row in selected]
    return Block(keys, positions + offset, whole_steps, columns, others)


def _pack_columns(rows: list[Row], keys: list[str]) -> dict[str, Floats]:
    """Return a column for each key, or nothing if any of their values is not a number."""
    if not keys:
        return {}
    values: Iterable[Any] = map(itemgetter(*keys), rows)
    if len(keys) > 1:  # Only then does itemgetter give tuples.
        values = itertools.chain.from_iterable(values)
    try:
        # This is several times as fast as numpy or array.
        packed = struct.pack(f"{len(rows) * len(keys)}d", *values)
    except (struct.error, OverflowError):
        return {}
    matrix = np.frombuffer(packed).reshape(-1, len(keys))
    return dict(zip(keys, matrix.T, strict=True))


def _read_steps(rows: list[Row], keys: tuple[str, ...], columns: dict[str, Floats]) -> Floats:
    """Return the step of each row, with NaN for a row that has none."""
    step_key = "step"
    for key in STEP_KEYS:
        if key in keys:
            step_key = key
            break
    if step_key in columns:
        return columns[step_key]
    return np.array([as_number(row.get(step_key)) for row in rows], dtype=np.float64)
