"""Reads all files of a Source into one Run. The docstring of this package explains the steps, with an example.

Once the logs are joined, this module adds what lies beside them: the setup, results, predictions, checkpoints and
weights. It then has private text removed from the keys, and records which files the run was read from.
"""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from reportgen.errors import InputError, unreadable
from reportgen.run import UNFINISHED, Inputs, Run, Setup
from reportgen.sources.assemble.eval_size import eval_sizes
from reportgen.sources.assemble.merge import merge_setups
from reportgen.sources.assemble.ownership import FileTimes, Ownership, hash_of_training
from reportgen.sources.assemble.public_keys import remove_private_text
from reportgen.sources.assemble.state_choice import ChosenState, States, choose_state, read_states
from reportgen.sources.assemble.trainings import (
    latest_training,
    left_out_notices,
    read_logs,
    unused_files,
)
from reportgen.sources.file_names import STATE, checkpoint_step, is_checkpoint, name_within_run
from reportgen.sources.formats.kinds import is_earlier_copy
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.setup.predictions import saved_predictions
from reportgen.sources.setup.side_files import SideFiles
from reportgen.sources.source import Source
from reportgen.sources.weights.files import INPUT_NAME, weight_files

_DEFECTS_OF_AN_UNFINISHED_SAVE = ("cut-off", "missing-shard", "no-index")


class _JoinedLogs(NamedTuple):
    """The latest training, as its logs describe it."""

    run: Run
    main_log: Path
    """The first of the run's sources. The side files are compared with this one."""
    state: ChosenState | None
    """The run's state. It is None if there is none, or if the states are of an older training than another log."""
    notices: list[str]


def read_run(source: Source, file_reader: HashingReader | None = None) -> Run:
    """Return the run that the files describe. Raise an InputError if none of them is a usable log."""
    file_reader = file_reader or HashingReader(dict(source.files.parsed))
    times = FileTimes(source.cached.too_old, source.cached.accepted)
    side_files = SideFiles(file_reader)

    states = read_states(source, file_reader)
    run, main_log, state, notices = _join_logs(source, states, side_files, times)

    ownership = Ownership(run, main_log, side_files, times, source.files.side_files)
    if state:
        ownership.states = state.training.paths
    else:
        # What a log says of its own launch takes priority over files that another training may have left.
        run = replace(run, setup=merge_setups(run.setup, _read_setup(source, None, ownership)))
    ownership.general_objection = _objection_to_the_root(states, state)
    run = _add_results_and_predictions(run, source, state, ownership)

    run = _add_callback_error(run, source)
    run = _record_last_save(run, source, state)
    run = replace(run, notices=tuple(dict.fromkeys([*notices, *side_files.notices])))
    run = remove_private_text(run)
    run = _add_saved_weights(run, source, state, file_reader)

    # A file that is missing from a clone stays an input, under the hash that the last build recorded.
    file_reader.hashes.update(source.cached.hashes)
    file_reader.used.update(source.cached.hashes)
    return replace(
        run,
        has_final_state=_state_reaches_the_end(run, state),
        has_unexplained_weights=_has_unexplained_weights(run, source, state),
        eval_sizes=eval_sizes(run),
        inputs=_list_inputs(file_reader, times, ownership.run),
    )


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
    run_of_state = None
    if states.trainings:
        state = choose_state(states, logs.latest_of_each_kind, times)
        run_of_state = _add_setup_to_state(source, state, side_files, times)
    else:
        logs.errors = states.errors[:1] + logs.errors

    run, other_files = latest_training(run_of_state, logs)
    if run is None:
        if logs.errors:
            raise logs.errors[0]
        raise InputError(source.files.place, "has logs, but none holds a row of the Trainer's")

    # A file that a notice names is an input too, because the notice is part of the report.
    unused = unused_files(run, other_files, logs)
    file_reader.used.update(run.sources, other_files, unused.keys() & file_reader.hashes.keys())
    notices = [
        *source.files.notices,
        *run.notices,
        *left_out_notices(other_files, unused),
        *_half_saved_notices(run, source),
    ]

    main_log = next(path for path in source.paths if name_within_run(path) == run.sources[0])
    if state is None or main_log != state.training.path:
        return _JoinedLogs(run, main_log, None, notices)

    file_reader.use(*[other.path for other in state.others])
    file_reader.use(*states.problems)
    return _JoinedLogs(run, main_log, state, notices + state.notices)


