"""Which files are logs, and of which kind, from their names and a glance at their ends."""

import json
import re
from functools import lru_cache
from pathlib import Path

from reportgen.config.schema import LogKind
from reportgen.sources.formats.card_file import results_table
from reportgen.sources.source import CARD, MAX_SIDE_BYTES, STATE, is_events, is_side_file

# The Trainer sorts its keys, which puts log_history within the first few hundred bytes.
_HEAD_BYTES = 64 * 1024
# A console log can begin with megabytes of other bars, and end in a long traceback, so it is sampled throughout.
_CONSOLE_SAMPLES = 8
_CONSOLE_SUFFIXES = (".log", ".out", ".err", ".txt")
_NOT_LOGS = ("vocab.txt", "merges.txt", "requirements.txt")

_CONSOLE_SIGN = re.compile(
    r"\{'(?:loss|eval_[^']+|train_runtime)': |'epoch': '?[\d.]+'?[,}]|\*\*\* Running training \*\*\*"
    r"|transformers[/\\]trainer\.py\", line"
)
_JSONL_STEP = re.compile(r'"(?:step|global_step|current_steps|global_step/max_steps)"\s*:\s*"?\d')
_JSONL_VALUE = re.compile(r'"(?:[\w/]*loss|eval[_/][^"]+|reward)"\s*:\s*"?(?:-?\d|NaN)')


def kind_of_file(path: Path) -> LogKind | None:
    try:
        status = path.stat()
        if path.is_file():
            return _kind(path, status.st_size, status.st_mtime_ns)
        return None
    except OSError:
        return None


def was_emptied(path: Path) -> bool:
    """Among loose states, one that lost its log must give an error, and not drop out of the build."""
    if path.suffix.lower() != ".json" or path.name == STATE or is_side_file(path.name) or not path.is_file():
        return False
    try:
        head = _sampled(path, 1)
    except OSError:
        return False
    return '"log_history"' not in head and (not head.strip("\0 \t\r\n") or '"best_model_checkpoint"' in head)


@lru_cache(maxsize=10_000)  # --watch asks about the same files again and again.
def _kind(path: Path, size: int, modified: int) -> LogKind | None:
    suffix = path.suffix.lower()
    if path.name == STATE:
        return "state"
    if is_events(path.name):
        return "events"
    if path.name == CARD:
        if size <= MAX_SIDE_BYTES and results_table(path.read_bytes()):
            return "card"
        return None
    if suffix in (".json", ".txt") and path.name not in _NOT_LOGS and '"log_history"' in _sampled(path, 1):
        return "state"
    if suffix == ".jsonl":
        lines = _sampled(path, 1).splitlines()
        if any(_JSONL_STEP.search(line) and _JSONL_VALUE.search(line) for line in lines):
            return "jsonl"
        return None
    if suffix in _CONSOLE_SUFFIXES and path.name not in _NOT_LOGS:
        if _CONSOLE_SIGN.search(_sampled(path, _CONSOLE_SAMPLES)):
            return "console"
        return None
    return None


def _sampled(path: Path, samples: int) -> str:
    with path.open("rb") as file:
        data = file.read(_HEAD_BYTES)
        last_start = path.stat().st_size - _HEAD_BYTES
        if last_start <= 0:  # The head is all of it.
            samples = 1
        for number in range(1, samples):
            file.seek(last_start * number // (samples - 1) // 4 * 4)  # On a character of UTF-16 or UTF-32 too.
            data += file.read(_HEAD_BYTES)
    return data.decode(json.detect_encoding(data), "replace")
