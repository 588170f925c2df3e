"""Says whether a run's report is current or stale. `status()` is the one way to ask.

Each report's folder has a manifest, .reportgen.json. It holds a hash of each input that the report was built from, and
a hash of each file that the build wrote. Large weights are hashed by samples, which can miss a small change.

    {
      "schema": 1,
      "fingerprint": "9c1e…",
      "files": {"report.html": "41ab…", "report.json": "07d2…"},
      "inputs": {
        "reportgen's version": "1.4.0",
        "the config": "5f30…",
        "the templates": "0ad3…",
        "the run's own settings": "7c9a…",
        "trainer_state.json": "e3b0…"
      },
      "passed_over": {"checkpoint-500/config.json": "a88f…"}
    }

A stale report is detected in three steps:

1. Hash the settings and the files that `inputs` lists, as they are today. An input that has another hash, or is gone,
   makes the report stale. This step parses no log. See `_find_changed_inputs`.
2. Look at the run's other files, which `inputs` does not list. Most are known to add nothing, such as a file in
   `passed_over` that still has its hash. If any other file is there, read the run. The report is stale if the reader
   uses other files than the last build did, or names a file as unused that the last build did not name. An unused file
   that is gone does not count, because a clone lacks the logs that Git ignores.
3. Hash the report's own files. The report is stale if a file is missing or has another hash than in `files`. This step
   is `find_stale_files` in `publish/folder.py`, which also gives each stale file its reason.

A folder without a complete manifest is always stale. So is a folder in which a killed `--watch` left its script.

Paths and file times do not count, so a clone gets the same answer. But a clone lacks what is left out of Git: the
weights for their size, the predictions because they are private, and training_args.bin because it can hold a token. It
has lost the times of its files too. The manifest caches what those files and times showed. Before the three steps,
`status()` gives the cached facts back to the run, for as long as its log is the same. The absent files then count as
unchanged.
"""

import hashlib
import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from reportgen.config.schema import Config
from reportgen.errors import ReportgenError
from reportgen.publish.folder import find_stale_files, read_manifest
from reportgen.publish.hub import REPORT_FOLDER
from reportgen.publish.manifest import Manifest, RunManifest
from reportgen.render.formats import report_formats
from reportgen.render.template_files import template_files
from reportgen.sources.file_names import (
    ARGUMENTS,
    STATE,
    is_checkpoint,
    is_predictions,
    is_recorded_predictions,
    is_side_file,
    name_within_run,
)
from reportgen.sources.find.naming import folder_name
from reportgen.sources.formats.kinds import is_earlier_copy
from reportgen.sources.hashing_reader import NO_RELEVANT_CONTENT, hash_on_disk
from reportgen.sources.source import Cached, Source
from reportgen.sources.unused.notices import key_of, unclaimed_files
from reportgen.sources.weights.files import INPUT_NAME, fingerprint_of_weights, weight_files
from reportgen.version import __version__
from reportgen.wording import listing, listing_with_verb

if TYPE_CHECKING:
    from reportgen.run import Run, SavedWeights, Setup

NOT_BUILT = "not built"
"""Stands for a run's fingerprint in a comparison, if the run has no current report."""

# The inputs that are settings and not files. These names are stored in manifests and shown to the user.
_VERSION = "reportgen's version"
_CONFIG = "the config"
_TEMPLATES = "the templates"
_RUN_SETTINGS = "the run's own settings"
_STAGES = "an earlier stage"
_SETTING_NAMES = (_VERSION, _CONFIG, _TEMPLATES, _RUN_SETTINGS, _STAGES)

_KEYS_LEFT_OUT_OF_CONFIG_HASH = {
    # These are paths. The contents of their files are hashed instead.
    "templates",
    "logo",
    # `hash_run_settings` hashes the title, notes and options that each run gets from these.
    "runs",
    "title",
    "notes",
    # These say which files are written and where, or concern something other than a run's report.
    "output",
    "formats",
    "comparison",
    "card",
    "diff",
}

