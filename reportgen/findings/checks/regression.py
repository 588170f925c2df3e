"""Checks for an evaluation or a reward that ends clearly worse than it once was.

It is overfitting if every eval loss rose while the training loss fell or is far lower. Any other decline is a
regression.
"""

from typing import NamedTuple

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.smoothing import values_around
from reportgen.config.schema import Thresholds
from reportgen.findings.check import BREAKDOWNS, JUDGED_BY_LOSS, Check, Finding, Need, Outcome, Spoils
from reportgen.findings.signals.course import MIN_EVALUATIONS, course_of
from reportgen.findings.signals.curves import FEW_EVALUATIONS, decline_from_best, onset_of_decline, trend
from reportgen.findings.signals.loss_jumps import LASTING_ROWS
from reportgen.findings.signals.shortfall import LOSS_OR_REWARD_FACTOR, scale_of_a_decline, shortfall_of
from reportgen.run import Point, Series
from reportgen.wording import listing, percent, rough, sentences

# Near a perfect score any noise is large, so a decline is compared with at least this share of the start.
_MIN_SCALE_SHARE_OF_START = 0.1
_MIN_REWARD_ROWS = 50

# The training loss, as a share of the eval loss.
_FAR_LOWER_SHARE = 0.7  # Below this, the training loss is clearly the lower one.
_MEMORISED_SHARE = 0.3  # Below this, the training set has been memorised.

_LARGE_RISE_FACTOR = 6  # Times `rise`, so by default about a quarter.

_JUMP_RATIO = 1.25  # A WER can drift by less than this with no fault in the decoding.
_MIN_TASK_GAIN = 0.01  # As a share. A task that gained less has not gained at another's cost.


class _Decline(NamedTuple):
    """An evaluation that ends worse than its best."""

    metric: Metric
    best: Point
    """The turning point. The title, the evidence and the figure all name this one step."""

    @property
    def share(self) -> float:
        """Return how much worse it ends, as a share of its best."""
        if self.best.value == 0:
            return 0
        return abs(float(self.metric.finite.values[-1]) / self.best.value - 1)


@Check(
    "overfitting",
    "Overfitting",
    kinds=JUDGED_BY_LOSS,
    needs=(Need("training-loss"),),
    explained_by=(*BREAKDOWNS, "no-progress", "at-chance", "decoding-loops"),
    question="kept",
)
def _overfitting(facts: Facts, settings: Thresholds, training_loss: Metric) -> Outcome:
    if not facts.eval_losses:
        return "not-logged"
    eval_losses = [metric for metric in facts.eval_losses if len(metric.finite) > 1]
    if not eval_losses or len(training_loss.finite) <= 1:
        return "too-short"

    declines = []
    for metric in eval_losses:
        decline = _find_decline(metric, facts, settings["rise"], settings["noise_multiple"])
        if decline is None:
            decline = _find_large_rise(metric, training_loss.finite, facts, settings["rise"])
        if decline is not None:
            declines.append(decline)
    if len(declines) < len(eval_losses):  # One set that gets worse while another improves is a regression.
        if any(len(metric.finite) >= MIN_EVALUATIONS for metric in eval_losses):
            return "passed"
        return "too-short"

    worst = max(declines, key=lambda decline: decline.share)
    contrast = _contrast_with_training(facts, worst.metric.finite, training_loss)
    if contrast is None:  # The rise is left to metric-regression.
        return "not-applicable"
    if _refer_to_headline(facts, worst, worst.metric.finite.point(-1).step):  # Only the loss shows overfitting.
        title = f"{worst.metric.label} rises"
        return _decline_finding(facts, worst, title=title, mark="rises from here", more_evidence=contrast)
    return _decline_finding(facts, worst, title="The model overfits", mark="overfits from here", more_evidence=contrast)


