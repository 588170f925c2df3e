"""Counts the errors of transcripts against their references.

Each example is compared three times: as it was saved, which is how jiwer compares it; after normalising case and
punctuation; and after matching the spacing too. The errors that go away at a stage are put down to that stage.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

from reportgen.analysis.predictions.scored import BANDS, Change, Counts, ErrorCause, Quoted, Transcripts
from reportgen.analysis.predictions.spacing import errors_ignoring_spaces, may_have_compounds
from reportgen.analysis.predictions.speech_text import (
    are_unspaced,
    is_looping,
    normalise,
    share_unknown,
    split_words,
)
from reportgen.run import Flags, Ints

_CHARACTER_ERRORS_PER_WORD_ERROR = 8  # Seldom exceeded. It only affects speed.
_MOST_CONFUSIONS = 10
_GROUPS_BY_LENGTH = 5
_MARKS = {"same": ("", ""), "removed": ("[-", "-]"), "added": ("{+", "+}")}

_Distances = tuple[int, int, int, int]
"""One example's word errors, words, character errors and characters. It is a plain tuple, which is quickest to make."""


class _ErrorTally(NamedTuple):
    """The errors of all examples, at each stage."""

    words: Counts
    characters: Counts
    normalised_words: Counts
    normalised_characters: Counts
    respaced_words: Counts
    is_loop: Flags
    edits: Counter[str]
    """The number of raw word errors of each kind: `replace`, `delete` and `insert`."""
    confusions: Counter[tuple[str, str]]
    """How often a word of the references was replaced by another word."""


def score_transcripts(
    references: Sequence[str], predictions: Sequence[str], most_quoted: int
) -> tuple[Transcripts, Counts, Counts]:
    """Return what the errors are made of, and the raw counts by word and by character.

    If `most_quoted` is 0, the result holds no text of the dataset.
    """
    tally = _tally_errors(references, predictions, may_quote=bool(most_quoted))
    is_unspaced = are_unspaced(references)
    if is_unspaced:  # CER leads, and no error is put down to spacing.
        raw = tally.characters
        normalised = respaced = tally.normalised_characters
    else:
        raw = tally.words
        normalised = tally.normalised_words
        respaced = tally.respaced_words
    is_empty = np.array([not text for text in predictions])

    transcripts = Transcripts(
        words=int(tally.words.lengths.sum()),
        substitutions=tally.edits["replace"],
        deletions=tally.edits["delete"],
        insertions=tally.edits["insert"],
        normalised_wer=tally.normalised_words.rate,
        normalised_cer=tally.normalised_characters.rate,
        wer_ignoring_spaces=tally.respaced_words.rate,
        loops=int(tally.is_loop.sum()),
        parts=_split_by_cause(raw, normalised, respaced, tally.is_loop, is_empty),
        is_unspaced=is_unspaced,
        share_unknown=share_unknown(references),
        bands=_count_by_band(raw),
        by_length=_group_by_length(raw),
        worst=_quote_worst(references, predictions, raw, most_quoted),
        confusions=tally.confusions.most_common(_MOST_CONFUSIONS),
    )
    return transcripts, tally.words, tally.characters


def _tally_errors(references: Sequence[str], predictions: Sequence[str], *, may_quote: bool) -> _ErrorTally:
    """Align each prediction with its reference. Equal texts skip the alignment of words."""
    edits: Counter[str] = Counter()
    confusions: Counter[tuple[str, str]] = Counter()
    rows = []
    for reference, prediction in zip(references, predictions, strict=True):
        reference_words = split_words(reference)
        predicted_words = split_words(prediction)
        word_errors = 0
        if reference_words != predicted_words:
            operations = Levenshtein.editops(reference_words, predicted_words).as_list()
            word_errors = len(operations)
            for kind, reference_index, predicted_index, *_ in operations:
                edits[kind] += 1
                if may_quote and kind == "replace":
                    confusions[reference_words[reference_index], predicted_words[predicted_index]] += 1
        character_errors = _character_errors(reference, prediction, word_errors)
        raw = (word_errors, len(reference_words), character_errors, len(reference))
        normalised, respaced_errors, is_loop = _compare_normalised(reference, prediction, raw)
        rows.append((*raw, *normalised, respaced_errors, is_loop))

    columns = np.array(rows, dtype=np.int64).T
    normalised_words = Counts(errors=columns[4], lengths=columns[5])
    return _ErrorTally(
        words=Counts(errors=columns[0], lengths=columns[1]),
        characters=Counts(errors=columns[2], lengths=columns[3]),
        normalised_words=normalised_words,
        normalised_characters=Counts(errors=columns[6], lengths=columns[7]),
        respaced_words=Counts(errors=columns[8], lengths=normalised_words.lengths),
        is_loop=columns[9] > 0,
        edits=edits,
        confusions=confusions,
    )


