"""Decides from the callback's record whether an evaluation is what its name says. Nothing here is inferred."""

from reportgen.analysis.metrics.eval_sets import eval_set_of
from reportgen.analysis.result.score import Doubt
from reportgen.analysis.result.stamps import Relation, is_of_an_earlier_launch
from reportgen.run import RecordedEvaluation, Run
from reportgen.sources.data_fingerprint import compare_data
from reportgen.wording import count, whole


def doubt_about_weights(evaluation: RecordedEvaluation, relation: Relation, run: Run, source: str) -> Doubt | None:
    """Return why an evaluation outside training is not that of the result's weights, or None."""
    scores = _scores_in_words(evaluation)
    if evaluation.when == "before":
        return Doubt("before-training", f"{scores} in {source} are from before training", source)
    if relation == "same":
        return None
    if is_of_an_earlier_launch(evaluation, run):
        return Doubt("before-resume", f"{scores} of step {whole(evaluation.step)} are from before the resume", source)
    if relation == "other":
        message = f"{scores} after training were measured on different weights"
        return Doubt("other-evaluated-weights", message, source)
    return None


def doubt_about_data(evaluation: RecordedEvaluation, run: Run, source: str) -> Doubt | None:
    """Return why an evaluation is not of the set that its prefix names, or None."""
    scores = _scores_in_words(evaluation)
    if is_on_validation_data(evaluation, run):
        return Doubt("validation-set", f"{scores} were measured on the validation set", source)

    usual = usual_evaluation(evaluation.prefix, run)
    if usual and compare_data(evaluation.data, usual.data) == "different":
        size = f" ({count(evaluation.examples, 'example')})" if evaluation.examples else ""
        message = f"the evaluation after training has the prefix {evaluation.prefix}, but used a different set{size}"
        return Doubt("other-set", message, source)
    return None


def is_on_validation_data(evaluation: RecordedEvaluation, run: Run) -> bool:
    """Return whether an evaluation is named as a test, and has the fingerprint of a validation set."""
    if eval_set_of(evaluation.prefix).split != "test":
        return False
    return any(compare_data(evaluation.data, other.data) == "same" for other in _validation_sets(run))


def is_known_to_be_no_validation(evaluation: RecordedEvaluation, run: Run) -> bool:
    """Return whether the fingerprints show that an evaluation's data is that of no validation set."""
    others = _validation_sets(run)
    return bool(others) and all(compare_data(evaluation.data, other.data) == "different" for other in others)


def usual_evaluation(prefix: str, run: Run) -> RecordedEvaluation | None:
    """Return the evaluation that shows which data a prefix stands for.

    That is the last one on its curve. Without a curve, `evaluate()` usually comes before `evaluate(other_set)`, so the
    first counts. Of several test sets the last counts, because it has overwritten the files of the others.
    """
    for evaluation in reversed(run.recorded("during")):
        if evaluation.prefix == prefix:
            return evaluation
    after = [evaluation for evaluation in run.recorded("after") if evaluation.prefix == prefix]
    if eval_set_of(prefix).split == "test":
        after.reverse()
    for evaluation in after:
        if not is_on_validation_data(evaluation, run):
            return evaluation
    return None


def _validation_sets(run: Run) -> list[RecordedEvaluation]:
    """Return an evaluation of each validation set. One that was first evaluated after training may be a test set."""
    evaluations = run.recorded("during") or run.recorded("after")[::-1]
    by_prefix = {evaluation.prefix: evaluation for evaluation in evaluations}
    return [evaluation for prefix, evaluation in by_prefix.items() if eval_set_of(prefix).split == "held-out"]


def _scores_in_words(evaluation: RecordedEvaluation) -> str:
    return f"the {evaluation.prefix} scores"
