"""python -m benchmarks.findings FIRST_SEED LAST_SEED FOLDER

Trains a healthy and a faulty twin for each seed, unless FOLDER has them, and scores reportgen's findings.
"""

import json
import sys
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import reportgen
from benchmarks.findings.plan import plan_for
from benchmarks.findings.truth import MEASURED, Twin, is_healthy, took_hold

# These say nothing of how training went.
_ABOUT_THE_RECORD = ("misleading-summary", "damaged-log", "wrong-best")


def train_twins(seed: int, home: Path) -> None:
    plan = plan_for(seed)
    for name, fault in (("healthy", None), ("faulty", plan.fault)):
        folder = home / f"{seed}-{name}"
        if not (folder / MEASURED).exists():
            import datasets
            import torch
            import transformers

            from benchmarks.findings import alignment, supervised

            torch.set_num_threads(1)
            warnings.simplefilter("ignore")
            transformers.logging.set_verbosity(transformers.logging.CRITICAL)
            transformers.logging.disable_progress_bar()
            datasets.disable_progress_bars()
            run = alignment.run if plan.task in ("dpo", "grpo") else supervised.run
            measured = run(plan, fault, folder)
            (folder / MEASURED).write_text(json.dumps(measured))


def alarms(twin: Twin) -> list[str]:
    return [finding["id"] for finding in reportgen.diagnose(twin.folder)["findings"] if finding["severity"] != "info"]


def score(seeds: range, home: Path) -> None:
    faults: Counter[str] = Counter()
    found: Counter[str] = Counter()
    healthy_runs = false_alarms = 0
    for plan in map(plan_for, seeds):
        healthy, faulty = (Twin(home / f"{plan.seed}-{name}") for name in ("healthy", "faulty"))
        if not is_healthy(plan, healthy):
            continue
        healthy_runs += 1
        if raised := alarms(healthy):
            false_alarms += 1
            print(f"false alarm {raised}: {plan}")
        if took_hold(plan, faulty, healthy):
            faults[plan.fault] += 1
            if set(alarms(faulty)).difference(_ABOUT_THE_RECORD):
                found[plan.fault] += 1
            else:
                print(f"missed: {plan}")
    for fault in sorted(faults):
        print(f"{fault}: {found[fault]} of {faults[fault]}")
    print(f"Found {found.total()} of {faults.total()} faults; a false alarm in {false_alarms} of {healthy_runs} runs.")


if __name__ == "__main__":
    first, last, home = sys.argv[1:]
    seeds = range(int(first), int(last) + 1)
    with ProcessPoolExecutor() as pool:
        list(pool.map(partial(train_twins, home=Path(home)), seeds))
    score(seeds, Path(home))
