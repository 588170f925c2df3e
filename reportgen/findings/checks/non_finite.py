"""Checks for NaN and infinity in the losses, the gradient, the reward and the KL.

The first of these cases that applies is reported:
1. An error: the training loss or the gradient norm stays non-finite to the end.
2. A warning: an eval loss stays non-finite to the end.
3. A warning: a series of training is often non-finite.
4. A note: a series was briefly non-finite.
"""

from collections import defaultdict

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric, MetricSet
from reportgen.config.schema import Thresholds
from reportgen.findings.check import Check, Finding, Outcome
from reportgen.findings.remedies import Remedy, suggest_checkpoint_before, used_fp16
from reportgen.findings.signals.curves import trend
from reportgen.findings.signals.resumes import advice_at_resume, resume_before
from reportgen.run import Ints, Run
from reportgen.wording import capitalised, listing_with_verb, sentences, whole

# One bad batch can spoil one row of a loss. A second row in succession shows that the weights themselves are bad.
_LASTING_ROWS_OF_A_LOSS = 2
_OFTEN_SHARE = 0.25  # Of the rows. fp16 skips far fewer steps than that in a healthy run.
_LOW_SHARE_OF_PEAK_RATE = 0.1  # Lowering the rate tenfold would only lead to this one.

_REMEDIES: tuple[Remedy, ...] = ("lower-learning-rate", "bf16")

_Tails = dict[Metric, Ints]
"""For each series that ends non-finite, the steps from which it stays so."""


@Check("non-finite", "NaN or infinity", question="stable")
def _non_finite(facts: Facts, settings: Thresholds) -> Outcome:
    metrics = facts.metrics
    min_rows = settings["min_rows"]
    loss = _find_training_loss(metrics)
    loss_and_gradient = [metric for metric in (loss, metrics.grad_norm) if metric]
    kl_and_reward = [metric for metric in (metrics.about("kl"), metrics.reward) if metric]
    eval_losses = metrics.in_role("eval-loss")
    if not loss_and_gradient and not eval_losses and not metrics.reward:
        return "not-logged"

    tails = _find_tails(loss_and_gradient + eval_losses)
    broken = [metric for metric in loss_and_gradient if metric in tails]
    if broken:
        # fp16 overflows now and then by design, so a few bad gradients count only if a second series is bad too.
        rows_needed = _LASTING_ROWS_OF_A_LOSS if broken[0] is loss else min_rows
        if len(tails) > 1 or len(tails[broken[0]]) >= rows_needed:
            return _broken_training_finding(facts, _find_first_sign(facts, broken, tails), tails)

    for metric in eval_losses:
        rows_needed = min(_LASTING_ROWS_OF_A_LOSS, len(metric.series))
        if len(tails.get(metric, ())) >= rows_needed:
            return _broken_evaluation_finding(facts, metric, onset=int(tails[metric][0]))

    for metric in loss_and_gradient + kl_and_reward:
        bad_rows = len(metric.series) - len(metric.finite)
        is_often = bad_rows >= max(_OFTEN_SHARE * len(metric.series), min_rows)
        if is_often or len(_non_finite_tail(metric)) >= min_rows:
            return _often_non_finite_finding(metric)

    for metric in loss_and_gradient + eval_losses + kl_and_reward:
        if len(metric.finite) < len(metric.series):
            return _briefly_non_finite_finding(facts, metric, at_the_end=metric in tails)
    return "passed"


def _find_training_loss(metrics: MetricSet) -> Metric | None:
    """Return the training loss, or else the first term of it. PPO logs only the terms of its loss."""
    if metrics.loss:
        return metrics.loss
    for metric in metrics.values():
        if metric.is_loss and not metric.eval_set:
            return metric
    return None


def _find_tails(metrics: list[Metric]) -> _Tails:
    tails = {}
    for metric in metrics:
        tail = _non_finite_tail(metric)
        if len(tail):
            tails[metric] = tail
    return tails


def _non_finite_tail(metric: Metric) -> Ints:
    """Return the steps after the last finite value."""
    finite_rows = np.flatnonzero(np.isfinite(metric.series.values))
    last_finite_row = finite_rows.max(initial=-1)
    return metric.series.steps[last_finite_row + 1 :]


def _non_finite_steps(metric: Metric) -> tuple[int, ...]:
    is_bad = ~np.isfinite(metric.series.values)
    return tuple(metric.series.steps[is_bad].tolist())


def _find_first_sign(facts: Facts, broken: list[Metric], tails: _Tails) -> Metric:
    """Return the series that broke first. An evaluation can show a NaN that the training loss still hides."""
    first_sign = min(broken, key=lambda metric: tails[metric][0])
    for metric in facts.metrics.in_role("eval-loss"):
        is_earlier = metric in tails and tails[metric][0] < tails[first_sign][0]
        if is_earlier and not _has_a_cause_of_its_own(facts, int(tails[metric][0])):
            first_sign = metric
    return first_sign


def _has_a_cause_of_its_own(facts: Facts, onset: int) -> bool:
    """An eval loss is no sign of bad weights if it was NaN before training, or if evaluations improved after that."""
    if onset == 0:
        return True
    for metric in [*facts.eval_losses, *facts.main]:
        since = metric.finite.where(metric.finite.steps >= onset)
        if len(since) < 2:
            continue
        best_row = int((metric.sign * since.values).argmin())
        if best_row and trend(since.where(np.arange(best_row + 1)), metric.sign).is_clear_gain:
            return True
    return False


