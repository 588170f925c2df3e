"""Makes the charts of one run's report, those of its predictions included, and chooses what is marked on them.

`layout` has decided which series go into which panel. This module gives each figure its axes, its curves and its
events, which mark the findings, the kept checkpoint and the resumes.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.labels import Label, in_words, reward_function_in_words, set_suffix
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.predictions.groups import ExampleGroup
from reportgen.analysis.predictions.scored import ErrorCause, Transcripts
from reportgen.charts.axes import (
    apply_limits,
    log_axis_if_falling,
    make_room_for_labels,
    position_axis,
    switch_to_log_if_flat,
    ticks,
    value_axis,
)
from reportgen.charts.chart import Axis, Bar, Chart, Curve, Event, Note, Panel
from reportgen.charts.curves import dash_overlapping, make_curve
from reportgen.charts.event_labels import place_event_labels
from reportgen.charts.layout import Plan, lay_out, shared_measure
from reportgen.config.schema import Config
from reportgen.findings.check import Finding
from reportgen.run import Floats, Run
from reportgen.wording import capitalised, in_percent, whole

_LONGEST_SLUG = 50
_LONGEST_PANEL_LABEL = 18  # Characters that fit beside a stacked panel.
_MOST_LINES_PER_EVENT = 16
_EPOCH_ROUNDING = 0.011  # The error from two decimals, in a row and in the last one.

# These checks judge the run as a whole. A vertical line would say that something happened at its step.
_CHECKS_OF_THE_WHOLE_RUN = ("no-progress", "at-chance", "huge-gradients", "expectation")

# The score at step 0 is left off the axis if it would leave the later values less than this share of the height.
_MIN_SHARE_OF_TRAINED_VALUES = 0.4
_MIN_POINTS_TO_SKIP_STEP_0 = 3  # At least two points remain.

# A long curve is thinned to this many buckets, which is about one for each point of the plot's width.
_BUCKETS = 350
_BUCKETS_OF_A_FAMILY = 200  # Fewer for the figures that the config does not name, which keeps the page small.
_FEWEST_BUCKETS = 100

CAUSES_IN_WORDS: dict[ErrorCause, str] = {
    "wrong-text": "other errors",
    "case-and-punctuation": "case and punctuation",
    "spacing": "spacing",
    "loops": "repetition loops",
    "empty": "empty outputs",
}
MOST_BARS = 12
_BAR_AXIS_FACTOR = 1.25  # The axis is longer than the longest bar, to leave room for the bar's text.


def run_charts(
    facts: Facts, findings: Sequence[Finding], config: Config, named_faults: Sequence[Finding] = ()
) -> list[Chart]:
    """Return the run's charts. The one that explains its outcome comes first, unless the config gives an order.

    `named_faults` are the findings that the verdict names.
    """
    charts: list[Chart] = []
    for plan in lay_out(facts, config):
        slug = unique_slug(plan.id, [chart.slug for chart in charts])
        charts.append(_make_chart(slug, plan, facts, findings, config))

    if not config.figure_order:
        lead = _lead_chart(charts, facts, [*named_faults, *findings])
        if lead is not None:
            charts.remove(lead)
            charts.insert(0, lead)
    return charts


def unique_slug(name: str, taken: Sequence[str]) -> str:
    """Return a form of the name that is not yet taken and can serve as a file name, a URL and an id.

    For example, `Gradient norm` gives `gradient-norm`, or `gradient-norm-2` if that is taken.
    """
    words = re.findall(r"[a-z0-9]+", name.lower())
    stem = "-".join(words)[:_LONGEST_SLUG] or "figure"
    if re.fullmatch(r"con|prn|aux|nul|com\d|lpt\d", stem):  # Devices on Windows.
        stem += "-figure"

    slug = stem
    number = 1
    while slug in taken:
        number += 1
        slug = f"{stem}-{number}"
    return slug


def _lead_chart(charts: Sequence[Chart], facts: Facts, findings: Sequence[Finding]) -> Chart | None:
    """Return the chart of the first fault, or else that of the headline metric if it is a curve."""
    # Each entry has the names of some series. The most important entry comes first.
    candidates: list[set[str | None]] = []
    for finding in findings:
        if finding.is_fault and finding.series in facts.metrics:
            # NaN breaks every series, and the loss tells more than the one that happened to show it first.
            if finding.id != "non-finite":
                candidates.append({finding.series})
            candidates.append(_series_to_mark(finding, facts))
    for metric in facts.main:
        if len(metric.finite) > 1:
            candidates.append({metric.name})

    for names in candidates:
        for chart in charts:
            if any(curve.key in names for curve in chart.curves):
                return chart
    return None


def _make_chart(slug: str, plan: Plan, facts: Facts, findings: Sequence[Finding], config: Config) -> Chart:
    frame = _make_frame(slug, plan, facts)
    panels = []
    for metrics, events in zip(plan.panels, _events_by_panel(plan, facts, findings), strict=True):
        y = _fit_y_axis(metrics, events, plan, frame, facts.main)
        curves = []
        for metric, curve in zip(metrics, _make_curves(metrics, events, plan, y), strict=True):
            label = _curve_label(metric, facts, config)
            curves.append(replace(curve, label=label, is_headline=metric in facts.main[:1]))
        panels.append(Panel(y, dash_overlapping(curves, y), tuple(events)))
    return replace(frame, panels=tuple(panels))


# The horizontal axis


def _make_frame(slug: str, plan: Plan, facts: Facts) -> Chart:
    """Return a chart that has its horizontal axis but no panels yet."""
    figure = plan.figure
    run = facts.run
    unit = figure.x if figure.x in facts.rulers else run.unit
    # The axis is a stand-in until the chart has converted the first and the last step into this unit.
    frame = Chart(slug, plan.title, Axis(unit, 0, 1), panels=(), ruler=facts.rulers.get(unit))

    first_step = min(int(metric.series.steps[0]) for metric in plan.metrics)
    first_step = max(first_step, 1)  # Only a log axis starts there, and it cannot show step 0.
    last_step = max(int(series.steps[-1]) for series in run.series.values())
    if run.crash and run.crash.step:
        last_step = max(last_step, run.crash.step)
    start, end = frame.place([first_step, last_step]).tolist()

    log_from = start if figure.x_scale == "log" else None
    x = position_axis(unit, end, whole=unit in (run.unit, "tokens"), log_from=log_from)
    x = apply_limits(x, figure.x_limits)

    epoch_ticks = []
    if unit == run.unit and x.scale == "linear":
        for step, label in _epoch_ticks(run):
            if x.low <= step <= x.high:
                epoch_ticks.append((step, label))
    return replace(frame, x=x, epoch_ticks=tuple(epoch_ticks))


def _epoch_ticks(run: Run) -> list[tuple[float, str]]:
    """Return the step and the label of some round epochs, or nothing if the logged epochs are unusable."""
    if not run.epochs or not 1e-9 < run.epochs.values[-1] < 1e9:
        return []
    ever_falls = (np.diff(run.epochs.values) < 0).any()
    if ever_falls:
        return []

    epochs = np.append(0, run.epochs.values)
    steps = np.append(0, run.epochs.steps)
    last_epoch = float(epochs[-1])
    last_step = steps[-1]
    # Before transformers 4.40, epochs are rounded. If they rise evenly, the last row places a tick more exactly than
    # the rows around that tick do.
    even_epochs = steps * last_epoch / max(last_step, 1)
    rises_evenly = np.abs(epochs - even_epochs).max() <= _EPOCH_ROUNDING

    epoch_ticks = []
    for epoch, label in ticks(Axis("epoch", 0, last_epoch * 1.002, whole=last_epoch >= 2)):
        if epoch == 0:
            continue
        if rises_evenly:
            step = epoch / last_epoch * last_step
        else:
            step = float(np.interp(epoch, epochs, steps))
        epoch_ticks.append((step, label))
    return epoch_ticks


# Events


def _events_by_panel(plan: Plan, facts: Facts, findings: Sequence[Finding]) -> list[list[Event]]:
    """Return the events of each panel. The kept checkpoint and the resumes are marked only in the top panel."""
    by_panel = []
    marked_steps: set[int] = set()
    for metrics in plan.panels:
        events = _finding_events(findings, metrics, facts)
        by_panel.append(events)
        for event in events:
            marked_steps.update(event.steps)
    by_panel[0] += _checkpoint_events(plan.metrics, facts, marked_steps)

    # A finding that concerns two panels is labelled in the first.
    labelled_ids: set[str] = set()
    for events in by_panel:
        for index, event in enumerate(events):
            if event.id in labelled_ids:
                events[index] = replace(event, label="")
        labelled_ids.update(event.id for event in events)
    return by_panel


def _finding_events(findings: Sequence[Finding], metrics: Sequence[Metric], facts: Facts) -> list[Event]:
    """Return an event for each finding that concerns one of these metrics."""
    shown = {metric.name for metric in metrics}
    events = []
    for finding in findings:
        if _series_to_mark(finding, facts) & shown:
            steps = _steps_to_mark(finding)
            events.append(Event(finding.id, finding.mark, finding.severity, steps, finding.is_peak))
    return events


def _series_to_mark(finding: Finding, facts: Facts) -> set[str | None]:
    """Return the names of the series on which a finding is marked.

    Errors in training, and findings about the log itself, are also marked on the training loss. In reinforcement
    learning, findings about the log are marked on the reward instead.
    """
    subject = facts.metrics.get(finding.series or "")
    if subject is None and facts.kind == "reinforcement":
        also_marked = facts.metrics.reward
    elif subject is None or (subject.eval_set is None and finding.severity == "error"):
        also_marked = facts.metrics.loss
    else:
        also_marked = None

    names = {finding.series}
    if also_marked:
        names.add(also_marked.name)
    return names


def _steps_to_mark(finding: Finding) -> tuple[int, ...]:
    """Return the step that gets the label, and then an evenly spaced choice of the finding's other steps."""
    focus = finding.focus_step
    if focus is None or finding.id in _CHECKS_OF_THE_WHOLE_RUN:
        return ()
    steps = list(finding.steps)
    steps_up_to_focus = [step for step in steps if step <= focus]
    if finding.is_peak and steps_up_to_focus:
        steps.remove(max(steps_up_to_focus))  # The labelled spike is marked at its peak, and not also at its start.
    stride = 1 + len(steps) // _MOST_LINES_PER_EVENT
    steps = [focus, *steps[::stride]]
    return tuple(dict.fromkeys(steps))


