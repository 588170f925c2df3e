"""Checks the shape of the training loss: a lasting rise, a spike, and shapes that only look alarming."""

from dataclasses import replace

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.smoothing import around, evenly_spaced
from reportgen.config.schema import Thresholds
from reportgen.findings.check import BREAKDOWNS, JUDGED_BY_LOSS, Check, Finding, Need, Outcome, Spoils
from reportgen.findings.signals.chance import loss_of_a_guess
from reportgen.findings.signals.course import course_of
from reportgen.findings.signals.curves import negligible_rise, running_means, setback, starting_loss, trend
from reportgen.findings.signals.excursions import MIN_ROWS, Excursion, excursions
from reportgen.findings.signals.shortfall import shortfall_of
from reportgen.run import Run, Series
from reportgen.wording import about, count, listing, number, plural, rough, sentences, whole

_LASTING_ROWS = 3  # A loss that is up for fewer rows at the end of the log may still come back.
_EVALUATION_SHARE_OF_RISE = 1 / 3  # An evaluation has no batch noise, so a smaller rise in it confirms a divergence.
_RESTART_RATIO = 2  # A learning rate that has halved and then doubles again has begun a new cycle.
_RESTART_ROWS = 5  # The loss follows a restart within this many rows.
_COMMON = 0.01  # Leaps in more than this share of the rows are the tail of the noise,
_HARDEST_BATCH = 1.5  # unless they add this many times the loss of the untrained model.
_EXPLOSION = 100  # Times the usual loss. No model starts that far above where it ends, and falls so fast.
_FIRST_DROP = 10
_EXPLODED_POLICY = 1000  # A policy's loss is usually below 1.

_DIVERGENCE_ADVICE = "Try a lower learning rate."
_SPIKE_ADVICE = "Look at the data and the learning rate there, and avoid a checkpoint saved just after."

_STAIR_SHARE_OF_EPOCH = 1 / 4  # The loss is compared over this much on either side of a boundary.
_STAIR_OVER_TREND = 3  # A stair is this many times steeper than the fall that leads up to it.
# These three only bound the time that a very long log takes.
_MOST_STAIR_ROWS = 50
_MOST_BOUNDARIES = 20
_MOST_EVALUATIONS = 200


@Check(
    "divergence",
    "A loss that rises for good",
    kinds=JUDGED_BY_LOSS,
    needs=(Need("training-loss", min_rows=1),),
    explained_by=("non-finite",),
    question="stable",
)
def _divergence(facts: Facts, settings: Thresholds, metric: Metric) -> Outcome:
    loss = metric.finite
    if len(loss) < MIN_ROWS:
        return _by_evaluation(facts, loss, settings) or "too-short"
    rise = _lasting_leap(facts, loss, settings) or _gradual_rise(facts, loss, settings)
    if rise is None:
        return _by_evaluation(facts, loss, settings) or "passed"
    step, low = rise
    evaluation = _evaluation_since(facts, step, _EVALUATION_SHARE_OF_RISE * settings["rise"])
    if evaluation is None:
        return "passed"
    run, advice = facts.run, _DIVERGENCE_ADVICE
    if saved := _save_just_before(run, loss, step):
        advice = (
            f"It starts right after the save at {run.at(saved)}, as when a resume loses the weights. "
            "If the run was resumed there, check that they were loaded."
        )
    guess, course = loss_of_a_guess(facts), course_of(metric, facts)
    evidence = sentences(f"{course}." if course.turn else f"It rose from {about(low)}, and stayed up.", evaluation)
    finding = _diverged(run, loss, step, sentences(evidence, guess.evidence if guess else ""), advice)
    if evaluation or guess:
        return finding
    # Harder data looks the same, but does not undo all that was learned.
    is_undone = course.end.value > float(np.median(loss.values[:_LASTING_ROWS])) or not course.change.is_clear_gain
    title = f"Training loss rose for good near {run.at(step)}"
    return replace(finding, severity="warning", title=title, spoils="later" if is_undone else "perhaps-later")


