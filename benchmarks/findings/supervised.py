"""One run of the Trainer on a supervised task, healthy or with its plan's fault."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from benchmarks.findings.plan import Plan
from benchmarks.findings.tasks import TASKS, Examples, Task
from benchmarks.findings.training import arguments_of, train

_EVAL_EXAMPLES = (64, 200, 600)
_OVERFITTED_EXAMPLES = 48
_HELD_BACK_EXAMPLES = 4000


class Saboteur(transformers.TrainerCallback):
    """The faults that strike the weights, the gradients or the labels during training."""

    def __init__(self, plan: Plan, fault: str | None, task: Task) -> None:
        self.plan, self.fault, self.task, self.step = plan, fault, task, 0

    def collate(self, examples: list[Examples]) -> dict[str, Any]:
        inputs, labels = (torch.stack(part) for part in zip(*examples, strict=True))
        if torch.is_grad_enabled() and self.fault == "labels-drift" and self.step > self.plan.onset:
            share = (0.4 + self.plan.strength) * (self.step - self.plan.onset) / (self.plan.steps - self.plan.onset)
            wrong = torch.rand(len(labels)) < share
            labels[wrong] = self.task.draw(len(labels))[1][wrong]
        return {"inputs": inputs, "labels": labels}

    def on_step_begin(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        self.step = state.global_step
        if self.step != self.plan.onset:
            return
        if self.fault == "weights-reset":
            model.load_state_dict(self.task.model().state_dict())
        for weights in model.parameters():
            if self.fault == "nan":
                weights.data.view(-1)[0] = math.nan
            elif self.fault == "spike":
                weights.data += torch.randn_like(weights) * weights.std().nan_to_num() * (1 + 2 * self.plan.strength)

    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        if self.fault == "frozen-later" and self.step >= self.plan.onset:
            model.zero_grad()

    def rate_factor(self, step: int) -> float:
        plan, highest = self.plan, 10 ** (1.7 + 1.5 * self.plan.strength)
        if self.fault == "early-blow-up" or (self.fault == "blow-up" and step >= plan.onset):
            return float(highest)
        if self.fault == "gradual-blow-up" and step >= plan.onset:
            return float((3 * highest) ** ((step - plan.onset) / (plan.steps - plan.onset)))
        if self.fault == "tiny-rate":
            return float(10 ** (-3 - 2 * plan.strength))
        return 1


def run(plan: Plan, fault: str | None, folder: Path) -> dict[str, float]:
    """Return the loss on held-back data before and after training, which the log does not have."""
    transformers.set_seed(plan.seed)
    draw = np.random.default_rng(plan.seed)
    task = TASKS[plan.task](draw)
    held_back, evaluation, model = (
        task.draw(_HELD_BACK_EXAMPLES),
        task.draw(int(draw.choice(_EVAL_EXAMPLES))),
        task.model(),
    )
    inputs, labels = task.draw(_OVERFITTED_EXAMPLES if fault == "overfitting" else plan.steps * plan.batch_size)
    if fault == "shuffled-labels":
        labels = labels[torch.randperm(len(labels))]
    if fault == "one-class":  # A preprocessing step that blanks its input.
        inputs, evaluation = inputs * 0, (evaluation[0] * 0, evaluation[1])
    if fault == "frozen":
        for weights in model.parameters():
            weights.register_hook(torch.zeros_like)
    before = model(*held_back)["loss"].item()

    saboteur = Saboteur(plan, fault, task)
    callbacks: list[Any] = [saboteur]
    settings: dict[str, Any] = {
        "learning_rate": task.rate * min(1, math.sqrt(plan.batch_size / 8)),
        "remove_unused_columns": False,
    }
    if fault == "stop-in-warm-up":
        settings |= {"metric_for_best_model": "loss", "eval_steps": plan.steps // 40}
        callbacks.append(transformers.EarlyStoppingCallback(2, early_stopping_threshold=0.05 * before))
    trainer = transformers.Trainer(
        model,
        transformers.TrainingArguments(**arguments_of(plan, fault, folder) | settings),
        data_collator=saboteur.collate,
        train_dataset=torch.utils.data.TensorDataset(inputs, labels),
        eval_dataset=torch.utils.data.TensorDataset(*evaluation),
        compute_metrics=(lambda output: metrics(output.predictions, output.label_ids))
        if (metrics := task.metrics)
        else None,
        callbacks=callbacks,
    )
    train(trainer, plan, fault, saboteur.rate_factor)
    if task.config and plan.seed % 2:  # People share a bare state as often as a whole folder.
        (folder / "config.json").write_text(json.dumps(task.config))
    return {"before": before, "after": model(*held_back)["loss"].item()}
