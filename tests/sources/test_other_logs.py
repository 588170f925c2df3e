"""Event files, console output, JSON lines and card tables, each by itself."""

import json
import math
import shutil
import struct
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from other_logs import bar, console_of, events_of, save, scalar
from support import LOGS, falling, history

import reportgen

EVENTS = "run/events.out.tfevents.1.secret-host.2.0"
ROWS = [
    row | {key: round(value, 4) for key, value in row.items()} for row in history(loss=falling(20), eval_loss=[1, 0.5])
]
CARD = """It achieves the following results on the evaluation set:
- Loss: 0.5

### Training results

| Training Loss | Epoch | Step | Validation Loss | F1 Macro |
|:---:|:---:|:---:|:---:|:---:|
| No log | 1.0 | 10 | 0.9 | 0.4 |
| 0.7 | 2.0 | 20 | 0.5 | 0.8 |
| 0.7 | 3.0 | 30 | 0.6 | 0.7 |
"""


def points(source):
    series = reportgen.load(source).series
    return {name: dict(zip(one.steps.tolist(), one.values.tolist(), strict=True)) for name, one in series.items()}


def points_of(rows):
    curves = [row for row in rows if "train_loss" not in row]
    keys = {key for row in curves for key in row} - {"step", "epoch"}
    return {key: {row["step"]: row[key] for row in curves if key in row} for key in keys}


@pytest.mark.parametrize("run", sorted(path.parent.name for path in LOGS.glob("*/truth.json")))
def test_each_log_of_a_real_run_gives_its_rows(run):
    truth = json.loads((LOGS / run / "truth.json").read_text())
    expected = points_of(truth["rows"])
    shutil.copytree(LOGS / run / "runs", "events/runs")
    for source in ("events", LOGS / run):
        assert points(source) == {key: pytest.approx(values, rel=2e-7) for key, values in expected.items()}
    printed = points(save("console/train.log", (LOGS / run / "train.log").read_bytes()))
    assert printed["loss"]
    assert max(printed["loss"]) >= min(truth["last_step"], 200) - 60
    for key, values in printed.items():
        if "runtime" not in key and "_per_second" not in key:
            assert values == pytest.approx({step: expected[key][step] for step in values}, rel=6e-4)
    report = reportgen.diagnose(LOGS / run)
    assert (report["global_step"], report["max_steps"]) == (truth["last_step"], truth["max_steps"])
    assert report["status"] == {"killed": "incomplete"}.get(truth["outcome"], truth["outcome"])


def test_float32_noise_is_not_shown_and_arguments_pass_the_allow_list():
    report = reportgen.diagnose(LOGS / "no-state" / "runs")
    assert report["name"] == "no-state"
    assert report["hyperparameters"]["learning_rate"] == 0.003
    assert points(LOGS / "no-state")["learning_rate"][10] == 0.0018
    assert "output_dir" not in report["hyperparameters"]


def test_scalars_stored_as_tensors():
    tensors = [{"dtype": 1, "tensor_content": struct.pack("<f", 0.5)}, {"double_val": [0.25]}, {"float_val": [1, 2]}]
    assert points(save(EVENTS, b"".join(scalar(step, "loss", tensor=one) for step, one in enumerate(tensors, 1)))) == {
        "loss": {1: 0.5, 2: 0.25}
    }


@pytest.mark.parametrize(("at", "ending"), [(None, b"\x07"), (None, bytes(99)), (200, b""), (212, b"")])
def test_a_torn_end_is_normal_and_damage_elsewhere_gets_a_notice(at, ending):
    data = bytearray(events_of(ROWS))
    if at:
        data[at : at + 12] = b"x" * 12
    report = reportgen.diagnose(save(EVENTS, bytes(data) + ending))
    assert any("is damaged" in notice for notice in report["notices"]) == bool(at)
    assert report["series"]["loss"]["points"] >= 19
    assert report["global_step"] == 200


BANNER = "***** Running training *****\n  Num Epochs = 2\n  Total optimization steps = 200\n"
CONSOLES = {
    "plain": console_of(ROWS, 200),
    "colour and ranks": console_of(ROWS, 200, ranks=("\x1b[32m[rank0]: ", "\x1b[0m[rank1]: ")),
    "line ends of Windows": console_of(ROWS, 200).replace("\n", "\r\n"),
    "UTF-16": console_of(ROWS, 200).encode("utf-16"),
    "bars as lines": console_of(ROWS, 200).replace("\r", "\n"),
    "no bars": BANNER + console_of(ROWS, 200, bars=False),
    "no bars, two ranks": BANNER + console_of(ROWS, 200, bars=False, ranks=("0: ", "1: ")),
    "resumed": console_of([row | {"loss": 9} if row["step"] > 100 else row for row in ROWS[:14]], 200)
    + "\n"
    + console_of(ROWS[11:], 200, start=100),
    "started again": console_of(history(loss=[7, 8, 9]), 50) + "\n" + console_of(ROWS, 200),
}


