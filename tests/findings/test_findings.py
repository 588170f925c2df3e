import math

import numpy as np
import pytest
from curves import changed, noise
from support import diagnosed, falling, faults, finding, history, write_arguments, write_state

NAN = math.nan
HEALTHY_EVAL = [1.2, 0.8, 0.65, 0.6, 0.58, 0.575, 0.573, 0.573]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    "loss",
    [
        lambda seed: falling(300, 0.1, seed),
        lambda seed: falling(12, 0.02, seed),
        lambda seed: changed(0.5 + noise(400, 0.01, seed), [0, 1], [9, 2]),
        lambda seed: falling(600, 0) * np.random.default_rng(seed).exponential(1, 600),
        lambda seed: (
            falling(600, 0)
            - 0.48
            + 2 * (np.random.default_rng(seed).random(600) < 0.1) * np.random.default_rng(seed + 9).random(600)
        ),
        lambda seed: np.exp(-np.linspace(0, 12, 200) + noise(200, 0.7, seed) * np.linspace(0, 1, 200)),
    ],
    ids=["noisy", "short", "converged at once", "batch of one", "some labels wrong", "near zero"],
)
def test_healthy_runs_raise_nothing(loss, seed):
    assert faults(diagnosed(history(loss=loss(seed), eval_loss=HEALTHY_EVAL))) == []


def test_a_lasting_nan_is_one_error_that_names_the_last_good_evaluation():
    rows = history(
        loss=changed(falling(), slice(55, None), NAN), eval_loss=[1, 2, NAN, NAN], fp16_scale=2.0 ** -np.arange(-50, 50)
    )
    report = diagnosed(rows)
    assert faults(report) == ["non-finite"]
    assert finding(report, "non-finite")["step"] == 560
    assert "checkpoint from step 250" in finding(report, "non-finite")["message"]


@pytest.mark.parametrize("row", [40, 99])
def test_a_lone_overflow_is_info(row):
    found = finding(diagnosed(history(loss=falling(), grad_norm=changed(np.ones(100), row, math.inf))), "non-finite")
    assert (found["severity"], found["step"]) == ("info", 10 * row + 10)


def test_an_eval_loss_that_alone_is_nan_is_a_warning():
    assert finding(diagnosed(history(loss=falling(), eval_loss=[NAN] * 3)), "non-finite")["severity"] == "warning"


def test_divergence_needs_evaluation_to_agree():
    loss = changed(falling(), slice(63, None), 4)
    report = diagnosed(history(loss=loss, eval_loss=[1, 0.7, 4, 4]), save_steps=500)
    assert faults(report) == ["divergence"]
    assert finding(report, "divergence")["step"] == 640
    assert "resumed" not in finding(report, "divergence")["message"]
    assert faults(diagnosed(history(loss=loss, eval_loss=[1, 0.7, 0.6, 0.5]))) == []


def test_weights_lost_at_a_resume_are_named_even_if_the_loss_falls_again():
    loss = np.concatenate([falling(100, 0.005), falling(100, 0.005)[:48]])
    found = finding(diagnosed(history(loss=loss), save_steps=500), "divergence")
    assert found["step"] == 1010
    assert "resumed from step 1,000" in found["message"]


def test_ten_spikes_are_one_warning():
    rows = list(range(50, 500, 45))
    report = diagnosed(history(loss=changed(falling(500), rows, 5)))
    assert faults(report) == ["loss-spike"]
    assert finding(report, "loss-spike")["steps"] == [10 * row + 10 for row in rows]


def test_a_long_burst_that_recovers_is_a_spike():
    loss = changed(falling(300), slice(150, 230), 3 + noise(80, 1))
    assert finding(diagnosed(history(loss=loss)), "loss-spike")["step"] == 1510


def test_a_jump_in_the_last_row_is_not_said_to_recover():
    assert "still high" in finding(diagnosed(history(loss=changed(falling(), -1, 6))), "loss-spike")["message"]


