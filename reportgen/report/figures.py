"""Defines Figure, which is a chart with its number and caption, and writes those captions.

A caption first describes the course of each curve. It then explains the marks that no earlier caption has explained,
as in "Bold lines are moving averages; a ring marks the best."
"""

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

_SCHEDULE_SHAPES = {
    "constant": "constant",
    "linear": "linear decay",
    "cosine": "cosine decay",
    "warmup-stable-decay": "a stable phase and a decay",
    "cyclic": "cyclic (it climbs again after decaying)",
    "other": "no common shape",
    None: "too few rows past the peak to name its shape",
}
_MOST_DESCRIBED_CURVES = 3


@dataclass(frozen=True, eq=False)
class Figure:
    """A chart as a report shows it."""

    number: int
    chart: Chart
    caption: str
    alt: str
    """The text for a reader who cannot see the image."""

    @property
    def slug(self) -> str:
        return self.chart.slug

    @property
    def title(self) -> str:
        return self.chart.title


def add_captions(charts: Sequence[Chart], facts: Facts) -> list[Figure]:
    """Return the charts as numbered figures with their captions."""
    figures = []
    for index, chart in enumerate(charts):
        caption = sentences(_describe_curves(chart, facts), legend_note(chart, earlier=charts[:index]))
        alt = f"{chart.title}, by {chart.x.label}."
        figures.append(Figure(index + 1, chart, caption, alt))
    return figures


def legend_note(chart: Chart, earlier: Sequence[Chart] = ()) -> str:
    """Return a sentence on the marks that neither the axes, the labels nor an earlier caption explain."""
    explained = set()
    for earlier_chart in earlier:
        explained.update(_explain_marks(earlier_chart))
    clauses = [clause for clause in _explain_marks(chart) if clause not in explained]
    if any(panel.y.scale == "log" for panel in chart.panels):
        clauses.append("the scale is logarithmic")
    if not clauses:
        return ""
    return capitalised("; ".join(clauses)) + "."


def schedule_in_words(schedule: Schedule, facts: Facts) -> str:
    """Describe a learning-rate schedule in a phrase, such as "warm-up of 500 steps to 1e-4, then linear decay"."""
    shape = _SCHEDULE_SHAPES[schedule.shape]
    if schedule.shape == "constant" and facts.run.status != "finished":
        shape += " so far"
    peak = rough(schedule.peak)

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
    for scale, scale_in_words in (("fraction", "as fractions"), ("percent", "in percent")):
        names = []
        for metric in metrics:
            if metric.in_percent and metric.scale == scale:
                names.append(in_words(metric.bare_name) or metric.bare_name)
        if names:
            distinct = list(dict.fromkeys(names))
            notes.append(f"Shown in percent; the log has {listing(distinct)} {scale_in_words}.")
    return " ".join(notes)


def _explain_marks(chart: Chart) -> list[str]:
    """Return a clause for each kind of mark that a chart has."""
    note_kinds: set[str] = set()
    for curve in chart.curves:
        for note in curve.notes:
            note_kinds.add(note.kind)

    clauses = []
    if any(curve.trend for curve in chart.curves):
        clauses.append("bold lines are moving averages")
    if "best" in note_kinds:
        clauses.append("a ring marks the best")
    if any(curve.dashed for curve in chart.curves):
        clauses.append("a dashed curve lies on another")
    if "nan" in note_kinds:
        clauses.append("crosses mark non-finite values")
    if "above" in note_kinds or "below" in note_kinds:
        clauses.append("arrowheads mark values beyond the axis")
    return clauses


def _describe_curves(chart: Chart, facts: Facts) -> str:
    """Describe each curve. Of many curves, only the most important is described, because the tables have the rest."""
    metrics = [facts.metrics[curve.key] for curve in chart.curves]
    if len(metrics) > _MOST_DESCRIBED_CURVES:
        headline_metrics = [metric for metric in metrics if metric in facts.main]
        if headline_metrics:
            return _describe_curve(headline_metrics[0], facts)
        return _describe_curve(metrics[0], facts)
    return " ".join(_describe_curve(metric, facts) for metric in metrics)


def _describe_curve(metric: Metric, facts: Facts) -> str:
    text = _describe_finite_values(metric, facts)
    if not np.isfinite(metric.series.values[-1]):
        text += ", before it turned non-finite"
    if facts.kind == "reinforcement" and metric.role == "training-loss":
        text += ". In reinforcement learning a zero, negative or rising loss is normal: judge by the reward"
    return f"{text}."


def _describe_finite_values(metric: Metric, facts: Facts) -> str:
    """Describe a curve in a sentence without its full stop."""
    series = metric.finite
    if metric.role == "learning-rate" and facts.schedule and len(series) > 1:
        return capitalised(schedule_in_words(facts.schedule, facts))
    if metric.role == "loss-scale" and np.ptp(series.values):
        return _describe_loss_scale(metric, facts)
    return str(course_of(metric, facts))


def _describe_loss_scale(metric: Metric, facts: Facts) -> str:
    series = metric.finite
    first = metric.show(series.values[0])
    last = metric.show(series.values[-1])
    drop_steps = series.drops().tolist()
    if drop_steps:
        drops = f"drops at {facts.run.at(*drop_steps)}"
    else:
        drops = "no drop"
    return f"The scale went from {first} to {last}, with {drops}"
