"""Says whether a run's report is current. `status()` is the one way to ask.

Each report's folder has a manifest, .reportgen.json, with a hash of everything that the report was built from and of
each file that was written:

    {
      "schema": 1,
      "fingerprint": "9c1e…",
      "files": {"report.html": "41ab…", "report.json": "07d2…"},
      "inputs": {"reportgen's version": "1.4.0", "the config": "5f30…", "trainer_state.json": "e3b0…"}
    }

A report is stale if an input has another hash now, or if one of its files is missing or was edited. Paths and file
times do not count, so a clone gets the same answer.

A clone lacks what is left out of Git: the weights for their size, the predictions because they are private, and
training_args.bin because it can hold a token. It has lost the times of its files too. The manifest caches what those
showed, and `status()` gives that back to the run for as long as its log is the same.
"""

import hashlib
import json
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter, ValidationError

from reportgen.config.schema import Config
from reportgen.errors import ReportgenError
from reportgen.publish.folder import read_manifest, stale_files
from reportgen.publish.hub import FOLDER
from reportgen.publish.manifest import Manifest, RunManifest
from reportgen.render.formats import report_formats
from reportgen.render.template_files import template_files
from reportgen.sources.file_names import ARGUMENTS, STATE, is_checkpoint, is_predictions, is_side_file, short_name
from reportgen.sources.find.naming import folder_name
from reportgen.sources.formats.kinds import is_earlier_copy
from reportgen.sources.hashing_reader import SAYS_NOTHING, hash_on_disk
from reportgen.sources.source import Cached, Source
from reportgen.sources.weights.files import INPUT_NAME, fingerprint_of_weights, weight_files
from reportgen.version import __version__
from reportgen.wording import listing

if TYPE_CHECKING:
    from reportgen.run import Run

Hashes = dict[str, str]

NOT_BUILT = "not built"
"""Stands for a run's fingerprint in a comparison, if the run has no current report."""

_SETTINGS = ("reportgen's version", "the config", "the templates", "the run's own settings")
_VERSION, _CONFIG, _TEMPLATES, _OWN = _SETTINGS

_OF_THE_MODEL = ("model", "choices", "class_names", "stated_rates", "provenance")  # These come from other files.


@dataclass(frozen=True)
class ReportStatus:
    """A run, and the report that its last build has left."""

    source: Source
    """The run, with what that build has cached of it."""
    folder: Path
    manifest: RunManifest
    config: Config
    shared_settings: Hashes
    notices: tuple[str, ...]
    """A notice if the report was built with a file that is neither here nor cached."""

    @cached_property
    def changed_inputs(self) -> list[str]:
        """Return which files and settings have changed since the last build, such as `config.json is new`."""
        return _changed_inputs(self.source, run_settings(self.source, self.shared_settings), self.manifest)

    @cached_property
    def changed_files(self) -> list[str]:
        """Return which of the run's files have changed, whatever has become of the settings."""
        old_settings = {name: digest for name, digest in self.manifest.inputs.items() if name in _SETTINGS}
        return _changed_inputs(self.source, old_settings, self.manifest)

    @cached_property
    def stale_files(self) -> dict[Path, str]:
        """Return why each file of the report is out of date. If there is none, the report is current."""
        changes = self.changed_inputs + live_script_left(self.manifest, is_watched=self.source.options.is_watched)
        return stale_files(self.folder, self.manifest, changes, list(report_formats(self.config)))


def status(
    source: Source,
    config: Config,
    folder: Path | None = None,
    *,
    manifest: RunManifest | None = None,
    shared: Hashes | None = None,
) -> ReportStatus:
    """Return the status of the report in a folder, which by default is the run's own in the config's output.

    A report on the Hub has no folder, so its `manifest` is given. A build of many runs passes the `shared` settings.
    """
    in_output = config.output / folder_name(source.name)
    folder = folder or in_output
    in_card = source.files.place / FOLDER
    manifests = {place: read_manifest(place, RunManifest) for place in {folder, in_output, in_card}}
    manifest = manifest or manifests[folder]
    source = _restore_file_dates(source, [manifest, *manifests.values()])
    source, notices = _restore_cached_inputs(source, manifest)
    return ReportStatus(source, folder, manifest, config, shared or shared_settings(config), notices)


def live_script_left(manifest: Manifest, *, is_watched: bool) -> list[str]:
    """Return a reason to rebuild if a killed `--watch` left its script in the folder's pages."""
    if manifest.live and not is_watched:
        return ["--watch left it live"]
    return []


