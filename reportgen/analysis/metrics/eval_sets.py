"""Tells from an evaluation's prefix which data it measured.

Prefix              Name          Split
eval, val           (none)        held-out
eval_dev_clean      dev_clean     held-out
test, eval_test     test          test
eval_train          train         training
"""

import re
from dataclasses import dataclass
from typing import Literal

from reportgen.analysis.metrics.names import words

Split = Literal["held-out", "test", "training"]
SPLITS: tuple[Split, ...] = ("held-out", "test", "training")
"""The splits in the order in which they may lead a report. Scores on the training set are too good to lead."""

_VALIDATION_NAMES = ("", "eval", "val", "valid", "validation", "dev")
_TEST_WORDS = {"test", "predict"}
_TRAINING_WORDS = {"train", "training"}
_SPLIT_WORDS = {*_VALIDATION_NAMES, *_TEST_WORDS, *_TRAINING_WORDS}
# What Ultralytics calls its validation scores.
_ULTRALYTICS_PREFIX = "metrics"


@dataclass(frozen=True)
class EvalSet:
    """A dataset on which the model was evaluated."""

    name: str
    """The set's name. It is empty for the plain validation set, however the prefix spells that."""
    split: Split

    @property
    def qualifier(self) -> str:
        """Return the name without the words for its split, so that `test_clean` and `dev_clean` both give `clean`."""
        # Each word keeps the separator before it, so that `covost2-en-de` is spelled as it was logged.
        parts = re.findall(r"[_-]?[^_-]+", self.name)
        kept = [part for part in parts if part.lstrip("_-").lower() not in _SPLIT_WORDS]
        return "".join(kept).lstrip("_-")

    @property
    def order(self) -> tuple[int, str]:
        """Return a sort key that puts validation sets first."""
        return SPLITS.index(self.split), self.name


VALIDATION = EvalSet("", "held-out")


def eval_set_of(prefix: str) -> EvalSet:
    """Return the eval set that a prefix such as `eval_test` stands for."""
    name = re.sub(r"^e?val[_/]", "", prefix)
    if name in _VALIDATION_NAMES or name == _ULTRALYTICS_PREFIX:
        return VALIDATION

    name_words = set(words(name).split("_"))
    if name_words & _TEST_WORDS:
        return EvalSet(name, "test")
    # A name with words of both splits, such as `train_dev`, is held out.
    if name_words & _TRAINING_WORDS and name_words.isdisjoint(_VALIDATION_NAMES):
        return EvalSet(name, "training")
    return EvalSet(name, "held-out")
