"""Recovers the learning-rate schedule from the logged rates."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal, NamedTuple

import numpy as np

from reportgen.analysis.smoothing import thinned
from reportgen.run import Floats, Run, Series

Shape = Literal["constant", "linear", "cosine", "warmup-stable-decay", "cyclic", "other"]

_SAME = 1e-6  # Rates within this share of the peak count as equal.
_CLIMB = 0.05  # A fall and a rise of this share of the peak make a cycle.
_MISFIT = 0.015  # The largest error of a fitted decay, as a share of the fall that was logged.
MIN_ROWS_OF_A_SHAPE = 3  # Any shape fits two.
_STILL_CLIMBING = 0.9  # In a warm-up, the second half rises at least this share as steeply as the first.
_FITTED_BUCKETS = 200
_DECAYS: dict[Shape, Callable[[Floats], Floats]] = {
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + np.cos(np.pi * progress)) / 2,
}


@dataclass(frozen=True)
class Schedule:
    shape: Shape | None
    """None while the log has too few rows past the warm-up."""
    peak: float
    warmup_steps: int | None
    recorded: bool = False
    """Whether the peak and the warm-up come from the training arguments and are not estimates."""


class _Ramp(NamedTuple):
    """A linear warm-up: rate = slope * (step - origin). From 4.51 a row has the previous step's rate: origin 1."""

    slope: float
    origin: float

    def steps_to(self, rate: float) -> int:
        """Return the length of a warm-up that ends at this rate."""
        exact = np.divide(rate, self.slope) + min(self.origin, 0)
        length = round(float(np.clip(np.nan_to_num(exact), 0, 2**53)))
        # Steps that fp16 skipped on the way stretch a warm-up of 1000 to 1003.
        if abs(round(length, -2) - length) <= 0.005 * length:
            return round(length, -2)
        return length


class _Decay(NamedTuple):
    steps: Floats
    rates: Floats
    planned: float
    """The planned steps. Fitting against all of them keeps the start of a cosine from looking like a line."""

    def best_fit(self, starts: Sequence[float]) -> tuple[Shape, float] | None:
        """Return the shape and peak that fit best for a decay that begins at one of these steps, or None."""
        fits = []
        for (shape, curve), start in product(_DECAYS.items(), starts):
            basis = curve(np.clip((self.steps - start) / max(self.planned - start, 1), 0, 1))
            height, floor = np.linalg.lstsq(np.column_stack([basis, np.ones_like(basis)]), self.rates, rcond=None)[0]
            misfit = np.abs(floor + height * basis - self.rates).max()
            if height > 0 and floor > -_CLIMB * height and misfit < _MISFIT * np.ptp(self.rates):
                fits.append((misfit, shape, float(floor + height)))
        return min(fits)[1:] if fits else None


def schedule_of(run: Run, learning_rate: Series) -> Schedule | None:
    """Return the schedule. The arguments' values replace our estimates, unless the logged rates contradict them."""
    schedule = _recovered(learning_rate, run.max_steps)
    if schedule is None:
        return None
    logged = learning_rate.finite()
    peak = run.setup.hyperparameters.get("learning_rate")
    warmup = recorded_warmup(run)
    if not isinstance(peak, float) or warmup is None or not _bears_out(logged, peak, warmup, run.max_steps):
        return schedule
    return replace(schedule, peak=peak, warmup_steps=warmup, recorded=True)


def recorded_warmup(run: Run) -> int | None:
    """Return the steps of the warm-up by the arguments. `warmup_steps` takes priority, and below 1 it is a share."""
    settings = run.setup.hyperparameters
    if settings.get("lr_scheduler_type") in ("constant", "reduce_lr_on_plateau"):  # They ignore both.
        return 0
    length = settings.get("warmup_steps") or settings.get("warmup_ratio") or 0
    if isinstance(length, str):
        return None
    if length >= 1 or length == 0:
        return int(length)
    if not run.max_steps:
        return None
    return math.ceil(length * run.max_steps)


