"""Finds the checkpoint that the Trainer selected as best, and the series by which it did so.

The state records the best value, but not the name of its series:

    {"best_metric": 0.0156, "best_model_checkpoint": "out/checkpoint-90", "best_global_step": 90}

So the series is found by searching the evaluations for that value. `best_global_step` exists from transformers 4.50.
Without a state, the training arguments or an evaluation after training may still imply a selection.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from reportgen.analysis.metrics.metric import Direction, Metric, MetricSet
from reportgen.analysis.result.after_training import FinalValue
from reportgen.run import UNFINISHED, RecordedBest, Run, Series
from reportgen.sources.file_names import CARD, STATE

# The recorded value is searched for exactly first, and then as if either side had been rounded to 4 decimals.
_RECORDED_VALUE_TOLERANCES = (0, 1e-7, 5.1e-5)
_PRINTED_PRECISION = 5.1e-4  # As a share. transformers 5 prints its rows with 4 significant digits.
# How near two evaluations of the same weights are, as a share and as an amount. These are tried in turn.
_REPEAT_TOLERANCES = (
    (1e-5, 0),  # They differ by the order of their float32 sums.
    (0, 5.1e-5),  # One was rounded to 4 decimals.
    (_PRINTED_PRECISION, 0),
)


@dataclass(frozen=True)
class Selection:
    """The evaluation that the Trainer selected as best, and its checkpoint."""

    metric: Metric | None
    step: int | None
    """The step of the evaluation."""
    value: float | None
    checkpoint_step: int | None
    """The checkpoint's step as the state records it."""
    saved_step: int | None
    """The checkpoint's step, or None if the arguments show that nothing was saved there."""


class _ValueMatch(NamedTuple):
    """An evaluation that has the recorded best value."""

    metric: Metric
    step: int


def find_selection(run: Run, metrics: MetricSet, afterwards: Sequence[FinalValue] = ()) -> Selection | None:
    """Return what the Trainer selected as best, or None. `afterwards` has the trusted scores from after training."""
    if run.header.best is not None:
        return _selection_from_state(run, metrics, run.header.best)
    if STATE in run.sources:  # A state would have recorded a selection.
        return None

    selection = _selection_from_arguments(run, metrics)
    # The arguments say what should have been loaded, and an evaluation after training shows what was.
    repeated_steps = steps_repeated(metrics, afterwards)
    if selection and (not repeated_steps or selection.step in repeated_steps):
        return selection
    return _selection_from_evaluation(run, metrics, afterwards)


def promote_selecting_metric(run: Run, metrics: MetricSet) -> MetricSet:
    """Make a score of the series that selected the checkpoint, even if its name is unknown to us."""
    selection = find_selection(run, metrics)
    if selection is None:
        return metrics
    metric = selection.metric
    if metric is None or not metric.finite or metric.is_loss:
        return metrics

    direction = metric.direction or _direction_of_selection(run, metric, selection.value)
    role = "metric" if metric.role in ("other", "bookkeeping") else metric.role
    return metrics.updated(replace(metric, role=role, direction=direction, per_class=False))


def steps_repeated(metrics: MetricSet, afterwards: Sequence[FinalValue]) -> set[int]:
    """Return the steps whose scores an evaluation after training repeats. That shows which weights were loaded."""
    on_curves = [score for score in afterwards if score.metric.name in metrics and _follows_training(score, metrics)]
    if not on_curves:
        return set()

    for relative, absolute in _REPEAT_TOLERANCES:
        steps_by_score = []
        for score in on_curves:
            curve = metrics[score.metric.name].finite
            is_repeated = np.isclose(curve.values, score.value, rtol=relative, atol=absolute)
            steps_by_score.append(set(curve.steps[is_repeated].tolist()))
        common_steps = set.intersection(*steps_by_score)
        if common_steps:
            return common_steps
    return set()


def _follows_training(score: FinalValue, metrics: MetricSet) -> bool:
    """Return whether a final value is known to be from after training.

    A card states the last evaluation that was logged. If that is the last row of its table, there may be no later one.
    """
    if score.source != CARD:
        return True
    stated = score.final.values
    return any(metrics[name].series.values[-1] != value for name, value in stated.items() if name in metrics)


def competing_evaluations(run: Run, metric: Metric, selected: int) -> Series:
    """Return the evaluations that certainly competed for best. One at step 0 never does."""
    steps = metric.finite.steps
    interval = _competing_interval(run, metric, selected)
    return metric.finite.where((steps > 0) & (steps % interval == 0))


def _selection_from_state(run: Run, metrics: MetricSet, best: RecordedBest) -> Selection | None:
    """Return the recorded selection, together with the series that has its value."""
    evaluated = [metric for metric in metrics.values() if metric.eval_set]
    wanted_name = run.setup.selection_metric
    named = [metric for metric in evaluated if wanted_name in (metric.name, metric.usual_name)]

    # Start from what the arguments and the state say. A match of the value is more exact.
    metric = named[0] if named else None
    step = best.checkpoint_step if best.step is None else best.step
    match = _likeliest_match(best, named or evaluated, expected_step=step)
    if run.unit != "step":  # The number of the checkpoint is a step, so only the value can place it.
        if match is None:
            return None
        return Selection(match.metric, match.step, best.value, checkpoint_step=match.step, saved_step=match.step)
    if match:
        metric = match.metric
        if best.step is None:
            step = match.step
    return Selection(metric, step, best.value, best.checkpoint_step, _saved_step(run, best))


