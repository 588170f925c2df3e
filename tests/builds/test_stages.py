"""Runs that were trained in stages. The fixture is a real LoRA SFT, a DPO that continued it, and the merged model."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from support import LOGS, history, hub_environment, run_command, tree, write_state

import reportgen
from reportgen.errors import ReportgenError

FAST = {"formats": ["md", "json"], "sections": ["findings", "details"]}
STAGES = ["runs/sft", "runs/dpo"]
INDEXED = {"task": "text-generation", "dataset": "acme/pairs"}


@pytest.fixture
def runs():
    shutil.copytree(LOGS.parent / "stages", "runs")
    return Path("runs")


def build(inputs="runs", settings=None, **options):
    return reportgen.build(inputs, "out", config=FAST | (settings or {}), **options)


def stages_of(name):
    return json.loads(Path("out", name, "report.json").read_text())["stages"]


def links(stages):
    return [(stage["name"], stage["basis"]) for stage in stages]


def delete_weights():
    for pattern in ("*.safetensors", "*.bin"):
        for path in list(Path().rglob(pattern)):
            path.unlink()


def plain_runs(**last_losses):
    for name, loss in last_losses.items():
        write_state(history(loss=[2, 1.5, 1], eval_loss=[1.9, 1.5, loss]), f"{name}/trainer_state.json")


def listed(**earlier):
    return {"runs": [{"path": name, "after": after} for name, after in earlier.items()]}


def model_index(folder):
    text = Path(folder, "README.md").read_text()
    metadata = yaml.safe_load(text.split("---")[1]) if text.startswith("---") else {}
    return metadata.get("model-index")


def test_the_reference_adapter_proves_the_earlier_stage(runs):
    build(jobs=2)
    sft = reportgen.diagnose("runs/sft")
    main = sft["result"]["main"]
    expected = {"name": "sft", "kind": "supervised", "steps": 120, "main": main, "basis": "proven"}
    assert stages_of("dpo") == [expected | {"value": sft["result"]["values"][main]}]
    assert stages_of("sft") == []
    assert reportgen.diagnose("runs/dpo")["stages"] == stages_of("dpo")

    report = Path("out/dpo/report.md").read_text()
    assert "(../sft/report.md)" in report
    assert "Started from | tiny-base" not in report
    index = Path("out/index.md").read_text()
    assert "tiny-base → sft → dpo" in index
    assert "without a rank" not in index


def test_a_run_alone_has_its_chain_and_links_only_to_reports_that_exist(runs):
    build("runs/dpo")
    assert links(stages_of("dpo")) == [("sft", "proven")]
    assert "../sft" not in Path("out/dpo/report.md").read_text()
    build()
    assert not build("runs/dpo", check=True).stale


def test_other_weights_under_the_same_name_are_no_earlier_stage(runs):
    build()
    shutil.copy("runs/dpo/adapter_model.safetensors", "runs/sft")
    assert Path("out/dpo/report.md") in build(check=True).stale
    build()
    assert stages_of("dpo") == []


def test_copies_of_a_stage_need_after(runs):
    shutil.copytree("runs/sft", "runs/copy")
    assert reportgen.diagnose("runs/dpo")["stages"] == []
    config = {"runs": [{"path": "runs/dpo", "after": "copy"}]}
    assert links(reportgen.diagnose("runs/dpo", config=config)["stages"]) == [("copy", "proven")]


def test_a_stage_that_passed_on_a_checkpoint_has_the_score_of_that_step(runs):
    state = json.loads(Path("runs/sft/trainer_state.json").read_text())
    main = reportgen.diagnose("runs/sft")["result"]["main"]
    row = next(row for row in state["log_history"] if main in row and row["step"])
    step = row["step"]
    state |= {"global_step": step, "log_history": [row for row in state["log_history"] if row["step"] <= step]}
    checkpoint = Path(f"runs/sft/checkpoint-{step}")
    checkpoint.mkdir()
    (checkpoint / "trainer_state.json").write_text(json.dumps(state))
    shutil.move("runs/sft/adapter_model.safetensors", checkpoint)

    (stage,) = reportgen.diagnose("runs/dpo")["stages"]
    assert (stage["steps"], stage["value"]) == (step, row[main])


@pytest.mark.parametrize("inputs", ["runs", "runs/dpo"])
def test_a_clone_without_weights_keeps_the_chain(runs, inputs):
    build(inputs)
    built = tree("out")
    delete_weights()
    assert not build(inputs, check=True).stale
    build(inputs, force=True)
    assert tree("out") == built


def test_a_clone_without_the_earlier_run_keeps_the_chain(runs):
    build("runs/dpo")
    shutil.rmtree("runs/sft")
    assert not build("runs/dpo", check=True).stale


def test_a_new_run_gets_the_whole_chain_of_unchanged_ones(runs):
    build()
    plain_runs(last=0.5)
    config = {"runs": [{"path": "runs/sft"}, {"path": "runs/dpo"}, {"path": "last", "after": "dpo"}]}
    build((), config)
    assert links(stages_of("last")) == [("sft", "proven"), ("dpo", "stated")]


def test_a_change_of_any_earlier_stage_makes_a_report_stale():
    plain_runs(a=1.2, b=1.1, c=1.0)
    config = listed(a=None, b="a", c="b")
    build((), config)
    assert all(report.skipped for report in build((), config).reports)
    plain_runs(a=1.25)
    assert Path("out/c/report.md") in build((), config, check=True).stale
    build((), config)
    assert [stage["value"] for stage in stages_of("c")] == [1.25, 1.1]


def test_only_runs_after_the_same_stage_are_rivals():
    plain_runs(a=0.5, b=1.1, c=1.0)
    build((), listed(a=None, b="a", c="a") | {"comparison": {"comparable": True}})
    index = json.loads(Path("out/index.json").read_text())
    assert {group["name"]: group["rank"] for group in index["groups"]} == {"a": None, "b": 2, "c": 1}
    assert {run["name"]: run["stages"] for run in index["runs"]} == {"a": [], "b": ["a"], "c": ["a"]}


@pytest.mark.parametrize(
    ("earlier", "words"),
    [({"a": None, "b": "aa"}, "such as 'a'"), ({"a": "a"}, "itself"), ({"a": "b", "b": "a"}, "a after b after a")],
)
def test_a_wrong_after_is_refused(earlier, words):
    plain_runs(a=1, b=1)
    with pytest.raises(ReportgenError, match=words):
        build((), listed(**earlier))
    assert not Path("out").exists()


@pytest.mark.parametrize("state", [None, "not a state"])
def test_an_earlier_stage_that_cannot_be_read_does_not_stop_the_build(state):
    plain_runs(b=1)
    if state:
        Path("a").mkdir()
        Path("a/trainer_state.json").write_text(state)
    result = build((), listed(a=None, b="a"))
    assert ([report.name for report in result.reports], len(result.errors)) == (["b"], 1)


def test_proof_overrules_after(runs):
    plain_runs(other=1)
    report = reportgen.diagnose("runs/dpo", config={"runs": ["other", {"path": "runs/dpo", "after": "other"}]})
    assert links(report["stages"]) == [("sft", "proven")]
    assert any("after: other" in notice for notice in report["notices"])


def test_the_card_of_a_merged_model(runs):
    card = Path("runs/merged/README.md")
    mine = "---\nlicense: mit\n---\n# Mine\n"
    card.write_text(mine)
    before = tree("runs")
    assert reportgen.card("runs/merged", stages=STAGES, check=True).stale
    assert reportgen.card("runs/merged", stages=STAGES, dry_run=True).diff
    assert tree("runs") == before

    reportgen.card("runs/merged", stages=STAGES, **INDEXED)
    text = card.read_text()
    assert text.startswith(mine)
    assert text.index("0.8229") < text.index("0.855")
    delete_weights()
    assert not reportgen.card("runs/merged", stages=STAGES, check=True).stale

    card.write_text(text.replace("0.855", "my words"))
    with pytest.raises(ReportgenError, match="has an edit"):
        reportgen.card("runs/merged", stages=STAGES)


def test_a_stages_score_is_indexed_only_while_the_model_has_its_weights(runs):
    Path("model").mkdir()
    shutil.copy("runs/dpo/adapter_model.safetensors", "model")
    reportgen.card("model", stages=STAGES, **INDEXED)
    (model,) = model_index("model")
    assert model["name"] == "model"
    assert any(metric["value"] == pytest.approx(0.855, abs=1e-3) for metric in model["results"][0]["metrics"])

    shutil.copy("runs/sft/adapter_model.safetensors", "model")
    reportgen.card("model", stages=STAGES, **INDEXED)
    assert not model_index("model")[0]["results"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("runs/merged --stages runs/dpo runs/sft", "cycle"),
        ("runs/merged --stages runs/sft runs/sft", "twice"),
        ("runs/merged --stages runs/sft other runs/dpo", "sft → dpo"),
        ("runs/merged --stages", "needs the runs"),
        ("runs/merged runs/sft", "--stages"),
        ("runs/typo --stages runs/sft", "not a folder"),
    ],
)
def test_wrong_stages_are_refused(runs, cli, arguments, words):
    plain_runs(other=1)
    before = tree(".")
    assert words in cli("card", *arguments.split()).err
    assert tree(".") == before


def test_stages_are_pushed_only_beside_the_models_weights(runs, hub):
    def push(*flags):
        arguments = ["card", "runs/merged", "--stages", *STAGES, "--push", "owner/model", *flags]
        return run_command(*arguments, env=hub_environment(hub.url))

    hub.model.files = {"README.md": b"Mine\n", "model.safetensors": b"other"}
    assert "different weights" in push().stderr
    hub.model.files["model.safetensors"] = Path("runs/merged/model.safetensors").read_bytes()
    assert push().returncode == 0
    assert hub.model.files["README.md"].startswith(b"Mine\n")
    assert b"0.8229" in hub.model.files["README.md"]
    assert push("--check").returncode == 0
