"""Reads a file of predictions into columns. No message here may quote the file, which is private.

These layouts are understood:

    {"references": [0, 1], "predictions": [0, 0]}    JSON with a list for each column
    [{"label": 0, "prediction": 0}, ...]             JSON records: in a list, under a key, or one to a line
    {"label": {"0": 1}, "prediction": {"0": 0}}      pandas' `to_json()`, also with its other orients that have titles
    {"clip-1": "lights on", ...}                     JSON with a prediction or a record for each id
    ["lights on", ...]                               JSON with predictions only
    reference,prediction                             a table with a header, separated by commas, semicolons or tabs
    lights on                                        a .txt file with one prediction to a line
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from reportgen.config.schema import Predictions
from reportgen.errors import InputError
from reportgen.sources.formats.delimited import TableHeader, find_row_of_totals, possible_headers, rows_in
from reportgen.sources.setup.prediction_titles import find_prediction_titles

_JSON_START = re.compile(rb'\s*(?:\[\s*)?\{\s*"')
_MARKDOWN_FENCE = "```"  # It ends a table that was copied from Markdown.

_MAX_VALUES = 5_000_000  # Each takes up to 100 bytes in memory.
_MAX_COLUMNS = 100  # Further columns are ignored.

ColumnsByTitle = Mapping[str, Sequence[Any]]


def parse_table(data: bytes, path: Path, settings: Predictions) -> tuple[ColumnsByTitle, list[str]]:
    """Return the columns of a file in UTF-8, and notices. A file without titles has only `prediction`."""
    suffix = path.suffix.lower()
    is_json = suffix in (".json", ".jsonl") or _JSON_START.match(data) is not None

    # The separators give an estimate of the number of values, before any of them takes up memory.
    separators = b",[{" if is_json else b",;\t\n\r"
    if sum(map(data.count, separators)) > _MAX_VALUES:
        raise _too_many_values(path)

    if is_json:
        return _columns_of_json(_parse_json(data, path), settings), []
    # The classification examples of transformers write a table with the header `index<tab>prediction` as .txt.
    if suffix == ".txt" and not data.startswith(b"index\t"):
        return {"prediction": [line.decode() for line in data.splitlines()]}, []
    return _parse_csv(data, path, settings)


def _too_many_values(path: Path) -> InputError:
    return InputError(path, f"exceeds the limit of {_MAX_VALUES:,} values")


def _parse_json(data: bytes, path: Path) -> object:
    """Return the value of JSON, or a list for JSON lines. The parser's errors give a place and quote nothing."""
    try:
        return from_json(data)
    except ValueError as error:
        document_error = str(error)

    values = []
    for number, line in enumerate(data.splitlines(), 1):
        if not line.strip():
            continue
        try:
            values.append(from_json(line))
        except ValueError:
            if values:
                raise InputError(path, f"is not valid JSON in line {number:,}") from None
            raise InputError(path, f"is not valid JSON ({document_error})") from None
    return values


def _columns_of_json(parsed: object, settings: Predictions) -> ColumnsByTitle:
    if isinstance(parsed, dict):
        return _columns_of_object(parsed, settings)
    if isinstance(parsed, list):
        return _columns_of_examples(parsed)
    return {"prediction": []}


def _columns_of_object(parsed: dict[str, Any], settings: Predictions) -> ColumnsByTitle:
    """Return the columns of a file that is a single JSON object."""
    if records := _records_of_data_frame(parsed, settings):
        return _columns_of_examples(records)

    lists = {key: value for key, value in parsed.items() if isinstance(value, list)}
    for items in lists.values():
        if items and isinstance(items[0], dict):  # Records under a key, as in {"results": [{...}, {...}]}.
            return _columns_of_examples(items)
    if lists:
        return lists
    if find_prediction_titles(parsed.keys(), settings):  # The object is the only record.
        return _columns_of_examples([parsed])
    return _columns_of_examples(list(parsed.values()))  # The keys are the ids of the examples.


def _records_of_data_frame(parsed: dict[str, Any], settings: Predictions) -> list[dict[str, Any]]:
    """Return the records in what pandas writes with the orient `split` or `columns`, or none for another object."""
    titles, rows = parsed.get("columns"), parsed.get("data")
    if isinstance(titles, list) and isinstance(rows, list) and all(isinstance(row, list) for row in rows):
        return [dict(zip(map(str, titles), row, strict=False)) for row in rows]

    columns = {title: cells for title, cells in parsed.items() if isinstance(cells, dict)}
    if not find_prediction_titles(columns, settings):
        return []
    records_by_id: dict[str, dict[str, Any]] = defaultdict(dict)
    for title, cells in columns.items():
        for example_id, value in cells.items():
            records_by_id[example_id][title] = value
    return list(records_by_id.values())


def _columns_of_examples(examples: list[Any]) -> ColumnsByTitle:
    """Return a column for each key of the records. Examples that are not all records are the predictions."""
    if not examples or not all(isinstance(example, dict) for example in examples):
        return {"prediction": examples}
    max_columns = min(_MAX_COLUMNS, _MAX_VALUES // len(examples))
    columns = {}
    keys = dict.fromkeys(chain.from_iterable(examples))
    for key in list(keys)[:max_columns]:
        columns[key] = [record.get(key) for record in examples]
    return columns


def _parse_csv(data: bytes, path: Path, settings: Predictions) -> tuple[ColumnsByTitle, list[str]]:
    """Return the columns below the header, or no columns if no line names a column of predictions, and notices."""
    header = _find_header(data, settings)
    if header is None:
        return {}, []
    notices = []
    totals_start = find_row_of_totals(data, header.end, header.delimiter)
    if totals_start is not None:
        notices.append(f"Left out the last line of {path.name}, which has totals or averages.")

    titles = header.titles[:_MAX_COLUMNS]
    columns: list[list[str]] = [[] for _ in titles]
    row_number = 0
    for row in rows_in(data[header.end : totals_start], header.delimiter, len(header.titles)):
        if not any(row) or row == [_MARKDOWN_FENCE]:
            continue
        row_number += 1
        if any(row[len(header.titles) :]):
            advice = "put quotation marks around each text"
            raise InputError(path, f"has more cells in row {row_number:,} than in its header", advice)
        if row_number * len(titles) > _MAX_VALUES:
            raise _too_many_values(path)
        for index, column in enumerate(columns):
            column.append(row[index] if index < len(row) else "")

    table = {}
    for index, title in enumerate(titles):
        # A repeated title gets a trailing space. Both columns are then kept, and `_read_alternatives` compares them.
        earlier_uses = titles[:index].count(title)
        table[title + " " * earlier_uses] = columns[index]
    return table, notices


def _find_header(data: bytes, settings: Predictions) -> TableHeader | None:
    for header in possible_headers(data):
        if find_prediction_titles(header.titles, settings):
            return header
    return None
