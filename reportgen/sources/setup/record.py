"""Defines training_record.json, in which the callback keeps what the Trainer's own files do not say.

The fields of `Provenance` are at the top level, and those of `Setup` are under `setup`:

    {
      "commit": "0f3a9c1...",
      "dataset": "acme/ward-commands",
      ...
      "first_loss": 2.262,
      "setup": {"hyperparameters": {"learning_rate": 5e-05, ...}, "batch_size": 16, ...},
      "evaluations": [
        {"prefix": "test", "step": 90, "when": "after", "metrics": {"test_loss": "NaN", "test_wer": 0.013}, ...}
      ]
    }

JSON has no number for NaN or infinity, so such a metric is a text.
"""

import json
import math
from dataclasses import asdict, replace
from typing import Any

from pydantic import TypeAdapter

from reportgen.run import Provenance, RecordedEvaluation, Setup


def encode_record(setup: Setup, first_loss: float | None) -> bytes:
    """Return the file's contents. The first loss tells it from the record of another training in the same folder."""
    provenance = setup.provenance or Provenance()
    record = asdict(replace(provenance, evaluations=()))
    del record["evaluations"]
    record["first_loss"] = first_loss
    record["setup"] = asdict(replace(setup, provenance=None))

    # There may be thousands of evaluations. One line for each is short, and fast to write.
    other_fields = json.dumps(record, indent=2).removesuffix("\n}")
    lines = ",".join(f"\n    {_encode_evaluation(evaluation)}" for evaluation in provenance.evaluations)
    return f'{other_fields},\n  "evaluations": [{lines}\n  ]\n}}\n'.encode()


def _encode_evaluation(evaluation: RecordedEvaluation) -> str:
    metrics = {key: value if math.isfinite(value) else json.dumps(value) for key, value in evaluation.metrics.items()}
    return json.dumps(vars(evaluation) | {"metrics": metrics})


def decode_setup(record: dict[str, Any]) -> Setup:
    """Return the setup in a record, with its provenance. Raise a ValueError if a field has the wrong type."""
    provenance = TypeAdapter(Provenance).validate_python(record)
    setup = TypeAdapter(Setup).validate_python(record.get("setup", {}))
    return replace(setup, provenance=provenance)
