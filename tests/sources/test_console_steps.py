"""A step that is claimed for a row of console output is its true step. Otherwise the rows are counted."""

import math
import random
from dataclasses import dataclass

import pytest
from other_logs import BLANK, bar, save, traceback_of
from support import finding

import reportgen
from reportgen.sources.formats.console.launches import launches_in
from reportgen.sources.formats.console.reader import convert_launches

CAPTURES = ("live", "buffered", "bars as lines", "no bars", "last bar only", "lagging bars", "bars flushed late")


@dataclass
class Training:
    """What a simulated Trainer is asked to do, and how far it gets."""

    version: int
    batches: int
    """In an epoch. For a stream, in a pass."""
    accumulation: int
    max_steps: int
    logging_steps: int
    eval_steps: int | None
    last_step: int
    ends_normally: bool
    checkpoint: int = 0
    is_stream: bool = False
    logs_first_step: bool = False
    has_banner: bool = False

    @property
    def steps_per_epoch(self):
        return math.ceil(self.batches / self.accumulation)

    def epoch(self, step):
        whole_epochs, within = divmod(step - 1, self.steps_per_epoch)
        if self.is_stream:
            return whole_epochs + (within + 1) / self.max_steps
        return whole_epochs + min((within + 1) * self.accumulation / self.batches, 1)

    def rows(self):
        """Yield each step at which a row is logged, and the row."""
        for step in range(self.checkpoint + 1, self.last_step + 1):
            if step % self.logging_steps == 0 or (step == 1 and self.logs_first_step):
                rate = 1e-4 * (self.max_steps - step + (self.version == 5)) / self.max_steps
                yield step, {"loss": round(0.5 + 9 / (step + 9), 4), "learning_rate": rate}
            if self.eval_steps and step % self.eval_steps == 0:
                yield step, {"eval_loss": 0.6 + 9 / (step + 9), "eval_runtime": 1.5}
        if self.ends_normally:
            counted_steps = self.max_steps if self.version == 4 else self.last_step - self.checkpoint
            runtime = 1.7 * (self.last_step - self.checkpoint)
            speed = round(counted_steps / runtime, 3)
            yield self.last_step, {"train_runtime": runtime, "train_steps_per_second": speed, "train_loss": 0.7}

    def printed(self, step, row):
        if self.version == 4:
            return f"{row | {'epoch': round(self.epoch(step), 2)}}\n"
        return f"{ {key: f'{value:.4g}' for key, value in (row | {'epoch': self.epoch(step)}).items()} }\n"

    def banner(self):
        if not self.has_banner:
            return ""
        epochs = 2**63 - 1 if self.is_stream else math.ceil(self.max_steps / self.steps_per_epoch)
        batches = self.max_steps * self.accumulation if self.is_stream else self.batches
        return (
            f"***** Running training *****\n  Num examples = {8 * batches:,}\n  Num Epochs = {epochs:,}\n"
            f"  Total train batch size (w. parallel, distributed & accumulation) = {8 * self.accumulation}\n"
            f"  Total optimization steps = {self.max_steps:,}\n"
        )


