"""The four questions, and what follows from their answers."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
from curves import changed, level, noise, ramp, then
from support import EXAMPLES, diagnosed, falling, faults, finding, history, markdown_of, write_arguments, write_state

import reportgen

RISING_REWARD = ramp(0.2, 0.8, 200) + noise(200, 0.1)
OVERFITTING = {"loss": ramp(1, 0.01, 50), "eval_loss": [0.7, 0.4, 0.6, 0.8, 0.9]}


def answers(report):
    assessment = report["assessment"]
    return " ".join(
        [assessment["overall"], *(assessment[one]["answer"] for one in ("ended", "learned", "stable", "kept"))]
    )


def kept(step, value):
    return {"best_metric": value, "best_global_step": step, "best_model_checkpoint": f"checkpoint-{step}"}


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"loss": falling(), "eval_wer": [0.4, 0.3, 0.2]}, "sound yes yes yes yes"),
        ({"eval_wer": [0.4, 0.3, 0.2]}, "sound yes yes unclear yes"),
        ({"loss": [2, 1.2, 0.8]}, "sound yes yes unclear unclear"),
        ({"loss": [2]}, "unclear yes unclear unclear unclear"),
        ({"something": ramp(0, 1, 500)}, "unclear yes unclear unclear unclear"),
        ({"loss": falling(), "eval_wer": [1, 0.99, 0.98], "eval_cer": [1, 0.7, 0.49]}, "unclear yes unclear yes yes"),
        ({"loss": ramp(math.log(32000), 9.4, 60)}, "faulty yes no yes unclear"),
        ({"loss": [0, 0, 0]}, "faulty yes no unclear unclear"),
        ({"loss": [0], "eval_loss": [0]}, "faulty yes no unclear unclear"),
        ({"eval_loss": [0.7, 0.4, 0.6, 0.8, 0.9]}, "faulty yes yes unclear no"),
        (OVERFITTING, "faulty yes yes yes no"),
        ({"loss": ramp(2.5, 2.45, 200), "grad_norm": level(200, 3.5e7)}, "faulty yes unclear no unclear"),
        ({"loss": falling(), "grad_norm": level(100, 1e5)}, "sound yes yes yes unclear"),
        ({"reward": RISING_REWARD, "kl": ramp(0, 0.05, 200)}, "sound yes yes yes unclear"),
        ({"reward": level(200, 1.8, 0.4)}, "faulty yes no unclear unclear"),
        ({"reward": level(12, 1.8, 0.9)}, "unclear yes unclear unclear unclear"),
        ({"reward": RISING_REWARD, "kl": changed(level(200, 0.01), 50, 4e16)}, "sound yes yes yes unclear"),
        ({"reward": RISING_REWARD, "kl": changed(level(200, 0.01), [50, 90, 170], 60)}, "faulty yes yes no unclear"),
        ({"reward": RISING_REWARD, "kl": changed(level(200, 0.01), 50, 60)}, "sound yes yes yes unclear"),
        ({"reward": RISING_REWARD, "kl": level(200, math.nan)}, "faulty yes yes no unclear"),
        ({"loss": level(200, -0.0), "rewards": RISING_REWARD}, "sound yes yes unclear unclear"),
    ],
)
def test_the_answers(columns, expected):
    assert answers(diagnosed(history(**columns))) == expected


def test_weights_from_before_an_error_are_sound_only_if_a_file_confirms_that_they_were_kept():
    rows = history(loss=np.append(falling(60), np.full(40, np.nan)), eval_loss=[1, 0.7, np.nan, np.nan])
    presumed = diagnosed(rows, **kept(500, 0.7))
    assert answers(presumed) == "unclear yes yes unclear unclear"
    write_arguments(load_best_model_at_end=True)
    assert answers(diagnosed(rows, **kept(500, 0.7))) == "sound yes yes yes yes"


def test_weights_beyond_the_end_of_a_cut_off_log_are_not_called_sound():
    path = write_state(history(loss=falling(40)))
    path.write_text(path.read_text().partition('"step": 270')[0])
    report = reportgen.diagnose(path)
    assert report["assessment"]["overall"] == "unclear"
    assert report["assessment"]["learned"]["answer"] == "yes"


@pytest.mark.parametrize(
    ("f1", "expected"),
    [([0.3, 0.6, 0.7, 0.701, 0.7], "sound yes yes yes yes"), ([0.3, 0.7, 0.65, 0.6, 0.5], "faulty yes yes yes no")],
)
def test_the_headline_decides_whether_a_rising_eval_loss_condemns(f1, expected):
    report = diagnosed(history(**OVERFITTING, eval_f1=f1))
    assert answers(report) == expected
    assert faults(report) == ["overfitting"]
    assert bool(re.search("(Prefer|Use) the checkpoint", str(report))) == ("no" in expected)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"loss": falling(), "eval_loss": [math.nan] * 3, "eval_wer": [0.9, 0.5, 0.3]}, "sound yes yes yes yes"),
        ({"loss": falling(), "eval_wer": [1, 0.97, 0.95]}, "faulty yes no yes unclear"),
        ({"loss": falling(), "eval_wer": [1, 0.9, 0.82]}, "faulty yes no yes unclear"),
        ({"loss": falling(), "eval_wer": [1.2, 1, 0.95], "eval_cer": [0.4, 0.2, 0.1]}, "sound yes yes yes yes"),
        ({"loss": falling(), "eval_accuracy": [0.601, 0.6, 0.602]}, "unclear yes unclear yes yes"),
        ({"loss": falling(), "eval_accuracy": [0.931, 0.93, 0.932]}, "sound yes yes yes yes"),
        ({"loss": then([3], level(60, 1.3, 0.01))}, "unclear yes unclear yes unclear"),
        ({"loss": then([1.35], level(60, 1.3, 0.005))}, "faulty yes no yes unclear"),
        ({"loss": changed(falling(), slice(50, 53), 4)}, "sound yes yes yes unclear"),
        ({"loss": changed(falling(), [-1], 4)}, "unclear yes yes unclear unclear"),
    ],
    ids=[
        "only the eval loss is NaN", "a hopeless WER", "a useless WER", "WER does not suit the script",
        "a poor headline that did not move", "a good one from its first evaluation", "a steep first row",
        "a slight first row", "a spike that recovered", "a spike at the end",
    ],
)  # fmt: skip
def test_what_condemns_and_what_does_not(columns, expected):
    assert answers(diagnosed(history(**columns))) == expected


@pytest.mark.parametrize(("evaluations", "severity"), [({}, "warning"), ({"eval_loss": [1, 0.6, 1.1, 1.2]}, "error")])
def test_a_rise_in_training_loss_is_an_error_only_if_an_evaluation_confirms_it(evaluations, severity):
    report = diagnosed(history(loss=changed(falling(), slice(70, None), 1.0), **evaluations))
    assert finding(report, "divergence")["severity"] == severity
    assert report["assessment"]["overall"] == ("faulty" if evaluations else "unclear")


@pytest.mark.parametrize(("untrained", "learned"), [(0.2, "no"), (0.9, "yes")])
def test_a_model_that_ends_worse_than_it_began_has_not_learned(untrained, learned):
    report = diagnosed([{"step": 0, "eval_wer": untrained}, *history(loss=falling(), eval_wer=[0.5, 0.3, 0.25])])
    assert report["assessment"]["learned"]["answer"] == learned
    assert faults(report) == ["no-progress"] * (learned == "no")


@pytest.mark.parametrize(("examples", "answer"), [(1000, "no"), (100, "unclear")])
def test_a_gap_is_judged_by_the_size_of_the_eval_set(examples, answer):
    speed = {"eval_runtime": [2] * 4, "eval_samples_per_second": [examples / 2] * 4}
    report = diagnosed(history(loss=falling(), eval_accuracy=[0.6, 0.85, 0.893, 0.854], **speed))
    assert report["assessment"]["kept"]["answer"] == answer


def test_a_finding_starts_at_the_best_evaluation():
    report = reportgen.diagnose(EXAMPLES / "asr-tts-multitask")
    assert finding(report, "metric-regression")["step"] == 12_000
    assert report["assessment"]["stable"]["answer"] == "yes"
    assert "Prefer" not in str(report)


def test_ln_n_is_named_only_where_the_number_of_classes_is_known():
    rows = history(loss=level(60, math.log(3), 0.001))
    assert "ln 3" not in str(diagnosed(rows))
    Path("run/config.json").write_text(
        '{"architectures": ["BertForSequenceClassification"], "id2label": {"0": 0, "1": 1, "2": 2}}'
    )
    assert "ln 3" in finding(reportgen.diagnose("run"), "no-progress")["message"]


def test_another_trainers_log_keeps_its_names_and_gets_no_advice_for_the_trainer():
    Path("log.csv").write_text("epoch,train_loss,val_step_accuracy\n1,1,0.5\n2,9,0.5\n")
    text = markdown_of("log.csv")
    assert "step accuracy" in text.lower()
    assert "epoch 2" in text
    assert "step 2" not in text
    assert not re.search(r"trainer\.|eval_on_start|logging_steps|eval_strategy|accumulation", text)


def test_the_weights_that_were_left_are_judged_and_not_the_last_ones():
    report = diagnosed(history(**OVERFITTING), **kept(200, 0.4))
    assert answers(report) == "sound yes yes yes yes"
    assert faults(report) == ["overfitting"]
    assert "Prefer" not in finding(report, "overfitting")["message"]


def test_a_run_that_is_still_going_can_be_sound_so_far():
    report = diagnosed(history(loss=falling()), max_steps=5000)
    assert answers(report) == "sound unclear yes yes unclear"


def test_an_eval_loss_from_step_0_outweighs_a_training_loss_that_fell():
    rows = [{"step": 0, "eval_loss": 1.0}, *history(loss=falling(), eval_loss=[0.9, 1.0])]
    assert diagnosed(rows)["assessment"]["learned"]["answer"] != "yes"


def test_a_long_log_that_is_too_noisy_is_inconclusive():
    report = diagnosed(history(loss=np.abs(level(30, 2, 1.2, seed=3))))
    assert report["checks"]["no-progress"] == "inconclusive"
    assert faults(report) == []
    assert report["assessment"]["learned"]["answer"] == "unclear"
    assert "eval_on_start" not in report["assessment"]["learned"]["evidence"]


def test_only_fail_on_unclear_fails_a_run_without_proof(cli):
    write_state(history(loss=[2]), "short.json")
    write_state(history(loss=falling()), "good.json")
    codes = [cli("diagnose", "short.json", "good.json", "--fail-on", level).code for level in ("warning", "unclear")]
    assert codes == [0, 1]
    assert cli("diagnose", "good.json", "--fail-on", "unclear").code == 0


def test_every_format_shows_the_four_answers(cli):
    for name in "ab":
        write_state(history(loss=falling(), eval_wer=[0.4, 0.3, 0.2]), f"runs/{name}.json")
    cli("build", "runs")
    texts = [Path("output/a", name).read_text(encoding="utf-8") for name in ("report.html", "report.md")]
    for text in (*texts, cli("diagnose", "runs/a.json").out):
        for question in ("Finished", "Learned", "Stable", "is the best"):
            assert question in text


@pytest.mark.parametrize(("values", "best", "direction"), [([0.1, 0.5, 0.6], 0.6, "max"), ([9, 5, 4], 4, "min")])
def test_the_metric_that_chose_the_checkpoint_leads_although_its_name_is_unknown(values, best, direction):
    report = diagnosed(history(loss=falling(), eval_loss=[3, 2, 1], eval_wibble=values), **kept(1000, best))
    assert (report["result"]["main"], report["series"]["eval_wibble"]["direction"]) == ("eval_wibble", direction)


@pytest.mark.parametrize("name", ["eval_loss", "eval_wibble", "grad_norm"])
def test_the_users_headline_always_wins(name):
    rows = history(loss=falling(), grad_norm=falling(), eval_loss=[3, 2], eval_f1=[0.5, 0.6], eval_wibble=[1, 2])
    report = diagnosed(rows, {"metrics": {"main": [name]}}, **kept(1000, 0.6))
    assert report["result"]["main"] == name
    assert report["notices"] == []


def test_a_headline_that_matches_nothing_gets_a_notice():
    report = diagnosed(history(eval_f1=[0.5, 0.6]), {"metrics": {"main": ["eval_f2"]}})
    assert report["result"]["main"] == "eval_f1"
    assert "eval_f2" in report["notices"][0]


def test_a_noisy_last_row_gives_way_to_the_mean_of_the_last_tenth():
    report = diagnosed(history(loss=then(ramp(1, 0.15, 90), level(9, 0.14), [0.04])))
    assert report["result"]["recent_mean"] == report["result"]["values"]["loss"] == pytest.approx(0.13)
    assert diagnosed(history(loss=falling(19)))["result"]["recent_mean"] is None


@pytest.mark.parametrize(
    ("columns", "is_chance"),
    [
        ({"eval_word_error_rate": [100, 100, 100]}, True),
        ({"eval_f1": [0, 0, 0]}, True),
        ({"eval_f1": [0, 0, 0], "eval_accuracy": [0.6, 0.7, 0.8]}, False),
        ({"eval_accuracy": [0.8, 0.93, 0.93, 0.93]}, False),
        ({"eval_accuracy": [0.7, 0.7, 0.7, 0.7]}, True),
        ({"eval_accuracy": [0.6, 0.5, 0.5], "eval_f1": [0.4, 1 / 3, 1 / 3]}, True),
        ({"eval_pearson": [0.01, -0.02, 0.03]}, True),
    ],
)
def test_chance(columns, is_chance):
    assert ("at-chance" in faults(diagnosed(history(loss=falling() + 0.3, **columns)))) == is_chance


def test_a_reward_models_rewards_have_no_direction():
    rows = history(loss=falling(), eval_min_reward=[0, -1, -2], eval_mean_reward=[0, 0, 0], eval_max_reward=[0, 1, 2])
    report = diagnosed(rows)
    assert {report["series"][f"eval_{name}_reward"]["direction"] for name in ("min", "mean", "max")} == {None}


def test_nan_from_the_first_row_is_not_said_to_begin_there():
    title = finding(diagnosed(history(loss=level(20, 0), grad_norm=level(20, math.nan))), "non-finite")["title"]
    assert title == "Training broke with NaN from its first logged row"


def test_a_wer_that_still_falls_leaves_room_for_training_although_the_eval_loss_has_turned():
    rows = history(eval_wer=[0.5, 0.4, 0.35, 0.3, 0.27], eval_loss=[1, 0.8, 0.7, 0.71, 0.72])
    assert diagnosed(rows)["checks"]["still-improving"] == "found"


def test_a_summary_that_no_resume_explains_stays_a_warning():
    summary = {"step": 1000, "train_loss": 9, "train_runtime": 50}
    assert faults(reportgen.diagnose(write_state([*history(loss=falling()), summary]))) == ["misleading-summary"]
