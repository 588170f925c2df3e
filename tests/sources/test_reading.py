import json
import math
import os
from pathlib import Path

import pytest
from support import EXAMPLES, diagnosed, falling, history, write_state

import reportgen
from reportgen.sources import values
from reportgen.sources.file_names import MAX_STATE_BYTES
from reportgen.sources.formats import state as state_file
from reportgen.sources.hashing_reader import HashingReader

CLEAN = (EXAMPLES / "lyrics-lm" / "trainer_state.json").read_text()
SUMMARY = {"step": 20, "train_loss": 1.5, "train_runtime": 4.0}


def quoted(value):
    if isinstance(value, dict):
        return {key: quoted(inner) for key, inner in value.items()}
    return (
        [quoted(item) for item in value]
        if isinstance(value, list)
        else str(value)
        if type(value) in (int, float)
        else value
    )


@pytest.mark.parametrize(
    "contents",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        "".join(f"| {line.strip()} | |\r\n" for line in CLEAN.splitlines()).encode(),
        json.dumps(quoted(json.loads(CLEAN))).encode(),
    ],
    ids=["byte-order mark", "PowerShell", "copied from a web viewer", "numbers in quotes"],
)
def test_a_state_as_people_save_it_reads_like_the_clean_one(contents):
    Path("lyrics-lm.txt").write_bytes(contents)
    assert reportgen.diagnose("lyrics-lm.txt") == reportgen.diagnose(EXAMPLES / "lyrics-lm") | {
        "sources": ["lyrics-lm.txt"]
    }


