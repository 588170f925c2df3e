"""Writes files in the format of W&B's own log."""

import json
import zlib

from reportgen.sources.formats.wandb_records import (
    BLOCK_BYTES,
    CHUNK_HEADER,
    FIRST,
    LAST,
    MAGIC,
    MIDDLE,
    WHOLE,
    record_class,
)

ARGUMENTS = {"output_dir": "out", "logging_first_step": False, "save_total_limit": None, "remove_unused_columns": True}


def items(field, values):
    """A record of the history, the summary or the config. A key that is a tuple is a nested one."""
    listed = []
    for key, value in values.items():
        parts = key if isinstance(key, tuple) else (key,)
        listed.append({"nested_key": [part.encode() for part in parts], "value_json": json.dumps(value).encode()})
    return record_class()(**{field: {"items": listed}}).SerializeToString()


def arguments(**settings):
    return items("config", ARGUMENTS | settings)


def trainer_row(row):
    """The record of a row of the state, with 100 steps in an epoch unless the row has its own."""
    logged = {"train/epoch": row["step"] / 100}
    for key, value in row.items():
        if key.startswith(("eval_", "test_")):
            logged[key.replace("_", "/", 1)] = value
        else:
            logged["train/global_step" if key == "step" else f"train/{key}"] = value
    return items("history", logged)


def printed(text):
    return record_class()(output_raw={"line": text.encode()}).SerializeToString()


def exited(code):
    return record_class()(exit={"exit_code": code}).SerializeToString()


def wandb_file(records):
    data = bytearray(MAGIC + b"\0")
    for record in records:
        rest = record
        is_first = True
        while rest or is_first:
            room = BLOCK_BYTES - len(data) % BLOCK_BYTES - CHUNK_HEADER.size
            if room < 0:
                data += bytes(room + CHUNK_HEADER.size)
                continue
            payload, rest = rest[:room], rest[room:]
            types = (FIRST, WHOLE) if is_first else (MIDDLE, LAST)
            chunk_type = types[0] if rest else types[1]
            data += CHUNK_HEADER.pack(zlib.crc32(bytes([chunk_type]) + payload), len(payload), chunk_type) + payload
            is_first = False
    return bytes(data)