def hash_of(*parts: object) -> str:
    """Return one hash of all the parts."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def shared_settings(config: Config) -> Hashes:
    """Return the hashes of the version, config and templates. Titles and notes are hashed with each run instead."""
    elsewhere = {"runs", "output", "templates", "logo", "title", "notes", "comparison", "card", "diff", "formats"}
    settings = config.model_dump(mode="json", exclude=elsewhere)
    return {
        _VERSION: __version__,
        _CONFIG: hash_of(settings, {name: hashlib.sha256(image).hexdigest() for name, image in config.images.items()}),
        _TEMPLATES: hash_of([(name, text) for name, _, text in template_files(config.templates)]),
    }


def run_settings(source: Source, shared: Hashes) -> Hashes:
    """Return the shared hashes, and one more for the settings of this run."""
    words = source.name, source.options.title, source.options.notes
    own = hash_of(
        *words,
        repr(source.options.expect),
        repr(source.options.setup),
        repr(source.options.predictions),
        source.options.weights,
        source.options.error,
        source.options.in_comparison,
        source.files.notices,
    )
    return shared | {_OWN: own}


def _changed_inputs(source: Source, settings: Hashes, manifest: RunManifest) -> list[str]:
    """Return what has changed since the last build, such as `config.json is new`.

    The run is parsed only if it has a new file that may matter.
    """
    if manifest.fingerprint is None:
        return []
    files = {short_name(path): path for path in source.paths}
    known = {name: digest for parsed in source.files.parsed.values() for name, digest in parsed.hashes.items()}
    recorded = {name: known.get(name) or hash_on_disk(path) for name, path in files.items() if name in manifest.inputs}
    if weights := fingerprint_of_weights(source.files.weights_folder, source.files.listed_weights):
        recorded[INPUT_NAME] = weights
    recorded |= source.cached.hashes
    changes = describe_changes(manifest.inputs, settings | recorded)
    others = [path for name, path in files.items() if name not in manifest.inputs]
    states = [path for path in source.files.states if short_name(path) in manifest.inputs]
    if changes or all(_adds_nothing(path, states, manifest) for path in others):
        return changes
    from reportgen.sources.assemble.reader import (
        read_run,  # It needs numpy, which a build with nothing to do can spare.
    )

    try:
        return describe_changes(manifest.inputs, settings | dict(read_run(source).inputs.used))
    except ReportgenError:
        return ["the run cannot be read"]


def describe_changes(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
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


def arguments_to_cache(run: "Run") -> dict[str, Any]:
    """Return what the report took from training_args.bin. All of that is published in the report anyway."""
    if not any(name.endswith(ARGUMENTS) for name in run.inputs.used):
        return {}
    return {key: value for key, value in asdict(run.setup).items() if key not in _OF_THE_MODEL}


def _restore_cached_inputs(source: Source, manifest: RunManifest) -> tuple[Source, tuple[str, ...]]:
    """Restore cached facts about files that are not in Git, and return a notice if some are lost."""
    files = {short_name(path): path for path in source.paths}
    arguments, predictions = _absent(source, manifest, files)
    weights = _absent_weights(source, manifest)
    if not (arguments or predictions or weights):
        return source, ()
    logs = [name for name, path in files.items() if name in manifest.inputs and not is_side_file(path.name)]
    is_same_training = bool(logs) and all(hash_on_disk(files[name]) == manifest.inputs[name] for name in logs)
    cached = source.cached
    if is_same_training:
        cached = _remembered(source, manifest, arguments, predictions, weights)
    lost = listing([name for name in (*arguments, *predictions) if name not in cached.hashes])
    notice = f"The report was built with {lost}, which is not here. To keep what that added, build it where that is."
    return replace(source, cached=cached), (notice,) if lost else ()


def restore_dates_from_card(source: Source) -> Source:
    """Give a run only the decisions about file times that the report in its own folder has recorded."""
    return _restore_file_dates(source, [read_manifest(source.files.place / FOLDER, RunManifest)])


def _restore_file_dates(source: Source, manifests: list[RunManifest]) -> Source:
    too_old = {decision for manifest in manifests for decision in manifest.too_old}
    accepted: set[tuple[str, str]] = set()
    for manifest in manifests:
        if not manifest.too_old:
            accepted.update((manifest.training, digest) for digest in manifest.inputs.values())
    return replace(source, cached=Cached(too_old=too_old, accepted=accepted))


def _absent(source: Source, manifest: RunManifest, files: Collection[str]) -> tuple[list[str], list[str]]:
    """Return the files of arguments and of predictions that the last build read, unless any such file is here."""
    named = source.named_predictions and source.named_predictions.name

    def absent(is_of_the_kind: Callable[[str], bool]) -> list[str]:
        return [] if any(map(is_of_the_kind, files)) else list(filter(is_of_the_kind, manifest.inputs))

    return absent(lambda name: name.endswith(ARGUMENTS)), absent(lambda name: name == named or is_predictions(name))


def _absent_weights(source: Source, manifest: RunManifest) -> list[str]:
    """Return their name among the inputs if the weights are not here, or the checkpoints that told what they are."""
    folder = source.files.weights_folder
    if INPUT_NAME not in manifest.inputs or folder is None or source.files.listed_weights is not None:
        return []
    files = weight_files(folder, None)
    if files is None or not files.are_at_hand:
        return [INPUT_NAME]
    steps = manifest.weights.get("usable_checkpoints")
    lacks_one = isinstance(steps, list) and not all(weight_files(folder / f"checkpoint-{step}", None) for step in steps)
    return [INPUT_NAME] if lacks_one and fingerprint_of_weights(folder, None) == manifest.inputs[INPUT_NAME] else []


def _remembered(
    source: Source, manifest: RunManifest, arguments: list[str], predictions: list[str], weights: list[str]
) -> Cached:
    from reportgen.analysis.predictions.scored import unpacked  # They need numpy, which loads slowly.
    from reportgen.run import SavedWeights, Setup

    setup = saved = None
    with suppress(ValidationError):
        setup = TypeAdapter(Setup).validate_python(manifest.arguments) if arguments and manifest.arguments else None
    with suppress(ValidationError):
        saved = TypeAdapter(SavedWeights).validate_python(_migrated(manifest.weights)) if weights else None
    # Other settings may ask for less to be published.
    scored = unpacked(manifest.predictions) if predictions else None
    packed = manifest.predictions if scored and scored.settings == source.options.predictions else ""
    names = [*(arguments if setup else ()), *(weights if saved else ()), *(predictions if packed else ())]
    hashes = {name: manifest.inputs[name] for name in names}
    return replace(source.cached, hashes=hashes, setup=setup, weights=saved, predictions=packed)


def _migrated(weights: dict[str, Any]) -> dict[str, Any]:
    """Return what a manifest knows of the weights, with the defect that release 1.3 wrote under today's name."""
    if weights.get("defect") == "far-from-all":
        return weights | {"defect": "not-the-checkpoint"}
    return weights
