"""The GitHub action and the pre-commit hook, each tried on a local repository."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from repositories import commit, git, train
from support import EXAMPLES

import reportgen

ROOT = EXAMPLES.parent
STEPS = yaml.safe_load((ROOT / "action.yml").read_bytes())["runs"]["steps"]
WITH_OUR_TOOLS = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}


def needs(tool):
    if not shutil.which(tool, path=WITH_OUR_TOOLS["PATH"]):
        pytest.skip(f"needs {tool}")


def committed_reports():
    git("init", "--quiet", "--initial-branch=main")
    Path(".gitignore").write_text("training_args.bin\n")
    train(0.2)
    reportgen.build("runs", "reports")
    commit()


def run_action(**inputs):
    """In a shallow clone of the branch, as actions/checkout leaves it."""
    shutil.rmtree("clone", ignore_errors=True)
    git("clone", "--quiet", "--depth=1", Path.cwd().as_uri(), "clone")
    summary = Path("clone/summary.md").absolute()
    variables = {
        "RUNS": "runs",
        "REPORTS": "reports",
        "CONFIG": "",
        "MAX_REGRESSION": "2%\n",
        "BASE": "",
        "TARGET": "main",
    }
    variables |= {"BEFORE": "", "DEFAULT_BRANCH": "main", "PYTHON": sys.executable, "LIBRARIES": ""}
    variables |= {"GITHUB_WORKSPACE": str(summary.parent)}
    variables |= WITH_OUR_TOOLS | inputs | {"GITHUB_STEP_SUMMARY": str(summary)}
    command = ["bash", "-eo", "pipefail", "-c", STEPS[-1]["run"]]
    code = subprocess.run(command, cwd="clone", env=os.environ | variables, capture_output=True).returncode
    return code, summary.read_text(encoding="utf-8")


def test_the_action_fits_its_schema_and_pastes_no_input_into_a_script():
    assert not any("${{" in step.get("run", "") for step in STEPS)
    needs("check-jsonschema")
    command = ["check-jsonschema", "--builtin-schema", "github-actions", ROOT / "action.yml"]
    assert subprocess.run(command, env=os.environ | WITH_OUR_TOOLS).returncode == 0


def test_the_actions_script():
    committed_reports()
    git("switch", "--quiet", "--create", "retrain")
    train(0.3)
    commit()
    code, summary = run_action()
    assert code == 1
    assert "not up to date" in summary
    shutil.rmtree("clone")
    reportgen.build("runs", "reports")
    commit()
    code, summary = run_action()
    assert code == 1
    assert "WER is 50% worse" in summary
    assert "not up to date" not in summary
    assert run_action(MAX_REGRESSION="60%")[0] == 0
    assert run_action(RUNS="$(touch ran)", BASE="`touch ran`")[0] == 2
    assert not Path("clone/ran").exists()


def retrained(wer):
    shutil.rmtree("clone", ignore_errors=True)
    train(wer)
    reportgen.build("runs", "reports")
    commit()


def test_a_push_is_compared_with_the_commit_before_it_in_the_configs_output():
    Path("reportgen.yaml").write_text("output: reports")
    committed_reports()
    before = git("rev-parse", "HEAD").strip()
    retrained(0.3)
    code, summary = run_action(TARGET="", BEFORE=before, REPORTS="")
    assert code == 1
    assert "30.00%, up from 20.00%" in summary
    assert "not up to date" not in summary


@pytest.mark.parametrize("event", [{}, {"TARGET": "", "BEFORE": "0" * 40}], ids=["pull request", "first push"])
def test_a_branch_is_compared_with_its_merge_base(event):
    committed_reports()
    git("branch", "retrain")
    retrained(0.4)
    git("switch", "--quiet", "retrain")
    retrained(0.3)
    code, summary = run_action(**event)
    assert code == 1
    assert "30.00%, up from 20.00%" in summary


@pytest.mark.skipif(not os.environ.get("REPORTGEN_TEST_EVERYTHING"), reason="installs reportgen from the package index")
def test_the_hook(tmp_path_factory):
    needs("pre-commit")
    committed_reports()
    Path("reportgen.yaml").write_text("runs: [runs]\noutput: reports\n")
    train(0.3)
    command = ["pre-commit", "try-repo", ROOT, "reportgen-check", "--all-files"]
    variables = os.environ | WITH_OUR_TOOLS | {"PRE_COMMIT_HOME": str(tmp_path_factory.mktemp("hooks"))}
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 1, done.stdout
    assert "trainer_state.json changed" in done.stdout


def test_the_action_takes_windows_line_ends_and_keeps_the_summary_under_githubs_limit():
    committed_reports()
    assert run_action(RUNS="runs\r\n", MAX_REGRESSION="2%\r\n")[0] == 0
    talkative = Path("talkative").absolute()
    talkative.write_text("#!/bin/sh\nyes 'A line about a run.' | head -n 100000\nexit 1\n")
    talkative.chmod(0o755)
    code, summary = run_action(PYTHON=str(talkative))
    assert (code, summary.count("The rest is in the log")) == (1, 2)
    assert len(summary.encode()) < 2**20


@pytest.mark.parametrize(("system", "scripts"), [("Linux", "bin"), ("Windows", "Scripts")])
def test_the_action_finds_the_python_of_its_environment(system, scripts):
    """The stand-in for Python makes the folder that `venv` makes on that system."""
    python = Path("python").absolute()
    python.write_text(f'#!/bin/sh\nif [ "$2" = venv ]; then mkdir -p "$3/{scripts}"; cp "$0" "$3/{scripts}"; fi\n')
    python.chmod(0o755)
    variables = {"PYTHON": str(python), "RUNNER_OS": system, "RUNNER_TEMP": "temp", "GITHUB_OUTPUT": "outputs"}
    subprocess.run(["bash", "-eo", "pipefail", "-c", STEPS[1]["run"]], env=os.environ | variables, check=True)
    assert f"python=temp/reportgen/{scripts}/python\n" in Path("outputs").read_text()
