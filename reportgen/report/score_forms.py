"""Writes the scores of saved predictions in the form that the rest of the page gives the logged ones.

Predictions are scored as fractions. If the page shows a logged accuracy as 0.512, theirs is 0.512 too, not 51.20%.
"""

from dataclasses import dataclass

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.predictions.paired import Family
from reportgen.report.table import Cell, value_cells
from reportgen.wording import in_percent


@dataclass(frozen=True)
class ScoreForms:
    """Writes the scores of one run's predictions. A score that was not logged in a known unit is in percent."""

    facts: Facts

    def text(self, family: Family, fraction: float) -> str:
        """Write a score for a sentence."""
        metric = self._logged_metric(family)
        if metric is None:
            return in_percent(100 * fraction)
        return metric.show(fraction * metric.whole)

    def cell(self, family: Family, fraction: float, bar: float = 0) -> Cell:
        """Return a score as a cell of a table."""
        metric = self._logged_metric(family)
        if metric is None or metric.in_percent:
            return Cell(self.text(family, fraction), fraction, bar=bar)
        (cell,) = value_cells(metric, [fraction * metric.whole])
        return Cell(cell.text, fraction, bar=bar)

    def _logged_metric(self, family: Family) -> Metric | None:
        """Return the metric whose form to follow, preferably the one that the predictions reproduce."""
        facts = self.facts
        scores = [facts.match, *facts.result.scores, *facts.support.test]
        metrics = [score.metric for score in scores if score]
        for metric in (*metrics, *facts.metrics.values()):
            if family in (metric.family, metric.measure) and metric.scale and metric.eval_set:
                return metric
        return None
