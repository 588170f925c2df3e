"""Decides which figures of a run are folded away.

Trainers for preference and reinforcement learning log dozens of series. Their reports show the few figures that say
how the training went, and fold the rest. Other reports fold nothing.
"""

from collections.abc import Sequence

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.charts.chart import Chart
from reportgen.charts.layout import configured_metrics, is_reward_function
from reportgen.config.schema import Config
from reportgen.findings.check import Finding

_FEWEST_FOLDED = 2  # Folding a single figure saves too little.
_OPTIMISER_ROLES = ("learning-rate", "gradient-norm", "loss-scale")
_MAIN_TOPICS = ("kl", "completion-length")


def split_off_folded(
    charts: Sequence[Chart], facts: Facts, findings: Sequence[Finding], config: Config
) -> tuple[list[Chart], list[Chart]]:
    """Return the charts that are shown and those that are folded. The first, and any with a finding, are shown."""
    if facts.kind == "supervised":
        return list(charts), []

    main_names = _main_series(facts, config)
    finding_ids = {finding.id for finding in findings}
    shown, folded = [], []
    for chart in charts:
        has_main_series = any(curve.key in main_names for curve in chart.curves)
        has_finding = any(event.id in finding_ids for event in chart.events)
        if chart is charts[0] or has_main_series or has_finding:
            shown.append(chart)
        else:
            folded.append(chart)
    if len(folded) < _FEWEST_FOLDED:
        return list(charts), []
    return shown, folded


def _main_series(facts: Facts, config: Config) -> set[str]:
    """Return the names of the series that say how the training went, and of those that the config asks for."""
    names = {metric.name for metric in facts.main}
    for metric in facts.metrics.values():
        is_task_score = metric.is_score and metric.topic != "token-accuracy"
        if is_task_score or metric.topic in _MAIN_TOPICS or is_reward_function(metric):
            names.add(metric.name)

    for figure_id, figure in config.figures.items():
        for metric in configured_metrics(facts, figure):
            if figure_id in config.figure_order or not _is_about_the_optimiser(metric):
                names.add(metric.name)
    return names


def _is_about_the_optimiser(metric: Metric) -> bool:
    """Return whether a series says nothing about the model's quality. That includes a policy-gradient loss."""
    return metric.role in _OPTIMISER_ROLES or (metric.is_loss and metric.direction is None)
