"""Finds evidence that a model does no better than guessing.

There are three kinds of evidence:
- The headline is at chance level, such as an AUC of 0.5.
- The scores are those of a model that always predicts one class.
- The loss ends at ln(k), which is the cross-entropy of even odds on k classes or tokens.
"""

import math
from typing import NamedTuple

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.metrics.names import Measure
from reportgen.findings.signals.course import course_of
from reportgen.findings.signals.curves import constant_tail, final_level, overall_change
from reportgen.run import UNFINISHED, Series
from reportgen.wording import count, listing, whole

# The best score that a model which knows nothing reaches by chance on a few hundred examples, as a fraction.
_CHANCE_LEVELS: dict[Measure | None, float] = {
    "transcript-error": 0.97,
    "correlation": 0.05,
    "explained-variance": 0.02,
    "auc": 0.53,
    "accuracy": 0,
    "f1": 0,
    "overlap": 0,
}
_USELESS_WER = 0.8
_HOPELESS_WER = 0.9  # Once a run has ended, a WER from here up counts as chance.
# A score within this margin of chance level is better than chance, but not yet of any use.
_DEFAULT_USELESS_MARGIN = 0.1
_USELESS_MARGINS: dict[Measure | None, float] = {
    "overlap": 0.03,  # A useful BLEU can be below the default margin.
    "transcript-error": _CHANCE_LEVELS["transcript-error"] - _USELESS_WER,
}
_WER_PER_CER_WITHOUT_SPACES = 3  # With spaces, a WER of 80% comes with a CER of about half of that.
_MAX_ERRORS_OF_A_SKILLED_MODEL = 0.25
_MIN_GAIN_OF_A_LEARNING_SCORE = 0.05  # Of its first value.

# How close a loss has to be to ln(k), as a share of ln(k).
_KNOWN_K_TOLERANCE = 0.05  # Uneven classes let a model that knows only their shares get a little below ln(k).
_INFERRED_K_TOLERANCE = 0.02  # A k that is only inferred has to fit more closely.
_EXACT_TOLERANCE = 0.004
_CHANCE_ACCURACY_MARGIN = 0.15  # Above 1/k, as the share of the largest class may be.
_USUAL_CLASS_COUNTS = range(2, 11)
# BERT, Llama 2 and Mistral, T5, GPT-2, Whisper, Llama 3, Qwen, XLM-R, Gemma.
_USUAL_VOCABULARY_SIZES = (30522, 32000, 32128, 50257, 51865, 128256, 151936, 250002, 256000)
# Knowing how common each token is takes a quarter or more off ln(vocabulary), so any real model gets below this share.
_UNLEARNED_VOCABULARY_SHARE = 0.85

# A model that always predicts one class.
_F1_TOLERANCE = 5e-4  # As a share. A log may have only 4 decimals.
_NEARLY_PERFECT = 0.97  # From here up, a constant score is more likely an easy task than one constant answer.
_MIN_REPEATS = 3
_BASE_RATE_LOSS_SHARE = 0.9  # Of the loss of a model that knows only how common the class is.


class Guessing(NamedTuple):
    """Evidence that the model only guesses."""

    metric: Metric
    evidence: str
    cause: str
    """What most often leads to it."""


def find_guessing(facts: Facts) -> Guessing | None:
    """Return the strongest sign that the model ends at chance, or None."""
    return _find_chance_level_scores(facts) or _find_one_class(facts) or find_chance_level_loss(facts)


def is_near_its_worst(metric: Metric, value: float, facts: Facts) -> bool:
    """Return whether a score is too close to chance to be of use, such as a WER of 85%."""
    margin = _USELESS_MARGINS.get(metric.measure, _DEFAULT_USELESS_MARGIN)
    return _lead_over_chance(metric, value, facts) <= margin


def shows_skill(metric: Metric, value: float, facts: Facts) -> bool:
    """Return whether a share is so good by itself that the model must have learned its task."""
    if metric.measure == "overlap":  # No model comes near a perfect BLEU or ROUGE.
        return not is_near_its_worst(metric, value, facts)
    share = value / metric.whole
    errors = share if metric.direction == "min" else 1 - share
    return errors <= _MAX_ERRORS_OF_A_SKILLED_MODEL


