"""The Python API takes a run as an object too. tests/callback has the real Trainer."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support import ROOT, falling, history, tree, write_state

import reportgen

ROWS = history(loss=falling(40), eval_loss=[1, 0.8, 0.7, 0.6])


@dataclass
class State:
    log_history: list = field(default_factory=list)
    global_step: int = 400
    max_steps: int = 400
    best_model_checkpoint: str | None = None


def trainer_of(rows):
    return SimpleNamespace(state=State(rows), args=SimpleNamespace(output_dir="tuned", seed=7), model=None)


@pytest.mark.parametrize("given", [ROWS, tuple(ROWS), State(ROWS), trainer_of(ROWS)], ids=type)
def test_an_object_gives_the_series_of_the_saved_state(given):
    saved = reportgen.diagnose(write_state(ROWS))
    assert reportgen.diagnose(given)["series"] == saved["series"]
    assert reportgen.load(given).series["eval_loss"].values.tolist() == [1, 0.8, 0.7, 0.6]
    (report,) = reportgen.build(given, formats="json").reports
    assert json.loads((report.folder / "report.json").read_bytes())["series"] == saved["series"]


@pytest.mark.parametrize("folder", sorted(path for path in (ROOT / "examples").iterdir() if path.is_dir()), ids=str)
def test_a_loaded_run_gives_the_report_of_its_folder(folder):
    assert reportgen.diagnose(reportgen.load(folder)) == reportgen.diagnose(folder)


def test_a_trainer_brings_its_name_its_arguments_and_its_folder():
    write_state(ROWS[:22], "tuned/checkpoint-200/trainer_state.json", max_steps=400)
    Path("tuned/test_results.json").write_text(json.dumps({"test_accuracy": 0.9}))
    report = reportgen.diagnose(trainer_of(ROWS))
    assert (report["name"], report["global_step"], report["hyperparameters"]["seed"]) == ("tuned", 400, 7)
    assert [final["values"] for final in report["final"]] == [{"test_accuracy": 0.9}]


def test_an_object_is_rebuilt_only_if_it_has_changed():
    reportgen.build(ROWS, formats="json")
    assert reportgen.build(ROWS, formats="json").reports[0].skipped
    assert not reportgen.build(ROWS[:-1], formats="json").reports[0].skipped


def test_objects_and_paths_are_compared_under_names_of_their_own():
    result = reportgen.build([write_state(ROWS), ROWS[:-1], State(ROWS[:-2])], formats="json")
    assert len({report.name for report in result.reports}) == 3
    assert result.index


def test_an_object_can_be_named_and_leaves_no_path_in_its_report():
    reportgen.build([{"step": np.int64(1), "loss": np.float32(2)}], name="mine", formats="json")
    assert json.loads(tree("output")["mine/report.json"])["sources"] == ["trainer_state.json"]


@pytest.mark.parametrize("function", [reportgen.load, reportgen.diagnose, reportgen.build, reportgen.card])
@pytest.mark.parametrize("given", [None, 3, b"run", {"loss": 1}, [{"loss": 1}, 2], [{1: 2, "a": 3}], State(), State])
def test_anything_else_is_a_users_mistake(function, given):
    with pytest.raises(reportgen.ReportgenError):
        function(given)
