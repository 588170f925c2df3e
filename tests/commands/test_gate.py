"""With a limit, the gate passes only when it has compared like with like."""

import shutil
from pathlib import Path

import pytest
from repositories import commit, git, train
from support import history, write_state

import reportgen


def build(*inputs, output="reports", **options):
    reportgen.build(inputs or "runs", output, formats="json", **options)


@pytest.fixture
def gate(cli):
    git("init", "--quiet", "--initial-branch=main")
    git("commit", "--quiet", "--allow-empty", "--message", "Start")

    def run(reports="reports"):
        done = cli("diff", reports, "--against", "main", "--max-regression", "2%")
        assert done.code == done.out.startswith("**The gate fails"), done
        return done.out.partition("\n")[0]

    return run


def committed(*names):
    for name in names:
        train(0.2, name=name)
    build()
    commit()


@pytest.mark.parametrize("loss", [None, 0.02, 0.3, 1.5, 5])
@pytest.mark.parametrize(
    ("name", "old", "new"),
    [("wer", 1.2, 2.4), ("wer", 0.18, 1.62), ("bleu", 28, 0.7), ("bleu", 28, 0.3), ("f1", 40, 0.9)],
)
def test_no_regression_passes_as_a_change_of_unit(name, old, new, loss):
    for side, value in (("old", old), ("new", new)):
        write_state(history(**{f"eval_{name}": [value]}, **({"eval_loss": [loss]} if loss else {})), f"{side}.json")
    assert not reportgen.diff("old.json", "new.json", max_regression="2%")["passed"]


def test_a_first_report_and_an_added_run_pass(gate):
    train(0.2)
    build()
    assert gate() == "**The gate passes: asr was added.**"
    commit()
    train(0.3, name="other")
    build("runs/other")
    assert "passes" in gate()


def test_reports_that_were_moved(gate):
    committed("asr")
    shutil.move("reports", "site")
    assert "such as reports/asr" in gate("site")


def test_reports_that_git_ignores(gate):
    Path(".gitignore").write_text("reports/\n")
    committed("asr")
    assert "Git ignores" in gate()


@pytest.mark.parametrize("others", [[], ["b"], ["b", "c"]])
def test_a_run_that_was_renamed(gate, others):
    committed("asr", *others)
    shutil.rmtree("runs/asr")
    train(0.3, name="renamed")
    build()
    assert gate().startswith("**The gate fails: asr ")


def test_a_run_that_was_built_under_another_name(gate):
    committed("asr")
    train(0.3)
    build("runs/asr", name="asr-2")
    assert "older than the run" in gate()


def test_reports_that_are_older_than_their_runs(gate, cli):
    committed("asr", "b")
    assert "passes" in gate()
    train(0.3)
    assert "trainer_state.json changed" in gate()
    shutil.copytree("reports", "old")
    assert cli("diff", "old", "reports", "--max-regression", "2%").code == 1


def test_an_unfinished_run(gate):
    committed("asr")
    write_state(history(eval_wer=[0.3, 0.1]), "runs/asr/trainer_state.json", max_steps=99)
    build()
    assert "asr is better, with WER 10.00% against 20.00%. The new run is unfinished" in gate()
    commit()
    assert "passes" in gate()


@pytest.mark.parametrize(("config", "code"), [("diff: {max_regression: 2%}\nruns: runs", 1), ("batch_size: 8", 0)])
def test_the_limit_in_config_yaml(cli, config, code):
    train(0.2, name="old")
    train(0.3)
    Path("config.yaml").write_text(config)
    assert cli("diff", "runs/old", "runs/asr").code == code


def test_the_first_line_names_the_worst_of_several_runs(gate):
    committed("a", "b", "c")
    for name, wer in (("a", 0.21), ("b", 0.3), ("c", 0.1)):
        train(wer, name=name)
    build()
    assert gate().startswith("**The gate fails: b is worse, with WER 30.00% against 20.00%. WER is 50% worse")


@pytest.mark.parametrize("name", ["@team", "#12", "www.example.org", "GH-12"])
def test_a_name_becomes_no_mention_or_link(cli, name):
    train(0.2, name="old")
    train(0.3, name=name)
    text = cli("diff", "runs/old", f"runs/{name}", "--max-regression", "2%").out
    assert text.count(name) == text.count(f"`{name}`") == 3


def test_a_runs_own_file_of_predictions_is_not_taken_for_gone(cli):
    write_state(history(eval_wer=[0.9, 0.25]))
    Path("run/heard.csv").write_text("reference,prediction\none two,one two\nthree four,three for\n")
    Path("reportgen.yaml").write_text("formats: [json]\nruns:\n- {path: run, predictions: {file: heard.csv}}")
    assert cli("build").code == 0
    assert cli("diff", "output", "output", "--max-regression", "2%").code == 0


def test_an_empty_config_is_not_replaced_by_the_one_in_the_working_folder():
    train(0.2, name="old")
    train(0.3)
    Path("reportgen.yaml").write_text("diff: {max_regression: 2%}")
    assert not reportgen.diff("runs/old", "runs/asr")["passed"]
    assert reportgen.diff("runs/old", "runs/asr", config={})["passed"]