def cer_of_unspaced_text(facts: Facts) -> float | None:
    """Return the CER as a fraction if it shows that a high WER counts whole sentences, as it does in Chinese."""
    fractions: dict[str | None, float] = {}
    for score in facts.result.scores:
        fractions.setdefault(score.metric.family, score.value / score.metric.whole)

    predictions = facts.predictions
    if predictions and predictions.transcripts and predictions.is_trusted:  # The text shows whether it has spaces.
        if not predictions.transcripts.is_unspaced:
            return None
        return fractions.get("cer", predictions.scores["cer"][0])

    wer = fractions.get("wer", 0)
    cer = fractions.get("cer", math.inf)
    if wer >= _USELESS_WER and wer > _WER_PER_CER_WITHOUT_SPACES * cer:
        return cer
    return None


# Scores at chance level.


def _find_chance_level_scores(facts: Facts) -> Guessing | None:
    """Return a sign if the headline is no better than chance, and no other score shows that the model has learned."""
    headline = [metric for metric in facts.main if metric.direction and metric.finite]
    at_chance = {metric for metric in facts.scores if _ends_at_chance(metric, facts)}
    if not headline or not at_chance.issuperset(headline):
        return None
    for other in facts.scores:
        if other in at_chance or other.measure not in _CHANCE_LEVELS or not other.finite:
            continue
        if _is_learning(other, facts):
            return None

    metric = headline[0]
    if metric.measure == "transcript-error":
        cause = "a CTC model that still emits only blanks, or a vocabulary or decoding that does not fit the labels"
    else:
        cause = "a model that gives one answer for every input, labels that do not match them, or a fault in the metric"
    evidence = f"{course_of(metric, facts)}, which luck alone comes close to."
    return Guessing(metric, evidence, cause)


def _lead_over_chance(metric: Metric, value: float, facts: Facts) -> float:
    """Return by how much a score beats chance level, as a fraction. It is infinite if that level is unknown."""
    if metric.measure not in _CHANCE_LEVELS or metric.scale is None:
        return math.inf
    if metric.family == "wer" and cer_of_unspaced_text(facts):
        return math.inf
    return metric.sign * (_CHANCE_LEVELS[metric.measure] - value / metric.whole)


def _ends_at_chance(metric: Metric, facts: Facts) -> bool:
    if metric.last is None or metric.best is None:
        return False
    # A score that was once of use has got worse, which is another fault.
    if not is_near_its_worst(metric, metric.best.value, facts):
        return False
    max_lead: float = 0
    if metric.measure == "transcript-error" and facts.run.status not in UNFINISHED:
        max_lead = _CHANCE_LEVELS[metric.measure] - _HOPELESS_WER
    return _lead_over_chance(metric, metric.last.value, facts) <= max_lead


def _is_learning(metric: Metric, facts: Facts) -> bool:
    if metric.measure == "transcript-error":
        return not is_near_its_worst(metric, float(metric.finite.values[-1]), facts)
    change = overall_change(metric.finite, metric.sign)
    return change.is_clear_gain and change.share > _MIN_GAIN_OF_A_LEARNING_SCORE


# A model that always predicts one class.


def _find_one_class(facts: Facts) -> Guessing | None:
    """Return a sign if an F1 fits one constant answer, or if the accuracy never changes."""
    accuracy = _find_accuracy(facts)
    if accuracy is None:  # An F1 that is the headline stands in for it.
        headline_f1_scores = _f1_scores(facts.main)
        if not headline_f1_scores:
            return None
        accuracy = headline_f1_scores[0]
    share = _last_fraction(accuracy)
    if not 0 < share < _NEARLY_PERFECT:
        return None

    cause = "a model that always predicts one class, as with uneven classes, blank inputs or a bad learning rate"
    f1_scores = [f1 for f1 in _f1_scores(facts.scores) if f1.eval_set == accuracy.eval_set]
    for f1 in f1_scores:
        if f1 is not accuracy and _is_f1_of_one_class(f1, share):
            both = listing([_describe_last(accuracy), _describe_last(f1)])
            evidence = f"It ends with {both}, which is just what one constant answer gets."
            return Guessing(accuracy, evidence, cause)

    if not _is_stuck_on_one_class(accuracy, f1_scores, facts):
        return None
    tail = constant_tail(accuracy.finite)
    value = accuracy.show(tail.values[0])
    evidence = f"{accuracy.label} is exactly {value} at {count(len(tail), 'evaluation')} in a row."
    return Guessing(accuracy, evidence, cause)


