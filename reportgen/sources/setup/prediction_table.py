"""Reads a file of predictions into columns. No message here may quote the file, which is private."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from reportgen.errors import InputError
from reportgen.sources.formats.delimited import possible_headers, rows_in

Table = Mapping[str, Sequence[Any]]

_MOST_VALUES = 5_000_000  # Each takes up to 100 bytes in memory.
_MOST_COLUMNS = 100
_FENCE = "```"  # It ends a table that was copied from Markdown.


def table_in(data: bytes, path: Path, is_a_header: Callable[[Sequence[str]], bool]) -> Table:
    """Return the columns of a JSON, CSV or text file in UTF-8. A file without titles has only `prediction`."""
    is_json = path.suffix.lower() in (".json", ".jsonl") or data.startswith(b'{"')
    if sum(map(data.count, b",[{" if is_json else b",;\t\n\r")) > _MOST_VALUES:
        raise InputError(path, f"has more than {_MOST_VALUES:,} values, which is the limit")
    if is_json:
        try:
            return _from_json(data, is_a_header)
        except ValueError:
            raise InputError(path, "is not valid JSON") from None
    if path.suffix.lower() == ".txt" and not data.startswith(b"index\t"):
        return {"prediction": [line.decode() for line in data.splitlines()]}
    return _from_csv(data, path, is_a_header)


def _from_json(data: bytes, is_a_header: Callable[[Sequence[str]], bool]) -> Table:
    try:
        saved = from_json(data)
    except ValueError:
        saved = [from_json(line) for line in data.splitlines() if line.strip()]
    if isinstance(saved, dict):
        lists = {key: value for key, value in saved.items() if isinstance(value, list)}
        records = next((value for value in lists.values() if value and isinstance(value[0], dict)), None)
        if lists and not records:
            return lists
        saved = records or ([saved] if is_a_header(list(saved)) else list(saved.values()))  # Else they are by id.
    if not isinstance(saved, list) or not saved:
        return {"prediction": []}
    if not all(isinstance(record, dict) for record in saved):
        return {"prediction": saved}
    keys = list(saved[0])[: min(_MOST_COLUMNS, _MOST_VALUES // len(saved))]
    return {key: [record.get(key) for record in saved] for key in keys}


def _from_csv(data: bytes, path: Path, is_a_header: Callable[[Sequence[str]], bool]) -> Table:
    header = next((one for one in possible_headers(data) if is_a_header(one.titles)), None)
    if header is None:
        return {}
    titles = header.titles[:_MOST_COLUMNS]
    columns: list[list[str]] = [[] for _ in titles]
    rows = (row for row in rows_in(data[header.end :], header.delimiter) if any(row) and row != [_FENCE])
    for number, row in enumerate(rows, 1):
        if any(row[len(header.titles) :]):
            advice = "put quotation marks around each text"
            raise InputError(path, f"has more cells in row {number:,} than in its header", advice)
        if number * len(titles) > _MOST_VALUES:
            raise InputError(path, f"has more than {_MOST_VALUES:,} values, which is the limit")
        for index, column in enumerate(columns):
            column.append(row[index] if index < len(row) else "")
    # Of two columns with one title, the second gets a space, so that the doubt between them is noticed.
    return {title + " " * titles[:index].count(title): columns[index] for index, title in enumerate(titles)}
