"""What shows that a model has learned, and what shows that it has not."""

import csv
import math

import numpy as np
import pytest
from curves import level, ramp, then
from support import diagnosed, falling, faults, finding, history, write_arguments, write_state

from reportgen.builds.options import load_settings
from reportgen.builds.pipeline import examine
from reportgen.findings.signals.chance import cer_of_unspaced_text
from reportgen.sources.find.discovery import requested_run

TO_NEARLY_ZERO = np.geomspace(1.9, 0.03, 100)


def answer(report, question):
    return report["assessment"][question]["answer"]


def selected(step, value):
    write_arguments(load_best_model_at_end=True)
    return {"best_metric": value, "best_global_step": step, "best_model_checkpoint": f"checkpoint-{step}"}


def examined():
    config = load_settings({})
    return examine(requested_run("run", None, config), config)


@pytest.mark.parametrize(("evaluations", "overall"), [(3, "sound"), (30, "unclear")])
def test_a_loss_that_fell_to_nearly_zero_shows_learning_but_may_be_memorised(evaluations, overall):
    report = diagnosed(history(loss=TO_NEARLY_ZERO, eval_accuracy=level(evaluations, 0.6, 0.002)))
    assert (answer(report, "learned"), report["assessment"]["overall"]) == ("yes", overall)


def test_rows_after_the_kept_step_show_no_learning():
    write_state([])
    rows = history(every=400, loss=[0.6, 0.35, 0.2, 0.1, 0.02], eval_loss=ramp(0.6, 2.1, 10))
    assert answer(diagnosed(rows, **selected(200, 0.6)), "learned") == "unclear"


@pytest.mark.parametrize(("every", "learned"), [(1, "unclear"), (50, "yes")])
def test_a_first_row_counts_if_it_averages_many_steps(every, learned):
    assert answer(diagnosed(history(every=every, loss=[0.66, 0.14, 0.13, 0.15, 0.16])), "learned") == learned


def test_a_selection_in_the_wrong_direction_is_no_lack_of_learning():
    write_state([])
    report = diagnosed(history(loss=falling(), eval_wer=[0.95, 0.5, 0.3, 0.2]), **selected(250, 0.95))
    assert faults(report) == ["wrong-best"]
    assert (answer(report, "learned"), answer(report, "kept")) == ("yes", "no")


@pytest.mark.parametrize(
    ("columns", "is_found"),
    [
        ({"loss": level(6, 0.682, 0.003), "eval_loss": [0.669, 0.663], "eval_accuracy": [0.59, 0.6]}, True),
        ({"loss": level(6, 1.07, 0.003), "eval_loss": [1.06, 1.055], "eval_f1": [0.36, 0.35]}, True),
        ({"loss": level(6, 0.682, 0.003), "eval_loss": [0.669, 0.663], "eval_accuracy": [0.79, 0.8]}, False),
        ({"loss": ramp(2, 0.67, 6), "eval_loss": [0.9, 0.663], "eval_accuracy": [0.5, 0.6]}, False),
        ({"loss": then([10.8, 9, 7.5], level(60, 6.9, 0.03))}, True),
        ({"loss": then([10.8, 9, 7.5], level(60, 6.9, 0.03)), "eval_loss": [1, 0.87, 0.86]}, False),
        ({"loss": then([10.8, 9, 7.5], level(60, 6.9, 0.03)), "eval_rmse": [3, 2.7, 2.6]}, False),
        ({"loss": then([10.8, 9, 7.5], ramp(7, 5.5, 60))}, False),
        ({"loss": then([4, 3, 2], level(60, 1.25, 0.03))}, False),
    ],
)
def test_a_loss_near_that_of_guessing_or_flat_and_high(columns, is_found):
    report = diagnosed(history(every=500, **columns))
    assert ("at-chance" in faults(report)) == is_found
    assert not is_found or report["assessment"]["overall"] != "sound"


def test_weights_from_before_a_collapse_to_chance_are_not_at_chance():
    write_state([])
    rows = history(loss=falling(), eval_accuracy=[0.7, 0.85, 0.5, 0.5], eval_f1=[0.7, 0.85, 1 / 3, 1 / 3])
    assert answer(diagnosed(rows, **selected(500, 0.85)), "learned") == "yes"


@pytest.mark.parametrize(
    ("wer", "planned_steps", "is_found"),
    [
        ([100, 90, 80], 1000, True),
        ([100, 90, 79], 1000, False),
        ([100, 90, 82], 1050, True),
        ([100, 90, 82], 5000, False),
        ([95, 93, 94], 5000, True),
        ([1.04, 0.98, 1.01], 1000, True),
    ],
)
def test_transcripts_that_are_mostly_wrong(wer, planned_steps, is_found):
    report = diagnosed(history(loss=falling(), eval_wer=wer), max_steps=planned_steps)
    assert ("at-chance" in faults(report)) == is_found


def test_a_useless_wer_is_found_although_the_loss_leads():
    rows = history(loss=falling(), eval_loss=[3, 2, 1.5], eval_wer=[100, 92, 86], eval_cer=[90, 50, 40])
    report = diagnosed(rows, {"metrics": {"main": ["eval_loss"]}})
    assert finding(report, "high-wer")["series"] == "eval_wer"
    assert report["assessment"]["overall"] == "unclear"


@pytest.mark.parametrize(("wer", "cer"), [(0.1, None), (1.0, 0.1)])
def test_a_wer_that_equals_the_cer_suits_the_script(wer, cer):
    path = write_state(history(loss=falling(), eval_loss=[1, 0.5], eval_wer=[1.0, wer]))
    with path.with_name("predictions.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(
            [("reference", "prediction"), *[("今天天气很好我们出去", "今天天气很好我们出门")] * 20]
        )
    found = cer_of_unspaced_text(examined().facts)
    assert found is None if cer is None else math.isclose(found, cer)


def test_evaluations_without_a_loss_are_not_taken_for_none():
    write_state(history(loss=falling(), eval_runtime=[3, 3]))
    hint = examined().diagnosis.assessment.answers["kept"].hint
    assert "label_names" in hint


def test_scores_show_no_learning_of_a_saved_model_that_is_broken():
    path = write_state(history(loss=falling(), eval_wer=[0.4, 0.3, 0.2]))
    path.with_name("model.safetensors").write_bytes(b"not a model")
    report = examined().report.data
    assert (answer(report, "learned"), answer(report, "kept")) == ("unclear", "no")
    assert finding(report, "broken-weights")["series"] is None
    assert "model.safetensors" in finding(report, "broken-weights")["message"]
