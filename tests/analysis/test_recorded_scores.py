"""What reports, cards, the gate and the ranking make of the evaluations that the callback recorded."""

import json
import os
from pathlib import Path

import pytest
import yaml
from records import evaluation, evaluations_of, recorded_run, save_weights, write_record
from support import diagnosed, falling, faults, history, markdown_of, write_state

import reportgen

NO_FIGURES = {"sections": ["results"], "card": {"figures": 0}}


def predicted(weights, accuracy=0.88, data="test", **fields):
    return evaluation("test", weights, data, accuracy=accuracy, **{"examples": 400} | fields)


def result_of(folder="run"):
    return reportgen.diagnose(folder)["result"]


def doubts_of(result):
    return [doubt["id"] for doubt in result["doubts"]]


def model_index(folder="run"):
    """Return the accuracy that a card publishes for each split."""
    text = reportgen.card(folder, task="t", dataset="d", dry_run=True, config=NO_FIGURES).text
    if not text.startswith("---"):
        return {}
    published = {}
    for result in yaml.safe_load(text.split("---")[1])["model-index"][0]["results"]:
        values = {entry["type"]: entry["value"] for entry in result["metrics"]}
        published[result["dataset"].get("split", "validation")] = values["accuracy"]
    return published


def save_metrics(**values):
    Path("run/test_results.json").write_text(json.dumps(values))


def test_a_prediction_needs_no_results_file():
    recorded_run(predicted("w200"))
    result = result_of()
    assert result["test"] == {"test_accuracy": 0.88}
    assert {one["split"]: one["examples"] for one in result["sets"]} == {"validation": 200, "test": 400}
    assert result["basis"] == "configured"  # No saved file confirms the stamp.
    assert model_index() == {"validation": 0.9, "test": 0.88}


def test_a_saved_prediction_is_listed_once_however_old_its_file_looks():
    recorded_run(predicted("w200"))
    save_metrics(test_accuracy=0.88, test_f1=0.8)
    os.utime("run/test_results.json", (0, 0))
    report = reportgen.diagnose("run")
    assert report["result"]["test"] == {"test_accuracy": 0.88, "test_f1": 0.8}
    assert [final["source"] for final in report["final"]] == ["test_results.json"]


@pytest.mark.parametrize("stale", [0.99, 0.88004, 0.8803])
def test_the_record_wins_over_a_stale_file(stale):
    recorded_run(predicted("w200"))
    save_metrics(test_accuracy=stale)
    assert result_of()["test"] == {"test_accuracy": 0.88}


def test_evaluations_before_training_are_the_scores_before_training():
    validation = evaluation("eval", "start", "dev", step=0, when="before", accuracy=0.5, loss=2.0)
    recorded_run(validation, predicted("start", 0.45, step=0, when="before"), predicted("w200"))
    result = result_of()
    assert result["before"] == {"eval_accuracy": 0.5, "eval_loss": 2.0, "test_accuracy": 0.45}
    assert result["test"] == {"test_accuracy": 0.88}
    assert "Test accuracy 0.45" in markdown_of("run")


@pytest.mark.parametrize(("weights", "data"), [("another", "dev"), ("start", "test")])
def test_other_weights_or_other_data_give_no_score_before_training(weights, data):
    recorded_run(evaluation("eval", weights, data, step=0, when="before", accuracy=0.5))
    assert result_of()["before"] == {}


def test_a_prediction_before_training_is_never_the_test_score():
    recorded_run(predicted("start", 0.45, step=0, when="before"))
    save_metrics(test_accuracy=0.45)
    result = result_of()
    assert (result["test"], result["before"], result["examples"]) == ({}, {"test_accuracy": 0.45}, 200)
    assert model_index() == {"validation": 0.9}