def random_training(rng):
    logging_steps = rng.choice([1, 2, 5, 7, 10, 25, 50, 64, 100])
    accumulation = rng.choice([1, 1, 2, 8])
    epochs = rng.choice([1, 2, 3, 10])
    steps_per_epoch = max(logging_steps * rng.randint(3, 60) // epochs + rng.choice([0, 0, 1, 3]), 2)
    max_steps = steps_per_epoch * epochs
    if rng.random() < 0.3:  # The plan ends within an epoch, perhaps early in the first.
        steps_per_epoch = rng.randint(steps_per_epoch, steps_per_epoch * rng.choice([2, 50]))
    eval_steps = rng.choice([None, logging_steps * rng.randint(1, 5), steps_per_epoch, rng.randint(2, 90)])

    last_step, ends_normally = max_steps, True
    if rng.random() < 0.4:
        last_step, ends_normally = rng.randint(max_steps // 2, max_steps), False
    elif eval_steps and eval_steps * 2 < max_steps and rng.random() < 0.3:  # Early stopping.
        last_step = eval_steps * rng.randint(2, max_steps // eval_steps)
    return Training(
        version=rng.choice([4, 5]),
        batches=steps_per_epoch * accumulation - rng.randrange(accumulation),
        accumulation=accumulation,
        max_steps=max_steps,
        logging_steps=logging_steps,
        eval_steps=eval_steps,
        last_step=last_step,
        ends_normally=ends_normally,
        checkpoint=rng.choice([0, 0, 0, logging_steps * rng.randint(0, last_step // logging_steps // 2)]),
        is_stream=rng.random() < 0.2,
        logs_first_step=rng.random() < 0.2,
        has_banner=rng.random() < 0.4,
    )


def console_output(training, capture, rng):
    """Return the output as one way of capturing it keeps it."""
    total = training.max_steps
    first_bar = bar(0, total)
    last_bar = bar(training.last_step, total) + "\n"
    rows = [(step, training.printed(step, row)) for step, row in training.rows()]
    texts = "".join(text for _, text in rows)
    if capture == "no bars":
        return training.banner() + texts
    if capture == "last bar only":
        return training.banner() + last_bar + texts

    parts = []
    waiting = []
    if capture != "bars flushed late":
        parts.append(first_bar)
    else:
        waiting.append(first_bar)
    for step, text in rows:
        drawn = bar(max(step - rng.choice([0, 1]), 1), total)
        if capture in ("live", "bars as lines"):
            parts += [drawn, BLANK, text, bar(step, total)]
        elif capture == "lagging bars":
            parts += [bar(max(step - rng.randint(0, 3), 1), total), "\n", text]
        elif capture == "buffered":
            parts += [drawn, BLANK, bar(step, total)]
            waiting.append(text)
        else:
            parts.append(text)
            waiting.append(bar(step, total))
        if len(waiting) == 7:
            parts += waiting
            waiting = []
    output = training.banner() + "".join([*parts, *waiting, last_bar])
    return output.replace("\r", "\n") if capture == "bars as lines" else output


def read(text):
    return convert_launches(launches_in([text.encode()]), "train.log")


@pytest.mark.parametrize("capture", CAPTURES)
def test_each_step_that_is_claimed_is_true_and_no_row_is_lost(capture):
    claims = 0
    for seed in range(150):
        rng = random.Random(seed)
        training = random_training(rng)
        true_steps = [step for step, _ in training.rows()]
        if not true_steps:
            continue
        (launch,) = read(console_output(training, capture, rng))
        assert launch.row_count == len(true_steps), seed
        if launch.origin.unit == "step":
            on_curves = len(true_steps) - training.ends_normally  # The summary is on none.
            assert launch.steps.tolist()[:on_curves] == true_steps[:on_curves], seed
            assert launch.ending.step <= training.last_step, seed
            claims += 1
        for block in launch.blocks:
            assert len(set(block.steps)) == len(block.steps), seed
    # Claiming nothing would pass too.
    assert claims >= (140 if capture in ("live", "buffered") else 30)


def rows_with_epochs(epochs, loss=lambda index: round(2 / (index + 1), 4)):
    return "".join(f"{ {'loss': loss(index), 'epoch': epoch} }\n" for index, epoch in enumerate(epochs))


def test_rows_that_are_only_counted_keep_the_step_of_the_bar():
    rows = rows_with_epochs([0.05, 0.09, 0.14, 0.19, 0.24, 0.28])
    log = save("a.log", bar(0, 5000) + bar(172, 5000) + "\n" + rows + traceback_of("MemoryError"))
    report = reportgen.diagnose(log)
    assert (report["step_unit"], report["global_step"], report["max_steps"]) == ("row", 172, 5000)
    assert reportgen.load(log).series["loss"].steps.tolist() == [1, 2, 3, 4, 5, 6]
    assert "step 172" in finding(report, "crash")["message"]
    assert "checkpoint-" not in finding(report, "crash")["message"]


def test_a_crash_with_no_bar_is_dated_by_its_row():
    report = reportgen.diagnose(save("a.log", rows_with_epochs([0.1, 0.2, 0.3]) + traceback_of("MemoryError")))
    assert (report["status"], report["step_unit"]) == ("crashed", "row")
    assert finding(report, "crash")["step"] == 3


def test_rows_of_whole_epochs_are_placed_by_them():
    run = reportgen.load(save("a.log", rows_with_epochs([3.0, 4.0, 5.0])))
    assert (run.unit, run.series["loss"].steps.tolist()) == ("epoch", [3, 4, 5])


def test_a_loss_that_sticks_within_a_rounded_epoch_keeps_its_rows():
    rows = rows_with_epochs([0.01] * 8, loss=lambda index: 0.0 if index > 2 else 3.0 - index)
    assert len(reportgen.load(save("a.log", rows)).series["loss"]) == 8


@pytest.mark.parametrize(("first_epoch", "row_counts"), [(0.5, [18]), (0.1, [9, 9])], ids=["resumed", "started again"])
def test_counted_rows_are_one_training_if_the_epoch_does_not_return_to_its_start(first_epoch, row_counts):
    first = rows_with_epochs([index / 10 for index in range(1, 10)])
    second = rows_with_epochs(
        [round(first_epoch + index / 10, 2) for index in range(9)], loss=lambda index: 9.0 - index
    )
    launches = read(first + traceback_of("MemoryError") + second)
    assert [launch.steps.tolist() for launch in launches] == [list(range(1, count + 1)) for count in row_counts]
    assert launches[-1].ending.crash is None
