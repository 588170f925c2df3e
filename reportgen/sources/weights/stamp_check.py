"""Checks the callback's stamps against saved weights, without torch."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, NamedTuple

from reportgen.sources.weights.model import Model, inspect_folder
from reportgen.sources.weights.stamps import (
    Digest,
    Match,
    Part,
    Sample,
    compare_digests,
    make_stamp,
    parse_stamp,
    sampled_ranges,
)
from reportgen.sources.weights.tensors import FLOAT_DTYPES, Tensor, decode_floats

# peft saves the base model's embeddings with an adapter if they were resized, or if the adapter targets them.
_BASE_EMBEDDINGS = re.compile(r"(?:embed_tokens|lm_head|base_layer)\.(?:weight|bias)$")


class SavedDigests(NamedTuple):
    """The digests of the weights in one folder."""

    part: Part
    """The part of a stamp that the files hold."""
    whole: Digest | None = None
    layers: Digest | None = None
    without_embeddings: Digest | None = None
    """Of an adapter, without the tensors that may be the base model's."""


def sort_stamps(model: Model, stamps: Iterable[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the stamps that saved weights have, and those that are proven to be of other weights."""
    distinct_stamps = list(dict.fromkeys(stamps))
    if not distinct_stamps:
        return (), ()
    saved = _read_digests(model)
    matches = {stamp: _match(saved, stamp) for stamp in distinct_stamps}
    same = [stamp for stamp in distinct_stamps if matches[stamp] == "same"]
    different = [stamp for stamp in distinct_stamps if matches[stamp] == "different"]
    return tuple(_without_ambiguous_casts(saved, same)), tuple(different)


def continues(saved: SavedDigests, starting_weights: str, earlier_start: str | None = None) -> bool:
    """Return whether a training that started with this stamp is proven to continue the weights in a folder.

    `earlier_start` is the stamp with which the folder's own training started. Whatever that training did not change
    is also in its base model, and proves nothing.
    """
    start = parse_stamp(starting_weights)
    earlier = parse_stamp(earlier_start or "")
    # Under a new adapter, the base model is the earlier stage.
    if _match_digest(saved, start.get(saved.part)) == "same":
        return _match_digest(saved, earlier.get(saved.part)) != "same"

    # With a new head, only the layers are those of the earlier stage.
    has_same_layers = compare_digests(saved.layers, start.get("layers")) == "same"
    were_layers_trained = compare_digests(saved.layers, earlier.get("layers")) == "different"
    return has_same_layers and were_layers_trained


def are_same_adapter(first: SavedDigests, second: SavedDigests) -> bool:
    """Return whether two folders hold the same trained adapter."""
    if first.part != "adapter" or second.part != "adapter":
        return False
    return "same" in (_match_digest(first, second.whole), _match_digest(first, second.without_embeddings))


def _match(saved: SavedDigests, text: str) -> Match:
    stamp = parse_stamp(text)
    if saved.part == "model" and "adapter" in stamp:
        return "unknown"  # The adapter may have been merged.
    return _match_digest(saved, stamp.get(saved.part))


def _match_digest(saved: SavedDigests, digest: Digest | None) -> Match:
    matches = (compare_digests(saved.whole, digest), compare_digests(saved.without_embeddings, digest))
    if "same" in matches:
        return "same"
    return "different" if "different" in matches else "unknown"


def _without_ambiguous_casts(saved: SavedDigests, stamps: list[str]) -> list[str]:
    """Leave out stamps of weights so close that they round to the same files. Any of them may have been saved."""
    digests = {stamp: parse_stamp(stamp)[saved.part] for stamp in stamps}
    versions_by_dtypes = Counter(digest.dtypes for digest in set(digests.values()))
    kept = []
    for stamp, digest in digests.items():
        is_exact = saved.whole is not None and saved.whole.values == digest.values
        if is_exact or versions_by_dtypes[digest.dtypes] == 1:
            kept.append(stamp)
    return kept


# Reading the files


def read_folder(folder: Path) -> SavedDigests:
    """Return the digests of a folder's weights. Weights with a defect, such as an untrained adapter, have none."""
    model = inspect_folder(folder, None)
    if model is None or model.defect:
        return SavedDigests("model")
    try:
        return _read_digests(model)
    except OSError:
        return SavedDigests("model")


def _read_digests(model: Model) -> SavedDigests:
    """Return the digests of saved weights. Only safetensors files on disk have any."""
    if not model.files.are_on_disk:
        return SavedDigests("model")
    samples = _read_samples(model)
    if not model.files.files[0].path.name.startswith("adapter_"):
        stamp = make_stamp(samples, adapter=[])
        return SavedDigests("model", stamp.get("model"), layers=stamp.get("layers"))

    own_samples = [sample for sample in samples if not _BASE_EMBEDDINGS.search(sample.name)]
    return SavedDigests(
        "adapter",
        make_stamp([], adapter=samples).get("adapter"),
        without_embeddings=make_stamp([], adapter=own_samples).get("adapter"),
    )


def _read_samples(model: Model) -> list[Sample]:
    samples = []
    with ExitStack() as stack:
        open_files = {}
        for file in model.files.files:
            open_files[file.path] = stack.enter_context(file.path.open("rb", buffering=0))
        for name, tensor in model.tensors.items():
            if tensor.dtype in FLOAT_DTYPES and tensor.elements:
                samples.append(_read_sample(open_files[tensor.file.path], name, tensor))
    return samples


def _read_sample(opened: BinaryIO, name: str, tensor: Tensor) -> Sample:
    element_bytes = tensor.size // tensor.elements
    pieces = []
    for positions in sampled_ranges(tensor.elements):
        opened.seek(tensor.start + positions.start * element_bytes)
        piece = opened.read(len(positions) * element_bytes)
        if len(piece) < len(positions) * element_bytes:
            raise OSError("it is being rewritten")
        pieces.append(piece)
    return Sample(name, tuple(tensor.shape), tensor.dtype, decode_floats(b"".join(pieces), tensor.dtype))
