"""Measures the course of a series, and quotes its values.

Each series is measured once. Every answer and finding about it uses the same Course, so they agree.
`str(course)` is a sentence without its full stop, such as "WER was 41.33% at step 500 and 18.21% at step 2,000".
It gives logged values with their steps and names no trend, so it is true whatever the curve did between them.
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
    overall_change,
    sampling_error,
    trend,
)
from reportgen.run import Run, Series
from reportgen.wording import listing, whole

MIN_EVALUATIONS = 3  # Two show a direction, but neither noise nor a decline from a best value.
_MIN_TRAINING_ROWS = 10
_MIN_STEPS_OF_A_POLICY = 100
_STARTING_ROWS = 5  # Their median passes over an easy first batch.

# These are multiples of the `gain` setting, which is 1% by default.
_LEARNING_MULTIPLE = 3  # A gain of this size shows that the run learned.
_RULED_OUT_MULTIPLE = 10  # A series is flat only if its noise could not hide a gain of this size.
_RULED_OUT_MULTIPLE_FOR_A_REWARD = 25  # A reward is noisier, and a real gain in it is larger.

_BARELY_BEGUN_SHARE = 0.02  # Of the planned steps.
_STEEP_FALL_SHARE = 0.1  # Of the first row.
_VISIBLE_DECLINE_SHARE = 0.05  # Of the level that the series declined from.
_PEAK_RATIO = 1.5  # To leave out a peak of this many times both ends would suggest a calm curve.
_TYPICAL_SHARE_OF_CHANGE = 0.5  # A first row that shows less of the change than this is not typical of the start.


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

    @property
    def ends_above_its_start(self) -> bool:
        """Return whether the last rows beat the first ones. A trend also counts the recovery from an early dip."""
        rows = self.end.rows
        start = self.series.values[:rows]
        end = self.series.values[-rows:]
        std_error = math.sqrt((start.var() + end.var()) / rows)
        sign = self.metric.sign
        # The dip may begin within those first rows.
        best_start = min(sign * start.mean(), sign * start[: max(rows // 2, 1)].mean())
        return bool(best_start - sign * end.mean() > 2 * std_error)

    def has_gained(self, min_gain: float) -> bool:
        """Return whether the series improved beyond its noise, by more than this share."""
        return self.change.is_clear_gain and self.change.gain > min_gain * self.scale

    def shows_learning(self, min_gain: float) -> bool:
        """Return whether the series improved by enough to show that the run learned."""
        if self._is_reward and not self.ends_above_its_start:
            return False
        if self.has_gained(_LEARNING_MULTIPLE * min_gain):
            return True
        # A large eval set proves a gain of these weights, however the scores moved on the way.
        std_error = math.sqrt(2) * sampling_error(self.metric, self.change.after, self.run)
        if std_error and self.change.gain > max(
            _LEARNING_MULTIPLE * min_gain * self.scale, CLEAR_STD_ERRORS * std_error
        ):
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
        if self.metric.role == "training-loss":
            # After a steep fall, the mean of a long first stretch is far below where the loss began.
            first_rows = self.series.values[: min(self.end.rows, _STARTING_ROWS)]
            worse_by = min(worse_by, change.after - float(np.median(first_rows)))
        return worse_by > max(min_share * self.scale, noise) and not self.change.is_clear_gain

    @property
    def has_levelled_off(self) -> bool:
        """Return whether the second half of the series is long and calm enough to rule out a visible worsening."""
        second_half = self.series.where(np.arange(len(self.series) // 2, len(self.series)))
        if len(second_half) < _MIN_TRAINING_ROWS:
            return False
        change = trend(second_half, self.metric.sign)
        largest_possible_worsening = 2 * change.std_error - change.gain
        return largest_possible_worsening < _VISIBLE_DECLINE_SHARE * abs(change.before)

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
        """Quote the first and the last value, and any extreme between them that a reader must know of."""
        metric = self.metric
        values = self.series.values
        if len(values) > 1 and metric.show(values.min()) == metric.show(values.max()):
            first_step = self.series.point(0).step
            return f"{metric.label} was {self.end} from {self.run.at(first_step)} to {self.run.at(self.end.step)}"

        if len(values) == 1:
            return f"{metric.label} was {self._quote_row(0)}"
        quotes = [self._quote_start()]
        for row, name in sorted(self._extremes().items()):
            quotes.append(f"{self._quote_row(row)} ({name})")
        quotes.append(self.quote_end())
        return f"{metric.label} was {listing(quotes)}"

    def quote_end(self) -> str:
        """Write where the series ends, such as "0.41 at step 500" or "0.41 over steps 460 to 500 (mean)"."""
        return self._quote_rows(self.series.where(np.arange(len(self.series) - self.end.rows, len(self.series))))

    def _quote_start(self) -> str:
        """Quote the first row, or the mean of the first rows if that row is a single batch that misleads."""
        start = self.series.where(np.arange(self.end.rows))
        early_mean = float(start.values.mean())
        distance = (early_mean - self.end.value) or 1
        share_shown = (self.series.values[0] - self.end.value) / distance
        if self._is_reward or share_shown < _TYPICAL_SHARE_OF_CHANGE:
            return self._quote_rows(start)
        return self._quote_row(0)

    def _extremes(self) -> dict[int, str]:
        """Return the rows between the two ends that are worth quoting, each with its name."""
        metric = self.metric
        values = self.series.values
        ends = (float(values[0]), self.end.value)
        extremes = {}

        if metric.eval_set and metric.best and metric.best.step <= self.series.steps[-1]:
            is_like_an_end = metric.show(metric.best.value) in [metric.show(value) for value in ends]
            if not is_like_an_end:
                extremes[int(np.searchsorted(self.series.steps, metric.best.step))] = "best"

        highest = int(values.argmax())
        is_highest_of_run = values[highest] == metric.finite.values.max()
        is_far_above_ends = values[highest] > _PEAK_RATIO * max(abs(value) for value in ends)
        if metric.direction != "max" and is_highest_of_run and is_far_above_ends:
            extremes[highest] = "highest"
        return extremes

    def _quote_row(self, row: int) -> str:
        step, value = self.series.point(row)
        return f"{self.metric.show(value)} at {self.run.at(step)}"

    def _quote_rows(self, rows: Series) -> str:
        first, last = rows.point(0), rows.point(-1)
        shown = self.metric.show(float(rows.values.mean()))
        if len(rows) == 1:
            return f"{shown} at {self.run.at(last.step)}"
        return f"{shown} over {self.run.unit}s {whole(first.step)} to {whole(last.step)} (mean)"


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
