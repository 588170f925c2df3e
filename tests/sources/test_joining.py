"""Launches are joined in one place, so the same rows give the same run in every kind of log that can hold them."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from other_logs import console_of, events_of, save, scalar
from support import falling, history, write_state

import reportgen
from reportgen.sources.formats.launch import rows_to_blocks
from reportgen.sources.formats.logged_arguments import plan_from_arguments


def test_a_summary_counts_although_no_row_came_before_it():
    write_state([], "run/checkpoint-220/trainer_state.json", global_step=220, max_steps=220)
    save("run/runs/a/events.out.tfevents.1.host", events_of([{"step": 0, "eval_loss": 2.0}]))
    save("run/runs/b/events.out.tfevents.2.host", events_of([{"step": 220, "train_runtime": 9.0, "train_loss": 0.5}]))
    run = reportgen.load("run")
    assert (run.status, run.summary.mean_loss) == ("finished", 0.5)


def launches_of(seed):
    """Up to three launches. Each but the last dies at least two rows past the checkpoint that the next one loads."""
    draw = np.random.default_rng(seed)
    every = int(draw.choice([5, 10, 25]))
    losses = falling(600 // every, seed=seed).round(4)
    rows = history(every=every, loss=losses, eval_loss=draw.uniform(0.4, 0.9, 6).round(4))
    rows = [row | {"learning_rate": 1e-4, "grad_norm": 1.0} if "loss" in row else row for row in rows]
    checkpoints = sorted(draw.choice([100, 200, 300, 400], seed % 3, replace=False).tolist())

    launches = []
    start = 0
    for checkpoint in checkpoints:
        died_at = checkpoint + every * int(draw.integers(2, 6))
        kept = [row for row in rows if start < row["step"] <= checkpoint]
        abandoned = [row | {"loss": 9.0} for row in rows if checkpoint < row["step"] <= died_at and "loss" in row]
        launches.append(kept + abandoned)
        start = checkpoint
    summary = {"train_runtime": 60.0, "train_loss": 1.0, "step": 600}
    launches.append([*(row for row in rows if row["step"] > start), summary])
    return launches, rows, checkpoints


def in_a_row(launches):
    return [row | {"epoch": row["step"] / 100} for launch in launches for row in launch]


def as_state(launches):
    write_state(in_a_row(launches))


def as_log_history(launches):
    save("run/trainer_state.json", json.dumps(in_a_row(launches)))


def as_json_lines(launches):
    save("run/log.jsonl", "".join(json.dumps(row) + "\n" for row in in_a_row(launches)))


def as_json_lines_of_each_launch(launches):
    for number, launch in enumerate(launches):
        save(f"run/log-{number}.jsonl", "".join(json.dumps(row) + "\n" for row in in_a_row([launch])))


def as_table(launches):
    rows = in_a_row(launches)
    with save("run/log.csv", "").open("w", newline="") as file:
        writer = csv.DictWriter(file, dict.fromkeys(key for row in rows for key in row))
        writer.writeheader()
        writer.writerows(rows)


def as_one_event_file(launches):
    save("run/events.out.tfevents.1.host", events_of(in_a_row(launches)))


def as_event_files(launches):
    for number, launch in enumerate(launches):
        save(f"run/runs/Mar01_10-00-0{number}_host/events.out.tfevents.{number}.host", events_of(launch))


def as_console(launches):
    save("run/train.log", "".join(console_of(launch, 600) + "\n" for launch in launches))


KINDS = [
    as_state,
    as_log_history,
    as_json_lines,
    as_json_lines_of_each_launch,
    as_table,
    as_one_event_file,
    as_event_files,
    as_console,
]


def read(write, launches):
    shutil.rmtree("run", ignore_errors=True)
    write(launches)
    run = reportgen.load("run")
    series = {name: (logged.steps.tolist(), logged.values.tolist()) for name, logged in run.series.items()}
    # Only console output has a notice of its own, about its rounding.
    notices = [notice for notice in run.notices if not notice.startswith("Values from train.log")]
    return {"series": series, "step": run.global_step, "status": run.status, "resumes": run.resumes, "notices": notices}


@pytest.mark.parametrize("seed", range(24))
def test_the_same_rows_give_the_same_run_in_every_kind_of_log(seed):
    launches, rows, checkpoints = launches_of(seed)
    expected = read(as_state, launches)
    assert expected["series"]["loss"][1] == [row["loss"] for row in rows if "loss" in row]
    assert (expected["status"], expected["resumes"]) == ("finished", tuple(checkpoints))
    assert len(expected["notices"]) == len(checkpoints)
    for write in KINDS:
        assert read(write, launches) == expected, write.__name__


@pytest.mark.parametrize("write", [as_state, as_log_history, as_json_lines, as_table, as_one_event_file])
@pytest.mark.parametrize(
    "disorder",
    [lambda rows: [*rows[:8], rows[9], rows[8], *rows[10:]], lambda rows: rows[:30] + rows[5:8] + rows[30:]],
    ids=["two rows swapped", "a stretch twice"],
)
def test_rows_that_are_out_of_order_are_no_resume_in_any_kind_of_log(write, disorder):
    losses = falling(40).round(4)
    run = read(write, [disorder(history(loss=losses))])
    assert (run["series"]["loss"][1], run["resumes"]) == (losses.tolist(), ())


def test_a_state_with_two_trainings_in_a_row_gives_the_later_one():
    run = read(as_state, [history(loss=[9, 8, 7, 6]), history(every=15, loss=[3, 2, 1])])
    assert (run["series"]["loss"], run["resumes"]) == (([15, 30, 45], [3, 2, 1]), ())
    assert "more than one training" in run["notices"][0]


@pytest.mark.parametrize("name", ["trainer_state.json", "log.jsonl"])
def test_an_epoch_that_falls_while_the_steps_go_on_shows_a_resume(name):
    rows = history(loss=falling(40), grad_norm=[1] * 40, learning_rate=[1e-4] * 40)
    rows = [row | {"epoch": row["step"] / (100 if row["step"] <= 240 else 200)} for row in rows]
    text = json.dumps(rows) if name.endswith(".json") else "".join(json.dumps(row) + "\n" for row in rows)
    assert reportgen.load(save(Path("run", name), text)).resumes == (240,)


def test_a_summary_in_an_event_file_is_whole_wherever_its_epoch_stands():
    tags = ["epoch", "learning_rate", "loss", "train_runtime", "train_loss", "epoch", "total_flos"]
    run = reportgen.load(
        save("events.out.tfevents.1", b"".join(scalar(10, f"train/{tag}", simple_value=2) for tag in tags))
    )
    assert (run.status, list(run.series)) == ("finished", ["learning_rate", "loss"])
    assert (run.summary.runtime, run.summary.mean_loss) == (2, 2)


@pytest.mark.parametrize(("decimals", "planned"), [(9, 3 * 7500), (2, None)], ids=["exact", "rounded"])
def test_a_plan_in_epochs_gets_steps_only_if_the_rows_show_the_length_of_an_epoch(decimals, planned):
    rows = [{"loss": 1.0, "step": step, "epoch": round(step / 7500, decimals)} for step in (500, 1000)]
    assert plan_from_arguments({"num_train_epochs": 3}, rows_to_blocks(rows, 0)).max_steps == planned


def test_the_epochs_of_a_table_are_not_lined_up_with_the_steps_of_a_state():
    write_state(history(every=1, loss=[3, 2, 1]))
    save("run/log.csv", "epoch,loss\n" + "".join(f"{epoch},{4 - epoch}\n" for epoch in range(1, 6)))
    assert reportgen.load("run").global_step == 3
