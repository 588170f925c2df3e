"""Reads a table of numbers into the rows of each run in it.

`layout.py` decides what each column is, `numbers.py` what the decimal mark is, `cells.py` converts the text to numbers,
and `rows.py` turns the numbers into the rows of a log. This module takes those steps in order, and says what they left
out.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from reportgen.config.schema import Columns
from reportgen.errors import InputError
from reportgen.notices import for_author, with_hint
from reportgen.run import Floats, Ints, PositionUnit
from reportgen.sources.file_names import MAX_STATE_BYTES, name_within_run
from reportgen.sources.formats.delimited import find_row_of_totals
from reportgen.sources.formats.keys import eval_prefixes
from reportgen.sources.formats.launch import Ending, Launch, Origin, refuse_too_many_rows
from reportgen.sources.formats.table.cells import Cells, ParsedColumn, read_cells
from reportgen.sources.formats.table.layout import Layout, exported_names, layout_of
from reportgen.sources.formats.table.numbers import decimal_mark_of
from reportgen.sources.formats.table.rows import (
    SeriesByName,
    choose_positions,
    drop_copies,
    drop_fillers,
    find_half_written_line,
    group_indices,
    is_sorted_otherwise,
    make_blocks,
)
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.public_names import key_in_a_notice
from reportgen.sources.text import decode_table
from reportgen.sources.values import check_series_count
from reportgen.wording import count, listing, shortened

_MAX_RUNS = 1000
_HOW_TO_NAME = "set columns.step or columns.epoch in the config"
_EMPTY_COLUMN = ParsedColumn(np.zeros(0, dtype=np.int64), np.zeros(0))


def read_table(path: Path, file_reader: HashingReader, columns: Columns | None) -> list[Launch]:
    """Return a Launch for each run in a CSV or TSV file. Raise an InputError if it is no log."""
    refuse_too_many_rows(path, b"\n")
    data = decode_table(b"".join(file_reader.stream(path, MAX_STATE_BYTES)), path).utf_8
    layout = layout_of(data, columns)
    if layout is None:
        raise InputError(
            path, "has no header with at least two columns", "expected a step or epoch column and a metric"
        )
    check_series_count(len(layout.titles))
    if not layout.has_step_or_epoch:
        raise InputError(path, "has no step or epoch column", _HOW_TO_NAME, quoted=_describe_titles(layout))

    data, ending_notices = _drop_false_last_row(path, data, layout)
    cells = read_cells(data, layout, decimal_mark_of(path, data, layout))

    if columns and columns.value:
        value_name = columns.value
    else:
        _, value_name = exported_names(path)
    series_by_run, percent_names_by_run = _collect_series(cells, layout, value_name)
    if not series_by_run:
        raise InputError(path, "has no column of metric values", _HOW_TO_NAME, quoted=_describe_titles(layout))
    if len(series_by_run) > _MAX_RUNS:
        raise InputError(path, f"exceeds the limit of {_MAX_RUNS:,} runs")

    file_notices = ending_notices + _file_notices(path, cells, layout)
    launches = []
    for run, series in series_by_run.items():
        launch = _make_launch(path, series, cells, layout)
        notices = (*launch.notices, *file_notices)
        origin = replace(launch.origin, part=run, in_percent=percent_names_by_run[run])
        launches.append(replace(launch, origin=origin, notices=notices))
    return launches


def _drop_false_last_row(path: Path, data: bytes, layout: Layout) -> tuple[bytes, list[str]]:
    """Return the table without a last line that is no row of the log, and the notice for that."""
    left_out = f"Left out the last line of {name_within_run(path)}"
    if line_start := find_row_of_totals(data, layout.start, layout.delimiter):
        return data[:line_start], [f"{left_out}, which has totals or averages."]
    if line_start := find_half_written_line(data, layout):
        return data[:line_start], [f"{left_out}, which has no line break and may be incomplete."]
    return data, []


def _describe_titles(layout: Layout) -> str:
    titles = [shortened(title, 40) for title in layout.titles if title]
    return f"its columns are {listing(titles, most=12)}"


def _collect_series(
    cells: Cells, layout: Layout, value_name: str
) -> tuple[dict[str, dict[str, ParsedColumn]], dict[str, set[str]]]:
    """Return each run's series, and the names of those with percent signs, whichever layout the table has.

    `value_name` names the numbers in a `value` column, unless another column does. A run without a name is "".
    """
    series_by_run: dict[str, dict[str, ParsedColumn]] = defaultdict(dict)
    percent_names_by_run = defaultdict(set)
    for index, title in _unique_titles(layout).items():
        default_run = ""
        default_name = title
        if layout.has_a_column_for_each_run:
            default_run, _, default_name = title.removeprefix("Group: ").rpartition(" - ")
        elif layout.value is not None:
            default_name = value_name

        whole_column = cells.columns.get(index, _EMPTY_COLUMN)
        percent_rows = cells.percent_rows.get(index)
        for run, run_column in _split_by_names(whole_column, layout.run, cells, default_run):
            for name, column in _split_by_names(run_column, layout.name, cells, default_name):
                series_by_run[run][name] = column
                if percent_rows and np.isin(column.rows, percent_rows).any():
                    percent_names_by_run[run].add(name)
    return series_by_run, percent_names_by_run


def _unique_titles(layout: Layout) -> dict[int, str]:
    """Return the title of each column of a series, by its index. A second `loss` becomes `loss (2)`."""
    titles = {}
    uses: Counter[str] = Counter()
    for index in layout.series:
        title = layout.titles[index]
        uses[title] += 1
        if uses[title] > 1:
            title = f"{title} ({uses[title]})"
        titles[index] = title
    return titles


def _split_by_names(
    column: ParsedColumn, names_index: int | None, cells: Cells, default_name: str
) -> Iterator[tuple[str, ParsedColumn]]:
    """Yield the part of a column for each name in another column, or all of it if there is no such column."""
    if not len(column.rows):
        return
    if names_index is None or names_index not in cells.columns:
        yield default_name, column
        return

    names = cells.names[names_index]
    check_series_count(len(names))
    name_numbers = cells.columns[names_index].at(column.rows)
    for number, indices in group_indices(name_numbers):
        yield names[number] or default_name, column.where(indices)


def _make_launch(path: Path, series: SeriesByName, cells: Cells, layout: Layout) -> Launch:
    """Return the series of one run as a launch."""
    if layout.run is not None or layout.has_a_column_for_each_run:
        rows, series = _select_rows_of_run(series)
    else:
        # The last row may hold no series, and still tell how far the run got.
        rows = np.arange(cells.row_count)
    steps = _values_at(rows, layout.step, cells)
    epochs = _values_at(rows, layout.epoch, cells)

    value_count = _count_values(series)
    series = drop_fillers(series, len(rows)) or series
    filler_count = value_count - _count_values(series)

    # The main series is the longest training loss, or else the longest of all.
    training_losses = _training_losses(series)
    candidates = training_losses or list(series.values())
    main_rows = max((column.rows for column in candidates), key=len)
    positions, unit = choose_positions(steps, epochs, series, main_rows, is_long=layout.name is not None)
    notices = _position_notices(path, series, layout, positions, unit)
    if unit == "epoch":  # The epochs are the positions then, and no series.
        epochs = np.full(len(rows), np.nan)
    elif unit == "step":
        unit = _unit_of_step_column(layout, series)

    if filler_count:
        notices.append(
            f"Left out {count(filler_count, 'cell')} of {name_within_run(path)} in which 0 or NaN means not measured."
        )

    # A long table may be sorted by its names, so the order of its rows shows nothing.
    is_sorted = layout.name is not None or is_sorted_otherwise(positions[main_rows])
    series, copy_count = _drop_repeated_rows(series, positions, is_sorted=is_sorted)
    if copy_count:
        notices.append(
            f"Left out {count(copy_count, 'row')} of {name_within_run(path)} that repeated the previous row."
        )

    last_measured = max(positions[column.rows].max() for column in series.values())
    global_step = int(positions[-1]) if positions[-1] > last_measured else None

    placed_series = {}
    for name, column in series.items():
        placed_series[name] = column.where(positions[column.rows] >= 0)
    blocks = make_blocks(placed_series, epochs, positions, sort=is_sorted)
    only_scores = "eval" in path.stem.lower() and not training_losses and layout.value is None
    return Launch(
        blocks,
        sum(len(block.positions) for block in blocks),
        ending=Ending(step=global_step),
        origin=Origin(unit=unit, can_be_lined_up=unit != "row", is_trainer_log=False, only_scores=only_scores),
        notices=tuple(notices),
    )


def _unit_of_step_column(layout: Layout, series: SeriesByName) -> PositionUnit:
    """Return what the column that orders the rows counts."""
    if layout.has_counter:
        return "row"
    # TensorBoard calls every axis Step, but Keras logs its `epoch_` tags by epoch.
    is_keras_export = layout.value is not None and layout.name is None
    if is_keras_export and all(name.removeprefix("validation/").startswith("epoch_") for name in series):
        return "epoch"
    return "step"


def _select_rows_of_run(series: SeriesByName) -> tuple[Ints, SeriesByName]:
    """Return the rows of the table in which a run has a value, and its series with their rows counted among those."""
    rows = np.unique(np.concatenate([column.rows for column in series.values()]))
    renumbered = {}
    for name, column in series.items():
        renumbered[name] = ParsedColumn(np.searchsorted(rows, column.rows), column.values)
    return rows, renumbered


def _values_at(rows: Ints, index: int | None, cells: Cells) -> Floats:
    """Return what a column has in these rows, with NaN where it is empty or does not exist."""
    if index is None or index not in cells.columns:
        return np.full(len(rows), np.nan)
    return cells.columns[index].at(rows)


def _count_values(series: SeriesByName) -> int:
    return sum(len(column.rows) for column in series.values())


def _training_losses(series: SeriesByName) -> list[ParsedColumn]:
    prefixes = eval_prefixes(series.keys())
    losses = []
    for name, column in series.items():
        if name not in prefixes and "loss" in name.lower():
            losses.append(column)
    return losses


def _drop_repeated_rows(series: SeriesByName, positions: Ints, *, is_sorted: bool) -> tuple[SeriesByName, int]:
    """Return the series without their copies, and the most values that any one series has lost."""
    kept = {}
    copy_count = 0
    for name, column in series.items():
        kept[name] = drop_copies(column, positions, is_sorted=is_sorted)
        copy_count = max(copy_count, len(column.rows) - len(kept[name].rows))
    return kept, copy_count


def _position_notices(path: Path, series: SeriesByName, layout: Layout, positions: Ints, unit: str) -> list[str]:
    """Say if the positions are not real steps, and how many rows have none."""
    notices = []
    if unit == "row":
        notices.append(f"{name_within_run(path)} has no unique step or epoch for each row, so the report counts rows.")
    elif layout.has_counter and layout.has_a_column_for_each_run:
        notices.append(
            with_hint(
                "W&B's Step counts logging calls, not training steps, so the report counts rows.",
                "For training steps, export a chart whose x-axis is train/global_step.",
            )
        )
    elif layout.has_counter and layout.step is not None:
        notices.append(
            with_hint(
                f"{name_within_run(path)} has no step column, so rows are numbered by {layout.titles[layout.step]}.",
                "If that column is the step, set columns.step in the config.",
            )
        )

    unplaced_rows = [column.rows[positions[column.rows] < 0] for column in series.values()]
    unplaced_count = len(np.unique(np.concatenate(unplaced_rows)))
    if unplaced_count:
        notices.append(f"Left out {count(unplaced_count, 'row')} of {name_within_run(path)} with no {unit}.")
    return notices


def _file_notices(path: Path, cells: Cells, layout: Layout) -> list[str]:
    """Return the notices that apply to every run in the file."""
    notices = []
    title_uses = Counter(layout.titles[index] for index in layout.series)
    repeated_titles = [key_in_a_notice(title) for title, uses in title_uses.items() if uses > 1]
    if repeated_titles:
        notices.append(f"Several columns are called {listing(repeated_titles)}. The report numbers all but the first.")

    if cells.overlong_row_count:
        rows = count(cells.overlong_row_count, "row")
        notices.append(f"Left out {rows} of {name_within_run(path)} with more cells than the header.")

    text_titles = []
    for index in layout.series:
        if index in cells.text_columns:
            _run, _, key = layout.titles[index].rpartition(" - ")
            text_titles.append(key_in_a_notice(key))
    if text_titles:
        notices.append(for_author(f"Left out columns whose values are not numbers: {listing(text_titles)}."))
    return notices