def _find_large_rise(metric: Metric, training: Series, facts: Facts, rise: float) -> _Decline | None:
    """Find a large rise in an eval loss that has few evaluations.

    Among so few, an uneven rise looks like noise. A large one is real if it lasts, or if the training set is memorised.
    """
    series = metric.finite
    if len(series) > FEW_EVALUATIONS:
        return None
    best = series.point(series.values.argmin())
    last = series.point(-1)
    scale = max(
        _LARGE_RISE_FACTOR * best.value,
        scale_of_a_decline(metric, best.value, facts),
        series.values[0],
    )
    is_memorised = values_around(training, last.step).mean() < _MEMORISED_SHARE * last.value
    is_high = series.values - best.value > rise * scale
    has_lasted = is_high[-LASTING_ROWS:].all() and best.step < series.steps[-LASTING_ROWS:][0]
    if is_high[-1] and (is_memorised or has_lasted):
        return _Decline(metric, best)
    return None


def _contrast_with_training(facts: Facts, eval_loss: Series, training_loss: Metric) -> str | None:
    """Say what the training loss did while an eval loss rose, or return None if that does not suggest overfitting."""
    training = training_loss.finite
    best = eval_loss.point(eval_loss.values.argmin())
    last = eval_loss.point(-1)

    course = course_of(training_loss, facts)
    if course.decline and course.end.value > values_around(training, best.step).mean():  # Then both got worse.
        return None
    since_best = training.where(training.steps >= best.step)
    at_best = values_around(training, best.step).mean()
    at_last = values_around(training, last.step).mean()
    if len(since_best) > 1 and trend(since_best, 1).is_clear_gain and at_last < at_best:
        return "Training loss fell over the same steps."
    if at_last >= _FAR_LOWER_SHARE * last.value:
        return None
    return f"Training loss was far below the validation loss, at {course.quote_end()}."


@Check(
    "metric-regression",
    "A score that is worse than its best",
    explained_by=(
        *BREAKDOWNS,
        "no-progress",
        "at-chance",
        "decoding-loops",
        "kl-jump",
        "overfitting",
        "wrong-best",
    ),
    question="kept",
)
def _metric_regression(facts: Facts, settings: Thresholds) -> Outcome:
    reward = facts.metrics.reward if facts.kind == "reinforcement" else None
    was_reward_checked = False
    if reward and len(reward.finite) >= _MIN_REWARD_ROWS:
        was_reward_checked = True
        collapse = _find_reward_collapse(reward, facts, settings)
        if collapse:
            return collapse

    metrics = [metric for metric in _metrics_to_check(facts) if len(metric.finite) >= MIN_EVALUATIONS]
    if not metrics and not was_reward_checked:
        if facts.scores or reward:
            return "too-short"
        return "not-logged"

    # A better checkpoint speaks against the weights, so it counts before a decline that does not.
    regression = _find_regression(metrics, facts, settings)
    if regression and regression.spoils == "all":
        return regression
    return _find_better_checkpoint(facts, settings) or regression or "passed"


def _find_reward_collapse(reward: Metric, facts: Facts, settings: Thresholds) -> Finding | None:
    decline = decline_from_best(reward.finite, reward.sign, settings["noise_multiple"])
    if decline is None or -decline.share <= LOSS_OR_REWARD_FACTOR * settings["rise"]:
        return None
    onset = onset_of_decline(reward.finite, reward.sign, decline)
    best_level = rough(decline.before * reward.factor)
    return Finding(
        severity="warning",
        title=f"The reward fell after {facts.run.at(onset)}",
        mark="falls from here",
        evidence=f"{reward.label} was about {best_level} at its best, and {course_of(reward, facts).quote_end()}.",
        way_back=_suggest_checkpoint(facts, onset),
        series=reward.name,
        steps=(onset,),
        spoils="later",
    )


def _metrics_to_check(facts: Facts) -> list[Metric]:
    """Return the headline, and then the other scores whose decline would be a fault."""
    scores = facts.scores
    if facts.kind == "preference":  # It gives up token accuracy and the like on purpose.
        scores = [score for score in scores if score.is_loss or score.topic not in (None, "token-accuracy")]
    if any(score.measure == "f1" for score in scores):  # Precision and recall trade off against each other.
        scores = [score for score in scores if score.measure != "precision-or-recall"]
    # A variant, such as the F1 of one class, is left out if the plain score was logged too.
    plain_families = {score.family for score in scores if not score.variant and not score.is_loss}
    scores = [score for score in scores if not score.variant or score.family not in plain_families]

    headline = [metric for metric in facts.main if metric.direction]
    return list(dict.fromkeys(headline + scores))


