"""What a figure says, in words and numbers."""

from collections.abc import Sequence

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.labels import in_words
from reportgen.analysis.metric import Metric
from reportgen.analysis.schedule import Schedule
from reportgen.analysis.smoothing import end_means
from reportgen.charts.chart import Chart
from reportgen.report.figure import Figure
from reportgen.run import Point
from reportgen.wording import at_steps, capitalised, count, listing, rough, sentences, uncapitalised, whole

_SHAPES = {
    "constant": "constant",
    "linear": "linear decay",
    "cosine": "cosine decay",
    "warmup-stable-decay": "a stable phase and a decay",
    "cyclic": "cyclic (it climbs again after decaying)",
    "other": "no common shape",
    None: "too few rows past the peak to name its shape",
}
_MOST_DESCRIBED = 4  # Of more curves, only the first gets a sentence.
_MIN_ROWS_OF_A_MEAN = 10


def captioned(number: int, chart: Chart, facts: Facts) -> Figure:
    metrics = [facts.metrics[curve.key] for curve in chart.curves]
    course = _courses(metrics, facts)
    caption = sentences(course, unit_note(metrics), legend_note(chart))
    return Figure(number, chart, caption, f"{chart.title}, by step. {course}")


def schedule_in_words(schedule: Schedule, facts: Facts) -> str:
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
    notes = []
    for unit, logged in (("fraction", "as fractions"), ("percent", "in percent")):
        if own := [metric for metric in metrics if metric.unit == unit]:
            names = listing(list(dict.fromkeys(in_words(metric.bare_name) or metric.bare_name for metric in own)))
            basis = "inferred from the values" if any(metric.unit_inferred for metric in own) else "set in the config"
            notes.append(f"Shown in percent; the log has {names} {logged} ({basis}).")
    return " ".join(notes)


def legend_note(chart: Chart) -> str:
    curves, axis = chart.curves, chart.y
    marked = [uncapitalised(event.title) for event in chart.events if event.steps]
    kinds = {note.kind for curve in curves for note in curve.notes}
    parts = {
        "bold lines are moving averages": any(curve.trend and curve.style != "trend" for curve in curves),
        "a ring marks the best": "best" in kinds,
        "triangles mark drops": "drop" in kinds,
        "crosses mark non-finite values": "nan" in kinds,
        "arrowheads mark values beyond the axis": bool(kinds & {"above", "below"}),
        f"shading marks where {listing(marked)}": bool(marked),
        "the axis is logarithmic": axis.scale == "log",
        "the axis is logarithmic, base 2": axis.scale == "log2",
    }
    note = "; ".join(part for part, applies in parts.items() if applies)
    return note and f"{capitalised(note)}."


def _courses(metrics: Sequence[Metric], facts: Facts) -> str:
    described = metrics if len(metrics) <= _MOST_DESCRIBED else metrics[:1]
    courses = [_course(metric, facts) for metric in described]
    if rest := metrics[len(described) :]:
        lasts = [f"{metric.phrase} {metric.show(metric.finite.values[-1])}" for metric in rest]
        courses.append(f"Last values of the others: {listing(lasts, 8)}.")
    return " ".join(courses)


def _course(metric: Metric, facts: Facts) -> str:
    text = _finite_course(metric, facts)
    if missing := len(metric.series) - len(metric.finite):
        text += f" ({count(missing, 'non-finite value')} left out)"
    if facts.kind == "reinforcement" and metric.role == "training-loss":
        text += ". In reinforcement learning a zero, negative or rising loss is normal: judge by the reward"
    return f"{text}."


def _finite_course(metric: Metric, facts: Facts) -> str:
    series = metric.finite
    first, last = series.point(0), series.point(-1)
    if len(series) == 1:
        return f"{metric.label} has one value: {_at(metric, last)}"
    if metric.role == "learning-rate" and facts.schedule:
        text = f"Schedule: {schedule_in_words(facts.schedule, facts)}"
        return text if last.value == first.value else f"{text}. It ends at {_at(metric, last)}"
    if not np.ptp(series.values):
        return f"{metric.label} stays at {metric.show(last.value)}"
    if metric.role == "loss-scale":
        drops = series.drops().tolist()
        course = f"The scale goes from {metric.show(first.value)} to {metric.show(last.value)}"
        return f"{course}, with drops at {at_steps(drops)}" if drops else f"{course}, with no drop"
    if metric.eval_set and metric.best == last:
        return f"{metric.label} goes from {metric.show(first.value)} to its best, {_at(metric, last)}"
    if metric.eval_set and metric.best:
        return f"{metric.label} has its best, {_at(metric, metric.best)}, and ends at {_at(metric, last)}"
    return _training_course(metric, facts)


def _training_course(metric: Metric, facts: Facts) -> str:
    """In reinforcement learning single rows are mostly noise, so means and medians tell more than the ends."""
    series = metric.finite
    is_noisy = facts.kind == "reinforcement" and len(series) >= _MIN_ROWS_OF_A_MEAN
    if is_noisy and metric.direction:
        start, end, size = end_means(series.values)
        return f"{metric.label} goes from about {rough(start)} to {rough(end)} (means of {count(size, 'row')})"
    text = f"{metric.label} goes from {metric.show(series.values[0])} to {_at(metric, series.point(-1))}"
    if is_noisy or metric.role == "gradient-norm":
        highest = _at(metric, series.point(series.values.argmax()))
        text += f"; its median is {rough(float(np.median(series.values)))} and its highest {highest}"
    return text


def _at(metric: Metric, point: Point) -> str:
    return f"{metric.show(point.value)} at step {whole(point.step)}"
