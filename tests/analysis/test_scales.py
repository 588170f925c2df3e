"""Whether a share is a fraction or in percent is decided once, or left open."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import diagnosed, falling, history, markdown_of, write_state

import reportgen

AMBIGUOUS = [2.9, 2.0, 1.4, 1.12]


def units(report):
    return [series["unit"] for name, series in report["series"].items() if name not in ("loss", "eval_loss")]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"eval_wer": AMBIGUOUS, "eval_loss": [0.09, 0.05, 0.04, 0.03]}, ["percent"]),
        ({"eval_wer": [2.3, 1.71], "eval_cer": [1.2, 0.95], "eval_loss": [4, 3.5]}, ["fraction", "fraction"]),
        ({"eval_wer": [3.4, 3.1], "eval_cer": [0.7, 0.61]}, ["percent", "percent"]),
        ({"eval_wer": [40, 1.1, 1.05, 1.02]}, ["percent"]),
        ({"eval_wer": [1.3, 1.2], "eval_cer": [25, 0.4]}, ["percent", "percent"]),
        ({"eval_wer": [30, 25], "eval_cer": [0.08, 0.07]}, ["fraction", "percent"]),
        ({"eval_wer": [4.5, 1.2, 0.5, 0.3], "eval_cer": [2, 0.6, 0.2, 0.1]}, ["fraction", "fraction"]),
        ({"eval_wer": [0.9, 0.8]}, ["fraction"]),
        ({"eval_wer": [1.1, 1, 1, 1]}, ["fraction"]),
        ({"eval_wer": [30, 25], "eval_loss": [19, 18]}, ["percent"]),
        ({"eval_wer (%)": [0.9, 0.8]}, ["percent"]),
        ({"eval_f1_pct": [0.9, 0.8]}, ["percent"]),
        ({"eval_acc@1 [%]": [0.9, 0.8]}, ["percent"]),
        ({"eval_recall@1%fpr": [0.3, 0.8]}, ["fraction"]),
        ({"eval_recall@0.1%": [0.3, 0.8]}, ["fraction"]),
        ({"eval_precision_at_top_5_percent": [0.3, 0.8]}, ["fraction"]),
        ({"eval_wer": [2.4, 0.45], "eval_loss": [0.2, 0.06]}, [None]),
        ({"eval_wer": [0.9, 0.3], "eval_loss": [0.1, 0.04]}, [None]),
        ({"eval_wer": [2.4, 0.45], "eval_loss": [2, 0.4]}, ["fraction"]),
        ({"eval_ter": [1.2, 0.6]}, [None]),
        ({"eval_ter": [80, 45]}, ["percent"]),
        ({"eval_eer": [1.2, 0.6]}, ["percent"]),
        ({"eval_wer": AMBIGUOUS}, [None]),
        ({"eval_wer": AMBIGUOUS, "eval_cer": [0.9, 0.7, 0.6, 0.5]}, [None, None]),
        ({"eval_wer": [60, 2], "eval_loss": [4, 3]}, [None]),
        ({"eval_accuracy": [0.5, 0.9], "eval_f1": [50, 90]}, ["fraction", "percent"]),
        ({"eval_rouge1": [8, 12], "eval_rouge2": [0.5, 0.9]}, ["percent", "percent"]),
        ({"eval_bleu": [0.2, 0.7], "eval_loss": [6, 5]}, ["percent"]),
        ({"eval_bleu": [0.2, 0.3], "eval_loss": [1.5, 1.2]}, ["fraction"]),
        ({"eval_bleu": [0.2, 0.7]}, [None]),
    ],
)
def test_the_values_decide_the_scale_or_leave_it_open(columns, expected):
    assert units(diagnosed(history(**columns))) == expected


def test_a_good_model_is_sound_and_a_failed_one_is_not():
    good = diagnosed(history(loss=falling(), eval_wer=AMBIGUOUS, eval_loss=[0.09, 0.05, 0.04, 0.03]))
    assert "WER is 1.12%" in good["verdict"]
    assert good["assessment"]["overall"] == "sound"
    failed = diagnosed(history(loss=falling(), eval_wer=[2.3, 1.71], eval_cer=[1.2, 0.95], eval_loss=[4, 3.5]))
    assert "WER is 171.00%" in failed["verdict"]
    assert failed["assessment"]["overall"] != "sound"


def test_an_unknown_scale_is_shown_as_logged_with_one_notice():
    report = diagnosed(history(loss=falling(), eval_wer=AMBIGUOUS, eval_cer=np.divide(AMBIGUOUS, 2)))
    (notice,) = report["notices"]
    assert "metrics.units" in notice
    assert "WER is 1.12 " in report["verdict"]
    assert report["assessment"]["overall"] == "unclear"
    assert "%" not in markdown_of("run")
    settled = reportgen.diagnose("run", config={"metrics": {"units": {"wer": "percent"}}})
    assert (units(settled), settled["notices"], settled["assessment"]["overall"]) == (["percent"] * 2, [], "sound")


@pytest.mark.parametrize(("heard", "unit"), [("a " * 99 + "b", "percent"), ("b " * 112, "fraction")])
def test_saved_predictions_show_the_scale(heard, unit):
    write_state(history(eval_wer=AMBIGUOUS))
    Path("run/predictions.json").write_text(json.dumps({"references": ["a " * 100], "predictions": [heard]}))
    assert units(reportgen.diagnose("run")) == [unit]


@pytest.mark.parametrize(("stated", "unit"), [("1.12%", "percent"), ("112 %", "fraction"), ("1.12", None)])
def test_the_card_shows_the_scale(stated, unit):
    write_state(history(eval_wer=AMBIGUOUS))
    Path("run/README.md").write_text(f"It reaches a WER of {stated} on clean speech.")
    assert units(reportgen.diagnose("run")) == [unit]


@pytest.mark.parametrize(
    ("table", "unit"),
    [
        ("epoch,eval_wer\n1,0.9%\n2,0.8%\n", "percent"),
        ("epoch,metric,value\n1,eval_wer,0.9%\n2,eval_wer,0.8%\n2,loss,1\n", "percent"),
        ("epoch,eval_wer\n1,0.9\n2,0.8\n", "fraction"),
    ],
)
def test_a_percent_sign_in_a_table_shows_the_scale(table, unit):
    Path("log.csv").write_text(table)
    assert units(reportgen.diagnose("log.csv")) == [unit]


def test_a_test_score_has_the_scale_of_its_curve():
    write_state(history(eval_wer=[30, 4])).with_name("test_results.json").write_text('{"test_wer": 0.9}')
    assert "0.90%" in markdown_of("run")
    assert "90.00%" not in markdown_of("run")


def ranks(**runs):
    for name, columns in runs.items():
        write_state(history(**columns), f"runs/{name}/trainer_state.json")
    reportgen.build("runs", formats="json,md")
    return {group["name"]: group["rank"] for group in json.loads(Path("output/index.json").read_bytes())["groups"]}


def test_a_collapse_is_not_ranked_as_a_fraction():
    runs = {"a": {"eval_f1": [0.1, 0.9]}, "b": {"eval_f1": [50, 80]}, "c": {"eval_f1": [50, 70]}}
    assert ranks(**runs) == {"a": None, "b": 1, "c": 2}


def test_a_run_on_an_unknown_scale_is_not_ranked_with_known_ones():
    runs = {"a": {"eval_wer": [50, 30]}, "b": {"eval_wer": [30, 20]}, "c": {"eval_wer": AMBIGUOUS}}
    assert ranks(**runs) == {"b": 1, "a": 2, "c": None}
