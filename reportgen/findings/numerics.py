"""Checks on floating-point health: NaN, the fp16 scale and gradient spikes."""

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.smoothing import rolling_quantile
from reportgen.config import schema
from reportgen.findings.finding import TOO_LITTLE_DATA, Finding, Outcome
from reportgen.run import Ints, Series
from reportgen.wording import at_steps, count, listing, number, whole

_MIN_GRADIENTS = 20
_START = 0.05  # Large gradients are usual in this first share of a run.


def non_finite(facts: Facts, settings: schema.NonFinite) -> Outcome:
    run = facts.run
    loss = run.loss or next(
        (one.series for one in facts.metrics.values() if one.is_loss and not one.series.prefix), None
    )
    training = [series for series in (loss, run.grad_norm) if series]
    watched = [*training, *run.eval_losses]
    if not watched:
        return TOO_LITTLE_DATA
    tails = {series: tail for series in watched if len(tail := _bad_tail(series))}
    broken = [series for series in training if series in tails]
    # fp16 overflows now and then by design, so a short run of bad gradients needs a second witness.
    if broken and (len(tails) > 1 or len(tails[broken[0]]) >= (2 if broken[0] is loss else settings.min_rows)):
        return _broke(facts, min(broken, key=lambda series: tails[series][0]), tails)
    for series in run.eval_losses:
        if len(tails.get(series, ())) >= min(2, len(series)):
            message = (
                f"{series.name} is not finite from step {whole(tails[series][0])} to the end, though the log shows "
                "no such trouble in training. Look for an fp16 overflow or an empty label in the evaluation data."
            )
            return Finding("non-finite", "warning", series.name, (int(tails[series][0]),), message)
    for series in watched:
        if steps := series.steps[~np.isfinite(series.values)].tolist():
            outcome = "the log ends too soon to tell whether it lasts" if series in tails else "training went on"
            message = f"{series.name} is not finite at {at_steps(steps)}; {outcome}."
            if series is run.grad_norm:
                message += " Under fp16 this is a skipped step, and harmless when rare."
            return Finding("non-finite", "info", series.name, tuple(steps), message)
    return None


def _bad_tail(series: Series) -> Ints:
    good = np.flatnonzero(np.isfinite(series.values))
    return series.steps[good[-1] + 1 if len(good) else 0 :]


def _broke(facts: Facts, first: Series, tails: dict[Series, Ints]) -> Finding:
    onset, before = int(tails[first][0]), first.finite().steps
    zeros = [step for step in facts.run.hidden_nan_steps if step >= onset]
    when = f"between steps {whole(before[-1])} and {whole(onset)}" if len(before) else f"by step {whole(onset)}"
    by_onset: dict[int, list[str]] = {}
    for series, tail in tails.items():
        if not (zeros and series is facts.run.loss):
            by_onset.setdefault(int(tail[0]), []).append(series.name)
    evidence = [
        f"{listing(names, 3)} {'is' if len(names) == 1 else 'are'} not finite from step {whole(step)} on"
        for step, names in by_onset.items()
    ]
    verb = "broke" if evidence else "appears to have broken"
    if zeros:
        subject = f"the {whole(len(zeros))} zero losses" if len(zeros) > 1 else "the zero loss"
        evidence.append(f"{subject} from step {whole(zeros[0])} most likely hide{'s' * (len(zeros) == 1)} NaN")
    advice = "Go back to a checkpoint from before that" if len(before) else "Start again"
    for metric in [*facts.eval_losses, *facts.main]:
        if good := metric.finite.where(metric.finite.steps < onset):
            step, value = good.point(-1)
            advice = (
                f"The last good evaluation is step {whole(step)} ({metric.name} {metric.show(value)}): go back to it"
            )
            break
    message = f"Training {verb} {when}: {listing(evidence)}. {advice}, and try a lower learning rate or bf16."
    return Finding("non-finite", "error", first.name, (onset,), message)


def loss_scale(facts: Facts, settings: schema.LossScale) -> Outcome:
    if not facts.run.loss_scale:
        return None
    scale = facts.run.loss_scale.finite()
    drops = scale.drops().tolist()
    if not drops:
        return None
    peak, last = scale.values.max(), scale.values[-1]
    if last <= settings.collapsed_at and last < peak:
        onset = int(scale.steps[np.flatnonzero(scale.values == peak)[-1] + 1])
        message = (
            f"The fp16 loss scale collapsed from {number(peak)} to {number(last)}, starting at step {whole(onset)}: "
            "gradients keep overflowing, and each overflow skips an update. Try bf16 or a lower learning rate."
        )
        return Finding("loss-scale", "warning", scale.name, tuple(step for step in drops if step >= onset), message)
    message = f"The fp16 loss scale backed off at {at_steps(drops)} and ends at {number(last)}."
    if facts.run.grad_norm and len(norms := facts.run.grad_norm.finite()) >= _MIN_GRADIENTS:
        ratios = _over_local_level(norms)
        tied = np.flatnonzero(np.isin(norms.steps, drops) & (ratios > 3))
        if len(tied):
            step, norm = norms.point(tied[ratios[tied].argmax()])
            message += f" The back-off at {whole(step)} coincides with a gradient norm of {number(norm, 3)}."
    return Finding("loss-scale", "info", scale.name, tuple(drops), f"{message} Occasional back-offs are normal.")


def grad_spike(facts: Facts, settings: schema.Ratio) -> Outcome:
    if not facts.run.grad_norm or len(norms := facts.run.grad_norm.finite()) < _MIN_GRADIENTS:
        return TOO_LITTLE_DATA
    ratios = _over_local_level(norms)
    # In a log where large gradients are routine, a spike has to stand out from those too.
    routine = rolling_quantile(norms.values, 101, 0.9)
    late = np.arange(len(norms)) >= _START * len(norms)
    spikes = np.flatnonzero((ratios > settings.ratio) & (norms.values > settings.ratio / 2 * routine) & late)
    if not len(spikes):
        return None
    worst = spikes[norms.values[spikes].argmax()]
    step, norm = norms.point(worst)
    others = f", the largest of {count(len(spikes), 'such spike')}" if len(spikes) > 1 else ""
    message = (
        f"The gradient norm reached {number(norm, 3)} at step {whole(step)}, {number(ratios[worst], 2)} times its "
        f"local level{others}. It is logged before clipping, so it matters only if the loss moved too."
    )
    return Finding("grad-spike", "info", norms.name, tuple(norms.steps[spikes].tolist()), message)


def _over_local_level(norms: Series) -> np.ndarray:
    level = rolling_quantile(norms.values, 33)
    return np.divide(norms.values, level, out=np.zeros_like(level), where=level > 0)
