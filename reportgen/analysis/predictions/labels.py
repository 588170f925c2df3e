"""Compares predicted classes with the true ones.

A file may write one class in several ways. With `id2label = {"0": "negative", "1": "positive"}`, each of `1`, `1.0`,
`LABEL_1`, `true` and `positive` is the same class. `unify_class_names` gives every class one name, and `score_labels`
then counts the confusion matrix. Both take `id2label` as `class_names`.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from string import ascii_uppercase

import numpy as np

from reportgen.run import Floats, Ints
from reportgen.wording import natural_order

MOST_CLASSES = 1000  # A report stores the whole confusion matrix.
_NO_CLASS = "(no class)"  # Stands for every prediction that is not a known class.

_WHOLE_NUMBER = re.compile(r"(-?\d{1,9})(?:\.0*)?")
_SMALL_NUMBER = re.compile(r"-?\d{1,3}")  # A larger number may be that of an account.
_NUMBER_OF_A_BOOLEAN = {"false": "0", "true": "1"}

# References that are neither numbers nor in `id2label` count as classes only within these three limits.
_MOST_WORDS_IN_A_NAME = 4
_FEWEST_EXAMPLES_PER_CLASS = 5  # On average. Answers that are repeated less often are text from the dataset.
_LEAST_SHARE_OF_KNOWN_ANSWERS = 0.8  # The share of the predictions that are equal to some reference.


class TooManyClassesError(Exception):
    """The references have more than `MOST_CLASSES` classes."""


@dataclass(frozen=True)
class Labels:
    """A confusion matrix, with the names of its classes."""

    names: list[str]
    counts: list[list[int]]
    """A row for each true class, with a column for each predicted one."""
    hidden: tuple[str, ...] = ()
    """Those of `names` that stand for a private name, such as "Class A". The largest class is first."""

    @cached_property
    def confusion(self) -> Ints:
        return np.array(self.counts, dtype=np.int64)

    @property
    def support(self) -> Ints:
        """Return how many examples each class really has."""
        support: Ints = self.confusion.sum(axis=1)
        return support

    def by_class(self) -> tuple[Floats, Floats, Floats]:
        """Return each class's precision, recall and F1. A division by zero gives 0, as in scikit-learn."""
        correct = self.confusion.diagonal()
        predicted = self.confusion.sum(axis=0)
        precision = correct / np.maximum(predicted, 1)
        recall = correct / np.maximum(self.support, 1)
        f1 = 2 * correct / np.maximum(predicted + self.support, 1)
        return precision, recall, f1


def are_classes(texts: Sequence[str], class_names: Mapping[str, str]) -> bool:
    """Return whether each text is the number of a class, or its name in `id2label`."""
    return all(class_number(text) or text in class_names.values() for text in set(texts))


def unify_class_names(
    references: Sequence[str], predictions: Sequence[str], class_names: Mapping[str, str]
) -> tuple[Sequence[str], Sequence[str]]:
    """Return the references and the predictions, with each class under one name.

    The names may be numbers too. With `id2label = {"0": "1", ..., "4": "5"}` for 1 to 5 stars, a `3` may be a class's
    name or its number. A column that has a `5` must hold names. The other column is then read as names too, if it can
    be. In all other cases a number is replaced by the name of its class.
    """
    references_are_names = _must_be_names(references, class_names)
    predictions_are_names = _must_be_names(predictions, class_names)
    if references_are_names or predictions_are_names:
        names = set(class_names.values())
        if names.issuperset(references) and names.issuperset(predictions):
            return references, predictions

    if _has_negative_class(references, class_names):  # In {-1, 0, 1}, the 0 is not the model's first output.
        class_names = {}
    if not references_are_names:
        references = _replace_numbers(references, class_names)
    if not predictions_are_names:
        predictions = _replace_numbers(predictions, class_names)
    return references, predictions


def _has_negative_class(references: Sequence[str], class_names: Mapping[str, str]) -> bool:
    """Return whether a reference is a negative number that `id2label` does not have."""
    numbers = set(map(class_number, set(references))) - class_names.keys() - set(class_names.values())
    return any(number.startswith("-") for number in numbers if number)


def _must_be_names(column: Sequence[str], class_names: Mapping[str, str]) -> bool:
    """Return whether a column can be read as the names in `id2label`, but not as its numbers."""
    texts = set(column)
    may_be_names = texts <= set(class_names.values())
    may_be_numbers = set(map(class_number, texts)) <= class_names.keys()
    return may_be_names and not may_be_numbers


def _replace_numbers(column: Sequence[str], class_names: Mapping[str, str]) -> list[str]:
    """Replace each class number by its name. A number that has no name is written in its plain form."""
    replacements = {}
    for text in set(column):
        if number := class_number(text):
            replacements[text] = class_names.get(number, number)
    return [replacements.get(text, text) for text in column]


