"""Defines Run, which holds what a training left behind without judging it.

`sources/` builds a Run from files, and the later stages read it. The core of a Run is one Series for each logged key.
These two rows of a log

    {"step": 10, "loss": 2.3}
    {"step": 20, "loss": 1.9, "eval_loss": 2.0}

give a series `loss` with the steps [10, 20], and a series `eval_loss` with the steps [20] and the prefix `eval`.
The other classes in this module are the parts of a Run.
"""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reportgen.wording import listing, plural, whole

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

Status = Literal["finished", "early-stopped", "incomplete", "crashed", "unknown"]
ENDED: tuple[Status, ...] = ("finished", "early-stopped")
UNFINISHED: tuple[Status, ...] = ("incomplete", "crashed")

EndSign = Literal["never-recorded", "missing", "pending", "seen"]
"""What a log shows of a normal end, apart from its steps and its summary. Many kinds of log never record one.
It is pending if the log shows that training was still going on, even after its last step."""

PositionUnit = Literal["step", "epoch", "row"]

ErrorStage = Literal["training", "outside-training", "after-save"]
"""Where an error was raised. Training includes the final save. An error outside training may be that of another
script, and it is `after-save` only if the log shows that the model had been saved."""

Defect = Literal[
    # The files of the weights are broken.
    "missing-shard",
    "no-index",
    "cut-off",
    "invalid-file",
    "no-tensors",
    "not-gathered",
    "compiled",
    "non-finite",
    "untrained-adapter",
    # The files hold other weights than the ones that were scored.
    "mixed",
    "earlier-training",
    "not-the-checkpoint",
    "not-the-evaluated",
]

Setting = str | int | float | bool

# The largest error of a logged throughput. The Trainer rounds throughputs to 3 decimals.
RATE_ROUNDING = 0.0005
# The same for 4 decimals. The Trainer rounds run times to those, and before transformers 5.0 also losses.
VALUE_ROUNDING = 0.00005
# A state has this `save_steps` unless the user has set another, even if it saves by epoch or never.
DEFAULT_SAVE_STEPS = 500
# Keys from earlier launches survive in this file, so any other source counts before it.
ALL_RESULTS = "all_results.json"


class Point(NamedTuple):
    """One value of a series, with its step."""

    step: int
    value: float


@dataclass(frozen=True, eq=False)
class Series:
    """The values of one logged key, NaN included, and their steps in rising order."""

    name: str
    steps: Ints
    values: Floats
    prefix: str | None = None
    """The start of an evaluation's key, such as `eval` or `eval_<set>`. It is None for a key of training."""
    has_percent_signs: bool = False
    """Whether the log wrote its values as in `1.05%`."""

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def metric(self) -> str:
        """Return the name without the evaluation's prefix."""
        if not self.prefix:
            return self.name
        if self.name.startswith((f"{self.prefix}_", f"{self.prefix}/")):
            return self.name[len(self.prefix) + 1 :]
        # Other tools put the set elsewhere, as in `Loss/val`. It has to be a whole word, and one
        # separator is removed with it. `[\W_]` is any character but a letter or a digit.
        word = re.escape(self.prefix)
        before_separator = rf"(?<![^\W_]){word}[\W_]+"
        at_end = rf"[\W_]+{word}$"
        return re.sub(rf"(?i){before_separator}|{at_end}", "", self.name, count=1)

    def where(self, keep: Flags | Ints) -> "Series":
        """Return the rows that a mask or a list of indices selects."""
        return replace(self, steps=self.steps[keep], values=self.values[keep])

    def finite(self) -> "Series":
        """Return the series without its NaN and infinite values."""
        is_finite = np.isfinite(self.values)
        if is_finite.all():
            return self
        return self.where(is_finite)

    def point(self, index: int | np.integer) -> Point:
        return Point(int(self.steps[index]), float(self.values[index]))

    def lowest(self) -> Point | None:
        """Return the first point with the lowest value, or None if the series is empty."""
        return self.point(self.values.argmin()) if self else None

    def highest(self) -> Point | None:
        """Return the first point with the highest value, or None if the series is empty."""
        return self.point(self.values.argmax()) if self else None

    def last(self) -> Point | None:
        """Return the last point, or None if the series is empty."""
        return self.point(-1) if self else None

    def drops(self) -> Ints:
        """Return the steps at which the value is lower than in the row before."""
        is_lower = self.values[1:] < self.values[:-1]
        return self.steps[1:][is_lower]

    def at(self, step: int) -> float | None:
        """Return the value that was logged at exactly this step, or None."""
        index = np.searchsorted(self.steps, step)
        if index < len(self) and self.steps[index] == step:
            return float(self.values[index])
        return None