def _find_regression(metrics: list[Metric], facts: Facts, settings: Thresholds) -> Finding | None:
    """Return one finding for all metrics that declined. It leads with the headline, or else the largest decline."""
    declines = []
    for metric in metrics:
        rise = settings["rise"]
        if metric.role == "eval-loss":
            rise *= LOSS_OR_REWARD_FACTOR
        decline = _find_decline(metric, facts, rise, settings["noise_multiple"])
        if decline is not None:
            declines.append(decline)
    if not declines:
        return None

    declines.sort(key=lambda decline: (decline.metric not in facts.main, -decline.share))
    worst, *others = declines
    more_evidence = ""
    if others:
        names = listing([others[0].metric.label, *(other.metric.phrase for other in others[1:])])
        more_evidence = f"{names} also got worse."
    return _decline_finding(
        facts,
        worst,
        title=f"{worst.metric.label} got worse",
        mark="worse from here",
        more_evidence=more_evidence,
    )


def _find_better_checkpoint(facts: Facts, settings: Thresholds) -> Finding | None:
    shortfall = shortfall_of(facts)
    if shortfall is None or not shortfall.is_noise_known:
        return None
    if not shortfall.exceeds(settings["rise"], settings["noise_multiple"]):
        return None
    return Finding(
        severity="warning",
        title=f"Another checkpoint has a clearly better {shortfall.score.metric.phrase}",
        mark="better here",
        evidence=f"{shortfall.describe(facts.run)}.",
        way_back=_suggest_checkpoint(facts, shortfall.best.step),
        advice=_point_at_decoding(facts, shortfall.score.metric, shortfall.best.step, shortfall.score.step or 0),
        series=shortfall.score.metric.name,
        steps=(shortfall.best.step,),
    )


# Steps that both checks take.


def _find_decline(metric: Metric, facts: Facts, rise: float, noise_multiple: float) -> _Decline | None:
    """Return how an evaluation got worse, if that is beyond its noise and large enough to matter."""
    series = metric.finite
    best = metric.best
    last = metric.last
    if best is None or last is None:
        return None
    change = decline_from_best(series, metric.sign, noise_multiple)
    if change is None:
        return None
    scale = scale_of_a_decline(metric, change.before, facts)

    # The last stretch and the last evaluation both have to be worse than the best stretch.
    worse_than_best_stretch = min(-change.gain, metric.sign * (last.value - change.before))
    start = abs(float(np.median(series.values[:MIN_EVALUATIONS])))
    stretch_scale = min(scale, abs(change.before))
    stretch_scale = max(stretch_scale, _MIN_SCALE_SHARE_OF_START * start)
    if worse_than_best_stretch <= rise * stretch_scale:
        return None

    worse_than_best_evaluation = metric.sign * (last.value - best.value)
    if worse_than_best_evaluation <= rise * scale:
        return None
    return _Decline(metric, best)


def _decline_finding(facts: Facts, decline: _Decline, *, title: str, mark: str, more_evidence: str) -> Finding:
    """Report a decline. It speaks against the weights only if their headline is clearly worse than an earlier one."""
    size = f"The last value is {percent(decline.share)} worse than the best." if decline.share else ""

    spoils: Spoils = "nothing"
    way_back = ""
    explains_others = True
    shortfall = shortfall_of(facts)
    if shortfall and shortfall.is_clear:
        if shortfall.best.step < (shortfall.score.step or 0):
            spoils = "all"
            way_back = _suggest_checkpoint(facts, shortfall.best.step)
        elif shortfall.is_noise_known:
            # A later checkpoint is better, and metric-regression has to stay free to report that.
            explains_others = False

    return Finding(
        severity="warning",
        title=f"{title} after {facts.run.at(decline.best.step)}",
        mark=mark,
        evidence=sentences(f"{course_of(decline.metric, facts)}.", size, more_evidence),
        advice=_advise(facts, decline, has_way_back=bool(way_back)),
        way_back=way_back,
        series=decline.metric.name,
        steps=(decline.best.step,),
        spoils=spoils,
        explains_others=explains_others,
    )


