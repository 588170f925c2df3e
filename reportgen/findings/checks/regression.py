"""Checks for an evaluation or a reward that ends clearly worse than it once was."""

from typing import NamedTuple

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.smoothing import around
from reportgen.config.schema import Thresholds
from reportgen.findings.check import BREAKDOWNS, JUDGED_BY_LOSS, Check, Finding, Need, Outcome
from reportgen.findings.signals.course import MIN_EVALUATIONS, course_of
from reportgen.findings.signals.curves import onset_of, setback, trend
from reportgen.findings.signals.shortfall import STRICTER, scale_of_a_decline, shortfall_of
from reportgen.run import Series
from reportgen.wording import listing, percent

_LEAST_SCALE = 0.1  # Near a perfect score any wobble is large, so a rise is compared with this much of the start.
_MIN_REWARD_ROWS = 50
_GAP = 0.7  # Up to this share of the eval loss, the training loss is clearly the lower one.
_MEMORISED = 0.3  # Below this share, it has been learned by heart.
_LARGE_RISE = 6  # Times `rise`, so by default about a quarter.
_FEW_EVALUATIONS = 10


class _Decline(NamedTuple):
    metric: Metric
    onset: int

    @property
    def share(self) -> float:
        """Return how much worse it ends than its best."""
        best, last = self.metric.best, self.metric.last
        return abs(last.value / best.value - 1) if best and last and best.value else 0


def _decline(metric: Metric, facts: Facts, rise: float, noise_multiple: float) -> _Decline | None:
    """Return how an evaluation got worse, if that is beyond its noise and large enough to matter."""
    series, best, last = metric.finite, metric.best, metric.last
    if not (best and last) or (change := setback(series, metric.sign, noise_multiple)) is None:
        return None
    start = abs(float(np.median(series.values[:MIN_EVALUATIONS])))
    scale = scale_of_a_decline(metric, change.before, facts)
    worse_by = min(-change.gain, metric.sign * (last.value - change.before))
    if (
        worse_by <= rise * max(min(scale, abs(change.before)), _LEAST_SCALE * start)
        or metric.sign * (last.value - best.value) <= rise * scale
    ):
        return None
    return _Decline(metric, onset_of(series, metric.sign, change))


def _beside_a_memorised_loss(metric: Metric, training: Series, facts: Facts, rise: float) -> _Decline | None:
    """Among few evaluations a turn looks like noise. A large one is none, once the training set is known by heart."""
    best, last = metric.finite.point(metric.finite.values.argmin()), metric.finite.point(-1)
    least = rise * max(_LARGE_RISE * best.value, scale_of_a_decline(metric, best.value, facts), metric.finite.values[0])
    is_memorised = around(training, last.step).mean() < _MEMORISED * last.value
    is_short = len(metric.finite) <= _FEW_EVALUATIONS
    return _Decline(metric, best.step) if is_memorised and is_short and last.value - best.value > least else None


def _finding(facts: Facts, title: str, mark: str, decline: _Decline, further: str) -> Finding:
    """Only the headline decides whether a decline speaks against the weights. Otherwise it is a remark."""
    shortfall, main = shortfall_of(facts), facts.result.main
    is_clear = shortfall is not None and shortfall.is_clear and shortfall.best.step < (shortfall.score.step or 0)
    extent = f", {percent(decline.share)} worse than its best" if decline.share else ""
    advice = ""
    if main and main.metric.is_score and main.metric is not decline.metric and main.metric in facts.main:
        advice = f"Judge the weights by {main.metric.phrase}. {course_of(main.metric, facts)}."
    return Finding(
        severity="warning",
        title=f"{title} after {facts.run.at(decline.onset)}",
        mark=mark,
        evidence=f"{course_of(decline.metric, facts)}{extent}{further}.",
        advice=advice,
        way_back=_way_back(facts, shortfall.best.step) if shortfall and is_clear else "",
        series=decline.metric.name,
        steps=(decline.onset,),
        spoils="all" if is_clear else "nothing",
        explains_others=is_clear or not (shortfall and shortfall.is_clear and shortfall.is_noise_known),
    )


def _way_back(facts: Facts, step: int) -> str:
    return f"Prefer the checkpoint nearest {facts.run.at(step)}." if step else "The untrained model was better."


