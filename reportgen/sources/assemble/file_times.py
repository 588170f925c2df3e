"""Tells from file times that a file is older than a training. Times never speak for a file, only against it."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from reportgen.run import Run
from reportgen.sources.hashing_reader import hash_on_disk

# Seconds. Copying a folder spreads its times a little, and with large checkpoints by more. Those take long to train,
# so the run time covers that where it is known.
_MARGIN, _MARGIN_WITHOUT_A_RUN_TIME = 120, 1800


@dataclass
class FileTimes:
    remembered: Collection[str]
    """The decisions of earlier builds."""
    known: Collection[str]
    """The hashes of the files that the last build read."""
    decisions: list[str] = field(default_factory=list)
    """A hash of each file that was found too old, together with the log that it was held against."""

    def is_older_than(self, path: Path, run: Run, log: Path) -> bool:
        """Return whether a file was written before the training in a log can have begun."""
        runtime = run.summary.runtime if run.summary else None
        margin = _MARGIN + runtime if runtime else _MARGIN_WITHOUT_A_RUN_TIME
        try:
            # A link, as in the Hub's cache, has the time of a download.
            age = 0 if path.is_symlink() or log.is_symlink() else log.stat().st_mtime - path.stat().st_mtime
        except OSError:
            return False
        was_saved_again = age < -margin
        if was_saved_again or (age <= margin and not self.remembered):
            return False
        decision = hashlib.sha256(f"{hash_on_disk(path)} {hash_on_disk(log)}".encode()).hexdigest()[:16]
        # A log that was edited by hand looks new. With no run time to go by, a file that was accepted before stays so.
        is_clear = age > margin and (runtime or hash_on_disk(path) not in self.known)
        if is_clear or decision in self.remembered:
            self.decisions.append(decision)
            return True
        return False