@pytest.mark.parametrize("text", CONSOLES.values(), ids=CONSOLES)
def test_console_output_as_people_keep_it(text):
    assert points(save("run/slurm-1.out", text).parent) == points_of(ROWS)


def test_inferred_and_counted_steps_are_said_to_be():
    text = console_of(ROWS, 200, bars=False)
    assert "from the epochs" in reportgen.diagnose(save("a.log", BANNER + text))["notices"][0]
    assert "the report counts rows" in reportgen.diagnose(save("b.log", text))["notices"][0]


def test_printed_values_are_never_evaluated():
    rows = "{'loss': nan, 'grad_norm': np.float64(-inf), 'epoch': 1}\n{'loss': open('made', 'w'), 'epoch': 2}\n"
    assert math.isnan(points(save("a.log", rows))["loss"][1])
    assert not Path("made").exists()


def test_an_unfinished_run_shows_the_time_left():
    (report,) = reportgen.build(save("a.log", console_of(ROWS, 900) + bar(207, 900)), formats="md").reports
    text = (report.folder / "report.md").read_text(encoding="utf-8")
    assert "step 207 of 900" in text
    assert "**1 h 0 min**" in text


@pytest.mark.parametrize(
    "line",
    [
        lambda step: {
            "current_steps": step,
            "total_steps": 30,
            "lr": 0.1,
            "percentage": 1,
            "remaining_time": "0:01:00",
        },
        lambda step: {"global_step/max_steps": f"{step}/30", "learning_rate": 0.1, "remaining_time": "1m 0s"},
        lambda step: {"step": step, "learning_rate": 0.1, "host": "secret"},
    ],
    ids=["LLaMA-Factory", "ms-swift", "plain"],
)
def test_json_lines(line):
    launches = [(10, 3), (20, 9), (30, 9), (20, 2), (30, 1)]
    save("run/log.jsonl", "".join(json.dumps(line(step) | {"loss": loss}) + "\n" for step, loss in launches) + '{"lo')
    assert points("run") == {"loss": {10: 3, 20: 2, 30: 1}, "learning_rate": dict.fromkeys([10, 20, 30], 0.1)}
    half_written, resumed = reportgen.diagnose("run")["notices"]
    assert "last line of log.jsonl" in half_written
    assert "step 10" in resumed
    assert "2 rows" in resumed


def test_a_cards_table_counts_and_our_own_section_never_does():
    save("run/README.md", CARD)
    expected = {
        "loss": {20: 0.7},
        "eval_loss": {10: 0.9, 20: 0.5, 30: 0.6},
        "eval_f1_macro": {10: 0.4, 20: 0.8, 30: 0.7},
    }
    assert points("run") == expected
    assert reportgen.diagnose("run")["result"]["step"] == 20
    reportgen.card("run")
    assert points("run") == expected
    assert reportgen.card("run", check=True).stale == {}
    save("ours/README.md", f"<!-- reportgen:start -->\n{CARD}<!-- reportgen:end -->\n")
    with pytest.raises(reportgen.ReportgenError, match="or other log"):
        reportgen.load("ours")


SAMPLES = {
    "events.out.tfevents.1": next(LOGS.glob("no-state/runs/*/*")).read_bytes(),
    "train.log": (LOGS / "oom-crash/train.log").read_bytes() + (LOGS / "resumed/train.log").read_bytes(),
    "log.jsonl": "".join(json.dumps(row) + "\n" for row in ROWS).encode(),
    "README.md": CARD.encode(),
}
pieces = st.binary(max_size=6) | st.sampled_from([b"nan", b"-1e999", b"9" * 30, b"{'", b"\n", b"|", b"/0 ["])


@pytest.mark.parametrize("name", SAMPLES)
@settings(max_examples=150)
@given(cut=st.floats(0, 1), damage=st.lists(st.tuples(st.floats(0, 1), st.integers(0, 40), pieces), max_size=5))
def test_a_cut_or_corrupted_log_gives_a_report_or_a_clear_error(name, cut, damage):
    data = bytearray(SAMPLES[name][: round((1 - cut**3) * len(SAMPLES[name]))])
    for place, length, piece in damage:
        data[int(place * len(data)) : int(place * len(data)) + length] = piece
    with tempfile.TemporaryDirectory() as folder:
        try:
            assert json.dumps(reportgen.diagnose(save(Path(folder, name), bytes(data))), allow_nan=False)
        except reportgen.ReportgenError as error:
            assert str(error).startswith(folder)
