"""Works out how many examples an eval set has, from what the Trainer logs about each evaluation.

The Trainer does not log that number, but it is the product of two that it does log:

    {"eval_runtime": 2.5031, "eval_samples_per_second": 199.752}    gives 500 examples

Both are rounded, so a size is a range.
"""

import math
from collections.abc import Mapping, Sequence

from reportgen.run import RATE_ROUNDING, VALUE_ROUNDING, Final, Series
from reportgen.sources.values import as_positive, as_step

PRINTED_ROUNDING = 0.0005  # As a share. Console output has 4 significant digits.
_EVALUATIONS_USED = 50
# As a share. Some trainers round more than the Trainer does, so that the sizes of one set vary a little.
_SAME_SET_TOLERANCE = 0.03

Size = tuple[float, float]
"""The smallest and the largest possible number of examples."""


def eval_sizes(series: Mapping[str, Series], finals: Sequence[Final]) -> dict[str, Size]:
    """Return the size of each eval set, by its prefix."""
    logged = _logged_values(series, finals)
    sizes: dict[str, Size] = {}

    for key, speeds in logged.items():
        if key.endswith("samples_per_second"):
            stem = key.removesuffix("samples_per_second")  # The prefix and its separator, as in `eval_`.
            runtimes = logged.get(f"{stem}runtime", [])
            if size := _size_from_evaluations(speeds, runtimes):
                sizes[stem[:-1]] = size

    # The example scripts state the number as `eval_samples`. Under max_eval_samples, that is not always the size of the
    # curve's set, so it only counts if it does not contradict the measured size.
    for key, values in logged.items():
        if not key.endswith("_samples"):
            continue
        prefix = key.removesuffix("_samples")
        stated = as_step(values[0])
        if not stated:
            continue
        if prefix not in sizes:
            sizes[prefix] = (stated, stated)
        elif narrowed := overlap(sizes[prefix], (stated, stated)):
            sizes[prefix] = narrowed
    return sizes


def size_from_speed(rate: object, runtime: object) -> Size | None:
    """Return the sizes that a speed and a run time allow, given how they were rounded."""
    speed = as_positive(rate)
    seconds = as_positive(runtime)
    if speed is None or seconds is None:
        return None
    size = speed * seconds
    if not as_step(size):
        return None

    tolerance = RATE_ROUNDING * seconds + VALUE_ROUNDING * speed
    if _may_be_printed(speed) and _may_be_printed(seconds):
        tolerance += 2 * PRINTED_ROUNDING * size

    # The range always includes the nearest whole number.
    smallest = min(math.ceil(size - tolerance), round(size))
    largest = max(math.floor(size + tolerance), round(size))
    return smallest, largest


def size_in_row(row: Mapping[str, object], prefix: str | None) -> Size | None:
    """Return the size of the eval set with this prefix, as the values of one evaluation show it."""
    return size_from_speed(row.get(f"{prefix}_samples_per_second"), row.get(f"{prefix}_runtime"))


def overlap(first: Size, second: Size) -> Size | None:
    """Return the sizes that both allow, or None if they contradict each other."""
    low = max(first[0], second[0])
    high = min(first[1], second[1])
    return (low, high) if low <= high else None


def _logged_values(all_series: Mapping[str, Series], finals: Sequence[Final]) -> dict[str, list[float]]:
    """Return the first values of each series, and the final value of each key that has no series."""
    logged = {}
    for final in finals:
        for key, value in final.values.items():
            logged[key] = [value]
    for name, series in all_series.items():
        logged[name] = series.values[:_EVALUATIONS_USED].tolist()
    return logged


def _size_from_evaluations(speeds: list[float], runtimes: list[float]) -> Size | None:
    """Return the size of the first evaluation's set, as all evaluations of about that size show it.

    Each evaluation rounds differently, so several give a narrower range than one.
    """
    sizes = []
    for speed, runtime in zip(speeds, runtimes, strict=False):
        if size := size_from_speed(speed, runtime):
            sizes.append(size)
    if not sizes:
        return None

    similar = [size for size in sizes if _may_be_same_set(size, sizes[0])]
    lows, highs = zip(*similar, strict=True)
    if max(lows) <= min(highs):
        return max(lows), min(highs)
    # No size fits every evaluation, so return the range that covers them all.
    return min(lows), max(highs)


def _may_be_same_set(first: Size, second: Size) -> bool:
    if overlap(first, second):
        return True
    return math.isclose(first[0], second[0], rel_tol=_SAME_SET_TOLERANCE)


def _may_be_printed(value: float) -> bool:
    """Return whether a value has at most the 4 significant digits that console output has."""
    return float(f"{value:.4g}") == value
