"""Reads a table of numbers into the rows of each run in it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from reportgen.config.schema import Columns
from reportgen.errors import InputError
from reportgen.run import Ints
from reportgen.sources.file_names import MAX_STATE_BYTES, short_name
from reportgen.sources.formats.keys import eval_prefixes
from reportgen.sources.formats.launch import Launch, refuse_too_many_rows
from reportgen.sources.formats.table.cells import Cells, ParsedColumn, read_cells
from reportgen.sources.formats.table.layout import Layout, exported_names, layout_of
from reportgen.sources.formats.table.rows import (
    Named,
    blocks_from,
    by_value,
    is_sorted_otherwise,
    positions_of,
    torn_line,
    without_copies,
    without_fillers,
)
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.public_names import public_key
from reportgen.sources.values import check_series_count
from reportgen.wording import count, listing, shortened

MAX_RUNS = 1000
_HOW_TO_NAME = "say which is which with columns.step or columns.epoch in the config"
_NOTHING = ParsedColumn(np.zeros(0, dtype=np.int64), np.zeros(0))


def read_table(path: Path, file_reader: HashingReader, columns: Columns | None) -> list[Launch]:
    """Return a Launch for each run in a CSV or TSV file. Raise an InputError if it is no log."""
    refuse_too_many_rows(path, b"\n")
    data = b"".join(file_reader.stream_text(path, MAX_STATE_BYTES))
    layout = layout_of(data, columns)
    if layout is None:
        raise InputError(path, "has no header with two columns or more", "a log needs a step or an epoch, and a series")
    check_series_count(len(layout.titles))
    titles = f"its columns are {listing([shortened(title, 40) for title in layout.titles if title], most=12)}"
    if not layout.is_placed:
        raise InputError(path, "has no step or epoch column", _HOW_TO_NAME, quoted=titles)
    torn = torn_line(data, layout)
    cells = read_cells(data[:torn], layout)
    runs, in_percent = _series_by_run(cells, layout, (columns and columns.value) or exported_names(path)[1])
    if not runs:
        raise InputError(path, "has no series of numbers", _HOW_TO_NAME, quoted=titles)
    if len(runs) > MAX_RUNS:
        raise InputError(path, f"holds more than {MAX_RUNS:,} runs, which is the limit")
    notices = tuple(_notices_on_the_file(path, cells, layout, is_torn=torn is not None))
    launches = {run: _launch(path, series, cells, layout) for run, series in runs.items()}
    return [
        replace(one, part=run, in_percent=in_percent[run], notices=(*one.notices, *notices))
        for run, one in launches.items()
    ]


def _series_by_run(
    cells: Cells, layout: Layout, lone_name: str
) -> tuple[dict[str, dict[str, ParsedColumn]], dict[str, set[str]]]:
    """Return each run's series, and the names of those with percent signs, whichever layout the table has."""
    in_percent = defaultdict(set)
    runs: dict[str, dict[str, ParsedColumn]] = defaultdict(dict)
    uses: Counter[str] = Counter()
    for index in layout.series:
        run, name = "", layout.titles[index]
        uses[name] += 1
        if uses[name] > 1:
            name = f"{name} ({uses[name]})"
        if layout.has_a_column_for_each_run:
            run, _, name = name.removeprefix("Group: ").rpartition(" - ")
        elif layout.value is not None:
            name = lone_name
        for own_run, of_the_run in _split(cells.columns.get(index, _NOTHING), layout.run, cells, run):
            for own_name, column in _split(of_the_run, layout.name, cells, name):
                runs[own_run][own_name] = column
                if index in cells.with_percent and np.isin(column.rows, cells.with_percent[index]).any():
                    in_percent[own_run].add(own_name)
    return runs, in_percent


def _split(column: ParsedColumn, by: int | None, cells: Cells, otherwise: str) -> Iterator[tuple[str, ParsedColumn]]:
    """Yield the part of a column for each name in another column, or all of it if there is no such column."""
    if not len(column.rows):
        return
    if by is None or by not in cells.columns:
        yield otherwise, column
        return
    check_series_count(len(cells.names[by]))
    numbers = cells.columns[by].at(column.rows)
    for number, indices in by_value(numbers):
        yield cells.names[by][number] or otherwise, column.where(indices)


