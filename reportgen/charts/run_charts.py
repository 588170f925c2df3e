"""Makes the charts of one run's report, those of its predictions included, and chooses what is marked on them."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.predictions.groups import ExampleGroup
from reportgen.analysis.predictions.scored import ErrorCause, Transcripts
from reportgen.charts.axes import opened_up, position_axis, ticks, value_axis, with_limits, with_room
from reportgen.charts.chart import Axis, Bar, Chart, Curve, Event, Note, Panel
from reportgen.charts.curves import dash_overlapping, make_curve
from reportgen.charts.event_labels import label_places
from reportgen.charts.layout import Plan, lay_out, shared_measure
from reportgen.config.schema import Config
from reportgen.findings.check import Finding
from reportgen.run import Floats, Run
from reportgen.wording import capitalised, in_percent, whole

_MIN_POINTS_OF_A_STORY = 3
_ROUNDING_OF_AN_EPOCH = 0.011  # Two decimals, in a row and in the last one.
_LEAST_SHARE_OF_THE_HEIGHT = 0.4
_LONGEST_PANEL_LABEL = 18  # Characters that fit beside a stacked panel.
# About one bucket for each point of the plot's width; fewer for a family's figure, which keeps the page small.
_BUCKETS, _BUCKETS_OF_A_FAMILY, _FEWEST_BUCKETS = 350, 200, 100

_MOST_PLACES = 16

PARTS: dict[ErrorCause, str] = {
    "wrong-text": "misheard text",
    "case-and-punctuation": "case and punctuation",
    "spacing": "spacing",
    "loops": "outputs that loop",
    "empty": "empty outputs",
}
MOST_BARS = 12
_ROOM_FOR_THE_TEXT = 1.25


def run_charts(facts: Facts, findings: Sequence[Finding], config: Config) -> list[Chart]:
    """Return the run's charts. The one that explains its outcome comes first, unless the config gives an order."""
    charts: list[Chart] = []
    for plan in lay_out(facts, config):
        charts.append(_chart(unique_slug(plan.id, [chart.slug for chart in charts]), plan, facts, findings))
    if not config.figure_order and (story := _story(charts, facts, findings)):
        charts.sort(key=lambda chart: chart is not story)
    return charts


def unique_slug(name: str, taken: Sequence[str]) -> str:
    """Return a form of the name that is not yet taken and can serve as a file name, a URL and an id."""
    stem = "-".join(re.findall(r"[a-z0-9]+", name.lower()))[:50] or "figure"
    if re.fullmatch(r"con|prn|aux|nul|com\d|lpt\d", stem):  # Devices on Windows.
        stem += "-figure"
    slug, number = stem, 1
    while slug in taken:
        number += 1
        slug = f"{stem}-{number}"
    return slug


def _story(charts: Sequence[Chart], facts: Facts, findings: Sequence[Finding]) -> Chart | None:
    """Return the chart of the gravest fault, or else that of the headline metric if it is a curve."""
    faults = [finding for finding in findings if finding.is_fault and finding.series in facts.metrics]
    subjects = [concerned_series(finding, facts) for finding in faults]
    subjects += [{metric.name} for metric in facts.main if len(metric.finite) > 1]
    showing = (chart for names in subjects for chart in charts if any(curve.key in names for curve in chart.curves))
    return next(showing, None)


def _chart(slug: str, plan: Plan, facts: Facts, findings: Sequence[Finding]) -> Chart:
    frame = _frame(slug, plan, facts)
    marked = [finding_events(findings, metrics, facts) for metrics in plan.panels]
    marked[0] += run_events(plan.metrics, facts, [event for events in marked for event in events])
    panels, labelled = [], set()
    for metrics, events in zip(plan.panels, marked, strict=True):
        # A finding that concerns two panels is labelled in the first.
        own = [replace(event, label="") if event.id in labelled else event for event in events]
        labelled |= {event.id for event in events}
        panels.append(_panel(metrics, own, plan, frame))
    return replace(frame, panels=tuple(panels))