_SETUP_FIELDS_FROM_OTHER_FILES = ("model", "choices", "class_names", "stated_rates", "provenance")
"""The fields of a Setup that do not come from training_args.bin."""

Hashes = dict[str, str]
"""The hash of each input, by the input's name."""


@dataclass(frozen=True)
class ReportStatus:
    """A run, and the report that its last build has left.

    Each answer is worked out when it is first asked for, and then kept.
    """

    source: Source
    """The run, with what that build has cached of it."""
    folder: Path
    manifest: RunManifest
    config: Config
    shared_hashes: Hashes
    """The result of `hash_shared_settings`."""
    notices: tuple[str, ...]
    """A notice if the report was built with a file that is neither here nor cached."""

    @cached_property
    def stale_files(self) -> dict[Path, str]:
        """Return why each file of the report is out of date. If there is none, the report is current."""
        is_watched = self.source.options.is_watched
        changes = self.changed_inputs + describe_live_script(self.manifest, is_watched=is_watched)
        expected_pages = list(report_formats(self.config))
        return find_stale_files(self.folder, self.manifest, changes, expected_pages)

    @cached_property
    def changed_inputs(self) -> list[str]:
        """Return which files and settings have changed since the last build, such as `config.json is new`."""
        settings = hash_run_settings(self.source, self.shared_hashes)
        return _find_changed_inputs(self.source, settings, self.manifest)

    @cached_property
    def changed_files(self) -> list[str]:
        """Return which of the run's files have changed. A change of the settings does not count."""
        recorded = self.manifest.inputs
        # The recorded settings are compared with themselves, so only a file can differ.
        settings = {name: recorded[name] for name in recorded if name in _SETTING_NAMES}
        return _find_changed_inputs(self.source, settings, self.manifest)


class _AbsentInputs(NamedTuple):
    """The names of the inputs that the last build read, and that a clone lacks."""

    arguments: list[str]
    predictions: list[str]
    weights: list[str]


def status(
    source: Source,
    config: Config,
    folder: Path | None = None,
    *,
    manifest: RunManifest | None = None,
    shared_hashes: Hashes | None = None,
) -> ReportStatus:
    """Return the status of the report in a folder, which by default is the run's own in the config's output.

    A report on the Hub has no folder, so its `manifest` is given. A build of many runs passes `shared_hashes`, so that
    they are computed only once.
    """
    folder_in_output = config.output / folder_name(source.name)
    folder_beside_card = source.files.place / REPORT_FOLDER
    folder = folder or folder_in_output

    # Any report of this run may have recorded a decision about file times.
    manifests = {}
    for candidate in {folder, folder_in_output, folder_beside_card}:
        manifests[candidate] = read_manifest(candidate, RunManifest)
    manifest = manifest or manifests[folder]

    source = _restore_file_dates(source, [manifest, *manifests.values()])
    source, notices = _restore_cached_inputs(source, manifest)
    shared_hashes = shared_hashes or hash_shared_settings(config)
    return ReportStatus(source, folder, manifest, config, shared_hashes, notices)


# Hashing the settings


def hash_shared_settings(config: Config) -> Hashes:
    """Return the version and the hashes of the config and templates, which are the same for all runs of a build."""
    settings = config.model_dump(mode="json", exclude=_KEYS_LEFT_OUT_OF_CONFIG_HASH)
    images = {name: hashlib.sha256(image).hexdigest() for name, image in config.images.items()}
    templates = [(name, text) for name, _, text in template_files(config.templates)]
    return {
        _VERSION: __version__,
        _CONFIG: hash_of(settings, images),
        _TEMPLATES: hash_of(templates),
    }


