"""Reads all files of a Source into one Run. The docstring of this package explains the steps, with an example.

Once the logs are joined, this module reads what lies beside them: the setup, results, predictions, checkpoints and
weights. It also records which files the run was read from.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from reportgen.errors import InputError
from reportgen.run import Inputs, Run, Setup
from reportgen.sources.assemble.make_run import SideFacts, make_run
from reportgen.sources.assemble.merge import merge_setups
from reportgen.sources.assemble.ownership import FileTimes, Ownership, hash_of_training
from reportgen.sources.assemble.saves import half_saved_notices, has_unexplained_weights, last_save, read_saved_weights
from reportgen.sources.assemble.state_choice import ChosenState, States, choose_state, read_states
from reportgen.sources.assemble.trainings import (
    latest_training,
    only_repeats,
    other_trainings_notices,
    read_logs,
    unused_files,
)
from reportgen.sources.file_names import is_checkpoint, name_within_run
from reportgen.sources.formats.launch import Ending
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.setup.predictions import recorded_predictions, saved_predictions
from reportgen.sources.setup.side_files import SideFiles
from reportgen.sources.source import Source
from reportgen.sources.training import Training
from reportgen.sources.unused.notices import UnusedFiles, account_for_files


class _JoinedLogs(NamedTuple):
    """The latest training, as its logs describe it."""

    training: Training
    main_log: Path
    """The first of the training's sources. The side files are compared with this one."""
    state: ChosenState | None
    """The run's state. It is None if there is none, or if the states are of an older training than another log."""
    notices: list[str]
    """Those about the other trainings, and about the choice of a state."""
    unused: dict[str, str]
    """Why each of the other logs was of no use, by its name within the run."""


def read_run(source: Source, file_reader: HashingReader | None = None) -> Run:
    """Return the run that the files describe. Raise an InputError if none of them is a usable log."""
    if source.given:
        return replace(source.given.run, name=source.name)
    file_reader = file_reader or HashingReader(dict(source.files.parsed))
    times = FileTimes(source.cached.too_old, source.cached.accepted)
    side_files = SideFiles(file_reader)

    states = read_states(source, file_reader)
    logged, main_log, state, log_notices, reasons = _join_logs(source, states, side_files, times)

    ownership = Ownership(logged, main_log, side_files, times, source.files.side_files)
    setup = logged.setup
    if state:
        ownership.states = state.states.paths
    elif main_log.suffix == ".ipynb":
        # A notebook shows only the arguments that were typed, and its cells may have been edited since they ran.
        setup = merge_setups(_read_setup(source, None, ownership), setup)
    else:
        # What a log says of its own launch takes priority over files that another training may have left.
        setup = merge_setups(setup, _read_setup(source, None, ownership))

    ownership.general_objection = _objection_to_the_root(states, state)
    results = ownership.results([path for path in source.files.side_files if _is_beside_the_log(path, state)])
    predictions = saved_predictions(source, side_files, ownership.owns_predictions)
    callbacks_predictions = recorded_predictions(source, setup, side_files)

    training = replace(logged, setup=setup, ending=_final_ending(logged, source, state))
    saved_weights = read_saved_weights(training, source, state, side_files)

    unused = account_for_files(source, file_reader, reasons, partial(only_repeats, logged, source))
    side = SideFacts(
        setup=setup,
        results=tuple(results),
        foreign_results=tuple(ownership.left_out),
        predictions=predictions,
        recorded_predictions=callbacks_predictions,
        remembered_predictions=source.cached.predictions,
        saved_weights=saved_weights,
        has_unexplained_weights=has_unexplained_weights(training, source, state),
        has_final_state=_state_reaches_the_end(training, state),
        last_save=last_save(training, source, state),
        search_notices=source.files.notices,
        notices=(
            *log_notices,
            *half_saved_notices(logged, source),
            *side_files.notices,
            *unused.notices,
        ),
        inputs=_list_inputs(source, file_reader, times, logged, unused),
    )
    return make_run(source.name, training, side)


def read_training(source: Source, file_reader: HashingReader) -> Training:
    """Return the training that a run's logs describe, without reading its results, predictions or weights."""
    times = FileTimes(source.cached.too_old, source.cached.accepted)
    states = read_states(source, file_reader)
    return _join_logs(source, states, SideFiles(file_reader), times).training


# The logs


