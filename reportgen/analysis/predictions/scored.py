"""Defines `Scored`, which holds everything that is known of a run's predictions.

It is stored with the report as packed JSON, so that a clone without the predictions can build the report again. For
that reason it holds text of the dataset only if the user has asked for examples.
"""

from dataclasses import dataclass, field, replace
from functools import cache
from typing import Literal, NamedTuple

from pydantic import TypeAdapter

from reportgen.analysis.intervals import Interval
from reportgen.analysis.packing import pack, unpack
from reportgen.analysis.predictions.groups import ExampleGroup
from reportgen.analysis.predictions.labels import Labels
from reportgen.analysis.predictions.paired import Family, PerExample
from reportgen.config.schema import Predictions
from reportgen.notices import for_readers, with_hint
from reportgen.run import Ints

Kind = Literal["transcripts", "labels", "numbers", "texts"]
Check = Literal["reproduced", "not-the-logged-score", "nothing-logged"]
ErrorCause = Literal["wrong-text", "case-and-punctuation", "spacing", "loops", "empty"]

BANDS = {
    "0%": 0,
    "Over 0 to 10%": 0.1,
    "Over 10 to 25%": 0.25,
    "Over 25 to 50%": 0.5,
    "Over 50 to 100%": 1,
    "Over 100%": float("inf"),
}
"""The upper end of each band of an utterance's error rate."""


class Counts(NamedTuple):
    """The errors and the length of each example."""

    errors: Ints
    lengths: Ints

    @property
    def rate(self) -> float:
        """Return the sum of the errors, divided by the sum of the lengths."""
        return float(self.errors.sum() / max(self.lengths.sum(), 1))


Change = tuple[Literal["same", "removed", "added"], str]
"""Words in a row, and whether the prediction has them as the reference does, lacks them or put them there."""


class Quoted(NamedTuple):
    """An example that the report quotes, with its errors marked."""

    number: int
    """The example's place in the file, from 1."""
    errors: int
    marked: str
    """The reference, with [-what is missing-] and {+what was put there+}."""
    changes: tuple[Change, ...] = ()
    """The same in pieces. What a release before 1.4 remembered has none."""


@dataclass(frozen=True)
class Transcripts:
    """What the errors of a speech model's transcripts are made of."""

    words: int
    """The number of words in the references. The next three fields count words too."""
    substitutions: int
    deletions: int
    insertions: int
    normalised_wer: float
    normalised_cer: float
    wer_ignoring_spaces: float
    """The normalised WER if "note book" for "notebook" is no error."""
    loops: int
    """The number of predictions that run on and repeat themselves."""
    parts: dict[ErrorCause, float]
    """What each cause adds to the leading error rate."""
    is_unspaced: bool
    """Whether the script has no spaces, so that CER leads."""
    share_unknown: float
    """The share of the references that is a token such as `<unk>`, which stands for text outside the vocabulary."""
    bands: list[int]
    """The number of utterances in each of the `BANDS`."""
    by_length: list[tuple[int, int, int, float]]
    """For each group of utterances of similar length: its shortest and longest length, its size and its error rate."""
    worst: list[Quoted]
    confusions: list[tuple[tuple[str, str], int]]
    """The commonest substitutions, with their counts. This and `worst` are empty unless the user asked for examples."""

    def share_of(self, part: ErrorCause) -> float:
        """Return a cause's share of all errors."""
        total = sum(self.parts.values())
        return self.parts[part] / (total or 1)


@dataclass(frozen=True)
class Recorded:
    """Which evaluation the callback's predictions are of, and how they compare with its logged score."""

    evaluation: str
    """A hash of the record's entry, which tells a later build whether the predictions were replaced."""
    split: Literal["validation", "test"]
    set_name: str
    """What tells the set from others of its split, such as `clean`."""
    check: Check
    logged: tuple[str, float] | None = None
    """The key and value of the logged score that they were checked against."""
    is_computed_too: bool = False
    """Whether that score is among `Scored.scores`, so that the computed interval is its interval."""
    normalisation: str | None = None
    """The rule that reproduces the logged score. The texts were scored after it."""
    empty_references: int = 0
    """The number of examples that are left out, as in the logged score, because their reference is empty."""
    repeats: int = 0
    """The number of copies that filled the last batch. The logged score counts them, and the analysis does not."""


@dataclass(frozen=True)
class Scored:
    """The scores of one file of predictions. At most one of `transcripts`, `labels` and `answers` is set."""

    file: str
    settings: Predictions
    examples: int
    """The number of examples, without those that are `unlabelled`."""
    empty: int
    """The number of predictions that are an empty text."""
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
    unlabelled: int = 0
    """The number of examples that the score leaves out, because they have no label."""
    unscored_kind: Kind = "texts"
    """What the predictions are, if they have no score."""
    recorded: Recorded | None = None
    """It is None for the user's own file."""
    reader_parts: dict[str, str] = field(default_factory=dict)
    """What a page shows of each notice that has a hint. Only the packed form needs it, as JSON has plain strings."""

    @property
    def is_trusted(self) -> bool:
        """Return whether anything may be concluded from the errors. The callback's decoding has to be proven right."""
        return self.recorded is None or self.recorded.check == "reproduced"

    @property
    def possible_set_sizes(self) -> tuple[int, int]:
        """Return the sizes that the eval set may have. The examples without a label may be padding, or part of it."""
        return self.examples, self.examples + self.unlabelled

    @property
    def kind(self) -> Kind:
        if self.transcripts:
            return "transcripts"
        if self.labels or self.answers:
            return "labels"
        return self.unscored_kind

    def packed(self) -> str:
        """Return all fields as compressed text, which `unpack_scored` reads."""
        reader_parts = {}
        for notice in self.notices:
            shown = "".join(for_readers([notice]))
            if shown != notice:
                reader_parts[notice] = shown
        return pack(_adapter().dump_json(replace(self, reader_parts=reader_parts)))


def unpack_scored(text: str) -> Scored | None:
    """Return what a packed text holds, or None if that is damaged or from another release."""
    try:
        scored = _adapter().validate_json(unpack(text))
    except ValueError:
        return None
    notices = []
    for notice in scored.notices:
        shown = scored.reader_parts.get(notice, notice)
        notices.append(with_hint(shown, notice.removeprefix(shown).lstrip()))
    return replace(scored, notices=tuple(notices), reader_parts={})


@cache
def _adapter() -> TypeAdapter[Scored]:
    """Return pydantic's converter to and from JSON. It is built on first use, and only once."""
    return TypeAdapter(Scored)