def _checkpoint_events(metrics: Sequence[Metric], facts: Facts, marked_steps: set[int]) -> list[Event]:
    """Return events for the kept checkpoint and the resumes, if the figure shows a loss or a score.

    A resume at a step that a finding has already marked is left out.
    """
    if not any(metric.direction or metric.is_loss for metric in metrics):
        return []

    events = []
    weights = facts.result.weights
    if weights.step is not None:
        if weights.is_best:
            events.append(Event("kept", "selected", "muted", (weights.step,)))
        elif weights.kind == "checkpoint":
            events.append(Event("kept", "last checkpoint", "muted", (weights.step,)))
        elif weights.kind == "earlier":
            events.append(Event("kept", "saved model", "muted", (weights.step,)))
        elif weights.kind == "final" and _has_best_at_another_step(metrics, weights.step):
            # Otherwise the ring at the best value would be taken for the saved model.
            events.append(Event("kept", "final model", "muted", (weights.step,)))

    resumes = tuple(step for step in facts.run.resumes if step not in marked_steps)
    if resumes:
        events.append(Event("resumed", "resumed", "muted", resumes[:_MOST_LINES_PER_EVENT]))
    return events


def _has_best_at_another_step(metrics: Sequence[Metric], step: int) -> bool:
    return any(metric.eval_set and metric.best and metric.best.step != step for metric in metrics)


