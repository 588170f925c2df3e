"""Reads all files of a Source into one Run."""

from dataclasses import replace
from pathlib import Path

from reportgen.errors import InputError, unreadable
from reportgen.run import UNFINISHED, Crash, Final, Inputs, Run, Setup
from reportgen.sources.assemble.eval_size import eval_sizes
from reportgen.sources.assemble.merge import merge_setups
from reportgen.sources.assemble.ownership import FileTimes, Ownership, hash_of_training
from reportgen.sources.assemble.state_choice import ChosenState, States, choose_state, read_states
from reportgen.sources.assemble.trainings import latest_training, notices_of, read_logs, unused_files
from reportgen.sources.file_names import STATE, checkpoint_step, is_checkpoint, short_name
from reportgen.sources.formats.kinds import is_earlier_copy
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.public_names import private_part, public_key
from reportgen.sources.setup.predictions import saved_predictions
from reportgen.sources.setup.side_files import SideFiles
from reportgen.sources.source import Source
from reportgen.sources.weights.files import INPUT_NAME, weight_files
from reportgen.wording import listing


def read_run(source: Source, file_reader: HashingReader | None = None) -> Run:
    """Return the run that the files describe. Raise an InputError if none of them is a usable log."""
    file_reader = file_reader or HashingReader(dict(source.files.parsed))
    times = FileTimes(source.cached.too_old, source.cached.accepted)
    side_files = SideFiles(file_reader)
    states = read_states(source, file_reader)
    logs = read_logs(source, file_reader, has_state=bool(states.trainings))
    state = exact = None
    if states.trainings:
        state = choose_state(states, [trainings[-1] for trainings in logs.by_kind.values()], times)
        owner = Ownership(
            state.training.run, state.training.path, side_files, times, source.files.side_files, state.training.paths
        )
        exact = replace(owner.run, setup=_setup(source, state, owner))
    else:
        logs.errors = states.errors[:1] + logs.errors
    run, other_trainings = latest_training(exact, logs)
    if run is None:
        raise next(iter(logs.errors), InputError(source.files.place, "has logs, but none holds a row of the Trainer's"))
    unused = unused_files(run, other_trainings, logs)
    file_reader.used.update(run.sources, other_trainings, unused.keys() & file_reader.hashes.keys())
    notices = [*source.files.notices, *run.notices, *notices_of(other_trainings, unused), *_half_saved(run, source)]
    log = next(path for path in source.paths if short_name(path) == run.sources[0])
    owner = Ownership(run, log, side_files, times, source.files.side_files)
    if state and log == state.training.path:
        file_reader.use(*(other.path for other in state.others), *states.troubles)
        notices += state.notices
        owner.states = state.training.paths
    else:  # What a log says of its own launch goes before files that another training may have left.
        state, run = None, replace(run, setup=merge_setups(run.setup, _setup(source, None, owner)))
    owner.doubt = _doubt_about_the_root(states, state)
    results = owner.results([path for path in source.files.side_files if _is_beside(path, state)])
    predictions = None if source.cached.predictions else saved_predictions(source, side_files, owner.owns_predictions)
    run = replace(_with_saves(run, source, state), final=(*run.final, *results), foreign_results=tuple(owner.left_out))
    run = replace(run, notices=tuple(dict.fromkeys([*notices, *side_files.notices])))
    run = with_saved_weights(with_public_keys(run), source, state, file_reader)
    file_reader.hashes.update(source.cached.hashes)
    file_reader.used.update(source.cached.hashes)
    # The Trainer skips a push while another runs, and may have saved its final model since.
    may_lag = run.status in UNFINISHED and run.sources != (STATE,)
    return replace(
        run,
        predictions=predictions,
        has_final_state=state is not None and (state.training.run.global_step or 0) >= (run.global_step or 0),
        has_unexplained_weights=source.files.weights_in_root and (may_lag or bool(state and state.is_a_guess)),
        eval_sizes=eval_sizes(run),
        remembered_predictions=source.cached.predictions,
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
    files = [path for path in source.files.side_files if path.parent in homes or _is_beside(path, state)]
    if state:
        files.sort(key=lambda path: path.parent != state.training.path.parent)
    setup = source.options.setup or owner.setup(files)
    return merge_setups(source.cached.setup, setup) if source.cached.setup else setup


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
    newest = max(source.files.saved_steps, default=0)
    steps = [step for step in source.files.half_saved_steps if newest < step <= (run.global_step or 0)]
    return [
        f"checkpoint-{step} does not count as saved: it has no {STATE}, which is written last." for step in steps[-1:]
    ]


def _with_saves(run: Run, source: Source, state: ChosenState | None) -> Run:
    """Record in the run how far its last checkpoint is behind its log."""
    logged_saves, run = [run.last_save], replace(run, last_save=None)
    if source.options.error and (crash := _crash_in(source.options.error)):
        run = replace(run, crash=replace(crash, step=run.global_step), end_sign="missing")
    state_step = state.training.run.global_step if state and source.options.error is None else None
    if state_step is not None and (run.global_step or 0) <= state_step:
        return run
    if run.has_ended:  # The state's choice of the best checkpoint is one that it made on the way.
        if state:
            return replace(run, header=replace(run.header, best=None))
        return run
    if run.status == "unknown":
        return run
    # Where states were read, a checkpoint past the chosen one is damaged or belongs to another training.
    steps = [state_step] if source.files.states and source.options.error is None else source.files.saved_steps
    if not (
        source.files.states or source.files.saved_steps or source.files.half_saved_steps
    ):  # The folder is not at hand.
        steps = logged_saves
    saves = [step for step in steps if step and step <= (run.global_step or 0)]
    return replace(run, last_save=max(saves, default=0))


def _crash_in(traceback: str) -> Crash | None:
    from reportgen.sources.formats.console.endings import crash_in  # Its patterns take a while to compile.

    return crash_in(traceback)


def with_saved_weights(run: Run, source: Source, state: ChosenState | None, file_reader: HashingReader) -> Run:
    """Return the run with its `saved_weights`. Files that cannot be read cost a notice."""
    remembered, folder = source.cached, source.files.weights_folder
    files = weight_files(folder, source.files.listed_weights)
    if files is None or folder is None or INPUT_NAME in remembered.hashes:
        return replace(run, saved_weights=remembered.weights if INPUT_NAME in remembered.hashes else None)
    from reportgen.sources.weights.comparison import saved_weights  # Many runs have none, and can spare the import.

    foreign = {path.parent for other in (state.others if state else ()) for path in other.paths}
    own = {} if is_checkpoint(folder.absolute().name) else _own_checkpoints(run, source, state, folder, foreign)
    try:
        file_reader.hashes[INPUT_NAME] = files.fingerprint()
        file_reader.used.add(INPUT_NAME)
        saved = saved_weights(files, run, own, foreign - {folder}, source.files.listed_weights)
    except (InputError, OSError) as error:
        problem = error if isinstance(error, InputError) else unreadable(files.files[0].path, error)
        return replace(run, notices=(*run.notices, f"{Path(problem.where).name} was not checked: it {problem.cause}."))
    if source.options.is_watched and saved.defect in (
        "cut-off",
        "missing-shard",
        "no-index",
    ):  # The final save may be under way.
        return run
    return replace(run, saved_weights=saved)


def _own_checkpoints(
    run: Run, source: Source, state: ChosenState | None, root: Path, foreign: set[Path]
) -> dict[int, Path]:
    """Return the folder of each checkpoint of this training, by its step."""
    homes = {path.parent for path in source.files.listed_weights or root.glob(f"*checkpoint*/{STATE}")} - foreign
    own = {}
    for home in (home for home in homes if home.parent == root):
        step = checkpoint_step(home.name)
        if state and home / STATE == state.training.path:
            step = state.training.run.global_step
        # Where a state was named by itself, those of its checkpoints have not been read.
        is_unread = home / STATE not in source.files.states and source.files.listed_weights is None
        is_foreign = state and is_unread and not is_earlier_copy(home / STATE, state.training.path)
        if step and step <= (run.global_step or 0) and not is_foreign:
            own[step] = home
    return own


def with_public_keys(run: Run) -> Run:
    """Return the run with every key as it may be published. Several places are numbered, so that no two keys meet."""
    finals = (*run.final, *run.foreign_results)
    prefixes = {name: series.prefix for name, series in run.series.items()}
    prefixes |= {key: final.prefixes.get(key) for final in finals for key in final.values}
    # A set's name ends where its prefix does, although the name of its metric may have a slash too.
    heads = {key: f"{prefix}_" if prefix and private_part(f"{prefix}_") else key for key, prefix in prefixes.items()}
    places = sorted(set(map(private_part, heads.values())) - {""})
    numbers = {place: f"{number}-" for number, place in enumerate(places, 1)} if len(places) > 1 else {}

    def public(key: str) -> str:
        head = heads.get(key, key)
        return public_key(head, numbers.get(private_part(head), "")) + key[len(head) :]

    def public_prefix(prefix: str) -> str:
        return public(f"{prefix}_").removesuffix("_")

    def public_final(final: Final) -> Final:
        own = {public(key): public_prefix(prefix) for key, prefix in final.prefixes.items()}
        return replace(final, values={public(key): value for key, value in final.values.items()}, prefixes=own)

    settings, chooser = dict(run.setup.hyperparameters), run.setup.selection_metric
    if chooser and public(chooser) != chooser:
        settings["metric_for_best_model"] = chooser = public(chooser)
    renamed = [
        replace(one, name=public(one.name), prefix=one.prefix and public_prefix(one.prefix))
        for one in run.series.values()
    ]
    notices = run.notices
    if shortened_keys := [public(key) for key in prefixes if public(key) != key]:
        notices += (f"A path or an address was removed from {listing(shortened_keys, 3)}.",)
    return replace(
        run,
        notices=notices,
        series={series.name: series for series in renamed},
        final=tuple(map(public_final, run.final)),
        foreign_results=tuple(map(public_final, run.foreign_results)),
        setup=replace(run.setup, hyperparameters=settings, selection_metric=chooser),
    )