@Check(
    "overfitting",
    "Overfitting",
    kinds=JUDGED_BY_LOSS,
    needs=(Need("training-loss"),),
    explained_by=(*BREAKDOWNS, "no-progress", "at-chance", "decoding-loops"),
    question="kept",
)
def _overfitting(facts: Facts, settings: Thresholds, loss: Metric) -> Outcome:
    if not facts.eval_losses:
        return "not-logged"
    training = loss.finite
    losses = [metric for metric in facts.eval_losses if len(metric.finite) > 1]
    if not losses or len(training) <= 1:
        return "too-short"
    declines: list[_Decline] = []
    for metric in losses:
        decline = _decline(metric, facts, settings["rise"], settings["noise_multiple"])
        declines += filter(None, [decline or _beside_a_memorised_loss(metric, training, facts, settings["rise"])])
    if len(declines) < len(losses):  # One set that gets worse while another improves is a regression.
        return "passed" if any(len(metric.finite) >= MIN_EVALUATIONS for metric in losses) else "too-short"
    worst = max(declines, key=lambda decline: decline.share)
    best, last = worst.metric.finite.point(worst.metric.finite.values.argmin()), worst.metric.finite.point(-1)
    since = training.where(training.steps >= best.step)
    course = course_of(loss, facts)
    if course.turn and course.end.value > around(training, best.step).mean():  # Then both got worse.
        return "passed"
    has_fallen = len(since) > 1 and trend(since, 1).is_clear_gain
    if not has_fallen and around(training, last.step).mean() >= _GAP * last.value:
        return "passed"
    meanwhile = ", while training loss kept falling" if has_fallen else ", while training loss was far lower"
    return _finding(facts, "The model appears to overfit", "overfits from here", worst, meanwhile)


@Check(
    "metric-regression",
    "A score below its best",
    explained_by=(*BREAKDOWNS, "no-progress", "at-chance", "decoding-loops", "kl-jump", "overfitting", "wrong-best"),
    question="kept",
)
def _metric_regression(facts: Facts, settings: Thresholds) -> Outcome:
    reward = facts.metrics.reward if facts.kind == "reinforcement" else None
    has_rewards = reward is not None and len(reward.finite) >= _MIN_REWARD_ROWS
    if reward and has_rewards and (collapse := _reward_collapse(reward, facts, settings)):
        return collapse
    judged = [metric for metric in _telling(facts) if len(metric.finite) >= MIN_EVALUATIONS]
    if not judged and not has_rewards:
        return "too-short" if facts.scores or reward else "not-logged"
    declines: list[_Decline] = []
    for metric in judged:
        rise = settings["rise"] * (STRICTER if metric.role == "eval-loss" else 1)
        declines += filter(None, [_decline(metric, facts, rise, settings["noise_multiple"])])
    finding = None
    if declines:
        worst, *others = sorted(declines, key=lambda decline: (decline.metric not in facts.main, -decline.share))
        same = f". The same goes for {listing([other.metric.phrase for other in others])}" if others else ""
        finding = _finding(facts, f"{worst.metric.label} got worse", "worse from here", worst, same)
    shortfall = shortfall_of(facts)
    if not (shortfall and shortfall.is_noise_known and shortfall.exceeds(settings["rise"], settings["noise_multiple"])):
        return finding or "passed"
    if finding and finding.spoils == "all":
        return finding
    return Finding(
        severity="warning",
        title=f"Another checkpoint has a clearly better {shortfall.score.metric.phrase}",
        mark="better here",
        evidence=f"{shortfall.in_words(facts.run)}.",
        way_back=_way_back(facts, shortfall.best.step),
        series=shortfall.score.metric.name,
        steps=(shortfall.best.step,),
    )


def _telling(facts: Facts) -> list[Metric]:
    """Leave out precision and recall beside an F1, because they trade off, and a part beside its whole."""
    metrics = facts.scores
    if facts.kind == "preference":  # It gives up token accuracy and the like on purpose.
        metrics = [one for one in metrics if one.topic not in (None, "token-accuracy") or one.is_loss]
    if any(metric.measure == "f1" for metric in metrics):
        metrics = [metric for metric in metrics if metric.measure != "precision-or-recall"]
    wholes = {metric.family for metric in metrics if not metric.variant and not metric.is_loss}
    metrics = [metric for metric in metrics if not metric.variant or metric.family not in wholes]
    return list(dict.fromkeys([*(metric for metric in facts.main if metric.direction), *metrics]))


def _reward_collapse(metric: Metric, facts: Facts, settings: Thresholds) -> Finding | None:
    change = setback(metric.finite, metric.sign, settings["noise_multiple"])
    if change is None or -change.share <= STRICTER * settings["rise"]:
        return None
    onset = onset_of(metric.finite, metric.sign, change)
    return Finding(
        severity="warning",
        title=f"The reward fell after {facts.run.at(onset)}",
        mark="falls from here",
        evidence=f"{course_of(metric, facts)}.",
        way_back=_way_back(facts, change.step_before),
        series=metric.name,
        steps=(onset,),
        spoils="later",
    )
