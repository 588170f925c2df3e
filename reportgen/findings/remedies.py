"""Words the changes to a training that several checks advise, and knows which of them a run can make."""

from collections.abc import Sequence
from typing import Literal

from reportgen.analysis.facts import Facts

Remedy = Literal["lower-learning-rate", "bf16", "higher-beta", "sft-loss"]

_WORDS: dict[Remedy, str] = {
    "lower-learning-rate": "a lower learning rate",
    "bf16": "bf16 instead of fp16",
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
    if options:
        advice.append(f"Try {' or '.join(options)}.")
    if "bf16" in remedies and is_fp16 is None:
        advice.append("If the run used fp16, try bf16.")
    return " ".join(advice)
