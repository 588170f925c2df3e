"""Lists the kinds of log. One record says how to find a kind, on disk and on the Hub, and how to read it.

A local file is of a kind if its name matches one of the kind's globs, and a quick look inside confirms it. The first
such kind counts. For example, `log.txt` may be a state, console output or a table, and is tried in that order. A file
that the user names may be of any kind, whatever it is called.
"""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from reportgen.errors import InputError
from reportgen.sources.file_names import CARD, MAX_SIDE_BYTES, STATE, error_stream_of, is_side_file, name_within_run
from reportgen.sources.formats.card_file import relevant_part, results_table
from reportgen.sources.formats.table.layout import begins_like_a_log
from reportgen.sources.hashing_reader import HashingReader, ParsedLog
from reportgen.sources.text import LFS_POINTER, decode_text
from reportgen.sources.values import explain_exceeded_limits

if TYPE_CHECKING:
    from reportgen.config.schema import Columns
    from reportgen.sources.formats.launch import Launch

EXPORT_ADVICE = 'export a chart as CSV ("Export panel data" in W&B, "Download as CSV" in MLflow)'

# The Trainer sorts its keys, which puts log_history within the first few hundred bytes.
_HEAD_BYTES = 64 * 1024
# A console log can begin with megabytes of other bars, and end in a long traceback, so it is sampled throughout.
_CONSOLE_SAMPLES = 8
_NOTEBOOK_CHUNK_BYTES = 2**22
_NOTEBOOK_OVERLAP_BYTES = 100  # The text that is looked for may lie across two chunks.

_NOT_LOGS = ("vocab.txt", "merges.txt", "requirements.txt")
_BLANK = "\0 \t\r\n"

_CONSOLE_SIGN = re.compile(
    r"\{'(?:loss|eval_[^']+|train_runtime)': "  # The start of a printed row.
    r"|'epoch': '?[\d.]+'?[,}]"  # The epoch in a printed row.
    r"|\*\*\* Running training \*\*\*"  # The Trainer's banner.
    r"|transformers[/\\]trainer\.py\", line"  # A frame of a traceback.
)
_NOTEBOOK_SIGNS = (b", Epoch ", b"{'loss': ", b"TrainOutput(global_step=")
_JSON_STEP = re.compile(r'"(?:step|global_step|current_steps|global_step/max_steps|iteration)"\s*:\s*"?\d')
_JSON_SCORE = re.compile(r'"(?:[\w/]*loss|eval[_/][^"]+|reward)"\s*:\s*"?(?:-?\d|NaN)')
_LIST_OF_OBJECTS = re.compile(r"\s*\[\s*\{")
_NOTEBOOK_START = re.compile(r'\s*\{\s*"(?:cells|nbformat|nbformat_minor)"\s*:')
_EVENTS_VERSION = b"brain.Event:"  # The first record of an event file states this, within its first bytes.
_SIGNATURE_BYTES = 64
_WANDB_START = b":W&B"
# Everything up to the brace that closes the last row of a state's log.
_UP_TO_LAST_ROW = re.compile(rb".*\}(?=\s*\]\s*[,}])", re.DOTALL)

# If the user names a file that no kind recognises, its suffix decides which reader explains why,
_KIND_BY_SUFFIX = {".csv": "csv", ".tsv": "csv", ".ipynb": "notebook", ".json": "state"}
# or what the error says that we looked for.
_LOOKED_FOR_IN_TEXT = "printed rows such as {'loss': 0.5, 'epoch': 1.0}, or a table with a step column"
_LOOKED_FOR_BY_SUFFIX = {
    ".md": 'the Trainer\'s "Training results" table',
    ".jsonl": "lines of JSON with a step and a loss or score",
}
_CONSOLE_SUFFIXES = (".log", ".out", ".err")


