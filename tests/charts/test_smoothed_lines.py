import numpy as np
import pytest
from support import falling, history
from test_charts import charts_of

from reportgen.analysis.smoothing import centred_average


def loss_curve(loss, **figure):
    return charts_of(history(every=1, loss=loss), {"figures": {"loss": figure}})[0].curves[0]


def test_the_centred_average_is_a_weighted_mean_of_both_sides():
    values, rows = falling(200), np.arange(200)
    expected = []
    for row in rows:
        weights = 0.9 ** np.abs(rows - row) * np.where(rows > row, 1 - 0.9**row, 1)
        expected.append(np.average(values, weights=weights))
    assert centred_average(values, 0.9) == pytest.approx(expected)


def test_the_smoothed_line_peaks_where_the_spike_does():
    loss = 1 + np.random.default_rng(0).normal(0, 0.05, 300)
    loss[145:156] += 2 - np.abs(np.arange(-5, 6)) / 3
    steps, values = loss_curve(loss, smoothing=0.9).trend
    assert steps[values.argmax()] == 1 + loss.argmax()


def test_a_clipped_axis_does_not_change_the_smoothed_line():
    loss = falling(150, noise=0.2)
    _, values = loss_curve(loss, smoothing=0.8, scale="linear", y_limits=[0, 1.2]).trend
    assert values == pytest.approx(centred_average(loss, 0.8), rel=1e-3)


def test_a_line_that_would_lie_on_its_curve_is_not_drawn():
    curve = loss_curve(np.linspace(2, 1, 300))
    assert (curve.trend, curve.weight) == (None, 0)
