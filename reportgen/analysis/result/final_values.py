"""Collects the values that were recorded after training had ended."""

from collections.abc import Sequence
from typing import NamedTuple

from reportgen.analysis.metrics.describe import describe_final
from reportgen.analysis.metrics.metric import Metric, MetricSet
from reportgen.config.schema import Metrics
from reportgen.run import ALL_RESULTS, Final
from reportgen.sources.assemble.eval_size import Size, size_from

MOST_LISTED = 500

DescribedFinals = list[tuple[Final, list[Metric]]]


class FinalValue(NamedTuple):
    """One value from after training, and the row or file that it is from."""

    metric: Metric
    final: Final

    @property
    def source(self) -> str:
        return self.final.source

    @property
    def size(self) -> Size | None:
        """Return the size of the set, as this evaluation's own speed shows it."""
        prefix, values = self.metric.series.prefix, self.final.values
        return size_from(values.get(f"{prefix}_samples_per_second"), values.get(f"{prefix}_runtime"))

    @property
    def value(self) -> float:
        return float(self.metric.series.values[0])


def describe_finals(finals: Sequence[Final], curves: MetricSet, settings: Metrics) -> DescribedFinals:
    """Return each set of final values together with the meaning of its values."""
    if len(finals) > 2 * MOST_LISTED:  # A log whose rows all lack a step may have a million, which no page could show.
        finals = [*finals[:MOST_LISTED], *finals[-MOST_LISTED:]]
    return [(final, describe_final(final, curves, settings)) for final in finals]


def final_values(finals: DescribedFinals) -> list[FinalValue]:
    """Return the values from after training, with the most trustworthy first."""
    closing = [(final, metrics) for final, metrics in finals if final.source not in ("no-step", "earlier-summary")]
    closing.sort(key=lambda entry: entry[0].source == ALL_RESULTS)
    return [FinalValue(metric, final) for final, metrics in closing for metric in metrics]


def scores_after_training(finals: DescribedFinals) -> list[FinalValue]:
    """Return the scores from after training. They measured the weights that were in memory then.

    A score that only all_results.json has is left out, because it may be from an earlier launch.
    """
    return [closing for closing in final_values(finals) if closing.metric.is_score and closing.source != ALL_RESULTS]
