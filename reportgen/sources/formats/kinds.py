"""The kinds of log. One record says how to find a kind, on disk and on the Hub, and how to read it."""

from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from reportgen.errors import InputError
from reportgen.sources.formats import detection
from reportgen.sources.source import CARD, STATE, Parsed, error_stream_of, short_name
from reportgen.sources.text import LFS_POINTER
from reportgen.sources.values import limits_explained

if TYPE_CHECKING:
    from reportgen.config.schema import Columns
    from reportgen.sources.formats.launch import Launch
    from reportgen.sources.hashing_reader import HashingReader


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
        recognises=detection.is_state,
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
        recognises=detection.is_json_lines,
        reader="jsonl:read_jsonl",
        generic_names=("trainer_log.jsonl", "logging.jsonl"),
    ),
    LogKind(
        name="console",
        on_disk=("*.log", "*.out", "*.err", "*.txt"),
        on_the_hub=("*.log", "*.out", "*.err"),
        recognises=detection.is_console_output,
        reader="console.reader:read_console",
        generic_names=("train.log", "training.log", "output.log", "nohup.out"),
    ),
    LogKind(
        name="csv",
        on_disk=("*.csv", "*.tsv", "*.log", "*.txt"),
        on_the_hub=("metrics.csv", "results.csv"),
        recognises=detection.is_table_of_a_log,
        reader="table.reader:read_table",
        generic_names=("metrics.csv", "results.csv"),
        is_a_copy=True,
        takes_columns=True,
    ),
    LogKind(
        name="notebook",
        on_disk=("*.ipynb",),
        on_the_hub=("*.ipynb",),
        recognises=detection.has_training_output,
        reader="notebook.reader:read_notebook",
        is_a_copy=True,
    ),
    LogKind(
        name="card",
        on_disk=(CARD,),
        on_the_hub=(CARD,),
        recognises=detection.has_results_table,
        reader="card_table:read_card_table",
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
    suffix, head = path.suffix.lower(), detection.head_of(path).lstrip("\0 \t\r\n") if path.is_file() else ""
    if kind := {".csv": "csv", ".tsv": "csv", ".ipynb": "notebook", ".json": "state"}.get(suffix):
        return kind
    if head and detection.is_table_of_a_log(path):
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
