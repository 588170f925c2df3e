"""Checks the shape of the training loss: a lasting rise, a spike, and shapes that only look alarming.

A jump from which the loss never comes back is a divergence, and any other jump is a spike. Drops at epoch boundaries,
and a training loss on another scale than the eval loss, get only a note.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.smoothing import evenly_spaced, values_around
from reportgen.config.schema import Thresholds
from reportgen.findings.check import BREAKDOWNS, JUDGED_BY_LOSS, Check, Finding, Need, Outcome, Spoils
from reportgen.findings.signals.chance import find_chance_level_loss
from reportgen.findings.signals.course import Course, course_of
from reportgen.findings.signals.curves import (
    Change,
    decline_from_best,
    negligible_rise,
    running_means,
    starting_loss,
    trend,
)
from reportgen.findings.signals.excursions import MIN_ROWS, Excursion, find_excursions
from reportgen.findings.signals.shortfall import shortfall_of
from reportgen.run import Run, Series
from reportgen.wording import about, count, listing, number, plural, rough, sentences, whole

# For divergence.
_LASTING_ROWS = 3  # A loss that is up for fewer rows at the end of the log may still come back.
_EVALUATION_SHARE_OF_RISE = 1 / 3  # An evaluation has no batch noise, so a smaller rise in it confirms a divergence.
_DIVERGENCE_ADVICE = "Try a lower learning rate."

# For the jumps that are harmless.
_RESTART_RATIO = 2  # A learning rate that has halved and then doubles again has begun a new cycle.
_RESTART_ROWS = 5  # The loss follows a restart within this many rows.
_COMMON_JUMPS_SHARE = 0.01  # Jumps in more than this share of the rows are the tail of the noise.
_HARDEST_BATCH_FACTOR = 1.5  # A jump that adds this many times the loss of the untrained model is not such noise.

# For loss-spike.
_EXPLODED_START_RATIO = 100  # Times the usual loss. No model starts that far above where it ends, and falls so fast.
_FIRST_DROP_RATIO = 10  # Of the first row to the second.
_EXPLODED_POLICY_LOSS = 1000  # A policy's loss is usually below 1.

# For epoch-steps.
_WINDOW_SHARE_OF_EPOCH = 1 / 4  # The loss is compared over this much on either side of a boundary.
_DROP_OVER_TREND = 3  # A drop at a boundary is this many times steeper than the fall that leads up to it.

# These only bound the time that a very long log takes.
_MAX_WINDOW_ROWS = 50
_MAX_BOUNDARIES = 20
_MAX_EVALUATIONS = 200


class _LastingRise(NamedTuple):
    step: int
    before: float
    """The level that the loss rose from."""


@Check(
    "divergence",
    "A loss that rises for good",
    kinds=JUDGED_BY_LOSS,
    needs=(Need("training-loss", min_rows=1),),
    explained_by=("non-finite",),
    question="stable",
)
def _divergence(facts: Facts, settings: Thresholds, training_loss: Metric) -> Outcome:
    loss = training_loss.finite
    if len(loss) < MIN_ROWS:
        return _find_diverged_eval_loss(facts, loss, settings) or "too-short"
    rise = _find_lasting_jump(facts, loss, settings) or _find_gradual_rise(facts, loss, settings)
    if rise is None:
        return _find_diverged_eval_loss(facts, loss, settings) or "passed"

    # The evaluations since the rise can confirm it or contradict it.
    later_evaluations = _evaluated_since(facts, rise.step)
    min_share = _EVALUATION_SHARE_OF_RISE * settings["rise"]
    worsened = _first_worsened(later_evaluations, rise.step, min_share)
    if worsened:
        return _rise_finding(facts, training_loss, rise, course_of(worsened, facts))
    if any(_can_contradict_rise(metric, rise.step) for metric in later_evaluations):
        return "passed"
    return _rise_finding(facts, training_loss, rise, worsened_evaluation=None)


def _find_lasting_jump(facts: Facts, loss: Series, settings: Thresholds) -> _LastingRise | None:
    for jump in _find_unexplained_jumps(facts, loss, settings):
        if _is_lasting(jump):
            return _LastingRise(jump.start, jump.before)
    return None


def _find_gradual_rise(facts: Facts, loss: Series, settings: Thresholds) -> _LastingRise | None:
    """Find a rise that is too slow to be a jump."""
    change = decline_from_best(loss, 1, settings["noise_multiple"])
    if change is None:
        return None
    min_rise = max(settings["rise"] * abs(change.before), negligible_rise(facts))
    # The median passes over a late spike, which lifts the mean.
    last_rows = max(change.rows_after, _LASTING_ROWS)
    final_median = float(np.median(loss.values[-last_rows:]))
    if min(change.after, final_median) - change.before <= min_rise:
        return None

    # The rise starts at the first high row from the middle of the last stretch that was still low.
    halfway = change.before + min_rise / 2
    is_low = running_means(loss.values, change.rows_before) < halfway
    last_low_start = int(np.flatnonzero(is_low).max(initial=0))
    middle = last_low_start + change.rows_before // 2
    first_high_row = middle + np.argmax(loss.values[middle:] > halfway)
    return _LastingRise(int(loss.steps[first_high_row]), change.before)


def _find_diverged_eval_loss(facts: Facts, loss: Series, settings: Thresholds) -> Finding | None:
    """Find an eval loss that ends far above its start while the training loss does not fall.

    This shows a divergence when the training loss is too sparse or too noisy to show it.
    """
    if len(facts.eval_losses) != 1 or len(loss) < 2:
        return None
    eval_loss = facts.eval_losses[0]
    series = eval_loss.finite
    if len(series) < _LASTING_ROWS:
        return None

    main = facts.result.main
    if main and main.metric.measure:  # A headline such as an accuracy decides, so it has to be worse too.
        shortfall = shortfall_of(facts)
        if shortfall is None or not shortfall.matters:
            return None

    first = series.values[0]
    highest_good = first + max(settings["rise"] * abs(first), negligible_rise(facts))
    if series.values[-1] <= highest_good:
        return None
    if decline_from_best(series, 1, settings["noise_multiple"]) is None:
        return None
    if trend(loss, 1).gain > 0:
        return None
    last_good_row = np.flatnonzero(series.values <= highest_good)[-1]
    step = int(series.steps[last_good_row + 1])
    evidence = f"{course_of(eval_loss, facts)}, and training loss did not fall."
    return _divergence_finding(facts.run, series, step, evidence, _DIVERGENCE_ADVICE)


def _evaluated_since(facts: Facts, step: int) -> list[Metric]:
    """Return the eval losses, or else the headline, as far as they have several values and reach this step."""
    metrics = []
    for metric in facts.eval_losses or facts.main:
        if len(metric.finite) > 1 and metric.finite.steps[-1] >= step:
            metrics.append(metric)
    return metrics


def _first_worsened(metrics: list[Metric], step: int, min_share: float) -> Metric | None:
    """Return the first metric that ends worse than its best before a step, or its best of all if it began later."""
    for metric in metrics:
        series = metric.finite
        earlier = series.where(series.steps < step)
        if not earlier:
            earlier = series
        best_cost = (metric.sign * earlier.values).min()
        last_cost = metric.sign * series.values[-1]
        if last_cost - best_cost > min_share * abs(best_cost):
            return metric
    return None


def _can_contradict_rise(metric: Metric, step: int) -> bool:
    """Evaluations that all came after a rise cannot speak against it, unless they improve."""
    if metric.finite.steps[0] < step:
        return True
    return trend(metric.finite, metric.sign).is_clear_gain


def _rise_finding(
    facts: Facts,
    training_loss: Metric,
    rise: _LastingRise,
    worsened_evaluation: Course | None,
) -> Finding:
    """Report an error if an evaluation or a loss at chance level confirms the rise, and otherwise a warning."""
    run = facts.run
    loss = training_loss.finite
    course = course_of(training_loss, facts)
    if course.decline:
        description = f"{course}."
    else:
        description = f"It rose from {about(rise.before)}, and stayed up."

    confirmations = []
    if worsened_evaluation:
        confirmations.append(f"{worsened_evaluation}.")
    guessing = find_chance_level_loss(facts)
    if guessing:
        confirmations.append(guessing.evidence)

    advice = _DIVERGENCE_ADVICE
    save_step = _save_just_before(run, loss, rise.step)
    if save_step:
        advice = (
            f"It starts right after the save at {run.at(save_step)}, "
            "as when a resume loses the weights. "
            "If the run was resumed there, check that they were loaded."
        )

    evidence = sentences(description, *confirmations)
    finding = _divergence_finding(run, loss, rise.step, evidence, advice)
    if confirmations:
        return finding
    # Harder data looks the same, but does not undo all that was learned.
    starting_level = float(np.median(loss.values[:_LASTING_ROWS]))
    is_learning_undone = course.end.value > starting_level or not course.change.is_clear_gain
    return replace(
        finding,
        severity="warning",
        title=f"Training loss rose for good near {run.at(rise.step)}",
        spoils="later" if is_learning_undone else "perhaps-later",
    )


def _divergence_finding(run: Run, series: Series, step: int, evidence: str, advice: str) -> Finding:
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


def _save_just_before(run: Run, loss: Series, step: int) -> int | None:
    """Return the step of the last save before this step, unless another row of the loss lies between the two."""
    save_steps = run.header.save_steps
    # The state has a save_steps even when nothing is saved by it.
    strategy = run.setup.hyperparameters.get("save_strategy", "steps")
    if not save_steps or strategy != "steps":
        return None
    last_save = (step - 1) // save_steps * save_steps
    previous_row_step = loss.steps[loss.steps < step].max(initial=1)
    if last_save >= previous_row_step:
        return last_save
    return None


@Check(
    "loss-spike",
    "Spikes in the loss",
    needs=(Need("training-loss", min_rows=MIN_ROWS),),
    explained_by=BREAKDOWNS,
    question="stable",
)
def _loss_spike(facts: Facts, settings: Thresholds, training_loss: Metric) -> Outcome:
    loss = training_loss.finite
    if facts.kind == "reinforcement":
        return _find_exploded_policy_loss(facts.run, loss) or "passed"
    jumps = _find_unexplained_jumps(facts, loss, settings)
    spikes = [jump for jump in jumps if not _is_lasting(jump)]
    if not spikes:
        return _find_exploded_start(loss, settings["rise"]) or "passed"

    worst = max(spikes, key=lambda spike: spike.peak.value - spike.before)
    if spikes[-1].came_back:
        afterwards = "recovered"
    else:
        afterwards = "the log ends too soon to show a recovery"
    steps = tuple(spike.start for spike in spikes)
    return Finding(
        severity="warning",
        title=f"Training loss spiked at {facts.run.at(*steps)}",
        mark=f"spike to {rough(worst.peak.value)}",
        focus=worst.peak.step,
        is_peak=True,
        evidence=(
            f"It reached {number(worst.peak.value)} at {facts.run.at(worst.peak.step)}, "
            f"from {about(worst.before)}, and {afterwards}."
        ),
        advice="Look at the data and the learning rate there, and avoid a checkpoint saved just after.",
        series=loss.name,
        steps=steps,
        spoils=_spoiled_by_spikes(facts, loss, spikes),
    )


def _spoiled_by_spikes(facts: Facts, loss: Series, spikes: list[Excursion]) -> Spoils:
    """A spike speaks only against weights that were saved during it, unless an evaluation clears them."""
    weights_step = facts.result.weights.step or 0
    if not any(_is_during(spike, loss, weights_step) for spike in spikes):
        return "nothing"
    if not facts.result.own_scores:
        return "perhaps-later"
    shortfall = shortfall_of(facts)
    if shortfall and shortfall.is_clear:
        return "later"
    return "nothing"


def _is_during(spike: Excursion, loss: Series, step: int) -> bool:
    """Return whether the last row up to a step belongs to a spike."""
    row = int(np.searchsorted(loss.steps, step, side="right")) - 1
    first_row = int(np.searchsorted(loss.steps, spike.start))
    return first_row <= row < first_row + spike.rows


def _find_exploded_start(loss: Series, min_rise: float) -> Finding | None:
    """The first row is a mean of several steps, so it can hide a jump that has no calm row before it."""
    first = float(loss.values[0])
    usual = float(np.median(loss.values))
    min_ratio = max(_EXPLODED_START_RATIO, 1 + min_rise)
    if first < min_ratio * max(usual, 1):
        return None
    if first < _FIRST_DROP_RATIO * loss.values[1]:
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


def _find_exploded_policy_loss(run: Run, loss: Series) -> Finding | None:
    """A policy's loss is no measure of progress, but a reader who sees it reach 1e15 needs an explanation."""
    sizes = np.abs(loss.values)
    limit = _EXPLODED_POLICY_LOSS * max(np.median(sizes), 1)
    huge = loss.where(sizes > limit)
    if not huge:
        return None
    peak = loss.point(sizes.argmax())
    return Finding(
        severity="info",
        title="The policy's loss exploded",
        mark=f"reaches {rough(peak.value)}",
        focus=peak.step,
        is_peak=True,
        evidence=(
            f"It is beyond ±{whole(limit)} in {count(len(huge), 'row')}, "
            f"and reached {number(peak.value)} at {run.at(peak.step)}."
        ),
        advice="In reinforcement learning this is often the KL term, so see whether the reward suffered.",
        series=loss.name,
        steps=tuple(huge.steps.tolist()),
    )


