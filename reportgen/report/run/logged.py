"""Collects every value on a curve exactly as it was logged, for the CSV and the page's script."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.run import Flags, PositionUnit, Series


@dataclass(frozen=True, eq=False)
class LoggedColumn:
    """The values of one logged key, with two flags for each row."""

    series: Series
    hides_nan: Flags
    """The rows whose 0.0 is read as NaN."""
    unused: Flags
    """The rows that are no real measurement, and are not drawn."""

    @property
    def name(self) -> str:
        return self.series.name


@dataclass(frozen=True)
class Logged:
    """All logged values of a run."""

    columns: list[LoggedColumn]
    rulers: Mapping[str, Series]
    """The series that can replace the step on an axis: `epoch` and `tokens`."""
    unit: PositionUnit
    """What the steps of the series count."""


def logged_values(facts: Facts) -> Logged:
    """Return a column for the epoch and for each series."""
    columns = []
    epochs = facts.run.epochs
    if epochs:
        no_rows = np.zeros(len(epochs), dtype=bool)
        columns.append(LoggedColumn(epochs, hides_nan=no_rows, unused=no_rows))
    for metric in facts.metrics.values():
        columns.append(_metric_column(metric, facts))
    return Logged(columns, facts.rulers, facts.run.unit)


def _metric_column(metric: Metric, facts: Facts) -> LoggedColumn:
    series = metric.logged
    no_rows = np.zeros(len(series), dtype=bool)

    unused = no_rows
    if len(metric.series) < len(series):
        unused = ~np.isin(series.steps, metric.series.steps)

    hides_nan = no_rows
    if metric.role == "training-loss" and facts.run.hidden_nan_steps:
        # The analysis has replaced these zeros by NaN. Put back what the log has.
        hides_nan = np.isin(series.steps, facts.run.hidden_nan_steps)
        series = replace(series, values=np.where(hides_nan, 0.0, series.values))
    return LoggedColumn(series, hides_nan, unused)