def hash_run_settings(source: Source, shared_hashes: Hashes) -> Hashes:
    """Return the shared hashes, and those of this run's own settings and earlier stages."""
    options = source.options
    run_hash = hash_of(
        source.name,
        options.title,
        options.notes,
        repr(options.expect),
        repr(options.setup),
        repr(options.predictions),
        options.weights,
        options.error,
        options.in_comparison,
        source.files.notices,
        source.given and source.given.hash,
    )
    hashes = shared_hashes | {_RUN_SETTINGS: run_hash}
    if source.stages:
        hashes[_STAGES] = hash_of([asdict(stage) for stage in source.stages])
    return hashes


def hash_of(*parts: object) -> str:
    """Return one hash of all the parts, which must be values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


# Comparing the inputs with the manifest


def _find_changed_inputs(source: Source, settings: Hashes, manifest: RunManifest) -> list[str]:
    """Return what has changed since the last build, such as `config.json is new`.

    The run is parsed only if it has a new file that may matter.
    """
    if manifest.fingerprint is None:
        return []  # There is nothing to compare with. `find_stale_files` calls every file stale.

    # Step 1: the inputs that the manifest lists.
    paths = _paths_by_name(source)
    file_hashes = _hash_listed_files(source, paths, manifest)
    changes = describe_changes(manifest.inputs, settings | file_hashes)
    if changes:
        return changes

    # Step 2: the files that it does not list. Only the reader knows whether it would use them.
    if not _has_file_that_may_matter(source, paths, manifest) and not _has_new_unclaimed_file(source, manifest):
        return []
    # The reader needs numpy, which a build with nothing to do can spare.
    from reportgen.sources.assemble.reader import read_run

    try:
        inputs = read_run(source).inputs
    except ReportgenError:
        return ["the run cannot be read"]
    known_keys = set(manifest.unused)
    newly_unused = [name for key, name in inputs.unused.items() if key not in known_keys]
    changes = describe_changes(manifest.inputs, settings | dict(inputs.used))
    if newly_unused:
        changes.append(f"{listing_with_verb(newly_unused)} new")
    return changes


def _paths_by_name(source: Source) -> dict[str, Path]:
    """Return the run's files, under the names that a manifest uses for them."""
    return {name_within_run(path): path for path in source.paths}


def _hash_listed_files(source: Source, paths: Mapping[str, Path], manifest: RunManifest) -> Hashes:
    """Return the current hash of the weights, and of each file that the manifest lists and the run still has."""
    # The search for runs has already hashed the logs that it had to parse.
    already_hashed: Hashes = {}
    for parsed in source.files.parsed.values():
        already_hashed.update(parsed.hashes)

    hashes = {}
    for name, path in paths.items():
        if name in manifest.inputs:
            hashes[name] = already_hashed.get(name) or hash_on_disk(path)

    weights_hash = fingerprint_of_weights(source.files.weights_folder, source.files.listed_weights)
    if weights_hash:
        hashes[INPUT_NAME] = weights_hash

    # A file that was restored from the cache keeps its recorded hash, and so counts as unchanged.
    hashes.update(source.cached.hashes)
    return hashes


def _has_file_that_may_matter(source: Source, paths: Mapping[str, Path], manifest: RunManifest) -> bool:
    """Return whether the run has a file that the last build did not use, and that could change the report."""
    used_states = [path for path in source.files.states if name_within_run(path) in manifest.inputs]
    for name, path in paths.items():
        if name in manifest.inputs or _is_copy_in_earlier_checkpoint(path, used_states, manifest):
            continue
        # A file adds nothing if it added nothing last time, or is a model card with no part that a report uses.
        if hash_on_disk(path) not in (manifest.passed_over.get(name), NO_RELEVANT_CONTENT):
            return True
    return False


def _has_new_unclaimed_file(source: Source, manifest: RunManifest) -> bool:
    """Return whether a file that no run has is neither named in the report nor known to be a mere copy."""
    known_keys = set(manifest.unused)
    for path, reason in unclaimed_files(source).items():
        key = key_of(source, path, reason)
        if key in known_keys:
            continue
        if key not in manifest.passed_over or hash_on_disk(path) != manifest.passed_over[key]:
            return True
    return False


