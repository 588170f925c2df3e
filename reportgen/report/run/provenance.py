"""Puts together the `provenance` of report.json."""

from typing import Any

from reportgen.analysis.facts import Facts
from reportgen.run import RecordedEvaluation

# A training may have thousands of evaluations. This many are listed from each end, and the record has all of them.
_LISTED_FROM_EACH_END = 25


def provenance_data(facts: Facts) -> dict[str, Any] | None:
    """Return what the callback recorded, or None for a run without it."""
    provenance = facts.run.setup.provenance
    if provenance is None:
        return None

    evaluations = provenance.evaluations
    result_steps = {score.step for score in facts.result.scores}
    listed = []
    for place, evaluation in enumerate(evaluations):
        is_near_an_end = place < _LISTED_FROM_EACH_END or place >= len(evaluations) - _LISTED_FROM_EACH_END
        if is_near_an_end or evaluation.step in result_steps:
            listed.append(_evaluation_data(evaluation))
    return vars(provenance) | {"evaluations": listed}


def _evaluation_data(evaluation: RecordedEvaluation) -> dict[str, Any]:
    return {
        "prefix": evaluation.prefix,
        "step": evaluation.step,
        "examples": evaluation.examples,
        "data": evaluation.data,
        "weights": evaluation.weights,
    }
