"""Print the table of docs/performance.md. Every ratio is against baseline.py, except that of `recordings`.

Usage: python -m benchmarks.speed [typical] [long] [readers] [predictions] [recordings] [weights] [sweep] [thousand]
[callback]. The default is all. The last needs torch, transformers and accelerate, and is skipped without them.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from benchmarks.speed.generate import WORDS_OF_RECORDINGS, planted
from benchmarks.speed.measure import Cost, Work, compare, measure, print_header

_ROOT = Path(__file__).parents[2]
_EXAMPLE = _ROOT / "examples" / "fp16-finetune" / "trainer_state.json"
_MILLION = 1_000_000


def reportgen(*arguments: str | Path) -> Cost:
    return measure(sys.executable, "-m", "reportgen", *arguments)


def build(source: Path, *flags: str) -> Cost:
    shutil.rmtree("out", ignore_errors=True)
    return build_again(source, *flags)


def build_again(source: Path, *flags: str) -> Cost:
    return reportgen("build", source, "-o", "out", *flags)


def check(source: Path) -> Cost:
    """It fails unless `source` was the last to be built."""
    return build_again(source, "--check")


def card(source: Path) -> Cost:
    shutil.rmtree("model", ignore_errors=True)
    Path("model").mkdir()
    return reportgen("card", source, "--readme", "model/README.md")


def build_in_python(source: Path) -> Cost:
    shutil.rmtree("out", ignore_errors=True)
    return measure(sys.executable, "-c", "import reportgen, sys; reportgen.build(sys.argv[1], 'out')", source)


def each_command(state: Path) -> dict[str, Work]:
    """The order matters: the second and third need what the first has built."""
    return {
        "`build`": partial(build, state),
        "`build`, with nothing changed": partial(build_again, state),
        "`build --check`": partial(check, state),
        "`diagnose`": partial(reportgen, "diagnose", state),
        "`diff` of two such logs": partial(reportgen, "diff", state, state),
        "`card`": partial(card, state),
        "`reportgen.build()` in Python": partial(build_in_python, state),
    }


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
    works = each_command(_EXAMPLE)
    works["`build --jobs 1`"] = partial(build, _EXAMPLE, "--jobs", "1")
    compare("fp16-finetune", partial(baseline, _EXAMPLE), works, 9)
    return []


def long() -> list[str]:
    state = generated("state", _MILLION // 10, f"{_MILLION // 10}.json")
    compare(f"{_MILLION // 10:,} rows", partial(baseline, state), {"`build`": partial(build, state)}, 3)
    state = generated("state", _MILLION, f"{_MILLION}.json")
    compare(f"{_MILLION:,} rows", partial(baseline, state), each_command(state), 3)
    folder = Path("out", str(_MILLION))
    findings = json.loads((folder / "report.json").read_bytes())["findings"]
    marked = {one["id"]: one["steps"] for one in findings if one["severity"] != "info" or one["id"] == "non-finite"}
    spike, nan = planted(_MILLION)
    if marked != {"loss-spike": [spike], "non-finite": [nan]}:
        sys.exit(f"wrong findings on the longest log: {marked}")
    return [f"The page of a million rows has {_kilobytes(folder / 'report.html')} kB."]


def readers() -> list[str]:
    state = generated("state", _MILLION, f"{_MILLION}.json")
    logs = {
        "that state": state,
        "the same rows as CSV": generated("table", _MILLION, "history.csv"),
        "a million scalars of events": generated("events", _MILLION, "events.out.tfevents.1.host"),
        "500 MB of console output": generated("console", 500, "train.log"),
        "one line of 50 MB": generated("line", 50, "line-50.log"),
        "one line of 500 MB": generated("line", 500, "line-500.log"),
    }
    works: dict[str, Work] = {f"Reading {name}": partial(read, log) for name, log in logs.items()}
    compare(f"{_MILLION:,} rows", partial(baseline, state), works, 3)
    tables = {runs: generated("runs", runs, f"{runs}-runs.csv") for runs in (20, 200)}
    works = {f"`diagnose` of {runs} runs in one CSV": partial(reportgen, "diagnose", tables[runs]) for runs in tables}
    compare("fp16-finetune", partial(baseline, _EXAMPLE), works, 3)
    return []


def predictions() -> list[str]:
    runs = {size: generated("transcripts", size, f"asr-{size}") for size in (0, 100_000, 200_000)}
    works: dict[str, Work] = {f"`build` with {size:,} transcripts": partial(build, run) for size, run in runs.items()}
    compare("200 rows", partial(baseline, runs[0] / "trainer_state.json"), works, 3)
    return []


def recordings() -> list[str]:
    """The same number of words in long transcripts, against short ones."""
    short, long = (generated("recordings", words, f"recordings-{words}") for words in (15, 3000))
    words = f"{WORDS_OF_RECORDINGS:,} words"
    works: dict[str, Work] = {f"`diagnose` of {words} in transcripts of 3,000": partial(reportgen, "diagnose", long)}
    compare(f"{words} in transcripts of 15", partial(reportgen, "diagnose", short), works, 7)
    ratio = statistics.median(_scoring_seconds(long) / _scoring_seconds(short) for _ in range(7))
    return [f"Scoring alone takes {ratio:.1f} times as long for the long transcripts as for the short ones."]


def _scoring_seconds(run: Path) -> float:
    """Return the CPU time of scoring a run's transcripts, without the start of Python or the rest of a report."""
    from reportgen.analysis.predictions.transcripts import score_transcripts

    saved = json.loads((run / "predictions.json").read_bytes())
    references = [example["reference"] for example in saved]
    predicted = [example["prediction"] for example in saved]
    start = time.process_time()
    score_transcripts(references, predicted, most_quoted=0)
    return time.process_time() - start


