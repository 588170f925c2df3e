"""What reports make of the predictions that the callback saved. The folders here are written without torch."""

import json
import re
import shutil
from pathlib import Path
from zlib import crc32

import pytest
from support import falling, faults, history, tree, write_state

import reportgen
from reportgen.analysis.predictions.scored import unpack_scored
from reportgen.callback.prediction_files import path_for

STEPS = 1000
WHISPER = "Whisper's BasicTextNormalizer"


def speech(wrong=4, **columns):
    """Return 20 examples of five words, of which `wrong` have one wrong word. So the WER is `wrong` percent."""
    rows = []
    for index in range(20):
        last = "zzmisheard" if index < wrong else "zzsecret"
        row = {"transcript": "turn on the big zzsecret", "prediction": f"turn on the big {last}"}
        rows.append(row | {title: values[index % len(values)] for title, values in columns.items()})
    return rows


def labels():
    """Return 20 examples with an accuracy of 0.8, in which class 1 has an F1 of 0.75."""
    pairs = [(0, 0)] * 10 + [(1, 1)] * 6 + [(1, 0)] * 3 + [(0, 1)]
    return [{"reference": reference, "prediction": prediction} for reference, prediction in pairs]


def evaluation(prefix, rows, step=STEPS, **scores):
    """Return a record's entry together with the rows of its file."""
    when = "during" if prefix.startswith("eval") else "after"
    metrics = {f"{prefix}_{name}": value for name, value in {"loss": 0.5, **scores}.items()}
    entry = {"prefix": prefix, "step": step, "when": when, "metrics": metrics, "examples": len(rows)}
    return entry | {
        "data": f"size:{len(rows)},text:{crc32(prefix.encode())}",
        "weights": f"at {step}",
        "predictions": path_for(prefix),
    }, rows


def write_run(*evaluations, folder="run"):
    rows = history(loss=falling())
    first_loss = rows[0]["loss"]
    Path(folder, "_predictions").mkdir(parents=True, exist_ok=True)
    for entry, examples in evaluations:
        if entry["when"] == "during":
            rows.append({"step": entry["step"], **entry["metrics"], f"{entry['prefix']}_runtime": 1.0})
        Path(folder, path_for(entry["prefix"])).write_text("".join(json.dumps(row) + "\n" for row in examples))
    rows.sort(key=lambda row: row["step"])
    rows.append({"step": STEPS, "train_runtime": 60.0})
    write_state(rows, f"{folder}/trainer_state.json")
    setup = {"hyperparameters": {"load_best_model_at_end": False}}
    record = {"first_loss": first_loss, "evaluations": [entry for entry, _ in evaluations], "setup": setup}
    Path(folder, "training_record.json").write_text(json.dumps(record))
    return folder


def analysed(*evaluations, config=None):
    return reportgen.diagnose(write_run(*evaluations), config=config)["predictions"]


def test_the_test_set_is_preferred_and_other_files_raise_no_notice():
    run = write_run(evaluation("eval", speech(2), wer=0.02), evaluation("test", speech(4), wer=0.04))
    Path(run, "_predictions/old_predictions.jsonl").write_text(json.dumps(speech()[0]))
    report = reportgen.diagnose(run)
    found = report["predictions"]
    assert (found["split"], found["check"], found["matches"], found["wer"]) == ("test", "reproduced", "test_wer", 0.04)
    assert report["notices"] == []


def test_without_a_test_set_the_validation_set_is_analysed():
    found = analysed(evaluation("eval", speech(2), wer=2.0), evaluation("eval_train", speech(1), wer=1.0))
    assert (found["split"], found["matches"]) == ("validation", "eval_wer")


def test_of_several_sets_that_of_the_headline_is_analysed():
    sets = [evaluation("eval_a", speech(2), wer=0.02), evaluation("eval_b", speech(3), wer=0.03)]
    assert analysed(*sets, config={"metrics": {"main": "eval_b_wer"}})["set"] == "b"


def test_predictions_of_earlier_weights_are_left_out():
    report = reportgen.diagnose(write_run(evaluation("eval", speech(2), step=500, wer=0.02)))
    assert report["predictions"] is None
    assert any("_predictions/eval.jsonl" in notice for notice in report["notices"])


