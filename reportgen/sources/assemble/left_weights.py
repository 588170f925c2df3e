"""Adds to a run what its saved weights show, or what an earlier build knew of those that are not here."""

from dataclasses import replace
from pathlib import Path

from reportgen.errors import InputError, unreadable
from reportgen.run import Run
from reportgen.sources.assemble.state_choice import ChosenState
from reportgen.sources.formats.kinds import is_earlier_copy
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.source import STATE, Source, checkpoint_step, is_checkpoint
from reportgen.sources.weights.files import INPUT_NAME, weight_files


def with_saved_weights(run: Run, source: Source, state: ChosenState | None, file_reader: HashingReader) -> Run:
    """Return the run with its `saved_weights`. Files that cannot be read cost a notice."""
    remembered, folder = source.remembered, source.weights_folder
    files = weight_files(folder, source.listed_weights)
    if files is None or folder is None or INPUT_NAME in remembered.hashes:
        return replace(run, saved_weights=remembered.weights if INPUT_NAME in remembered.hashes else None)
    from reportgen.sources.weights.comparison import saved_weights  # Many runs have none, and can spare the import.

    foreign = {path.parent for other in (state.others if state else ()) for path in other.paths}
    own = {} if is_checkpoint(folder.absolute().name) else _own_checkpoints(run, source, state, folder, foreign)
    try:
        file_reader.hashes[INPUT_NAME] = files.fingerprint()
        file_reader.used.add(INPUT_NAME)
        saved = saved_weights(files, run, own, foreign - {folder}, source.listed_weights)
    except (InputError, OSError) as error:
        problem = error if isinstance(error, InputError) else unreadable(files.files[0].path, error)
        return replace(run, notices=(*run.notices, f"{Path(problem.where).name} was not checked: it {problem.cause}."))
    if source.is_watched and saved.defect in (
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
    homes = {path.parent for path in source.listed_weights or root.glob(f"*checkpoint*/{STATE}")} - foreign
    own = {}
    for home in (home for home in homes if home.parent == root):
        step = checkpoint_step(home.name)
        if state and home / STATE == state.training.path:
            step = state.training.run.global_step
        # Where a state was named by itself, those of its checkpoints have not been read.
        is_unread = home / STATE not in source.states and source.listed_weights is None
        is_foreign = state and is_unread and not is_earlier_copy(home / STATE, state.training.path)
        if step and step <= (run.global_step or 0) and not is_foreign:
            own[step] = home
    return own
