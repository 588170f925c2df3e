"""Logs in CSV and TSV files, and the names that tools other than the Trainer use."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from other_logs import save, scalar
from support import EXAMPLES, LOGS, history, markdown_of, write_state

import reportgen

CLEAN = "step,train_loss,val_loss\n500,2.5,\n1000,1.25,1.5\n1500,0.125,0.75\n"
POINTS = {"train_loss": {500: 2.5, 1000: 1.25, 1500: 0.125}, "val_loss": {1000: 1.5, 1500: 0.75}}


def points(path):
    series = reportgen.load(path).series
    return {name: dict(zip(one.steps.tolist(), one.values.tolist(), strict=True)) for name, one in series.items()}


def roles(path):
    return {name: one["role"] for name, one in reportgen.diagnose(path)["series"].items()}


def names_built(path):
    return [one.name for one in reportgen.build(path, formats="json").reports]


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace(".", ",").replace("1000", "1.000"),
        CLEAN.replace("1000", '"1,000"'),
        CLEAN.replace(",", "  ,  "),
        "My run, second try\n\n" + CLEAN.replace("\n", "\n,,\n\n"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("2.5,", "tensor(2.5),NA"),
        "step,train_loss,val_loss\n" + "".join(reversed(CLEAN.splitlines(keepends=True)[1:])),
        ",step,train_loss,val_loss\n0,500,2.5\n1,1000,1.25,1.5\n2,1500,0.125,0.75",
        "key,value,step\n"
        + "".join(f"{key},{value},{step}\n" for key in POINTS for step, value in POINTS[key].items()),
    ],
    ids=range(13),
)
def test_a_table_however_it_was_saved(saved):
    path = save("log.csv", saved)
    assert points(path) == POINTS
    assert reportgen.diagnose(path)["status"] == "unknown"


@pytest.mark.parametrize(
    ("training", "evaluation"),
    [
        ("train_loss_step", "val_loss_epoch"),
        ("Loss/train", "Loss/val"),
        ("epoch_loss", "valid_loss"),
        ("train/loss", "val/loss"),
        ("Training Loss", "Validation Loss"),
        ("epoch/loss", "epoch/val_loss"),
    ],
)
def test_names_of_other_tools_get_their_roles_in_tables_and_events(training, evaluation):
    table = save("log.csv", CLEAN.replace("train_loss", training).replace("val_loss", evaluation))
    assert roles(table) == {training: "training-loss", evaluation: "eval-loss"}
    records = (scalar(step, tag, simple_value=1 / step) for step in (1, 2) for tag in (training, evaluation))
    events = save("run/events.out.tfevents.1", b"".join(records))
    assert sorted(roles(events).values()) == ["eval-loss", "training-loss"]
    assert reportgen.load(events).status == "unknown"


def test_the_two_folders_of_keras_are_one_run():
    for folder in ("train", "validation"):
        records = [scalar(epoch, "epoch_loss", simple_value=1 / (1 + epoch)) for epoch in range(5)]
        copy = scalar(900, "evaluation_loss_vs_iterations", simple_value=1)
        save(f"fit/{folder}/events.out.tfevents.1.host", b"".join(records) + copy)
    assert roles("fit") == {"epoch_loss": "training-loss", "validation/epoch_loss": "eval-loss"}
    assert names_built("fit") == ["fit"]
    report = reportgen.diagnose("fit")
    assert (report["step_unit"], report["global_step"]) == ("epoch", 4)


def test_a_log_without_steps_speaks_of_epochs():
    losses = [(epoch, 1 / epoch, 1 / epoch + epoch / 30) for epoch in range(1, 31)]
    page = markdown_of(save("log.csv", "epoch,loss,val_loss\n" + "".join(f"{a},{b},{c}\n" for a, b, c in losses)))
    assert "after epoch 5" in page
    assert "by epoch" in page
    assert not re.search(r"(?i)\bsteps? \d|\| step \|", page)


def test_a_step_that_starts_again_each_epoch_is_no_position():
    path = save("log.csv", "epoch,step,loss\n0,1,4\n0,2,3\n1,1,2\n1,2,1\n")
    assert points(path) == {"loss": {1: 4, 2: 3, 3: 2, 4: 1}}
    assert reportgen.diagnose(path)["step_unit"] == "row"


def test_a_resume_is_joined_and_a_fresh_start_is_another_training():
    rows = [(1, 9), (2, 8), (1, 4), (2, 3), (3, 7), (4, 7), (3, 2), (4, 1)]
    path = save("log.csv", "epoch,loss\n" + "".join(f"{epoch},{loss}\n" for epoch, loss in rows))
    assert points(path) == {"loss": {1: 4, 2: 3, 3: 2, 4: 1}}
    assert "more than one training" in " ".join(reportgen.diagnose(path)["notices"])


@pytest.mark.parametrize(
    "table",
    [
        "Step,a - _step,a - loss,a - loss__MIN,b - loss\n1,9,2,2,4\n2,9,1,1,\n",
        "run_id,key,value,step\na,loss,2,1\nb,loss,4,1\na,loss,1,2\n",
        "run,step,loss\na,1,2\na,2,1\nb,1,4\n",
    ],
)
def test_a_table_of_several_runs(table):
    path = save("chart.csv", table)
    assert names_built(path) == ["a", "b"]
    assert points(path) == {"loss": {1: 4}}
    assert json.loads(Path("output/a/report.json").read_bytes())["series"]["loss"]["points"] == 2


def test_the_exports_of_tensorboard_in_one_folder_are_one_run():
    for tag in ("loss", "val_loss"):
        save(f"exports/run-.-tag-{tag}.csv", "Wall time,Step,Value\n1.5,1,2\n2.5,2,1\n")
    assert names_built("exports") == ["exports"]
    assert points("exports").keys() == {"loss", "val_loss"}


def test_a_history_saved_through_pandas_has_its_summary():
    path = save("history.csv", "loss,step,train_runtime,total_flos,train_loss\n2,10,,,\n1,20,,,\n,20,9,0,1.5\n")
    assert points(path) == {"loss": {10: 2, 20: 1}}
    assert reportgen.load(path).status == "finished"


@pytest.mark.parametrize("source", [*sorted(EXAMPLES.glob("*/")), LOGS / "resumed"], ids=lambda path: path.name)
def test_our_own_history_reads_back_but_is_never_picked_up(source):
    (report,) = reportgen.build(source, formats="csv").reports
    logged, read_back = reportgen.load(source).series, reportgen.load(report.folder / "history.csv").series
    assert {name: one.prefix for name, one in read_back.items()} == {name: one.prefix for name, one in logged.items()}
    for name, one in logged.items():
        assert np.array_equal(read_back[name].steps, one.steps)
        assert np.array_equal(read_back[name].values, one.values, equal_nan=True)
    with pytest.raises(reportgen.ReportgenError, match="or other log"):
        reportgen.load("output")


def test_datasets_and_predictions_are_no_logs():
    save("run/metrics.csv", CLEAN)
    save("run/data.csv", "step,text,label\n1,a loss,0\n")
    save("run/predictions.csv", "epoch,prediction,reference,loss\n1,a,b,0.5\n")
    assert names_built("run") == ["run"]
    write_state(history(loss=[2, 1]))
    assert reportgen.diagnose("run")["sources"] == ["trainer_state.json"]


def test_the_error_lists_the_columns_and_the_setting_that_names_them():
    path = save("log.csv", "update,loss\n1,2\n2,1\n")
    with pytest.raises(reportgen.ReportgenError, match=r"update and loss.*columns\.step"):
        reportgen.load(path)
    assert reportgen.diagnose(path, config={"columns": {"step": "update"}})["global_step"] == 2
    with pytest.raises(reportgen.ReportgenError, match="columns are step and note"):
        reportgen.load(save("log.csv", "step,note\n1,a\n"))


@pytest.mark.parametrize("named", ["mlruns/0"])
def test_a_trackers_own_store_gets_advice(named):
    save("mlruns/0/meta.yaml", "name: a")
    with pytest.raises(reportgen.ReportgenError, match="CSV"):
        reportgen.load(named)


@pytest.mark.parametrize("odd_line", ["", "7,,,\n", '"8",n/a,,\n', "9\n", "\n"])
def test_a_long_table_of_plain_numbers_reads_as_any_other(odd_line, monkeypatch):
    monkeypatch.setattr("reportgen.sources.formats.table.cells._STRETCH", 50)
    lines = [
        f"{step},{1 / step},{'nan' if step % 9 == 0 else ''},{'' if step % 2 else 1e-5}\n" for step in range(10, 60)
    ]
    table = "step,loss,val_loss,lr\n" + "".join(lines[:30]) + odd_line + "".join(lines[30:])
    assert repr(points(save("a.csv", table))) == repr(points(save("b.tsv", table.replace(",", "\t"))))


@pytest.mark.parametrize("ending", [b"\n\r", b"\n\r\r", b"\n ", b"\n,"])
def test_a_last_line_without_a_value_is_no_row(ending):
    Path("metrics.csv").write_bytes(b"step,loss\n1,0.5\n2,0.4" + ending)
    assert reportgen.load("metrics.csv").series["loss"].values.tolist() == [0.5, 0.4]
