"""Finds the examples that have no label, which a score has to leave out.

-100         What PyTorch's loss ignores. It is never a class.
blank, NaN   What a table has for a missing value. A word such as "none" may also be the name of a class.
-1           What `datasets` gives an example without a label. It is also a class of a task such as {-1, 0, 1}.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from operator import eq

from reportgen.analysis.predictions.labels import class_number

_IGNORED_INDEX = "-100"
_MINUS_ONE = "-1"
_MISSING_VALUE = re.compile(r"nan|null|none|na|<na>|#?n/a", re.IGNORECASE)


def marks_of_no_label(
    references: Sequence[str],
    predictions: Sequence[str],
    class_names: Mapping[str, str],
    is_logged: Callable[[float], bool],
) -> set[str]:
    """Return the references that stand for "no label". `is_logged` says whether the run logged an accuracy."""
    undeclared = set(references) - set(class_names.values())
    blanks = {text for text in undeclared if not text or class_number(text) == _IGNORED_INDEX}
    words = {text for text in undeclared if _MISSING_VALUE.fullmatch(text)}
    minus_ones = {text for text in undeclared if class_number(text) == _MINUS_ONE}

    # Among classes that have names, such as "mild" and "severe", only NaN cannot be one more.
    others = undeclared - blanks - words
    if not all(map(class_number, others)):
        words = {text for text in words if text.lower() in ("nan", "<na>")}
    marks = blanks | words

    if minus_ones:
        rows = [row for row, text in enumerate(references) if text not in marks]
        true = _as_numbers([references[row] for row in rows])
        predicted = _as_numbers([predictions[row] for row in rows])
        if not _is_minus_one_a_class(true, predicted, class_names, is_logged):
            marks |= minus_ones
    return marks


def _as_numbers(column: list[str]) -> list[str]:
    """Write each class number in its plain form."""
    plain = {text: class_number(text) or text for text in set(column)}
    return [plain[text] for text in column]


def _is_minus_one_a_class(
    true: list[str], predicted: list[str], class_names: Mapping[str, str], is_logged: Callable[[float], bool]
) -> bool:
    if _MINUS_ONE in class_names or _MINUS_ONE in class_names.values():
        return True
    other_classes = set(true) - {_MINUS_ONE}
    outputs = len(class_names)
    if 1 < outputs <= len(other_classes):  # The model has no output left for it. A single output may serve two classes.
        return False
    if _MINUS_ONE in predicted:
        return True
    if other_classes == {"1"} or any(name.startswith("-") for name in other_classes):  # As in {-1, 1} or {-2, ..., 2}.
        return True
    # A weak model may never predict one of its classes. The log shows whether the author's own score counted it.
    accuracy = sum(map(eq, true, predicted)) / len(true)
    return accuracy > 0 and is_logged(accuracy)
