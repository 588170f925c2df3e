"""Measures how far the headline of the kept weights falls short of the run's best."""

import math
from typing import NamedTuple

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.result.score import Score
from reportgen.analysis.smoothing import noise
from reportgen.findings.signals.curves import (
    luck_of_the_best,
    noise_against,
    sampling_error,
    starting_loss,
    unseen_noise,
)
from reportgen.run import Point, Run

STRICTER = 2  # Times `rise`, for a loss, which can creep up in a model that works, and for a reward.
# Near a perfect score any wobble is large beside the best value, so a rise is compared with at least these.
_LEAST_SCALE_OF_AN_ERROR_RATE, _LEAST_SCALE_OF_A_SHARE = 0.2, 0.4  # By default, 1 and 2 points.
_USUAL_START = 1  # A CTC loss starts at 10 or more, and a rise from 0.3 to 0.4 still matters there.
_MORE_ERRORS = 4  # Times its errors, for a high score. An accuracy of 0.88 has 20% more errors than one of 0.9.
_MATTERS = 0.05  # Of the scale of a decline.
_BEYOND_NOISE = 3
_SHARED_EXAMPLES = 2 / 3  # Both scores are of the same examples, so they differ by less than two samples would.
_EVALUATIONS_THAT_SHOW_NOISE = 10
_LARGE = 0.1  # Of the best score. Noise may explain such a gap, but then the log cannot vouch for the weights.


class Shortfall(NamedTuple):
    score: Score
    best: Point
    scale: float
    """The size that the gap is a share of."""
    noise: float
    is_noise_known: bool
    """Whether the size of the eval set or many evaluations show the noise. Otherwise it is partly assumed."""

    @property
    def gap(self) -> float:
        return abs(self.score.value - self.best.value)

    @property
    def is_clear(self) -> bool:
        return self.exceeds(_MATTERS, _BEYOND_NOISE)

    @property
    def matters(self) -> bool:
        """Return whether it is large enough to prefer the other checkpoint."""
        return self.exceeds(_MATTERS, 0)

    def exceeds(self, share: float, noise_multiple: float) -> bool:
        return self.gap > max(share * self.scale, noise_multiple * self.noise)

    @property
    def is_large(self) -> bool:
        return self.gap > _LARGE * abs(self.best.value) and (self.matters or not self.score.metric.scale)

    def in_words(self, run: Run) -> str:
        """Give the two scores with their steps."""
        own = f"{self.score.metric.label} is {self.score} at {run.at(self.score.step)}"
        return f"{own}, against {self.score.metric.show(self.best.value)} at {run.at(self.best.step)}"


def shortfall_of(facts: Facts) -> Shortfall | None:
    """Return the gravest shortfall on any set of the headline, or None if each is at its best."""
    scores = [score for score in facts.result.leading if math.isfinite(score.value)]
    saved_until = facts.result.weights.saved_until
    found = [_shortfall(one, best, facts) for one in scores if (best := one.better) and best.step <= saved_until]
    return max(found, key=lambda one: (one.is_clear, one.is_large), default=None)


def scale_of_a_decline(metric: Metric, best: float, facts: Facts) -> float:
    """Return the size that a metric's decline from its best is a share of."""
    if metric.role == "eval-loss":
        return max(abs(best), min(starting_loss(facts), _USUAL_START))
    if metric.scale is None:
        return abs(best)
    if metric.direction == "min":
        return max(best, _LEAST_SCALE_OF_AN_ERROR_RATE * metric.whole)
    return max(min(abs(best), _MORE_ERRORS * (metric.whole - best)), _LEAST_SCALE_OF_A_SHARE * metric.whole)


def _shortfall(score: Score, best: Point, facts: Facts) -> Shortfall:
    metric = score.metric
    scale = scale_of_a_decline(metric, best.value, facts)
    if metric.is_loss:
        scale = max(scale, STRICTER * abs(best.value))
    if error := math.hypot(*(sampling_error(metric, value, facts.run) for value in (score.value, best.value))):
        return Shortfall(score, best, scale, _SHARED_EXAMPLES * error, is_noise_known=True)
    # What follows the best is the decline itself. Only a median over many evaluations passes over that.
    values = metric.finite.values
    way_up = metric.sign * values[metric.finite.steps <= best.step]
    is_known = len(way_up) >= _EVALUATIONS_THAT_SHOW_NOISE
    wobble = math.sqrt(2) * max(noise_against(way_up, -1), noise(values) if is_known else 0)
    wobble = max(wobble, unseen_noise(metric.finite) * abs(best.value))
    return Shortfall(score, best, scale, wobble * (1 + luck_of_the_best(len(values)) / _BEYOND_NOISE), is_known)
