"""Finds evidence that a model does no better than guessing."""

import math
from typing import NamedTuple

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.metrics.names import Measure
from reportgen.findings.signals.course import course_of
from reportgen.findings.signals.curves import final_level, overall_change, stuck_stretch
from reportgen.run import UNFINISHED, Series
from reportgen.wording import count, listing, whole

# The best score that a model which knows nothing reaches by luck on a few hundred examples.
_LUCK: dict[Measure | None, float] = {
    "transcript-error": 0.97,
    "correlation": 0.05,
    "explained-variance": 0.02,
    "auc": 0.53,
    "accuracy": 0,
    "f1": 0,
    "overlap": 0,
}
# A score within this much of luck is no longer chance, but not yet of any use. A useful BLEU can be lower.
_USELESS_WER, _HOPELESS_WER = 0.8, 0.9
_NEAR_LUCK: dict[Measure | None, float] = {
    "overlap": 0.03,
    "transcript-error": _LUCK["transcript-error"] - _USELESS_WER,
}
_USUALLY_NEAR_LUCK = 0.1
_WER_PER_CER_WITHOUT_SPACES = 3  # With spaces, a WER of 80% comes with a CER of about half of that.
_ERRORS_OF_A_SKILLED_MODEL = 0.25
_CLEAR_GAIN = 0.05

_NEAR_KNOWN_CHANCE = 0.05  # Uneven classes let a model that knows only their shares get a little below ln(classes).
_NEAR_INFERRED_CHANCE = 0.02  # A number of classes that is only inferred has to fit more closely.
_EXACTLY_CHANCE = 0.004
_LUCKY_ACCURACY = 0.15  # Above 1/classes, as the largest class may be.
_USUAL_CLASSES = range(2, 11)
# BERT, Llama 2 and Mistral, T5, GPT-2, Whisper, Llama 3, Qwen, XLM-R, Gemma.
_USUAL_VOCABULARIES = (30522, 32000, 32128, 50257, 51865, 128256, 151936, 250002, 256000)
# Knowing how common each token is takes a quarter or more off ln(vocabulary), so any real model gets below this.
_BARELY_BELOW_A_VOCABULARY = 0.85

_SAME_F1 = 5e-4  # As a share: a log may have only 4 decimals.
_NEARLY_PERFECT = 0.97  # From here up, a constant score is more likely an easy task than one constant answer.
_REPEATS = 3
_NEAR_BASE_RATE_LOSS = 0.9


class Guessing(NamedTuple):
    metric: Metric
    evidence: str
    cause: str
    """What most often leads to it."""


def signs_of_guessing(facts: Facts) -> Guessing | None:
    """Return the strongest sign that the model ends at chance, or None."""
    return _scores_of_luck(facts) or _one_class(facts) or loss_of_a_guess(facts)


def is_near_its_worst(metric: Metric, value: float, facts: Facts) -> bool:
    """Return whether a score is too close to luck to be of use, such as a WER of 85%."""
    return _lead_over_luck(metric, value, facts) <= _NEAR_LUCK.get(metric.measure, _USUALLY_NEAR_LUCK)


def shows_skill(metric: Metric, value: float, facts: Facts) -> bool:
    """Return whether a share is so good by itself that the model must have learned its task."""
    if metric.measure == "overlap":  # No model comes near a perfect BLEU or ROUGE.
        return not is_near_its_worst(metric, value, facts)
    share = value / metric.whole
    return (share if metric.direction == "min" else 1 - share) <= _ERRORS_OF_A_SKILLED_MODEL


def cer_of_unspaced_text(facts: Facts) -> float | None:
    """Return the CER as a fraction if it shows that a high WER counts whole sentences, as it does in Chinese."""
    scores = {score.metric.family: score.value / score.metric.whole for score in reversed(facts.result.scores)}
    if facts.predictions and facts.predictions.transcripts:  # Then the text itself tells.
        cer = scores.get("cer", facts.predictions.scores["cer"][0])
        return cer if facts.predictions.transcripts.is_unspaced else None
    wer, cer = scores.get("wer", 0), scores.get("cer", math.inf)
    return cer if wer >= _USELESS_WER and wer > _WER_PER_CER_WITHOUT_SPACES * cer else None


