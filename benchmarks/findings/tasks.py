"""Tiny supervised tasks. Each example is drawn afresh, so a healthy run has nothing to overfit."""

import difflib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

Examples = tuple[Any, Any]
"""Inputs and labels."""

_FEATURES, _HIDDEN = 12, 64
_WORDS, _FRAMES_PER_WORD = 4, 3


@dataclass(frozen=True)
class Task:
    draw: Callable[[int], Examples]
    model: Callable[[], Any]
    metrics: Callable[[Any, Any], dict[str, float]] | None
    rate: float
    config: dict[str, Any]
    """For config.json."""


class Network(nn.Module):
    def __init__(self, first: Any, outputs: int, loss: Callable[[Any, Any], Any]) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            first, nn.ReLU(), nn.Linear(_HIDDEN, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, outputs)
        )
        self.loss = loss

    def forward(self, inputs: Any, labels: Any) -> dict[str, Any]:
        logits = self.layers(inputs)
        return {"loss": self.loss(logits, labels), "logits": logits}


def classification(draw: np.random.Generator) -> Task:
    classes = int(draw.choice([2, 2, 3, 4, 10]))
    centres = torch.randn(classes, _FEATURES) * draw.uniform(0.4, 1.3)
    shares = torch.tensor(draw.dirichlet(np.full(classes, draw.choice([4, 100]))))
    reported = [("accuracy",), ("f1",), ("accuracy", "f1_macro"), ("matthews_correlation",)][draw.integers(4)]

    def examples(count: int) -> Examples:
        labels = torch.multinomial(shares, count, replacement=True)
        return centres[labels] + torch.randn(count, _FEATURES), labels

    def metrics(logits: Any, labels: Any) -> dict[str, float]:
        table = np.zeros((classes, classes))
        np.add.at(table, (labels, logits.argmax(-1)), 1 / len(labels))
        true, predicted = table.sum(1), table.sum(0)
        f1 = float(np.mean(2 * table.diagonal() / np.maximum(true + predicted, 1e-9)))
        spread = np.sqrt(max((1 - predicted @ predicted) * (1 - true @ true), 0))
        correlation = (table.trace() - true @ predicted) / spread if spread > 1e-6 else 0
        scores = {"accuracy": table.trace(), "f1": f1, "f1_macro": f1, "matthews_correlation": correlation}
        return {name: round(float(scores[name]), 10) for name in reported}

    config = {"architectures": ["TinyForSequenceClassification"], "id2label": dict(enumerate("ABCDEFGHIJ"[:classes]))}
    return Task(
        examples,
        lambda: Network(nn.Linear(_FEATURES, _HIDDEN), classes, functional.cross_entropy),
        metrics,
        2e-3,
        config,
    )


def regression(draw: np.random.Generator) -> Task:
    weights, scale, noise = torch.randn(_FEATURES, 1) / 3, 10 ** draw.uniform(-0.5, 0.7), draw.uniform(0.1, 0.5)

    def examples(count: int) -> Examples:
        inputs = torch.randn(count, _FEATURES)
        return inputs, scale * (torch.tanh(inputs @ weights) + noise * torch.randn(count, 1))

    def metrics(predicted: Any, labels: Any) -> dict[str, float]:
        return {"mae": float(np.abs(predicted - labels).mean())}

    return Task(examples, lambda: Network(nn.Linear(_FEATURES, _HIDDEN), 1, functional.mse_loss), metrics, 2e-3, {})


def language(draw: np.random.Generator) -> Task:
    """The next token of a Markov chain."""
    vocabulary = int(draw.choice([32, 100, 256]))
    following = torch.softmax(torch.randn(vocabulary, vocabulary) * draw.uniform(2, 5), -1)

    def examples(count: int) -> Examples:
        tokens = [torch.randint(vocabulary, (count,))]
        for _ in range(8):
            tokens.append(torch.multinomial(following[tokens[-1]], 1)[:, 0])
        return torch.stack(tokens[:-1], 1), torch.stack(tokens[1:], 1)

    def loss(logits: Any, labels: Any) -> Any:
        return functional.cross_entropy(logits.flatten(0, 1), labels.flatten())

    config = {"architectures": ["TinyForCausalLM"], "vocab_size": vocabulary}
    return Task(examples, lambda: Network(nn.Embedding(vocabulary, _HIDDEN), vocabulary, loss), None, 4e-3, config)


def speech(draw: np.random.Generator) -> Task:
    """CTC over a few noisy frames for each word. Word 0 is the blank."""
    vocabulary, factor = 12, float(draw.choice([1, 100]))
    sounds = torch.randn(vocabulary, _FEATURES) * draw.uniform(1.3, 2)

    def examples(count: int) -> Examples:
        words = torch.rand(count, vocabulary - 1).argsort(1)[:, :_WORDS] + 1
        frames = sounds[words].repeat_interleave(_FRAMES_PER_WORD, 1)
        return frames + torch.randn(frames.shape), words

    def loss(logits: Any, labels: Any) -> Any:
        count, frames = logits.shape[:2]
        return functional.ctc_loss(logits.log_softmax(-1).transpose(0, 1), labels, [frames] * count, [_WORDS] * count)

    def metrics(logits: Any, labels: Any) -> dict[str, float]:
        errors = 0
        for frames, words in zip(logits.argmax(-1), labels.tolist(), strict=True):
            heard = frames[(np.diff(frames, prepend=-1) != 0) & (frames != 0)].tolist()
            edits = difflib.SequenceMatcher(None, words, heard).get_opcodes()
            errors += sum(max(b - a, d - c) for kind, a, b, c, d in edits if kind != "equal")
        return {"wer": factor * errors / labels.size}

    return Task(examples, lambda: Network(nn.Linear(_FEATURES, _HIDDEN), vocabulary, loss), metrics, 5e-3, {})


TASKS = {task.__name__: task for task in (classification, regression, language, speech)}
