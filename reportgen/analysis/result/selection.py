"""Finds the checkpoint that the Trainer selected as best, and by which series. The state records only the value."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from reportgen.analysis.metrics.metric import Metric, MetricSet
from reportgen.analysis.result.after_training import FinalValue
from reportgen.run import UNFINISHED, RecordedBest, Run, Series
from reportgen.sources.file_names import STATE

# Exactly first; then as if either side had been rounded to 4 decimals.
_TOLERANCES = (0, 1e-7, 5.1e-5)
# As a share and as an amount. Two evaluations of the same weights differ by the order of their float32 sums. One
# may also have been rounded to 4 decimals, or to 4 digits.
_REPEATED_WITHIN = ((1e-5, 0), (0, 5.1e-5), (5.1e-4, 0))


@dataclass(frozen=True)
class Selection:
    metric: Metric | None
    step: int | None
    value: float | None
    checkpoint_step: int | None
    """The checkpoint's step as the state records it."""
    saved_step: int | None
    """The checkpoint's step, or None if the arguments show that nothing was saved there."""


def find_selection(run: Run, metrics: MetricSet, afterwards: Sequence[FinalValue] = ()) -> Selection | None:
    """Return what the Trainer selected as best, or None if it selected nothing."""
    best = run.header.best
    if best is None:
        return _implied_by_the_arguments(run, metrics) or _implied_by_an_evaluation(run, metrics, afterwards)
    evaluated = [metric for metric in metrics.values() if metric.eval_set]
    named = [metric for metric in evaluated if run.setup.selection_metric in (metric.name, metric.usual_name)]
    expected = best.checkpoint_step if best.step is None else best.step
    metric, step = next(iter(named), None), expected
    if match := _likeliest_match(best, named or evaluated, expected):
        metric = match[0]
        if best.step is None:
            step = match[1]
    return Selection(metric, step, best.value, best.checkpoint_step, _saved_step(run, best.checkpoint_step))


def with_selecting_metric(run: Run, metrics: MetricSet) -> MetricSet:
    """Make a score of the series that selected the checkpoint, even if its name is unknown to us.

    The Trainer kept its highest or its lowest value, which shows the direction.
    """
    selection = find_selection(run, metrics)
    if selection is None or (metric := selection.metric) is None or not metric.finite or metric.is_loss:
        return metrics
    direction = metric.direction
    if direction is None:
        is_highest = run.setup.selected_highest
        if is_highest is None and selection.value is not None:
            is_highest = bool(selection.value >= np.median(metric.finite.values))
        direction = "min" if is_highest is False else "max"
    role = "metric" if metric.role in ("other", "bookkeeping") else metric.role
    return metrics.updated(replace(metric, role=role, direction=direction, per_class=False))


def _implied_by_the_arguments(run: Run, metrics: MetricSet) -> Selection | None:
    """Return the choice that load_best_model_at_end must have made, for a run with no state to record it."""
    setup = run.setup
    metric = metrics.get(setup.selection_metric or "eval_loss")
    has_final_state = STATE in run.sources
    if has_final_state or not (setup.loads_best and run.has_ended and metric and metric.eval_set):
        return None
    steps = metric.finite.steps
    interval = run.header.save_steps if setup.hyperparameters.get("save_strategy") == "steps" else None
    saved = metric.finite.where((steps > 0) & ((steps % (interval or 1) == 0) | (steps == run.global_step)))
    best = saved.highest() if setup.selected_highest else saved.lowest()
    return best and Selection(metric, best.step, best.value, best.step, best.step)


def steps_repeated(metrics: MetricSet, afterwards: Sequence[FinalValue]) -> set[int]:
    """Return the steps whose scores an evaluation after training repeats. That shows which weights were loaded."""
    pairs = [(metrics[one.metric.name].finite, one.value) for one in afterwards if one.metric.name in metrics]
    for relative, absolute in _REPEATED_WITHIN:
        matches = [curve.steps[np.isclose(curve.values, value, relative, absolute)] for curve, value in pairs]
        if matches and (steps := set.intersection(*(set(own.tolist()) for own in matches))):
            return steps
    return set()


def _implied_by_an_evaluation(run: Run, metrics: MetricSet, afterwards: Sequence[FinalValue]) -> Selection | None:
    """Return the checkpoint that must have been loaded, if a later evaluation repeats one row and not the last."""
    curves = [metrics[one.metric.name] for one in afterwards if one.metric.name in metrics]
    steps = steps_repeated(metrics, afterwards)
    if STATE in run.sources or run.status in UNFINISHED or len(steps) != 1 or not any(one.is_loss for one in curves):
        return None
    (step,) = steps
    if step in (0, curves[0].series.steps[-1]):
        return None
    choosers = sorted((one for one in curves if one.best and one.best.step == step), key=lambda one: not one.is_loss)
    metric = next(iter(choosers), None)
    return Selection(metric, step, metric.finite.at(step) if metric else None, step, step)


def _likeliest_match(best: RecordedBest, metrics: list[Metric], expected: int | None) -> tuple[Metric, int] | None:
    if best.value is None:
        return None
    for tolerance in _TOLERANCES:
        matches = [
            (metric, int(step))
            for metric in metrics
            for step in metric.finite.steps[np.abs(metric.finite.values - best.value) <= tolerance]
        ]
        if matches:
            return min(matches, key=lambda match: _unlikeliness(match[0], match[1], expected))
    return None


def _unlikeliness(metric: Metric, step: int, expected: int | None) -> tuple[object, ...]:
    """Return a sort key for the series that have the recorded value. The likeliest one sorts first."""
    is_own_best = metric.best is not None and metric.best.value == metric.series.at(step)
    return (
        step != expected,
        step == 0,  # An evaluation before training never competes.
        not metric.deserves_a_curve,
        not is_own_best,
        len(metric.usual_name),
        step,
    )


def _saved_step(run: Run, recorded: int | None) -> int | None:
    """Return the recorded step, if a checkpoint was saved there. From 4.47 to 4.49 the Trainer names one regardless."""
    strategy = run.setup.hyperparameters.get("save_strategy")
    if recorded is None or strategy == "no":
        return None
    off_the_interval = strategy == "steps" and recorded % (run.header.save_steps or 1) != 0
    if off_the_interval and recorded != run.global_step and run.header.best and run.header.best.step is None:
        return None
    return recorded


def rivals(run: Run, metric: Metric, selected: int) -> Series:
    """Return the evaluations that certainly competed for best. One at step 0 never does."""
    steps = metric.finite.steps
    return metric.finite.where((steps > 0) & (steps % _competing_interval(run, metric, selected) == 0))


def _competing_interval(run: Run, metric: Metric, selected: int) -> int:
    """Return the interval of the steps that competed. Before 4.47, only evaluations on a save step did."""
    if run.header.best and run.header.best.step is not None:  # A field of 4.50.
        return 1
    if run.header.save_steps:
        # Off the interval, saves went by epoch, or every evaluation competed.
        if selected % run.header.save_steps:
            return 1
        return run.header.save_steps
    # Saves happened at some divisor of the selected step, so its multiples were saved for sure.
    # If it has none, only an error rate is suspected, because only that is misjudged by default.
    has_no_multiple = 2 * selected > metric.finite.steps[-1]
    if has_no_multiple and metric.direction == "min" and not metric.is_loss:
        return 1
    return max(selected, 1)
