"""Makes and compares stamps: short texts that identify weights, whether those are in memory or in files.

A stamp hashes a few values of every tensor of floats. It leaves the names out, because transformers, peft and
torch.compile all change them on saving. It has up to three parts, each of which is a `Digest`:

    model:<64 digits>,layers:<64 digits>,adapter:<64 digits>

Records keep their stamps, so neither the sampling nor the hashing may change unless the parts get new names.
"""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Match = Literal["same", "different", "unknown"]

Part = Literal["model", "layers", "adapter"]
"""Everything but the adapter, only the numbered layers of that, or the adapter."""

_PIECES_PER_TENSOR = 4
_PIECE_LENGTH = 64  # Values. Training in bfloat16 may change only one value in a hundred.
_HASH_LENGTH = 8  # Hexadecimal digits.

_IN_A_LAYER = re.compile(r"\.\d+\.")  # As in `encoder.layer.3.output.dense.weight`.
BFLOAT16_BITS = np.uint32(0xFFFF0000)  # A bfloat16 is the upper half of a float32.


class Sample(NamedTuple):
    """Some values of one tensor."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    """As safetensors names it, such as `BF16`."""
    values: NDArray[np.float32]
    """Those in `sampled_ranges`."""


class Digest(NamedTuple):
    """Hashes of the samples of some tensors."""

    shapes: str
    dtypes: str
    values: str
    as_bfloat16: str
    as_float16: str
    signs: str
    """No cast changes a sign, however it rounds."""
    ends_as_bfloat16: str
    """The first and the last value of each tensor. They stay in place if saving transposes or interleaves it."""
    ends_as_float16: str

    @property
    def is_rounded(self) -> bool:
        """Return whether the values fit into 16 bits, whatever their dtype."""
        return self.values in (self.as_bfloat16, self.as_float16)


Stamp = Mapping[str, Digest]
"""The digest of each part, by the part's name."""


# Making a stamp


def sampled_ranges(elements: int) -> list[range]:
    """Return the positions to read of a flattened tensor. They include the first and the last."""
    if elements <= _PIECES_PER_TENSOR * _PIECE_LENGTH:
        return [range(elements)]
    ranges = []
    for number in range(_PIECES_PER_TENSOR):
        start = (elements - _PIECE_LENGTH) * number // (_PIECES_PER_TENSOR - 1)
        ranges.append(range(start, start + _PIECE_LENGTH))
    return ranges


def make_stamp(model: Sequence[Sample], adapter: Sequence[Sample]) -> Stamp:
    """Return the stamp of these tensors. A part without tensors is left out."""
    layers = [sample for sample in model if _IN_A_LAYER.search(sample.name)]
    parts: dict[Part, Sequence[Sample]] = {"model": model, "layers": layers, "adapter": adapter}
    return {part: _digest(samples) for part, samples in parts.items() if samples}


def _digest(samples: Sequence[Sample]) -> Digest:
    values = np.concatenate([sample.values for sample in samples]).astype("<f4")
    values[np.isnan(values)] = np.nan  # A cast may change the bits of a NaN.
    with np.errstate(all="ignore"):  # A value may be too large for float16.
        as_float16 = values.astype("<f2").astype("<f4")
    as_bfloat16 = _round_to_bfloat16(values)

    spans = []
    start = 0
    for sample in samples:
        spans.append(slice(start, start + sample.values.size))
        start += sample.values.size

    def hash_of_each_tensor(array: NDArray[np.generic]) -> str:
        # As a set, so that it does not matter whether tied weights were saved once or twice.
        return _hash({array[span].tobytes() for span in spans})

    def hash_of_ends(array: NDArray[np.generic]) -> str:
        return _hash({array[span.start].tobytes() + array[span.stop - 1].tobytes() for span in spans})

    return Digest(
        shapes=_hash(repr(sample.shape).encode() for sample in samples),
        dtypes=_hash({repr((sample.shape, sample.dtype)).encode() for sample in samples}),
        values=hash_of_each_tensor(values),
        as_bfloat16=hash_of_each_tensor(as_bfloat16),
        as_float16=hash_of_each_tensor(as_float16),
        signs=hash_of_each_tensor(np.signbit(values)),
        ends_as_bfloat16=hash_of_ends(as_bfloat16),
        ends_as_float16=hash_of_ends(as_float16),
    )


def _round_to_bfloat16(values: NDArray[np.float32]) -> NDArray[np.uint32]:
    """Return the bits of the nearest bfloat16. As in torch, a tie goes to the even one."""
    bits = values.view("<u4")
    is_odd = (bits >> 16) & 1
    rounded: NDArray[np.uint32] = ((bits + is_odd + 0x7FFF) & BFLOAT16_BITS).astype("<u4")
    return rounded


def _hash(items: Iterable[bytes]) -> str:
    """Return a hash that does not depend on the order of the items."""
    return hashlib.sha256(b"".join(sorted(items))).hexdigest()[:_HASH_LENGTH]


# Its text


def format_stamp(stamp: Stamp) -> str:
    return ",".join(f"{part}:{''.join(digest)}" for part, digest in stamp.items())


@lru_cache(maxsize=1024)  # In a sweep, each stamp is compared with every run.
def parse_stamp(text: str) -> Stamp:
    """Return the parts in a stamp's text. A text that is no stamp has none."""
    stamp = {}
    for item in text.split(","):
        part, _, digits = item.partition(":")
        if len(digits) != _HASH_LENGTH * len(Digest._fields):
            return {}
        hashes = [digits[start : start + _HASH_LENGTH] for start in range(0, len(digits), _HASH_LENGTH)]
        stamp[part] = Digest(*hashes)
    return stamp


# Comparing


def compare_stamps(first: str, second: str) -> Match:
    """Return whether two stamps of the callback are of the same weights. A cast counts as the same."""
    first_stamp = parse_stamp(first)
    second_stamp = parse_stamp(second)
    if first == second:
        return "same"
    if not first_stamp or first_stamp.keys() != second_stamp.keys():
        return "unknown"  # An adapter may have been merged in between.
    matches = {compare_digests(first_stamp[part], second_stamp[part]) for part in first_stamp}
    if "different" in matches:
        return "different"
    return "unknown" if "unknown" in matches else "same"


def compare_digests(first: Digest | None, second: Digest | None) -> Match:
    """Return whether two digests are of the same weights. They differ only if no way of saving explains it."""
    if first is None or second is None:
        return "unknown"
    if first.values == second.values:
        return "same"

    is_cast = first.dtypes != second.dtypes
    if first.as_bfloat16 == second.as_bfloat16 or first.as_float16 == second.as_float16:
        # With equal dtypes, this is either a very small update, or a cast that was undone.
        return "same" if is_cast else "unknown"
    if first.shapes != second.shapes:  # Tensors were fused, split, added or left out.
        return "unknown"
    if first.ends_as_bfloat16 == second.ends_as_bfloat16 or first.ends_as_float16 == second.ends_as_float16:
        return "unknown"  # The values may only have been rearranged.
    may_be_rounded = is_cast or first.is_rounded != second.is_rounded
    if may_be_rounded and first.signs == second.signs:  # Perhaps twice, or towards zero.
        return "unknown"
    return "different"
