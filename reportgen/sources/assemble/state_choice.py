"""Chooses the state that describes the run. The Trainer never clears its folder, so there may be several."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from reportgen.errors import InputError
from reportgen.run import Run
from reportgen.sources.assemble.history import run_of
from reportgen.sources.assemble.merge import logs_agree
from reportgen.sources.assemble.ownership import FileTimes
from reportgen.sources.assemble.placement import place_rows
from reportgen.sources.file_names import checkpoint_step, is_checkpoint, short_name
from reportgen.sources.formats.kinds import LOG_KINDS, is_earlier_copy
from reportgen.sources.formats.launch import Launch
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.source import Source
from reportgen.sources.values import limits_explained
from reportgen.wording import listing

# Two trainings differ in nearly every row, if only in an evaluation's run time, so a sample tells them apart.
_ROWS_COMPARED = 200


@dataclass(eq=False)
class Training:
    """The states that one training left. `path`, `launch` and `run` are those of the one that reaches furthest."""

    path: Path
    launch: Launch
    run: Run
    paths: list[Path]

    @property
    def reach(self) -> tuple[int, bool]:
        """Return a sort key: the step that the state reaches, and then whether it is whole."""
        if self.run.damage:
            return self.run.damage.reached or 0, False
        return self.run.global_step or 0, True

    @property
    def is_finished_root(self) -> bool:
        return not is_checkpoint(self.path.parent.name) and self.run.has_ended

    @property
    def saves(self) -> list[int]:
        """Return the steps of its checkpoints."""
        return [step for path in self.paths if (step := checkpoint_step(path.parent.name))]


@dataclass
class States:
    trainings: list[Training] = field(default_factory=list)
    errors: list[InputError] = field(default_factory=list)
    troubles: dict[Path, str] = field(default_factory=dict)
    """What is wrong with each state that might have reached further than the others."""


@dataclass(frozen=True)
class ChosenState:
    training: Training
    others: list[Training]
    is_a_guess: bool
    """Whether nothing shows that it is newer than the others."""
    notices: list[str]


def read_states(source: Source, file_reader: HashingReader) -> States:
    """Sort a run's states into trainings. One that only repeats the beginning of another is not parsed."""
    states = States()
    for path in source.files.states:
        if home := next((one for one in states.trainings if is_earlier_copy(path, one.paths[-1])), None):
            home.paths.append(path)
            continue
        at_most = checkpoint_step(path.parent.name)
        is_behind = at_most is not None and any((at_most, True) <= one.reach for one in states.trainings)
        try:
            with limits_explained(path):
                (launch,) = LOG_KINDS["state"].read(path, file_reader)
                _add(Training(path, launch, run_of(launch, path, source.name), [path]), states.trainings)
            trouble = "is cut off" if launch.cut_off else None
        except InputError as error:
            states.errors.append(error)
            trouble = error.cause
        if trouble and not is_behind:
            states.troubles[path] = trouble
    return states


def choose_state(states: States, latest_logs: Sequence[Run], times: FileTimes) -> ChosenState:
    """Return the newest training. Without evidence, that is a finished one in the root, or else the furthest."""

    def precedence(one: Training) -> tuple[bool, bool, tuple[int, bool]]:
        return any(logs_agree(one.run, log) for log in latest_logs), one.is_finished_root, one.reach

    chosen, *rivals = sorted(states.trainings, key=precedence, reverse=True)
    for rival in rivals:
        if _is_newer(rival, chosen, times):
            chosen = rival
    others = [one for one in states.trainings if one is not chosen]
    is_backed = not others or any(precedence(chosen)[:2]) or all(_is_newer(chosen, one, times) for one in others)
    used = short_name(chosen.path)
    notices = [
        f"{used} was used, because {short_name(path)} {trouble}."
        for path, trouble in states.troubles.items()
        if path != chosen.path
    ]
    if others:
        homes = listing([short_name(one.path).partition("/")[0] for one in others])
        choice = "Nothing shows which is newer, so name a checkpoint to choose." if not is_backed else ""
        notices.append(f"{used} was used. Another launch left {homes} here, of another training. {choice}".strip())
    return ChosenState(chosen, others, not is_backed, notices)


def _add(state: Training, trainings: list[Training]) -> None:
    for training in trainings:
        earlier, later = sorted([state, training], key=lambda one: one.reach)
        # States with one logging interval and no step in common were cut down, and contradict each other nowhere.
        logs_alike = later.run.header.logging_steps == earlier.run.header.logging_steps
        is_cut_down = logs_alike and not earlier.is_finished_root and logs_agree(later.run, earlier.run) is None
        if _continues(later.launch, earlier) or is_cut_down:
            training.path, training.launch, training.run = later.path, later.launch, later.run
            training.paths.append(state.path)
            return
    trainings.append(state)


def _continues(later: Launch, earlier: Training) -> bool:
    """Return whether `later` repeats the rows of `earlier` in their places, as the state of a resumed launch does."""
    on_curve = np.flatnonzero(place_rows(earlier.launch).steps >= 0)
    if not len(on_curve):
        return not earlier.is_finished_root
    sample = on_curve[np.linspace(0, len(on_curve) - 1, _ROWS_COMPARED).astype(np.int64)]
    own, theirs = (
        [sorted(row.items()) for row in launch.rows_at(sample).values()] for launch in (later, earlier.launch)
    )
    return repr(own) == repr(theirs)  # As text, NaN equals NaN.


def _is_newer(one: Training, other: Training, times: FileTimes) -> bool:
    if _would_have_replaced(other, one) != _would_have_replaced(one, other):
        return _would_have_replaced(other, one)
    return times.is_older_than(other.path, one.run, one.path)


def _would_have_replaced(one: Training, other: Training) -> bool:
    """Return whether one training saved at the step of a checkpoint of the other, which must then have come later."""
    header, end = one.run.header, one.reach[0]
    regular = [step for step in one.saves if step != one.run.max_steps] or one.saves
    # The state has a save_steps even if it saved by epoch. Before 4.32 it has none, and we assume an equal interval.
    intervals = [header.save_steps or 1, round(end / header.epoch) if header.epoch else 0]
    interval = next((size for size in intervals if size and regular and not any(step % size for step in regular)), 0)
    return bool(interval) and any(step < end and step % interval == 0 for step in other.saves)
