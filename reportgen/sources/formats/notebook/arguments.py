"""Defines Fields, which holds what is known of a dict or of training arguments, and has the Trainer's defaults."""

from dataclasses import dataclass, field
from typing import Self

UNKNOWN = ...
"""Stands for any value that is not written out in the source."""

# The defaults that decide which weights are left. They are the same in transformers 4 and 5, and in TRL.
_DEFAULTS: dict[str, object] = {
    "load_best_model_at_end": False,
    "metric_for_best_model": None,
    "greater_is_better": None,
    "save_strategy": "steps",
    "save_steps": 500,
    "max_steps": -1,
}


@dataclass
class Fields:
    """Values by their name: the items of a dict, the attributes of an object or the keywords of a call."""

    values: dict[str, object] = field(default_factory=dict)
    is_complete: bool = True
    """False if it may have further names, as after `**settings` with unknown settings."""

    def get(self, name: str, default: object = UNKNOWN) -> object:
        """Return a value. The default counts only if the name is certainly absent."""
        return self.values.get(name, default if self.is_complete else UNKNOWN)

    def update(self, other: object) -> None:
        """Do what dict.update does. An unknown dict may replace any value."""
        if not isinstance(other, Fields) or not other.is_complete:
            self.forget()
        if isinstance(other, Fields):
            self.values.update(other.values)

    def forget(self) -> None:
        self.values.clear()
        self.is_complete = False

    def copy(self) -> Self:
        return type(self)(dict(self.values), self.is_complete)


class Arguments(Fields):
    """An instance of TrainingArguments, or of a subclass."""


def construct_arguments(keywords: Fields) -> Arguments:
    """Return what `TrainingArguments(**keywords)` makes. An attribute that is set later changes no other one."""
    values = keywords.values | {name: keywords.get(name, default) for name, default in _DEFAULTS.items()}

    if values["metric_for_best_model"] is None and values["load_best_model_at_end"] is True:
        values["metric_for_best_model"] = "loss"
    if values["greater_is_better"] is None:
        values["greater_is_better"] = _default_greater_is_better(values["metric_for_best_model"])
    return Arguments(values, keywords.is_complete)


def common_arguments(candidates: list[Arguments]) -> Arguments:
    """Return the values that all of the candidates have."""
    common = Arguments(is_complete=False)
    if candidates:
        for name, value in candidates[0].values.items():
            if is_literal(value) and all(other.get(name) == value for other in candidates):
                common.values[name] = value
    return common


def is_literal(value: object) -> bool:
    return value is None or isinstance(value, str | int | float)


def _default_greater_is_better(metric: object) -> object:
    if metric is None:
        return None
    if metric in ("loss", "eval_loss"):
        return False
    if isinstance(metric, str) and not metric.endswith("loss"):
        return True
    return UNKNOWN  # For another loss, the default changed in transformers 4.42.
