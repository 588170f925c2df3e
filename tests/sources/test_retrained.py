"""People train again and again into one folder, and the Trainer cleans up nothing."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest
from other_logs import console_of
from support import history, tree, write_arguments, write_state

import reportgen

DAY = 86_400
TARGET = {"task": "automatic-speech-recognition", "dataset": "speech"}


def save(training, steps, *, every=200, end=None):
    for step in steps:
        rows = history(every=50, loss=[training / number for number in range(1, step // 50 + 1)])
        write_state(rows, f"run/checkpoint-{step}/trainer_state.json", max_steps=end or steps[-1], save_steps=every)


def age(seconds, *names):
    for name in names:
        os.utime(Path("run", name), (time.time() - seconds,) * 2)


def write(name, **values):
    Path("run", name).write_text(json.dumps(values))


def train(**fields):
    rows = history(loss=[3, 2, 1], learning_rate=[1e-4, 5e-5, 0], eval_loss=[0.9, 0.7, 0.6], eval_wer=[95, 85, 80])
    summary = {"step": 30, "train_loss": 2, "train_runtime": 600}
    write_state([*rows, summary], epoch=3, num_train_epochs=3, **fields)
    write("test_results.json", test_wer=16.28)
    write("predictions.json", references=["a b"], predictions=["a c"])


def left_out(report):
    return sorted(notice.split()[0] for notice in report["notices"] if " was not used" in notice)


def clone():
    shutil.copytree(".", "../clone", copy_function=shutil.copyfile)
    os.chdir("../clone")


@pytest.fixture(autouse=True)
def _in_a_repository(monkeypatch):
    Path("repository").mkdir()
    monkeypatch.chdir("repository")


def test_a_checkpoint_that_the_longer_training_would_have_replaced_is_newer():
    save(1, [200, 400, 600, 800, 1000, 1200])
    save(2, [200, 400])
    report = reportgen.diagnose("run")
    assert report["sources"] == ["checkpoint-400/trainer_state.json"]
    assert "checkpoint-1200" in report["notices"][0]


def test_the_checkpoints_of_one_training_give_no_notice_and_are_not_parsed():
    save(1, [200, 400, 600, 800, 1000])
    run = reportgen.load("run")
    assert (run.global_step, run.notices, run.inputs.passed_over) == (1000, (), {})


def test_a_newer_training_in_a_checkpoint_makes_the_report_stale():
    save(1, [200, 400, 600, 800, 1000])
    reportgen.build("run", formats="json")
    save(2, [200])
    assert reportgen.build("run", formats="json", check=True).stale


@pytest.mark.parametrize(("older", "step"), [(1000, 350), (350, 1000)])
def test_times_decide_where_the_steps_do_not_and_a_clone_agrees(older, step):
    save(1, [1000], every=500)
    save(2, [350], every=500)
    age(DAY, f"checkpoint-{older}/trainer_state.json")
    reportgen.build("run", formats="json")
    built = tree("output")
    assert json.loads(built["run/report.json"])["global_step"] == step
    clone()
    reportgen.build("run", formats="json", force=True)
    assert tree("output") == built


def test_without_evidence_the_report_says_so_and_gives_the_weights_no_score():
    save(1, [1000], every=500)
    save(2, [350], every=500)
    Path("run/model.safetensors").touch()
    report = reportgen.diagnose("run")
    assert "is a guess" in report["notices"][0]
    assert report["result"]["values"] == {}


@pytest.mark.parametrize("seconds", [0, 30, 600, -DAY], ids=["together", "a copy", "during training", "later"])
def test_files_that_nothing_speaks_against_are_used(seconds):
    train()
    write("eval_results.json", eval_loss=0.6, epoch=3)
    write_arguments(num_train_epochs=2.5, learning_rate=1e-4)
    age(seconds, "test_results.json", "predictions.json", "training_args.bin")
    report = reportgen.diagnose("run")
    assert report["result"]["test"] == {"test_wer": 16.28}
    assert report["predictions"]
    assert report["hyperparameters"]
    assert report["notices"] == []


def test_old_files_are_in_doubt_in_the_report_the_card_and_a_clone():
    train()
    write("all_results.json", test_wer=16.28, train_runtime=600)
    write_arguments(seed=1)
    age(DAY, "test_results.json", "predictions.json", "training_args.bin")
    report = reportgen.diagnose("run")
    assert left_out(report) == ["predictions.json", "training_args.bin"]
    assert (report["result"]["test"], report["predictions"], report["hyperparameters"]) == ({}, None, {})
    (doubt,) = report["result"]["doubts"]
    assert (doubt["id"], doubt["series"]) == ("older-than-training", ["test_wer"])
    assert {"source": "test_results.json", "values": {"test_wer": 16.28}} in report["final"]
    reportgen.build("run", formats="json")
    assert "16.28" not in reportgen.card("run", split="test", **TARGET).text
    clone()
    assert not reportgen.build("run", formats="json", check=True).stale
    assert reportgen.diagnose("run") == report
    assert not reportgen.card("run", split="test", check=True, **TARGET).stale
    age(-DAY, "test_results.json")
    assert reportgen.diagnose("run")["result"]["test"] == {"test_wer": 16.28}


def test_the_card_never_removes_a_value_on_a_files_time_alone():
    train()
    reportgen.card("run", split="test", **TARGET)
    shutil.rmtree("run/report")
    age(DAY, "test_results.json")
    result = reportgen.card("run", split="test", **TARGET)
    assert "value: 16.28" in result.text
    assert "test_results.json is older" in result.notices[-1]


def a_checkpoint():
    rows = json.loads(Path("run/trainer_state.json").read_bytes())["log_history"]
    write_state(rows[:-1], "run/checkpoint-30/trainer_state.json")


TIES = {
    "run time": lambda: write("train_results.json", train_runtime=600),
    "eval loss": lambda: write("eval_results.json", eval_loss=0.6),
    "record": lambda: write("training_record.json", first_loss=3, commit="abc"),
    "checkpoint": a_checkpoint,
    "the Trainer's card": lambda: Path("run/README.md").write_text(
        "It achieves the following results on the evaluation set:\n- Loss: 0.6000\n\n"
        "### Training results\n\n| Step | Validation Loss |\n|:-:|:-:|\n| 30 | 0.6000 |\n"
    ),
    "our report": lambda: reportgen.card("run"),
}


@pytest.mark.parametrize("tie", TIES)
def test_editing_the_state_costs_nothing_if_another_file_dates_the_training(tie):
    train()
    TIES[tie]()
    age(DAY, *tree("run"))
    before = reportgen.diagnose("run")
    Path("run/trainer_state.json").write_text(Path("run/trainer_state.json").read_text() + "\n")
    assert reportgen.diagnose("run") == before
    assert before["result"]["test"] == {"test_wer": 16.28}
    assert before["predictions"]


def test_a_similar_loss_does_not_date_the_training():
    train()
    write("eval_results.json", eval_loss=0.601)
    age(DAY, "eval_results.json", "test_results.json")
    assert reportgen.diagnose("run")["result"]["test"] == {}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("eval_results.json", {"eval_loss": 0.1}),
        ("eval_results.json", {"eval_wer": 80, "epoch": 5}),
        ("train_results.json", {"train_runtime": 9}),
    ],
)
def test_a_results_file_of_another_training_takes_its_neighbours_with_it(name, values):
    train()
    write(name, **values)
    report = reportgen.diagnose("run")
    assert left_out(report) == sorted([name, "predictions.json", "test_results.json"])
    assert (report["result"]["test"], report["predictions"]) == ({}, None)


def test_an_old_test_score_is_not_replaced_by_a_validation_score():
    train()
    reportgen.card("run", split="test", **TARGET)
    write("eval_results.json", eval_loss=0.1, eval_wer=16.28)
    assert "split: test" not in reportgen.card("run", split="test", **TARGET).text


def test_a_loss_that_the_log_need_not_have_is_no_evidence():
    train(global_step=35, max_steps=35)
    write("eval_results.json", eval_loss=0.1)
    assert left_out(reportgen.diagnose("run")) == []


@pytest.mark.parametrize("arguments", [{"max_steps": 99}, {"num_train_epochs": 5}, {"learning_rate": 1e-5}])
def test_arguments_that_contradict_the_log_give_way_to_those_of_a_checkpoint(arguments):
    train()
    write_arguments(seed=1, **arguments)
    report = reportgen.diagnose("run")
    assert (left_out(report), report["hyperparameters"]) == (["training_args.bin"], {})
    rows = json.loads(Path("run/trainer_state.json").read_bytes())["log_history"]
    write_state(rows[:2], "run/checkpoint-10/trainer_state.json")
    write_arguments("run/checkpoint-10", seed=2)
    assert reportgen.diagnose("run")["hyperparameters"] == {"seed": 2}


def test_a_checkpoint_at_the_last_step_shows_no_save_strategy():
    """Saving by epoch would have replaced checkpoint-100, but nothing shows that the long training did."""
    for training, step in enumerate([600, 100], 1):
        rows = history(every=50, loss=[training] * (step // 50))
        write_state(rows, f"run/checkpoint-{step}/trainer_state.json", save_steps=500, epoch=step / 100)
    run = reportgen.load("run")
    assert (run.global_step, "is a guess" in run.notices[0]) == (600, True)


def test_earlier_checkpoints_show_that_a_training_saved_by_epoch():
    for training, step, end in [(1, 500, 600), (1, 400, 600), (2, 100, 100)]:
        rows = history(every=50, loss=[training] * (step // 50))
        write_state(rows, f"run/checkpoint-{step}/trainer_state.json", save_steps=500, epoch=step / 100, max_steps=end)
    run = reportgen.load("run")
    assert (run.global_step, "is a guess" in run.notices[0]) == (100, False)


def test_a_finished_state_in_the_root_need_not_be_the_newer_one():
    train()
    save(2, [200], end=1000)
    run = reportgen.load("run")
    assert (run.global_step, "is a guess" in run.notices[0]) == (30, True)


@pytest.mark.parametrize(("names", "is_a_guess"), [(["job-8", "job-9"], False), (["bert", "roberta"], True)])
def test_the_names_of_two_logs_may_show_their_order(names, is_a_guess):
    Path("run").mkdir()
    write_arguments()
    for loss, name in enumerate(names, 1):
        Path("run", f"{name}.log").write_text(console_of(history(loss=[loss] * 5), 50))
    run = reportgen.load("run")
    assert run.sources == (f"{names[1]}.log",)
    assert any("is a guess" in notice for notice in run.notices) == is_a_guess
