"""One training gives the same result, whichever kind of log it is written as."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from other_logs import bar, console_of, events_of, save
from support import falling, write_state

import reportgen

TIMING = {"eval_runtime": 2.0}


class Training:
    """It is evaluated before and after, may be resumed once, and may load its best checkpoint at the end."""

    def __init__(self, seed):
        draw = np.random.default_rng(seed)
        every, evaluations = int(draw.choice([10, 25, 50])), int(draw.integers(3, 8))
        self.total = 100 * evaluations
        self.before = {"eval_loss": 2.5, "eval_accuracy": 0.25} | TIMING
        losses, self.rows = falling(self.total // every, seed=seed).round(4), []
        for step, loss in zip(range(every, self.total + 1, every), losses.tolist(), strict=True):
            self.rows.append({"loss": loss, "learning_rate": 1e-4, "step": step})
            if step % 100 == 0:
                scores = {"eval_loss": draw.uniform(0.4, 0.9), "eval_accuracy": draw.uniform(0.6, 0.9)}
                self.rows.append({name: round(value, 4) for name, value in scores.items()} | TIMING | {"step": step})
        evaluated = [row for row in self.rows if "eval_loss" in row]
        self.kept = min(evaluated, key=lambda row: row["eval_loss"]) if seed % 2 else evaluated[-1]
        self.after = self.kept | {"eval_runtime": 3.0, "step": self.total}
        self.summary = {"train_runtime": 60.0, "train_loss": round(float(losses.mean()), 4), "step": self.total}
        self.launches = [self.rows]
        if seed % 3:
            checkpoint = 100 * int(draw.integers(1, evaluations - 1))
            abandoned = [row | {"loss": 9.0} if "loss" in row else row for row in self.rows if row["step"] > checkpoint]
            done = [row for row in self.rows if row["step"] <= checkpoint]
            self.launches = [done + abandoned[:3], self.rows[len(done) :]]

    @property
    def appended(self):
        launches = (row for launch in self.launches for row in launch)
        return [self.before | {"step": 0}, *launches, self.summary, self.after]


def as_state(training):
    rows = [training.before | {"step": 0}, *training.rows, training.summary, training.after]
    best = {"best_metric": training.kept["eval_loss"], "best_model_checkpoint": f"checkpoint-{training.kept['step']}"}
    return write_state(rows, **best if training.kept["step"] < training.total else {})


def as_events(training):
    *rows, after = training.appended
    save("run/events.out.tfevents.1.host.1.0", events_of(rows))
    save("run/events.out.tfevents.2.host.1.1", events_of([after]))
    return "run"


def as_console(training):
    *earlier, last = training.launches
    parts = [f"{training.before}\n", *(console_of(rows, training.total) + "\n" for rows in earlier)]
    parts.append(console_of([*last, training.summary], training.total))
    scores = {key: value for key, value in training.after.items() if key != "step"}
    parts += ["\n", bar(0, 7), bar(7, 7), f"\n{scores | {'epoch': training.total / 100}}\n"]
    return save("train.log", "".join(parts))


def as_notebook(training):
    """The table of a resumed launch has only its own rows, so the rerun cell has lost the earlier ones."""
    losses = {row["step"]: row["loss"] for row in training.rows if "loss" in row}
    lines = [("Step", "Training Loss", "Validation Loss", "Accuracy")]
    lines += [
        (row["step"], losses[row["step"]], *list(row.values())[:2]) for row in training.rows if "eval_loss" in row
    ]
    table = "".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in line) + "</tr>" for line in lines)
    total = training.total
    html = (
        f"<progress value='{total}' max='{total}'></progress>[{total}/{total} 01:00, Epoch 1/1]<table>{table}</table>"
    )
    after = {key: value for key, value in training.after.items() if key != "step"} | {"epoch": 1.0}
    shown = [{"text/plain": str(training.before)}, {"text/html": html}, {"text/plain": str(after)}]
    cells = [{"outputs": [{"output_type": "display_data", "data": data}]} for data in shown]
    return save("train.ipynb", json.dumps({"cells": cells}))


def as_table(training):
    with Path("log.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, dict.fromkeys(key for row in training.appended for key in row))
        writer.writeheader()
        writer.writerows(training.appended)
    return "log.csv"


def as_json_lines(training):
    return save("log.jsonl", "".join(json.dumps(row) + "\n" for row in training.appended))


@pytest.mark.parametrize("write", [as_state, as_events, as_console, as_notebook, as_table, as_json_lines])
@pytest.mark.parametrize("seed", range(18))
def test_every_kind_of_log_gives_the_same_result(seed, write):
    training = Training(seed)
    path = write(training)
    report, run = reportgen.diagnose(path), reportgen.load(path)
    result = report["result"]
    assert (report["status"], report["global_step"]) == ("finished", training.total)
    assert (result["step"], result["assumed"]) == (training.kept["step"], False)
    assert result["values"] == {name: training.kept[name] for name in ("eval_accuracy", "eval_loss")}
    assert result["before"] == {"eval_accuracy": 0.25, "eval_loss": 2.5}
    for name in ("eval_loss",) if write is as_notebook else ("eval_loss", "loss"):
        logged = {row["step"]: row[name] for row in [training.before | {"step": 0}, *training.rows] if name in row}
        assert dict(zip(run.series[name].steps.tolist(), run.series[name].values.tolist(), strict=True)) == logged