# The vertical axis


def _fit_y_axis(metrics: list[Metric], events: list[Event], plan: Plan, frame: Chart, headline: list[Metric]) -> Axis:
    """Return a panel's vertical axis, which shows its curves and has room for all labels."""
    y = _axis_for_values(metrics, plan)

    warning_steps = []
    for event in events:
        if event.tone == "warning" and event.steps:
            warning_steps.append(event.steps[0])
    if plan.figure.scale == "auto":
        curves = [metric.finite.values * metric.factor for metric in metrics]
        if warning_steps:  # The reader has to be able to tell apart the values from the first warning on.
            y = switch_to_log_if_flat(y, curves, _values_from_step(min(warning_steps), metrics))
        if headline and headline[0] in metrics:
            y = switch_to_log_if_flat(y, curves, _values_from_step(1, headline[:1]))

    y = _make_room_for_events(y, metrics, events, plan, frame)
    return apply_limits(y, plan.figure.y_limits)


def _axis_for_values(metrics: list[Metric], plan: Plan) -> Axis:
    """Return an axis that always covers the best and the last evaluation, with room for the best value's label."""
    evaluations = [metric for metric in metrics if metric.eval_set]
    keep = []
    for metric in evaluations:
        for point in (metric.best, metric.last):
            if point:
                keep.append(point.value * metric.factor)
    label = _y_label(metrics, plan)

    y = None
    # Where higher is better, a fall is a collapse, and the low values that a log axis spreads out do not matter.
    if plan.figure.scale == "auto" and not any(metric.direction == "max" for metric in metrics):
        y = log_axis_if_falling(label, [metric.finite.values * metric.factor for metric in metrics], keep)
    if y is None:
        y = value_axis(label, [_values_to_fit(metric, metrics) for metric in metrics], plan.figure.scale, keep)

    for metric in evaluations:
        if metric.best:
            best = metric.best.value * metric.factor
            y = make_room_for_labels(y, best, below=metric.direction == "min", labels=_label_scale(plan))
    return y


