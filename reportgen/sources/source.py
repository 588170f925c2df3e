"""Defines Source, which lists the files of one run before any is read, and knows the Trainer's file names."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from reportgen.sources.file_names import error_stream_of

if TYPE_CHECKING:
    from reportgen.config.schema import Bounds, Card, Columns, Predictions
    from reportgen.run import SavedWeights, Setup
    from reportgen.sources.formats.launch import Launch
    from reportgen.sources.weights.files import Listing

Choice = Literal["best", "last"]


@dataclass(frozen=True)
class Remembered:
    """What an earlier build knew of files that this copy of the run lacks."""

    hashes: Mapping[str, str] = field(default_factory=dict)
    """The hash of each such file, by its name within the run."""
    setup: "Setup | None" = None
    weights: "SavedWeights | None" = None
    predictions: str = ""


class Parsed(NamedTuple):
    """A log that has been read."""

    launches: "list[Launch]"
    hashes: Mapping[str, str]
    """The hash of each of its files, by its name within the run."""


@dataclass(frozen=True)
class Source:
    name: str
    place: Path
    """The run's folder, or the log file itself if the run is named after that."""
    states: tuple[Path, ...]
    """The state files that may describe the run, with the one in the root first."""
    side_files: tuple[Path, ...] = ()
    logs: tuple[tuple[str, Path], ...] = ()
    """The kind and path of each other log. Within one kind, the oldest comes first."""
    saved_steps: tuple[int, ...] = ()
    """The steps of the run's checkpoint folders that have a state."""
    half_saved_steps: tuple[int, ...] = ()
    """The steps of those that have none. The Trainer writes the state last, so they may lack anything."""
    shared_logs: Mapping[Path, int] = field(default_factory=dict)
    """For each log that also holds the trainings of other runs, the position of this run's training in it."""
    parsed: Mapping[Path, Parsed] = field(default_factory=dict)
    """The logs that had to be read to find the runs. Of a file with several runs, only this run's part is here."""
    part: str | None = None
    """The run's name within a file that holds several, such as a notebook."""
    columns: "Columns | None" = None
    """The columns of a CSV that the config names."""
    predictions: "Predictions | None" = None
    """What the config says about saved predictions."""
    card: "Card | None" = None
    """The run's own settings for its card."""
    remembered: Remembered = field(default_factory=Remembered)
    too_old: Collection[str] = ()
    """The decisions of earlier builds that a file is older than this training. A clone has lost the times."""
    accepted: Collection[tuple[str, str]] = ()
    """The files that earlier builds did not find too old, each as the hashes of the training and of the file."""
    loose_in: Path | None = None
    """The folder in which the logs lie, if that is no output folder of the Trainer's and may hold several runs."""
    notices: tuple[str, ...] = ()
    """What the search for runs has to say about the files around this one."""
    error: str | None = None
    """The traceback that ended the run, if the callback saw it. The state was then never saved with weights."""
    title: str | None = None
    notes: str | None = None
    expect: "Mapping[str, Bounds]" = field(default_factory=dict)
    named_by_user: bool = False
    named_directly: bool = False
    """Whether the command named this very run, and not a folder, glob or config that includes it."""
    in_comparison: bool = False
    is_watched: bool = False
    weights_in_root: bool = False
    weights_folder: Path | None = None
    """The folder whose weights are checked."""
    listed_weights: "Listing | None" = None
    """For a run on the Hub, the files of its weights and of its checkpoints'."""
    setup: "Setup | None" = None
    """The setup, if the caller knows it. It is then not read from files."""
    weights: Choice | None = None
    """Which weights are meant, if the user has said so or has named one checkpoint."""

    @property
    def files(self) -> tuple[Path, ...]:
        """Return every file that may be read for this run."""
        logs = [path for _, path in self.logs]
        named = [path for path in [self.named_predictions] if path and path.exists() and path not in self.side_files]
        return *self.states, *logs, *filter(None, map(error_stream_of, logs)), *self.side_files, *named

    @property
    def named_predictions(self) -> Path | None:
        """Return the file of predictions that the config names, whether it exists or not."""
        if self.predictions is None or self.predictions.file is None:
            return None
        return (self.place if self.place.is_dir() else self.place.parent) / self.predictions.file.replace("\\", "/")
