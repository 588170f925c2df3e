"""Measures the labels that matplotlib has drawn."""

from itertools import combinations

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text
from support import CASES, EXAMPLES, LOGS

import reportgen
from reportgen.analysis.facts import analyse
from reportgen.builds.options import load_settings
from reportgen.charts.chart import Axis, Bar, Chart, Curve, Note, Panel
from reportgen.charts.drawing import IMAGE, add_heading, draw
from reportgen.charts.export import _chart_style
from reportgen.charts.run_charts import run_charts
from reportgen.findings.diagnosis import diagnose

RUNS = [*sorted(path for path in EXAMPLES.iterdir() if path.is_dir()), *sorted(LOGS.glob("*.json"))]
RUNS += sorted(path for path in CASES.glob("*.json") if path.stem not in ("labels", "truncated-file"))


def charts_at(path):
    config = load_settings(None)
    facts = analyse(reportgen.load(path), config)
    return run_charts(facts, diagnose(facts, config.findings).findings, config)


def collisions(chart, *, as_image=False):
    """Return each label that covers another, a tick's label, a marker or a bold curve, with what it covers."""
    found = []
    with _chart_style():
        figure = draw(chart)
        if as_image:
            add_heading(figure, chart, IMAGE, titled=True)
        renderer = FigureCanvasAgg(figure).get_renderer()
        for axes in figure.axes:
            ticks = axes.get_xticklabels(which="both") + axes.get_yticklabels()
            boxes = {text: box_of(text, renderer) for text in [*axes.texts, *ticks]}
            for one, other in combinations(boxes, 2):
                if one.get_text() and other.get_text() and boxes[one].overlaps(boxes[other]):
                    found.append((one.get_text(), other.get_text()))
            for text in axes.texts:
                if text.get_bbox_patch() and any(covers(boxes[text], line) for line in axes.lines):
                    found.append((text.get_text(), "a curve"))
    return found


def box_of(text, renderer):
    """Return the box of the letters, without a leader line."""
    text.get_window_extent(renderer)  # This works out the position.
    return Text.get_window_extent(text, renderer).padded(-1)


def covers(box, line):
    if not line.get_gid() or line.get_alpha():
        return False
    path = line.get_transform().transform_path(line.get_path())
    if line.get_linestyle() == "None":
        return box.count_contains(path.vertices) > 0
    return path.intersects_bbox(box, filled=False)


@pytest.mark.parametrize("path", RUNS, ids=lambda path: path.stem)
def test_no_label_covers_anything(path):
    for chart in charts_at(path):
        if any(event.label for event in chart.events) or any(curve.notes for curve in chart.curves):
            assert collisions(chart) == collisions(chart, as_image=True) == [], chart.slug


def test_a_label_with_no_room_nearby_stands_further_off():
    x, y = np.array([0, 2, 3, 100.0]), np.array([50, 1, 0.1, 0.1])
    curve = Curve("loss", "loss", 0, x, y, notes=(Note(0, 1, "above", "50.00", text_below=True),))
    chart = Chart("loss", "Loss", Axis("step", -2, 100), (Panel(Axis("loss", 0, 1), (curve,)),))
    assert collisions(chart) == []
    assert [text.get_text() for text in draw(chart).axes[0].texts] == ["50.00"]


def test_settings_that_lie_close_together_do_not_share_a_place():
    x = Axis("rate", 0, 1, marks=((0.1, "0.1"), (0.101, "0.101"), (0.9, "0.9")))
    assert collisions(Chart("grid", "Grid", x, (Panel(Axis("loss", 0, 1), ()),))) == []


def test_the_text_of_a_bar_stands_at_its_value():
    chart = Chart("groups", "Groups", Axis("WER", 0, 50), (), bars=(Bar("a", 10, "10%", (5, 40)),))
    (text,) = draw(chart).axes[0].texts
    assert text.xy == (10, 0)


def test_no_other_curve_runs_between_a_value_and_its_point():
    x = np.array([0, 50, 100.0])
    upper = Curve("wer", "WER", 0, x, np.full(3, 0.5), notes=(Note(50, 0.5, "best", "0.5", text_below=True),))
    lower = Curve("cer", "CER", 1, x, np.full(3, 0.48))
    chart = Chart("rate", "Rate", Axis("step", 0, 100), (Panel(Axis("rate", 0, 1), (upper, lower)),))
    (text,) = draw(chart).axes[0].texts
    _, rise = text.xyann
    assert rise > 0
