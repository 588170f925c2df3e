"""Checks for NaN and infinity in the losses, the gradient, the reward and the KL."""

from collections import defaultdict

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.config.schema import Thresholds
from reportgen.findings.check import Check, Finding, Outcome
from reportgen.run import Ints, Run
from reportgen.wording import listing, listing_with_verb, whole

# One bad batch can spoil one row of a loss. A second row in succession shows that the weights themselves are bad.
_LASTING_ROWS_OF_A_LOSS = 2
_OFTEN = 0.25  # Of the rows. fp16 skips far fewer steps than that in a healthy run.

Tails = dict[Metric, Ints]
"""For each series that ends non-finite, the steps from which it stays so."""


@Check("non-finite", "NaN or infinity", question="stable")
def _non_finite(facts: Facts, settings: Thresholds) -> Outcome:
    metrics = facts.metrics
    # PPO logs only the terms of its loss.
    loss = metrics.loss or next((one for one in metrics.values() if one.is_loss and not one.eval_set), None)
    training = [metric for metric in (loss, metrics.grad_norm) if metric]
    eval_losses = metrics.in_role("eval-loss")
    if not training and not eval_losses and not metrics.reward:
        return "not-logged"
    tails = {metric: tail for metric in (*training, *eval_losses) if len(tail := _bad_tail(metric))}
    if broken := [metric for metric in training if metric in tails]:
        # fp16 overflows now and then by design, so a short run of bad gradients needs a second witness.
        rows_needed = _LASTING_ROWS_OF_A_LOSS if broken[0] is loss else settings["min_rows"]
        if len(tails) > 1 or len(tails[broken[0]]) >= rows_needed:
            return _training_broke(facts, min(broken, key=lambda metric: tails[metric][0]), tails)
    for metric in eval_losses:
        if len(tails.get(metric, ())) >= min(_LASTING_ROWS_OF_A_LOSS, len(metric.series)):
            return _evaluation_broke(facts, metric, int(tails[metric][0]))
    others = [metric for metric in (metrics.about("kl"), metrics.reward) if metric]
    for metric in (*training, *others):
        bad_rows = len(metric.series) - len(metric.finite)
        is_often = bad_rows >= max(_OFTEN * len(metric.series), settings["min_rows"])
        if is_often or len(_bad_tail(metric)) >= settings["min_rows"]:
            return _recurring(metric, bad_rows)
    for metric in (*training, *eval_losses, *others):
        if len(metric.finite) < len(metric.series):
            return _passing(facts.run, metric, at_the_end=metric in tails)
    return "passed"


def _bad_tail(metric: Metric) -> Ints:
    good = np.flatnonzero(np.isfinite(metric.series.values))
    return metric.series.steps[good.max(initial=-1) + 1 :]


def _training_broke(facts: Facts, first: Metric, tails: Tails) -> Finding:
    onset, last_good = int(tails[first][0]), first.last
    run = facts.run
    place, when = "from its first logged row", f"at or before {run.at(onset)}"
    if last_good:
        place, when = f"at {run.at(onset)}", f"between {run.at(last_good.step, onset)}"
    zeros = [step for step in facts.run.hidden_nan_steps if step >= onset]
    plain = {metric: tail for metric, tail in tails.items() if not (zeros and metric is facts.metrics.loss)}
    signs = _tails_in_words(plain, run)
    if len(zeros) == 1:
        signs.append(f"the zero loss at {run.at(zeros[0])} most likely hides NaN")
    elif zeros:
        signs.append(f"the {whole(len(zeros))} zero losses from {run.at(zeros[0])} most likely hide NaN")
    verb = "broke" if plain else "appears to have broken"
    return Finding(
        severity="error",
        title=f"Training {verb} with NaN {place}",
        mark=f"NaN from {whole(onset)}",
        evidence=f"It happened {when}: {listing(signs)}.",
        way_back=_way_back(facts, onset) if last_good else "",
        advice="Try a lower learning rate or bf16.",
        series=first.name,
        steps=(onset,),
        spoils="later",
    )


def _tails_in_words(tails: Tails, run: Run) -> list[str]:
    by_onset = defaultdict(list)
    for metric, tail in tails.items():
        by_onset[int(tail[0])].append(metric.phrase)
    return [f"{listing_with_verb(names)} not finite from {run.at(step)} on" for step, names in by_onset.items()]


def _way_back(facts: Facts, onset: int) -> str:
    """Name the last evaluation before the NaN at which the loss, if any was logged, was a number."""
    for metric in facts.eval_losses or facts.main:
        if good := metric.finite.where((metric.finite.steps < onset) & (metric.finite.steps > 0)).last():
            score = f"{metric.phrase} {metric.show(good.value)}"
            return f"The last good evaluation is {facts.run.at(good.step)} ({score}): go back to it."
    return "Go back to a checkpoint from before that."


def _evaluation_broke(facts: Facts, metric: Metric, onset: int) -> Finding:
    main = facts.result.main
    has_another_score = main is not None and main.metric.is_score and np.isfinite(main.value)
    return Finding(
        severity="warning",
        title=f"{metric.label} is not a number",
        mark=f"NaN from {whole(onset)}",
        evidence=f"It is not finite from {facts.run.at(onset)} to the end, though training shows no such trouble.",
        advice="Look for an fp16 overflow, or for evaluation examples whose labels are all masked or truncated.",
        series=metric.name,
        steps=(onset,),
        spoils="nothing" if has_another_score else "later",
        explains_others=False,  # It says nothing about training.
    )


def _recurring(metric: Metric, bad_rows: int) -> Finding:
    steps = metric.series.steps[~np.isfinite(metric.series.values)]
    return Finding(
        severity="warning",
        title=f"{metric.label} is often not a number",
        mark="not finite",
        evidence=f"It is not finite in {whole(bad_rows)} of {whole(len(metric.series))} rows.",
        advice="Such steps teach the model nothing or harm it. Try bf16 or a lower learning rate.",
        series=metric.name,
        steps=tuple(steps.tolist()),
        spoils="later",
        explains_others=False,  # Training went on, so other faults have causes of their own.
    )


def _passing(run: Run, metric: Metric, *, at_the_end: bool) -> Finding:
    steps = metric.series.steps[~np.isfinite(metric.series.values)].tolist()
    sequel = "the log ends too soon to tell whether it lasts" if at_the_end else "training went on"
    advice = ""
    if metric.role == "gradient-norm":
        advice = "Under fp16 this is a skipped step, and harmless when rare."
    return Finding(
        severity="info",
        title=f"{metric.label} was briefly not finite",
        mark="not finite",
        evidence=f"It is not finite at {run.at(*steps)}; {sequel}.",
        advice=advice,
        series=metric.name,
        steps=tuple(steps),
    )
