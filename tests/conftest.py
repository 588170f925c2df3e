import sys
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings
from stand_in_hub import StandInHub

from reportgen.cli import main

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def hub():
    with StandInHub() as server:
        yield server


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run the command in this process."""

    def run(*arguments):
        arguments = [str(argument) for argument in arguments]
        one_job = ["--jobs", "1"] if arguments[0] == "build" else []
        monkeypatch.setattr(sys, "argv", ["reportgen", *arguments[:1], *one_job, *arguments[1:]])
        with pytest.raises(SystemExit) as stopped:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stopped.value.code or 0, out=out, err=err)

    return run