@pytest.mark.parametrize(
    ("extra", "wer", "normalisation", "examples"),
    [
        ({"transcript": "Don't stop!", "prediction": "don t stop"}, 4 / 103, WHISPER, 21),
        ({"transcript": "Don't stop!", "prediction": "dont stop"}, 4 / 102, "lower case, no punctuation", 21),
        ({"transcript": "Stop now!", "prediction": "stop now"}, 5 / 102, "lower case", 21),
        ({"transcript": "[noise]", "prediction": "uh huh"}, 4 / 100, WHISPER, 20),
        ({"transcript": "", "prediction": "uh huh"}, 4 / 100, None, 20),
        ({"transcript": "go", "prediction": "no", "times_scored": 3}, 7 / 103, None, 21),
    ],
)
def test_the_logged_wer_is_reproduced(extra, wer, normalisation, examples):
    found = analysed(evaluation("eval", [*speech(), extra], wer=100 * wer))
    assert (found["matches"], found["normalisation"], found["examples"]) == ("eval_wer", normalisation, examples)
    assert found["groups"] == []


def test_of_two_logged_rates_the_headline_is_analysed():
    rows = [*speech(), {"transcript": "Stop now!", "prediction": "stop now"}]
    found = analysed(evaluation("eval", rows, wer_ortho=6 / 102, wer=4 / 102))
    assert (found["matches"], found["wer"]) == ("eval_wer", pytest.approx(4 / 102))


@pytest.mark.parametrize(
    ("scores", "check", "matches"),
    [
        ({"accuracy": 0.8}, "reproduced", "eval_accuracy"),
        ({"accuracy": 80.0}, "reproduced", "eval_accuracy"),
        ({"f1": 0.75}, "reproduced", None),
        ({"f1_macro": (0.75 + 20 / 24) / 2}, "reproduced", None),
        ({"matthews_correlation": 57 / (7 * 9 * 11 * 13) ** 0.5}, "reproduced", None),
        ({"accuracy": 0.9, "f1": 0.75}, "not-the-logged-score", None),
        ({"f1": 0.5}, "not-the-logged-score", None),
        ({"auc": 0.9}, "nothing-logged", None),
        ({}, "nothing-logged", None),
    ],
)
def test_labels_are_checked_against_the_logged_score(scores, check, matches):
    found = analysed(evaluation("eval", labels(), **scores))
    assert (found["check"], found["matches"]) == (check, matches)
    assert ("per_example" in found) == (check == "reproduced")


@pytest.mark.parametrize(("wer", "is_reproduced"), [(0.4, True), (0.01, False), (0.004, False)])
def test_only_a_reproduced_decoding_feeds_a_finding(wer, is_reproduced):
    rows = speech(0)
    rows[0]["prediction"] += " you" * 40
    report = reportgen.diagnose(write_run(evaluation("eval", rows, wer=wer)))
    assert ("decoding-loops" in faults(report)) == is_reproduced
    assert bool(report["predictions"]["matches"]) == is_reproduced


def test_a_translation_and_a_set_without_labels_get_no_analysis():
    unlabelled = [{"prediction": row["prediction"]} for row in speech()]
    report = reportgen.diagnose(
        write_run(evaluation("eval", speech(), bleu=31.0), evaluation("test", unlabelled, loss=0.6))
    )
    assert (report["predictions"], report["notices"]) == (None, [])


@pytest.mark.parametrize(
    ("own_errors", "config", "file"),
    [
        (4, None, "predictions.json"),
        (2, None, "_predictions/test.jsonl"),
        (9, None, "_predictions/test.jsonl"),
        (9, {"predictions": {"file": "predictions.json"}}, "predictions.json"),
    ],
)
def test_the_choice_between_the_users_file_and_the_callbacks(own_errors, config, file):
    run = write_run(evaluation("eval", speech(2), wer=0.02), evaluation("test", speech(4), wer=0.04))
    Path(run, "predictions.json").write_text(json.dumps(speech(own_errors)))
    report = reportgen.diagnose(run, config=config)
    assert report["predictions"]["file"] == file
    assert bool(report["notices"]) == (file != "predictions.json")


def test_the_saved_columns_give_a_breakdown():
    found = analysed(evaluation("eval", speech(speaker=["ann", "bo"]), wer=0.04))
    assert [(group["by"], group["name"]) for group in found["groups"]] == [("speaker", "ann"), ("speaker", "bo")]


@pytest.mark.parametrize("named", ["../outside.jsonl", "_predictions/../../outside.jsonl", "_predictions/link.jsonl"])
def test_a_record_cannot_name_a_file_outside_the_folder(named):
    entry, rows = evaluation("eval", speech(), wer=0.04)
    run = write_run((entry | {"predictions": named}, rows))
    shutil.copy(f"{run}/_predictions/eval.jsonl", "outside.jsonl")
    Path(run, "_predictions/link.jsonl").symlink_to(Path("outside.jsonl").absolute())
    assert reportgen.diagnose(run)["predictions"] is None


