"""Made-up logs, and small helpers that several test files share."""

import json
import os
import pickle
import subprocess
import sys
import time
import types
import zipfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import reportgen

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
CASES = ROOT / "tests/data/cases"
LOGS = ROOT / "tests/data/logs"
SHARED = ROOT.parent / "shared"


def missing(what):
    """Skip a test or a module, except where everything is meant to be installed."""
    if os.environ.get("REPORTGEN_TEST_EVERYTHING"):
        pytest.fail(f"needs {what}")
    pytest.skip(f"needs {what}", allow_module_level=True)


def falling(rows=100, noise=0.02, seed=0):
    return 0.5 + 1.5 * np.exp(-np.linspace(0, 5, rows)) + np.random.default_rng(seed).normal(0, noise, rows)


def history(every=10, **columns):
    """Training columns get a row every `every` steps, and eval columns are spread evenly over the same steps."""
    training = {key: values for key, values in columns.items() if not key.startswith("eval_")}
    end = every * max(map(len, (training or columns).values()))
    rows = {}
    for key, values in columns.items():
        for number, value in enumerate(values, 1):
            step = end * number // len(values)
            rows.setdefault((step, key not in training), {"step": step})[key] = float(value)
    return [rows[place] for place in sorted(rows)]


def write_state(rows, path="run/trainer_state.json", **fields):
    last = max((row.get("step", 0) for row in rows), default=0)
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    state = {"global_step": last, "log_history": rows, "max_steps": last, **fields}
    path.write_text(json.dumps(state, indent=2, sort_keys=True), encoding="utf-8")
    return path


def diagnosed(rows, config=None, **fields):
    return reportgen.diagnose(write_state(rows, **fields), config=config)


def renamed(rows, rename):
    return [{key if key in ("step", "epoch") else rename(key): value for key, value in row.items()} for row in rows]


def faults(report):
    return [finding["id"] for finding in report["findings"] if finding["severity"] != "info"]


def finding(report, wanted):
    (found,) = [finding for finding in report["findings"] if finding["id"] == wanted]
    return found


def markdown_of(source, config=None):
    (report,) = reportgen.build(source, "out", config=config, formats=["md"]).reports
    return (report.folder / "report.md").read_text(encoding="utf-8")


def tree(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def run_command(*arguments, **options):
    command = [sys.executable, "-m", "reportgen", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", **options)


@contextmanager
def watching(*inputs):
    """`build --watch`, which is killed at the end if it still runs."""
    command = [sys.executable, "-m", "reportgen", "build", *inputs, "--watch", "--jobs", "1"]
    with Path("watch.err").open("w") as errors, subprocess.Popen(command, stdout=errors, stderr=errors) as process:
        try:
            yield process
        finally:
            process.kill()


def until(condition):
    deadline = time.monotonic() + 120  # Only so that a failure ends.
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def hub_environment(url):
    """For a process whose huggingface_hub is to reach only the stand-in."""
    kept = {
        name: value for name, value in os.environ.items() if not name.startswith("HF_") and "proxy" not in name.lower()
    }
    own = {"HF_ENDPOINT": url, "HF_HOME": str(Path("cache").resolve()), "HF_TOKEN": "made-up"}
    return kept | own | {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_XET": "1"}


def write_pickle(path, data):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("training_args/data.pkl", data)


def write_arguments(folder="run", **settings):
    """A training_args.bin whose class comes from a package that is not installed."""
    module = types.ModuleType("swift_arguments")
    module.SftConfig = type("SftConfig", (), {"__module__": module.__name__})
    arguments, processes = module.SftConfig(), module.SftConfig()
    processes.num_processes = settings.pop("processes", 1)
    vars(arguments).update(settings, distributed_state=processes)
    with mock.patch.dict(sys.modules, {module.__name__: module}):
        write_pickle(Path(folder, "training_args.bin"), pickle.dumps(arguments, protocol=2))
