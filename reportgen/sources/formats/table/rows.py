"""Turns columns of numbers into the rows of a log: it finds their steps, and drops what is no measurement."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from reportgen.run import Flags, Floats, Ints, PositionUnit
from reportgen.sources.formats.delimited import rows_in
from reportgen.sources.formats.keys import SUMMARY_KEYS, eval_prefixes
from reportgen.sources.formats.launch import Block
from reportgen.sources.formats.table.cells import ParsedColumn
from reportgen.sources.formats.table.layout import Layout
from reportgen.sources.values import MAX_COUNT, as_finite

Named = Mapping[str, ParsedColumn]

_LAST_BYTES = 2**14
_CELLS_THAT_SHOW_A_FORMAT = 4
_FAR_OFF = 2  # Times the range of the cells above.
_OFTEN = 1 / 3  # Of the rows. A real NaN or 0 that passes is far rarer, and a gap is usually more common.
_DECIMALS = re.compile(r"-?\d+\.(\d+)")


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


def without_copies(column: ParsedColumn, positions: Ints, *, is_sorted: bool) -> ParsedColumn:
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


def torn_line(data: bytes, layout: Layout) -> int | None:
    """Return where the last line begins if it was still being written, as its last cell is a number cut short."""
    start = data.rfind(b"\n") + 1
    if not layout.start < start < len(data):
        return None
    last = next(rows_in(data[start:], layout.delimiter))
    first = data.find(b"\n", max(layout.start - 1, start - _LAST_BYTES)) + 1
    rows = rows_in(data[first:start], layout.delimiter)
    above = [cell for row in rows for cell in map(str.strip, row[len(last) - 1 : len(last)]) if as_finite(cell)]
    cell = last[-1].strip()
    if len(above) < _CELLS_THAT_SHOW_A_FORMAT or not 0 < len(cell) < min(map(len, above)):
        return None
    decimals = [found[1] if (found := _DECIMALS.fullmatch(text)) else "" for text in above]
    is_padded = len(set(map(len, decimals))) == 1 and any(digits.endswith("0") for digits in decimals)
    sizes, size = np.abs(np.array(above, dtype=float)), abs(as_finite(cell) or 0)
    is_far_off = not sizes.min() / _FAR_OFF <= size <= sizes.max() * _FAR_OFF and not cell.isalpha()
    return start if is_padded or is_far_off else None


def without_fillers(series: Named, row_count: int) -> dict[str, ParsedColumn]:
    """Return the series without the zeros and the NaN that some tools write where they have measured nothing."""
    prefixes = eval_prefixes(series.keys())
    groups: dict[str, dict[str, ParsedColumn]] = defaultdict(dict)  # The columns that are logged together.
    for name, column in series.items():
        is_of_the_summary = "train_runtime" in series and name in (*SUMMARY_KEYS, "total_flos")
        groups["summary" if is_of_the_summary else prefixes.get(name, "")][name] = column
    evaluations = [groups[prefix] for prefix in set(prefixes.values())]
    kept = dict(series) | _without_zeros({name: series[name] for name in prefixes}, row_count)
    has_empty_cells = any(len(column.rows) < row_count for column in series.values())
    if has_empty_cells or not any(_is_often(~_rows_of(group, row_count)) for group in evaluations):
        return {name: column for name, column in kept.items() if len(column.rows)}
    is_blank = ~_rows_of(series, row_count)
    for prefix, group in groups.items():
        is_logged = _rows_of(group, row_count) | (is_blank & (prefix == ""))
        for name, column in group.items():
            is_nan = np.isnan(column.values)
            is_filler = is_nan if _is_often(is_nan[is_logged]) else ~is_logged
            kept[name] = kept[name].where(~is_filler[kept[name].rows])
    return {name: column for name, column in kept.items() if len(column.rows)}


def _without_zeros(scores: Named, row_count: int) -> dict[str, ParsedColumn]:
    """Leave out the rows in which every score is 0, if a loss is among them or they alternate with others."""
    is_zero = _rows_of(scores, row_count)
    for rows, values in scores.values():
        is_zero[rows[values != 0]] = False
    has_a_loss_and_more = len(scores) > 1 and any("loss" in name.lower() for name in scores)
    if not (has_a_loss_and_more or _is_often(is_zero[np.argmin(is_zero) :])):
        return {}
    return {name: column.where(~is_zero[column.rows]) for name, column in scores.items()}


def _rows_of(columns: Named, row_count: int) -> Flags:
    """Mark the rows in which any of the columns has a number."""
    found = np.zeros(row_count, dtype=bool)
    for rows, values in columns.values():
        found[rows[~np.isnan(values)]] = True
    return found


def _is_often(is_gap: Flags) -> bool:
    """Return whether there are many gaps before the last value. Those after it may be a run that broke."""
    before_the_last = is_gap[: np.flatnonzero(~is_gap).max(initial=0)]
    return bool(len(before_the_last) and before_the_last.mean() >= _OFTEN)
