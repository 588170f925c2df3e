"""Puts a paired comparison into words, for a diff and for a sweep's baseline."""

from reportgen.analysis.predictions.paired import Family, Paired
from reportgen.wording import number, rough, whole

SCORE_NAMES: dict[Family, str] = {"wer": "WER", "cer": "CER", "accuracy": "accuracy"}
_SMALLEST_P = 0.001


def p_in_words(pair: Paired) -> str:
    return f"p < {_SMALLEST_P}" if pair.p < _SMALLEST_P else f"p = {number(pair.p, 2)}"


def paired_in_words(pair: Paired) -> str:
    """Say what a change did to the same examples, and whether chance can explain it."""
    change, low, high = (f"{'+' * (value > 0)}{rough(100 * value)}" for value in (pair.change, *pair.interval))
    return (
        f"On the same examples, it fixed {whole(pair.fixed)} and broke {whole(pair.broken)}. "
        f"That changes {SCORE_NAMES[pair.score]} by {change} points (95% interval {low} to {high}), "
        f"which {'is beyond' if pair.is_significant else 'may be'} chance ({p_in_words(pair)})."
    )
