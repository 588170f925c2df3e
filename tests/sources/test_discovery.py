import json
import math
from pathlib import Path

import pytest
from support import history, write_arguments, write_state

import reportgen


def state_at(path, step):
    return write_state(history(every=step, loss=[1]), path)


def built(*inputs, **options):
    return [report.name for report in reportgen.build(inputs, "out", formats=["json"], **options).reports]


def test_checkpoints_are_one_run_and_ordered_by_number():
    for step in (80, 90, 100, 5):
        state_at(f"run/checkpoint-{step}/trainer_state.json", step)
    assert built("run") == ["run"]
    assert reportgen.load("run").global_step == 100
    assert (reportgen.load("run/checkpoint-90").name, reportgen.load("run/checkpoint-90").global_step) == ("run", 90)


def test_the_root_wins_a_tie():
    state_at("run/checkpoint-100/trainer_state.json", 100)
    write_state(history(every=100, loss=[7]))
    assert reportgen.load("run").series["loss"].values.tolist() == [7]


def test_a_checkpoint_that_continues_a_finished_root_wins_and_the_roots_results_do_not_count():
    write_state(history(loss=[7, math.nan]))
    write_state(history(loss=[7, math.nan, 5]), "run/checkpoint-30/trainer_state.json")
    Path("run/eval_results.json").write_text('{"eval_f1": 1}')
    report = reportgen.diagnose("run")
    assert (report["sources"], report["final"]) == (["checkpoint-30/trainer_state.json"], [])
    assert [notice.partition(":")[0] for notice in report["notices"]] == ["eval_results.json was not used"]


@pytest.mark.parametrize("rows", [history(every=4, loss=[7, 6]), []], ids=["other rows", "no rows"])
def test_a_finished_root_wins_over_the_longer_launch_before_it(rows):
    write_state(history(every=4, loss=range(7, 19)), "run/checkpoint-48/trainer_state.json")
    write_arguments("run/checkpoint-48", seed=1)
    write_state(rows, global_step=8, max_steps=8)
    report = reportgen.diagnose("run")
    assert (report["global_step"], report["sources"], report["hyperparameters"]) == (8, ["trainer_state.json"], {})
    assert "checkpoint-48" in report["notices"][-1]


def test_an_unfinished_root_yields_to_any_later_checkpoint():
    write_state(history(loss=[7]), max_steps=99)
    state_at("run/checkpoint-50/trainer_state.json", 50)
    assert reportgen.load("run").global_step == 50


@pytest.mark.parametrize(("epoch", "counts"), [(2.99, True), (3.0, False), (1, False), (None, True)])
def test_results_from_another_epoch_are_another_launchs(epoch, counts):
    write_state(history(loss=[1]), epoch=2.9867).with_name("eval_results.json").write_text(
        json.dumps({"epoch": epoch, "eval_f1": 1})
    )
    report = reportgen.diagnose("run")
    assert bool(report["final"]) == counts
    assert any("eval_results.json was not used" in notice for notice in report["notices"]) != counts


@pytest.mark.parametrize(("checkpoint", "damaged"), [(90, False), (20, True)])
def test_of_a_cut_off_root_and_a_checkpoint_the_one_that_reaches_further_counts(checkpoint, damaged):
    root = write_state(history(loss=range(10, 0, -1)))
    root.write_text(root.read_text().split('"step": 60')[0])
    state_at(f"run/checkpoint-{checkpoint}/trainer_state.json", checkpoint)
    report = reportgen.diagnose("run")
    assert report["series"]["loss"]["last"]["step"] == max(checkpoint, 50)
    assert [finding["id"] for finding in report["findings"]] == ["damaged-log"] * damaged


def test_an_empty_newest_checkpoint_falls_back_with_a_notice():
    state_at("run/checkpoint-10/trainer_state.json", 10)
    state_at("run/checkpoint-20/trainer_state.json", 20).write_text("")
    assert reportgen.load("run").notices == (
        "checkpoint-10/trainer_state.json was used, because checkpoint-20/trainer_state.json is empty.",
    )


def test_a_folder_gives_the_runs_beneath_it_and_its_loose_states():
    for path in (
        "all/a/trainer_state.json",
        "all/deep/b/last-checkpoint/trainer_state.json",
        "all/c.txt",
        "all/deep/d.json",
    ):
        state_at(path, 1)
    Path("all/other.json").write_text("{}")
    Path("all/loop").symlink_to(".")
    assert built("all", "all/a") == ["a", "b", "c"]
    assert built("all/*.txt") == ["c"]


def test_side_files_among_several_states_belong_to_none():
    state_at("logs/a.json", 1)
    Path("logs/eval_results.json").write_text('{"eval_f1": 1}')
    assert len(reportgen.load("logs/a.json").final) == 1
    state_at("logs/b.json", 1)
    assert reportgen.load("logs/a.json").final == ()


def test_equal_names_are_told_apart():
    paths = ["x/seed/run", "y/seed/run", "z/RUN", "z/m/checkpoint-1", "z/m/checkpoint-2"]
    for path in paths:
        state_at(f"{path}/trainer_state.json", 1)
    assert built(*paths) == ["x-seed-run", "y-seed-run", "z-RUN", "m-checkpoint-1", "m-checkpoint-2"]


@pytest.mark.parametrize("name", ["../../up", "/etc/x", "..", "index.html", "CON", "a\\b", "é 模型", "x" * 400])
def test_no_name_leaves_the_output_folder(name):
    (report,) = reportgen.build(state_at("a.json", 1), "out", name=name, formats=["json"]).reports
    assert report.name == name
    assert report.folder.resolve().parent == Path("out").resolve()
    assert report.folder.name not in ("index.html", "CON")


def test_one_bad_input_does_not_stop_the_others(cli):
    state_at("good.json", 1)
    Path("empty").mkdir()
    result = cli("build", "nowhere", "empty", "good.json", "--format", "json")
    assert result.code == 2
    assert Path("output/good/report.json").exists()
    assert "nowhere: does not exist" in result.err
    assert "empty: contains no trainer_state.json" in result.err
