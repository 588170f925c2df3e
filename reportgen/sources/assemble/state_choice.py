"""Chooses the state that describes the run. The Trainer never clears its folder, so there may be several.

Usually all states are of one training, each repeats the rows of the one before, and the one that reaches furthest is
used. But a second training in the same folder replaces only the checkpoints whose steps it reaches:

    checkpoint-100    second training
    checkpoint-200    second training
    checkpoint-300    first training

So `read_states` first groups the states by training, and `choose_state` then picks the newest training. Here that is
the second: the first passed steps 100 and 200, and would have replaced both checkpoints if it had come later.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from reportgen.errors import InputError
from reportgen.notices import with_hint
from reportgen.run import DEFAULT_SAVE_STEPS, Ints
from reportgen.sources.assemble.merge import logs_agree
from reportgen.sources.assemble.ownership import FileTimes
from reportgen.sources.assemble.placement import place_rows
from reportgen.sources.assemble.trainings import GUESS_NOTICE, join
from reportgen.sources.file_names import checkpoint_step, is_checkpoint, name_within_run
from reportgen.sources.formats.kinds import LOG_KINDS, is_earlier_copy
from reportgen.sources.formats.launch import Launch
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.source import Source
from reportgen.sources.training import Training
from reportgen.sources.values import as_step, explain_exceeded_limits
from reportgen.wording import listing_with_verb

# Two trainings differ in nearly every row, if only in an evaluation's run time, so a sample tells them apart.
_ROWS_COMPARED = 200


class _Reach(NamedTuple):
    """How far a state gets. As a sort key, it puts a whole state after one that is cut off at the same step."""

    step: int
    is_whole: bool


@dataclass(eq=False)
class TrainingStates:
    """The states that one training left. All fields but `paths` are of the one that reaches furthest."""

    path: Path
    launch: Launch
    training: Training
    earlier: list[Training]
    """The trainings whose rows come before it in the same file, as they may in a log that was pieced together."""
    paths: list[Path]
    """All of its states, in the order in which they were found."""

    @property
    def reach(self) -> _Reach:
        if self.training.damage:
            return _Reach(self.training.damage.reached or 0, is_whole=False)
        return _Reach(self.training.step, is_whole=True)

    @property
    def is_finished_root(self) -> bool:
        """Return whether the state lies outside the checkpoints, and shows that training ended normally."""
        return not is_checkpoint(self.path.parent.name) and self.training.has_ended

    @property
    def checkpoint_steps(self) -> list[int]:
        steps = []
        for path in self.paths:
            if step := checkpoint_step(path.parent.name):
                steps.append(step)
        return steps


@dataclass
class States:
    """All states of a run, grouped by training."""

    trainings: list[TrainingStates] = field(default_factory=list)
    errors: list[InputError] = field(default_factory=list)
    problems: dict[Path, str] = field(default_factory=dict)
    """What is wrong with each state that might have reached further than the others."""


class ChosenState(NamedTuple):
    """The training whose state describes the run."""

    states: TrainingStates
    others: list[TrainingStates]
    is_a_guess: bool
    """Whether nothing shows that it is newer than the others."""
    notices: list[str]


# Grouping the states


def read_states(source: Source, file_reader: HashingReader) -> States:
    """Sort a run's states into trainings. One that only repeats the beginning of another is not parsed."""
    states = States()
    for path in source.files.states:
        if group := _training_that_repeats(path, states.trainings):
            group.paths.append(path)
            continue

        is_behind = _is_behind(path, states.trainings)
        try:
            with explain_exceeded_limits(path):
                (launch,) = LOG_KINDS["state"].read(path, file_reader)
                *earlier, training = join([launch], path)
                _add_state(TrainingStates(path, launch, training, earlier, [path]), states.trainings)
            problem = "is truncated" if launch.ending.is_cut_off else None
        except InputError as error:
            states.errors.append(error)
            problem = error.cause
        if problem and not is_behind:
            states.problems[path] = problem
    return states


def _training_that_repeats(path: Path, trainings: list[TrainingStates]) -> TrainingStates | None:
    """Return the training that has this state's rows, if a quick look at the bytes can show that."""
    for group in trainings:
        if is_earlier_copy(path, group.paths[-1]):
            return group
    return None


def _is_behind(path: Path, trainings: list[TrainingStates]) -> bool:
    """Return whether the name of a state's checkpoint shows that it cannot reach further than those already read."""
    step = checkpoint_step(path.parent.name)
    if step is None:
        return False
    best_case = _Reach(step, is_whole=True)
    return any(best_case <= group.reach for group in trainings)


def _add_state(state: TrainingStates, trainings: list[TrainingStates]) -> None:
    """Add a single state to the training that it belongs to, or else append it as a new training."""
    for group in trainings:
        if state.reach <= group.reach:
            earlier, later = state, group
        else:
            earlier, later = group, state

        if _continues(later, earlier) or _is_cut_down(later, earlier):
            group.path = later.path
            group.launch = later.launch
            group.training = later.training
            group.earlier = later.earlier
            group.paths.append(state.path)
            return
    trainings.append(state)


