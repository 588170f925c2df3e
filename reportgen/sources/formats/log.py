"""A log as any reader gives it: rows under the state's key names, and the state's other fields."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from reportgen.run import Crash, Ints, Setup
from reportgen.sources.formats.blocks import Block, Row, blocks_of
from reportgen.sources.values import TooManyRows

MAX_ROWS = 5_000_000
_STRETCH = 20_000


@dataclass(frozen=True)
class Log:
    fields: dict[str, Any]
    """Such as `global_step` and `max_steps`, as far as they are known."""
    blocks: list[Block]
    row_count: int
    cut_off: bool = False
    notices: tuple[str, ...] = ()
    setup: Setup | None = None
    crash: Crash | None = None
    """The error that ends it."""
    seconds_left: float | None = None
    stops_at_its_end: bool = False
    """It is written as training goes, and closed by a summary. So without one, the run had not ended."""
    has_true_steps: bool = True
    """False where rows could only be counted, so that it cannot be laid beside another log."""
    error_stream: Path | None = None
    """A second file that it was read from."""

    @cached_property
    def steps(self) -> Ints:
        """Of each row, in the order of the file; -1 for a row without one."""
        steps = np.full(self.row_count, -1, dtype=np.int64)
        for block in self.blocks:
            steps[block.positions] = block.steps
        return steps

    def rows_at(self, positions: Ints) -> dict[int, Row]:
        """By position, in order."""
        wanted = np.zeros(self.row_count, dtype=bool)
        wanted[positions[positions < self.row_count]] = True
        rows = {
            int(block.positions[index]): block.row(index)
            for block in self.blocks
            for index in np.flatnonzero(wanted[block.positions]).tolist()
        }
        return dict(sorted(rows.items()))


class Rows:
    """Rows as a reader meets them, converted a stretch at a time so that few are ever held as dicts."""

    def __init__(self) -> None:
        self.count = 0
        self._blocks: list[Block] = []
        self._waiting: list[Row] = []

    def add(self, row: Row) -> None:
        self._waiting.append(row)
        self.count += 1
        if self.count > MAX_ROWS:
            raise TooManyRows
        if len(self._waiting) == _STRETCH:
            self.blocks()

    def blocks(self) -> list[Block]:
        if self._waiting:
            self._blocks += blocks_of(self._waiting, self.count - len(self._waiting))
            self._waiting = []
        return self._blocks
