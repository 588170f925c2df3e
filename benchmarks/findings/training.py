"""The arguments and the schedule that all tasks share, with the faults that lie in them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

from benchmarks.findings.plan import Plan


def arguments_of(plan: Plan, fault: str | None, folder: Path) -> dict[str, Any]:
    warmup = plan.warmup_steps
    if fault in ("endless-warm-up", "stop-in-warm-up"):
        warmup = int(plan.steps * (3 + 20 * plan.strength))
    return {
        "output_dir": str(folder),
        "max_steps": plan.steps,
        "logging_steps": plan.logging_steps,
        "eval_strategy": "steps" if plan.evaluations else "no",
        "eval_steps": plan.steps // max(plan.evaluations, 1),
        "per_device_train_batch_size": plan.batch_size,
        "per_device_eval_batch_size": 256,
        "lr_scheduler_type": plan.schedule,
        "warmup_steps": warmup,
        "save_strategy": "no",
        "seed": plan.seed,
        "use_cpu": True,
        "bf16": False,
        "report_to": [],
        "disable_tqdm": True,
    }


def train(trainer: Any, plan: Plan, fault: str | None, rate_factor: Callable[[int], float]) -> None:
    """Train and save the state. `rate_factor` acts behind the scheduler's back, as an unstable optimiser would."""
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.create_optimizer()
    optimizer = trainer.optimizer
    if fault == "schedule-ends-early":
        trainer.lr_scheduler = transformers.get_linear_schedule_with_warmup(optimizer, 0, plan.onset - plan.steps // 5)
    logged_rates: list[float] = []

    def before_update(*_: Any) -> None:
        logged_rates[:] = [group["lr"] for group in optimizer.param_groups]
        for group in optimizer.param_groups:
            group["lr"] *= rate_factor(trainer.state.global_step)

    def after_update(*_: Any) -> None:
        for group, rate in zip(optimizer.param_groups, logged_rates, strict=True):
            group["lr"] = rate

    optimizer.register_step_pre_hook(before_update)
    optimizer.register_step_post_hook(after_update)
    trainer.train()
    trainer.save_state()
    if plan.seed % 2:
        torch.save(trainer.args, Path(trainer.args.output_dir, "training_args.bin"))