@dataclass(frozen=True)
class RecordedEvaluation:
    """One `evaluate()` or `predict()` on one dataset, as the callback saw it."""

    prefix: str
    """The start of its keys, such as `eval`, `eval_<set>` or `test`."""
    step: int
    """The Trainer's step at the time. After training, the weights may be those of an earlier checkpoint."""
    when: Literal["before", "during", "after"]
    """Its time, relative to the training."""
    metrics: Mapping[str, float]
    """By their logged keys, such as `test_wer`."""
    examples: int | None = None
    data: str | None = None
    """A fingerprint of the dataset, or None if it has none."""
    weights: str | None = None
    """A stamp of the weights that were evaluated, or None if they could not be read."""
    predictions: str | None = None
    """The file with its predictions, by its path in the run's folder."""


@dataclass(frozen=True)
class Final:
    """Values that belong to no step of a curve, such as those of an evaluation after training."""

    source: str
    """`summary`, `after-summary`, `no-step`, `earlier-summary`, or the name of a results file or of the record."""
    values: Mapping[str, float]
    prefixes: Mapping[str, str]
    """The prefix of each key that belongs to an evaluation, such as `test` for `test_wer`."""
    epoch: float | None = None
    is_older_than_training: bool = False
    """Whether the time of its file is before the training. The contents of the file cannot show this."""
    recorded: Mapping[str, RecordedEvaluation] = field(default_factory=dict)
    """The callback's record of each evaluation among the values, by its prefix."""


@dataclass(frozen=True)
class Summary:
    """The Trainer's closing row as it was logged. After a resume it may describe only the last launch."""

    mean_loss: float | None
    runtime: float | None
    samples_per_second: float | None
    steps_per_second: float | None


@dataclass(frozen=True)
class RecordedBest:
    """What the state records about the best checkpoint."""

    value: float | None
    step: int | None
    checkpoint_step: int | None
    was_loaded: bool = False
    """Whether the log says that the Trainer loaded this checkpoint when training ended."""


@dataclass(frozen=True)
class Header:
    """The fields of the state outside its log. A field is None if it is unknown or holds a placeholder."""

    epoch: float | None = None
    planned_epochs: float | None = None
    logging_steps: int | None = None
    save_steps: int | None = None
    device_batch_size: int | None = None
    flops: float | None = None
    tokens: int | None = None
    patience: int | None = None
    best: RecordedBest | None = None


@dataclass(frozen=True)
class Provenance:
    """What a reviewer needs to repeat a training. It names no path, host or user."""

    commit: str | None = None
    dirty: bool | None = None
    """Whether tracked files differed from that commit."""
    dataset: str | None = None
    train_examples: int | None = None
    eval_examples: int | None = None
    trainable_parameters: int | None = None
    parent: str | None = None
    """The model or the earlier stage that it started from."""
    versions: Mapping[str, str] | None = None
    starting_weights: str | None = None
    """A stamp of the weights at the start of the training's first launch."""
    evaluations: tuple[RecordedEvaluation, ...] = ()
    """In the order in which they were made."""

    def flattened(self) -> dict[str, Setting]:
        """Return what a reader can compare, with each library's version as an entry of its own."""
        known: dict[str, Setting] = {}
        for name, value in vars(self).items():
            if name not in ("versions", "starting_weights", "evaluations") and value is not None:
                known[name] = value
        known.update(self.versions or {})
        return known