def _y_label(metrics: list[Metric], plan: Plan) -> str:
    """Return the title of a vertical axis. A stacked panel with a single curve is named for that curve if it fits."""
    first = metrics[0]
    is_alone_in_a_stack = len(plan.panels) > 1 and len(metrics) == 1
    if is_alone_in_a_stack and len(first.phrase) <= _LONGEST_PANEL_LABEL:
        label = first.phrase
    else:
        label = plan.figure.unit or shared_measure(metrics) or "value"
    if first.in_percent and "%" not in label:
        return f"{label} (%)"
    return label


def _values_to_fit(metric: Metric, panel_metrics: list[Metric]) -> Floats:
    """Leave out the score of an untrained model if it would flatten the rest. An arrowhead then gives its value."""
    values = metric.finite.values * metric.factor
    if not metric.eval_set or metric.finite.at(0) is None or len(values) < _MIN_POINTS_TO_SKIP_STEP_0:
        return values

    trained = _values_from_step(1, panel_metrics)
    range_with_untrained = np.ptp(np.append(trained, values[0]))
    if 0 < np.ptp(trained) < _MIN_SHARE_OF_TRAINED_VALUES * range_with_untrained:
        return values[1:]
    return values


def _values_from_step(first_step: int, metrics: list[Metric]) -> Floats:
    """Return the finite values of all these metrics from a step on, in the unit shown."""
    parts = []
    for metric in metrics:
        series = metric.finite
        parts.append(series.values[series.steps >= first_step] * metric.factor)
    return np.concatenate(parts)


def _make_room_for_events(y: Axis, metrics: list[Metric], events: list[Event], plan: Plan, frame: Chart) -> Axis:
    """Raise the top of an axis, so that the events' labels stand above the curves."""
    labels = place_event_labels(events, frame)
    if not labels:
        return y
    lines = 1 + max(label.line for label in labels)
    if any(metric.eval_set and metric.direction == "max" for metric in metrics):
        lines += 1  # The label of the best value also stands above the curve.

    highest = max(float(metric.finite.values.max()) * metric.factor for metric in metrics)
    highest_shown = min(max(highest, y.low), y.high)
    return make_room_for_labels(y, highest_shown, below=False, labels=lines * _label_scale(plan))


def _label_scale(plan: Plan) -> float:
    """Return how many times more of a panel's height a label takes when panels are stacked."""
    return (1 + len(plan.panels)) / 2


# Curves


