"""A log as any reader gives it: rows under the state's key names, and the state's other fields."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from reportgen.run import Ints
from reportgen.sources.blocks import Block, Row


@dataclass(frozen=True)
class Log:
    fields: dict[str, Any]
    """Such as `global_step` and `max_steps`, as far as they are known."""
    blocks: list[Block]
    row_count: int
    cut_off: bool = False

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
