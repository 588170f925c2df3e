"""Reads JSON lines: LLaMA-Factory's trainer_log.jsonl, ms-swift's logging.jsonl, and plain rows with a step."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from reportgen.sources.file_names import MAX_STATE_BYTES
from reportgen.sources.formats.keys import STEP_OF_TOTAL_KEYS, stated_position
from reportgen.sources.formats.launch import STEP_KEYS, Launch, Row, Rows, refuse_too_many_rows
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.values import as_seconds, as_step, numbers_in
from reportgen.wording import count

_LLAMA_FACTORY_NAMES = {"lr": "learning_rate", "accuracy": "rewards/accuracies"}
_PROGRESS_KEYS = {*STEP_KEYS, *STEP_OF_TOTAL_KEYS, "current_steps", "total_steps", "percentage"}
_CLOSING_FIELDS = ("best_metric", "best_model_checkpoint")
_LONGEST_ROW = 2**24


@dataclass
class _JsonlLaunch:
    rows: Rows = field(default_factory=Rows)
    fields: dict[str, Any] = field(default_factory=dict)
    seconds_left: float | None = None


def read_jsonl(path: Path, file_reader: HashingReader) -> list[Launch]:
    """Return the launches in a file of JSON lines. Another plan shows that a new one has begun."""
    refuse_too_many_rows(path, b"\n{")
    launches, unreadable, last_was_unreadable = [_JsonlLaunch()], 0, False
    for line in _lines(path, file_reader):
        try:
            row = from_json(line)
        except ValueError:
            row = None
        last_was_unreadable = not isinstance(row, dict)
        if isinstance(row, dict):
            _add(row, launches)
        else:
            unreadable += 1
    unreadable -= last_was_unreadable  # That one may just be half written.
    notices = (f"{path.name} has {count(unreadable, 'line')} that could not be read.",) if unreadable else ()
    return [
        Launch(
            one.fields,
            one.rows.blocks(),
            one.rows.count,
            notices=notices,
            seconds_left=one.seconds_left,
            is_the_trainers=bool(one.fields.get("max_steps")),
            may_restart=True,
        )
        for one in launches
        if one.rows.count
    ]


def _lines(path: Path, file_reader: HashingReader) -> Iterator[bytes]:
    rest = b""
    for chunk in file_reader.stream_text(path, MAX_STATE_BYTES):
        *lines, rest = (rest + chunk).split(b"\n")
        yield from filter(bytes.strip, lines)
        if len(rest) > _LONGEST_ROW:
            rest = b"?"
    if rest.strip():
        yield rest


def _add(logged: Row, launches: list[_JsonlLaunch]) -> None:
    if "log_history" in logged:  # ms-swift's closing line, which repeats all rows.
        launches[-1].fields |= {key: logged.get(key) for key in _CLOSING_FIELDS}
        return
    step, planned = _position(logged)
    # Only numbers are taken: text may hold paths or host names.
    row = numbers_in({key: value for key, value in logged.items() if key not in _PROGRESS_KEYS}, set())
    if "current_steps" in logged:
        row = {_LLAMA_FACTORY_NAMES.get(key, key): value for key, value in row.items()}
    if step is None:
        if row:
            launches[-1].rows.add(row)
        return
    if planned and launches[-1].fields.get("max_steps") not in (None, planned):
        launches.append(_JsonlLaunch())
    launch = launches[-1]
    launch.rows.add(row | {"step": step})
    launch.fields["max_steps"] = planned or launch.fields.get("max_steps")
    launch.seconds_left = as_seconds(logged.get("remaining_time"))


def _position(row: Row) -> tuple[int | None, int | None]:
    """Return a row's step and the planned number of steps."""
    step, planned = stated_position(row)
    if planned is not None:
        return step, planned
    key = next((key for key in ("current_steps", *STEP_KEYS) if key in row), None)
    return as_step(row[key]) if key else step, as_step(row.get("total_steps"))