def _frame(slug: str, plan: Plan, facts: Facts) -> Chart:
    """Return a chart that has its horizontal axis but no panels yet."""
    figure, run = plan.figure, facts.run
    unit = figure.x if figure.x in facts.rulers else run.unit
    frame = Chart(slug, plan.title, Axis(unit, 0, 1), (), facts.rulers.get(unit))
    last_step = max(int(series.steps[-1]) for series in run.series.values())
    if run.crash and run.crash.step:
        last_step = max(last_step, run.crash.step)
    first_step = max(min(int(one.series.steps[0]) for one in plan.metrics), 1)
    first, last = frame.place([first_step, last_step]).tolist()
    x = position_axis(
        unit, last, whole=unit in (run.unit, "tokens"), log_from=first if figure.x_scale == "log" else None
    )
    x = with_limits(x, figure.x_limits)
    has_epoch_ticks = unit == run.unit and x.scale == "linear"
    epoch_ticks = tuple(tick for tick in _epoch_ticks(run) if has_epoch_ticks and x.low <= tick[0] <= x.high)
    return replace(frame, x=x, epoch_ticks=epoch_ticks)


def _panel(metrics: list[Metric], events: list[Event], plan: Plan, frame: Chart) -> Panel:
    figure = plan.figure
    y = _value_axis(metrics, plan)
    warned_at = [event.steps[0] for event in events if event.tone == "warning" and event.steps]
    if figure.scale == "auto" and warned_at:
        drawn = [metric.finite.values * metric.factor for metric in metrics]
        y = opened_up(y, drawn, _values_since(min(warned_at), metrics))
    if lines := 1 + max((line for _, line, _ in label_places(events, frame)), default=-1):
        highest = max(float(metric.finite.values.max()) * metric.factor for metric in metrics)
        labels = lines + any(metric.eval_set and metric.direction == "max" for metric in metrics)
        y = with_room(y, min(max(highest, y.low), y.high), below=False, labels=labels * _crowding(plan))
    y = with_limits(y, figure.y_limits)
    # An evaluation is already a mean over its whole set, so it is smoothed only on request and by itself.
    evals_too = figure.smoothing != "auto" and all(metric.eval_set for metric in plan.metrics)
    budget = _BUCKETS if figure.series else _BUCKETS_OF_A_FAMILY
    buckets = max(_FEWEST_BUCKETS, 2 * budget // max(len(plan.metrics), 2))
    curves = []
    for metric in metrics:
        index = plan.metrics.index(metric)
        colour = figure.colours[index] if index < len(figure.colours) else index
        curve = make_curve(metric, figure, y, colour, smooth=evals_too or not metric.eval_set, buckets=buckets)
        curves.append(_with_peaks(curve, metric, events, y))
    return Panel(y, dash_overlapping(curves, y), tuple(events))


def _value_axis(metrics: list[Metric], plan: Plan) -> Axis:
    evaluated = [metric for metric in metrics if metric.eval_set]
    y = value_axis(
        _axis_label(metrics, plan),
        [_values_to_fit(metric, metrics) for metric in metrics],
        plan.figure.scale,
        keep=[point.value * one.factor for one in evaluated for point in (one.best, one.last) if point],
    )
    for metric in evaluated:
        if metric.best:
            y = with_room(y, metric.best.value * metric.factor, below=metric.direction == "min", labels=_crowding(plan))
    return y


def _values_since(onset: float, metrics: list[Metric]) -> Floats:
    """Return the values from a warning's step on, which the reader has to be able to tell apart."""
    return np.concatenate([one.finite.values[one.finite.steps >= onset] * one.factor for one in metrics])


def _values_to_fit(metric: Metric, neighbours: list[Metric]) -> Floats:
    """Leave out the score of an untrained model if it would flatten the rest. An arrowhead then gives its value."""
    values = metric.finite.values * metric.factor
    if not metric.eval_set or metric.finite.at(0) is None or len(values) < _MIN_POINTS_OF_A_STORY:
        return values
    trained = np.concatenate([one.finite.values[one.finite.steps > 0] * one.factor for one in neighbours])
    is_flattened = 0 < np.ptp(trained) < _LEAST_SHARE_OF_THE_HEIGHT * np.ptp(np.append(trained, values[0]))
    return values[1:] if is_flattened else values


def _crowding(plan: Plan) -> float:
    """Return how many times more of a panel's height a label takes when panels are stacked."""
    return (1 + len(plan.panels)) / 2


def _axis_label(metrics: list[Metric], plan: Plan) -> str:
    label = plan.figure.unit or shared_measure(metrics) or "value"
    if len(plan.panels) > 1 and len(metrics) == 1 and len(metrics[0].phrase) <= _LONGEST_PANEL_LABEL:
        label = metrics[0].phrase
    if metrics[0].in_percent and "%" not in label:
        return f"{label} (%)"
    return label


def _with_peaks(curve: Curve, metric: Metric, events: list[Event], axis: Axis) -> Curve:
    """Put a dot on each spike, which in a long log is only a thin line."""
    if metric.eval_set or curve.style == "steps":
        return curve
    steps = [step for event in events if event.is_peak for step in event.steps]
    values = [(step, value * metric.factor) for step in steps if (value := metric.series.at(step)) is not None]
    peaks = [Note(step, value, "finding") for step, value in values if axis.low <= value <= axis.high]
    return replace(curve, notes=(*curve.notes, *peaks))


def _epoch_ticks(run: Run) -> tuple[tuple[float, str], ...]:
    if not run.epochs or not 1e-9 < run.epochs.values[-1] < 1e9 or (np.diff(run.epochs.values) < 0).any():
        return ()
    epochs, steps = np.append(0, run.epochs.values), np.append(0, run.epochs.steps)
    end = float(epochs[-1])
    marks = ticks(Axis("epoch", 0, end * 1.002, whole=end >= 2))
    # Before 4.40 epochs are rounded, so where they run evenly the last row places them better than their own rows.
    if np.abs(epochs - steps * end / max(steps[-1], 1)).max() <= _ROUNDING_OF_AN_EPOCH:
        return tuple((epoch / end * steps[-1], label) for epoch, label in marks if epoch)
    return tuple((float(np.interp(epoch, epochs, steps)), label) for epoch, label in marks if epoch)


def finding_events(findings: Sequence[Finding], metrics: Sequence[Metric], facts: Facts) -> list[Event]:
    """Return a mark for each finding that concerns one of these metrics."""
    shown = {metric.name for metric in metrics}
    return [_event(finding) for finding in findings if concerned_series(finding, facts) & shown]


def run_events(metrics: Sequence[Metric], facts: Facts, marked: Sequence[Event]) -> list[Event]:
    """Return marks for the kept checkpoint and the resumes, if they matter here and are not marked yet."""
    if not any(metric.direction or metric.is_loss for metric in metrics):
        return []
    events, weights = [], facts.result.weights
    if weights.step is not None and weights.is_best:
        events.append(Event("kept", "kept", "muted", (weights.step,)))
    elif weights.step is not None and weights.kind in ("checkpoint", "earlier"):
        events.append(Event("kept", "last checkpoint", "muted", (weights.step,)))
    taken = {step for event in marked for step in event.steps}
    if resumes := tuple(step for step in facts.run.resumes if step not in taken):
        events.append(Event("resumed", "resumed", "muted", resumes[:_MOST_PLACES]))
    return events


def concerned_series(finding: Finding, facts: Facts) -> set[str | None]:
    """Return the series on which a finding is marked.

    Errors in training, and findings about the log itself, are also marked on the training loss.
    """
    own = facts.metrics.get(finding.series or "")
    progress = facts.metrics.reward if own is None and facts.kind == "reinforcement" else facts.metrics.loss
    if progress and (own is None or (own.eval_set is None and finding.severity == "error")):
        return {finding.series, progress.name}
    return {finding.series}


def _event(finding: Finding) -> Event:
    places = finding.steps[:: 1 + len(finding.steps) // _MOST_PLACES]
    focus = () if finding.focus_step is None else (finding.focus_step,)
    return Event(finding.id, finding.mark, finding.severity, tuple(dict.fromkeys((*focus, *places))), finding.is_peak)


def parts_chart(transcripts: Transcripts, score: str) -> Chart:
    """Return a bar for each cause, with the largest first. They add up to the error rate."""
    parts = sorted(transcripts.parts.items(), key=lambda part: -part[1])
    bars = [Bar(capitalised(PARTS[part]), 100 * rate, in_percent(100 * rate)) for part, rate in parts]
    return _bar_chart("causes-of-errors", f"What the {score} is made of", f"{score} (%)", bars)


def groups_chart(slug: str, groups: Sequence[ExampleGroup], rate: str) -> Chart:
    """Return a bar for each of the worst groups, with its interval."""
    bars = [
        Bar(
            f"{group.name} ({whole(group.examples)})",
            100 * group.error_rate,
            in_percent(100 * group.error_rate),
            (100 * group.interval[0], 100 * group.interval[1]),
        )
        for group in groups[:MOST_BARS]
    ]
    return _bar_chart(slug, capitalised(f"{rate} by {groups[0].by}"), f"{rate} (%)", bars)


def _bar_chart(slug: str, title: str, label: str, bars: list[Bar]) -> Chart:
    longest = max(max(bar.interval or [bar.value]) for bar in bars)
    return Chart(slug, title, Axis(label, 0, _ROOM_FOR_THE_TEXT * longest or 1), (), bars=tuple(bars))
