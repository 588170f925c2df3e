"""Chooses axis ranges that keep a curve readable, and the ticks along them.

A few extreme values, such as the first losses of a run, can squeeze the rest of a curve into a flat line. That rest
is called the curve's body here. If the body would be flat, the axis becomes logarithmic or leaves out the extremes.
A curve that falls over more than a decade gets a log axis in any case, which shows both its start and its end.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from reportgen.charts.chart import Axis
from reportgen.run import Floats
from reportgen.wording import number

if TYPE_CHECKING:  # The process that draws starts sooner without pydantic.
    from reportgen.config.schema import AxisScale, Limits

_MIN_READABLE_SHARE = 0.15  # The share of the height below which the body of a curve cannot be read.
_MARGIN = 0.06  # The share of the values' range that is left free at each end of an axis.
_LABEL_ROOM = 0.13  # The share of the height that a label beside a point needs.
_LARGEST_DRAWN = 1e100  # Keeps matplotlib's transforms far from overflow.
_TINY = 1 / _LARGEST_DRAWN
_MIN_LOG_RATIO = 8  # Over a smaller ratio of high to low, a log axis looks like a linear one.
_DECADE = 10
_OUTLIER_RATIO = 1000  # A start this many times above the body of its curve would waste most of a log axis.
_MOST_ZEROS_ON_LOG_AXIS = 0.1  # As a share of a curve's values. The Trainer rounds a tiny loss to 0.
_FEWEST_LOG_TICKS = 5  # With fewer, a reader cannot tell the values between them.
_FAR_APART_RATIO = 30  # Curves whose medians differ by a larger factor do not fit one linear axis.
_MIN_POINTS_TO_TRIM = 8  # The body of a shorter curve is the whole curve.
_MOST_NAMED_SETTINGS = 7  # A setting with up to this many values gets a tick at each value.

# The ticks within one power on a log axis. The densest choice that fits is taken.
_MULTIPLES_BY_BASE: dict[float, list[tuple[int, ...]]] = {2: [(1,)], 10: [(1, 2, 5), (1, 3), (1,)]}
_FINE_MULTIPLES = (1, 2, 3, 5, 7)  # For an axis of about one decade.


def value_axis(
    label: str,
    curves: Sequence[Floats],
    scale: "Literal['auto', AxisScale]",
    keep: Sequence[float] = (),
    *,
    log_if_far_apart: bool = False,
) -> Axis:
    """Return the vertical axis for finite `curves`. Even a clipped axis covers the values in `keep`.

    With `log_if_far_apart`, curves that lie orders of magnitude apart also get a log axis.
    """
    curves = [np.clip(values, -_LARGEST_DRAWN, _LARGEST_DRAWN) for values in curves]
    low, high = _full_range(curves)

    if scale in ("log", "log2"):
        # Zeros and negative values have no place on a log axis, so they are marked at its lower edge.
        least_positive = _least_positive(curves)
        if least_positive == math.inf:
            return _padded_axis(label, low, high, "linear")
        return _padded_axis(label, least_positive, high, scale)

    if log_if_far_apart:
        floor = _log_floor_if_far_apart(curves)
        if floor is not None:
            return _padded_axis(label, max(low, floor, _TINY), max(high, _TINY), "log")

    bodies = [_body_range(values) for values in curves]
    body_low = min(bottom for bottom, _ in bodies)
    body_high = max(top for _, top in bodies)
    body_height = body_high - body_low
    is_flattened = 0 < body_height < _MIN_READABLE_SHARE * (high - low)
    if scale == "linear" or not is_flattened:
        return _padded_axis(label, low, high, "linear")

    suits_log = low > _TINY and high > _MIN_LOG_RATIO * low
    if suits_log and _is_readable_on_log_axis(body_low, body_high, low, high):
        return _padded_axis(label, low, high, "log")

    # Clip the extremes, and leave the body a fifth of the height or more.
    clipped_low = max(low, body_low - 2 * body_height)
    clipped_high = min(high, body_high + 2 * body_height)
    covered = np.clip([clipped_low, clipped_high, *keep], low, high)
    return _padded_axis(label, float(covered.min()), float(covered.max()), "linear")


def log_axis_if_falling(label: str, curves: Sequence[Floats], keep: Sequence[float] = ()) -> Axis | None:
    """Return a log axis for all of the curves if one falls over more than a decade, and otherwise None.

    A few zeros are left to be marked at the lower edge, unless `keep` has one.
    """
    low, high = _full_range(curves)
    if low < 0 or high > _LARGEST_DRAWN or any(value <= _TINY for value in keep):
        return None
    if any(np.mean(values <= _TINY) > _MOST_ZEROS_ON_LOG_AXIS for values in curves):
        return None

    positive_curves = [values[values > _TINY] for values in curves]
    if not any(_falls_over_a_decade(values) for values in positive_curves):
        return None

    least_positive = _least_positive(curves)
    bodies = [_body_range(values) for values in positive_curves]
    body_low = min(bottom for bottom, _ in bodies)
    body_high = max(top for _, top in bodies)
    has_outliers = high > _OUTLIER_RATIO * body_high or body_low > _OUTLIER_RATIO * least_positive
    if has_outliers and not _is_readable_on_log_axis(body_low, body_high, least_positive, high):
        return None
    return _padded_axis(label, least_positive, high, "log")


def setting_axis(label: str, values: Sequence[float]) -> Axis:
    """Return the axis for the values of a setting. It is logarithmic if they span about a decade or more."""
    low, high = min(values), max(values)
    if low > 0 and high >= _MIN_LOG_RATIO * low:
        axis = _padded_axis(label, low, high, "log")
    else:
        axis = _padded_axis(label, low, high, "linear")

    distinct = sorted(set(values))
    if len(distinct) > _MOST_NAMED_SETTINGS:
        return axis
    labels = _unify_notation([number(value, 3) for value in distinct], axis)
    return replace(axis, marks=tuple(zip(distinct, labels, strict=True)))


def position_axis(label: str, end: float, *, whole: bool, log_from: float | None = None) -> Axis:
    """Return the horizontal axis up to `end`. With `log_from`, it is logarithmic and starts there."""
    if not end > _TINY:
        end = 1
    if log_from is not None and _TINY < log_from < end:
        return _padded_axis(label, log_from, end, "log")
    return Axis(label, -0.02 * end, 1.03 * end, whole=whole)


def switch_to_log_if_flat(axis: Axis, curves: Sequence[Floats], important: Floats) -> Axis:
    """Return a log axis instead if this one flattens the `important` values and a log axis would not."""
    low, high = _full_range(curves)
    if axis.scale != "linear" or not len(important):
        return axis
    if not (low > _TINY and 2 * low < high < _LARGEST_DRAWN):  # Within a factor of 2, a log axis spreads nothing out.
        return axis
    is_flattened = np.ptp(important) < _MIN_READABLE_SHARE * (axis.high - axis.low)
    if is_flattened and _is_readable_on_log_axis(important.min(), important.max(), low, high):
        return _padded_axis(axis.label, low, high, "log")
    return axis


def make_room_for_labels(axis: Axis, value: float, *, below: bool, labels: float = 1) -> Axis:
    """Widen an axis, if necessary, so that this many labels fit below or above a value."""
    if not axis.low <= value <= axis.high:
        return axis

    to_height: Callable[[float], float]
    to_value: Callable[[float], float]
    if axis.scale == "linear":
        to_height, to_value = float, float
    else:
        to_height, to_value = math.log, math.exp

    room = labels * _LABEL_ROOM * (to_height(axis.high) - to_height(axis.low))
    if below:
        needed_low = to_value(to_height(value) - room)
        return replace(axis, low=min(axis.low, needed_low))
    needed_high = to_value(to_height(value) + room)
    return replace(axis, high=max(axis.high, needed_high))


def apply_limits(axis: Axis, limits: "Limits") -> Axis:
    """Apply the user's limits. A limit that would leave no axis, such as 0 on a log axis, is ignored."""
    low, high = limits
    if low is None:
        low = axis.low
    if high is None:
        high = axis.high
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


