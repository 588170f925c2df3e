"""Writes and deletes the files in `<output_dir>/_predictions/`, which hold the user's data.

The Trainer's pushes leave out whatever begins with an underscore, and a .gitignore keeps the folder out of Git. That
file also lists what the callback has written, so that no file of the user's is ever replaced or deleted.
"""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import quote

from reportgen.errors import ReportgenError
from reportgen.publish.atomic import write_atomically

_FOLDER = "_predictions"
_IGNORE_FILE = f"{_FOLDER}/.gitignore"
_IGNORE_ALL = "*"
_LISTED = "# Written by reportgen: "


def path_for(prefix: str) -> str:
    """Return the path of an evaluation's file in the run's folder. The name of an eval set may have a slash."""
    return f"{_FOLDER}/{quote(prefix, safe='')}.jsonl"


def write_rows(run_folder: Path, path: str, rows: Iterable[Mapping[str, object]]) -> None:
    """Write a file of JSON lines. It is ignored by Git before it exists."""
    written = own_paths(run_folder)
    if path not in written and (run_folder / path).exists():
        raise ReportgenError(f"{path} was not written by reportgen, so it was not replaced. Move or delete it.")
    encode = json.JSONEncoder(ensure_ascii=False).encode
    text = "".join(encode(row) + "\n" for row in rows)
    _list_own_paths(run_folder, written | {path})
    write_atomically(run_folder / path, text.encode(errors="replace"))


def delete_files(run_folder: Path, paths: Iterable[str]) -> None:
    """Delete those of these files that the callback has written."""
    written = own_paths(run_folder)
    unwanted = written.intersection(paths)
    for path in unwanted:
        (run_folder / path).unlink()
    if unwanted:
        _list_own_paths(run_folder, written - unwanted)


def own_paths(run_folder: Path) -> set[str]:
    """Return the paths of the files that the callback has written."""
    lines = _read_ignore_file(run_folder)
    paths = {f"{_FOLDER}/{file.name}" for file in (run_folder / _FOLDER).glob("*.jsonl")}
    return {path for path in paths if _LISTED + path in lines}


def _list_own_paths(run_folder: Path, paths: set[str]) -> None:
    lines = [line for line in _read_ignore_file(run_folder) if not line.startswith(_LISTED)]
    if _IGNORE_ALL not in lines:
        lines.insert(0, _IGNORE_ALL)
    lines += [_LISTED + path for path in sorted(paths)]
    write_atomically(run_folder / _IGNORE_FILE, "".join(line + "\n" for line in lines).encode())


def _read_ignore_file(run_folder: Path) -> list[str]:
    try:
        return (run_folder / _IGNORE_FILE).read_text(encoding="utf-8").splitlines()
    except FileNotFoundError:
        return []