def _by_evaluation(facts: Facts, loss: Series, settings: Thresholds) -> Finding | None:
    """For a loss too sparse or noisy to show it: the eval loss ends far above its start while it does not fall."""
    if len(facts.eval_losses) != 1 or len(series := facts.eval_losses[0].finite) < _LASTING_ROWS or len(loss) < 2:
        return None
    main, shortfall = facts.result.main, shortfall_of(facts)
    if main and main.metric.measure and not (shortfall and shortfall.matters):  # The headline decides.
        return None
    highest_good = series.values[0] + max(settings["rise"] * abs(series.values[0]), negligible_rise(facts))
    if (
        series.values[-1] <= highest_good
        or not setback(series, 1, settings["noise_multiple"])
        or trend(loss, 1).gain > 0
    ):
        return None
    step = int(series.steps[np.flatnonzero(series.values <= highest_good)[-1] + 1])
    evidence = f"{course_of(facts.eval_losses[0], facts)}, and training loss did not fall."
    return _diverged(facts.run, series, step, evidence, _DIVERGENCE_ADVICE)


def _diverged(run: Run, series: Series, step: int, evidence: str, advice: str) -> Finding:
    return Finding(
        severity="error",
        title=f"Training diverged near {run.at(step)}",
        mark="diverged",
        evidence=evidence,
        way_back="Use a checkpoint from before that.",
        advice=advice,
        series=series.name,
        steps=(step,),
        spoils="later",
    )


def _leaps(facts: Facts, loss: Series, settings: Thresholds) -> list[Excursion]:
    """Return the excursions of the loss that have no harmless explanation."""
    ratio, least = 1 + settings["rise"], negligible_rise(facts)
    found = excursions(loss, ratio, settings["noise_multiple"], least)
    if not found:
        return []
    lesser = excursions(loss, ratio, settings["noise_multiple"] / 2, least)
    are_common = len(lesser) > _COMMON * len(loss) + _LASTING_ROWS
    usual = float(np.median(loss.values))

    def is_harmless(leap: Excursion) -> bool:
        # An easy batch can open a run. The loss then rises a little, or leaps from far below its usual value.
        if leap.start <= loss.steps[_LASTING_ROWS - 1] and leap.level <= ratio**2 * leap.before:
            return True
        if leap.start <= loss.steps[MIN_ROWS - 1] and leap.came_back and ratio**2 * leap.before < usual:
            return True
        # Once a model gets most answers right, its loss leaps at each hard batch.
        is_one_step_from_zero = leap.rows == 1 and leap.before < least and loss.at(leap.start - 1) is not None
        is_like_many_others = are_common and leap.peak.value - leap.before < _HARDEST_BATCH * starting_loss(facts)
        if leap.came_back and (is_one_step_from_zero or is_like_many_others):
            return True
        return _follows_a_restart(facts, leap.start)

    return [leap for leap in found if not is_harmless(leap)]


def _lasting_leap(facts: Facts, loss: Series, settings: Thresholds) -> tuple[int, float] | None:
    """Return the step and the earlier level of a leap from which the loss never comes back."""
    for leap in _leaps(facts, loss, settings):
        if not leap.came_back and leap.rows >= _LASTING_ROWS:
            return leap.start, leap.before
    return None


def _gradual_rise(facts: Facts, loss: Series, settings: Thresholds) -> tuple[int, float] | None:
    """Return the step and the earlier level of a rise that is too slow to be a leap."""
    rise = setback(loss, 1, settings["noise_multiple"])
    if rise is None:
        return None
    least = max(settings["rise"] * abs(rise.before), negligible_rise(facts))
    # The median passes over a late spike, which lifts the mean.
    if min(rise.after, float(np.median(loss.values[-max(rise.rows_after, _LASTING_ROWS) :]))) - rise.before <= least:
        return None
    # It starts at the first high row from the middle of the last stretch that was still low.
    halfway = rise.before + least / 2
    last_low = int(np.flatnonzero(running_means(loss.values, rise.rows_before) < halfway).max(initial=0))
    middle = last_low + rise.rows_before // 2
    return int(loss.steps[middle + np.argmax(loss.values[middle:] > halfway)]), rise.before


def _evaluation_since(facts: Facts, step: int, least_rise: float) -> str | None:
    """Return a sentence if evaluation got worse too, None if it did not, and "" if none was made since the step."""
    later = [one for one in facts.eval_losses or facts.main if len(one.finite) > 1 and one.finite.steps[-1] >= step]
    for metric in later:
        earlier = metric.finite.where(metric.finite.steps < step) or metric.finite
        good, last = metric.sign * (metric.sign * earlier.values).min(), metric.finite.values[-1]
        if metric.sign * (last - good) > least_rise * abs(good):
            return f"{course_of(metric, facts)}."
    # Evaluations that all came after a leap cannot speak against it, unless they improve.
    can_tell = [one for one in later if one.finite.steps[0] < step or trend(one.finite, one.sign).is_clear_gain]
    return None if can_tell else ""


