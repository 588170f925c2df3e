"""Reports that live in Git: the same bytes, no needless writes, no lost files."""

import errno
import json
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import falling, history, run_command, tree, write_arguments, write_state

import reportgen
from reportgen.builds import pipeline, status

ROWS = history(loss=falling(40), eval_wer=[0.5, 0.3])


@pytest.fixture
def built():
    write_state(ROWS)
    return reportgen.build("run").reports[0].folder


def times(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("*") if path.is_file()}


def test_the_same_bytes_whatever_the_surroundings(tmp_path):
    for name in ("a", "é b"):
        write_state(ROWS, f"here/runs/{name}/trainer_state.json")
    shutil.copytree("here", "there/deeper")
    Path("there/matplotlibrc").write_text(
        "font.size: 30\nlines.linewidth: 9\nsavefig.bbox: tight\nsvg.fonttype: path\n"
    )
    odd = {"PYTHONHASHSEED": "7", "LC_ALL": "C", "TZ": "Asia/Tokyo", "SOURCE_DATE_EPOCH": "1"}
    assert (
        run_command("build", "runs", "--jobs", "1", cwd="here", env=os.environ | {"PYTHONHASHSEED": "1"}).returncode
        == 0
    )
    assert (
        run_command(
            "build", tmp_path / "there/deeper/runs", "--jobs", "2", cwd="there", env=os.environ | odd
        ).returncode
        == 0
    )
    with ThreadPoolExecutor(2) as executor:
        reportgen.build("here/runs", "threads", executor=executor)
    assert tree("here/output") == tree("there/output") == tree("threads")
    assert "index.html" in tree("threads")


def test_an_unchanged_run_is_skipped_untouched(built):
    before = times(built)
    state = Path("run/trainer_state.json")
    state.write_bytes(state.read_bytes().replace(b"\n", b"\r\n"))
    assert reportgen.build("run").reports[0].skipped
    assert times(built) == before
    assert not reportgen.build("run", force=True).reports[0].skipped


def use_template(_):
    Path("look").mkdir()
    Path("look/report.md").write_text("mine")
    Path("reportgen.yaml").write_text("templates: look")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda _: write_state(ROWS[:-1]), "trainer_state.json changed"),
        (lambda _: write_arguments(seed=1), "training_args.bin"),
        (lambda _: Path("reportgen.yaml").write_text("notes: new"), "settings"),
        (use_template, "templates"),
        (lambda patch: patch.setattr(status, "__version__", "99"), "version"),
        (lambda _: Path("output/run/figures/loss.png").unlink(), "loss.png is missing"),
        (lambda _: Path("output/run/.reportgen.json").write_text("<<<<<<<"), ".reportgen.json"),
        (lambda _: shutil.rmtree("output"), "report.html is missing"),
    ],
    ids=["state", "side file", "config", "template", "version", "missing", "manifest", "never built"],
)
def test_check_names_stale_files_and_a_build_mends_them(cli, built, monkeypatch, change, reason):
    assert cli("build", "run", "--check").code == 0
    change(monkeypatch)
    before = tree(".")
    result = cli("build", "run", "--check")
    assert result.code == 1
    assert reason in result.out
    assert result.out.count("\n") == 1
    assert tree(".") == before
    assert not reportgen.build("run").reports[0].skipped
    assert cli("build", "run", "--check").code == 0


def test_check_draws_nothing_so_another_matplotlib_does_not_count(cli, built, monkeypatch):
    monkeypatch.setattr("reportgen.charts.export.export", pytest.fail)
    monkeypatch.setattr("matplotlib.__version__", "99")
    assert cli("build", "run", "--check").code == 0


def test_only_our_own_outdated_figures_are_removed(built):
    (built / "figures/mine.png").write_text("mine")
    manifest = json.loads((built / ".reportgen.json").read_text())
    manifest["files"]["../../run/trainer_state.json"] = "0"
    (built / ".reportgen.json").write_text(json.dumps(manifest | {"fingerprint": None}))
    reportgen.build("run", config={"figures": {"error-rate": {"hide": True}}})
    assert sorted(tree(built / "figures")) == ["loss.png", "mine.png"]
    assert Path("run/trainer_state.json").exists()


def test_a_foreign_file_is_overwritten_only_by_force(cli):
    write_state(ROWS)
    mine = Path("output/run/report.md")
    mine.parent.mkdir(parents=True)
    mine.write_text("mine")
    result = cli("build", "run")
    assert result.code == 2
    assert "--force" in result.err
    assert tree("output") == {"run/report.md": b"mine"}
    assert cli("build", "run", "--force").code == 0
    assert mine.read_text().startswith("# run")


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
@pytest.mark.parametrize("writes", [0, 2, 6])
def test_an_interrupted_build_leaves_whole_files_and_the_next_repairs_it(monkeypatch, failure, writes):
    write_state(ROWS)
    reportgen.build("run", "clean")
    remaining = iter(range(writes))

    def fail_later(_):
        if next(remaining, None) is None:
            raise failure

    with monkeypatch.context() as patch, pytest.raises((KeyboardInterrupt, reportgen.ReportgenError)):
        patch.setattr(os, "fsync", fail_later)
        reportgen.build("run")
    assert {name: data for name, data in tree("output").items() if ".reportgen.json" not in name}.items() <= tree(
        "clean"
    ).items()
    Path("output/run/.report.html.reportgen-draft").write_text("left by a kill")
    reportgen.build("run")
    assert tree("output") == tree("clean")