@dataclass(frozen=True)
class Setup:
    """What the files beside the log say about the model and its training, limited to what is safe to publish."""

    hyperparameters: Mapping[str, Setting] = field(default_factory=dict)
    model: Mapping[str, Setting] = field(default_factory=dict)
    batch_size: int | None = None
    selection_metric: str | None = None
    """The metric by which the Trainer selects the best checkpoint."""
    selected_highest: bool | None = None
    """Whether the Trainer takes the highest value of that metric as the best."""
    loads_best: bool | None = None
    """Whether the Trainer loads the best checkpoint when training ends."""
    choices: int | None = None
    """The number of classes or tokens that the model chooses among, if its loss is a cross-entropy."""
    class_names: Mapping[str, str] = field(default_factory=dict)
    """The name of each class, by its number."""
    stated_rates: Sequence[tuple[str, float]] = ()
    """The error rates that the model card gives with a percent sign, as `wer` or `cer` and a fraction."""
    provenance: Provenance | None = None

    @cached_property
    def class_names_hash(self) -> str | None:
        """Return a hash that ignores the order and the case of the names, or None if all are defaults like `LABEL_0`.

        Every score asks for it, and an image classifier may have 20,000 classes.
        """
        if all(re.fullmatch(r"(?:LABEL_)?\d+", name) for name in self.class_names.values()):
            return None
        names = sorted(name.lower() for name in self.class_names.values())
        return hashlib.sha256(ascii(names).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class SavedPredictions:
    """A model's outputs for a dataset. They are private, and only their counts may be published without a request."""

    file: str
    predictions: Sequence[str]
    references: Sequence[str] | None
    are_transcripts: bool
    """Whether the names of the columns are those of speech recognition."""
    groups: Mapping[str, Sequence[str]]
    """The columns that the user wants the score broken down by."""
    notices: tuple[str, ...]
    times_scored: Sequence[int] = ()
    """How often the logged score counted each example, if that was more than once for any."""


@dataclass(frozen=True)
class SavedWeights:
    """What the files of the weights show."""

    files: tuple[str, ...]
    size: int
    """In bytes."""
    parameters: int | None
    dtype: str | None
    is_sampled: bool
    """Whether only samples of the data were looked at."""
    equals: tuple[int, ...]
    """The steps of the checkpoints that have the same weights, or of which these are a cast."""
    usable_checkpoints: tuple[int, ...]
    """The steps of the checkpoints that were compared and showed no defect."""
    defect: Defect | None
    culprit: str
    """The file or the tensor that shows the defect."""
    is_cast: bool = False
    differs: tuple[int, ...] = ()
    """The steps of the checkpoints that have the same tensors with other values."""
    fingerprint: str = ""
    """A hash that is equal for equal weights."""
    has_stamps: tuple[str, ...] = ()
    """The stamps in the callback's record that these weights have."""
    lacks_stamps: tuple[str, ...] = ()
    """The stamps in the record that they provably lack. The files cannot tell for a stamp in neither field."""


def check_id_of_defect(defect: Defect) -> str:
    """Return the id of the check that reports a defect."""
    if defect in ("mixed", "earlier-training", "not-the-checkpoint", "not-the-evaluated"):
        return "other-weights"
    return "broken-weights"


@dataclass(frozen=True)
class Damage:
    """Describes a state that is cut off."""

    file: str
    rows: int
    reached: int | None
    """The step of the last complete row."""


class PrintedProgress(NamedTuple):
    """The step that a launch reached, and the number of steps that it had planned."""

    step: int
    max_steps: int | None


@dataclass(frozen=True)
class Crash:
    """Describes the error, the interruption or the lack of data that ended a launch."""

    event: str
    """What happened, such as "the disk was full"."""
    advice: str = ""
    kind: str = ""
    """The exception's type, or the signal or exit code."""
    quotation: str = ""
    """The error in its own words. They can hold anything, so they are written only on request."""
    step: int | None = None
    is_interruption: bool = False
    """Whether the user stopped it."""
    is_out_of_data: bool = False
    """Whether the Trainer stopped short of its plan, and with no error, because its data had run out."""
    stage: ErrorStage = "training"

    @property
    def is_failure_of_training(self) -> bool:
        """Return whether it kept the Trainer from finishing its steps or from saving its model."""
        return self.stage == "training" and not self.is_interruption and not self.is_out_of_data


@dataclass(frozen=True)
class Inputs:
    """The hash of each file that was read, by its name within the run."""

    used: Mapping[str, str] = field(default_factory=dict)
    passed_over: Mapping[str, str] = field(default_factory=dict)
    """The files that were read but added nothing to the report."""
    unused: Mapping[str, str] = field(default_factory=dict)
    """The name of each file that a notice calls unused, by its key. See `sources/unused/notices.py`."""
    too_old: Sequence[str] = ()
    """The decisions that a file is older than the training. They rest on file times, which a clone does not keep."""
    training: str = ""
    """A hash of the training that those decisions were made for."""


def status_of(
    step: int | None,
    max_steps: int | None,
    summary: Summary | None,
    end_sign: EndSign,
    crash: Crash | None,
) -> Status:
    """Return how a training ended, given the step that it reached and what its log shows of the end."""
    shows_normal_end = summary is not None or end_sign == "seen" or bool(crash and crash.is_out_of_data)
    if not shows_normal_end:
        if crash:
            return "incomplete" if crash.is_interruption else "crashed"
        if end_sign == "pending":
            return "incomplete"

    if step is not None and max_steps is not None:
        if step >= max_steps:
            return "finished"
        return "early-stopped" if shows_normal_end else "incomplete"

    # The steps cannot be compared with a plan, so only the end of the log can decide.
    if shows_normal_end:
        return "finished"
    if end_sign == "missing":
        return "incomplete"
    return "unknown"


@dataclass(frozen=True, eq=False)
class Run:
    """One training run. `name`, `status`, `global_step`, `max_steps` and `series` are the public part."""

    name: str
    global_step: int | None
    max_steps: int | None
    series: Mapping[str, Series]
    sources: tuple[str, ...] = ()
    """The logs that were read, by their path in the run's folder."""
    has_final_state: bool = False
    """Whether a state reaches the end of the log. No other kind of log records a best checkpoint."""
    is_trainer_log: bool = True
    """False for the log of another tool, such as Lightning or Keras."""
    has_every_loss: bool = True
    """False if the log left out rows of the training loss, so that their mean is unknown."""
    unit: PositionUnit = "step"
    """What the "steps" of its series count. A log without steps is placed by its epochs, or else by its rows."""
    printed_progress: PrintedProgress | None = None
    """If the unit is not the step, how far the progress bar got. The rows cannot be placed on that scale."""
    epochs: Series | None = None
    header: Header = Header()
    summary: Summary | None = None
    final: tuple[Final, ...] = ()
    foreign_results: tuple[Final, ...] = ()
    """The results files that were left out, because they seem to be those of another training."""
    recorded_rows: Mapping[tuple[str, int], RecordedEvaluation] = field(default_factory=dict)
    """The callback's record of each evaluation on the curves, by its prefix and step."""
    eval_sizes: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """The smallest and the largest possible number of examples in each eval set, by its prefix."""
    setup: Setup = Setup()
    predictions: SavedPredictions | None = None
    remembered_predictions: str = ""
    """What an earlier build made of predictions that are not here, packed as text."""
    recorded_predictions: tuple[SavedPredictions, ...] = ()
    """The callback's files. The analysis chooses between them and `predictions`, which is the user's own file."""
    saved_weights: SavedWeights | None = None
    hidden_nan_steps: tuple[int, ...] = ()
    """The steps at which a logged loss of 0.0 was read as NaN."""
    end_sign: EndSign = "never-recorded"
    damage: Damage | None = None
    crash: Crash | None = None
    """The error that ends the log."""
    earlier_crashes: tuple[Crash, ...] = ()
    """The errors that ended earlier launches, after which training went on."""
    resumes: tuple[int, ...] = ()
    """The steps from which a later launch went on, where a log shows that."""
    seconds_left: float | None = None
    last_save: int | None = None
    """If the log goes on past its last checkpoint, that checkpoint's step. It is 0 if nothing was saved."""
    has_unexplained_weights: bool = False
    """Whether the run's folder holds weights that may be newer than the log, or those of another training."""
    notices: tuple[str, ...] = ()
    inputs: Inputs = Inputs()

    @property
    def status(self) -> Status:
        """Return how the run ended."""
        step, max_steps = self.printed_progress or (self.global_step, self.max_steps)
        return status_of(step, max_steps, self.summary, self.end_sign, self.crash)

    @property
    def has_ended(self) -> bool:
        """Return whether training ended normally, either as planned or by early stopping."""
        return self.status in ENDED

    def recorded(self, when: Literal["before", "during", "after"]) -> list[RecordedEvaluation]:
        """Return the evaluations that the callback recorded at this time, in the order in which they were made."""
        if when == "during":  # The record may also have those of a launch that a resume has replaced.
            return list(self.recorded_rows.values())
        provenance = self.setup.provenance or Provenance()
        return [evaluation for evaluation in provenance.evaluations if evaluation.when == when]

    def at(self, *steps: int | None) -> str:
        """Write places in the log by what it counts, such as "step 500" or "epochs 2 and 5"."""
        unit = plural(self.unit, len(steps))
        numbers = [whole(step or 0) for step in steps]
        return f"{unit} {listing(numbers)}"

    @property
    def progress(self) -> str:
        """Write how far the run got, such as "step 500 of 2,000"."""
        if self.printed_progress:
            step, max_steps = self.printed_progress
            reached = f"step {whole(step)}"
        else:
            max_steps = self.max_steps
            reached = self.at(self.global_step)
        if max_steps:
            return f"{reached} of {whole(max_steps)}"
        return reached

    def hint(self, setting: str) -> str:
        """Return the Trainer's way to follow a piece of advice, in brackets. Another trainer's log gets none."""
        return f" ({setting})" if self.is_trainer_log else ""