def test_a_learning_rate_restart_is_no_spike():
    loss = changed(falling(), [50, 51], [1.8, 1.2])
    assert faults(diagnosed(history(loss=loss))) == ["loss-spike"]
    assert faults(diagnosed(history(loss=loss, learning_rate=np.tile(np.linspace(1e-3, 0, 50), 2)))) == []


@pytest.mark.parametrize(
    ("columns", "says"),
    [
        ({"loss": 2.3 + noise(100, 0.02)}, "Training loss was 2.303"),
        ({"loss": 0.6931 + noise(50, 0.001)}, "Guessing uniformly"),
        ({"loss": 2 + noise(8, 0.2), "learning_rate": np.zeros(8)}, "Learning rate is 0"),
        ({"loss": np.zeros(20), "grad_norm": np.zeros(20), "reward": np.ones(20)}, "Gradient norm is 0"),
        ({"grad_norm": np.full(20, 1e-5), "reward": np.ones(20), "reward_std": np.zeros(20)}, "of the reward is 0"),
        ({"loss": 0.6931 + noise(50, 0.001), "eval_rewards/accuracies": [0.42, 0.55, 0.54]}, "ln 2"),
    ],
)
def test_no_progress(columns, says):
    report = diagnosed(history(**columns))
    assert faults(report) == ["no-progress"]
    assert says in finding(report, "no-progress")["message"]


def test_a_flat_loss_is_not_blamed_when_evaluation_improves_or_the_run_has_barely_begun():
    flat = 2.3 + noise(100, 0.02)
    assert faults(diagnosed(history(loss=flat, eval_loss=[2.3, 2.2, 2.1]))) == []
    assert "no-progress" in diagnosed(history(loss=flat), max_steps=10**6)["unchecked"]


def test_overfitting_is_judged_by_the_rise_and_mentions_a_metric_that_improved():
    assert faults(diagnosed(history(loss=falling() - 0.4, eval_loss=np.array(HEALTHY_EVAL) + 3))) == []
    report = diagnosed(history(loss=falling(), eval_loss=[1, 0.8, 0.85, 0.9, 1], eval_f1=[0.5, 0.6, 0.7, 0.75, 0.8]))
    assert faults(report) == ["overfitting"]
    assert finding(report, "overfitting")["step"] == 400
    assert "F1 was 0.6" in finding(report, "overfitting")["message"]


def test_a_noisy_plateau_is_rarely_called_overfitting():
    plateaus = (1 + np.exp(-np.arange(20)) + noise(20, 0.03, seed) for seed in range(60))
    assert sum(bool(faults(diagnosed(history(loss=falling(), eval_loss=plateau)))) for plateau in plateaus) <= 3


def test_one_of_several_eval_sets_getting_worse_is_a_regression():
    rows = history(loss=falling(), eval_a_loss=[1, 0.8, 0.7, 0.6, 0.5], eval_b_loss=[1, 0.8, 0.9, 1, 1.2])
    rows = [row | {"eval_a_runtime": 1, "eval_b_runtime": 1} if "loss" not in row else row for row in rows]
    report = diagnosed(rows)
    assert faults(report) == ["metric-regression"]
    assert finding(report, "metric-regression")["series"] == "eval_b_loss"


def test_a_collapse_at_the_last_evaluation_is_a_regression():
    assert faults(diagnosed(history(eval_accuracy=[0.8, 0.88, 0.9, 0.9, 0.91, 0.91, 0.5]))) == ["metric-regression"]


def test_reinforcement_learning_is_judged_by_reward():
    loss, rising = np.linspace(-1, 5, 100), np.linspace(0, 1, 100) + noise(100, 0.05)
    report = diagnosed(history(loss=loss, reward=rising))
    assert faults(report) == []
    assert report["series"]["loss"]["best"] is None
    assert faults(diagnosed(history(loss=loss, reward=changed(rising, slice(80, None), 0.1)))) == ["metric-regression"]


