"""Lists the kinds of log. One record says how to find a kind, on disk and on the Hub, and how to read it."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from reportgen.errors import InputError
from reportgen.sources.file_names import CARD, MAX_SIDE_BYTES, STATE, error_stream_of, is_side_file, short_name
from reportgen.sources.formats.card_file import relevant_part, results_table
from reportgen.sources.formats.table.layout import layout_of
from reportgen.sources.hashing_reader import HashingReader, Parsed
from reportgen.sources.text import LFS_POINTER, text_of
from reportgen.sources.values import limits_explained

if TYPE_CHECKING:
    from reportgen.config.schema import Columns
    from reportgen.sources.formats.launch import Launch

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


@dataclass(frozen=True, kw_only=True)
class LogKind:
    name: str
    """What `sources` in the config calls it."""
    on_disk: tuple[str, ...]
    """Globs for the names of local files that are worth a look inside."""
    on_the_hub: tuple[str, ...]
    """Globs for the names of files that are worth a download. They are narrower, or we would fetch datasets."""
    recognises: Callable[[Path], bool]
    """Looks into a file with such a name, and returns whether it is a log of this kind."""
    reader: str
    """The function that reads it, as `module:function`. Readers load slowly, so it is imported on first use."""
    generic_names: tuple[str, ...] = ()
    """Globs for names that say nothing about the run, which is then named after its folder."""
    last_resort: bool = False
    """Whether it is read only if the run has no other log."""

    is_a_copy: bool = False
    """Whether such a file only shows what a training had logged elsewhere. It never adds to the runs of other logs."""
    takes_columns: bool = False
    """Whether the reader has a third argument, for the `columns` of the config."""

    def read(self, path: Path, file_reader: "HashingReader", columns: "Columns | None" = None) -> "list[Launch]":
        """Return the launches in a file, in its order. Raise an InputError if it cannot be read."""
        if path not in file_reader.parsed:
            reader = resolve_name(f"{__package__}.{self.reader}")
            with limits_explained(path):
                launches = reader(path, file_reader, columns) if self.takes_columns else reader(path, file_reader)
            names = map(short_name, filter(None, [path, error_stream_of(path)]))
            hashes = {name: file_reader.hashes[name] for name in names if name in file_reader.hashes}
            file_reader.parsed[path] = Parsed(launches, hashes)
        file_reader.hashes.update(file_reader.parsed[path].hashes)
        return file_reader.parsed[path].launches


EXPORT_ADVICE = (
    "export a CSV: in W&B with a chart's Export panel data, and in MLflow with Download as CSV on a metric's chart"
)

_LOOKED_FOR = {
    ".md": f'the Trainer\'s "Training results" table, in a file called {CARD}',
    ".jsonl": "lines of JSON with a step and a loss or score",
    **dict.fromkeys(
        (".log", ".out", ".err", ".txt"), "printed rows such as {'loss': 0.5, 'epoch': 1.0}, and for a table by step"
    ),
}

_RECORDS = (
    LogKind(
        name="state",
        on_disk=("*.json", "*.txt"),
        on_the_hub=(STATE,),
        recognises=is_state,
        reader="state:read_state",
        generic_names=(STATE,),
    ),
    LogKind(
        name="events",
        on_disk=("events.out.tfevents.*",),
        on_the_hub=("events.out.tfevents.*",),
        recognises=Path.is_file,
        reader="events:read_events",
        generic_names=("*",),
    ),
    LogKind(
        name="jsonl",
        on_disk=("*.jsonl",),
        on_the_hub=("trainer_log.jsonl", "logging.jsonl"),
        recognises=is_json_lines,
        reader="jsonl:read_jsonl",
        generic_names=("trainer_log.jsonl", "logging.jsonl"),
    ),
    LogKind(
        name="console",
        on_disk=("*.log", "*.out", "*.err", "*.txt"),
        on_the_hub=("*.log", "*.out", "*.err"),
        recognises=is_console_output,
        reader="console.reader:read_console",
        generic_names=("train.log", "training.log", "output.log", "nohup.out"),
    ),
    LogKind(
        name="csv",
        on_disk=("*.csv", "*.tsv", "*.log", "*.txt"),
        on_the_hub=("metrics.csv", "results.csv"),
        recognises=is_table_of_a_log,
        reader="table.reader:read_table",
        generic_names=("metrics.csv", "results.csv"),
        is_a_copy=True,
        takes_columns=True,
    ),
    LogKind(
        name="notebook",
        on_disk=("*.ipynb",),
        on_the_hub=("*.ipynb",),
        recognises=has_training_output,
        reader="notebook.reader:read_notebook",
        is_a_copy=True,
    ),
    LogKind(
        name="card",
        on_disk=(CARD,),
        on_the_hub=(CARD,),
        recognises=has_results_table,
        reader="trainer_table:read_card_table",
        generic_names=(CARD,),
        last_resort=True,
    ),
)
LOG_KINDS = {kind.name: kind for kind in _RECORDS}
"""By name, with the most exact kind first."""


def kind_of_file(path: Path) -> str | None:
    """Return the name of the kind of log that a local file is, or None if it is no log."""
    try:
        status = path.stat()
        if path.is_file():
            return _kind_by_contents(path, status.st_size, status.st_mtime_ns)
        return None
    except OSError:
        return None


def kind_of_named_file(path: Path) -> str:
    """Return the kind to read a file as if the user names it. If it is no log, that reader's error says why."""
    if kind := kind_of_file(path):
        return kind
    if path.suffix == ".wandb" or path.name in ("mlflow.db", "meta.yaml") or path.parent.name == "metrics":
        raise InputError(path, "is in a tracker's own format, which is not read", EXPORT_ADVICE)
    suffix, head = path.suffix.lower(), head_of(path).lstrip("\0 \t\r\n") if path.is_file() else ""
    if kind := {".csv": "csv", ".tsv": "csv", ".ipynb": "notebook", ".json": "state"}.get(suffix):
        return kind
    if head and is_table_of_a_log(path):
        return "csv"
    may_be_a_state = suffix == ".txt" and head.startswith(("{", "[{", "|", "<"))
    if suffix in _LOOKED_FOR and head and not head.startswith(LFS_POINTER) and not may_be_a_state:
        raise InputError(path, "has no rows of a training", f"we looked for {_LOOKED_FOR[suffix]}")
    return "state"


def kind_on_the_hub(file_name: str) -> str | None:
    """Return the name of the kind of log that a file on the Hub appears to be, from its name alone."""
    return next((kind.name for kind in _RECORDS if _matches(file_name, kind.on_the_hub)), None)


def has_generic_name(path: Path, kind: str) -> bool:
    """Return whether a log has a name such as train.log, which cannot serve as the name of its run."""
    return _matches(path.name, LOG_KINDS[kind].generic_names)


@lru_cache(maxsize=10_000)  # --watch asks about the same files again and again.
def _kind_by_contents(path: Path, size: int, modified: int) -> str | None:
    name = path.stem + path.suffix.lower()
    return next((kind.name for kind in _RECORDS if _matches(name, kind.on_disk) and kind.recognises(path)), None)


def _matches(file_name: str, globs: tuple[str, ...]) -> bool:
    return any(fnmatchcase(file_name, glob) for glob in globs)
