"""Chooses axis ranges that keep a curve readable, and the ticks along them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from reportgen.charts.chart import Axis
from reportgen.run import Floats
from reportgen.wording import number

if TYPE_CHECKING:  # The process that draws starts sooner without pydantic.
    from reportgen.config.schema import AxisScale, Limits

_FLATTENED = 0.15  # The share of the height below which the body of a curve cannot be read.
_MARGIN = 0.06
_LABEL_ROOM = 0.13  # The share of the height that a label beside a point needs.
_DRAWABLE = 1e100  # Keeps matplotlib's transforms far from overflow.
_TINY = 1 / _DRAWABLE
_LOG_WORTHY = 8  # Over a smaller ratio of high to low, a log axis looks like a linear one.
_DECADES_APART = 30
_MOST_NAMED_SETTINGS = 7
# The ticks within one power on a log axis. The densest choice that fits is taken.
_MULTIPLES_BY_BASE: dict[float, list[tuple[int, ...]]] = {2: [(1,)], 10: [(1, 2, 5), (1, 3), (1,)]}
_MAGNITUDES = ((1e9, "G"), (1e6, "M"), (1e3, "k"))


def value_axis(
    label: str,
    curves: Sequence[Floats],
    wanted: "Literal['auto', AxisScale]",
    keep: Sequence[float] = (),
    *,
    decades: bool = False,
) -> Axis:
    """Return the vertical axis for finite `curves`. Even a clipped axis covers the values in `keep`.

    With `decades`, curves that lie orders of magnitude apart also get a log axis.
    """
    curves = [np.clip(values, -_DRAWABLE, _DRAWABLE) for values in curves]
    low, high = min(float(values.min()) for values in curves), max(float(values.max()) for values in curves)
    if wanted in ("log", "log2"):
        # Zeros and negative values have no place on it: they are marked at its lower edge.
        least_positive = min(float(values[values > _TINY].min(initial=math.inf)) for values in curves)
        if least_positive == math.inf:
            return _padded(label, low, high, "linear")
        return _padded(label, least_positive, high, wanted)
    if decades and (floor := _floor_of_decades(curves)) is not None:
        return _padded(label, max(low, floor, _TINY), max(high, _TINY), "log")

    bodies = [_body(values) for values in curves]
    body_low, body_high = min(body[0] for body in bodies), max(body[1] for body in bodies)
    body = body_high - body_low
    is_flattened = 0 < body < _FLATTENED * (high - low)
    if wanted == "linear" or not is_flattened:
        return _padded(label, low, high, "linear")
    suits_log = low > _TINY and high > _LOG_WORTHY * low
    if suits_log and _is_readable_on_a_log_axis(body_low, body_high, low, high):
        return _padded(label, low, high, "log")
    # Clip the extremes, and leave the body a fifth of the height or more.
    kept = np.clip([max(low, body_low - 2 * body), min(high, body_high + 2 * body), *keep], low, high)
    return _padded(label, float(kept.min()), float(kept.max()), "linear")


def opened_up(axis: Axis, curves: Sequence[Floats], telling: Floats) -> Axis:
    """Return a log axis instead if this one flattens the `telling` values and a log axis would not."""
    low, high = min(float(values.min()) for values in curves), max(float(values.max()) for values in curves)
    if axis.scale != "linear" or not len(telling) or not _TINY < low < high < _DRAWABLE:
        return axis
    is_flattened = np.ptp(telling) < _FLATTENED * (axis.high - axis.low)
    if is_flattened and _is_readable_on_a_log_axis(telling.min(), telling.max(), low, high):
        return _padded(axis.label, low, high, "log")
    return axis


def _is_readable_on_a_log_axis(part_low: float, part_high: float, low: float, high: float) -> bool:
    return math.log(part_high / part_low) > _FLATTENED * math.log(high / low)


def _floor_of_decades(curves: Sequence[Floats]) -> float | None:
    """Return the lower end of a log axis if the curves lie too far apart for a linear one, and otherwise None."""
    levels = [float(np.median(values)) for values in curves]
    lowest = min((level for level in levels if level > 0), default=math.inf)
    if min(levels) >= 0 and max(levels) > _DECADES_APART * lowest:
        return lowest / 10
    return None


def with_room(axis: Axis, value: float, *, below: bool, labels: float = 1) -> Axis:
    """Widen an axis, if necessary, so that this many labels fit below or above a value."""
    if not axis.low <= value <= axis.high:
        return axis
    forth, back = (float, float) if axis.scale == "linear" else (math.log, math.exp)
    room = labels * _LABEL_ROOM * (forth(axis.high) - forth(axis.low))
    if below:
        return replace(axis, low=min(axis.low, back(forth(value) - room)))
    return replace(axis, high=max(axis.high, back(forth(value) + room)))


def with_limits(axis: Axis, limits: "Limits") -> Axis:
    """Apply the user's limits. A limit that would leave no axis, such as 0 on a log axis, is ignored."""
    low, high = (own if limit is None else limit for limit, own in zip(limits, (axis.low, axis.high), strict=True))
    if axis.scale != "linear" and low <= 0:
        low = axis.low
    if low < high:
        return replace(axis, low=low, high=high)
    return axis


