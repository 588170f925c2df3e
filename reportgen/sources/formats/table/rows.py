"""Turns columns of numbers into the rows of a log: it finds their steps, and drops what is no measurement.

In this module, a "row" is an index into the table. A row's "position" is its step, or else its epoch or its count.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from reportgen.run import Flags, Floats, Ints, PositionUnit
from reportgen.sources.formats.delimited import rows_in
from reportgen.sources.formats.keys import SUMMARY_KEYS, eval_prefixes
from reportgen.sources.formats.launch import Block
from reportgen.sources.formats.table.cells import ParsedColumn
from reportgen.sources.formats.table.layout import Layout
from reportgen.sources.values import MAX_COUNT, as_finite

SeriesByName = Mapping[str, ParsedColumn]

# A half-written last cell is told from the cells above it, within so many bytes.
_TAIL_BYTES = 2**14
_MIN_CELLS_ABOVE = 4  # So many show a format.
_FAR_OFF_FACTOR = 2  # Times the range of the cells above.
_DECIMALS = re.compile(r"-?\d+\.(\d+)")

# A share of the rows. A real NaN or 0 that passes is far rarer, and a gap is usually more common.
_MIN_FILLER_SHARE = 1 / 3

# A "step" that is the same in so many rows and never changes is a setting, such as the total of steps.
_MIN_ROWS_OF_CONSTANT = 3


def find_half_written_line(data: bytes, layout: Layout) -> int | None:
    """Return where the last line begins if it was still being written, as its last cell is a number cut short."""
    line_start = data.rfind(b"\n") + 1
    if not layout.start < line_start < len(data):
        return None
    last_row = next(rows_in(data[line_start:], layout.delimiter))
    if not last_row:  # A stray carriage return.
        return None
    tail_start = data.find(b"\n", max(layout.start - 1, line_start - _TAIL_BYTES)) + 1

    column = len(last_row) - 1
    cells_above = []
    for row in rows_in(data[tail_start:line_start], layout.delimiter):
        if column < len(row) and as_finite(row[column].strip()):
            cells_above.append(row[column].strip())

    if _is_cut_short(last_row[column].strip(), cells_above):
        return line_start
    return None


def _is_cut_short(cell: str, cells_above: list[str]) -> bool:
    """Return whether a cell is shorter than all numbers above it, and does not fit their format or their size.

    For example, `0.4` does not fit below `0.520` and `0.487`, and `1.5` does not fit below `1.7e-05`.
    """
    if len(cells_above) < _MIN_CELLS_ABOVE:
        return False
    if not 0 < len(cell) < min(map(len, cells_above)):
        return False

    decimals = []
    for text in cells_above:
        found = _DECIMALS.fullmatch(text)
        decimals.append(found[1] if found else "")
    have_equal_length = len(set(map(len, decimals))) == 1
    is_zero_padded = have_equal_length and any(digits.endswith("0") for digits in decimals)

    sizes = np.abs(np.array(cells_above, dtype=float))
    size = abs(as_finite(cell) or 0)
    is_in_range = sizes.min() / _FAR_OFF_FACTOR <= size <= sizes.max() * _FAR_OFF_FACTOR
    is_far_off = not is_in_range and not cell.isalpha()  # A word such as `nan` is complete.
    return is_zero_padded or is_far_off


def drop_fillers(series: SeriesByName, row_count: int) -> dict[str, ParsedColumn]:
    """Return the series without the zeros and the NaN that some tools write where they have measured nothing."""
    prefixes = eval_prefixes(series.keys())
    scores = {name: series[name] for name in prefixes}
    kept = dict(series)
    kept.update(_drop_zero_fillers(scores, row_count))

    groups = _group_by_logging_call(series, prefixes)
    evaluations = [groups[prefix] for prefix in set(prefixes.values())]
    if _fills_gaps_with_nan(series, evaluations, row_count):
        is_blank_row = ~_has_number(series, row_count)
        for prefix, group in groups.items():
            is_logged = _has_number(group, row_count)
            if prefix == "":  # A row of nothing but NaN counts as a row of training.
                is_logged |= is_blank_row
            for name, column in group.items():
                is_filler = _mark_nan_fillers(column, is_logged)
                kept[name] = kept[name].where(~is_filler[kept[name].rows])

    return {name: column for name, column in kept.items() if len(column.rows)}


def _drop_zero_fillers(scores: SeriesByName, row_count: int) -> SeriesByName:
    """Leave out the rows in which every score is 0, if a loss is among them or they alternate with others."""
    is_all_zero = _has_number(scores, row_count)
    for rows, values in scores.values():
        is_all_zero[rows[values != 0]] = False

    has_loss_and_more = len(scores) > 1 and any("loss" in name.lower() for name in scores)
    if not has_loss_and_more:
        first_other_row = np.argmin(is_all_zero)
        if not _has_many_gaps(is_all_zero[first_other_row:]):
            return scores
    return {name: column.where(~is_all_zero[column.rows]) for name, column in scores.items()}


def _group_by_logging_call(series: SeriesByName, prefixes: Mapping[str, str]) -> dict[str, dict[str, ParsedColumn]]:
    """Return the series that are logged together: under an evaluation's prefix, "summary", or "" for training."""
    groups: dict[str, dict[str, ParsedColumn]] = defaultdict(dict)
    for name, column in series.items():
        if "train_runtime" in series and name in (*SUMMARY_KEYS, "total_flos"):
            groups["summary"][name] = column
        else:
            groups[prefixes.get(name, "")][name] = column
    return groups


