"""Reads the fields of the state that lie outside log_history. Other kinds of log supply a few under the same names.

In a trainer_state.json they look like this:

    {
      "best_metric": 0.91,
      "best_model_checkpoint": "out/checkpoint-500",
      "epoch": 2.0,
      "logging_steps": 10,
      "num_train_epochs": 3,
      "stateful_callbacks": {"TrainerControl": {"args": {"should_training_stop": false}}}
    }
"""

import re
from collections.abc import Mapping
from typing import Any

from reportgen.run import Header, RecordedBest
from reportgen.sources.file_names import checkpoint_step
from reportgen.sources.values import MAX_COUNT, as_finite, as_positive, as_step


def read_header(fields: Mapping[str, Any]) -> Header:
    """Return the state's fields, with None for each that is missing or unusable."""
    epoch = None
    planned_epochs = None
    if counts_epochs(fields):
        epoch = as_positive(fields.get("epoch"))
        planned_epochs = as_positive(fields.get("num_train_epochs"))
    patience = _callback_argument(fields, "EarlyStoppingCallback", "early_stopping_patience")

    # For most counts, 0 is only a placeholder.
    return Header(
        epoch=epoch,
        planned_epochs=planned_epochs,
        logging_steps=as_step(fields.get("logging_steps")) or None,
        save_steps=as_step(fields.get("save_steps")) or None,
        device_batch_size=as_step(fields.get("train_batch_size")) or None,
        flops=as_positive(fields.get("total_flos")),
        tokens=as_step(fields.get("num_input_tokens_seen")) or None,
        patience=as_step(patience),
        best=_recorded_best(fields),
    )


def counts_epochs(fields: Mapping[str, Any]) -> bool:
    """Return whether `epoch` counts real passes. For data of no known length, the plan is 2^63-1 epochs."""
    planned_epochs = as_finite(fields.get("num_train_epochs"))
    return planned_epochs is None or planned_epochs < MAX_COUNT


def was_told_to_stop(fields: Mapping[str, Any]) -> bool:
    """Return whether the state was saved after a callback, or the last step, had ended training."""
    return _callback_argument(fields, "TrainerControl", "should_training_stop") in (True, "true")


def checkpoint_folder(path: str) -> str:
    """Return the last part of a POSIX or Windows path. The rest may name the user."""
    return re.split(r"[\\/]", path.rstrip("\\/"))[-1]


def _recorded_best(fields: Mapping[str, Any]) -> RecordedBest | None:
    """Return what the state says about the best checkpoint, or None if it has neither its score nor its folder."""
    path = fields.get("best_model_checkpoint")
    step_of_folder = None
    if isinstance(path, str):
        step_of_folder = checkpoint_step(checkpoint_folder(path))

    value = as_finite(fields.get("best_metric"))
    if value is None and step_of_folder is None:
        return None
    return RecordedBest(value, as_step(fields.get("best_global_step")), step_of_folder)


def _callback_argument(fields: Mapping[str, Any], callback: str, name: str) -> object:
    """Return an argument of a callback that is saved in the state, or None if any level above it is missing."""
    value: object = fields
    for key in ("stateful_callbacks", callback, "args", name):
        if not isinstance(value, Mapping):
            return None
        value = value.get(key)
    return value
