"""Gives a 95% confidence interval to a share of right examples, or to a rate of errors.

A rate of errors, such as WER, comes from two counts for each example: `errors` and `lengths`. The rate is the sum of
the errors divided by the sum of the lengths.
"""

import math

import numpy as np

from reportgen.run import Ints

Interval = tuple[float, float]

# 95% of a normal distribution lies within this many standard deviations of its mean.
_Z = 1.959964
_RESAMPLES = 2000
# The resamples are drawn in this many batches, and only one batch is kept at a time.
_BATCHES = 20


def bootstrap_interval(errors: Ints, lengths: Ints) -> Interval:
    """Return an interval for a rate of errors by resampling the examples.

    Examples with the same two counts are drawn as one group, so many examples take no longer than few.
    """
    # Encode both counts in one integer, so that np.unique can find the groups.
    base = int(lengths.max()) + 1
    groups, group_sizes = np.unique(errors * base + lengths, return_counts=True)
    group_errors = groups // base
    group_lengths = groups % base

    examples = len(errors)
    random = np.random.default_rng(0)
    rates = []
    for _ in range(_BATCHES):
        # Each row is one resample, and says how often it drew from each group.
        drawn = random.multinomial(examples, group_sizes / examples, _RESAMPLES // _BATCHES)
        rates.append((drawn @ group_errors) / np.maximum(drawn @ group_lengths, 1))
    low, high = np.quantile(np.concatenate(rates), [0.025, 0.975]).tolist()
    return low, high


def clustered_wilson_interval(errors: Ints, lengths: Ints) -> Interval:
    """Return Wilson's interval for a rate of errors, widened by how much the errors cluster in examples.

    This is quick, and it suits a small number of examples.
    """
    total_length = max(int(lengths.sum()), 1)
    rate = float(errors.sum() / total_length)
    variance = float(np.square(errors - rate * lengths).sum()) / total_length**2
    if rate > 1:
        # Wilson's interval is defined only for a share, so use the normal approximation.
        margin = _Z * math.sqrt(variance)
        return max(rate - margin, 0), rate + margin
    if variance and rate < 1:
        # A share of this many independent trials would have the same variance.
        effective_size = rate * (1 - rate) / variance
        return wilson(rate, min(total_length, effective_size))
    return wilson(rate, len(errors))


def wilson(share: float, examples: float) -> Interval:
    """Return Wilson's 95% interval for a share of independent examples."""
    middle = share + _Z**2 / (2 * examples)
    margin = _Z * math.sqrt(share * (1 - share) / examples + (_Z / (2 * examples)) ** 2)
    scale = 1 + _Z**2 / examples
    low = (middle - margin) / scale
    high = (middle + margin) / scale
    return max(low, 0), min(high, 1)
