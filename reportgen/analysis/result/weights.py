"""Decides which weights a run left. The manual has the same rules, in the same order, in docs/weights.md."""

from collections.abc import Collection
from typing import Literal, NamedTuple

from reportgen.analysis.result.selection import Selection
from reportgen.run import UNFINISHED, Run
from reportgen.sources.source import Choice

Kind = Literal["best", "presumed", "final", "latest", "checkpoint", "earlier", "unsaved", "unknown"]


class Words(NamedTuple):
    name: str
    """What to call the weights. Only a checkpoint on disk is called saved."""
    sentence: str
    """Says which weights they are. It has a place for their step."""
    doubt: str = ""
    """Why no score is known to be theirs, and what would settle it."""


_WORDS: dict[Kind, Words] = {
    "best": Words("saved weights", "The weights are those of the checkpoint that the Trainer selected as best{}."),
    "presumed": Words(
        "weights presumably kept",
        "The weights are assumed to be the best checkpoint's{}; no file confirms that it was loaded.",
        "the best checkpoint is only assumed to have been loaded; say which it was with --weights best or last",
    ),
    "final": Words("final weights", "The weights are the last ones{}."),
    "latest": Words("latest weights", "The weights are the last ones{}."),
    "checkpoint": Words("saved weights", "The weights are those of the last checkpoint{}."),
    "earlier": Words("saved weights", "The weights are those of an earlier checkpoint{}."),
    "unsaved": Words(
        "unsaved weights",
        "No checkpoint was found, so these scores belong to no saved weights.",
        "no checkpoint was found, so no score belongs to saved weights",
    ),
    "unknown": Words(
        "weights beside the log",
        "No file says which step the weights beside the log are from.",
        "the weights beside the log may be newer or older than it; if they are its last checkpoint's, "
        "add --weights last, and if they are the best one's, --weights best",
    ),
}
_LOST = Words(
    "weights meant to be saved",
    "The scores are of the weights that were meant to be saved{}, and not of the files that were.",
    "the saved files are broken or hold other weights; repair them first",
)


class Weights(NamedTuple):
    step: int | None
    kind: Kind
    are_lost: bool = False
    """Whether the files that should hold them are broken, or hold others."""

    @property
    def words(self) -> Words:
        return _LOST if self.are_lost and self.step is not None else _WORDS[self.kind]

    @property
    def is_best(self) -> bool:
        """Return whether they are taken to be those of the checkpoint that the Trainer selected."""
        return self.kind in ("best", "presumed")


def weights_of(run: Run, selection: Selection | None, repeated: Collection[int], said: Choice | None) -> Weights:
    """Return the weights that the user has `said` are meant, or else those that the run left.

    `repeated` has the steps whose scores an evaluation after training repeats.
    """
    best = selection.saved_step if selection else None
    if said == "best" and best is not None:
        return Weights(best, "best")
    if run.saved_weights and (equals := run.saved_weights.equals) and not said:
        if best in equals and (run.setup.loads_best is not False or _last(run).step not in equals):
            return Weights(best, "best")
        return _last(run) if _last(run).step in equals else Weights(max(equals), "earlier")
    if run.has_unexplained_weights and not said:
        return Weights(None, "unknown")
    if said or run.status in UNFINISHED or selection is None or best is None:
        return _last(run)
    loaded = run.setup.loads_best
    if loaded is None and repeated:
        loaded = best in repeated
    if loaded is None and best != run.global_step:
        # A best checkpoint is nearly always recorded because load_best_model_at_end asked for it.
        return Weights(best, "presumed")
    return _last(run) if loaded is False else Weights(best, "best")


def _last(run: Run) -> Weights:
    if run.last_save is None:
        return Weights(run.global_step, "final" if run.has_ended else "latest")
    return Weights(run.last_save, "checkpoint") if run.last_save else Weights(run.global_step, "unsaved")
