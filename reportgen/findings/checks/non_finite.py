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
from reportgen.findings.signals.curves import trend
from reportgen.findings.signals.resumes import advice_at_resume, resume_before
from reportgen.run import Ints, Run
from reportgen.wording import listing, listing_with_verb, whole

# One bad batch can spoil one row of a loss. A second row in succession shows that the weights themselves are bad.
_LASTING_ROWS_OF_A_LOSS = 2
_OFTEN_SHARE = 0.25  # Of the rows. fp16 skips far fewer steps than that in a healthy run.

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
            return _briefly_non_finite_finding(facts.run, metric, at_the_end=metric in tails)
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
    if last_good:
        place = f"at {run.at(onset)}"
        when = f"between {run.at(last_good.step, onset)}"
    else:
        place = f"by {run.at(onset)}" if first_sign.eval_set else "from its first logged row"
        when = f"at or before {run.at(onset)}"
    resume = resume_before(facts, first_sign.series, onset)
    advice = "Try a lower learning rate or bf16."
    if resume and not first_sign.eval_set:  # Evaluations are too far apart to tie a NaN to a resume.
        advice = advice_at_resume(resume)

    # The Trainer logs a NaN loss as 0.0. Such a NaN is only inferred, so it is worded with more care.
    zero_steps = [step for step in run.hidden_nan_steps if step >= onset]
    logged_tails = dict(tails)
    if zero_steps and facts.metrics.loss:
        logged_tails.pop(facts.metrics.loss, None)
    signs = _describe_tails(logged_tails, run)
    if zero_steps:
        signs.append(_describe_zero_losses(zero_steps, run))
    verb = "broke" if logged_tails else "appears to have broken"
    return Finding(
        severity="error",
        title=f"Training {verb} with NaN {place}",
        mark=f"NaN from {run.at(onset)}",
        evidence=f"It happened {when}: {listing(signs)}.",
        way_back=_suggest_checkpoint(facts, onset, last_good.step if last_good else 0),
        advice=advice,
        series=first_sign.name,
        steps=(onset,),
        spoils="later",
    )


def _describe_tails(tails: _Tails, run: Run) -> list[str]:
    """Return one clause for each step at which some series become non-finite."""
    names_by_onset = defaultdict(list)
    for metric, tail in tails.items():
        names_by_onset[int(tail[0])].append(metric.phrase)
    clauses = []
    for onset, names in names_by_onset.items():
        clauses.append(f"{listing_with_verb(names)} not finite from {run.at(onset)} on")
    return clauses


def _describe_zero_losses(steps: list[int], run: Run) -> str:
    if len(steps) == 1:
        return f"the zero loss at {run.at(steps[0])} most likely hides NaN"
    return f"the {whole(len(steps))} zero losses from {run.at(steps[0])} most likely hide NaN"


def _suggest_checkpoint(facts: Facts, onset: int, last_good_step: int) -> str:
    """Name a checkpoint only if an evaluation from before the NaN shows that it is good."""
    for metric in [*facts.eval_losses, *facts.main]:
        # A finite loss proves that the weights were finite. A score such as an accuracy is a number either way.
        latest_step = onset - 1 if metric.is_loss else last_good_step
        steps = metric.finite.steps
        good = metric.finite.where((steps > 0) & (steps <= latest_step))
        if not good:
            continue
        last = good.point(-1)
        best = good.point((metric.sign * good.values).argmin())
        text = f"The last good evaluation is {facts.run.at(last.step)} ({metric.phrase} {metric.show(last.value)})"
        if best.value == last.value:
            return f"{text}: go back to it."
        return f"{text}, and the best is {facts.run.at(best.step)} ({metric.show(best.value)}): go back to the best."
    if facts.evaluations:
        return "No evaluation shows a good checkpoint."
    return ""


def _broken_evaluation_finding(facts: Facts, metric: Metric, onset: int) -> Finding:
    main = facts.result.main
    has_another_score = main is not None and main.metric.is_score and np.isfinite(main.value)
    return Finding(
        severity="warning",
        title=f"{metric.label} is not a number",
        mark=f"NaN from {facts.run.at(onset)}",
        evidence=f"It is not finite from {facts.run.at(onset)} to the end, though training shows no such trouble.",
        advice="Look for an fp16 overflow, or for evaluation examples whose labels are all masked or truncated.",
        series=metric.name,
        steps=(onset,),
        spoils="nothing" if has_another_score else "later",
        explains_others=False,  # It says nothing about training.
    )


def _often_non_finite_finding(metric: Metric) -> Finding:
    steps = _non_finite_steps(metric)
    return Finding(
        severity="warning",
        title=f"{metric.label} is often not a number",
        mark="not finite",
        evidence=f"It is not finite in {whole(len(steps))} of {whole(len(metric.series))} rows.",
        advice="Such updates teach the model nothing or harm it. Try bf16 or a lower learning rate.",
        series=metric.name,
        steps=steps,
        spoils="later",
        explains_others=False,  # Training went on, so other faults have causes of their own.
    )


def _briefly_non_finite_finding(run: Run, metric: Metric, *, at_the_end: bool) -> Finding:
    steps = _non_finite_steps(metric)
    if at_the_end:
        afterwards = "the log ends too soon to tell whether it lasts"
    else:
        afterwards = "training went on"
    advice = ""
    if metric.role == "gradient-norm":
        advice = "Under fp16 this is a skipped update, and harmless when rare."
    return Finding(
        severity="info",
        title=f"{metric.label} was briefly not finite",
        mark="not finite",
        evidence=f"It is not finite at {run.at(*steps)}; {afterwards}.",
        advice=advice,
        series=metric.name,
        steps=steps,
    )
