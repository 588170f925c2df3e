"""Defines the shape of the config. The default values are in config.yaml."""

import re
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationInfo,
    model_validator,
)
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12.

LOGO = ":logo"  # Its key among the images. No address looks like this.

Item = TypeVar("Item")
OneOrMore = Annotated[list[Item], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Share = Annotated[float, Field(gt=0, lt=1)]
Count = Annotated[int, Field(ge=0)]
ComparisonAxis = Literal["steps", "epochs", "progress"]
AxisScale = Literal["linear", "log", "log2"]
SectionName = Literal["findings", "notes", "results", "predictions", "figures", "history", "details"]
TrainingKind = Literal["supervised", "preference", "reinforcement"]
Role = Literal[
    "training-loss", "eval-loss", "metric", "reward", "learning-rate", "gradient-norm", "loss-scale", "bookkeeping",
    "other",
]  # fmt: skip


def _rising(limits: tuple[float | None, float | None]) -> tuple[float | None, float | None]:
    if limits[0] is not None and limits[1] is not None and limits[0] >= limits[1]:
        raise ValueError("the lower limit first")
    return limits


def _as_hex(typed: object) -> str:
    from PIL import ImageColor

    try:
        return "#{:02x}{:02x}{:02x}".format(*ImageColor.getrgb(str(typed)))
    except ValueError:
        raise ValueError('a colour such as teal, or "#0072b2" in quotes') from None


def _groups_as_typed(typed: object) -> object:
    if str(typed).lower() in ("off", "false", "no"):
        return "none"
    return typed


def _among_the_choices(name: str, info: ValidationInfo) -> str:
    """Check a name against the table of formats or of kinds of log, which the caller passes as the context."""
    *others, last = (info.context or {})[info.field_name]
    if name not in (*others, last):
        raise ValueError(f"{', '.join(map(repr, others))} or {last!r}")
    return name


Choice = Annotated[str, AfterValidator(_among_the_choices)]
AxisLimit = Annotated[float, Field(ge=-1e100, le=1e100)] | None
Limits = Annotated[tuple[AxisLimit, AxisLimit], AfterValidator(_rising)]
ColourName = Annotated[str, BeforeValidator(_as_hex)]


def _role_as_typed(typed: object) -> object:
    """Accept spellings such as `training loss` and `task_metric` for a role."""
    if not isinstance(typed, str):
        return typed
    return re.sub(r"[ _]", "-", typed.lower()).removeprefix("task-")


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class Bounds(Settings):
    min: Annotated[float, Field(allow_inf_nan=False)] | None = None
    max: Annotated[float, Field(allow_inf_nan=False)] | None = None

    @model_validator(mode="after")
    def _can_be_met(self) -> "Bounds":
        if self.min is None and self.max is None:
            raise ValueError("a min, a max or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("a min that is not above the max")
        return self


class Columns(Settings):
    step: str | None = None
    epoch: str | None = None
    value: str | None = None


class Predictions(Settings):
    file: str | None = None
    reference: str | None = None
    prediction: str | None = None
    examples: Annotated[int, Field(ge=0, le=500)] = 0
    by: OneOrMore[str] = []


class Diff(Settings):
    max_regression: OneOrMore[str]


class Markdown(Settings):
    images: Literal["png", "svg", "embedded"]


class Metrics(Settings):
    directions: dict[str, Literal["min", "max", "none"]]
    units: dict[str, Literal["auto", "fraction", "percent", "none"]]
    labels: dict[str, Annotated[str, Field(min_length=1)]]
    roles: dict[str, Annotated[Role, BeforeValidator(_role_as_typed)]]
    main: OneOrMore[str]
    headline: dict[TrainingKind, OneOrMore[str]]
    bookkeeping: OneOrMore[str]
    max_variants: Annotated[int, Field(ge=1)]
    aggregates: OneOrMore[str]


class FigureSettings(Settings):
    title: str | None
    series: OneOrMore[str]
    unit: str | None
    scale: Literal["auto", AxisScale]
    smoothing: Literal["auto"] | Annotated[float, Field(ge=0, lt=1)]
    style: Literal["line", "steps"]
    x: Literal["step", "epoch", "tokens"]
    x_scale: Literal["linear", "log"]
    x_limits: Limits
    y_limits: Limits
    colours: OneOrMore[ColourName]
    hide: bool


class Thresholds(TypedDict, total=False):
    """The names that a check's settings can have. Its line in config.yaml says which of them it has."""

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
    norm: Positive


class Comparison(Settings):
    axis: Literal["auto", ComparisonAxis]
    highlight: Annotated[int, Field(ge=1, le=8)]
    groups: Annotated[Literal["auto", "none"] | dict[str, OneOrMore[str]], BeforeValidator(_groups_as_typed)]
    comparable: bool
    baseline: str | None
    rank_by: Literal["result", "best"]
    colours: dict[str, ColourName]


class Card(Settings):
    task: str | None
    dataset: str | None
    dataset_config: str | None
    split: str | None
    figures: Count


class RunEntry(Settings):
    path: str
    name: str | None = None
    title: str | None = None
    notes: str | None = None
    expect: dict[str, Bounds] = {}
    card: Card | None = None
    predictions: Predictions | None = None


class Config(Settings):
    runs: list[RunEntry]
    sources: Annotated[OneOrMore[Choice], Field(min_length=1)]
    columns: Columns
    output: Path
    formats: Annotated[OneOrMore[Choice], Field(min_length=1)]
    title: str | None
    notes: str | None
    logo: Path | None
    sections: OneOrMore[SectionName]
    templates: Path | None
    quote_errors: bool
    markdown: Markdown
    metrics: Metrics
    figures: dict[str, FigureSettings]
    figure_defaults: FigureSettings
    figure_order: OneOrMore[str]
    max_other_figures: Count
    expect: dict[str, Bounds]
    findings: dict[str, Thresholds]
    comparison: Comparison
    predictions: Predictions
    diff: Diff
    card: Card
    _images: dict[str, bytes] = PrivateAttr(default_factory=dict)

    @property
    def images(self) -> dict[str, bytes]:
        """Return the local images of all notes, by the address that the notes give."""
        return self._images

    @property
    def logo_image(self) -> bytes | None:
        """Return the contents of the logo."""
        return self._images.get(LOGO)