def share_of(axis: Axis, value: float) -> float:
    """Return how far along the axis a value lies, from 0 to 1."""
    if axis.scale == "linear":
        return (value - axis.low) / (axis.high - axis.low)
    return math.log(max(value, _TINY) / axis.low) / math.log(axis.high / axis.low)


def setting_axis(label: str, values: Sequence[float]) -> Axis:
    """Return the axis for the values of a setting. It is logarithmic if they span about a decade or more."""
    low, high = min(values), max(values)
    spans_factors = low > 0 and high >= _LOG_WORTHY * low
    axis = _padded(label, low, high, "log" if spans_factors else "linear")
    if len(set(values)) > _MOST_NAMED_SETTINGS:
        return axis
    marked = sorted(set(values))
    return replace(axis, marks=tuple(zip(marked, _aligned([number(value, 3) for value in marked], axis), strict=True)))


def position_axis(label: str, end: float, *, whole: bool, log_from: float | None = None) -> Axis:
    """Return the horizontal axis up to `end`. With `log_from`, it is logarithmic and starts there."""
    if not end > _TINY:
        end = 1
    if log_from is not None and _TINY < log_from < end:
        return _padded(label, log_from, end, "log")
    return Axis(label, -0.02 * end, 1.03 * end, whole=whole)


def ticks(axis: Axis, most: int = 6) -> list[tuple[float, str]]:
    """Return the place and label of each tick on an axis."""
    if axis.marks:
        return list(axis.marks)
    if axis.scale == "linear":
        values = _round_values(axis.low, axis.high, most, axis.whole)
    else:
        values = _powers(axis, most)
    if axis.whole and len(values) > 1 and values[1] - values[0] >= 1000 and values[-1] >= 10_000:
        return list(zip(values, _abbreviated(values), strict=True))
    digits = next((digits for digits in range(3, 12) if all(_says(value, digits) for value in values)), 3)
    return list(zip(values, _aligned([number(value, digits) for value in values], axis), strict=True))


def _abbreviated(values: list[float]) -> list[str]:
    size, letter = next((size, letter) for size, letter in _MAGNITUDES if values[-1] >= size)
    return [f"{value / size:g}{letter}" if value else "0" for value in values]


def _says(value: float, digits: int) -> bool:
    return math.isclose(float(f"{value:.{digits}g}"), value, rel_tol=1e-12) or math.frexp(value)[0] == 0.5


def _aligned(labels: list[str], axis: Axis) -> list[str]:
    """Give all labels of an axis one notation: 0.5, 1.0, 1.5, and not 5e-4, 0.001."""
    if axis.scale == "log2" or (axis.scale == "log" and not any("e" in label for label in labels)):
        return labels
    if any("e" in label for label in labels):
        parts = [f"{float(label.replace(',', '')):.6e}".split("e") for label in labels]
        return [f"{float(mantissa):g}e{int(exponent)}" if float(mantissa) else "0" for mantissa, exponent in parts]
    decimals = max((len(label.partition(".")[2]) for label in labels), default=0)
    if not decimals:
        return labels
    return [f"{float(label.replace(',', '')):.{decimals}f}" for label in labels]


def _body(values: Floats) -> tuple[float, float]:
    """Return the range of a curve without its start and its rare extremes."""
    if len(values) < 8:
        return float(values.min()), float(values.max())
    later = values[max(1, len(values) // 20) :]
    low, high = np.quantile(later[:: 1 + len(later) // 10_000], [0.02, 0.98], method="nearest")
    return float(low), float(high)


def _padded(label: str, low: float, high: float, scale: "AxisScale") -> Axis:
    if scale != "linear":
        is_nearly_flat = high <= 1.5 * low
        room = max((high / low) ** _MARGIN, 2 if is_nearly_flat else 1.05)
        return Axis(label, low / room, high * room, scale)
    size = max(abs(low), abs(high))
    room = _MARGIN * (high - low)
    if high - low <= max(1e-7 * size, _TINY):  # A constant, as far as a 32-bit float can tell.
        room = size
    if room <= _TINY:
        room = 1
    return Axis(label, low - room, high + room)


def _round_values(low: float, high: float, most: int, whole: bool) -> list[float]:
    rough = max((high - low) / most, 1 if whole else 0)
    power = 10.0 ** math.floor(math.log10(rough))
    gap = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough * (1 - 1e-9))
    return [float(f"{index * gap:.15g}") for index in range(math.ceil(low / gap), math.floor(high / gap) + 1)]


def _powers(axis: Axis, most: int) -> list[float]:
    base = 2.0 if axis.scale == "log2" else 10.0
    exponents = range(math.floor(math.log(axis.low, base)), math.ceil(math.log(axis.high, base)) + 1)
    for multiples in _MULTIPLES_BY_BASE[base]:
        values = [
            value for power in exponents for one in multiples if axis.low <= (value := one * base**power) <= axis.high
        ]
        if len(values) <= most + 1:
            break
    if len(values) < 3 and axis.scale == "log":
        return _round_values(axis.low, axis.high, most, whole=False)
    return values[:: math.ceil(len(values) / (most + 1)) or 1]
