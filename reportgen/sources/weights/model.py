"""Looks at the weights in one folder: what they are, and whether they can be loaded and used.

How much can be said depends on the files:

    safetensors on disk       the tensors, and a sample of their values
    safetensors on the Hub    the tensors, if the Hub has sent the header
    .bin on disk              the sizes and checksums of the archive's entries
    anything else             only the size and the hash of each file
"""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from reportgen.errors import InputError
from reportgen.run import Defect
from reportgen.sources.weights.files import WeightFiles, WeightsListing, weight_files
from reportgen.sources.weights.tensors import (
    Member,
    Tensor,
    Unloadable,
    decode_floats,
    read_members,
    read_samples,
    read_tensors,
)

_DTYPE_NAMES = {
    "F64": "float64",
    "F32": "float32",
    "F16": "float16",
    "BF16": "bfloat16",
    "I32": "int32",
    "I8": "int8",
    "U8": "uint8",
}
_FINGERPRINT_LENGTH = 16  # Hexadecimal digits.

# The following patterns are searched for in the name of a tensor.

# Masks, and the bounds that quantisation observes or a layer clips to, such as `input_min`.
_MAY_BE_INFINITE = re.compile(r"(?:mask(?:ed_bias)?|attn\.bias)$|(?<![a-z])a?(?:min|max)(?![a-z])[^.]*$")
# The half of each pair of LoRA matrices that is all zeros before training.
_STARTS_AT_ZERO = re.compile(r"lora_B|lora_embedding_A")
_PART_OF_LORA = re.compile(r"lora_(?:embedding_)?[AB]|\.base_layer\.")
# Quantisation packs several weights into each whole number of such a tensor, as GPTQ does in `qweight`.
_MAY_BE_PACKED = re.compile(r"(?:weight|blocks|codes)[^.]*$")


@dataclass
class Model:
    """What could be read of the weights in one folder."""

    files: WeightFiles
    tensors: dict[str, Tensor] = field(default_factory=dict)
    """The tensors in its safetensors files, by name."""
    samples: dict[str, bytes] = field(default_factory=dict)
    """Some bytes of those tensors, by name. A very large model has samples of only some tensors."""
    members: dict[str, Member] = field(default_factory=dict)
    """The entries of its `.bin` files, by names such as `pytorch_model.bin/data/0`."""
    defect: Defect | None = None
    culprit: str = ""
    """The file or the tensor that shows the defect."""

    @property
    def dtype(self) -> str | None:
        """Return the dtype of its quantised weights, or else of most of its values."""
        tensors = self._quantised_tensors() or self.tensors.values()
        if not tensors:
            return None
        elements_by_dtype: Counter[str] = Counter()
        for tensor in tensors:
            elements_by_dtype[tensor.dtype] += tensor.elements
        commonest, _ = elements_by_dtype.most_common(1)[0]
        return _DTYPE_NAMES.get(commonest, commonest.lower())

    @property
    def parameters(self) -> int | None:
        """Return the number of its values, unless several may be packed into one by quantisation."""
        if self._quantised_tensors() or "float" not in (self.dtype or ""):
            return None
        return sum(tensor.elements for tensor in self.tensors.values())

    @property
    def is_sampled(self) -> bool:
        """Return whether some of its bytes were not looked at."""
        if not self.samples:
            return any(file.is_sampled for file in self.files.files)
        sampled_bytes = sum(map(len, self.samples.values()))
        all_bytes = sum(tensor.size for tensor in self.tensors.values())
        return sampled_bytes < all_bytes

    def sampled_values(self, name: str) -> NDArray[np.float32]:
        """Return the values in a tensor's sample. The array is empty if they are not floats."""
        return decode_floats(self.samples[name], self.tensors[name].dtype)

    def fingerprint(self) -> str:
        """Return a hash of what was read of each tensor.

        The fingerprint of the files is only a fallback, because its bytes may be mostly those of frozen tensors.
        """
        has_checksums = any(member.checksum for member in self.members.values())
        if not self.samples and not has_checksums:
            return self.files.fingerprint()[:_FINGERPRINT_LENGTH]
        digest = hashlib.sha256(repr(sorted(self.members.items())).encode())
        for name in sorted(self.samples):
            name_and_shape = ascii((name, self.tensors[name].shape))
            digest.update(name_and_shape.encode())
            digest.update(self.samples[name])
        return digest.hexdigest()[:_FINGERPRINT_LENGTH]

    def _quantised_tensors(self) -> list[Tensor]:
        quantised = []
        for name, tensor in self.tensors.items():
            holds_integers = tensor.dtype.startswith(("I", "U"))
            if holds_integers and _MAY_BE_PACKED.search(name):
                quantised.append(tensor)
        return quantised


