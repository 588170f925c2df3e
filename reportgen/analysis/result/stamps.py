"""Reads from the callback's stamps which weights each recorded evaluation measured.

If the saved files can be read, they show which stamps they have. If they cannot, as in a clone, a comparison of the
stamps still ties an evaluation after training to a step of the curve.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal

from reportgen.run import RecordedEvaluation, Run
from reportgen.sources.weights.stamps import compare_stamps

Relation = Literal["same", "other", "unknown"]


@dataclass(frozen=True)
class Stamps:
    """The stamps of one run. All fields are empty for a run without the callback."""

    by_step: Mapping[int, set[str]]
    """The stamps of the weights at each evaluated step. Step 0 has those from before training."""
    saved: frozenset[str]
    """The stamps that the saved weights have."""
    not_saved: frozenset[str]
    """The stamps that the saved weights provably lack."""
    afterwards: tuple[str, ...]
    """The stamps of the evaluations after the last launch, in their order."""

    @property
    def saved_steps(self) -> set[int]:
        """Return the steps after 0 at which the saved weights were evaluated."""
        return {step for step in self.by_step if step > 0 and self.is_saved(step)}

    @property
    def are_saved_afterwards(self) -> bool:
        """Return whether an evaluation after training measured the saved weights."""
        return not self.saved.isdisjoint(self.afterwards)

    def is_saved(self, step: int | None) -> bool:
        """Return whether the saved weights are the ones that were evaluated at a step."""
        return bool(self._at(step) & self.saved)

    def is_not_saved(self, step: int | None) -> bool:
        """Return whether the saved weights are provably not the ones that were evaluated at a step."""
        own = self._at(step)
        return bool(own) and own <= self.not_saved

    def steps_in_memory(self, last_step: int | None) -> set[int]:
        """Return the steps whose weights were in memory when training had ended. None are known if it is empty."""
        if not self.afterwards:
            return set()
        relations = {step: _relate(self.afterwards[0], own) for step, own in self.by_step.items() if step > 0}
        if steps := {step for step, relation in relations.items() if relation == "same"}:
            return steps
        # A best checkpoint has been evaluated, so weights that never were are the last ones.
        if last_step and last_step not in relations and set(relations.values()) == {"other"}:
            return {last_step}
        return set()

    def relation(self, evaluation: RecordedEvaluation, step: int | None, *, are_saved: bool) -> Relation:
        """Return whether an evaluation measured the weights of a step. `are_saved` says that those have a stamp."""
        stamp = evaluation.weights
        if stamp is None:
            return "unknown"
        if stamp in self.not_saved:
            return "other"
        relation = _relate(stamp, self.saved if are_saved else self._at(step))
        if relation != "unknown":
            return relation

        # Nothing can be compared with these weights. They are no other step's, and were the first after training.
        is_of_another_step = any(_relate(stamp, own) == "same" for own in self.by_step.values())
        if is_of_another_step or _relate(stamp, self.afterwards[:1]) == "other":
            return "other"
        return "unknown"

    def _at(self, step: int | None) -> set[str]:
        if step is None:
            return set()
        return self.by_step.get(step, set())


def _relate(stamp: str, others: Collection[str]) -> Relation:
    """Return how a stamp relates to the weights that have the other stamps."""
    matches = {compare_stamps(stamp, other) for other in others}
    if "same" in matches:
        return "same"
    return "other" if "different" in matches else "unknown"


def find_stamps(run: Run) -> Stamps:
    """Return the stamps in a run's record, with what its saved weights show of them."""
    by_step: dict[int, set[str]] = defaultdict(set)
    for evaluation in run.recorded("during"):
        if evaluation.weights:
            by_step[evaluation.step].add(evaluation.weights)
    provenance = run.setup.provenance
    if provenance and provenance.starting_weights:
        by_step[0].add(provenance.starting_weights)

    afterwards = []
    for evaluation in run.recorded("after"):
        if evaluation.weights and not is_of_an_earlier_launch(evaluation, run):
            afterwards.append(evaluation.weights)

    saved = run.saved_weights
    return Stamps(
        by_step=dict(by_step),
        saved=frozenset(saved.has_stamps if saved else ()),
        not_saved=frozenset(saved.lacks_stamps if saved else ()),
        afterwards=tuple(afterwards),
    )


def is_of_an_earlier_launch(evaluation: RecordedEvaluation, run: Run) -> bool:
    """Return whether training went on after an evaluation that was made when it had ended."""
    return run.unit == "step" and evaluation.step < (run.global_step or 0)


def unevaluated_weights_notices(run: Run, stamps: Stamps) -> list[str]:
    """Return a notice if the files show that no recorded evaluation measured the saved weights."""
    evaluations = [*run.recorded("during"), *run.recorded("after")]
    if evaluations and run.has_ended and all(evaluation.weights in stamps.not_saved for evaluation in evaluations):
        return ["None of the recorded evaluations measured the saved weights."]
    return []
