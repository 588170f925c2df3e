"""Defines the shape of the config. config.yaml has the default values, and explains each key.

The ValueError of a validator here names what is expected, because `problems.py` puts it into this sentence:

    figures.loss.y_limits: ['2', '1'] is not allowed; expected the lower limit first.
"""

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

LOGO = ":logo"
"""The key of the logo in `Config.images`. No address of an image looks like this."""

ComparisonAxis = Literal["steps", "epochs", "progress"]
AxisScale = Literal["linear", "log", "log2"]
TrainingKind = Literal["supervised", "preference", "reinforcement"]
Role = Literal[
    "training-loss", "eval-loss", "metric", "reward", "learning-rate", "gradient-norm",
    "loss-scale", "bookkeeping", "other",
]  # fmt: skip
"""The part that a series plays in a training."""
_SectionName = Literal["findings", "notes", "results", "predictions", "figures", "history", "details"]


# Validators


def _wrap_text_in_list(value: object) -> object:
    """Accept `formats: html` for `formats: [html]`."""
    if isinstance(value, str):
        return [value]
    return value


def _check_limits_rise(limits: tuple[float | None, float | None]) -> tuple[float | None, float | None]:
    lower, upper = limits
    if lower is not None and upper is not None and lower >= upper:
        raise ValueError("the lower limit first")
    return limits


def _check_choice(name: str, info: ValidationInfo) -> str:
    """Check a name against the table of formats or of kinds of log, which the caller passes as the context."""
    choices_by_field = info.context or {}
    choices = list(choices_by_field[info.field_name])
    if name not in choices:
        all_but_last = ", ".join(map(repr, choices[:-1]))
        raise ValueError(f"{all_but_last} or {choices[-1]!r}")
    return name


def _colour_as_hex(typed: object) -> str:
    """Convert a colour such as `teal` to the form `#008080`. Any transparency is dropped."""
    from PIL import ImageColor

    try:
        red, green, blue, *_alpha = ImageColor.getrgb(str(typed))
    except ValueError:
        raise ValueError('a colour such as teal, or "#0072b2" in quotes') from None
    return f"#{red:02x}{green:02x}{blue:02x}"


def _normalise_groups(typed: object) -> object:
    """Accept `off`, `false` and `no` for `groups: none`."""
    if str(typed).lower() in ("off", "false", "no"):
        return "none"
    return typed


def _normalise_role(typed: object) -> object:
    """Accept spellings such as `training loss` and `task_metric` for a role."""
    if not isinstance(typed, str):
        return typed
    return re.sub(r"[ _]", "-", typed.lower()).removeprefix("task-")


# The types of values

_Item = TypeVar("_Item")
_OneOrMore = Annotated[list[_Item], BeforeValidator(_wrap_text_in_list)]
_Finite = Annotated[float, Field(allow_inf_nan=False)]
_Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_Share = Annotated[float, Field(gt=0, lt=1)]
_Count = Annotated[int, Field(ge=0)]
_Choice = Annotated[str, AfterValidator(_check_choice)]
_ColourName = Annotated[str, BeforeValidator(_colour_as_hex)]
_Groups = Literal["auto", "none"] | dict[str, _OneOrMore[str]]
_AxisLimit = Annotated[float, Field(ge=-1e100, le=1e100)] | None
Limits = Annotated[tuple[_AxisLimit, _AxisLimit], AfterValidator(_check_limits_rise)]
"""The lower and the upper end of an axis. None leaves an end to the data."""


# The sections