def _is_copy_in_earlier_checkpoint(path: Path, used_states: list[Path], manifest: RunManifest) -> bool:
    """Return whether a file only repeats an input, in an earlier checkpoint of the same training.

    An example is checkpoint-500/config.json, if the report was built from config.json and a state at step 1,000.
    """
    has_name_of_input = any(name.rpartition("/")[2] == path.name for name in manifest.inputs)
    if not has_name_of_input or not is_checkpoint(path.absolute().parent.name):
        return False
    checkpoint_state = path.with_name(STATE)
    return any(is_earlier_copy(checkpoint_state, state) for state in used_states)


def describe_changes(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """Return a phrase for each input that has changed, is gone or is new, in that order."""
    changed = []
    gone = []
    for name in old:
        if name not in new:
            gone.append(f"{name} no longer exists")
        elif old[name] != new[name]:
            changed.append(f"{name} changed")
    added = [f"{name} is new" for name in new if name not in old]
    return changed + gone + added


def describe_live_script(manifest: Manifest, *, is_watched: bool) -> list[str]:
    """Return a reason to rebuild if a killed `--watch` left its script in the folder's pages."""
    if manifest.live and not is_watched:
        return ["--watch left its reload script in the page"]
    return []


# Restoring what a clone has lost


def restore_dates_from_card(source: Source) -> Source:
    """Give a run only the decisions about file times that the report in its own folder has recorded."""
    manifest = read_manifest(source.files.place / REPORT_FOLDER, RunManifest)
    return _restore_file_dates(source, [manifest])


def _restore_file_dates(source: Source, manifests: list[RunManifest]) -> Source:
    """Tell a run which of its files earlier builds found to be older than its training, and which they accepted."""
    too_old: set[str] = set()
    accepted: set[tuple[str, str]] = set()
    for manifest in manifests:
        if manifest.too_old:
            too_old.update(manifest.too_old)
        else:
            for digest in manifest.inputs.values():
                accepted.add((manifest.training, digest))
    return replace(source, cached=Cached(too_old=too_old, accepted=accepted))


def arguments_to_cache(run: "Run") -> dict[str, Any]:
    """Return what the report took from training_args.bin. All of that is published in the report anyway."""
    if not any(name.endswith(ARGUMENTS) for name in run.inputs.used):
        return {}
    setup = asdict(run.setup)
    return {key: setup[key] for key in setup if key not in _SETUP_FIELDS_FROM_OTHER_FILES}


def _restore_cached_inputs(source: Source, manifest: RunManifest) -> tuple[Source, tuple[str, ...]]:
    """Restore cached facts about files that are not in Git, and return a notice if some are lost."""
    paths = _paths_by_name(source)
    absent = _find_absent_inputs(source, paths, manifest)
    if not (absent.arguments or absent.predictions or absent.weights):
        return source, ()

    # After another training, the cached facts would describe the wrong model.
    if _has_same_logs(paths, manifest):
        source = replace(source, cached=_read_cache(source, manifest, absent))

    needed = absent.arguments + absent.predictions
    lost = listing([name for name in needed if name not in source.cached.hashes])
    if not lost:
        return source, ()
    notice = f"Missing since the last build: {lost}. For a complete report, build on a machine with all the files."
    return source, (notice,)


def _find_absent_inputs(source: Source, present: Collection[str], manifest: RunManifest) -> _AbsentInputs:
    """Return the inputs of the last build that are absent. `present` has the names of the run's files."""
    named_predictions = source.named_predictions

    def is_arguments_file(name: str) -> bool:
        return name.endswith(ARGUMENTS)

    def is_predictions_file(name: str) -> bool:
        if named_predictions and name == named_predictions.name:
            return True
        return is_predictions(name)

    def absent_of_kind(is_of_kind: Callable[[str], bool]) -> list[str]:
        """A kind of file is absent only if the run has no file of that kind at all."""
        if any(map(is_of_kind, present)):
            return []
        return list(filter(is_of_kind, manifest.inputs))

    return _AbsentInputs(
        arguments=absent_of_kind(is_arguments_file),
        predictions=absent_of_kind(is_predictions_file) + absent_of_kind(is_recorded_predictions),
        weights=[INPUT_NAME] if _are_weights_absent(source, manifest) else [],
    )


def _are_weights_absent(source: Source, manifest: RunManifest) -> bool:
    """Return whether the weights of the last build are absent, or a checkpoint that they were compared with."""
    folder = source.files.weights_folder
    is_on_the_hub = source.files.listed_weights is not None
    if INPUT_NAME not in manifest.inputs or folder is None or is_on_the_hub:
        return False

    files = weight_files(folder, None)
    if files is None or not files.are_on_disk:
        return True

    # The weights are here. If they are unchanged, the cache still tells how they compared with a deleted checkpoint.
    compared_steps = manifest.weights.get("usable_checkpoints")
    if not isinstance(compared_steps, list):
        return False
    if all(weight_files(folder / f"checkpoint-{step}", None) for step in compared_steps):
        return False
    return fingerprint_of_weights(folder, None) == manifest.inputs[INPUT_NAME]


def _has_same_logs(paths: Mapping[str, Path], manifest: RunManifest) -> bool:
    """Return whether the run still has some logs of the last build, and all of those are unchanged."""
    has_log = False
    for name, path in paths.items():
        if name not in manifest.inputs or is_side_file(path.name) or is_recorded_predictions(name):
            continue
        if hash_on_disk(path) != manifest.inputs[name]:
            return False
        has_log = True
    return has_log


def _read_cache(source: Source, manifest: RunManifest, absent: _AbsentInputs) -> Cached:
    """Return what the manifest knows of the absent inputs. A part that cannot be understood is left out."""
    setup = None
    if absent.arguments and manifest.arguments:
        setup = _cached_setup(manifest)
    weights = None
    if absent.weights:
        weights = _cached_weights(manifest)
    predictions = ""
    if absent.predictions:
        predictions = _cached_predictions(manifest, source)

    restored = []
    if setup:
        restored += absent.arguments
    if weights:
        restored += absent.weights
    if predictions:
        restored += absent.predictions
    elif not manifest.predictions:  # The callback's files added nothing to the report, so nothing is lost.
        restored += filter(is_recorded_predictions, absent.predictions)
    hashes = {name: manifest.inputs[name] for name in restored}
    return replace(source.cached, hashes=hashes, setup=setup, weights=weights, predictions=predictions)


def _cached_setup(manifest: RunManifest) -> "Setup | None":
    from reportgen.run import Setup  # It needs numpy, which loads slowly.

    try:
        return TypeAdapter(Setup).validate_python(manifest.arguments)
    except ValidationError:
        return None


def _cached_weights(manifest: RunManifest) -> "SavedWeights | None":
    from reportgen.run import SavedWeights  # It needs numpy, which loads slowly.

    fields = manifest.weights
    if fields.get("defect") == "far-from-all":  # Release 1.3 stored this defect under another name.
        fields = fields | {"defect": "not-the-checkpoint"}
    try:
        return TypeAdapter(SavedWeights).validate_python(fields)
    except ValidationError:
        return None


def _cached_predictions(manifest: RunManifest, source: Source) -> str:
    """Return the scored predictions as packed text, or an empty string if they cannot be used."""
    from reportgen.analysis.predictions.scored import unpack_scored  # It needs numpy, which loads slowly.

    scored = unpack_scored(manifest.predictions)
    # Other settings may ask for less to be published.
    if scored and scored.settings == source.options.predictions:
        return manifest.predictions
    return ""
