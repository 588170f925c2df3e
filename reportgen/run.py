"""What a training run left behind, with no judgement added."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Status = Literal["finished", "early-stopped", "incomplete", "crashed", "unknown"]
UNFINISHED: tuple[Status, ...] = ("incomplete", "crashed")
Cause = Literal[
    "gpu-memory", "host-memory", "time-limit", "disk-full", "nccl-timeout", "device-assert", "loss-scale",
    "preempted", "killed", "interrupted", "other",
]  # fmt: skip
Setting = str | int | float | bool

RATE_ROUNDING = 0.0005  # The Trainer logs throughputs with 3 decimals,
VALUE_ROUNDING = 0.00005  # and run times, and losses before 5.0, with 4.
# Keys from earlier launches survive in this file, so any other source counts before it.
ALL_RESULTS = "all_results.json"


class Point(NamedTuple):
    step: int
    value: float


@dataclass(frozen=True, eq=False)
class Series:
    """One logged key: `values`, NaN included, at `steps` that never fall."""

    name: str
    steps: Ints
    values: Floats
    prefix: str | None = None
    """`eval`, `eval_<set>` or the like; None for what was logged while training."""

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def metric(self) -> str:
        if self.prefix:
            return self.name[len(self.prefix) + 1 :]
        return self.name

    def where(self, keep: Flags | Ints) -> "Series":
        return replace(self, steps=self.steps[keep], values=self.values[keep])

    def finite(self) -> "Series":
        keep = np.isfinite(self.values)
        return self if keep.all() else self.where(keep)

    def point(self, index: int | np.integer) -> Point:
        return Point(int(self.steps[index]), float(self.values[index]))

    def lowest(self) -> Point | None:
        return self.point(self.values.argmin()) if self else None

    def highest(self) -> Point | None:
        return self.point(self.values.argmax()) if self else None

    def last(self) -> Point | None:
        return self.point(-1) if self else None

    def drops(self) -> Ints:
        """The steps at which the value is below the one before."""
        return self.steps[1:][self.values[1:] < self.values[:-1]]

    def at(self, step: int) -> float | None:
        """The value logged at exactly this step."""
        index = np.searchsorted(self.steps, step)
        if index < len(self) and self.steps[index] == step:
            return float(self.values[index])
        return None


@dataclass(frozen=True)
class Final:
    """Numbers that lie on no curve."""

    source: str
    """`summary`, `after-summary`, `no-step`, `earlier-summary`, or the name of a results file."""
    values: Mapping[str, float]
    prefixes: Mapping[str, str]
    epoch: float | None = None


@dataclass(frozen=True)
class Summary:
    """The Trainer's closing row as it was logged, which may describe only the last launch."""

    mean_loss: float | None
    runtime: float | None
    samples_per_second: float | None
    steps_per_second: float | None


@dataclass(frozen=True)
class RecordedBest:
    value: float | None
    step: int | None
    checkpoint_step: int | None


@dataclass(frozen=True)
class Header:
    """The state's fields outside the log. None stands for unknown and for sentinels."""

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
class Setup:
    """What the files beside the state say about the model and its training, cleared for publishing."""

    hyperparameters: Mapping[str, Setting] = field(default_factory=dict)
    model: Mapping[str, Setting] = field(default_factory=dict)
    batch_size: int | None = None
    selection_metric: str | None = None
    selected_highest: bool | None = None
    loads_best: bool | None = None
    choices: int | None = None
    """The classes or tokens that the model's loss is a cross-entropy over."""


@dataclass(frozen=True)
class Damage:
    file: str
    rows: int
    reached: int | None
    """The step of the last complete row."""


@dataclass(frozen=True)
class Crash:
    cause: Cause
    detail: str = ""
    """For an error of another cause: its type and first line, cleaned for publishing."""
    step: int | None = None

    @property
    def status(self) -> Status:
        if self.cause == "interrupted":
            return "incomplete"
        return "crashed"


@dataclass(frozen=True)
class Inputs:
    """The hashes of the files as they were read, by their names within the run."""

    used: Mapping[str, str] = field(default_factory=dict)
    passed_over: Mapping[str, str] = field(default_factory=dict)
    """Those that turned out to add nothing."""
    reach: int | None = None
    """No checkpoint up to this step can add to the log."""


@dataclass(frozen=True, eq=False)
class Run:
    """One training run. `name`, `status`, `global_step`, `max_steps` and `series` are the public part."""

    name: str
    status: Status
    global_step: int | None
    max_steps: int | None
    series: Mapping[str, Series]
    sources: tuple[str, ...] = ()
    """The logs that were read, by their path in the run's folder."""
    checkpoint_only: bool = False
    """Whether a checkpoint was asked for, and not the run."""
    epochs: Series | None = None
    header: Header = Header()
    summary: Summary | None = None
    final: tuple[Final, ...] = ()
    eval_sizes: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """The least and most samples that each prefix can have covered."""
    setup: Setup = Setup()
    hidden_nan_steps: tuple[int, ...] = ()
    """Where a logged loss of 0.0 was read as NaN."""
    damage: Damage | None = None
    crash: Crash | None = None
    """What ended the log."""
    earlier_crashes: tuple[Crash, ...] = ()
    """Those that a later launch got past."""
    resumes: tuple[int, ...] = ()
    """The steps from which a later launch went on, where a log shows that."""
    seconds_left: float | None = None
    outran_its_saves: bool = False
    """The log goes on past its last state, or there is none. So its latest weights may never have been written."""
    last_save: int | None = None
    """Then, the step of the last checkpoint."""
    notices: tuple[str, ...] = ()
    inputs: Inputs = Inputs()

    @property
    def has_ended(self) -> bool:
        """By plan or by early stopping, so that the Trainer went on to its final steps."""
        return self.status in ("finished", "early-stopped")
