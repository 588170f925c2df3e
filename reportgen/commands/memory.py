"""Gives a run what its last build knew and a clone has lost.

That is the times of its files, and what is left out of Git: the weights for their size, the predictions because they
are private, and training_args.bin because it can hold a token.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter, ValidationError

from reportgen.config.schema import Config, Predictions
from reportgen.publish.folder import read_manifest
from reportgen.publish.hub import FOLDER
from reportgen.publish.manifest import RunManifest
from reportgen.sources.find.naming import folder_name
from reportgen.sources.hashing_reader import hash_on_disk
from reportgen.sources.source import ARGUMENTS, Remembered, Source, is_predictions, is_side_file, short_name
from reportgen.sources.weights.files import INPUT_NAME, fingerprint_of_weights, weight_files
from reportgen.wording import listing

if TYPE_CHECKING:
    from reportgen.run import Run

_OF_THE_MODEL = ("model", "choices", "class_names", "stated_rates", "provenance")  # These come from other files.


def arguments_to_remember(run: "Run") -> dict[str, Any]:
    """Return what the report took from training_args.bin. All of that is published in the report anyway."""
    if not any(name.endswith(ARGUMENTS) for name in run.inputs.used):
        return {}
    return {key: value for key, value in asdict(run.setup).items() if key not in _OF_THE_MODEL}


def with_memory(source: Source, config: Config, manifest: RunManifest | None = None) -> tuple[Source, tuple[str, ...]]:
    """Give a run what is remembered of it, and return a notice if something is lost.

    `manifest` is that of the report which is being built. Decisions about file times count from any report of the run.
    """
    built, in_card = (
        read_manifest(folder, RunManifest)
        for folder in (config.output / folder_name(source.name), source.place / FOLDER)
    )
    manifest = manifest or built
    source = _with_dates(source, [manifest, built, in_card])
    files = {short_name(path): path for path in source.files}
    arguments, predictions = _absent(source, manifest, files)
    weights = _absent_weights(source, manifest)
    if not (arguments or predictions or weights):
        return source, ()
    logs = [name for name, path in files.items() if name in manifest.inputs and not is_side_file(path.name)]
    is_same_training = bool(logs) and all(hash_on_disk(files[name]) == manifest.inputs[name] for name in logs)
    remembered = Remembered()
    if is_same_training:
        remembered = _remembered(manifest, source.predictions or config.predictions, arguments, predictions, weights)
    lost = listing([name for name in (*arguments, *predictions) if name not in remembered.hashes])
    notice = f"The report was built with {lost}, which is not here. To keep what that added, build it where that is."
    return replace(source, remembered=remembered), (notice,) if lost else ()


def with_dates_of_the_card(source: Source) -> Source:
    """Give a run only the decisions about file times that the report in its own folder has recorded."""
    return _with_dates(source, [read_manifest(source.place / FOLDER, RunManifest)])


def _with_dates(source: Source, manifests: list[RunManifest]) -> Source:
    too_old = {decision for manifest in manifests for decision in manifest.too_old}
    accepted: set[tuple[str, str]] = set()
    for manifest in manifests:
        if not manifest.too_old:
            accepted.update((manifest.training, digest) for digest in manifest.inputs.values())
    return replace(source, too_old=too_old, accepted=accepted)


def _absent(source: Source, manifest: RunManifest, files: Collection[str]) -> tuple[list[str], list[str]]:
    """Return the files of arguments and of predictions that the last build read, unless any such file is here."""
    named = source.named_predictions and source.named_predictions.name

    def absent(is_of_the_kind: Callable[[str], bool]) -> list[str]:
        return [] if any(map(is_of_the_kind, files)) else list(filter(is_of_the_kind, manifest.inputs))

    return absent(lambda name: name.endswith(ARGUMENTS)), absent(lambda name: name == named or is_predictions(name))


def _absent_weights(source: Source, manifest: RunManifest) -> list[str]:
    """Return their name among the inputs if the weights are not here, or the checkpoints that told what they are."""
    folder = source.weights_folder
    if INPUT_NAME not in manifest.inputs or folder is None or source.listed_weights is not None:
        return []
    files = weight_files(folder, None)
    if files is None or not files.are_at_hand:
        return [INPUT_NAME]
    steps = manifest.weights.get("usable_checkpoints")
    lacks_one = isinstance(steps, list) and not all(weight_files(folder / f"checkpoint-{step}", None) for step in steps)
    return [INPUT_NAME] if lacks_one and fingerprint_of_weights(folder, None) == manifest.inputs[INPUT_NAME] else []


def _remembered(
    manifest: RunManifest, settings: Predictions, arguments: list[str], predictions: list[str], weights: list[str]
) -> Remembered:
    from reportgen.analysis.predictions.scored import unpacked  # They need numpy, which loads slowly.
    from reportgen.run import SavedWeights, Setup

    setup = saved = None
    with suppress(ValidationError):
        setup = TypeAdapter(Setup).validate_python(manifest.arguments) if arguments and manifest.arguments else None
    with suppress(ValidationError):
        saved = TypeAdapter(SavedWeights).validate_python(_migrated(manifest.weights)) if weights else None
    # Other settings may ask for less to be published.
    scored = unpacked(manifest.predictions) if predictions else None
    packed = manifest.predictions if scored and scored.settings == settings else ""
    names = [*(arguments if setup else ()), *(weights if saved else ()), *(predictions if packed else ())]
    return Remembered({name: manifest.inputs[name] for name in names}, setup, saved, packed)


def _migrated(weights: dict[str, Any]) -> dict[str, Any]:
    """Return what a manifest knows of the weights, with the defect that release 1.3 wrote under today's name."""
    if weights.get("defect") == "far-from-all":
        return weights | {"defect": "not-the-checkpoint"}
    return weights
