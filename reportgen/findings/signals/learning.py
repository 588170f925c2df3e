"""Measures what a run has gained, in each series that can show it."""

from dataclasses import dataclass, replace

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.findings.signals.change import CLEAR, Change, overall_change, trend
from reportgen.findings.signals.noise import sampling_error
from reportgen.wording import count, rough

MIN_EVALUATIONS = 3  # Two show a direction, but neither noise nor a turn.

# In multiples of the `gain` setting: the gain that matters, and the one that a flat series has to rule out.
_MATTERS = 3
_RULED_OUT = 10
_RULED_OUT_FOR_A_REWARD = 25  # It is noisier, and a real gain in it is larger.
_MIN_ROWS = 10
_MIN_STEPS_OF_A_POLICY = 100
_BARELY_BEGUN = 0.02  # Of the planned steps.


@dataclass(frozen=True)
class Progress:
    """How one series changed from the start of a run."""

    metric: Metric
    change: Change
    scale: float
    """The size that the gain is a share of."""
    is_long_enough: bool

    def has_gained(self, least_gain: float) -> bool:
        """Return whether the series improved beyond its noise, by at least this share."""
        return self.change.is_clear_gain and self.change.gain > least_gain * self.scale

    def matters(self, least_gain: float) -> bool:
        """Return whether the series improved by enough to show that the run learned."""
        return self.has_gained(_MATTERS * least_gain)

    def has_worsened(self, least_gain: float) -> bool:
        """Return whether the series ends clearly worse than it began."""
        noise = 0 if self.metric.eval_set else CLEAR * self.change.std_error
        return -self.change.gain > max(_RULED_OUT * least_gain * self.scale, noise)

    def is_flat(self, least_gain: float) -> bool:
        """Return whether the series shows no gain, and is long and calm enough that a real one would have shown."""
        ruled_out = _RULED_OUT_FOR_A_REWARD if self.metric.role == "reward" else _RULED_OUT
        at_most = max(self.change.gain, 0) + 2 * self.change.std_error
        if self.change.gain < -CLEAR * self.change.std_error:
            at_most = 0
        return (
            self.is_long_enough and not self.has_gained(least_gain) and at_most <= ruled_out * least_gain * self.scale
        )

    def __str__(self) -> str:
        change, metric = self.change, self.metric
        before = _value(metric, change.before, change.rows_before, "first")
        after = _value(metric, change.after, change.rows_after, "last")
        verb = "went"
        if abs(change.gain) > 2 * change.std_error:
            verb = "fell" if change.after < change.before else "rose"
        return f"{metric.label} {verb} from {before} to {after}"


def progress_of(facts: Facts, until: int | None = None) -> list[Progress]:
    """Return the progress of each series that can show learning, up to a step, with the best evidence first."""
    tasks = [metric for metric in facts.main if metric.direction and not metric.is_loss]
    found = []
    for metric in dict.fromkeys([*tasks, *facts.eval_losses, facts.metrics.progress]):
        if metric is None:
            continue
        series = metric.finite if until is None else metric.finite.where(metric.finite.steps <= until)
        if len(series) < 2:
            continue
        change = overall_change(series, metric.sign)
        scale, is_long = abs(change.before), len(series) >= (MIN_EVALUATIONS if metric.eval_set else _MIN_ROWS)
        if metric.role == "reward":  # Its first row says little, and its mean may be near 0.
            change = trend(series, metric.sign)
            scale = max(abs(change.before), float(np.std(series.values)))
            is_long = is_long and series.steps[-1] >= _MIN_STEPS_OF_A_POLICY
        change = replace(change, std_error=max(change.std_error, sampling_error(metric, change.after, facts.run)))
        found.append(Progress(metric, change, scale, bool(is_long)))
    return found


def has_barely_begun(facts: Facts) -> bool:
    """Return whether a run is still going, and too near its start to be blamed for not having learned."""
    run = facts.run
    if run.has_ended or run.status == "unknown":
        return False
    warming_up = facts.schedule is not None and facts.schedule.shape is None
    return warming_up or (run.global_step or 0) < _BARELY_BEGUN * (run.max_steps or 0)


def _value(metric: Metric, value: float, rows: int, which: str) -> str:
    if rows == 1:
        return metric.show(value)
    shown = metric.show(value) if metric.in_percent else rough(value)
    return f"{shown} (the mean of the {which} {count(rows, 'evaluation' if metric.eval_set else 'row')})"
