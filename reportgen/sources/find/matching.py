"""Sorts loose trainings into groups, each of which becomes a run.

The tests for "the same values" and "resumes" are those of `assemble/merge.py`. The `output_dir` that a log has recorded
decides only where the values do not, because output folders are reused and renamed.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from reportgen.sources.assemble.merge import first_step, fit_as_a_resume, logs_agree, plans_agree, same_training
from reportgen.sources.file_names import name_within_run
from reportgen.sources.find.loose_trainings import LooseTraining
from reportgen.sources.source import RunFiles
from reportgen.sources.training import Training

_FIT_OF_THE_SAME_TRAINING = 4  # It beats every resume, whose fit is at most 1, even one in its output folder.
_FIT_OF_THE_OUTPUT_FOLDER = 1

_FIRST_ROWS = 2
_MORE_THAN_ROUNDING = 0.002  # Console output has 4 significant digits or 4 decimals.


@dataclass(eq=False)
class Group:
    """A run, and the loose trainings that have been found to belong to it."""

    files: RunFiles | None = None
    """None until a run that has only loose logs gets its name."""
    own_training: Training | None = None
    """What the logs in `files` hold."""
    members: list[LooseTraining] = field(default_factory=list)

    @property
    def trainings(self) -> list[Training]:
        loose = [member.training for member in self.members if member.leader is None]
        return [self.own_training, *loose] if self.own_training else loose

    @property
    def output_dir(self) -> str | None:
        return next((member.output_dir for member in reversed(self.members) if member.output_dir), None)

    @property
    def output_folder(self) -> Path | None:
        if self.files:
            return self.files.place
        return next((member.output_folder for member in reversed(self.members) if member.output_folder), None)


def assign(found: list[LooseTraining], known_runs: list[Group]) -> list[Group]:
    """Add each training to the run that it fits best. Return new runs for the others, with the latest last."""
    new_runs = _assign_each(found, known_runs)
    new_runs = [run for run in new_runs if not _join_as_abandoned_launch(run, known_runs)]

    position_of = {member: position for position, member in enumerate(found)}
    for run in known_runs + new_runs:
        run.members.sort(key=position_of.__getitem__)
    return sorted(new_runs, key=lambda run: position_of[run.members[-1]])


def _assign_each(found: list[LooseTraining], known_runs: list[Group]) -> list[Group]:
    def order(member: LooseTraining) -> tuple[int, int]:
        # What begins first is assigned first, so that a resume finds the launch that it continues.
        return first_step(member.training), -len(member.folder.place.parts)

    new_runs: list[Group] = []
    run_of = {}
    for member in sorted((member for member in found if member.leader is None), key=order):
        run = _best_fit(member, known_runs + new_runs)
        if run is None:
            run = Group()
            new_runs.append(run)
        run.members.append(member)
        run_of[member] = run

    for member in found:
        if leader := member.leader:
            while leader.leader:
                leader = leader.leader
            run_of[leader].members.append(member)
    return new_runs


def _best_fit(member: LooseTraining, runs: list[Group]) -> Group | None:
    """Return the run that a training fits best, or None if it fits none. Of equal fits, the last one wins."""
    fits = [(_fit(member, run), index) for index, run in enumerate(runs)]
    best_fit, best_index = max(fits, default=(0, 0))
    return runs[best_index] if best_fit else None


def _fit(member: LooseTraining, run: Group) -> float:
    """Return how well a training fits a run, or 0 if it does not belong there."""
    training = member.training
    known = run.trainings
    related = [other for other in known if not _begins_otherwise(other, training)]
    if any(has_same_values(other, training) for other in related):
        fit: float = _FIT_OF_THE_SAME_TRAINING
    else:
        fit = max((fit_as_a_resume(other, training) for other in related), default=0)
        # A run cannot have two files of one name, and only a state would make up for the rows of the other.
        if fit and run.own_training is None and _has_namesake(member, run):
            return 0

    if member.output_folder:
        shares_output_folder = member.output_folder == run.output_folder
    else:
        shares_output_folder = member.output_dir is not None and member.output_dir == run.output_dir
    if shares_output_folder and (fit or not any(_contradicts(other, training) for other in known)):
        fit += _FIT_OF_THE_OUTPUT_FOLDER
    return fit


def _begins_otherwise(first: Training, second: Training) -> bool:
    """Return whether two logs begin at the same steps with other losses. That spares most comparisons in a sweep."""
    if "loss" not in first.series or "loss" not in second.series:
        return False
    first_loss = first.series["loss"]
    second_loss = second.series["loss"]
    if first_loss.steps[:_FIRST_ROWS].tolist() != second_loss.steps[:_FIRST_ROWS].tolist():
        return False
    pairs = zip(first_loss.values[:_FIRST_ROWS].tolist(), second_loss.values[:_FIRST_ROWS].tolist(), strict=True)
    return all(abs(one - other) > _MORE_THAN_ROUNDING * max(abs(one), 1) for one, other in pairs)


def _has_namesake(member: LooseTraining, run: Group) -> bool:
    name = name_within_run(member.path)
    return any(other.path != member.path and name_within_run(other.path) == name for other in run.members)


def has_same_values(first: Training, second: Training) -> bool:
    """Return whether two logs agree, and in more than a sweep's runs share: the schedule and the untrained scores."""
    if not same_training(first, second):
        return False
    if not (first.origin.can_be_lined_up and second.origin.can_be_lined_up):
        return True
    for name in first.series.keys() & second.series.keys():
        series = first.series[name]
        is_measured = series.prefix is not None or "loss" in name or "reward" in name
        shared_steps = np.intersect1d(series.steps, second.series[name].steps)
        if is_measured and (shared_steps > 0).any():
            return True
    return False


def _contradicts(first: Training, second: Training) -> bool:
    if not plans_agree(first, second):
        return True
    if first.origin.can_be_lined_up and second.origin.can_be_lined_up:
        both_ended = first.summary is not None and second.summary is not None
        return logs_agree(first, second) is False or (both_ended and first.step != second.step)
    return "loss" in first.series and "loss" in second.series


def _join_as_abandoned_launch(run: Group, known_runs: list[Group]) -> bool:
    """Move a new run's trainings to a known run if they are its earlier launches, and return whether they were.

    What a launch logged past the checkpoint of its resume is not in the state, so the two differ from there on.
    """
    for known in known_runs:
        if known.own_training is None:
            continue
        for resume in known.trainings[1:]:
            if any(_is_earlier_launch(training, resume, known.own_training) for training in run.trainings):
                known.members += run.members
                return True
    return False


def _is_earlier_launch(launch: Training, resume: Training, whole: Training) -> bool:
    if not fit_as_a_resume(launch, resume):
        return False
    resumed_at = first_step(resume)
    kept = {name: series.where(series.steps < resumed_at) for name, series in launch.series.items()}
    return has_same_values(whole, replace(launch, series=kept))
