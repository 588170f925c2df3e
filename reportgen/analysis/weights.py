"""Which weights a run publishes, and their scores."""

import math
from dataclasses import dataclass
from typing import Literal

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics import Metric
from reportgen.run import ALL_RESULTS

Choice = Literal["best", "last"]


@dataclass(frozen=True)
class Weights:
    choice: Choice
    assumed: bool
    """No file says whether the best checkpoint was loaded at the end."""
    step: int | None
    evaluated_at: int | None
    """The step of the scores; None for an evaluation after training."""
    scores: list[tuple[Metric, float]]


def published_weights(facts: Facts, told: Choice | None) -> Weights:
    run = facts.run
    checkpoint = facts.selection.checkpoint_step if facts.selection else None
    loaded = told == "best" if told else run.status != "incomplete" and _was_loaded(facts)
    # A best checkpoint is nearly always recorded because load_best_model_at_end asked for it.
    is_best = checkpoint is not None and loaded is not False
    step = checkpoint if is_best else run.global_step
    judged = [metric for metric in facts.results if metric.direction]
    evaluated_at = step
    afterwards = _after_training(facts)
    if not any(metric.series.at(step or 0) is not None for metric in judged):
        evaluated_at = (
            None if afterwards or is_best else max((int(one.series.steps[-1]) for one in judged), default=None)
        )
    found = afterwards if evaluated_at is None else [(metric, metric.series.at(evaluated_at)) for metric in judged]
    scores = [(metric, value) for metric, value in found if value is not None and math.isfinite(value)]
    assumed = is_best and loaded is None and checkpoint != run.global_step
    return Weights("best" if is_best else "last", assumed, step, evaluated_at, scores)


def _after_training(facts: Facts) -> list[tuple[Metric, float]]:
    """Without what only all_results.json has, which may be an earlier launch's score for other weights."""
    current = {metric for metric, source in facts.closing_values if source != ALL_RESULTS}
    evaluated = (one for one in facts.after_training if one in current and one.name.startswith("eval"))
    return [(one, float(one.series.values[0])) for one in evaluated]


def _was_loaded(facts: Facts) -> bool | None:
    selection = facts.selection
    if facts.run.setup.loads_best is not None or not selection or not selection.metric:
        return facts.run.setup.loads_best
    for metric, value in _after_training(facts):
        if metric.name == selection.metric.name:
            if math.isclose(value, selection.value or math.nan, rel_tol=1e-5):
                return True
            if math.isclose(value, selection.metric.series.values[-1], rel_tol=1e-5):
                return False
    return None
