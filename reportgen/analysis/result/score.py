"""Defines Score, which knows which weights and which data it is of, and decides where a score may be used.

The model-index, `expect` and the gate ask `why_not_publishable`. The gate, the ranking and the baseline ask
`why_not_comparable`.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from reportgen.analysis.metrics.metric import Metric
from reportgen.run import Point, Setting
from reportgen.sources.assemble.eval_size import Size, overlap
from reportgen.sources.data_fingerprint import compare_data
from reportgen.wording import count, whole

Basis = Literal["recorded", "matched", "configured", "unconfirmed"]
"""How we know that a score is of the saved weights.

- recorded: the callback stamped the weights that it evaluated, and the saved ones have that stamp.
- matched: the weights equal the checkpoint that was evaluated.
- configured: the state or the arguments say so.
- unconfirmed: we do not know.
"""

# As a share. The same weights score a little differently on other hardware or in other batches.
_SAME_SCORE = 2e-3

DISPROOFS = ("broken-weights", "other-weights")
"""The ids of the doubts, and of the findings, which show that a score is not that of the saved weights."""

# What the author can do about a doubt, by its id.
_REMEDIES = {
    "assumed-weights": "add --weights best or --weights last, or keep training_args.bin beside the log",
    "unknown-weights": "add --weights last if it is the last checkpoint, or --weights best if it is the best",
    "not-evaluated": "call trainer.evaluate() after training, and save the metrics",
    "broken-weights": "repair the saved model first",
    "other-weights": "save the model again",
    "other-unit": "set the unit under metrics.units in the config",
    "older-than-training": "if the file is from this run, save it again",
    "before-resume": "run trainer.predict() again, and save the metrics",
    "other-evaluated-weights": "evaluate the saved model",
    "before-training": "run trainer.predict() again after training",
    "other-set": 'evaluate a test set with metric_key_prefix="test"',
}


@dataclass(frozen=True)
class Doubt:
    """A reason not to rely on a score."""

    id: str
    message: str
    """A clause without a full stop, such as "the saved model is broken"."""
    source: str | None = None
    """The file or row with the score, if the doubt is about that and not about the weights."""

    @property
    def is_disproof(self) -> bool:
        """Return whether the files show that the score is not that of the saved weights."""
        return self.id in DISPROOFS

    def with_remedy(self) -> str:
        """Return the message, followed by what the author can do about it."""
        if self.id in _REMEDIES:
            return f"{self.message}; {_REMEDIES[self.id]}"
        return self.message


@dataclass(frozen=True)
class EvalData:
    """The data on which a score was measured. A field is None if nothing shows it."""

    split: Literal["validation", "test", "training"] = "training"
    name: str = ""
    """What tells the set from others of its split, such as `clean` in `test_clean`."""
    size: Size | None = None
    """The number of rows that were evaluated."""
    examples: int | None = None
    """The number of rows, if it is exact and each row is an example."""
    dataset: str | None = None
    classes: int | None = None
    class_names: str | None = None
    """A hash of the names of the classes."""
    fingerprint: str | None = None
    """The fingerprint of the dataset that the callback recorded."""

    def __str__(self) -> str:
        """Write the split and the size, such as "test clean, 400 examples"."""
        if self.size:
            return f"{self.set_name}, {self.size_in_words}"
        return self.set_name

    @property
    def set_name(self) -> str:
        """Return the split with the name of the set, such as "test clean"."""
        return f"{self.split} {self.name}".strip()

    @property
    def size_in_words(self) -> str:
        """Write the size as exactly as it is known: "400 examples", "400 rows" or "about 400 rows"."""
        if self.examples:
            return count(self.examples, "example")
        if self.size is None:
            return ""
        low, high = self.size
        if low == high:
            return count(int(low), "row")
        return f"about {whole((low + high) / 2)} rows"


@dataclass(frozen=True)
class ScoredModel:
    """What tells the model behind one score from that behind another."""

    kind: Mapping[str, Setting] = field(default_factory=dict)
    """Its base model and architecture, as far as they are known."""
    fingerprint: str = ""
    """The hash of its saved weights, or "" if that is unknown."""

    def is_another_kind_than(self, other: "ScoredModel") -> bool:
        """Return whether the two differ in a fact that is known of both."""
        return any(other.kind.get(name, value) != value for name, value in self.kind.items())


@dataclass(frozen=True)
class Score:
    """The one value that is reported for a metric."""

    metric: Metric
    value: float
    step: int | None
    """The step of the weights that it measured."""
    rows: int = 1
    """The number of rows that it is the mean of."""
    data: EvalData = EvalData()
    basis: Basis = "unconfirmed"
    doubts: tuple[Doubt, ...] = ()
    model: ScoredModel = field(default=ScoredModel(), compare=False)
    otherwise: "Score | None" = None
    """If it is only assumed which of two sets of weights was left, the score of the other."""

    def __str__(self) -> str:
        return self.metric.show(self.value)

    @property
    def better(self) -> Point | None:
        """Return the run's best evaluation of the metric, if it is visibly better than this score."""
        metric = self.metric
        best = metric.best
        if not metric.eval_set or best is None:
            return None
        if metric.show(best.value) == metric.show(self.value):
            return None
        # A score from after training is not on the curve, and may be better than all of it.
        beats_the_curve = math.isfinite(self.value) and metric.sign * self.value < metric.sign * best.value
        if beats_the_curve:
            return None
        return best

    @property
    def is_evaluated(self) -> bool:
        """Return whether it measured the weights that were left, and not earlier ones."""
        return all(doubt.id != "not-evaluated" for doubt in self.doubts)

    def possibilities(self) -> list["Score"]:
        """Return each score that the saved weights may have. A bound that all of them meet is met for certain."""
        if self.otherwise is None:
            return [self]
        doubts = tuple(doubt for doubt in self.doubts if doubt.id != "assumed-weights")
        if_assumption_holds = replace(self, doubts=doubts, otherwise=None)
        return [if_assumption_holds, self.otherwise]


