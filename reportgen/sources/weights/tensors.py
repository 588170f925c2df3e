"""Reads the tensors in a safetensors file, or the listing of a `.bin` file. Nothing is loaded or unpickled.

A safetensors file has three parts: 8 bytes with the length of the header, the header in JSON, and the data. The
offsets in the header count from the start of the data:

    {"lm_head.weight": {"dtype": "F32", "shape": [2, 64], "data_offsets": [0, 512]}, ...}

A `.bin` file is a zip archive:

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
from typing import Annotated, BinaryIO, NamedTuple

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
_MAX_VALID_HEADER_BYTES = 100_000_000  # The format allows no more.
_MAX_READ_HEADER_BYTES = 2**23  # Our own limit, which is enough for about 70,000 tensors.
_MAX_ELEMENT_BYTES = 8

# These bound what is read of one model, however large it is.
_MAX_SAMPLED_TENSORS = 2048
_MAX_SAMPLED_VALUES = 2**21  # Of all tensors together.
_PIECES_PER_TENSOR = 4

# How numpy reads each kind of float. It has no bfloat16, which is the upper half of a float32.
_NUMPY_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}
FLOAT_DTYPES = frozenset(_NUMPY_DTYPES)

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
        self.defect = defect
        self.file = file


class Tensor(NamedTuple):
    """What the header of a safetensors file says about one tensor."""

    file: WeightFile
    dtype: str
    """As the header names it, such as `BF16`."""
    shape: list[int]
    start: int
    """The position of its first byte in the file."""
    size: int
    """Its length in bytes."""

    @property
    def elements(self) -> int:
        return math.prod(self.shape)


class Member(NamedTuple):
    """An entry of a `.bin` archive. A fingerprint hashes its repr, so the names must stay as they are."""

    size: int
    checksum: int


# The header of a safetensors file


def read_tensors(file: WeightFile) -> dict[str, Tensor]:
    """Return a file's tensors by name. Raise Unloadable, or an InputError if its header is past our limit."""
    try:
        if file.header is None:
            header, data_start = _read_header(file)
        else:
            header = dict(file.header)
            data_start = _LENGTH_BYTES  # A lower bound, because the length of this header is not known.
        header.pop("__metadata__", None)
        entries = _HEADER.validate_python(header)
    except (ValueError, TypeError):
        raise Unloadable("invalid-file", file) from None

    tensors = {}
    for name, entry in entries.items():
        begin, end = entry["data_offsets"]
        if data_start + end > file.size:
            raise Unloadable("cut-off", file)
        tensors[name] = Tensor(file, entry["dtype"], entry["shape"], data_start + begin, end - begin)
    if file.header is None:
        _check_with_safetensors(file)
    return tensors


def _read_header(file: WeightFile) -> tuple[dict[str, object], int]:
    """Return the header of a file on disk, and the position at which the data starts."""
    with file.path.open("rb") as opened:
        length = int.from_bytes(opened.read(_LENGTH_BYTES), "little")
        data_start = _LENGTH_BYTES + length
        if file.size <= _LENGTH_BYTES:
            raise Unloadable("cut-off", file)
        if length > _MAX_VALID_HEADER_BYTES:
            raise Unloadable("invalid-file", file)
        if data_start > file.size:
            raise Unloadable("cut-off", file)
        if length > _MAX_READ_HEADER_BYTES:
            limit = f"{_MAX_READ_HEADER_BYTES // 1024**2} MiB"
            raise InputError(file.path, f"has a header larger than the limit of {limit}")
        return dict(from_json(opened.read(length))), data_start


def _check_with_safetensors(file: WeightFile) -> None:
    """Let the library check for gaps, overlaps, trailing bytes and shapes that do not fit. It loads nothing."""
    try:
        with safe_open(file.path, framework="numpy"):
            pass
    except SafetensorError:
        raise Unloadable("invalid-file", file) from None


# Samples of its data


