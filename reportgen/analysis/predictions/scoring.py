"""Decides what kind of predictions a run saved, scores them, and finds the logged score that they reproduce.

Transcripts get a WER and a CER, and labels get an accuracy. Other numbers and other texts get no score.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import ne

import numpy as np

from reportgen.analysis.intervals import Interval, bootstrap_interval, wilson
from reportgen.analysis.metrics.eval_sets import eval_set_of
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.predictions.groups import ExampleGroup, interval_over_groups, score_groups
from reportgen.analysis.predictions.labels import (
    MOST_CLASSES,
    TooManyClassesError,
    are_classes,
    score_labels,
    unify_class_names,
)
from reportgen.analysis.predictions.paired import Family, pack_examples
from reportgen.analysis.predictions.scored import Counts, Kind, Recorded, Scored, unpack_scored
from reportgen.analysis.predictions.unlabelled import marks_of_no_label
from reportgen.analysis.result.result import Result
from reportgen.analysis.result.score import Score
from reportgen.config.schema import Predictions
from reportgen.notices import for_author
from reportgen.run import VALUE_ROUNDING, Run, SavedPredictions
from reportgen.wording import count, whole

_SPEECH_MODEL = re.compile(r"ForCTC|^Whisper.*Generation|Speech2Text|SpeechEncoderDecoder|ForSpeechToText|^Moonshine")
_LONGEST_TRANSCRIPT = 20_000  # Characters. Aligning takes time by the square of the length.
_MEASURES_OF_TEXT = ("transcript-error", "overlap")
# Such as 4.7, 4,7, -1e-05 or nan.
_NUMBER = re.compile(r"[-+]?(?:(?:\d+(?:[.,]\d*)?|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)", re.IGNORECASE)


def score_predictions(run: Run, logged: Sequence[Metric], settings: Predictions) -> Scored | None:
    """Return the scores of the user's own file, or None. `logged` has the run's curves and its final values."""
    if run.predictions:
        return score_file(run.predictions, run, logged, settings)
    remembered = remembered_scores(run)
    if remembered is None or remembered.recorded:
        return None
    return remembered


def remembered_scores(run: Run) -> Scored | None:
    """Return what the last build made of predictions that are not here."""
    return unpack_scored(run.remembered_predictions) if run.remembered_predictions else None


def score_file(saved: SavedPredictions, run: Run, logged: Sequence[Metric], settings: Predictions) -> Scored:
    """Return the scores of one file of predictions."""
    scored = _score_by_kind(saved, run, logged, settings)
    if scored.kind == "texts" and not scored.remark and _are_numbers(saved.predictions):
        reason = "the predictions are numbers, as in a regression task"
        return _without_score(scored, "numbers", reason)
    return scored


def _score_by_kind(saved: SavedPredictions, run: Run, logged: Sequence[Metric], settings: Predictions) -> Scored:
    """Return the scores of transcripts or labels. Anything else is only described."""
    scored = _describe_file(saved, settings)
    class_names = run.setup.class_names
    if not saved.references or not any(saved.references):
        return _count_answers(scored, saved, class_names)
    if _are_transcripts(saved, run, logged):
        return _score_as_transcripts(scored, saved, saved.references)
    generates_text = any(metric.measure in _MEASURES_OF_TEXT for metric in logged)
    if generates_text and not class_names:
        return scored

    marks = marks_of_no_label(saved.references, saved.predictions, class_names, partial(_is_logged_accuracy, logged))
    rows = [row for row, reference in enumerate(saved.references) if reference not in marks]
    if not rows:
        notice = f"{saved.file} is not scored: no example has a label."
        return _count_answers(_add_notice(scored, notice), saved, class_names)
    try:
        return _score_labelled_rows(saved, rows, class_names, settings) or scored
    except TooManyClassesError:
        return _without_score(scored, "labels", f"there are more than {MOST_CLASSES:,} classes")


def _are_numbers(predictions: Sequence[str]) -> bool:
    """Return whether all predictions are numbers, apart from any that are blank."""
    return any(predictions) and all(_NUMBER.fullmatch(text) for text in predictions if text)


def _without_score(scored: Scored, kind: Kind, reason: str) -> Scored:
    """Say why predictions that are not texts get no score, in their section and in a notice."""
    scored = replace(scored, unscored_kind=kind, remark=f"No score is computed, because {reason}.")
    return _add_notice(scored, for_author(f"{scored.file} is not scored: {reason}."))


def _add_notice(scored: Scored, notice: str) -> Scored:
    return replace(scored, notices=(*scored.notices, notice))


def _is_logged_accuracy(logged: Sequence[Metric], accuracy: float) -> bool:
    """Return whether an evaluation logged this accuracy, as a fraction or in percent."""
    for metric in logged:
        if metric.measure == "accuracy" and metric.eval_set:
            for scale in (1, 100):
                if np.any(np.abs(metric.finite.values / scale - accuracy) <= VALUE_ROUNDING):
                    return True
    return False


def _describe_file(saved: SavedPredictions, settings: Predictions) -> Scored:
    """Return what can be said of any kind of predictions: their number and their lengths."""
    lengths = {}
    if saved.predictions:
        lengths["predictions"] = _word_counts(saved.predictions)
    if saved.references:
        lengths["references"] = _word_counts(saved.references)
    return Scored(
        file=saved.file,
        settings=settings,
        examples=len(saved.predictions),
        empty=saved.predictions.count(""),
        lengths=lengths,
        notices=saved.notices,
    )


def _word_counts(texts: Sequence[str]) -> tuple[int, float, int]:
    """Return the fewest, the median and the most words in a text."""
    words = np.fromiter(map(len, map(str.split, texts)), np.int64)
    return int(words.min()), float(np.median(words)), int(words.max())


def _count_answers(scored: Scored, saved: SavedPredictions, class_names: Mapping[str, str]) -> Scored:
    """Add how often each class was predicted, if the predictions are classes. This needs no references."""
    if not are_classes(saved.predictions, class_names):
        return scored
    commonest_first = sorted(Counter(saved.predictions).values(), reverse=True)
    return replace(scored, answers=tuple(commonest_first))


def _are_transcripts(saved: SavedPredictions, run: Run, logged: Sequence[Metric]) -> bool:
    """Return whether the logged metrics, the file itself or the model show that the task is speech recognition."""
    measures = {metric.measure for metric in logged}
    if "transcript-error" in measures or saved.are_transcripts:
        return True
    if "overlap" in measures:  # A speech model with such a score translates.
        return False
    architecture = str(run.setup.model.get("architecture"))
    return _SPEECH_MODEL.search(architecture) is not None


def gets_error_rates(saved: SavedPredictions, run: Run) -> bool:
    """Return whether these predictions get a WER and a CER, whatever the log holds."""
    return any(saved.references or ()) and _are_transcripts(saved, run, ()) and not _has_too_long_a_text(saved)


def _has_too_long_a_text(saved: SavedPredictions) -> bool:
    return max(map(len, (*(saved.references or ()), *saved.predictions))) > _LONGEST_TRANSCRIPT


def _score_as_transcripts(scored: Scored, saved: SavedPredictions, references: Sequence[str]) -> Scored:
    from reportgen.analysis.predictions.transcripts import score_transcripts  # It loads slowly.

    if _has_too_long_a_text(saved):
        remark = f"No score is computed, because a text has more than {_LONGEST_TRANSCRIPT:,} characters."
        return replace(scored, remark=remark)

    most_quoted = scored.settings.examples
    transcripts, by_word, by_character = score_transcripts(references, saved.predictions, most_quoted)
    wer = (by_word.rate, bootstrap_interval(by_word.errors, by_word.lengths))
    cer = (by_character.rate, bootstrap_interval(by_character.errors, by_character.lengths))
    scores: dict[Family, tuple[float, Interval]]
    if transcripts.is_unspaced:
        scores = {"cer": cer, "wer": wer}
        leading_counts = by_character
    else:
        scores = {"wer": wer, "cer": cer}
        leading_counts = by_word
    scored = replace(scored, transcripts=transcripts, scores=scores)
    return _add_breakdown(scored, saved, references, leading_counts)


def _score_labelled_rows(
    saved: SavedPredictions, rows: list[int], class_names: Mapping[str, str], settings: Predictions
) -> Scored | None:
    """Return the scores of these rows, with a notice about the others, or None if the texts are not classes."""
    unlabelled = len(saved.predictions) - len(rows)
    if not unlabelled:
        return _score_as_labels(saved, class_names, settings)
    scored = _score_as_labels(select_rows(saved, rows), class_names, settings)
    if scored is None:
        return None
    notice = f"{saved.file} has {count(unlabelled, 'example')} without a label, which the scores leave out."
    return _add_notice(replace(scored, unlabelled=unlabelled), notice)


def select_rows(saved: SavedPredictions, rows: list[int]) -> SavedPredictions:
    """Return a copy that has only these examples."""

    def select(column: Sequence[str]) -> list[str]:
        return [column[row] for row in rows]

    return replace(
        saved,
        predictions=select(saved.predictions),
        references=saved.references and select(saved.references),
        groups={title: select(names) for title, names in saved.groups.items()},
        times_scored=saved.times_scored and [saved.times_scored[row] for row in rows],
    )


def _score_as_labels(saved: SavedPredictions, class_names: Mapping[str, str], settings: Predictions) -> Scored | None:
    """Return the confusion matrix and the accuracy, or None if the texts are not classes."""
    references, predictions = unify_class_names(saved.references or (), saved.predictions, class_names)
    labels = score_labels(references, predictions, class_names, may_quote=settings.examples > 0)
    if labels is None:
        return None

    scored = _describe_file(saved, settings)
    accuracy = float(labels.confusion.trace() / scored.examples)
    interval = wilson(accuracy, scored.examples)
    scored = replace(scored, labels=labels, scores={"accuracy": (accuracy, interval)})

    # Each example has a length of 1, and one error if its class is wrong.
    errors = np.fromiter(map(ne, references, predictions), np.int64)
    lengths = np.ones(len(references), dtype=np.int64)
    return _add_breakdown(scored, saved, references, Counts(errors, lengths))


def _add_breakdown(scored: Scored, saved: SavedPredictions, references: Sequence[str], counts: Counts) -> Scored:
    """Add the scores of the groups, and what a paired comparison needs. `counts` is of the leading score.

    If resampling the whole groups of a column gives the leading score a wider interval, the widest one is kept.
    """
    family = next(iter(scored.scores))
    score, (low, high) = scored.scores[family]
    resampled_by = None
    groups: list[ExampleGroup] = []
    for column, names in saved.groups.items():
        groups += score_groups(column, names, counts.errors, counts.lengths)
        interval = interval_over_groups(names, counts.errors, counts.lengths)
        if interval is None:
            continue
        lowest_rate, highest_rate = interval
        if highest_rate - lowest_rate > high - low:
            resampled_by = column
            if scored.labels:  # The score is an accuracy, and the interval is that of the error rate.
                low, high = 1 - highest_rate, 1 - lowest_rate
            else:
                low, high = lowest_rate, highest_rate
    return replace(
        scored,
        scores=scored.scores | {family: (score, (low, high))},
        groups=tuple(groups),
        resampled_by=resampled_by,
        per_example=pack_examples(family, references, counts.errors, counts.lengths),
    )


def prediction_notices(scored: Scored | None, run: Run) -> list[str]:
    """Return the notices about the file of predictions.

    A notice is added if the test set's size is known exactly, and the file's number of examples fits no eval set.
    """
    if scored is None:
        return []
    notices = list(scored.notices)
    if scored.labels and scored.labels.hidden:
        hint = "Class names are hidden for privacy. To show them, set predictions.examples: 1 in the config."
        notices.append(for_author(hint))
    if scored.recorded:  # The record says which set they are of.
        return notices
    test_sizes = []
    fits_a_set = False
    for prefix, (low, high) in run.eval_sizes.items():
        if eval_set_of(prefix).split == "test" and low == high:
            test_sizes.append(low)
        if any(low <= size <= high for size in scored.possible_set_sizes):
            fits_a_set = True

    if test_sizes and not fits_a_set:
        examples = count(scored.examples + scored.unlabelled, "example")
        notices.append(f"{scored.file} has {examples}, but the test set has {whole(test_sizes[0])}.")
    return notices


def find_reproduced_score(scored: Scored, run: Run, result: Result, logged: Sequence[Metric]) -> Score | None:
    """Return the logged score that the predictions reproduce, or None.

    It has to be the same metric, with the same value apart from rounding, on a set that may have as many examples.
    """
    if scored.recorded:
        return _score_of_own_evaluation(scored.recorded, result)
    candidates = _candidate_scores(result, logged)
    for family, (computed, _) in scored.scores.items():
        for score in candidates:
            if _family_of(score.metric) != family:
                continue
            is_equal = abs(score.value / score.metric.whole - computed) <= VALUE_ROUNDING
            if is_equal and any(_may_have_size(score, size, run) for size in scored.possible_set_sizes):
                return score
    return None


def _score_of_own_evaluation(recorded: Recorded, result: Result) -> Score | None:
    """Return the score that the callback's predictions were found to reproduce, if the result has it."""
    if recorded.check != "reproduced" or recorded.logged is None or not recorded.is_computed_too:
        return None
    key, value = recorded.logged
    for score in result.scores:
        if score.metric.name == key and abs(score.value - value) <= VALUE_ROUNDING * score.metric.whole:
            return score
    return None