@pytest.mark.parametrize("text", ["", '{"transcript": "a", "prediction": "a", "times_scored": "x"}', '{"transcript": '])
def test_a_damaged_file_costs_only_its_analysis(text):
    run = write_run(evaluation("eval", speech(2), wer=0.02), evaluation("test", speech(4), wer=0.04))
    Path(run, "_predictions/test.jsonl").write_text(text)
    assert reportgen.diagnose(run)["predictions"]["split"] == "validation"


@pytest.mark.parametrize("wer", [0.04, 0.5])
def test_no_output_has_a_transcript_or_a_path(cli, wer):
    run = write_run(evaluation("eval_/home/zzuser/dev", speech(), wer=wer))
    (report,) = reportgen.build(run, "out").reports
    assert cli("card", run).code == 0
    remembered = unpack_scored(json.loads((report.folder / ".reportgen.json").read_text())["predictions"])
    assert remembered.scores["wer"][0] == 0.04
    outputs = [*Path("out").rglob("*.*"), *Path(run, "report").rglob("*.*"), Path(run, "README.md")]
    for text in [repr(remembered).encode(), *(path.read_bytes() for path in outputs if path.is_file())]:
        assert re.findall(rb".{0,40}zz(?:secret|misheard|user)", text) == []


@pytest.mark.parametrize("own_errors", [None, 2, 4])
def test_a_clone_passes_the_check_and_keeps_the_analysis(cli, own_errors):
    run = write_run(evaluation("eval", speech(2), wer=0.02), evaluation("test", speech(speaker="ab"), wer=0.04))
    if own_errors:
        Path(run, "predictions.json").write_text(json.dumps(speech(own_errors)))
    build = ["build", run, "-o", "out", "--format", "json"]
    assert cli(*build).code == 0
    before = tree(Path("out"))

    shutil.rmtree(f"{run}/_predictions")
    assert cli(*build, "--check").code == 0
    assert cli(*build, "--force").code == 0
    assert tree(Path("out")) == before


def test_a_clone_with_nothing_remembered_gets_no_notice(cli):
    run = write_run(evaluation("eval", speech(), bleu=31.0))
    build = ["build", run, "-o", "out", "--format", "json"]
    assert cli(*build).code == 0
    shutil.rmtree(f"{run}/_predictions")
    assert cli(*build, "--check").code == 0
    assert reportgen.diagnose(run)["notices"] == []


def test_a_remembered_analysis_ends_with_its_evaluation():
    run = write_run(evaluation("test", speech(4), wer=0.04))
    reportgen.build(run, "out", formats=["json"])
    write_run(evaluation("test", speech(6), wer=0.06))
    shutil.rmtree(f"{run}/_predictions")
    (report,) = reportgen.build(run, "out", formats=["json"]).reports
    assert json.loads((report.folder / "report.json").read_text())["predictions"] is None


def test_a_changed_file_makes_the_report_stale(cli):
    run = write_run(evaluation("eval", speech(4), wer=0.04))
    build = ["build", run, "-o", "out", "--format", "json"]
    assert cli(*build).code == 0
    write_run(evaluation("eval", speech(5), wer=0.04))
    assert cli(*build, "--check").code != 0


def test_a_test_set_with_the_validation_data_is_called_validation():
    (validation, rows), (test, _) = evaluation("eval", speech(), wer=0.04), evaluation("test", speech(), wer=0.04)
    run = write_run((validation, rows), (test | {"data": validation["data"]}, rows))
    Path(run, "_predictions/eval.jsonl").unlink()
    assert reportgen.diagnose(run)["predictions"]["split"] == "validation"


@pytest.mark.parametrize(("logged_wer", "is_paired"), [(0.02, True), (0.03, False)])
def test_only_reproduced_predictions_are_paired(cli, logged_wer, is_paired):
    old = write_run(evaluation("eval", speech(12), wer=0.12), folder="old")
    new = write_run(evaluation("eval", speech(2), wer=logged_wer), folder="new")
    assert ("better on 10" in cli("diff", old, new).out) == is_paired


def test_a_card_has_nothing_of_a_decoding_that_is_not_the_logged_score(cli):
    run = write_run(evaluation("eval", speech(13, speaker=["zzann", "zzbo"]), wer=0.5))
    assert cli("card", run).code == 0
    card = Path(run, "README.md").read_text()
    assert "50.00%" in card
    assert not any(text in card for text in ("13.00%", "zzann", "interval"))
