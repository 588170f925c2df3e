"""Gives a run what its last build knew and a clone has lost.

That is the times of its files, and training_args.bin, which is left out of Git because it can hold a token.
"""

from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter, ValidationError

from reportgen.config.schema import Config
from reportgen.publish.folder import read_manifest
from reportgen.publish.hub import FOLDER
from reportgen.publish.manifest import RunManifest
from reportgen.sources.find.naming import folder_name
from reportgen.sources.hashing_reader import hash_on_disk
from reportgen.sources.source import ARGUMENTS, RememberedArguments, Source, is_side_file, short_name

if TYPE_CHECKING:
    from reportgen.run import Run

_OF_THE_MODEL = ("model", "choices", "class_names", "stated_rates")  # These come from config.json and the card.


def arguments_to_remember(run: "Run") -> dict[str, Any]:
    """Return what the report took from training_args.bin. All of that is published in the report anyway."""
    if not any(name.endswith(ARGUMENTS) for name in run.inputs.used):
        return {}
    return {key: value for key, value in asdict(run.setup).items() if key not in _OF_THE_MODEL}


def with_memory(source: Source, config: Config, manifest: RunManifest | None = None) -> tuple[Source, tuple[str, ...]]:
    """Give a run what is remembered of it, and return a notice if its arguments are lost.

    `manifest` is that of the report which is being built. Decisions about file times count from any report of the run.
    """
    built, in_card = (
        read_manifest(folder, RunManifest)
        for folder in (config.output / folder_name(source.name), source.place / FOLDER)
    )
    manifest = manifest or built
    source = replace(
        source,
        too_old={*manifest.too_old, *built.too_old, *in_card.too_old},
        known_hashes=set(manifest.inputs.values()),
    )
    files = {short_name(path): path for path in source.files}
    absent = {name: digest for name, digest in manifest.inputs.items() if name.endswith(ARGUMENTS)}
    if not absent or any(path.name == ARGUMENTS for path in source.side_files):
        return source, ()
    from reportgen.run import Setup  # It needs numpy, which loads slowly.

    logs = [name for name, path in files.items() if name in manifest.inputs and not is_side_file(path.name)]
    is_same_training = bool(logs) and all(hash_on_disk(files[name]) == manifest.inputs[name] for name in logs)
    try:
        setup = TypeAdapter(Setup).validate_python(manifest.arguments)
    except ValidationError:
        setup = Setup()
    if is_same_training and manifest.arguments:
        return replace(source, remembered_arguments=RememberedArguments(absent, setup)), ()
    return source, (
        f"The report had settings from {ARGUMENTS}, which is not here, so it now lacks them. "
        "To keep them, build it where that file is.",
    )
