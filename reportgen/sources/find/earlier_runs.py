"""Finds the runs whose weights another run started from.

Two things show what a run started from: the stamp in the callback's record, and the copy of the starting adapter that
TRL saves as `ref/`. Either is looked for among the saved weights and the checkpoints of other runs. A name proves
nothing, because the folder of that name may have been trained again since.
"""

import json
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from reportgen.sources.file_names import MAX_SIDE_BYTES, RECORD, STATE, checkpoint_step
from reportgen.sources.source import Source
from reportgen.sources.weights.files import weight_files

if TYPE_CHECKING:
    from reportgen.sources.weights.stamp_check import SavedDigests

_REFERENCE_ADAPTER = "ref"


class Match(NamedTuple):
    """Weights that a run started from."""

    folder: Path
    """The folder of the run that saved them."""
    checkpoint: int | None
    """The step of their checkpoint, or None for the run's saved model."""


def local_folder(source: Source) -> Path | None:
    """Return the run's own folder, or None if it is a loose log, an object or a run on the Hub."""
    files = source.files
    if source.given or files.listed_files is not None or not files.place.is_dir():
        return None
    return files.place.absolute()


def recorded_stamp(source: Source) -> str | None:
    """Return the callback's stamp of the weights that a run started from."""
    setup = source.options.setup
    if setup and setup.provenance:
        return setup.provenance.starting_weights
    folder = local_folder(source)
    return _recorded_stamp(folder) if folder else None


def _recorded_stamp(folder: Path) -> str | None:
    """Read only this field, because the whole record needs numpy. The reader names a damaged record in a notice."""
    path = folder / RECORD
    try:
        if not path.is_file() or path.stat().st_size > MAX_SIDE_BYTES:
            return None
        stamp = json.loads(path.read_bytes())["starting_weights"]
    except (OSError, ValueError, TypeError, KeyError, RecursionError):
        return None
    return stamp if isinstance(stamp, str) else None


def reference_adapter(source: Source) -> Path | None:
    """Return the folder with TRL's copy of the adapter that a run started from."""
    folder = local_folder(source)
    if folder is None:
        return None
    # The newest checkpoint goes first, because an earlier training may have left a `ref/` in the root.
    if source.files.saved_steps:
        checkpoint = folder / f"checkpoint-{max(source.files.saved_steps)}"
        if (checkpoint / _REFERENCE_ADAPTER).is_dir() or weight_files(checkpoint, None):
            folder = checkpoint
    if not (folder / _REFERENCE_ADAPTER).is_dir():
        return None
    return folder / _REFERENCE_ADAPTER


class WeightsSearch:
    """Looks for weights in the folders of runs. The runs of a build share one, so that no work is repeated."""

    def __init__(self) -> None:
        self.neighbours = cache(_output_folders_in)
        """Returns the Trainer's output folders in a folder."""
        self._start_of = cache(_recorded_stamp)
        self._saves_in = cache(_saves_in)
        self._matches: dict[tuple[str, Path], Match | None] = {}

    def find_stamp(self, stamp: str, folders: Iterable[Path]) -> Iterator[Match]:
        """Yield a match for each run whose weights have the callback's stamp."""
        for folder in folders:
            its_start = self._start_of(folder)
            # A run with the same start is a rival and no earlier stage. So most sweeps need no weights to be read.
            if its_start == stamp:
                continue
            key = (stamp, folder)
            if key not in self._matches:
                self._matches[key] = self._match_stamp(stamp, folder, its_start)
            if match := self._matches[key]:
                yield match

    def _match_stamp(self, stamp: str, folder: Path, its_start: str | None) -> Match | None:
        from reportgen.sources.weights.stamp_check import continues  # It needs numpy, which loads slowly.

        for checkpoint, saved in self._saves_in(folder):
            if continues(saved, stamp, its_start):
                return Match(folder, checkpoint)
        return None

    def find_adapter(self, reference: Path, folders: Iterable[Path]) -> Iterator[Match]:
        """Yield a match for each run that saved the adapter in a `ref/` folder."""
        from reportgen.sources.weights.stamp_check import are_same_adapter, read_folder  # They need numpy.

        adapter = read_folder(reference)
        for folder in folders:
            for checkpoint, saved in self._saves_in(folder):
                if are_same_adapter(adapter, saved):
                    yield Match(folder, checkpoint)
                    break


def _output_folders_in(folder: Path) -> set[Path]:
    try:
        return set(filter(_is_output_folder, folder.iterdir()))
    except OSError:
        return set()


def _is_output_folder(path: Path) -> bool:
    try:
        return (path / STATE).is_file() or (path / RECORD).is_file() or any(path.glob(f"checkpoint-*/{STATE}"))
    except OSError:
        return False


def _saves_in(folder: Path) -> list[tuple[int | None, "SavedDigests"]]:
    """Return the digests of a run's saved model, and then those of its checkpoints with their steps."""
    from reportgen.sources.weights.stamp_check import read_folder  # It needs numpy, which loads slowly.

    places: list[tuple[int | None, Path]] = [(None, folder)]
    try:
        for state in sorted(folder.glob(f"checkpoint-*/{STATE}")):
            if step := checkpoint_step(state.parent.name):
                places.append((step, state.parent))
        return [(step, read_folder(place)) for step, place in places if weight_files(place, None)]
    except OSError:
        return []