def _candidate_scores(result: Result, logged: Sequence[Metric]) -> list[Score]:
    """Return the scores of the result and the last value of each evaluation.

    Test scores come first, and the scores that were set aside come last.
    """
    set_aside = {(score.metric.name, score.value) for score in result.set_aside}
    candidates = list(result.scores)
    for metric in logged:
        last = metric.last if metric.eval_set else None
        if last and (metric.name, last.value) not in set_aside:
            candidates.append(Score(metric, last.value, last.step))
    candidates.sort(key=lambda score: not score.metric.is_on_test_set)
    return [*candidates, *result.set_aside]


def _may_have_size(score: Score, examples: int, run: Run) -> bool:
    """Return whether a score's eval set may have this many examples. A set of unknown size may have any number."""
    size = score.data.size or run.eval_sizes.get(score.metric.series.prefix or "")
    if size is None:
        return True
    low, high = size
    return low <= examples <= high


def interval_of_a_match(match: Score, scored: Scored) -> Interval | None:
    """Return the interval of the logged score that the predictions reproduce, in the unit that was logged."""
    matched_family = _family_of(match.metric)
    for family, (_, (low, high)) in scored.scores.items():
        # If every utterance has the same error rate, resampling them shows no spread and proves nothing.
        if family == matched_family and low < high:
            return low * match.metric.whole, high * match.metric.whole
    return None


def _family_of(metric: Metric) -> str:
    """Return the key that a logged metric would have in `Scored.scores`."""
    if metric.measure == "accuracy":
        return "accuracy"
    return metric.family or ""