def _is_f1_of_one_class(f1: Metric, accuracy: float) -> bool:
    """Return whether an F1 is that of a model which always predicts one class and has this accuracy.

    With an accuracy of a, that class has an F1 of 2a/(1+a), and all other classes have 0. A macro average divides
    that by the number of classes. A weighted average multiplies it by the share of the class, which is a.
    """
    logged_f1 = _last_fraction(f1)
    if logged_f1 <= 0:
        return False
    class_f1 = 2 * accuracy / (1 + accuracy)
    classes = max(round(class_f1 / logged_f1), 1)

    # Among many classes some number fits any score, so one near fit alone proves nothing.
    is_repeated = len(constant_tail(f1.finite)) > 1
    is_only_evaluation = len(f1.finite) == 1
    if not (is_repeated or (is_only_evaluation and classes in _USUAL_CLASS_COUNTS)):
        return False

    fits_macro = math.isclose(logged_f1, class_f1 * (1 / classes), rel_tol=_F1_TOLERANCE)
    fits_weighted = math.isclose(logged_f1, class_f1 * accuracy, rel_tol=_F1_TOLERANCE)
    return fits_macro or fits_weighted


def _is_stuck_on_one_class(accuracy: Metric, f1_scores: list[Metric], facts: Facts) -> bool:
    """Return whether the accuracy repeats exactly, and nothing suggests a better reason than one constant answer."""
    tail = constant_tail(accuracy.finite)
    if len(tail) < max(_MIN_REPEATS, len(accuracy.finite) / 2):
        return False
    answers_change = any(len(constant_tail(f1.finite)) < len(tail) for f1 in f1_scores)
    if answers_change:
        return False

    share = _last_fraction(accuracy)
    # Pairs of answers have no largest class that a model could always predict, so guessing gets only half of them.
    if accuracy.topic == "reward-accuracy" and share > 1 / 2 + _CHANCE_ACCURACY_MARGIN:
        return False

    # A good model's accuracy can repeat too. But it rose before, or its loss is below that of knowing only the shares.
    has_risen = share > 1 / 2 and tail.values[0] > accuracy.finite.values[0]
    base_rate_loss = -share * math.log(share) - (1 - share) * math.log(1 - share)
    final_losses = [final_level(loss.finite) for loss in _finite_losses(facts)]
    beats_base_rate = min(final_losses, default=0) < _BASE_RATE_LOSS_SHARE * base_rate_loss
    return not (has_risen or beats_base_rate)


def _find_accuracy(facts: Facts) -> Metric | None:
    """Return the share of right answers on the leading set, or in preference training that of preferred answers."""
    topic = "reward-accuracy" if facts.kind == "preference" else None
    for metric in facts.scores:
        if metric.measure == "accuracy" and metric.topic == topic and metric.finite:
            return metric
    return None


def _f1_scores(metrics: list[Metric]) -> list[Metric]:
    return [metric for metric in metrics if metric.measure == "f1" and metric.finite]


def _last_fraction(metric: Metric) -> float:
    return float(metric.finite.values[-1]) / metric.whole


def _describe_last(metric: Metric) -> str:
    return f"{metric.phrase} {metric.show(metric.finite.values[-1])}"


# A loss at ln(k).


