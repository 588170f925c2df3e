"""Defines Source, which lists the files of one run before any is read, and knows the Trainer's file names."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from reportgen.sources.public_names import EXPORTED, LAUNCH_FOLDER, public_run_name

if TYPE_CHECKING:
    from reportgen.config.schema import Bounds, Card, Columns, Predictions
    from reportgen.run import SavedWeights, Setup
    from reportgen.sources.formats.launch import Launch
    from reportgen.sources.weights.files import Listing

Choice = Literal["best", "last"]

STATE = "trainer_state.json"
ARGUMENTS = "training_args.bin"
MODEL_CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
CARD = "README.md"
RECORD = "training_record.json"
MANIFEST = ".reportgen.json"
SUBFOLDERS = ("figures", "index-figures", "paper")  # Those of a report's folder.
SETUP_FILES = (ARGUMENTS, MODEL_CONFIG, ADAPTER_CONFIG, CARD, RECORD)
RESULTS_SUFFIX = "_results.json"

MAX_STATE_BYTES = 1024**3
MAX_SIDE_BYTES = 16 * 1024**2
MAX_PREDICTIONS_BYTES = 64 * 1024**2

_CHECKPOINT = re.compile(r"(?:tmp-)?checkpoint-(\d+)|last-checkpoint")
HPARAMS_FOLDER = re.compile(r"\d{10}\.\d+")
"""Matches the folder, named after the time, in which transformers up to 4.28 repeats the arguments of a launch."""
KERAS_FOLDERS = ("train", "validation")
LOG_FOLDERS = ("runs", "logs", "log", "tensorboard", "tb")
_HOST_IN_EVENTS = re.compile(r"(events\.out\.tfevents\.\d*).*?((?:\.\d+){2})?(?:\.v2)?$", re.DOTALL)
_PREDICTIONS = re.compile(
    r"(?i)(?!.*nbest)(?:\w[\w.-]*[_-])?(?:predictions?|preds?|hypotheses|hyps)(?:[_-][\w.-]+)?"
    r"\.(?:jsonl?|csv|tsv|txt|np[yz]|parquet|pkl|pt|xlsx)"
    r"|predict_results[\w-]*\.txt|(?:eval|evaluation|test)_transcript(?:ion)?s\.(?:jsonl?|csv|tsv)"
)
_WEIGHTS = re.compile(r"(adapter_|pytorch_)?model(\.safetensors)?(-\d+-of-\d+)?\.(safetensors|bin)")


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


def is_checkpoint(folder_name: str) -> bool:
    return _CHECKPOINT.fullmatch(folder_name) is not None


def short_name(path: Path) -> str:
    """Return a file's path within its run's folder, without any host name."""
    folders = path.absolute().parent.parts[-3:]
    name = _HOST_IN_EVENTS.sub(r"\1\2", path.name) if is_events(path.name) else path.name
    if (export := EXPORTED.fullmatch(name)) and (run := public_run_name(export["run"])) != export["run"]:
        of_keras = next((f"_{one}" for one in KERAS_FOLDERS if export["run"].endswith(one)), "")
        name = f"run-{run}{of_keras}-tag-{export['tag']}"
    if launch := LAUNCH_FOLDER.match(folders[-1]):
        return f"runs/{launch[0]}/{name}"
    if folders[0] == "wandb" and folders[-1] == "files":
        return "/".join([*folders, name])
    if is_events(path.name) and folders[-1] in KERAS_FOLDERS:
        return f"{folders[-1]}/{name}"
    is_inner = is_checkpoint(folders[-1]) or (folders[-1] in LOG_FOLDERS and not is_side_file(name) and name != STATE)
    return f"{folders[-1]}/{name}" if is_inner else name


def without_host(folder_name: str) -> str:
    """Return a folder's name without the host's name that the Trainer appends to the folder of a launch."""
    launch = LAUNCH_FOLDER.match(folder_name)
    return launch[0] if launch else folder_name


def is_events(file_name: str) -> bool:
    return file_name.startswith("events.out.tfevents.")


def error_stream_of(log: Path) -> Path | None:
    """Return the file that has a log's errors, such as `job.err` beside `job.out` or `job.log`. The two are one log."""
    if log.suffix not in (".out", ".log", ".txt"):
        return None
    for errors in (log.with_suffix(".err"), log.with_name(log.name.replace("stdout", "stderr"))):
        if errors != log and errors.is_file():
            return errors
    return None


def is_text(path: Path) -> bool:
    return path.name != ARGUMENTS and not is_events(path.name)


def is_weights(file_name: str) -> bool:
    return _WEIGHTS.fullmatch(file_name) is not None


def is_predictions(file_name: str) -> bool:
    """Return whether a file has one of the usual names of saved predictions."""
    return _PREDICTIONS.fullmatch(file_name) is not None and not file_name.endswith(RESULTS_SUFFIX)


def is_side_file(file_name: str) -> bool:
    """Return whether a file holds a run's settings or results, as opposed to a log."""
    return (
        file_name in SETUP_FILES
        or is_predictions(file_name)
        or (file_name.endswith(RESULTS_SUFFIX) and not file_name.startswith("."))
    )


def checkpoint_step(folder_name: str) -> int | None:
    """Return the step in a checkpoint folder's name, or None if it has none."""
    match = _CHECKPOINT.fullmatch(folder_name)
    if match and match[1]:
        return int(match[1])
    return None


def newest_checkpoints(folder_names: Iterable[str]) -> list[str]:
    """Return the checkpoints, with the highest step first. `last-checkpoint` has no step, so it comes first."""
    names = sorted(filter(is_checkpoint, folder_names))
    names.sort(key=lambda name: (name == "last-checkpoint", checkpoint_step(name) or 0), reverse=True)
    return names
