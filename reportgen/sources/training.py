"""Defines Training, which is what the logs show of one attempt to train a model, before any other file is read.

`assemble/history.py` makes a Training of each launch, and `assemble/trainings.py` joins those that belong together.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from reportgen.run import ENDED, Crash, Damage, Final, Series, Setup, Status, Summary, status_of
from reportgen.sources.formats.launch import Ending, Launch, Origin, Plan


@dataclass(frozen=True, eq=False)
class Training:
    """One training, from one launch or several. It equals only itself, so `in` and `index` go by identity."""

    series: Mapping[str, Series]
    epochs: Series | None
    plan: Plan
    ending: Ending
    """That of the last launch."""
    origin: Origin
    """That of the most exact log."""
    summary: Summary | None
    finals: tuple[Final, ...]
    setup: Setup
    launches: tuple[Launch, ...]
    """Those that it was joined from. Another record of the same steps adds none."""
    sources: tuple[str, ...]
    """The logs that were read, by their path in the run's folder."""
    notices: tuple[str, ...]
    damage: Damage | None = None
    resumes: tuple[int, ...] = ()
    """The steps of the checkpoints at which two launches were joined."""
    earlier_crashes: tuple[Crash, ...] = ()
    """The errors that ended earlier launches, after which training went on."""

    @property
    def step(self) -> int:
        """Return the step that was reached, or 0 if the log shows none."""
        return self.ending.step or 0

    @property
    def status(self) -> Status:
        ending = self.ending
        step, max_steps = ending.printed_progress or (ending.step, self.plan.max_steps)
        return status_of(step, max_steps, self.summary, ending.sign, ending.crash)

    @property
    def has_ended(self) -> bool:
        """Return whether training ended normally, either as planned or by early stopping."""
        return self.status in ENDED
