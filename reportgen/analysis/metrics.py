"""What each series measures, and its best and last values."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from reportgen.analysis.patterns import best_match, words
from reportgen.config.schema import Metrics
from reportgen.run import Final, Floats, Point, Series
from reportgen.wording import number

Direction = Literal["min", "max"]
Unit = Literal["fraction", "percent"]
Role = Literal["measure", "per-class", "bookkeeping"]

# An untrained model's error rate can exceed 1, but a run's typical one rarely reaches 150%.
_LARGEST_TYPICAL_FRACTION = 1.5


@dataclass(frozen=True, eq=False)
class Metric:
    series: Series
    kind: str | None
    """The words that the config knows, such as `f1` in `eval_macro_f1`."""
    variant: str
    """The other words of its name, such as `macro`."""
    role: Role
    direction: Direction | None
    unit: Unit | None = None
    unit_inferred: bool = False

    @property
    def name(self) -> str:
        return self.series.name

    @property
    def is_loss(self) -> bool:
        return self.kind == "loss"

    @property
    def is_result(self) -> bool:
        return self.role == "measure" and self.series.prefix is not None

    @cached_property
    def finite(self) -> Series:
        return self.series.finite()

    @property
    def lowest(self) -> Point | None:
        return self.finite.point(self.finite.values.argmin()) if self.finite else None

    @property
    def highest(self) -> Point | None:
        return self.finite.point(self.finite.values.argmax()) if self.finite else None

    @property
    def last(self) -> Point | None:
        return self.finite.point(-1) if self.finite else None

    @property
    def best(self) -> Point | None:
        return None if self.direction is None else self.lowest if self.direction == "min" else self.highest

    @property
    def sign(self) -> int:
        """Multiplied by this, lower is better."""
        return -1 if self.direction == "max" else 1

    @property
    def factor(self) -> int:
        """From the logged unit to the one shown."""
        return 100 if self.unit == "fraction" else 1

    def show(self, value: float, *, padded: bool = False) -> str:
        shown = value * self.factor
        if self.unit and np.isfinite(shown):
            return f"{shown:.2f}%" if 0.1 <= abs(shown) < 1e4 else f"{number(shown, 2)}%"
        return number(value, padded=padded and not self._counts)

    @cached_property
    def _counts(self) -> bool:
        return self.direction is None and bool((self.finite.values % 1 == 0).all())


def describe(series: Sequence[Series], settings: Metrics, *, reinforcement: bool = False) -> list[Metric]:
    metrics = [_recognised(one, settings, reinforcement) for one in series]
    return _with_units(_with_classes(metrics, settings), settings)


def describe_final(final: Final, curves: Sequence[Metric], settings: Metrics) -> list[Metric]:
    """Each value as a series of one point, in the unit of its curve where it has one."""
    points = [
        Series(key, np.zeros(1, dtype=np.int64), np.array([value]), final.prefixes.get(key))
        for key, value in final.values.items()
    ]
    units = {metric.series.metric: metric.unit for metric in curves if metric.unit}
    return [replace(one, unit=units.get(one.series.metric, one.unit)) for one in describe(points, settings)]


def main_metrics(metrics: Sequence[Metric], settings: Metrics, selected: Metric | None = None) -> list[Metric]:
    """The metric that a reader asks about first, once for each eval set that has it."""

    def preference(metric: Metric) -> tuple[object, ...]:
        listed = (at for at, pattern in enumerate(settings.main) if best_match(metric.series, [pattern]))
        task = () if metric.is_loss else (metric is not selected, next(listed, len(settings.main)))
        is_part = not _is_aggregate(metric, settings)
        return metric.is_loss, not metric.name.startswith("eval"), task, is_part, len(metric.variant), metric.name

    candidates = sorted((metric for metric in metrics if metric.is_result and metric.best), key=preference)
    return [metric for metric in candidates if metric.series.metric == candidates[0].series.metric]


def _recognised(series: Series, settings: Metrics, reinforcement: bool) -> Metric:
    known, chore = best_match(series, settings.directions), best_match(series, settings.bookkeeping)
    name = words(series.metric)
    if chore and not (known and settings.directions[known.pattern] != "none"):
        return Metric(series, None, name, "bookkeeping", None)
    if known is None:
        return Metric(series, None, name, "measure", None)
    start = max(known.end - known.length, 0)
    kind, variant = name[start : known.end], words(f"{name[:start]} {name[known.end :]}")
    if kind.split("_")[0] in ("map", "mar") and (series.values == -1).all():  # COCO's mark for "no such objects".
        return Metric(series, None, name, "bookkeeping", None)
    direction = settings.directions[known.pattern]
    undirected = reinforcement and kind == "loss"
    return Metric(series, kind, variant, "measure", None if direction == "none" or undirected else direction)


def _is_aggregate(metric: Metric, settings: Metrics) -> bool:
    return set(metric.variant.split("_")) <= {"", *settings.aggregates}


def _with_classes(metrics: list[Metric], settings: Metrics) -> list[Metric]:
    """Only evaluations have classes: the many rewards or losses of a training row each deserve their curve."""
    variants = defaultdict(set)
    for metric in metrics:
        if metric.kind and metric.series.prefix and not _is_aggregate(metric, settings):
            variants[metric.kind].add(metric.variant)
    return [
        replace(metric, role="per-class")
        if metric.is_result
        and len(variants.get(metric.kind or "", ())) > settings.max_variants
        and not _is_aggregate(metric, settings)
        else metric
        for metric in metrics
    ]


def _with_units(metrics: list[Metric], settings: Metrics) -> list[Metric]:
    # One function computes a metric for every eval set, so their values are pooled.
    pooled: dict[str, list[Floats]] = defaultdict(list)
    for metric in metrics:
        pooled[metric.series.metric].append(metric.finite.values)

    def typical(name: str) -> float:
        values = np.concatenate([np.empty(0), *pooled.get(name, [])])
        return float(np.median(values)) if len(values) else 0

    described = []
    for metric in metrics:
        match = best_match(metric.series, settings.units)
        unit = settings.units[match.pattern] if match and not metric.is_loss else "none"
        if unit == "auto":
            own, wer = typical(metric.series.metric), typical(metric.series.metric.replace("cer", "wer"))
            # A CER of 0.9 beside a WER of 4% is 0.9%: it cannot be far above the WER.
            in_percent = own > _LARGEST_TYPICAL_FRACTION or 100 * own > 2 * wer > 2 * _LARGEST_TYPICAL_FRACTION
            described.append(replace(metric, unit="percent" if in_percent else "fraction", unit_inferred=True))
        else:
            described.append(replace(metric, unit=None if unit == "none" else unit))
    return described
