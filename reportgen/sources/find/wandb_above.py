"""Gives an output folder its logs from a `wandb/` that lies outside the folder that the user has named.

    project/outputs/bert/     The user names this folder, or `outputs`.
    project/wandb/            Its launches may be those of any folder in the project.

No launch here becomes a run of its own. A project can have hundreds, so as few as possible are parsed.
"""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from reportgen.errors import InputError
from reportgen.sources.file_names import absolute
from reportgen.sources.find import output_dirs, wandb_folders
from reportgen.sources.find.folders import Finder, FoundLog, drop_cards, oldest_first
from reportgen.sources.formats.kinds import head_of
from reportgen.sources.source import RunFiles

_LEVELS_SEARCHED = 4  # Enough for `outputs/model/date/seed`.
_BYTES_SEARCHED = 64 * 2**20  # For a run's first loss, in the newest launches. That takes about 50 ms.
_PIECE_BYTES = 2**22

_FIRST_LOSS = re.compile(r'"loss": (\d+\.\d+)')
_OUTPUT_DIR_KEY = b"\n\noutput_dir"  # As protobuf writes it, after its field number and its length.


def add_by_output_dir(top: Path, runs: list[RunFiles], kinds: Collection[str]) -> list[RunFiles]:
    """Give each output folder in `top` the launches that wrote to it. A folder that has no other log becomes a run."""
    top = absolute(top)
    finder = Finder(kinds)
    logs_by_folder: dict[Path, list[FoundLog]] = {}
    for launch in _launches_above(top):
        output_dir = wandb_folders.output_dir_of_launch(launch)
        folder = output_dirs.folder_of(output_dir, launch.parent.parent) if output_dir else None
        if folder and folder.is_relative_to(top) and not _has_several_trainers(launch):
            logs_by_folder.setdefault(folder, []).extend(finder.wandb_logs([launch]))

    runs = list(runs)
    for folder, logs in logs_by_folder.items():
        if not logs:
            continue
        places = [run.place for run in runs]
        if folder not in places:
            new_run = finder.run_without_logs(folder)
            if new_run is None:
                continue
            runs.append(new_run)
            places.append(folder)
        index = places.index(folder)
        all_logs = oldest_first([*drop_cards(list(runs[index].logs)), *logs])
        runs[index] = replace(runs[index], logs=tuple(all_logs), loose_in=None)
    return runs


def add_by_values(top: Path, runs: list[RunFiles], kinds: Collection[str]) -> list[RunFiles]:
    """Give each run that still has no launch those with the values of its state. Its folder may have been renamed."""
    launches = _launches_above(absolute(top))
    if not launches:
        return runs
    taken = set()
    seekers = []
    for run in runs:
        own_launches = {wandb_folders.launch_of(path) for _, path in run.logs} - {None}
        taken |= own_launches
        if run.states and not own_launches and run.place.is_dir():
            seekers.append(run)

    free_launches = [launch for launch in launches if launch not in taken]
    logs = Finder(kinds).wandb_logs(_launches_with_first_loss(seekers, free_launches))
    if not logs:
        return runs
    # It needs numpy, which loads slowly.
    from reportgen.sources.find.loose_logs import assign_loose_logs

    folder = launches[0].parent
    completed, _ = assign_loose_logs(seekers, [RunFiles(folder.name, folder, (), logs=tuple(logs), loose_in=folder)])
    completed_by_state = {run.states[0]: run for run in completed if run.states}
    return [completed_by_state.get(run.paths[0], run) for run in runs]


def _launches_above(top: Path) -> list[Path]:
    """Return the launches in the nearest `wandb/` above a folder, oldest first."""
    for folder in top.parents[:_LEVELS_SEARCHED]:
        store = folder / wandb_folders.WANDB
        if top.is_relative_to(store):
            break
        if launches := wandb_folders.launches_in(store):
            return launches
    return []


def _has_several_trainers(launch: Path) -> bool:
    """Return whether a launch recorded more than one `output_dir`. Only parsing can then tell the trainings apart."""
    count = 0
    for path in filter(Path.is_file, launch.glob("*.wandb")):
        try:
            with path.open("rb") as file:
                while piece := file.read(_PIECE_BYTES):
                    count += piece.count(_OUTPUT_DIR_KEY)
        except OSError:  # The build reports it.
            continue
    return count > 1


def _launches_with_first_loss(runs: list[RunFiles], launches: list[Path]) -> list[Path]:
    """Return the launches in whose text the first loss of one of the runs appears, and those that may resume them."""
    spellings = {spelling for run in runs for spelling in _spellings_of_first_loss(run)}
    if not spellings:
        return []

    found = []
    bytes_left = _BYTES_SEARCHED // len(runs)
    for launch in reversed(launches):
        for path in (*launch.glob("*.wandb"), launch / "files/output.log"):
            text = _read_start(path, bytes_left)
            bytes_left -= len(text)
            if any(spelling in text for spelling in spellings):
                found.append(launch)
                break

    their_output_dirs = set(map(wandb_folders.output_dir_of_launch, found)) - {None}
    return [
        launch
        for launch in launches
        if launch in found or wandb_folders.output_dir_of_launch(launch) in their_output_dirs
    ]


def _spellings_of_first_loss(run: RunFiles) -> set[bytes]:
    """Return the state's first loss in full, and rounded as transformers 4 and 5 print it."""
    try:
        found = _FIRST_LOSS.search(head_of(run.states[0]))
    except (OSError, InputError):
        return set()
    if found is None:
        return set()
    loss = float(found[1])
    return {found[1].encode(), f"'loss': {round(loss, 4)}".encode(), f"'loss': '{loss:.4g}'".encode()}


def _read_start(path: Path, size: int) -> bytes:
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            return file.read(size)
    except OSError:
        return b""
