"""Faults that only show to someone who knows the task, each beside a healthy twin."""

import math
from pathlib import Path

import numpy as np
import pytest
from curves import changed, level, noise, ramp, then
from support import diagnosed, falling, faults, finding, history, write_arguments, write_state

import reportgen


def test_a_wer_of_one_is_chance_although_the_loss_fell():
    stuck = diagnosed(history(loss=falling() + 2.5, eval_wer=[1.0] * 8))
    assert faults(stuck) == ["at-chance"]
    assert "100" in finding(stuck, "at-chance")["message"]
    assert stuck["assessment"]["overall"] == "faulty"
    assert faults(diagnosed(history(loss=falling(), eval_wer=[1, 1, 1, 0.9, 0.6, 0.4, 0.3, 0.3]))) == []


def test_a_loss_that_settles_at_the_log_of_a_vocabulary_is_chance():
    report = diagnosed(history(loss=then(ramp(14, 11, 10), level(90, math.log(50257), 0.005))))
    assert "Guessing uniformly" in finding(report, "at-chance")["message"]


def test_evaluation_alone_convicts_a_sparse_log():
    loss = [0.9, 0.8, 1.0, 0.85, 0.95]
    assert faults(diagnosed(history(100, loss=loss, eval_loss=ramp(0.8, 2, 20)))) == ["divergence"]
    assert faults(diagnosed(history(100, loss=loss, eval_loss=ramp(2, 0.8, 20)))) == []


@pytest.mark.parametrize(("warmup_steps", "expected"), [(500, ["schedule"]), (20, [])])
def test_the_arguments_tell_of_a_stop_in_the_warm_up_before_any_rate_was_logged(warmup_steps, expected):
    write_state([*history(eval_loss=[2, 1.9, 1.8]), {"step": 30, "train_loss": 2}], max_steps=1000)
    write_arguments(warmup_steps=warmup_steps)
    assert faults(reportgen.diagnose("run")) == expected


def test_a_blow_up_before_any_level_is_divergence():
    report = diagnosed(history(loss=then([2.1], level(40, 9, 0.1))))
    assert finding(report, "divergence")["step"] == 20


def test_an_evaluation_that_repeats_names_its_first_step():
    report = diagnosed(history(loss=falling(), eval_loss=[1.5, 1.1, 0.9] + [0.8123456] * 7))
    assert faults(report) == ["stall"]
    assert finding(report, "stall")["step"] == 400


@pytest.mark.parametrize(
    ("wer", "found"),
    [
        ([0.5, 0.3, 0.25, 0.4, 0.45], ["metric-regression"]),
        ([0.9, 0.5, 0.4, 0.35, 0.6], ["metric-regression"]),
        ([0.9, 0.5, 0.4, 0.35, 0.44], []),
        ([0.9, 0.3, 0.45, 0.3, 0.44], []),
    ],
)
def test_a_large_turn_in_few_evaluations_is_not_taken_for_noise(wer, found):
    assert faults(diagnosed(history(loss=falling(), eval_wer=wer))) == found


def test_a_rate_of_zero_gives_its_first_step_and_its_share():
    report = diagnosed(history(learning_rate=then(ramp(1e-4, 1e-6, 39), np.zeros(61))))
    assert all(part in finding(report, "schedule")["message"] for part in ("step 400", "60%"))


def test_a_loss_that_rounds_to_zero_is_no_nan():
    loss = np.round(2 * np.exp(-np.arange(100) / 5), 4)
    summary = {"step": 1000, "train_loss": loss.mean(), "train_runtime": 60}
    report = diagnosed([*history(loss=loss), summary])
    assert loss[-1] == 0
    assert faults(report) == []
    assert report["series"]["loss"]["non_finite"] == 0


def test_a_bump_that_is_tiny_beside_the_start_is_no_spike():
    loss = then(ramp(0.54, 0.001, 20), level(200, 0.0005) + np.abs(noise(200, 0.00005)))
    assert faults(diagnosed(history(loss=changed(loss, 150, 0.003)))) == []


@pytest.mark.parametrize(
    ("columns", "advised"),
    [
        ({"eval_accuracy": ramp(0.5, 0.9, 5)}, True),
        ({"eval_accuracy": ramp(0.5, 1, 5)}, False),
        ({"eval_accuracy": ramp(0.5, 0.9, 5), "loss": changed(falling(), 50, 9)}, False),
    ],
)
def test_more_training_is_advised_only_where_it_can_help(columns, advised):
    assert (diagnosed(history(**columns))["checks"]["still-improving"] == "found") == advised


def test_a_check_that_is_switched_off_hides_no_fault_of_another_series():
    rows = history(loss=then(falling(60), level(40, 4)), eval_wer=[0.9, 0.5, 0.4, 0.8, 0.9])
    assert faults(diagnosed(rows)) == ["divergence"]
    assert faults(diagnosed(rows, {"findings": {"divergence": {"enabled": False}}})) == ["metric-regression"]


@pytest.mark.parametrize(
    ("expect", "says"),
    [
        ({"eval_wer": {"max": 0.2}}, "WER is 25.00%, above the allowed maximum of 20.00%."),
        ({"wer": {"min": 0.3}}, "WER is 25.00%, below the required minimum of 30.00%."),
        ({"eval_f1": {"min": 0.9}}, "eval_f1 was not logged."),
    ],
)
def test_a_missed_expectation_is_an_error(expect, says):
    missed = finding(diagnosed(history(eval_wer=[0.5, 0.19, 0.25]), {"expect": expect}), "expectation")
    assert missed["severity"] == "error"
    assert says in missed["message"]


@pytest.mark.parametrize(
    ("loads_best", "maximum", "ending"), [(True, 0.2, "passed"), (None, 0.2, "found"), (None, 0.3, "passed")]
)
def test_an_expectation_is_held_against_all_weights_that_may_have_been_kept(loads_best, maximum, ending):
    Path("run").mkdir()
    write_arguments(seed=1, load_best_model_at_end=loads_best)
    best = {"best_metric": 0.19, "best_global_step": 20, "best_model_checkpoint": "checkpoint-20"}
    report = diagnosed(history(eval_wer=[0.5, 0.19, 0.25]), {"expect": {"eval_wer": {"max": maximum}}}, **best)
    assert report["checks"]["expectation"] == ending


def test_a_runs_own_expectation_gates_only_that_run(cli):
    for name in ("a", "b"):
        write_state(history(eval_wer=[0.5, 0.3, 0.25]), f"{name}/trainer_state.json")
    Path("reportgen.yaml").write_text("runs: [a, {path: b, expect: {eval_wer: {max: 0.2}}}]")
    assert (cli("diagnose", "a").code, cli("diagnose", "b").code) == (0, 1)


@pytest.mark.parametrize(("cycles", "notes"), [(1, []), (2, ["schedule"]), (4, [])])
def test_a_learning_rate_that_starts_again_once_gets_a_note(cycles, notes):
    rates = np.tile(ramp(1e-3, 1e-5, 100 // cycles), cycles)
    assert [one["id"] for one in diagnosed(history(loss=falling(), learning_rate=rates))["findings"]] == notes
