"""Captions and run details give what the log has, and mark an estimate as one."""

import re

import numpy as np
import pytest
from support import falling, history, write_arguments, write_state

import reportgen
from reportgen.builds.options import load_settings
from reportgen.builds.pipeline import examine
from reportgen.sources.find.discovery import requested_run

# A named value, such as "last and best 0.42 (step 1,000)".
VALUE = re.compile(r"((?:first|last|best|lowest|highest|valid|and|only| )*)(?:value )?(-?\d\S*) \(step ([\d,]+)\)")
TREND = re.compile(r"\b(fell|rose|went|ended|peak|trend|mean of|median|warm-up|logarithmic)\b")


def report_of(rows, **fields):
    write_state(rows, **fields)
    config = load_settings({})
    return examine(requested_run("run", None, config), config).report


def training_details(rows, **fields):
    return dict(report_of(rows, **fields).details["Training"])


def random_values(draw, rows):
    values = draw.choice([-1, 1]) * draw.lognormal(0, 2) * (1 + np.cumsum(draw.normal(0, 0.2, rows)))
    if draw.random() < 0.3:
        values[draw.integers(rows)] *= 50
    if draw.random() < 0.3:
        values[draw.integers(1, rows) :] = np.nan
    elif draw.random() < 0.2:
        values[0] = np.inf
    return values


@pytest.mark.parametrize("seed", range(60))
def test_every_number_and_step_in_a_caption_is_logged(seed):
    draw = np.random.default_rng(seed)
    rows = int(draw.integers(6, 80))
    columns = {name: random_values(draw, rows) for name in ("loss", "grad_norm", "learning_rate", "entropy")}
    columns |= {name: random_values(draw, int(draw.integers(2, 6))) for name in ("eval_loss", "eval_mse")}
    log = history(**columns)

    for figure in report_of(log).figures:
        assert not TREND.search(figure.caption)
        texts = re.split(r"(?<=\.) ", figure.caption)
        for curve, text in zip(figure.chart.curves, texts, strict=False):
            logged = {row["step"]: row[curve.key] for row in log if curve.key in row}
            finite = {step: value for step, value in logged.items() if np.isfinite(value)}
            text, _, onset = text.lower().partition("; nan or infinite from step ")
            later_steps = [step for step in logged if step > max(finite)]
            assert onset == (f"{later_steps[0]}." if later_steps else "")
            assert not re.search(r"\d", VALUE.sub("", text))

            assert VALUE.search(text)
            for names, value, step in VALUE.findall(text):
                step = int(step.replace(",", ""))
                assert float(value.replace(",", "")) == pytest.approx(logged[step], rel=1e-3)
                steps = finite if "valid" in names else logged
                assert "first" not in names or step == min(steps)
                assert "last" not in names or step == max(steps)
                assert "highest" not in names or logged[step] == max(finite.values())
                assert not re.search("lowest|best", names) or logged[step] == min(finite.values())


def test_a_figure_of_many_series_gives_the_values_of_one():
    scores = {f"eval_{name}_loss": [2, 1, 1.5] for name in "abcde"}
    (figure,) = report_of(history(**scores)).figures
    assert len(figure.chart.curves) == 5
    assert len(VALUE.findall(figure.caption)) == 3


@pytest.mark.parametrize("lag", [0, 1])
def test_a_cosine_without_warm_up_is_recognised(lag):
    rows = [{"step": step, "learning_rate": 1 + np.cos(np.pi * (step - lag) / 50)} for step in (1, *range(5, 51, 5))]
    assert reportgen.diagnose(write_state(rows))["schedule"]["shape"] == "cosine"


def test_a_fitted_peak_is_not_shown_and_a_fitted_warm_up_is_called_an_estimate():
    steps = np.arange(10, 201, 10)
    report = report_of(history(learning_rate=2e-5 * np.minimum(steps / 15, (200 - steps) / 185)))
    schedule = dict(report.details["Training"])["Learning rate schedule"]
    assert "estimated" in schedule
    assert "e-5" not in schedule
    assert "1.946e-5 (step 20)" in report.figures[0].caption


@pytest.mark.parametrize(
    ("steps", "text"),
    [([1, 10, 20, 30, 34], "5 times, every 10 steps"), ([10, 20, 30, 40, 90], "5 times"), ([10, 25], "2 times")],
)
def test_an_interval_is_given_only_if_the_whole_log_keeps_to_it(steps, text):
    assert training_details([{"step": step, "loss": 1 / step} for step in steps])["Training loss logged"] == text


@pytest.mark.parametrize("strategy", [None, "epoch", "steps"])
def test_only_the_arguments_show_that_checkpoints_were_saved_by_step(strategy):
    rows = history(loss=[3, 2, 1])
    write_state(rows)
    if strategy:
        write_arguments(save_strategy=strategy)
    assert ("Checkpoint interval" in training_details(rows, save_steps=10)) == (strategy == "steps")


def test_a_short_last_batch_gives_no_exact_batch_size():
    summary = {"train_loss": 1, "train_runtime": 10, "train_steps_per_second": 2, "train_samples_per_second": 24}
    data = reportgen.diagnose(write_state([{"step": 20, **summary}], train_batch_size=16))
    assert data["effective_batch_size_exact"] is False


def test_a_spike_has_one_mark_at_the_step_that_its_caption_names():
    loss = falling()
    loss[60:63] = [3, 6, 2]
    (figure,) = report_of(history(loss=loss)).figures
    (event,) = figure.chart.panels[0].events
    assert (event.id, event.steps) == ("loss-spike", (620,))
    assert "highest 6 (step 620)" in figure.caption
