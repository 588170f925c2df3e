"""Words the advice that several checks give, as far as it is possible in a run."""

from collections.abc import Sequence
from typing import Literal

from reportgen.analysis.facts import Facts
from reportgen.findings.signals.chance import is_near_its_worst

Remedy = Literal["lower-learning-rate", "bf16", "higher-beta", "sft-loss"]

_WORDS: dict[Remedy, str] = {
    "lower-learning-rate": "a lower learning rate",
    "bf16": "bf16",
    "higher-beta": "a higher beta",
    "sft-loss": "an added SFT loss",
}


def used_fp16(facts: Facts) -> bool | None:
    """Return whether the run trained in fp16, or None if its files do not show that."""
    settings = facts.run.setup.hyperparameters
    if settings.get("bf16"):
        return False
    if settings.get("fp16") or facts.metrics.in_role("loss-scale"):
        return True
    # Without either switch, a model that was loaded in float16 still trains in it.
    return None


def describe_remedies(remedies: Sequence[Remedy], facts: Facts) -> str:
    """Return the advice to try those remedies that are possible in this run, or an empty text."""
    is_fp16 = used_fp16(facts)
    options = [_WORDS[remedy] for remedy in remedies if remedy != "bf16" or is_fp16]
    advice = []
    if len(options) > 1:
        advice.append(f"Try {', '.join(options[:-1])} or {options[-1]}.")
    elif options:
        advice.append(f"Try {options[0]}.")
    if "bf16" in remedies and is_fp16 is None:
        advice.append("If the run used fp16, try bf16.")
    return " ".join(advice)


def suggest_checkpoint_before(facts: Facts, onset: int, last_good_step: int) -> str:
    """Advise the best checkpoint from before a fault, or return an empty text if no evaluation shows a good one."""
    # A finite loss proves that the weights were finite. A score such as an accuracy is a number either way.
    latest_step = max(min(last_good_step, onset - 1), _last_finite_eval_loss_before(facts, onset))
    for metric in [*facts.main, *facts.eval_losses]:
        if not metric.is_score or not metric.direction:
            continue
        earlier = metric.finite.where(metric.finite.steps <= latest_step)
        if not earlier:
            continue
        best = earlier.point((metric.sign * earlier.values).argmin())
        if best.step == 0 or is_near_its_worst(metric, best.value, facts):
            return ""
        score = f"{metric.phrase} {metric.show(best.value)}"
        return f"Use the checkpoint from {facts.run.at(best.step)} ({score}), if it was saved."
    return ""


def _last_finite_eval_loss_before(facts: Facts, step: int) -> int:
    """Return the step of that evaluation, or 0 if there is none."""
    last_step = 0
    for metric in facts.eval_losses:
        steps = metric.finite.steps
        last_step = int(steps[steps < step].max(initial=last_step))
    return last_step