def _fills_gaps_with_nan(series: SeriesByName, evaluations: Sequence[SeriesByName], row_count: int) -> bool:
    """Return whether a table has no empty cells, and many rows in which an evaluation is nothing but NaN."""
    has_empty_cells = any(len(column.rows) < row_count for column in series.values())
    if has_empty_cells:
        return False
    return any(_has_many_gaps(~_has_number(scores, row_count)) for scores in evaluations)


def _mark_nan_fillers(column: ParsedColumn, is_logged: Flags) -> Flags:
    """Mark the fillers of a column without empty cells. `is_logged` marks the rows in which its group was logged.

    A NaN in such a row is a real value, unless the column has many of them.
    """
    is_nan = np.isnan(column.values)
    if _has_many_gaps(is_nan[is_logged]):
        return is_nan
    return ~is_logged


def _has_number(series: SeriesByName, row_count: int) -> Flags:
    """Mark the rows in which any of the series has a value other than NaN."""
    found = np.zeros(row_count, dtype=bool)
    for rows, values in series.values():
        found[rows[~np.isnan(values)]] = True
    return found


def _has_many_gaps(is_gap: Flags) -> bool:
    """Return whether there are many gaps before the last value. Those after it may be a run that broke."""
    last_value = np.flatnonzero(~is_gap).max(initial=0)
    if last_value == 0:
        return False
    return bool(is_gap[:last_value].mean() >= _MIN_FILLER_SHARE)


def choose_positions(
    steps: Floats, epochs: Floats, series: SeriesByName, main_rows: Ints, *, is_long: bool
) -> tuple[Ints, PositionUnit]:
    """Return each row's position, or -1 if it has none, and its unit.

    The unit is the first of step, epoch and row that can place `main_rows`, the rows of the main series. `is_long`
    says that the table has a row for each value, and so may list one series after the other.
    """
    with np.errstate(invalid="ignore"):
        if _are_steps_usable(steps[main_rows], epochs[main_rows]):
            return _as_positions(steps), "step"
        if _are_epochs_usable(epochs[main_rows]) and not _has_shared_position(series, _as_positions(epochs)):
            return _as_positions(epochs), "epoch"

    order = np.arange(len(steps))
    if is_long and np.isfinite(epochs).all():
        order = np.lexsort((np.nan_to_num(steps), epochs))
    return _count_rows(series, main_rows, order), "row"


def _are_steps_usable(steps: Floats, epochs: Floats) -> bool:
    """Return whether the steps are whole numbers from 0 up that change, and do not start again with a new epoch."""
    known = steps[~np.isnan(steps)]
    if not len(known) or (known < 0).any() or (known % 1 > 0).any():
        return False
    is_constant = len(known) >= _MIN_ROWS_OF_CONSTANT and (known == known[0]).all()
    restarts_with_epoch = (np.diff(steps) <= 0) & (np.diff(epochs) > 0)
    return not is_constant and not restarts_with_epoch.any()


def _are_epochs_usable(epochs: Floats) -> bool:
    """Return whether the epochs are whole numbers, and change in at least every second row."""
    known = epochs[epochs >= 0]
    if not len(known) or not (known % 1 == 0).all():
        return False
    change_count = np.count_nonzero(np.diff(known))
    return bool(2 * change_count >= len(known) - 1)


def _has_shared_position(series: SeriesByName, positions: Ints) -> bool:
    """Return whether a series has two different values in a row at one position, of which one would be lost."""
    for rows, values in series.values():
        is_shared = (np.diff(positions[rows]) == 0) & (positions[rows[1:]] >= 0)
        if (is_shared & (values[1:] != values[:-1])).any():
            return True
    return False


