"""Defines Stage, which is what a report says of one training in a chain such as SFT and then DPO."""

from dataclasses import dataclass
from typing import Literal

from reportgen.config.schema import TrainingKind

LinkBasis = Literal["proven", "stated"]
"""How we know that a run started from a stage: their weights are equal, or the user has said so."""


@dataclass(frozen=True)
class StageScore:
    """The headline score of the weights that a stage passed on."""

    series: str
    value: float
    """In the unit of the log."""
    label: str
    text: str
    """The value as a report shows it, such as `1.56%`."""
    doubt: str = ""
    """Why it may not be the score of those weights, as a clause."""


@dataclass(frozen=True)
class Stage:
    """One training, up to the weights that the next one started from. Manifests store it."""

    name: str
    kind: TrainingKind
    base_model: str | None
    dataset: str | None
    train_examples: int | None
    steps: int | None
    checkpoint: int | None
    """The step of the checkpoint that was passed on, if that is not the run's result."""
    score: StageScore | None
    problem: str
    """What is wrong or unclear about the run, in sentences. It is empty for a sound run with no warning."""
    files_hash: str = ""
    """A hash of the run's files, so that any change to them makes the reports of later stages stale."""
    basis: LinkBasis | None = None
    """How we know that the next stage started from this one. It is None for the last stage."""
    has_report: bool = False
    """Whether its report lies beside that of the last stage, which can then link to it."""
