"""Defines Metric, which is a series with its meaning, and MetricSet, which holds all metrics of a run."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from reportgen.analysis.metrics.eval_sets import EvalSet
from reportgen.analysis.metrics.labels import Label
from reportgen.analysis.metrics.names import SINGLE_ROLES, TOPICS, Measure, Topic, bare_name, measure_of
from reportgen.config.schema import Role
from reportgen.run import Point, Series
from reportgen.wording import in_percent, number

Direction = Literal["min", "max"]
Scale = Literal["fraction", "percent"]


@dataclass(frozen=True, eq=False)
class Metric:
    """A series together with its meaning.

    Metrics are compared and hashed by identity, so a copy made with `replace` is another key in a dict.
    """

    logged: Series
    """All rows that were logged."""
    series: Series
    """The logged rows that are real measurements, without COCO's -1 and without a row that was partly NaN."""
    role: Role
    eval_set: EvalSet | None
    """The eval set, or None for a series of training."""
    wording: Label
    family: str | None = None
    """The words of its name that the config knows, such as `f1` in `eval_macro_f1`."""
    variant: str = ""
    """The other words of its name, such as `macro`."""
    direction: Direction | None = None
    """Whether a lower or a higher value is better. It is None if the metric has no best value."""
    per_class: bool = False
    """Whether it is one of many like scores, each for one class."""
    scale: Scale | None = None
    """How a share was logged. It is None if that is unknown, or if the metric is no share."""
    is_scale_known: bool = False
    """Whether the scale was stated or proven, and not only inferred from the size of the values."""
    in_percent: bool = False
    """Whether it is shown in percent, which takes a known scale."""
    chosen: int | None = None
    """Its place among the headline metrics that the user has named in `metrics.main`."""

    @property
    def name(self) -> str:
        """Return the key as it was logged."""
        return self.logged.name

    @property
    def bare_name(self) -> str:
        """Return the name without its eval set or a tracker's `train/`."""
        return bare_name(self.logged)

    @property
    def usual_name(self) -> str:
        """Return the name that the Trainer would use, so that `val_loss` and `eval/loss` both give `eval_loss`."""
        if self.eval_set is None:
            if self.role in SINGLE_ROLES:
                return SINGLE_ROLES[self.role][0]
            return self.bare_name

        parts = ["eval"]
        if self.eval_set.name:
            parts.append(self.eval_set.name)
        if self.role == "eval-loss":
            parts.append("loss")
        elif self.bare_name:
            parts.append(self.bare_name)
        return "_".join(parts)

    @property
    def label(self) -> str:
        """Return what to call the metric in a heading or at the start of a sentence."""
        return self.wording.title

    @property
    def phrase(self) -> str:
        """Return what to call the metric within a sentence."""
        return self.wording.phrase

    @property
    def topic(self) -> Topic | None:
        """Return what the series tells about a trainer's health, if it is one of the known kinds."""
        return TOPICS.get(self.bare_name)

    @cached_property
    def measure(self) -> Measure | None:
        """Return what the series measures, if it is one of the shares that we know."""
        if not self.direction:
            return None
        return measure_of(self.family)

    @property
    def is_loss(self) -> bool:
        return self.family == "loss"

    @property
    def deserves_a_curve(self) -> bool:
        """Return whether the series deserves a curve of its own."""
        return self.role != "bookkeeping" and not self.per_class

    @property
    def is_result(self) -> bool:
        """Return whether the series belongs in a table of evaluations."""
        return self.deserves_a_curve and self.eval_set is not None

    @property
    def is_score(self) -> bool:
        """Return whether the series says how good the model is on data that it was not trained on."""
        if self.eval_set is None or self.eval_set.split == "training":
            return False
        if not self.deserves_a_curve:
            return False
        return self.direction is not None or self.chosen is not None

    @property
    def is_on_test_set(self) -> bool:
        return self.eval_set is not None and self.eval_set.split == "test"

    @cached_property
    def finite(self) -> Series:
        """Return the series without its NaN and infinite values."""
        return self.series.finite()

    @property
    def last(self) -> Point | None:
        """Return the last finite point."""
        return self.finite.last()

    @property
    def best(self) -> Point | None:
        """Return the best finite point, or None if the metric has no direction."""
        if self.direction == "min":
            return self.finite.lowest()
        if self.direction == "max":
            return self.finite.highest()
        return None

    @property
    def sign(self) -> int:
        """Return 1 or -1. After multiplying by it, a lower value is always better."""
        return -1 if self.direction == "max" else 1

    @property
    def factor(self) -> int:
        """Return the factor that converts the logged unit into the one shown."""
        return 100 if self.in_percent and self.scale == "fraction" else 1

    @property
    def whole(self) -> int:
        """Return the logged value that stands for 100%. Dividing a share by it gives a fraction."""
        return 100 if self.scale == "percent" else 1

    @property
    def lacks_its_scale(self) -> bool:
        """Return whether the metric is a share that may be a fraction or in percent."""
        return self.measure is not None and self.scale is None

    @property
    def may_have_another_unit(self) -> bool:
        """Return whether the metric's scale is unknown, or only inferred."""
        return self.scale is None or not self.is_scale_known

    def show(self, value: float) -> str:
        """Write a value of this metric as a reader sees it."""
        if self.in_percent and np.isfinite(value * self.factor):
            return in_percent(value * self.factor)
        if self.measure and value in (0, 1):
            # "Accuracy 1." would look like a sentence that was cut off.
            return f"{abs(value):.1f}"
        return number(value)

    def show_change(self, change: float) -> str:
        """Write the size of a difference between two values."""
        size = number(abs(change) * self.factor)
        return f"{size} points" if self.in_percent else size


class MetricSet(dict[str, Metric]):
    """The metrics of a run, by logged name."""

    def updated(self, *changed: Metric) -> "MetricSet":
        """Return a copy in which these metrics replace the ones with the same names."""
        return MetricSet(self | {metric.name: metric for metric in changed})

    def in_role(self, role: Role) -> list[Metric]:
        return [metric for metric in self.values() if metric.role == role]

    def about(self, topic: Topic) -> Metric | None:
        """Return the series of training that has this topic, or None."""
        for metric in self.values():
            if metric.topic == topic and not metric.eval_set:
                return metric
        return None

    def _training_metric(self, role: Role) -> Metric | None:
        """Return the first series of training that has this role, or None."""
        for metric in self.values():
            if metric.role == role and not metric.eval_set:
                return metric
        return None

    @property
    def loss(self) -> Metric | None:
        return self._training_metric("training-loss")

    @property
    def grad_norm(self) -> Metric | None:
        return self._training_metric("gradient-norm")

    @property
    def learning_rate(self) -> Metric | None:
        return self._training_metric("learning-rate")

    @property
    def loss_scale(self) -> Metric | None:
        return self._training_metric("loss-scale")

    @property
    def reward(self) -> Metric | None:
        return self._training_metric("reward")

    @property
    def progress(self) -> Metric | None:
        """Return the series of training that shows progress: the loss, or the reward if the loss has no direction."""
        if self.loss and self.loss.direction:
            return self.loss
        return self.reward