@pytest.mark.parametrize("loads_best", [True, False, None])
@pytest.mark.parametrize(("step", "accuracy"), [(100, 0.7), (200, 0.9), (300, 0.85)])
def test_the_stamp_settles_which_weights_were_left(monkeypatch, loads_best, step, accuracy):
    recorded_run(predicted("w200", 0.88), predicted("w300", 0.83), loads_best=loads_best)
    save_weights(monkeypatch, f"w{step}")
    result = result_of()
    assert (result["step"], result["basis"], result["values"]["eval_accuracy"]) == (step, "recorded", accuracy)
    assert result["test"].get("test_accuracy") == {100: None, 200: 0.88, 300: 0.83}[step]


@pytest.mark.parametrize("has_files", [True, False])
def test_a_score_of_other_weights_is_left_out_everywhere(monkeypatch, has_files):
    recorded_run(predicted("w300"))
    save_metrics(test_accuracy=0.88)
    if has_files:
        save_weights(monkeypatch, "w200")
    report = reportgen.diagnose("run", config={"expect": {"test_accuracy": {"min": 0.1}}})
    assert report["result"]["test"] == {}
    assert doubts_of(report["result"]) == ["other-evaluated-weights"]
    assert len(report["notices"]) == 1
    assert "expectation" in faults(report)
    assert model_index() == {"validation": 0.9}


@pytest.mark.parametrize("step", [200, 300])
def test_without_files_the_stamps_show_which_weights_were_in_memory(step):
    recorded_run(predicted(f"w{step}"), loads_best=None)
    result = result_of()
    assert (result["step"], result["basis"], result["test"]) == (step, "configured", {"test_accuracy": 0.88})


@pytest.mark.parametrize("stamp", ["start", "of another training"])
def test_saved_weights_that_no_evaluation_measured_have_no_score(monkeypatch, stamp):
    recorded_run(predicted("w200"))
    save_weights(monkeypatch, stamp)
    report = reportgen.diagnose("run")
    assert (report["result"]["basis"], report["result"]["test"]) == ("unconfirmed", {})
    assert "other-weights" in faults(report)
    assert "None of the recorded evaluations measured the saved weights." in report["notices"]
    assert model_index() == {}


def test_weights_that_were_changed_after_training_have_only_their_own_scores(monkeypatch):
    recorded_run(evaluation("eval", "quantised", "dev", accuracy=0.81), predicted("quantised", 0.8))
    save_weights(monkeypatch, "quantised")
    assert result_of()["basis"] == "recorded"
    assert model_index() == {"validation": 0.81, "test": 0.8}


def test_changed_weights_with_only_a_test_score_get_no_validation_score(monkeypatch):
    recorded_run(predicted("quantised", 0.3))
    save_weights(monkeypatch, "quantised")
    assert model_index() == {"test": 0.3}
    assert "far apart" not in reportgen.diagnose("run")["verdict"]


def test_a_later_evaluation_scores_a_last_step_that_has_none(monkeypatch):
    recorded_run(evaluation("eval", "w305", "dev", step=305, accuracy=0.86), loads_best=None, end=305)
    assert (result_of()["step"], model_index()) == (305, {"validation": 0.86})
    save_weights(monkeypatch, "w305")
    assert (result_of()["basis"], model_index()) == ("recorded", {"validation": 0.86})


@pytest.mark.parametrize("weights", ["w100", None])
def test_a_prediction_from_before_a_resume_is_left_out(weights):
    recorded_run(predicted(weights, step=100))
    result = result_of()
    assert (result["test"], doubts_of(result)) == ({}, ["before-resume"])


def test_a_test_set_with_the_validation_data_is_no_test_set():
    recorded_run(predicted("w200", 0.91, data="dev", examples=200))
    result = result_of()
    assert (result["test"], doubts_of(result)) == ({}, ["validation-set"])
    assert model_index() == {"validation": 0.9}


def test_a_test_curve_with_the_validation_data_is_no_test_set():
    rows = history(loss=falling(30), eval_accuracy=[0.7, 0.9])
    recorded = evaluations_of(rows)
    for step, accuracy in ((150, 0.7), (300, 0.9)):
        rows.append({"step": step, "eval_test_accuracy": accuracy})
        recorded.append(evaluation("eval_test", f"w{step}", "dev", step=step, when="during", accuracy=accuracy))
    write_state(sorted(rows, key=lambda row: row["step"]))
    write_record("run", recorded)
    assert (doubts_of(result_of()), model_index()) == (["validation-set"], {"validation": 0.9})


