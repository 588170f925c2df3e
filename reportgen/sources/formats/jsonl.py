"""Reads JSON lines: LLaMA-Factory's trainer_log.jsonl, ms-swift's logging.jsonl, and plain rows with a step."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from reportgen.sources.formats.blocks import STEP_KEYS, Row
from reportgen.sources.formats.keys import STEP_OF_TOTAL_KEYS, is_summary, is_training_row, stated_position
from reportgen.sources.formats.log import Log, Rows, refuse_too_many_rows
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.source import MAX_STATE_BYTES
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
    last_step: int = -1
    """The step of the latest training row."""
    furthest_step: int = -1
    interval: int = 0
    """The largest step forward between two training rows."""
    has_two_writers: bool = False
    has_summary: bool = False
    seconds_left: float | None = None


def read_jsonl(path: Path, file_reader: HashingReader) -> list[Log]:
    """Return a Log for each launch in a file of JSON lines."""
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
        Log(
            one.fields,
            one.rows.blocks(),
            one.rows.count,
            notices=notices,
            seconds_left=one.seconds_left,
            stops_at_its_end=one.has_summary,
            is_the_trainers=bool(one.fields.get("max_steps")),
            has_two_writers=one.has_two_writers,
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
    if is_training_row(row):
        _follow_the_step(step, launches)
    launch = launches[-1]
    launch.rows.add(row | {"step": step})
    launch.has_summary = launch.has_summary or ("train_runtime" in row and is_summary(row, only_one=True))
    launch.fields["max_steps"] = planned or launch.fields.get("max_steps")
    launch.seconds_left = as_seconds(logged.get("remaining_time"))


def _follow_the_step(step: int, launches: list[_JsonlLaunch]) -> None:
    """Start a launch where the step goes back. Undo that if the step then jumps to where the last launch left off."""
    launch = launches[-1]
    if len(launches) > 1 and not launch.has_two_writers and _is_still_writing(launches[-2], step, launch):
        second_writer = launches.pop()
        launch = launches[-1]
        launch.rows.extend(second_writer.rows)
        launch.has_two_writers = True
    elif step < launch.last_step and not launch.has_two_writers:
        launch = _JsonlLaunch()
        launches.append(launch)
    elif launch.last_step >= 0 and not launch.has_two_writers:
        launch.interval = max(launch.interval, step - launch.last_step)
    launch.last_step, launch.furthest_step = step, max(launch.furthest_step, step)


def _is_still_writing(earlier: _JsonlLaunch, step: int, later: _JsonlLaunch) -> bool:
    """Return whether a step is the next one of the earlier launch, and too far ahead to be the later one's."""
    is_next = earlier.furthest_step < step <= earlier.furthest_step + earlier.interval
    return is_next and step - later.last_step > max(earlier.interval, later.interval)


def _position(row: Row) -> tuple[int | None, int | None]:
    """Return a row's step and the planned number of steps."""
    step, planned = stated_position(row)
    if planned is not None:
        return step, planned
    key = next((key for key in ("current_steps", *STEP_KEYS) if key in row), None)
    return as_step(row[key]) if key else step, as_step(row.get("total_steps"))
