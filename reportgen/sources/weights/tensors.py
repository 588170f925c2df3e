"""Reads the tensors in a safetensors file, or the listing of a `.bin` file. Nothing is loaded or unpickled.

pytorch_model/data.pkl    the names, shapes and dtypes of the tensors
pytorch_model/data/0      the values of one tensor
"""

import math
import pickle
import re
import zipfile
from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, TypeAdapter
from pydantic_core import from_json
from safetensors import SafetensorError, safe_open
from typing_extensions import TypedDict

from reportgen.errors import InputError
from reportgen.run import Defect
from reportgen.sources.values import MAX_COUNT
from reportgen.sources.weights.files import WeightFile

_LENGTH_BYTES = 8
_MOST_HEADER_BYTES = 2**23  # About 70,000 tensors.
_LONGEST_VALID_HEADER = 100_000_000  # Bytes. The format allows no more.
_MOST_SAMPLED_TENSORS, _SAMPLED_VALUES, _PIECES = 2048, 2**21, 4
# How numpy reads each kind of float. It has no bfloat16, which is the upper half of a float32.
FLOATS = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}

_HeaderNumber = Annotated[int, Field(ge=0, lt=MAX_COUNT)]


class _HeaderEntry(TypedDict):
    dtype: Annotated[str, Field(pattern=r"^[A-Z0-9_]{1,12}$")]
    shape: Annotated[list[_HeaderNumber], Field(max_length=16)]
    data_offsets: tuple[_HeaderNumber, _HeaderNumber]


_HEADER = TypeAdapter(dict[str, _HeaderEntry])


class Unloadable(Exception):
    """A file that from_pretrained would refuse."""

    def __init__(self, defect: Defect, file: WeightFile) -> None:
        super().__init__(defect, file.path.name)
        self.defect, self.file = defect, file


class Tensor(NamedTuple):
    file: WeightFile
    dtype: str
    shape: list[int]
    start: int
    size: int
    """Its length in bytes."""

    @property
    def elements(self) -> int:
        return math.prod(self.shape)


def tensors_in(file: WeightFile) -> dict[str, Tensor]:
    """Return a file's tensors by name. Raise Unloadable, or an InputError if its header is past our limit."""
    try:
        header, start = (dict(file.header), _LENGTH_BYTES) if file.header is not None else _header_on_disk(file)
        header.pop("__metadata__", None)
        entries = _HEADER.validate_python(header)
    except (ValueError, TypeError):
        raise Unloadable("invalid-file", file) from None
    tensors = {}
    for name, entry in entries.items():
        begin, end = entry["data_offsets"]
        tensors[name] = Tensor(file, entry["dtype"], entry["shape"], start + begin, end - begin)
    if any(tensor.start + tensor.size > file.size for tensor in tensors.values()):
        raise Unloadable("cut-off", file)
    if file.header is None:
        _open_with_safetensors(file)
    return tensors


def _open_with_safetensors(file: WeightFile) -> None:
    """Let the library check for gaps, overlaps, trailing bytes and shapes that do not fit. It loads nothing."""
    try:
        with safe_open(file.path, framework="numpy"):
            pass
    except SafetensorError:
        raise Unloadable("invalid-file", file) from None


def _header_on_disk(file: WeightFile) -> tuple[dict[str, object], int]:
    with file.path.open("rb") as opened:
        length = int.from_bytes(opened.read(_LENGTH_BYTES), "little")
        if file.size <= _LENGTH_BYTES:
            raise Unloadable("cut-off", file)
        if length > _LONGEST_VALID_HEADER:
            raise Unloadable("invalid-file", file)
        if _LENGTH_BYTES + length > file.size:
            raise Unloadable("cut-off", file)
        if length > _MOST_HEADER_BYTES:
            raise InputError(file.path, f"has a header of more than {_MOST_HEADER_BYTES >> 20} MiB, which is the limit")
        return dict(from_json(opened.read(length))), _LENGTH_BYTES + length


def _names_to_sample(tensors: Mapping[str, Tensor]) -> list[str]:
    """Return all names, or of very many an equal number of each kind, such as `layers.#.q_proj.lora_B.weight`."""
    if len(tensors) <= _MOST_SAMPLED_TENSORS:
        return sorted(tensors)
    by_kind = defaultdict(list)
    for name in sorted(tensors):
        by_kind[re.sub(r"\d+", "#", name)].append(name)
    most_of_a_kind = max(_MOST_SAMPLED_TENSORS // len(by_kind), 1)
    sampled = []
    for names in by_kind.values():
        sampled += names[:: math.ceil(len(names) / most_of_a_kind)]
    return sampled


def samples_of(tensors: Mapping[str, Tensor]) -> dict[str, bytes]:
    """Return the same elements of each tensor every time, whatever its dtype and shard. A small one is read whole."""
    names = _names_to_sample(tensors)
    is_small = sum(tensors[name].elements for name in names) <= _SAMPLED_VALUES
    share = _SAMPLED_VALUES if is_small else _SAMPLED_VALUES // len(names)
    samples = {}
    with ExitStack() as stack:
        paths = {tensor.file.path for tensor in tensors.values()}
        opened = {path: stack.enter_context(path.open("rb", buffering=0)) for path in paths}
        for name in names:
            tensor = tensors[name]
            width = min(max(tensor.size // max(tensor.elements, 1), 1), 8)
            total = min(tensor.elements, tensor.size)
            length = total if total <= share else share // _PIECES
            starts = (
                [0] if total <= share else [(total - length) * number // (_PIECES - 1) for number in range(_PIECES)]
            )
            file, pieces = opened[tensor.file.path], []
            for start in starts:
                file.seek(tensor.start + start * width)
                pieces.append(file.read(length * width))
            samples[name] = b"".join(pieces)
    return samples


def floats_in(sample: bytes, dtype: str) -> NDArray[np.float32]:
    """Return the values of a sample, or none if it does not hold floats that we can read."""
    if dtype not in FLOATS:
        return np.zeros(0, dtype=np.float32)
    values = np.frombuffer(sample, FLOATS[dtype], len(sample) // np.dtype(FLOATS[dtype]).itemsize)
    return (values.astype("<u4") << 16).view("<f4") if dtype == "BF16" else values.astype(np.float32)


class Member(NamedTuple):
    """An entry of an archive."""

    size: int
    checksum: int


def members_of(file: WeightFile) -> dict[str, Member]:
    """Return the entries `data.pkl` and `data/*` by name. Raise Unloadable if the archive is damaged or has none."""
    with file.path.open("rb") as opened:
        start = opened.read(4)
        if start.startswith(pickle.PROTO):  # Before 1.6, torch wrote a bare pickle, and it still loads one.
            return {}
        try:
            entries = zipfile.ZipFile(opened).infolist()
        except (zipfile.BadZipFile, ValueError, NotImplementedError):
            raise Unloadable("cut-off" if start.startswith(b"PK") else "invalid-file", file) from None
    members = {}
    for entry in entries:
        name = entry.filename.partition("/")[2]
        if name == "data.pkl" or name.startswith("data/"):
            members[name] = Member(entry.file_size, entry.CRC)
    if not members.keys() - {"data.pkl"}:
        raise Unloadable("no-tensors", file)
    if "data.pkl" not in members:
        raise Unloadable("invalid-file", file)
    return members
