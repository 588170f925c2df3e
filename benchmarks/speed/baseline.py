"""What a person would write without reportgen: one bare PNG for each usual key.

Usage: baseline.py STATE FOLDER
"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

USUAL = ("loss", "eval_loss", "eval_wer", "eval_cer", "learning_rate", "grad_norm", "fp16_scale")


def plot_all(state: Path, folder: Path) -> None:
    plt.switch_backend("agg")
    folder.mkdir(parents=True, exist_ok=True)
    log = json.loads(state.read_text(encoding="utf-8"))["log_history"]
    for key in USUAL:
        if rows := [row for row in log if key in row]:
            figure, axes = plt.subplots(figsize=(8, 3.5))
            axes.plot([row["step"] for row in rows], [row[key] for row in rows])
            axes.set_title(key)
            figure.tight_layout()
            figure.savefig(folder / f"{key}.png", dpi=100)
            plt.close(figure)


if __name__ == "__main__":
    plot_all(Path(sys.argv[1]), Path(sys.argv[2]))