def _half_saved_notices(run: Run, source: Source) -> list[str]:
    """Return a notice if the run was cut off while it saved a checkpoint. Only the latest such checkpoint is named."""
    if run.has_ended:
        return []
    last_saved = max(source.files.saved_steps, default=0)
    for step in reversed(source.files.half_saved_steps):
        if last_saved < step <= (run.global_step or 0):
            reason = f"it has no {STATE}, which is written last"
            return [f"checkpoint-{step} does not count as saved: {reason}."]
    return []


def _state_reaches_the_end(run: Run, state: ChosenState | None) -> bool:
    if state is None:
        return False
    return (state.training.run.global_step or 0) >= (run.global_step or 0)


# The side files


def _add_setup_to_state(
    source: Source,
    state: ChosenState,
    side_files: SideFiles,
    times: FileTimes,
) -> Run:
    """Return the state's run with its setup, which other logs are then compared with and merged into."""
    training = state.training
    ownership = Ownership(
        run=training.run,
        log=training.path,
        side_files=side_files,
        times=times,
        files=source.files.side_files,
        states=training.paths,
    )
    return replace(training.run, setup=_read_setup(source, state, ownership))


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

    own_folders = {path.parent for path in state.training.paths}
    beside_the_state = []
    elsewhere = []
    for path in source.files.side_files:
        if path.parent == state.training.path.parent:
            beside_the_state.append(path)
        elif path.parent in own_folders or _is_beside_the_log(path, state):
            elsewhere.append(path)
    return beside_the_state + elsewhere


def _is_beside_the_log(path: Path, state: ChosenState | None) -> bool:
    """Return whether a file lies in the run's root, or in the checkpoint whose state is used."""
    if not is_checkpoint(path.parent.name):
        return True
    return state is not None and path.parent == state.training.path.parent


def _objection_to_the_root(states: States, state: ChosenState | None) -> str:
    """Return what speaks against the results in the root, if the state there is not the one that is used."""
    if state and not is_checkpoint(state.training.path.parent.name):
        return ""

    root_has_a_state = False
    for training in states.trainings:
        if not all(is_checkpoint(path.parent.name) for path in training.paths):
            root_has_a_state = True
    if root_has_a_state or len(states.trainings) > 1:
        return "it may be from an earlier launch, whose state is in this folder too"
    return ""


def _add_results_and_predictions(
    run: Run,
    source: Source,
    state: ChosenState | None,
    ownership: Ownership,
) -> Run:
    files = [path for path in source.files.side_files if _is_beside_the_log(path, state)]
    results = ownership.results(files)

    predictions = None
    if not source.cached.predictions:
        predictions = saved_predictions(source, ownership.side_files, ownership.owns_predictions)

    return replace(
        run,
        final=(*run.final, *results),
        foreign_results=tuple(ownership.left_out),
        predictions=predictions,
        remembered_predictions=source.cached.predictions,
    )


# The ending and the checkpoints


def _add_callback_error(run: Run, source: Source) -> Run:
    """End the run with the error that the callback saw, if it saw one."""
    if not source.options.error:
        return run
    # Its patterns take a while to compile.
    from reportgen.sources.formats.console.endings import crash_in

    crash = crash_in(source.options.error)
    if not crash:
        return run
    return replace(run, crash=replace(crash, step=run.global_step), end_sign="missing")


def _record_last_save(run: Run, source: Source, state: ChosenState | None) -> Run:
    """Set `last_save` to the step of the last checkpoint if an unfinished log goes on past it, and else to None."""
    logged_save = run.last_save
    run = replace(run, last_save=None)
    reached = run.global_step or 0

    # The state that the callback writes after an error was never saved with weights.
    states_have_weights = source.options.error is None
    state_step = None
    if state and states_have_weights:
        state_step = state.training.run.global_step
    if state_step is not None and reached <= state_step:
        return run

    if run.has_ended:
        if state:
            # The state is from before the end, so a later checkpoint may have replaced its choice of the best.
            return replace(run, header=replace(run.header, best=None))
        return run
    if run.status == "unknown":
        return run

    files = source.files
    if files.states and states_have_weights:
        # A checkpoint past the chosen state is damaged, or belongs to another training.
        candidates = [state_step]
    elif files.states or files.saved_steps or files.half_saved_steps:
        candidates = list(files.saved_steps)
    else:
        # The output folder is not at hand, so only the log can tell.
        candidates = [logged_save]
    saves = [step for step in candidates if step and step <= reached]
    return replace(run, last_save=max(saves, default=0))


