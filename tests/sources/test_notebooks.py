"""Trainings in the saved outputs of a notebook."""

import json
import shutil
import tracemalloc
from pathlib import Path

import pytest
from other_logs import save
from support import LOGS, faults, finding, history, tree, write_state

import reportgen

REAL = sorted((LOGS.parent / "notebooks").glob("transformers-*"))


def widget(label, titles=("Step", "Training Loss"), lines=(), count=None):
    shown, total = label.split()[0].split("/")
    head = "".join(f"<th>{title}</th>" for title in titles)
    body = "".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in line) + "</tr>" for line in lines)
    html = f"<progress value='{count or shown}' max='{total}'></progress>[{label}]<table><tr>{head}</tr>{body}</table>"
    return {"output_type": "display_data", "data": {"text/html": html}}


def printed(text):
    return {"output_type": "stream", "text": text.splitlines(keepends=True)}


def returned(text):
    return {"output_type": "execute_result", "data": {"text/plain": text}}


def error(name, message, function="train"):
    frames = [f"\x1b[0;32m/usr/lib/transformers/trainer.py\x1b[0m in \x1b[0;36m{function}\x1b[0m(self)\n secret()"]
    return {"output_type": "error", "ename": name, "evalue": "ignored", "traceback": [*frames, f"{name}: {message}"]}


def notebook(*cells, path="train.ipynb", orders=None):
    saved = [{"outputs": outputs, "execution_count": orders and orders[index]} for index, outputs in enumerate(cells)]
    return save(path, json.dumps({"cells": saved}))


def reports(path):
    return [
        json.loads((one.folder / "report.json").read_bytes()) for one in reportgen.build(path, formats="json").reports
    ]


LINES = [(10, 2.0), (20, 1.5), (30, 1.0)]
DONE = widget("30/30 00:09, Epoch 0/1", lines=LINES)
RUNNING = widget("22/30 00:06 < 00:03, 3.00 it/s, Epoch 0.70/1", lines=LINES[:2])
EVALUATED = ("Step", "Training Loss", "Validation Loss")


@pytest.mark.parametrize("folder", REAL, ids=lambda folder: folder.name)
def test_a_real_notebook_gives_the_results_of_its_states(folder):
    by_step, by_epoch, crashed = reports(folder / "train.ipynb")
    for report, name in ((by_step, "by-step"), (by_epoch, "by-epoch"), (crashed, "crashed")):
        state = reportgen.diagnose(folder / f"{name}.json")
        assert report["max_steps"] == state["max_steps"]
        assert report["result"]["main"] == "eval_accuracy"
        assert report["result"]["values"] == pytest.approx(state["result"]["values"], abs=1e-6)
        for key in ("loss", "eval_loss", "eval_accuracy"):
            assert report["series"][key]["points"] == state["series"][key]["points"]
            assert report["series"][key]["last"] == pytest.approx(state["series"][key]["last"], abs=1e-6)
    assert [one["status"] for one in (by_step, by_epoch, crashed)] == ["finished", "finished", "crashed"]
    assert "RuntimeError" in finding(crashed, "crash")["message"]
    assert "crash" not in faults(by_epoch)
    assert [one["source"] for one in by_step["final"]] == ["summary", "after-summary"]
    assert not any(word in b"".join(tree("output").values()) for word in (b"secret", b"/home", b"torch.nn"))


@pytest.mark.parametrize(
    ("outputs", "status", "step", "has_crashed"),
    [
        ([DONE], "finished", 30, False),
        ([RUNNING], "incomplete", 21, False),
        ([RUNNING, DONE], "finished", 30, False),
        ([DONE, RUNNING], "finished", 30, False),
        ([widget("30/30 00:09, Epoch 1/1", lines=LINES, count=31)], "incomplete", 30, False),
        ([RUNNING, returned("TrainOutput(global_step=20, training_loss=1.75)")], "early-stopped", 20, False),
        ([RUNNING, error("KeyboardInterrupt", "")], "incomplete", 21, False),
        ([RUNNING, error("ValueError", "bad shape")], "crashed", 21, True),
        ([DONE, error("OSError", "no upload", function="push_to_hub")], "finished", 30, True),
    ],
)
def test_how_a_training_ended(outputs, status, step, has_crashed):
    (report,) = reports(notebook(outputs, [error("NameError", "x", function="other")]))
    assert (report["status"], report["global_step"], "crash" in faults(report)) == (status, step, has_crashed)
    assert "trainer.save_state()" in report["notices"][0]
    assert "secret" not in json.dumps(report)


