"""Evidence that a model does no better than guessing. Each function gives it as a sentence."""

import math
from typing import NamedTuple

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.metrics.units import as_fraction
from reportgen.analysis.smoothing import MIN_FOR_NOISE, end_means, noise
from reportgen.findings.signals.setback import MIN_EVALUATIONS
from reportgen.findings.signals.shapes import final_level, stuck_stretch, trend
from reportgen.run import Series
from reportgen.wording import count, number, whole

_NO_WORD_RIGHT = 0.97  # An error rate from here up leaves a stray word at most.
_LOSS_OF_A_GOOD_TRANSCRIBER = 0.5  # Below it, a WER of 1.2 is in percent.
# The best that an uninformed model reaches by luck on a few hundred examples, by family.
_LUCK = {"matthews_correlation": 0.05, "mcc": 0.05, "r2": 0.02, "auc": 0.53, "auroc": 0.53}
_LUCK |= dict.fromkeys(("pearson", "pearsonr", "spearman", "spearmanr"), 0.05)

# Uneven classes let a model that has only learned their shares get a little below ln(classes).
_NEAR_KNOWN_CHANCE = 0.05
# A count that is only inferred must fit more closely, and needs a second witness: the accuracy,
# a loss that never left that level, or one without noise.
_NEAR_INFERRED_CHANCE = 0.02
_LUCKY_ACCURACY = 0.15  # Above 1/classes, as the largest class may be.
_CLEAR_GAIN = 1.3  # Times its first value.
_EXACTLY_CHANCE = 0.004
_USUAL_CLASSES = range(2, 11)
# BERT, Llama 2 and Mistral, T5, GPT-2, Whisper, Llama 3, Qwen, XLM-R, Gemma.
_USUAL_VOCABULARIES = (30522, 32000, 32128, 50257, 51865, 128256, 151936, 250002, 256000)

_SAME_F1 = 5e-4  # As a share: a log may have only 4 decimals.
_NEARLY_PERFECT = 0.97  # From here up a constant score is more likely an easy task than a lopsided one.
_NEAR_BASE_RATE_LOSS = 0.9


class Evidence(NamedTuple):
    metric: Metric
    sentence: str
    cause: str
    """What most often leads to it."""


def signs_of_guessing(facts: Facts) -> Evidence | None:
    return _no_word_right(facts) or _one_class(facts) or _uninformed_score(facts) or loss_of_a_guess(facts)


def loss_of_a_guess(facts: Facts) -> Evidence | None:
    """Even odds on each of k answers cost ln(k)."""
    training = facts.metrics.loss
    losses = [one for one in (training, *facts.eval_losses) if one and one.finite]
    if not losses:
        return None
    levels = [final_level(one.finite) if one is training else float(one.finite.values[-1]) for one in losses]
    choices = _known_choices(facts, levels) or _inferred_choices(facts, levels)
    if choices is None:
        return None
    relation = "about" if max(levels) <= (1 + _NEAR_KNOWN_CHANCE) * math.log(choices) else "no better than"
    guess = "a coin toss" if choices == 2 else f"a guess among {whole(choices)} answers"
    return Evidence(
        losses[0],
        f"{losses[0].label} ends at {number(levels[0])}, which is {relation} ln {choices}, the loss of {guess}.",
        "a learning rate that is far too high or too low, or labels that do not match their inputs",
    )


def _known_choices(facts: Facts, levels: list[float]) -> int | None:
    choices = 2 if facts.kind == "preference" else facts.run.setup.choices
    if not choices or min(levels) < (1 - _NEAR_KNOWN_CHANCE) * math.log(choices):
        return None
    if min(levels) <= (1 + _NEAR_KNOWN_CHANCE) * math.log(choices):
        if _beats_luck(facts, choices):
            return None
        return choices
    # Above it, the loss may only be scaled or have further terms. Then a score has to agree.
    is_confirmed = facts.kind != "preference" and _accuracy(facts) is not None and not _beats_luck(facts, choices)
    return choices if is_confirmed else None


