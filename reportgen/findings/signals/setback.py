"""An evaluation that ends worse than its best, by more than its noise."""

import math
from dataclasses import dataclass

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.metrics.units import as_fraction
from reportgen.analysis.smoothing import MIN_FOR_NOISE, median_smoothed, noise
from reportgen.config.schema import Thresholds
from reportgen.findings.signals.jumps import starting_loss
from reportgen.run import Floats, Point
from reportgen.wording import percent, whole

MIN_EVALUATIONS = 3  # Two show a direction, but no turn.

# Near a perfect score any wobble is large beside the best value, so a rise is held against this much of the start.
_LEAST_SCALE_OF_START = 0.1
_USUAL_START = 1  # A CTC loss starts at 10 or more, and a rise from 0.3 to 0.4 still matters there.
# A first row that averages many steps hides where the loss began. A new classifier's begins at a coin toss or above.
_LEAST_START_OF_A_CLASSIFIER = math.log(2)
_SHARES_OF_EXAMPLES = ("accuracy", "acc", "f1")
_SCORES_OF_A_CLASSIFIER = (*_SHARES_OF_EXAMPLES, "matthews_correlation", "mcc")
_UNSMOOTHED_MULTIPLE = 2  # Without an estimate of the noise, the rise has to be this many times as large.
# The lowest of many noisy values is low by chance. A rise below this many doubts must also show in means of thirds.
_PLAIN_RISE_IN_DOUBTS = 2.5
# The running median hides a collapse at the very last evaluation, so that is tested apart, and more strictly.
_SUDDEN_MULTIPLE = 4
LARGE_RISE = 6  # Times `rise`: by default a quarter or more, which no eval set's noise gives.


@dataclass(frozen=True)
class Setback:
    metric: Metric
    best: Point
    last: Point

    @property
    def share(self) -> float:
        if not self.best.value:
            return 0
        return abs(self.last.value - self.best.value) / abs(self.best.value)

    def __str__(self) -> str:
        show = self.metric.show
        text = (
            f"{self.metric.label} was best at step {whole(self.best.step)} ({show(self.best.value)}) "
            f"and ends at {show(self.last.value)} at step {whole(self.last.step)}"
        )
        if self.share:
            text += f", {percent(self.share)} worse"
        return text


def find_setback(metric: Metric, settings: Thresholds) -> Setback | None:
    """Prechelt's generalisation loss on a running median, where it exceeds the noise."""
    if not metric.best or not metric.last or len(metric.finite) < MIN_EVALUATIONS:
        return None
    costs = metric.sign * metric.finite.values
    smooth = median_smoothed(costs)
    scale = max(abs(smooth.min()), _LEAST_SCALE_OF_START * abs(np.median(costs[:MIN_EVALUATIONS])))
    least = settings["rise"] * scale
    if len(costs) < MIN_FOR_NOISE:
        least *= _UNSMOOTHED_MULTIPLE
    doubt = settings["noise_multiple"] * noise(costs)
    rise = min(smooth[-1], costs[-1]) - smooth.min()
    lasting = rise > least and (rise > _PLAIN_RISE_IN_DOUBTS * doubt or _shows_in_thirds(costs, doubt))
    sudden = costs[-1] - smooth.min() > _SUDDEN_MULTIPLE * max(least, doubt)
    if lasting or sudden or _is_large_clean_turn(costs, settings["rise"]):
        return Setback(metric, metric.best, metric.last)
    return None


def _is_large_clean_turn(costs: Floats, least_rise: float) -> bool:
    """Better each time up to the best, and worse each time since. Among few values such a bend passes for noise."""
    best, changes = int(costs.argmin()), np.diff(costs)
    if best < MIN_EVALUATIONS - 1 or (changes[:best] > 0).any() or (changes[best:] < 0).any():
        return False
    rise = costs[-1] - costs[best]
    shows_on_the_curve = rise > least_rise * abs(costs[0])
    return bool(shows_on_the_curve and rise > LARGE_RISE * least_rise * abs(costs[best]))


def is_negligible(eval_loss: Metric, facts: Facts, share_of_start: float) -> bool:
    """A rise from 0.002 to 0.003 is half as much again, and nothing in a run whose loss began at 1."""
    if facts.metrics.loss is None or not (training := facts.metrics.loss.finite):
        return False
    start = max(float(training.values[0]), starting_loss(training.values))
    if any(score.family in _SCORES_OF_A_CLASSIFIER for score in facts.scores):
        start = max(start, _LEAST_START_OF_A_CLASSIFIER)
    values = eval_loss.finite.values
    return bool(values[-1] - values.min() < share_of_start * min(start, _USUAL_START))


def is_within_sampling_error(setback: Setback, facts: Facts) -> bool:
    """On a set of 64 examples, three other answers move an accuracy by five points."""
    metric = setback.metric
    sizes = facts.run.eval_sizes.get(metric.series.prefix or "")
    if sizes is None or metric.family not in _SHARES_OF_EXAMPLES:
        return False
    best, last = as_fraction(metric, setback.best.value), as_fraction(metric, setback.last.value)
    if not 0 < best < 1:
        return False
    return best - last < math.sqrt(best * (1 - best) / max(sizes))


def _shows_in_thirds(costs: Floats, doubt: float) -> bool:
    """Whether the mean of the last third is above that of the best third, by the standard error of a difference."""
    third = max(2, len(costs) // 3)
    totals = np.append(0, np.cumsum(costs))
    means = (totals[third:] - totals[:-third]) / third
    return bool(means[-1] - means.min() > doubt * math.sqrt(2 / third))
