"""python -m benchmarks.speed.training FOLDER

Trains a small classifier with the callback for about a minute, with 20 evaluations and a test set, and prints what the
callback adds. Two trainings differ by more than that from noise alone, so the callback's time is clocked within one.
"""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import numpy as np
import transformers

import reportgen
from reportgen.callback.reports import RunReport

_STEPS = 1000
_TOKENS = 64
_VOCABULARY = 8000
_CLASSES = 5


def examples(amount: int, seed: int) -> list[dict[str, Any]]:
    tokens = np.random.default_rng(seed).integers(0, _VOCABULARY, (amount, _TOKENS))
    return [{"input_ids": row.tolist(), "labels": int(row[0]) % _CLASSES, "speaker": int(row[1]) % 7} for row in tokens]


def accuracy(output: Any) -> dict[str, float]:
    return {"accuracy": float((output.predictions.argmax(-1) == output.label_ids).mean())}


def make_trainer(folder: str) -> Any:
    config = transformers.BertConfig(
        vocab_size=_VOCABULARY,
        hidden_size=128,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=512,
        num_labels=_CLASSES,
    )
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=_STEPS,
        per_device_train_batch_size=16,
        per_device_eval_batch_size=64,
        logging_steps=10,
        eval_strategy="steps",
        eval_steps=_STEPS // 20,
        save_steps=_STEPS // 20,
        save_total_limit=2,
        load_best_model_at_end=True,
        disable_tqdm=True,
        report_to="none",
    )
    return transformers.Trainer(
        transformers.BertForSequenceClassification(config),
        arguments,
        train_dataset=examples(16_000, seed=1),
        eval_dataset=examples(1000, seed=2),
        compute_metrics=accuracy,
    )


class Stopwatch:
    """Adds up the time of all calls to the functions that it is given."""

    def __init__(self) -> None:
        self.seconds = 0.0

    def clock(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def clocked(*positional: Any, **named: Any) -> Any:
            start = time.perf_counter()
            try:
                return function(*positional, **named)
            finally:
                self.seconds += time.perf_counter() - start

        return clocked


def clocked_callback(stopwatch: Stopwatch) -> Any:
    """Return a callback whose events are clocked, and also what it does before and after the Trainer's methods."""
    callback: Any = reportgen.ReportCallback(by=["speaker"])
    for name in dir(callback):
        if name.startswith("on_"):
            setattr(callback, name, stopwatch.clock(getattr(callback, name)))
    watch = callback.watch

    @contextmanager
    def clocked_watch(call: Any) -> Iterator[None]:
        stack = ExitStack()
        stopwatch.clock(stack.enter_context)(watch(call))
        yield
        stopwatch.clock(stack.close)()

    callback.watch = clocked_watch
    return callback


def main(folder: str) -> None:
    in_callback, in_report = Stopwatch(), Stopwatch()
    trainer = make_trainer(folder)
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.add_callback(clocked_callback(in_callback))
    test_set = examples(2000, seed=3)

    start = time.perf_counter()
    with mock.patch.object(RunReport, "write_final", in_report.clock(RunReport.write_final)):
        trainer.train()
        trainer.predict(test_set)
    without_callback = time.perf_counter() - start - in_callback.seconds

    added = in_callback.seconds - in_report.seconds
    print(
        f"The callback adds {added:.2f} s ({added / without_callback:.1%}) to a run of {without_callback:.0f} s, "
        f"and {in_report.seconds:.1f} s to write the report."
    )


if __name__ == "__main__":
    main(sys.argv[1])