def _inferred_choices(facts: Facts, levels: list[float]) -> int | None:
    candidates = [*_USUAL_CLASSES, *_USUAL_VOCABULARIES]
    choices = min(candidates, key=lambda choices: abs(math.log(choices) - levels[-1]))
    misfit = max(abs(level / math.log(choices) - 1) for level in levels)
    if _accuracy(facts) is not None:
        if misfit <= _NEAR_INFERRED_CHANCE and not _beats_luck(facts, choices):
            return choices
        return None
    # Even odds give every batch the same loss, which a model that has learned anything does not.
    if facts.metrics.loss is None or len(values := facts.metrics.loss.finite.values) < MIN_FOR_NOISE:
        return None
    never_left = abs(end_means(values).start / math.log(choices) - 1) <= _NEAR_INFERRED_CHANCE
    if never_left and misfit <= _NEAR_INFERRED_CHANCE and not trend(values).fell(_NEAR_INFERRED_CHANCE / 2):
        return choices
    later = values[len(values) // 2 :]
    is_still = max(noise(later), float(np.std(later))) <= _EXACTLY_CHANCE * levels[0]
    if is_still and misfit <= _EXACTLY_CHANCE:
        return choices
    return None


def _beats_luck(facts: Facts, choices: int) -> bool:
    accuracy = _accuracy(facts)
    return accuracy is not None and _last_fraction(accuracy) > 1 / choices + _LUCKY_ACCURACY


def _no_word_right(facts: Facts) -> Evidence | None:
    rates = [metric for metric in facts.main if metric.family in ("wer", "cer")]
    if not rates or any(_last_fraction(metric) < _NO_WORD_RIGHT for metric in rates):
        return None
    metric = rates[0]
    loss = facts.eval_losses[0].last if facts.eval_losses else None
    last = float(metric.finite.values[-1])
    if metric.unit_inferred and last != 1 and loss and loss.value < _LOSS_OF_A_GOOD_TRANSCRIBER:
        return None
    sentence = f"{metric.label} ends at {metric.show(last)}"
    if len(metric.finite) > 1 and metric.best and as_fraction(metric, metric.best.value) >= _NO_WORD_RIGHT:
        sentence += f" and is no better at any of {count(len(metric.finite), 'evaluation')}, whatever the loss did"
    cause = "a CTC model that still emits only blanks, or a vocabulary or decoding that does not fit the labels"
    return Evidence(metric, f"{sentence}.", cause)


def _one_class(facts: Facts) -> Evidence | None:
    accuracy = _accuracy(facts)
    cause = "a model that always predicts one class, as with uneven classes, blank inputs or a bad learning rate"
    f1_scores = [one for one in facts.scores if one.family == "f1" and one.finite]
    for f1 in f1_scores:
        if accuracy and f1.eval_set == accuracy.eval_set and _is_f1_of_one_class(f1, _last_fraction(accuracy)):
            both = [f"{one.phrase} {one.show(one.finite.values[-1])}" for one in (accuracy, f1)]
            return Evidence(
                accuracy, f"It ends with {both[0]} and {both[1]}, just what one constant answer gets.", cause
            )
    metric = accuracy or next(iter(f1_scores), None)
    if metric is None or not _never_moves(metric) or not _loss_fits_base_rate(facts, metric):
        return None
    stuck = stuck_stretch(metric.finite)
    if any(_moves_since(f1, stuck) for f1 in f1_scores if f1.eval_set == metric.eval_set):
        return None
    value = metric.show(stuck.values[0])
    return Evidence(metric, f"{metric.label} is exactly {value} at {count(len(stuck), 'evaluation')} in a row.", cause)


def _moves_since(other: Metric, stuck: Series) -> bool:
    """One constant answer holds every score still, so another that moves shows that the answers change."""
    return bool(stuck_stretch(other.finite).steps[0] > stuck.steps[0] >= other.finite.steps[0])


def _is_f1_of_one_class(f1: Metric, accuracy: float) -> bool:
    """That class has F1 2a/(1+a), and all others 0. The mean over them is weighted by share, or by 1/classes."""
    value, own = _last_fraction(f1), 2 * accuracy / (1 + accuracy)
    if not 0 < accuracy < _NEARLY_PERFECT:
        return False
    if value == 0:  # A binary F1, where the answer is always "no".
        return accuracy >= 1 / 2
    classes = max(round(own / value), 1)
    # Among many classes some count fits any score, so one near fit alone proves nothing.
    is_repeated = len(stuck_stretch(f1.finite)) > 1 or (len(f1.finite) == 1 and classes in _USUAL_CLASSES)
    return is_repeated and any(
        math.isclose(value, own * weight, rel_tol=_SAME_F1) for weight in (1 / classes, accuracy)
    )


def _never_moves(metric: Metric) -> bool:
    """In the later half at least, and it was never clearly better."""
    stuck = stuck_stretch(metric.finite)
    is_long = len(stuck) >= max(MIN_EVALUATIONS, len(metric.finite) / 2)
    has_learned = stuck.values[0] > _CLEAR_GAIN * metric.finite.values[0]
    return is_long and not has_learned and _last_fraction(metric) < _NEARLY_PERFECT


def _loss_fits_base_rate(facts: Facts, metric: Metric) -> bool:
    """A good model's score can repeat too, on a small set. But its loss is below that of knowing the shares alone."""
    share = _last_fraction(metric)
    if metric.family == "f1":
        if share < 1 / 2:
            return True
        share /= 2 - share  # The accuracy at which always saying "yes" has this F1.
    if not 0 < share < 1 or facts.metrics.loss is None or not facts.metrics.loss.finite:
        return share == 0
    entropy = -share * math.log(share) - (1 - share) * math.log(1 - share)
    losses = [final_level(one.finite) for one in (facts.metrics.loss, *facts.eval_losses) if one.finite]
    return min(losses) >= _NEAR_BASE_RATE_LOSS * entropy


def _uninformed_score(facts: Facts) -> Evidence | None:
    scores = [metric for metric in facts.main if metric.family in _LUCK]
    if not scores or any(_last_fraction(metric) > _LUCK[metric.family or ""] for metric in scores):
        return None
    metric = scores[0]
    sentence = f"{metric.label} ends at {metric.show(metric.finite.values[-1])}, which luck alone can give."
    return Evidence(
        metric, sentence, "a model that gives one answer for every input, or labels that do not match theirs"
    )


def _accuracy(facts: Facts) -> Metric | None:
    """The share of right answers on the leading set. That of preferred answers is about a coin toss of its own."""
    families = ("accuracy", "acc", "accuracies")
    wanted = "reward-accuracy" if facts.kind == "preference" else None
    return next((one for one in facts.scores if one.family in families and one.topic == wanted and one.finite), None)


def _last_fraction(metric: Metric) -> float:
    return as_fraction(metric, float(metric.finite.values[-1]))
