"""A file that the user names is read by its contents, whatever it is called."""

import json

import pytest
from other_logs import console_of, events_of, framed, save
from support import history

import reportgen

LOSSES = [2.0, 1.5, 1.25, 1.0]
ROWS = history(loss=LOSSES)
JSON_LINES = "".join(json.dumps(row) + "\n" for row in ROWS)
CELL = {"cell_type": "code", "source": [], "outputs": [{"output_type": "stream", "text": console_of(ROWS, 40)}]}
EVENTS_VERSION = b"\x1a\x0dbrain.Event:2"  # Field 3 of an event, with its length.
CARD = "### Training results\n\n| Training Loss | Step | Validation Loss |\n|:-:|:-:|:-:|\n"

CONTENTS = {
    "state": json.dumps({"global_step": 40, "log_history": ROWS}, indent=2),
    "state-on-one-line": json.dumps({"global_step": 40, "log_history": ROWS}),
    "bare-history": json.dumps(ROWS),
    "bare-history-by-row": "[\n" + ",\n".join(map(json.dumps, ROWS)) + "\n]",
    "events": framed(EVENTS_VERSION) + events_of(ROWS),
    "jsonl": JSON_LINES,
    "ms-swift": JSON_LINES + json.dumps({"log_history": ROWS}) + "\n",
    "console": console_of(ROWS, 40),
    "csv": "step,loss\n" + "".join(f"{row['step']},{row['loss']}\n" for row in ROWS),
    "notebook": json.dumps({"cells": [CELL], "nbformat": 4}, indent=1),
    "card": CARD + "".join(f"| {row['loss']} | {row['step']} | 1.0 |\n" for row in ROWS),
}


@pytest.mark.parametrize("suffix", ["", ".o4711", ".json", ".jsonl", ".log", ".txt", ".csv", ".md", ".ipynb"])
@pytest.mark.parametrize("kind", CONTENTS)
def test_every_kind_is_read_under_every_suffix(kind, suffix):
    loss = reportgen.load(save(f"job{suffix}", CONTENTS[kind])).series["loss"]
    assert (loss.steps.tolist(), loss.values.tolist()) == ([10, 20, 30, 40], LOSSES)


def test_text_that_is_no_log_is_not_called_bad_json():
    with pytest.raises(reportgen.ReportgenError, match="no training log"):
        reportgen.load(save("job-output", "Nothing to see.\n"))


@pytest.mark.parametrize(("ending", "notices"), [("", 0), ('{"step": 50, "lo', 1), ('?\n{"step": 50, "lo', 2)])
def test_a_half_written_line_of_json_is_left_out_with_a_notice(ending, notices):
    report = reportgen.diagnose(save("log.jsonl", JSON_LINES + ending))
    assert (report["global_step"], len(report["notices"])) == (40, notices)
    assert all("incomplete" in notice for notice in report["notices"][:1])
