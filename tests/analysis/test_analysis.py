import math

import numpy as np
import pytest
from support import diagnosed, falling, history

from reportgen.analysis.smoothing import moving_average, preceding_quantile


@pytest.mark.parametrize(
    ("name", "direction"),
    [
        ("eval_wer", "min"), ("eval_wer_ortho", "min"), ("eval_answer", None), ("eval_rougeLsum", "max"),
        ("eval_f1_loss", "min"), ("loss_scale", None), ("reward_std", None), ("rewards/accuracy_reward/mean", "max"),
        ("eval_rewards/accuracies", "max"), ("eval_gen_len", None), ("eval_runtime", None), ("eval_error_rate", "min"),
    ],
)  # fmt: skip
def test_directions(name, direction):
    series = diagnosed([{"step": 1, name: 0.5}, {"step": 2, name: 0.5}])["series"][name]
    assert series["direction"] == direction
    assert series["best"] == (direction and {"step": 1, "value": 0.5})


def test_the_config_adds_directions_and_overrides_units():
    config = {"metrics": {"directions": {"eval_gen_len": "min"}, "units": {"wer": "percent"}}}
    series = diagnosed(history(eval_gen_len=[2, 1], eval_wer=[0.9, 0.8]), config)["series"]
    assert (series["eval_gen_len"]["best"]["step"], series["eval_wer"]["unit"]) == (20, "percent")


DECAYS = {
    "constant": lambda progress: 1,
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
    "warmup-stable-decay": lambda progress: min(1, 4 * (1 - progress)),
    "cyclic": lambda progress: 1 - 3 * progress % 1,
    "other": lambda progress: (1 + 20 * progress) ** -0.5,
}


def rates(shape, warmup, lag, until=2000):
    steps = np.arange(10, until + 1, 10) - lag
    return [
        3e-4 * (step / warmup if step < warmup else DECAYS[shape]((step - warmup) / (2000 - warmup))) for step in steps
    ]


@pytest.mark.parametrize("lag", [0, 1], ids=["before 4.51", "from 4.51"])
@pytest.mark.parametrize("shape", DECAYS)
def test_schedule(shape, lag):
    schedule = diagnosed(history(learning_rate=rates(shape, 135, lag)))["schedule"]
    exact = shape not in ("cyclic", "other")
    assert schedule["shape"] == shape
    assert schedule["peak"] == pytest.approx(3e-4, rel=1e-9 if exact else 0.04)
    assert schedule["warmup_steps"] == pytest.approx(135, abs=0 if exact else 5)


@pytest.mark.parametrize(
    ("shape", "until", "named"), [("cosine", 300, "cosine"), ("linear", 300, "linear"), ("cosine", 90, None)]
)
def test_the_schedule_of_an_unfinished_run(shape, until, named):
    assert diagnosed(history(learning_rate=rates(shape, 100, 1, until)), max_steps=2000)["schedule"]["shape"] == named


def test_a_plateau_schedulers_stairs_are_no_decay_phase():
    assert diagnosed(history(learning_rate=np.repeat([1e-3, 5e-4, 2.5e-4], 20)))["schedule"]["shape"] == "other"


def test_the_selection_is_matched_by_value_and_step():
    rows = history(eval_loss=[0.9, 0.5, 0.6], eval_f1=[0.5, 0.7, 0.8])
    report = diagnosed(rows, best_metric=0.5, best_model_checkpoint="C:\\Users\\me\\out\\checkpoint-20")
    assert report["selection"] == {"series": "eval_loss", "step": 20, "value": 0.5, "checkpoint_step": 20}


@pytest.mark.parametrize(
    ("samples", "steps", "planned", "size", "exact"),
    [(7.471, 0.058, 6380, 128, True), (7.39, 0.058, 6380, 127, False), (14.942, 0.117, 12760, 128, True)],
)
def test_effective_batch_size(samples, steps, planned, size, exact):
    summary = {"train_runtime": 109318.7, "train_samples_per_second": samples, "train_steps_per_second": steps}
    report = diagnosed([{"step": 6380, "train_loss": 1, **summary}], max_steps=planned)
    assert (report["effective_batch_size"], report["effective_batch_size_exact"]) == (size, exact)


def test_the_moving_average_is_the_debiased_recurrence():
    values, total, expected = falling(300), 0, []
    for count, value in enumerate(values, 1):
        total = 0.9 * total + 0.1 * value
        expected.append(total / (1 - 0.9**count))
    assert moving_average(values, 0.9) == pytest.approx(expected)


def test_a_preceding_median_never_sees_the_future():
    assert preceding_quantile(np.array([9.0, 7, 5, 3, 1, 100]), 3).tolist() == [9, 9, 9, 7, 5, 3]
