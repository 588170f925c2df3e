"""What a figure says, in words and numbers."""

from collections.abc import Sequence

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics import Metric
from reportgen.analysis.schedule import Schedule
from reportgen.analysis.smoothing import end_means
from reportgen.charts.chart import Chart
from reportgen.report.figure import Figure
from reportgen.run import Point
from reportgen.wording import at_steps, count, listing, number, sentences, whole

_SHAPES = {
    "constant": "constant",
    "linear": "linear decay",
    "cosine": "cosine decay",
    "warmup-stable-decay": "a stable phase and a decay",
    "cyclic": "cyclic (it climbs again after decaying)",
    "other": "no common shape",
    None: "too few rows past the peak to name its shape",
}


def captioned(number: int, chart: Chart, facts: Facts) -> Figure:
    metrics = [facts.metrics[curve.label] for curve in chart.curves]
    course = _courses(metrics, facts)
    caption = sentences(course, unit_note(metrics), legend_note(chart))
    return Figure(number, chart, caption, f"{chart.title}, by step. {course}")


def _courses(metrics: Sequence[Metric], facts: Facts) -> str:
    described = len(metrics) if len(metrics) <= 4 else 1
    courses = [_course(metric, facts) for metric in metrics[:described]]
    if rest := metrics[described:]:
        lasts = [f"{metric.name} {metric.show(metric.finite.values[-1])}" for metric in rest]
        courses.append(f"Last values of the others: {listing(lasts, 8)}.")
    return " ".join(courses)


def schedule_in_words(schedule: Schedule, facts: Facts) -> str:
    shape = _SHAPES[schedule.shape] + (
        " so far" if schedule.shape == "constant" and facts.run.status != "finished" else ""
    )
    if schedule.warmup_steps:
        return f"warm-up of about {count(schedule.warmup_steps, 'step')} to {number(schedule.peak, 3)}, then {shape}"
    if schedule.shape == "constant":
        return f"{shape} at {number(schedule.peak, 3)}"
    return f"{shape}; the highest logged rate is {number(schedule.peak, 3)}"


def unit_note(metrics: Sequence[Metric]) -> str:
    notes = []
    for unit, logged in (("fraction", "as fractions"), ("percent", "in percent")):
        if own := [metric for metric in metrics if metric.unit == unit]:
            names = listing(list(dict.fromkeys(metric.series.metric for metric in own)))
            basis = "inferred from the values" if any(metric.unit_inferred for metric in own) else "set in the config"
            notes.append(f"Shown in percent; the log has {names} {logged} ({basis}).")
    return " ".join(notes)


def legend_note(chart: Chart) -> str:
    curves, axis, events = chart.curves, chart.y, chart.events
    marked = [event.id for event in events if event.steps]
    kinds = {note.kind for curve in curves for note in curve.notes}
    parts = {
        "bold lines are moving averages": any(curve.trend and curve.style != "trend" for curve in curves),
        "a ring marks the best": "best" in kinds,
        "triangles mark drops": "drop" in kinds,
        "crosses mark non-finite values": "nan" in kinds,
        "arrowheads mark values beyond the axis": bool(kinds & {"above", "below"}),
        f"shading marks the finding{'s' * (len(marked) > 1)} {listing(marked)}": bool(marked),
        "the axis is logarithmic": axis.scale == "log",
        "the axis is logarithmic, base 2": axis.scale == "log2",
    }
    note = "; ".join(part for part, applies in parts.items() if applies)
    return f"{note[0].upper()}{note[1:]}." if note else ""


def _course(metric: Metric, facts: Facts) -> str:
    def at(point: Point | None) -> str:
        return f"{metric.show(point.value)} at step {whole(point.step)}" if point else "unknown"

    run, series = facts.run, metric.finite
    first, last = series.point(0), series.point(-1)
    if metric.series is run.learning_rate and facts.schedule and len(series) > 1:
        text = f"Schedule: {schedule_in_words(facts.schedule, facts)}" + (
            f". It ends at {at(last)}" if last.value != first.value else ""
        )
    elif len(series) == 1:
        text = f"{metric.name} has one value: {at(last)}"
    elif not np.ptp(series.values):
        text = f"{metric.name} stays at {metric.show(last.value)}"
    elif metric.series is run.loss_scale:
        drops = f"drops at {at_steps(series.drops().tolist())}" if len(series.drops()) else "no drop"
        text = f"The scale goes from {metric.show(first.value)} to {metric.show(last.value)}, with {drops}"
    elif metric.series.prefix and metric.best == last:
        text = f"{metric.name} goes from {metric.show(first.value)} to its best, {at(last)}"
    elif metric.series.prefix and metric.best:
        text = f"{metric.name} has its best, {at(metric.best)}, and ends at {at(last)}"
    elif run.reward and not metric.series.prefix and len(series) >= 10 and metric.direction:
        start, end, size = end_means(series.values)
        text = f"{metric.name} goes from about {number(start, 3)} to {number(end, 3)} (means of {count(size, 'row')})"
    else:
        text = f"{metric.name} goes from {metric.show(first.value)} to {at(last)}"
        if metric.series is run.grad_norm or (run.reward and len(series) >= 10):
            text += f"; its median is {number(float(np.median(series.values)), 3)} and its highest {at(metric.highest)}"
    if missing := len(metric.series) - len(series):
        text += f" ({count(missing, 'non-finite value')} left out)"
    if run.reward and metric.series is run.loss:
        text += ". In reinforcement learning a zero, negative or rising loss is normal: judge by the reward"
    return f"{text}."
