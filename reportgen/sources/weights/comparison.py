"""Compares the weights in a run's root with those of its checkpoints.

Only equality counts. Two fine-tunes of one base model differ by 1 or 2% of their norm, so being near proves nothing.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from reportgen.run import SavedWeights
from reportgen.sources.training import Training
from reportgen.sources.weights.files import WeightFile, WeightFiles, WeightsListing
from reportgen.sources.weights.model import Model, inspect_folder, inspect_model
from reportgen.sources.weights.stamp_check import sort_stamps
from reportgen.sources.weights.stamps import BFLOAT16_BITS
from reportgen.wording import printable, shortened

_MAX_CHECKPOINTS = 8  # Each costs as much time and memory as the root.
_MAX_CULPRIT_LENGTH = 80  # Characters.
_HASH = re.compile(r"[0-9a-f]{40,64}")  # Git's SHA-1, or a SHA-256.

_Relation = Literal["equal", "cast", "different", "unknown"]
"""How two sets of weights compare. With `cast`, one is the other in another precision."""

# Two models are only as alike as their least alike pair of tensors.
_LEAST_ALIKE_FIRST: tuple[_Relation, ...] = ("different", "unknown", "cast", "equal")


def saved_weights(
    files: WeightFiles,
    training: Training,
    own: Mapping[int, Path],
    foreign: Collection[Path],
    listing: WeightsListing | None,
) -> SavedWeights:
    """Describe the weights in the root, which are `files`, and say which checkpoints they equal.

    `own` has the folder of each of the run's checkpoints by step, and `foreign` the folders of other trainings.
    """
    root = inspect_model(files)
    checkpoints = _inspect_checkpoints(training, own, listing)
    usable_steps = tuple(step for step, checkpoint in checkpoints.items() if not checkpoint.defect)

    equal_steps = []
    cast_steps = []
    different_steps = []
    for step, checkpoint in checkpoints.items():
        relation = _compare_models(root, checkpoint)
        if relation == "equal":
            equal_steps.append(step)
        elif relation == "cast":
            cast_steps.append(step)
        elif relation == "different" and step in usable_steps:
            different_steps.append(step)
    if _is_schedule_free(training):
        different_steps = []
    matching_steps = equal_steps or cast_steps

    defect = root.defect
    if not defect and not matching_steps:
        if _matches_any_folder(root, foreign, listing):
            defect = "earlier-training"
        elif _is_mix_of_two(root, [checkpoints[step] for step in different_steps]):
            defect = "mixed"
    # Until training has ended, the root may be half written, or still that of the training before.
    if not training.has_ended:
        defect = None

    saved = SavedWeights(
        files=tuple(file.path.name for file in files.files),
        size=sum(file.size for file in files.files),
        parameters=root.parameters,
        dtype=root.dtype,
        is_sampled=root.is_sampled,
        equals=tuple(matching_steps),
        usable_checkpoints=usable_steps,
        defect=defect,
        culprit=printable(shortened(root.culprit, _MAX_CULPRIT_LENGTH)),
        is_cast=bool(cast_steps) and not equal_steps,
        differs=tuple(different_steps),
        fingerprint=root.fingerprint(),
    )
    return with_stamps(saved, root, training)


def with_stamps(saved: SavedWeights, root: Model, training: Training) -> SavedWeights:
    """Add which stamps of the callback's record the weights have, and which they lack."""
    provenance = training.setup.provenance
    if provenance is None:
        return saved
    stamps = [provenance.starting_weights, *(evaluation.weights for evaluation in provenance.evaluations)]
    has_stamps, lacks_stamps = sort_stamps(root, [stamp for stamp in stamps if stamp])
    if _is_schedule_free(training):
        lacks_stamps = ()
    return replace(saved, has_stamps=has_stamps, lacks_stamps=lacks_stamps)


def _is_schedule_free(training: Training) -> bool:
    """Such an optimiser evaluates and finally saves averaged weights, which its checkpoints may not hold."""
    return str(training.setup.hyperparameters.get("optim")).startswith("schedule_free")


def _inspect_checkpoints(
    training: Training, folders: Mapping[int, Path], listing: WeightsListing | None
) -> dict[int, Model]:
    """Return the weights of the best and the newest checkpoints, in the order of their steps."""
    best_step = training.ending.best.checkpoint_step if training.ending.best else None
    oldest_to_best = sorted(folders, key=lambda step: (step == best_step, step))
    checkpoints = {}
    for step in sorted(oldest_to_best[-_MAX_CHECKPOINTS:]):
        model = inspect_folder(folders[step], listing)
        if model is not None:
            checkpoints[step] = model
    return checkpoints


def _matches_any_folder(root: Model, folders: Collection[Path], listing: WeightsListing | None) -> bool:
    """Return whether the root has the weights in one of these folders, or a cast of them."""
    for folder in sorted(folders)[-_MAX_CHECKPOINTS:]:
        model = inspect_folder(folder, listing)
        if model is not None and _compare_models(root, model) in ("equal", "cast"):
            return True
    return False