def _continues(later: TrainingStates, earlier: TrainingStates) -> bool:
    """Return whether `later` repeats the rows of `earlier` in their places, as the state of a resumed launch does."""
    on_curve = np.flatnonzero(place_rows(earlier.launch).steps >= 0)
    if not len(on_curve):
        return not earlier.is_finished_root
    evenly_spaced = np.linspace(0, len(on_curve) - 1, _ROWS_COMPARED).astype(np.int64)
    sample = on_curve[evenly_spaced]
    return _rows_as_text(later.launch, sample) == _rows_as_text(earlier.launch, sample)


def _rows_as_text(launch: Launch, positions: Ints) -> str:
    """Return the rows at these positions in a form that can be compared. As text, NaN equals NaN."""
    rows = launch.rows_at(positions).values()
    return repr([sorted(row.items()) for row in rows])


def _is_cut_down(later: TrainingStates, earlier: TrainingStates) -> bool:
    """Return whether two states seem to be of one training, from whose log rows were removed.

    Such states have the same logging interval and no step in common, so they contradict each other nowhere.
    """
    if later.training.plan.logging_steps != earlier.training.plan.logging_steps:
        return False
    return not earlier.is_finished_root and logs_agree(later.training, earlier.training) is None


# Choosing a training


def choose_state(states: States, latest_logs: Sequence[Training], times: FileTimes) -> ChosenState:
    """Return the newest training. `latest_logs` has the latest training in each other kind of log.

    The first choice is a training that agrees with one of those logs, then a finished one in the root, and then the one
    that reaches furthest. Evidence that another training is newer overrules that choice.
    """

    def agrees_with_a_log(group: TrainingStates) -> bool:
        return any(logs_agree(group.training, log) for log in latest_logs)

    def precedence(group: TrainingStates) -> tuple[bool, bool, _Reach]:
        return agrees_with_a_log(group), group.is_finished_root, group.reach

    chosen, *rivals = sorted(states.trainings, key=precedence, reverse=True)
    for rival in rivals:
        if _is_newer(rival, chosen, times):
            chosen = rival
    others = [group for group in states.trainings if group is not chosen]

    is_a_guess = not agrees_with_a_log(chosen) and not all(_is_newer(chosen, other, times) for other in others)

    notices = _problem_notices(chosen, states.problems)
    if others:
        notices.append(_other_trainings_notice(chosen, others, is_a_guess))
    return ChosenState(chosen, others, is_a_guess, notices)


def _is_newer(group: TrainingStates, other: TrainingStates, times: FileTimes) -> bool:
    """Return whether a training is known to be newer than another, by their checkpoints or else by their file times."""
    seems_newer = _would_have_replaced(other, group)
    seems_older = _would_have_replaced(group, other)
    if seems_newer != seems_older:
        return seems_newer
    return times.is_older_than(other.path, group.training, group.path)


def _would_have_replaced(group: TrainingStates, other: TrainingStates) -> bool:
    """Return whether a training saved at the step of a checkpoint of the other, which must then have come later."""
    interval = _save_interval(group)
    if interval is None:
        return False
    last_step = group.reach.step
    return any(step < last_step and step % interval == 0 for step in other.checkpoint_steps)


def _save_interval(group: TrainingStates) -> int | None:
    """Return a number of steps at whose every multiple a training is known to have saved, or None."""
    training = group.training
    save_steps = training.plan.save_steps
    # The Trainer saves at the last step whatever its interval is, so that checkpoint shows nothing.
    regular_steps = [step for step in group.checkpoint_steps if step != training.plan.max_steps]
    if not regular_steps:
        # A state has a save_steps under every strategy, so only a value that the user has set shows anything.
        return None if save_steps == DEFAULT_SAVE_STEPS else save_steps

    # The true interval divides every checkpoint's step. It is save_steps, or the length of an epoch.
    common_interval = math.gcd(*regular_steps)
    candidates = [save_steps]
    if training.ending.epoch and training.plan.counts_epochs:
        candidates.append(as_step(round(group.reach.step / training.ending.epoch, 0)))
    fitting = [interval for interval in candidates if interval and common_interval % interval == 0]
    if not save_steps or not fitting:
        return common_interval
    return math.lcm(*fitting)


def _problem_notices(chosen: TrainingStates, problems: dict[Path, str]) -> list[str]:
    used = name_within_run(chosen.path)
    notices = []
    for path, problem in problems.items():
        if path != chosen.path:
            notices.append(f"{used} was used, because {name_within_run(path)} {problem}.")
    return notices


def _other_trainings_notice(chosen: TrainingStates, others: list[TrainingStates], is_a_guess: bool) -> str:
    used = name_within_run(chosen.path)
    # This gives the folder for a checkpoint, and the file's name for a state in the root.
    places = [name_within_run(other.path).partition("/")[0] for other in others]
    notice = f"{used} was used. {listing_with_verb(places)} from another training."
    if is_a_guess:
        return with_hint(f"{notice} {GUESS_NOTICE}", "To choose a training, pass one of its checkpoints.")
    return notice
