"""Reads TensorBoard event files.

A file is a sequence of records, and each record holds one `Event` message of protobuf:

    length (8 bytes) | checksum of the length (4) | the message | checksum of the message (4)

The Trainer writes an event for each logged value, and its epoch ends a row. So these three events become the row
`{"loss": 0.69, "learning_rate": 5e-05, "epoch": 0.5, "step": 10}`:

    step 10    train/loss             0.69
    step 10    train/learning_rate    5e-05
    step 10    train/epoch            0.5
"""

import re
import struct
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from google.protobuf.message import DecodeError
from pydantic_core import from_json

from reportgen.run import Floats, PositionUnit
from reportgen.sources.file_names import KERAS_FOLDERS, MAX_STATE_BYTES, name_within_run
from reportgen.sources.formats.keys import is_training_row, key_as_logged
from reportgen.sources.formats.launch import STEP_KEYS, Ending, Launch, Origin, Row, Rows, refuse_too_many_rows
from reportgen.sources.formats.logged_arguments import output_dir_in, plan_from_arguments, setup_from_arguments
from reportgen.sources.formats.protobuf_schema import Descriptor, ProtoField, message_class
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.values import as_positive, check_series_count
from reportgen.wording import count

_HEADER = struct.Struct("<QI")  # The length, and its checksum.
_CHECKSUM = struct.Struct("<I")
_MASK_DELTA = 0xA282EAD8
_NOT_ZERO = re.compile(rb"[^\0]")
# The first byte of a length of 8 bytes whose upper 5 are zero.
_PLAUSIBLE_LENGTH = re.compile(rb"[^\0](?=[\0-\xff]{2}\0{5})")

_ARGUMENTS_TAG = b"args/text_summary"
_MODEL_CONFIG_TAG = b"model_config/text_summary"
_EPOCH_TAG = b"train/epoch"
_KERAS_COPY_SUFFIX = b"_vs_iterations"  # Keras repeats each validation score under such a tag, by iteration.
_ROW_MARKER = b"train/loss\x15"  # The tag, and the start of its value.

_TOKEN_COUNT_KEY = "num_input_tokens_seen"
_TOKEN_TIMING_KEYS = ("train_runtime", "train_tokens_per_second")

_STRUCT_FORMAT_BY_DTYPE = {1: "<f", 2: "<d", 3: "<i", 9: "<q"}  # The numbers are TensorFlow's.

# The fields that we read, from tensorboard's event.proto, summary.proto and tensor.proto.
_MESSAGES = {
    "Tensor": [
        ProtoField("dtype", 1, Descriptor.TYPE_INT32),
        ProtoField("tensor_content", 4, Descriptor.TYPE_BYTES),
        ProtoField("float_val", 5, Descriptor.TYPE_FLOAT, is_repeated=True),
        ProtoField("double_val", 6, Descriptor.TYPE_DOUBLE, is_repeated=True),
        ProtoField("int_val", 7, Descriptor.TYPE_INT32, is_repeated=True),
        ProtoField("string_val", 8, Descriptor.TYPE_BYTES, is_repeated=True),
        ProtoField("int64_val", 10, Descriptor.TYPE_INT64, is_repeated=True),
    ],
    "Value": [
        ProtoField("tag", 1, Descriptor.TYPE_BYTES),
        ProtoField("simple_value", 2, Descriptor.TYPE_FLOAT),
        ProtoField("tensor", 8, "Tensor"),
    ],
    "Summary": [ProtoField("value", 1, "Value", is_repeated=True)],
    "Event": [
        ProtoField("wall_time", 1, Descriptor.TYPE_DOUBLE),
        ProtoField("step", 2, Descriptor.TYPE_INT64),
        ProtoField("summary", 5, "Summary"),
    ],
}