def sweep(*names):
    for name in names:
        write_state(history(eval_f1=[0.5, ord(name) / 200]), f"runs/{name}/trainer_state.json")


def test_a_deleted_run_is_named_and_pruned_with_nothing_else(cli):
    sweep(*"abc")
    cli("build", "runs")
    Path("output/c/mine.txt").write_text("mine")
    shutil.rmtree("runs/c")
    assert f"{Path('output/c')} is the report" in cli("build", "runs").err
    assert "(c/report.md)" not in Path("output/index.md").read_text()
    assert cli("build", "runs", "--check").code == 1
    assert cli("build", "runs", "--prune").code == cli("build", "runs", "--check").code == 0
    assert tree("output/c") == {"mine.txt": b"mine"}


@pytest.mark.parametrize("typed", ["runs", "runs/a"])
def test_the_index_goes_when_one_run_is_left(cli, typed):
    sweep(*"ab")
    cli("build", "runs")
    shutil.rmtree("runs/b")
    assert "index." in cli("build", typed, "--check").out
    assert cli("build", typed, "--prune").code == cli("build", typed, "--check").code == 0
    assert [path.name for path in Path("output").iterdir()] == ["a"]


def test_one_run_by_name_prunes_nothing_and_says_that_the_index_is_old(cli):
    sweep(*"ab")
    cli("build", "runs")
    write_state(history(eval_f1=[0.1]), "runs/a/trainer_state.json")
    assert "is out of date (a changed)" in cli("build", "runs/a", "--prune").err
    assert Path("output/b/report.md").exists()


def test_the_index_of_runs_that_all_broke_says_so(cli):
    sweep(*"ab")
    cli("build", "runs")
    for state in Path("runs").glob("*/trainer_state.json"):
        state.write_text("")
    assert "index.html" in cli("build", "runs", "--check").out
    assert cli("build", "runs").code == 2
    assert "report.md" not in Path("output/index.md").read_text()


@pytest.mark.parametrize("formats", ["csv", "json,paper"])
def test_another_format_keeps_what_is_current_and_names_what_it_removes(cli, formats):
    sweep(*"ab")
    cli("build", "runs")
    before = tree("output")
    assert cli("build", "runs", "--format", formats).err == ""
    assert before.keys() <= tree("output").keys()
    assert cli("build", "runs", "--check").code == cli("build", "runs", "--check", "--format", formats).code == 0
    write_state(history(eval_f1=[0.1]), "runs/a/trainer_state.json")
    said = cli("build", "runs", "--format", formats).err
    assert "Removed report.html" in said
    assert "Removed index.html" in said
    assert [path.parent.name for path in Path("output").rglob("*.html")] == ["b"]


@pytest.mark.parametrize("page", ["a/report.md", "a/report.html", "index.md"])
def test_an_edit_to_our_own_file_is_overwritten_only_by_force(cli, page):
    sweep(*"ab")
    cli("build", "runs")
    Path("output", page).write_text("My words")
    assert "was edited" in cli("build", "runs", "--check").out
    for _ in range(2):
        done = cli("build", "runs")
        assert done.code == 2
        assert "`notes`" in done.err
        assert "--force" in done.err
        assert Path("output", page).read_text() == "My words"
        write_state(history(eval_f1=[0.1]), "runs/a/trainer_state.json")
    assert cli("build", "runs", "--force").code == cli("build", "runs", "--check").code == 0


