"""The shape of the config. The values live in config.yaml."""

from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

Item = TypeVar("Item")
OneOrMore = Annotated[list[Item], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Share = Annotated[float, Field(gt=0, lt=1)]
Count = Annotated[int, Field(ge=0)]
Format = Literal["html", "md", "json"]
Axis = Literal["steps", "epochs", "progress"]
Scale = Literal["linear", "log", "log2"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class RunEntry(Section):
    path: str
    name: str | None = None
    title: str | None = None
    notes: str | None = None


class Markdown(Section):
    images: Literal["png", "svg", "embedded"]


class Metrics(Section):
    directions: dict[str, Literal["min", "max", "none"]]
    units: dict[str, Literal["auto", "fraction", "percent", "none"]]
    main: OneOrMore[str]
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


class Check(Section):
    enabled: bool


class NonFinite(Check):
    min_rows: Annotated[int, Field(ge=1)]


class Rise(Check):
    rise: Positive
    noise_multiple: Positive


class Gain(Check):
    gain: Share


class Ratio(Check):
    ratio: Annotated[float, Field(gt=1, allow_inf_nan=False)]


class WrongBest(Check):
    worst_share: Share


class MisleadingSummary(Check):
    tolerance: Share


class LossScale(Check):
    collapsed_at: Positive


class Findings(Section):
    model_config = ConfigDict(alias_generator=lambda name: name.replace("_", "-"))

    non_finite: NonFinite
    divergence: Rise
    loss_spike: Rise
    no_progress: Gain
    overfitting: Rise
    metric_regression: Rise
    wrong_best: WrongBest
    misleading_summary: MisleadingSummary
    loss_scale: LossScale
    grad_spike: Ratio
    still_improving: Gain
    epoch_steps: Gain
    scaled_loss: Ratio
    damaged_log: Check


class Comparison(Section):
    axis: Literal["auto", Axis]
    highlight: Annotated[int, Field(ge=1, le=8)]


class Card(Section):
    task: str | None
    dataset: str | None
    split: str | None
    figures: Count


class Config(Section):
    runs: list[RunEntry]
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
    findings: Findings
    comparison: Comparison
    card: Card
