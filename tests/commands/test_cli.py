import json
import subprocess
import sys
import webbrowser
from pathlib import Path

import pytest
from support import CASES, EXAMPLES, diagnosed, history, tree, write_state

import reportgen

WARNING, ERROR = EXAMPLES / "asr-tts-multitask", CASES / "nan-logged-as-zero.json"


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ([WARNING], 0),
        ([WARNING, "--fail-on", "warning"], 1),
        ([ERROR], 1),
        ([ERROR, "gone"], 2),
        (["--fail-on", "x"], 2),
        ([], 2),
    ],
)
def test_diagnose_exit_codes(cli, arguments, code):
    assert cli("diagnose", *arguments).code == code
    assert tree(".") == {}


def test_diagnose_json_is_report_json(cli):
    assert cli("build", ERROR, "--format", "json").code == 0
    stored = json.loads(Path("output/nan-logged-as-zero/report.json").read_text(), parse_constant=pytest.fail)
    assert json.loads(cli("diagnose", ERROR, "--json").out) == [stored]


def test_build_ends_with_a_line_for_each_run(cli, monkeypatch):
    opened = []
    monkeypatch.setattr(webbrowser, "open", opened.append)
    write_state(history(eval_loss=[2, 1]), max_steps=80)
    page = Path("output/run/report.html")
    (line,) = cli("build", "run", "--open").out.splitlines()
    assert line.startswith(f"run: {reportgen.diagnose('run')['verdict']}")
    assert line.endswith(f"-> {page}")
    assert opened == [page.resolve().as_uri()]


@pytest.mark.parametrize(
    ("arguments", "says"),
    [(["--format", "pdf"], "'pdf' is not a format"), (["-c", "gone.yaml"], "gone.yaml: cannot be read"),
     (["-o", "run/trainer_state.json"], "cannot be written"), ([EXAMPLES, "--name", "x"], "--name needs one run")],
)  # fmt: skip
def test_mistakes_get_a_message(cli, arguments, says):
    write_state([])
    result = cli("build", "run", *arguments)
    assert result.code == 2
    assert says in result.err
    assert result.out == ""


def test_an_unreadable_state_names_the_cause(cli, monkeypatch):
    def refuse(path):
        raise PermissionError(13, "Permission denied")

    original = Path.read_bytes
    monkeypatch.setattr(
        Path, "read_bytes", lambda path: (refuse if path.name == "trainer_state.json" else original)(path)
    )
    assert "trainer_state.json: cannot be read (Permission denied)" in cli("diagnose", write_state([])).err


def test_version_and_help(cli):
    assert cli("--version").out == f"reportgen {reportgen.__version__}\n"
    assert all(command in cli("--help").out for command in ("build", "diagnose", "card", "init"))


@pytest.mark.parametrize(
    ("code", "heavy"),
    [
        ("import reportgen", {"transformers", "numpy", "matplotlib"}),
        (
            f"from reportgen.cli import app; app(['diagnose', {str(WARNING)!r}], standalone_mode=False)",
            {"matplotlib", "jinja2"},
        ),
        (
            f"import reportgen; reportgen.build({str(ERROR)!r})",
            {"matplotlib.pyplot", "transformers", "torch", "huggingface_hub"},
        ),
        ("import reportgen; reportgen.build('run')", {"numpy", "jinja2"}),
    ],
    ids=["import", "diagnose", "build", "nothing to do"],
)
def test_what_is_not_imported(code, heavy):
    reportgen.build(write_state([]))
    loaded = subprocess.check_output(
        [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True
    ).split()
    assert "reportgen" in loaded
    assert heavy.isdisjoint(loaded)


def test_diagnose_exits_1_on_a_faulty_run_that_has_only_a_warning(cli):
    report = diagnosed(history(loss=[2.0] * 100, eval_loss=[2.0] * 10))
    assert report["assessment"]["overall"] == "faulty"
    assert {finding["severity"] for finding in report["findings"]} == {"warning"}
    assert cli("diagnose", "run").code == 1
