"""Looks at the weights in one folder: what they are, and whether they can be loaded and used."""

import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from reportgen.run import Defect
from reportgen.sources.weights.files import WeightFiles
from reportgen.sources.weights.tensors import FLOATS, CutOff, Tensor, floats_in, samples_of, tensors_in

_DTYPES = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16", "I8": "int8", "U8": "uint8"}
_MAY_BE_INFINITE = re.compile(r"mask|attn\.bias|(min|max)_val")  # Masks, and the observers of quantisation.
_STARTS_AT_ZERO = re.compile(r"lora_B|lora_embedding_A")


@dataclass
class Model:
    files: WeightFiles
    tensors: dict[str, Tensor] = field(default_factory=dict)
    samples: dict[str, bytes] = field(default_factory=dict)
    defect: Defect | None = None
    culprit: str = ""
    """The file or the tensor that shows the defect."""

    @property
    def dtype(self) -> str | None:
        """Return the dtype of most of its values."""
        elements: Counter[str] = Counter()
        for tensor in self.tensors.values():
            elements[tensor.dtype] += tensor.elements
        return next((_DTYPES.get(dtype, dtype.lower()) for dtype, _ in elements.most_common(1)), None)

    @property
    def parameters(self) -> int | None:
        """Return the number of its values, unless several may be packed into one by quantisation."""
        is_whole = self.defect not in ("missing-shard", "cut-off") and "float" in (self.dtype or "")
        return sum(tensor.elements for tensor in self.tensors.values()) if is_whole else None

    @property
    def is_sampled(self) -> bool:
        """Return whether some of its bytes were not looked at."""
        if not self.samples:
            return any(file.is_sampled for file in self.files.files)
        return sum(map(len, self.samples.values())) < sum(tensor.size for tensor in self.tensors.values())

    def values(self, name: str) -> NDArray[np.float32]:
        """Return the sampled values of a tensor."""
        return floats_in(self.samples[name], self.tensors[name].dtype)

    def has_the_shapes_of(self, other: "Model") -> bool:
        own, theirs = ({name: tensor.shape for name, tensor in one.tensors.items()} for one in (self, other))
        return bool(self.samples and other.samples) and own == theirs

    def equals(self, other: "Model") -> bool:
        if self.samples and other.samples:
            return self.has_the_shapes_of(other) and self.samples == other.samples
        return self.files.fingerprint() == other.files.fingerprint()


def model_in(files: WeightFiles) -> Model:
    """Return what the files hold. Raise an InputError for a header that makes no sense, or an OSError."""
    if files.missing:
        return Model(files, defect="missing-shard", culprit=files.missing[0])
    if empty := [file.path.name for file in files.files if not file.size]:
        return Model(files, defect="cut-off", culprit=empty[0])
    if any(file.path.suffix == ".bin" or (file.sha256 and file.header is None) for file in files.files):
        return Model(files)
    try:
        tensors = {name: tensor for file in files.files for name, tensor in tensors_in(file).items()}
    except CutOff as error:
        return Model(files, defect="cut-off", culprit=str(error))
    model = Model(files, tensors, samples_of(tensors) if files.are_at_hand else {})
    model.defect, model.culprit = _defect(model)
    return model


def _defect(model: Model) -> tuple[Defect | None, str]:
    if not model.tensors:
        return "no-tensors", model.files.files[0].path.name
    for name, tensor in model.tensors.items():
        if tensor.shape == [0] and "weight" in name:
            return "not-gathered", name
        if "_orig_mod." in name:
            return "compiled", name
    for name in model.samples:
        values = model.values(name)
        if np.isnan(values).any() or (np.isinf(values).any() and not _MAY_BE_INFINITE.search(name)):
            return "non-finite", name
    trained = [name for name in model.samples if _STARTS_AT_ZERO.search(name) and model.tensors[name].dtype in FLOATS]
    if trained and not any(model.values(name).any() for name in trained):
        return "untrained-adapter", trained[0]
    return None, ""
