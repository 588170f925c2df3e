"""Decides once, from all the evidence of a run, whether each share was logged as a fraction or in percent.

A WER of 0.45 may mean 45% or 0.45%, because scripts log both. Metrics that are computed alike get one scale
together. The first of these that gives an answer decides:

1. `metrics.units` in the config, or a percent sign in the log.
2. A score whose scale is known, from the saved predictions or the model card.
3. The size of the values, and how it fits the eval loss.

If none does, the scale stays None and the values are shown as they were logged.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from reportgen.analysis.metrics.metric import Metric, Scale
from reportgen.analysis.metrics.names import best_match, known_words
from reportgen.config.schema import Metrics
from reportgen.notices import with_hint
from reportgen.run import Floats
from reportgen.wording import listing_with_verb

_PERCENT = r"(?:%|(?<![a-z])(?:percent|pct)(?![a-z]))"
# A unit stands first, last or in brackets, as in `wer_pct` or `acc (%)`.
_PERCENT_AS_A_UNIT = re.compile(rf"^{_PERCENT}|[(\[]{_PERCENT}[)\]]|{_PERCENT}$", re.IGNORECASE)
# After a number it is part of a threshold, as in `recall@1%`. The 1 of F1 is no number.
_THRESHOLD_IN_PERCENT = re.compile(rf"(?<!\bf)(?<!_f)\d[ _]?{_PERCENT}", re.IGNORECASE)

# The value that stands for 100% on each scale.
_WHOLE_BY_SCALE: dict[Scale, int] = {"fraction": 1, "percent": 100}

# On one scale, the best WER and CER of a model lie within this factor. So do its ROUGE scores.
_MAX_SIBLING_FACTOR = 30
# Another split or normalisation moves a score by less than this factor. Another scale moves it by 100.
_MAX_COMPUTED_FACTOR = 3
# A card rounds its figures, so a logged score may differ from the card by this share.
_CARD_ROUNDING = 0.005

# Insertions can lift an error rate above 100%, but hardly the best one to 300%, or any one to 1000%.
_HIGHEST_BEST_FRACTION = 3
_HIGHEST_FRACTION = 10
# Few error rates in percent are lower than this, and no failed model has a BLEU this high as a fraction.
_LOWEST_USUAL_PERCENTAGE = 0.5

# As a fraction, a transcriber's error rate lies between these multiples of its eval loss.
_LEAST_ERRORS_PER_LOSS = 0.01
_MOST_ERRORS_PER_LOSS = 10
# Above this multiple, an error rate is as likely to be a low one in percent.
_USUAL_ERRORS_PER_LOSS = 4
# A larger loss is a sum over each utterance, and says nothing about the errors.
_HIGHEST_LOSS_PER_TOKEN = 20

# Libraries differ on the scale of these families, and a failed model scores under 1 on either scale.
_ON_EITHER_SCALE = ("bleu", "sacrebleu", "chrf")
# The eval loss tells a good score as a fraction from a failed model's score in percent.
_LOSS_OF_A_FLUENT_MODEL = 2
_LOSS_OF_A_FAILED_MODEL = 4


@dataclass(frozen=True)
class KnownFractions:
    """Scores that are known to be fractions, from outside the log. Both are listed by family, such as `wer`."""

    computed: Mapping[str, float] = field(default_factory=dict)
    """The scores of the saved predictions."""
    stated: Sequence[tuple[str, float]] = ()
    """The scores that the model card gives with a percent sign."""


def assign_scales(metrics: Sequence[Metric], settings: Metrics, evidence: KnownFractions) -> list[Metric]:
    """Give each share its scale, or leave that None if the evidence does not decide."""
    loss = _lowest_loss_per_token(metrics)
    shares = [metric for metric in metrics if metric.measure or _unit_setting(metric, settings)]
    scaled: dict[Metric, Metric] = {}
    for group in _group_related(shares):
        scaled |= _scale_group(group, settings, evidence, loss)
    return [scaled.get(metric, metric) for metric in metrics]


def is_too_large_for_a_fraction(metric: Metric, value: float) -> bool:
    """Return whether a value of a share is too large to be a fraction."""
    if metric.measure in ("transcript-error", "error-rate"):
        return value > _HIGHEST_FRACTION
    return metric.measure is not None and value > 1


def is_shown_in_percent(metric: Metric, scale: Scale | None, settings: Metrics) -> bool:
    """Return whether a metric with this scale is shown in percent."""
    return bool(scale and _unit_setting(metric, settings))


def unknown_scale_notices(metrics: Sequence[Metric]) -> list[str]:
    """Return the one notice that names the scores whose scale is unknown, if there are any."""
    unknown = []
    for metric in metrics:
        if metric.lacks_its_scale and metric.is_score and metric.finite:
            unknown.append(metric)
    if not unknown:
        return []
    distinct_names = list(dict.fromkeys(metric.bare_name for metric in unknown))
    notice = f"{listing_with_verb(distinct_names)} shown as logged, because the unit (fraction or percent) is unknown."
    hint = f"Set metrics.units in the config, such as {{{unknown[0].family}: percent}}."
    return [with_hint(notice, hint)]


def _lowest_loss_per_token(metrics: Sequence[Metric]) -> float | None:
    """Return the best eval loss, among those whose size fits a mean over tokens."""
    losses = []
    for metric in metrics:
        if metric.role != "eval-loss" or not metric.is_score:
            continue
        best = metric.best
        if best and 0 < best.value <= _HIGHEST_LOSS_PER_TOKEN:
            losses.append(best.value)
    return min(losses, default=None)


def _group_related(metrics: list[Metric]) -> list[list[Metric]]:
    """Group the metrics that are computed alike, and so have one scale.

    A metric goes with itself on other eval sets. It also goes with its siblings, such as CER with WER, if their
    values are of a like size. A group starts with the metric whose best value is the largest.
    """
    by_name = defaultdict(list)
    for metric in metrics:
        by_name[known_words(metric.bare_name)].append(metric)

    groups: list[list[Metric]] = []
    # For each kind of siblings: its latest group, and the best value of the metric that started that group.
    latest_groups: dict[str, tuple[list[Metric], float]] = {}
    for same_name in sorted(by_name.values(), key=_best_positive_value, reverse=True):
        best = _best_positive_value(same_name)
        kind = _sibling_kind(same_name[0])
        if kind in latest_groups:
            group, best_of_group = latest_groups[kind]
            if best_of_group <= _MAX_SIBLING_FACTOR * best:
                group.extend(same_name)
                continue
        groups.append(same_name)
        if kind is not None:
            latest_groups[kind] = same_name, best
    return groups


def _sibling_kind(metric: Metric) -> str | None:
    """Return a key that siblings share: the ROUGE scores, or WER and CER. Other metrics have no siblings."""
    if metric.family and metric.family.startswith("rouge"):
        return "rouge"
    if metric.measure == "transcript-error":
        return "transcript-error"
    return None


def _finite_values(metrics: Sequence[Metric]) -> Floats:
    return np.concatenate([metric.finite.values for metric in metrics])


def _best_positive_value(same_name: Sequence[Metric]) -> float:
    """Return the best value above 0, or 0 if there is none. A value of 0 is the same on both scales."""
    values = _finite_values(same_name)
    positive = values[values > 0]
    if not len(positive):
        return 0
    if same_name[0].direction == "max":
        return float(positive.max())
    return float(positive.min())


def _scale_group(
    group: list[Metric], settings: Metrics, evidence: KnownFractions, loss: float | None
) -> dict[Metric, Metric]:
    """Map each metric of a group to a copy with its scale. A metric with a stated scale keeps that one."""
    stated_scales: dict[Metric, Scale] = {}
    for metric in group:
        setting = _unit_setting(metric, settings)
        if setting is not None and setting != "auto":
            stated_scales[metric] = setting

    known_scale: Scale | None
    if stated_scales:
        known_scale = next(iter(stated_scales.values()))
    else:
        known_scale = _scale_from_known_score(group, evidence)
    group_scale = known_scale or _scale_from_values(group, loss)

    scaled = {}
    for metric in group:
        scale = stated_scales.get(metric, group_scale)
        is_proven = metric.best is not None and is_too_large_for_a_fraction(metric, metric.best.value)
        scaled[metric] = replace(
            metric,
            scale=scale,
            is_scale_known=known_scale is not None or is_proven,
            in_percent=is_shown_in_percent(metric, scale, settings),
        )
    return scaled


def _unit_setting(metric: Metric, settings: Metrics) -> Literal["fraction", "percent", "auto"] | None:
    """Return `fraction`, `percent` or `auto` for a metric that is to be shown in percent, and otherwise None."""
    if metric.is_loss:
        return None
    match = best_match(metric.series, settings.units)
    setting = settings.units[match.pattern] if match else None
    if setting == "none":
        return None
    if setting in (None, "auto") and _has_percent_sign(metric):
        return "percent"
    return setting


def _has_percent_sign(metric: Metric) -> bool:
    """Return whether the log gives percent as the unit, in the values or in the name of a share."""
    if metric.logged.has_percent_signs:
        return True
    if metric.measure is None:
        return False
    name = _THRESHOLD_IN_PERCENT.sub("", metric.bare_name)
    return _PERCENT_AS_A_UNIT.search(name) is not None


def _scale_from_known_score(group: list[Metric], evidence: KnownFractions) -> Scale | None:
    """Return the scale on which the log agrees with a score from outside the log, or None."""
    for family, fraction in evidence.computed.items():
        scale = _only_fitting_scale(group, family, fraction, _MAX_COMPUTED_FACTOR)
        if scale:
            return scale
    for family, fraction in evidence.stated:
        scale = _only_fitting_scale(group, family, fraction, 1 + _CARD_ROUNDING)
        if scale:
            return scale
    return None


def _only_fitting_scale(group: list[Metric], family: str, fraction: float, factor: float) -> Scale | None:
    """Return the scale on which a best or last value of the family is within a factor of a known fraction.

    Return None if neither scale fits, or if both do.
    """
    values = []
    for metric in group:
        if metric.family != family:
            continue
        for point in (metric.best, metric.last):
            if point:
                values.append(point.value)

    fitting = []
    for scale, whole in _WHOLE_BY_SCALE.items():
        if any(fraction / factor < value / whole < fraction * factor for value in values):
            fitting.append(scale)
    return fitting[0] if len(fitting) == 1 else None


def _scale_from_values(group: list[Metric], loss: float | None) -> Scale | None:
    """Infer the scale from the size of the values and the eval loss. Return None if both scales are plausible."""
    values = _finite_values(group)
    if not len(values):
        return None

    first = group[0]
    if first.measure == "transcript-error":
        name = known_words(first.bare_name)
        same_name = [metric for metric in group if known_words(metric.bare_name) == name]
        return _scale_of_error_rate(values, _best_positive_value(same_name), loss)

    # Insertions can lift these above 1 too, so a TER that falls from 1.2 to 0.6 may be a fraction.
    may_exceed_one = first.measure == "error-rate" and first.family != "eer"
    if may_exceed_one and values.min() < 1 < values.max() <= _HIGHEST_FRACTION:
        return None
    if values.max() > 1:
        return "percent"
    if first.family not in _ON_EITHER_SCALE or not values.any():
        return "fraction"
    if loss and loss < _LOSS_OF_A_FLUENT_MODEL:
        return "fraction"
    if loss and loss > _LOSS_OF_A_FAILED_MODEL and values.max() > _LOWEST_USUAL_PERCENTAGE:
        return "percent"
    return None


def _scale_of_error_rate(values: Floats, best: float, loss: float | None) -> Scale | None:
    """Weigh the range of a WER or CER against the eval loss. If the signs contradict each other, return None."""
    if best > _HIGHEST_FRACTION:
        return "percent"

    # Signs of percent.
    is_high = best > _HIGHEST_BEST_FRACTION or values.max() > _HIGHEST_FRACTION
    is_high_for_the_loss = loss is not None and best > _MOST_ERRORS_PER_LOSS * loss

    # Signs of a fraction. A model that transcribes nothing has an error rate of exactly 1, time and again.
    is_often_one = not is_high and (values == 1).sum() > 1
    is_low_for_the_loss = loss is not None and 0 < best / 100 < _LEAST_ERRORS_PER_LOSS * loss
    is_low = not is_high and best < _LOWEST_USUAL_PERCENTAGE

    if is_high or is_high_for_the_loss:
        if is_often_one or is_low_for_the_loss or is_low:
            return None
        return "percent"
    if is_often_one or is_low_for_the_loss:
        return "fraction"
    if loss is not None and best > _USUAL_ERRORS_PER_LOSS * loss:
        return None  # A WER of 0.45 at a loss of 0.06 may be 45% or 0.45%.
    if is_low or values.max() <= 1:
        return "fraction"
    return None
