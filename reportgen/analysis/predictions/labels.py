"""Compares predicted classes with the true ones."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from reportgen.run import Floats, Ints
from reportgen.wording import natural_order

MAX_CLASSES = 1000
_WHOLE_NUMBER = re.compile(r"(-?\d{1,9})(?:\.0*)?")
_SMALL_NUMBER = re.compile(r"-?\d{1,3}")
_NO_CLASS = "(no class)"
_WORDS_OF_A_NAME = 4
_EXAMPLES_OF_A_CLASS = 5  # On average. Answers that are repeated less often are text from the dataset.
_SHARE_OF_KNOWN_ANSWERS = 0.8


@dataclass(frozen=True)
class Labels:
    names: list[str]
    counts: list[list[int]]
    """A row for each true class, with a column for each predicted one."""

    @cached_property
    def confusion(self) -> Ints:
        return np.array(self.counts, dtype=np.int64)

    @property
    def support(self) -> Ints:
        """Return how many examples each class really has."""
        support: Ints = self.confusion.sum(axis=1)
        return support

    def by_class(self) -> tuple[Floats, Floats, Floats]:
        """Return each class's precision, recall and F1. A share of nothing counts as 0, as in scikit-learn."""
        right, predicted = self.confusion.diagonal(), self.confusion.sum(axis=0)
        return (
            right / np.maximum(predicted, 1),
            right / np.maximum(self.support, 1),
            2 * right / np.maximum(predicted + self.support, 1),
        )


def score_labels(
    references: Sequence[str], predictions: Sequence[str], class_names: Mapping[str, str], *, may_quote: bool
) -> Labels | None:
    """Return the confusion of the classes, or None if the references are not classes. See `by_name` first."""
    true, declared = set(references), set(class_names.values())
    are_certain = all(name in declared or _WHOLE_NUMBER.fullmatch(name) for name in true)
    if len(true) > MAX_CLASSES or not (are_certain or _look_like_classes(true, predictions)):
        return None
    # Any other output is generated text, which is private.
    known = true | {name for name in set(predictions) if name in declared or _WHOLE_NUMBER.fullmatch(name)}
    if 2 * sum(name in known for name in predictions) < len(predictions):  # A regression, or other names for them.
        return None
    known = known if len(known) <= MAX_CLASSES else true
    numbers = {name: natural_order(number) for number, name in class_names.items()}
    names = sorted(known, key=lambda name: numbers.get(name) or natural_order(name))
    names += [_NO_CLASS] * (not known.issuperset(predictions))
    places = {name: place for place, name in enumerate(names)}
    confusion = np.zeros((len(names), len(names)), dtype=np.int64)
    for (reference, prediction), times in Counter(zip(references, predictions, strict=True)).items():
        confusion[places[reference], places.get(prediction, -1)] += times
    return Labels(names, confusion.tolist()) if may_quote else _without_private_names(names, confusion, declared)


def _without_private_names(names: list[str], confusion: Ints, declared: set[str]) -> Labels:
    """Number the classes whose names may be a person's or an account's. The commonest is first, so no order shows."""
    is_public = [name in declared or name == _NO_CLASS or bool(_SMALL_NUMBER.fullmatch(name)) for name in names]
    support = confusion.sum(axis=1)
    private = sorted((place for place, public in enumerate(is_public) if not public), key=lambda place: -support[place])
    numbered = {place: f"Class {number}" for number, place in enumerate(private, 1)}
    in_turn = iter(private)
    order = [place if public else next(in_turn) for place, public in enumerate(is_public)]
    return Labels([numbered.get(place, names[place]) for place in order], confusion[np.ix_(order, order)].tolist())


def are_classes(texts: Sequence[str], class_names: Mapping[str, str]) -> bool:
    """Return whether each text is the number of a class, or its name in `id2label`."""
    return all(_number(text) or text in class_names.values() for text in set(texts))


def _number(text: str) -> str | None:
    """Return the number of a class, however it is written."""
    found = _WHOLE_NUMBER.fullmatch(text.removeprefix("LABEL_"))
    return found[1] if found else {"false": "0", "true": "1"}.get(text.lower())


def by_name(references: Sequence[str], predictions: Sequence[str], names: Mapping[str, str]) -> list[list[str]]:
    """Return both columns with each class under one name. The names may be numbers too, such as 1 to 5 stars."""
    distinct = [set(references), set(predictions)]
    may_be_names = [texts <= set(names.values()) for texts in distinct]
    may_be_numbers = [set(map(_number, texts)) <= names.keys() for texts in distinct]
    has_only_names = all(may_be_names) and not all(may_be_numbers)
    columns = []
    for column, texts, may_be_name, may_be_number in zip(
        (references, predictions), distinct, may_be_names, may_be_numbers, strict=True
    ):
        named = {text: names.get(number, number) for text in texts if (number := _number(text))}
        if has_only_names or (may_be_name and not may_be_number):
            named = {}
        columns.append([named.get(text, text) for text in column])
    return columns


def _look_like_classes(true: set[str], predictions: Sequence[str]) -> bool:
    are_few = len(true) * _EXAMPLES_OF_A_CLASS <= len(predictions)
    are_short = all(0 < len(name.split()) <= _WORDS_OF_A_NAME for name in true)
    known_answers = sum(text in true for text in predictions)
    return are_few and are_short and known_answers >= _SHARE_OF_KNOWN_ANSWERS * len(predictions)
