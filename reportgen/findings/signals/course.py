"""Measures the course of a series, and puts it into words.

Each series is measured once. Every answer, finding and caption about it uses the same Course, so they agree.
`str(course)` is a sentence without its full stop, such as "Training loss fell from 2.3 to 0.41".
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.result.result import training_score
from reportgen.analysis.result.score import Score
from reportgen.findings.signals.curves import (
    CLEAR_STD_ERRORS,
    Change,
    decline_from_best,
    noise_against,
    onset_of_decline,
    overall_change,
    sampling_error,
    trend,
)
from reportgen.run import Run, Series
from reportgen.wording import about, count, rough

MIN_EVALUATIONS = 3  # Two show a direction, but neither noise nor a decline from a best value.
_MIN_TRAINING_ROWS = 10
_MIN_STEPS_OF_A_POLICY = 100

# These are multiples of the `gain` setting, which is 1% by default.
_LEARNING_MULTIPLE = 3  # A gain of this size shows that the run learned.
_RULED_OUT_MULTIPLE = 10  # A series is flat only if its noise could not hide a gain of this size.
_RULED_OUT_MULTIPLE_FOR_A_REWARD = 25  # A reward is noisier, and a real gain in it is larger.

_BARELY_BEGUN_SHARE = 0.02  # Of the planned steps.
_STEEP_FALL_SHARE = 0.1  # Of the first row.
_VISIBLE_DECLINE_SHARE = 0.05  # Of the level that the series declined from.
_OUTLIER_RATIO = 10  # A peak of this many times the usual size is all that a figure shows.


@dataclass(frozen=True, eq=False)
class Course:
    """How one series went, from its start up to a step or to its end. It has at least one finite value."""

    metric: Metric
    series: Series
    """The finite rows of the metric, up to that step."""
    run: Run

    @cached_property
    def end(self) -> Score:
        return training_score(self.metric, int(self.series.steps[-1]))

    @cached_property
    def change(self) -> Change:
        """Return the change from start to end. The first row of training may be an outlier, and is left out."""
        series = self.series
        metric = self.metric
        if self._is_reward or not metric.direction:
            return trend(series, metric.sign)
        if not metric.eval_set and len(series) >= MIN_EVALUATIONS:
            series = series.where(np.arange(1, len(series)))
        change = overall_change(series, metric.sign)

        std_error = change.std_error
        if metric.eval_set and self.decline:
            # What follows the best value is a real decline, so only the evaluations up to it show the noise.
            costs_until_best = metric.sign * series.values[series.steps <= self.decline.step_before]
            std_error = noise_against(costs_until_best, -1) * math.sqrt(2)
        std_error = max(std_error, sampling_error(metric, change.after, self.run))
        return replace(change, std_error=std_error)

    @cached_property
    def decline(self) -> Change | None:
        """Return the change from its best stretch to its end, if it has visibly got worse again."""
        if not self.metric.direction or len(self.series) < MIN_EVALUATIONS:
            return None
        decline = decline_from_best(self.series, self.metric.sign, CLEAR_STD_ERRORS)
        if decline and -decline.share > _VISIBLE_DECLINE_SHARE:
            return decline
        return None

    @property
    def scale(self) -> float:
        """Return the size that a gain is a share of."""
        start = abs(self.change.before)
        if self._is_reward:  # Its mean may be near 0.
            return max(start, float(np.std(self.series.values)))
        return start

    @property
    def is_long_enough(self) -> bool:
        """Return whether the series is long enough for a lack of gain to mean something."""
        if self._is_reward and self.series.steps[-1] < _MIN_STEPS_OF_A_POLICY:
            return False
        if self.metric.eval_set:
            return len(self.series) >= MIN_EVALUATIONS
        return len(self.series) >= _MIN_TRAINING_ROWS

    @property
    def fell_from_first_row(self) -> bool:
        """Return whether a training loss ends well below its first row. That neither proves nor disproves learning."""
        if self.metric.role != "training-loss":
            return False
        first = float(self.series.values[0])
        return first - self.end.value > _STEEP_FALL_SHARE * abs(first)

    @property
    def _is_reward(self) -> bool:
        return self.metric.role == "reward"

    def has_gained(self, min_gain: float) -> bool:
        """Return whether the series improved beyond its noise, by more than this share."""
        return self.change.is_clear_gain and self.change.gain > min_gain * self.scale

    def shows_learning(self, min_gain: float) -> bool:
        """Return whether the series improved by enough to show that the run learned."""
        if self.has_gained(_LEARNING_MULTIPLE * min_gain):
            return True
        # `change` leaves out the first row. After a steep fall from that row, a smaller gain is enough.
        keeps_gaining = self.change.gain > max(min_gain * self.scale, 2 * self.change.std_error)
        return self.fell_from_first_row and keeps_gaining

    def has_worsened(self, min_share: float) -> bool:
        """Return whether the series ends worse than it began, beyond its noise and by more than this share."""
        if self._is_reward:
            change = self.change
        else:  # The opposite sign finds the clearest worsening.
            change = overall_change(self.series, -self.metric.sign)
        if self.metric.eval_set:
            noise = sampling_error(self.metric, change.after, self.run)
        else:
            noise = CLEAR_STD_ERRORS * change.std_error
        worse_by = self.metric.sign * (change.after - change.before)
        return worse_by > max(min_share * self.scale, noise) and not self.change.is_clear_gain

    def is_flat(self, min_gain: float) -> bool:
        """Return whether the series shows no gain, and is long and calm enough that a real one would have shown."""
        if not self.is_long_enough or self.has_gained(min_gain):
            return False
        multiple = _RULED_OUT_MULTIPLE_FOR_A_REWARD if self._is_reward else _RULED_OUT_MULTIPLE
        return self._largest_possible_gain() <= multiple * min_gain * self.scale

    def _largest_possible_gain(self) -> float:
        """Return the measured gain, plus what the noise may hide."""
        if self._is_reward:
            change = self.change
        else:  # With the first row, because all of the learning may lie within the first rows.
            change = overall_change(self.series, self.metric.sign)
        is_clearly_worse = change.gain < -CLEAR_STD_ERRORS * change.std_error
        if is_clearly_worse:
            possible_gain = 0.0
        else:
            possible_gain = max(change.gain, 0) + 2 * change.std_error
        return max(possible_gain, 2 * sampling_error(self.metric, change.after, self.run))

    def __str__(self) -> str:
        label = self.metric.label
        show = self.metric.show
        values = self.series.values
        if len(values) == 1:
            return f"{label} has one value, {show(self._first)} at {self.run.at(self.end.step)}"
        if show(values.min()) == show(values.max()):
            if self.end.rows == 1:
                return f"{label} stayed at {self._describe_end()}"
            return f"{label} stayed at {self.end}"
        if self.metric.eval_set:
            return f"{label} {self._describe_evaluations()}"
        return f"{label} {self._describe_training()}"

    @property
    def _first(self) -> float:
        return float(self.series.values[0])

    def _describe_end(self) -> str:
        """Write the last value, such as "0.41" or "a mean of 0.41 over its last 20 rows by step 500"."""
        text = str(self.end)
        if self.end.rows > 1:
            text = f"a mean of {text} over its last {count(self.end.rows, 'row')}"
        if len(self.series) < len(self.metric.finite):
            text += f" by {self.run.at(self.end.step)}"
        return text

    def _describe_evaluations(self) -> str:
        """Quote logged values and no means, because an evaluation is exact for the weights that it measured."""
        costs = self.metric.sign * self.series.values
        best = self.series.point(costs.argmin())
        shown_first = self.metric.show(self._first)
        shown_best = self.metric.show(best.value)
        shown_last = str(self.end)
        ending = self._describe_end()
        if shown_first == shown_best == shown_last:
            return f"began and ended at {ending}"
        if not self.metric.direction or shown_best in (shown_first, shown_last):
            return self._from_first_to(self.end.value, ending)
        improvement = self._from_first_to(best.value, shown_best)
        return f"{improvement} at {self.run.at(best.step)}, and ended at {ending}"

    def _describe_training(self) -> str:
        metric = self.metric
        values = self.series.values
        end = self.end.value
        median = float(np.median(values))
        peak = self.series.point(np.abs(values).argmax())
        peak_text = f"a peak of {metric.show(peak.value)} at {self.run.at(peak.step)}"
        usual_size = max(abs(median), abs(self._first), abs(end))
        has_outlier = usual_size > 0 and abs(peak.value) > _OUTLIER_RATIO * usual_size

        has_no_useful_trend = not metric.direction and (has_outlier or metric.is_loss)
        if metric.role == "gradient-norm" or has_no_useful_trend:
            return f"had a median of {rough(median)} and {peak_text}"

        ending = self._describe_end()
        if has_outlier:
            ending += f", with {peak_text}"
        if self.decline and metric.sign * (end - self.decline.before) > 0:
            return self._describe_decline(self.decline, ending)
        if len(values) < _MIN_TRAINING_ROWS:
            return self._from_first_to(end, ending)
        return self._describe_trend(ending)

    def _describe_decline(self, decline: Change, ending: str) -> str:
        """Describe a series of training that ends worse than its best stretch."""
        metric = self.metric
        best = decline.before
        gain_until_best = metric.sign * (self._first - best)
        if gain_until_best <= _VISIBLE_DECLINE_SHARE * abs(self._first):
            return self._from_first_to(self.end.value, ending)
        improvement = self._from_first_to(best, about(best * metric.factor))
        onset = onset_of_decline(self.series, metric.sign, decline)
        verb = self._verb(best, self.end.value)
        return f"{improvement}, and after {self.run.at(onset)} {verb} to {ending}"

    def _describe_trend(self, ending: str) -> str:
        """Name a direction only if a change is clear, and the quoted end value lies in that direction too."""
        end = self.end.value
        change = self._first_clear_change()
        if change is None or (change.after < change.before) != (end < change.before):
            return f"had no clear trend, and ended at {ending}"
        # A first row that shows less than half of the change is not typical, so the early mean is quoted instead.
        distance = (change.before - end) or 1
        if (self._first - end) / distance >= 1 / 2:
            return self._from_first_to(end, ending)
        start = about(change.before * self.metric.factor)
        return f"{self._verb(change.before, end)} from {start} to {ending}"

    def _first_clear_change(self) -> Change | None:
        """Return a change in either direction that is beyond the noise."""
        changes = [self.change]
        if self.metric.direction and not self._is_reward:
            changes.append(overall_change(self.series, 1))
            changes.append(overall_change(self.series, -1))
        for change in changes:
            if abs(change.gain) > CLEAR_STD_ERRORS * change.std_error:
                return change
        return None

    def _from_first_to(self, value: float, text: str) -> str:
        """Write a move such as "fell from 2.3 to 0.41". `text` is how `value` is written."""
        return f"{self._verb(self._first, value)} from {self.metric.show(self._first)} to {text}"

    def _verb(self, start: float, end: float) -> str:
        write = self.metric.show if self.metric.eval_set else rough
        if write(start) == write(end):
            return "went"
        if end < start:
            return "fell"
        return "rose"


def course_of(metric: Metric, facts: Facts, until: int | None = None) -> Course:
    """Return the course of a metric that has a finite value. One that begins after `until` has no values."""
    if until is not None and until >= metric.finite.steps[-1]:
        until = None
    key = (metric, until)
    if key not in facts.measured:
        series = metric.finite
        if until is not None:
            series = series.where(series.steps <= until)
        facts.measured[key] = Course(metric, series, facts.run)
    course: Course = facts.measured[key]
    return course


def progress_courses(facts: Facts, until: int | None = None) -> list[Course]:
    """Return the course of each series that can show learning, up to a step, with the best evidence first."""
    candidates = [*facts.main, *facts.eval_losses, facts.metrics.progress]
    courses = []
    for metric in dict.fromkeys(candidates):  # The headline may be one of the losses.
        if metric is None or not metric.direction or not metric.finite:
            continue
        course = course_of(metric, facts, until)
        if len(course.series) > 1:
            courses.append(course)
    return courses


def has_barely_begun(facts: Facts) -> bool:
    """Return whether a run is still going, and too near its start to be blamed for not having learned."""
    run = facts.run
    if run.has_ended or run.status == "unknown":
        return False
    is_warming_up = facts.schedule is not None and facts.schedule.shape is None
    if is_warming_up:
        return True
    return (run.global_step or 0) < _BARELY_BEGUN_SHARE * (run.max_steps or 0)
