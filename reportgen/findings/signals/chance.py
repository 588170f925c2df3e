"""Finds evidence that a model does no better than guessing.

The kinds of evidence are:
- The transcripts are mostly wrong, as with a WER of 80% at the end of training.
- The headline is at chance level, such as an AUC of 0.5.
- The scores are those of a model that always predicts one class.
- The loss ends at ln(k), which is the cross-entropy of even odds on k classes or tokens.
- The loss stays flat at a level that is too high for a trained model. This is only a suspicion.
"""

import math
from typing import NamedTuple

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.metrics.names import Measure
from reportgen.findings.signals.course import course_of
from reportgen.findings.signals.curves import constant_tail, final_level, overall_change, trend
from reportgen.run import UNFINISHED, VALUE_ROUNDING, Floats, Series
from reportgen.wording import count, listing, percent, rough, whole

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
_NEAR_ONE = (0.9, 1.2)  # The WER of a model that transcribes nothing. Insertions lift it above 1.
_NEARLY_FINISHED_SHARE = 0.9  # Of the planned steps. The state in a last checkpoint often stops a little short.
# A score within this margin of chance level is better than chance, but not yet of any use.
_DEFAULT_USELESS_MARGIN = 0.1
_USELESS_MARGINS: dict[Measure | None, float] = {
    "overlap": 0.03,  # A useful BLEU can be below the default margin.
    "transcript-error": _CHANCE_LEVELS["transcript-error"] - _USELESS_WER,
}
_WER_PER_CER_WITHOUT_SPACES = 3  # With spaces, a WER of 80% comes with a CER of about half of that.
_MAX_ERRORS_OF_A_SKILLED_MODEL = 0.25
_MIN_GAIN_OF_A_LEARNING_SCORE = 0.05  # Of its first value.

_LOSS_ADVICE = "Check the learning rate, and that the labels match the inputs."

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

# A loss that is flat and high.
_HIGH_LOSS = 5  # A perplexity of 150. A model that knows only how common each token is has a loss of 6 to 7.
_HIGH_SHARE_OF_CHANCE_LOSS = 0.75  # For a small vocabulary, such as the letters of a CTC model.
_HIGHEST_CROSS_ENTROPY = 13  # Above ln of the largest vocabularies. A larger loss is a sum, or of another kind.
_MIN_ROWS_OF_A_PLATEAU = 6
_MAX_GAIN_ON_A_PLATEAU = 0.02  # As a share, over the last two thirds of the run.

# A model that always predicts one class.
_F1_TOLERANCE = 5e-4  # As a share. A log may have only 4 decimals.
_NEARLY_PERFECT = 0.97  # From here up, a constant score is more likely an easy task than one constant answer.
_MIN_REPEATS = 3
_BASE_RATE_LOSS_SHARE = 0.9  # Of the loss of a model that knows only how common the class is.


class Guessing(NamedTuple):
    """Evidence that the model only guesses, or does little better."""

    metric: Metric
    title: str
    evidence: str
    advice: str
    mark: str = "at chance"
    is_proof: bool = True
    """Whether the evidence has no harmless explanation, such as another unit."""


def find_guessing(facts: Facts) -> Guessing | None:
    """Return the strongest sign that the model ends at or near chance, or None."""
    return (
        _find_useless_transcripts(facts)
        or _find_chance_level_scores(facts)
        or _find_one_class(facts)
        or _with_its_course(find_chance_level_loss(facts), facts)
        or _find_high_plateau(facts)
    )


def _with_its_course(guessing: Guessing | None, facts: Facts) -> Guessing | None:
    """Put the logged values in front of evidence that only gives the level of chance."""
    if guessing is None:
        return None
    return guessing._replace(evidence=f"{course_of(guessing.metric, facts)}. {guessing.evidence}")


def can_show_guessing(facts: Facts) -> bool:
    """Return whether the run has a score or a loss whose value at chance is known."""
    if any(score.measure in _CHANCE_LEVELS and score.scale for score in facts.scores):
        return True
    return bool(_finite_losses(facts) and _known_choices(facts))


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
        computed_cer = predictions.scores["cer"][0]
        if _is_wer_over_characters(facts, (computed_cer, predictions.transcripts.normalised_cer)):
            return None
        return fractions.get("cer", computed_cer)

    wer = fractions.get("wer", 0)
    cer = fractions.get("cer", math.inf)
    if wer >= _USELESS_WER and wer > _WER_PER_CER_WITHOUT_SPACES * cer:
        return cer
    return None


