"""Gives a 95% interval to a share of right examples, or to a rate of errors."""

import math

import numpy as np

from reportgen.run import Ints

Interval = tuple[float, float]

Z = 1.959964  # For 95%.
_RESAMPLES, _BATCHES = 2000, 20


def bootstrap(errors: Ints, lengths: Ints) -> Interval:
    """Resample the examples. Those with the same two counts are drawn together, so many take no longer than few."""
    base = int(lengths.max()) + 1
    pairs, counts = np.unique(errors * base + lengths, return_counts=True)
    random = np.random.default_rng(0)
    batches = (random.multinomial(len(errors), counts / len(errors), _RESAMPLES // _BATCHES) for _ in range(_BATCHES))
    rates = np.concatenate([(drawn @ (pairs // base)) / np.maximum(drawn @ (pairs % base), 1) for drawn in batches])
    low, high = np.quantile(rates, [0.025, 0.975]).tolist()
    return low, high


def by_formula(errors: Ints, lengths: Ints) -> Interval:
    """Return Wilson's interval, widened by how much the errors cluster in examples. It is quick, and suits few."""
    total = max(int(lengths.sum()), 1)
    rate = float(errors.sum() / total)
    variance = float(np.square(errors - rate * lengths).sum()) / total**2
    if rate > 1:
        return max(rate - Z * math.sqrt(variance), 0), rate + Z * math.sqrt(variance)
    return wilson(rate, min(total, rate * (1 - rate) / variance) if variance and rate < 1 else len(errors))


def wilson(share: float, examples: float) -> Interval:
    """Return Wilson's 95% interval for a share of independent examples."""
    middle = share + Z**2 / (2 * examples)
    reach = Z * math.sqrt(share * (1 - share) / examples + (Z / (2 * examples)) ** 2)
    scale = 1 + Z**2 / examples
    return max((middle - reach) / scale, 0), min((middle + reach) / scale, 1)