def ticks(axis: Axis, most: int = 6) -> list[tuple[float, str]]:
    """Return the place and label of each tick on an axis."""
    if axis.marks:
        return list(axis.marks)
    if axis.scale == "linear":
        values = _linear_ticks(axis.low, axis.high, most, axis.whole)
    else:
        values = _log_ticks(axis, most)

    are_thousands_apart = len(values) > 1 and values[1] - values[0] >= 1000
    if axis.whole and are_thousands_apart and values[-1] >= 10_000:
        labels = _abbreviate(values)
    else:
        digits = _digits_needed(values)
        labels = _unify_notation([number(value, digits) for value in values], axis)
    return list(zip(values, labels, strict=True))


def _full_range(curves: Sequence[Floats]) -> tuple[float, float]:
    """Return the lowest and the highest value of all curves."""
    low = min(float(values.min()) for values in curves)
    high = max(float(values.max()) for values in curves)
    return low, high


def _least_positive(curves: Sequence[Floats]) -> float:
    """Return the lowest value that a log axis can show, or infinity if there is none."""
    least = math.inf
    for values in curves:
        positive = values[values > _TINY]
        least = min(least, float(positive.min(initial=math.inf)))
    return least


def _body_range(values: Floats) -> tuple[float, float]:
    """Return the lowest and the highest value of a curve without its start and its rare extremes."""
    if len(values) < _MIN_POINTS_TO_TRIM:
        return float(values.min()), float(values.max())
    after_start = values[max(1, len(values) // 20) :]
    sample = after_start[:: 1 + len(after_start) // 10_000]
    low, high = np.quantile(sample, [0.02, 0.98], method="nearest")
    return float(low), float(high)


def _falls_over_a_decade(values: Floats) -> bool:
    """Return whether a positive curve starts more than ten times above a level that it later reaches.

    In a long curve, both are medians of a twentieth of the rows, so that noise is not taken for a fall.
    """
    stretches = np.array_split(values, min(len(values), 20))
    levels = [float(np.median(stretch)) for stretch in stretches]
    start = max(float(values[0]), *levels[:3])
    return start > _DECADE * min(levels[levels.index(max(levels[:3])) :])


def _log_floor_if_far_apart(curves: Sequence[Floats]) -> float | None:
    """Return the lower end of a log axis if the curves lie too far apart for a linear one, and otherwise None."""
    medians = [float(np.median(values)) for values in curves]
    lowest_positive = min((median for median in medians if median > 0), default=math.inf)
    if min(medians) >= 0 and max(medians) > _FAR_APART_RATIO * lowest_positive:
        return lowest_positive / 10
    return None


def _is_readable_on_log_axis(part_low: float, part_high: float, low: float, high: float) -> bool:
    """Return whether a part of the values would get enough of a log axis from `low` to `high`."""
    return math.log(part_high / part_low) > _MIN_READABLE_SHARE * math.log(high / low)


def _padded_axis(label: str, low: float, high: float, scale: "AxisScale") -> Axis:
    """Return an axis that covers `low` to `high`, with a margin at each end."""
    if scale != "linear":
        is_nearly_flat = high <= 1.5 * low
        least_factor = 2 if is_nearly_flat else 1.05
        factor = max((high / low) ** _MARGIN, least_factor)
        return Axis(label, low / factor, high * factor, scale)

    magnitude = max(abs(low), abs(high))
    is_constant = high - low <= max(1e-7 * magnitude, _TINY)  # As far as a 32-bit float can tell.
    if is_constant:
        margin = magnitude
    else:
        margin = _MARGIN * (high - low)
    if margin <= _TINY:
        margin = 1
    return Axis(label, low - margin, high + margin)


def _linear_ticks(low: float, high: float, most: int, whole: bool) -> list[float]:
    """Return evenly spaced round numbers from `low` to `high`."""
    least_gap = (high - low) / most
    if whole:
        least_gap = max(least_gap, 1)
    gap = _round_gap_up(least_gap)
    first = math.ceil(low / gap)
    last = math.floor(high / gap)
    # Rounding to 15 digits turns 3 * 0.1 into 0.3, and not 0.30000000000000004.
    return [float(f"{index * gap:.15g}") for index in range(first, last + 1)]


def _round_gap_up(gap: float) -> float:
    """Round up to 1, 2 or 5 times a power of ten: 0.13 gives 0.2, and 700 gives 1000."""
    power = 10.0 ** math.floor(math.log10(gap))
    for factor in (1, 2, 5):
        if factor * power >= gap * (1 - 1e-9):  # The margin is for float errors.
            return factor * power
    return 10 * power


def _log_ticks(axis: Axis, most: int) -> list[float]:
    """Return the ticks of a log axis, such as 1, 2, 5, 10, 20, or only 1, 10, 100 if the range is wide."""
    base = 2.0 if axis.scale == "log2" else 10.0
    denser: list[float] = []
    for multiples in _MULTIPLES_BY_BASE[base]:
        values = _multiples_of_powers(axis, base, multiples)
        if len(values) < _FEWEST_LOG_TICKS and 0 < len(denser) <= most + 2:
            return denser  # One tick too many is better than too few.
        if len(values) <= most + 1:
            break
        denser = values
    if len(values) <= 3 and axis.scale == "log":
        finer = _multiples_of_powers(axis, base, _FINE_MULTIPLES)
        if 3 < len(finer) <= most + 1:
            return finer
    if len(values) < 3 and axis.scale == "log":
        return _linear_ticks(axis.low, axis.high, most, whole=False)
    stride = max(1, math.ceil(len(values) / (most + 1)))
    return values[::stride]


def _multiples_of_powers(axis: Axis, base: float, multiples: Sequence[int]) -> list[float]:
    """Return each multiple of a power of `base` that lies on the axis, in rising order."""
    lowest_exponent = math.floor(math.log(axis.low, base))
    highest_exponent = math.ceil(math.log(axis.high, base))
    values = []
    for exponent in range(lowest_exponent, highest_exponent + 1):
        for multiple in multiples:
            value = multiple * base**exponent
            if axis.low <= value <= axis.high:
                values.append(value)
    return values


def _abbreviate(values: list[float]) -> list[str]:
    """Write rising values in the unit that suits the last one: 0, 5k, 10k, or 0, 0.5M, 1M."""
    if values[-1] >= 1e9:
        unit, letter = 1e9, "G"
    elif values[-1] >= 1e6:
        unit, letter = 1e6, "M"
    else:
        unit, letter = 1e3, "k"
    return [f"{value / unit:g}{letter}" if value else "0" for value in values]


def _digits_needed(values: list[float]) -> int:
    """Return the fewest significant digits that write every value exactly. It is 3 if even 11 are too few."""
    for digits in range(3, 12):
        if all(_fits_in_digits(value, digits) for value in values):
            return digits
    return 3


def _fits_in_digits(value: float, digits: int) -> bool:
    """Return whether rounding keeps a value as it is. A power of two, as on a log2 axis, may always be rounded."""
    rounded = float(f"{value:.{digits}g}")
    is_power_of_two = math.frexp(value)[0] == 0.5
    return math.isclose(rounded, value, rel_tol=1e-12) or is_power_of_two


def _unify_notation(labels: list[str], axis: Axis) -> list[str]:
    """Give all labels of an axis one notation: 0.5, 1.0, 1.5, and not 5e-4, 0.001."""
    if axis.scale == "log2":
        return labels
    if any("e" in label for label in labels):
        return [_in_exponent_notation(_parse_label(label)) for label in labels]
    if axis.scale == "log":
        return labels
    decimals = max((len(label.partition(".")[2]) for label in labels), default=0)
    if not decimals:
        return labels
    return [f"{_parse_label(label):.{decimals}f}" for label in labels]


def _parse_label(label: str) -> float:
    return float(label.replace(",", ""))


def _in_exponent_notation(value: float) -> str:
    """Write 0.0015 as 1.5e-3, and zero as 0."""
    mantissa, exponent = f"{value:.6e}".split("e")
    if not float(mantissa):
        return "0"
    return f"{float(mantissa):g}e{int(exponent)}"
