"""Keeps one run's training_record.json in step with the training, across launches and scripts.

During a training, the record in memory is the true one. Outside a training the file is, because another Trainer or
another script may have written it.
"""

import json
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from reportgen.callback.pushes import is_pushing
from reportgen.publish.atomic import write_atomically
from reportgen.run import Provenance, RecordedEvaluation, Setup
from reportgen.sources.file_names import RECORD, STATE
from reportgen.sources.find.folders import checkpoint_steps
from reportgen.sources.setup.record import decode_setup, encode_record
from reportgen.sources.values import as_finite

_WAITING_FOLDER = "_record"
"""Holds the record while a push runs in the background. A push leaves out whatever begins with an underscore."""

_PAUSE_PER_WRITING_TIME = 200
"""Between checkpoints, writing the record takes at most 0.5% of the training's time."""


class Record:
    """The contents of a training_record.json."""

    def __init__(self, setup: Setup | None = None, first_loss: float | None = None) -> None:
        self.setup = setup or Setup()
        self.provenance = self.setup.provenance or Provenance()
        self.evaluations: list[RecordedEvaluation] = list(self.provenance.evaluations)
        self.first_loss = first_loss
        self._next_write = 0.0
        self._written: tuple[object, ...] | None = None

    @classmethod
    def read(cls, folder: Path) -> "Record":
        """Return a folder's record. It is empty if the folder has none that can be read."""
        try:
            fields = json.loads(_newest_file(folder).read_bytes())
            return cls(decode_setup(fields), as_finite(fields.get("first_loss")))
        except (OSError, ValueError):
            return cls()

    def full_setup(self) -> Setup:
        """Return the setup with its provenance and evaluations."""
        return replace(self.setup, provenance=replace(self.provenance, evaluations=tuple(self.evaluations)))

    def write(self, folder: Path, *, may_push: bool) -> None:
        """Write the record. During a push, it goes into a folder that is not uploaded."""
        start = time.monotonic()
        contents = encode_record(self.full_setup(), self.first_loss)
        if may_push and is_pushing():
            write_atomically(folder / _WAITING_FOLDER / RECORD, contents)
        else:
            write_atomically(folder / RECORD, contents)
            _delete_waiting_record(folder)
        self._written = _identify_file(folder)
        end = time.monotonic()
        self._next_write = end + (end - start) * _PAUSE_PER_WRITING_TIME

    def is_due(self) -> bool:
        """Return whether enough time has passed since the last write."""
        return time.monotonic() >= self._next_write

    def is_in(self, folder: Path) -> bool:
        """Return whether the folder's record is still the file that this one wrote."""
        return self._written is not None and self._written == _identify_file(folder)

    def continue_from(self, earlier: "Record", state: Any) -> None:
        """Take over what an earlier launch has recorded, up to the checkpoint that this launch resumes from."""
        is_other_training = earlier.first_loss is not None and first_logged_loss(state) not in (
            None,
            earlier.first_loss,
        )
        if is_other_training:
            return
        self.provenance = replace(self.provenance, starting_weights=earlier.provenance.starting_weights)
        for evaluation in earlier.evaluations:
            # One that followed the training is dropped later, when `PredictionSaver` has seen which file it has.
            if evaluation.step <= state.global_step or evaluation.when == "after":
                self.evaluations.append(evaluation)


def first_logged_loss(state: Any) -> float | None:
    """Return the first training loss, which tells a record from that of another training in the same folder."""
    for row in state.log_history:
        if "loss" in row:
            return as_finite(row["loss"])
    return None


def last_trained_step(folder: Path, record: Record) -> int | None:
    """Return the step that the training in a folder has reached, or None if nothing was trained there."""
    try:
        return int(json.loads((folder / STATE).read_bytes())["global_step"])
    except (OSError, ValueError, LookupError, TypeError):
        steps = [evaluation.step for evaluation in record.evaluations if evaluation.when != "before"]
        return max([*steps, *checkpoint_steps(folder)[0]], default=None)


def release_waiting_record(folder: Path) -> None:
    """Put a record that was written during a push in its place. No push may be under way."""
    waiting = folder / _WAITING_FOLDER / RECORD
    if waiting.is_file():
        write_atomically(folder / RECORD, waiting.read_bytes())
        _delete_waiting_record(folder)


def _delete_waiting_record(folder: Path) -> None:
    waiting = folder / _WAITING_FOLDER / RECORD
    if waiting.is_file():
        waiting.unlink()
        with suppress(OSError):  # The folder has someone else's files too.
            waiting.parent.rmdir()


def _newest_file(folder: Path) -> Path:
    waiting = folder / _WAITING_FOLDER / RECORD
    return waiting if waiting.is_file() else folder / RECORD


def _identify_file(folder: Path) -> tuple[object, ...] | None:
    path = _newest_file(folder)
    try:
        stat = path.stat()
    except OSError:
        return None
    return (path, stat.st_ino, stat.st_mtime_ns, stat.st_size)