def test_a_bare_list_is_a_run_of_unknown_status():
    Path("log.json").write_text(json.dumps(history(loss=[3, 2, 1])))
    run = reportgen.load("log.json")
    assert (run.name, run.status, run.global_step, run.max_steps) == ("log", "unknown", 30, None)
    assert run.series["loss"].values.tolist() == [3, 2, 1]


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        ("", "is empty"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        ("<!DOCTYPE html><html>", "saved web page"),
        ('{"vocab_size": 5}', "no log_history"),
        ("[1, 2]", "no log_history"),
        ('{"log_history": [{"step": 1} {"step": 2}]}', "not valid JSON"),
        ('{"best_metric": 0.', "truncated"),
        ("[" * 100_000, "200 levels"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_is_no_state_gets_one_line_with_the_cause(cli, contents, cause):
    Path("state.json").write_text(contents)
    result = cli("build", "state.json")
    assert result.code == 2
    assert result.err.startswith("error: state.json: ")
    assert cause in result.err
    assert result.err.count("\n") == 1


def test_limits_are_refused(monkeypatch):
    path = write_state([{"step": 1, "a": 1, "b": 2, "c": 3}])
    monkeypatch.setattr(values, "MAX_SERIES", 2)
    with pytest.raises(reportgen.ReportgenError, match="different keys"):
        reportgen.load(path)
    os.truncate(path, MAX_STATE_BYTES + 1)
    with pytest.raises(reportgen.ReportgenError, match="1024 MiB"):
        reportgen.build(path)


def test_wherever_a_file_is_cut_only_whole_rows_and_fields_are_kept():
    rows = history(every=110, loss=[3.125, 2.125, 1.125])
    text = write_state(rows).read_text()
    for end in range(text.index("[") + 1, len(text) - 1):
        Path("cut.json").write_text(text[:end])
        run = reportgen.load("cut.json")
        loss = run.series.get("loss")
        kept = list(zip(loss.steps, loss.values, strict=True)) if loss else []
        assert kept == [(row["step"], row["loss"]) for row in rows[: text[:end].count("}")]]
        assert run.max_steps in (None, 330)


def test_values_of_every_type():
    row = {
        "step": 1,
        "eval_acc": {"accuracy": 0.5},
        "eval_f": {"a": 1, "b": 2},
        "eta": "1:30",
        "all": [1, 2],
        "x": None,
    }
    report = diagnosed([row, {"step": 2, "x": math.inf}])
    assert {name: series["points"] for name, series in report["series"].items()} == {
        "eval_acc": 1, "eval_f/a": 1, "eval_f/b": 1, "x": 1,
    }  # fmt: skip
    assert report["series"]["x"]["non_finite"] == 1
    assert report["series"]["x"]["last"] is None
    (notice,) = report["notices"]
    assert "all and eta" in notice


def test_what_lies_on_no_curve_is_final():
    path = write_state(
        [*history(loss=[2, 1], eval_loss=[3]), {"test_f1": 0.4}, SUMMARY, {"step": 20, "eval_loss": 0.1}]
    )
    path.with_name("eval_results.json").write_text('{"epoch": 1, "eval_wer": NaN, "eval_f1": 0.5}')
    report = reportgen.diagnose("run")
    assert report["series"]["eval_loss"]["best"] == {"step": 20, "value": 3}
    assert report["final"] == [
        {"source": "no-step", "values": {"test_f1": 0.4}},
        {"source": "summary", "values": {"train_loss": 1.5, "train_runtime": 4.0}},
        {"source": "after-summary", "values": {"eval_loss": 0.1}},
        {"source": "eval_results.json", "values": {"eval_wer": None, "eval_f1": 0.5}},
    ]


def test_training_that_goes_on_after_a_summary_stays_on_the_curve():
    report = diagnosed(
        [*history(loss=[2, 1]), SUMMARY, {"step": 30, "loss": 0.5}, {"step": 30, "eval_loss": 0.7}], max_steps=50
    )
    assert (report["series"]["loss"]["points"], report["series"]["eval_loss"]["points"]) == (3, 1)
    assert report["status"] == "incomplete"


def test_a_running_total_on_two_rows_of_one_step_is_no_disorder():
    rows = [row | {"num_input_tokens_seen": row["step"]} for row in history(loss=[2, 1], eval_loss=[1])]
    report = diagnosed(rows)
    assert report["notices"] == []
    assert report["series"]["num_input_tokens_seen"]["points"] == 3


def test_an_eval_set_is_told_by_its_timing_key():
    run = reportgen.load(
        write_state([{"step": 1, "eval_very_noisy-set_f1_macro": 1, "eval_very_noisy-set_runtime": 2}])
    )
    assert run.series["eval_very_noisy-set_f1_macro"].metric == "f1_macro"


@pytest.mark.parametrize(
    ("extra", "fields", "status"),
    [
        ([], {"max_steps": 20}, "finished"),
        ([], {"max_steps": 50}, "incomplete"),
        ([SUMMARY], {"max_steps": 50}, "early-stopped"),
        (
            [],
            {"max_steps": 50, "stateful_callbacks": {"TrainerControl": {"args": {"should_training_stop": True}}}},
            "early-stopped",
        ),
        ([], {"max_steps": 0}, "unknown"),
    ],
)
def test_status(extra, fields, status):
    assert diagnosed(history(loss=[2, 1]) + extra, **fields)["status"] == status


@pytest.mark.parametrize(
    ("others", "hidden"),
    [
        ({"grad_norm": [1] * 20 + [math.nan] * 5}, 5),
        ({"eval_loss": [1, 1, 1, 1, math.nan]}, 5),
        ({}, 5),
        ({"grad_norm": [1] * 25}, 0),
        ({"eval_loss": [1] * 5}, 0),
        ({"reward": [1] * 25}, 0),
    ],
)
def test_zero_losses_are_nan_only_on_evidence(others, hidden):
    loss = diagnosed(history(loss=[*falling(20), 0, 0, 0, 0, 0], **others))["series"]["loss"]
    assert loss["non_finite"] == hidden
    assert (loss["min"]["value"] > 0) == bool(hidden)


def test_a_loss_that_rounds_down_to_zero_is_real():
    assert diagnosed(history(loss=[1, 0.1, 0.001, 0.0002, 0.0001, 0, 0, 0]))["series"]["loss"]["non_finite"] == 0


@pytest.mark.parametrize("odd", [None, "}, {" * 100, [{"a": 1}] * 50], ids=["plain", "in a string", "in a list"])
@pytest.mark.parametrize("kept", [1, 0.8])
def test_a_log_read_in_stretches_equals_one_read_whole(monkeypatch, odd, kept):
    rows = [*history(loss=falling(), eval_loss=[3, 2, 1]), {"test_f1": 1}, SUMMARY | {"step": 1000}]
    rows[50]["odd"] = odd
    path = write_state(rows)
    path.write_text(path.read_text()[: int(kept * path.stat().st_size)])
    whole = reportgen.diagnose(path)
    monkeypatch.setattr(state_file, "_STRETCH", 200)
    assert len(state_file.read_state(path, HashingReader())[0].blocks) > 10
    assert reportgen.diagnose(path) == whole


def test_an_error_late_in_a_long_log_names_its_line(monkeypatch):
    monkeypatch.setattr(state_file, "_STRETCH", 200)
    path = write_state(history(loss=falling()))
    before, after = path.read_text().split('"step": 900')
    path.write_text(f"{before}?{after}")
    with pytest.raises(reportgen.ReportgenError, match=f"line {len(before.splitlines())} "):
        reportgen.load(path)
