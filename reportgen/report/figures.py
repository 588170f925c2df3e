"""Defines Figure, which is a chart with its number and caption, and writes those captions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.labels import in_words
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.schedule import Schedule
from reportgen.charts.chart import Chart
from reportgen.findings.signals.course import course_of
from reportgen.wording import capitalised, count, listing, rough, sentences

_SHAPES = {
    "constant": "constant",
    "linear": "linear decay",
    "cosine": "cosine decay",
    "warmup-stable-decay": "a stable phase and a decay",
    "cyclic": "cyclic (it climbs again after decaying)",
    "other": "no common shape",
    None: "too few rows past the peak to name its shape",
}
_MOST_DESCRIBED = 3


@dataclass(frozen=True, eq=False)
class Figure:
    number: int
    chart: Chart
    caption: str
    alt: str

    @property
    def slug(self) -> str:
        return self.chart.slug

    @property
    def title(self) -> str:
        return self.chart.title


def captioned(charts: Sequence[Chart], facts: Facts) -> list[Figure]:
    """Return the charts as numbered figures with their captions."""
    figures: list[Figure] = []
    for number, chart in enumerate(charts, 1):
        course = _courses([facts.metrics[curve.key] for curve in chart.curves], facts)
        caption = sentences(course, legend_note(chart, charts[: number - 1]))
        figures.append(Figure(number, chart, caption, f"{chart.title}, by {chart.x.label}."))
    return figures


def schedule_in_words(schedule: Schedule, facts: Facts) -> str:
    """Describe a learning-rate schedule in a phrase."""
    shape, peak = _SHAPES[schedule.shape], rough(schedule.peak)
    if schedule.shape == "constant" and facts.run.status != "finished":
        shape += " so far"
    if schedule.warmup_steps:
        length = count(schedule.warmup_steps, facts.run.unit)
        if not schedule.recorded:
            length = f"about {length}"
        return f"warm-up of {length} to {peak}, then {shape}"
    if schedule.shape == "constant":
        return f"{shape} at {peak}"
    if schedule.recorded:
        return f"from {peak}, {shape}"
    return f"{shape}; the highest logged rate is {peak}"


def unit_note(metrics: Sequence[Metric]) -> str:
    """Return a sentence that says in which unit the log has the metrics that are shown in percent."""
    notes = []
    for unit, logged in (("fraction", "as fractions"), ("percent", "in percent")):
        if own := [metric for metric in metrics if metric.in_percent and metric.scale == unit]:
            names = listing(list(dict.fromkeys(in_words(metric.bare_name) or metric.bare_name for metric in own)))
            notes.append(f"Shown in percent; the log has {names} {logged}.")
    return " ".join(notes)


def legend_note(chart: Chart, earlier: Sequence[Chart] = ()) -> str:
    """Return a sentence on the marks that neither the axes, the labels nor an earlier caption explain."""
    explained = {part for other in earlier for part in _marks_of(other)}
    parts = [part for part in _marks_of(chart) if part not in explained]
    parts += ["the scale is logarithmic"] * any(panel.y.scale == "log" for panel in chart.panels)
    return f"{capitalised('; '.join(parts))}." if parts else ""


def _marks_of(chart: Chart) -> list[str]:
    kinds = {note.kind for curve in chart.curves for note in curve.notes}
    parts = {
        "bold lines are moving averages": any(curve.trend for curve in chart.curves),
        "a ring marks the best": "best" in kinds,
        "a dashed curve lies on another": any(curve.dashed for curve in chart.curves),
        "crosses mark non-finite values": "nan" in kinds,
        "arrowheads mark values beyond the axis": bool(kinds & {"above", "below"}),
    }
    return [part for part, applies in parts.items() if applies]


def _courses(metrics: Sequence[Metric], facts: Facts) -> str:
    """Describe each curve. Of many curves, only the most important is described, because the tables have the rest."""
    if len(metrics) > _MOST_DESCRIBED:
        metrics = [next((metric for metric in metrics if metric in facts.main), metrics[0])]
    return " ".join(_course(metric, facts) for metric in metrics)


def _course(metric: Metric, facts: Facts) -> str:
    text = _finite_course(metric, facts)
    if not np.isfinite(metric.series.values[-1]):
        text += ", before it turned non-finite"
    if facts.kind == "reinforcement" and metric.role == "training-loss":
        text += ". In reinforcement learning a zero, negative or rising loss is normal: judge by the reward"
    return f"{text}."


def _finite_course(metric: Metric, facts: Facts) -> str:
    series = metric.finite
    if metric.role == "learning-rate" and facts.schedule and len(series) > 1:
        return capitalised(schedule_in_words(facts.schedule, facts))
    if metric.role == "loss-scale" and np.ptp(series.values):
        drops = f"drops at {facts.run.at(*series.drops().tolist())}" if len(series.drops()) else "no drop"
        return f"The scale went from {metric.show(series.values[0])} to {metric.show(series.values[-1])}, with {drops}"
    return str(course_of(metric, facts))
