"""What happens at a resume is blamed on the resume, and a NaN dates from its first sign, in every kind of log."""

import csv
import json
import math
import re
from pathlib import Path

import numpy as np
import pytest
from curves import changed, then
from other_logs import BLANK, bar, save, scalar
from support import diagnosed, falling, faults, finding, history, write_state

import reportgen

NAN = math.nan
STEPS = np.arange(10, 1201, 10)
RESUME = 600
KINDS = ["state", "jsonl", "csv", "events", "console"]
KINDS_WITH_REPEATS = KINDS[1:]


def write_log(kind, rows):
    if kind == "state":
        return write_state(rows)
    if kind == "jsonl":
        return save("run/trainer_log.jsonl", "".join(f"{json.dumps(row)}\n" for row in rows))
    if kind == "csv":
        path = save("run/history.csv", "")
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
            writer.writeheader()
            writer.writerows(rows)
        return path
    if kind == "events":
        records = []
        for row in rows:
            for key in sorted(row.keys() - {"step"}):
                tag = key.replace("_", "/", 1) if key.startswith("eval_") else f"train/{key}"
                records.append(scalar(row["step"], tag, simple_value=row[key]))
        return save("run/events.out.tfevents.1.host", b"".join(records))

    total = rows[-1]["step"]
    text = bar(0, total)
    previous_step = 0
    for row in rows:
        if row["step"] < previous_step:
            text += "\n" + bar(0, total) + bar(row["step"] - 10, total)
        printed = {key: value for key, value in row.items() if key != "step"} | {"epoch": round(row["epoch"], 2)}
        text += f"{bar(row['step'], total)}{BLANK}{printed}\n{bar(row['step'], total)}"
        previous_step = row["step"]
    return save("run/train.log", text)


def report_of(kind, rows):
    return reportgen.diagnose(Path(write_log(kind, rows)))


def decay(planned=1210):
    return 1e-4 * (1 - STEPS / planned)


def at_resume(before, after):
    return np.where(STEPS <= RESUME, before, after)