def _count_rows(series: SeriesByName, main_rows: Ints, order: Ints) -> Ints:
    """Return a count for each row, taking the rows in this order.

    A row without the main series shares the count of the row before it, unless a series would lose a value that way.
    """
    is_main = np.isin(order, main_rows)
    counts = np.zeros(len(order), dtype=np.int64)
    counts[order] = np.cumsum(is_main)
    if any(len(np.unique(counts[rows])) < len(rows) for rows, _ in series.values()):
        counts[order] = np.arange(1, len(order) + 1)
    return counts


def _as_positions(numbers: Floats) -> Ints:
    return np.where((numbers >= 0) & (numbers < MAX_COUNT), numbers, -1).astype(np.int64)


def is_sorted_otherwise(positions: Ints) -> bool:
    """Return whether a table was sorted, as by its loss or with the newest row first."""
    changes = np.diff(positions[positions >= 0])
    backward_count = (changes < 0).sum()
    forward_count = (changes > 0).sum()
    return bool(backward_count > forward_count / 2)


def drop_copies(column: ParsedColumn, positions: Ints, *, is_sorted: bool) -> ParsedColumn:
    """Return a column without each value that only repeats the one before it, at the same position."""
    has_same_position = np.diff(positions[column.rows]) == 0
    is_copy = has_same_position & (column.values[1:] == column.values[:-1])
    if not is_sorted:  # A resume may log the same value again, and its row is the one that counts.
        is_copy &= np.diff(column.rows) == 1
    if not is_copy.any():
        return column
    return column.where(np.append(True, ~is_copy))


def make_blocks(series: SeriesByName, epochs: Floats, positions: Ints, *, sort: bool) -> list[Block]:
    """Return the rows as blocks, sorted by position on request.

    As in a state, an evaluation is a row of its own. So row r of the table has two slots: 2r for its values of
    training, and 2r + 1 for its evaluation. Each slot that holds a value becomes a row of the log.
    """
    prefixes = eval_prefixes(series.keys())
    slots_by_name = {}
    for name, column in series.items():
        offset = 1 if name in prefixes else 0
        slots_by_name[name] = 2 * column.rows + offset

    signatures, used_slots = _sign_slots(slots_by_name, epochs)
    if sort:
        sort_keys = 2 * positions[used_slots // 2] + used_slots % 2
        used_slots = used_slots[np.argsort(sort_keys, kind="stable")]
    place_in_log = np.zeros(len(signatures), dtype=np.int64)
    place_in_log[used_slots] = np.arange(len(used_slots))

    # Slots with the same signature form one block.
    block_slots: dict[int, Ints] = {}
    block_columns: dict[int, dict[str, Floats]] = defaultdict(dict)
    for name, slots in slots_by_name.items():
        for signature, indices in group_indices(signatures[slots]):
            block_slots.setdefault(signature, slots[indices])
            block_columns[signature][name] = series[name].values[indices]

    blocks = []
    for signature, slots in block_slots.items():
        rows = slots // 2
        columns = block_columns[signature]
        if np.isfinite(epochs[rows[0]]):
            columns["epoch"] = epochs[rows]
        blocks.append(Block(tuple(columns), place_in_log[slots], positions[rows], columns, {}))
    return blocks


def _sign_slots(slots_by_name: Mapping[str, Ints], epochs: Floats) -> tuple[np.ndarray, Ints]:
    """Return a signature of the keys in each slot, and the slots that hold any value.

    Each series has a random number, and so has the epoch. A slot's signature is the sum of the numbers of its keys.
    So slots with the same keys get the same signature, and other slots almost surely get another.
    """
    generator = np.random.default_rng(0)
    *series_numbers, epoch_number = generator.integers(1, 2**63, len(slots_by_name) + 1, dtype=np.uint64)

    signatures = np.zeros(2 * len(epochs), dtype=np.uint64)
    for number, slots in zip(series_numbers, slots_by_name.values(), strict=True):
        signatures[slots] += number
    used_slots = np.flatnonzero(signatures)
    has_epoch = np.isfinite(epochs[used_slots // 2])
    signatures[used_slots[has_epoch]] += epoch_number
    return signatures, used_slots


def group_indices(numbers: np.ndarray) -> Iterator[tuple[int, Ints]]:
    """Yield each different number, lowest first, with the indices at which it stands."""
    order = np.argsort(numbers, kind="stable")
    group_starts = np.flatnonzero(np.diff(numbers[order])) + 1
    for indices in np.split(order, group_starts):
        if len(indices):
            yield int(numbers[indices[0]]), indices