def _is_mix_of_two(root: Model, checkpoints: list[Model]) -> bool:
    """Return whether there are two checkpoints such that each tensor of the root is that of one of them."""
    if not root.samples:
        return False
    shared_names = [_names_of_equal_samples(root, checkpoint) for checkpoint in checkpoints]
    for shared_with_first, shared_with_second in combinations(shared_names, 2):
        if len(shared_with_first | shared_with_second) == len(root.samples):
            return True
    return False


def _names_of_equal_samples(root: Model, checkpoint: Model) -> set[str]:
    return {name for name, sample in root.samples.items() if sample == checkpoint.samples.get(name)}


def _compare_models(root: Model, checkpoint: Model) -> _Relation:
    """Return how two sets of weights compare. That is unknown unless they have the same tensors."""
    if root.samples and checkpoint.samples:
        return _compare_samples(root, checkpoint)
    if root.fingerprint() == checkpoint.fingerprint():
        return "equal"

    # The fingerprints also differ if the same weights were saved in another way, such as in other shards.
    if root.members and checkpoint.members:
        have_same_layout = _archive_layout(root) == _archive_layout(checkpoint)
    else:
        have_same_layout = _have_comparable_hashes(root.files.files, checkpoint.files.files)
    return "different" if have_same_layout else "unknown"


def _archive_layout(model: Model) -> dict[str, int]:
    """Return what is equal for `.bin` files with the same tensors: their sizes, and the checksum of their names."""
    layout = {}
    for name, member in model.members.items():
        if name.endswith("data.pkl"):
            layout[name] = member.checksum
        else:
            layout[name] = member.size
    return layout


def _have_comparable_hashes(root_files: list[WeightFile], checkpoint_files: list[WeightFile]) -> bool:
    """Return whether both are safetensors files with the same names and sizes, each known by a real hash."""
    if len(root_files) != len(checkpoint_files):
        return False
    for root_file, checkpoint_file in zip(root_files, checkpoint_files, strict=True):
        if root_file.path.suffix != ".safetensors":
            return False
        if root_file.path.name != checkpoint_file.path.name or root_file.size != checkpoint_file.size:
            return False
        if not _has_real_hash(root_file) or not _has_real_hash(checkpoint_file):
            return False
    return True


def _has_real_hash(file: WeightFile) -> bool:
    """A file on disk has no hash, and one that the Hub lists without a hash has its name in that place."""
    return _HASH.fullmatch(file.sha256 or "") is not None


def _compare_samples(root: Model, checkpoint: Model) -> _Relation:
    if root.tensors.keys() != checkpoint.tensors.keys():
        return "unknown"
    relations = {_compare_tensor(name, root, checkpoint) for name in root.samples}
    return min(relations, key=_LEAST_ALIKE_FIRST.index)


def _compare_tensor(name: str, root: Model, checkpoint: Model) -> _Relation:
    if root.tensors[name].shape != checkpoint.tensors[name].shape:
        return "unknown"
    have_same_dtype = root.tensors[name].dtype == checkpoint.tensors[name].dtype
    if have_same_dtype and root.samples[name] == checkpoint.samples[name]:
        return "equal"

    root_values = root.sampled_values(name)
    checkpoint_values = checkpoint.sampled_values(name)
    if root_values.size != checkpoint_values.size or root_values.size == 0:
        return "unknown"
    # Either may be the rounded one: DeepSpeed saves checkpoints in 16 bits, and zero_to_fp32.py the root in 32.
    if _is_rounded(root_values, checkpoint_values) or _is_rounded(checkpoint_values, root_values):
        return "cast"
    return "different"


def _is_rounded(rounded: NDArray[np.float32], exact: NDArray[np.float32]) -> bool:
    """Return whether each value is the exact one in float16, or each in bfloat16, rounded either up or down."""
    if np.array_equal(rounded, exact):
        return True
    return _is_rounded_to_float16(rounded, exact) or _is_rounded_to_bfloat16(rounded, exact)


def _is_rounded_to_float16(rounded: NDArray[np.float32], exact: NDArray[np.float32]) -> bool:
    with np.errstate(all="ignore"):  # A value may be too large for float16.
        nearest = exact.astype(np.float16)
        # The exact value lies between `nearest` and the next float16 in this direction.
        direction = np.where(exact > nearest, np.inf, -np.inf).astype(np.float16)
        second_nearest = np.where(exact == nearest, nearest, np.nextafter(nearest, direction))
    return bool(np.all((rounded == nearest) | (rounded == second_nearest)))


def _is_rounded_to_bfloat16(rounded: NDArray[np.float32], exact: NDArray[np.float32]) -> bool:
    bits = exact.view(np.uint32)
    towards_zero = (bits & BFLOAT16_BITS).view(np.float32)
    # Adding 0xFFFF carries into the upper half, unless the lower half is zero.
    away_from_zero = ((bits + ~BFLOAT16_BITS) & BFLOAT16_BITS).view(np.float32)
    return bool(np.all((rounded == towards_zero) | (rounded == away_from_zero)))