class Settings(BaseModel):
    """The base of every section. It refuses unknown keys, and builds its validator only when that is first needed."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class Bounds(Settings):
    """An entry under `expect`: the range in which a score has to lie, in the logged unit."""

    min: _Finite | None = None
    max: _Finite | None = None

    @model_validator(mode="after")
    def _check_can_be_met(self) -> "Bounds":
        if self.min is None and self.max is None:
            raise ValueError("a min, a max or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("a min that is not above the max")
        return self


class Columns(Settings):
    """The titles of the columns of a CSV log, where they are not the usual ones."""

    step: str | None = None
    epoch: str | None = None
    value: str | None = None


class Predictions(Settings):
    """Where the saved predictions are, and how much of them is published."""

    file: str | None = None
    reference: str | None = None
    prediction: str | None = None
    examples: Annotated[int, Field(ge=0, le=500)] = 0
    by: _OneOrMore[str] = []


class Diff(Settings):
    """The limits beyond which `reportgen diff` fails."""

    max_regression: _OneOrMore[str]


class Markdown(Settings):
    """How a Markdown page holds its figures."""

    images: Literal["png", "svg", "embedded"]


class Metrics(Settings):
    """What the logged names mean, and which metric is the headline."""

    directions: dict[str, Literal["min", "max", "none"]]
    units: dict[str, Literal["auto", "fraction", "percent", "none"]]
    labels: dict[str, Annotated[str, Field(min_length=1)]]
    roles: dict[str, Annotated[Role, BeforeValidator(_normalise_role)]]
    main: _OneOrMore[str]
    headline: dict[TrainingKind, _OneOrMore[str]]
    bookkeeping: _OneOrMore[str]
    max_variants: Annotated[int, Field(ge=1)]
    aggregates: _OneOrMore[str]


class FigureSettings(Settings):
    """An entry under `figures`, or `figure_defaults`."""

    title: str | None
    series: _OneOrMore[str]
    unit: str | None
    scale: Literal["auto", AxisScale]
    smoothing: Literal["auto"] | Annotated[float, Field(ge=0, lt=1)]
    style: Literal["line", "steps"]
    x: Literal["step", "epoch", "tokens"]
    x_scale: Literal["linear", "log"]
    x_limits: Limits
    y_limits: Limits
    colours: _OneOrMore[_ColourName]
    hide: bool


class Thresholds(TypedDict, total=False):
    """The names that a check's settings can have. Its line in config.yaml says which of them it has."""

    enabled: bool
    min_rows: Annotated[int, Field(ge=1)]
    rise: _Positive
    gain: _Share
    ratio: Annotated[float, Field(gt=1, allow_inf_nan=False)]
    noise_multiple: _Positive
    share: _Share
    tolerance: _Share
    worst_share: _Share
    collapsed_at: _Positive
    norm: _Positive
    recall: _Share
    min_examples: Annotated[int, Field(ge=1)]


class Comparison(Settings):
    """How several runs are grouped, ranked and drawn."""

    axis: Literal["auto", ComparisonAxis]
    highlight: Annotated[int, Field(ge=1, le=8)]
    groups: Annotated[_Groups, BeforeValidator(_normalise_groups)]
    comparable: bool
    baseline: str | None
    rank_by: Literal["result", "best"]
    colours: dict[str, _ColourName]


class Card(Settings):
    """What a model card's section and its `model-index` hold."""

    task: str | None
    dataset: str | None
    dataset_config: str | None
    split: str | None
    figures: _Count


class RunEntry(Settings):
    """An entry under `runs`: a path or a glob, and the settings that apply only there."""

    path: str
    name: str | None = None
    after: str | None = None
    title: str | None = None
    notes: str | None = None
    expect: dict[str, Bounds] = {}
    card: Card | None = None
    predictions: Predictions | None = None


class Config(Settings):
    """All settings, after the defaults, the user's file and the flags have been merged."""

    runs: list[RunEntry]
    sources: Annotated[_OneOrMore[_Choice], Field(min_length=1)]
    columns: Columns
    output: Path
    formats: Annotated[_OneOrMore[_Choice], Field(min_length=1)]
    title: str | None
    notes: str | None
    logo: Path | None
    sections: _OneOrMore[_SectionName]
    templates: Path | None
    quote_errors: bool
    markdown: Markdown
    metrics: Metrics
    figures: dict[str, FigureSettings]
    figure_defaults: FigureSettings
    figure_order: _OneOrMore[str]
    max_other_figures: _Count
    expect: dict[str, Bounds]
    findings: dict[str, Thresholds]
    comparison: Comparison
    predictions: Predictions
    diff: Diff
    card: Card
    _images: dict[str, bytes] = PrivateAttr(default_factory=dict)

    @property
    def images(self) -> dict[str, bytes]:
        """Return the local images of all notes, by the address that the notes give, and the logo under `LOGO`."""
        return self._images

    @property
    def logo_image(self) -> bytes | None:
        """Return the contents of the logo."""
        return self._images.get(LOGO)
