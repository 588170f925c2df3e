"""Finds the runs in tables and notebooks.

Such a file is a *copy*: it only shows what a training had logged elsewhere. So it counts only where no more exact log
lies beside it. A model card's table shows less still, and gives way to a copy in the same folder.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from reportgen.config.schema import Columns
from reportgen.errors import InputError, NoTraining
from reportgen.sources.file_names import MANIFEST, absolute
from reportgen.sources.find.folders import Finder, subfolders
from reportgen.sources.formats.kinds import LOG_KINDS, head_of, kind_of_file
from reportgen.sources.formats.table.layout import Layout, exported_names, layout_of
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.public_names import public_run_name
from reportgen.sources.source import RunFiles

# A subfolder with one of these files is our own output, or installed packages.
_SIGNS_NOT_TO_SEARCH = (MANIFEST, "pyvenv.cfg")


def add_tables_and_notebooks(
    top: Path,
    runs: list[RunFiles],
    kinds: Collection[str],
) -> list[RunFiles]:
    """Add the runs of a folder's tables and notebooks to the `runs` that its other logs gave."""
    copy_kinds = {kind for kind in kinds if LOG_KINDS[kind].is_a_copy}
    if not copy_kinds:
        return runs
    taken_places = [run.place for run in runs if not _has_only_a_card(run)]
    copies = list(_search_for_copies(top, copy_kinds, taken_places, visited=set()))
    if not copies:
        return runs

    # One run stays one run, because commands such as `card` take only one.
    if len(runs) == 1:
        return [_keep_as_one_run(runs[0], copies)]

    folders_with_copies = {_folder_of(copy) for copy in copies}
    kept = []
    for run in runs:
        is_replaced = _has_only_a_card(run) and run.place in folders_with_copies
        if not is_replaced:
            kept.append(run)
    return kept + copies


def split_into_runs(files: RunFiles, columns: Columns | None) -> list[RunFiles]:
    """Return a RunFiles for each run in a table or notebook. Any other RunFiles is returned as it is.

    If the file has to be parsed for that, the result is kept in `parsed`, so that the build does not parse it again.
    """
    if not files.logs:
        return [files]
    kind, path = files.logs[0]
    if not LOG_KINDS[kind].is_a_copy:
        return [files]
    if kind == "csv" and not _may_hold_several_runs(path, columns):
        return [files]

    file_reader = HashingReader(dict(files.parsed))
    try:
        launches = LOG_KINDS[kind].read(path, file_reader, columns)
    except InputError:  # The build reports it.
        return [files]
    if len(launches) < 2:
        return [replace(files, parsed=file_reader.parsed)]

    launch_by_part = {launch.origin.part or "": launch for launch in launches}
    runs = []
    for part, launch in launch_by_part.items():
        name = public_run_name(part) or files.name
        own_part = file_reader.parsed[path]._replace(launches=[launch])
        runs.append(replace(files, name=name, part=part, parsed={path: own_part}))
    return runs


def _has_only_a_card(run: RunFiles) -> bool:
    return not run.states and all(LOG_KINDS[kind].last_resort for kind, _ in run.logs)


def _keep_as_one_run(run: RunFiles, copies: list[RunFiles]) -> RunFiles:
    """Let a single copy replace the card that it lies beside. Any other copy stays unused."""
    if _has_only_a_card(run) and len(copies) == 1:
        copy = copies[0]
        if len(split_into_runs(copy, None)) == 1 and run.place == _folder_of(copy):
            return replace(run, logs=copy.logs, parsed=copy.parsed)
    return run


def _folder_of(copy: RunFiles) -> Path:
    return absolute(copy.paths[0]).parent


def _search_for_copies(
    folder: Path,
    kinds: set[str],
    taken_places: Sequence[Path],
    visited: set[Path],
) -> Iterator[RunFiles]:
    """Yield the copies in a folder and beneath it. `taken_places` has the places of the runs with more exact logs."""
    is_subfolder = bool(visited)
    if is_subfolder and any((folder / name).exists() for name in _SIGNS_NOT_TO_SEARCH):
        return
    if folder.resolve() in visited or absolute(folder) in taken_places:
        return
    visited.add(folder.resolve())

    # The files in a folder above a run count as lying beside that run.
    has_a_run_beneath = any(place.is_relative_to(absolute(folder)) for place in taken_places)
    if not has_a_run_beneath:
        yield from _copies_in_folder(folder, kinds)
    for child in subfolders(folder):
        yield from _search_for_copies(child, kinds, taken_places, visited)


def _copies_in_folder(folder: Path, kinds: set[str]) -> list[RunFiles]:
    """Return the runs of the tables directly in a folder, or of its notebooks if it has no table."""
    files = []
    for path in sorted(folder.iterdir()):
        if not path.name.startswith(".") and kind_of_file(path) in kinds:
            files.append(path)
    if (folder / MANIFEST).exists():  # In the folder of a report, that table is our own output.
        files = [path for path in files if path.name != "history.csv"]

    if tables := [path for path in files if kind_of_file(path) == "csv"]:
        return _table_runs(folder, tables, kinds)

    runs = []
    for path in files:
        if run := _notebook_run(path):
            runs.append(run)
    return runs


def _table_runs(folder: Path, tables: list[Path], kinds: set[str]) -> list[RunFiles]:
    """Return a run for each table. TensorBoard exports a file for each series, so those are grouped by their run."""
    runs = []
    exports_by_run: dict[str, list[Path]] = {}
    for path in tables:
        layout = _read_layout(path, None)
        holds_one_series = layout and layout.value is not None and layout.name is None
        if holds_one_series:
            run_name = exported_names(path)[0]
            exports_by_run.setdefault(run_name, []).append(path)
        else:
            runs.append(Finder(kinds).file_run(path))

    for run_name, paths in exports_by_run.items():
        place = absolute(paths[0] if run_name else folder)
        name = public_run_name(run_name) or place.name
        logs = tuple(("csv", path) for path in paths)
        runs.append(RunFiles(name, place, states=(), logs=logs))
    return runs


def _notebook_run(path: Path) -> RunFiles | None:
    """Return None for a notebook that only looked like a log. A damaged one counts, so that it gets an error."""
    file_reader = HashingReader()
    try:
        LOG_KINDS["notebook"].read(path, file_reader)
    except NoTraining:
        return None
    except InputError:
        pass
    return replace(Finder(["notebook"]).file_run(path), parsed=file_reader.parsed)


def _may_hold_several_runs(table: Path, columns: Columns | None) -> bool:
    """Return whether a table has a column that names the run, or a column for each run."""
    layout = _read_layout(table, columns)
    if layout is None:
        return False
    return layout.run is not None or layout.has_a_column_for_each_run


def _read_layout(table: Path, columns: Columns | None) -> Layout | None:
    if not table.is_file():
        return None
    return layout_of(head_of(table).encode(), columns)
