"""Reads JSON lines: LLaMA-Factory's trainer_log.jsonl, ms-swift's logging.jsonl, and plain rows with a step.

The three state their position in different ways:

    {"current_steps": 5, "total_steps": 100, "loss": 1.9, "lr": 5e-05, "remaining_time": "0:01:35"}
    {"global_step/max_steps": "5/100", "loss": 1.9, "learning_rate": 5e-05, "remaining_time": "1m 35s"}
    {"step": 5, "loss": 1.9}
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pydantic_core import from_json

from reportgen.run import RecordedBest
from reportgen.sources.file_names import MAX_STATE_BYTES, name_within_run
from reportgen.sources.formats.keys import STEP_OF_TOTAL_KEYS, stated_position
from reportgen.sources.formats.launch import STEP_KEYS, Ending, Launch, Origin, Plan, Row, Rows, refuse_too_many_rows
from reportgen.sources.formats.state_fields import recorded_best
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.values import as_seconds, as_step, numbers_in
from reportgen.wording import count

# The Trainer's key for each key that LLaMA-Factory renames.
_LLAMA_FACTORY_NAMES = {"lr": "learning_rate", "accuracy": "rewards/accuracies"}
# These keys tell how far training is, and are no series.
_PROGRESS_KEYS = {*STEP_KEYS, *STEP_OF_TOTAL_KEYS, "current_steps", "total_steps", "percentage"}
_MAX_LINE_BYTES = 2**24


@dataclass
class _JsonlLaunch:
    """What has been read of one launch so far."""

    rows: Rows = field(default_factory=Rows)
    max_steps: int | None = None
    best: RecordedBest | None = None
    seconds_left: float | None = None

    def finish(self, notices: tuple[str, ...]) -> Launch:
        return Launch(
            self.rows.blocks(),
            self.rows.count,
            Plan(max_steps=self.max_steps),
            Ending(best=self.best, seconds_left=self.seconds_left),
            Origin(is_trainer_log=bool(self.max_steps)),
            notices=notices,
        )


def read_jsonl(path: Path, file_reader: HashingReader) -> list[Launch]:
    """Return the launches in a file of JSON lines. A new one begins where the planned number of steps changes."""
    refuse_too_many_rows(path, b"\n{")
    launches = [_JsonlLaunch()]
    unreadable_count = 0
    last_was_unreadable = False
    for line in _read_lines(path, file_reader):
        try:
            logged = from_json(line)
        except ValueError:
            logged = None
        if isinstance(logged, dict):
            _add_line(logged, launches)
            last_was_unreadable = False
        else:
            unreadable_count += 1
            last_was_unreadable = True

    name = name_within_run(path)
    notices = []
    if last_was_unreadable:
        unreadable_count -= 1
        notices.append(f"Left out the last line of {name}, which seems incomplete.")
    if unreadable_count:
        notices.append(f"Left out {count(unreadable_count, 'line')} of {name} that could not be read.")
    return [launch.finish(tuple(notices)) for launch in launches if launch.rows.count]


def _read_lines(path: Path, file_reader: HashingReader) -> Iterator[bytes]:
    """Yield each line that is not blank."""
    unfinished_line = b""
    for chunk in file_reader.stream_text(path, MAX_STATE_BYTES):
        *lines, unfinished_line = (unfinished_line + chunk).split(b"\n")
        yield from filter(bytes.strip, lines)
        if len(unfinished_line) > _MAX_LINE_BYTES:
            # Free the memory, and let the line count as unreadable: no JSON starts like this.
            unfinished_line = b"?"
    if unfinished_line.strip():
        yield unfinished_line


def _add_line(logged: Row, launches: list[_JsonlLaunch]) -> None:
    """Add a parsed line to the last launch, or to a new one if it states another plan."""
    launch = launches[-1]
    if "log_history" in logged:  # ms-swift's closing line, which repeats all rows.
        launch.best = recorded_best(logged)
        return

    step, planned_steps = _read_position(logged)
    # Only numbers are taken: text may hold paths or host names.
    values = {key: value for key, value in logged.items() if key not in _PROGRESS_KEYS}
    row = numbers_in(values, set())
    if "current_steps" in logged:
        row = {_LLAMA_FACTORY_NAMES.get(key, key): value for key, value in row.items()}
    if step is None:
        if row:
            launch.rows.add(row)
        return

    if planned_steps and launch.max_steps not in (None, planned_steps):
        launch = _JsonlLaunch()
        launches.append(launch)
    launch.rows.add(row | {"step": step})
    launch.max_steps = planned_steps or launch.max_steps
    launch.seconds_left = as_seconds(logged.get("remaining_time"))


def _read_position(logged: Row) -> tuple[int | None, int | None]:
    """Return a line's step and the planned number of steps."""
    step, planned_steps = stated_position(logged)
    if planned_steps is not None:
        return step, planned_steps
    for key in ("current_steps", *STEP_KEYS):
        if key in logged:
            step = as_step(logged[key])
            break
    return step, as_step(logged.get("total_steps"))