# The jumps that divergence and loss-spike both look at.


def _find_unexplained_jumps(facts: Facts, loss: Series, settings: Thresholds) -> list[Excursion]:
    """Return the excursions of the loss that have no harmless explanation."""
    ratio = 1 + settings["rise"]
    min_rise = negligible_rise(facts)
    jumps = find_excursions(loss, ratio, settings["noise_multiple"], min_rise)
    if not jumps:
        return []
    weaker_jumps = find_excursions(loss, ratio, settings["noise_multiple"] / 2, min_rise)
    are_jumps_common = len(weaker_jumps) > _COMMON_JUMPS_SHARE * len(loss) + _LASTING_ROWS
    usual_loss = float(np.median(loss.values))

    unexplained = []
    for jump in jumps:
        if _follows_an_easy_start(jump, loss, ratio, usual_loss):
            continue
        if _is_a_hard_batch(jump, loss, facts, min_rise, are_jumps_common):
            continue
        if _follows_a_restart(facts, jump.start):
            continue
        unexplained.append(jump)
    return unexplained


def _is_lasting(jump: Excursion) -> bool:
    return not jump.came_back and jump.rows >= _LASTING_ROWS


def _follows_an_easy_start(jump: Excursion, loss: Series, ratio: float, usual_loss: float) -> bool:
    """An easy batch can open a run. The loss then rises a little, or jumps from far below its usual value."""
    if jump.start <= loss.steps[_LASTING_ROWS - 1] and jump.level <= ratio**2 * jump.before:
        return True
    is_early = jump.start <= loss.steps[MIN_ROWS - 1]
    return is_early and jump.came_back and ratio**2 * jump.before < usual_loss


