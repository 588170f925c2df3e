"""Counts the errors of transcripts against their references. The text is compared as it was saved, as jiwer does."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reportgen.analysis.result.support import Interval
from reportgen.run import Ints

_RESAMPLES = 2000
_MOST_CONFUSIONS = 10
_LONGEST_TEXT = 20_000  # Characters. Aligning takes time by the square of the length.


class TooLong(Exception):
    pass


class Quoted(NamedTuple):
    number: int
    """The example's place in the file, from 1."""
    errors: int
    marked: str
    """The reference, with [-what is missing-] and {+what was put there+}."""


@dataclass(frozen=True, eq=False)
class Transcripts:
    words: Ints
    """The length of each reference."""
    errors: Ints
    """The word errors of each utterance."""
    cer: float
    substitutions: int
    deletions: int
    insertions: int
    interval: Interval
    cer_interval: Interval
    worst: list[Quoted]
    confusions: list[tuple[tuple[str, str], int]]
    """The commonest substitutions, with their counts. This and `worst` are empty unless the user asked for examples."""

    @property
    def wer(self) -> float:
        return float(self.errors.sum() / self.words.sum())


def score_transcripts(references: Sequence[str], predictions: Sequence[str], quoted: int) -> Transcripts:
    """Return the error rates, with this many of the worst examples. Raise TooLong past the limit of a text."""
    from rapidfuzz.distance import Levenshtein  # Most runs have no transcripts, and can spare the import.

    if max(map(len, (*references, *predictions))) > _LONGEST_TEXT:
        raise TooLong(f"has a text of more than {_LONGEST_TEXT:,} characters, which is the limit")
    kinds: Counter[str] = Counter()
    swapped: Counter[tuple[str, str]] = Counter()
    lengths, errors = [], []
    for said, heard in zip(map(str.split, references), map(str.split, predictions), strict=True):
        edits = Levenshtein.editops(said, heard).as_list() if said != heard else []
        lengths.append(len(said))
        errors.append(len(edits))
        for kind, own, theirs, *_ in edits:
            kinds[kind] += 1
            if quoted and kind == "replace":
                swapped[said[own], heard[theirs]] += 1
    word_counts, word_errors = np.array(lengths), np.array(errors)
    characters = np.array(list(map(len, references)))
    character_errors = np.array(list(map(Levenshtein.distance, references, predictions)))
    worst = [index for index in np.argsort(-word_errors, kind="stable")[:quoted].tolist() if errors[index]]
    return Transcripts(
        words=word_counts,
        errors=word_errors,
        cer=float(character_errors.sum() / characters.sum()),
        substitutions=kinds["replace"],
        deletions=kinds["delete"],
        insertions=kinds["insert"],
        interval=_bootstrap(word_errors, word_counts),
        cer_interval=_bootstrap(character_errors, characters),
        worst=[Quoted(index + 1, errors[index], _marked(references[index], predictions[index])) for index in worst],
        confusions=swapped.most_common(_MOST_CONFUSIONS),
    )


def _bootstrap(errors: Ints, lengths: Ints) -> Interval:
    """Resample the utterances. Those with the same two counts are drawn together, so many take no longer than few."""
    base = int(lengths.max()) + 1
    pairs, counts = np.unique(errors * base + lengths, return_counts=True)
    random = np.random.default_rng(0)
    batches = (random.multinomial(len(errors), counts / len(errors), _RESAMPLES // 20) for _ in range(20))
    rates = np.concatenate([(drawn @ (pairs // base)) / np.maximum(drawn @ (pairs % base), 1) for drawn in batches])
    low, high = np.quantile(rates, [0.025, 0.975]).tolist()
    return low, high


def _marked(reference: str, prediction: str) -> str:
    from rapidfuzz.distance import Levenshtein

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
