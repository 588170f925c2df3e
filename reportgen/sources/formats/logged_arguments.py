"""Reads the training arguments that the Trainer hands to a tracker, such as TensorBoard, when training begins.

They are `TrainingArguments.to_dict()`, as JSON:

    {"output_dir": "out", "max_steps": -1, "num_train_epochs": 3.0, "logging_steps": 10, "save_strategy": "steps"}
"""

import math
from collections.abc import Mapping
from typing import Any

from reportgen.run import Setup
from reportgen.sources.formats.launch import Plan
from reportgen.sources.setup.settings import make_setup
from reportgen.sources.values import as_positive, as_step

_EPOCH_TOLERANCE = 1e-4  # As a share. An event file has its epochs as float32.


def plan_from_arguments(arguments: Mapping[str, Any], last_step: int, last_epoch: float | None) -> Plan:
    """Return the plan. The step and the epoch of the last training row show how many steps its epochs take."""
    max_steps = as_step(arguments.get("max_steps"))
    planned_epochs = None
    if not max_steps:  # max_steps overrides num_train_epochs.
        planned_epochs = as_positive(arguments.get("num_train_epochs"))
        max_steps = _steps_in_epochs(planned_epochs, last_step, last_epoch)

    save_steps = None
    if arguments.get("save_strategy") == "steps":
        save_steps = as_step(arguments.get("save_steps"))
    return Plan(
        max_steps=max_steps or None,
        epochs=planned_epochs,
        logging_steps=as_step(arguments.get("logging_steps")) or None,
        save_steps=save_steps or None,
    )


def setup_from_arguments(
    arguments: Mapping[str, Any], model_config: Mapping[str, Any], adapter_config: Mapping[str, Any] | None = None
) -> Setup:
    """Return the settings that are safe to publish."""
    # The arguments do not tell how many processes there were, and with this rank the batch size stays unknown.
    return make_setup({**arguments, "local_rank": 0}, model_config, adapter_config or {})


def output_dir_in(arguments: Mapping[str, Any]) -> str | None:
    """Return the output folder as the script gave it, which may be a private path."""
    output_dir = arguments.get("output_dir")
    return output_dir if isinstance(output_dir, str) else None


def _steps_in_epochs(epochs: float | None, last_step: int, last_epoch: float | None) -> int | None:
    """Return the number of steps in so many epochs, if the last row shows that an epoch is a whole number of steps."""
    last_epoch = as_positive(last_epoch)
    if not epochs or not last_epoch:
        return None
    steps_per_epoch = last_step / last_epoch
    if not as_step(steps_per_epoch * epochs):
        return None
    whole_steps_per_epoch = round(steps_per_epoch)
    if not math.isclose(steps_per_epoch, whole_steps_per_epoch, rel_tol=_EPOCH_TOLERANCE):
        return None
    return math.ceil(epochs * whole_steps_per_epoch)
