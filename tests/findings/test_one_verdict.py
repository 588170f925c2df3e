"""Rules that hold for the verdict, the answers, the findings and the captions of every run."""

import re

import numpy as np
import pytest
from support import diagnosed, falling, faults, finding, history, write_arguments, write_state

import reportgen
from reportgen.builds.options import load_settings
from reportgen.builds.pipeline import examine
from reportgen.sources.find.discovery import requested_run

NUMBER = r"(-?\d[\d,]*\.?\d*(?:e-?\d+)?)%?"
MOVE = re.compile(rf"\b(fell|rose) from (?:about )?{NUMBER} to (?:about |a mean of )?{NUMBER}")


def curve(draw, rows):
    """A loss that may be flat, noisy, and have a spike, a lasting rise or NaN."""
    values = falling(rows, draw.choice([0, 0.02, 0.15]), draw.integers(1000))
    if draw.random() < 0.2:
        values = values - falling(rows, 0) + 1
    start, event = draw.integers(rows), draw.choice(["none", "none", "none", "spike", "rise", "rise", "nan"])
    if event == "spike":
        values[start] += draw.uniform(0, 6)
    elif event == "rise":
        values[start:] += np.linspace(0, draw.choice([0.05, 0.3, 2]), rows - start)
    elif event == "nan":
        values[start:] = np.nan
    return np.abs(values)


def report_of(seed):
    draw = np.random.default_rng(seed)
    evaluations = draw.choice([2, 4, 10, 20])
    columns = {"loss": curve(draw, draw.choice([20, 60, 200]))}
    if draw.random() < 0.8:
        columns["eval_loss"] = curve(draw, evaluations)
    if draw.random() < 0.6:
        errors = np.nan_to_num(curve(draw, evaluations) / 3, nan=1).clip(0, 1)
        columns |= {"eval_wer": errors} if draw.random() < 0.5 else {"eval_accuracy": 1 - errors}
        columns |= {
            "eval_runtime": [2] * evaluations,
            "eval_samples_per_second": [draw.choice([20, 900])] * evaluations,
        }
    rows, fields = history(**columns), {}
    if scored := [row for row in rows if np.isfinite(row.get("eval_loss", np.nan)) and seed % 2]:
        best = min(scored, key=lambda row: row["eval_loss"])
        fields = {"best_metric": best["eval_loss"], "best_model_checkpoint": f"checkpoint-{best['step']}"}
    write_state(rows, **fields)
    if draw.random() < 0.5:
        write_arguments(load_best_model_at_end=bool(fields))
    config = load_settings({})
    return examine(requested_run("run", None, config), config).report


@pytest.mark.parametrize("seed", range(400))
def test_the_rules(seed):
    report = report_of(seed)
    data, result = report.data, report.data["result"]
    overall, *questions = data["assessment"].values()
    _, learned, stable, kept = (one["answer"] for one in questions)
    sentences = [
        data["verdict"],
        *(one["evidence"] for one in questions),
        *(one["message"] for one in data["findings"]),
    ]
    prose = " ".join([*sentences, *(figure.caption for figure in report.figures)])

    assert (overall == "faulty") == ("no" in (learned, stable, kept))
    assert (learned, kept) != ("no", "yes")
    assert kept != "yes" or not re.search("(Prefer|Use) (the |a |an earlier )?checkpoint|[Gg]o back", prose)

    value, best = result["values"].get(result["main"]), data["series"].get(result["main"], {}).get("best")
    if value is not None and best and result["main"] != "loss":
        gap = abs(value - best["value"])
        assert kept != "yes" or gap <= max(0.1 * best["value"], 0.02)
        causes = {one["series"] for one in data["findings"] if one["severity"] != "info"}
        if gap == 0 and result["main"] != "eval_loss" and causes <= {"eval_loss"} and learned != "no":
            assert kept != "no"
            assert overall != "faulty"

    for verb, *ends in MOVE.findall(prose):
        start, end = (float(text.replace(",", "").rstrip(".")) for text in ends)
        assert start > end if verb == "fell" else start < end

    assert not re.search("fell|rose|ended at", data["assessment"]["learned"]["evidence"]) or learned != "yes"
    if learned == "yes":
        quoted = re.findall(r"(?:steps?|to) (\d[\d,]*\d|\d)", data["assessment"]["learned"]["evidence"])
        assert max(int(step.replace(",", "")) for step in quoted) <= result["step"]


@pytest.mark.parametrize("seed", range(30))
def test_a_late_first_evaluation_proves_no_lack_of_learning(seed):
    draw = np.random.default_rng(seed)
    eval_loss = draw.uniform(0.75, 1) + np.cumsum(draw.uniform(-0.002, draw.choice([0.002, 0.1]), draw.integers(3, 7)))
    loss = falling(int(draw.choice([6, 30, 200])), 0.01, seed) + draw.uniform(0, 1)
    assert answers(diagnosed(history(every=100, loss=loss, eval_loss=eval_loss)))[0] != "no"


@pytest.mark.parametrize("seed", range(30))
def test_no_single_row_of_the_training_loss_condemns(seed):
    draw = np.random.default_rng(seed)
    loss = falling(100, 0.02, seed)
    loss[draw.choice([0, 99, draw.integers(100)])] *= draw.choice([0.01, 0.3, 3, 30])
    assert "no" not in answers(diagnosed(history(loss=loss, eval_wer=[0.6, 0.4, 0.3, 0.28])))


@pytest.mark.parametrize("seed", range(30))
def test_a_missed_bound_is_an_error_that_changes_no_answer(seed):
    before = report_of(seed).data
    after = reportgen.diagnose("run", config={"expect": {"loss": {"max": -1}}})
    assert finding(after, "expectation")["severity"] == "error"
    assert after["assessment"] == before["assessment"]


def answers(report):
    return [one["answer"] for one in list(report["assessment"].values())[2:]]


def test_useless_weights_are_never_the_right_ones():
    report = diagnosed(history(loss=[0] * 8, eval_loss=[np.nan] * 8, eval_wer=[1] * 8))
    assert answers(report) == ["no", "no", "unclear"]


def test_a_last_leap_of_both_losses_is_no_overfitting():
    loss, wer = np.append(np.geomspace(1.2, 0.17, 16), 0.6), np.append(np.geomspace(0.7, 0.34, 16), 0.57)
    report = diagnosed(history(loss=loss, eval_loss=wer - 0.1, eval_wer=wer))
    assert "overfitting" not in faults(report)
    assert answers(report)[1:] == ["no", "no"]


@pytest.mark.parametrize(("examples", "kept"), [(20, "unclear"), (2000, "no")])
def test_a_gap_is_judged_by_the_size_of_the_eval_set(examples, kept):
    sizes = {"eval_runtime": [1] * 5, "eval_samples_per_second": [examples] * 5}
    report = diagnosed(history(loss=falling(), eval_map=[0.4, 0.7, 0.81, 0.75, 0.69], **sizes))
    assert answers(report)[2] == kept
