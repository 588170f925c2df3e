"""Reads TensorBoard event files."""

import math
import re
import struct
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from pydantic_core import from_json

from reportgen.run import Floats, PositionUnit
from reportgen.sources.file_names import KERAS_FOLDERS, MAX_STATE_BYTES, short_name
from reportgen.sources.formats.keys import is_training_row
from reportgen.sources.formats.launch import STEP_KEYS, Launch, Row, Rows, refuse_too_many_rows
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.setup.settings import make_setup
from reportgen.sources.values import as_positive, as_step, check_series_count
from reportgen.wording import count

_HEADER = struct.Struct("<QI")  # The length, and its checksum.
_CHECKSUM = struct.Struct("<I")
_MASK_DELTA = 0xA282EAD8
_NOT_ZERO = re.compile(rb"[^\0]")
_PLAUSIBLE_LENGTH = re.compile(rb"[^\0](?=[\0-\xff]{2}\0{5})")

_Field = descriptor_pb2.FieldDescriptorProto
# From tensorboard's event.proto, summary.proto and tensor.proto: name, number, type, and whether it is repeated.
_MESSAGES: dict[str, list[tuple[str, int, Any, bool]]] = {
    "Tensor": [
        ("dtype", 1, _Field.TYPE_INT32, False),
        ("tensor_content", 4, _Field.TYPE_BYTES, False),
        ("float_val", 5, _Field.TYPE_FLOAT, True),
        ("double_val", 6, _Field.TYPE_DOUBLE, True),
        ("int_val", 7, _Field.TYPE_INT32, True),
        ("string_val", 8, _Field.TYPE_BYTES, True),
        ("int64_val", 10, _Field.TYPE_INT64, True),
    ],
    "Value": [
        ("tag", 1, _Field.TYPE_BYTES, False),
        ("simple_value", 2, _Field.TYPE_FLOAT, False),
        ("tensor", 8, "Tensor", False),
    ],
    "Summary": [("value", 1, "Value", True)],
    "Event": [
        ("wall_time", 1, _Field.TYPE_DOUBLE, False),
        ("step", 2, _Field.TYPE_INT64, False),
        ("summary", 5, "Summary", False),
    ],
}

_ARGUMENTS, _MODEL = b"args/text_summary", b"model_config/text_summary"
_EPOCH = b"train/epoch"
_KERAS_COPY = b"_vs_iterations"  # Keras repeats each validation score under such a tag, by iteration.
_PACKED_SCALARS = {1: "<f", 2: "<d", 3: "<i", 9: "<q"}  # By TensorFlow's dtype.
_TOKENS = "num_input_tokens_seen"
_WITH_TOKENS = ("train_runtime", "train_tokens_per_second")
_ONCE_IN_A_ROW = b"train/loss\x15"  # The tag, and the start of its value.
_SAME_EPOCH = 1e-4  # As a share. Epochs are float32 here.


def records(data: bytes) -> Iterator[bytes | None]:
    """Yield each record, or None for a damaged stretch. A half-written last record is normal and is skipped."""
    position = 0
    while position + _HEADER.size <= len(data):
        length, checksum = _HEADER.unpack_from(data, position)
        if checksum != _checksum_of_length(length):
            if _NOT_ZERO.search(data, position):  # A crash can leave zero bytes at the end, which is no damage.
                yield None
            position = _next_header(data, position + 1)
            continue
        start = position + _HEADER.size
        position = start + length + _CHECKSUM.size
        if position > len(data):
            return
        record = data[start : start + length]
        yield record if _CHECKSUM.unpack_from(data, start + length)[0] == masked_checksum(record) else None


def masked_checksum(data: bytes) -> int:
    """Return the checksum that an event file stores for these bytes."""
    checksum: int = google_crc32c.value(data)
    return ((checksum >> 15 | checksum << 17) + _MASK_DELTA) & 0xFFFFFFFF


