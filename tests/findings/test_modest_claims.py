"""Runs of which a report could easily say more than the log shows."""

import math

import numpy as np
import pytest
from curves import changed, level, noise, ramp
from support import diagnosed, falling, faults, finding, history, markdown_of, write_state


def answer(report, question):
    return report["assessment"][question]["answer"]


def ids(report):
    return [found["id"] for found in report["findings"]]


def timed(examples, evaluations):
    return {"eval_runtime": [2] * evaluations, "eval_samples_per_second": [examples / 2] * evaluations}


def test_a_reward_that_only_recovers_from_an_early_dip_shows_no_learning():
    reward = np.concatenate([level(30, 1.1, 0), ramp(0.3, 1.1, 270), level(200, 1.1, 0)]) + noise(500, 0.1)
    assert answer(diagnosed(history(every=1, reward=reward)), "learned") != "yes"


@pytest.mark.parametrize(("high_rows", "stable"), [(slice(0, 0), "yes"), (slice(20, 200, 9), "unclear")])
def test_a_kl_that_is_often_high_is_not_called_stable(high_rows, stable):
    kl = level(200, 0.01)
    kl[high_rows] = 3
    assert answer(diagnosed(history(reward=ramp(0.2, 0.8, 200), kl=kl)), "stable") == stable


def test_a_loss_that_is_always_zero_is_not_called_stable():
    assert answer(diagnosed(history(loss=[0] * 30)), "stable") == "unclear"


def test_a_metric_that_is_always_zero_does_not_disprove_learning():
    report = diagnosed(history(loss=falling(), eval_loss=[2.4, 1.8, 1.5, 1.4], eval_bleu=[0] * 4))
    assert answer(report, "learned") != "no"
    assert (answer(report, "kept"), report["assessment"]["overall"]) == ("unclear", "unclear")


def test_a_steady_rise_on_a_small_eval_set_shows_learning():
    report = diagnosed(history(loss=falling(), eval_map=ramp(0.002, 0.1, 25), **timed(24, 25)))
    assert answer(report, "learned") == "yes"


def test_a_large_eval_set_proves_a_gain_despite_a_setback():
    accuracy = [0.655, 0.649, 0.591, 0.62, 0.64, 0.66, 0.67, 0.668, 0.68, 0.687]
    assert answer(diagnosed(history(eval_accuracy=accuracy, **timed(12_000, 10))), "learned") == "yes"


def test_a_tiny_eval_set_is_named_in_the_verdict():
    assert "3 examples" in diagnosed(history(loss=falling(), eval_loss=[3, 2, 1], **timed(3, 3)))["verdict"]


def test_an_inflated_training_loss_does_not_hide_a_high_plateau():
    loss = [28, 20, *level(70, 16.6)]
    assert "at-chance" in faults(diagnosed(history(loss=loss, eval_loss=[5.836, 5.835])))


def test_frequent_gradient_spikes_get_a_note():
    norms = changed(level(24, 0.7), [8, 10, 12, 15, 16, 18, 19, 21, 22, 23], 400)
    assert "grad-spike" in ids(diagnosed(history(loss=falling(24), grad_norm=norms)))


@pytest.mark.parametrize(("nan_from", "blames_the_rate"), [(2, False), (60, True)])
def test_a_nan_early_in_the_warm_up_is_not_blamed_on_the_rate(nan_from, blames_the_rate):
    loss = changed(falling(), slice(nan_from, None), math.nan)
    report = diagnosed(history(loss=loss, learning_rate=ramp(1e-6, 1e-4, 100)))
    assert ("learning rate" in finding(report, "non-finite")["message"]) == blames_the_rate


def test_wobbles_of_a_loss_near_zero_are_no_drops_at_epoch_boundaries():
    rows = history(loss=[2, *[3e-4] * 19, *[1e-4] * 20, *[2e-5] * 20])
    assert "epoch-steps" not in ids(diagnosed([row | {"epoch": row["step"] / 200} for row in rows]))


def test_a_fitted_warm_up_has_no_length_on_the_page():
    rates = np.concatenate([ramp(1e-5, 1e-4, 10), ramp(1e-4, 0, 90)])
    page = markdown_of(write_state(history(loss=falling(), learning_rate=rates)))
    assert "| warm-up, then linear decay (estimated" in page


def test_evaluations_without_a_score_are_not_called_no_evaluation():
    assert "no evaluation" not in diagnosed(history(loss=falling(), **timed(100, 2)))["verdict"]
