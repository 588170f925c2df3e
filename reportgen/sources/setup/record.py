"""Defines training_record.json, in which the callback keeps what the Trainer's own files do not say."""

import json
from dataclasses import asdict, replace
from typing import Any

from pydantic import TypeAdapter

from reportgen.run import Provenance, Setup


def encoded_record(setup: Setup, first_loss: float | None) -> bytes:
    """Return the file's contents. The first loss tells it from the record of another training in the same folder."""
    settings = asdict(replace(setup, provenance=None))
    record = asdict(setup.provenance or Provenance()) | {"first_loss": first_loss, "setup": settings}
    return (json.dumps(record, indent=2) + "\n").encode()


def setup_in(record: dict[str, Any]) -> Setup:
    """Return what a record holds. Raise a ValueError if it makes no sense."""
    provenance = TypeAdapter(Provenance).validate_python(record)
    return replace(TypeAdapter(Setup).validate_python(record.get("setup", {})), provenance=provenance)
