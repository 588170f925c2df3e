"""Evaluations that get worse: which declines count, where they turn, and what the advice points at."""

import numpy as np
import pytest
from support import diagnosed, falling, faults, finding, history

CREEPING_WER = [0.3, 0.09, 0.03, 0.015, 0.01, 0.0115, 0.0135, 0.015, 0.017, 0.019]


def eval_set_of(examples, evaluations):
    return {"eval_runtime": [2] * evaluations, "eval_samples_per_second": [examples / 2] * evaluations}


@pytest.mark.parametrize(("examples", "found"), [(5000, ["metric-regression"]), (200, [])])
def test_a_low_error_rate_that_nearly_doubles_counts_on_a_large_eval_set(examples, found):
    report = diagnosed(history(loss=falling(), eval_wer=CREEPING_WER, **eval_set_of(examples, 10)))
    assert faults(report) == found


@pytest.mark.parametrize(
    "eval_loss",
    [
        [0.4, 0.63, 0.61, 1.27, 0.83],
        [2.4, 1.9, 1.5, 1.2, 0.9, 0.7, 0.8, 0.85],
    ],
    ids=["an uneven rise", "a late turn after a steep fall"],
)
def test_the_turn_of_a_short_series_is_not_its_noise(eval_loss):
    report = diagnosed(history(loss=falling(), eval_loss=eval_loss))
    assert faults(report) == ["overfitting"]


def test_a_decline_turns_at_the_best_evaluation():
    report = diagnosed(history(loss=falling(), eval_loss=[1, 0.8, 0.801, 0.802, 1, 1.2]))
    assert finding(report, "overfitting")["steps"] == [report["series"]["eval_loss"]["best"]["step"]]


@pytest.mark.parametrize(("last_losses", "blames_decoding"), [([0.6, 0.5], True), ([0.71, 0.72], False)])
def test_a_wer_that_jumps_points_at_decoding_only_if_the_eval_loss_falls(last_losses, blames_decoding):
    rows = history(loss=falling(), eval_loss=[1, 0.8, 0.7, *last_losses], eval_wer=[0.6, 0.3, 0.2, 0.4, 0.45])
    assert ("decoding" in finding(diagnosed(rows), "metric-regression")["message"]) == blames_decoding


@pytest.mark.parametrize(("tts_loss", "names_a_trade"), [([6, 5, 4, 3, 2], True), ([6, 5, 5, 5, 5], False)])
def test_a_task_that_gets_worse_is_traded_only_if_something_else_improves(tts_loss, names_a_trade):
    asr_loss = [0.7, 0.5, 0.6, 0.7, 0.8]
    total = np.add(asr_loss, tts_loss)
    rows = history(loss=falling() + 6, eval_loss=total, eval_asr_loss=asr_loss, eval_tts_loss=tts_loss)
    messages = " ".join(found["message"] for found in diagnosed(rows)["findings"])
    assert ("trading" in messages) == names_a_trade


def test_the_headline_is_not_offered_as_a_guide_if_it_got_worse_too():
    rows = history(loss=falling(), eval_loss=[1, 0.8, 0.9, 1, 1.1], eval_f1=[0.5, 0.8, 0.8, 0.795, 0.79])
    assert "F1" not in finding(diagnosed(rows), "overfitting")["message"]
