"""Defines Source, which is all that is known of a run before it is read.

A Source has three parts: the run's files, its options from the config and the command, and what its last build cached.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from reportgen.config.schema import Bounds, Card, Columns, Predictions
from reportgen.sources.file_names import RECORD, error_stream_of, recorded_predictions_in
from reportgen.sources.hashing_reader import ParsedLog
from reportgen.sources.stage import Stage
from reportgen.sources.weights.files import WeightsListing

if TYPE_CHECKING:  # It needs numpy, which a build with nothing to do can spare.
    from reportgen.run import Run, SavedWeights, Setup

WeightsChoice = Literal["best", "last"]


@dataclass(frozen=True)
class RunFiles:
    """The files of one run, as `find/` has found them."""

    name: str
    """The name that its folder or its log gives the run."""
    place: Path
    """The run's folder, or the log file itself if the run is named after that."""
    states: tuple[Path, ...]
    """The state files that may describe the run, with the one in the root first."""
    side_files: tuple[Path, ...] = ()
    """The files of settings, results and predictions, those in checkpoints included."""
    logs: tuple[tuple[str, Path], ...] = ()
    """The kind and path of each other log. Within one kind, the oldest comes first."""
    saved_steps: tuple[int, ...] = ()
    """The steps of the run's checkpoint folders that have a state."""
    half_saved_steps: tuple[int, ...] = ()
    """The steps of the checkpoint folders without a state. The Trainer writes it last, so they may lack anything."""
    parsed: Mapping[Path, ParsedLog] = field(default_factory=dict)
    """The logs that had to be read to find the runs. Of a file with several runs, only this run's part is here."""
    part: str | None = None
    """The run's name within a file that holds several, such as a notebook."""
    loose_in: Path | None = None
    """The folder of the logs, if they are loose: it is no output folder of the Trainer's, and may hold several runs."""
    notices: tuple[str, ...] = ()
    """The notices of the search, such as one about a log nearby that was not used."""
    is_one_file: bool = False
    """Whether the user has named a single log other than a state. Each training in it is then a run."""
    is_one_checkpoint: bool = False
    """Whether the user has named a single checkpoint, whose weights are then the ones that are meant."""
    weights_in_root: bool = False
    """Whether the run's folder itself holds weights, apart from those in its checkpoints."""
    weights_folder: Path | None = None
    """The folder whose weights are checked."""
    listed_weights: WeightsListing | None = None
    """For a run on the Hub, the files of its weights and of its checkpoints'."""
    unused: Mapping[Path, str] = field(default_factory=dict)
    """The files in or beside the run that look relevant and that no run has, each with the reason if one is known."""
    listed_files: Mapping[Path, bool] | None = None
    """For a run on the Hub, the files that are not empty, and whether each was downloaded."""

    @property
    def paths(self) -> tuple[Path, ...]:
        """Return the states, the other logs with their error streams, and the side files."""
        logs = [path for _, path in self.logs]
        error_streams = []
        for log in logs:
            if error_stream := error_stream_of(log):
                error_streams.append(error_stream)
        return *self.states, *logs, *error_streams, *self.side_files


@dataclass(frozen=True)
class RunOptions:
    """What the config, the command or the callback says about one run."""

    title: str | None = None
    notes: str | None = None
    after: str | None = None
    """The name of the run whose weights this one started from, as the user states it."""
    expect: Mapping[str, Bounds] = field(default_factory=dict)
    """The bounds that the run's scores must keep."""
    columns: Columns | None = None
    """How to read a table whose columns have unusual titles."""
    predictions: Predictions = field(default_factory=Predictions)
    card: Card | None = None
    """The run's own settings for its card."""
    weights: WeightsChoice | None = None
    """Which weights are meant, if the user has said so or has named one checkpoint."""
    named_by_user: bool = False
    """Whether the run's name comes from `--name` or from the config."""
    named_directly: bool = False
    """Whether the command named this very run, and not a folder, glob or config that includes it."""
    in_comparison: bool = False
    is_watched: bool = False
    setup: "Setup | None" = None
    """The setup, if the callback knows it. It is then not read from files."""
    error: str | None = None
    """The traceback that ended the run, if the callback saw it. The state was then never saved with weights."""


@dataclass(frozen=True)
class Cached:
    """What earlier builds knew of a run, and a clone has lost: file times, and the files that are not in Git."""

    hashes: Mapping[str, str] = field(default_factory=dict)
    """The hash of each file that is not here, by its name within the run."""
    setup: "Setup | None" = None
    weights: "SavedWeights | None" = None
    predictions: str = ""
    """What an earlier build made of the predictions, packed as text."""
    too_old: Collection[str] = ()
    """The decisions that a file is older than this training. See `FileTimes` in `assemble/ownership.py`."""
    accepted: Collection[tuple[str, str]] = ()
    """The files that were not found too old, each as the hashes of the training and of the file."""
    stages: tuple[Mapping[str, Any], ...] = ()
    """What the next manifest will keep of the earlier stages. See `EarlierStage` in `publish/manifest.py`."""


@dataclass(frozen=True)
class GivenRun:
    """A run that the Python API was given as an object, so that there is nothing to read."""

    run: "Run"
    hash: str


@dataclass(frozen=True)
class Source:
    """A run that has been found, and not yet read."""

    name: str
    """The run's name, which no other run of the build has."""
    files: RunFiles
    options: RunOptions = field(default_factory=RunOptions)
    cached: Cached = field(default_factory=Cached)
    given: GivenRun | None = None
    stages: tuple[Stage, ...] = ()
    """The earlier trainings that led to its weights, oldest first. `builds/stages.py` adds them."""

    @property
    def paths(self) -> tuple[Path, ...]:
        """Return every file that may be read for this run."""
        predictions = self.named_predictions
        if predictions and predictions.exists() and predictions not in self.files.side_files:
            return *self.files.paths, predictions
        return *self.files.paths, *self.recorded_predictions

    @property
    def recorded_predictions(self) -> list[Path]:
        """Return the files of predictions that the callback saved, unless the config names a file."""
        has_record = self.options.setup is not None or any(path.name == RECORD for path in self.files.side_files)
        if not has_record or self.named_predictions:
            return []
        place = self.files.place
        return recorded_predictions_in(place if place.is_dir() else place.parent)

    @property
    def named_predictions(self) -> Path | None:
        """Return the file of predictions that the config names, whether it exists or not."""
        name = self.options.predictions.file
        if name is None:
            return None
        place = self.files.place
        folder = place if place.is_dir() else place.parent
        return folder / name.replace("\\", "/")

    def with_options(self, **changes: Any) -> "Source":
        """Return a copy in which these fields of the options are changed."""
        return replace(self, options=replace(self.options, **changes))
