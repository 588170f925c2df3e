"""Writes the caption of each figure."""

from collections.abc import Sequence

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.labels import in_words
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.result.result import training_score
from reportgen.analysis.schedule import Schedule
from reportgen.analysis.unit_words import in_unit
from reportgen.charts.chart import Chart
from reportgen.findings.signals.change import CLEAR, trend
from reportgen.report.figure import Figure
from reportgen.run import Point
from reportgen.wording import at_steps, capitalised, count, listing, rough, sentences, whole

_SHAPES = {
    "constant": "constant",
    "linear": "linear decay",
    "cosine": "cosine decay",
    "warmup-stable-decay": "a stable phase and a decay",
    "cyclic": "cyclic (it climbs again after decaying)",
    "other": "no common shape",
    None: "too few rows past the peak to name its shape",
}
_MOST_DESCRIBED = 4
_MIN_ROWS_OF_A_MEAN = 10


def captioned(number: int, chart: Chart, facts: Facts) -> Figure:
    """Return a chart as a numbered figure with its caption."""
    metrics = [facts.metrics[curve.key] for curve in chart.curves]
    course = in_unit(_courses(metrics, facts), facts.run.unit)
    caption = sentences(course, legend_note(chart))
    return Figure(number, chart, caption, f"{chart.title}, by {chart.x.label}. {course}")


def schedule_in_words(schedule: Schedule, facts: Facts) -> str:
    """Describe a learning-rate schedule in a phrase."""
    shape, peak = _SHAPES[schedule.shape], rough(schedule.peak)
    if schedule.shape == "constant" and facts.run.status != "finished":
        shape += " so far"
    if schedule.warmup_steps:
        length = count(schedule.warmup_steps, "step")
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


def legend_note(chart: Chart) -> str:
    """Return a sentence that explains the marks which neither the axes nor the labels explain."""
    kinds = {note.kind for curve in chart.curves for note in curve.notes}
    parts = {
        "bold lines are moving averages": any(curve.trend for curve in chart.curves),
        "a ring marks the best": "best" in kinds,
        "a dashed curve lies on another": any(curve.dashed for curve in chart.curves),
        "crosses mark non-finite values": "nan" in kinds,
        "arrowheads mark values beyond the axis": bool(kinds & {"above", "below"}),
        "the scale is logarithmic": any(panel.y.scale == "log" for panel in chart.panels),
    }
    note = "; ".join(part for part, applies in parts.items() if applies)
    return note and f"{capitalised(note)}."


def _courses(metrics: Sequence[Metric], facts: Facts) -> str:
    """Describe each curve. Of many curves, only the most important is described, because the tables have the rest."""
    if len(metrics) > _MOST_DESCRIBED:
        metrics = [next((metric for metric in metrics if metric in facts.main), metrics[0])]
    return " ".join(_course(metric, facts) for metric in metrics)


def _course(metric: Metric, facts: Facts) -> str:
    text = _finite_course(metric, facts)
    if not np.isfinite(metric.series.values[-1]):
        text += ", before it turns non-finite"
    if facts.kind == "reinforcement" and metric.role == "training-loss":
        text += ". In reinforcement learning a zero, negative or rising loss is normal: judge by the reward"
    return f"{text}."


def _finite_course(metric: Metric, facts: Facts) -> str:
    series = metric.finite
    first, last = series.point(0), series.point(-1)
    if len(series) == 1:
        return f"{metric.label} has one value: {_at(metric, last)}"
    if metric.role == "learning-rate" and facts.schedule:
        return capitalised(schedule_in_words(facts.schedule, facts))
    if not np.ptp(series.values):
        return f"{metric.label} stays at {metric.show(last.value)}"
    if metric.role == "loss-scale":
        drops = series.drops().tolist()
        course = f"The scale goes from {metric.show(first.value)} to {metric.show(last.value)}"
        if drops:
            return f"{course}, with drops at {at_steps(drops)}"
        return f"{course}, with no drop"
    if metric.eval_set and metric.best == last:
        return f"{metric.label} improves from {metric.show(first.value)} to {metric.show(last.value)}"
    if metric.eval_set and metric.best:
        return f"{metric.label} is best with {_at(metric, metric.best)}, and ends at {metric.show(last.value)}"
    return _training_course(metric, facts)


def _training_course(metric: Metric, facts: Facts) -> str:
    """Describe a series of training by means and medians, because its single rows are noisy."""
    values = metric.finite.values
    if len(values) < _MIN_ROWS_OF_A_MEAN:
        return f"{metric.label} goes from {metric.show(values[0])} to {metric.show(values[-1])}"
    if metric.role == "gradient-norm" or (facts.kind == "reinforcement" and metric.is_loss):
        highest = _at(metric, metric.finite.point(values.argmax()))
        return f"{metric.label} has a median of {rough(float(np.median(values)))}, and is highest with {highest}"
    score = training_score(metric, int(metric.finite.steps[-1]))
    end, ending = score.value, str(score)
    if score.rows > 1:
        ending = f"a mean of {score} over its last {count(score.rows, 'row')}"
    change = trend(metric.finite, 1)  # Its gain is how far the series has fallen.
    if abs(change.gain) <= CLEAR * change.std_error:
        return f"{metric.label} shows no clear trend, and ends at {ending}"
    verb = "falls" if change.gain > 0 else "rises"
    if (change.gain > 0) != (end < values[0]):  # The first or the last row is an outlier.
        verb = "goes"
    return f"{metric.label} {verb} from {metric.show(values[0])} to {ending}"


def _at(metric: Metric, point: Point) -> str:
    return f"{metric.show(point.value)} at step {whole(point.step)}"
