"""What a new user sees first: the help, the starter config and a mistyped format."""

import re
import shutil
from pathlib import Path

import pytest
from support import ROOT

from reportgen.builds.options import load_settings


def test_the_starter_is_short_and_changes_nothing(cli):
    defaults = load_settings()
    assert cli("init").code == 0
    assert len(Path("reportgen.yaml").read_text().splitlines()) <= 16
    assert load_settings() == defaults


def test_the_starter_builds_once_it_is_uncommented(cli):
    shutil.copytree(ROOT / "examples/whisper-ward", "runs/baseline")
    cli("init")
    config = Path("reportgen.yaml")
    config.write_text(re.sub(r"(?m)^#", "", config.read_text()))
    assert cli("build", "--format", "md").code == 0
    assert "My baseline" in Path("reports/baseline/report.md").read_text(encoding="utf-8")
    assert cli("diagnose").code == 0


@pytest.mark.parametrize(
    ("command", "arguments"),
    [("build", "[INPUT]..."), ("diagnose", "[INPUT]..."), ("diff", "[OLD] [NEW]"), ("card", "INPUT [RUN]...")],
)
def test_the_help_names_arguments_without_python_types(cli, command, arguments):
    text = cli(command, "--help").out
    assert text.splitlines()[0] == f"Usage: reportgen {command} [OPTIONS] {arguments}"
    assert not re.search(r"<(list|str|int|path)", text)
    assert "--config" in text


@pytest.mark.parametrize("typed", ["pdf", "html,docx", ","])
def test_a_wrong_format_is_reported_by_its_flag(cli, typed):
    done = cli("build", "run", "--format", typed)
    assert done.code == 2
    assert done.err.startswith("error: --format")
    assert "html, md, json, csv, paper" in done.err


def test_a_wrong_format_in_the_config_is_reported_by_its_key(cli):
    Path("reportgen.yaml").write_text("formats: [html, pdf]\n")
    assert "formats: 'pdf' is not allowed" in cli("build", "run").err