@dataclass(frozen=True, kw_only=True)
class LogKind:
    """Says how to find and read one kind of log."""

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
    has_signature: Callable[[Path], bool] | None = None
    """Whether a file of any name begins as only this kind does. Set it if `recognises` relies on the name."""
    generic_names: tuple[str, ...] = ()
    """Globs for names that say nothing about the run, which is then named after its folder."""
    last_resort: bool = False
    """Whether it is read only if the run has no other log."""
    is_a_copy: bool = False
    """Whether such a file only shows what a training had logged elsewhere. It never adds to the runs of other logs."""
    takes_columns: bool = False
    """Whether the reader has a third argument, for the `columns` of the config."""

    def read(self, path: Path, file_reader: "HashingReader", columns: "Columns | None" = None) -> "list[Launch]":
        """Return the launches in a file, in its order. Raise an InputError if it cannot be read.

        The file is parsed only the first time.
        """
        if path not in file_reader.parsed:
            file_reader.parsed[path] = self._parse(path, file_reader, columns)
        parsed = file_reader.parsed[path]
        file_reader.hashes.update(parsed.hashes)
        return parsed.launches

    def _parse(self, path: Path, file_reader: "HashingReader", columns: "Columns | None") -> ParsedLog:
        reader = resolve_name(f"{__package__}.{self.reader}")
        with explain_exceeded_limits(path):
            if self.takes_columns:
                launches = reader(path, file_reader, columns)
            else:
                launches = reader(path, file_reader)

        files = [path]
        if error_stream := error_stream_of(path):
            files.append(error_stream)
        hashes = {}
        for file in files:
            name = name_within_run(file)
            if name in file_reader.hashes:
                hashes[name] = file_reader.hashes[name]
        return ParsedLog(launches, hashes)


def _is_state(path: Path) -> bool:
    """Return whether a file has the name of the Trainer's state, or begins like one."""
    if path.name == STATE:
        return True
    if path.name in _NOT_LOGS:
        return False
    # ms-swift's JSON lines end in one that repeats all rows under this key.
    before_the_log, key, _ = head_of(path).partition('"log_history"')
    return bool(key) and not _has_json_row(before_the_log.rpartition("\n")[0])


def _is_bare_history(head: str) -> bool:
    """Return whether a text begins like a log_history without the state around it."""
    return _LIST_OF_OBJECTS.match(head) is not None and _has_step_and_score(head)


def _begins_like_events(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(_SIGNATURE_BYTES)
    return b"\0" in start and _EVENTS_VERSION in start


def _begins_like_wandb(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_WANDB_START)) == _WANDB_START


def _begins_like_notebook(path: Path) -> bool:
    return _NOTEBOOK_START.match(head_of(path)) is not None


def _is_json_lines(path: Path) -> bool:
    """Return whether one of the file's first lines has both a step and a loss or score."""
    head = head_of(path)
    return _has_json_row(head) and not _is_bare_history(head)


def _has_json_row(text: str) -> bool:
    for line in text.splitlines():
        is_a_whole_state = '"log_history"' in line
        if line.lstrip().startswith("{") and _has_step_and_score(line) and not is_a_whole_state:
            return True
    return False


def _is_console_output(path: Path) -> bool:
    """Return whether samples of a file show something that only the Trainer prints."""
    if path.name in _NOT_LOGS:
        return False
    samples = _read_samples(path, _CONSOLE_SAMPLES)
    return _CONSOLE_SIGN.search(samples) is not None


def _is_log_table(path: Path) -> bool:
    """Return whether a file begins with the header of a log, as opposed to a dataset's."""
    if path.name in _NOT_LOGS or path.name == CARD:
        return False
    return begins_like_a_log(head_of(path))


def _has_training_output(path: Path) -> bool:
    """Return whether a notebook has any text that the Trainer shows. It is searched in pieces, not parsed."""
    with path.open("rb") as file:
        text = b""
        while chunk := file.read(_NOTEBOOK_CHUNK_BYTES):
            # Without its zero bytes, ASCII text in UTF-16 or UTF-32 reads as plain ASCII.
            text = text[-_NOTEBOOK_OVERLAP_BYTES:] + chunk.replace(b"\0", b"")
            if any(sign in text for sign in _NOTEBOOK_SIGNS):
                return True
    return False


def _has_results_table(path: Path) -> bool:
    """Return whether a model card has the Trainer's "Training results" table."""
    if path.stat().st_size > MAX_SIDE_BYTES:
        return False
    card = decode_text(path.read_bytes(), path, is_strict=False)
    return bool(results_table(relevant_part(card)))


