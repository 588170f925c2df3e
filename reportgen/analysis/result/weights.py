"""Decides which weights a run left, such as those of the best checkpoint or of the last step.

This takes two steps. `_choose_weights` decides which weights should be there, and `_check_against_files` looks
whether the saved files hold them. The manual has the same rules, in the same order, in docs/weights.md.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.result.score import Basis, Doubt
from reportgen.analysis.result.selection import Selection
from reportgen.analysis.result.stamps import Stamps, find_stamps, is_of_an_earlier_launch
from reportgen.run import UNFINISHED, Defect, RecordedEvaluation, Run, SavedWeights, check_id_of_defect
from reportgen.sources.source import WeightsChoice

WeightsKind = Literal["best", "final", "latest", "unstated", "checkpoint", "earlier", "unsaved", "unknown"]
"""Which weights they are.

- best: those of the checkpoint that the Trainer selected.
- final: those of the last step, in a run that has ended.
- latest: those of the last step, in a run that is not known to have ended.
- unstated: the log does not show which weights were left. The scores are those at its end.
- checkpoint: those of the last checkpoint, in a log that goes on past it.
- earlier: those of a checkpoint that is neither the best nor the last.
- unsaved: those of the last step, in a run that saved nothing.
- unknown: the run's folder holds weights, but nothing says which step they are from.
"""


class Words(NamedTuple):
    """How a report speaks of the weights."""

    name: str
    """What to call the weights. Only a checkpoint on disk is called saved."""
    sentence: str
    """Says which weights they are. A `{}` in it is the place for their step."""


_WORDS: dict[WeightsKind, Words] = {
    "best": Words("saved model", "Saved model: the checkpoint that the Trainer selected{}."),
    "final": Words("final model", "The result is for the final model{}."),
    "latest": Words("latest model", "The result is for the latest model{}."),
    "unstated": Words("last evaluation", "The log does not show which checkpoint was saved."),
    "checkpoint": Words("last checkpoint", "The result is for the last checkpoint{}."),
    "earlier": Words("saved model", "Saved model: an earlier checkpoint{}."),
    "unsaved": Words("unsaved model", "No checkpoint or saved model was found."),
    "unknown": Words("saved model", "No file shows which step the saved model is from."),
}
_ASSUMED_BEST = Words(
    "selected checkpoint",
    "The result is for the selected checkpoint{}. No file confirms that it is the saved model.",
)
_ASSUMED_LAST = Words(
    "final model",
    "The result is for the final model{}. No file confirms that it is the saved model.",
)
_CHANGED = Words("saved model", "The model was changed after its evaluation in training{}, and then saved.")
_DEFECTIVE = Words("evaluated model", "The scores were measured in training{}, and do not apply to the saved files.")


@dataclass(frozen=True)
class Weights:
    """The weights that a run left."""

    step: int | None
    kind: WeightsKind
    is_matched: bool = False
    """Whether the saved files equal the checkpoint of this step."""
    is_recorded: bool = False
    """Whether the saved files have the stamp of an evaluation of these weights."""
    is_changed: bool = False
    """Whether they were changed, evaluated again and saved after training, as when an adapter is merged."""
    is_assumed: bool = False
    other_step: int | None = None
    """If they are assumed, the step of the other weights that the run may have left."""
    defect: Defect | None = None
    """What shows that the files which should hold them are broken, or hold others."""

    @property
    def words(self) -> Words:
        """Return what a report calls these weights."""
        if self.defect and self.step is not None:
            return _DEFECTIVE
        if self.is_changed:
            return _CHANGED
        if self.is_assumed and self.kind != "unstated":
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
            check = check_id_of_defect(self.defect)
            if check == "broken-weights":
                return Doubt(check, "the saved model is broken")
            return Doubt(check, "the saved model is not the model that was evaluated")
        if self.kind == "unknown":
            return Doubt("unknown-weights", "the saved model may be from another step or run")
        if self.kind == "unsaved":
            return Doubt("unsaved-weights", "no checkpoint or saved model was found")
        if self.is_assumed and self.kind == "unstated":
            return Doubt("assumed-weights", "the log does not show which checkpoint was saved")
        if self.is_assumed:
            which = "selected checkpoint" if self.is_best else "final model"
            return Doubt("assumed-weights", f"no file confirms that the {which} is the saved model")
        return None

    @property
    def basis(self) -> Basis:
        """Return the basis of a score of these weights that is in no doubt, and has no stamp to show more."""
        return "matched" if self.is_matched else "configured"


@dataclass(frozen=True)
class WeightsEvidence:
    """What the log shows of the weights that were in memory when training ended."""

    selection: Selection | None
    repeated_steps: Collection[int]
    """The steps whose scores an evaluation after training repeats."""
    likely_selecting_metrics: Collection[Metric]
    """The series by which a best checkpoint would most likely be selected: the eval loss, and then the headline."""
    stamps: Stamps


def find_weights(run: Run, evidence: WeightsEvidence, requested: WeightsChoice | None) -> Weights:
    """Return the weights that the user has requested, or else those that the run left."""
    run = _without_checkpoints_of_other_units(run)
    weights = _choose_weights(run, evidence, requested)
    if run.saved_weights is None:
        return weights
    if requested:
        # Naming other weights does not mend a root that differs from the checkpoint which it should equal.
        left = find_weights(run, evidence, None)
        if left.defect in ("not-the-checkpoint", "not-the-evaluated"):
            return left
        if left.is_recorded:
            return left if left.step == weights.step else _check_other_than_recorded(weights, evidence.stamps)
    return _check_against_files(weights, run.saved_weights, run, evidence.stamps)


def is_of_result_weights(evaluation: RecordedEvaluation, run: Run, weights: Weights) -> bool:
    """Return whether a recorded evaluation measured the weights that a report is about, as far as anything shows."""
    if evaluation.when == "before" or weights.defect or weights.step is None:
        return False
    relation = find_stamps(run).relation(evaluation, weights.step, are_saved=weights.is_recorded)
    if evaluation.when == "during":
        return evaluation.step == weights.step and relation != "other"
    if relation != "unknown":
        return relation == "same"
    return run.has_ended and not is_of_an_earlier_launch(evaluation, run)


def _check_other_than_recorded(requested: Weights, stamps: Stamps) -> Weights:
    """Return requested weights of another step than the stamps show. Two steps may have the same weights."""
    if stamps.is_saved(requested.step):
        return replace(requested, is_recorded=True)
    return replace(requested, defect="not-the-evaluated")


def _without_checkpoints_of_other_units(run: Run) -> Run:
    """Checkpoints are numbered by their step, so they cannot be placed in a log that counts epochs or rows."""
    if run.unit == "step":
        return run
    saved = run.saved_weights
    if saved:
        saved = replace(saved, equals=(), differs=())
    return replace(run, saved_weights=saved, last_save=None)


def _choose_weights(run: Run, evidence: WeightsEvidence, requested: WeightsChoice | None) -> Weights:
    """Return the weights that the saved files should hold. The first rule that applies decides."""
    best_step = evidence.selection.saved_step if evidence.selection else None
    last = _last_weights(run)

    if requested == "best" and best_step is not None:
        return Weights(best_step, "best")
    if requested:
        return last
    stamps = evidence.stamps
    if equal_steps := _steps_of_saved_weights(run, stamps):
        return _choose_among_equal_checkpoints(run, equal_steps, best_step, last)
    if stamps.are_saved_afterwards:
        return _choose_for_stamp_after_training(run, stamps, best_step)
    if run.has_unexplained_weights:
        return Weights(None, "unknown")
    if run.status not in UNFINISHED and best_step is not None:
        return _choose_best_or_last(run, evidence, best_step, last)
    if last.kind in ("checkpoint", "unsaved") and run.status in UNFINISHED:
        return last
    if _shows_that_the_last_were_left(run, evidence):
        return last

    if last.kind in ("final", "latest"):
        last = replace(last, kind="unstated")
    if run.status in UNFINISHED:  # The Trainer loads a best checkpoint only when training ends.
        return last
    other_step = _possible_best_step(run, evidence)
    return replace(last, is_assumed=other_step is not None, other_step=other_step)


def _steps_of_saved_weights(run: Run, stamps: Stamps) -> Collection[int]:
    """Return the steps whose weights the saved files hold, by the stamps of evaluations and by equal checkpoints."""
    if run.saved_weights is None:
        return ()
    stamped = stamps.saved_steps
    equal = set(run.saved_weights.equals)
    # A stamp has fewer values than a comparison reads, so a checkpoint that differs overrules it.
    return (stamped & equal) or (stamped - set(run.saved_weights.differs)) or equal


def _last_weights(run: Run) -> Weights:
    """Return the weights of the last step, or those of the last checkpoint if the log goes on past it."""
    if run.last_save is None:
        return Weights(run.global_step, "final" if run.has_ended else "latest")
    if run.last_save == 0:
        return Weights(run.global_step, "unsaved")
    return Weights(run.last_save, "checkpoint")


def _choose_among_equal_checkpoints(
    run: Run, equal_steps: Collection[int], best_step: int | None, last: Weights
) -> Weights:
    """Return the weights of a checkpoint that the saved files equal.

    If they equal both the best and the last one, the best counts, unless the arguments say that it was not loaded.
    """
    equals_last = last.step in equal_steps
    if equals_last and run.setup.loads_best is False:
        return last
    if best_step in equal_steps:
        return Weights(best_step, "best")
    if equals_last:
        return last
    return Weights(max(equal_steps), "earlier")


def _choose_for_stamp_after_training(run: Run, stamps: Stamps, best_step: int | None) -> Weights:
    """Return the weights of a run whose saved files were evaluated after training, and at no step of it."""
    # A best checkpoint that was loaded would have its own stamp, unless it was changed afterwards.
    if best_step is not None and (run.setup.loads_best or best_step in stamps.steps_in_memory(run.global_step)):
        return Weights(best_step, "best")
    return Weights(run.global_step, "final")


def _choose_best_or_last(run: Run, evidence: WeightsEvidence, best_step: int, last: Weights) -> Weights:
    """Return the weights of a run that has a best checkpoint, by whether the Trainer loaded it at the end."""
    best = Weights(best_step, "best")
    if run.header.best and run.header.best.was_loaded:
        return best
    if run.setup.loads_best is not None:
        return best if run.setup.loads_best else last
    if evidence.repeated_steps:
        return best if best_step in evidence.repeated_steps else last
    if best_step == run.global_step:  # Then it does not matter whether it was loaded.
        return best
    # A best checkpoint is nearly always recorded because load_best_model_at_end asked for it.
    return replace(best, is_assumed=True, other_step=last.step)


def _shows_that_the_last_were_left(run: Run, evidence: WeightsEvidence) -> bool:
    """Return whether something shows that no earlier checkpoint was loaded. A state would have recorded one."""
    if run.has_final_state:
        return True
    if run.has_ended and run.setup.loads_best is False:
        return True
    return run.global_step in evidence.repeated_steps  # The last weights were still in memory after training.


def _possible_best_step(run: Run, evidence: WeightsEvidence) -> int | None:
    """Return the step that the Trainer would most likely have loaded, or None if no earlier one could compete."""
    if run.setup.loads_best is False:
        return None
    has_competitors = False
    for metric in evidence.likely_selecting_metrics:
        steps = metric.series.steps
        best = metric.best
        if best and 0 < best.step < steps[-1]:
            return best.step
        if ((steps > 0) & (steps < (run.global_step or 0))).any():
            has_competitors = True
    # The last evaluation is the best. But it may have been another metric, or the wrong direction, that selected.
    return run.global_step if has_competitors else None


def _check_against_files(weights: Weights, saved: SavedWeights, run: Run, stamps: Stamps) -> Weights:
    """Return the weights with what the saved files prove or disprove of them."""
    if saved.defect:
        return replace(weights, defect=saved.defect)
    is_matched = weights.step in saved.equals
    has_own_stamp = stamps.is_saved(weights.step) and weights.step not in saved.differs
    is_only_saved_afterwards = stamps.are_saved_afterwards and not stamps.is_saved(weights.step)
    if has_own_stamp or is_only_saved_afterwards:
        return replace(weights, is_matched=is_matched, is_recorded=True, is_changed=stamps.is_not_saved(weights.step))

    def is_disproved(step: int | None) -> bool:
        return step in saved.differs or stamps.is_not_saved(step)

    if not is_disproved(weights.step):  # The files equal that checkpoint, or could not be compared with it.
        return replace(weights, is_matched=is_matched)
    if weights.is_assumed and weights.is_best and not is_disproved(weights.other_step):
        # The best checkpoint was not loaded after all, or else the saved files are stale.
        # With the last checkpoint gone, we cannot tell which.
        return replace(_last_weights(run), is_assumed=True)
    if weights.step in saved.differs:
        return replace(weights, defect="not-the-checkpoint")
    return replace(weights, defect="not-the-evaluated")
