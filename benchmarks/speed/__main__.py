"""Print the table of docs/performance.md.

Usage: python -m benchmarks.speed [typical] [long] [readers] [predictions] [sweep]. The default is all parts.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.speed.generate import planted
from benchmarks.speed.measure import Cost, compare, measure, print_header, print_row

_ROOT = Path(__file__).parents[2]
_EXAMPLE = _ROOT / "examples" / "fp16-finetune" / "trainer_state.json"
_MILLION = 1_000_000


def reportgen(*arguments: str | Path) -> Cost:
    return measure(sys.executable, "-m", "reportgen", *arguments)


def build(source: Path) -> Cost:
    shutil.rmtree("out", ignore_errors=True)
    return build_again(source)


def build_again(source: Path) -> Cost:
    return reportgen("build", source, "-o", "out")


def read(log: Path) -> Cost:
    return measure(sys.executable, "-c", "import reportgen, sys; reportgen.load(sys.argv[1])", log)


def baseline(state: Path) -> Cost:
    return measure(sys.executable, Path(__file__).with_name("baseline.py"), state, "plots")


def generated(kind: str, size: int, name: str) -> Path:
    """In a process of its own, because a child's peak memory starts from its parent's."""
    path = Path(name).resolve()
    if not path.exists():
        command = [sys.executable, "-m", "benchmarks.speed.generate", kind, str(size), str(path)]
        subprocess.run(command, cwd=_ROOT, check=True)
    return path


def typical() -> list[str]:
    plain = partial(baseline, _EXAMPLE)
    compare("fp16-finetune", "Baseline", partial(build, _EXAMPLE), plain, 11)
    compare("The same, nothing changed", "Baseline", partial(build_again, _EXAMPLE), plain, 5)
    compare("The same, `diagnose`", "Baseline", partial(reportgen, "diagnose", _EXAMPLE), plain, 5)
    return []


def long() -> list[str]:
    for rows in (_MILLION // 10, _MILLION):
        state = generated("state", rows, f"{rows}.json")
        compare(f"{rows:,} rows", "Baseline", partial(build, state), partial(baseline, state), 5)
    folder = Path("out", str(_MILLION))
    findings = json.loads((folder / "report.json").read_bytes())["findings"]
    marked = {one["id"]: one["steps"] for one in findings if one["severity"] != "info" or one["id"] == "non-finite"}
    spike, nan = planted(_MILLION)
    if marked != {"loss-spike": [spike], "non-finite": [nan]}:
        sys.exit(f"wrong findings on the longest log: {marked}")
    return [f"The page of a million rows has {_kilobytes(folder / 'report.html')} kB."]


def readers() -> list[str]:
    state = partial(read, generated("state", _MILLION, f"{_MILLION}.json"))
    logs = {
        "Reading a million rows of CSV": generated("table", _MILLION, "history.csv"),
        "Reading a million scalars of events": generated("events", _MILLION, "events.out.tfevents.1.host"),
        "Reading 500 MB of console output": generated("console", 500, "train.log"),
    }
    for work, log in logs.items():
        compare(work, "Reading a state of a million rows", partial(read, log), state, 3)
    longer, shorter = (partial(read, generated("line", size, f"line-{size}.log")) for size in (500, 50))
    compare("Reading one line of 500 MB", "One of 50 MB", longer, shorter, 3)
    return []


def predictions() -> list[str]:
    without, fewer, more = (
        partial(build, generated("transcripts", size, f"asr-{size}")) for size in (0, 100_000, 400_000)
    )
    compare("A run with 100,000 transcripts", "The same without them", fewer, without, 3)
    compare("400,000 transcripts", "100,000", more, fewer, 3)
    return []


def sweep() -> list[str]:
    runs = generated("sweep", 200, "runs-200")
    whole = build(runs)

    def with_one_changed() -> Cost:
        with min(runs.iterdir()).open("a") as state:
            state.write("\n")
        return build_again(runs)

    compare("One of 200 runs changed", "Building all 200", with_one_changed, lambda: whole, 5)
    hundred = build(generated("sweep", 100, "runs-100"))
    print_row("1,000 runs", "100 runs", build(generated("sweep", 1000, "runs-1000")), hundred)
    return [f"The index of 1,000 runs has {_kilobytes(Path('out/index.html'))} kB."]


def _kilobytes(file: Path) -> str:
    return f"{file.stat().st_size / 1000:,.0f}"


def main(names: list[str]) -> None:
    parts = {part.__name__: part for part in (typical, long, readers, predictions, sweep)}
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    build(_EXAMPLE)  # These two warm the bytecode caches.
    baseline(_EXAMPLE)
    print_header()
    remarks = [remark for name in names or parts for remark in parts[name]()]
    print("", *remarks, sep="\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main(sys.argv[1:])
