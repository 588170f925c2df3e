"""Identifies the weights and the data of an evaluation. Neither function raises, or changes what it is given."""

import hashlib
import random
import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from reportgen.sources.data_fingerprint import DataFingerprint
from reportgen.sources.weights.stamps import Sample, format_stamp, make_stamp, sampled_ranges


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


# Reads a few values of each tensor of a model in memory.
#
# It never calls `state_dict()`, with which FSDP gathers from all processes.


_DTYPE_NAMES = {torch.float64: "F64", torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16"}
# A tensor on `meta` has no values, and reading one on `xla` compiles a graph.
_UNREADABLE_DEVICES = ("meta", "xla")
# The attributes with which DeepSpeed's ZeRO-3, FSDP and DTensor mark a parameter that holds only a shard.
_MARKS_OF_A_SHARD = ("ds_id", "_is_flat_param", "_fsdp_flattened", "placements")


def sample_weights(model: Any) -> tuple[list[Sample], list[Sample]]:
    """Return the samples of the base model and of the active adapter. A sharded or offloaded model has none."""
    model = getattr(model, "_orig_mod", model)  # torch.compile wraps the model.
    tensors = dict(_saved_tensors(model))
    if not all(map(_is_held_here, tensors.values())):
        return [], []
    samples = _read_samples({name: tensor for name, tensor in tensors.items() if _holds_floats(tensor)})

    # peft keeps the tensors of each adapter under its name, as in `q_proj.lora_A.default.weight`.
    adapter_names = set(getattr(model, "peft_config", None) or ())
    owners_of_each = [adapter_names.intersection(sample.name.split(".")) for sample in samples]
    # A merged model may keep the config of an adapter that it no longer has.
    active_names = _active_adapters(model) if any(owners_of_each) else set()
    base = []
    adapter = []
    for sample, owners in zip(samples, owners_of_each, strict=True):
        if not owners:
            base.append(sample)
        elif owners & active_names:
            adapter.append(sample)
    return base, adapter


def _saved_tensors(model: Any) -> Iterator[tuple[str, Any]]:
    """Yield the parameters and the buffers that a save would hold. Tied weights come once."""
    unsaved_names = set(getattr(model, "_keys_to_ignore_on_save", None) or ())
    seen = set()
    for prefix, module in model.named_modules():
        for key, tensor in (module._parameters | module._buffers).items():
            name = f"{prefix}.{key}" if prefix else key
            if tensor is None or key in module._non_persistent_buffers_set or name in unsaved_names:
                continue
            if id(tensor) not in seen:
                seen.add(id(tensor))
                yield name, tensor


def _is_held_here(tensor: Any) -> bool:
    is_shard = any(hasattr(tensor, mark) for mark in _MARKS_OF_A_SHARD)
    return not is_shard and tensor.device.type not in _UNREADABLE_DEVICES


def _holds_floats(tensor: Any) -> bool:
    """Quantised weights may claim a dtype of floats: those of bitsandbytes have a state, and torchao's a class."""
    is_quantised = hasattr(tensor, "quant_state") or type(tensor.data) is not torch.Tensor
    return tensor.dtype in _DTYPE_NAMES and tensor.numel() > 0 and not is_quantised


def _active_adapters(model: Any) -> set[str]:
    """Return the names of the adapters that a forward pass uses. There are none inside `disable_adapter()`."""
    for module in model.modules():
        if getattr(module, "disable_adapters", None) is True:
            return set()
    active = model.active_adapters  # A property in peft, and a method in transformers.
    return set(active() if callable(active) else active)


def _read_samples(tensors: dict[str, Any]) -> list[Sample]:
    """Each copy from a GPU waits for it, so all samples on a device are copied at once."""
    samples = []
    for device in {tensor.device for tensor in tensors.values()}:
        on_device = {name: tensor for name, tensor in tensors.items() if tensor.device == device}
        sizes = {tensor.numel() for tensor in on_device.values()}
        positions = {size: torch.from_numpy(_positions(size)).to(device) for size in sizes}
        pieces = [tensor.detach().reshape(-1)[positions[tensor.numel()]].float() for tensor in on_device.values()]
        values = torch.cat(pieces).cpu().numpy()
        start = 0
        for (name, tensor), piece in zip(on_device.items(), pieces, strict=True):
            end = start + piece.numel()
            samples.append(Sample(name, tuple(tensor.shape), _DTYPE_NAMES[tensor.dtype], values[start:end]))
            start = end
    return samples


def _positions(elements: int) -> Any:
    return np.concatenate([np.arange(piece.start, piece.stop) for piece in sampled_ranges(elements)])


# Reads the rows of a list, a torch dataset or a `datasets.Dataset` into one form, and leaves no trace of that.


Value = str | bytes | NDArray[Any]
"""An array is flat, and holds int64 or float32."""
Row = dict[str, Value]
"""The columns of a nested value have names such as `translation.en`."""

_SAMPLED_ROWS = 16
_MAX_TOKENS = 2**14  # A longer array of whole numbers is taken for pixels, or for the mask of a recording.

# A dataset past one of these limits is known by its sample alone.
_MAX_ROWS = 50_000
_MAX_BYTES = 2**28  # Of all rows, without their media.
_MAX_LAZY_SECONDS = 2
_SECONDS_TO_EXTRAPOLATE = 0.5  # A shorter wait may be a pause of the machine.
_MAX_LAZY_BYTES = 2**14  # An item with more audio or pixels is probably decoded when it is read.

_ARROW_BATCH_ROWS = 100
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)
_MAX_WRAPPERS = 3  # How deep to look for a generator, as in `subset.dataset.transform.rng`.