def find_chance_level_loss(facts: Facts) -> Guessing | None:
    """Return a sign if the losses end near ln(k), which is the loss of even odds on k answers."""
    losses = _finite_losses(facts)
    if not losses:
        return None
    metric = losses[0]
    final_losses = [final_level(loss.finite) for loss in losses]

    relation = "at about"
    choices = _choices_of_final_losses(facts, metric.finite, final_losses)
    if choices is None:
        relation = "close to"
        first_loss = float(metric.finite.values[0])
        choices = _size_of_unlearned_vocabulary(facts, first_loss, min(final_losses))
    if choices is None:
        return None

    if not _known_choices(facts):  # Nothing but the loss itself suggests that number, so it is not quoted.
        meaning = "about where a model stays that gives every answer even odds"
    elif choices == 2:
        meaning = f"{relation} ln 2, the loss of a coin toss"
    else:
        meaning = f"{relation} ln {choices}, the loss of a guess among {whole(choices)} answers"
    return Guessing(
        metric,
        evidence=f"{metric.label} ends {meaning}.",
        cause="a learning rate that is far too high or too low, or labels that do not match their inputs",
    )


def _finite_losses(facts: Facts) -> list[Metric]:
    """Return the training loss and then the eval losses, as far as they have a finite value."""
    return [loss for loss in (facts.metrics.loss, *facts.eval_losses) if loss and loss.finite]


def _known_choices(facts: Facts) -> int | None:
    """Return the number of answers that the model chooses among, if something other than the loss shows it."""
    if facts.kind == "preference":
        return 2
    return facts.run.setup.choices


def _choices_of_final_losses(facts: Facts, loss: Series, final_losses: list[float]) -> int | None:
    """Return k if every loss ends at ln(k). A k that is only inferred from the loss needs further evidence."""
    known_choices = _known_choices(facts)
    choices = known_choices or _nearest_usual_choices(final_losses[-1])
    chance_loss = math.log(choices)
    misfit = max(abs(final_loss / chance_loss - 1) for final_loss in final_losses)

    accuracy = _find_accuracy(facts)
    if accuracy:
        fits = misfit <= _INFERRED_K_TOLERANCE
        if known_choices and not fits:
            fits = min(final_losses) >= (1 - _KNOWN_K_TOLERANCE) * chance_loss
        is_accuracy_at_chance = _last_fraction(accuracy) <= 1 / choices + _CHANCE_ACCURACY_MARGIN
        is_guessing = fits and is_accuracy_at_chance
    elif known_choices:
        is_guessing = misfit <= _KNOWN_K_TOLERANCE
    else:
        is_guessing = _stays_at(loss, chance_loss, misfit)
    return choices if is_guessing else None


def _stays_at(loss: Series, chance_loss: float, misfit: float) -> bool:
    """Return whether a loss that ends at ln(k) has settled there, or has never left it.

    Even odds give every batch the same loss, so a loss that merely passes through ln(k) is not a sign of guessing.
    """
    second_half = loss.values[len(loss) // 2 :]
    if len(second_half) < _MIN_REPEATS:
        return False
    spread = float(np.std(second_half)) / chance_loss
    if max(spread, misfit) <= _EXACT_TOLERANCE:
        return True
    if misfit <= _INFERRED_K_TOLERANCE:
        return abs(overall_change(loss, 1).share) <= _INFERRED_K_TOLERANCE
    return False


def _size_of_unlearned_vocabulary(facts: Facts, first_loss: float, final_loss: float) -> int | None:
    """Return the size of the vocabulary if a language model started with even odds and has hardly left them."""
    tokens = facts.run.setup.choices or _nearest_usual_choices(first_loss)
    if tokens in _USUAL_CLASS_COUNTS:
        return None
    chance_loss = math.log(tokens)
    is_from_scratch = abs(first_loss / chance_loss - 1) <= _KNOWN_K_TOLERANCE
    if is_from_scratch and final_loss > _UNLEARNED_VOCABULARY_SHARE * chance_loss:
        return tokens
    return None


def _nearest_usual_choices(loss: float) -> int:
    """Return the usual number of classes or tokens whose logarithm is nearest to a loss."""
    usual_choices = (*_USUAL_CLASS_COUNTS, *_USUAL_VOCABULARY_SIZES)
    return min(usual_choices, key=lambda choices: abs(math.log(choices) - loss))
