"""Measures the course of a series once. Every answer, finding and caption that speaks of it words this object."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.result.result import training_score
from reportgen.analysis.result.score import Score
from reportgen.findings.signals.curves import (
    CLEAR,
    Change,
    noise_against,
    onset_of,
    overall_change,
    sampling_error,
    setback,
    trend,
)
from reportgen.run import Run, Series
from reportgen.wording import about, count, rough

MIN_EVALUATIONS = 3  # Two show a direction, but neither noise nor a turn.

# In multiples of the `gain` setting: the gain that matters, and the one that a flat series has to rule out.
_MATTERS = 3
_RULED_OUT = 10
_RULED_OUT_FOR_A_REWARD = 25  # It is noisier, and a real gain in it is larger.
_MIN_ROWS = 10
_MIN_STEPS_OF_A_POLICY = 100
_BARELY_BEGUN = 0.02  # Of the planned steps.
_STEEP_OPENING = 0.1
_VISIBLE_TURN = 0.05  # Of the level that the series turned from.
_OUTSIZED = 10  # A peak of this many times the usual size is all that a figure shows.


@dataclass(frozen=True, eq=False)
class Course:
    """How one series went, from its start up to a step or to its end. It has at least one finite value."""

    metric: Metric
    series: Series
    run: Run

    @cached_property
    def end(self) -> Score:
        return training_score(self.metric, int(self.series.steps[-1]))

    @cached_property
    def change(self) -> Change:
        """Return the change from start to end. One first row of training may be an outlier, and is left out."""
        series, metric = self.series, self.metric
        if metric.role == "reward" or not metric.direction:
            return trend(series, metric.sign)
        if not metric.eval_set and len(series) >= MIN_EVALUATIONS:
            series = series.where(np.arange(1, len(series)))
        change = overall_change(series, metric.sign)
        if metric.eval_set and self.turn:  # The way back from its best is a decline, and no noise.
            way_up = metric.sign * series.values[series.steps <= self.turn.step_before]
            change = replace(change, std_error=noise_against(way_up, -1) * math.sqrt(2))
        return replace(change, std_error=max(change.std_error, sampling_error(metric, change.after, self.run)))

    @cached_property
    def turn(self) -> Change | None:
        """Return the change from its best stretch to its end, if it has visibly got worse again."""
        turn = setback(self.series, self.metric.sign, CLEAR) if self.metric.direction and len(self.series) > 2 else None
        return turn if turn and -turn.share > _VISIBLE_TURN else None

    @property
    def scale(self) -> float:
        """Return the size that a gain is a share of. The mean of a reward may be near 0."""
        return max(abs(self.change.before), float(np.std(self.series.values)) if self.metric.role == "reward" else 0)

    @property
    def is_long_enough(self) -> bool:
        if self.metric.role == "reward" and self.series.steps[-1] < _MIN_STEPS_OF_A_POLICY:
            return False
        return len(self.series) >= (MIN_EVALUATIONS if self.metric.eval_set else _MIN_ROWS)

    @property
    def opens_with_a_gain(self) -> bool:
        """Return whether a training loss fell steeply from its first row. That is no proof of learning, nor of none."""
        first = float(self.series.values[0])
        return self.metric.role == "training-loss" and first - self.end.value > _STEEP_OPENING * abs(first)

    def has_gained(self, least_gain: float) -> bool:
        """Return whether the series improved beyond its noise, by at least this share."""
        return self.change.is_clear_gain and self.change.gain > least_gain * self.scale

    def matters(self, least_gain: float) -> bool:
        """Return whether the series improved by enough to show that the run learned."""
        goes_on_gaining = self.change.gain > max(least_gain * self.scale, 2 * self.change.std_error)
        return self.has_gained(_MATTERS * least_gain) or (self.opens_with_a_gain and goes_on_gaining)

    def has_worsened(self, least_share: float) -> bool:
        """Return whether the series ends worse than it began, beyond its noise and by at least this share."""
        change = self.change if self.metric.role == "reward" else overall_change(self.series, -self.metric.sign)
        loss = self.metric.sign * (change.after - change.before)
        noise = CLEAR * change.std_error
        if self.metric.eval_set:
            noise = sampling_error(self.metric, change.after, self.run)
        return loss > max(least_share * self.scale, noise) and not self.change.is_clear_gain

    def is_flat(self, least_gain: float) -> bool:
        """Return whether the series shows no gain, and is long and calm enough that a real one would have shown."""
        most = (_RULED_OUT_FOR_A_REWARD if self.metric.role == "reward" else _RULED_OUT) * least_gain * self.scale
        # All of the learning may lie within the first rows.
        change = self.change if self.metric.role == "reward" else overall_change(self.series, self.metric.sign)
        at_most = 0 if change.gain < -CLEAR * change.std_error else max(change.gain, 0) + 2 * change.std_error
        at_most = max(at_most, 2 * sampling_error(self.metric, change.after, self.run))
        return self.is_long_enough and not self.has_gained(least_gain) and at_most <= most

    def __str__(self) -> str:
        metric, series, show = self.metric, self.series, self.metric.show
        first, ending = float(series.values[0]), str(self.end)
        if self.end.rows > 1:
            ending = f"a mean of {ending} over its last {count(self.end.rows, 'row')}"
        if len(series) < len(metric.finite):
            ending += f" by {self.run.at(self.end.step)}"
        if len(series) == 1:
            return f"{metric.label} has one value, {show(first)} at {self.run.at(self.end.step)}"
        if show(series.values.min()) == show(series.values.max()):
            return f"{metric.label} stayed at {ending if self.end.rows == 1 else self.end}"
        words = self._of_evaluations(first, ending) if metric.eval_set else self._of_training(first, ending)
        return f"{metric.label} {words}"

    def _of_evaluations(self, first: float, ending: str) -> str:
        """An evaluation is exact for the weights that it measured, so its own values are quoted."""
        show = self.metric.show
        best = self.series.point((self.metric.sign * self.series.values).argmin())
        if show(first) == show(best.value) == str(self.end):
            return f"began and ended at {ending}"
        if not self.metric.direction or show(best.value) in (show(first), str(self.end)):
            return f"{self._verb(first, self.end.value)} from {show(first)} to {ending}"
        reached = (
            f"{self._verb(first, best.value)} from {show(first)} to {show(best.value)} at {self.run.at(best.step)}"
        )
        return f"{reached}, and ended at {ending}"

    def _of_training(self, first: float, ending: str) -> str:
        metric, values, end = self.metric, self.series.values, self.end.value
        peak, usual = self.series.point(np.abs(values).argmax()), float(np.median(values))
        is_outsized = abs(peak.value) > _OUTSIZED * max(abs(usual), abs(first), abs(end)) > 0
        outlier = f"a peak of {metric.show(peak.value)} at {self.run.at(peak.step)}"
        if metric.role == "gradient-norm" or (not metric.direction and (is_outsized or metric.is_loss)):
            return f"had a median of {rough(usual)} and {outlier}"
        if is_outsized:
            ending += f", with {outlier}"
        if (turn := self.turn) and metric.sign * (end - turn.before) > 0:
            worse = f"{self._verb(turn.before, end)} to {ending}"
            if metric.sign * (first - turn.before) <= _VISIBLE_TURN * abs(first):
                return f"{self._verb(first, end)} from {metric.show(first)} to {ending}"
            better = (
                f"{self._verb(first, turn.before)} from {metric.show(first)} to {about(turn.before * metric.factor)}"
            )
            return f"{better}, and after {self.run.at(onset_of(self.series, metric.sign, turn))} {worse}"
        if len(values) < _MIN_ROWS:
            return f"{self._verb(first, end)} from {metric.show(first)} to {ending}"
        changes = [self.change]
        if metric.direction and metric.role != "reward":
            changes += [overall_change(self.series, sign) for sign in (1, -1)]
        clear = next((one for one in changes if abs(one.gain) > CLEAR * one.std_error), None)
        if clear is None or (clear.after < clear.before) != (end < clear.before):
            return f"had no clear trend, and ended at {ending}"
        is_first_typical = (first - end) / (clear.before - end or 1) >= 1 / 2
        if is_first_typical:
            return f"{self._verb(first, end)} from {metric.show(first)} to {ending}"
        return f"{self._verb(clear.before, end)} from {about(clear.before * metric.factor)} to {ending}"

    def _verb(self, start: float, end: float) -> str:
        write = self.metric.show if self.metric.eval_set else rough
        if write(start) == write(end):
            return "went"
        return "fell" if end < start else "rose"


def course_of(metric: Metric, facts: Facts, until: int | None = None) -> Course:
    """Return the course of a metric that has a finite value. One that begins after `until` has no values."""
    if until is not None and until >= metric.finite.steps[-1]:
        until = None
    if (metric, until) not in facts.measured:
        series = metric.finite if until is None else metric.finite.where(metric.finite.steps <= until)
        facts.measured[metric, until] = Course(metric, series, facts.run)
    course: Course = facts.measured[metric, until]
    return course


def progress_of(facts: Facts, until: int | None = None) -> list[Course]:
    """Return the course of each series that can show learning, up to a step, with the best evidence first."""
    telling = dict.fromkeys([*facts.main, *facts.eval_losses, facts.metrics.progress])
    courses = (course_of(metric, facts, until) for metric in telling if metric and metric.direction and metric.finite)
    return [course for course in courses if len(course.series) > 1]


def has_barely_begun(facts: Facts) -> bool:
    """Return whether a run is still going, and too near its start to be blamed for not having learned."""
    run = facts.run
    if run.has_ended or run.status == "unknown":
        return False
    warming_up = facts.schedule is not None and facts.schedule.shape is None
    return warming_up or (run.global_step or 0) < _BARELY_BEGUN * (run.max_steps or 0)
