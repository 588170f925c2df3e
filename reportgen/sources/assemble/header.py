"""Reads the fields of the state that lie outside log_history."""

import re
from collections.abc import Mapping
from typing import Any

from reportgen.run import Header, RecordedBest
from reportgen.sources.file_names import checkpoint_step
from reportgen.sources.values import MAX_COUNT, as_finite, as_positive, as_step


def read_header(fields: Mapping[str, Any]) -> Header:
    """Return the state's fields, with None for each that is missing or unusable."""
    epochs = fields if counts_epochs(fields) else {}
    return Header(
        epoch=as_positive(epochs.get("epoch")),
        planned_epochs=as_positive(epochs.get("num_train_epochs")),
        logging_steps=as_step(fields.get("logging_steps")) or None,
        save_steps=as_step(fields.get("save_steps")) or None,
        device_batch_size=as_step(fields.get("train_batch_size")) or None,
        flops=as_positive(fields.get("total_flos")),
        tokens=as_step(fields.get("num_input_tokens_seen")) or None,
        patience=as_step(_callback_argument(fields, "EarlyStoppingCallback", "early_stopping_patience")),
        best=_best(fields),
    )


def counts_epochs(fields: Mapping[str, Any]) -> bool:
    """Return whether `epoch` counts real passes. For data of no known length, the plan is 2^63-1 epochs."""
    return (as_finite(fields.get("num_train_epochs")) or 0) < MAX_COUNT


def was_told_to_stop(fields: Mapping[str, Any]) -> bool:
    """Return whether the state was saved after a callback, or the last step, had ended training."""
    return _callback_argument(fields, "TrainerControl", "should_training_stop") in (True, "true")


def checkpoint_folder(path: str) -> str:
    """Return the last part of a POSIX or Windows path. The rest may name the user."""
    return re.split(r"[\\/]", path.rstrip("\\/"))[-1]


def _best(fields: Mapping[str, Any]) -> RecordedBest | None:
    path = fields.get("best_model_checkpoint")
    checkpoint = checkpoint_step(checkpoint_folder(path)) if isinstance(path, str) else None
    value = as_finite(fields.get("best_metric"))
    if value is None and checkpoint is None:
        return None
    return RecordedBest(value, as_step(fields.get("best_global_step")), checkpoint)


def _callback_argument(fields: Mapping[str, Any], callback: str, name: str) -> object:
    found: object = fields
    for key in ("stateful_callbacks", callback, "args", name):
        found = found.get(key) if isinstance(found, Mapping) else None
    return found
