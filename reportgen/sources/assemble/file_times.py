"""Tells from file times that a file is older than a training. Times never speak for a file, only against it."""

import hashlib
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from reportgen.run import Run
from reportgen.sources.hashing_reader import hash_on_disk

# Seconds. Copying a folder spreads its times a little, and with large checkpoints by more. Those take long to train,
# so the run time covers that where it is known.
_MARGIN, _MARGIN_WITHOUT_A_RUN_TIME = 120, 1800


class Dating(NamedTuple):
    """A file that a training is known to have written."""

    path: Path
    progress: float = 1
    """The share of the training that was done by then."""


@dataclass
class FileTimes:
    remembered: Collection[str]
    """The decisions of earlier builds."""
    accepted: Collection[tuple[str, str]]
    """The files that earlier builds did not find too old, each as the hashes of the training and of the file."""
    decisions: list[str] = field(default_factory=list)
    """A hash of each file that was found too old, together with the log that it was held against."""

    def is_older_than(self, path: Path, run: Run, log: Path, own_files: Callable[[], list[Dating]] = list) -> bool:
        """Return whether a file was written before the training in a log can have begun.

        A log that was touched or edited looks new, so the training's `own_files` date it too.
        """
        try:
            age = _seconds_between(path, log)
        except OSError:
            return False
        margin = _margin(run, 1)
        was_saved_again = age < -margin
        if was_saved_again or (age <= margin and not self.remembered):
            return False
        digest = hash_on_disk(path)
        decision = hashlib.sha256(f"{digest} {hash_on_disk(log)}".encode()).hexdigest()[:16]
        is_old = age > margin and (hash_of_training(run), digest) not in self.accepted
        if decision in self.remembered or (is_old and all(_is_before(path, dating, run) for dating in own_files())):
            self.decisions.append(decision)
            return True
        return False


def hash_of_training(run: Run) -> str:
    """Return a hash that tells one training from another, and stays the same if its log is edited or reformatted."""
    losses = [series.values[-3:].tolist() for name, series in sorted(run.series.items()) if name.endswith("loss")]
    runtime = run.summary.runtime if run.summary else None
    if not losses and runtime is None:
        losses = [series.values[-3:].tolist() for _, series in sorted(run.series.items())]
    return hashlib.sha256(repr((run.global_step, runtime, losses)).encode()).hexdigest()[:16]


def _is_before(path: Path, dating: Dating, run: Run) -> bool:
    try:
        return _seconds_between(path, dating.path) > _margin(run, dating.progress)
    except OSError:
        return True


def _margin(run: Run, progress: float) -> float:
    runtime = run.summary.runtime if run.summary else None
    return _MARGIN + runtime * progress if runtime else _MARGIN_WITHOUT_A_RUN_TIME


def _seconds_between(earlier: Path, later: Path) -> float:
    if earlier.is_symlink() or later.is_symlink():  # A link, as in the Hub's cache, has the time of a download.
        return 0
    return later.stat().st_mtime - earlier.stat().st_mtime
