"""Decides what kind of predictions a run saved, scores them, and finds the logged score that they reproduce."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from reportgen.analysis.metrics.eval_sets import eval_set_of
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.predictions.labels import Labels, are_classes, score_labels
from reportgen.analysis.predictions.transcripts import TooLong, Transcripts, score_transcripts
from reportgen.analysis.result.result import Result, Score
from reportgen.analysis.result.support import Interval, wilson
from reportgen.run import VALUE_ROUNDING, Ints, Run, SavedPredictions
from reportgen.wording import count, whole

_SPEECH_MODEL = re.compile(r"ForCTC|^Whisper.*Generation|Speech2Text|SpeechEncoderDecoder|ForSpeechToText|^Moonshine")
_MEASURES_OF_TEXT = ("transcript-error", "overlap")


@dataclass(frozen=True, eq=False)
class Scored:
    file: str
    lengths: Ints
    """The number of words in each prediction."""
    reference_lengths: Ints | None
    transcripts: Transcripts | None = None
    labels: Labels | None = None
    answers: Sequence[int] = ()
    """For classes with no references, how often each was predicted, with the commonest first."""
    match: Score | None = None
    """The logged score that the predictions reproduce."""
    remark: str = ""
    """Why the predictions have no score, if they were expected to."""

    @property
    def kind(self) -> Literal["transcripts", "labels", "texts"]:
        if self.transcripts:
            return "transcripts"
        return "labels" if self.labels or self.answers else "texts"

    @property
    def examples(self) -> int:
        return len(self.lengths)

    @property
    def empty(self) -> int:
        """Return the number of empty predictions."""
        return int((self.lengths == 0).sum())

    @property
    def scores(self) -> dict[str, tuple[float, Interval]]:
        """Return each computed score as a fraction with its 95% interval, by its family. The leading one is first."""
        if errors := self.transcripts:
            return {"wer": (errors.wer, errors.interval), "cer": (errors.cer, errors.cer_interval)}
        if self.labels:
            return {"accuracy": (self.labels.accuracy, wilson(self.labels.accuracy, self.examples))}
        return {}

    @property
    def interval_of_the_match(self) -> Interval | None:
        """Return the interval of the matched score, in the logged unit."""
        if self.match is None:
            return None
        low, high = self.scores[_family(self.match.metric)][1]
        # If every utterance has the same error rate, resampling them shows no spread and proves nothing.
        return (low * self.match.metric.whole, high * self.match.metric.whole) if low < high else None


def score_predictions(run: Run, logged: Sequence[Metric], quoted: int) -> Scored | None:
    """Return the scores of the run's saved predictions, or None. `logged` has its curves and its final values."""
    saved = run.predictions
    if saved is None:
        return None
    scored = Scored(saved.file, _lengths(saved.predictions), _lengths(saved.references) if saved.references else None)
    if not saved.references or not any(saved.references):
        if are_classes(saved.predictions, run.setup.class_names):
            return replace(scored, answers=sorted(Counter(saved.predictions).values(), reverse=True))
        return scored
    if _are_transcripts(saved, run, logged):
        try:
            scored = replace(scored, transcripts=score_transcripts(saved.references, saved.predictions, quoted))
        except TooLong as error:
            return replace(scored, remark=f"The file {error}.")
    elif run.setup.class_names or not any(metric.measure in _MEASURES_OF_TEXT for metric in logged):
        labels = score_labels(saved.references, saved.predictions, run.setup.class_names, may_quote=quoted > 0)
        scored = replace(scored, labels=labels)
    return scored


def count_mismatch(run: Run) -> list[str]:
    """Return a notice if the predictions are too few or too many for the test set, and fit no other set."""
    saved, sizes = run.predictions, run.eval_sizes
    tests = [low for prefix, (low, high) in sizes.items() if eval_set_of(prefix).split == "test" and low == high]
    if saved is None or not tests or any(low <= len(saved.predictions) <= high for low, high in sizes.values()):
        return []
    return [f"{saved.file} has {count(len(saved.predictions), 'example')}, but the test set has {whole(tests[0])}."]


def _are_transcripts(saved: SavedPredictions, run: Run, logged: Sequence[Metric]) -> bool:
    if any(metric.measure == "transcript-error" for metric in logged) or saved.are_transcripts:
        return True
    is_translation = any(metric.measure == "overlap" for metric in logged)
    return not is_translation and bool(_SPEECH_MODEL.search(str(run.setup.model.get("architecture"))))


def _lengths(texts: Sequence[str]) -> Ints:
    return np.fromiter(map(len, map(str.split, texts)), np.int64)


def _family(metric: Metric) -> str:
    return "accuracy" if metric.measure == "accuracy" else metric.family or ""


def with_match(scored: Scored, run: Run, result: Result, logged: Sequence[Metric]) -> Scored:
    """Add the score that the predictions reproduce: one of the weights, or an evaluation's last. A test goes first."""
    last = [Score(one, one.last.value, one.last.step) for one in logged if one.eval_set and one.last]
    candidates = sorted([*result.scores, *last], key=lambda one: not one.metric.is_of_a_test)
    for family, (computed, _) in scored.scores.items():
        for score in candidates:
            low, high = run.eval_sizes.get(score.metric.series.prefix or "", (0, math.inf))
            is_equal = abs(score.value / score.metric.whole - computed) <= VALUE_ROUNDING
            if _family(score.metric) == family and low <= scored.examples <= high and is_equal:
                return replace(scored, match=score)
    return scored
