"""Records what a report was built from, and finds what has changed since. Paths and file times do not count."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from reportgen.config.schema import Config
from reportgen.errors import ReportgenError
from reportgen.publish.manifest import RunManifest
from reportgen.render.template_files import template_files
from reportgen.sources.formats.kinds import is_earlier_copy
from reportgen.sources.hashing_reader import SAYS_NOTHING, hash_on_disk
from reportgen.sources.source import STATE, Source, is_checkpoint, short_name
from reportgen.sources.weights.files import INPUT_NAME, fingerprint_of_weights
from reportgen.version import __version__

Hashes = dict[str, str]

NOT_BUILT = "not built"
"""Stands for a run's fingerprint in a comparison, if the run has no current report."""

_SETTINGS = ("reportgen's version", "the config", "the templates", "the run's own settings")
_VERSION, _CONFIG, _TEMPLATES, _OWN = _SETTINGS


def combined(*parts: object) -> str:
    """Return one hash of all the parts."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def shared_settings(config: Config) -> Hashes:
    """Return the hashes of the version, config and templates. Titles and notes are hashed with each run instead."""
    elsewhere = {"runs", "output", "templates", "logo", "title", "notes", "comparison", "card", "diff", "formats"}
    settings = config.model_dump(mode="json", exclude=elsewhere)
    return {
        _VERSION: __version__,
        _CONFIG: combined(settings, {name: hashlib.sha256(image).hexdigest() for name, image in config.images.items()}),
        _TEMPLATES: combined([(name, text) for name, _, text in template_files(config.templates)]),
    }


def run_settings(source: Source, shared: Hashes) -> Hashes:
    """Return the shared hashes, and one more for the settings of this run."""
    words = source.name, source.title, source.notes
    own = combined(
        *words,
        repr(source.expect),
        repr(source.setup),
        repr(source.predictions),
        source.weights,
        source.error,
        source.in_comparison,
        source.notices,
    )
    return shared | {_OWN: own}


def changed_inputs(source: Source, settings: Hashes, manifest: RunManifest) -> list[str]:
    """Return what has changed since the last build, such as `config.json is new`.

    The run is parsed only if it has a new file that may matter.
    """
    if manifest.fingerprint is None:
        return []
    files = {short_name(path): path for path in source.files}
    known = {name: digest for parsed in source.parsed.values() for name, digest in parsed.hashes.items()}
    recorded = {name: known.get(name) or hash_on_disk(path) for name, path in files.items() if name in manifest.inputs}
    if weights := fingerprint_of_weights(source.weights_folder, source.listed_weights):
        recorded[INPUT_NAME] = weights
    recorded |= source.remembered.hashes
    changes = differences(manifest.inputs, settings | recorded)
    others = [path for name, path in files.items() if name not in manifest.inputs]
    states = [path for path in source.states if short_name(path) in manifest.inputs]
    if changes or all(_adds_nothing(path, states, manifest) for path in others):
        return changes
    from reportgen.sources.assemble.reader import (
        read_run,  # It needs numpy, which a build with nothing to do can spare.
    )

    try:
        return differences(manifest.inputs, settings | dict(read_run(source).inputs.used))
    except ReportgenError:
        return ["the run cannot be read"]


def changed_files(source: Source, manifest: RunManifest) -> list[str]:
    """Return which of a run's files have changed since the last build, whatever has become of the settings."""
    settings = {name: digest for name, digest in manifest.inputs.items() if name in _SETTINGS}
    return changed_inputs(source, settings, manifest)


def differences(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """Return a phrase for each input that has changed, is gone or is new."""
    changed = [f"{name} changed" for name in old if name in new and old[name] != new[name]]
    return [
        *changed,
        *(f"{name} is gone" for name in old if name not in new),
        *(f"{name} is new" for name in new if name not in old),
    ]


def _adds_nothing(path: Path, states: list[Path], manifest: RunManifest) -> bool:
    """Return whether a file is known not to change the report. `states` has those that the report was built from."""
    has_a_namesake = any(name.rpartition("/")[2] == path.name for name in manifest.inputs)
    is_repeated = has_a_namesake and is_checkpoint(path.absolute().parent.name)
    if is_repeated and any(is_earlier_copy(path.with_name(STATE), state) for state in states):
        return True
    return hash_on_disk(path) in (manifest.passed_over.get(short_name(path)), SAYS_NOTHING)
