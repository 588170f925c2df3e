"""The reader of each kind of log beside the state."""

from collections.abc import Callable
from pathlib import Path

from reportgen.config.schema import LogKind
from reportgen.sources.formats.card_table import read_card_table
from reportgen.sources.formats.console.reader import read_console
from reportgen.sources.formats.jsonl import read_jsonl
from reportgen.sources.formats.log import Log
from reportgen.sources.hashing_reader import HashingReader


def _read_events(path: Path, file_reader: HashingReader) -> list[Log]:
    from reportgen.sources.formats.events import read_events  # Only then is protobuf worth its import.

    return read_events(path, file_reader)


READERS: dict[LogKind, Callable[[Path, HashingReader], list[Log]]] = {
    "events": _read_events,
    "jsonl": read_jsonl,
    "console": read_console,
    "card": read_card_table,
}
"""The most exact first. Each gives a Log for every launch in the file, in order."""
