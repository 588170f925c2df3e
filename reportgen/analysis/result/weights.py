"""Decides which weights a run left. The manual has the same rules, in the same order, under "Which weights"."""

import math
from dataclasses import dataclass
from typing import Literal

from reportgen.analysis.result.final_values import FinalValue
from reportgen.analysis.result.selection import Selection
from reportgen.run import UNFINISHED, Run
from reportgen.sources.source import WeightsOverride

Choice = Literal["best", "last"]

_SAME_SCORE = 1e-5  # Two evaluations of the same weights differ by the order of their float32 sums.


@dataclass(frozen=True)
class Weights:
    choice: Choice
    step: int | None
    assumed: bool = False
    """True if no file says whether the best checkpoint was loaded at the end."""
    known: bool = True
    """False if the weights may be newer than the log, so that none of its scores is theirs."""
    saved: bool = True
    """False if the run died before it saved a checkpoint."""


def chosen_weights(
    run: Run, selection: Selection | None, left: Weights, weights_override: WeightsOverride | None
) -> Weights:
    """Return the weights that the report is about: those that were `left`, unless the user means others."""
    if weights_override == "unknown":
        return Weights("last", None, known=False)
    if weights_override == "best" and selection and selection.saved_step is not None:
        return Weights("best", selection.saved_step)
    if weights_override or run.checkpoint_only:
        return _last(run)
    return left


def weights_left(run: Run, selection: Selection | None, afterwards: list[FinalValue]) -> Weights:
    """Return the weights that the Trainer held at the end of the log."""
    last = _last(run)
    if run.status in UNFINISHED or selection is None or selection.saved_step is None:
        return last
    loaded = run.setup.loads_best
    if loaded is None:
        loaded = _shown_by_evaluation(selection, afterwards)
    if loaded is None:
        # A best checkpoint is nearly always recorded because load_best_model_at_end asked for it.
        return Weights("best", selection.saved_step, assumed=selection.saved_step != run.global_step)
    if loaded:
        return Weights("best", selection.saved_step)
    return last


def _last(run: Run) -> Weights:
    if not run.outran_its_saves:
        return Weights("last", run.global_step)
    if run.last_save is None:
        return Weights("last", run.global_step, saved=False)
    return Weights("last", run.last_save)


def _shown_by_evaluation(selection: Selection, afterwards: list[FinalValue]) -> bool | None:
    """Whether the best checkpoint was loaded, if an evaluation after training repeats its value or the last one."""
    if selection.metric is None or selection.saved_step is None:
        return None
    curve = selection.metric.series
    repeated = next((one.value for one in afterwards if one.metric.name == curve.name), math.nan)
    saved = curve.at(selection.saved_step)
    if saved is not None and math.isclose(repeated, saved, rel_tol=_SAME_SCORE):
        return True
    if math.isclose(repeated, curve.values[-1], rel_tol=_SAME_SCORE):
        return False
    return None
