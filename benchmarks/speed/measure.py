"""The time and memory of whole processes."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    mebibytes: float


Work = Callable[[], Cost]


def measure(*command: str | Path) -> Cost:
    """Wall time, and the peak memory of the largest process."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) != 0:
        sys.exit(f"failed: {command}")
    units_per_mebibyte = 1024**2 if sys.platform == "darwin" else 1024
    return Cost(time.perf_counter() - start, usage.ru_maxrss / units_per_mebibyte)


def compare(log: str, baseline: Work, works: dict[str, Work], rounds: int) -> None:
    """Print a row for the baseline and for each work. They take turns, so that a busy moment hits them all."""
    works = {f"**Baseline on {log}**": baseline, **works}
    turns = [[work() for work in works.values()] for _ in range(rounds)]
    medians = [_median(costs) for costs in zip(*turns, strict=True)]
    for name, cost in zip(works, medians, strict=True):
        ratios = [f"{own / plain:.2f}" for own, plain in zip(cost, medians[0], strict=True)]
        print(f"| {name} | {cost.seconds:.2f} s | {cost.mebibytes:.0f} MiB | {' | '.join(ratios)} |", flush=True)


def print_header() -> None:
    print("| Work | Time | Memory | Time ratio | Memory ratio |")
    print("| --- | ---: | ---: | ---: | ---: |")


def _median(costs: tuple[Cost, ...]) -> Cost:
    return Cost(*map(statistics.median, zip(*costs, strict=True)))
