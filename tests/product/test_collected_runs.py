"""Checks on real runs that are not part of this repository."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import EXAMPLES, SHARED, faults, finding, markdown_of, tree

import reportgen

DATA = SHARED / "data"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="needs the collected runs in ../shared")


def run_tool(name, *arguments):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = [sys.executable, SHARED / "tools" / name, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PATH": path})
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_number_of_the_public_runs_and_hard_cases():
    # The tool takes every step at its word, and any row with a train_loss for the summary.
    beyond_the_tool = ("labels", "step-always-zero", "training-set-evaluated-each-epoch")
    cases = [path for path in DATA.glob("hard/cases/*.json") if path.stem not in beyond_the_tool]
    run_tool("verify_numbers.py", *DATA.glob("public/*-???.json"), *DATA.glob("hard/public/*-???.json"), *cases)


def test_the_scores_on_labelled_runs():
    run_tool("score_findings.py", *DATA.glob("**/labels.json"))


def test_the_verdicts_on_runs_from_the_field():
    run_tool("score_verdicts.py", DATA / "field/judged.json")


def test_the_public_notebooks_and_tables():
    run_tool("score_reading.py", DATA / "tables/expected.json")


def test_the_examples_as_received():
    for example in EXAMPLES.glob("*/"):
        file = f"{example.name}.txt"
        if example.name in ("spoken-digits", "whisper-ward"):  # These are our own.
            continue
        assert reportgen.diagnose(DATA / "examples" / file) == reportgen.diagnose(example) | {"sources": [file]}


@pytest.mark.parametrize("number", ["020", "032", "043", "064", "069", "073", "075", "115", "130", "144", "151"])
def test_unusual_public_runs_build_small_pages(number):
    (report,) = reportgen.build(DATA / "public" / f"public-{number}.json").reports
    values = sum(one["points"] for one in json.loads((report.folder / "report.json").read_bytes())["series"].values())
    limits = {".png": 100_000, ".html": 400_000 + 10 * min(values, 40_000)}  # The page holds the values themselves.
    assert all(file.stat().st_size < limits.get(file.suffix, 400_000) for file in report.files)


@pytest.mark.parametrize("version", ["", "-v4.45", "-v4.57"])
def test_the_real_trainers_folders(version):
    def report(name):
        return reportgen.diagnose(DATA / "trainer" / f"{name}{version}")

    assert faults(report("plain")) == []
    assert finding(report("resumed"), "misleading-summary")["step"] == 150
    assert ("scaled-loss" in [one["id"] for one in report("grad-accum")["findings"]]) == (version == "")
    assert report("grad-accum")["effective_batch_size"] == 64
    stopped = report("early-stopping")
    assert (stopped["status"], stopped["global_step"], stopped["max_steps"]) == ("early-stopped", 275, 1000)
    assert (stopped["selection"]["series"], stopped["selection"]["step"]) == ("eval_accuracy", 200)
    runtime = stopped["final"][0]["values"]["train_runtime"]
    assert f" {275 / runtime:.3g} steps/s" in markdown_of(DATA / "trainer" / f"early-stopping{version}")


def test_the_wrong_direction_names_the_right_step():
    assert finding(reportgen.diagnose(DATA / "trainer" / "wer-wrong-direction"), "wrong-best")["steps"] == [25, 200]


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
@pytest.mark.parametrize(
    "readme",
    sorted([*DATA.glob("trainer/*/README.md"), *DATA.glob("public/folders/*/README.md")]),
    ids=lambda path: path.parent.name,
)
def test_real_cards(readme, newline):
    hub = pytest.importorskip("huggingface_hub")
    card = Path(shutil.copytree(readme.parent, "model", copy_function=shutil.copyfile), "README.md")
    card.parent.chmod(0o755)
    before = readme.read_bytes().replace(b"\r\n", b"\n").replace(b"\n", newline)
    card.write_bytes(before)
    options = {
        "task": "text-classification",
        "dataset": "synthetic",
        "config": {"figures": {name: {"hide": True} for name in ("learning-rate", "grad-norm")}},
    }
    is_withheld = any("No score is written" in notice for notice in reportgen.card("model", **options).notices)
    first, after = tree("model"), card.read_bytes()
    assert reportgen.card("model", **options).diff == ""
    assert tree("model") == first
    assert before.split(b"---" + newline, 2)[2] in after
    assert after.count(b"\n") == after.count(newline)
    assert is_withheld == readme.parent.name.startswith(("image-classification", "tokens-seen-v4"))
    assert is_withheld != any(
        one.dataset_type == "synthetic" for one in hub.ModelCard.load(card).data.eval_results or []
    )


def test_logs_from_public_repositories():
    factory, grpo, wandb = (
        reportgen.load(DATA / "logs/public" / name) for name in ("llamafactory", "grpo-console", "wandb-console")
    )
    assert (factory.status, factory.global_step, len(factory.series["loss"])) == ("finished", 2178, 435)
    assert (grpo.status, grpo.max_steps, grpo.series["reward"].steps.tolist()) == (
        "incomplete",
        100,
        [*range(5, 51, 5)],
    )
    # This log has lost most of its rows, and its bars are out of order. Only the last bar is certain.
    assert (wandb.status, wandb.unit, wandb.printed_progress) == ("crashed", "row", (1000, 2170))
    assert wandb.series["loss"].values.tolist() == [0.606, 0.1209]


@pytest.mark.parametrize("run", ["dpo", "grpo", "sft-lora"])
def test_trls_events_and_console_agree_with_its_state(run):
    state = reportgen.load(DATA / "logs" / run).series
    for log in ("runs", "train.log"):
        series = reportgen.load(DATA / "logs" / run / log).series
        assert series.keys() == state.keys()
        for name, one in series.items():
            assert one.steps.tolist() == state[name].steps.tolist()
            assert one.values == pytest.approx(state[name].values, rel=6e-4)
