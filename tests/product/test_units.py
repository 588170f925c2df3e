"""A run without steps is counted in epochs or rows, and every output says so."""

import json
import math
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from curves import changed, ramp, then
from other_logs import save, traceback_of
from support import falling, write_state

import reportgen

ROWS = 40
HEALTHY = {
    "loss": falling(ROWS),
    "grad_norm": np.ones(ROWS),
    "learning_rate": then(ramp(2e-5, 1e-4, 5), ramp(1e-4, 0, ROWS - 4)[1:]),
    "eval_loss": falling(ROWS, 0) + 0.1,
    "eval_accuracy": 1 - falling(ROWS, 0) / 4,
}
LATE = slice(25, None)
SHAPES = {
    "healthy": {},
    "nan": {name: changed(HEALTHY[name], LATE, math.nan) for name in ("loss", "grad_norm", "eval_loss")},
    "diverged": {name: changed(HEALTHY[name], LATE, 4) for name in ("loss", "eval_loss")},
    "spikes": {"loss": changed(HEALTHY["loss"], 25, 5), "grad_norm": changed(np.ones(ROWS), [25, 30], [90, math.inf])},
    "overfit": {
        "eval_loss": then(ramp(2, 1, 15), ramp(1, 2, 25)),
        "eval_accuracy": then(ramp(0.5, 0.9, 15), ramp(0.9, 0.6, 25)),
    },
    "rate at zero": {"learning_rate": changed(HEALTHY["learning_rate"], LATE, 0)},
    "warming up": {"learning_rate": ramp(1e-6, 4e-5, ROWS)},
}
SUMMARY = (
    "{'train_runtime': 500.0, 'train_samples_per_second': 0.96, 'train_steps_per_second': 0.06, 'train_loss': 1}\n"
)
ENDINGS = {"nan": traceback_of("RuntimeError: CUDA error"), "diverged": ""}

# "step 5", "5 steps", "steps/s", "checkpoint-5", and a heading or a label that is only the word.
CLAIM_OF_STEPS = re.compile(
    r"(?im)\bsteps? \d|\d steps?\b|steps/s|checkpoint-\d|(^|[|&]|at|by|planned) ?\bsteps? ?($|[|&.,])"
)


def rows_of(shape):
    columns = HEALTHY | SHAPES[shape]
    return [{name: float(values[row]) for name, values in columns.items()} for row in range(ROWS)]


def write_table(name, rows):
    lines = [rows[0].keys(), *(map(str, row.values()) for row in rows)]
    return save(f"runs/{name}/history.csv", "".join(",".join(line) + "\n" for line in lines))


def write_log(kind, shape, name="run"):
    rows = rows_of(shape)
    if kind == "state":
        rows = [row | {"step": 50 * number, "epoch": number / 4} for number, row in enumerate(rows, 1)]
        return write_state(rows, f"runs/{name}/trainer_state.json")
    if kind == "table by epoch":
        return write_table(name, [{"epoch": number} | row for number, row in enumerate(rows, 1)])
    if kind == "table by row":
        return write_table(name, [{"epoch": 0} | row for row in rows])
    lines = []
    for number, row in enumerate(rows, 1):
        for is_evaluation in (False, True):
            printed = {key: value for key, value in row.items() if key.startswith("eval_") == is_evaluation}
            lines.append(f"{printed | {'epoch': round(number**1.2 / 7, 2)}}\n")
    return save(f"runs/{name}/train.log", "".join(lines) + ENDINGS.get(shape, SUMMARY))


class VisibleText(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.lines = []
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.lines += [value for name, value in attrs if name in ("alt", "title", "aria-label")]

    def handle_data(self, data):
        if self.lasttag not in ("script", "style"):
            self.lines.append(data.strip())


def texts_in(data):
    """The keys of report.json are fixed, and `step_unit` says what they count."""
    if isinstance(data, dict):
        data = list(data.values())
    if isinstance(data, list):
        return [text for item in data for text in texts_in(item)]
    return [data] if isinstance(data, str) else []


def text_of(path):
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".html":
        return "\n".join(VisibleText(text).lines)
    if path.suffix == ".json":
        return "\n".join(texts_in(json.loads(text)))
    return text


def claims_of_steps(text):
    return [line for line in text.splitlines() if CLAIM_OF_STEPS.search(line)]


def outputs_of(log, cli):
    built = cli("build", log, "-o", "out", "--format", "html,md,json,csv")
    reportgen.card(log, readme="out/card.md")
    files = [path for path in Path("out").rglob("[!.]*") if path.suffix in (".html", ".md", ".json", ".csv")]
    terminal = [built, cli("diagnose", log), cli("diff", write_log("table by row", "overfit", "old"), log)]
    assert all(printed.out for printed in terminal)
    return "\n".join([*map(text_of, files), *(printed.out + printed.err for printed in terminal)])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kind", ["table by epoch", "table by row", "console"])
def test_no_output_gives_steps_to_a_run_without_them(kind, shape, cli):
    log = write_log(kind, shape)
    report = reportgen.diagnose(log)
    assert report["step_unit"] == ("epoch" if kind == "table by epoch" else "row")
    assert report["effective_batch_size"] is None
    assert "misleading-summary" not in [finding["id"] for finding in report["findings"]]
    assert claims_of_steps(outputs_of(log, cli)) == []


def test_the_search_finds_the_steps_of_a_run_that_has_them(cli):
    assert {"Step", "step", "Planned steps"} <= set(claims_of_steps(outputs_of(write_log("state", "nan"), cli)))


@pytest.mark.parametrize("axis", ["auto", "steps"])
@pytest.mark.parametrize(
    ("kinds", "label", "lengths"),
    [
        (["state", "state"], "step", {"Steps", "2,000"}),
        (["table by epoch", "table by epoch"], "epoch", {"Epochs", "40"}),
        (["table by row", "table by row"], "row", {"Rows", "40"}),
        (["state", "table by epoch"], "epoch", {"Length", "2,000 steps", "40 epochs"}),
        (["state", "table by row"], "share of the log (%)", {"Length", "2,000 steps", "40 rows"}),
    ],
)
def test_runs_share_an_axis_only_in_a_unit_that_all_have(kinds, label, lengths, axis):
    logs = [write_log(kinds[0], "healthy", "a"), write_log(kinds[1], "overfit", "b")]
    reportgen.build(logs, "out", formats=["html"], config={"comparison": {"comparable": True, "axis": axis}})
    lines = set(text_of(Path("out/index.html")).splitlines())
    assert lines & {"step", "epoch", "row", "share of the log (%)"} == {label}
    assert lengths <= lines
