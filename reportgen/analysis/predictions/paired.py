"""Compares two models on the same examples.

Such a paired test finds a difference that is much too small to separate the two models' own intervals. It needs only
each example's number of errors and its length, so a report can store those without any text of the dataset.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from reportgen.analysis.intervals import Interval, bootstrap_interval
from reportgen.analysis.packing import pack, unpack
from reportgen.run import Ints

Family = Literal["wer", "cer", "accuracy"]

_PERMUTATIONS = 20_000
_SIGNIFICANCE_LEVEL = 0.05
_STORED_COUNT = "<u2"  # Unsigned, 16 bits, little-endian.


@dataclass(frozen=True)
class PerExample:
    """What a report keeps of each example, so that it can be paired with another report. It holds no text."""

    score: Family
    references: str
    """One hash over all references, in their order."""
    errors: str
    """The number of errors in each example, as a packed list of 16-bit numbers."""
    lengths: str
    """The length of each example, in the same form."""
    sorted_references: str = ""
    """A hash over the references that does not depend on their order."""


@dataclass(frozen=True)
class Paired:
    """The result of comparing an old and a new model on the same examples."""

    score: Family
    change: float
    """The new score minus the old one, as a fraction."""
    interval: Interval
    """The 95% interval of the change."""
    p: float
    fixed: int
    """The number of examples in which the new model makes fewer errors."""
    broken: int
    """The number of examples in which the new model makes more errors."""
    examples: int

    @property
    def better(self) -> bool | None:
        """Return whether the new model is better, or None if it is neither better nor worse."""
        if not self.change:
            return None
        if self.score == "accuracy":
            return self.change > 0
        return self.change < 0

    @property
    def is_significant(self) -> bool:
        return self.p < _SIGNIFICANCE_LEVEL


def pack_examples(score: Family, references: Sequence[str], errors: Ints, lengths: Ints) -> PerExample:
    """Return what a later paired comparison needs of these examples."""
    return PerExample(
        score=score,
        references=_hash(references),
        errors=_pack_counts(errors),
        lengths=_pack_counts(lengths),
        sorted_references=_hash(sorted(references)),
    )


def compare_paired(old: PerExample | None, new: PerExample | None) -> Paired | None:
    """Return the change between two models, or None unless both were scored on the same references."""
    if old is None or new is None:
        return None
    if old.score != new.score or old.references != new.references:
        return None
    try:
        old_errors = _unpack_counts(old.errors)
        new_errors = _unpack_counts(new.errors)
        lengths = _unpack_counts(new.lengths)
    except ValueError:  # The stored text is damaged.
        return None
    counts_line_up = len(old_errors) == len(new_errors) == len(lengths)
    if not counts_line_up or not lengths.any():
        return None

    fixed = int((new_errors < old_errors).sum())
    broken = int((new_errors > old_errors).sum())
    if new.score == "accuracy":
        changes = old_errors - new_errors  # Accuracy rises when the errors fall.
        p_value = _mcnemar_test(fixed, broken)
    else:
        changes = new_errors - old_errors
        p_value = _permutation_test(changes)
    return Paired(
        score=new.score,
        change=float(changes.sum() / lengths.sum()),
        interval=bootstrap_interval(changes, lengths),
        p=p_value,
        fixed=fixed,
        broken=broken,
        examples=len(lengths),
    )


def why_not_paired(old: PerExample | None, new: PerExample | None) -> str:
    """Return why two models that both saved predictions cannot be compared example by example, or ""."""
    if old is None or new is None or old.references == new.references:
        return ""
    if not (old.sorted_references and new.sorted_references):
        return "the two runs have different references, or a different order of examples"
    if old.sorted_references == new.sorted_references:
        return "the two runs have the same references in a different order"
    return "the two runs have different references"


def _hash(texts: Sequence[str]) -> str:
    joined = "\0".join(texts).encode(errors="replace")
    return hashlib.sha256(joined).hexdigest()[:16]


def _pack_counts(counts: Ints) -> str:
    return pack(counts.astype(_STORED_COUNT).tobytes())


def _unpack_counts(text: str) -> Ints:
    return np.frombuffer(unpack(text), _STORED_COUNT).astype(np.int64)


def _mcnemar_test(fixed: int, broken: int) -> float:
    """Return the exact, two-sided p-value for the hypothesis that a change fixes as many examples as it breaks.

    Under that hypothesis each changed example is a toss of a fair coin. The p-value is twice the chance of at most
    `min(fixed, broken)` heads. The terms are computed as logarithms, because binomial coefficients overflow a float.
    """
    tosses = fixed + broken
    heads = np.arange(1, min(fixed, broken) + 1)
    # C(n, 0) is 1, and C(n, k) is C(n, k - 1) * (n - k + 1) / k.
    log_ratios = np.log((tosses - heads + 1) / heads)
    log_coefficients = np.append(0, np.cumsum(log_ratios))
    one_tail = float(np.exp(log_coefficients - tosses * math.log(2)).sum())
    return min(2 * one_tail, 1)


def _permutation_test(changes: Ints) -> float:
    """Return how often swapping the two models at random, example by example, gives as large a change.

    A swap flips the sign of an example's change. For all changes of one size, only the number of positive signs
    matters, so one binomial draw stands for all of them.
    """
    random = np.random.default_rng(0)
    totals = np.zeros(_PERMUTATIONS, dtype=np.int64)
    sizes, amounts = np.unique(np.abs(changes[changes != 0]), return_counts=True)
    for size, amount in zip(sizes, amounts, strict=True):
        positive = random.binomial(amount, 0.5, _PERMUTATIONS)
        negative = amount - positive
        totals += size * (positive - negative)
    as_large = int((np.abs(totals) >= abs(changes.sum())).sum())
    # The observed signs count as one more permutation, so the p-value is never 0.
    return (as_large + 1) / (_PERMUTATIONS + 1)
