"""Tells which checkpoint the weights in a run's root are, or that they are none of its training's."""

import math
from collections.abc import Collection, Mapping
from itertools import combinations
from pathlib import Path

import numpy as np

from reportgen.errors import InputError
from reportgen.run import Defect, Run, SavedWeights
from reportgen.sources.weights.files import Listing, WeightFiles, weight_files
from reportgen.sources.weights.model import Model, model_in
from reportgen.wording import printable, shortened

_MOST_CHECKPOINTS = 8  # The best and the newest. Each costs as much time and memory as the root.
_CAST = 2**-7, 1e-6  # What rounding to 16 bits can change, as a share and as an amount.
# Far from all checkpoints, as a share of their spread and of their size. An average of two lies at half their distance.
_FAR_IN_SPREAD, _FAR_IN_SIZE = 0.75, 0.05
# If the checkpoint that it should equal is gone, it may have moved on from the others, and has to be much further.
_UNRELATED_IN_SPREAD, _UNRELATED_IN_SIZE = 2, 0.5


def saved_weights(
    files: WeightFiles, run: Run, own: Mapping[int, Path], foreign: Collection[Path], listing: Listing | None
) -> SavedWeights:
    """Describe the files. `own` has the folder of each of the run's checkpoints, and `foreign` those of others."""
    root = model_in(files)
    best = run.header.best.checkpoint_step if run.header.best else None
    steps = sorted(own, key=lambda step: (step == best, step))[-_MOST_CHECKPOINTS:]
    checkpoints = {step: model for step in sorted(steps) if (model := _model_at(own[step], listing))}
    equals = tuple(step for step, model in checkpoints.items() if root.equals(model))
    defect, culprit = root.defect, root.culprit
    if not (defect or equals):
        others = (_model_at(folder, listing) for folder in sorted(foreign)[-_MOST_CHECKPOINTS:])
        if any(other and root.equals(other) for other in others):
            defect = "earlier-training"
        else:
            alike = {step: one for step, one in checkpoints.items() if root.has_the_shapes_of(one) and not one.defect}
            defect = _how_it_differs(root, alike, {best} if best and run.setup.loads_best else {best, run.global_step})
    return SavedWeights(
        files=tuple(file.path.name for file in files.files),
        size=sum(file.size for file in files.files),
        parameters=root.parameters,
        dtype=root.dtype,
        is_sampled=root.is_sampled,
        equals=equals,
        usable_checkpoints=tuple(step for step, model in checkpoints.items() if not model.defect),
        # Until training has ended, the root may be half written, or still that of the training before.
        defect=defect if run.has_ended else None,
        culprit=printable(shortened(culprit, 80)),
    )


def _model_at(folder: Path, listing: Listing | None) -> Model | None:
    try:
        return model_in(files) if (files := weight_files(folder, listing)) else None
    except (InputError, OSError):  # It may just be rotated away.
        return None


def _how_it_differs(root: Model, checkpoints: Mapping[int, Model], expected: set[int | None]) -> Defect | None:
    """`expected` has the steps that the root can be of, if all went well."""
    models = list(checkpoints.values())
    if not models or any(_is_a_cast(root, model) for model in models):
        return None
    shared = [{name for name in root.samples if root.samples[name] == model.samples[name]} for model in models]
    if any(len(one | other) == len(root.samples) for one, other in combinations(shared, 2)):
        return "mixed"
    nearest, size = min(_distance(root, model) for model in models), _distance(root, None)
    spread = max((_distance(*pair) for pair in combinations(models, 2)), default=0)
    if not expected - {None} <= checkpoints.keys():
        is_far = nearest > max(_UNRELATED_IN_SPREAD * spread, _UNRELATED_IN_SIZE * size)
    else:
        is_far = nearest > (_FAR_IN_SPREAD * spread or _FAR_IN_SIZE * size)
    return "far-from-all" if is_far else None


def _is_a_cast(root: Model, model: Model) -> bool:
    pairs = ((root.values(name), model.values(name)) for name in root.samples)
    return all(len(own) != len(theirs) or np.allclose(own, theirs, *_CAST) for own, theirs in pairs)


def _distance(one: Model, other: Model | None) -> float:
    """Return the Euclidean distance between the samples of two models, or that of one from zero."""
    total = 0.0
    for name in one.samples:
        own = one.values(name)
        theirs = other.values(name) if other else np.zeros_like(own)
        if len(own) == len(theirs):
            total += float(np.square(np.nan_to_num(own - theirs, posinf=0, neginf=0)).sum())
    return math.sqrt(total)