def loss_of_a_guess(facts: Facts) -> Guessing | None:
    """Return a sign if the losses end near ln(k), which is what even odds on k answers cost."""
    losses = [one for one in (facts.metrics.loss, *facts.eval_losses) if one and one.finite]
    if not losses:
        return None
    ends = [final_level(one.finite) for one in losses]
    choices, relation = _choices_at_the_end(facts, losses[0].finite, ends), "at about"
    if choices is None:
        choices, relation = _vocabulary_hardly_learned(facts, float(losses[0].finite.values[0]), min(ends)), "close to"
    if choices is None:
        return None
    guess = "a coin toss" if choices == 2 else f"a guess among {whole(choices)} answers"
    meaning = f"{relation} ln {choices}, the loss of {guess}"
    if facts.kind != "preference" and not facts.run.setup.choices:  # Nothing but the loss itself suggests that number.
        meaning = "about where a model stays that gives every answer even odds"
    return Guessing(
        losses[0],
        f"{losses[0].label} ends {meaning}.",
        "a learning rate that is far too high or too low, or labels that do not match their inputs",
    )


def _choices_at_the_end(facts: Facts, loss: Series, ends: list[float]) -> int | None:
    """Return k if every loss ends at ln(k). A k that is only inferred needs a second witness."""
    known = 2 if facts.kind == "preference" else facts.run.setup.choices
    choices = known or _nearest_usual(ends[-1])
    misfit = max(abs(end / math.log(choices) - 1) for end in ends)
    if accuracy := _accuracy(facts):
        is_lucky = _last_fraction(accuracy) <= 1 / choices + _LUCKY_ACCURACY
        is_near = misfit <= _NEAR_INFERRED_CHANCE or (known and min(ends) >= (1 - _NEAR_KNOWN_CHANCE) * math.log(known))
        return choices if is_lucky and is_near else None
    if known:
        return known if misfit <= _NEAR_KNOWN_CHANCE else None
    # Even odds give every batch the same loss, so a loss that merely passes through ln(k) is no guess.
    later = loss.values[len(loss) // 2 :]
    is_still = max(float(np.std(later)) / math.log(choices), misfit) <= _EXACTLY_CHANCE
    never_left = misfit <= _NEAR_INFERRED_CHANCE and abs(overall_change(loss, 1).share) <= _NEAR_INFERRED_CHANCE
    return choices if len(later) >= _REPEATS and (is_still or never_left) else None


def _vocabulary_hardly_learned(facts: Facts, first: float, end: float) -> int | None:
    """Return the size of the vocabulary if a language model started with even odds and has hardly left them."""
    tokens = facts.run.setup.choices or _nearest_usual(first)
    is_from_scratch = tokens not in _USUAL_CLASSES and abs(first / math.log(tokens) - 1) <= _NEAR_KNOWN_CHANCE
    return tokens if is_from_scratch and end > _BARELY_BELOW_A_VOCABULARY * math.log(tokens) else None


def _nearest_usual(loss: float) -> int:
    return min((*_USUAL_CLASSES, *_USUAL_VOCABULARIES), key=lambda choices: abs(math.log(choices) - loss))


def _lead_over_luck(metric: Metric, value: float, facts: Facts) -> float:
    """Return by how much a score beats luck, as a fraction. It is infinite if we do not know what luck gives."""
    if metric.measure not in _LUCK or metric.scale is None or (metric.family == "wer" and cer_of_unspaced_text(facts)):
        return math.inf
    return metric.sign * (_LUCK[metric.measure] - value / metric.whole)


def _scores_of_luck(facts: Facts) -> Guessing | None:
    """The headline is no better than luck, and no other score shows that the model has learned."""
    headline = [metric for metric in facts.main if metric.direction and metric.finite]
    lucky = [one for one in facts.scores if _ends_by_luck(one, facts)]
    others = [one for one in facts.scores if one.measure in _LUCK and one.finite and one not in lucky]
    if not headline or not set(headline) <= set(lucky) or any(_is_learning(one, facts) for one in others):
        return None
    metric = headline[0]
    evidence = f"{course_of(metric, facts)}, which luck alone comes close to."
    cause = "a model that gives one answer for every input, labels that do not match them, or a fault in the metric"
    if metric.measure == "transcript-error":
        cause = "a CTC model that still emits only blanks, or a vocabulary or decoding that does not fit the labels"
    return Guessing(metric, evidence, cause)


def _ends_by_luck(metric: Metric, facts: Facts) -> bool:
    """A score that was of use on the way has got worse, which is another fault."""
    if not (metric.last and metric.best and is_near_its_worst(metric, metric.best.value, facts)):
        return False
    can_still_improve = facts.run.status in UNFINISHED or metric.measure != "transcript-error"
    allowed = 0 if can_still_improve else _LUCK[metric.measure] - _HOPELESS_WER
    return _lead_over_luck(metric, metric.last.value, facts) <= allowed


def _is_learning(metric: Metric, facts: Facts) -> bool:
    if metric.measure == "transcript-error":
        return not is_near_its_worst(metric, float(metric.finite.values[-1]), facts)
    change = overall_change(metric.finite, metric.sign)
    return change.is_clear_gain and change.share > _CLEAR_GAIN


def _one_class(facts: Facts) -> Guessing | None:
    accuracy = _accuracy(facts) or next((one for one in facts.main if one.measure == "f1" and one.finite), None)
    if accuracy is None or not 0 < (share := _last_fraction(accuracy)) < _NEARLY_PERFECT:
        return None
    cause = "a model that always predicts one class, as with uneven classes, blank inputs or a bad learning rate"
    f1_scores = [
        one for one in facts.scores if one.measure == "f1" and one.finite and one.eval_set == accuracy.eval_set
    ]
    for f1 in f1_scores:
        if f1 is not accuracy and _is_f1_of_one_class(f1, share):
            both = listing([f"{one.phrase} {one.show(one.finite.values[-1])}" for one in (accuracy, f1)])
            return Guessing(accuracy, f"It ends with {both}, which is just what one constant answer gets.", cause)
    # A good model's accuracy can repeat too. But it rose before, or its loss is below that of knowing only the shares.
    stuck = stuck_stretch(accuracy.finite)
    entropy = -share * math.log(share) - (1 - share) * math.log(1 - share)
    losses = [final_level(one.finite) for one in (facts.metrics.loss, *facts.eval_losses) if one and one.finite]
    has_risen = share > 1 / 2 and stuck.values[0] > accuracy.finite.values[0]
    answers_change = any(len(stuck_stretch(f1.finite)) < len(stuck) for f1 in f1_scores)
    if len(stuck) < max(_REPEATS, len(accuracy.finite) / 2) or has_risen or answers_change:
        return None
    if min(losses, default=0) < _NEAR_BASE_RATE_LOSS * entropy:
        return None
    value = accuracy.show(stuck.values[0])
    return Guessing(
        accuracy, f"{accuracy.label} is exactly {value} at {count(len(stuck), 'evaluation')} in a row.", cause
    )


def _is_f1_of_one_class(f1: Metric, accuracy: float) -> bool:
    """That class has an F1 of 2a/(1+a), and all others 0. Their mean is weighted by share, or by 1/classes."""
    value, own = _last_fraction(f1), 2 * accuracy / (1 + accuracy)
    if value <= 0:
        return False
    classes = max(round(own / value), 1)
    # Among many classes some number fits any score, so one near fit alone proves nothing.
    is_repeated = len(stuck_stretch(f1.finite)) > 1 or (len(f1.finite) == 1 and classes in _USUAL_CLASSES)
    return is_repeated and any(
        math.isclose(value, own * weight, rel_tol=_SAME_F1) for weight in (1 / classes, accuracy)
    )


def _accuracy(facts: Facts) -> Metric | None:
    """Return the share of right answers on the leading set, or in preference training that of preferred answers."""
    topic = "reward-accuracy" if facts.kind == "preference" else None
    return next((one for one in facts.scores if one.measure == "accuracy" and one.topic == topic and one.finite), None)


def _last_fraction(metric: Metric) -> float:
    return float(metric.finite.values[-1]) / metric.whole
