"""The result and the verdict: one answer, in every format."""

import html
import json
import math
import re
from pathlib import Path

import numpy as np
import pytest
from support import CASES, diagnosed, falling, faults, history, markdown_of, tree, write_arguments, write_state

import reportgen

WER = [0.4, 0.3, 0.25, 0.26]
WRONG_BEST = {"best_metric": 0.4, "best_model_checkpoint": "checkpoint-250", "best_global_step": 250}


def test_all_formats_give_one_result(cli):
    for name in "ab":
        write_arguments(
            write_state(history(loss=falling(), eval_wer=WER), f"runs/{name}/trainer_state.json", **WRONG_BEST).parent,
            load_best_model_at_end=True,
        )
    verdict = "WER is 40.00% for the saved model (step 250). The best WER was 25.00% at step 750."
    shown = [cli("build", "runs").out, cli("diagnose", "runs/a").out]
    card = reportgen.card("runs/a", task="t", dataset="d").text
    files = {name: contents.decode(errors="replace") for name, contents in tree("output").items()}
    assert json.loads(files["a/report.json"])["findings"][0]["title"] in card
    assert "| 40.00% |" in card
    for text in (*shown, files["a/report.json"]):
        assert verdict in text
    for page in (files["a/report.md"], html.unescape(files["a/report.html"])):
        assert re.search(r"WER\D*40\.00%.*?checkpoint-250.*?The best WER was 25\.00% at step 750", page, re.DOTALL)
    result = json.loads(files["a/report.json"])["result"]
    weights = {"weights": "best", "assumed": False, "step": 250, "scored_at": 250, "recent_mean": None}
    support = {"before": {}, "examples": None, "test": {}, "interval": None}
    expected = (
        weights | support | {"main": "eval_wer", "values": {"eval_wer": 0.4}, "basis": "configured", "doubts": []}
    )
    assert expected.items() <= result.items()
    assert json.loads(files["index.json"])["runs"][0]["result"] == result
    assert "value: 0.4\n" in card
    for text in (files["index.md"], files["index.html"]):
        assert re.search(r"\d+\.\d\d%", text.partition("</style>")[2] or text)[0] == "40.00%"


@pytest.mark.parametrize(
    ("case", "main", "absent"),
    [
        ("training-set-as-eval-set", "eval_val_f1_macro", "eval_train_f1_macro"),
        ("training-set-evaluated-each-epoch", "eval_matthews_correlation", "train_matthews_correlation"),
        ("test-set-mid-log", "eval_f1_macro", "test_f1_macro"),
    ],
)
def test_a_held_out_set_leads(case, main, absent):
    result = reportgen.diagnose(CASES / f"{case}.json")["result"]
    assert result["main"] == main
    assert absent not in result["values"]


def test_the_training_set_never_leads():
    assert diagnosed(history(loss=[2, 1], eval_train_f1=[0.9, 1]))["result"]["values"] == {"loss": 1}


def test_scores_from_an_earlier_step_say_so():
    report = diagnosed(history(eval_f1=[0.5, 0.6]), global_step=25, max_steps=25)
    assert "F1 is 0.6 at step 20. The log has no evaluation of the final model (step 25)." in report["verdict"]
    assert (report["result"]["step"], report["result"]["scored_at"]) == (25, 20)


def test_an_evaluation_before_training_is_no_result():
    assert diagnosed([{"step": 0, "eval_f1": 0.1}, *history(loss=[2, 1])])["result"]["main"] == "loss"


def test_weights_that_broke_after_their_last_evaluation_have_no_score():
    rows = [*history(loss=[2, 1], eval_f1=[0.5, 0.6]), *({"step": step, "loss": math.nan} for step in (30, 40))]
    report = diagnosed(rows)
    assert report["result"]["values"] == {"eval_f1": None}
    assert "has no usable F1. The best F1 was 0.6 at step 20." in report["verdict"]


def test_a_checkpoint_that_was_never_written_is_not_called_saved():
    write_state(history(eval_loss=[1, 0.5, 0.7]), best_metric=0.5, best_model_checkpoint="checkpoint-20", save_steps=30)
    write_arguments(save_strategy="steps", load_best_model_at_end=True)
    text = markdown_of("run")
    assert "saved no checkpoint for it" in text
    assert "Validation loss: **0.7**\n\nThe result is for the final model" in text