class _EventReader:
    """Joins the values of single events into rows."""

    def __init__(self, is_validation: bool) -> None:
        self.rows = Rows()
        self.json_texts: dict[bytes, dict[str, Any]] = {}
        """The training arguments and the model's config, by their tag."""
        self.is_trainer_log = False
        """Whether the Trainer wrote the file. Other tools may log each tag on a counter of its own."""

        # Of the first training row, or of the first since the steps went back.
        self.first_step: int | None = None
        self.first_time = 0.0
        # Of the last training row.
        self.last_step = -1
        self.last_time = 0.0

        self._key_prefix = "validation/" if is_validation else ""
        self._row: Row = {}
        self._row_step = 0
        self._row_time = 0.0

    def add_event(self, event: Any) -> None:
        """Add the scalars and the texts of one event."""
        for value in event.summary.value:
            tag = value.tag
            if tag in (_ARGUMENTS_TAG, _EPOCH_TAG):
                self.is_trainer_log = True
            if tag.endswith(_KERAS_COPY_SUFFIX):
                continue

            if value.HasField("simple_value"):
                self._add_scalar(event, tag, value.simple_value)
            elif tag in (_ARGUMENTS_TAG, _MODEL_CONFIG_TAG):
                self.json_texts[tag] = _parse_json_object(b"".join(value.tensor.string_val))
            else:
                number = _scalar_in_tensor(value.tensor)
                if number is not None:
                    self._add_scalar(event, tag, number)

    def end_row(self) -> None:
        """Finish the current row."""
        row = self._row
        self._row = {}
        if not row:
            return
        if is_training_row(row):
            if self.first_step is None or self._row_step < self.last_step:
                self.first_step = self._row_step
                self.first_time = self._row_time
            self.last_step = self._row_step
            self.last_time = self._row_time
        self.rows.add(row | {"step": self._row_step})

    def _add_scalar(self, event: Any, tag: bytes, value: float) -> None:
        key = self._key_prefix + _key_of_tag(tag)
        row = self._row
        is_row_complete = "epoch" in row and not _may_follow_epoch(key, row)
        # A training row has a run time only if tokens are counted.
        begins_summary = key == "train_runtime" and is_training_row(row) and _TOKEN_COUNT_KEY not in row
        if event.step != self._row_step or key in row or is_row_complete or begins_summary:
            self.end_row()
            self._row_step = event.step
            self._row_time = event.wall_time
        if key not in STEP_KEYS:
            self._row[key] = value
            check_series_count(len(self._row))


def read_events(path: Path, file_reader: HashingReader) -> list[Launch]:
    """Return an event file as one Launch, or no Launch if it has neither rows nor training arguments."""
    refuse_too_many_rows(path, _ROW_MARKER)
    reader = _EventReader(is_validation=path.parent.name == KERAS_FOLDERS[1])
    parse_event = event_class().FromString
    damaged_count = 0
    for record in _split_records(file_reader.read(path, MAX_STATE_BYTES)):
        if record is None:
            damaged_count += 1
            continue
        try:
            reader.add_event(parse_event(record))
        except DecodeError:
            damaged_count += 1
    reader.end_row()

    arguments = reader.json_texts.get(_ARGUMENTS_TAG, {})
    if not reader.rows.count and not arguments:
        return []
    launch = _make_launch(reader, arguments)
    if damaged_count:
        notice = f"{name_within_run(path)} is damaged in {count(damaged_count, 'place')}, so values may be missing."
        launch = replace(launch, notices=(notice,))
    if not reader.is_trainer_log:
        launch = _mark_as_from_other_tool(launch)
    return [launch]


def masked_checksum(data: bytes) -> int:
    """Return the checksum that an event file stores for these bytes: CRC-32C, rotated and with a constant added."""
    checksum: int = google_crc32c.value(data)
    rotated = checksum >> 15 | checksum << 17
    return (rotated + _MASK_DELTA) & 0xFFFFFFFF


@cache
def event_class() -> Any:
    """Return the protobuf class that parses one record."""
    return message_class("Event", _MESSAGES)


def _split_records(data: bytes) -> Iterator[bytes | None]:
    """Yield each record, or None for a damaged stretch. A half-written last record is normal and is skipped."""
    position = 0
    while position + _HEADER.size <= len(data):
        length, length_checksum = _HEADER.unpack_from(data, position)
        if length_checksum != _checksum_of_length(length):
            # A crash can leave zero bytes at the end, which is no damage.
            if _NOT_ZERO.search(data, position):
                yield None
            position = _find_next_header(data, position + 1)
            continue

        start = position + _HEADER.size
        end = start + length
        position = end + _CHECKSUM.size
        if position > len(data):
            return
        record = data[start:end]
        (record_checksum,) = _CHECKSUM.unpack_from(data, end)
        if record_checksum == masked_checksum(record):
            yield record
        else:
            yield None


