"""Decides what kind of predictions a run saved, scores them, and finds the logged score that they reproduce."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from operator import ne

import numpy as np

from reportgen.analysis.intervals import Interval, bootstrap, wilson
from reportgen.analysis.metrics.eval_sets import eval_set_of
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.predictions.groups import groups_of, interval_over_groups
from reportgen.analysis.predictions.labels import are_classes, by_name, score_labels
from reportgen.analysis.predictions.paired import Family, per_example
from reportgen.analysis.predictions.scored import Counts, Scored, unpacked
from reportgen.analysis.result.result import Result
from reportgen.analysis.result.score import Score
from reportgen.config.schema import Predictions
from reportgen.run import VALUE_ROUNDING, Run, SavedPredictions
from reportgen.wording import count, whole

_SPEECH_MODEL = re.compile(r"ForCTC|^Whisper.*Generation|Speech2Text|SpeechEncoderDecoder|ForSpeechToText|^Moonshine")
_MEASURES_OF_TEXT = ("transcript-error", "overlap")


def score_predictions(run: Run, logged: Sequence[Metric], settings: Predictions) -> Scored | None:
    """Return the scores of the run's saved predictions, or None. `logged` has its curves and its final values."""
    saved = run.predictions
    if saved is None:
        return unpacked(run.remembered_predictions) if run.remembered_predictions else None
    texts = {"predictions": saved.predictions, "references": saved.references}
    lengths = {name: _lengths(own) for name, own in texts.items() if own}
    empty = saved.predictions.count("")
    scored = Scored(saved.file, settings, len(saved.predictions), empty, lengths, notices=saved.notices)
    if not saved.references or not any(saved.references):
        if are_classes(saved.predictions, run.setup.class_names):
            return replace(scored, answers=tuple(sorted(Counter(saved.predictions).values(), reverse=True)))
        return scored
    if _are_transcripts(saved, run, logged):
        return _as_transcripts(scored, saved, saved.references)
    if not run.setup.class_names and any(metric.measure in _MEASURES_OF_TEXT for metric in logged):
        return scored
    references, predictions = by_name(saved.references, saved.predictions, run.setup.class_names)
    labels = score_labels(references, predictions, run.setup.class_names, may_quote=settings.examples > 0)
    if labels is None:
        return scored
    wrong = Counts(np.fromiter(map(ne, references, predictions), np.int64), np.ones(len(references), dtype=np.int64))
    accuracy = float(labels.confusion.trace() / scored.examples)
    scored = replace(scored, labels=labels, scores={"accuracy": (accuracy, wilson(accuracy, scored.examples))})
    return _with_examples(scored, saved, references, wrong)


def _as_transcripts(scored: Scored, saved: SavedPredictions, references: Sequence[str]) -> Scored:
    from reportgen.analysis.predictions.transcripts import LONGEST_TEXT, score_transcripts  # It loads slowly.

    if max(map(len, (*references, *saved.predictions))) > LONGEST_TEXT:
        return replace(
            scored, remark=f"The file has a text of more than {LONGEST_TEXT:,} characters, which is the limit."
        )
    transcripts, by_word, by_character = score_transcripts(references, saved.predictions, scored.settings.examples)
    counts: list[tuple[Family, Counts]] = [("wer", by_word), ("cer", by_character)]
    if transcripts.is_unspaced:
        counts.reverse()
    scores = {family: (own.rate, bootstrap(*own)) for family, own in counts}
    return _with_examples(replace(scored, transcripts=transcripts, scores=scores), saved, references, counts[0][1])


def _with_examples(scored: Scored, saved: SavedPredictions, references: Sequence[str], counts: Counts) -> Scored:
    """Add the groups, and what a paired comparison needs. `counts` is of the leading score."""
    family, (score, (low, high)) = next(iter(scored.scores.items()))
    resampled_by = None
    for by, names in saved.groups.items():
        interval = interval_over_groups(names, *counts)
        if interval and interval[1] - interval[0] > high - low:
            resampled_by, (low, high) = by, (1 - interval[1], 1 - interval[0]) if scored.labels else interval
    return replace(
        scored,
        scores=scored.scores | {family: (score, (low, high))},
        groups=tuple(group for by, names in saved.groups.items() for group in groups_of(by, names, *counts)),
        resampled_by=resampled_by,
        per_example=per_example(family, references, *counts),
    )


def notices_on(scored: Scored | None, run: Run) -> list[str]:
    """Return the file's notices, and one if its number of examples fits no set although the test set's is known."""
    if scored is None:
        return []
    sizes = run.eval_sizes
    tests = [low for prefix, (low, high) in sizes.items() if eval_set_of(prefix).split == "test" and low == high]
    if not tests or any(low <= scored.examples <= high for low, high in sizes.values()):
        return list(scored.notices)
    mismatch = f"{scored.file} has {count(scored.examples, 'example')}, but the test set has {whole(tests[0])}."
    return [*scored.notices, mismatch]


def _are_transcripts(saved: SavedPredictions, run: Run, logged: Sequence[Metric]) -> bool:
    if any(metric.measure == "transcript-error" for metric in logged) or saved.are_transcripts:
        return True
    is_translation = any(metric.measure == "overlap" for metric in logged)
    return not is_translation and bool(_SPEECH_MODEL.search(str(run.setup.model.get("architecture"))))


def _lengths(texts: Sequence[str]) -> tuple[int, float, int]:
    words = np.fromiter(map(len, map(str.split, texts)), np.int64)
    return int(words.min()), float(np.median(words)), int(words.max())


def _family(metric: Metric) -> str:
    return "accuracy" if metric.measure == "accuracy" else metric.family or ""


def matched_score(scored: Scored, run: Run, result: Result, logged: Sequence[Metric]) -> Score | None:
    """Return the score that the predictions reproduce: the weights', or an evaluation's last. A test goes first."""
    in_doubt = {(score.metric.name, score.value) for score in result.set_aside}
    last = [Score(one, one.last.value, one.last.step) for one in logged if one.eval_set and one.last]
    last = [score for score in last if (score.metric.name, score.value) not in in_doubt]
    candidates = [*sorted([*result.scores, *last], key=lambda one: not one.metric.is_of_a_test), *result.set_aside]
    for family, (computed, _) in scored.scores.items():
        for score in candidates:
            low, high = score.data.size or run.eval_sizes.get(score.metric.series.prefix or "", (0, math.inf))
            is_equal = abs(score.value / score.metric.whole - computed) <= VALUE_ROUNDING
            if _family(score.metric) == family and low <= scored.examples <= high and is_equal:
                return score
    return None


def interval_of_a_match(match: Score, scored: Scored) -> Interval | None:
    """Return the interval of the logged score that the predictions reproduce, in its own unit."""
    low, high = next(interval for family, (_, interval) in scored.scores.items() if family == _family(match.metric))
    # If every utterance has the same error rate, resampling them shows no spread and proves nothing.
    return (low * match.metric.whole, high * match.metric.whole) if low < high else None
