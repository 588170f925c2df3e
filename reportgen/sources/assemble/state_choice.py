"""Chooses the state that describes the run. The Trainer never clears its folder, so there may be several."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from reportgen.errors import InputError
from reportgen.run import Run
from reportgen.sources.assemble.placement import place_rows
from reportgen.sources.assemble.single_log import limits_explained, run_of
from reportgen.sources.formats.log import Log
from reportgen.sources.formats.state import read_state
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.source import Source, checkpoint_step, is_checkpoint, short_name
from reportgen.wording import listing, whole

# Two launches differ in nearly every row, if only in an evaluation's run time, so a sample tells them apart.
_ROWS_COMPARED = 200


@dataclass(frozen=True)
class _Candidate:
    path: Path
    log: Log
    run: Run

    @property
    def reach(self) -> tuple[int, bool]:
        """Return a sort key: the step that the state reaches, and then whether it is whole."""
        if self.run.damage:
            return self.run.damage.reached or 0, False
        return self.run.global_step or 0, True

    @property
    def is_finished_root(self) -> bool:
        return not is_checkpoint(self.path.parent.name) and self.run.has_ended


@dataclass
class ChosenState:
    path: Path
    run: Run
    foreign: list[Path] = field(default_factory=list)
    """The states that another training left in the folder."""
    unreadable: list[Path] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def choose_state(source: Source, file_reader: HashingReader) -> ChosenState:
    """Return the state that reaches furthest.

    A finished state in the root loses only to a checkpoint that continues it.
    """
    best: _Candidate | None = None
    errors, foreign = [], []
    troubles: dict[Path, str] = {}
    for path in source.states:
        at_most = checkpoint_step(path.parent.name)
        if best and at_most is not None and (at_most, True) <= best.reach:
            continue
        try:
            with limits_explained(path):
                (log,) = read_state(path, file_reader)
                candidate = _Candidate(path, log, run_of(log, path, source.name))
        except InputError as error:
            errors.append(error)
            troubles[path] = error.reason.partition(";")[0]
            continue
        if candidate.run.damage:
            troubles[path] = "is cut off"
        if best and candidate.reach <= best.reach:
            continue
        if best and best.is_finished_root and not _continues(candidate.log, best.log):
            foreign.append(path)
        else:
            best = candidate
    if best is None:
        raise errors[0]
    return ChosenState(best.path, best.run, foreign, list(troubles), _notices(best, troubles, foreign))


def _continues(later: Log, earlier: Log) -> bool:
    """Return whether `later` repeats the rows of `earlier` in their places, as the state of a resumed launch does."""
    on_curve = np.flatnonzero(place_rows(earlier).steps >= 0)
    if not len(on_curve):
        return False
    sample = on_curve[np.linspace(0, len(on_curve) - 1, _ROWS_COMPARED).astype(np.int64)]
    return repr(later.rows_at(sample)) == repr(earlier.rows_at(sample))  # As text, NaN equals NaN.


def _notices(best: _Candidate, troubles: dict[Path, str], foreign: list[Path]) -> list[str]:
    used = short_name(best.path)
    notices = [
        f"{used} was used, because {short_name(path)} {trouble}."
        for path, trouble in troubles.items()
        if path != best.path
    ]
    if foreign:
        others = listing([path.parent.name for path in foreign])
        notices.append(
            f"{used} ends at step {whole(best.reach[0])} and was used. "
            f"Another launch left {others} in this folder, with a log that does not continue it."
        )
    return notices
