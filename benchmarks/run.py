"""Time reportgen beside the baseline, and print the table of docs/performance.md.

Usage: run.py [STATE...]. The states, if given, replace the generated ones in the row for many runs.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
EXAMPLE = HERE.parent / "examples" / "fp16-finetune" / "trainer_state.json"
REPORTGEN = [sys.executable, "-m", "reportgen"]

Command = list[str | Path]


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def measure(commands: list[Command]) -> Cost:
    """Wall time of whole processes, one after another, and the peak memory of the largest."""
    start, peak = time.perf_counter(), 0
    for command in commands:
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"failed: {command}")
        peak = max(peak, usage.ru_maxrss)
    return Cost(time.perf_counter() - start, peak / (1024**2 if sys.platform == "darwin" else 1024))


def compare(work: str, ours: Command, states: list[Path], scratch: Path, repeats: int, *, fresh: bool = True) -> Cost:
    """The two sides take turns, so that a busy moment on the machine hits both."""
    baseline: list[Command] = [[sys.executable, HERE / "baseline.py", state, scratch / "plots"] for state in states]
    rounds = []
    for _ in range(repeats):
        if fresh:
            shutil.rmtree(scratch / "out", ignore_errors=True)
        rounds.append((measure([[*REPORTGEN, *ours]]), measure(baseline)))
    own, plain = (Cost(*map(statistics.median, zip(*side, strict=True))) for side in zip(*rounds, strict=True))
    ratios = f"{own.seconds / plain.seconds:.2f} | {own.megabytes / plain.megabytes:.2f}"
    print(f"| {work} | {own.seconds:.2f} s | {plain.seconds:.2f} s | {ratios} |", flush=True)
    return own


def generate(rows: int, path: Path) -> list[int]:
    """In a process of its own, because a child's peak memory starts from its parent's."""
    return [
        int(step) for step in subprocess.check_output([sys.executable, HERE / "generate.py", str(rows), path]).split()
    ]


def main(many: list[Path], scratch: Path) -> None:
    out = scratch / "out"
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # The first round below warms the bytecode caches.
    measure([[*REPORTGEN, "build", EXAMPLE, "-o", out], [sys.executable, HERE / "baseline.py", EXAMPLE, scratch]])
    print("| Work | reportgen | Baseline | Time ratio | Memory ratio |\n| --- | ---: | ---: | ---: | ---: |")
    compare("fp16-finetune", ["build", EXAMPLE, "-o", out], [EXAMPLE], scratch, 9)
    compare("The same, nothing changed", ["build", EXAMPLE, "-o", out], [EXAMPLE], scratch, 9, fresh=False)
    compare("The same, `diagnose`", ["diagnose", EXAMPLE], [EXAMPLE], scratch, 9)

    if not many:
        many = [scratch / f"run-{rows}.json" for rows in range(100, 2100, 100)]
        for path in many:
            generate(int(path.stem.removeprefix("run-")), path)
    compare(f"{len(many)} runs", ["build", *many, "-o", out], many, scratch, 3)

    costs, long = [], scratch / "long.json"
    for rows in (100_000, 1_000_000):
        spike, nan = generate(rows, long)
        costs.append(compare(f"{rows:,} rows", ["build", long, "-o", out], [long], scratch, 5))
    findings = json.loads((out / "long" / "report.json").read_bytes())["findings"]
    marked = {one["id"]: one["steps"] for one in findings if one["severity"] != "info" or one["id"] == "non-finite"}
    if marked != {"loss-spike": [spike], "non-finite": [nan]}:
        sys.exit(f"wrong findings on the longest log: {marked}")
    seconds, memory = (large / small for small, large in zip(*costs, strict=True))
    page = (out / "long" / "report.html").stat().st_size / 1000
    print(f"\nTen times the rows take {seconds:.1f} times as long and {memory:.1f} times the memory.")
    print(f"The longest log needs {costs[1].megabytes:.0f} MiB and gives a page of {page:.0f} kB.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main([Path(argument) for argument in sys.argv[1:]], Path(folder))
