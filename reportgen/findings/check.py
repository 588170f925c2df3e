"""Defines the record that declares a check."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, get_args

from reportgen.analysis.facts import Facts
from reportgen.config.schema import Role, Thresholds, TrainingKind
from reportgen.findings.finding import Outcome

Question = Literal["ended", "learned", "stable", "kept"]

ALL_KINDS: tuple[TrainingKind, ...] = get_args(TrainingKind)
JUDGED_BY_LOSS: tuple[TrainingKind, ...] = ("supervised", "preference")
BREAKDOWNS = ("non-finite", "divergence")
"""The checks after whose fault nearly every curve looks wrong, for the same reason."""
ANY_FAULT = ("*",)


Judge = Callable[[Facts, Thresholds], Outcome]


@dataclass(frozen=True)
class Check:
    """Declares a check. Put it above the function that judges a run, as a decorator."""

    id: str
    title: str
    """What the check looks for, in plain words."""
    run: Judge | None = None
    kinds: tuple[TrainingKind, ...] = ALL_KINDS
    needs: tuple[Role, ...] = ()
    """The check runs only if the log has a series in one of these roles."""
    explained_by: tuple[str, ...] = ()
    """Earlier checks whose fault is the same event as the one that this check would find."""
    question: Question | None = None
    """The question of the assessment to which a fault of this check answers no."""
    incidental: bool = False
    """Whether most runs give it nothing to look at, so that `unchecked` in report.json does not list it."""

    def __call__(self, run: Judge) -> "Check":
        return replace(self, run=run)