def weights() -> list[str]:
    runs = {size: generated("weights", size, f"weights-{size}") for size in (0, 14)}
    works: dict[str, Work] = {
        f"`diagnose` with {size} GB of weights, six times over": partial(reportgen, "diagnose", run)
        for size, run in runs.items()
    }
    compare("200 rows", partial(baseline, runs[0] / "trainer_state.json"), works, 5)
    return []


def sweep() -> list[str]:
    runs = generated("sweep", 200, "runs-200")
    one_run = min(runs.iterdir())

    def with_one_changed() -> Cost:
        with one_run.open("a") as state:
            state.write("\n")
        return reportgen("build", runs, "-o", "kept")

    plain = partial(baseline, one_run)
    compare("one run of a sweep", plain, {"`build` of 200 runs": with_one_changed}, 1)  # None is built yet.
    works: dict[str, Work] = {
        "`build` of that run alone": partial(build, one_run),
        "`build` of 200 runs, with that one changed": with_one_changed,
        "`build --check` of 200 runs": partial(reportgen, "build", runs, "-o", "kept", "--check"),
    }
    compare("one run of a sweep", plain, works, 5)
    return []


def thousand() -> list[str]:
    runs = generated("sweep", 1000, "runs-1000")
    works: dict[str, Work] = {"`build` of 1,000 runs": partial(build, runs)}
    compare("one run of a sweep", partial(baseline, min(runs.iterdir())), works, 1)
    return [f"The index of 1,000 runs has {_kilobytes(Path('out/index.html'))} kB."]


def callback() -> list[str]:
    if not find_spec("transformers"):
        return ["The callback was not measured, because transformers is not installed."]
    command = [sys.executable, "-m", "benchmarks.speed.training", str(Path("trained").resolve())]
    return [subprocess.run(command, cwd=_ROOT, check=True, capture_output=True, text=True).stdout.strip()]


def _kilobytes(file: Path) -> str:
    return f"{file.stat().st_size / 1000:,.0f}"


def main(names: list[str]) -> None:
    in_order = (typical, long, readers, predictions, recordings, weights, sweep, thousand, callback)
    parts = {part.__name__: part for part in in_order}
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
