"""Every file in or beside a run that looks like a log, an error stream, predictions or results is used or named."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from other_logs import bar, console_of, events_of, save, traceback_of
from support import falling, history, hub_environment, run_command, write_state

import reportgen
from reportgen.sources.unused import search, signs


def training(seed):
    return history(loss=np.round(falling(20, seed=seed), 4).tolist())


def notebook(text):
    cell = {"cell_type": "code", "source": [], "outputs": [{"output_type": "stream", "text": text}]}
    return json.dumps({"cells": [cell], "nbformat": 4})


def table(rows):
    return "step,loss\n" + "".join(f"{row['step']},{row['loss']}\n" for row in rows)


ROWS = training(1)
ERROR = traceback_of("NameError: name 'tidy_up' is not defined")

RELEVANT = {
    "job.err": "UserWarning: this is slow\n",
    "job.e4711": ERROR,
    "stderr": bar(3, 200),
    "errors.txt": ERROR,
    "crash-dump": ERROR,
    "screenlog.0": console_of(training(2), 200),
    "train.log.1": console_of(training(2), 200),
    "nohup": console_of(ROWS, 200) + ERROR,
    "train.log.gz": b"\x1f\x8b\x08\0",
    "own-loop.log": "epoch 1 | train loss 0.6931 | lr 0.001\n",
    "wer.txt": "WER: 12.5%\n",
    "summary.json": '{"eval_accuracy": 0.91}',
    "metrics.json": '{"mcc": 0.5}',
    "per_class.csv": "class,f1\ncat,0.9\n",
    "answers.jsonl": '{"prompt": "a", "prediction": "b"}\n',
    "submit.csv": "id,label,predicted\n1,0,1\n",
    "logits_preds.npy": b"\x93NUMPY\0",
    "curve.csv": table(training(2)),
    "second-try.ipynb": notebook(console_of(training(2), 200)),
}
ORDINARY = {
    "tokenizer.json": '{"model": {"vocab": {"loss": 7, "prediction": 8}}}',
    "vocab.txt": "loss\npredictions\n",
    "merges.txt": "#version: 0.2\nl o\n",
    "generation_config.json": '{"z_loss": 0.0001}',
    "model.safetensors.index.json": '{"weight_map": {"cls.predictions.bias": "model-1.safetensors"}}',
    "rng_state.pth": b"PK\0",
    "scheduler.pt": b"PK\0",
    "train.py": "print({'loss': 0.5, 'epoch': 1.0})\n",
    "launch": "#!/bin/sh\n# loss=0.123\n",
    "results.md": "WER: 12.5%\n",
    "requirements.txt": "torch\n",
    "install.log": "Successfully installed peft-0.17.1\n",
    "empty.err": "",
    "test.csv": "text,label,score\nThe loss: 3.25 million,1,0.5\n",
    "eval.jsonl": json.dumps({"premise": "loss: 0.123", "hypothesis": ERROR, "label": 1}) + "\n",
    "news.txt": "They posted a loss: 3.25 million dollars in all.\n",
    "data/part.txt": ERROR,
    "explore.ipynb": notebook("accuracy: 0.5\n"),
    "venv/pyvenv.cfg": "home = /usr\n",
    "venv/lib/results.json": "{}",
    ".cache/results.json": "{}",
    "runs/1704457800.1234/events.out.tfevents.1": events_of([{"step": 0, "seed": 1}]),
    "wandb/debug.log": ERROR,
    "wandb/run-1/files/wandb-summary.json": '{"train/loss": 0.5}',
    # These only repeat the run.
    "train.ipynb": notebook(console_of(ROWS, 200)),
    "curve.csv": table(ROWS),
    "log_history.json": json.dumps(ROWS),
    "console-copy": console_of(ROWS, 200),
}
FOLDERS = ["project/out", "project/out/eval/final", "project/out/checkpoint-200", "project", "project/extra"]


def notices(*inputs):
    result = reportgen.build(inputs, formats="json")
    assert result.errors == ()
    return {
        report.name: json.loads((report.folder / "report.json").read_bytes())["notices"] for report in result.reports
    }


def is_stale(*inputs):
    return bool(reportgen.build(inputs, formats="json", check=True).stale)


@pytest.fixture(autouse=True)
def project():
    write_state(ROWS, "project/out/trainer_state.json")


@pytest.mark.parametrize("folder", FOLDERS)
@pytest.mark.parametrize("name", RELEVANT)
def test_a_file_is_used_or_named_wherever_it_lies(name, folder):
    save(f"{folder}/{name}", RELEVANT[name])
    result = reportgen.build("project", formats="json")
    assert any(name in (report.folder / "report.json").read_text() for report in result.reports)


@pytest.mark.parametrize("folder", FOLDERS)
def test_ordinary_files_and_copies_get_no_notice(folder):
    for name, contents in ORDINARY.items():
        save(f"{folder}/{name}", contents)
    assert notices("project")["out"] == []


def test_other_runs_our_reports_and_equal_files_get_no_notice():
    write_state(training(2), "project/out/inner/trainer_state.json")
    for path in ("inner/eval_results.json", "eval_results.json", "final/eval_results.json"):
        save(f"project/out/{path}", '{"eval_loss": 0.5}')
    reportgen.build("project", output="project/reports")
    shutil.copy("project/reports/out/report.json", "project/baseline.txt")
    assert notices("project") == {"out": [], "inner": []}


def test_a_file_goes_to_the_run_that_it_lies_in_or_is_named_after_or_else_to_all():
    write_state(training(2), "project/out2/trainer_state.json")
    for path in ("out/eval/scores.json", "logs/out2.err", "predict/all_results.json"):
        save(f"project/{path}", "{}")
    assert notices("project") == {
        "out": ["2 files were not used: predict/all_results.json and eval/scores.json."],
        "out2": ["2 files were not used: logs/out2.err and predict/all_results.json."],
    }


def test_a_second_file_of_predictions_is_named_until_the_config_chooses_it():
    save("project/out/predictions.csv", "label,prediction\n1,1\n0,1\n")
    save("project/out/val_preds.npy", b"\x93NUMPY")
    save("project/out/eval/predictions.csv", "label,prediction\n1,1\n0,0\n")
    said = " ".join(notices("project")["out"])
    assert "val_preds.npy" in said
    assert "eval/predictions.csv" in said
    report = reportgen.diagnose("project", config={"predictions": {"file": "eval/predictions.csv"}})
    assert "eval/predictions.csv" not in " ".join(report["notices"])


def test_beside_a_named_log_only_stray_error_streams_and_results_count():
    for job in (1, 2):
        save(f"jobs/{job}.out", console_of(training(job), 200))
        save(f"jobs/{job}.err", "A warning\n")
    save("jobs/one.err", ERROR)
    save("jobs/wer.txt", "WER: 12.5%\n")
    (unused,) = [notice for notice in reportgen.diagnose("jobs/1.out")["notices"] if "not used" in notice]
    assert unused.startswith("one.err was not used")
    assert "shows an error" in unused


@pytest.mark.parametrize(("output", "errors"), [("job.o47", "job.e47"), ("stdout", "stderr")])
def test_the_two_streams_of_a_job_are_one_log(output, errors):
    save(errors, bar(103, 200) + ERROR)
    assert reportgen.diagnose(save(output, console_of(ROWS[:10], 200, bars=False)))["status"] == "crashed"


def test_many_files_give_a_few_short_notices():
    for number in range(300):
        save(f"project/out/predictions/{number}.json", "[]")
        save(f"project/out/rank{number}.err", ERROR)
    said = notices("project")["out"]
    assert len(" ".join(said)) < 600
    assert "predictions/ (300 files)" in said[-1]


def test_a_large_dataset_is_neither_listed_nor_opened_whole(monkeypatch):
    for number in range(400):
        save(f"project/out/texts/{number % 20}/{number}.txt", "Some words.\n")
    listed, opened = [], []
    entries_in = search._entries_in
    monkeypatch.setattr(search, "_MAX_ENTRIES", 100)
    monkeypatch.setattr(search, "_entries_in", lambda folder: listed.append(folder) or entries_in(folder))
    monkeypatch.setattr(signs, "has_telling_contents", lambda path, _: opened.append(path))
    assert notices("project/out") == {"out": []}
    assert len(listed) < 10
    assert 0 < len(opened) < 20


@pytest.mark.parametrize(
    "path",
    [
        "old/events.out.tfevents.1704457800.secret.7.0.bak",
        "Jan05_12-30-00_secret/results.json",
        "results_Jan05_12-30-00_secret.json",
        "home/secret/results.json",
        "_home_secret_out_results.json",
        "train.secret.lab.example.INFO.err",
        "secret@node.err",
        "ann@secret.err",
        "job-ward-host.err",
        "ward-user_results.csv",
    ],
)
def test_no_host_or_user_is_published(path, monkeypatch):
    monkeypatch.setenv("USER", "ward-user")
    save("project/out/runs/events.out.tfevents.1.ward-host.7.0", events_of(ROWS))
    save(f"project/out/extra/{path}", "?")
    assert len(notices("project")["out"]) == 1
    for file in Path("output/out").iterdir():
        assert not any(word in file.read_text() for word in ("secret", "ward-"))


@pytest.mark.parametrize(
    ("path", "contents"),
    [
        ("project/predict/all_results.json", "{}"),
        ("project/out/job.err", "A warning\n"),
        ("project/out/rank1.log", "***** Running training *****\n"),
        ("project/rank1.log", "***** Running training *****\n"),
        ("project/out/checkpoint-100/eval_results.json", "{}"),
    ],
)
def test_a_new_unused_file_makes_the_report_stale_and_a_clone_may_lack_it(path, contents):
    write_state(ROWS[:10], "project/out/checkpoint-100/trainer_state.json", max_steps=200)
    assert notices("project") == {"out": []}
    save(path, contents)
    assert is_stale("project")
    assert len(notices("project")["out"]) == 1
    assert not is_stale("project")
    assert not is_stale("project/out")

    shutil.copytree("project", "clone/project")
    Path("clone", path).unlink()
    assert not is_stale("clone/project")


def test_a_copy_makes_the_report_stale_only_once_it_adds_something():
    notices("project")
    save("project/out/nohup", console_of(ROWS, 200))
    assert not is_stale("project")
    save("project/out/nohup", console_of(ROWS, 200) + ERROR)
    assert is_stale("project")


def test_odd_files_cost_nothing():
    os.mkfifo("project/out/pipe.err")
    Path("project/out/gone.err").symlink_to("nowhere")
    Path("project/out/loop").symlink_to("..")
    save(os.fsdecode(b"project/out/caf\xe9\n<b>.err"), b"\xff\xfe\xfd")
    (notice,) = notices("project")["out"]
    assert notice.startswith("caf\ufffd <b>.err")
    assert not is_stale("project")


def test_an_empty_state_on_the_hub_gets_its_error(hub):
    hub.model.files = {"trainer_state.json": b""}
    done = run_command("diagnose", "hf://owner/model", env=hub_environment(hub.url))
    assert done.returncode == 2
    assert "is empty" in done.stderr


def test_a_notice_does_not_depend_on_the_other_inputs():
    write_state(training(2), "project/second/trainer_state.json")
    save("project/out/eval/scores.json", "{}")
    save("project/second/job.err", ERROR)
    said = [notices(*inputs)["out"] for inputs in (["project/out"], ["project/out", "project/second"], ["project/*"])]
    assert said == [["eval/scores.json was not used."]] * 3


def test_files_on_the_hub_are_named_without_a_download(hub):
    ordinary = ["runs/Jan05_12-30-00_host/events.out.tfevents.1.host", "trainer_log.jsonl", "tokenizer.json"]
    hub.model.files = dict.fromkeys([*ordinary, "job.err", "eval/predictions.csv"], b"?")
    hub.model.files["trainer_state.json"] = Path("project/out/trainer_state.json").read_bytes()
    done = run_command("diagnose", "hf://owner/model", "--json", env=hub_environment(hub.url))
    assert json.loads(done.stdout)[0]["notices"] == ["2 files were not used: job.err and eval/predictions.csv."]
    assert set(hub.downloads) == {"trainer_state.json"}


def test_a_named_file_on_the_hub_is_read_by_its_contents(hub):
    hub.model.files = {"logs/training-output": console_of(ROWS, 200).encode()}
    done = run_command("diagnose", "hf://owner/model/logs/training-output", "--json", env=hub_environment(hub.url))
    assert json.loads(done.stdout)[0]["global_step"] == 200