def is_media(value: Value) -> bool:
    """Return whether a value is of the kind that audio and images are."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind == "f" or value.size > _MAX_TOKENS
    return isinstance(value, bytes)


def to_bytes(value: Value) -> bytes:
    if isinstance(value, str):
        return value.encode(errors="replace")
    return value if isinstance(value, bytes) else value.tobytes()


def read_sample(dataset: Any) -> list[Row]:
    """Return a few evenly spaced rows, or none if the dataset is a stream or its items are random."""
    if isinstance(dataset, torch.utils.data.IterableDataset | Mapping) or not hasattr(dataset, "__len__"):
        return []
    count = min(len(dataset), _SAMPLED_ROWS)
    indices = [(len(dataset) - 1) * number // max(count - 1, 1) for number in range(count)]
    if not indices:
        return []
    if _is_arrow(dataset) and dataset.format["type"] != "custom":
        return _rows_of_table(dataset.with_format("arrow")[indices])
    if _has_own_generator(dataset, _MAX_WRAPPERS):
        return []

    with _random_state_kept():
        state = _random_state()
        rows = [_to_row(dataset[index]) for index in indices]
        repeated = _to_row(dataset[indices[0]])
        first = list(map(to_bytes, rows[0].values()))
        is_random = _random_state() != state or list(map(to_bytes, repeated.values())) != first
    return [] if is_random else rows


def read_light_rows(dataset: Any, first_row: Row) -> list[Row]:
    """Return every row without its media, or none if that would cost too much."""
    if len(dataset) > _MAX_ROWS:
        return []
    rows = []
    total_bytes = 0
    with _random_state_kept():
        for row in _each_arrow_row(dataset) if _is_arrow(dataset) else _each_item(dataset, first_row):
            light_row = {column: value for column, value in row.items() if not is_media(value)}
            total_bytes += sum(len(to_bytes(value)) for value in light_row.values())
            if total_bytes > _MAX_BYTES:
                return []
            rows.append(light_row)
    return rows if len(rows) == len(dataset) else []


def _each_arrow_row(dataset: Any) -> Iterator[Row]:
    for table in dataset.with_format("arrow").iter(_ARROW_BATCH_ROWS):
        yield from _rows_of_table(table, with_media=False)


def _each_item(dataset: Any, first_row: Row) -> Iterator[Row]:
    """Yield the rows of a list. Those of a lazy dataset stop as soon as they prove slow to read."""
    is_lazy = not isinstance(dataset, list | tuple)
    media_columns = {column for column, value in first_row.items() if is_media(value)}
    media_bytes = sum(len(to_bytes(first_row[column])) for column in media_columns)
    if is_lazy and media_bytes > _MAX_LAZY_BYTES:
        return
    started = time.monotonic()
    for index in range(len(dataset)):
        yield _to_row(dataset[index], skipped=media_columns)
        seconds = time.monotonic() - started
        expected_seconds = seconds / (index + 1) * len(dataset)
        if is_lazy and seconds > _SECONDS_TO_EXTRAPOLATE and expected_seconds > _MAX_LAZY_SECONDS:
            return


# Items of any kind


def _to_row(item: Any, skipped: set[str] | None = None) -> Row:
    row: Row = {}

    def add(column: str, value: Any) -> None:
        if value is None or (skipped and column in skipped):
            return
        if isinstance(value, str | bytes):
            row[column] = value
        elif isinstance(value, Image.Image):
            row[column] = value.tobytes()
        elif (numbers := _to_numbers(value)) is not None:
            row[column] = numbers
        else:
            for key, inner in _parts_of(value):
                add(f"{column}.{key}" if column else str(key), inner)

    add("", item)
    return row


def _parts_of(value: Any) -> Any:
    """Return the keys and the values in a container. Raise a TypeError for an object that has none."""
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, list | tuple | np.ndarray):
        return enumerate(value)
    return vars(value).items()  # Such as transformers' `InputFeatures`.


def _to_numbers(value: Any) -> NDArray[Any] | None:
    """Return a flat array of a number or a block of numbers, and None for anything else."""
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu()
        value = (value.float() if value.is_floating_point() else value).numpy()
    if isinstance(value, list | tuple) and value and isinstance(value[0], str | Mapping | torch.Tensor):
        return None
    if not isinstance(value, int | float | list | tuple | np.ndarray | np.generic):
        return None
    try:
        array = np.asarray(value).reshape(-1)
    except ValueError:  # Its lists are of unequal length.
        return None
    if array.dtype.kind in "biu" or not array.size:
        return array.astype("<i8", copy=False)
    return array.astype("<f4", copy=False) if array.dtype.kind == "f" else None


# Arrow tables, whose stored values are read without decoding


def _is_arrow(dataset: Any) -> bool:
    return hasattr(dataset, "with_format") and hasattr(dataset, "column_names")


def _rows_of_table(table: Any, with_media: bool = True) -> list[Row]:
    rows: list[Row] = [{} for _ in range(table.num_rows)]
    for name, column in zip(table.column_names, table.columns, strict=True):
        if not with_media and _holds_media(column.type):
            continue
        for row, cell in zip(rows, column, strict=True):
            row.update(_to_row({name: _arrow_value(cell)}))
    return rows


def _holds_media(kind: Any) -> bool:
    import pyarrow as pa  # type: ignore[import-untyped]  # It comes with datasets, which is optional.

    kind = getattr(kind, "storage_type", kind)
    if kind.num_fields:
        return any(_holds_media(kind.field(number).type) for number in range(kind.num_fields))
    return bool(pa.types.is_floating(kind) or pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _arrow_value(cell: Any) -> Any:
    """Return a cell as Python has it. Lists of numbers become an array, which is a hundred times quicker."""
    import pyarrow as pa

    if isinstance(cell, pa.ExtensionScalar):
        cell = cell.value
    if isinstance(cell, pa.ListScalar) and cell.is_valid:
        values = cell.values
        while hasattr(values.type, "value_type"):
            values = values.flatten()
        if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
            return values.to_numpy(zero_copy_only=False)
    if pa.types.is_temporal(cell.type) or pa.types.is_decimal(cell.type):
        return str(cell)
    return cell.as_py()


# Random state


def _random_state() -> str:
    numpy_state: Any = np.random.get_state()  # noqa: NPY002
    return repr((random.getstate(), numpy_state[1].tolist(), numpy_state[2:], torch.get_rng_state().tolist()))


@contextmanager
def _random_state_kept() -> Iterator[None]:
    python_state = random.getstate()
    numpy_state = np.random.get_state()  # noqa: NPY002 (the user's code draws from the global generator)
    torch_state = torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
        torch.set_rng_state(torch_state)


def _has_own_generator(holder: Any, depth: int) -> bool:
    """Return whether an object keeps a random generator, which reading an item might advance."""
    for value in getattr(holder, "__dict__", {}).values():
        if isinstance(value, _GENERATORS):
            return True
        if depth > 1 and _has_own_generator(value, depth - 1):
            return True
    return False


# Hashes the examples of a dataset. `sources/data_fingerprint.py` says what each hash is for.
#
# A few rows are read whole. Of the others, only text and whole numbers are read, and only if that is quick. Floats
# never show that two sets differ, because they vary with the feature extractor and the machine.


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