def _curve_label(metric: Metric, facts: Facts, config: Config) -> str:
    """Return a curve's name for the legend and the caption. It says whether a score is of training or validation."""
    is_users_label = metric.name in config.metrics.labels or metric.bare_name in config.metrics.labels
    if is_users_label or metric.role in ("training-loss", "eval-loss"):
        return metric.label

    phrase = in_words(metric.bare_name)
    if phrase and metric.label == metric.name != phrase:  # Two series would have the same label.
        return metric.label
    if phrase is None and facts.kind == "reinforcement":
        phrase = reward_function_in_words(metric.bare_name)
    if not phrase:
        return metric.label

    eval_set = metric.eval_set
    if eval_set is None:
        # Only the Trainer's own names prove that a score without a prefix is of training.
        is_training_score = facts.run.is_trainer_log and (metric.measure or metric.is_loss)
        is_also_evaluated = any(other.bare_name == metric.bare_name for other in facts.evaluations)
        if is_training_score or is_also_evaluated:
            phrase = f"training {phrase}"
        elif metric.label != metric.name:
            return metric.label
    elif eval_set.split == "held-out" and eval_set.qualifier == eval_set.name:
        phrase = f"validation {phrase}"
    return Label.of_words(phrase + set_suffix(eval_set)).title


def _make_curves(metrics: list[Metric], events: list[Event], plan: Plan, y: Axis) -> list[Curve]:
    """Return the curves of one panel."""
    figure = plan.figure
    figure_metrics = plan.metrics
    # An evaluation is already a mean over its whole set. It is smoothed only if the user has set a weight, and the
    # figure has no series of training.
    has_only_evaluations = all(metric.eval_set for metric in figure_metrics)
    smooths_evaluations = figure.smoothing != "auto" and has_only_evaluations

    # One or two curves get the full number of buckets each. More curves share as many buckets as two would get.
    full_buckets = _BUCKETS if figure.series else _BUCKETS_OF_A_FAMILY
    buckets = max(_FEWEST_BUCKETS, 2 * full_buckets // max(len(figure_metrics), 2))

    curves = []
    for metric in metrics:
        index = figure_metrics.index(metric)
        colour = figure.colours[index] if index < len(figure.colours) else index
        smooth = smooths_evaluations or not metric.eval_set
        curve = make_curve(metric, figure, y, colour, smooth=smooth, buckets=buckets)
        curves.append(_mark_spikes(curve, metric, events, y))
    return curves


def _mark_spikes(curve: Curve, metric: Metric, events: list[Event], axis: Axis) -> Curve:
    """Put a dot on each spike, which in a long log is only a thin line."""
    if metric.eval_set or curve.style == "steps":
        return curve

    notes = list(curve.notes)
    for event in events:
        if not event.is_peak:
            continue
        for step in event.steps:
            logged = metric.series.at(step)
            if logged is None:
                continue
            value = logged * metric.factor
            if axis.low <= value <= axis.high:
                notes.append(Note(step, value, "finding"))
    return replace(curve, notes=tuple(notes))


# The bar charts of the predictions


def causes_chart(transcripts: Transcripts, score_name: str) -> Chart:
    """Return a bar for each cause of errors, largest first and the other errors last. They add up to the rate."""
    rates = transcripts.parts
    bars = []
    for cause in sorted(rates, key=lambda cause: (cause == "wrong-text", -rates[cause])):
        percentage = 100 * rates[cause]
        bars.append(Bar(capitalised(CAUSES_IN_WORDS[cause]), percentage, in_percent(percentage)))
    title = f"{score_name} by type of error"
    return _bar_chart("causes-of-errors", title, f"{score_name} (%)", bars)


def groups_chart(slug: str, groups: Sequence[ExampleGroup], rate_name: str) -> Chart:
    """Return a bar for each of the worst groups, with its interval."""
    bars = []
    for group in groups[:MOST_BARS]:
        label = f"{group.name} ({whole(group.examples)})"
        percentage = 100 * group.error_rate
        low, high = group.interval
        bars.append(Bar(label, percentage, in_percent(percentage), (100 * low, 100 * high)))
    title = capitalised(f"{rate_name} by {groups[0].by}")
    return _bar_chart(slug, title, f"{rate_name} (%)", bars)


def _bar_chart(slug: str, title: str, x_label: str, bars: list[Bar]) -> Chart:
    ends = []
    for bar in bars:
        ends.append(max(bar.interval) if bar.interval else bar.value)
    axis_end = _BAR_AXIS_FACTOR * max(ends)
    if axis_end == 0:
        axis_end = 1
    return Chart(slug, title, Axis(x_label, 0, axis_end), panels=(), bars=tuple(bars))