def _save_just_before(run: Run, loss: Series, step: int) -> int | None:
    # The state has a save_steps even when nothing is saved by it.
    if not run.header.save_steps or run.setup.hyperparameters.get("save_strategy", "steps") != "steps":
        return None
    saved = (step - 1) // run.header.save_steps * run.header.save_steps
    return saved if saved >= loss.steps[loss.steps < step].max(initial=1) else None


def _follows_a_restart(facts: Facts, step: int) -> bool:
    """Return whether the learning rate, after decaying, jumped back up in the few rows up to this step."""
    if facts.metrics.learning_rate is None:
        return False
    rates = facts.metrics.learning_rate.finite
    so_far = rates.values[: np.searchsorted(rates.steps, step, side="right")]
    recent = so_far[-max(_RESTART_ROWS, len(rates) // 50) - 1 :]
    if not len(recent):
        return False
    earlier = so_far[: len(so_far) - len(recent) + recent.argmin()]
    peak = earlier.max(initial=0)
    return bool(_RESTART_RATIO * recent.min() < min(recent[-1], peak) and recent[-1] < _RESTART_RATIO * peak)


@Check(
    "loss-spike",
    "Spikes in the loss",
    needs=(Need("training-loss", min_rows=MIN_ROWS),),
    explained_by=BREAKDOWNS,
    question="stable",
)
def _loss_spike(facts: Facts, settings: Thresholds, metric: Metric) -> Outcome:
    loss = metric.finite
    if facts.kind == "reinforcement":
        return _exploded_policy(facts.run, metric) or "passed"
    spikes = [leap for leap in _leaps(facts, loss, settings) if leap.came_back or leap.rows < _LASTING_ROWS]
    if not spikes:
        return _explosive_start(loss, settings["rise"]) or "passed"
    worst = max(spikes, key=lambda spike: spike.peak.value - spike.before)
    sequel = "recovered" if spikes[-1].came_back else "the log ends too soon to show a recovery"
    steps = [spike.start for spike in spikes]
    # A spike speaks only against weights that were saved during it, unless an evaluation clears them.
    row = int(np.searchsorted(loss.steps, facts.result.weights.step or 0, side="right")) - 1
    is_within_one = any(0 <= row - np.searchsorted(loss.steps, spike.start) < spike.rows for spike in spikes)
    spoils: Spoils = "nothing"
    if is_within_one and not facts.result.own_scores:
        spoils = "perhaps-later"
    elif is_within_one and (shortfall := shortfall_of(facts)) and shortfall.is_clear:
        spoils = "later"
    return Finding(
        severity="warning",
        title=f"Training loss spiked at {facts.run.at(*steps)}",
        mark=f"spike to {rough(worst.peak.value)}",
        focus=worst.peak.step,
        is_peak=True,
        evidence=(
            f"It reached {number(worst.peak.value)} at {facts.run.at(worst.peak.step)}, "
            f"from {about(worst.before)}, and {sequel}."
        ),
        advice=_SPIKE_ADVICE,
        series=loss.name,
        steps=tuple(steps),
        spoils=spoils,
    )


def _explosive_start(loss: Series, least_rise: float) -> Finding | None:
    """The first row is a mean of several steps, so it can hide a leap that has no calm row before it."""
    first, usual = float(loss.values[0]), float(np.median(loss.values))
    if first < max(_EXPLOSION, 1 + least_rise) * max(usual, 1) or first < _FIRST_DROP * loss.values[1]:
        return None
    return Finding(
        severity="warning",
        title="Training loss appears to have exploded in the first steps",
        mark=f"starts at {rough(first)}",
        evidence=f"Its first row is {number(first)}, against {about(usual)} later.",
        advice="Unless the targets are on a large scale, add a warm-up or lower the learning rate.",
        series=loss.name,
        steps=(int(loss.steps[0]),),
        spoils="nothing",
    )


def _exploded_policy(run: Run, metric: Metric) -> Finding | None:
    """A policy's loss is no measure of progress, but a reader who sees it reach 1e15 needs an explanation."""
    loss = metric.finite
    sizes = np.abs(loss.values)
    huge = np.flatnonzero(sizes > _EXPLODED_POLICY * max(np.median(sizes), 1))
    if not len(huge):
        return None
    peak = loss.point(sizes.argmax())
    return Finding(
        severity="info",
        title="The policy's loss exploded",
        mark=f"reaches {rough(peak.value)}",
        focus=peak.step,
        is_peak=True,
        evidence=(
            f"It is beyond ±{whole(_EXPLODED_POLICY)} in {count(len(huge), 'row')}, "
            f"and reached {number(peak.value)} at {run.at(peak.step)}."
        ),
        advice="In reinforcement learning this is often the KL term, so see whether the reward suffered.",
        series=loss.name,
        steps=tuple(loss.steps[huge].tolist()),
    )


@Check(
    "epoch-steps",
    "Steps in the loss at epoch boundaries",
    kinds=JUDGED_BY_LOSS,
    needs=(Need("training-loss"),),
    explained_by=(*BREAKDOWNS, "no-progress"),
    incidental=True,
)
def _epoch_steps(facts: Facts, settings: Thresholds, metric: Metric) -> Outcome:
    loss = metric.finite
    if not facts.run.epochs or not loss:
        return "not-logged"
    epochs = np.interp(loss.steps, facts.run.epochs.steps, facts.run.epochs.values)
    # The first row that ends after a boundary. A row's epoch has only 2 decimals before 4.40.
    edges = np.flatnonzero(np.diff(np.ceil(epochs)) == 1) + 1
    edges = edges[epochs[edges] > 1]
    reach = min(int(len(loss) / max(epochs[-1], 1) * _STAIR_SHARE_OF_EPOCH), _MOST_STAIR_ROWS)
    if not len(edges):
        return "not-applicable"
    edges = edges[(edges >= 2 * reach) & (edges + reach <= len(loss))][:_MOST_BOUNDARIES]
    if reach <= 1 or not len(edges):
        return "too-short"
    stairs = {}
    for edge in edges.tolist():
        lead_up, across = (
            trend(loss.where(np.arange(at - reach, at + reach)), 1, parts=2) for at in (edge - reach, edge)
        )
        if across.is_clear_gain and across.share > settings["gain"] and across.gain > _STAIR_OVER_TREND * lead_up.gain:
            stairs[int(loss.steps[edge - 1])] = across
    if len(stairs) < len(edges) / 2:
        return "passed"
    places = [f"{whole(step)} (about {rough(one.before)} to {rough(one.after)})" for step, one in stairs.items()]
    return Finding(
        severity="info",
        title="Training loss steps down at epoch boundaries",
        mark="new epoch",
        evidence=f"It drops after {plural(facts.run.unit, len(stairs))} {listing(places)}.",
        advice="This is usual when examples are seen again, so judge the run by its evaluation.",
        series=loss.name,
        steps=tuple(stairs),
    )


@Check(
    "scaled-loss",
    "Losses on different scales",
    kinds=JUDGED_BY_LOSS,
    needs=(Need("training-loss"),),
    explained_by=BREAKDOWNS,
    incidental=True,
)
def _scaled_loss(facts: Facts, settings: Thresholds, training: Metric) -> Outcome:
    loss = training.finite
    if not loss or not facts.eval_losses:
        return "not-logged"
    ratios = []
    for series in (metric.finite for metric in facts.eval_losses):
        seen = series.where((series.steps >= loss.steps[0]) & (series.values > 0))
        for step, value in map(seen.point, evenly_spaced(len(seen), _MOST_EVALUATIONS)):
            ratios.append(float(np.median(around(loss, step))) / value)
    if len(ratios) <= 1:
        return "too-short"
    if min(ratios) < settings["ratio"]:
        return "passed"
    low, high = number(min(ratios), 2), number(max(ratios), 2)
    extent = f"about {low} times" if low == high else f"{low} to {high} times"
    causes = "Augmentation or extra terms in the loss can cause that."
    if facts.run.is_the_trainers and facts.run.setup.hyperparameters.get("gradient_accumulation_steps") != 1:
        causes += " From transformers 4.46, some models also multiply it by the gradient accumulation steps."
    return Finding(
        severity="info",
        title="Training and validation loss are on different scales",
        evidence=f"Training loss is {extent} the validation loss at every evaluation, so do not compare the two.",
        advice=causes,
        series=loss.name,
    )