def class_number(text: str) -> str | None:
    """Return the number of a class, however it is written: `1`, `1.0`, `LABEL_1` and `true` all give "1"."""
    if found := _WHOLE_NUMBER.fullmatch(text.removeprefix("LABEL_")):
        return found[1]
    return _NUMBER_OF_A_BOOLEAN.get(text.lower())


def score_labels(
    references: Sequence[str], predictions: Sequence[str], class_names: Mapping[str, str], *, may_quote: bool
) -> Labels | None:
    """Return the confusion matrix, or None if the texts are not classes. Call `unify_class_names` first.

    Unless `may_quote` is set, a class whose name may be private is called "Class A", "Class B" and so on.
    Raise a TooManyClassesError if the matrix would be too large.
    """
    declared = set(class_names.values())
    classes = _find_classes(references, predictions, declared)
    if classes is None:
        return None
    names = _sort_classes(classes, class_names)
    if not classes.issuperset(predictions):
        names.append(_NO_CLASS)
    confusion = _count_confusions(references, predictions, names)
    if may_quote:
        return Labels(names, confusion.tolist())
    return _hide_private_names(names, confusion, declared)


def _find_classes(references: Sequence[str], predictions: Sequence[str], declared: set[str]) -> set[str] | None:
    """Return the classes that get a row in the matrix, or None if the texts are not classes."""

    def is_certainly_a_class(text: str) -> bool:
        return text in declared or _WHOLE_NUMBER.fullmatch(text) is not None

    true_classes = set(references)
    are_certain = all(map(is_certainly_a_class, true_classes))
    if not are_certain and not _look_like_classes(true_classes, predictions):
        return None

    # Any other output is generated text, which is private.
    classes = true_classes | set(filter(is_certainly_a_class, set(predictions)))
    recognised = sum(text in classes for text in predictions)
    if 2 * recognised < len(predictions):  # This is a regression, or the predictions use other names for the classes.
        return None
    if len(true_classes) > MOST_CLASSES:
        raise TooManyClassesError
    if len(classes) > MOST_CLASSES:
        return true_classes
    return classes


def _look_like_classes(true_classes: set[str], predictions: Sequence[str]) -> bool:
    """Return whether the references are a few short answers, which most of the predictions use too."""
    are_few = len(true_classes) * _FEWEST_EXAMPLES_PER_CLASS <= len(predictions)
    are_short = all(0 < len(name.split()) <= _MOST_WORDS_IN_A_NAME for name in true_classes)
    known_answers = sum(text in true_classes for text in predictions)
    are_predicted = known_answers >= _LEAST_SHARE_OF_KNOWN_ANSWERS * len(predictions)
    return are_few and are_short and are_predicted


def _sort_classes(classes: set[str], class_names: Mapping[str, str]) -> list[str]:
    """Sort the classes by their number in `id2label`. A class that is not in there is sorted by its name."""
    numbers = {name: number for number, name in class_names.items()}

    def place(name: str) -> list[str]:
        return natural_order(numbers.get(name, name))

    return sorted(classes, key=place)


def _count_confusions(references: Sequence[str], predictions: Sequence[str], names: list[str]) -> Ints:
    """Count each pair of a true and a predicted class. A prediction that is no class counts in the last column."""
    places = {name: place for place, name in enumerate(names)}
    confusion = np.zeros((len(names), len(names)), dtype=np.int64)
    pairs = Counter(zip(references, predictions, strict=True))
    for (reference, prediction), times in pairs.items():
        confusion[places[reference], places.get(prediction, -1)] += times
    return confusion


def _hide_private_names(names: list[str], confusion: Ints, declared: set[str]) -> Labels:
    """Give letters to the classes whose names may be a person's or an account's. Numbers would look like label ids.

    These classes are also sorted with the commonest first, so that their order says nothing about their names. The
    other classes stay in their places.
    """
    private_places = [place for place, name in enumerate(names) if not _is_public(name, declared)]
    support = confusion.sum(axis=1)
    commonest_first = sorted(private_places, key=lambda place: -support[place])

    shown_names = list(names)
    order = list(range(len(names)))
    for index, place in enumerate(private_places):
        shown_names[place] = f"Class {_letters(index)}"
        order[place] = commonest_first[index]
    hidden = tuple(shown_names[place] for place in private_places)
    return Labels(shown_names, confusion[np.ix_(order, order)].tolist(), hidden)


def _letters(index: int) -> str:
    """Count from 0 as the columns of a spreadsheet do: A to Z, then AA, AB and so on."""
    earlier_rounds, place = divmod(index, len(ascii_uppercase))
    prefix = _letters(earlier_rounds - 1) if earlier_rounds else ""
    return prefix + ascii_uppercase[place]


def _is_public(name: str, declared: set[str]) -> bool:
    return name in declared or name == _NO_CLASS or _SMALL_NUMBER.fullmatch(name) is not None
