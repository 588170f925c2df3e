"""Works out whether a metric was logged as a fraction or in percent, and converts between the two."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from reportgen.analysis.metrics.metric import Metric, Unit
from reportgen.analysis.metrics.patterns import best_match, known_words
from reportgen.config.schema import Metrics
from reportgen.run import Floats

# An untrained model's error rate can exceed 1, but a run's typical one rarely reaches 150%.
_LARGEST_TYPICAL_FRACTION = 1.5
# A wrong character spoils its word, so the CER is never far above the WER.
_MOST_CER_PER_WER = 2


def in_scale_of(other: float, metric: Metric, value: float) -> float:
    """Return the value as a fraction or in percent, to match the way that `other` is written."""
    if not other or not (metric.unit or metric.measure):
        return value
    largest_fraction = 1 if metric.direction == "max" else _LARGEST_TYPICAL_FRACTION
    logged_in_percent = _is_in_percent(metric)
    # Rounded, so that 0.7125 gives 71.25 and no trail of digits.
    converted = round(value / 100 if logged_in_percent else value * 100, 12)
    if other in (value, converted):
        return other
    if abs(other) > largest_fraction:
        return value if logged_in_percent else converted
    # Beside a WER of 0.9%, one of 1.1 is in percent too.
    if logged_in_percent and abs(value) > largest_fraction:
        return converted
    return value


def as_fraction(metric: Metric, value: float) -> float:
    """Return a value of a metric that is a share, such as an accuracy, as a fraction."""
    return value / 100 if _is_in_percent(metric) else value


def from_fraction(metric: Metric, share: float) -> float:
    """Return a fraction in the unit in which the metric was logged."""
    return share * 100 if _is_in_percent(metric) else share


def is_perfect(metric: Metric, value: float) -> bool:
    """Return whether a value is the best that the metric can take."""
    if not metric.measure:
        return False
    if metric.direction == "max":
        return as_fraction(metric, value) == 1
    return value == 0


def _is_in_percent(metric: Metric) -> bool:
    if metric.unit:
        return metric.unit == "percent"
    return bool(metric.finite.values.max(initial=0) > 1)


def with_units(metrics: list[Metric], settings: Metrics) -> list[Metric]:
    """Give a unit to each metric that the config wants shown in percent."""
    # One function computes a metric for every eval set, so their values are pooled.
    pooled: dict[str, list[Floats]] = defaultdict(list)
    for metric in metrics:
        pooled[known_words(metric.bare_name)].append(metric.finite.values)
    return [_with_unit(metric, pooled, settings) for metric in metrics]


def _with_unit(metric: Metric, pooled: dict[str, list[Floats]], settings: Metrics) -> Metric:
    match = best_match(metric.series, settings.units)
    if match is None or metric.is_loss:
        return metric
    unit = settings.units[match.pattern]
    if unit == "none":
        return metric
    if unit == "auto":
        return replace(metric, unit=_inferred(known_words(metric.bare_name), pooled), unit_inferred=True)
    return replace(metric, unit=unit)


def _inferred(name: str, pooled: dict[str, list[Floats]]) -> Unit:
    own = _typical(pooled[name])
    if own > _LARGEST_TYPICAL_FRACTION:
        return "percent"
    # A CER of 0.9 beside a WER of 4% is 0.9%.
    wer = _typical(pooled.get(name.replace("cer", "wer"), []))
    if wer > _LARGEST_TYPICAL_FRACTION and 100 * own > _MOST_CER_PER_WER * wer:
        return "percent"
    return "fraction"


def _typical(columns: list[Floats]) -> float:
    values = np.concatenate([np.empty(0), *columns])
    return float(np.median(values)) if len(values) else 0
