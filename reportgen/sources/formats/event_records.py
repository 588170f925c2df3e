"""Splits a TensorBoard event file into its records, and defines the few protobuf fields that we read."""

import re
import struct
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

import google_crc32c
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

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