def _likeliest_match(best: RecordedBest, metrics: list[Metric], expected_step: int | None) -> _ValueMatch | None:
    """Return the evaluation that the recorded value is most likely from, or None if none has that value."""
    value = best.value
    if value is None:
        return None
    tolerances = list(_RECORDED_VALUE_TOLERANCES)
    if best.was_loaded:  # Such a log is printed, and its rows have fewer digits than this value.
        tolerances.append(_PRINTED_PRECISION * abs(value))
    for tolerance in tolerances:
        matches = []
        for metric in metrics:
            has_value = np.abs(metric.finite.values - value) <= tolerance
            for step in metric.finite.steps[has_value].tolist():
                matches.append(_ValueMatch(metric, step))
        if matches:
            return min(matches, key=lambda match: _match_order(match, expected_step))
    return None


def _match_order(match: _ValueMatch, expected_step: int | None) -> tuple[object, ...]:
    """Return a sort key that puts the likeliest match first. The first difference decides, and False comes first."""
    metric, step = match
    is_best_of_series = metric.best is not None and metric.best.value == metric.series.at(step)
    return (
        step != expected_step,
        step == 0,  # An evaluation before training never competes.
        not metric.deserves_a_curve,
        not is_best_of_series,
        len(metric.usual_name),
        step,
    )


def _saved_step(run: Run, best: RecordedBest) -> int | None:
    """Return the step of the recorded checkpoint, or None if the arguments show that nothing was saved there.

    From transformers 4.47 to 4.49, the Trainer names a best checkpoint even if it did not save one at that step.
    """
    step = best.checkpoint_step
    strategy = run.setup.hyperparameters.get("save_strategy")
    if step is None or strategy == "no":
        return None
    is_before_4_50 = best.step is None
    if is_before_4_50 and strategy == "steps":
        is_on_interval = step % (run.header.save_steps or 1) == 0
        if not is_on_interval and step != run.global_step:
            return None
    return step


def _selection_from_arguments(run: Run, metrics: MetricSet) -> Selection | None:
    """Return the choice that load_best_model_at_end must have made, for a run with no state to record it."""
    setup = run.setup
    if not setup.loads_best or not run.has_ended:
        return None
    metric = _selecting_metric(metrics, setup.selection_metric or "eval_loss")
    if metric is None:
        return None

    save_interval = 1
    if setup.hyperparameters.get("save_strategy") == "steps":
        save_interval = run.header.save_steps or 1
    if save_interval > 1 and run.unit != "step":
        return None
    evaluated = metric.finite.where(metric.finite.steps > 0)
    saved = evaluated.where((evaluated.steps % save_interval == 0) | (evaluated.steps == run.global_step))

    pick_best = Series.highest if setup.selected_highest else Series.lowest
    best = pick_best(saved)
    if best is None:
        return None
    # From transformers 4.47, a checkpoint also has to beat the evaluations before it that were not saved.
    if pick_best(evaluated.where(evaluated.steps <= best.step)) != best:
        return None
    return Selection(metric, best.step, best.value, checkpoint_step=best.step, saved_step=best.step)


def _selecting_metric(metrics: MetricSet, name: str) -> Metric | None:
    """Return the evaluation of this name. The titles of the Trainer's tables have lost the case of their keys."""
    metric = metrics.get(name) or metrics.get(name.lower())
    return metric if metric and metric.eval_set else None


def _selection_from_evaluation(run: Run, metrics: MetricSet, afterwards: Sequence[FinalValue]) -> Selection | None:
    """Return the checkpoint that must have been loaded, if a later evaluation repeats one row and not the last."""
    if run.status in UNFINISHED:
        return None
    curves = [metrics[score.metric.name] for score in afterwards if score.metric.name in metrics]
    steps = steps_repeated(metrics, afterwards)
    if len(steps) != 1 or not any(curve.is_loss for curve in curves):
        return None
    (step,) = steps
    last_step = curves[0].series.steps[-1]
    if step in (0, last_step):
        return None

    # The selecting metric is one that is at its best there. A loss is preferred.
    best_there = [curve for curve in curves if curve.best and curve.best.step == step]
    if not best_there:
        return Selection(None, step, None, checkpoint_step=step, saved_step=step)
    metric = min(best_there, key=lambda curve: not curve.is_loss)
    return Selection(metric, step, metric.finite.at(step), checkpoint_step=step, saved_step=step)


def _direction_of_selection(run: Run, metric: Metric, selected_value: float | None) -> Direction:
    """Return whether the Trainer kept the highest or the lowest value. If nothing shows it, assume the highest."""
    if run.setup.selected_highest is not None:
        is_highest = run.setup.selected_highest
    elif selected_value is not None:
        is_highest = bool(selected_value >= np.median(metric.finite.values))
    else:
        is_highest = True
    return "max" if is_highest else "min"


def _competing_interval(run: Run, metric: Metric, selected: int) -> int:
    """Return the interval of the steps that competed. Before transformers 4.47, only evaluations on a save step did."""
    if run.header.best and run.header.best.step is not None:  # A field of 4.50.
        return 1

    save_steps = run.header.save_steps
    if save_steps and run.unit == "step":
        if selected % save_steps == 0:
            return save_steps
        # The selected step is off the interval. So saves went by epoch, or every evaluation competed.
        return 1

    # Saves happened at some divisor of the selected step, so its multiples were saved for sure.
    # If the log has no such multiple, only an error rate is compared with all its evaluations, because only an
    # error rate is misjudged by default.
    has_no_multiple = 2 * selected > metric.finite.steps[-1]
    is_error_rate = metric.direction == "min" and not metric.is_loss
    if has_no_multiple and is_error_rate:
        return 1
    return max(selected, 1)
