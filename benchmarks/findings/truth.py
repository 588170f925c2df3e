"""Whether a fault took hold, judged against the healthy twin and without reportgen."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median

from benchmarks.findings.plan import Plan

MEASURED = "measured.json"

_LEARNED = 0.2  # A twin is healthy only if it took this share off its loss.
_GAIN_LOST = 0.2  # A fault took hold if it cost this share of the twin's gain.
_GAIN_LOST_BY_A_SCHEDULE = 0.05  # Steps that did nothing are a fault as soon as they cost anything measurable.
_SCHEDULE_FAULTS = ("schedule-ends-early", "endless-warm-up", "stop-in-warm-up", "frozen-later")
_OVERFITTED = 1.1  # The eval loss ends this many times its lowest.
_SPIKE = 2  # A row is this many times the twin's highest in the same stretch.
_KL_JUMP = 5


@dataclass(frozen=True)
class Twin:
    folder: Path

    @property
    def measured(self) -> dict[str, float]:
        return dict(json.loads((self.folder / MEASURED).read_text()))

    def column(self, key: str, since: int = 0) -> list[float]:
        rows = json.loads((self.folder / "trainer_state.json").read_text())["log_history"]
        return [row[key] for row in rows if key in row and row["step"] > since]

    def gain(self, key: str) -> float:
        """From the first tenth of the rows to the last."""
        values = self.column(key)
        tenth = max(1, len(values) // 10)
        return mean(values[-tenth:]) - mean(values[:tenth])


def is_healthy(plan: Plan, twin: Twin) -> bool:
    if plan.task == "grpo":
        return twin.gain("reward") > _LEARNED * twin.column("reward")[0]
    if plan.task == "dpo":
        return -twin.gain("loss") > _LEARNED * math.log(2)
    return twin.measured["after"] < (1 - _LEARNED) * twin.measured["before"]


def took_hold(plan: Plan, faulty: Twin, healthy: Twin) -> bool:
    if plan.fault == "kl-jump":
        return median(faulty.column("kl", plan.onset)) > _KL_JUMP * max(healthy.column("kl"))
    if plan.task == "grpo":
        return faulty.gain("reward") < _GAIN_LOST * healthy.gain("reward")
    if plan.fault == "chosen-collapse":  # Their log-probability has doubled, which the twin's has not.
        return faulty.column("logps/chosen")[-1] < 2 * min(healthy.column("logps/chosen"))
    if plan.task == "dpo":
        return -faulty.gain("loss") < _GAIN_LOST * -healthy.gain("loss")
    if plan.fault == "spike":
        return max(faulty.column("loss", plan.onset)) > _SPIKE * max(healthy.column("loss", plan.onset // 2))
    if plan.fault == "overfitting" and faulty.column("eval_loss")[-1] < _OVERFITTED * min(faulty.column("eval_loss")):
        return False
    needed = _GAIN_LOST_BY_A_SCHEDULE if plan.fault in _SCHEDULE_FAULTS else _GAIN_LOST
    lost = faulty.measured["after"] - healthy.measured["after"]
    return math.isnan(lost) or lost > needed * (healthy.measured["before"] - healthy.measured["after"])