def read_samples(tensors: Mapping[str, Tensor]) -> dict[str, bytes]:
    """Return the bytes of some elements of each tensor. A small tensor is read whole.

    The choice of elements does not depend on the dtype or the shard, so the samples of two saves can be compared.
    """
    names = _names_to_sample(tensors)
    total_elements = sum(tensors[name].elements for name in names)
    if total_elements <= _MAX_SAMPLED_VALUES:
        max_elements = _MAX_SAMPLED_VALUES
    else:
        max_elements = _MAX_SAMPLED_VALUES // len(names)

    samples = {}
    with ExitStack() as stack:
        open_files = {}
        for path in {tensor.file.path for tensor in tensors.values()}:
            open_files[path] = stack.enter_context(path.open("rb", buffering=0))
        for name in names:
            tensor = tensors[name]
            samples[name] = _read_sample(open_files[tensor.file.path], tensor, max_elements)
    return samples


def _names_to_sample(tensors: Mapping[str, Tensor]) -> list[str]:
    """Return all names or, if there are too many, an equal number of each kind.

    Tensors are of one kind if their names differ only in numbers, as in `layers.#.q_proj.lora_B.weight`.
    """
    if len(tensors) <= _MAX_SAMPLED_TENSORS:
        return sorted(tensors)
    names_by_kind = defaultdict(list)
    for name in sorted(tensors):
        kind = re.sub(r"\d+", "#", name)
        names_by_kind[kind].append(name)
    max_per_kind = max(_MAX_SAMPLED_TENSORS // len(names_by_kind), 1)
    sampled = []
    for names in names_by_kind.values():
        stride = math.ceil(len(names) / max_per_kind)
        sampled += names[::stride]
    return sampled


def _read_sample(opened: BinaryIO, tensor: Tensor, max_elements: int) -> bytes:
    """Read a whole tensor, or evenly spaced pieces that include its first and its last element."""
    # A dtype of less than 8 bits has more elements than bytes. Each of its bytes counts as one element here.
    element_count = min(tensor.elements, tensor.size)
    element_bytes = tensor.size // max(tensor.elements, 1)
    element_bytes = min(max(element_bytes, 1), _MAX_ELEMENT_BYTES)

    if element_count <= max_elements:
        piece_length = element_count
        piece_starts = [0]
    else:
        piece_length = max_elements // _PIECES_PER_TENSOR
        last_start = element_count - piece_length
        gaps = _PIECES_PER_TENSOR - 1
        piece_starts = [last_start * number // gaps for number in range(_PIECES_PER_TENSOR)]

    pieces = []
    for start in piece_starts:
        opened.seek(tensor.start + start * element_bytes)
        pieces.append(opened.read(piece_length * element_bytes))
    return b"".join(pieces)


def decode_floats(sample: bytes, dtype: str) -> NDArray[np.float32]:
    """Return the values of a sample. The array is empty if the dtype is not a float that we can read."""
    if dtype not in _NUMPY_DTYPES:
        return np.zeros(0, dtype=np.float32)
    numpy_dtype = _NUMPY_DTYPES[dtype]
    value_count = len(sample) // np.dtype(numpy_dtype).itemsize
    values: NDArray[np.number] = np.frombuffer(sample, numpy_dtype, value_count)
    if dtype == "BF16":
        float32_bits: NDArray[np.uint32] = values.astype("<u4") << 16
        return float32_bits.view("<f4")
    return values.astype(np.float32)


# The listing of a .bin file


def read_members(file: WeightFile) -> dict[str, Member]:
    """Return the entries `data.pkl` and `data/*` by name. Raise Unloadable if the archive is damaged or has none."""
    with file.path.open("rb") as opened:
        signature = opened.read(4)
        # Before 1.6, torch wrote a bare pickle, and it still loads one.
        if signature.startswith(pickle.PROTO):
            return {}
        try:
            entries = zipfile.ZipFile(opened).infolist()
        except (zipfile.BadZipFile, ValueError, NotImplementedError):
            if signature.startswith(b"PK"):  # It starts as a zip file, whose listing is at the end.
                raise Unloadable("cut-off", file) from None
            raise Unloadable("invalid-file", file) from None

    members = {}
    for entry in entries:
        _top_folder, _, name = entry.filename.partition("/")
        if name == "data.pkl" or name.startswith("data/"):
            members[name] = Member(entry.file_size, entry.CRC)
    if not any(name.startswith("data/") for name in members):
        raise Unloadable("no-tensors", file)
    if "data.pkl" not in members:
        raise Unloadable("invalid-file", file)
    return members
