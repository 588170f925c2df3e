"""The text of a dataset's fingerprint, and what two fingerprints prove.

    size:400,sample:5d41402abc4b,encoder:7d793037a076,rows:9e107d9d372b,classes:e4d909c290d0

One test set looks different after another tokenizer, or in another order. So a fingerprint has several hashes, and
unequal texts prove nothing. `callback/data_hashes.py` makes the hashes.
"""

from dataclasses import asdict, dataclass
from typing import Literal


@dataclass(frozen=True)
class DataFingerprint:
    """Hashes of a dataset. One that could not be made is empty. Only `sample` depends on the order of the rows."""

    size: str = ""
    """The number of rows."""
    sample: str = ""
    """Every column of a few rows."""
    encoder: str = ""
    """The tokenizer and the kind of model that the token ids are for."""
    rows: str = ""
    """The text and the whole numbers of all rows."""
    classes: str = ""
    """How many rows each class has, whichever id it was given."""
    tokens: str = ""
    """The first token ids of all rows, which neither padding nor truncation changes."""
    text: str = ""
    """The raw text and the class of all rows, if the model's input is text."""
    columns: str = ""
    """The names of the columns of raw text."""
    sketch: str = ""
    """Short hashes of the raw text of a few rows, joined by dots. Sets that share most rows share some of these."""
    unit: str = ""
    """`example` if each row is one example. Otherwise a tokenizer may have cut the text into rows."""
    media: str = ""
    """`yes` if it has floats or bytes, such as audio, which only `sample` covers."""

    def __str__(self) -> str:
        return ",".join(f"{name}:{value}" for name, value in asdict(self).items() if value)


def compare_data(first: str | None, second: str | None) -> Literal["same", "different", "unknown"]:
    """Return whether two fingerprints are of the same examples."""
    if not first or not second:
        return "unknown"
    if first == second:
        return "same"
    one = _parse(first)
    other = _parse(second)
    if _are_same(one, other):
        return "same"
    if _are_different(one, other):
        return "different"
    return "unknown"


def _parse(text: str) -> DataFingerprint:
    known_names = asdict(DataFingerprint())
    fields = {}
    for item in text.split(","):
        name, _, value = item.partition(":")
        if name in known_names:
            fields[name] = value
    return DataFingerprint(**fields)


def _are_same(one: DataFingerprint, other: DataFingerprint) -> bool:
    if not _agree(one.size, other.size):
        return False
    if _agree(one.text, other.text):
        return True
    if _agree(one.sample, other.sample):
        return not _disagree(one.rows, other.rows)
    # The rows may be in another order.
    return _agree(one.rows, other.rows) and not one.media and not other.media


def _are_different(one: DataFingerprint, other: DataFingerprint) -> bool:
    has_same_encoder = _agree(one.encoder, other.encoder)
    if _disagree(one.size, other.size):
        return has_same_encoder or _agree(one.unit, other.unit)
    if _disagree(one.classes, other.classes):
        return True
    if has_same_encoder and _disagree(one.tokens, other.tokens):
        return True
    if _agree(one.columns, other.columns):
        return set(one.sketch.split(".")).isdisjoint(other.sketch.split("."))
    return False


def _agree(first: str, second: str) -> bool:
    return bool(first) and first == second


def _disagree(first: str, second: str) -> bool:
    return bool(first and second) and first != second
