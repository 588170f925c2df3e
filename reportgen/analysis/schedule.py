"""The learning-rate schedule, recovered from the logged rates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Literal, NamedTuple

import numpy as np

from reportgen.analysis.smoothing import thinned
from reportgen.run import Floats, Run

Shape = Literal["constant", "linear", "cosine", "warmup-stable-decay", "cyclic", "other"]

_SAME = 1e-6  # Rates within this share of the peak count as equal.
_CLIMB = 0.05  # A fall and a rise of this share of the peak make a cycle.
_MISFIT = 0.015  # The largest error of a fitted decay, as a share of the fall that was logged.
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


class _Ramp(NamedTuple):
    """A linear warm-up: rate = slope * (step - origin). From 4.51 a row has the previous step's rate: origin 1."""

    slope: float
    origin: float

    def steps_to(self, rate: float) -> int:
        exact = np.divide(rate, self.slope) + min(self.origin, 0)
        length = round(float(np.clip(np.nan_to_num(exact), 0, 2**53)))
        # Steps that fp16 skipped on the way stretch a warm-up of 1000 to 1003.
        return round(length, -2) if abs(round(length, -2) - length) <= 0.005 * length else length


def recover_schedule(run: Run) -> Schedule | None:
    logged = run.learning_rate.finite() if run.learning_rate else None
    if not logged:
        return None
    steps, rates = logged.steps.astype(np.float64), logged.values
    peak = float(rates.max())
    none_seen = 0 if steps[0] <= 1 else None  # A warm-up may have ended before the first row.
    if peak <= 0 or np.ptp(rates) <= _SAME * peak:
        return Schedule("constant", peak, none_seen) if len(rates) > 1 else Schedule(None, peak, None)
    shares = rates / peak
    falls = np.flatnonzero(np.diff(shares) < -_SAME)
    crest = shares[: falls[0] + 1] if len(falls) else shares
    top = int(np.argmax(crest >= crest.max() - _SAME))
    ramp = _ramp(steps[: top + 1], rates[: top + 1]) if top else None
    warmup = ramp.steps_to(rates[top]) if ramp else None if top else none_seen

    after = shares[top:]
    lowest = np.minimum.accumulate(after)
    if ((after - lowest > _CLIMB) & (lowest < after[0] - _CLIMB)).any():
        return Schedule("cyclic", peak, warmup)
    if len(after) > 2 and np.ptp(after) <= _SAME:
        return Schedule("constant", peak, warmup)
    decaying = top + 1 if top else 0  # The highest row may still belong to the warm-up.
    if len(rates) - decaying < 3:
        return Schedule(None, peak, warmup if len(after) > 1 else None)
    sample = decaying + thinned(rates[decaying:], 200)
    decay = steps[sample] - (max(ramp.origin, 0) if ramp else 0), rates[sample]
    starts = [warmup] if warmup is not None else np.linspace(0, steps[top], 9).tolist()
    planned = max(run.max_steps or 0, steps[-1])
    fit = _best_decay(*decay, starts, planned)
    if fit is None:
        return Schedule("warmup-stable-decay" if _holds_then_decays(after) else "other", peak, warmup)
    # The peak may fall between two rows: it is where the warm-up meets the decay.
    for _ in range(3):
        if ramp and (refit := _best_decay(*decay, [ramp.steps_to(peak)], planned)):
            peak = max(float(rates[top]), float(f"{refit[1]:.3g}"))
    return Schedule(fit[0], peak, ramp.steps_to(peak) if ramp else warmup)


def _ramp(steps: Floats, rates: Floats) -> _Ramp | None:
    """The line through the rising rows, of which the last may lie past the peak. None if they lie on no line."""
    last = -2 if len(steps) > 2 else -1
    if rates[last] <= rates[0]:
        return None
    slope = float((rates[last] - rates[0]) / (steps[last] - steps[0]))
    origin = round(float(steps[0] - rates[0] / slope), 6)
    if len(steps) == 2 and origin not in (0, 1):
        return _Ramp(float(rates[0] / steps[0]), 0) if steps[0] > 1 and rates[0] > 0 else None
    is_straight = np.abs(slope * (steps - origin) - rates)[:-1].max() < _CLIMB * rates[-1]
    return _Ramp(slope, origin) if is_straight else None


def _best_decay(steps: Floats, rates: Floats, starts: Sequence[float], planned: float) -> tuple[Shape, float] | None:
    """The shape and its peak. Fitting against the whole plan keeps the start of a cosine from passing for a line."""
    fits = []
    for (shape, decay), start in product(_DECAYS.items(), starts):
        basis = decay(np.clip((steps - start) / max(planned - start, 1), 0, 1))
        height, floor = np.linalg.lstsq(np.column_stack([basis, np.ones_like(basis)]), rates, rcond=None)[0]
        misfit = np.abs(floor + height * basis - rates).max()
        if height > 0 and floor > -_CLIMB * height and misfit < _MISFIT * np.ptp(rates):
            fits.append((misfit, shape, float(floor + height)))
    return min(fits)[1:] if fits else None


def _holds_then_decays(shares: Floats) -> bool:
    """A plateau scheduler also holds its peak, but then falls in stairs."""
    held = int(np.argmax(shares < shares[0] - _SAME))
    return bool(held >= max(3, len(shares) / 20) and (np.diff(shares[held - 1 :]) < 0).mean() > 0.5)
