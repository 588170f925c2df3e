"""What a seed stands for: a task, how it is trained and logged, and the fault that one of its twins gets."""

import random
from dataclasses import dataclass

_ANY_TASK = (
    "nan", "blow-up", "early-blow-up", "gradual-blow-up", "weights-reset", "spike", "shuffled-labels", "labels-drift",
    "frozen", "frozen-later", "tiny-rate", "schedule-ends-early", "endless-warm-up", "stop-in-warm-up", "overfitting",
)  # fmt: skip
FAULTS = {
    "classification": (*_ANY_TASK, "one-class"),
    "regression": _ANY_TASK,
    "language": _ANY_TASK,
    "speech": ("nan", "blow-up", "shuffled-labels", "frozen", "schedule-ends-early"),
    "dpo": ("equal-answers", "chosen-collapse"),
    "grpo": ("constant-reward", "rare-reward", "cut-off", "kl-jump"),
}
_TASK_WEIGHTS = (8, 3, 4, 1, 1, 2)
_NEED_EVALUATION = ("overfitting", "stop-in-warm-up", "one-class")
_FEW_ROWS = 20  # A log with fewer gets evaluations, or no reader could judge it.


@dataclass(frozen=True)
class Plan:
    seed: int
    task: str
    fault: str
    steps: int
    logging_steps: int
    evaluations: int
    batch_size: int
    schedule: str
    warmup_steps: int
    onset: int
    """The step at which a fault sets in, unless it is there from the start."""
    strength: float
    """From 0, mild, to 1."""


def plan_for(seed: int) -> Plan:
    draw = random.Random(seed)
    (task,) = draw.choices(list(FAULTS), _TASK_WEIGHTS)
    fault = draw.choice(FAULTS[task])
    rows, steps = draw.choice([5, 8, 12, 20, 50, 100, 300, 1000, 2000]), draw.choice([400, 600, 1000])
    batch_size = draw.choice([1, 2, 4, 8, 16, 32, 64])
    if task in ("dpo", "grpo"):  # TRL's steps take far longer.
        rows, steps, batch_size = draw.choice([12, 20, 50, 100]), 100, draw.choice([8, 16])
    logging_steps = max(1, steps // rows)
    steps = logging_steps * rows
    evaluations = draw.choice([0, 3, 5, 10, 20])
    if not evaluations and (fault in _NEED_EVALUATION or rows < _FEW_ROWS):
        evaluations = draw.choice([4, 20])
    return Plan(
        seed=seed,
        task=task,
        fault=fault,
        steps=steps,
        logging_steps=logging_steps,
        evaluations=evaluations,
        batch_size=batch_size,
        schedule=draw.choice(["linear", "cosine", "constant_with_warmup"]),
        warmup_steps=int(steps * draw.choice([0, 0.03, 0.1])),
        onset=int(steps * draw.uniform(0.3, 0.8)),
        strength=draw.random(),
    )
