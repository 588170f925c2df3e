"""Compares the weights in a run's root with those of its checkpoints.

Only equality counts. Two fine-tunes of one base model differ by 1 or 2% of their norm, so being near proves nothing.
"""

import re
from collections.abc import Collection, Mapping
from itertools import combinations
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from reportgen.errors import InputError
from reportgen.run import Run, SavedWeights
from reportgen.sources.weights.files import WeightFile, WeightFiles, WeightsListing, weight_files
from reportgen.sources.weights.model import Model, model_in
from reportgen.wording import printable, shortened

Relation = Literal["equal", "cast", "different", "unknown"]

_MOST_CHECKPOINTS = 8  # The best and the newest. Each costs as much time and memory as the root.
_HASH = re.compile(r"[0-9a-f]{40,64}")
_BFLOAT16_BITS = np.uint32(0xFFFF0000)  # A bfloat16 is the upper half of a float32.


def saved_weights(
    files: WeightFiles, run: Run, own: Mapping[int, Path], foreign: Collection[Path], listing: WeightsListing | None
) -> SavedWeights:
    """Describe the files. `own` has the folder of each of the run's checkpoints, and `foreign` those of others."""
    root = model_in(files)
    best = run.header.best.checkpoint_step if run.header.best else None
    steps = sorted(own, key=lambda step: (step == best, step))[-_MOST_CHECKPOINTS:]
    checkpoints = {step: model for step in sorted(steps) if (model := _model_at(own[step], listing))}
    usable = {step: model for step, model in checkpoints.items() if not model.defect}
    relations = {step: _relation(root, model) for step, model in checkpoints.items()}
    equal = tuple(step for step in checkpoints if relations[step] == "equal")
    cast = tuple(step for step in checkpoints if relations[step] == "cast")
    different = tuple(step for step in usable if relations[step] == "different")
    # A schedule-free optimiser evaluates and finally saves averaged weights, which its checkpoints may not hold.
    if str(run.setup.hyperparameters.get("optim")).startswith("schedule_free"):
        different = ()
    defect = root.defect
    if not (defect or equal or cast):
        others = (_model_at(folder, listing) for folder in sorted(foreign)[-_MOST_CHECKPOINTS:])
        if any(other and _relation(root, other) in ("equal", "cast") for other in others):
            defect = "earlier-training"
        elif _is_a_mix(root, [usable[step] for step in different]):
            defect = "mixed"
    return SavedWeights(
        files=tuple(file.path.name for file in files.files),
        size=sum(file.size for file in files.files),
        parameters=root.parameters,
        dtype=root.dtype,
        is_sampled=root.is_sampled,
        equals=equal or cast,
        usable_checkpoints=tuple(usable),
        # Until training has ended, the root may be half written, or still that of the training before.
        defect=defect if run.has_ended else None,
        culprit=printable(shortened(root.culprit, 80)),
        is_cast=bool(cast) and not equal,
        differs=different,
        fingerprint=root.fingerprint(),
    )


def _model_at(folder: Path, listing: WeightsListing | None) -> Model | None:
    try:
        return model_in(files) if (files := weight_files(folder, listing)) else None
    except (InputError, OSError):  # It may just be rotated away.
        return None


def _relation(root: Model, checkpoint: Model) -> Relation:
    """Return how two sets of weights compare. That is unknown unless they have the same tensors."""
    if root.samples and checkpoint.samples:
        return _relation_of_samples(root, checkpoint)
    if root.fingerprint() == checkpoint.fingerprint():
        return "equal"
    if root.members and checkpoint.members:
        return "different" if _layout_of_archives(root) == _layout_of_archives(checkpoint) else "unknown"
    own, theirs = root.files.files, checkpoint.files.files
    if len(own) == len(theirs) and all(map(_are_hashed_alike, own, theirs)):
        return "different"
    return "unknown"


def _layout_of_archives(model: Model) -> dict[str, int]:
    """Return what is equal for `.bin` files with the same tensors: their sizes, and the checksum of their names."""
    return {
        name: member.checksum if name.endswith("data.pkl") else member.size for name, member in model.members.items()
    }


def _are_hashed_alike(own: WeightFile, theirs: WeightFile) -> bool:
    """Return whether two safetensors files that are not at hand have one name and size, and each a real hash."""
    have_hashes = all(_HASH.fullmatch(file.sha256 or "") for file in (own, theirs))
    have_one_form = (own.path.name, own.size) == (theirs.path.name, theirs.size)
    return have_hashes and have_one_form and own.path.suffix == ".safetensors"


def _relation_of_samples(root: Model, checkpoint: Model) -> Relation:
    if root.tensors.keys() != checkpoint.tensors.keys():
        return "unknown"
    relations = {_relation_of_a_tensor(name, root, checkpoint) for name in root.samples}
    weakest_first: tuple[Relation, ...] = ("different", "unknown", "cast", "equal")
    return min(relations, key=weakest_first.index)


def _relation_of_a_tensor(name: str, root: Model, checkpoint: Model) -> Relation:
    if root.tensors[name].shape != checkpoint.tensors[name].shape:
        return "unknown"
    have_one_dtype = root.tensors[name].dtype == checkpoint.tensors[name].dtype
    if have_one_dtype and root.samples[name] == checkpoint.samples[name]:
        return "equal"
    own, theirs = root.values(name), checkpoint.values(name)
    if len(own) != len(theirs) or not len(own):
        return "unknown"
    # Either may be the rounded one: DeepSpeed saves checkpoints in 16 bits, and zero_to_fp32.py the root in 32.
    return "cast" if _is_rounded(own, theirs) or _is_rounded(theirs, own) else "different"


def _is_rounded(rounded: NDArray[np.float32], exact: NDArray[np.float32]) -> bool:
    """Return whether each value is the exact one in float16, or each in bfloat16, rounded either up or down."""
    if np.array_equal(rounded, exact):
        return True
    with np.errstate(all="ignore"):
        nearest = exact.astype(np.float16)
        beyond_exact = np.where(exact > nearest, np.inf, -np.inf).astype(np.float16)
        float16 = nearest, np.where(exact == nearest, nearest, np.nextafter(nearest, beyond_exact))
    bits = exact.view(np.uint32)
    towards_zero = (bits & _BFLOAT16_BITS).view(np.float32)
    away_from_zero = ((bits + ~_BFLOAT16_BITS) & _BFLOAT16_BITS).view(np.float32)
    formats = (float16, (towards_zero, away_from_zero))
    return any(((rounded == one) | (rounded == other)).all() for one, other in formats)


def _is_a_mix(root: Model, checkpoints: list[Model]) -> bool:
    """Return whether each tensor of the root is that of one of two checkpoints."""
    shared = []
    for checkpoint in checkpoints:
        shared.append({name for name, sample in root.samples.items() if sample == checkpoint.samples.get(name)})
    return bool(root.samples) and any(len(one | other) == len(root.samples) for one, other in combinations(shared, 2))
