"""Works out how many examples an eval set has, from what the Trainer logs about each evaluation."""

import math

from reportgen.run import RATE_ROUNDING, VALUE_ROUNDING, Run
from reportgen.sources.values import as_positive, as_step

PRINTED_ROUNDING = 0.0005  # Console output has 4 significant digits.
_EVALUATIONS_USED = 50
_SAME_SET = 0.03  # As a share. Some trainers round more than the Trainer does, so that their sizes waver.

Size = tuple[float, float]
"""The smallest and the largest possible number of examples."""


def size_from(rate: object, runtime: object) -> Size | None:
    """Return the sizes that a speed and a run time allow, given how they were rounded."""
    speed, seconds = as_positive(rate), as_positive(runtime)
    if speed is None or seconds is None or not as_step(speed * seconds):
        return None
    size = speed * seconds
    tolerance = RATE_ROUNDING * seconds + VALUE_ROUNDING * speed
    if float(f"{speed:.4g}") == speed and float(f"{seconds:.4g}") == seconds:  # As the console prints them.
        tolerance += 2 * PRINTED_ROUNDING * size
    return min(math.ceil(size - tolerance), round(size)), max(math.floor(size + tolerance), round(size))


def overlap(one: Size, other: Size) -> Size | None:
    """Return the sizes that both allow, or None if they contradict each other."""
    low, high = max(one[0], other[0]), min(one[1], other[1])
    return (low, high) if low <= high else None


def _common_size(sizes: list[Size]) -> Size:
    """Return the size of the first evaluation's set, as all evaluations of about that size show it."""
    first = sizes[0]
    alike = [size for size in sizes if overlap(size, first) or math.isclose(size[0], first[0], rel_tol=_SAME_SET)]
    lows, highs = zip(*alike, strict=True)
    if max(lows) <= min(highs):
        return max(lows), min(highs)
    return min(lows), max(highs)


def eval_sizes(run: Run) -> dict[str, Size]:
    """Return the size of each eval set, by its prefix. Evaluations round differently, so several tell more."""
    logged = {key: [value] for final in run.final for key, value in final.values.items()}
    logged |= {name: series.values[:_EVALUATIONS_USED].tolist() for name, series in run.series.items()}
    sizes: dict[str, Size] = {}
    for key, values in logged.items():
        stem = key.removesuffix("samples_per_second")
        if stem == key:
            continue
        if each := list(filter(None, map(size_from, values, logged.get(f"{stem}runtime", [])))):
            sizes[stem[:-1]] = _common_size(each)
    for key, values in logged.items():
        # The example scripts state the number, but under max_eval_samples not always that of the curve's set.
        if (prefix := key.removesuffix("_samples")) != key and (stated := as_step(values[0])):
            sizes[prefix] = overlap(sizes.get(prefix, (stated, stated)), (stated, stated)) or sizes[prefix]
    return sizes