def _launch(path: Path, series: Named, cells: Cells, layout: Layout) -> Launch:
    rows = np.arange(cells.row_count)  # The last row may hold no series, and still tell how far the run got.
    if layout.run is not None or layout.has_a_column_for_each_run:
        rows = np.unique(np.concatenate([column.rows for column in series.values()]))
        series = {name: ParsedColumn(np.searchsorted(rows, one.rows), one.values) for name, one in series.items()}
    steps, epochs = (
        cells.columns.get(-1 if index is None else index, _NOTHING).at(rows) for index in (layout.step, layout.epoch)
    )
    cell_count = sum(len(column.rows) for column in series.values())
    series = without_fillers(series, len(rows)) or series
    fillers = cell_count - sum(len(column.rows) for column in series.values())
    evaluated = eval_prefixes(series.keys())
    training = [column.rows for name, column in series.items() if name not in evaluated and "loss" in name.lower()]
    pace = max(training or [column.rows for column in series.values()], key=len)
    positions, unit = positions_of(steps, epochs, pace)
    if unit == "epoch":
        epochs = np.full(len(rows), np.nan)
    notices = tuple(_notices(path, series, layout, positions, unit))
    if fillers:
        notices += (f"Left out {count(fillers, 'cell')} of {short_name(path)} in which 0 or NaN means not measured.",)
    # A long table may be sorted by its names, so the order of its rows shows nothing.
    is_sorted = layout.name is not None or is_sorted_otherwise(positions[pace])
    logged = series
    series = {name: without_copies(column, positions, is_sorted=is_sorted) for name, column in logged.items()}
    if copies := max(len(logged[name].rows) - len(column.rows) for name, column in series.items()):
        notices += (f"Left out {count(copies, 'row')} of {short_name(path)} that only repeated the one before.",)
    placed = {name: one.where(positions[one.rows] >= 0) for name, one in series.items()}
    furthest = max(positions[one.rows].max() for one in series.values())
    blocks = blocks_from(placed, epochs, positions, sort=is_sorted)
    return Launch(
        {"global_step": int(positions[-1]) if positions[-1] > furthest else None},
        blocks,
        sum(len(block.positions) for block in blocks),
        notices=notices,
        may_restart=True,
        is_the_trainers=False,
        unit=unit,
        only_scores="eval" in path.stem.lower() and not training and layout.value is None,
    )


def _notices(path: Path, series: Named, layout: Layout, positions: Ints, unit: str) -> Iterator[str]:
    if unit == "row":
        yield f"{short_name(path)} has no step or epoch that differs in every row, so its rows are counted."
    elif layout.has_a_column_for_each_run and layout.step is not None and layout.titles[layout.step] == "Step":
        yield "The steps are W&B's own count of logging calls. To get the Trainer's, chart by train/global_step."
    unplaced = np.concatenate([one.rows[positions[one.rows] < 0] for one in series.values()])
    if rows := len(np.unique(unplaced)):
        yield f"Left out {count(rows, 'row')} of {short_name(path)} with no {unit}."


def _notices_on_the_file(path: Path, cells: Cells, layout: Layout, *, is_torn: bool) -> Iterator[str]:
    if is_torn:
        yield f"Left out the last line of {short_name(path)}, which has no line break and seems to be half written."
    if repeated := [
        title for title, uses in Counter(layout.titles[index] for index in layout.series).items() if uses > 1
    ]:
        titles = listing([shortened(public_key(title), 60) for title in repeated])
        yield f"Several columns are called {titles}. The first keeps that name, and the others get a number."
    if cells.too_long:
        yield f"Left out {count(cells.too_long, 'row')} of {short_name(path)} with more cells than the header."
    if names := [
        shortened(public_key(layout.titles[index].rpartition(" - ")[2]), 60)
        for index in layout.series
        if index in cells.with_text
    ]:
        yield f"Text and lists are left out: {listing(names)}."
