"""Reads the training arguments that the Trainer hands to a tracker, such as TensorBoard, when training begins.

They are `TrainingArguments.to_dict()`, as JSON:

    {"output_dir": "out", "max_steps": -1, "num_train_epochs": 3.0, "logging_steps": 10, "save_strategy": "steps"}
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from reportgen.run import Setup
from reportgen.sources.formats.keys import is_training_row
from reportgen.sources.formats.launch import Block, Plan
from reportgen.sources.setup.settings import make_setup
from reportgen.sources.values import as_positive, as_step

_FLOAT32_ERROR = 1e-6  # As a share. An event file has its epochs as float32.
_OLD_EPOCH_DECIMALS = 2  # Before 4.40, the Trainer rounded the epoch to so many.


def plan_from_arguments(arguments: Mapping[str, Any], blocks: Sequence[Block]) -> Plan:
    """Return the plan. If the arguments give it in epochs, the rows may show how many steps those take."""
    max_steps = as_step(arguments.get("max_steps"))
    planned_epochs = None
    if not max_steps:  # max_steps overrides num_train_epochs.
        planned_epochs = as_positive(arguments.get("num_train_epochs"))
        steps_per_epoch = _steps_per_epoch(blocks)
        if planned_epochs and steps_per_epoch and as_step(planned_epochs * steps_per_epoch):
            max_steps = math.ceil(planned_epochs * steps_per_epoch)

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


def _steps_per_epoch(blocks: Sequence[Block]) -> int | None:
    """Return the length of an epoch, if exactly one whole number fits the step and the epoch of every training row."""
    training_blocks = [block for block in blocks if "epoch" in block.columns and is_training_row(block.keys)]
    if not training_blocks:
        return None
    steps = np.concatenate([block.steps for block in training_blocks])
    epochs = np.concatenate([block.columns["epoch"] for block in training_blocks])

    with np.errstate(all="ignore"):
        error = epochs * _FLOAT32_ERROR
        if (np.abs(epochs - epochs.round(_OLD_EPOCH_DECIMALS)) <= error).all():
            error = error + 0.5 * 10.0**-_OLD_EPOCH_DECIMALS
        is_usable = (steps > 0) & (epochs > error)
        shortest = np.ceil(steps / (epochs + error))[is_usable].max(initial=1)
        longest = np.floor(steps / (epochs - error))[is_usable].min(initial=math.inf)
    return as_step(shortest) if shortest == longest else None