def _is_wer_over_characters(facts: Facts, computed_cers: tuple[float, ...]) -> bool:
    """Return whether a logged WER equals the CER of the predictions, as when spaces were put between characters."""
    for score in facts.result.scores:
        if score.metric.family != "wer":
            continue
        if any(abs(score.value / score.metric.whole - cer) <= VALUE_ROUNDING for cer in computed_cers):
            return True
    return False


# Transcripts that are mostly wrong.


def _find_useless_transcripts(facts: Facts) -> Guessing | None:
    """Return a sign if the error rate was never of use, and no other error rate shows that the model has learned."""
    if any(_is_learning(rate, facts) for rate in _error_rates(facts) if rate.scale):
        return None
    return find_high_error_rate(facts)


def _error_rates(facts: Facts) -> list[Metric]:
    return [score for score in facts.scores if score.measure == "transcript-error" and score.finite]


def find_high_error_rate(facts: Facts) -> Guessing | None:
    """Return a sign if the WER, or else the CER, was never of use on any eval set. It need not be the headline."""
    rates = _error_rates(facts)
    judged = [rate for rate in rates if rate in facts.main] or [rate for rate in rates if rate.family == "wer"] or rates
    if not judged or (judged[0].family == "wer" and cer_of_unspaced_text(facts)):
        return None
    metric = judged[0]
    evidence = f"{course_of(metric, facts)}."
    advice = "Read some transcripts. If they are empty or garbled, check the vocabulary, the labels and the decoding."

    if metric.scale is None:
        if all(_stays_near_one(rate.finite.values) for rate in judged):
            title = f"{metric.label} stayed near 1, which probably means 100%"
            return Guessing(metric, title, evidence, advice, mark="near 1", is_proof=False)
        return None

    # A rate that was once of use has got worse, which is another fault.
    for rate in judged:
        if not is_near_its_worst(rate, float(rate.finite.values.min()), facts):
            return None
    if not _is_finished_or_nearly(facts):
        is_stuck = all(_stays_above_nine_tenths(rate) for rate in judged)
        if not is_stuck or any(_is_learning(rate, facts) for rate in rates):
            return None
    title = f"{metric.label} never fell below {percent(_USELESS_WER)}"
    return Guessing(metric, title, evidence, advice, mark="mostly wrong")


def _stays_near_one(values: Floats) -> bool:
    lowest, highest = _NEAR_ONE
    return len(values) >= _MIN_REPEATS and bool(lowest <= values.min() and values.max() <= highest)


def _stays_above_nine_tenths(rate: Metric) -> bool:
    lowest, _ = _NEAR_ONE
    return len(rate.finite) >= _MIN_REPEATS and bool(rate.finite.values.min() >= lowest * rate.whole)


def _is_finished_or_nearly(facts: Facts) -> bool:
    run = facts.run
    if run.status not in UNFINISHED:
        return True
    return bool(run.max_steps and (run.global_step or 0) >= _NEARLY_FINISHED_SHARE * run.max_steps)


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
    title = f"{metric.label} is no better than chance"
    if metric.measure == "transcript-error":
        title = f"{metric.label} is no better than for empty transcripts"
    advice = "Look at some predictions. Check that the labels match the inputs, and how the metric is computed."
    # A score of exactly 0 beside a loss that fell more likely comes from a broken metric.
    is_always_zero = not metric.finite.values.any()
    may_be_broken = is_always_zero and any(
        _is_learning(loss, facts) for loss in facts.eval_losses if len(loss.finite) > 1
    )
    return Guessing(metric, title, f"{course_of(metric, facts)}.", advice, is_proof=not may_be_broken)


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
    return _lead_over_chance(metric, metric.last.value, facts) <= 0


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

    title = "The model scores about as well as always predicting one class"
    advice = "Look at some predictions. Check the class balance, the inputs and the learning rate."
    f1_scores = [f1 for f1 in _f1_scores(facts.scores) if f1.eval_set == accuracy.eval_set]
    for f1 in f1_scores:
        if f1 is not accuracy and _is_f1_of_one_class(f1, share):
            both = listing([_describe_last(accuracy), _describe_last(f1)])
            evidence = f"The last evaluation has {both}. Always predicting one class gives the same pair of scores."
            return Guessing(accuracy, title, evidence, advice)

    if not _is_stuck_on_one_class(accuracy, f1_scores, facts):
        return None
    tail = constant_tail(accuracy.finite)
    value = accuracy.show(tail.values[0])
    evidence = f"{accuracy.label} is exactly {value} at {count(len(tail), 'evaluation')} in a row."
    return Guessing(accuracy, title, evidence, advice)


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

    choices = _choices_of_final_losses(facts, metric.finite, final_losses)
    if choices is None:
        first_loss = float(metric.finite.values[0])
        choices = _size_of_unlearned_vocabulary(facts, first_loss, min(final_losses))
    if choices is None:
        return None

    if _known_choices(facts):
        chance_loss = rough(math.log(choices))
        evidence = f"Guessing among {whole(choices)} classes or tokens gives a loss of ln {choices} = {chance_loss}."
    else:  # Nothing but the loss itself suggests that number, so it is not quoted.
        evidence = "Guessing uniformly among the classes or tokens gives a loss that is not much higher."
    return Guessing(metric, "The loss is close to that of guessing", evidence, _LOSS_ADVICE)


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

    # A classifier's loss that has been near ln(k) from the start confirms k as well as a config does.
    has_stayed_near = misfit <= _KNOWN_K_TOLERANCE and _has_stayed_near(loss, chance_loss)
    accuracy = _find_accuracy(facts)
    if accuracy:
        fits = misfit <= _INFERRED_K_TOLERANCE or has_stayed_near
        if known_choices and not fits:
            fits = min(final_losses) >= (1 - _KNOWN_K_TOLERANCE) * chance_loss
        is_accuracy_at_chance = _last_fraction(accuracy) <= 1 / choices + _CHANCE_ACCURACY_MARGIN
        is_guessing = fits and is_accuracy_at_chance
    elif known_choices:
        is_guessing = misfit <= _KNOWN_K_TOLERANCE
    else:
        is_guessing = _stays_at(loss, chance_loss, misfit) or (has_stayed_near and _is_poor_classifier(facts))
    return choices if is_guessing else None


