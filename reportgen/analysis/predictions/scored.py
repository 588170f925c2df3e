"""Defines what is known of a run's predictions. It can be stored, so it has private text only on request."""

from dataclasses import dataclass, field
from functools import cache
from typing import Literal, NamedTuple

from pydantic import TypeAdapter

from reportgen.analysis.intervals import Interval
from reportgen.analysis.packing import pack, unpack
from reportgen.analysis.predictions.groups import ExampleGroup
from reportgen.analysis.predictions.labels import Labels
from reportgen.analysis.predictions.paired import Family, PerExample
from reportgen.config.schema import Predictions
from reportgen.run import Ints

ErrorCause = Literal["wrong-text", "case-and-punctuation", "spacing", "loops", "empty"]
BANDS = {
    "None": 0, "Over 0 to 10%": 0.1, "Over 10 to 25%": 0.25, "Over 25 to 50%": 0.5, "Over 50 to 100%": 1,
    "Over 100%": float("inf"),
}  # fmt: skip
"""The upper end of each band of an utterance's error rate."""


class Counts(NamedTuple):
    """The errors and the length of each example."""

    errors: Ints
    lengths: Ints

    @property
    def rate(self) -> float:
        return float(self.errors.sum() / max(self.lengths.sum(), 1))


class Quoted(NamedTuple):
    number: int
    """The example's place in the file, from 1."""
    errors: int
    marked: str
    """The reference, with [-what is missing-] and {+what was put there+}."""


@dataclass(frozen=True)
class Transcripts:
    words: int
    substitutions: int
    deletions: int
    insertions: int
    normalised_wer: float
    normalised_cer: float
    wer_ignoring_spaces: float
    loops: int
    parts: dict[ErrorCause, float]
    """What each cause adds to the leading error rate."""
    is_unspaced: bool
    """Whether the script has no spaces, so that CER leads."""
    share_unknown: float
    """The share of the references that is the vocabulary's token for the unknown."""
    bands: list[int]
    by_length: list[tuple[int, int, int, float]]
    """The shortest and longest length of some utterances, their number and their error rate."""
    worst: list[Quoted]
    confusions: list[tuple[tuple[str, str], int]]
    """The commonest substitutions, with their counts. This and `worst` are empty unless the user asked for examples."""

    def share_of(self, part: ErrorCause) -> float:
        """Return a cause's share of all errors."""
        return self.parts[part] / (sum(self.parts.values()) or 1)


@dataclass(frozen=True)
class Scored:
    file: str
    settings: Predictions
    examples: int
    empty: int
    lengths: dict[str, tuple[int, float, int]]
    """The fewest, median and most words of the predictions and of the references."""
    scores: dict[Family, tuple[float, Interval]] = field(default_factory=dict)
    """Each computed score as a fraction, with its 95% interval. The leading one is first."""
    transcripts: Transcripts | None = None
    labels: Labels | None = None
    answers: tuple[int, ...] = ()
    """For classes with no references, how often each was predicted, with the commonest first."""
    groups: tuple[ExampleGroup, ...] = ()
    resampled_by: str | None = None
    """The column whose groups were resampled whole for the leading interval."""
    per_example: PerExample | None = None
    remark: str = ""
    """Why the predictions have no score, if they were expected to."""
    notices: tuple[str, ...] = ()

    @property
    def kind(self) -> Literal["transcripts", "labels", "texts"]:
        if self.transcripts:
            return "transcripts"
        return "labels" if self.labels or self.answers else "texts"

    def packed(self) -> str:
        return pack(_adapter().dump_json(self))


def unpacked(text: str) -> Scored | None:
    """Return what a packed text holds, or None if that is damaged or from another release."""
    try:
        return _adapter().validate_json(unpack(text))
    except ValueError:
        return None


@cache
def _adapter() -> TypeAdapter[Scored]:
    return TypeAdapter(Scored)
