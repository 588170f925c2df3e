"""Turns columns of numbers into the rows of a log, and finds their positions."""

from collections.abc import Iterator, Mapping

import numpy as np

from reportgen.run import Floats, Ints, PositionUnit
from reportgen.sources.formats.keys import eval_prefixes
from reportgen.sources.formats.launch import Block
from reportgen.sources.formats.table.cells import Column
from reportgen.sources.values import MAX_COUNT

Named = Mapping[str, Column]


def positions_of(steps: Floats, epochs: Floats, pace: Ints) -> tuple[Ints, PositionUnit]:
    """Return each row's position, or -1 if it has none, and its unit. `pace` has the rows of the main series."""
    own_steps, own_epochs = steps[pace], epochs[pace]
    with np.errstate(invalid="ignore"):
        starts_again_each_epoch = ((np.diff(own_steps) <= 0) & (np.diff(own_epochs) > 0)).any()
        is_usable = (own_steps >= 0).any() and not (own_steps < 0).any() and not starts_again_each_epoch
        if is_usable:
            return _whole(steps), "step"
        known = own_epochs[own_epochs >= 0]
        if len(known) and (known % 1 == 0).all() and 2 * np.count_nonzero(np.diff(known)) >= len(known) - 1:
            return _whole(epochs), "epoch"
    return np.searchsorted(pace, np.arange(len(steps)), side="right"), "row"


def without_copies(column: Column, positions: Ints, *, is_sorted: bool) -> Column:
    """Return a column without each value that only repeats the one before it, at the same position."""
    is_copy = (np.diff(positions[column.rows]) == 0) & (column.values[1:] == column.values[:-1])
    if not is_sorted:  # A resume may log the same value again, and its row is the one that counts.
        is_copy &= np.diff(column.rows) == 1
    return column.where(np.append(True, ~is_copy)) if is_copy.any() else column


def is_sorted_otherwise(positions: Ints) -> bool:
    """Return whether a table was sorted, as by its loss or with the newest row first."""
    gaps = np.diff(positions[positions >= 0])
    return bool((gaps < 0).sum() > (gaps > 0).sum() / 2)


def blocks_from(series: Named, epochs: Floats, positions: Ints, *, sort: bool) -> list[Block]:
    """Return the rows as blocks, sorted by position on request. As in a state, an evaluation is a row of its own."""
    evaluated = eval_prefixes(series.keys())
    places = {name: 2 * column.rows + (name in evaluated) for name, column in series.items()}
    # Rows that have the same keys get the same sum of these numbers, and other rows all but surely another.
    marks = np.random.default_rng(0).integers(1, 2**63, len(series) + 1, dtype=np.uint64)
    patterns = np.zeros(2 * len(positions), dtype=np.uint64)
    for mark, own in zip(marks, places.values(), strict=False):
        patterns[own] += mark
    used = np.flatnonzero(patterns)
    patterns[used[np.isfinite(epochs[used // 2])]] += marks[-1]
    in_log = np.zeros(len(patterns), dtype=np.int64)
    in_order = used[np.argsort(2 * positions[used // 2] + used % 2, kind="stable")] if sort else used
    in_log[in_order] = np.arange(len(used))
    groups: dict[int, tuple[Ints, dict[str, Floats]]] = {}
    for name, own in places.items():
        for pattern, indices in by_value(patterns[own]):
            groups.setdefault(pattern, (own[indices], {}))[1][name] = series[name].values[indices]
    blocks = []
    for own, columns in groups.values():
        if np.isfinite(epochs[own[0] // 2]):
            columns["epoch"] = epochs[own // 2]
        blocks.append(Block(tuple(columns), in_log[own], positions[own // 2], columns, {}))
    return blocks


def by_value(numbers: np.ndarray) -> Iterator[tuple[int, Ints]]:
    """Yield each different number, with the indices at which it stands."""
    order = np.argsort(numbers, kind="stable")
    for indices in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
        if len(indices):
            yield int(numbers[indices[0]]), indices


def _whole(numbers: Floats) -> Ints:
    return np.where((numbers >= 0) & (numbers < MAX_COUNT), numbers, -1).astype(np.int64)
