import math
import re

import numpy as np
import pytest
from support import CASES, EXAMPLES, LOGS, ROOT, falling, history, markdown_of, write_state

import reportgen
from reportgen.analysis.facts import analyse
from reportgen.builds.options import load_settings
from reportgen.charts.axes import ticks
from reportgen.charts.chart import VARIABLES, Axis
from reportgen.charts.run_charts import run_charts
from reportgen.config.schema import RunEntry
from reportgen.findings.diagnosis import diagnose
from reportgen.sources.assemble.reader import read_run
from reportgen.sources.find.discovery import discover_one


def charts_of(rows, config=None):
    config = load_settings(config)
    facts = analyse(reportgen.load(write_state(rows)), config)
    return run_charts(facts, diagnose(facts, config.findings).findings, config)


def labels(charts):
    return [[curve.key for curve in panel.curves] for chart in charts for panel in chart.panels]


def test_a_one_step_spike_and_a_nan_survive_thinning():
    loss = falling(50_000)
    loss[[31_234, 9]] = 2.9, math.nan
    (chart,) = charts_of(history(every=1, loss=loss))
    (curve,) = chart.curves
    assert len(curve.x) < 1000
    assert curve.y[curve.x == 31_235] == [2.9]
    assert [(note.kind, note.x) for note in curve.notes] == [("nan", 10), ("finding", 31_235)]
    assert np.isfinite(curve.trend[1]).all()
    assert curve.trend[0][-1] == 50_000
    assert {event.id: event.steps for event in chart.events} == {"loss-spike": (31_235,), "non-finite": (10,)}


def test_a_huge_value_is_clipped_and_labelled():
    (chart,) = charts_of(history(loss=[1e9, *(falling() - 1)]))
    assert chart.panels[0].y.high < 10
    assert chart.panels[0].y.scale == "linear"
    assert [(note.kind, note.text) for note in chart.curves[0].notes] == [("above", "1e9")]


def test_a_steep_start_gets_a_log_axis():
    assert charts_of(history(loss=20 / np.arange(1, 200)))[0].panels[0].y.scale == "log"


@pytest.mark.parametrize(("last", "scale"), [(0.5, "log"), (0.25, "linear")], ids=["overfits", "healthy"])
def test_a_fault_that_a_linear_axis_would_flatten_gets_a_log_axis(last, scale):
    evaluations = [2.4, 2, 1.5, 0.8, 0.3, *np.linspace(0.28, last, 5)]
    rows = history(loss=np.geomspace(2.4, 0.25, 50), eval_loss=evaluations)
    assert charts_of(rows)[0].panels[0].y.scale == scale


def test_curves_of_different_scale_get_panels_of_their_own():
    rows = history(loss=falling(), eval_loss=[1.5, 0.7], eval_tts_loss=[61, 60], eval_asr_loss=[0.012, 0.01])
    assert labels(charts_of(rows)) == [["loss", "eval_loss"], ["eval_asr_loss"], ["eval_tts_loss"]]


def test_error_rates_are_drawn_in_percent_with_the_best_marked():
    (chart,) = charts_of(history(eval_wer=[1.2, 0.25, 0.3]))
    assert chart.curves[0].y.tolist() == [120, 25, 30]
    assert chart.panels[0].y.label == "error rate (%)"
    assert [(note.x, note.text) for note in chart.curves[0].notes] == [(20, "25.00%")]


def test_the_fp16_scale_is_stepped_on_base_2_with_drops_marked():
    (chart,) = charts_of(history(loss_scale=[1024, 512, 512, 2048, 1024]))
    assert [label for _, label in ticks(chart.panels[0].y)] == ["512", "1,024", "2,048"]
    assert chart.curves[0].style == "steps"
    assert [note.x for note in chart.curves[0].notes] == [20, 50]


def test_other_series_come_by_family_after_the_reward():
    columns = {
        name: falling(40, seed=seed)
        for seed, name in enumerate(["kl", "rewards/a/mean", "rewards/b/mean", "loss", "reward", "num_tokens"])
    }
    assert [chart.title for chart in charts_of(history(**columns))] == ["Reward", "Loss", "Reward by function", "KL"]


