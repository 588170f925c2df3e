"""A seeded, healthy log of any length, with one spike and one NaN planted in its loss.

Usage: generate.py ROWS FILE. Prints the steps of the spike and the NaN.
"""

import json
import sys
from pathlib import Path

import numpy as np

EVALUATIONS = 20


def write_log(rows: int, path: Path) -> tuple[int, int]:
    random = np.random.default_rng(rows)
    progress = np.arange(1, rows + 1) / rows
    curve = 0.7 + 1.8 / (1 + 12 * progress)
    columns = {
        "epoch": progress,
        "grad_norm": random.lognormal(0, 0.1, rows),
        "learning_rate": 2e-4 * np.minimum(progress / 0.05, (1 - progress) / 0.95),
        "loss": (curve + random.normal(0, 0.03, rows)).round(4),
    }
    spike, nan = rows * 7 // 10 + 1, rows * 2 // 5 + 1
    columns["loss"][[spike - 1, nan - 1]] = 8, np.nan
    log = []
    for step, values in enumerate(zip(*(column.tolist() for column in columns.values()), strict=True), 1):
        log.append(dict(zip(columns, values, strict=True), step=step))
        if step % (rows // EVALUATIONS) == 0:
            level = float(curve[step - 1])
            log.append({"epoch": step / rows, "eval_loss": 1.05 * level, "eval_wer": level / 4, "step": step})
    path.write_text(
        json.dumps({"global_step": rows, "log_history": log, "max_steps": rows}, indent=2), encoding="utf-8"
    )
    return spike, nan


if __name__ == "__main__":
    print(*write_log(int(sys.argv[1]), Path(sys.argv[2])))
