"""Cells, columns and lines that look like something they are not."""

import json
from pathlib import Path

import numpy as np
import pytest
from other_logs import console_of, save
from support import falling, faults, history, write_state

import reportgen
from reportgen.sources.formats import kinds


def table(*lines, ending="\n"):
    return reportgen.diagnose(save("log.csv", "\n".join(lines) + ending))


def points(report):
    return {name: (one["points"], one["non_finite"]) for name, one in report["series"].items()}


def test_nan_in_place_of_an_empty_cell():
    lines = [f"{step},{2 / step},{1 / step if step % 5 == 0 else 'NaN'}" for step in range(1, 21)]
    assert points(table("step,loss,eval_loss", *lines)) == {"loss": (20, 0), "eval_loss": (4, 0)}
    broken = table("step,loss,eval_loss", *lines, "21,NaN,NaN", "22,NaN,NaN", "23,NaN,NaN")
    assert points(broken)["loss"] == (23, 3)
    assert faults(broken) == ["non-finite"]


def test_a_real_nan_evaluation_stays():
    lines = [f"{step},{2 / step},{1 / step if step < 6 else 'nan'}" for step in range(1, 11)]
    assert points(table("step,loss,eval_loss", *lines))["eval_loss"] == (10, 5)


def test_an_accuracy_that_starts_at_zero_stays():
    lines = [f"{step},{2 / step},{max(step - 5, 0) / 10}" for step in range(1, 11)]
    assert points(table("step,loss,eval_accuracy", *lines))["eval_accuracy"] == (10, 0)


@pytest.mark.parametrize(("last", "rows"), [("6,0.4", 6), ("6,0.425", 6), ("6,0.", 5), ("6,0", 5)])
def test_a_last_line_without_its_line_break(last, rows):
    report = table("step,loss", "1,0.91", "2,0.82", "3,0.73", "4,0.64", "5,0.55", last, ending="")
    assert points(report) == {"loss": (rows, 0)}


def test_two_columns_with_one_title():
    report = table("step,loss,loss", "1,2,3", "2,1,2.5")
    assert [one["last"]["value"] for one in report["series"].values()] == [1, 2.5]
    assert "Several columns are called loss" in report["notices"][0]


def test_titles_in_title_case():
    report = table("Step,Training Loss,Validation Loss,Learning Rate,Grad Norm,Wer", "1,2,3,.1,1,.5", "2,1,2,.1,1,.4")
    roles = {"training-loss", "eval-loss", "learning-rate", "gradient-norm", "metric"}
    assert {one["role"] for one in report["series"].values()} == roles
    assert report["result"]["main"] == "Wer"


@pytest.mark.parametrize(("name", "words"), [("train.log", "printed rows"), ("notes.md", "Training results")])
def test_a_file_with_no_rows_says_what_was_looked_for(cli, name, words):
    assert words in cli("diagnose", str(save(name, "Nothing to see.\n"))).err


def test_a_card_that_quotes_our_marker_keeps_its_table():
    rows = "| Training Loss | Step | Validation Loss |\n|:-:|:-:|:-:|\n| 2.0 | 10 | 1.5 |\n| 1.0 | 20 | 0.9 |\n"
    save("run/README.md", f"Add `<!-- reportgen:start -->` below.\n\n### Training results\n\n{rows}")
    assert reportgen.diagnose("run")["result"]["values"] == {"eval_loss": 0.9}


def test_an_error_in_stderr_that_training_outlived():
    rows = [*history(loss=falling(20)), {"train_runtime": 9.0, "train_loss": 0.8, "step": 200}]
    save("job.out", console_of(rows, 200, bars=False))
    save("job.err", 'Traceback (most recent call last):\n  File "t.py", line 9, in training_step\nValueError: batch\n')
    assert reportgen.diagnose("job.out")["checks"]["crash"] == "not-applicable"


def test_columns_that_may_each_be_the_prediction_give_no_score():
    write_state(history(loss=falling(), eval_accuracy=[0.5, 0.8]))
    guesses = np.random.default_rng(0).integers(2, size=(3, 40)).tolist()
    save("run/predictions.json", json.dumps(dict(zip(("label", "pred", "predicted"), guesses, strict=True))))
    report = reportgen.diagnose("run")
    assert report["predictions"] is None
    assert "predictions.prediction" in report["notices"][0]
    assert reportgen.diagnose("run", config={"predictions": {"prediction": "pred"}})["predictions"]["kind"] == "labels"


def test_each_file_is_parsed_once(monkeypatch):
    save("logs/sweep.csv", "run,step,loss\n" + "".join(f"{run},{step},1\n" for run in "abc" for step in (1, 2)))
    for seed in (1, 2):
        save(f"jobs/{seed}.out", console_of(history(loss=falling(20, seed=seed)), 200))
    parsed, resolve = [], kinds.resolve_name

    def counting(name):
        return lambda path, *others: parsed.append(Path(path).name) or resolve(name)(path, *others)

    monkeypatch.setattr(kinds, "resolve_name", counting)
    assert len(reportgen.build(["logs", "jobs"], formats="json", jobs=1).reports) == 5
    assert sorted(parsed) == ["1.out", "2.out", "sweep.csv"]