def _broken_training_finding(facts: Facts, first_sign: Metric, tails: _Tails) -> Finding:
    run = facts.run
    onset = int(tails[first_sign][0])
    last_good = first_sign.last
    if first_sign.eval_set:  # It began at some step since the evaluation before.
        place = f"by {run.at(onset)}"
    elif last_good:
        place = f"at {run.at(onset)}"
    else:
        place = "from its first logged row"
    resume = resume_before(facts, first_sign.series, onset)
    advice = ""
    remedies = _REMEDIES
    if resume and not first_sign.eval_set:  # Evaluations are too far apart to tie a NaN to a resume.
        advice = advice_at_resume(resume)
        remedies = ()
    elif _had_only_low_rates(facts, onset):
        advice = "Check the inputs and the loss function for NaN or infinity."
        remedies = ("bf16",)

    # The Trainer logs a NaN loss as 0.0. Such a NaN is only inferred, so it is worded with more care.
    zero_steps = [step for step in run.hidden_nan_steps if step >= onset]
    logged_tails = dict(tails)
    if zero_steps and facts.metrics.loss:
        logged_tails.pop(facts.metrics.loss, None)
    signs = _describe_tails(logged_tails, run)
    if zero_steps:
        signs.append(_describe_zero_losses(zero_steps, run))
    verb = "broke" if logged_tails else "probably broke"
    return Finding(
        severity="error",
        title=f"Training {verb} with NaN {place}",
        mark=f"NaN from {run.at(onset)}",
        evidence=sentences(*signs),
        way_back=suggest_checkpoint_before(facts, onset, last_good.step if last_good else 0),
        advice=advice,
        remedies=remedies,
        series=first_sign.name,
        steps=(onset,),
        spoils="later",
    )


def _had_only_low_rates(facts: Facts, onset: int) -> bool:
    """Return whether the NaN came so early in the warm-up that the learning rate is an unlikely cause."""
    if facts.metrics.learning_rate is None:
        return False
    rates = facts.metrics.learning_rate.finite
    until_onset = rates.values[rates.steps <= onset]
    return len(until_onset) > 0 and bool(until_onset.max() < _LOW_SHARE_OF_PEAK_RATE * rates.values.max())


def _describe_tails(tails: _Tails, run: Run) -> list[str]:
    """Return one sentence for each step at which some series become non-finite."""
    names_by_onset = defaultdict(list)
    for metric, tail in tails.items():
        names_by_onset[int(tail[0])].append(metric.phrase)
    descriptions = []
    for onset, names in names_by_onset.items():
        descriptions.append(f"{capitalised(listing_with_verb(names))} NaN or infinite from {run.at(onset)} on.")
    return descriptions


def _describe_zero_losses(steps: list[int], run: Run) -> str:
    place = f"at {run.at(steps[0])}"
    if len(steps) > 1:
        place = f"in {whole(len(steps))} rows from {run.at(steps[0])} on"
    return f"Training loss is exactly 0 {place}, and the Trainer logs a NaN loss as 0."


def _broken_evaluation_finding(facts: Facts, metric: Metric, onset: int) -> Finding:
    main = facts.result.main
    has_another_score = main is not None and main.metric.is_score and np.isfinite(main.value)
    advice = "Look for evaluation examples whose labels are all masked or truncated."
    if used_fp16(facts) is not False:
        advice += " An overflow in fp16 can also cause this."
    return Finding(
        severity="warning",
        title=f"{metric.label} is NaN or infinite",
        mark=f"NaN from {facts.run.at(onset)}",
        evidence=f"No evaluation from {facts.run.at(onset)} on has a finite loss.",
        advice=advice,
        series=metric.name,
        steps=(onset,),
        spoils="nothing" if has_another_score else "later",
        explains_others=False,  # It says nothing about training.
    )


def _often_non_finite_finding(metric: Metric) -> Finding:
    steps = _non_finite_steps(metric)
    return Finding(
        severity="warning",
        title=f"{metric.label} is often NaN or infinite",
        mark="not finite",
        evidence=f"{whole(len(steps))} of its {whole(len(metric.series))} logged values are not finite.",
        remedies=_REMEDIES,
        series=metric.name,
        steps=steps,
        spoils="later",
        explains_others=False,  # Training went on, so other faults have causes of their own.
    )


def _briefly_non_finite_finding(facts: Facts, metric: Metric, *, at_the_end: bool) -> Finding:
    steps = _non_finite_steps(metric)
    afterwards = "The log ends too soon to show a recovery." if at_the_end else "Later values are finite."
    advice = ""
    if metric.role == "gradient-norm" and used_fp16(facts) is not False:
        advice = "In fp16 training, such an update is skipped, which is harmless if it is rare."
    return Finding(
        severity="info",
        title=f"{metric.label} was NaN or infinite at {facts.run.at(*steps)}",
        mark="not finite",
        evidence=afterwards,
        advice=advice,
        series=metric.name,
        steps=steps,
    )
