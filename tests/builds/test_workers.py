"""Drawing in a helper process changes no byte, and only the command line starts it."""

import subprocess
import sys

import pytest
from support import EXAMPLES, tree

import reportgen

RUN = str(EXAMPLES / "asr-wer-cer")
FORMATS = "html,md,json,paper"
COMMAND = f"""
from reportgen import __main__ as command
sys.argv = ["reportgen", "build", {RUN!r}, "--format", {FORMATS!r}, "--jobs", "2", *sys.argv[1:]]
command.main()
"""


def started_and_drew(code, *arguments):
    """Run the code, and return whether it started a process and whether it drew by itself."""
    spy = """
import atexit, os, sys
atexit.register(lambda: print("concurrent.futures.process" in sys.modules, "matplotlib" in sys.modules))
"""
    printed = subprocess.check_output([sys.executable, "-c", spy + code, *arguments], text=True)
    return [word == "True" for word in printed.split()[-2:]]


@pytest.fixture
def plain():
    reportgen.build(RUN, "plain", formats=FORMATS.split(","))
    return tree("plain")


def test_the_helper_draws_the_same_bytes(plain):
    assert started_and_drew(COMMAND) == [True, False]
    assert tree("output") == plain


@pytest.mark.parametrize(
    "failure",
    [
        "import functools, reportgen.charts.pictures as p; p._preload_drawing = functools.partial(os._exit, 1)",
        "import multiprocessing.process as p; p.BaseProcess.start = lambda process: os.close(-1)",
    ],
    ids=["it dies", "it cannot start"],
)
def test_the_build_draws_by_itself_if_the_helper_fails(plain, failure):
    _, drew = started_and_drew(failure + COMMAND)
    assert drew
    assert tree("output") == plain


def test_one_job_and_the_api_start_no_process():
    assert started_and_drew(COMMAND, "--jobs", "1") == [False, True]
    assert started_and_drew(f"import reportgen; reportgen.build({str(EXAMPLES)!r}, 'all')") == [False, True]


def test_drawing_needs_neither_the_config_nor_the_analysis():
    code = "import sys, reportgen.charts.export; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "matplotlib" in loaded
    assert {"pydantic", "reportgen.analysis"}.isdisjoint(loaded)
