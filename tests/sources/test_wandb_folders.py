"""W&B's folder lies beside the output folders, and each launch in it finds its run."""

import json
import shutil
from pathlib import Path

import pytest
from other_logs import console_of, save
from support import ROOT, falling, history, write_state

import reportgen
from reportgen.sources.find.output_dirs import folder_of, name_of

FIXTURES = ROOT / "tests/data/wandb"
VERSIONS = ["current", "2023"]


def project_of(*cases):
    for case in cases:
        shutil.copytree(FIXTURES / case, "project", dirs_exist_ok=True, ignore=shutil.ignore_patterns("truth.rows"))
    return Path("project")


@pytest.fixture
def statuses_at(cli):
    def statuses(typed):
        return {report["name"]: report["status"] for report in json.loads(cli("diagnose", "--json", typed).out)}

    return statuses


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("typed", ["project", "project/tiny-bert", "project/tiny-*"])
@pytest.mark.parametrize("case", ["finished", "crashed", "killed", "resumed"])
def test_wandb_and_its_output_folder_are_one_run(statuses_at, version, typed, case):
    project_of(f"{version}/{case}")
    status = {"resumed": "finished", "killed": "incomplete"}.get(case, case)
    assert statuses_at(typed) == {"tiny-bert": status}
    assert reportgen.load(typed).global_step > 20  # That is the step of the first checkpoint.


@pytest.mark.parametrize("typed", ["project", "project/renamed"])
def test_a_renamed_output_folder_is_found_by_its_values(statuses_at, typed):
    (project_of("current/crashed") / "tiny-bert").rename("project/renamed")
    assert statuses_at(typed) == {"renamed": "crashed"}


@pytest.mark.parametrize("version", VERSIONS)
def test_two_trainers_in_one_launch_keep_their_own_folders(statuses_at, version):
    project_of(f"{version}/twice")
    assert statuses_at("project") == {"first": "finished", "second": "finished"}
    for name in ("first", "second"):
        state = reportgen.load(f"project/{name}/checkpoint-40")
        run = reportgen.load(f"project/{name}")
        assert run.summary is not None
        assert run.series["loss"].values.tolist() == state.series["loss"].values.tolist()


def test_a_project_without_its_output_folders_has_a_run_for_each_training(statuses_at):
    project = project_of("current/twice")
    save("project/config.json", "{}")
    shutil.rmtree(project / "first")
    shutil.rmtree(project / "second")
    for typed in ("project", "project/wandb", next(project.glob("wandb/*/*.wandb"))):
        assert list(statuses_at(typed)) == ["first", "second"]


@pytest.mark.parametrize(
    "pattern",
    [".", "wandb", "wandb/off*", "wandb/latest-run", "wandb/off*/files", "wandb/off*/*.wandb", "wandb/off*/files/*"],
)
def test_a_run_is_named_after_its_output_folder(statuses_at, pattern):
    project = project_of("current/finished")
    shutil.rmtree(project / "tiny-bert")
    (launch,) = project.glob("wandb/*")
    (project / "wandb/latest-run").symlink_to(launch.name)
    assert statuses_at(project / pattern) == {"tiny-bert": "finished"}


@pytest.mark.parametrize("typed", ["project", "project/tiny-bert"])
def test_an_output_folder_without_a_log_gets_that_of_wandb(typed):
    shutil.rmtree(project_of("current/finished") / "tiny-bert")
    save("project/tiny-bert/test_results.json", '{"test_accuracy": 0.5}')
    run = reportgen.load(typed)
    assert (run.name, run.global_step) == ("tiny-bert", 40)
    assert {"test_accuracy": 0.5} in [final.values for final in run.final]


def test_a_reused_output_dir_gives_the_other_training_a_run_of_its_own(statuses_at):
    shutil.rmtree(project_of("current/crashed") / "tiny-bert")
    write_state(history(every=5, loss=falling(8)), "project/tiny-bert/trainer_state.json")
    assert statuses_at("project") == {"tiny-bert": "finished", "tiny-bert-lr0ewewq": "crashed"}


def test_the_launches_of_other_folders_are_left_alone(statuses_at):
    project_of("current/crashed")
    write_state(history(loss=falling(8)), "project/other/trainer_state.json")
    assert statuses_at("project/other") == {"other": "finished"}
    assert statuses_at("project") == {"other": "finished", "tiny-bert": "crashed"}


def test_console_output_without_a_wandb_file(statuses_at):
    for seed, launch in enumerate(["run-20240105_120000-abc", "offline-run-20240106_120000-def"]):
        save(f"project/wandb/{launch}/files/output.log", console_of(history(loss=falling(10, seed=seed)), 100))
    save(
        "project/wandb/run-20240105_120000-abc/files/config.yaml",
        "output_dir:\n  desc: null\n  value: /data/ann/bert\n",
    )
    assert list(statuses_at("project")) == ["bert", "def"]
    assert reportgen.load("project").series["loss"].values[0] == pytest.approx(falling(10, seed=1)[0])


@pytest.mark.parametrize(
    ("output_dir", "folder", "name"),
    [
        ("./out/v2/", "out/v2", "v2"),
        ("/content/asr/out/v2", "out/v2", "v2"),
        ("C:\\Users\\ann\\asr\\out", "out", "out"),
        (".", ".", None),
        ("../elsewhere", None, "elsewhere"),
        ("/home/ann", None, None),
        ("a\0b", None, "a\0b"),
    ],
)
def test_what_an_output_dir_means(output_dir, folder, name):
    project = Path("project").absolute()
    (project / "out/v2").mkdir(parents=True)
    Path("elsewhere").mkdir()
    assert folder_of(output_dir, project) == (folder and project / folder)
    assert name_of(output_dir) == name
