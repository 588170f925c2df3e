"""Made-up event files and console output."""

import re
import struct
from pathlib import Path

from reportgen.sources.formats.events import event_class, masked_checksum

BLANK = "\r" + " " * 50 + "\r"


def framed(record):
    length = struct.pack("<Q", len(record))
    return length + struct.pack("<I", masked_checksum(length)) + record + struct.pack("<I", masked_checksum(record))


def scalar(step, tag, **value):
    return framed(
        event_class()(
            step=step, wall_time=step, summary={"value": [{"tag": tag.encode(), **value}]}
        ).SerializeToString()
    )


def events_of(rows):
    def tag(key):
        return key.replace("eval_", "eval/", 1) if key.startswith("eval_") else f"train/{key}"

    rows = ({key: value for key, value in row.items() if key != "epoch"} | {"epoch": row["step"] / 100} for row in rows)
    return b"".join(
        scalar(row["step"], tag(key), simple_value=row[key]) for row in rows for key in row if key != "step"
    )


def bar(step, total):
    rate = "00:00<?, ?it/s" if step == 0 else "00:10<1:00:00,  2.00it/s"
    return f"\r{100 * step // total:3}%|          | {step}/{total} [{rate}]"


def console_of(rows, total, *, bars=True, ranks=("",), start=0):
    """As 4.x prints it, with 100 steps in an epoch."""
    parts = [bar(0, total), bar(start, total) if start else ""] if bars else []
    for row in rows:
        printed = {key: value for key, value in row.items() if key != "step"} | {"epoch": round(row["step"] / 100, 2)}
        text = "".join(f"{rank}{printed}\n" for rank in ranks)
        parts.append(bar(row["step"] - 1, total) + BLANK + text + bar(row["step"], total) if bars else text)
    return "".join(parts)


def streams_of(text):
    """Its stdout, which is the rows, and its stderr."""
    row = r"\{'.*\}\n"
    return "".join(re.findall(row, text)), re.sub(row, "", text)


def traceback_of(error):
    frame = (
        '  File "/home/ann/venv/transformers/trainer.py", line 1, in train\n    raise OutOfMemoryError if x else e\n'
    )
    return f"Traceback (most recent call last):\n{frame}{error}\n"


def save(path, contents):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return path
