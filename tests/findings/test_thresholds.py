"""Both sides of each threshold: two logs that differ in one number, of which only one gets a certain remark."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from curves import changed, level, lifted, noise, ramp, settled, then, zigzag
from support import diagnosed, falling, history

LN_2, LN_3 = math.log(2), math.log(3)


def remarks(*, state=None, classes=None, summary=None, **columns):
    """Each finding as `id severity at step: message`, and each check as `id is ending`."""
    Path("run/config.json").unlink(missing_ok=True)
    if classes:
        Path("run").mkdir(exist_ok=True)
        model = {"architectures": ["BertForSequenceClassification"], "id2label": dict.fromkeys(range(classes), "a")}
        Path("run/config.json").write_text(json.dumps(model))
    rows = history(**columns)
    if summary:
        rows.append(summary)
    report = diagnosed(rows, **state or {})
    found = [f"{one['id']} {one['severity']} at {one['step']}: {one['message']}" for one in report["findings"]]
    return "\n".join(found + [f"{check} is {ending}" for check, ending in report["checks"].items()])


def crowded(lesser_rows, lesser=0.15, peak=0.4, rows=1000):
    """A spike at row 500, among lesser jumps."""
    return lifted(lifted(settled(rows), list(lesser_rows), lesser), 500, peak)


def heavy_tailed(peak):
    """One row in ten jumps, each by another amount."""
    sizes = np.random.default_rng(0).permutation(ramp(0.1, 1, 98))
    return lifted(lifted(settled(1000), slice(25, None, 10), sizes), 500, peak)


def two_sizes_of_jump(lesser):
    return lifted(lifted(settled(1000), slice(20, None, 20), 1), slice(30, None, 20), lesser)


def long_tailed(peak):
    return lifted(settled(1000) + 0.2 * np.random.default_rng(1).exponential(1, 1000) ** 1.3, 500, peak)


def late_turn(end):
    """The rise of the last rows does not show in means of thirds."""
    return then(ramp(2, 1, 85), level(5, end)) + zigzag(90, 0.06)


def barely_falling(end):
    wobble = then(zigzag(7, 0.05), np.zeros(3))
    return remarks(loss=then([3], ramp(end + 0.02, end, 19)) + then(wobble, wobble), eval_loss=[1.5, 1, 1.1, 1.3])


def with_evaluation(peak, eval_peak, usual=1):
    return remarks(every=50, loss=[2, usual, peak, usual, usual], eval_loss=[2, 1, eval_peak, 1, 1])


def stopped_early(eval_loss, planned=1000):
    return remarks(eval_loss=eval_loss, state={"max_steps": planned}, summary={"step": 30, "train_loss": 1})


def among_large_norms(count, peak):
    norms = changed(np.ones(300), slice(101, 101 + 4 * count, 4), 4)
    return remarks(grad_norm=changed(norms, 150, peak))


def summarised(train_loss):
    return remarks(loss=np.ones(20), summary={"step": 200, "train_loss": train_loss, "train_runtime": 60})


def teeth(count, height=1, last=15):
    tooth = then(np.ones(20), np.full(10, 1 + height))
    return then(ramp(3, 1, 10), *[tooth] * count, np.ones(20), np.full(last, 2))


def lopsided(hard, every=8):
    """A spike at row 303, among hard batches."""
    return changed(changed(then(ramp(8, 0.2, 10), level(590, 0.2)), slice(16, None, every), hard), 303, 9)


def restarted(rows, lag, to=1):
    """The rate falls to 0.2 and is `to` again from the middle on. The loss jumps `lag` rows later."""
    rate = then(ramp(1, 0.2, rows // 2), np.full(rows // 2, to))
    return remarks(loss=changed(settled(rows), rows // 2 + lag, 3), learning_rate=rate)


def stairs(drops, size=0, slope=0, rows=40):
    loss = np.repeat(2 - np.cumsum([0, *drops]), rows)
    loss = loss - slope * np.arange(len(loss)) + zigzag(len(loss), size)
    return remarks(loss=loss, epoch=np.arange(1, len(loss) + 1) / rows)


def one_class(accuracy, classes=3, times=1, evaluations=2):
    f1 = times * 2 * accuracy / (1 + accuracy) / classes
    return remarks(eval_accuracy=[accuracy] * evaluations, eval_f1=[f1] * evaluations)


def on_a_set_of(examples, **scores):
    return remarks(eval_runtime=[1], eval_samples_per_second=[examples], **scores)


def preference(chosen):
    return remarks(**{"rewards/accuracies": level(len(chosen), 0.8), "logps/chosen": chosen})


def cut_off(share, reward):
    return remarks(**{"reward": reward, "completions/clipped_ratio": level(len(reward), share)})


def kl(values):
    return remarks(reward=ramp(0, 1, len(values)), kl=values)


def chose(values, row):
    best = {
        "best_metric": values[row],
        "best_global_step": 10 * row + 10,
        "best_model_checkpoint": f"checkpoint-{10 * row + 10}",
    }
    return remarks(eval_wer=values, state=best)


# For each remark: what varies, a value that does not get it, one that does, and the log.
BOUNDARIES = {
    "non-finite error": [
        ("rows of NaN loss", 1, 2, lambda x: remarks(loss=then(falling(), [math.nan] * x))),
        ("rows of NaN gradients", 2, 3, lambda x: remarks(grad_norm=then(np.ones(50), [math.nan] * x))),
    ],
    "divergence error": [
        ("gain lost in a sparse log", 3.9, 4.1, lambda x: remarks(loss=[5, 2, 1, 1, x], eval_loss=[4, 2, 1.1, 1, 3.5])),
        ("rise", 1.4, 1.42, lambda x: remarks(loss=then(settled(60), ramp(1, x, 20), level(20, x)))),
        (
            "rise in noise",
            1.24,
            1.25,
            lambda x: remarks(loss=then(settled(60), ramp(1, x, 20), level(20, x)) + noise(100, 0.2)),
        ),
        (
            "rise in a long noisy log",
            1.61,
            1.62,
            lambda x: remarks(loss=then(settled(600), ramp(1, x, 200), level(200, x)) + noise(1000, 0.3)),
        ),
        (
            "rise near 0",
            0.55,
            0.56,
            lambda x: remarks(loss=then(level(5, 2), level(55, 0.01), ramp(0.01, x, 20), level(20, x))),
        ),
        (
            "rise after a fall within the first row",
            0.55,
            0.56,
            lambda x: remarks(loss=then([4], level(59, 0.01), ramp(0.01, x, 20), level(20, x))),
        ),
        (
            "rise after an outlier in the first row",
            1.63,
            1.65,
            lambda x: remarks(loss=then([90], level(59, 0.01), ramp(0.01, x, 20), level(20, x))),
        ),
        (
            "rise after a steep start",
            0.82,
            0.83,
            lambda x: remarks(loss=then(ramp(4, 1, 7), level(55, 0.01), ramp(0.01, x, 20), level(20, x))),
        ),
        ("rows that stay up", 2, 3, lambda x: remarks(loss=then(settled(200), level(x, 3)))),
        ("rows of a slow rise", 75, 76, lambda x: remarks(loss=then(settled(1000), 1 + 0.01 * np.arange(x)))),
        (
            "evaluation's rise",
            1.09,
            1.11,
            lambda x: remarks(loss=then(settled(60), level(40, 3)), eval_loss=[1.5, 1, x, x]),
        ),
        ("early blow-up", 1.49, 1.51, lambda x: remarks(loss=[1, x, x, x, x])),
        ("rows before an early blow-up", 6, 5, lambda x: remarks(loss=then(np.ones(x), level(3, 5)))),
        ("earlier teeth", 2, 1, lambda x: remarks(loss=teeth(x))),
        ("height of earlier teeth", 0.81, 0.79, lambda x: remarks(loss=teeth(4, height=x))),
        ("length of the last tooth", 17, 18, lambda x: remarks(loss=teeth(4, last=x))),
    ],
    "loss-spike warning": [
        ("steps in a mean", 19, 20, lambda x: remarks(every=x, loss=[2, 1.5, 5, 1, 1])),
        ("mean beside the start", 3.9, 4.1, lambda x: remarks(every=50, loss=[2, 1.5, x, 1, 1])),
        ("rows of long means", 21, 20, lambda x: remarks(every=50, loss=changed(level(x, 1) + zigzag(x, 0.3), 9, 2.8))),
        ("mean beside an evaluation", 1.9, 2.1, lambda x: with_evaluation(peak=x, eval_peak=3)),
        ("evaluation beside a mean", 1.9, 2.1, lambda x: with_evaluation(peak=3, eval_peak=x)),
        ("mean near 0", 0.59, 0.61, lambda x: with_evaluation(peak=x, eval_peak=3, usual=0.1)),
        ("first of few rows", 99, 101, lambda x: remarks(loss=[x, 1, 0.9, 0.8, 0.7])),
        ("jump", 1.24, 1.26, lambda x: remarks(loss=changed(settled(100), 50, x))),
        ("jump in noise", 1.9, 1.91, lambda x: remarks(loss=changed(settled(400, 0.1), 200, x))),
        ("jump in a short noisy log", 1.87, 1.88, lambda x: remarks(loss=changed(settled(30, 0.1), 20, x))),
        ("jump after a steep fall", 1.96, 1.97, lambda x: remarks(loss=changed(ramp(3, 1, 200), 150, x))),
        ("jump after a steep fall in few rows", 2.0, 2.1, lambda x: remarks(loss=changed(ramp(3, 1, 64), 48, x))),
        ("jump after a steep fall in fewer rows", 2.5, 2.6, lambda x: remarks(loss=changed(ramp(3, 1, 14), 10, x))),
        ("row of an early jump", 2, 3, lambda x: remarks(loss=changed(falling(100, 0), x, 5))),
        ("burst", 0.49, 0.51, lambda x: remarks(loss=lifted(settled(600), slice(300, 400), x * (np.arange(100) % 2)))),
        (
            "burst in noise",
            0.84,
            0.85,
            lambda x: remarks(loss=lifted(settled(600, 0.1), slice(300, 400), x * (np.arange(100) % 2))),
        ),
        ("lesser jumps", 8, 7, lambda x: remarks(loss=crowded(range(320, 320 + 9 * x, 9)))),
        (
            "lesser jumps in a short log",
            3,
            2,
            lambda x: remarks(loss=crowded(range(420, 420 + 9 * x, 9))[400:550] - ramp(0, 0.1, 150)),
        ),
        ("size of lesser jumps", 0.084, 0.083, lambda x: remarks(loss=crowded(range(320, 480, 9), lesser=x))),
        ("distance of lesser jumps", 182, 181, lambda x: remarks(loss=crowded(range(x, x + 90, 9)))),
        ("jump among lesser ones", 0.74, 0.76, lambda x: remarks(loss=crowded(range(320, 490, 9), peak=x))),
        ("jump above a heavy tail", 2.8, 3.0, lambda x: remarks(loss=heavy_tailed(peak=x))),
        ("size of jumps below the tail", 0.74, 0.76, lambda x: remarks(loss=two_sizes_of_jump(x))),
        ("jump in a long tail", 4.3, 4.5, lambda x: remarks(loss=long_tailed(peak=x))),
        ("size of hard batches", 0.51, 0.49, lambda x: remarks(loss=lopsided(x))),
        ("rarity of hard batches", 10, 11, lambda x: remarks(loss=lopsided(0.6, every=x))),
        ("jump in a sparse log", 39.0, 41.0, lambda x: remarks(loss=[2, 1.5, x, 1, 1])),
        ("jump in a sparse log near 0", 11.9, 12.1, lambda x: remarks(loss=[0.2, 0.1, x, 0.1, 0.1])),
        ("rate after a restart", 0.41, 0.39, lambda x: restarted(100, 0, to=x)),
        ("rows since a restart", 4, 5, lambda x: restarted(100, x)),
        ("rows since a restart in a long log", 19, 20, lambda x: restarted(1000, x)),
        ("first row", 99.0, 101.0, lambda x: remarks(loss=then([x], falling(50, 0)))),
        ("second row", 101.0, 99.0, lambda x: remarks(loss=then([1000, x], falling(50, 0)))),
    ],
    "Training loss jumped": [
        ("shift in noise", 0.8, 0.81, lambda x: remarks(loss=lifted(1 + settled(200, 0.3), slice(100, 107), x))),
        ("rows before a shift", 25, 26, lambda x: remarks(loss=lifted(1 + settled(200, 0.3), slice(x, x + 7), 1))),
        (
            "shift in a long noisy log",
            0.95,
            0.96,
            lambda x: remarks(loss=lifted(1 + settled(1200, 0.8), slice(600, 640), x)),
        ),
    ],
    "The policy's loss exploded": [
        ("size", 1000.0, 1010.0, lambda x: remarks(loss=changed(np.zeros(20), 9, x), reward=ramp(0, 1, 20)))
    ],
    "no-progress warning": [
        ("range of evaluations alone", 1.011, 1.009, lambda x: stopped_early([1, x, 1.001])),
        ("first of evaluations alone", 99, 101, lambda x: stopped_early([1, 1.002, 1.001], planned=x)),
        ("fall", 0.022, 0.021, lambda x: remarks(loss=ramp(2, 2 - x, 100))),
        (
            "fall in noise",
            0.045,
            0.043,
            lambda x: remarks(loss=then(level(10, 2 + x), level(90, 2)) + zigzag(100, 0.03)),
        ),
        ("fall of the first row", 0.086, 0.084, lambda x: remarks(loss=lifted(level(300, 2, 0.03, 2), 0, x))),
        (
            "fall of the first rows",
            0.056,
            0.055,
            lambda x: remarks(loss=lifted(level(300, 2, 0.03, 2), slice(1, 6), x)),
        ),
        ("dip in the later half", 0.0199, 0.0197, lambda x: remarks(loss=lifted(level(120, 2), slice(80, 100), -x))),
        ("fall between thirds", 0.082, 0.081, lambda x: remarks(loss=lifted(level(120, 2), slice(20, 40), x))),
        ("noise", 0.079, 0.078, lambda x: remarks(loss=2 + zigzag(60, x))),
        ("rise", 0.152, 0.151, lambda x: remarks(loss=ramp(1, 1 + x, 100))),
        ("gain in accuracy", 0.551, 0.549, lambda x: remarks(loss=level(50, 2.5), eval_accuracy=[0.5, x, x, x, x, x])),
        ("rows of a rate of 0", 4, 5, lambda x: remarks(learning_rate=np.zeros(x))),
        ("planned steps", 50001, 50000, lambda x: remarks(loss=level(100, 2.5), state={"max_steps": x})),
        ("prompts with a tie", 0.79, 0.81, lambda x: remarks(reward=np.ones(20), frac_reward_zero_std=level(20, x))),
    ],
    "at-chance warning": [
        ("WER", 0.969, 0.971, lambda x: remarks(eval_wer=[1, x])),
        ("loss beside a WER above 1", 0.49, 0.51, lambda x: remarks(eval_wer=[1.3, 1.2], eval_loss=[3, x])),
        ("correlation", 0.051, 0.049, lambda x: remarks(eval_matthews_correlation=[x])),
        ("R squared", 0.021, 0.019, lambda x: remarks(eval_r2=[x])),
        ("AUC", 0.531, 0.529, lambda x: remarks(eval_auc=[x])),
        ("loss of known classes", 1.043, 1.044, lambda x: remarks(loss=[3, x], classes=3)),
        ("loss of inferred classes", 1.076, 1.077, lambda x: remarks(loss=[3, x], eval_accuracy=[0.34])),
        ("accuracy at the loss of a guess", 0.49, 0.48, lambda x: remarks(loss=[3, LN_3], eval_accuracy=[x])),
        ("loss that is exactly a guess", 1.0941, 1.0943, lambda x: remarks(loss=then(ramp(3, x, 10), level(30, x)))),
        ("classes that are inferred", 11, 10, lambda x: remarks(loss=then(ramp(5, 3, 10), level(30, math.log(x))))),
        ("two classes", 0.5, LN_2, lambda x: remarks(loss=then(ramp(5, 3, 10), level(30, x)))),
        ("F1 of one class", 1.00055, 1.00045, lambda x: one_class(0.4, times=x)),
        ("accuracy of one class", 0.971, 0.969, lambda x: one_class(x, classes=2)),
        (
            "first of repeated accuracies",
            0.45,
            0.47,
            lambda x: remarks(loss=[3, 0.9], eval_accuracy=[x, 0.6, 0.6, 0.6]),
        ),
        ("loss beside repeated accuracies", 0.44, 0.46, lambda x: remarks(loss=[3, x], eval_accuracy=[0.8, 0.8, 0.8])),
        (
            "F1 beside repeated accuracies",
            0.61,
            0.6,
            lambda x: remarks(loss=[3, 0.55], eval_accuracy=[0.8] * 3, eval_f1=[x, 0.6, 0.6]),
        ),
        ("repeats of an accuracy", 2, 3, lambda x: remarks(loss=[3, 0.55], eval_accuracy=[0.8] * x)),
    ],
    "stall warning": [
        (
            "rows without a gradient",
            10,
            11,
            lambda x: remarks(loss=settled(100), grad_norm=then(np.ones(100 - x), np.zeros(x))),
        ),
        ("repeats of a rounded loss", 3, 4, lambda x: remarks(eval_loss=[2, 1] + [0.5123] * x)),
        ("decimals of a repeated loss", 4, 5, lambda x: remarks(eval_loss=[2, 1] + [round(0.51234567, x)] * 2)),
        ("rate", 0.099, 0.101, lambda x: remarks(eval_loss=[2] + [0.5] * 4, learning_rate=[1, x, x, x, x])),
        (
            "loss that is left",
            0.019,
            0.021,
            lambda x: remarks(loss=then(level(5, 2), level(95, x)), grad_norm=then(np.ones(50), np.zeros(50))),
        ),
    ],
    "schedule warning": [
        ("rows at a rate of 0", 10, 11, lambda x: remarks(learning_rate=then(ramp(1, 0.1, 100 - x), np.zeros(x)))),
        ("rows of a warm-up", 2, 3, lambda x: remarks(learning_rate=ramp(0.1, 1, x))),
        ("last rise of a warm-up", 2.89, 2.91, lambda x: remarks(learning_rate=[1, 2, x])),
    ],
    "chosen-collapse warning": [
        ("fall", -187.0, -188.0, lambda x: preference(ramp(-100, x, 200))),
        ("steep fall", -210.0, -230.0, lambda x: preference(then(ramp(-100, x, 25), level(175, x)))),
    ],
    "cut-off warning": [
        ("share", 0.89, 0.91, lambda x: cut_off(x, level(60, 0.3, 0.05))),
        ("reward's gain", 0.006, 0.0058, lambda x: cut_off(1, ramp(0, x, 60) + noise(60, 0.05))),
    ],
    "kl-jump warning": [
        ("jump", 0.49, 0.51, lambda x: kl(then(level(50, 0.1), level(50, x)))),
        ("jump from nearly 0", 0.099, 0.101, lambda x: kl(then(level(50, 0.001), level(50, x)))),
        ("jump from a noisy range", 1.36, 1.38, lambda x: kl(then(np.abs(level(150, 0.1, 0.1)), level(150, x)))),
        ("rows that it stays up", 28, 29, lambda x: kl(changed(level(300, 0.1), slice(150, 150 + x), 5))),
    ],
    "overfitting warning": [
        ("rise", 1.03, 1.05, lambda x: remarks(loss=falling(100, 0), eval_loss=then([2, 1.5, 1, 1], ramp(1, x, 6)))),
        ("rise in few evaluations", 1.07, 1.09, lambda x: remarks(loss=falling(100, 0), eval_loss=[2, 1, x])),
        (
            "rise in noise",
            1.15,
            1.16,
            lambda x: remarks(loss=falling(100, 0), eval_loss=ramp(1, x, 30) + zigzag(30, 0.06)),
        ),
        ("late rise in noise", 1.63, 1.64, lambda x: remarks(loss=falling(100, 0), eval_loss=late_turn(x))),
        ("rise in two evaluations", 1.23, 1.25, lambda x: remarks(loss=ramp(1, 0.1, 50), eval_loss=[1, x])),
        (
            "training loss beside two evaluations",
            0.45,
            0.44,
            lambda x: remarks(loss=ramp(1, x, 50), eval_loss=[1, 1.5]),
        ),
        (
            "rise near 0",
            0.049,
            0.051,
            lambda x: remarks(loss=then(level(5, 3), ramp(0.001, 0, 95)), eval_loss=ramp(0.01, x, 6)),
        ),
        (
            "rise in a classifier whose first row is already low",
            0.037,
            0.038,
            lambda x: remarks(loss=ramp(0.1, 0, 6), eval_loss=ramp(0.01, x, 6), eval_accuracy=[0.99]),
        ),
        ("level of a training loss that barely falls", 0.92, 0.9, barely_falling),
    ],
    "metric-regression warning": [
        ("fall", 0.761, 0.759, lambda x: remarks(eval_accuracy=then([0.5, 0.7, 0.8, 0.8], ramp(0.8, x, 6)))),
        ("fall in noise", 0.76, 0.75, lambda x: remarks(eval_accuracy=then([0.5], ramp(0.8, x, 29)) + noise(30, 0.03))),
        (
            "late fall in noise",
            0.75,
            0.74,
            lambda x: remarks(eval_accuracy=then(level(57, 0.8), level(3, x)) + noise(60, 0.02)),
        ),
        ("examples behind a fall", 24, 26, lambda x: on_a_set_of(x, eval_accuracy=[0.4, 0.5, 0.4])),
        ("fall at the last evaluation", 0.65, 0.63, lambda x: remarks(eval_accuracy=then([0.5], level(8, 0.8), [x]))),
        (
            "rise of an error near 0",
            0.0149,
            0.0151,
            lambda x: remarks(eval_mse=then([1, 1, 0.01, 0.01], ramp(0.01, x, 6))),
        ),
        (
            "rise of a loss near 0",
            0.109,
            0.111,
            lambda x: remarks(
                loss=then(level(5, 3), level(95, 0.8)), eval_loss=then([0.9, 0.01, 0.01], ramp(0.01, x, 6))
            ),
        ),
        ("fall of a reward", 0.81, 0.79, lambda x: remarks(reward=then(ramp(0, 1, 40), np.ones(50), ramp(1, x, 10)))),
        ("rows of a reward", 49, 50, lambda x: remarks(reward=then(np.ones(x - 10), np.zeros(10)))),
    ],
    "wrong-best error": [
        ("rank", 14, 15, lambda x: chose(ramp(0.2, 0.6, 21), x)),
        ("gap", 0.5005004, 0.5005006, lambda x: chose([0.5, 0.5, x], 2)),
    ],
    "misleading-summary warning": [("mean loss", 0.991, 0.989, summarised)],
    "schedule is passed": [("rows", 2, 3, lambda x: remarks(learning_rate=np.ones(x)))],
    "loss-spike is passed": [("rows", 9, 10, lambda x: remarks(loss=ramp(2, 1, x)))],
    "grad-spike info": [
        ("spike", 9.9, 10.1, lambda x: remarks(grad_norm=changed(np.ones(200), 100, x))),
        ("row", 9, 10, lambda x: remarks(grad_norm=changed(np.ones(200), x, 40))),
        ("rows", 19, 20, lambda x: remarks(grad_norm=changed(np.ones(x), 8, 40))),
        ("spike in a trend", 148.0, 149.0, lambda x: remarks(grad_norm=changed(ramp(1, 20, 60), -1, x))),
        ("spike among large norms", 19.0, 21.0, lambda x: among_large_norms(20, x)),
        ("count of large norms", 10, 9, lambda x: among_large_norms(x, 12)),
    ],
    "coincides with": [
        ("norm", 2.9, 3.1, lambda x: remarks(grad_norm=changed(np.ones(40), 20, x), fp16_scale=[512] * 20 + [256] * 20))
    ],
    "loss-scale warning": [("last scale", 1.01, 0.99, lambda x: remarks(fp16_scale=[512, 64, x]))],
    "still-improving info": [
        ("late gain", 0.991, 0.989, lambda x: remarks(eval_loss=then(ramp(1.001, 1, 8), [1, x]))),
        ("steady gain", 0.954, 0.952, lambda x: remarks(eval_loss=ramp(1, x, 40))),
        (
            "eval loss beside it",
            1.021,
            1.019,
            lambda x: remarks(eval_f1=ramp(0.5, 0.8, 5), eval_loss=[2, 1.5, 1.1, 1, x]),
        ),
    ],
    "epoch-steps info": [
        ("drop", 0.099, 0.101, lambda x: stairs([x])),
        ("drop in noise", 0.43, 0.44, lambda x: stairs([x], size=0.1)),
        ("drop in a trend", 0.199, 0.201, lambda x: stairs([x], slope=0.01)),
    ],
    "scaled-loss info": [("ratio", 2.7, 2.9, lambda x: remarks(loss=then([9], level(19, x)), eval_loss=[1.001, 1]))],
}
CASES = [
    pytest.param(remark, *case, id=f"{remark}, {name}") for remark, cases in BOUNDARIES.items() for name, *case in cases
]


@pytest.mark.parametrize(("remark", "without", "within", "remarks_at"), CASES)
def test_both_sides(remark, without, within, remarks_at):
    assert remark not in remarks_at(without)
    assert remark in remarks_at(within)
