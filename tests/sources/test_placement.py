"""Rows that are out of order, abandoned, or without a step of their own."""

import json

import numpy as np
import pytest
from support import CASES, diagnosed, falling, faults, history, write_state

import reportgen

FIRST = history(loss=[*falling(30), *[5] * 20], eval_loss=[1, 0.8, 0.7, 5, 5])
RESUMED = [row for row in history(loss=falling(40), eval_loss=[1, 0.8, 0.7, 0.6]) if row["step"] > 200]


@pytest.mark.parametrize("global_step", [400, None], ids=["state", "no header"])
def test_the_branch_that_a_resume_abandoned_is_left_out(global_step):
    report = diagnosed(FIRST + RESUMED, global_step=global_step)
    assert [report["series"][name]["points"] for name in ("loss", "eval_loss")] == [40, 4]
    assert (report["global_step"], faults(report)) == (400, [])
    assert "resumed from step 200. Left out 30 rows" in report["notices"][0]


def test_an_evaluation_of_the_checkpoint_keeps_that_steps_loss():
    run = reportgen.load(write_state([*FIRST, {"step": 200, "eval_loss": 0.8}, *RESUMED], global_step=400))
    assert run.series["loss"].steps.tolist() == list(range(10, 401, 10))


@pytest.mark.parametrize(("global_step", "points"), [(210, 21), (500, 50)], ids=["resumed", "a stray row"])
def test_of_one_repeated_row_the_header_tells(global_step, points):
    assert diagnosed(FIRST + RESUMED[:1], global_step=global_step)["series"]["loss"]["points"] == points


@pytest.mark.parametrize(
    "disorder",
    [
        lambda rows: rows[::-1],
        lambda rows: rows[20:] + rows[:20],
        lambda rows: rows[:10] + rows[30:] + rows[10:30],
        lambda rows: rows[:30] + rows[5:8] + rows[30:],
        lambda rows: list(np.random.default_rng(0).permutation(rows + rows[:9])),
    ],
    ids=["reversed", "halves swapped", "a stretch late", "a stretch twice", "shuffled"],
)
def test_mere_disorder_is_sorted(disorder):
    run = reportgen.load(write_state(disorder(history(loss=falling(40)))))
    assert run.series["loss"].values.tolist() == falling(40).tolist()
    assert "out of order" in run.notices[0]


def test_rows_grouped_by_key_are_no_resume():
    report = diagnosed(history(loss=[3, 2, 1]) + history(learning_rate=[3, 2, 1]))
    assert [series["points"] for series in report["series"].values()] == [3, 3]
    assert report["notices"] == []


def test_a_step_that_never_advances_is_taken_from_the_epoch():
    run = reportgen.load(CASES / "step-always-zero.json")
    assert run.series["loss"].steps.tolist() == list(range(25, 801, 25))
    assert (run.status, len(run.series["eval_loss"])) == ("finished", 8)


def test_without_epochs_the_order_stands_in_for_the_step():
    run = reportgen.load(
        write_state([row | {"step": 0} for row in history(loss=[4, 3, 2, 1], eval_loss=[2, 1])], max_steps=99)
    )
    assert (run.series["loss"].steps.tolist(), run.series["eval_loss"].steps.tolist()) == ([1, 2, 3, 4], [2, 4])
    assert run.status == "unknown"
    assert "in order" in run.notices[0]


@pytest.mark.parametrize("until", [180, 900])
def test_evaluations_of_the_training_set_are_curves_and_no_summary(until):
    state = json.loads((CASES / "training-set-evaluated-each-epoch.json").read_text())
    report = diagnosed([row for row in state["log_history"] if row["step"] <= until], max_steps=900)
    assert report["series"]["train_matthews_correlation"]["points"] == until // 180
    runtimes = [final["values"]["train_runtime"] for final in report["final"]]
    assert (report["status"], runtimes) == {180: ("incomplete", []), 900: ("finished", [583.3411])}[until]