@cache
def event_class() -> Any:
    """Return the protobuf class that parses one record."""
    file = descriptor_pb2.FileDescriptorProto(name="reportgen_event.proto")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, number, kind, repeated in fields:
            field = message.field.add(name=name, number=number)
            field.label = _Field.LABEL_REPEATED if repeated else _Field.LABEL_OPTIONAL
            if isinstance(kind, str):
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = kind
    pool = descriptor_pool.DescriptorPool()  # Its own, so that it cannot clash with tensorboard's.
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Event"))


@lru_cache(maxsize=1024)
def _checksum_of_length(length: int) -> int:
    return masked_checksum(length.to_bytes(8, "little"))


def _next_header(data: bytes, start: int) -> int:
    for match in _PLAUSIBLE_LENGTH.finditer(data, start, len(data) - _CHECKSUM.size):
        length, checksum = _HEADER.unpack_from(data, match.start())
        if checksum == _checksum_of_length(length):
            return match.start()
    return len(data)


class _EventReader:
    def __init__(self, is_validation: bool) -> None:
        self.is_the_trainers = False
        """Whether the Trainer wrote the file. Other tools may log each tag on a counter of its own."""
        self._set = "validation/" if is_validation else ""
        self.rows = Rows()
        self.first: tuple[int, float] | None = None
        self.last: tuple[int, float] = (-1, 0)
        """The step and wall time of the last training row. `first` has those of the first."""
        self.epoch: float | None = None
        """The epoch of the last training row."""
        self.texts: dict[bytes, dict[str, Any]] = {}
        self._row: Row = {}
        self._step, self._time = 0, 0.0

    def take(self, event: Any) -> None:
        """Add the scalars and the texts of one event."""
        for value in event.summary.value:
            if value.tag in (_ARGUMENTS, _EPOCH):
                self.is_the_trainers = True
            if value.tag.endswith(_KERAS_COPY):
                continue
            if value.HasField("simple_value"):
                self._add(event, self._set + _key(value.tag), value.simple_value)
            elif value.tag in (_ARGUMENTS, _MODEL):
                self.texts[value.tag] = _json_object(b"".join(value.tensor.string_val))
            elif (number := _scalar(value.tensor)) is not None:
                self._add(event, self._set + _key(value.tag), number)

    def end_row(self) -> None:
        """Finish the current row."""
        row, self._row = self._row, {}
        if not row:
            return
        if is_training_row(row):
            if self.first is None or self._step < self.last[0]:
                self.first = self._step, self._time
            self.last, self.epoch = (self._step, self._time), row.get("epoch")
        self.rows.add(row | {"step": self._step})

    def _add(self, event: Any, key: str, value: float) -> None:
        row = self._row
        if event.step != self._step or key in row or ("epoch" in row and not _trails_the_epoch(key, row)):
            self.end_row()
            self._step, self._time = event.step, event.wall_time
        if key not in STEP_KEYS:
            self._row[key] = value
            check_series_count(len(self._row))


def read_events(path: Path, file_reader: HashingReader) -> list[Launch]:
    """Return what an event file holds."""
    refuse_too_many_rows(path, _ONCE_IN_A_ROW)
    reader, damaged, parse = _EventReader(path.parent.name == KERAS_FOLDERS[1]), 0, event_class().FromString
    for record in records(file_reader.read(path, MAX_STATE_BYTES)):
        try:
            if record is None:
                damaged += 1
            else:
                reader.take(parse(record))
        except DecodeError:
            damaged += 1
    reader.end_row()
    notices = (
        (f"{short_name(path)} is damaged in {count(damaged, 'place')}, so values may be missing.",) if damaged else ()
    )
    arguments = reader.texts.get(_ARGUMENTS, {})
    if not (reader.rows.count or arguments):
        return []
    launch = replace(_launch(reader, arguments, reader.texts.get(_MODEL, {})), notices=notices)
    return [launch if reader.is_the_trainers else _of_another_tool(launch)]


