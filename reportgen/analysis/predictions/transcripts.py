"""Counts the errors of transcripts against their references. The raw text is compared as jiwer does."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from rapidfuzz.distance import Levenshtein

from reportgen.analysis.predictions.scored import BANDS, Counts, ErrorCause, Quoted, Transcripts
from reportgen.analysis.predictions.speech_text import are_unspaced, loops, normalised, respaced, share_unknown
from reportgen.run import Flags, Ints

LONGEST_TEXT = 20_000  # Characters. Aligning takes time by the square of the length.
_MOST_CONFUSIONS = 10
_GROUPS_BY_LENGTH = 5


def score_transcripts(
    references: Sequence[str], predictions: Sequence[str], quoted: int
) -> tuple[Transcripts, Counts, Counts]:
    """Return what the errors are made of, with so many of the worst examples, and the counts by word and by letter."""
    kinds: Counter[str] = Counter()
    swapped: Counter[tuple[str, str]] = Counter()
    rows = []
    for reference, prediction in zip(references, predictions, strict=True):
        said, heard = reference.split(), prediction.split()
        edits = Levenshtein.editops(said, heard).as_list() if said != heard else []
        for kind, own, theirs, *_ in edits:
            kinds[kind] += 1
            if quoted and kind == "replace":
                swapped[said[own], heard[theirs]] += 1
        raw = len(edits), len(said), Levenshtein.distance(reference, prediction), len(reference)
        rows.append((*raw, *_after_normalising(reference, prediction, raw)))
    errors, words, character_errors, characters, *rest = np.array(rows, dtype=np.int64).T
    plain_errors, plain_words, plain_character_errors, plain_characters, unspaced_errors, is_loop = rest
    is_unspaced = are_unspaced(references)
    leading = Counts(character_errors, characters) if is_unspaced else Counts(errors, words)
    stages = [plain_character_errors] * 2 if is_unspaced else [plain_errors, unspaced_errors]
    is_empty = np.array([not text for text in predictions])
    worst = [index for index in np.argsort(-leading.errors, kind="stable")[:quoted].tolist() if leading.errors[index]]
    transcripts = Transcripts(
        words=int(words.sum()),
        substitutions=kinds["replace"],
        deletions=kinds["delete"],
        insertions=kinds["insert"],
        normalised_wer=Counts(plain_errors, plain_words).rate,
        normalised_cer=Counts(plain_character_errors, plain_characters).rate,
        wer_ignoring_spaces=Counts(unspaced_errors, plain_words).rate,
        loops=int(is_loop.sum()),
        parts=_parts(leading, stages, is_loop > 0, is_empty),
        is_unspaced=is_unspaced,
        share_unknown=share_unknown(references),
        bands=np.bincount(
            np.searchsorted(list(BANDS.values()), leading.errors / np.maximum(leading.lengths, 1)), minlength=len(BANDS)
        ).tolist(),
        by_length=_by_length(leading),
        worst=[Quoted(at + 1, int(leading.errors[at]), _marked(references[at], predictions[at])) for at in worst],
        confusions=swapped.most_common(_MOST_CONFUSIONS),
    )
    return transcripts, Counts(errors, words), Counts(character_errors, characters)


def _after_normalising(reference: str, prediction: str, raw: tuple[int, int, int, int]) -> tuple[int, ...]:
    """Return the four raw counts again, the word errors that are left when spacing is ignored, and if it loops."""
    own = normalised(reference)
    theirs = own if prediction == reference else normalised(prediction)
    said, heard = own.split(), theirs.split()
    if own != reference or theirs != prediction:
        raw = Levenshtein.distance(said, heard), len(said), Levenshtein.distance(own, theirs), len(own)
    if not raw[0]:
        return *raw, 0, False
    # Each compound makes two errors or more.
    spaced = respaced(heard, said) if raw[0] > 1 else heard
    return *raw, min(raw[0], Levenshtein.distance(said, spaced)) if spaced != heard else raw[0], loops(theirs, own)


def _parts(raw: Counts, stages: list[Ints], is_loop: Flags, is_empty: Flags) -> dict[ErrorCause, float]:
    """Split the rate of errors by their cause. `stages` has those left after normalising, and after respacing."""
    plain = np.minimum(stages[0], raw.errors)
    unspaced, is_ordinary = np.minimum(stages[1], plain), ~is_loop & ~is_empty
    errors: dict[ErrorCause, Ints] = {
        "wrong-text": unspaced[is_ordinary],
        "case-and-punctuation": (raw.errors - plain)[is_ordinary],
        "spacing": (plain - unspaced)[is_ordinary],
        "loops": raw.errors[is_loop],
        "empty": raw.errors[is_empty],
    }
    return {part: Counts(own, raw.lengths).rate for part, own in errors.items()}


def _by_length(counts: Counts) -> list[tuple[int, int, int, float]]:
    """Group the utterances by their length, so that each group has about as many."""
    errors, lengths = counts
    edges = np.quantile(lengths, np.linspace(0, 1, _GROUPS_BY_LENGTH + 1)[1:], method="higher")
    groups = ((lengths > low) & (lengths <= high) for low, high in pairwise([0, *np.unique(edges[edges > 0])]))
    return [
        (int(lengths[own].min()), int(lengths[own].max()), int(own.sum()), Counts(errors[own], lengths[own]).rate)
        for own in groups
    ]


def _marked(reference: str, prediction: str) -> str:
    said, heard, parts = reference.split(), prediction.split(), []
    for block in Levenshtein.opcodes(said, heard):
        own, theirs = (
            " ".join(said[block.src_start : block.src_end]),
            " ".join(heard[block.dest_start : block.dest_end]),
        )
        if block.tag == "equal":
            parts.append(own)
        else:
            parts += [own and f"[-{own}-]", theirs and f"{{+{theirs}+}}"]
    return " ".join(filter(None, parts))
