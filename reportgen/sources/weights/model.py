"""Looks at the weights in one folder: what they are, and whether they can be loaded and used."""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from reportgen.run import Defect
from reportgen.sources.weights.files import WeightFiles
from reportgen.sources.weights.tensors import Member, Tensor, Unloadable, floats_in, members_of, samples_of, tensors_in

_DTYPES = {
    "F64": "float64",
    "F32": "float32",
    "F16": "float16",
    "BF16": "bfloat16",
    "I32": "int32",
    "I8": "int8",
    "U8": "uint8",
}
# Masks, and the bounds that quantisation observes or a layer clips to, such as `input_min`.
_MAY_BE_INFINITE = re.compile(r"(?:mask(?:ed_bias)?|attn\.bias)$|(?<![a-z])a?(?:min|max)(?![a-z])[^.]*$")
_STARTS_AT_ZERO = re.compile(r"lora_B|lora_embedding_A")
_PART_OF_LORA = re.compile(r"lora_(?:embedding_)?[AB]|\.base_layer\.")
# Quantisation packs several weights into each whole number of such a tensor, as GPTQ does in `qweight`.
_MAY_BE_PACKED = re.compile(r"(?:weight|blocks|codes)[^.]*$")


@dataclass
class Model:
    files: WeightFiles
    tensors: dict[str, Tensor] = field(default_factory=dict)
    samples: dict[str, bytes] = field(default_factory=dict)
    members: dict[str, Member] = field(default_factory=dict)
    """The entries of its `.bin` files, by the names of the file and the entry."""
    defect: Defect | None = None
    culprit: str = ""
    """The file or the tensor that shows the defect."""

    @property
    def dtype(self) -> str | None:
        """Return the dtype of its quantised weights, or else of most of its values."""
        elements: Counter[str] = Counter()
        for tensor in self._quantised or self.tensors.values():
            elements[tensor.dtype] += tensor.elements
        return next((_DTYPES.get(dtype, dtype.lower()) for dtype, _ in elements.most_common(1)), None)

    @property
    def parameters(self) -> int | None:
        """Return the number of its values, unless several may be packed into one by quantisation."""
        if self._quantised or "float" not in (self.dtype or ""):
            return None
        return sum(tensor.elements for tensor in self.tensors.values())

    @property
    def _quantised(self) -> list[Tensor]:
        whole_numbers = {name: tensor for name, tensor in self.tensors.items() if tensor.dtype[0] in "IU"}
        return [tensor for name, tensor in whole_numbers.items() if _MAY_BE_PACKED.search(name)]

    @property
    def is_sampled(self) -> bool:
        """Return whether some of its bytes were not looked at."""
        if not self.samples:
            return any(file.is_sampled for file in self.files.files)
        return sum(map(len, self.samples.values())) < sum(tensor.size for tensor in self.tensors.values())

    def values(self, name: str) -> NDArray[np.float32]:
        """Return the sampled values of a tensor."""
        return floats_in(self.samples[name], self.tensors[name].dtype)

    def fingerprint(self) -> str:
        """Return a hash of what was read of each tensor. The bytes of a file would mostly be those of frozen ones."""
        if not self.samples and not any(member.checksum for member in self.members.values()):
            return self.files.fingerprint()[:16]
        digest = hashlib.sha256(repr(sorted(self.members.items())).encode())
        for name in sorted(self.samples):
            digest.update(ascii((name, self.tensors[name].shape)).encode() + self.samples[name])
        return digest.hexdigest()[:16]


def model_in(files: WeightFiles) -> Model:
    """Return what the files hold. Raise an InputError for a header past our limit, or an OSError."""
    if files.missing:
        return Model(files, defect="missing-shard", culprit=files.missing[0])
    if files.lack_an_index:
        return Model(files, defect="no-index", culprit=files.files[0].path.name)
    if empty := [file.path.name for file in files.files if not file.size]:
        return Model(files, defect="cut-off", culprit=empty[0])
    if any(file.sha256 and file.header is None for file in files.files):
        return Model(files)
    model = Model(files)
    try:
        for file in files.files:
            if file.path.suffix == ".bin":
                model.members |= {f"{file.path.name}/{name}": member for name, member in members_of(file).items()}
            else:
                model.tensors |= tensors_in(file)
    except Unloadable as error:
        return Model(files, defect=error.defect, culprit=error.file.path.name)
    if files.files[0].path.suffix != ".bin":
        model.samples = samples_of(model.tensors) if files.are_at_hand else {}
        model.defect, model.culprit = _defect(model)
    return model


def _defect(model: Model) -> tuple[Defect | None, str]:
    if not model.tensors:
        return "no-tensors", model.files.files[0].path.name
    if name := _first_ungathered(model.tensors):
        return "not-gathered", name
    for name in model.tensors:
        if "_orig_mod." in name:
            return "compiled", name
    for name in model.samples:
        values = model.values(name)
        if np.isnan(values).any() or (np.isinf(values).any() and not _MAY_BE_INFINITE.search(name)):
            return "non-finite", name
    # With anything else in the file, such as a head in modules_to_save, training may have changed that instead.
    if all(map(_PART_OF_LORA.search, model.tensors)):
        trained = [name for name in model.samples if _STARTS_AT_ZERO.search(name) and model.values(name).size]
        if trained and not any(model.values(name).any() for name in trained):
            return "untrained-adapter", trained[0]
    return None, ""


def _first_ungathered(tensors: Mapping[str, Tensor]) -> str | None:
    """Return an empty weight whose layer has no other. FP-Quant leaves `weight` empty, and fills `qweight` instead."""
    weights = {name: tensor for name, tensor in tensors.items() if "weight" in name.rpartition(".")[2]}
    filled_layers = {name.rpartition(".")[0] for name, tensor in weights.items() if tensor.elements}
    for name, tensor in weights.items():
        if tensor.shape == [0] and name.rpartition(".")[0] not in filled_layers:
            return name
    return None
