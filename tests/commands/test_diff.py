"""`reportgen diff`: its answer, its gate, and old reports from Git."""

import json
import math
import shutil
from pathlib import Path

import pytest
from repositories import commit, git, train
from support import EXAMPLES, LOGS, history, write_state

import reportgen

ROOT = EXAMPLES.parent


def one_run(*inputs, **options):
    (run,) = reportgen.diff(*inputs, **options)["runs"]
    return run


def test_the_story_in_the_manual(cli):
    git("init", "--quiet", "--initial-branch=main")
    Path(".gitignore").write_text("training_args.bin\n")
    train(0.18)
    cli("build", "runs", "-o", "reports")
    commit()
    manual = (ROOT / "docs/repositories.md").read_text(encoding="utf-8")
    for wer, learning_rate, code in ((0.25, 1e-3, 1), (0.16, 2e-4, 0)):
        train(wer, learning_rate=learning_rate)
        cli("build", "runs", "-o", "reports")
        before = git("status", "--porcelain")
        done = cli("diff", "reports", "--against", "main", "--max-regression", "2%")
        assert (done.code, git("status", "--porcelain")) == (code, before)
        assert (done.out in manual) if code else done.out.startswith("**The gate passes. asr has a better")


def test_the_json():
    train(0.18, name="old")
    train(0.25, learning_rate=1e-3)
    assert reportgen.diff("runs/old", "runs/asr", max_regression="2%") == {
        "schema": 1,
        "passed": False,
        "runs": [
            {
                "name": "asr",
                "change": "changed",
                "main": "eval_wer",
                "comparable": True,
                "scores": {
                    "eval_wer": {"old": 0.18, "new": 0.25, "better": False, "split": "validation", "examples": 200}
                },
                "settings": {"learning_rate": {"old": 0.0001, "new": 0.001}},
                "paired": None,
                "new_findings": [],
                "gone_findings": [],
                "failures": ["WER is 39% worse, and the limit is 2%."],
            }
        ],
    }


@pytest.mark.parametrize(
    ("new", "limit", "says"),
    [
        ({"wer": 0.25}, [], None),
        ({"wer": 0.204}, "2%", None),
        ({"wer": 0.205}, "2%", "2.5% worse"),
        ({"wer": 0.205}, "eval_wer=0.005", None),
        ({"wer": 0.21}, "wer=0.005", "worse by 0.01"),
        ({"wer": 0.2, "scale": 100}, "0%", "metrics.units"),
        ({"wer": 0.1}, "eval_wre=2%", "Did you mean eval_wer"),
        ({"wer": 0.1, "examples": 100}, "2%", "had 200 examples and now has 100"),
        ({"wer": 0.1, "examples": 100}, [], None),
        ({"wer": math.nan}, "2%", "not a number"),
    ],
)
def test_the_gate(new, limit, says):
    train(0.2, name="old")
    train(**new)
    failures = one_run("runs/old", "runs/asr", max_regression=limit)["failures"]
    assert (says in " ".join(failures)) if says else failures == []


@pytest.mark.parametrize(("wer", "passes"), [(0.2, True), (0.204, True), (0.21, False)])
def test_units_that_are_both_known_are_converted(wer, passes):
    train(0.2, name="old")
    reportgen.build("runs/old", formats="json", config={"metrics": {"units": {"wer": "fraction"}}})
    train(wer, scale=100)
    assert reportgen.diff("output/old", "runs/asr", max_regression="eval_wer=0.005")["passed"] is passes


def test_a_run_cannot_pass_by_dropping_its_metric_or_by_breaking():
    train(0.2)
    assert (
        "missing from the new run"
        in one_run("runs/asr", write_state(history(eval_loss=[2, 1])), max_regression="2%")["failures"][0]
    )
    assert "new error" in one_run(LOGS / "finished", LOGS / "oom-crash")["failures"][0]
    assert one_run(LOGS / "oom-crash", LOGS / "oom-crash")["failures"] == []


def test_folders_of_reports_need_no_logs(cli):
    for name in ("kept", "same", "gone"):
        train(0.2, name=name)
    cli("build", "runs", "-o", "old", "--format", "json")
    shutil.rmtree("runs/gone")
    train(0.1, name="kept")
    train(0.3, name="<b>|new")
    cli("build", "runs", "-o", "new", "--format", "json")
    shutil.rmtree("runs")
    changes = {run["name"]: run["change"] for run in reportgen.diff("old", "new")["runs"]}
    assert changes == {"b-new": "added", "gone": "removed", "kept": "changed", "same": "same"}
    assert cli("diff", "old", "new").code == 0
    assert "Unchanged: same.\n" in cli("diff", "old", "new").out
    assert not reportgen.diff("old", "new", config={"diff": {"max_regression": "2%"}})["passed"]


@pytest.mark.parametrize("stored", sorted(LOGS.parent.glob("stored-*")), ids=lambda path: path.name)
def test_the_report_of_any_release(stored):
    run = one_run(stored / "model/report/report.json", stored / "model", max_regression="0%")
    score = run["scores"][run["main"]]
    assert run["failures"] == []
    assert score["old"] == score["new"]


@pytest.mark.parametrize(("accuracy", "overlap"), [(0.78, True), (0.6, False)])
def test_a_change_is_held_against_the_intervals(accuracy, overlap, cli):
    for name, value in (("old", 0.8), ("new", accuracy)):
        write_state(history(eval_accuracy=[value], eval_runtime=[2], eval_samples_per_second=[100]), f"{name}.json")
    assert one_run("old.json", "new.json")["scores"]["eval_accuracy"]["within_intervals"] is overlap
    assert ("may be random" in cli("diff", "old.json", "new.json").out) is overlap


def test_logs_are_held_against_the_committed_reports_of_the_output_folder(cli):
    git("init", "--quiet")
    train(0.2)
    train(0.2, name="other")
    cli("build", "runs", "--format", "json")
    commit()
    shutil.rmtree("output")
    train(0.1)
    assert one_run("runs/asr", against="HEAD", max_regression="2%")["scores"]["eval_wer"]["better"]


def test_what_git_cannot_give_is_a_clear_error(cli, monkeypatch):
    train(0.2)
    cli("build", "runs", "--format", "json")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(Path.cwd().parent))
    assert "Git repository" in cli("diff", "output", "--against", "main").err
    git("init", "--quiet")
    commit()
    git("commit", "--quiet", "--allow-empty", "--message", "More")
    assert "cannot find the commit" in cli("diff", "output", "--against=--help").err
    git("clone", "--quiet", "--depth=1", Path.cwd().as_uri(), "clone")
    assert "fetch-depth: 0" in cli("diff", "clone/output", "--against", "HEAD~1").err
    monkeypatch.setenv("PATH", "")
    done = cli("diff", "output", "--against", "HEAD")
    assert done.code == 2
    assert "needs git" in done.err


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["runs"], "--against"),
        (["runs", "runs", "--max-regression", "2"], "Write it as 2%"),
        (["report.json", "runs"], "not a report"),
        (["missing", "runs"], "does not exist"),
    ],
)
def test_bad_usage(arguments, says, cli):
    train(0.2)
    Path("report.json").write_text(json.dumps({"schema": 2}))
    done = cli("diff", *arguments)
    assert done.code == 2
    assert says in done.err
