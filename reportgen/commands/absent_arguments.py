"""Keeps a report whole in a clone without training_args.bin, which is left out because it can hold a token."""

from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter, ValidationError

from reportgen.publish.manifest import Manifest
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


def with_remembered_arguments(source: Source, manifest: Manifest) -> tuple[Source, tuple[str, ...]]:
    """Give a run the arguments from its last build if their file is gone, or return a notice that they are lost."""
    files = {short_name(path): path for path in source.files}
    absent = next((name for name in manifest.inputs if name.endswith(ARGUMENTS)), None)
    if absent is None or any(path.name == ARGUMENTS for path in source.side_files):
        return source, ()
    from reportgen.run import Setup  # It needs numpy, which loads slowly.

    logs = [name for name, path in files.items() if name in manifest.inputs and not is_side_file(path.name)]
    is_same_training = bool(logs) and all(hash_on_disk(files[name]) == manifest.inputs[name] for name in logs)
    try:
        setup = TypeAdapter(Setup).validate_python(manifest.arguments)
    except ValidationError:
        setup = Setup()
    if is_same_training and manifest.arguments:
        return replace(source, remembered_arguments=RememberedArguments(absent, manifest.inputs[absent], setup)), ()
    return source, (
        f"The report had settings from {ARGUMENTS}, which is not here, so it now lacks them. "
        "To keep them, build it where that file is.",
    )