def test_other_data_with_the_validation_scores_is_a_test_set():
    recorded_run(predicted("w200", 0.9, examples=200, loss=0.6))
    assert result_of()["test"] == {"test_accuracy": 0.9, "test_loss": 0.6}


def test_other_data_of_equal_size_is_not_the_validation_set():
    recorded_run(evaluation("eval", "w305", "test", step=305, accuracy=0.5), loads_best=False, end=305)
    assert "other-set" in doubts_of(result_of())
    assert model_index() == {}


@pytest.mark.parametrize(("data", "is_comparable"), [("dev", True), ("another", False)])
def test_the_fingerprint_decides_whether_runs_are_comparable(data, is_comparable):
    recorded_run(folder="runs/a", dataset="acme/one")
    recorded_run(folder="runs/b", data=data, accuracy=(0.7, 0.92, 0.85), dataset="acme/copy" if is_comparable else None)
    reportgen.build("runs", formats="json")
    assert (
        reportgen.diff("output/a/report.json", "output/b/report.json", max_regression="2%")["passed"] == is_comparable
    )
    groups = json.loads(Path("output/index.json").read_bytes())["groups"]
    assert (sorted(group["rank"] or 0 for group in groups) == [1, 2]) == is_comparable


def test_a_path_in_a_recorded_key_reaches_no_report():
    recorded_run(evaluation("test_/home/ann/secret/noisy", "w200", "test", accuracy=0.8))
    report = reportgen.diagnose("run")
    assert list(report["result"]["test"].values()) == [0.8]
    assert "/home/ann" not in json.dumps(report)


def test_report_json_lists_a_limited_number_of_evaluations():
    rows = history(loss=falling(2000), eval_loss=falling(2000))
    write_state(rows)
    write_record("run", [*evaluations_of(rows), predicted("w20000", step=20000)])
    listed = reportgen.diagnose("run")["provenance"]["evaluations"]
    assert len(listed) == 50
    assert listed[-1].keys() == {"prefix", "step", "examples", "data", "weights"}
    assert (listed[-1]["prefix"], listed[-1]["examples"]) == ("test", 400)


@pytest.mark.parametrize(
    ("at_start", "is_a_tie"),
    [
        ({"accuracies": 0, "margins": 0, "chosen": 0}, True),  # DPO
        ({"accuracies": 0.41, "margins": -2e-4, "chosen": 1e-4}, True),  # DPO with a precomputed reference
        ({"margins": 0, "chosen": 0}, True),  # KTO
        ({"accuracies": 0}, True),
        ({"accuracies": 0.52, "margins": 0.001, "chosen": -0.12}, False),  # ORPO
    ],
)
def test_ties_are_no_score_before_training(at_start, is_a_tie):
    first_row = {f"eval_rewards/{name}": value for name, value in at_start.items()}
    rows = history(loss=falling(30), **{key: [0.6, 0.7] for key in first_row})
    before = diagnosed([{"step": 0, **first_row}, *rows])["result"]["before"]
    assert bool(before) != is_a_tie


def test_a_rise_from_ties_to_chance_is_no_learning():
    rows = history(**{"loss": [0.693] * 30, "eval_rewards/accuracies": [0.5, 0.49, 0.51, 0.5]})
    report = diagnosed([{"step": 0, "eval_rewards/accuracies": 0}, *rows])
    assert report["assessment"]["learned"]["answer"] != "yes"


def test_a_high_reward_accuracy_that_repeats_after_the_ties_is_not_chance():
    losses = {"loss": 0.3 + falling(30) / 5, "eval_loss": [0.56, 0.47, 0.44, 0.43]}
    rows = history(**losses, **{"eval_rewards/accuracies": [0.855] * 4})
    report = diagnosed([{"step": 0, "eval_loss": 0.6931, "eval_rewards/accuracies": 0}, *rows])
    assert (report["assessment"]["overall"], faults(report)) == ("sound", [])