def ended_in_warm_up(run: Run, schedule: Schedule | None, rates: Series | None) -> bool:
    """Return whether training ended while the rate was still rising, by the arguments or else by the finite rates."""
    if not run.has_ended:
        return False
    if not rates or (schedule and schedule.recorded):
        return (recorded_warmup(run) or 0) >= (run.global_step or 1)
    if len(rates) < MIN_ROWS_OF_A_SHAPE or (np.diff(rates.values) < 0).any():
        return False
    # Halves are compared, because fp16 skips a step here and there.
    first, middle, last = rates.point(0), rates.point(len(rates) // 2), rates.point(-1)
    early = (middle.value - first.value) * (last.step - middle.step)
    late = (last.value - middle.value) * (middle.step - first.step)
    return late >= _STILL_CLIMBING * early > 0 and rates.values[-1] > rates.values[-MIN_ROWS_OF_A_SHAPE]


def _bears_out(logged: Series, peak: float, warmup: int, max_steps: int | None) -> bool:
    """Whether the rates rise as this warm-up would, never exceed this peak, and begin their decay from it."""
    shares = logged.values / peak if peak > 0 else logged.values + math.inf
    rising = logged.steps <= warmup
    if shares.max() > 1 + _SAME:
        return False
    if rising.any():
        lag = 1 / max(warmup, 1)  # From 4.51 a row has the previous step's rate.
        return bool(np.abs(shares[rising] - logged.steps[rising] * lag).max() <= lag + _CLIMB)
    # No common decay falls faster than twice the straight line to zero.
    progress = (logged.steps[0] - warmup) / max((max_steps or logged.steps[-1]) - warmup, 1)
    return bool(shares[0] >= 1 - 2 * progress - _CLIMB and shares.argmax() == 0)


def _recovered(learning_rate: Series, max_steps: int | None) -> Schedule | None:
    logged = learning_rate.finite()
    if not logged:
        return None
    steps, rates = logged.steps.astype(np.float64), logged.values
    peak = float(rates.max())
    if len(rates) == 1:
        return Schedule(None, peak, None)
    if peak <= 0 or np.ptp(rates) <= _SAME * peak:
        return Schedule("constant", peak, _no_warmup_seen(steps))

    top = _first_crest(rates / peak)
    ramp, warmup = None, _no_warmup_seen(steps)
    if top:
        ramp = _ramp(steps[: top + 1], rates[: top + 1])
        warmup = ramp.steps_to(rates[top]) if ramp else None
    after = rates[top:] / peak
    if _climbs_again(after):
        return Schedule("cyclic", peak, warmup)
    if len(after) >= MIN_ROWS_OF_A_SHAPE and np.ptp(after) <= _SAME:
        return Schedule("constant", peak, warmup)
    decaying = top + 1 if top else 0  # The highest row may still belong to the warm-up.
    if len(rates) - decaying < MIN_ROWS_OF_A_SHAPE:
        return Schedule(None, peak, warmup if len(after) > 1 else None)

    sample = decaying + thinned(rates[decaying:], _FITTED_BUCKETS)
    lag = max(ramp.origin, 0) if ramp else 0
    decay = _Decay(steps[sample] - lag, rates[sample], planned=max(max_steps or 0, steps[-1]))
    starts = [warmup] if warmup is not None else np.linspace(0, steps[top], 9).tolist()
    fit = decay.best_fit(starts)
    if fit is None and _holds_then_decays(after):
        return Schedule("warmup-stable-decay", peak, warmup)
    if fit is None:
        return Schedule("other", peak, warmup)
    if ramp is None:
        return Schedule(fit[0], peak, warmup)
    # The peak may fall between two rows: it is where the warm-up meets the decay. Three rounds settle it.
    for _ in range(3):
        if refit := decay.best_fit([ramp.steps_to(peak)]):
            peak = max(float(rates[top]), float(f"{refit[1]:.3g}"))
    return Schedule(fit[0], peak, ramp.steps_to(peak))


def _no_warmup_seen(steps: Floats) -> int | None:
    """Return 0 if the log starts at the first step. Otherwise return None: a warm-up may have ended before it."""
    return 0 if steps[0] <= 1 else None


def _first_crest(shares: Floats) -> int:
    """Return the first row that has the highest rate before any fall."""
    falls = np.flatnonzero(np.diff(shares) < -_SAME)
    if len(falls):
        shares = shares[: falls[0] + 1]
    return int(np.argmax(shares >= shares.max() - _SAME))


def _climbs_again(shares: Floats) -> bool:
    lowest = np.minimum.accumulate(shares)
    return bool(((shares - lowest > _CLIMB) & (lowest < shares[0] - _CLIMB)).any())


def _ramp(steps: Floats, rates: Floats) -> _Ramp | None:
    """Return the line through the rising rows, or None if they lie on no line. The last row may be past the peak."""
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
    is_straight = np.abs(slope * (steps - origin) - rates)[:-1].max() < _CLIMB * rates[-1]
    return _Ramp(slope, origin) if is_straight else None


def _holds_then_decays(shares: Floats) -> bool:
    """Return whether the rate stays at its peak and then falls steadily. A plateau scheduler falls in stairs."""
    held = int(np.argmax(shares < shares[0] - _SAME))
    return bool(held >= max(3, len(shares) / 20) and (np.diff(shares[held - 1 :]) < 0).mean() > 0.5)
