"""Recovers the learning-rate schedule from the logged rates: its shape, its peak and the length of its warm-up.

The rates up to the first peak are the warm-up, and a straight line is fitted to them. The rates after the peak are
compared with each known shape. The training arguments replace the estimated peak and warm-up if the rates agree.

From transformers 4.51, a row has the rate of the previous step. Several rules below allow for that lag of one step.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from reportgen.analysis.smoothing import thinned_indices
from reportgen.run import Floats, Run, Series

Shape = Literal["constant", "linear", "cosine", "warmup-stable-decay", "cyclic", "other"]

# Any shape fits two rows.
MIN_ROWS_OF_A_SHAPE = 3
# Rates within this share of the peak count as equal.
_SAME_RATE = 1e-6
# A difference of this share of the peak is a real one. For example, a fall and a rise of this size make a cycle.
_CLEAR_DIFFERENCE = 0.05
# The largest error of a fitted decay, as a share of the fall that was logged.
_MAX_FIT_ERROR = 0.015
# In a warm-up, the second half rises at least this share as steeply as the first.
_MIN_LATE_SLOPE = 0.9
# Steps that fp16 skipped stretch a warm-up of 1000 steps to 1003. Within this share, a length is rounded to hundreds.
_MAX_SKIPPED_SHARE = 0.005
# A long decay is thinned to this many buckets before it is fitted.
_FITTED_BUCKETS = 200
# If the length of the warm-up is unknown, this many starts of the decay are tried.
_STARTS_TRIED = 9
# The estimates of the peak and of the warm-up depend on each other. This many rounds settle both.
_REFINING_ROUNDS = 3

# Each curve falls from 1 to 0 as the progress goes from 0 to 1.
_DECAY_CURVES: dict[Shape, Callable[[Floats], Floats]] = {
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + np.cos(np.pi * progress)) / 2,
}


@dataclass(frozen=True)
class Schedule:
    """How the learning rate changed during a run."""

    shape: Shape | None
    """None while the log has too few rows past the warm-up."""
    peak: float
    warmup_steps: int | None
    recorded: bool = False
    """Whether the peak and the warm-up come from the training arguments and are not estimates."""


class _Ramp(NamedTuple):
    """A linear warm-up: rate = slope * (step - origin). The origin is 1 if the rows lag by one step."""

    slope: float
    origin: float

    def steps_to(self, rate: float) -> int:
        """Return the length of a warm-up that ends at this rate."""
        exact_length = np.divide(rate, self.slope) + min(self.origin, 0)
        length = round(float(np.clip(np.nan_to_num(exact_length), 0, 2**53)))
        nearest_hundred = round(length, -2)
        if abs(nearest_hundred - length) <= _MAX_SKIPPED_SHARE * length:
            return nearest_hundred
        return length


class _DecayFit(NamedTuple):
    """A curve that fits the logged decay. The error comes first, so the best fit is the smallest."""

    error: float
    shape: Shape
    peak: float


class _Decay(NamedTuple):
    """The rows after the warm-up."""

    steps: Floats
    rates: Floats
    planned_steps: float
    """Fitting against all planned steps keeps the start of a cosine from looking like a line."""

    def best_fit(self, starts: Sequence[float]) -> _DecayFit | None:
        """Return the best fit for a decay that begins at one of these steps, or None if no curve fits."""
        fits = []
        for shape in _DECAY_CURVES:
            for start in starts:
                fit = self._fit(shape, start)
                if fit is not None:
                    fits.append(fit)
        return min(fits, default=None)

    def _fit(self, shape: Shape, start: float) -> _DecayFit | None:
        """Fit `rate = floor + height * curve` by least squares. Return None if the result is no good fit."""
        progress = np.clip((self.steps - start) / max(self.planned_steps - start, 1), 0, 1)
        curve = _DECAY_CURVES[shape](progress)
        terms = np.column_stack([curve, np.ones_like(curve)])
        height, floor = np.linalg.lstsq(terms, self.rates, rcond=None)[0]
        error = np.abs(floor + height * curve - self.rates).max()

        # A decay has to fall, and cannot end clearly below zero.
        is_plausible = height > 0 and floor > -_CLEAR_DIFFERENCE * height
        if is_plausible and error < _MAX_FIT_ERROR * np.ptp(self.rates):
            return _DecayFit(error, shape, float(floor + height))
        return None


def find_schedule(run: Run, learning_rate: Series) -> Schedule | None:
    """Return the schedule, or None if no finite rate was logged.

    The values in the training arguments replace our estimates, unless the logged rates contradict them.
    """
    logged = learning_rate.finite()
    if not logged:
        return None
    schedule = _estimate_schedule(logged, run)

    peak = run.setup.hyperparameters.get("learning_rate")
    warmup = recorded_warmup(run)
    if not isinstance(peak, float) or warmup is None:
        return schedule
    if not _agrees_with_arguments(logged, peak, warmup, run.max_steps):
        return schedule
    return replace(schedule, peak=peak, warmup_steps=warmup, recorded=True)


def recorded_warmup(run: Run) -> int | None:
    """Return the steps of the warm-up according to the training arguments, or None if they do not fit the log.

    `warmup_steps` takes priority over `warmup_ratio`. A value below 1 is a share of the planned steps.
    """
    settings = run.setup.hyperparameters
    if settings.get("lr_scheduler_type") in ("constant", "reduce_lr_on_plateau"):
        return 0  # These schedulers ignore both arguments.
    length = settings.get("warmup_steps") or settings.get("warmup_ratio") or 0
    if isinstance(length, str) or (length and run.unit != "step"):
        return None
    if length >= 1 or length == 0:
        return int(length)
    if not run.max_steps:
        return None
    return math.ceil(length * run.max_steps)


def ended_in_warm_up(run: Run, schedule: Schedule | None, rates: Series | None) -> bool:
    """Return whether training ended while the rate was still rising. `rates` must be finite.

    The training arguments decide if the rates agree with them, or if no rate was logged.
    """
    if not run.has_ended:
        return False
    if not rates or (schedule and schedule.recorded):
        warmup = recorded_warmup(run) or 0
        return warmup >= (run.global_step or 1)
    return _rises_to_the_end(rates)


def _rises_to_the_end(rates: Series) -> bool:
    """Return whether the rates never fall, and rise about as steeply at the end as at the start."""
    if len(rates) < MIN_ROWS_OF_A_SHAPE or (np.diff(rates.values) < 0).any():
        return False
    # Halves are compared, because fp16 skips a step here and there.
    first = rates.point(0)
    middle = rates.point(len(rates) // 2)
    last = rates.point(-1)
    # Both slopes are multiplied by the lengths of both halves, which avoids a division.
    early_slope = (middle.value - first.value) * (last.step - middle.step)
    late_slope = (last.value - middle.value) * (middle.step - first.step)
    keeps_its_slope = late_slope >= _MIN_LATE_SLOPE * early_slope > 0
    return keeps_its_slope and rates.values[-1] > rates.values[-MIN_ROWS_OF_A_SHAPE]


def _agrees_with_arguments(logged: Series, peak: float, warmup: int, max_steps: int | None) -> bool:
    """Return whether the rates never exceed this peak, and rise as this warm-up would or else decay from the peak."""
    if not peak > 0:
        return False
    shares = logged.values / peak
    if shares.max() > 1 + _SAME_RATE:
        return False

    in_warmup = logged.steps <= warmup
    if in_warmup.any():
        rise_per_step = 1 / max(warmup, 1)
        errors = np.abs(shares[in_warmup] - logged.steps[in_warmup] * rise_per_step)
        # A row may lag by one step.
        return bool(errors.max() <= rise_per_step + _CLEAR_DIFFERENCE)

    # The first row is past the warm-up. No common decay falls faster than twice the straight line to zero.
    last_step = max_steps or logged.steps[-1]
    progress = (logged.steps[0] - warmup) / max(last_step - warmup, 1)
    lowest_first_share = 1 - 2 * progress - _CLEAR_DIFFERENCE
    return bool(shares[0] >= lowest_first_share and shares.argmax() == 0)


def _estimate_schedule(logged: Series, run: Run) -> Schedule:
    """Estimate the schedule from finite rates alone."""
    steps = logged.steps.astype(np.float64)
    rates = logged.values
    peak = float(rates.max())
    if len(rates) == 1:
        return Schedule(None, peak, None)

    # If the log does not start at the first step, a warm-up may have ended before the first row.
    warmup = 0 if run.unit == "step" and steps[0] <= 1 else None
    if peak <= 0 or np.ptp(rates) <= _SAME_RATE * peak:
        return Schedule("constant", peak, warmup)

    peak_row = _first_peak_row(rates / peak)
    ramp = None
    first_decay_row = 0
    if peak_row > 0:
        ramp = _fit_ramp(steps[: peak_row + 1], rates[: peak_row + 1])
        warmup = ramp.steps_to(rates[peak_row]) if ramp else None
        first_decay_row = peak_row + 1  # The highest row may still belong to the warm-up.

    # Some shapes need no fit.
    shares_from_peak = rates[peak_row:] / peak
    if _falls_and_rises(shares_from_peak):
        return Schedule("cyclic", peak, warmup)
    if len(shares_from_peak) >= MIN_ROWS_OF_A_SHAPE and np.ptp(shares_from_peak) <= _SAME_RATE:
        return Schedule("constant", peak, warmup)
    if peak_row == len(rates) - 1:  # The warm-up may not be over.
        return Schedule(None, peak, None)
    if len(rates) - first_decay_row < MIN_ROWS_OF_A_SHAPE:
        return Schedule(None, peak, warmup)

    rows = first_decay_row + thinned_indices(rates[first_decay_row:], _FITTED_BUCKETS)
    if warmup is None:
        starts = np.linspace(0, steps[peak_row], _STARTS_TRIED).tolist()
    else:
        starts = [warmup]
    # Only a warm-up shows whether the rows lag by one step. Without one, both cases are tried.
    lags = [max(ramp.origin, 0)] if ramp else [0, 1]
    for lag in lags:
        decay = _Decay(steps[rows] - lag, rates[rows], planned_steps=max(run.max_steps or 0, steps[-1]))
        fit = decay.best_fit(starts)
        if fit is not None:
            break

    if fit is None:
        if _holds_then_decays(shares_from_peak):
            return Schedule("warmup-stable-decay", peak, warmup)
        return Schedule("other", peak, warmup)
    if ramp is not None:
        peak = _refine_peak(ramp, decay, peak, lowest=float(rates[peak_row]))
        warmup = ramp.steps_to(peak)
    return Schedule(fit.shape, peak, warmup)


def _first_peak_row(shares: Floats) -> int:
    """Return the first row that has the highest rate before any fall. The rates are shares of the peak."""
    falls = np.flatnonzero(np.diff(shares) < -_SAME_RATE)
    if len(falls):
        shares = shares[: falls[0] + 1]
    is_highest = shares >= shares.max() - _SAME_RATE
    return int(np.argmax(is_highest))


def _fit_ramp(steps: Floats, rates: Floats) -> _Ramp | None:
    """Return the line through the rising rows, or None if they lie on no line."""
    # The last row may be past the peak, so it is left out if two others remain.
    last = -2 if len(steps) > 2 else -1
    if rates[last] <= rates[0]:
        return None
    slope = float((rates[last] - rates[0]) / (steps[last] - steps[0]))
    origin = round(float(steps[0] - rates[0] / slope), 6)

    if len(steps) == 2 and origin not in (0, 1):
        # The second row is past the peak, so the line runs from zero through the first.
        if steps[0] > 1 and rates[0] > 0:
            return _Ramp(float(rates[0] / steps[0]), 0)
        return None

    errors = np.abs(slope * (steps - origin) - rates)
    if errors[:-1].max() < _CLEAR_DIFFERENCE * rates[-1]:
        return _Ramp(slope, origin)
    return None


def _falls_and_rises(shares: Floats) -> bool:
    """Return whether the rate falls clearly below its first value, and then rises clearly again."""
    lowest_so_far = np.minimum.accumulate(shares)
    has_fallen = lowest_so_far < shares[0] - _CLEAR_DIFFERENCE
    has_risen = shares - lowest_so_far > _CLEAR_DIFFERENCE
    return bool((has_fallen & has_risen).any())


def _holds_then_decays(shares: Floats) -> bool:
    """Return whether the rate stays at its peak and then falls steadily."""
    rows_at_peak = int(np.argmax(shares < shares[0] - _SAME_RATE))
    if rows_at_peak < max(3, len(shares) / 20):
        return False
    # A plateau scheduler also holds its rate, but then falls in stairs, so that most rows show no fall.
    is_falling = np.diff(shares[rows_at_peak - 1 :]) < 0
    return bool(is_falling.mean() > 0.5)


def _refine_peak(ramp: _Ramp, decay: _Decay, peak: float, lowest: float) -> float:
    """Return the rate at which the warm-up meets the decay, but at least `lowest`. It may lie between two rows."""
    for _ in range(_REFINING_ROUNDS):
        fit = decay.best_fit([ramp.steps_to(peak)])
        if fit is not None:
            rounded_peak = float(f"{fit.peak:.3g}")
            peak = max(lowest, rounded_peak)
    return peak
