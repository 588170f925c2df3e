"""Defines a check, and the finding that it returns. docs/architecture.md has a complete example of a check."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from inspect import signature
from typing import Literal, NamedTuple, get_args

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.metrics.names import Topic
from reportgen.config.schema import Thresholds, TrainingKind
from reportgen.findings.remedies import Remedy
from reportgen.wording import sentences

Severity = Literal["info", "warning", "error"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")
"""With the most serious first."""

# For a check's `kinds`.
ALL_KINDS: tuple[TrainingKind, ...] = get_args(TrainingKind)
JUDGED_BY_LOSS: tuple[TrainingKind, ...] = ("supervised", "preference")

# For a check's `explained_by`.
BREAKDOWNS = ("non-finite", "divergence")
"""The checks after whose fault nearly every curve looks wrong, for the same reason."""
ANY_FAULT = ("*",)
"""Stands for every earlier check."""

Question = Literal["ended", "learned", "stable", "kept"]
"""The four questions that the assessment answers."""

Spoils = Literal["nothing", "perhaps-later", "later", "all"]
"""Which weights a fault is a reason to distrust.

- nothing: none of them.
- perhaps-later: possibly those from the fault's first step on. This raises a doubt, but does not make them faulty.
- later: those from the fault's first step on.
- all: whichever weights the run left.
"""

NoFinding = Literal["passed", "not-logged", "too-short", "inconclusive", "not-applicable", "switched-off"]
"""Why a check has nothing to report. It has "passed" only if it had data that could have shown the fault."""

Ending = NoFinding | Literal["found"]
"""How a check ended, as report.json records it."""


@dataclass(frozen=True, kw_only=True)
class Finding:
    """What a check has found: what happened, the evidence, and what to do."""

    severity: Severity
    title: str
    """A short sentence without its full stop, which the verdict may quote."""
    evidence: str
    advice: str = ""
    """What to do about it. This has to be possible in this run."""
    remedies: tuple[Remedy, ...] = ()
    """Advice that other checks give too. The diagnosis adds each to `advice`, in the first finding that has it."""
    hint: str = ""
    """A remark for the author about our config or flags, or how to log more. Only the terminal shows it."""
    series: str | None = None
    """The logged name of the series that shows it."""
    steps: tuple[int, ...] = ()
    """The steps that the finding marks, beginning with the one where it starts."""
    mark: str = ""
    """A few words that label it on a figure."""
    focus: int | None = None
    """The step of the value that the evidence names, if that is not the first."""
    is_peak: bool = False
    spoils: Spoils = "all"
    way_back: str = ""
    """Which checkpoint to use instead. A report has at most one, and none if the right weights were kept."""
    explains_others: bool = True
    """Whether this fault silences the checks that name its check in `explained_by`."""
    id: str = ""
    """The id of its check. It is filled in when the check is run."""

    @property
    def step(self) -> int | None:
        """Return the step at which it begins, if it has one."""
        return self.steps[0] if self.steps else None

    @property
    def focus_step(self) -> int | None:
        """Return the step that a figure labels."""
        return self.step if self.focus is None else self.focus

    @property
    def message(self) -> str:
        """Return the evidence and the advice as one text."""
        return sentences(self.evidence, self.way_back, self.advice)

    @property
    def is_fault(self) -> bool:
        """Return whether it is a warning or an error."""
        return self.severity != "info"


Outcome = Finding | NoFinding
"""What a check's function returns."""

CheckFunction = (
    Callable[[Facts, Thresholds], Outcome]
    | Callable[[Facts, Thresholds, Metric], Outcome]
    | Callable[[Facts, Thresholds, Metric, Metric], Outcome]
)
"""Takes the facts, the check's settings from the config, and then one Metric for each of the check's `needs`."""


class Need(NamedTuple):
    """A series of training without which a check cannot run, such as `Need("training-loss", min_rows=5)`."""

    series: Literal["training-loss", "learning-rate", "gradient-norm", "loss-scale", "reward"] | Topic
    """Its role or its topic. If the log has no such series, the check ends as "not-logged"."""
    min_rows: int = 0
    """If the series has fewer finite values than this, the check ends as "too-short"."""


@dataclass(frozen=True)
class Check:
    """Declares a check. Put it above the function that judges a run, as a decorator."""

    id: str
    title: str
    """What the check looks for, in plain words."""
    run: CheckFunction | None = None
    """The decorated function."""
    kinds: tuple[TrainingKind, ...] = ALL_KINDS
    """In other kinds of training, the check ends as "not-applicable"."""
    needs: tuple[Need, ...] = ()
    """The series that the function gets, in this order. It is called only if the log meets every need."""
    explained_by: tuple[str, ...] = ()
    """Earlier checks whose fault is the same event as the one that this check would find."""
    question: Question | None = None
    """The question of the assessment to which a fault of this check answers no."""
    incidental: bool = False
    """Whether most runs give it nothing to look at, so that `unchecked` in report.json does not list it."""

    def __call__(self, run: CheckFunction) -> "Check":
        if len(signature(run).parameters) != 2 + len(self.needs):
            raise TypeError(f"The check {self.id!r} must take the facts, the settings and a metric for each need.")
        return replace(self, run=run)
