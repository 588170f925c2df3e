"""Defines Figure, which is a chart with its number and caption, and writes those captions.

A caption gives logged values with their steps, and names no trend and no cause:

    Validation loss: first 0.91 (step 100), best 0.42 (step 700), last 0.47 (step 1,000).

It then explains the marks that no earlier caption has explained.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.labels import in_words
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.metrics.names import words
from reportgen.charts.chart import Chart
from reportgen.run import Point, Run
from reportgen.wording import capitalised, listing, sentences, whole

# The values of more curves would take more room than the figure.
_MOST_DESCRIBED_CURVES = 3


@dataclass(frozen=True, eq=False)
class Figure:
    """A chart as a report shows it."""

    number: int
    chart: Chart
    caption: str
    alt: str
    """The text for a reader who cannot see the image."""
    folded: bool = False
    """Whether the page folds it away. Such figures come after the run's other curves."""

    @property
    def slug(self) -> str:
        return self.chart.slug

    @property
    def title(self) -> str:
        return self.chart.title


def add_captions(shown: Sequence[Chart], folded: Sequence[Chart], facts: Facts) -> list[Figure]:
    """Return the charts as numbered figures with their captions."""
    charts = [*shown, *folded]
    figures = []
    for index, chart in enumerate(charts):
        caption = sentences(_describe_curves(chart, facts), legend_note(chart, earlier=charts[:index]))
        alt = f"{chart.title}, by {chart.x.label}."
        figures.append(Figure(index + 1, chart, caption, alt, folded=chart in folded))
    return figures


def number_in_page_order(
    curves: list[Figure], bars: list[Figure], sections: Sequence[str]
) -> tuple[list[Figure], list[Figure]]:
    """Number the figures of the curves and of the predictions in the order in which the page shows them.

    The first curve is at the top of the page. The others follow the order of the sections.
    """
    if "figures" not in sections:
        page_order = [*bars, *curves]
    elif "predictions" in sections and sections.index("predictions") < sections.index("figures"):
        page_order = [*curves[:1], *bars, *curves[1:]]
    else:
        page_order = [*curves, *bars]
    numbered = {figure: replace(figure, number=number) for number, figure in enumerate(page_order, start=1)}
    return [numbered[figure] for figure in curves], [numbered[figure] for figure in bars]


def legend_note(chart: Chart, earlier: Sequence[Chart] = ()) -> str:
    """Explain the marks that neither the axes, the labels nor an earlier caption explain."""
    explained = set()
    for earlier_chart in earlier:
        explained.update(_explain_marks(earlier_chart))
    return " ".join(sentence for sentence in _explain_marks(chart) if sentence not in explained)


def unit_note(metrics: Sequence[Metric]) -> str:
    """Return a sentence that names the metrics whose logged values were converted to percent."""
    names = []
    for metric in metrics:
        if metric.factor != 1:
            names.append(in_words(metric.bare_name) or metric.bare_name)
    if not names:
        return ""
    return f"Converted from fractions to percent: {listing(list(dict.fromkeys(names)))}."


def _explain_marks(chart: Chart) -> list[str]:
    """Return a sentence for each kind of mark that a chart has."""
    note_kinds: set[str] = set()
    for curve in chart.curves:
        for note in curve.notes:
            note_kinds.add(note.kind)

    explanations = []
    if any(curve.trend for curve in chart.curves):
        explanations.append("A bold line over a faint one is a moving average.")
    if "best" in note_kinds:
        explanations.append("A ring marks the best value.")
    if any(curve.dashed for curve in chart.curves):
        explanations.append("A curve is dashed if it would hide another.")
    if "nan" in note_kinds:
        explanations.append("Crosses mark NaN or infinite values.")
    if "above" in note_kinds or "below" in note_kinds:
        explanations.append("Arrowheads mark values outside the axis range.")
    return explanations


def _describe_curves(chart: Chart, facts: Facts) -> str:
    """Give the values of each curve. Of many curves, only the most important are described."""
    labels = {facts.metrics[curve.key]: curve.label for curve in chart.curves}
    metrics = list(labels)
    if len(metrics) == 1 and labels[metrics[0]] == chart.title:
        return f"{capitalised(_logged_values(metrics[0], facts.run))}."

    if len(metrics) > _MOST_DESCRIBED_CURVES:
        metrics = _most_important(metrics, chart, facts)
    return " ".join(f"{labels[metric]}: {_logged_values(metric, facts.run)}." for metric in metrics)


def _most_important(metrics: list[Metric], chart: Chart, facts: Facts) -> list[Metric]:
    """Choose which of many curves to describe: the headline, or else those that the figure's title names."""
    named = [metric for metric in metrics if (in_words(metric.bare_name) or "").lower() == chart.title.lower()]
    for metric in facts.main:
        if metric in (named or metrics):
            return [metric]
    if named:
        return named[:_MOST_DESCRIBED_CURVES]

    # A title such as "Reward of chosen and rejected responses" names a few series, each logged for several sets.
    by_name: dict[str, Metric] = {}
    for metric in sorted(metrics, key=lambda metric: metric.eval_set is None):
        by_name.setdefault(metric.bare_name, metric)
    if len(by_name) <= _MOST_DESCRIBED_CURVES:
        return list(by_name.values())
    means = [metric for metric in metrics if "mean" in words(metric.bare_name).split("_")]
    return (means or metrics)[:1]


def _logged_values(metric: Metric, run: Run) -> str:
    """Write the notable values of a curve, in the order of their steps and without a full stop."""
    series = metric.finite
    first = series.point(0)
    if len(metric.logged) == 1:
        return f"{metric.show(first.value)} ({run.at(first.step)})"
    is_constant = len(series) == len(metric.logged) and (series.values == first.value).all()
    if is_constant:
        return f"constant at {metric.show(first.value)} ({run.unit}s {whole(first.step)} to {whole(series.steps[-1])})"

    names_by_point: dict[Point, list[str]] = defaultdict(list)
    for name, point in _notable_points(metric).items():
        names_by_point[point].append(name)
    parts = []
    for point in sorted(names_by_point):
        parts.append(f"{listing(names_by_point[point])} {metric.show(point.value)} ({run.at(point.step)})")
    return ", ".join(parts) + _non_finite_ending(metric, run)


def _notable_points(metric: Metric) -> dict[str, Point]:
    """Return the first and the last point, with the best evaluation or the extremes of any other series."""
    series = metric.finite
    first = series.point(0)
    last = series.point(-1)
    # The log may begin or end with rows that are NaN or placeholders.
    first_name = "first" if first.step == metric.logged.steps[0] else "first valid"
    last_name = "last" if last.step == metric.logged.steps[-1] else "last valid"
    if len(series) == 1:
        return {"only valid value": first}

    points = {first_name: first, last_name: last}
    if metric.eval_set and metric.best:
        return points | {"best": metric.best}

    extremes = {"highest": series.highest()}
    if metric.role not in ("gradient-norm", "learning-rate"):  # Their lowest values tell nothing.
        extremes["lowest"] = series.lowest()
    for name, point in extremes.items():
        if point and point.value not in (first.value, last.value):
            points[name] = point
    return points


def _non_finite_ending(metric: Metric, run: Run) -> str:
    """Return a clause on the rows after the last finite value, or an empty text if there are none."""
    series = metric.series
    later_steps = series.steps[series.steps > metric.finite.steps[-1]]
    if not len(later_steps):
        return ""
    onset = run.at(int(later_steps[0]))
    if metric.role == "training-loss" and np.isin(later_steps, run.hidden_nan_steps).all():
        return f"; logged as 0 from {onset}"
    return f"; NaN or infinite from {onset}"
