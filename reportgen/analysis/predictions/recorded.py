"""Chooses which of the callback's predictions a report analyses, and scores them.

They have to be of the saved weights. A test set comes before a validation set, and among several sets the headline's
comes first. The user's own file is preferred, unless the callback's tells more.
"""

import hashlib
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from reportgen.analysis.metrics.eval_sets import eval_set_of
from reportgen.analysis.predictions.reproduce import compare_labels, compare_transcripts, is_translation
from reportgen.analysis.predictions.scored import Recorded, Scored
from reportgen.analysis.predictions.scoring import gets_error_rates, remembered_scores, score_file
from reportgen.analysis.result.recorded_doubts import doubt_about_data, is_on_validation_data
from reportgen.analysis.result.result import Result
from reportgen.analysis.result.score import Score
from reportgen.analysis.result.weights import is_of_result_weights
from reportgen.config.schema import Predictions
from reportgen.notices import for_author
from reportgen.run import RecordedEvaluation, Run, SavedPredictions
from reportgen.sources.file_names import RECORD, is_recorded_predictions, public_predictions_name

_Split = Literal["validation", "test"]


class PredictionsChoice(NamedTuple):
    scored: Scored | None
    """The callback's predictions that the report analyses, if any."""
    notices: list[str]


@dataclass(frozen=True)
class _Candidate:
    """An evaluation whose predictions were saved."""

    evaluation: RecordedEvaluation
    file: str
    split: _Split
    set_name: str


def choose_recorded(
    run: Run,
    result: Result,
    main_test: Score | None,
    own: Scored | None,
    own_match: Score | None,
    settings: Predictions,
) -> PredictionsChoice:
    """Return the callback's predictions to analyse. `own` is the user's own file, which reproduces `own_match`."""
    if settings.file or not (run.recorded_predictions or run.remembered_predictions):
        return PredictionsChoice(None, [])
    recorded, notices = _best_recorded(run, result, main_test, settings)
    if own is None:
        return PredictionsChoice(recorded, notices)
    if recorded is None or not _tells_more(recorded, own, own_match):
        return PredictionsChoice(None, [])
    notices.append(for_author(f"{recorded.file} was used instead of {own.file}. To change that, set predictions.file."))
    return PredictionsChoice(recorded, notices)


def _best_recorded(run: Run, result: Result, main_test: Score | None, settings: Predictions) -> PredictionsChoice:
    """Return the best of the callback's predictions, and a notice for each better one that could not be used."""
    files = {saved.file: saved for saved in run.recorded_predictions}
    remembered = None if files else remembered_scores(run)

    notices = []
    for candidate in _candidates(run, result, main_test):
        evaluation = candidate.evaluation
        saved = files.get(candidate.file)
        is_remembered = remembered and remembered.recorded and remembered.recorded.evaluation == _hash_of(evaluation)
        if not saved and not remembered:
            continue
        if not is_of_result_weights(evaluation, run, result.weights):
            notices.append(f"{candidate.file} was not used: it may not come from the saved model.")
        elif is_remembered:
            return PredictionsChoice(remembered, notices)
        elif saved and (scored := _score(saved, candidate, run, settings)):
            return PredictionsChoice(scored, notices)
    return PredictionsChoice(None, notices)


def _tells_more(recorded: Scored, own: Scored, own_match: Score | None) -> bool:
    """Return whether the callback's predictions take the place of the user's own file, given what that reproduces."""
    if recorded.recorded is None or not recorded.is_trusted:
        return not own.scores
    if own.groups and not recorded.groups:  # The user has asked for columns that only their own file has.
        return False
    if own_match is None:
        return recorded.recorded.split == "test" or not own.scores
    if own_match.data.split == recorded.recorded.split:
        return bool(recorded.groups) and not own.groups
    return recorded.recorded.split == "test"


def _candidates(run: Run, result: Result, main_test: Score | None) -> list[_Candidate]:
    """Return the evaluations that name a file, with the most useful first. Those of the training set are left out."""
    evaluations = run.setup.provenance.evaluations if run.setup.provenance else ()
    latest_by_file = {public_predictions_name(evaluation.predictions or ""): evaluation for evaluation in evaluations}
    candidates = []
    for file, evaluation in latest_by_file.items():
        if not is_recorded_predictions(file):
            continue
        eval_set = eval_set_of(evaluation.prefix)
        if is_on_validation_data(evaluation, run):
            candidates.append(_Candidate(evaluation, file, "validation", ""))
        elif eval_set.split != "training" and doubt_about_data(evaluation, run, RECORD) is None:
            split: _Split = "test" if eval_set.split == "test" else "validation"
            candidates.append(_Candidate(evaluation, file, split, eval_set.qualifier))

    headline_keys = {score.metric.name for score in (result.main, main_test) if score}

    def precedence(candidate: _Candidate) -> tuple[bool, bool, str]:
        is_of_headline = not headline_keys.isdisjoint(candidate.evaluation.metrics)
        return candidate.split != "test", not is_of_headline, candidate.evaluation.prefix

    return sorted(candidates, key=precedence)


def _hash_of(evaluation: RecordedEvaluation) -> str:
    return hashlib.sha256(ascii(evaluation).encode()).hexdigest()[:16]


def _score(saved: SavedPredictions, candidate: _Candidate, run: Run, settings: Predictions) -> Scored | None:
    """Return the scores with their check against the log, or None for a task that we cannot score."""
    evaluation = candidate.evaluation
    if saved.are_transcripts and is_translation(evaluation):
        return None

    if gets_error_rates(saved, run):
        texts, comparison = compare_transcripts(saved, evaluation)
        scored = _score_alone(texts, run, settings)
    else:
        texts = saved
        scored = _score_alone(texts, run, settings)
        if not scored.labels:
            return None
        comparison = compare_labels(scored.labels, evaluation)

    recorded = Recorded(
        evaluation=_hash_of(evaluation),
        split=candidate.split,
        set_name=candidate.set_name,
        check=comparison.check,
        logged=comparison.logged and (comparison.logged.key, comparison.logged.value),
        is_computed_too=comparison.is_computed_too,
        normalisation=comparison.normalisation,
        empty_references=len(saved.predictions) - len(texts.predictions),
        repeats=sum(texts.times_scored) - len(texts.times_scored),
    )
    scored = replace(scored, recorded=recorded)
    if not scored.is_trusted:  # Nothing may be compared example by example.
        return replace(scored, per_example=None)
    return scored


def _score_alone(saved: SavedPredictions, run: Run, settings: Predictions) -> Scored:
    """Score a file by its own columns. The callback has seen the model, so the log need not show the task."""
    return score_file(saved, run, (), settings)