def rows_of(loss=None, epoch=STEPS / 100, learning_rate=None, **columns):
    loss = falling(120) if loss is None else loss
    learning_rate = decay() if learning_rate is None else learning_rate
    rows = history(loss=loss, learning_rate=learning_rate, **columns)
    return [row | {"epoch": float(epoch[row["step"] // 10 - 1])} for row in rows]


def relaunched(rows):
    """The first launch got three rows past the checkpoint."""
    return [row for row in rows_of() if row["step"] <= RESUME + 30] + [row for row in rows if row["step"] > RESUME]


def ids(report):
    return [found["id"] for found in report["findings"]]


JUMPS = {
    "stays up": ("divergence", changed(falling(120), slice(60, None), 2.1)),
    "learns again slowly": ("divergence", then(falling(120)[:60], falling(400)[:60])),
    "comes back": ("loss-spike", changed(falling(120), slice(60, 63), [2, 1.4, 1])),
    "turns NaN": ("non-finite", changed(falling(120), slice(60, None), NAN)),
}


@pytest.mark.parametrize("kind", KINDS_WITH_REPEATS)
@pytest.mark.parametrize("shape", JUMPS)
def test_a_jump_at_a_resume_points_at_the_checkpoint(kind, shape):
    check, loss = JUMPS[shape]
    found = finding(report_of(kind, relaunched(rows_of(loss))), check)
    assert found["step"] == RESUME + 10
    assert "restored from step 600" in found["message"]
    assert "learning rate" not in found["message"]


@pytest.mark.parametrize("kind", KINDS_WITH_REPEATS)
@pytest.mark.parametrize(("check", "rows"), [("divergence", slice(80, None)), ("loss-spike", 80)])
def test_a_jump_long_after_a_resume_points_at_the_rate(kind, check, rows):
    message = finding(report_of(kind, relaunched(rows_of(changed(falling(120), rows, 3)))), check)["message"]
    assert "learning rate" in message
    assert "resume" not in message


@pytest.mark.parametrize("kind", KINDS_WITH_REPEATS)
def test_a_smooth_resume_has_no_finding(kind):
    assert ids(report_of(kind, relaunched(rows_of()))) == []


def test_a_restart_of_the_rate_does_not_excuse_lost_weights():
    rates = np.tile(decay()[:60], 2)
    lost = relaunched(rows_of(JUMPS["comes back"][1], learning_rate=rates))
    assert "restored" in finding(report_of("jsonl", lost), "loss-spike")["message"]
    kept = relaunched(rows_of(changed(falling(120), 60, 1.0), learning_rate=rates))
    assert faults(report_of("jsonl", kept)) == []


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("steps_per_epoch", "planned"), [(200, 2400), (120, 1210), (50, 1210)])
def test_a_break_in_the_epoch_points_at_the_batch_size(kind, steps_per_epoch, planned):
    epoch = at_resume(STEPS / 100, STEPS / steps_per_epoch)
    report = report_of(kind, rows_of(epoch=epoch, learning_rate=at_resume(decay(), decay(planned))))
    found = finding(report, "schedule")
    assert (faults(report), found["step"]) == ([], RESUME + 10)
    assert f"about 100 steps before, and about {steps_per_epoch} after" in found["message"]
    assert "batch size" in found["message"]
    assert "scheduler" not in found["message"]


@pytest.mark.parametrize("steps_per_epoch", [200, 50])
def test_a_break_in_the_epoch_shows_a_resume_in_a_state(steps_per_epoch):
    rows = rows_of(JUMPS["stays up"][1], epoch=at_resume(STEPS / 100, STEPS / steps_per_epoch))
    message = finding(diagnosed(rows), "divergence")["message"]
    assert "resume from step 600" in message
    assert "batch size" in message


@pytest.mark.parametrize("kind", ["state", "jsonl", "console"])
@pytest.mark.parametrize(
    "epoch",
    [STEPS / 100, STEPS / 90_000, (STEPS / 7000).round(2), STEPS // 500 + STEPS % 500 / 1200, np.ceil(STEPS / 300)],
    ids=["plain", "tiny", "rounded", "streamed", "whole"],
)
def test_an_ordinary_epoch_has_no_break(kind, epoch):
    assert "schedule" not in ids(report_of(kind, rows_of(epoch=epoch)))


@pytest.mark.parametrize(
    ("rates", "is_lost"),
    [
        (np.tile(decay()[:60], 2), True),
        (np.tile(np.minimum(decay(), STEPS * 1e-6)[:60], 2), True),
        (at_resume(decay(), decay(3000)), False),
    ],
    ids=["from the peak", "with a warm-up", "more epochs"],
)
def test_only_a_rate_that_repeats_its_start_points_at_a_lost_scheduler(rates, is_lost):
    message = finding(diagnosed(rows_of(learning_rate=rates)), "schedule")["message"]
    assert ("scheduler's state" in message) == is_lost
    assert ("more planned steps" in message) != is_lost


BREAKS_AT_810 = changed(falling(120), slice(80, None), 0)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("eval_loss", "onset", "advised_steps"),
    [
        ([NAN, NAN, NAN, NAN], 300, []),
        ([1, NAN, NAN, NAN], 600, ["300"]),
        ([1, 0.8, NAN, NAN], 810, ["600"]),
        ([1, 7, NAN, NAN], 810, ["300"]),
    ],
)
def test_a_nan_dates_from_its_first_sign(kind, eval_loss, onset, advised_steps):
    found = finding(report_of(kind, rows_of(BREAKS_AT_810, eval_loss=eval_loss)), "non-finite")
    assert (found["severity"], found["step"]) == ("error", onset)
    assert re.findall(r"checkpoint from step (\d+)", found["message"]) == advised_steps


def test_no_checkpoint_is_advised_if_none_is_good():
    rows = rows_of(BREAKS_AT_810, eval_loss=[1, 0.8, NAN, NAN], eval_wer=[1, 1, 1, 1])
    assert "checkpoint" not in finding(diagnosed(rows), "non-finite")["message"]


def test_no_checkpoint_is_advised_without_an_evaluation():
    assert "checkpoint" not in finding(diagnosed(rows_of(BREAKS_AT_810)), "non-finite")["message"]


def test_an_eval_loss_that_is_nan_while_the_model_improves_does_not_date_the_break():
    rows = rows_of(BREAKS_AT_810, eval_loss=[NAN] * 6, eval_accuracy=[0.6, 0.8, 0.88, 0.9, 0.5, 0.5])
    found = finding(diagnosed(rows), "non-finite")
    assert found["step"] == 810
    assert "checkpoint from step 600" in found["message"]
