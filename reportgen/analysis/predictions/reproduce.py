"""Checks the callback's predictions against the score that their own evaluation logged.

The callback decodes a model's outputs without knowing what the user's `compute_metrics` does. An equal score is the
proof that it has decoded them rightly.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from reportgen.analysis.metrics.names import known_words, measure_of
from reportgen.analysis.predictions.labels import Labels
from reportgen.analysis.predictions.normalisers import NORMALISERS
from reportgen.analysis.predictions.scored import Check
from reportgen.analysis.predictions.scoring import select_rows
from reportgen.analysis.predictions.speech_text import split_words
from reportgen.run import VALUE_ROUNDING, RecordedEvaluation, SavedPredictions


class LoggedScore(NamedTuple):
    key: str
    value: float


@dataclass(frozen=True)
class Comparison:
    """How predictions compare with the logged score. `Recorded` explains the fields."""

    check: Check
    logged: LoggedScore | None = None
    is_computed_too: bool = False
    normalisation: str | None = None


def compare_transcripts(saved: SavedPredictions, evaluation: RecordedEvaluation) -> tuple[SavedPredictions, Comparison]:
    """Return the texts as the logged score saw them, or else unchanged, and how they compare with that score."""
    wers = _logged_scores(evaluation, "wer")
    cers = _logged_scores(evaluation, "cer")
    # Any decoding that gets every word wrong has a WER of 100%, so that value proves less than the CER.
    by_word = bool(wers) and not (cers and _is_equal(1, wers[0].value))
    logged_scores = wers if by_word else cers
    if not logged_scores:
        return saved, Comparison("nothing-logged")

    # A script may log two, such as `wer` and `wer_ortho`. Only the first ends the search, since it is the headline.
    reproduced = {}
    for normalisation, texts in _ways_to_score(saved):
        rate = _error_rate(texts, by_word=by_word)
        for logged in logged_scores:
            if logged not in reproduced and _is_equal(rate, logged.value):
                reproduced[logged] = texts, Comparison("reproduced", logged, True, normalisation)
        if logged_scores[0] in reproduced:
            break
    for logged in logged_scores:
        if logged in reproduced:
            return reproduced[logged]
    return saved, Comparison("not-the-logged-score", logged_scores[0])


def _ways_to_score(saved: SavedPredictions) -> Iterator[tuple[str | None, SavedPredictions]]:
    """Yield the texts under each normalisation: with all examples, and then without the empty references."""
    for name, normalise in [(None, str), *NORMALISERS.items()]:
        unstripped = list(map(normalise, saved.references or ()))
        references = [text.strip() for text in unstripped]
        predictions = [normalise(text).strip() for text in saved.predictions]
        texts = replace(saved, references=references, predictions=predictions)
        yield name, texts

        # Hugging Face's audio course tests the length of a reference without stripping it, and other scripts strip it.
        for column in [references] if unstripped == references else [references, unstripped]:
            rows = [row for row, text in enumerate(column) if text]
            if 0 < len(rows) < len(references):
                yield name, select_rows(texts, rows)


def _error_rate(saved: SavedPredictions, *, by_word: bool) -> float:
    """Return the WER or CER, with each example counted as often as the logged score counted it."""
    from rapidfuzz.distance import Levenshtein  # It loads slowly.

    times_scored = saved.times_scored or [1] * len(saved.predictions)
    errors = length = 0
    for reference, prediction, times in zip(saved.references or (), saved.predictions, times_scored, strict=True):
        expected: Sequence[str] = split_words(reference) if by_word else reference
        predicted: Sequence[str] = split_words(prediction) if by_word else prediction
        errors += times * Levenshtein.distance(expected, predicted)
        length += times * len(expected)
    return errors / length if length else math.nan


def compare_labels(labels: Labels, evaluation: RecordedEvaluation) -> Comparison:
    """Return how a confusion matrix compares with the logged score. If there is an accuracy, only that counts."""
    accuracy = float(labels.confusion.trace() / labels.confusion.sum())
    candidates = []
    for logged in _logged_scores(evaluation, "accuracy"):
        if len(_words_of(logged.key, evaluation)) == 1:
            check: Check = "reproduced" if _is_equal(accuracy, logged.value) else "not-the-logged-score"
            return Comparison(check, logged, is_computed_too=True)

    for kind, values in _other_scores(labels, accuracy).items():
        for logged in _logged_scores(evaluation, kind):
            if any(_is_equal(value, logged.value) for value in values):
                return Comparison("reproduced", logged)
            candidates.append(logged)
    if candidates:
        return Comparison("not-the-logged-score", candidates[0])
    return Comparison("nothing-logged")


def _other_scores(labels: Labels, accuracy: float) -> Mapping[str, list[float]]:
    """Return the values that each kind of score has under scikit-learn's ways of averaging."""
    support = labels.support
    predicted = labels.confusion.sum(axis=0)
    precision, recall, f1 = labels.by_class()

    scores = {"accuracy": [accuracy, float(recall[support > 0].mean())]}  # The second is the balanced accuracy.
    for kind, by_class in (("f1", f1), ("precision", precision), ("recall", recall)):
        macro = float(by_class.mean())
        weighted = float(np.average(by_class, weights=support))
        binary = by_class.tolist() if len(by_class) <= 2 else []
        scores[kind] = [accuracy, macro, weighted, *binary]  # The micro average equals the accuracy.

    total = float(support.sum())
    covariance = accuracy * total**2 - float(support @ predicted)
    variances = (total**2 - float(support @ support)) * (total**2 - float(predicted @ predicted))
    scores["matthews"] = scores["mcc"] = [covariance / math.sqrt(variances) if variances else 0]
    return scores


def is_translation(evaluation: RecordedEvaluation) -> bool:
    """Return whether an evaluation logged a score such as BLEU, and no WER or CER."""
    measures = {measure_of(word) for key in evaluation.metrics for word in _words_of(key, evaluation)}
    return "overlap" in measures and "transcript-error" not in measures


def _logged_scores(evaluation: RecordedEvaluation, kind: str) -> list[LoggedScore]:
    """Return the evaluation's scores of one kind, such as `wer`, with the plainest name first."""
    scores = []
    for key, value in evaluation.metrics.items():
        words = ["accuracy" if measure_of(word) == "accuracy" else word for word in _words_of(key, evaluation)]
        if kind in words and math.isfinite(value):
            scores.append(LoggedScore(key, value))
    return sorted(scores, key=lambda score: len(_words_of(score.key, evaluation)))


def _words_of(key: str, evaluation: RecordedEvaluation) -> list[str]:
    return known_words(key.removeprefix(f"{evaluation.prefix}_")).split("_")


def _is_equal(fraction: float, logged: float) -> bool:
    """Return whether a logged value is this fraction, as such or in percent."""
    if fraction == 0:  # A small fraction must not pass for a rounded percentage.
        return abs(logged) <= VALUE_ROUNDING
    return any(abs(logged / whole - fraction) <= VALUE_ROUNDING for whole in (1, 100))