_RECORDS = (
    LogKind(
        name="state",
        on_disk=("*.json", "*.txt"),
        on_the_hub=(STATE,),
        recognises=_is_state,
        reader="state:read_state",
        generic_names=(STATE,),
    ),
    LogKind(
        name="events",
        on_disk=("events.out.tfevents.*",),
        on_the_hub=("events.out.tfevents.*",),
        recognises=Path.is_file,
        reader="events:read_events",
        has_signature=_begins_like_events,
        generic_names=("*",),
    ),
    # Its values are no less exact than an event file's, but it lies outside the output folder, and a kill loses more.
    LogKind(
        name="wandb",
        on_disk=("*.wandb",),
        on_the_hub=("run-*.wandb",),
        recognises=Path.is_file,
        reader="wandb_file:read_wandb",
        has_signature=_begins_like_wandb,
        generic_names=("run-*.wandb",),
    ),
    LogKind(
        name="jsonl",
        on_disk=("*.jsonl",),
        on_the_hub=("trainer_log.jsonl", "logging.jsonl"),
        recognises=_is_json_lines,
        reader="jsonl:read_jsonl",
        generic_names=("trainer_log.jsonl", "logging.jsonl"),
    ),
    LogKind(
        name="console",
        on_disk=("*.log", "*.out", "*.err", "*.txt"),
        on_the_hub=("*.log", "*.out", "*.err"),
        recognises=_is_console_output,
        reader="console.reader:read_console",
        generic_names=("train.log", "training.log", "output.log", "nohup.out"),
    ),
    LogKind(
        name="csv",
        on_disk=("*.csv", "*.tsv", "*.log", "*.txt"),
        on_the_hub=("metrics.csv", "results.csv"),
        recognises=_is_log_table,
        reader="table.reader:read_table",
        generic_names=("metrics.csv", "results.csv"),
        is_a_copy=True,
        takes_columns=True,
    ),
    LogKind(
        name="notebook",
        on_disk=("*.ipynb",),
        on_the_hub=("*.ipynb",),
        recognises=_has_training_output,
        reader="notebook.reader:read_notebook",
        has_signature=_begins_like_notebook,
        is_a_copy=True,
    ),
    LogKind(
        name="card",
        on_disk=(CARD,),
        on_the_hub=(CARD,),
        recognises=_has_results_table,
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


def kind_under_any_name(path: Path) -> str | None:
    """Return the kind of log that a local file is, even if that kind usually has another name, or None."""
    try:
        if not path.is_file():
            return None
        for kind in _RECORDS:
            if kind.has_signature and kind.has_signature(path):
                return kind.name
        usual_kind = kind_of_file(path)
        if usual_kind and not LOG_KINDS[usual_kind].has_signature:
            return usual_kind
        if _is_bare_history(head_of(path)):
            return "state"
        for kind in _RECORDS:
            if not kind.has_signature and kind.recognises(path):
                return kind.name
    except OSError:
        return None
    return usual_kind


def kind_of_named_file(path: Path) -> str:
    """Return the kind to read a file as if the user names it. If it is no log, that reader's error says why."""
    if kind := kind_under_any_name(path):
        return kind
    if _is_tracker_storage(path):
        raise InputError(path, "is in an unsupported tracker format", EXPORT_ADVICE)

    suffix = path.suffix.lower()
    if suffix in _KIND_BY_SUFFIX:
        return _KIND_BY_SUFFIX[suffix]

    # The reader of states explains an empty file, a Git LFS pointer, binary data, broken JSON and a saved web page.
    head = head_of(path).lstrip(_BLANK) if path.is_file() else ""
    if not head or head.startswith(LFS_POINTER):
        return "state"
    has_suffix_of_other_kind = suffix in _LOOKED_FOR_BY_SUFFIX or suffix in _CONSOLE_SUFFIXES
    if not has_suffix_of_other_kind and (head.startswith(("{", "[{", "[\n", "|", "<")) or "\0" in head):
        return "state"
    looked_for = _LOOKED_FOR_BY_SUFFIX.get(suffix, _LOOKED_FOR_IN_TEXT)
    raise InputError(path, "contains no training log", f"expected {looked_for}")


def kind_on_the_hub(file_name: str) -> str | None:
    """Return the name of the kind of log that a file on the Hub appears to be, from its name alone."""
    for kind in _RECORDS:
        if _matches_any(file_name, kind.on_the_hub):
            return kind.name
    return None


def has_generic_name(path: Path, kind: str) -> bool:
    """Return whether a log has a name such as train.log, which cannot serve as the name of its run."""
    return _matches_any(path.name, LOG_KINDS[kind].generic_names)


def may_be_a_lost_log(path: Path, suffixes: Collection[str] = (".json",)) -> bool:
    """Return whether a file among logs deserves a report or an error, although it is not recognised as one.

    That is a state which has lost its log, a bare log_history, or a Git LFS pointer with one of these suffixes.
    """
    suffix = path.suffix.lower()
    is_tokenizer_file = path.name.startswith(("tokenizer", "vocab"))
    is_known_file = path.name == STATE or is_side_file(path.name) or is_tokenizer_file
    if suffix not in suffixes or is_known_file or not path.is_file():
        return False
    try:
        head = head_of(path)
    except OSError:
        return False

    if head.startswith(LFS_POINTER):
        return True
    if suffix != ".json" or '"log_history"' in head:
        return False
    is_blank = not head.strip(_BLANK)
    return _is_bare_history(head) or is_blank or '"best_model_checkpoint"' in head


def is_earlier_copy(earlier: Path, later: Path) -> bool:
    """Return whether one state's last rows stand, byte for byte, at the same place in the log of another.

    The states of one training do, so they need not be parsed. False only means that this quick look cannot tell.
    """
    try:
        with earlier.open("rb") as earlier_file, later.open("rb") as later_file:
            earlier_log_start = earlier_file.read(_HEAD_BYTES).find(b'"log_history"')
            later_log_start = later_file.read(_HEAD_BYTES).find(b'"log_history"')
            if earlier_log_start < 0 or later_log_start < 0:
                return False

            tail_start = max(earlier_log_start, earlier.stat().st_size - _HEAD_BYTES)
            earlier_file.seek(tail_start)
            found = _UP_TO_LAST_ROW.match(earlier_file.read())
            if found is None:
                return False
            last_rows = found.group()

            # The fields before the log differ in length, so the place is counted from the start of the log.
            later_file.seek(later_log_start + tail_start - earlier_log_start)
            return later_file.read(len(last_rows)) == last_rows
    except OSError:
        return False


def head_of(path: Path) -> str:
    """Return the beginning of a text file."""
    return _read_samples(path, 1)


def head_and_tail_of(path: Path) -> str:
    """Return the beginning and the end of a text file."""
    return _read_samples(path, 2)


def _read_samples(path: Path, sample_count: int) -> str:
    """Return evenly spaced pieces of a text file, joined into one text. The first piece is the file's beginning."""
    with path.open("rb") as file:
        data = file.read(_HEAD_BYTES)
        last_start = path.stat().st_size - _HEAD_BYTES
        if last_start <= 0:  # The head is all of it.
            sample_count = 1
        for number in range(1, sample_count):
            start = last_start * number // (sample_count - 1)
            file.seek(start - start % 4)  # A character of UTF-16 or UTF-32 begins there too.
            data += file.read(_HEAD_BYTES)
    return decode_text(data, path, is_strict=False)


@lru_cache(maxsize=10_000)  # --watch asks about the same files again and again.
def _kind_by_contents(path: Path, size: int, modified: int) -> str | None:
    """Return the first kind that fits a file. `size` and `modified` only make the cache notice a change."""
    name = path.stem + path.suffix.lower()
    for kind in _RECORDS:
        if _matches_any(name, kind.on_disk) and kind.recognises(path):
            return kind.name
    return None


def _is_tracker_storage(path: Path) -> bool:
    """Return whether a file is named like one in which MLflow stores a run."""
    return path.name in ("mlflow.db", "meta.yaml") or path.parent.name == "metrics"


def _has_step_and_score(json_text: str) -> bool:
    return bool(_JSON_STEP.search(json_text) and _JSON_SCORE.search(json_text))


def _matches_any(file_name: str, globs: tuple[str, ...]) -> bool:
    return any(fnmatchcase(file_name, glob) for glob in globs)