def _of_another_tool(launch: Launch) -> Launch:
    """Other tools write no summary, and Keras counts its `epoch_` tags in epochs."""
    keys = {key.removeprefix("validation/") for block in launch.blocks for key in block.keys} - {"step"}
    unit: PositionUnit = "epoch" if all(key.startswith("epoch_") for key in keys) else "step"
    return replace(launch, end_sign="never-recorded", may_restart=False, is_the_trainers=False, unit=unit)


def _launch(reader: _EventReader, arguments: dict[str, Any], model: dict[str, Any]) -> Launch:
    planned = as_step(arguments.get("max_steps")) or _planned_steps(
        reader, as_positive(arguments.get("num_train_epochs"))
    )
    fields = {"max_steps": planned, "logging_steps": arguments.get("logging_steps")}
    if not as_step(arguments.get("max_steps")):
        fields["num_train_epochs"] = arguments.get("num_train_epochs")
    if arguments.get("save_strategy") == "steps":
        fields["save_steps"] = arguments.get("save_steps")
    blocks = [
        replace(block, columns={key: _without_noise(column) for key, column in block.columns.items()})
        for block in reader.rows.blocks()
    ]
    # The text does not tell how many processes there were, and with this rank the batch size stays unknown.
    setup = make_setup(arguments | {"local_rank": 0}, model, {}) if arguments else None
    return Launch(
        fields,
        blocks,
        reader.rows.count,
        setup=setup,
        seconds_left=_seconds_left(reader, planned),
        end_sign="missing",
        may_restart=True,
    )


def _planned_steps(reader: _EventReader, epochs: float | None) -> int | None:
    """Return the planned steps that follow from the epochs, if an epoch is a whole number of steps."""
    if not epochs or not as_positive(reader.epoch) or reader.epoch is None:
        return None
    steps_per_epoch = reader.last[0] / reader.epoch
    if not as_step(steps_per_epoch * epochs) or not math.isclose(
        steps_per_epoch, round(steps_per_epoch), rel_tol=_SAME_EPOCH
    ):
        return None
    return math.ceil(epochs * round(steps_per_epoch))


def _seconds_left(reader: _EventReader, planned: int | None) -> float | None:
    if reader.first is None or planned is None or reader.last[0] <= reader.first[0]:
        return None
    (first_step, started), (step, now) = reader.first, reader.last
    return as_positive((now - started) / (step - first_step) * (planned - step))


@lru_cache(maxsize=20_000)
def _key(tag: bytes) -> str:
    """Return the key that the Trainer logged, given the tag that it made of it."""
    folder, slash, rest = tag.decode(errors="replace").partition("/")
    if slash and folder == "train":
        return rest
    if slash and folder in ("eval", "test"):
        return f"{folder}_{rest}"
    return folder + slash + rest


def _trails_the_epoch(key: str, row: Row) -> bool:
    """Return whether a key belongs to a row after its epoch. Only the Trainer's counts of tokens do."""
    if key in _WITH_TOKENS:  # After an evaluation, train_runtime begins the summary.
        return is_training_row(row) and next(reversed(row)) in (_TOKENS, *_WITH_TOKENS)
    return key == _TOKENS


def _scalar(tensor: Any) -> float | None:
    listed = [*tensor.float_val[:2], *tensor.double_val[:2], *tensor.int_val[:2], *tensor.int64_val[:2]]
    if len(listed) == 1:
        return float(listed[0])
    layout = _PACKED_SCALARS.get(tensor.dtype)
    if layout and len(tensor.tensor_content) == struct.calcsize(layout):
        return float(struct.unpack(layout, tensor.tensor_content)[0])
    return None


def _without_noise(column: Floats) -> Floats:
    """Give each float32 its shortest decimal: 0.0018, and not 0.0017999999690800905."""
    with np.errstate(all="ignore"):
        narrow = column.astype(np.float32)
        return np.where(narrow == column, narrow.astype(str).astype(np.float64), column)


def _json_object(text: bytes) -> dict[str, Any]:
    try:
        parsed = from_json(text)
    except ValueError:
        return {}
    return parsed if isinstance(parsed, dict) else {}
