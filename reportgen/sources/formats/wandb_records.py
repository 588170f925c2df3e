"""Splits W&B's `run-<id>.wandb` into its records, each of which is one `Record` message of protobuf.

The file is in LevelDB's log format, after a header of its own. It consists of blocks of 32 KiB, and those of chunks:

    checksum (4 bytes) | length (2) | type (1) | a record, or its first, a middle or its last part

A block always begins with a chunk, so reading goes on at the next block after any damage.
"""

import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from pydantic_core import from_json

from reportgen.errors import InputError
from reportgen.sources.formats.protobuf_schema import Descriptor, ProtoField, message_class
from reportgen.sources.values import TooManyRows, TooManySeries, check_series_count

MAGIC = b":W&B\xe1\xbe"
BLOCK_BYTES = 2**15
CHUNK_HEADER = struct.Struct("<IHB")
WHOLE, FIRST, MIDDLE, LAST = 1, 2, 3, 4

_FILE_HEADER_BYTES = len(MAGIC) + 1  # The last is the version.
_NEWEST_VERSION = 1
_BLOCKS_SEARCHED_FOR_CONFIG = 64  # The bars of a download may come before it.
_MAX_CHUNKS_PER_BLOCK = BLOCK_BYTES // 10  # W&B's shortest records take twice that.

# The fields that we read, from wandb_internal.proto. The host, the user, the command line and the Git remote are in
# other fields, so they are never parsed. Text is read as bytes, because it need not be valid UTF-8.
_MESSAGES = {
    "Item": [
        ProtoField("key", 1, Descriptor.TYPE_BYTES),
        ProtoField("nested_key", 2, Descriptor.TYPE_BYTES, is_repeated=True),
        ProtoField("value_json", 16, Descriptor.TYPE_BYTES),
    ],
    "Items": [ProtoField("items", 1, "Item", is_repeated=True)],
    "Output": [ProtoField("line", 3, Descriptor.TYPE_BYTES)],
    "Run": [ProtoField("config", 4, "Items")],
    "Exit": [ProtoField("exit_code", 1, Descriptor.TYPE_INT32)],
    "Record": [
        ProtoField("history", 2, "Items"),
        ProtoField("summary", 3, "Items"),
        ProtoField("output", 4, "Output"),
        ProtoField("config", 5, "Items"),
        ProtoField("output_raw", 13, "Output"),
        ProtoField("run", 17, "Run"),
        ProtoField("exit", 18, "Exit"),
    ],
}


@cache
def record_class() -> Any:
    """Return the protobuf class that parses one record."""
    return message_class("Record", _MESSAGES)


def records_in(pieces: Iterable[bytes], path: Path) -> Iterator[Any]:
    """Yield each record, or None for a damaged stretch. A half-written last record is normal and is skipped.

    Every piece of the file but the last has to be a whole number of blocks.
    """
    parse_record = record_class().FromString
    parts: list[bytes] = []
    is_in_damage = False
    for chunk_type, payload in _chunks_in(pieces, path):
        if chunk_type in (WHOLE, FIRST):
            if parts:  # The record before this one has no end.
                yield None
            parts = [payload]
            is_in_damage = False
        elif chunk_type in (MIDDLE, LAST) and parts:
            parts.append(payload)
        else:
            if not is_in_damage:
                yield None
            parts = []
            is_in_damage = True
            continue

        if chunk_type in (WHOLE, LAST):
            try:
                yield parse_record(b"".join(parts))
            except DecodeError:
                yield None
            parts = []


def output_dir_of(path: Path) -> str | None:
    """Return the first `output_dir` in the config, from a quick look at the file's beginning. It may be private."""
    with suppress(OSError, InputError, TooManyRows, TooManySeries), path.open("rb") as file:
        blocks = (file.read(BLOCK_BYTES) for _ in range(_BLOCKS_SEARCHED_FOR_CONFIG))
        for record in records_in(blocks, path):
            if record is None:
                continue
            config = read_items([*record.run.config.items, *record.config.items])
            output_dir = config.get("output_dir")
            if isinstance(output_dir, str):
                return output_dir
    return None


def read_items(items: Any) -> dict[str, Any]:
    """Return the keys and values of a record. A value that W&B has flattened is a dict again."""
    values: dict[str, Any] = {}
    for item in items:
        parts = item.nested_key
        if len(parts) <= 1:
            key = parts[0] if parts else item.key
            values[key.decode(errors="replace")] = _parse_value(item.value_json)
            continue

        outer, *inner = [part.decode(errors="replace") for part in parts]
        if not isinstance(values.get(outer), dict):
            values[outer] = {}
        values[outer]["/".join(inner)] = _parse_value(item.value_json)
    check_series_count(len(values))
    return values


def _parse_value(text: bytes) -> Any:
    try:
        return from_json(text)
    except ValueError:
        return None


def _chunks_in(pieces: Iterable[bytes], path: Path) -> Iterator[tuple[int | None, bytes]]:
    """Yield the type and the payload of each chunk. The type is None where the rest of a block is damaged."""
    is_first_block = True
    for piece in pieces:
        for start in range(0, len(piece), BLOCK_BYTES):
            block = piece[start : start + BLOCK_BYTES]
            if is_first_block:
                _check_header(block, path)
            yield from _split_block(block, _FILE_HEADER_BYTES if is_first_block else 0)
            is_first_block = False


def _check_header(block: bytes, path: Path) -> None:
    if not block.startswith(MAGIC):
        raise InputError(path, "is not a W&B log, or its header is damaged")
    version = int.from_bytes(block[len(MAGIC) : _FILE_HEADER_BYTES])
    if version > _NEWEST_VERSION:
        advice = "upgrade reportgen, or export a CSV from W&B"
        raise InputError(path, f"uses the unsupported version {version} of W&B's format", advice)


def _split_block(block: bytes, position: int) -> list[tuple[int | None, bytes]]:
    chunks: list[tuple[int | None, bytes]] = []
    last_start = len(block) - CHUNK_HEADER.size  # Anything shorter than a header is padding.
    while position <= last_start:
        checksum, length, chunk_type = CHUNK_HEADER.unpack_from(block, position)
        start = position + CHUNK_HEADER.size
        end = start + length
        # The checksum covers the type, which is the last byte of the header.
        if end > len(block) or zlib.crc32(block[start - 1 : end]) != checksum:
            is_half_written = len(block) < end <= BLOCK_BYTES
            # A crash can leave zero bytes at the end, which is no damage.
            is_blank = block.count(0, position) == len(block) - position
            if not is_half_written and not is_blank:
                chunks.append((None, b""))
            break
        chunks.append((chunk_type, block[start:end]))
        position = end

    if len(chunks) > _MAX_CHUNKS_PER_BLOCK:
        raise TooManyRows
    return chunks
