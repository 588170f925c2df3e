"""Reads the rows of a list, a torch dataset or a `datasets.Dataset` into one form, and leaves no trace of that."""

import random
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

Value = str | bytes | NDArray[Any]
"""An array is flat, and holds int64 or float32."""
Row = dict[str, Value]
"""The columns of a nested value have names such as `translation.en`."""

_SAMPLED_ROWS = 16
_MAX_TOKENS = 2**14  # A longer array of whole numbers is taken for pixels, or for the mask of a recording.

# A dataset past one of these limits is known by its sample alone.
_MAX_ROWS = 50_000
_MAX_BYTES = 2**28  # Of all rows, without their media.
_MAX_LAZY_SECONDS = 2
_SECONDS_TO_EXTRAPOLATE = 0.5  # A shorter wait may be a pause of the machine.
_MAX_LAZY_BYTES = 2**14  # An item with more audio or pixels is probably decoded when it is read.

_ARROW_BATCH_ROWS = 100
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)
_MAX_WRAPPERS = 3  # How deep to look for a generator, as in `subset.dataset.transform.rng`.


def is_media(value: Value) -> bool:
    """Return whether a value is of the kind that audio and images are."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind == "f" or value.size > _MAX_TOKENS
    return isinstance(value, bytes)


def to_bytes(value: Value) -> bytes:
    if isinstance(value, str):
        return value.encode(errors="replace")
    return value if isinstance(value, bytes) else value.tobytes()


def read_sample(dataset: Any) -> list[Row]:
    """Return a few evenly spaced rows, or none if the dataset is a stream or its items are random."""
    if isinstance(dataset, torch.utils.data.IterableDataset | Mapping) or not hasattr(dataset, "__len__"):
        return []
    count = min(len(dataset), _SAMPLED_ROWS)
    indices = [(len(dataset) - 1) * number // max(count - 1, 1) for number in range(count)]
    if not indices:
        return []
    if _is_arrow(dataset) and dataset.format["type"] != "custom":
        return _rows_of_table(dataset.with_format("arrow")[indices])
    if _has_own_generator(dataset, _MAX_WRAPPERS):
        return []

    with _random_state_kept():
        state = _random_state()
        rows = [_to_row(dataset[index]) for index in indices]
        repeated = _to_row(dataset[indices[0]])
        first = list(map(to_bytes, rows[0].values()))
        is_random = _random_state() != state or list(map(to_bytes, repeated.values())) != first
    return [] if is_random else rows


def read_light_rows(dataset: Any, first_row: Row) -> list[Row]:
    """Return every row without its media, or none if that would cost too much."""
    if len(dataset) > _MAX_ROWS:
        return []
    rows = []
    total_bytes = 0
    with _random_state_kept():
        for row in _each_arrow_row(dataset) if _is_arrow(dataset) else _each_item(dataset, first_row):
            light_row = {column: value for column, value in row.items() if not is_media(value)}
            total_bytes += sum(len(to_bytes(value)) for value in light_row.values())
            if total_bytes > _MAX_BYTES:
                return []
            rows.append(light_row)
    return rows if len(rows) == len(dataset) else []


def _each_arrow_row(dataset: Any) -> Iterator[Row]:
    for table in dataset.with_format("arrow").iter(_ARROW_BATCH_ROWS):
        yield from _rows_of_table(table, with_media=False)


def _each_item(dataset: Any, first_row: Row) -> Iterator[Row]:
    """Yield the rows of a list. Those of a lazy dataset stop as soon as they prove slow to read."""
    is_lazy = not isinstance(dataset, list | tuple)
    media_columns = {column for column, value in first_row.items() if is_media(value)}
    media_bytes = sum(len(to_bytes(first_row[column])) for column in media_columns)
    if is_lazy and media_bytes > _MAX_LAZY_BYTES:
        return
    started = time.monotonic()
    for index in range(len(dataset)):
        yield _to_row(dataset[index], skipped=media_columns)
        seconds = time.monotonic() - started
        expected_seconds = seconds / (index + 1) * len(dataset)
        if is_lazy and seconds > _SECONDS_TO_EXTRAPOLATE and expected_seconds > _MAX_LAZY_SECONDS:
            return


# Items of any kind


def _to_row(item: Any, skipped: set[str] | None = None) -> Row:
    row: Row = {}

    def add(column: str, value: Any) -> None:
        if value is None or (skipped and column in skipped):
            return
        if isinstance(value, str | bytes):
            row[column] = value
        elif isinstance(value, Image.Image):
            row[column] = value.tobytes()
        elif (numbers := _to_numbers(value)) is not None:
            row[column] = numbers
        else:
            for key, inner in _parts_of(value):
                add(f"{column}.{key}" if column else str(key), inner)

    add("", item)
    return row


def _parts_of(value: Any) -> Any:
    """Return the keys and the values in a container. Raise a TypeError for an object that has none."""
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, list | tuple | np.ndarray):
        return enumerate(value)
    return vars(value).items()  # Such as transformers' `InputFeatures`.


def _to_numbers(value: Any) -> NDArray[Any] | None:
    """Return a flat array of a number or a block of numbers, and None for anything else."""
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu()
        value = (value.float() if value.is_floating_point() else value).numpy()
    if isinstance(value, list | tuple) and value and isinstance(value[0], str | Mapping | torch.Tensor):
        return None
    if not isinstance(value, int | float | list | tuple | np.ndarray | np.generic):
        return None
    try:
        array = np.asarray(value).reshape(-1)
    except ValueError:  # Its lists are of unequal length.
        return None
    if array.dtype.kind in "biu" or not array.size:
        return array.astype("<i8", copy=False)
    return array.astype("<f4", copy=False) if array.dtype.kind == "f" else None


# Arrow tables, whose stored values are read without decoding


def _is_arrow(dataset: Any) -> bool:
    return hasattr(dataset, "with_format") and hasattr(dataset, "column_names")


def _rows_of_table(table: Any, with_media: bool = True) -> list[Row]:
    rows: list[Row] = [{} for _ in range(table.num_rows)]
    for name, column in zip(table.column_names, table.columns, strict=True):
        if not with_media and _holds_media(column.type):
            continue
        for row, cell in zip(rows, column, strict=True):
            row.update(_to_row({name: _arrow_value(cell)}))
    return rows


def _holds_media(kind: Any) -> bool:
    import pyarrow as pa  # It comes with datasets, which is optional.

    kind = getattr(kind, "storage_type", kind)
    if kind.num_fields:
        return any(_holds_media(kind.field(number).type) for number in range(kind.num_fields))
    return bool(pa.types.is_floating(kind) or pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _arrow_value(cell: Any) -> Any:
    """Return a cell as Python has it. Lists of numbers become an array, which is a hundred times quicker."""
    import pyarrow as pa

    if isinstance(cell, pa.ExtensionScalar):
        cell = cell.value
    if isinstance(cell, pa.ListScalar) and cell.is_valid:
        values = cell.values
        while hasattr(values.type, "value_type"):
            values = values.flatten()
        if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
            return values.to_numpy(zero_copy_only=False)
    if pa.types.is_temporal(cell.type) or pa.types.is_decimal(cell.type):
        return str(cell)
    return cell.as_py()


# Random state


def _random_state() -> str:
    numpy_state: Any = np.random.get_state()  # noqa: NPY002
    return repr((random.getstate(), numpy_state[1].tolist(), numpy_state[2:], torch.get_rng_state().tolist()))


@contextmanager
def _random_state_kept() -> Iterator[None]:
    python_state = random.getstate()
    numpy_state = np.random.get_state()  # noqa: NPY002 (the user's code draws from the global generator)
    torch_state = torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
        torch.set_rng_state(torch_state)


def _has_own_generator(holder: Any, depth: int) -> bool:
    """Return whether an object keeps a random generator, which reading an item might advance."""
    for value in getattr(holder, "__dict__", {}).values():
        if isinstance(value, _GENERATORS):
            return True
        if depth > 1 and _has_own_generator(value, depth - 1):
            return True
    return False
