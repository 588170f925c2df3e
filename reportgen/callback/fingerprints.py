"""Identifies the weights and the data of an evaluation. Neither function raises, or changes what it is given."""

from typing import Any

from reportgen.callback.data_hashes import hash_dataset
from reportgen.callback.weight_samples import sample_weights
from reportgen.sources.weights.stamps import format_stamp, make_stamp


def stamp_of_weights(model: Any) -> str | None:
    """Return a short text that is equal for equal weights, or None if this process does not hold them."""
    try:
        base, adapter = sample_weights(model)
        return format_stamp(make_stamp(base, adapter)) or None
    except Exception:  # A model may hold any kind of tensor, and a stamp is not worth a failed training.
        return None


def fingerprint_of_data(dataset: Any, processor: Any = None, model: Any = None) -> str | None:
    """Return a text for `compare_data`, or None if the dataset is a stream, random or unreadable.

    The processor and the model tell whether the token ids of two datasets can be compared.
    """
    try:
        fingerprint = hash_dataset(dataset, processor, model)
    except Exception:  # Reading an item runs the user's code.
        return None
    return str(fingerprint) if fingerprint else None
