"""The charts of one run's report."""

import re
from collections.abc import Sequence

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.charts.axes import position_axis, ticks, value_axis, with_room
from reportgen.charts.chart import Axis, Chart, Event
from reportgen.charts.curves import make_curve
from reportgen.charts.families import shared_measure
from reportgen.charts.layout import Panel, lay_out
from reportgen.config.schema import Config
from reportgen.findings.finding import Finding
from reportgen.run import Run

_MOST_EVENTS = 16


def run_charts(facts: Facts, findings: Sequence[Finding], config: Config) -> list[Chart]:
    run = facts.run
    x = position_axis("step", max((int(series.steps[-1]) for series in run.series.values()), default=1), whole=True)
    epoch_ticks = _epoch_ticks(run)
    charts: list[Chart] = []
    for panel in lay_out(facts, config):
        slug = unique_slug(panel.id, [chart.slug for chart in charts])
        charts.append(_chart(slug, panel, facts, findings, x, epoch_ticks))
    return charts


def unique_slug(name: str, taken: Sequence[str]) -> str:
    """Fit for a file name, a URL and an id."""
    stem = "-".join(re.findall(r"[a-z0-9]+", name.lower()))[:50] or "figure"
    if re.fullmatch(r"con|prn|aux|nul|com\d|lpt\d", stem):  # Devices on Windows.
        stem += "-figure"
    slug, number = stem, 1
    while slug in taken:
        number += 1
        slug = f"{stem}-{number}"
    return slug


def _chart(
    slug: str,
    panel: Panel,
    facts: Facts,
    findings: Sequence[Finding],
    x: Axis,
    epoch_ticks: tuple[tuple[float, str], ...],
) -> Chart:
    metrics, figure = panel.metrics, panel.figure
    evaluated = [metric for metric in metrics if metric.eval_set]
    y = value_axis(
        _axis_label(panel),
        [metric.finite.values * metric.factor for metric in metrics],
        figure.scale,
        keep=[point.value * one.factor for one in evaluated for point in (one.best, one.last) if point],
    )
    for metric in evaluated:
        if metric.best:
            y = with_room(y, metric.best.value * metric.factor, below=metric.direction == "min")
    # An evaluation is already a mean over its whole set, so it is smoothed only on request and by itself.
    evals_too = figure.smoothing != "auto" and evaluated == metrics
    # About one bucket for each point of the plot's width; fewer for a family's figure, which keeps the page small.
    buckets = max(100, (350 if figure.series else 200) * 2 // max(len(metrics), 2))
    curves = tuple(
        make_curve(
            metric, figure, y, colour, facts.run.epochs, smooth=evals_too or not metric.eval_set, buckets=buckets
        )
        for metric, colour in zip(metrics, panel.colours, strict=True)
    )
    shown = {metric.name for metric in metrics}
    events = tuple(_event(finding) for finding in findings if _concerned(finding, facts) & shown)
    return Chart(slug, panel.title, x, y, curves, events, epoch_ticks)


def _axis_label(panel: Panel) -> str:
    label = panel.figure.unit or shared_measure(panel.metrics) or "value"
    if panel.metrics[0].unit and "%" not in label:
        return f"{label} (%)"
    return label


def _concerned(finding: Finding, facts: Facts) -> set[str | None]:
    """An error in training, and a finding about the summary or the file, belong with the training loss too."""
    own = facts.metrics.get(finding.series or "")
    about_loss = own is None or (own.eval_set is None and finding.severity == "error")
    if about_loss and facts.metrics.loss:
        return {finding.series, facts.metrics.loss.name}
    return {finding.series}


def _event(finding: Finding) -> Event:
    return Event(finding.id, finding.title, finding.severity, finding.steps[:: 1 + len(finding.steps) // _MOST_EVENTS])


def _epoch_ticks(run: Run) -> tuple[tuple[float, str], ...]:
    if not run.epochs or not 1e-9 < run.epochs.values[-1] < 1e9 or (np.diff(run.epochs.values) < 0).any():
        return ()
    epochs, steps = np.append(0, run.epochs.values), np.append(0, run.epochs.steps)
    end = float(epochs[-1])
    marks = ticks(Axis("epoch", 0, end * 1.002, whole=end >= 2))
    # Before 4.40 epochs are rounded, so where they run evenly the last row places them better than their own rows.
    even = np.abs(epochs - steps * end / max(steps[-1], 1)).max() <= 0.011
    return tuple(
        (epoch / end * steps[-1] if even else float(np.interp(epoch, epochs, steps)), label)
        for epoch, label in marks
        if epoch
    )