def test_no_file_has_anything_for_a_whitespace_hook_to_change():
    sweep(*"ab")
    config = {"notes": "One line  \nand another \n\n```\ncode \n```\n\n", "markdown": {"images": "svg"}}
    reportgen.build("runs", formats="html,md,json,csv,paper", config=config)
    reportgen.card("runs/a", readme="output/card/README.md", task="t", dataset="d", config=config)
    for name, contents in tree("output").items():
        assert name.endswith(".pdf") or (
            contents == contents.rstrip() + b"\n" and not re.search(rb"[ \t]\r?\n", contents)
        ), name
    assert "One line<br>" in Path("output/a/report.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("homes", [("runs", "others"), ("one/runs", "two/runs")])
def test_another_sweep_with_a_run_of_the_same_name_is_not_pruned(cli, homes):
    for home, names in zip(homes, ("ab", "ac"), strict=True):
        for name in names:
            write_state(history(eval_f1=[0.5, 0.7 if "two" in home else 0.6]), f"{home}/{name}/trainer_state.json")
        assert cli("build", home, "--prune", "--format", "json").code == 0
    assert Path("output/b/report.json").exists()


@pytest.mark.parametrize("noticed", [False, True])
def test_a_report_that_another_run_has_taken_over_is_not_pruned(cli, noticed):
    sweep(*"ab")
    cli("build", "runs", "--format", "json")
    shutil.rmtree("runs/b")
    if noticed:
        cli("build", "runs", "--format", "json")
    cli("build", write_state(ROWS, "others/b/trainer_state.json").parent, "--format", "json")
    cli("build", "runs", "--prune", "--format", "json")
    assert Path("output/b/report.json").exists()


def test_an_emptied_loose_state_is_an_error(cli):
    write_state(ROWS, "runs/a.json").with_name("b.json").write_text("")
    result = cli("build", "runs", "--format", "json")
    assert result.code == 2
    assert "b.json: is empty" in result.err


def test_files_that_added_nothing_do_not_count(cli):
    for folder in ("run", "run/checkpoint-200", "run/checkpoint-400", "run/last-checkpoint"):
        write_arguments(write_state(ROWS, f"{folder}/trainer_state.json").parent, seed=1)
    cli("build", "run")
    for folder in Path("run").glob("*checkpoint*"):
        shutil.rmtree(folder)
    Path("run/README.md").write_text("Prose")
    assert cli("build", "run", "--check").code == 0
    write_state([*ROWS, {"step": 500, "loss": 1}], "run/checkpoint-500/trainer_state.json")
    assert "checkpoint-500/trainer_state.json is new" in cli("build", "run", "--check").out


def test_an_input_swapped_during_a_build_leaves_its_report_stale(cli, monkeypatch):
    state, read_run = write_state(ROWS), pipeline.read_run
    original = state.read_bytes()

    def read_another(source):
        write_state(ROWS[:5])
        run = read_run(source)
        state.write_bytes(original)
        return run

    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "read_run", read_another)
        cli("build", "run")
    assert "trainer_state.json changed" in cli("build", "run", "--check").out


def test_builds_into_one_folder_do_not_trip_each_other():
    write_state(ROWS)

    def build(number):
        return reportgen.build("run", formats="json", config={"title": str(number % 3)}, force=True).errors

    with ThreadPoolExecutor(8) as executor:
        assert set(executor.map(build, range(80))) == {()}
    assert sorted(tree("output/run")) == [".reportgen.json", "report.json"]


@pytest.mark.parametrize("formats", ["json", "md"])
def test_a_failed_build_gives_no_claim_on_a_file_it_never_wrote(cli, monkeypatch, formats):
    write_state([])
    writes = iter([lambda _: None, None])
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(os, "fsync", lambda file: next(writes)(file))
        reportgen.build("run")
    Path("output/run/report.md").write_text("mine")
    cli("build", "run", "--format", formats)
    assert Path("output/run/report.md").read_text() == "mine"


def test_a_clone_without_the_arguments_passes_the_check_and_keeps_its_settings(cli):
    write_state(history(eval_f1=[0.5, 0.6]))
    write_arguments(learning_rate=0.25)
    assert cli("build", "run").code == cli("card", "run").code == 0
    built = tree("output")
    write_arguments(learning_rate=0.5)
    assert "training_args.bin changed" in cli("build", "run", "--check").out
    Path("run/training_args.bin").unlink()
    assert cli("build", "run", "--check").code == cli("card", "run", "--check").code == 0
    assert cli("build", "run", "--force").code == 0
    assert tree("output") == built
    write_state(history(eval_f1=[0.5, 0.7]))
    assert "Missing" in cli("build", "run").err
    assert cli("build", "run", "--check").code == 0


@pytest.mark.parametrize(
    "inputs", [["runs/a", "runz"], ["runs/a", "runs/b"], ["runs/[ab]"], ["others"], ["runs/a", "others/x"]], ids=str
)
def test_a_report_whose_run_may_still_exist_is_not_pruned(inputs, cli):
    sweep(*"abc")
    for name in "xy":
        write_state(history(eval_f1=[0.5]), f"others/{name}/trainer_state.json")
    cli("build", "runs", "--format", "json")
    cli("build", *inputs, "--prune", "--format", "json")
    assert all(Path("output", name, "report.json").exists() for name in "abc")


def test_another_comparison_and_a_cards_report_in_the_output_are_not_pruned(cli):
    sweep(*"ab")
    cli("build", "runs", "-o", "output/older", "--format", "json")
    Path("output/README.md").touch()
    cli("card", "runs/a", "--readme", "output/README.md")
    before = tree("output")
    for _ in range(2):
        assert cli("build", "runs", "--prune", "--format", "json").code == 0
    assert before.items() <= tree("output").items()


def test_a_leftover_is_pruned_also_after_the_index_has_gone(cli):
    sweep(*"ab")
    cli("build", "runs", "--format", "json")
    shutil.rmtree("runs/b")
    for _ in range(2):
        assert "--prune" in cli("build", "runs", "--format", "json").err
    cli("build", "runs", "--prune", "--format", "json")
    assert [path.name for path in Path("output").iterdir()] == ["a"]
