"""Tells the kind of a log from a short look at its contents."""

import re
from collections.abc import Collection
from pathlib import Path

from reportgen.sources.formats.card_file import relevant_part, results_table
from reportgen.sources.formats.table.layout import layout_of
from reportgen.sources.source import CARD, MAX_SIDE_BYTES, STATE, is_side_file
from reportgen.sources.text import LFS_POINTER, text_of

# The Trainer sorts its keys, which puts log_history within the first few hundred bytes.
_HEAD_BYTES = 64 * 1024
# A console log can begin with megabytes of other bars, and end in a long traceback, so it is sampled throughout.
_CONSOLE_SAMPLES = 8
_NOT_LOGS = ("vocab.txt", "merges.txt", "requirements.txt")

_CONSOLE_SIGN = re.compile(
    r"\{'(?:loss|eval_[^']+|train_runtime)': |'epoch': '?[\d.]+'?[,}]|\*\*\* Running training \*\*\*"
    r"|transformers[/\\]trainer\.py\", line"
)
_LAST_ROWS = re.compile(rb".*\}(?=\s*\]\s*[,}])", re.DOTALL)
_NOTEBOOK_SIGNS = (b", Epoch ", b"{'loss': ", b"TrainOutput(global_step=")
_JSONL_STEP = re.compile(r'"(?:step|global_step|current_steps|global_step/max_steps|iteration)"\s*:\s*"?\d')
_JSONL_VALUE = re.compile(r'"(?:[\w/]*loss|eval[_/][^"]+|reward)"\s*:\s*"?(?:-?\d|NaN)')


def is_state(path: Path) -> bool:
    """Return whether a file has the name of the Trainer's state, or begins like one."""
    return path.name == STATE or (path.name not in _NOT_LOGS and '"log_history"' in head_of(path))


def is_earlier_copy(earlier: Path, later: Path) -> bool:
    """Return whether one state's last rows stand, byte for byte, at the same place in the log of another.

    The states of one training do, so they need not be parsed. False only means that this quick look cannot tell.
    """
    try:
        with earlier.open("rb") as own, later.open("rb") as other:
            start, other_start = (file.read(_HEAD_BYTES).find(b'"log_history"') for file in (own, other))
            tail_start = own.seek(max(start, earlier.stat().st_size - _HEAD_BYTES, 0))
            rows = _LAST_ROWS.match(own.read())
            other.seek(max(tail_start - start + other_start, 0))
            return min(start, other_start) >= 0 and rows is not None and other.read(len(rows[0])) == rows[0]
    except OSError:
        return False


def is_json_lines(path: Path) -> bool:
    """Return whether one of the file's first lines has both a step and a loss or score."""
    return any(_JSONL_STEP.search(line) and _JSONL_VALUE.search(line) for line in head_of(path).splitlines())


def is_console_output(path: Path) -> bool:
    """Return whether samples of a file show something that only the Trainer prints."""
    return path.name not in _NOT_LOGS and bool(_CONSOLE_SIGN.search(_sampled(path, _CONSOLE_SAMPLES)))


def is_table_of_a_log(path: Path) -> bool:
    """Return whether a file begins with the header of a log, as opposed to a dataset's."""
    layout = layout_of(head_of(path).encode()) if path.name not in (*_NOT_LOGS, CARD) else None
    return layout is not None and layout.is_a_log


def has_training_output(path: Path) -> bool:
    """Return whether a notebook has any text that the Trainer shows. It is searched in pieces, not parsed."""
    with path.open("rb") as file:
        text = b""
        while chunk := file.read(2**22):
            text = text[-100:] + chunk.replace(b"\0", b"")
            if any(sign in text for sign in _NOTEBOOK_SIGNS):
                return True
    return False


def has_results_table(path: Path) -> bool:
    """Return whether a model card has the Trainer's "Training results" table."""
    if path.stat().st_size > MAX_SIDE_BYTES:
        return False
    return bool(results_table(relevant_part(text_of(path.read_bytes(), path, is_strict=False))))


def may_be_a_lost_log(path: Path, suffixes: Collection[str] = (".json",)) -> bool:
    """Return whether a file among logs deserves a report or an error, although it is not recognised as one.

    That is a state which has lost its log, a bare log_history, or a Git LFS pointer with one of these suffixes.
    """
    is_something_else = path.name == STATE or is_side_file(path.name) or path.name.startswith(("tokenizer", "vocab"))
    if path.suffix.lower() not in suffixes or is_something_else or not path.is_file():
        return False
    try:
        head = head_of(path)
    except OSError:
        return False
    if head.startswith(LFS_POINTER):
        return True
    if path.suffix.lower() != ".json" or '"log_history"' in head:
        return False
    is_a_bare_list = head.lstrip().startswith("[") and _JSONL_STEP.search(head) and _JSONL_VALUE.search(head)
    return bool(is_a_bare_list) or not head.strip("\0 \t\r\n") or '"best_model_checkpoint"' in head


def head_of(path: Path) -> str:
    """Return the beginning of a text file."""
    return _sampled(path, 1)


def _sampled(path: Path, samples: int) -> str:
    with path.open("rb") as file:
        data = file.read(_HEAD_BYTES)
        last_start = path.stat().st_size - _HEAD_BYTES
        if last_start <= 0:  # The head is all of it.
            samples = 1
        for number in range(1, samples):
            file.seek(last_start * number // (samples - 1) // 4 * 4)  # On a character of UTF-16 or UTF-32 too.
            data += file.read(_HEAD_BYTES)
    return text_of(data, path, is_strict=False)
