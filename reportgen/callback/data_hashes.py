"""Hashes the examples of a dataset. `sources/data_fingerprint.py` says what each hash is for.

A few rows are read whole. Of the others, only text and whole numbers are read, and only if that is quick. Floats
never show that two sets differ, because they vary with the feature extractor and the machine.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from reportgen.callback.data_rows import Row, Value, is_media, read_light_rows, read_sample, to_bytes
from reportgen.sources.data_fingerprint import DataFingerprint

_HASH_LENGTH = 12  # Hexadecimal digits.
_FIRST_TOKENS = 16  # Fewer than any limit on the length that is in use.
_PROBED_TOKENS = 64  # Of a vocabulary.
_SKETCH_ROWS = 8
_SKETCH_BYTES = 2  # Of a row's hash. So few bits fit countless texts.

_LABEL_COLUMNS = ("labels", "label", "label_ids")
_IGNORED_LABEL = -100
# Text that went through a chat template belongs to one model, like its token ids.
_SPECIAL_TOKEN = re.compile(r"<[|\uff5c]|</?s>|\[INST\]|<(?:bos|eos|start_of_turn)>")
_NOT_A_WORD = re.compile(r"\W+")


def hash_dataset(dataset: Any, processor: Any, model: Any) -> DataFingerprint | None:
    """Return the fingerprint of a dataset, or None if it has no fixed rows."""
    sample = read_sample(dataset)
    if not sample:
        return None
    has_media = any(is_media(value) for row in sample for value in row.values())
    has_examples = has_media or _class_of(sample[0]) is not None
    fingerprint = DataFingerprint(
        size=str(len(dataset)),
        sample=_hash(b"".join(map(_hash_row, sample))),
        encoder=_hash_encoder(processor, model),
        unit="example" if has_examples else "",
        media="yes" if has_media else "",
    )
    rows = read_light_rows(dataset, sample[0])
    if not rows:
        return fingerprint
    return _with_all_rows(fingerprint, rows)


def _with_all_rows(fingerprint: DataFingerprint, rows: list[Row]) -> DataFingerprint:
    classes = [_class_of(row) for row in rows]
    fingerprint = replace(fingerprint, rows=_hash_in_any_order(map(_hash_row, rows)))
    if None not in classes:
        fingerprint = replace(fingerprint, classes=_hash(repr(sorted(Counter(classes).values())).encode()))

    first_tokens = [_first_tokens(row) for row in rows]
    if any(first_tokens):
        fingerprint = replace(fingerprint, tokens=_hash_in_any_order(first_tokens))

    columns = _raw_text_columns(rows)
    if columns:
        texts = [[str(row[column]) for column in columns] for row in rows]
        fingerprint = replace(fingerprint, columns=_hash(repr(columns).encode()), sketch=_sketch(texts))
        if not fingerprint.media:  # One transcript may have a clean and a noisy recording.
            labelled = (ascii(pair).encode() for pair in zip(texts, classes, strict=True))
            fingerprint = replace(fingerprint, text=_hash_in_any_order(labelled))
    return fingerprint


def _label_of(row: Row) -> Value | None:
    return next((row[column] for column in _LABEL_COLUMNS if column in row), None)


def _class_of(row: Row) -> int | None:
    label = _label_of(row)
    if isinstance(label, np.ndarray) and label.size == 1 and not is_media(label):
        return int(label[0])
    return None


def _first_tokens(row: Row) -> bytes:
    """Return the first ids of the input or, for speech, of the transcript."""
    ids = row.get("input_ids", _label_of(row))
    if not isinstance(ids, np.ndarray) or ("input_ids" not in row and ids.size == 1):
        return b""
    mask = row.get("attention_mask")
    if "input_ids" in row and isinstance(mask, np.ndarray) and mask.size == ids.size:
        return to_bytes(ids[mask != 0][:_FIRST_TOKENS])
    return to_bytes(ids[ids != _IGNORED_LABEL][:_FIRST_TOKENS])


def _raw_text_columns(rows: list[Row]) -> list[str]:
    """Return the columns of sentences. Those of ids, paths or categories do not identify the examples."""
    columns = []
    for column in sorted(rows[0]):
        values = [row.get(column) for row in rows]
        texts = [value for value in values if isinstance(value, str)]
        if len(texts) < len(rows):
            continue
        sentences = {text for text in texts if " " in text}
        if 2 * len(sentences) > len(rows) and not any(map(_SPECIAL_TOKEN.search, texts)):
            columns.append(column)
    return columns


def _sketch(texts: list[list[str]]) -> str:
    """Return a MinHash of the rows' text, without case and punctuation, which a script may have removed."""
    digests = set()
    for row in texts:
        letters = _NOT_A_WORD.sub("", "".join(row).casefold())
        digests.add(hashlib.sha256(letters.encode(errors="replace")).digest())
    return ".".join(digest[-_SKETCH_BYTES:].hex() for digest in sorted(digests)[:_SKETCH_ROWS])


def _hash_encoder(processor: Any, model: Any) -> str:
    """Return a hash of what gives token ids their meaning. Without a tokenizer, the model's config stands in."""
    tokenizer = getattr(processor, "tokenizer", processor)
    if hasattr(tokenizer, "convert_tokens_to_ids"):
        # Encoding a text would reset the padding and the truncation that are set on a fast tokenizer.
        ids = range(0, tokenizer.vocab_size, max(tokenizer.vocab_size // _PROBED_TOKENS, 1))
        tokens = tokenizer.convert_ids_to_tokens(list(ids))
        return _hash(ascii((len(tokenizer), tokens)).encode())
    config: Any = getattr(model, "config", None)
    if getattr(config, "vocab_size", None):
        return _hash(ascii((config.model_type, config.vocab_size)).encode())
    return ""


def _hash_row(row: Row) -> bytes:
    digest = hashlib.sha256()
    for column, value in sorted(row.items()):
        data = to_bytes(value)
        # The Trainer's collators take any of these names for the labels.
        name = "labels" if column in _LABEL_COLUMNS else column
        digest.update(f"{name}:{len(data)}:".encode())
        digest.update(data)
    return digest.digest()


def _hash_in_any_order(items: Iterable[bytes]) -> str:
    return _hash(b"\n".join(sorted(items)))


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:_HASH_LENGTH]
