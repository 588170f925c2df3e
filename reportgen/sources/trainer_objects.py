"""Reads the Trainer's objects in memory, without importing transformers."""

import dataclasses
import json
import sys
from typing import Any

from reportgen.run import Setup
from reportgen.sources.formats.state_fields import checkpoint_folder
from reportgen.sources.setup.pickled import attributes
from reportgen.sources.setup.settings import make_setup


def is_state(given: object) -> bool:
    """Return whether an object is a TrainerState."""
    is_instance = dataclasses.is_dataclass(given) and not isinstance(given, type)
    return is_instance and isinstance(getattr(given, "log_history", None), list)


def is_trainer(given: object) -> bool:
    return is_state(getattr(given, "state", None)) and hasattr(given, "args")


def read_setup(args: Any, model: Any) -> Setup:
    """Return the setup from the live objects. Without a callback, it is read from the files that they save."""
    adapters = list(getattr(model, "peft_config", {}).values())
    adapter = adapters[0] if adapters else None

    model_config = attributes(getattr(model, "config", None))
    version = getattr(sys.modules.get("transformers"), "__version__", None)
    # The config's own version is the one that saved the base model. `|` makes a copy, so the model stays as it is.
    model_config = model_config | {"transformers_version": version}
    if model is not None and adapter is None:
        model_config["architectures"] = type(model).__name__

    arguments = attributes(args)
    tensor_parallel_size = getattr(model, "_tp_size", None)
    if tensor_parallel_size:
        arguments = arguments | {"tp_size": tensor_parallel_size}
    return make_setup(arguments, model_config, attributes(adapter))


def encode_state(state: Any) -> bytes:
    """Return the state as save_state() writes it, but without the checkpoint's path, which a push would publish."""
    fields = dataclasses.asdict(state)
    best_checkpoint = fields.get("best_model_checkpoint")
    if best_checkpoint:
        fields["best_model_checkpoint"] = checkpoint_folder(str(best_checkpoint))
    return encode_json(fields)


def encode_json(document: object) -> bytes:
    """Return a state's fields, or its rows alone, in the layout of trainer_state.json."""
    text = json.dumps(document, indent=2, sort_keys=True, default=_to_plain_numbers)
    return (text + "\n").encode()


def _to_plain_numbers(value: Any) -> object:
    """Convert a tensor or a numpy value that a script has logged into plain numbers. Anything else becomes None."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return None
