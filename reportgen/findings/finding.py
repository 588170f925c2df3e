"""What a check returns."""

from dataclasses import dataclass
from enum import Enum
from typing import Literal

Severity = Literal["info", "warning", "error"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")


@dataclass(frozen=True)
class Finding:
    id: str
    severity: Severity
    series: str | None
    steps: tuple[int, ...]
    """Each place that it marks, from where it starts."""
    message: str

    @property
    def step(self) -> int | None:
        return self.steps[0] if self.steps else None


class Unchecked(Enum):
    TOO_LITTLE_DATA = "too little data"


Outcome = Finding | Unchecked | None
"""None: the check found nothing, or does not apply to this kind of run."""

TOO_LITTLE_DATA = Unchecked.TOO_LITTLE_DATA