@lru_cache(maxsize=1024)
def _checksum_of_length(length: int) -> int:
    return masked_checksum(length.to_bytes(8, "little"))


def _find_next_header(data: bytes, start: int) -> int:
    """Return the position of the next length whose checksum is right, or the end of the data."""
    for match in _PLAUSIBLE_LENGTH.finditer(data, start, len(data) - _CHECKSUM.size):
        length, checksum = _HEADER.unpack_from(data, match.start())
        if checksum == _checksum_of_length(length):
            return match.start()
    return len(data)


@lru_cache(maxsize=20_000)
def _key_of_tag(tag: bytes) -> str:
    return key_as_logged(tag.decode(errors="replace"))


def _may_follow_epoch(key: str, row: Row) -> bool:
    """Return whether a key belongs to a row after its epoch. Only the Trainer's counts of tokens and FLOPs do."""
    if key == "total_flos":
        return "train_runtime" in row
    if key in _TOKEN_TIMING_KEYS:
        last_key = next(reversed(row))
        # After an evaluation, train_runtime begins the summary.
        return is_training_row(row) and last_key in (_TOKEN_COUNT_KEY, *_TOKEN_TIMING_KEYS)
    return key == _TOKEN_COUNT_KEY


def _scalar_in_tensor(tensor: Any) -> float | None:
    """Return the number in a tensor that holds exactly one, whether it is in a list or packed as bytes."""
    # Two of each list are enough to show that there is more than one.
    listed = [*tensor.float_val[:2], *tensor.double_val[:2], *tensor.int_val[:2], *tensor.int64_val[:2]]
    if len(listed) == 1:
        return float(listed[0])
    struct_format = _STRUCT_FORMAT_BY_DTYPE.get(tensor.dtype)
    if struct_format and len(tensor.tensor_content) == struct.calcsize(struct_format):
        return float(struct.unpack(struct_format, tensor.tensor_content)[0])
    return None


def _parse_json_object(text: bytes) -> dict[str, Any]:
    """Return the object in a JSON text, or an empty dict if the text is anything else."""
    try:
        parsed = from_json(text)
    except ValueError:
        return {}
    return parsed if isinstance(parsed, dict) else {}


def _make_launch(reader: _EventReader, arguments: dict[str, Any]) -> Launch:
    """Return the rows as a launch of the Trainer, with the plan of its training arguments."""
    plan = plan_from_arguments(arguments, reader.rows.blocks())

    blocks = []
    for block in reader.rows.blocks():
        columns = {key: _round_float32(column) for key, column in block.columns.items()}
        blocks.append(replace(block, columns=columns))

    setup = None
    if arguments:
        setup = setup_from_arguments(arguments, reader.json_texts.get(_MODEL_CONFIG_TAG, {}))

    ending = Ending(sign="missing", seconds_left=_estimate_seconds_left(reader, plan.max_steps))
    origin = Origin(output_dir=output_dir_in(arguments))
    return Launch(blocks, reader.rows.count, plan, ending, origin, setup)


def _estimate_seconds_left(reader: _EventReader, planned_steps: int | None) -> float | None:
    """Return the time that the remaining steps take at the mean speed so far."""
    if reader.first_step is None or planned_steps is None or reader.last_step <= reader.first_step:
        return None
    seconds_per_step = (reader.last_time - reader.first_time) / (reader.last_step - reader.first_step)
    return as_positive(seconds_per_step * (planned_steps - reader.last_step))


def _round_float32(column: Floats) -> Floats:
    """Give each float32 its shortest decimal: 0.0018, and not 0.0017999999690800905."""
    with np.errstate(all="ignore"):
        as_float32 = column.astype(np.float32)
        shortest = as_float32.astype(str).astype(np.float64)
        return np.where(as_float32 == column, shortest, column)


def _mark_as_from_other_tool(launch: Launch) -> Launch:
    """Drop what holds only for the Trainer. Other tools write no summary, and Keras counts `epoch_` tags in epochs."""
    keys = set()
    for block in launch.blocks:
        for key in block.keys:
            keys.add(key.removeprefix("validation/"))
    keys.discard("step")
    unit: PositionUnit = "epoch" if all(key.startswith("epoch_") for key in keys) else "step"
    ending = replace(launch.ending, sign="never-recorded")
    return replace(launch, ending=ending, origin=Origin(unit=unit, is_trainer_log=False))