def _has_stayed_near(loss: Series, chance_loss: float) -> bool:
    """Return whether both halves of a loss lie near ln(k). Their medians pass over a single row."""
    if len(loss) < _MIN_REPEATS:
        return False
    levels = [float(np.median(half)) for half in np.array_split(loss.values, 2)]
    return all(abs(level / chance_loss - 1) <= _KNOWN_K_TOLERANCE for level in levels)


def _is_poor_classifier(facts: Facts) -> bool:
    """Return whether the run has the scores of a classifier, and none of them is good or improving."""
    scores = [score for score in facts.scores if score.measure in ("f1", "auc") and score.finite]
    for score in scores:
        if shows_skill(score, float(score.finite.values[-1]), facts) or _is_learning(score, facts):
            return False
    return bool(scores)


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


# A loss that is flat and high.


def _find_high_plateau(facts: Facts) -> Guessing | None:
    """Return a sign if the loss was flat for the last two thirds of a run, at a level that suggests a poor model."""
    losses = _finite_losses(facts)
    if not losses or facts.kind != "supervised" or not _is_finished_or_nearly(facts):
        return None
    if any(_speaks_against_plateau(score, facts) for score in facts.scores):
        return None

    high_loss: float = _HIGH_LOSS
    choices = _known_choices(facts)
    if choices and choices > max(_USUAL_CLASS_COUNTS):
        high_loss = min(high_loss, _HIGH_SHARE_OF_CHANCE_LOSS * math.log(choices))
    # The lowest loss counts, because gradient accumulation inflates the training loss in some versions of the Trainer.
    if not high_loss <= min(final_level(loss.finite) for loss in losses) <= _HIGHEST_CROSS_ENTROPY:
        return None

    plateaus = [loss.finite.where(loss.finite.steps >= loss.finite.steps[-1] / 3) for loss in losses]
    if max(map(len, plateaus)) < _MIN_ROWS_OF_A_PLATEAU:
        return None
    if any(len(plateau) > 1 and abs(trend(plateau, 1).share) > _MAX_GAIN_ON_A_PLATEAU for plateau in plateaus):
        return None

    metric = losses[0]
    level = rough(float(np.median(plateaus[0].values)))
    evidence = f"{metric.label} has a median of {level} from {facts.run.at(plateaus[0].point(0).step)} on."
    evidence += " For a cross-entropy, this is the level of a model that has learned little."
    title = f"{metric.label} levelled off at a high value"
    return Guessing(metric, title, evidence, _LOSS_ADVICE, mark="flat and high", is_proof=False)


def _speaks_against_plateau(score: Metric, facts: Facts) -> bool:
    """Return whether a score shows a model that works, or a task whose loss need not be a cross-entropy."""
    if score.is_loss or score.family in ("perplexity", "ppl") or not score.finite:
        return False
    if score.measure not in ("accuracy", "f1", "overlap", "transcript-error"):
        return True
    return shows_skill(score, float(score.finite.values[-1]), facts)
