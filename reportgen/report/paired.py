"""Puts a paired comparison into words, for a diff and for a sweep's baseline."""

from reportgen.analysis.predictions.paired import Family, Paired
from reportgen.analysis.result.score import EvalData
from reportgen.wording import number, rough, whole

SCORE_NAMES: dict[Family, str] = {"wer": "WER", "cer": "CER", "accuracy": "accuracy"}
_SMALLEST_P = 0.001


def p_in_words(pair: Paired) -> str:
    return f"p < {_SMALLEST_P}" if pair.p < _SMALLEST_P else f"p = {number(pair.p, 2)}"


def paired_in_words(pair: Paired, data: EvalData | None) -> str:
    """Say what a change did to the same examples, and whether it is significant. `data` has their split."""
    change, low, high = (f"{'+' * (value > 0)}{rough(100 * value)}" for value in (pair.change, *pair.interval))
    split = f"{data.split} {data.name}".strip() if data else "predicted"
    significance = "is statistically significant" if pair.is_significant else "may be random"
    return (
        f"On the same {whole(pair.examples)} {split} examples, it fixed {whole(pair.fixed)} and broke "
        f"{whole(pair.broken)}. That changes {SCORE_NAMES[pair.score]} by {change} points "
        f"(95% interval {low} to {high}), which {significance} ({p_in_words(pair)})."
    )