def _advise(facts: Facts, decline: _Decline, has_way_back: bool) -> str:
    """Name a cause that the other evaluations point at, or else say that the headline did not get worse."""
    last_step = decline.metric.finite.point(-1).step
    cause = _point_at_decoding(facts, decline.metric, decline.best.step, last_step)
    cause = cause or _point_at_other_tasks(facts, decline, last_step)
    if cause or has_way_back:
        return cause
    return _refer_to_headline(facts, decline, last_step)


def _point_at_decoding(facts: Facts, metric: Metric, best_step: int, worse_step: int) -> str:
    """The eval loss involves no decoding. So if it fell while a WER jumped, the fault is likely in the decoding."""
    best = metric.finite.at(best_step)
    worse = metric.finite.at(worse_step)
    if metric.measure != "transcript-error" or best is None or worse is None:
        return ""
    if worse_step <= best_step or worse < _JUMP_RATIO * best:
        return ""
    for eval_loss in facts.eval_losses:
        if eval_loss.eval_set == metric.eval_set and _gain_between(eval_loss, best_step, worse_step) > 0:
            return (
                f"{eval_loss.label} fell over the same steps, so the cause may be decoding. "
                "Look for repeated or cut-off transcripts, and check the decoding settings."
            )
    return ""


def _point_at_other_tasks(facts: Facts, decline: _Decline, last_step: int) -> str:
    """Name the trade-off if one task or dataset got worse while another one, or the total, got better."""
    declined = decline.metric
    other_tasks = [other for other in facts.scores if _is_another_task(declined, other)]
    if not other_tasks:
        return ""
    improved = []
    for other in dict.fromkeys([*other_tasks, *facts.main]):
        if _gain_between(other, decline.best.step, last_step) > _MIN_TASK_GAIN:
            improved.append(other)
    if not improved:
        return ""
    names = listing([improved[0].label, *(other.phrase for other in improved[1:])])
    return (
        f"{names} improved over the same steps, so the model may be trading one task off against another. "
        f"If {declined.phrase} matters, give its task more weight in the loss or in the training data."
    )


def _is_another_task(metric: Metric, other: Metric) -> bool:
    """Return whether both are named losses, as in eval_asr_loss and eval_tts_loss, or one score on two named sets."""
    if metric.family != other.family or metric.eval_set is None or other.eval_set is None:
        return False
    if metric.eval_set == other.eval_set:
        names = {metric.variant, other.variant}
        return metric.is_loss and len(names) > 1 and all(names)
    names = {metric.eval_set.qualifier, other.eval_set.qualifier}
    return metric.variant == other.variant and len(names) > 1 and all(names)


def _refer_to_headline(facts: Facts, decline: _Decline, last_step: int) -> str:
    """Quote the headline, if it is another evaluation that did not get worse over the same steps."""
    if facts.result.main is None:
        return ""
    headline = facts.result.main.metric
    if headline is decline.metric or not headline.is_score or headline not in facts.main:
        return ""
    before = headline.finite.at(decline.best.step)
    after = headline.finite.at(last_step)
    if before is None or after is None or headline.sign * (after - before) > 0:
        return ""
    at_turn = f"{headline.show(before)} at {facts.run.at(decline.best.step)}"
    return f"{headline.label} was {at_turn} and {headline.show(after)} at {facts.run.at(last_step)}."


def _gain_between(metric: Metric, first_step: int, last_step: int) -> float:
    """Return by what share a metric improved between two evaluations, or 0 if it lacks one of them."""
    before = metric.finite.at(first_step)
    after = metric.finite.at(last_step)
    if not before or after is None:
        return 0
    return metric.sign * (before - after) / abs(before)


def _suggest_checkpoint(facts: Facts, step: int) -> str:
    if step == 0:
        return "The model was better before training."
    return f"Prefer the checkpoint nearest {facts.run.at(step)}, if one was saved."
