"""Measures how far the headline of the kept weights falls short of the run's best.

If the kept weights have an accuracy of 0.85 and another checkpoint has 0.90, the gap is 0.05. A Shortfall holds what
is needed to judge that gap: the scale that it is a share of, and the noise.
"""

import math
from typing import NamedTuple

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.result.score import Score
from reportgen.analysis.smoothing import noise
from reportgen.findings.signals.curves import (
    CLEAR_STD_ERRORS,
    assumed_noise,
    noise_against,
    sampling_error,
    selection_bias,
    starting_loss,
)
from reportgen.run import Point, Run

# A loss can creep up in a model that works. So a loss, and also a reward, has to decline this many times as far.
LOSS_OR_REWARD_FACTOR = 2

# Near a perfect score any noise is large beside the best value, so a decline is compared with at least these.
_MIN_SCALE_OF_AN_ERROR_RATE = 0.2  # By default, a decline then has to be 1 point.
_MIN_SCALE_OF_A_SHARE = 0.4  # By default, 2 points.
_USUAL_STARTING_LOSS = 1  # A CTC loss starts at 10 or more, and a rise from 0.3 to 0.4 still matters there.
# The scale of a high score is this many times its errors. An accuracy of 0.88 has 20% more errors than one of 0.9.
_SCALE_PER_ERROR = 4

# A low error rate can get much worse by less than 1 point.
_MANY_MORE_ERRORS_SHARE = 0.5  # So a WER of 1% has to reach 1.5%, if the eval set is large enough to show that.
_FEWEST_COUNTED_ERRORS = 10  # Below this, the square root understates how much a count varies.
_ASSUMED_EXAMPLES = 1000  # If the log does not show the size of the eval set.

_MIN_SHARE_OF_SCALE = 0.05  # A smaller gap does not matter.
_CLEAR_NOISE_MULTIPLE = 3
_LARGE_SHARE_OF_BEST = 0.1  # Noise may explain such a gap, but then the log cannot vouch for the weights.

_SAME_EXAMPLES_FACTOR = 2 / 3  # Both scores are of the same examples, so they differ by less than two samples would.
_MIN_EVALUATIONS_TO_MEASURE_NOISE = 10


class Shortfall(NamedTuple):
    score: Score
    """The score of the kept weights."""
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
    def matters(self) -> bool:
        """Return whether the gap is large enough to prefer the other checkpoint, if it is not noise."""
        return self.exceeds(_MIN_SHARE_OF_SCALE, noise_multiple=0)

    @property
    def is_clear(self) -> bool:
        """Return whether the gap matters, and is also beyond the noise."""
        return self.exceeds(_MIN_SHARE_OF_SCALE, _CLEAR_NOISE_MULTIPLE)

    @property
    def is_large(self) -> bool:
        """Return whether the gap is large beside the best score, whatever the noise."""
        if self.score.metric.scale and not self.matters:
            return False
        return self.gap > _LARGE_SHARE_OF_BEST * abs(self.best.value)

    def exceeds(self, share: float, noise_multiple: float) -> bool:
        return self.gap > max(share * self.scale, noise_multiple * self.noise)

    def describe(self, run: Run) -> str:
        """Write the two scores with their steps."""
        metric = self.score.metric
        kept = f"{self.score} at {run.at(self.score.step)}"
        best = f"{metric.show(self.best.value)} at {run.at(self.best.step)}"
        return f"{metric.label} is {kept}, against {best}"


def shortfall_of(facts: Facts) -> Shortfall | None:
    """Return the most serious shortfall on any eval set of the headline, or None if each is at its best."""
    shortfalls = []
    for score in facts.result.leading:
        if not math.isfinite(score.value):
            continue
        best = score.better
        if best and best.step <= facts.result.weights.saved_until:
            shortfalls.append(measure_shortfall(score, best, facts))
    return max(shortfalls, key=lambda gap: (gap.is_clear, gap.is_large), default=None)


def scale_of_a_decline(metric: Metric, best: float, facts: Facts) -> float:
    """Return the size that a metric's decline from its best is a share of."""
    if metric.role == "eval-loss":
        start = min(starting_loss(facts), _USUAL_STARTING_LOSS)
        return max(abs(best), start)
    if metric.scale is None:
        return abs(best)
    if metric.direction == "min":
        return max(best, _min_scale_of_an_error_rate(metric, best, facts.run))
    errors = metric.whole - best
    scale = min(abs(best), _SCALE_PER_ERROR * errors)
    return max(scale, _MIN_SCALE_OF_A_SHARE * metric.whole)


def _min_scale_of_an_error_rate(metric: Metric, best: float, run: Run) -> float:
    """Return the scale at which a rise of 1 point matters, or a smaller rise if that adds many errors."""
    examples = max(run.eval_sizes.get(metric.series.prefix or "", [_ASSUMED_EXAMPLES]))
    errors = max(best / metric.whole * examples, _FEWEST_COUNTED_ERRORS)
    # A count of rare errors varies by its square root.
    added_errors = max(_MANY_MORE_ERRORS_SHARE * errors, CLEAR_STD_ERRORS * math.sqrt(errors))
    scale = added_errors / examples / _MIN_SHARE_OF_SCALE
    return min(scale, _MIN_SCALE_OF_AN_ERROR_RATE) * metric.whole


def measure_shortfall(score: Score, best: Point, facts: Facts) -> Shortfall:
    metric = score.metric
    scale = scale_of_a_decline(metric, best.value, facts)
    if metric.is_loss:
        scale = max(scale, LOSS_OR_REWARD_FACTOR * abs(best.value))

    # The size of the eval set gives the noise, if the log shows it.
    std_error = math.hypot(
        sampling_error(metric, score.value, facts.run),
        sampling_error(metric, best.value, facts.run),
    )
    if std_error:
        return Shortfall(score, best, scale, _SAME_EXAMPLES_FACTOR * std_error, is_noise_known=True)

    # What follows the best is the decline itself. Only a median over many evaluations, as in `noise`, passes over it.
    series = metric.finite
    costs_until_best = metric.sign * series.values[series.steps <= best.step]
    is_noise_known = len(costs_until_best) >= _MIN_EVALUATIONS_TO_MEASURE_NOISE
    evaluation_noise = noise_against(costs_until_best, -1)
    if is_noise_known:
        evaluation_noise = max(evaluation_noise, noise(series.values))
    gap_noise = max(math.sqrt(2) * evaluation_noise, assumed_noise(series) * abs(best.value))
    gap_noise *= 1 + selection_bias(len(series)) / _CLEAR_NOISE_MULTIPLE
    return Shortfall(score, best, scale, gap_noise, is_noise_known)