def inspect_model(files: WeightFiles) -> Model:
    """Return what the files hold. Raise an InputError for a header past our limit, or an OSError."""
    first_file = files.files[0]
    if files.missing:
        return Model(files, defect="missing-shard", culprit=files.missing[0])
    if files.lack_an_index:
        return Model(files, defect="no-index", culprit=first_file.path.name)
    for file in files.files:
        if not file.size:
            return Model(files, defect="cut-off", culprit=file.path.name)
    if any(file.sha256 and file.header is None for file in files.files):
        return Model(files)  # Of some file, only the hash is known.

    try:
        model = _read_listings(files)
    except Unloadable as error:
        return Model(files, defect=error.defect, culprit=error.file.path.name)
    if first_file.path.suffix == ".bin":
        return model
    if files.are_on_disk:
        model.samples = read_samples(model.tensors)
    model.defect, model.culprit = _find_defect(model)
    return model


def inspect_folder(folder: Path, listing: WeightsListing | None) -> Model | None:
    """Return the weights in a folder, or None if it has none that can be read."""
    try:
        files = weight_files(folder, listing)
        if files is None:
            return None
        return inspect_model(files)
    except (InputError, OSError):  # The Trainer may be deleting this checkpoint at the moment.
        return None


def _read_listings(files: WeightFiles) -> Model:
    """Return a model with the `tensors` or the `members` of all its files. Raise Unloadable for a damaged file."""
    model = Model(files)
    for file in files.files:
        if file.path.suffix == ".bin":
            for name, member in read_members(file).items():
                model.members[f"{file.path.name}/{name}"] = member
        else:
            model.tensors.update(read_tensors(file))
    return model


def _find_defect(model: Model) -> tuple[Defect | None, str]:
    """Return the first defect of a model's tensors, and the name of the file or the tensor that shows it."""
    if not model.tensors:
        return "no-tensors", model.files.files[0].path.name
    if name := _find_ungathered_weight(model.tensors):
        return "not-gathered", name
    for name in model.tensors:
        if "_orig_mod." in name:  # torch.compile puts this before each name.
            return "compiled", name
    for name in model.samples:
        if _has_invalid_values(model, name):
            return "non-finite", name
    if name := _find_untrained_lora_matrix(model):
        return "untrained-adapter", name
    return None, ""


def _find_ungathered_weight(tensors: Mapping[str, Tensor]) -> str | None:
    """Return the name of an empty weight whose layer has no other weight with values, or None.

    An empty weight alone is no defect: FP-Quant leaves `weight` empty, and fills `qweight` instead.
    """
    filled_layers = set()
    empty_weights = []
    for name, tensor in tensors.items():
        layer, _, parameter = name.rpartition(".")
        if "weight" not in parameter:
            continue
        if tensor.elements:
            filled_layers.add(layer)
        elif tensor.shape == [0]:
            empty_weights.append((name, layer))
    for name, layer in empty_weights:
        if layer not in filled_layers:
            return name
    return None


def _has_invalid_values(model: Model, name: str) -> bool:
    """Return whether a tensor's sample has a NaN, or an infinity where none belongs."""
    values = model.sampled_values(name)
    if np.isnan(values).any():
        return True
    return bool(np.isinf(values).any()) and not _MAY_BE_INFINITE.search(name)


def _find_untrained_lora_matrix(model: Model) -> str | None:
    """If all LoRA matrices that start at zero are still zero, return the name of the first. Otherwise return None."""
    # With anything else in the file, such as a head in modules_to_save, training may have changed that instead.
    if not all(map(_PART_OF_LORA.search, model.tensors)):
        return None
    still_zero = []
    for name in filter(_STARTS_AT_ZERO.search, model.samples):
        values = model.sampled_values(name)
        if values.any():
            return None
        if values.size:
            still_zero.append(name)
    return still_zero[0] if still_zero else None
