"""Reads all files of a Source into one Run."""

import math
from dataclasses import replace
from pathlib import Path

from reportgen.errors import InputError
from reportgen.run import UNFINISHED, VALUE_ROUNDING, Crash, Final, Inputs, Run
from reportgen.sources.assemble.eval_size import PRINTED_ROUNDING, eval_sizes
from reportgen.sources.assemble.merge import agree, completed
from reportgen.sources.assemble.state_choice import ChosenState, choose_state
from reportgen.sources.assemble.trainings import Logs, latest_training, notices_of, read_logs, unused_files
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.setup.predictions import saved_predictions
from reportgen.sources.setup.side_files import SideFiles
from reportgen.sources.source import STATE, Source, is_checkpoint, short_name
from reportgen.sources.values import as_positive
from reportgen.wording import number

_EPOCH_ROUNDING = 0.0051  # Before 4.40 a results file has the epoch with 2 decimals.


def read_run(source: Source) -> Run:
    """Return the run that the files describe. Raise an InputError if none of them is a usable log."""
    file_reader = HashingReader()
    state, errors = _chosen_state(source, file_reader)
    logs = read_logs(source, file_reader, has_state=state is not None)
    logs.errors = errors = errors + logs.errors
    state = state and _state_of_the_logs(state, logs, source, file_reader)
    side_files = SideFiles(file_reader)
    setup = source.setup or side_files.setup(_own_side_files(source, state)[1])
    if remembered := source.remembered_arguments:
        setup = completed(remembered.setup, setup)
        file_reader.hashes[remembered.file] = remembered.digest
        file_reader.used.add(remembered.file)
    run, other_trainings = latest_training(replace(state.run, setup=setup) if state else None, logs)
    if run is None and errors:
        raise errors[0]
    if run is None:
        raise InputError(source.place, "has logs, but none holds a row of the Trainer's")
    if state and state.run.sources[0] not in run.sources:
        state = None
    unused = unused_files(run, other_trainings, logs)
    file_reader.used.update(run.sources, other_trainings, unused.keys() & file_reader.hashes.keys())
    notices = [*source.notices, *run.notices, *notices_of(other_trainings, unused), *_half_saved(run, source)]
    if state:
        file_reader.use(*state.foreign, *state.unreadable)
        notices += state.notices
    else:  # What a log says of its own launch goes before files that another training may have left.
        run = replace(run, setup=completed(run.setup, setup))
    results = _of_this_launch(side_files.results(_own_side_files(source, state)[0]), run, side_files.notices)
    predictions = saved_predictions(source, side_files)
    run = replace(_with_saves(run, source, state), final=(*run.final, *results))
    return replace(
        run,
        predictions=predictions,
        # The Trainer skips a push while another runs, and may have saved its final model since.
        has_unexplained_weights=source.weights_in_root and run.status in UNFINISHED and run.sources != (STATE,),
        eval_sizes=eval_sizes(run),
        notices=(*notices, *side_files.notices),
        inputs=Inputs(
            used={name: file_reader.hashes[name] for name in sorted(file_reader.used)},
            passed_over={
                name: file_reader.hashes[name] for name in sorted(file_reader.hashes.keys() - file_reader.used)
            },
            reach=state.run.global_step if state and not state.run.damage else None,
        ),
    )


def _chosen_state(source: Source, file_reader: HashingReader) -> tuple[ChosenState | None, list[InputError]]:
    if not source.states:
        return None, []
    try:
        return choose_state(source, file_reader), []
    except InputError as error:
        return None, [error]


def _state_of_the_logs(state: ChosenState, logs: Logs, source: Source, file_reader: HashingReader) -> ChosenState:
    """If the furthest state contradicts the latest log, look for a checkpoint that a shorter, later training saved."""
    latest = [trainings[-1] for trainings in logs.by_kind.values()]
    if not latest or any(agree(state.run, one) is not False for one in latest):
        return state
    for path in source.states:
        other, _ = _chosen_state(replace(source, states=(path,)), file_reader)
        if other and any(agree(other.run, one) for one in latest):
            notice = f"{short_name(state.path)} was not used: it belongs to another training than the logs."
            return replace(other, foreign=[state.path], notices=[notice])
    return state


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
    if source.error and (crash := _crash_in(source.error)):
        run = replace(
            run, crash=replace(crash, step=run.global_step), status=run.status if run.summary else crash.status
        )
    state_step = state.run.global_step if state and source.error is None else None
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
    saves = [step for step in steps if step and step <= (run.global_step or 0)]
    return replace(run, last_save=max(saves, default=0))


def _crash_in(traceback: str) -> Crash | None:
    from reportgen.sources.formats.console.endings import crash_in  # Its patterns take a while to compile.

    return crash_in(traceback)


def _own_side_files(source: Source, state: ChosenState | None) -> tuple[list[Path], list[Path]]:
    """Return the files that may hold this launch's results, and those that may hold its setup, nearest first."""
    if state is None:
        in_root = [file for file in source.side_files if not is_checkpoint(file.parent.name)]
        return in_root, in_root
    home = state.path.parent
    foreign_homes = {path.parent for path in state.foreign}
    beside = [file for file in source.side_files if file.parent == home]
    in_root = [file for file in source.side_files if file.parent == home.parent]
    elsewhere = [file for file in source.side_files if file.parent not in (home, home.parent, *foreign_homes)]
    # Results in a root whose own state was left behind are from that earlier launch too.
    root_is_stale = any(path.parent == home.parent for path in source.states)
    if root_is_stale:
        return beside, beside + in_root + elsewhere
    return beside + in_root, beside + in_root + elsewhere


def _of_this_launch(results: list[Final], run: Run, notices: list[str]) -> list[Final]:
    own = []
    for final in results:
        if sign := _sign_of_another_launch(final, run):
            notices.append(f"{final.source} was not used: it is from another launch, as {sign}.")
        else:
            own.append(final)
    return own


def _sign_of_another_launch(results: Final, run: Run) -> str | None:
    epoch = run.header.epoch
    if epoch is None and run.epochs:
        epoch = float(run.epochs.values[-1])
    if results.epoch and epoch and abs(results.epoch - epoch) > _EPOCH_ROUNDING:
        return f"it was written at epoch {number(results.epoch)} and the log ends at {number(epoch)}"
    runtime = as_positive(results.values.get("train_runtime"))
    if (
        runtime
        and run.summary
        and run.summary.runtime
        and not math.isclose(runtime, run.summary.runtime, rel_tol=PRINTED_ROUNDING, abs_tol=VALUE_ROUNDING)
    ):
        return "its run time is not the log's"
    return None
