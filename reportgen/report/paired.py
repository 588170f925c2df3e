"""Puts a paired comparison into words, for a diff and for a sweep's baseline."""

from reportgen.analysis.predictions.paired import Family, Paired
from reportgen.analysis.result.score import EvalData
from reportgen.wording import count, number, rough, whole

SCORE_NAMES: dict[Family, str] = {"wer": "WER", "cer": "CER", "accuracy": "accuracy"}
_SMALLEST_P_SHOWN = 0.001


def paired_in_words(pair: Paired, data: EvalData | None, model: str) -> str:
    """Say how `model` compares on the same examples, and whether that is significant. `data` has their split."""
    examples = count(pair.examples, f"{data.set_name} example" if data else "example")
    if not pair.fixed and not pair.broken:
        return f"On each of the same {examples}, both models make the same number of errors."
    low, high = pair.interval
    significance = "is statistically significant" if pair.is_significant else "is not statistically significant"
    return (
        f"Of the same {examples}, {model} is better on {whole(pair.fixed)} and worse on {whole(pair.broken)}. "
        f"On these examples, the difference in {SCORE_NAMES[pair.score]} is {_signed_points(pair.change)} points "
        f"(95% interval {_signed_points(low)} to {_signed_points(high)}), "
        f"which {significance} ({p_in_words(pair)})."
    )


def p_in_words(pair: Paired) -> str:
    """Write the p-value, as in "p = 0.004" or "p < 0.001"."""
    if pair.p < _SMALLEST_P_SHOWN:
        return f"p < {_SMALLEST_P_SHOWN}"
    return f"p = {number(pair.p, 2)}"


def _signed_points(change: float) -> str:
    """Write a change of a fraction in percentage points, so that 0.012 becomes "+1.2"."""
    plus = "+" if change > 0 else ""
    return plus + rough(100 * change)
