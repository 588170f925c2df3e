"""The checkpoint that the Trainer selected, and by which series: the state records only the value."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reportgen.analysis.metrics import Metric
from reportgen.run import Run

# Exactly first; then as if either side had been rounded to 4 decimals.
_TOLERANCES = (0, 1e-7, 5.1e-5)


@dataclass(frozen=True)
class Selection:
    metric: Metric | None
    step: int | None
    value: float | None
    checkpoint_step: int | None


def find_selection(run: Run, metrics: Sequence[Metric]) -> Selection | None:
    best = run.header.best
    if best is None:
        return None
    evaluated = [metric for metric in metrics if metric.series.prefix]
    recorded = [metric for metric in evaluated if metric.name == run.setup.selection_metric]
    expected = best.step if best.step is not None else best.checkpoint_step
    for tolerance in _TOLERANCES if best.value is not None else ():
        matches = [
            (metric, int(step))
            for metric in recorded or evaluated
            for step in metric.finite.steps[np.abs(metric.finite.values - (best.value or 0)) <= tolerance]
        ]
        if matches:
            metric, step = min(matches, key=lambda match: _doubt(match[0], match[1], expected))
            return Selection(metric, step if best.step is None else best.step, best.value, best.checkpoint_step)
    return Selection(recorded[0] if recorded else None, expected, best.value, best.checkpoint_step)


def _doubt(metric: Metric, step: int, expected: int | None) -> tuple[object, ...]:
    """Among series that share the value, the likeliest comes first. Step 0 never competes."""
    is_best = metric.best is not None and metric.best.value == metric.series.at(step)
    return step != expected, step == 0, metric.role != "measure", not is_best, len(metric.name), step
