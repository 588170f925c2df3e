"""Decides which weights a run left. The manual has the same rules, in the same order, in docs/weights.md."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.result.score import Basis, Doubt
from reportgen.analysis.result.selection import Selection
from reportgen.run import UNFINISHED, Defect, Run, SavedWeights, check_of
from reportgen.sources.source import WeightsChoice

WeightsKind = Literal["best", "final", "latest", "checkpoint", "earlier", "unsaved", "unknown"]


class Words(NamedTuple):
    name: str
    """What to call the weights. Only a checkpoint on disk is called saved."""
    sentence: str
    """Says which weights they are. It has a place for their step."""


_WORDS: dict[WeightsKind, Words] = {
    "best": Words("saved weights", "The weights are those of the checkpoint that the Trainer selected as best{}."),
    "final": Words("final weights", "The weights are the last ones{}."),
    "latest": Words("latest weights", "The weights are the last ones{}."),
    "checkpoint": Words("saved weights", "The weights are those of the last checkpoint{}."),
    "earlier": Words("saved weights", "The weights are those of an earlier checkpoint{}."),
    "unsaved": Words("unsaved weights", "No checkpoint was found, so these scores belong to no saved weights."),
    "unknown": Words("weights beside the log", "No file says which step the weights beside the log are from."),
}
_ASSUMED_BEST = Words(
    "weights presumably kept",
    "The weights are assumed to be the best checkpoint's{}; no file confirms that it was loaded.",
)
_ASSUMED_LAST = Words("last weights", "The weights are assumed to be the last ones{}; no file confirms that.")
_LOST = Words(
    "weights meant to be saved",
    "The scores are of the weights that were meant to be saved{}, and not of the files that were.",
)


@dataclass(frozen=True)
class Weights:
    """The weights that a run left."""

    step: int | None
    kind: WeightsKind
    is_matched: bool = False
    """Whether the saved files equal the checkpoint of this step."""
    is_assumed: bool = False
    other_step: int | None = None
    """If they are assumed, the step of the other weights that the run may have left."""
    defect: Defect | None = None
    """What shows that the files which should hold them are broken, or hold others."""

    @property
    def words(self) -> Words:
        if self.defect and self.step is not None:
            return _LOST
        if self.is_assumed:
            return _ASSUMED_BEST if self.is_best else _ASSUMED_LAST
        return _WORDS[self.kind]

    @property
    def is_best(self) -> bool:
        """Return whether they are taken to be those of the checkpoint that the Trainer selected."""
        return self.kind == "best"

    @property
    def saved_until(self) -> float:
        """Return the last step that can have saved weights. The log of a run that died goes on past it."""
        if self.kind == "checkpoint":
            return self.step or 0
        return math.inf

    @property
    def doubt(self) -> Doubt | None:
        """Return why no score of this step is known to be that of the saved weights, or None."""
        if self.defect:
            check = check_of(self.defect)
            problem = "are broken" if check == "broken-weights" else "are not the ones that were scored"
            return Doubt(check, f"the saved weights {problem}")
        if self.kind == "unknown":
            return Doubt("unknown-weights", "the weights beside the log may be newer or older than it")
        if self.kind == "unsaved":
            return Doubt("unsaved-weights", "no checkpoint was found, so no score belongs to saved weights")
        if self.is_assumed:
            which = "the best checkpoint's" if self.is_best else "the last ones"
            return Doubt("assumed-weights", f"the saved weights are only assumed to be {which}")
        return None

    @property
    def basis(self) -> Basis:
        """Return the basis of a score of these weights that is in no doubt."""
        return "matched" if self.is_matched else "configured"


@dataclass(frozen=True)
class WeightsEvidence:
    """What the log shows of the weights that were in memory when training ended."""

    selection: Selection | None
    repeated: Collection[int]
    """The steps whose scores an evaluation after training repeats."""
    choosers: Collection[Metric]
    """The series by which a best checkpoint would most likely be selected: the eval loss, and then the headline."""


def weights_of(run: Run, clues: WeightsEvidence, said: WeightsChoice | None) -> Weights:
    """Return the weights that the user has `said` are meant, or else those that the run left."""
    weights = _meant(run, clues, said)
    return _held_against(weights, run.saved_weights, run) if run.saved_weights else weights


def _meant(run: Run, clues: WeightsEvidence, said: WeightsChoice | None) -> Weights:
    best, last = clues.selection.saved_step if clues.selection else None, _last(run)
    if said:
        return Weights(best, "best") if said == "best" and best is not None else last
    if run.saved_weights and (equals := run.saved_weights.equals):
        if best in equals and (run.setup.loads_best is not False or last.step not in equals):
            return Weights(best, "best")
        return last if last.step in equals else Weights(max(equals), "earlier")
    if run.has_unexplained_weights:
        return Weights(None, "unknown")
    if run.status in UNFINISHED:
        return last
    if best is None:
        rival = _may_have_been_loaded(run, clues)
        return replace(last, is_assumed=True, other_step=rival) if rival else last
    loaded = run.setup.loads_best
    if loaded is None and clues.repeated:
        loaded = best in clues.repeated
    if loaded is None and best != run.global_step:
        # A best checkpoint is nearly always recorded because load_best_model_at_end asked for it.
        return Weights(best, "best", is_assumed=True, other_step=last.step)
    return last if loaded is False else Weights(best, "best")


def _may_have_been_loaded(run: Run, clues: WeightsEvidence) -> int | None:
    """Return the step of an earlier, better evaluation, if the kind of log would not show that it was loaded."""
    if run.has_final_state or run.setup.loads_best is False or run.global_step in clues.repeated:
        return None
    for metric in clues.choosers:
        if metric.best and 0 < metric.best.step < metric.series.steps[-1]:
            return metric.best.step
    return None


def _held_against(weights: Weights, saved: SavedWeights, run: Run) -> Weights:
    """Return the weights with what the files prove or disprove of them."""
    if saved.defect:
        return replace(weights, defect=saved.defect)
    if weights.step in saved.equals:
        return replace(weights, is_matched=True)
    if weights.step not in saved.differs:
        return weights
    if weights.is_assumed and weights.is_best and weights.other_step not in saved.differs:
        # The best checkpoint was not loaded after all. Or the root is stale: with the last one gone, we cannot tell.
        return replace(_last(run), is_assumed=True)
    return replace(weights, defect="not-the-checkpoint")


def _last(run: Run) -> Weights:
    if run.last_save is None:
        return Weights(run.global_step, "final" if run.has_ended else "latest")
    return Weights(run.last_save, "checkpoint") if run.last_save else Weights(run.global_step, "unsaved")