def _is_a_hard_batch(jump: Excursion, loss: Series, facts: Facts, near_zero: float, are_jumps_common: bool) -> bool:
    """Once a model gets most answers right, its loss jumps at each hard batch."""
    if not jump.came_back:
        return False
    is_single_step = jump.rows == 1 and loss.at(jump.start - 1) is not None
    if is_single_step and jump.before < near_zero:
        return True
    height = jump.peak.value - jump.before
    return are_jumps_common and height < _HARDEST_BATCH_FACTOR * starting_loss(facts)


def _follows_a_restart(facts: Facts, step: int) -> bool:
    """Return whether the learning rate, after decaying, jumped back up in the few rows up to this step."""
    if facts.metrics.learning_rate is None:
        return False
    rates = facts.metrics.learning_rate.finite
    rates_so_far = rates.values[: np.searchsorted(rates.steps, step, side="right")]
    if not len(rates_so_far):
        return False
    window = max(_RESTART_ROWS, len(rates) // 50) + 1
    recent = rates_so_far[-window:]
    lowest_row = len(rates_so_far) - len(recent) + recent.argmin()

    earlier_peak = rates_so_far[:lowest_row].max(initial=0)
    lowest = rates_so_far[lowest_row]
    current = rates_so_far[-1]
    had_decayed = _RESTART_RATIO * lowest < earlier_peak
    has_risen_again = _RESTART_RATIO * lowest < current
    is_within_earlier_range = current < _RESTART_RATIO * earlier_peak
    return bool(had_decayed and has_risen_again and is_within_earlier_range)


@Check(
    "epoch-steps",
    "Steps in the loss at epoch boundaries",
    kinds=JUDGED_BY_LOSS,
    needs=(Need("training-loss"),),
    explained_by=(*BREAKDOWNS, "no-progress"),
    incidental=True,
)
def _epoch_steps(facts: Facts, settings: Thresholds, training_loss: Metric) -> Outcome:
    """Find a loss that looks like a staircase, with a drop at the start of each epoch."""
    loss = training_loss.finite
    if not facts.run.epochs or not loss:
        return "not-logged"
    epochs = np.interp(loss.steps, facts.run.epochs.steps, facts.run.epochs.values)
    rows_per_epoch = len(loss) / max(epochs[-1], 1)
    window = min(int(rows_per_epoch * _WINDOW_SHARE_OF_EPOCH), _MAX_WINDOW_ROWS)

    # The first row that ends after each boundary. A row's epoch has only 2 decimals before transformers 4.40.
    boundaries = np.flatnonzero(np.diff(np.ceil(epochs)) == 1) + 1
    boundaries = boundaries[epochs[boundaries] > 1]
    if not len(boundaries):
        return "not-applicable"
    # A boundary is judged by two windows before it and one after it.
    has_room = (boundaries >= 2 * window) & (boundaries + window <= len(loss))
    boundaries = boundaries[has_room][:_MAX_BOUNDARIES]
    if window <= 1 or not len(boundaries):
        return "too-short"

    drops = {}
    for row in boundaries.tolist():
        lead_up = _change_across(loss, row - window, window)
        drop = _change_across(loss, row, window)
        is_large = drop.is_clear_gain and drop.share > settings["gain"]
        if is_large and drop.gain > _DROP_OVER_TREND * lead_up.gain:
            drops[int(loss.steps[row - 1])] = drop
    if len(drops) < len(boundaries) / 2:
        return "passed"
    return _epoch_steps_finding(facts.run, loss, drops)


def _change_across(loss: Series, row: int, window: int) -> Change:
    """Compare the `window` rows before a row with the `window` rows that start at it."""
    both_windows = loss.where(np.arange(row - window, row + window))
    return trend(both_windows, 1, parts=2)


def _epoch_steps_finding(run: Run, loss: Series, drops: dict[int, Change]) -> Finding:
    places = []
    for step, drop in drops.items():
        places.append(f"{whole(step)} (about {rough(drop.before)} to {rough(drop.after)})")
    return Finding(
        severity="info",
        title="Training loss steps down at epoch boundaries",
        mark="new epoch",
        evidence=f"It drops after {plural(run.unit, len(drops))} {listing(places)}.",
        advice="This is usual when examples are seen again, so judge the run by its evaluation.",
        series=loss.name,
        steps=tuple(drops),
    )


@Check(
    "scaled-loss",
    "Losses on different scales",
    kinds=JUDGED_BY_LOSS,
    needs=(Need("training-loss"),),
    explained_by=BREAKDOWNS,
    incidental=True,
)
def _scaled_loss(facts: Facts, settings: Thresholds, training_loss: Metric) -> Outcome:
    loss = training_loss.finite
    if not loss or not facts.eval_losses:
        return "not-logged"
    ratios = []
    for eval_loss in facts.eval_losses:
        ratios += _ratios_to_eval_loss(loss, eval_loss.finite)
    if len(ratios) <= 1:
        return "too-short"
    if min(ratios) < settings["ratio"]:
        return "passed"

    lowest = number(min(ratios), 2)
    highest = number(max(ratios), 2)
    if lowest == highest:
        extent = f"about {lowest} times"
    else:
        extent = f"{lowest} to {highest} times"
    causes = "Augmentation or extra terms in the loss can cause that."
    accumulation_steps = facts.run.setup.hyperparameters.get("gradient_accumulation_steps")
    if facts.run.is_trainer_log and accumulation_steps != 1:
        causes += " From transformers 4.46, some models also multiply it by the gradient accumulation steps."
    return Finding(
        severity="info",
        title="Training and validation loss are on different scales",
        evidence=f"Training loss is {extent} the validation loss at every evaluation, so do not compare the two.",
        advice=causes,
        series=loss.name,
    )


def _ratios_to_eval_loss(loss: Series, eval_loss: Series) -> list[float]:
    """Divide the training loss around each evaluation by that evaluation's loss."""
    comparable = eval_loss.where((eval_loss.steps >= loss.steps[0]) & (eval_loss.values > 0))
    ratios = []
    for row in evenly_spaced(len(comparable), _MAX_EVALUATIONS):
        step, value = comparable.point(row)
        ratios.append(float(np.median(values_around(loss, step))) / value)
    return ratios
