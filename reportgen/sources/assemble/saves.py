"""Works out what a training has saved: its last checkpoint, and the weights in the run's folder."""

from pathlib import Path

from reportgen.errors import InputError, unreadable
from reportgen.run import UNFINISHED, SavedWeights
from reportgen.sources.assemble.state_choice import ChosenState
from reportgen.sources.file_names import STATE, checkpoint_step, is_checkpoint
from reportgen.sources.formats.kinds import is_earlier_copy
from reportgen.sources.setup.side_files import SideFiles
from reportgen.sources.source import Source
from reportgen.sources.training import Training
from reportgen.sources.weights.files import INPUT_NAME, weight_files

_DEFECTS_OF_AN_UNFINISHED_SAVE = ("cut-off", "missing-shard", "no-index")


# The checkpoints


def last_save(training: Training, source: Source, state: ChosenState | None) -> int | None:
    """Return the step of the last checkpoint if an unfinished log goes on past it, or 0 if nothing was saved."""
    if training.status not in UNFINISHED or training.origin.unit != "step":
        return None

    # The state that the callback writes after an error was never saved with weights.
    states_have_weights = source.options.error is None
    state_step = None
    if state and states_have_weights:
        state_step = state.states.training.ending.step
    if state_step is not None and training.step <= state_step:
        return None

    files = source.files
    if files.states and states_have_weights:
        # A checkpoint past the chosen state is damaged, or belongs to another training.
        candidates = [state_step]
    elif files.states or files.saved_steps or files.half_saved_steps:
        candidates = list(files.saved_steps)
    else:
        # The output folder is not at hand, so only the log can tell.
        candidates = [training.ending.last_save]
    saves = [step for step in candidates if step and step <= training.step]
    return max(saves, default=0)


def half_saved_notices(training: Training, source: Source) -> list[str]:
    """Return a notice if the run was cut off while it saved a checkpoint. Only the latest such checkpoint is named."""
    if training.has_ended:
        return []
    last_saved = max(source.files.saved_steps, default=0)
    for step in reversed(source.files.half_saved_steps):
        if last_saved < step <= training.step:
            return [f"checkpoint-{step} is incomplete: it has no {STATE}."]
    return []


# The weights


def read_saved_weights(
    training: Training,
    source: Source,
    state: ChosenState | None,
    side_files: SideFiles,
) -> SavedWeights | None:
    """Return what the files of the weights show. Files that cannot be read give a notice instead."""
    folder = source.files.weights_folder
    listed = source.files.listed_weights
    weights = weight_files(folder, listed)
    if INPUT_NAME in source.cached.hashes:
        return _cached_weights(training, source)
    if weights is None or folder is None:
        return None
    # Many runs have no weights, and can spare the import.
    from reportgen.sources.weights.comparison import saved_weights

    foreign_folders = _folders_of_other_trainings(state)
    checkpoints = {}
    if not is_checkpoint(folder.absolute().name):
        checkpoints = _own_checkpoints(training, source, state, folder)

    try:
        side_files.file_reader.hashes[INPUT_NAME] = weights.fingerprint()
        side_files.file_reader.used.add(INPUT_NAME)
        saved = saved_weights(weights, training, checkpoints, foreign_folders - {folder}, listed)
    except InputError as error:
        side_files.notices.append(_unchecked_notice(error))
        return None
    except OSError as error:
        side_files.notices.append(_unchecked_notice(unreadable(weights.files[0].path, error)))
        return None

    # Under --watch, the final save may be under way.
    if source.options.is_watched and saved.defect in _DEFECTS_OF_AN_UNFINISHED_SAVE:
        return None
    return saved


def _cached_weights(training: Training, source: Source) -> SavedWeights | None:
    """Return what the last build knew. If only a checkpoint is gone, evaluations made since can still be checked."""
    cached = source.cached.weights
    folder = source.files.weights_folder
    if cached is None or folder is None or training.setup.provenance is None:
        return cached
    from reportgen.sources.weights.comparison import with_stamps
    from reportgen.sources.weights.model import inspect_folder

    root = inspect_folder(folder, None)
    if root is None or not root.files.are_on_disk:
        return cached
    try:
        return with_stamps(cached, root, training)
    except OSError:
        return cached


def _unchecked_notice(error: InputError) -> str:
    return f"{Path(error.where).name} was not checked: it {error.cause}."


def _folders_of_other_trainings(state: ChosenState | None) -> set[Path]:
    folders: set[Path] = set()
    if state:
        for other in state.others:
            folders.update(path.parent for path in other.paths)
    return folders


def _own_checkpoints(
    training: Training,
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
            if state_path == state.states.path:  # The name `last-checkpoint` has no step.
                step = state.states.training.ending.step
            # Where a state was named by itself, those of its checkpoints have not been read.
            is_unread = listed is None and state_path not in source.files.states
            if is_unread and not is_earlier_copy(state_path, state.states.path):
                continue
        if step and step <= training.step and training.origin.unit == "step":
            checkpoints[step] = folder
    return checkpoints


def has_unexplained_weights(training: Training, source: Source, state: ChosenState | None) -> bool:
    """Return whether the root has weights that may be newer than the log, or those of another training."""
    if not source.files.weights_in_root:
        return False
    # The Trainer skips a push while another runs, and may have saved its final model since.
    if training.status in UNFINISHED and training.sources != (STATE,):
        return True
    # A script that saves its state in the root saves its weights with it.
    return state is not None and state.is_a_guess and not state.states.is_finished_root
