"""Reads all files of a Source into one Run."""

from dataclasses import replace
from pathlib import Path

from reportgen.errors import InputError
from reportgen.run import UNFINISHED, Crash, Inputs, Run, Setup
from reportgen.sources.assemble.eval_size import eval_sizes
from reportgen.sources.assemble.file_times import FileTimes, hash_of_training
from reportgen.sources.assemble.left_weights import with_saved_weights
from reportgen.sources.assemble.merge import completed
from reportgen.sources.assemble.ownership import Ownership
from reportgen.sources.assemble.public_keys import with_public_keys
from reportgen.sources.assemble.state_choice import ChosenState, States, choose_state, read_states
from reportgen.sources.assemble.trainings import latest_training, notices_of, read_logs, unused_files
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.setup.predictions import saved_predictions
from reportgen.sources.setup.side_files import SideFiles
from reportgen.sources.source import STATE, Source, is_checkpoint, short_name


def read_run(source: Source, file_reader: HashingReader | None = None) -> Run:
    """Return the run that the files describe. Raise an InputError if none of them is a usable log."""
    file_reader = file_reader or HashingReader(dict(source.parsed))
    times = FileTimes(source.too_old, source.accepted)
    side_files = SideFiles(file_reader)
    states = read_states(source, file_reader)
    logs = read_logs(source, file_reader, has_state=bool(states.trainings))
    state = exact = None
    if states.trainings:
        state = choose_state(states, [trainings[-1] for trainings in logs.by_kind.values()], times)
        owner = Ownership(
            state.training.run, state.training.path, side_files, times, source.side_files, state.training.paths
        )
        exact = replace(owner.run, setup=_setup(source, state, owner))
    else:
        logs.errors = states.errors[:1] + logs.errors
    run, other_trainings = latest_training(exact, logs)
    if run is None:
        raise next(iter(logs.errors), InputError(source.place, "has logs, but none holds a row of the Trainer's"))
    unused = unused_files(run, other_trainings, logs)
    file_reader.used.update(run.sources, other_trainings, unused.keys() & file_reader.hashes.keys())
    notices = [*source.notices, *run.notices, *notices_of(other_trainings, unused), *_half_saved(run, source)]
    log = next(path for path in source.files if short_name(path) == run.sources[0])
    owner = Ownership(run, log, side_files, times, source.side_files)
    if state and log == state.training.path:
        file_reader.use(*(other.path for other in state.others), *states.troubles)
        notices += state.notices
        owner.states = state.training.paths
    else:  # What a log says of its own launch goes before files that another training may have left.
        state, run = None, replace(run, setup=completed(run.setup, _setup(source, None, owner)))
    owner.doubt = _doubt_about_the_root(states, state)
    results = owner.results([path for path in source.side_files if _is_beside(path, state)])
    predictions = (
        None if source.remembered.predictions else saved_predictions(source, side_files, owner.owns_predictions)
    )
    run = replace(_with_saves(run, source, state), final=(*run.final, *results), foreign_results=tuple(owner.left_out))
    run = replace(run, notices=tuple(dict.fromkeys([*notices, *side_files.notices])))
    run = with_saved_weights(with_public_keys(run), source, state, file_reader)
    file_reader.hashes.update(source.remembered.hashes)
    file_reader.used.update(source.remembered.hashes)
    # The Trainer skips a push while another runs, and may have saved its final model since.
    may_lag = run.status in UNFINISHED and run.sources != (STATE,)
    return replace(
        run,
        predictions=predictions,
        has_final_state=state is not None and (state.training.run.global_step or 0) >= (run.global_step or 0),
        has_unexplained_weights=source.weights_in_root and (may_lag or bool(state and state.is_a_guess)),
        eval_sizes=eval_sizes(run),
        remembered_predictions=source.remembered.predictions,
        inputs=Inputs(
            used={name: file_reader.hashes[name] for name in sorted(file_reader.used)},
            passed_over={
                name: file_reader.hashes[name] for name in sorted(file_reader.hashes.keys() - file_reader.used)
            },
            too_old=sorted(set(times.decisions)),
            training=hash_of_training(owner.run),
        ),
    )


def _setup(source: Source, state: ChosenState | None, owner: Ownership) -> Setup:
    """Return the setup from the state's own folder, the root and the training's other checkpoints, in that order."""
    homes = [path.parent for path in state.training.paths] if state else []
    files = [path for path in source.side_files if path.parent in homes or _is_beside(path, state)]
    if state:
        files.sort(key=lambda path: path.parent != state.training.path.parent)
    setup = source.setup or owner.setup(files)
    return completed(source.remembered.setup, setup) if source.remembered.setup else setup


def _is_beside(path: Path, state: ChosenState | None) -> bool:
    """Return whether a file lies in the run's root, or in the checkpoint whose state is used."""
    return not is_checkpoint(path.parent.name) or (state is not None and path.parent == state.training.path.parent)


def _doubt_about_the_root(states: States, state: ChosenState | None) -> str:
    """Return what speaks against the results in the root, if the state there is not the one that is used."""
    if state and not is_checkpoint(state.training.path.parent.name):
        return ""
    homes = [path.parent.name for training in states.trainings for path in training.paths]
    if not all(map(is_checkpoint, homes)) or len(states.trainings) > 1:
        return "it may be from an earlier launch, whose state is in this folder too"
    return ""


def _half_saved(run: Run, source: Source) -> list[str]:
    """Return a notice for each checkpoint that the run was cut off in the middle of."""
    if run.has_ended:
        return []
    newest = max(source.saved_steps, default=0)
    steps = [step for step in source.half_saved_steps if newest < step <= (run.global_step or 0)]
    return [
        f"checkpoint-{step} does not count as saved: it has no {STATE}, which is written last." for step in steps[-1:]
    ]


def _with_saves(run: Run, source: Source, state: ChosenState | None) -> Run:
    """Record in the run how far its last checkpoint is behind its log."""
    logged_saves, run = [run.last_save], replace(run, last_save=None)
    if source.error and (crash := _crash_in(source.error)):
        run = replace(run, crash=replace(crash, step=run.global_step), end_sign="missing")
    state_step = state.training.run.global_step if state and source.error is None else None
    if state_step is not None and (run.global_step or 0) <= state_step:
        return run
    if run.has_ended:  # The state's choice of the best checkpoint is one that it made on the way.
        if state:
            return replace(run, header=replace(run.header, best=None))
        return run
    if run.status == "unknown":
        return run
    # Where states were read, a checkpoint past the chosen one is damaged or belongs to another training.
    steps = [state_step] if source.states and source.error is None else source.saved_steps
    if not (source.states or source.saved_steps or source.half_saved_steps):  # The folder is not at hand.
        steps = logged_saves
    saves = [step for step in steps if step and step <= (run.global_step or 0)]
    return replace(run, last_save=max(saves, default=0))


def _crash_in(traceback: str) -> Crash | None:
    from reportgen.sources.formats.console.endings import crash_in  # Its patterns take a while to compile.

    return crash_in(traceback)
