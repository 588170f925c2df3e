"""What holds for every threshold, in place of tests that pin its value."""

import math

import numpy as np
import pytest
import yaml
from curves import changed, level, lifted, noise, ramp, then
from support import ROOT, diagnosed, falling, faults, history, renamed

LOSS = falling(200, 0.02)
REWARD = ramp(0.2, 0.8, 200) + noise(200, 0.05)
WER = [0.9, 0.6, 0.45, 0.4, 0.38, 0.37]
EVAL_LOSS = [1.2, 0.9, 0.75, 0.7, 0.69, 0.69]
SIZES = np.linspace(0, 1, 13) ** 2


def preference(chosen):
    return {"loss": LOSS / 3, "rewards/accuracies": ramp(0.5, 0.9, 200), "logps/chosen": chosen + noise(200, 1)}


# For each check: the log of a run whose fault has a size from 0, which is none, to 1.
FAULTS = {
    "divergence": lambda size: {"loss": LOSS + then(np.zeros(120), ramp(0, 3 * size, 80))},
    "loss-spike": lambda size: {"loss": lifted(LOSS, slice(120, 124), 5 * size)},
    "overfitting": lambda size: {"loss": LOSS - 0.4, "eval_loss": then(EVAL_LOSS, ramp(0.689, 0.688 + size, 6))},
    "metric-regression": lambda size: {"loss": LOSS, "eval_wer": then(WER, ramp(0.37, 0.37 + size / 3, 6))},
    "no-progress": lambda size: {"loss": ramp(2.5, 1.5 + size, 200) + noise(200, 0.02)},
    "kl-jump": lambda size: {"reward": REWARD, "kl": lifted(level(200, 0.03, 0.002), slice(120, None), 2 * size)},
    "chosen-collapse": lambda size: preference(ramp(-100, -100 - 300 * size, 200)),
    "schedule": lambda size: {"loss": LOSS, "learning_rate": np.maximum(ramp(1e-3, -1e-3 * size, 200), 0)},
    "huge-gradients": lambda size: {"loss": ramp(2.5, 2.35, 200), "grad_norm": level(200, 10 ** (8 * size))},
}
REMARKS = ("loss-spike", "schedule")  # The model has learned all the same.
SILENCED_BY = [
    ("divergence", {"rise": 100}),
    ("loss-spike", {"rise": 100}),
    ("loss-spike", {"noise_multiple": 1000}),
    ("overfitting", {"rise": 100}),
    ("overfitting", {"noise_multiple": 1000}),
    ("metric-regression", {"rise": 100}),
    ("metric-regression", {"noise_multiple": 1000}),
    ("divergence", {"noise_multiple": 1000}),
    ("kl-jump", {"ratio": 1e6}),
    ("chosen-collapse", {"ratio": 100}),
    ("schedule", {"share": 0.99}),
    ("huge-gradients", {"norm": 1e12}),
]
each_fault = pytest.mark.parametrize("check", FAULTS)
clear_sizes = pytest.mark.parametrize("size", [0, 1])


def judged(rows):
    report = diagnosed(rows)
    return report["assessment"]["overall"], faults(report)


@each_fault
def test_a_larger_fault_never_gets_a_milder_verdict(check):
    verdicts = [judged(history(**FAULTS[check](size))) for size in SIZES]
    gravity = [["sound", "unclear", "faulty"].index(overall) for overall, _ in verdicts]
    assert gravity == sorted(gravity)
    assert (verdicts[0], verdicts[-1]) == (("sound", []), ("sound" if check in REMARKS else "faulty", [check]))


@pytest.mark.parametrize(("check", "setting"), SILENCED_BY)
def test_a_huge_threshold_silences_its_check(check, setting):
    assert check not in faults(diagnosed(history(**FAULTS[check](1)), {"findings": {check: setting}}))


@pytest.mark.parametrize(
    "columns",
    [
        {"loss": then([2.1], level(40, 9, 0.1))},
        {"loss": changed(LOSS, slice(150, None), 40)},
        {"loss": [0.9, 0.8, 1.0, 0.95], "eval_loss": ramp(0.8, 3, 20)},
    ],
)
def test_no_kind_of_divergence_escapes_its_threshold(columns):
    assert "divergence" in faults(diagnosed(history(**columns)))
    assert "divergence" not in faults(diagnosed(history(**columns), {"findings": {"divergence": {"rise": 100}}}))


@each_fault
@clear_sizes
def test_renaming_a_series_changes_no_verdict(check, size):
    names = {"loss": "train/loss", "eval_loss": "val_loss", "eval_wer": "eval_word_error_rate", "reward": "rewards"}
    rows = history(**FAULTS[check](size))
    assert judged(renamed(rows, lambda key: names.get(key, key))) == judged(rows)


@each_fault
@clear_sizes
def test_stretching_the_steps_changes_no_verdict(check, size):
    assert judged(history(every=370, **FAULTS[check](size))) == judged(history(**FAULTS[check](size)))


@each_fault
@clear_sizes
def test_logging_half_as_often_changes_no_verdict(check, size):
    columns = FAULTS[check](size)
    halved = {key: np.asarray(values)[1::2] for key, values in columns.items()}
    if "loss" in columns:  # A row's loss is the mean since the row before.
        halved["loss"] = columns["loss"].reshape(-1, 2).mean(axis=1)
    assert judged(history(every=20, **halved)) == judged(history(**columns))


@pytest.mark.parametrize("rise", [0.08, 0.25, 0.45])
def test_a_loss_that_rises_is_a_fault_whatever_the_size(rise):
    report = diagnosed(history(loss=ramp(2.5, 2.5 * (1 + rise), 1500) + noise(1500, 0.1)))
    assert report["assessment"]["overall"] == "faulty"
    assert report["assessment"]["learned"]["answer"] == "no"
    assert "flat" not in report["findings"][0]["message"]


@pytest.mark.parametrize("seed", range(40))
def test_a_no_to_learned_or_stable_comes_with_a_fault(seed):
    draw = np.random.default_rng(seed)
    rows = int(draw.choice([2, 6, 30, 300]))
    columns = {"loss": np.abs(2 + np.cumsum(draw.normal(0, 0.2, rows)))}
    if seed % 2:
        columns["eval_loss"] = changed(np.abs(2 + np.cumsum(draw.normal(0, 0.3, 4))), -1, draw.choice([2, math.nan]))
    checks = yaml.safe_load((ROOT / "config.yaml").read_text())["findings"]
    config = {"findings": {check: {"enabled": bool(draw.random() < 0.7)} for check in checks}}
    report = diagnosed(history(**columns), config)
    answers = [report["assessment"][question]["answer"] for question in ("learned", "stable")]
    assert "no" not in answers or faults(report)
    assert report["assessment"]["overall"] != "sound" or answers[0] == "yes"
