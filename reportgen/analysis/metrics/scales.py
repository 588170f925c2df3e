"""Decides once, from all the evidence of a run, whether each share was logged as a fraction or in percent."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from reportgen.analysis.metrics.metric import Metric, Scale
from reportgen.analysis.metrics.names import best_match, known_words
from reportgen.config.schema import Metrics
from reportgen.run import Floats
from reportgen.wording import listing

# A unit stands first, last or in brackets, as in `wer_pct` or `acc (%)`. After a number it is part of a threshold,
# as in `recall@1%`.
_PERCENT = r"(?:%|(?<![a-z])(?:percent|pct)(?![a-z]))"
_PERCENT_AS_A_UNIT = re.compile(rf"^{_PERCENT}|[(\[]{_PERCENT}[)\]]|{_PERCENT}$", re.IGNORECASE)
_THRESHOLD_IN_PERCENT = re.compile(rf"(?<!\bf)(?<!_f)\d[ _]?{_PERCENT}", re.IGNORECASE)  # F1 is no number.
_SIBLINGS_APART = 30  # On one scale, the best WER and CER of a model lie within this factor. So do its ROUGE scores.
_SAME_DATA = 3  # Another split or normalisation moves a score by less than this factor, and another scale by 100.
_AS_STATED = 0.005  # As a share. A card rounds its figures.

# Insertions can lift an error rate above 100%, but hardly the best one to 300%, or any one to 1000%.
_HIGHEST_BEST_FRACTION, _HIGHEST_FRACTION = 3, 10
_LOWEST_USUAL_PERCENTAGE = 0.5  # Few error rates are lower, and no failed model has a BLEU that high as a fraction.
# As a fraction, a transcriber's error rate lies between these multiples of its eval loss.
_LEAST_ERRORS_PER_LOSS, _MOST_ERRORS_PER_LOSS = 0.01, 10
_USUAL_ERRORS_PER_LOSS = 4  # Above this multiple, an error rate is as likely to be a low one in percent.
_HIGHEST_LOSS_PER_TOKEN = 20  # A larger loss is a sum over each utterance, and says nothing about the errors.
# Libraries differ on the scale of these, and a failed model scores under 1 on either.
_ON_EITHER_SCALE = ("bleu", "sacrebleu", "chrf")
_LOSS_OF_A_FLUENT_MODEL, _LOSS_OF_A_FAILED_MODEL = 2, 4


@dataclass(frozen=True)
class Evidence:
    """Scores that are known to be fractions, from outside the log. Both are listed by family, such as `wer`."""

    computed: Mapping[str, float] = field(default_factory=dict)
    """The scores of the saved predictions."""
    stated: Sequence[tuple[str, float]] = ()
    """The scores that the model card gives with a percent sign."""


def assign_scales(metrics: Sequence[Metric], settings: Metrics, evidence: Evidence) -> list[Metric]:
    """Give each share its scale, or leave that None if the evidence does not decide."""
    losses = [one.best.value for one in metrics if one.role == "eval-loss" and one.is_score and one.best]
    loss = min((value for value in losses if 0 < value <= _HIGHEST_LOSS_PER_TOKEN), default=None)
    scaled = {}
    for kin in _computed_alike([one for one in metrics if one.measure or _setting(one, settings)]):
        stated = {one: scale for one in kin if (scale := _stated(one, settings))}
        known = next(iter(stated.values()), None) or _scale_from_known_score(kin, evidence)
        shared = known or _by_the_values(kin, loss)
        for metric in kin:
            scale = stated.get(metric, shared)
            is_proven = metric.best is not None and admits_only_percent(metric, metric.best.value)
            scaled[metric] = replace(
                metric,
                scale=scale,
                is_scale_known=known is not None or is_proven,
                in_percent=is_for_percent(metric, scale, settings),
            )
    return [scaled.get(metric, metric) for metric in metrics]


def admits_only_percent(metric: Metric, value: float) -> bool:
    """Return whether a value of a share is too large to be a fraction."""
    if metric.measure in ("transcript-error", "error-rate"):
        return value > _HIGHEST_FRACTION
    return metric.measure is not None and value > 1


def is_for_percent(metric: Metric, scale: Scale | None, settings: Metrics) -> bool:
    """Return whether a metric with this scale is shown in percent."""
    return bool(scale and _setting(metric, settings))


def unknown_scales(metrics: Sequence[Metric]) -> list[str]:
    """Return the one notice that names the scores whose scale is unknown, if there are any."""
    unknown = [metric for metric in metrics if metric.lacks_its_scale and metric.is_score and metric.finite]
    if not unknown:
        return []
    names = listing(list(dict.fromkeys(metric.bare_name for metric in unknown)))
    return [
        f"Nothing shows whether the unit of {names} is a fraction or percent, so the values are shown as logged. "
        f"To settle it, set metrics.units in the config, such as {{{unknown[0].family}: percent}}."
    ]


def _setting(metric: Metric, settings: Metrics) -> Literal["fraction", "percent", "auto"] | None:
    """Return `fraction`, `percent` or `auto` for a metric that is to be shown in percent, and otherwise None."""
    if metric.is_loss:
        return None
    match = best_match(metric.series, settings.units)
    setting = settings.units[match.pattern] if match else None
    if setting in (None, "auto") and _has_a_percent_sign(metric):
        return "percent"
    return None if setting == "none" else setting


def _stated(metric: Metric, settings: Metrics) -> Scale | None:
    setting = _setting(metric, settings)
    return None if setting == "auto" else setting


def _has_a_percent_sign(metric: Metric) -> bool:
    if metric.logged.has_percent_signs:
        return True
    without_thresholds = _THRESHOLD_IN_PERCENT.sub("", metric.bare_name)
    return metric.measure is not None and _PERCENT_AS_A_UNIT.search(without_thresholds) is not None


def _computed_alike(metrics: list[Metric]) -> list[list[Metric]]:
    """Group a metric with itself on other eval sets, and with siblings of a like size, such as CER with WER."""
    namesakes = defaultdict(list)
    for metric in metrics:
        namesakes[known_words(metric.bare_name)].append(metric)
    groups: list[list[Metric]] = []
    leaders: dict[str, tuple[float, list[Metric]]] = {}
    for own in sorted(namesakes.values(), key=_best, reverse=True):
        kind = "rouge" if (own[0].family or "").startswith("rouge") else own[0].measure or ""
        if kind in leaders and leaders[kind][0] <= _SIBLINGS_APART * _best(own):
            leaders[kind][1].extend(own)
            continue
        groups.append(own)
        if kind in ("rouge", "transcript-error"):
            leaders[kind] = _best(own), own
    return groups


def _values(metrics: Sequence[Metric]) -> Floats:
    return np.concatenate([metric.finite.values for metric in metrics])


def _best(namesakes: Sequence[Metric]) -> float:
    """Return the best value other than 0, which is the same on both scales."""
    values = _values(namesakes)
    if not (values > 0).any():
        return 0
    return float(values.max() if namesakes[0].direction == "max" else values[values > 0].min())


def _scale_from_known_score(kin: list[Metric], evidence: Evidence) -> Scale | None:
    witnesses = [(family, share, _SAME_DATA) for family, share in evidence.computed.items()]
    stated = [(family, share, 1 + _AS_STATED) for family, share in evidence.stated]
    readings: dict[Scale, int] = {"fraction": 1, "percent": 100}
    for family, share, factor in (*witnesses, *stated):
        ends = [point.value for one in kin if one.family == family for point in (one.best, one.last) if point]
        fitting = [
            scale
            for scale, whole in readings.items()
            if any(share / factor < end / whole < share * factor for end in ends)
        ]
        if len(fitting) == 1:
            return fitting[0]
    return None


def _by_the_values(kin: list[Metric], loss: float | None) -> Scale | None:
    values, leader = _values(kin), kin[0]
    if not len(values):
        return None
    if leader.measure == "transcript-error":
        name = known_words(leader.bare_name)
        return _of_an_error_rate(values, _best([one for one in kin if known_words(one.bare_name) == name]), loss)
    if values.max() > 1:
        return "percent"
    if leader.family not in _ON_EITHER_SCALE or not values.any():
        return "fraction"
    if loss and loss < _LOSS_OF_A_FLUENT_MODEL:
        return "fraction"
    if loss and loss > _LOSS_OF_A_FAILED_MODEL and values.max() > _LOWEST_USUAL_PERCENTAGE:
        return "percent"
    return None


def _of_an_error_rate(values: Floats, best: float, loss: float | None) -> Scale | None:
    """Weigh the range against the eval loss. If they contradict each other, neither is believed."""
    if best > _HIGHEST_FRACTION:
        return "percent"
    is_high = best > _HIGHEST_BEST_FRACTION or values.max() > _HIGHEST_FRACTION
    # A model that transcribes nothing has an error rate of exactly 1, time and again.
    is_often_one = not is_high and (values == 1).sum() > 1
    is_too_low_for_percent = bool(loss and 0 < best / 100 < _LEAST_ERRORS_PER_LOSS * loss)
    for_fraction = is_often_one or is_too_low_for_percent
    is_low = not is_high and best < _LOWEST_USUAL_PERCENTAGE
    if is_high or (loss and best > _MOST_ERRORS_PER_LOSS * loss):
        return None if for_fraction or is_low else "percent"
    if for_fraction:
        return "fraction"
    if loss and best > _USUAL_ERRORS_PER_LOSS * loss:  # A WER of 0.45 at a loss of 0.06 may be 45% or 0.45%.
        return None
    return "fraction" if is_low or values.max() <= 1 else None
