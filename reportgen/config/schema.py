"""The shape of the config. The values live in config.yaml."""

import re
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12.

Item = TypeVar("Item")
OneOrMore = Annotated[list[Item], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Share = Annotated[float, Field(gt=0, lt=1)]
Count = Annotated[int, Field(ge=0)]
Format = Literal["html", "md", "json"]
Axis = Literal["steps", "epochs", "progress"]
Scale = Literal["linear", "log", "log2"]
LogKind = Literal["state", "events", "jsonl", "console", "card"]
Kind = Literal["supervised", "preference", "reinforcement"]
Role = Literal[
    "training-loss", "eval-loss", "metric", "reward", "learning-rate", "gradient-norm", "loss-scale", "bookkeeping",
    "other",
]  # fmt: skip


def _role_as_typed(typed: object) -> object:
    """`training loss` and `task_metric` are roles too."""
    if not isinstance(typed, str):
        return typed
    return re.sub(r"[ _]", "-", typed.lower()).removeprefix("task-")


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class Bounds(Section):
    min: Annotated[float, Field(allow_inf_nan=False)] | None = None
    max: Annotated[float, Field(allow_inf_nan=False)] | None = None

    @model_validator(mode="after")
    def _can_be_met(self) -> "Bounds":
        if self.min is None and self.max is None:
            raise ValueError("a min, a max or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("a min that is not above the max")
        return self


class RunEntry(Section):
    path: str
    name: str | None = None
    title: str | None = None
    notes: str | None = None
    expect: dict[str, Bounds] = {}


class Markdown(Section):
    images: Literal["png", "svg", "embedded"]


class Metrics(Section):
    directions: dict[str, Literal["min", "max", "none"]]
    units: dict[str, Literal["auto", "fraction", "percent", "none"]]
    labels: dict[str, Annotated[str, Field(min_length=1)]]
    roles: dict[str, Annotated[Role, BeforeValidator(_role_as_typed)]]
    main: OneOrMore[str]
    headline: dict[Kind, OneOrMore[str]]
    bookkeeping: OneOrMore[str]
    max_variants: Annotated[int, Field(ge=1)]
    aggregates: OneOrMore[str]


class Figure(Section):
    title: str | None
    series: OneOrMore[str]
    unit: str | None
    scale: Literal["auto", Scale]
    smoothing: Literal["auto"] | Annotated[float, Field(ge=0, lt=1)]
    style: Literal["line", "steps"]
    hide: bool


class Thresholds(TypedDict, total=False):
    """The names that a check's settings can have. Which of them it has is up to its line in config.yaml."""

    enabled: bool
    min_rows: Annotated[int, Field(ge=1)]
    rise: Positive
    gain: Share
    ratio: Annotated[float, Field(gt=1, allow_inf_nan=False)]
    noise_multiple: Positive
    share: Share
    tolerance: Share
    worst_share: Share
    collapsed_at: Positive


class Comparison(Section):
    axis: Literal["auto", Axis]
    highlight: Annotated[int, Field(ge=1, le=8)]


class Card(Section):
    task: str | None
    dataset: str | None
    dataset_config: str | None
    split: str | None
    figures: Count


class Config(Section):
    runs: list[RunEntry]
    sources: Annotated[OneOrMore[LogKind], Field(min_length=1)]
    output: Path
    formats: Annotated[OneOrMore[Format], Field(min_length=1)]
    title: str | None
    notes: str | None
    templates: Path | None
    markdown: Markdown
    metrics: Metrics
    figures: dict[str, Figure]
    figure_defaults: Figure
    figure_order: OneOrMore[str]
    max_other_figures: Count
    expect: dict[str, Bounds]
    findings: dict[str, Thresholds]
    comparison: Comparison
    card: Card