def test_a_partly_nan_window_is_no_last_finite_loss():
    assert reportgen.diagnose(CASES / "nan-logged-as-zero.json")["series"]["loss"]["last"]["step"] == 220


@pytest.mark.parametrize(("kept", "spared"), [(500, True), (1000, False)])
def test_the_verdict_says_whether_a_fault_reaches_the_kept_weights(kept, spared):
    rows = history(loss=np.append(falling(60), np.full(40, 5)), eval_loss=[1, 0.7, 5, 5], eval_f1=[0.1, 0.5, 0.2, 0.4])
    best = {"best_metric": 0.5 if spared else 0.4, "best_model_checkpoint": f"checkpoint-{kept}"}
    write_state(rows)
    write_arguments(load_best_model_at_end=True)
    assert ("does not affect the saved model" in diagnosed(rows, **best)["verdict"]) == spared


@pytest.mark.parametrize(
    ("rows", "says"),
    [
        (history(loss=falling()), "Healthy."),
        (history(eval_f1=np.linspace(0.2, 0.9, 20)), "Healthy."),
        ([], "Unclear."),
        (history(loss=[2]), "Unclear."),
    ],
)
def test_a_run_is_called_healthy_only_if_its_log_shows_that(rows, says):
    assert diagnosed(rows)["verdict"].startswith(says)


def test_each_check_says_how_it_ended():
    config = {"findings": {"loss-spike": {"enabled": False}}}
    report = diagnosed(history(loss=falling(), eval_loss=[1, 0.7]), config)
    assert report["checks"].items() >= {
        ("divergence", "passed"), ("grad-spike", "not-logged"), ("overfitting", "too-short"),
        ("wrong-best", "not-applicable"), ("loss-spike", "switched-off"),
    }  # fmt: skip
    assert {"grad-spike", "overfitting"} <= set(report["unchecked"])
    assert "divergence" not in report["unchecked"]


def test_the_ranking_does_not_depend_on_the_order_of_the_arguments():
    runs = [
        write_state(history(eval_f1=[0.1, score]), f"{name}.json")
        for name, score in zip("abc", [0.5, 0.7, 0.5], strict=True)
    ]
    reportgen.build(runs, "one", formats="md,json")
    reportgen.build(runs[::-1], "other", formats="md,json")
    assert tree("one") == tree("other")
    assert "b has the best F1" in Path("one/index.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(("most", "passes"), [(0.1, False), (0.14, True)])
def test_an_expectation_is_held_against_the_reported_value(most, passes):
    rows = history(loss=[*np.linspace(1, 0.15, 90), *[0.14] * 9, 0.04])
    assert (faults(diagnosed(rows, {"expect": {"loss": {"max": most}}})) == []) == passes


@pytest.mark.parametrize("level", ["unclear", "warning", "error"])
def test_an_error_after_the_saved_checkpoint_fails_every_level(cli, level):
    rows = history(loss=[*falling(80), *[math.nan] * 20], eval_f1=[0.2, 0.5, 0.8, math.nan])
    write_state(rows, best_metric=0.8, best_model_checkpoint="checkpoint-750")
    write_arguments(load_best_model_at_end=True)
    assert reportgen.diagnose("run")["assessment"]["overall"] == "sound"
    assert cli("diagnose", "run", "--fail-on", level).code == 1


@pytest.mark.parametrize(
    ("tested", "says"),
    [
        ({"test_wer": 16.28}, "Test WER is 16.28%."),
        ({"test_loss": 0.25}, "Test loss is 0.25."),
        ({}, "WER is 2.63% for the final model (step 30)."),
    ],
)
def test_the_verdict_gives_the_test_score(tested, says):
    write_state(history(eval_wer=[40, 10, 2.63])).with_name("test_results.json").write_text(json.dumps(tested))
    report = reportgen.diagnose("run")
    assert report["verdict"].endswith(says)
    assert report["result"]["main"] == "eval_wer"


def test_a_test_score_leads_on_request():
    write_state(history(eval_wer=[40, 10, 2.63])).with_name("test_results.json").write_text('{"test_wer": 16.28}')
    report = reportgen.diagnose("run", config={"metrics": {"main": ["test_wer"]}})
    assert report["result"]["main"] == "test_wer"
    assert "WER (test) is 16.28%" in report["verdict"]
