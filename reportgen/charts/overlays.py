"""The charts of the comparison: one for each series that runs share."""

from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from reportgen.analysis.comparison import Digest, Group
from reportgen.charts.axes import position_axis, value_axis
from reportgen.charts.chart import Chart, Curve, Style
from reportgen.charts.curves import edge_notes
from reportgen.charts.palette import SERIES
from reportgen.charts.run_charts import unique_slug
from reportgen.config import schema
from reportgen.run import Floats, Ints

_MOST_CHARTS = 10
_LENGTHS_APART = 20
_AXIS_LABELS = {"steps": "step", "epochs": "epoch", "progress": "share of the plan (%)"}


def run_colours(runs: Sequence[Digest], groups: Sequence[Group], highlight: int) -> dict[str, int]:
    """Every run while the palette lasts; else the best of each group, then the second best, and so on."""
    ranked = [group.runs for group in groups if len(group.runs) > 1] or [list(runs)]
    in_turn = [run for rank in zip_longest(*ranked) for run in rank if run]
    chosen = runs if len(runs) <= len(SERIES) else in_turn[:highlight]
    return {run.name: index for index, run in enumerate(chosen)}


def overlays(runs: Sequence[Digest], colours: dict[str, int], settings: schema.Comparison) -> list[Chart]:
    axis = _axis(runs, settings)
    placeable = [run for run in runs if _has_axis(run, axis)]
    examples = {name: one for run in placeable for name, one in run.metrics.items()}
    shared = Counter(
        name for run in placeable for name, one in run.metrics.items() if one.direction or not one.eval_set
    )
    mains = {run.main for run in runs}
    in_colour = {name for run in placeable if run.name in colours for name in run.metrics}
    names = [name for name, having in shared.most_common() if having > 1 and name in in_colour][:_MOST_CHARTS]
    names.sort(key=lambda name: (examples[name].direction is None, name not in mains, examples[name].is_loss))
    charts: list[Chart] = []
    for name in names:
        slug = unique_slug(name, [chart.slug for chart in charts])
        charts.append(_overlay(slug, name, [run for run in placeable if name in run.metrics], colours, axis))
    return charts


def _axis(runs: Sequence[Digest], settings: schema.Comparison) -> schema.Axis:
    if settings.axis != "auto":
        return settings.axis
    lengths = [run.global_step or 1 for run in runs]
    return "progress" if max(lengths, default=1) > _LENGTHS_APART * min(lengths, default=1) else "steps"


def _has_axis(run: Digest, axis: schema.Axis) -> bool:
    return bool({"steps": True, "epochs": run.epochs, "progress": run.max_steps}[axis])


def _overlay(slug: str, name: str, runs: list[Digest], colours: dict[str, int], axis: schema.Axis) -> Chart:
    lines = {run: run.trends.get(name, run.metrics[name].finite) for run in runs}
    shown = {run: line.values * run.metrics[name].factor for run, line in lines.items()}
    example = runs[0].metrics[name]
    suffix = "%" if example.unit else ""
    y = value_axis(example.phrase + (" (%)" if suffix else ""), list(shown.values()), "auto", decades=True)
    curves = []
    for run in sorted(runs, key=lambda run: colours.get(run.name, len(colours))):
        metric, colour = run.metrics[name], colours.get(run.name)
        # The trend is drawn alone, since many raw curves would bury each other. The read-out has logged values.
        trend = (_positions(run, lines[run].steps, axis), shown[run]) if name in run.trends else None
        x, logged = _positions(run, metric.finite.steps, axis), metric.finite.values * metric.factor
        few = len(x) <= 30 and colour is not None
        notes = edge_notes(*(trend or (x, logged)), y, suffix) if colour is not None else []
        style: Style = "trend" if trend else "markers" if few else "line"
        curves.append(Curve(run.name, colour, x, logged, style, trend, tuple(notes), suffix=suffix, key=run.name))
    x_axis = position_axis(_AXIS_LABELS[axis], max(float(curve.x.max()) for curve in curves), whole=axis == "steps")
    return Chart(slug, example.label, x_axis, y, tuple(curves))


def _positions(run: Digest, steps: Ints, axis: schema.Axis) -> Floats:
    if axis == "epochs" and run.epochs:
        return np.asarray(np.interp(steps, run.epochs.steps, np.clip(run.epochs.values, 0, 1e15)))
    return np.asarray(steps * (100 / run.max_steps if axis == "progress" and run.max_steps else 1.0))