# The weights


def _add_saved_weights(
    run: Run,
    source: Source,
    state: ChosenState | None,
    file_reader: HashingReader,
) -> Run:
    """Return the run with its `saved_weights`. Files that cannot be read give a notice instead."""
    folder = source.files.weights_folder
    listed = source.files.listed_weights
    weights = weight_files(folder, listed)
    if INPUT_NAME in source.cached.hashes:
        return replace(run, saved_weights=source.cached.weights)
    if weights is None or folder is None:
        return run
    # Many runs have no weights, and can spare the import.
    from reportgen.sources.weights.comparison import saved_weights

    foreign_folders = _folders_of_other_trainings(state)
    checkpoints = {}
    if not is_checkpoint(folder.absolute().name):
        checkpoints = _own_checkpoints(run, source, state, folder)

    try:
        file_reader.hashes[INPUT_NAME] = weights.fingerprint()
        file_reader.used.add(INPUT_NAME)
        saved = saved_weights(weights, run, checkpoints, foreign_folders - {folder}, listed)
    except InputError as error:
        return _add_unchecked_notice(run, error)
    except OSError as error:
        return _add_unchecked_notice(run, unreadable(weights.files[0].path, error))

    # Under --watch, the final save may be under way.
    if source.options.is_watched and saved.defect in _DEFECTS_OF_AN_UNFINISHED_SAVE:
        return run
    return replace(run, saved_weights=saved)


def _add_unchecked_notice(run: Run, error: InputError) -> Run:
    notice = f"{Path(error.where).name} was not checked: it {error.cause}."
    return replace(run, notices=(*run.notices, notice))


def _folders_of_other_trainings(state: ChosenState | None) -> set[Path]:
    folders: set[Path] = set()
    if state:
        for training in state.others:
            folders.update(path.parent for path in training.paths)
    return folders


def _own_checkpoints(
    run: Run,
    source: Source,
    state: ChosenState | None,
    root: Path,
) -> dict[int, Path]:
    """Return the folder of each checkpoint of this training, by its step."""
    listed = source.files.listed_weights
    files = listed or root.glob(f"*checkpoint*/{STATE}")
    folders = {path.parent for path in files} - _folders_of_other_trainings(state)

    checkpoints = {}
    for folder in sorted(folders, reverse=True):  # `checkpoint-100` then replaces a leftover `tmp-checkpoint-100`.
        if folder.parent != root:
            continue
        state_path = folder / STATE
        step = checkpoint_step(folder.name)
        if state:
            if state_path == state.training.path:  # The name `last-checkpoint` has no step.
                step = state.training.run.global_step
            # Where a state was named by itself, those of its checkpoints have not been read.
            is_unread = listed is None and state_path not in source.files.states
            if is_unread and not is_earlier_copy(state_path, state.training.path):
                continue
        if step and step <= (run.global_step or 0):
            checkpoints[step] = folder
    return checkpoints


def _has_unexplained_weights(run: Run, source: Source, state: ChosenState | None) -> bool:
    """Return whether the root has weights that may be newer than the log, or those of another training."""
    if not source.files.weights_in_root:
        return False
    # The Trainer skips a push while another runs, and may have saved its final model since.
    if run.status in UNFINISHED and run.sources != (STATE,):
        return True
    return state is not None and state.is_a_guess


# The record of what was read


def _list_inputs(file_reader: HashingReader, times: FileTimes, judged_run: Run) -> Inputs:
    """Return what a later build needs to see whether the files have changed.

    `judged_run` is the run that the side files were compared with, from before its keys were cleaned.
    """
    hashes = file_reader.hashes
    passed_over = hashes.keys() - file_reader.used
    return Inputs(
        used={name: hashes[name] for name in sorted(file_reader.used)},
        passed_over={name: hashes[name] for name in sorted(passed_over)},
        too_old=sorted(set(times.decisions)),
        training=hash_of_training(judged_run),
    )