def test_trainings_with_the_same_total_in_one_cell_are_separate_runs():
    other = widget("30/30 00:09, Epoch 1/1", lines=[(10, 5.0)])
    path = notebook([DONE, other])
    assert [one["name"] for one in reports(path)] == ["train-1", "train-2"]
    assert reportgen.load(path).name == "train-2"
    assert any("train-1" in notice for notice in reportgen.diagnose(path)["notices"])


def test_a_loss_that_is_carried_forward_is_no_new_value():
    lines = [(10, "No log", 2), (20, 1.5, 1.8), (30, 1.5, 1.7), (40, 1.2, "nan")]
    series = reportgen.load(notebook([widget("40/40 00:09, Epoch 1/1", EVALUATED, lines)])).series
    assert (series["loss"].steps.tolist(), len(series["eval_loss"])) == ([20, 40], 4)


@pytest.mark.parametrize(
    ("epochs", "steps"), [([1, 2, 3], [10, 20, 30]), ([0, 1, 2], [10, 20, 30]), ([0, 1, 2, 3], [0, 10, 20, 30])]
)
def test_epochs_that_were_rounded_down(epochs, steps):
    lines = [(epoch, 2 if step else "No log", 1) for epoch, step in zip(epochs, steps, strict=True)]
    shown = widget(f"30/30 00:09, Epoch {epochs[-1]}/3", ("Epoch", *EVALUATED[1:]), lines)
    assert reportgen.load(notebook([shown])).series["eval_loss"].steps.tolist() == steps


def test_unsloths_columns_of_training_stay_so():
    shown = widget(
        "2/2 00:09, Epoch 0/1", ("Step", "Training Loss", "reward", "rewards / xml"), [(1, 0, 1, 2), (2, 0, 2, 3)]
    )
    assert reportgen.load(notebook([shown])).series.keys() == {"loss", "reward", "rewards/xml"}


def test_printed_rows_get_their_steps_from_the_table_beside_them():
    rows = "".join(f"{ {'loss': loss, 'learning_rate': 0.1, 'epoch': 0.0} }\n" for _, loss in LINES)
    assert reportgen.load(notebook([DONE, printed(rows)])).series["learning_rate"].steps.tolist() == [10, 20, 30]


def test_a_printed_history_is_no_second_training():
    assert len(reports(notebook([DONE], [printed(str([{"loss": 2.0, "epoch": 1.0, "step": 10}]))]))) == 1


@pytest.mark.parametrize(("order", "values"), [(3, {"eval_f1": 0.9}), (1, {"loss": 1.0})])
def test_an_evaluation_counts_if_it_was_run_after_the_training(order, values):
    path = notebook(
        [returned("{'eval_f1': np.float64(0.9),\n 'eval_runtime': 1.0, 'epoch': 1.0}")], [DONE], orders=[order, 2]
    )
    assert reportgen.diagnose(path)["result"]["values"] == values


def test_in_a_folder_a_notebook_gives_way_to_a_more_exact_log():
    notebook([DONE], path="project/train.ipynb")
    notebook([printed("Done, Epoch 3 of my own loop")], path="project/plots.ipynb")
    assert [one["name"] for one in reports("project")] == ["train"]
    with pytest.raises(reportgen.ReportgenError, match="or other log"):
        reportgen.build("project", config={"sources": ["state", "console"]})
    write_state(history(loss=[2, 1]), "project/out/trainer_state.json")
    Path("project/notebooks").mkdir()
    shutil.copy("project/train.ipynb", "project/notebooks")
    (report,) = reports("project")
    assert report["name"] == "out"
    assert "train.ipynb" in report["notices"][0]


@pytest.mark.parametrize(("contents", "says"), [('{"cells": []}', "no saved output"), ('{"cells": [', "not a valid")])
def test_a_named_notebook_that_cannot_be_used(contents, says):
    with pytest.raises(reportgen.ReportgenError, match=says):
        reportgen.load(save("train.ipynb", contents))


def test_images_cost_only_a_few_times_their_size():
    path = notebook([DONE, *[{"output_type": "display_data", "data": {"image/png": f"{n}" * 10**6}} for n in range(9)]])
    reportgen.load(path)
    tracemalloc.start()
    reportgen.load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * path.stat().st_size


def test_an_evaluation_that_repeats_an_earlier_line_shows_which_weights_were_kept():
    shown = widget("30/30 00:09, Epoch 1/1", EVALUATED, [(10, 2, 0.9), (20, 1.5, 0.654321), (30, 1, 0.8)])
    ended = returned("TrainOutput(global_step=30, training_loss=2.5)")
    report = reportgen.diagnose(notebook([shown, ended], [returned("{'eval_loss': 0.6543211}")]))
    assert (report["result"]["weights"], report["result"]["step"]) == ("best", 20)
    assert "misleading-summary" not in faults(report)
