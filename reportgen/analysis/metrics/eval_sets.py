"""Which data an evaluation measured, as far as its prefix tells."""

import re
from dataclasses import dataclass
from typing import Literal

from reportgen.analysis.metrics.patterns import words

Split = Literal["held-out", "test", "training"]
SPLITS: tuple[Split, ...] = ("held-out", "test", "training")
"""In the order in which they may lead a report. A test set is for the end, and the training set flatters."""

_VALIDATION_NAMES = ("", "eval", "val", "valid", "validation", "dev")
_TEST_WORDS = {"test", "predict"}
_TRAINING_WORDS = {"train", "training"}


@dataclass(frozen=True)
class EvalSet:
    name: str
    """Empty for the run's plain validation set, however its prefix spells that."""
    split: Split

    @property
    def order(self) -> tuple[int, str]:
        return SPLITS.index(self.split), self.name


VALIDATION = EvalSet("", "held-out")


def eval_set_of(prefix: str) -> EvalSet:
    name = re.sub(r"^e?val[_/]", "", prefix)
    if name in _VALIDATION_NAMES:
        return VALIDATION
    own_words = set(words(name).split("_"))
    if own_words & _TEST_WORDS:
        return EvalSet(name, "test")
    if own_words & _TRAINING_WORDS and not own_words & set(_VALIDATION_NAMES):
        return EvalSet(name, "training")
    return EvalSet(name, "held-out")
