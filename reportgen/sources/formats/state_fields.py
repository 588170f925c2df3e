"""Reads the fields of the state that lie outside log_history, which give the plan and the ending of a launch.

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

from reportgen.run import RecordedBest
from reportgen.sources.file_names import checkpoint_step
from reportgen.sources.formats.launch import Ending, Plan
from reportgen.sources.values import as_finite, as_positive, as_step


def read_plan(fields: Mapping[str, Any]) -> Plan:
    """Return the plan that a state records, with None for each field that is missing or unusable."""
    patience = _callback_argument(fields, "EarlyStoppingCallback", "early_stopping_patience")
    # For most counts, 0 is only a placeholder.
    return Plan(
        max_steps=as_step(fields.get("max_steps")) or None,
        epochs=as_positive(fields.get("num_train_epochs")),
        logging_steps=as_step(fields.get("logging_steps")) or None,
        save_steps=as_step(fields.get("save_steps")) or None,
        device_batch_size=as_step(fields.get("train_batch_size")) or None,
        patience=as_step(patience),
    )


def read_ending(fields: Mapping[str, Any], *, is_cut_off: bool) -> Ending:
    """Return how far training had got when the state was saved."""
    # This is set once a callback, or the last step, has ended training.
    was_told_to_stop = _callback_argument(fields, "TrainerControl", "should_training_stop") in (True, "true")
    return Ending(
        step=as_step(fields.get("global_step")),
        sign="seen" if was_told_to_stop else "never-recorded",
        is_cut_off=is_cut_off,
        best=recorded_best(fields),
        epoch=as_positive(fields.get("epoch")),
        flops=as_positive(fields.get("total_flos")),
        tokens=as_step(fields.get("num_input_tokens_seen")) or None,
    )


def checkpoint_folder(path: str) -> str:
    """Return the last part of a POSIX or Windows path. The rest may name the user."""
    return re.split(r"[\\/]", path.rstrip("\\/"))[-1]


def recorded_best(fields: Mapping[str, Any]) -> RecordedBest | None:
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
