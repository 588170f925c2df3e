"""Finds the runs in tables and notebooks. Those count only where no more exact log lies beside them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from reportgen.config.schema import Columns
from reportgen.errors import InputError, NoTraining
from reportgen.sources.file_names import MANIFEST, short_name
from reportgen.sources.find.folders import Finder, absolute, subfolders
from reportgen.sources.formats.kinds import LOG_KINDS, head_of, kind_of_file
from reportgen.sources.formats.table.layout import Layout, exported_names, layout_of
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.public_names import public_run_name
from reportgen.sources.source import RunFiles
from reportgen.wording import listing

_NOT_SEARCHED = (MANIFEST, "pyvenv.cfg")  # A folder with one of these is our own output, or installed packages.


def add_tables_and_notebooks(top: Path, exact: list[RunFiles], kinds: Collection[str]) -> list[RunFiles]:
    """Add the runs of a folder's tables and notebooks to the runs that its other logs gave."""
    wanted = {name for name in kinds if LOG_KINDS[name].is_a_copy}
    cards = [run for run in exact if not run.states and all(LOG_KINDS[kind].last_resort for kind, _ in run.logs)]
    places = [run.place for run in exact if run not in cards]
    copies = list(_copies_in(top, wanted, places, set())) if wanted else []
    if not copies:
        return exact
    if len(exact) != 1:
        return [run for run in exact if run not in cards or run.place not in _folders(copies)] + copies
    # One run stays one run, because commands such as `card` take only one.
    if cards and len(copies) == 1 and len(split_into_runs(copies[0], None)) == 1 and cards[0].place in _folders(copies):
        return [replace(cards[0], logs=copies[0].logs, parsed=copies[0].parsed)]
    names = listing([short_name(path) for run in copies for _, path in run.logs])
    return [
        replace(
            exact[0], notices=(*exact[0].notices, f"These logs were not read; name one to get its report: {names}.")
        )
    ]


def split_into_runs(run: RunFiles, columns: Columns | None) -> list[RunFiles]:
    """Return a RunFiles for each run in a table or notebook. Any other RunFiles is returned as it is."""
    kind, path = run.logs[0] if run.logs else ("state", run.place)
    if not LOG_KINDS[kind].is_a_copy:
        return [run]
    if kind == "csv" and not _may_hold_several(_layout(path, columns)):
        return [run]
    file_reader = HashingReader(dict(run.parsed))
    try:
        launches = LOG_KINDS[kind].read(path, file_reader, columns)
    except InputError:  # The build reports it.
        return [run]
    if len(launches) < 2:
        return [replace(run, parsed=file_reader.parsed)]
    parts = {one.part or "": {path: file_reader.parsed[path]._replace(launches=[one])} for one in launches}
    return [replace(run, name=public_run_name(part) or run.name, part=part, parsed=parts[part]) for part in parts]


def _copies_in(folder: Path, kinds: set[str], taken: Sequence[Path], visited: set[Path]) -> Iterator[RunFiles]:
    is_foreign = bool(visited) and any((folder / name).exists() for name in _NOT_SEARCHED)
    if folder.resolve() in visited or absolute(folder) in taken or is_foreign:
        return
    visited.add(folder.resolve())
    if not any(place.is_relative_to(absolute(folder)) for place in taken):  # Else they lie beside a run.
        yield from _runs_of_folder(folder, kinds)
    for child in subfolders(folder):
        yield from _copies_in(child, kinds, taken, visited)


def _runs_of_folder(folder: Path, kinds: set[str]) -> list[RunFiles]:
    files = [path for path in sorted(folder.iterdir()) if path.name[0] != "." and kind_of_file(path) in kinds]
    if (folder / MANIFEST).exists():
        files = [path for path in files if path.name != "history.csv"]
    tables = [path for path in files if kind_of_file(path) == "csv"]
    if not tables:
        return [run for path in files for run in _notebook_runs(path)]
    runs, exports = [], dict[str, list[Path]]()
    for path in tables:
        layout = _layout(path, None)
        if layout and layout.value is not None and layout.name is None:  # TensorBoard exports a file for each series.
            exports.setdefault(exported_names(path)[0], []).append(path)
        else:
            runs.append(Finder(kinds).file_run(path))
    for name, paths in exports.items():
        place = absolute(paths[0] if name else folder)
        runs.append(
            RunFiles(public_run_name(name) or place.name, place, (), logs=tuple(("csv", path) for path in paths))
        )
    return runs


def _notebook_runs(path: Path) -> list[RunFiles]:
    """Return no run for a notebook that only looked like a log. A damaged one counts, so that it gets an error."""
    file_reader = HashingReader()
    try:
        LOG_KINDS["notebook"].read(path, file_reader)
    except NoTraining:
        return []
    except InputError:
        pass
    return [replace(Finder(["notebook"]).file_run(path), parsed=file_reader.parsed)]


def _folders(runs: list[RunFiles]) -> set[Path]:
    return {absolute(run.paths[0]).parent for run in runs}


def _layout(path: Path, columns: Columns | None) -> Layout | None:
    return layout_of(head_of(path).encode(), columns) if path.is_file() else None


def _may_hold_several(layout: Layout | None) -> bool:
    return layout is not None and (layout.run is not None or layout.has_a_column_for_each_run)
