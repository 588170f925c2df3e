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


def measure(*command: str | Path, exit_code: int = 0) -> Cost:
    """Wall time, and the peak memory of the largest process."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) != exit_code:
        sys.exit(f"failed: {command}")
    units_per_mebibyte = 1024**2 if sys.platform == "darwin" else 1024
    return Cost(time.perf_counter() - start, usage.ru_maxrss / units_per_mebibyte)


def compare(work: str, against: str, one: Callable[[], Cost], other: Callable[[], Cost], rounds: int) -> None:
    """Print a row of the table. The two sides take turns, so that a busy moment on the machine hits both."""
    ones, others = zip(*((one(), other()) for _ in range(rounds)), strict=True)
    print_row(work, against, _median(ones), _median(others))


def print_header() -> None:
    print("| Work | Time | Memory | Against | Time | Memory | Time ratio |")
    print("| --- | ---: | ---: | --- | ---: | ---: | ---: |")


def print_row(work: str, against: str, one: Cost, other: Cost) -> None:
    cells = [f"{cost.seconds:.1f} s | {cost.mebibytes:.0f} MiB" for cost in (one, other)]
    print(f"| {work} | {cells[0]} | {against} | {cells[1]} | {one.seconds / other.seconds:.3g} |", flush=True)


def _median(costs: tuple[Cost, ...]) -> Cost:
    return Cost(*map(statistics.median, zip(*costs, strict=True)))