def _join_logs(
    source: Source,
    states: States,
    side_files: SideFiles,
    times: FileTimes,
) -> _JoinedLogs:
    """Read the other logs, choose a state, and join all that belong to the latest training."""
    file_reader = side_files.file_reader
    logs = read_logs(source, file_reader, has_state=bool(states.trainings))

    state = None
    in_the_state = []
    if states.trainings:
        state = choose_state(states, logs.latest_of_each_kind, times)
        in_the_state = [*state.states.earlier, _add_setup_to_state(source, state, side_files, times)]
    else:
        logs.errors = states.errors[:1] + logs.errors

    latest = latest_training(in_the_state, logs)
    if latest is None:
        if logs.errors:
            raise logs.errors[0]
        raise InputError(source.files.place, "has log files, but none contains a training log")
    training, other_files, _ = latest

    # The files of other trainings are inputs too, because they took part in the choice of this one.
    file_reader.used.update(training.sources, other_files)
    notices = other_trainings_notices(latest)
    unused = unused_files(training, other_files, logs)

    main_log = next(path for path in source.paths if name_within_run(path) == training.sources[0])
    if state is None or main_log != state.states.path:
        return _JoinedLogs(training, main_log, None, notices, unused)

    file_reader.use(*[other.path for other in state.others])
    file_reader.use(*states.problems)
    return _JoinedLogs(training, main_log, state, notices + state.notices, unused)


def _state_reaches_the_end(training: Training, state: ChosenState | None) -> bool:
    if state is None:
        return False
    return state.states.training.step >= training.step


# The side files


def _add_setup_to_state(
    source: Source,
    state: ChosenState,
    side_files: SideFiles,
    times: FileTimes,
) -> Training:
    """Return the state's training with its setup, which other logs are then compared with and merged into."""
    chosen = state.states
    ownership = Ownership(chosen.training, chosen.path, side_files, times, source.files.side_files, chosen.paths)
    return replace(chosen.training, setup=_read_setup(source, state, ownership))


def _read_setup(source: Source, state: ChosenState | None, ownership: Ownership) -> Setup:
    """Return the setup that the callback knows, or else that of the side files. A cached setup takes priority."""
    setup = source.options.setup or ownership.setup(_setup_candidates(source, state))
    if source.cached.setup:
        return merge_setups(source.cached.setup, setup)
    return setup


def _setup_candidates(source: Source, state: ChosenState | None) -> list[Path]:
    """Return the side files of the state's own folder, the root and the training's other checkpoints, in that order."""
    if state is None:
        return [path for path in source.files.side_files if _is_beside_the_log(path, None)]

    own_folders = {path.parent for path in state.states.paths}
    beside_the_state = []
    elsewhere = []
    for path in source.files.side_files:
        if path.parent == state.states.path.parent:
            beside_the_state.append(path)
        elif path.parent in own_folders or _is_beside_the_log(path, state):
            elsewhere.append(path)
    return beside_the_state + elsewhere


def _is_beside_the_log(path: Path, state: ChosenState | None) -> bool:
    """Return whether a file lies in the run's root, or in the checkpoint whose state is used."""
    if not is_checkpoint(path.parent.name):
        return True
    return state is not None and path.parent == state.states.path.parent


def _objection_to_the_root(states: States, state: ChosenState | None) -> str:
    """Return what speaks against the results in the root, if the state there is not the one that is used."""
    if state and not is_checkpoint(state.states.path.parent.name):
        return ""

    root_has_a_state = False
    for training in states.trainings:
        if not all(is_checkpoint(path.parent.name) for path in training.paths):
            root_has_a_state = True
    if root_has_a_state or len(states.trainings) > 1:
        return "it may belong to an earlier training in the same folder"
    return ""


# The ending


def _final_ending(training: Training, source: Source, state: ChosenState | None) -> Ending:
    """Return the ending of the logs, corrected by what the callback and the state show."""
    ending = training.ending
    if source.options.error:
        # Its patterns take a while to compile.
        from reportgen.sources.formats.console.endings import crash_in

        if crash := crash_in(source.options.error):
            ending = replace(ending, crash=replace(crash, step=ending.step), sign="missing")

    if training.has_ended and state and not _state_reaches_the_end(training, state):
        # The state is from before the end, so a later checkpoint may have replaced its choice of the best.
        ending = replace(ending, best=None)
    return ending


# The record of what was read


def _list_inputs(
    source: Source, file_reader: HashingReader, times: FileTimes, training: Training, unused: UnusedFiles
) -> Inputs:
    """Return what a later build needs to see whether the files have changed."""
    # A file that is missing from a clone stays an input, under the hash that the last build recorded.
    file_reader.hashes.update(source.cached.hashes)
    file_reader.used.update(source.cached.hashes)

    hashes = file_reader.hashes
    passed_over = hashes.keys() - file_reader.used
    return Inputs(
        used={name: hashes[name] for name in sorted(file_reader.used)},
        passed_over={name: hashes[name] for name in sorted(passed_over)} | unused.copies,
        unused=unused.named,
        too_old=sorted(set(times.decisions)),
        training=hash_of_training(training),
    )