def why_not_publishable(score: Score) -> Doubt | None:
    """Return why a score cannot be relied on as that of the saved weights, or None if it can."""
    if score.doubts:
        return score.doubts[0]
    if not math.isfinite(score.value):
        return Doubt("not-a-number", f"{score.metric.phrase} is not a number")
    return None


def why_not_comparable(old: Score, new: Score) -> Doubt | None:
    """Return why two scores of one metric say nothing about which model is better, or None if they do."""
    difference = _difference_in_data(old.data, new.data)
    if difference:
        return Doubt("other-data", difference)
    if new.metric.is_loss and old.model.is_another_kind_than(new.model):
        return Doubt("other-model", "the losses of different models cannot be compared")
    if old.metric.direction != new.metric.direction:
        return Doubt("other-direction", "the reports disagree on which direction is better")

    # An accuracy that fell from 76% to 0.9% looks just like one that is now logged as a fraction.
    is_a_unit_uncertain = old.metric.may_have_another_unit or new.metric.may_have_another_unit
    if old.metric.scale != new.metric.scale and is_a_unit_uncertain:
        return Doubt("other-unit", "the two scores may be in different units")

    if _evaluate_the_same_weights(old, new):
        old_fraction = old.value / old.metric.whole
        new_fraction = new.value / new.metric.whole
        if not math.isclose(old_fraction, new_fraction, rel_tol=_SAME_SCORE):
            if is_same_data(old.data, new.data):
                return Doubt(
                    "other-scoring", "the weights and the data are the same, so the metric is computed differently"
                )
            return Doubt("other-data", "the weights are the same, so the data or the metric has changed")
    return None


def is_same_data(first: EvalData, second: EvalData) -> bool:
    """Return whether the fingerprints prove that two scores were measured on the same data."""
    return compare_data(first.fingerprint, second.fingerprint) == "same"


def _difference_in_data(old: EvalData, new: EvalData) -> str:
    """Describe the first difference among the facts that are known of both. Return "" if there is none."""
    if is_same_data(old, new):
        return ""
    if old.size and new.size and not overlap(old.size, new.size):
        return f"the evaluation set had {old.size_in_words} and now has {new.size_in_words}"
    if old.dataset and new.dataset and old.dataset != new.dataset:
        return f"the dataset was {old.dataset} and is now {new.dataset}"
    if old.classes and new.classes and old.classes != new.classes:
        return f"the model had {whole(old.classes)} classes and now has {whole(new.classes)}"
    if old.class_names and new.class_names and old.class_names != new.class_names:
        return "the class names have changed"
    if compare_data(old.fingerprint, new.fingerprint) == "different":
        return "the evaluation set has different examples or different preprocessing"
    return ""


def _evaluate_the_same_weights(old: Score, new: Score) -> bool:
    """Return whether both are known to be scores of equal saved weights, on data that was not trained on."""
    if not old.model.fingerprint or old.model.fingerprint != new.model.fingerprint:
        return False
    if why_not_publishable(old) or why_not_publishable(new):
        return False
    return new.data.split != "training"
