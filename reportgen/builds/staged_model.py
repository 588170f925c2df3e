"""Finds the model and the runs of `card MODEL --stages RUN...`, and says whether it has the weights of the last run."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from reportgen.config.schema import Config
from reportgen.errors import InputError, ReportgenError, unreadable
from reportgen.publish.manifest import RunManifest
from reportgen.run import Run
from reportgen.sources.file_names import STATE
from reportgen.sources.find.discovery import requested_run
from reportgen.sources.find.naming import make_names_unique
from reportgen.sources.hashing_reader import hash_on_disk
from reportgen.sources.source import Source
from reportgen.sources.stage import Stage
from reportgen.sources.weights.files import weight_files
from reportgen.sources.weights.model import inspect_model


@dataclass(frozen=True)
class StagedModel:
    """A model, with the runs that the user says have made it."""

    name: str
    folder: Path
    stages: Sequence[Source]
    """Oldest first. Each has the one before as its `after`."""

    @cached_property
    def _fingerprint_on_disk(self) -> str:
        files = weight_files(self.folder, None)
        if files is None or not files.are_on_disk:
            return ""
        try:
            return inspect_model(files).fingerprint()
        except OSError as error:
            raise unreadable(self.folder, error) from None

    def fingerprint(self, manifest: RunManifest) -> str:
        """Return the fingerprint of its weights. A clone that lacks them has it in the manifest beside the card."""
        return self._fingerprint_on_disk or manifest.model_weights

    def has_weights_of(self, run: Run, manifest: RunManifest) -> bool:
        """Return whether the model is the one that a run saved, so that the run's scores are the model's."""
        if self.folder.resolve() == self.stages[-1].files.place.resolve():
            return True
        fingerprint = self.fingerprint(manifest)
        return bool(fingerprint and run.saved_weights and run.saved_weights.fingerprint == fingerprint)

    def check_order(self, found: Sequence[Stage]) -> None:
        """Raise an error if the weights disprove the user's order. `found` has the stages before the last run."""
        chain = [*(stage.name for stage in found), self.stages[-1].name]
        stated = [source.name for source in self.stages]
        if chain[-len(stated) :] != stated:
            raise ReportgenError(f"The weights show that the stages were {' → '.join(chain)}. Correct --stages.")


def find_staged_model(typed: str, typed_stages: Sequence[str], name: str | None, config: Config) -> StagedModel:
    """Return the model in a folder. If that has a state of its own, its training is the last stage."""
    folder = Path(typed)
    if not folder.is_dir():
        raise InputError(typed, "is not a folder", "pass the model's folder first: card MODEL --stages RUN...")

    sources = [requested_run(stage, None, config) for stage in typed_stages]
    places = [source.files.place.resolve() for source in sources]
    if (folder / STATE).is_file() and folder.resolve() not in places and not _has_state_of(folder, sources[-1]):
        sources.append(requested_run(typed, None, config))
    for position, source in enumerate(sources):
        if any(source.paths == other.paths for other in sources[:position]):
            raise ReportgenError(f"--stages lists {source.name} twice.")

    sources = make_names_unique(sources)
    stages = sources[:1]
    for source in sources[1:]:
        stages.append(source.with_options(after=stages[-1].name))
    return StagedModel(name or folder.resolve().name, folder, stages)


def _has_state_of(folder: Path, run: Source) -> bool:
    """Return whether the state in a folder is only a copy of a run's."""
    own_hash = hash_on_disk(folder / STATE)
    return any(hash_on_disk(state) == own_hash for state in run.files.states)
