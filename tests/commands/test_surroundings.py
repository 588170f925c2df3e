"""Odd streams and signals cost no build, and give no traceback."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import history, write_state

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's signals and /dev/full")
BUILD = [sys.executable, "-m", "reportgen", "build", "runs"]


@pytest.fixture(params=["a", "ab"], ids=["one run", "two runs"], autouse=True)
def _runs(request):
    for name in request.param:
        write_state(history(loss=[2, 1], note=[1, 2]), f"runs/{name}/trainer_state.json")


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ('"$@" 2>&-', 0),
        ('"$@" >&- <&-', 0),
        ('"$@" 2>/dev/full', 0),
        ('"$@" >/dev/full', 2),
        ('trap "" CHLD; exec "$@"', 0),
    ],
)
def test_the_report_is_built(script, code):
    done = subprocess.run(["bash", "-c", script, "-", *BUILD], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (code, bool(code))
    assert Path("output/a/report.html").exists()


@pytest.mark.parametrize("delay", [0, 0.1, 0.3, 0.6])
def test_an_early_ctrl_c_gives_no_traceback(delay):
    started = "import signal; signal.signal(2, signal.default_int_handler); from reportgen.__main__ import main"
    command = [sys.executable, "-c", f"{started}; print(flush=True); main()", *BUILD[3:]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True) as process:
        process.stdout.readline()
        time.sleep(0.02 + delay)
        os.killpg(process.pid, signal.SIGINT)
        assert process.communicate()[1] == b""
        assert process.returncode in (0, 130)


def test_ctrl_c_inside_pydantic_is_raised_once_it_has_returned():
    code = """
import signal, time, typing, pydantic
from reportgen.__main__ import _interrupt
signal.signal(signal.SIGINT, _interrupt)
interrupting = pydantic.AfterValidator(lambda value: signal.raise_signal(signal.SIGINT))
try:
    pydantic.TypeAdapter(typing.Annotated[int, interrupting]).validate_python(1)
    returned = True
    for _ in range(3000):
        time.sleep(0.01)
except KeyboardInterrupt:
    print(returned)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "True\n"
