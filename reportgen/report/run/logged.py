"""Collects every value on a curve exactly as it was logged, for the CSV and the page's script."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.run import Flags, PositionUnit, Series


@dataclass(frozen=True, eq=False)
class LoggedColumn:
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
    columns: list[LoggedColumn]
    rulers: Mapping[str, Series]
    unit: PositionUnit


def logged_values(facts: Facts) -> Logged:
    """Return a column for the epoch and for each series."""
    columns = [_column(metric, facts) for metric in facts.metrics.values()]
    if epochs := facts.run.epochs:
        nothing = np.zeros(len(epochs), dtype=bool)
        columns.insert(0, LoggedColumn(epochs, nothing, nothing))
    return Logged(columns, facts.rulers, facts.run.unit)


def _column(metric: Metric, facts: Facts) -> LoggedColumn:
    series = metric.logged
    hides_nan = unused = np.zeros(len(series), dtype=bool)
    if len(metric.series) < len(series):
        unused = ~np.isin(series.steps, metric.series.steps)
    if metric.role == "training-loss" and facts.run.hidden_nan_steps:
        hides_nan = np.isin(series.steps, facts.run.hidden_nan_steps)
        series = replace(series, values=np.where(hides_nan, 0.0, series.values))
    return LoggedColumn(series, hides_nan, unused)