def _compare_normalised(raw_reference: str, raw_prediction: str, raw: _Distances) -> tuple[_Distances, int, bool]:
    """Compare one example after normalising it.

    Return its distances, the word errors that are left when spacing is ignored too, and whether the prediction loops.
    """
    reference = normalise(raw_reference)
    prediction = reference if raw_prediction == raw_reference else normalise(raw_prediction)
    if reference == raw_reference and prediction == raw_prediction:
        distances = raw
    else:
        reference_words = split_words(reference)
        word_errors = Levenshtein.distance(reference_words, split_words(prediction))
        character_errors = _character_errors(reference, prediction, word_errors)
        distances = (word_errors, len(reference_words), character_errors, len(reference))

    word_errors = distances[0]
    if word_errors == 0:
        return distances, 0, False
    # Here a single tab parts words too, because a tab for a space is a matter of spacing.
    has_only_spaces = reference.isprintable() and prediction.isprintable()
    # Each compound makes two errors or more.
    if not has_only_spaces or (word_errors > 1 and may_have_compounds(reference, prediction)):
        word_errors = min(word_errors, errors_ignoring_spaces(reference.split(), prediction.split()))
    return distances, word_errors, is_looping(prediction, reference)


def _character_errors(reference: str, prediction: str, word_errors: int) -> int:
    """Return the edit distance. The hint changes no result, but spares most of the work on long, similar texts."""
    return Levenshtein.distance(reference, prediction, score_hint=_CHARACTER_ERRORS_PER_WORD_ERROR * word_errors)


def _split_by_cause(
    raw: Counts, normalised: Counts, respaced: Counts, is_loop: Flags, is_empty: Flags
) -> dict[ErrorCause, float]:
    """Return what each cause adds to the raw error rate. All errors of a loop or an empty output count as such."""
    # A stage can only take errors away from an example, so that no cause gets a negative share.
    after_normalising = np.minimum(normalised.errors, raw.errors)
    after_respacing = np.minimum(respaced.errors, after_normalising)
    is_ordinary = ~is_loop & ~is_empty

    def rate_of(errors: Ints) -> float:
        return Counts(errors, raw.lengths).rate

    return {
        "wrong-text": rate_of(after_respacing[is_ordinary]),
        "case-and-punctuation": rate_of((raw.errors - after_normalising)[is_ordinary]),
        "spacing": rate_of((after_normalising - after_respacing)[is_ordinary]),
        "loops": rate_of(raw.errors[is_loop]),
        "empty": rate_of(raw.errors[is_empty]),
    }


def _count_by_band(counts: Counts) -> list[int]:
    """Return how many utterances have an error rate in each of the `BANDS`."""
    rates = counts.errors / np.maximum(counts.lengths, 1)
    bands = np.searchsorted(list(BANDS.values()), rates)
    amounts: list[int] = np.bincount(bands, minlength=len(BANDS)).tolist()
    return amounts


def _group_by_length(counts: Counts) -> list[tuple[int, int, int, float]]:
    """Group the utterances by their length, so that each group has about as many. Empty references are left out."""
    errors, lengths = counts
    quantiles = np.linspace(0, 1, _GROUPS_BY_LENGTH + 1)[1:]
    upper_ends = np.quantile(lengths, quantiles, method="higher")
    upper_ends = np.unique(upper_ends[upper_ends > 0])

    groups = []
    for low, high in pairwise([0, *upper_ends]):
        is_member = (lengths > low) & (lengths <= high)
        members = Counts(errors[is_member], lengths[is_member])
        shortest = int(members.lengths.min())
        longest = int(members.lengths.max())
        groups.append((shortest, longest, len(members.lengths), members.rate))
    return groups


def _quote_worst(references: Sequence[str], predictions: Sequence[str], counts: Counts, most: int) -> list[Quoted]:
    """Return the examples with the most errors. An example without an error is never quoted."""
    worst_first = np.argsort(-counts.errors, kind="stable")
    quoted = []
    for index in worst_first[:most].tolist():
        errors = int(counts.errors[index])
        if errors:
            changes = _find_changes(references[index], predictions[index])
            quoted.append(Quoted(index + 1, errors, _mark_errors(changes), changes))
    return quoted


def _find_changes(reference: str, prediction: str) -> tuple[Change, ...]:
    """Return the reference in pieces, with what the prediction removed and added."""
    reference_words = split_words(reference)
    predicted_words = split_words(prediction)
    changes: list[Change] = []
    for block in Levenshtein.opcodes(reference_words, predicted_words):
        expected = " ".join(reference_words[block.src_start : block.src_end])
        predicted = " ".join(predicted_words[block.dest_start : block.dest_end])
        if block.tag == "equal":
            changes.append(("same", expected))
            continue
        if expected:
            changes.append(("removed", expected))
        if predicted:
            changes.append(("added", predicted))
    return tuple(changes)


def _mark_errors(changes: Sequence[Change]) -> str:
    """Return the reference with its errors marked, as in `the [-cat-] {+hat+} sat`."""
    parts = []
    for kind, words in changes:
        opening, closing = _MARKS[kind]
        parts.append(opening + words + closing)
    return " ".join(parts)
