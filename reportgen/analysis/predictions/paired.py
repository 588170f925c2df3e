"""Compares two models on the same examples. That shows a change long before their two intervals part."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from reportgen.analysis.intervals import Interval, bootstrap
from reportgen.analysis.packing import pack, unpack
from reportgen.run import Ints

Family = Literal["wer", "cer", "accuracy"]

_PERMUTATIONS = 20_000
_SIGNIFICANT = 0.05


@dataclass(frozen=True)
class PerExample:
    """What a report keeps of each example, so that it can be paired with another. It holds no text."""

    score: Family
    references: str
    """One hash over all of them, in their order."""
    errors: str
    lengths: str
    """This and `errors` are packed lists of 16-bit numbers."""
    sorted_references: str = ""
    """The same hash, whatever their order."""


@dataclass(frozen=True)
class Paired:
    score: Family
    change: float
    """New minus old, as a fraction."""
    interval: Interval
    p: float
    fixed: int
    broken: int
    examples: int

    @property
    def better(self) -> bool | None:
        """Return whether the new model is better, or None if it is neither better nor worse."""
        if not self.change:
            return None
        return (self.change > 0) == (self.score == "accuracy")

    @property
    def is_significant(self) -> bool:
        return self.p < _SIGNIFICANT


def per_example(score: Family, references: Sequence[str], errors: Ints, lengths: Ints) -> PerExample:
    packed_errors, packed_lengths = (pack(counts.astype("<u2").tobytes()) for counts in (errors, lengths))
    return PerExample(score, _hash(references), packed_errors, packed_lengths, _hash(sorted(references)))


def _hash(texts: Sequence[str]) -> str:
    return hashlib.sha256("\0".join(texts).encode(errors="replace")).hexdigest()[:16]


def why_not_paired(old: PerExample | None, new: PerExample | None) -> str:
    """Return why two models that both saved predictions cannot be compared example by example, or ""."""
    if old is None or new is None or old.references == new.references:
        return ""
    if not (old.sorted_references and new.sorted_references):
        return "the predictions have other references, or have them in another order"
    if old.sorted_references == new.sorted_references:
        return "the predictions have the same references in another order"
    return "the predictions have other references"


def paired(old: PerExample | None, new: PerExample | None) -> Paired | None:
    """Return the change between two models, or None unless both were scored on the same references."""
    if old is None or new is None or (old.score, old.references) != (new.score, new.references):
        return None
    try:
        before, after, lengths = (
            np.frombuffer(unpack(text), "<u2").astype(np.int64) for text in (old.errors, new.errors, new.lengths)
        )
    except ValueError:
        return None
    if not len(before) == len(after) == len(lengths) or not lengths.any():
        return None
    fixed, broken = int((after < before).sum()), int((after > before).sum())
    changes = before - after if new.score == "accuracy" else after - before
    p = _mcnemar(fixed, broken) if new.score == "accuracy" else _permutation_test(changes)
    change = float(changes.sum() / lengths.sum())
    return Paired(new.score, change, bootstrap(changes, lengths), p, fixed, broken, len(lengths))


def _mcnemar(fixed: int, broken: int) -> float:
    """Return the exact, two-sided p-value that a change fixes as many examples as it breaks."""
    total, fewer = fixed + broken, np.arange(1, min(fixed, broken) + 1)
    log_ways = np.append(0, np.cumsum(np.log((total - fewer + 1) / fewer)))
    return min(2 * float(np.exp(log_ways - total * math.log(2)).sum()), 1)


def _permutation_test(changes: Ints) -> float:
    """Return how often swapping the two models at random, example by example, gives as large a change."""
    random, totals = np.random.default_rng(0), np.zeros(_PERMUTATIONS, dtype=np.int64)
    for size, amount in zip(*np.unique(np.abs(changes[changes != 0]), return_counts=True), strict=True):
        totals += size * (2 * random.binomial(amount, 0.5, _PERMUTATIONS) - amount)
    return (int((np.abs(totals) >= abs(changes.sum())).sum()) + 1) / (_PERMUTATIONS + 1)
