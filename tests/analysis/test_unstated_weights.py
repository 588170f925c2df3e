"""A log without a state says which weights were left only if it shows that."""

import json
from pathlib import Path

import pytest
from support import tree

import reportgen

LOSSES = {10: 0.9, 20: 0.5, 30: 0.7}


def card(stated_loss):
    lines = "".join(f"| {loss + 1} | {step / 10} | {step} | {loss} |\n" for step, loss in LOSSES.items())
    Path("README.md").write_text(
        f"It achieves the following results on the evaluation set:\n- Loss: {stated_loss}\n\n### Training results\n\n"
        f"| Training Loss | Epoch | Step | Validation Loss |\n|-|-|-|-|\n{lines}"
    )
    return "README.md"


def table():
    lines = "".join(f"{step},{loss + 1},{loss}\n" for step, loss in LOSSES.items())
    Path("metrics.csv").write_text(f"step,loss,eval_loss\n{lines}")
    return "metrics.csv"


def json_lines(loss_afterwards=None):
    rows = []
    for step, loss in LOSSES.items():
        rows += [{"step": step, "loss": loss + 1}, {"step": step, "eval_loss": loss}]
    rows.append({"step": 30, "train_loss": 1.7, "train_runtime": 9, "total_flos": 0})
    if loss_afterwards:
        rows.append({"step": 30, "eval_loss": loss_afterwards})
    Path("log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return "log.jsonl"


@pytest.mark.parametrize(
    ("write", "weights", "step", "is_assumed"),
    [
        (table, "last", 30, True),
        (json_lines, "last", 30, True),
        (lambda: json_lines(0.7), "last", 30, False),
        (lambda: json_lines(0.5), "best", 20, False),
        (lambda: card(0.7), "last", 30, True),  # A card states its last row unless an evaluation followed.
        (lambda: card(0.5), "best", 20, False),
    ],
)
def test_only_an_evaluation_after_training_shows_the_weights(write, weights, step, is_assumed):
    result = reportgen.diagnose(write())["result"]
    assert (result["weights"], result["step"], result["assumed"]) == (weights, step, is_assumed)


@pytest.mark.parametrize("write", [table, json_lines, lambda: card(0.7)])
def test_no_page_names_weights_that_the_log_does_not_show(write):
    reportgen.build(write(), formats=["html", "md", "json"])
    text = b"".join(tree("output").values()).lower()
    assert b"the last evaluation (step 30)" in text
    for claim in (b"final weights", b"last weights", b"latest weights", b"the saved weights", b"the weights are"):
        assert claim not in text


@pytest.mark.parametrize(("score", "weights", "step"), [(18.85728, "best", 2), (55.5, "last", 3)])
def test_a_loaded_checkpoint_is_placed_by_its_score_in_a_log_without_steps(score, weights, step):
    lines = []
    for epoch, wer in enumerate(["31.02", "18.86", "25.5"], 1):
        lines.append({"loss": str(2 / epoch), "epoch": str(epoch)})
        lines.append({"eval_wer": wer, "eval_runtime": "1", "epoch": str(epoch)})
    lines.append(f"Loading best model from out/checkpoint-700 (score: {score}).")
    lines.append({"train_runtime": "9", "train_loss": "1.2", "epoch": "3"})
    Path("train.log").write_text("".join(f"{line}\n" for line in lines))
    result = reportgen.diagnose("train.log")["result"]
    assert (result["weights"], result["step"], result["assumed"]) == (weights, step, weights == "last")


def test_a_decline_is_no_fault_of_weights_that_are_not_known():
    assessment = reportgen.diagnose(table())["assessment"]
    assert (assessment["overall"], assessment["kept"]["answer"]) == ("unclear", "unclear")