def test_per_class_metrics_go_to_a_table():
    rows = history(eval_macro_f1=[0.1, 0.2], **{f"eval_Class{number}_f1": [0.5, 0.25] for number in range(60)})
    assert labels(charts_of(rows)) == [["eval_macro_f1"]]
    text = markdown_of("run")
    assert "| Class59 | 0.5000 | 0.2500 |" in text
    assert "55 more (in the per-class table)" in text


@pytest.mark.parametrize(
    ("axis", "expected"),
    [
        (Axis("", 0.4, 1.6), ["0.4", "0.6", "0.8", "1.0", "1.2", "1.4", "1.6"]),
        (Axis("", 0, 2.1e-3), ["0", "5e-4", "1e-3", "1.5e-3", "2e-3"]),
        (Axis("", 3.5501, 3.5549), ["3.551", "3.552", "3.553", "3.554"]),
        (Axis("", 0, 48_000, whole=True), ["0", "10k", "20k", "30k", "40k"]),
        (Axis("", 0, 2.2, whole=True), ["0", "1", "2"]),
        (Axis("", 0.4, 8, "log"), ["0.5", "1", "2", "5"]),
    ],
)
def test_ticks(axis, expected):
    assert [label for _, label in ticks(axis)] == expected


def test_the_stylesheets_light_colours_are_the_figures():
    light = dict(re.findall(r"--([\w-]+): light-dark\((#\w+)", (ROOT / "templates/styles/theme.css").read_text()))
    assert VARIABLES.items() <= light.items()


def test_sentinels_and_lone_settings_get_no_figure():
    rows = history(eval_map=[0.1, 0.2], eval_map_large=[-1, -1], learning_rate=[1e-4])
    assert labels(charts_of(rows)) == [["eval_map"]]


def test_findings_the_kept_checkpoint_and_spikes_are_labelled_where_they_happen():
    def marks(name):
        config = load_settings({})
        facts = analyse(read_run(discover_one(RunEntry(path=str(name)), config)), config)
        charts = run_charts(facts, diagnose(facts, config.findings).findings, config)
        return {(chart.slug, event.label, event.steps[0]) for chart in charts for event in chart.events}

    assert marks(CASES / "nan-logged-as-zero.json") >= {("loss", "NaN from step 230", 230), ("loss", "selected", 200)}
    assert marks(EXAMPLES / "fp16-finetune") == {
        ("grad-norm", "spike to 35.3", 2650),
        ("fp16-scale", "scale halved", 2600),
    }
    assert ("loss", "resumed", 80) in marks(LOGS / "resumed" / "runs")


def test_the_figure_of_the_gravest_fault_comes_first():
    columns = {"loss": falling(), "eval_f1": [0.5, 0.7, 0.8]}
    assert charts_of(history(**columns))[0].slug == "f1"
    assert charts_of(history(**columns, learning_rate=[1e-3] * 5 + [0] * 5))[0].slug == "learning-rate"


def test_a_curve_that_would_hide_another_is_dashed():
    (chart,) = charts_of(history(eval_f1=[0.5, 0.9], eval_micro_f1=[0.5, 0.9], eval_macro_f1=[0.4, 0.8]))
    assert {curve.key: curve.dashed for curve in chart.curves} == {
        "eval_f1": False,
        "eval_macro_f1": False,
        "eval_micro_f1": True,
    }


def test_the_config_sets_the_axes_and_colours():
    figure = {"x": "tokens", "x_scale": "log", "x_limits": [None, 9000], "y_limits": [0.25, 3], "colours": "red"}
    (chart,) = charts_of(
        history(loss=falling(), num_input_tokens_seen=np.arange(1, 101) * 50), {"figures": {"loss": figure}}
    )
    assert (chart.x.label, chart.x.scale, chart.x.high, chart.place([1000])) == ("tokens", "log", 9000, [5000])
    assert (chart.panels[0].y.low, chart.panels[0].y.high, chart.curves[0].colour) == (0.25, 3, "#ff0000")
    assert "by tokens" in markdown_of("run", {"figures": {"loss": figure}})
