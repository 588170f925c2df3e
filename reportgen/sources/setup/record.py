"""Defines training_record.json, in which the callback keeps what the Trainer's own files do not say.

The fields of `Provenance` are at the top level, and those of `Setup` are under `setup`:

    {
      "commit": "0f3a9c1...",
      "dataset": "acme/ward-commands",
      ...
      "first_loss": 2.262,
      "setup": {"hyperparameters": {"learning_rate": 5e-05, ...}, "batch_size": 16, ...}
    }
"""

import json
from dataclasses import asdict, replace
from typing import Any

from pydantic import TypeAdapter

from reportgen.run import Provenance, Setup


def encode_record(setup: Setup, first_loss: float | None) -> bytes:
    """Return the file's contents. The first loss tells it from the record of another training in the same folder."""
    record = asdict(setup.provenance or Provenance())
    record["first_loss"] = first_loss
    record["setup"] = asdict(replace(setup, provenance=None))
    return (json.dumps(record, indent=2) + "\n").encode()


def decode_setup(record: dict[str, Any]) -> Setup:
    """Return the setup in a record, with its provenance. Raise a ValueError if a field has the wrong type."""
    provenance = TypeAdapter(Provenance).validate_python(record)
    setup = TypeAdapter(Setup).validate_python(record.get("setup", {}))
    return replace(setup, provenance=provenance)