def test_wrong_best_allows_for_evaluations_that_were_not_saved():
    rows = history(every=100, eval_loss=[0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9])
    chosen = {"best_metric": 0.8, "best_model_checkpoint": "out/checkpoint-600"}
    assert "wrong-best" not in faults(diagnosed(rows, save_steps=600, **chosen))
    assert "wrong-best" not in faults(diagnosed(rows, **chosen))
    assert finding(diagnosed(rows, save_steps=100, **chosen), "wrong-best")["steps"] == [600, 100]


def test_greater_is_better_never_overrides_the_true_direction():
    rows = history(eval_wer=[0.9, 0.5, 0.3])
    write_state(rows)
    write_arguments(metric_for_best_model="wer", greater_is_better=True)
    report = diagnosed(rows, best_metric=0.9, best_model_checkpoint="checkpoint-10")
    assert faults(report) == ["wrong-best"]
    assert report["series"]["eval_wer"]["best"]["step"] == 30


@pytest.mark.parametrize(
    ("divisor", "counted", "resumed"),
    [(1000, 1000, 700), (300, 300, 700), (None, 1000, None)],
    ids=["4.x", "5.20", "one launch"],
)
def test_a_resume_shows_in_the_summary(divisor, counted, resumed):
    loss = falling()
    mean = 10 * loss[70:].sum() / divisor if divisor else loss.mean()
    summary = {"step": 1000, "train_loss": mean, "train_runtime": 50, "train_steps_per_second": counted / 50}
    report = diagnosed([*history(loss=loss), summary], save_steps=100)
    assert [(one["id"], one["step"]) for one in report["findings"]] == [("misleading-summary", resumed)] * bool(resumed)


def test_steps_after_the_last_row_explain_a_lower_mean():
    summary = {"step": 1400, "train_loss": (2 * 500 + 1 * 500 + 0.6 * 400) / 1400, "train_runtime": 1}
    assert faults(diagnosed([*history(every=500, loss=[2, 1]), summary])) == []


def test_a_collapsing_loss_scale_is_a_warning():
    report = diagnosed(history(loss=falling(), fp16_scale=np.clip(2.0 ** np.arange(90, -10, -1), 1, 65536)))
    assert faults(report) == ["loss-scale"]
    assert finding(report, "loss-scale")["step"] == 760


def test_a_gradient_spike_counts_only_after_the_start():
    norms = changed(1 + noise(200, 0.1), [1, 120], 40)
    assert finding(diagnosed(history(grad_norm=norms)), "grad-spike")["steps"] == [1210]


def test_still_improving_needs_more_than_a_plateau():
    assert diagnosed(history(eval_loss=HEALTHY_EVAL))["findings"] == []
    assert finding(diagnosed(history(eval_loss=[2, 1.8, 1.6, 1.4])), "still-improving")["step"] == 40


def test_the_config_moves_a_threshold_or_switches_a_check_off():
    rows = history(loss=falling(), eval_loss=[1, 0.8, 0.85, 0.9, 1])
    assert faults(diagnosed(rows, {"findings": {"overfitting": {"enabled": False}}})) == []
    assert "overfitting" not in faults(diagnosed(rows, {"findings": {"overfitting": {"rise": 0.5}}}))


def test_a_step_past_the_plan_is_no_resume():
    summary = {"step": 1010, "train_loss": falling(101).mean(), "train_runtime": 50, "train_steps_per_second": 20}
    assert faults(diagnosed([*history(loss=falling(101)), summary], max_steps=1000)) == []


def test_a_scale_that_dips_and_returns_to_one_has_not_collapsed():
    assert finding(diagnosed(history(fp16_scale=[1, 0.5, 1])), "loss-scale")["severity"] == "info"


@pytest.mark.parametrize(("opening", "expected"), [([0.01, 2], []), ([2, 40], ["loss-spike"])], ids=["easy", "spike"])
def test_a_leap_from_an_easy_first_batch_is_no_spike(opening, expected):
    loss = np.concatenate([opening, falling(200)])
    loss[[9, 60]] = 0.01
    assert faults(diagnosed(history(every=1, loss=loss))) == expected
