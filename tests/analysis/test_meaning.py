"""Each series gets its role, eval set and label once, however its key is spelled."""

import json
import re

import numpy as np
import pytest
from support import (
    CASES,
    SHARED,
    diagnosed,
    falling,
    faults,
    history,
    markdown_of,
    renamed,
    write_arguments,
    write_state,
)

import reportgen

TRACKER_NAMES = {"loss": "train/loss", "learning_rate": "lr", "grad_norm": "train/grad_norm"}
LABELLED = [
    labels.parent / name
    for labels in sorted(SHARED.glob("data/**/labels.json"))
    for name in json.loads(labels.read_text(encoding="utf-8"))
    if name.endswith(".json") and name != "truncated-file.json"
] or [path for path in sorted(CASES.glob("*.json")) if path.stem != "truncated-file"]


@pytest.mark.parametrize(
    ("name", "role", "label"),
    [
        ("loss", "training-loss", "Training loss"),
        ("train/loss", "training-loss", "Training loss"),
        ("eval/loss", "eval-loss", "Validation loss"),
        ("val_loss", "eval-loss", "Validation loss"),
        ("test_loss", "eval-loss", "Test loss"),
        ("eval_train_loss", "eval-loss", "Loss (training set)"),
        ("lr", "learning-rate", "Learning rate"),
        ("train/grad_norm", "gradient-norm", "Gradient norm"),
        ("loss_scale", "loss-scale", "fp16 loss scale"),
        ("objective/rlhf_reward", "reward", "RLHF reward"),
        ("eval_wer", "metric", "WER"),
        ("eval_rougeLsum", "metric", "ROUGE-Lsum"),
        ("eval_cosine_ndcg@10", "metric", "Cosine nDCG@10"),
        ("eval_rewards/accuracies", "metric", "Reward accuracy"),
        ("rewards/format/mean", "metric", "rewards/format/mean"),
        ("eval_runtime", "bookkeeping", "Runtime"),
        ("entropy", "other", "Entropy"),
    ],
)
def test_roles_and_labels(name, role, label):
    series = diagnosed([{"step": step, name: 0.5} for step in (1, 2)])["series"][name]
    assert (series["role"], series["label"]) == (role, label)


def test_the_config_gives_roles_and_labels():
    rows = history(objective=np.append(falling(60), np.full(40, 5)), held_out=[1, 0.7, 5, 5], loss=falling())
    metrics = {"roles": {"objective": "training loss", "held_out": "eval-loss"}, "labels": {"held_out": "dev NLL"}}
    assert faults(diagnosed(rows)) == []
    report = diagnosed(rows, {"metrics": metrics})
    assert faults(report) == ["divergence"]
    assert "The best dev NLL was 0.7 at step 500" in report["verdict"]


def test_two_series_never_share_a_label():
    series = diagnosed([{"step": 1, "eval_loss": 1, "val_loss": 2}])["series"]
    assert [one["label"] for one in series.values()] == ["eval_loss", "val_loss"]


@pytest.mark.parametrize("prefix", ["eval/", "val_"])
def test_renamed_keys_give_the_same_findings(prefix):
    def rename(key):
        return TRACKER_NAMES.get(key) or re.sub("^eval_", prefix, key)

    def conclusions(report, rename=str):
        findings = [(one["id"], one["severity"], one["steps"]) for one in report["findings"]]
        return findings, report["checks"], {rename(key): value for key, value in report["result"]["values"].items()}

    for path in LABELLED:
        state = json.loads(path.read_bytes())
        state["log_history"] = renamed(state["log_history"], rename)
        other = write_state([], "renamed.json", **state)
        assert conclusions(reportgen.diagnose(other)) == conclusions(reportgen.diagnose(path), rename), path.name


def test_cocos_minus_one_is_no_score():
    report = diagnosed(history(loss=falling(), eval_map=[0.2, 0.3, 0.4, 0.41, -1], eval_map_small=[-1] * 5))
    assert faults(report) == []
    assert report["result"]["values"] == {"eval_map": 0.41}


def test_a_negated_error_is_maximised():
    rows = history(eval_negative_mse=[-9, -5, -3, -2])
    report = diagnosed(rows, best_metric=-2, best_model_checkpoint="checkpoint-40", best_global_step=40)
    assert faults(report) == []
    assert report["series"]["eval_negative_mse"]["best"]["step"] == 40


@pytest.mark.parametrize(
    ("columns", "kind", "main"),
    [
        ({"eval_mean_token_accuracy": [0.5]}, "supervised", "eval_mean_token_accuracy"),
        (
            {"eval_mean_token_accuracy": [0.5], "eval_rewards/accuracies": [0.7]},
            "preference",
            "eval_rewards/accuracies",
        ),
        ({"reward": [0.1, 0.2], "eval_loss": [0.5]}, "reinforcement", "reward"),
        ({"reward": [0.1, 0.2], "eval_reward": [0.5]}, "reinforcement", "eval_reward"),
    ],
)
def test_the_kind_picks_the_headline(columns, kind, main):
    report = diagnosed(history(loss=[2, 1], **columns))
    assert (report["kind"], report["result"]["main"]) == (kind, main)


@pytest.mark.parametrize(
    ("recorded", "says"),
    [(2e-5, "warm-up of 15 steps to 2e-5"), (1e-3, "warm-up, then")],
    ids=["used", "overridden"],
)
def test_the_arguments_replace_an_estimate_that_the_log_bears_out(recorded, says):
    steps = np.arange(10, 201, 10)
    write_state(history(learning_rate=2e-5 * np.minimum(steps / 15, (200 - steps) / 185)))
    write_arguments(learning_rate=recorded, warmup_steps=15)
    assert says in markdown_of("run")


@pytest.mark.parametrize(("main", "notices"), [(["wer", "cer", "f1", "bleu"], 0), (["wer", "cer", "bleu"], 1)])
def test_a_list_of_headlines_gets_a_notice_only_if_none_was_logged(main, notices):
    assert len(diagnosed(history(eval_f1=[0.5]), {"metrics": {"main": main}})["notices"]) == notices
