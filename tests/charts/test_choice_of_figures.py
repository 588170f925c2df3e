"""A report's figures show the part that matters: their axes, panels, names, order and folding."""

import numpy as np
import pytest
from support import CASES, EXAMPLES, falling, history, write_state

from reportgen.builds.options import load_settings
from reportgen.builds.pipeline import examine
from reportgen.charts.axes import share_of, ticks
from reportgen.charts.chart import Axis
from reportgen.sources.find.discovery import requested_run

TRL_KEYS = {
    "dpo": "loss grad_norm entropy rewards/accuracies rewards/margins rewards/chosen rewards/rejected logits/chosen",
    "grpo": (
        "loss grad_norm entropy reward rewards/format_reward_func/mean rewards/answer/mean rewards/answer/std "
        "rewards/format_reward_func/std completions/mean_length completions/max_length kl"
    ),
}


def trl_columns(trainer):
    """Return the series of a healthy run: its losses fall, and all others rise."""
    return {
        key: np.linspace(0.7, 0.3, 40) if key == "loss" else np.linspace(0.5, 0.9, 40)
        for key in TRL_KEYS[trainer].split()
    }


def report_at(path, settings=None):
    config = load_settings(settings or {})
    return examine(requested_run(str(path), None, config), config).report


def report_of(settings=None, **columns):
    write_state(history(**columns))
    return report_at("run", settings)


def panel_of(report, key):
    for figure in report.figures:
        for panel in figure.chart.panels:
            if key in [curve.key for curve in panel.curves]:
                return panel
    raise KeyError(key)


def test_a_fall_over_a_decade_is_shown_whole_on_a_log_axis():
    panel = panel_of(report_at(EXAMPLES / "whisper-ward"), "eval_wer")
    wer = panel.curves[0]
    assert panel.y.scale == "log"
    assert panel.y.low < wer.y.min() < wer.y.max() < panel.y.high
    assert len(ticks(panel.y)) >= 5
    assert [curve.key for curve in panel.curves if curve.is_headline] == ["eval_wer"]


def test_the_loss_leads_a_run_that_broke_with_nan():
    assert report_at(CASES / "nan-logged-as-zero.json").figures[0].slug == "loss"


@pytest.mark.parametrize(
    ("columns", "scale"),
    [
        ({"loss": np.linspace(3, 0.2, 100)}, "log"),
        ({"loss": np.linspace(3, 0.4, 100)}, "linear"),
        ({"loss": [*np.geomspace(3, 1e-4, 98), 0, 1e-4]}, "log"),
        ({"eval_wer": [120, 30, 4, 0]}, "linear"),
        ({"eval_accuracy": [0.9, 0.5, 0.02]}, "linear"),
    ],
    ids=["a decade", "less", "a loss rounded to 0", "a best of 0", "a collapse"],
)
def test_which_falls_get_a_log_axis(columns, scale):
    assert report_of(**columns).figures[0].chart.panels[0].y.scale == scale


@pytest.mark.parametrize("most", [5, 6])
def test_a_log_axis_over_a_decade_has_enough_ticks(most):
    for low in np.geomspace(1e-3, 1e-2, 9):
        for ratio in np.geomspace(13, 1e6, 30):
            assert 3 <= len(ticks(Axis("", low, low * ratio, "log"), most)) <= most + 2


@pytest.mark.parametrize("loss", [np.linspace(6, 1, 100), [6, *np.linspace(1.9, 1, 99)]], ids=["slow", "first row"])
def test_the_training_loss_does_not_flatten_the_headline(loss):
    report = report_of(loss=loss, eval_loss=[1.3, 1.25, 1.2, 1.15, 1.1])
    axis = panel_of(report, "eval_loss").y
    assert share_of(axis, 1.3) - share_of(axis, 1.1) > 0.1


def test_a_property_of_the_whole_run_has_a_figure_but_no_rule():
    report = report_of(loss=2 + np.random.default_rng(0).normal(0, 0.005, 200))
    (event,) = report.figures[0].chart.events
    assert (event.id, event.steps) == ("no-progress", ())


@pytest.mark.parametrize(
    ("sections", "first_slugs"),
    [
        (["predictions", "figures"], ["loss", "causes-of-errors", "error-rate"]),
        (["figures", "predictions"], ["loss", "error-rate", "learning-rate"]),
        (["predictions"], ["causes-of-errors"]),
    ],
)
def test_figures_are_numbered_in_the_order_of_the_page(sections, first_slugs):
    report = report_at(EXAMPLES / "spoken-digits", {"sections": sections})
    figures = sorted(report.figures, key=lambda figure: figure.number)
    assert [figure.number for figure in figures] == list(range(1, len(figures) + 1))
    assert [figure.slug for figure in figures[:3]] == first_slugs
    assert all(figure in figures for figure in report.predictions.figures)


@pytest.mark.parametrize(
    ("run", "shown"),
    [
        ("dpo", ["reward-accuracy", "reward-margin", "loss", "chosen-and-rejected"]),
        ("grpo", ["reward", "reward-by-function", "completion-length", "kl"]),
    ],
)
def test_trl_runs_show_their_main_figures_and_fold_the_rest(run, shown):
    figures = report_of(**trl_columns(run)).figures
    assert [figure.slug for figure in figures[:4]] == shown
    assert [figure.folded for figure in figures] == [False] * 4 + [True] * (len(figures) - 4)
    assert not any("*" in figure.title or "/" in figure.title for figure in figures)


def test_a_figure_that_the_config_asks_for_is_not_folded():
    settings = {"figures": {"mine": {"series": ["entropy"]}}, "figure_order": ["reward", "grad-norm"]}
    shown = {figure.slug for figure in report_of(settings, **trl_columns("grpo")).figures if not figure.folded}
    assert shown >= {"mine", "grad-norm"}


def test_a_share_has_no_axis_in_common_with_a_length():
    columns = {"gen/cut_ratio": np.linspace(0.6, 1, 20), "gen/length": np.linspace(7, 0, 20)}
    (figure,) = report_of(**columns).figures
    assert (figure.title, len(figure.chart.panels)) == ("Gen", 2)


def test_curves_say_whether_they_are_of_training_or_validation():
    report = report_of(mean_token_accuracy=[0.5, 0.6, 0.7], eval_f1=[0.5, 0.6, 0.7], eval_test_f1=[0.4, 0.5, 0.6])
    labels = {curve.label for figure in report.figures for curve in figure.chart.curves}
    assert labels == {"Training token accuracy", "Validation F1", "F1 (test)"}
    assert report.figures[0].caption.startswith("Validation F1: ")


def test_a_caption_of_many_curves_describes_the_one_in_the_title():
    columns = {name: falling(seed=seed) for seed, name in enumerate(["norm_max", "norm_min", "norm", "norm_mean"])}
    (figure,) = report_of(**columns).figures
    assert figure.title == "Norm"
    assert figure.caption.startswith("Norm: ")
