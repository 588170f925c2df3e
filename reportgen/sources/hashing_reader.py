"""Reads a run's files, and records a hash of each and whether the report depends on it.

The hashes are stored with the report. A later build compares them with `hash_on_disk` to see whether the report is
stale, so a file that is read in any other way can change without being noticed.
"""

import hashlib
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from reportgen.errors import InputError, unreadable
from reportgen.sources.file_names import CARD, MAX_SIDE_BYTES, MAX_STATE_BYTES, is_text, name_within_run
from reportgen.sources.formats.card_file import relevant_part
from reportgen.sources.text import LFS_POINTER, decode_chunks, decode_text

if TYPE_CHECKING:  # It needs numpy, which a build with nothing to do can spare.
    from reportgen.sources.formats.launch import Launch

UNREADABLE = "unreadable"
"""Stands in for the hash of a file that could not be read."""
NO_RELEVANT_CONTENT = "says nothing"
"""Stands in for the hash of a model card that has nothing for a report to use."""

_CHUNK_BYTES = 4 * 1024**2


class ParsedLog(NamedTuple):
    """A log that has been read."""

    launches: "list[Launch]"
    hashes: Mapping[str, str]
    """The hash of each of its files, by its name within the run."""


@dataclass
class HashingReader:
    """Reads the files of one run. Each method that reads raises an InputError if the file cannot be used."""

    parsed: dict[Path, ParsedLog] = field(default_factory=dict)
    """The logs that have been parsed, so that none is parsed twice."""
    used: set[str] = field(default_factory=set)
    """The files that the report depends on, by their names within the run."""
    _hashes: dict[str, str] = field(default_factory=dict)
    _hashing_thread: threading.Thread | None = None

    @property
    def hashes(self) -> dict[str, str]:
        """Return the hash of every file that was opened, by its name within the run."""
        if self._hashing_thread:
            self._hashing_thread.join()
        return self._hashes

    def read(self, path: Path, max_bytes: int) -> bytes:
        """Return a file's contents.

        Of a model card, only the part that a report uses is returned and hashed, so that an edit to its prose does not
        make the report stale.
        """
        name = name_within_run(path)
        self.hashes[name] = UNREADABLE  # This stays if an error is raised.
        _check_size(path, max_bytes)
        try:
            contents = path.read_bytes()
        except OSError as error:
            raise unreadable(path, error) from None
        _reject_lfs_pointer(path, contents)

        if path.name == CARD:
            contents = relevant_part(decode_text(contents, path)).encode()
            if not contents:  # Adding a card that a report cannot use must not make it stale.
                del self.hashes[name]
                return contents

        if len(contents) <= _CHUNK_BYTES:
            self._record_hash(contents, path)
        else:
            # hashlib releases the GIL, so another core hashes a long log while this one parses it.
            self._hashing_thread = threading.Thread(target=self._record_hash, args=(contents, path))
            self._hashing_thread.start()
        return contents

    def stream(self, path: Path, max_bytes: int) -> Iterator[bytes]:
        """Yield a file in pieces, so that it never has to be in memory whole."""
        name = name_within_run(path)
        self.hashes[name] = UNREADABLE  # This stays unless the file is read to its end.
        _check_size(path, max_bytes)
        digest = hashlib.sha256()
        try:
            with path.open("rb") as file:
                while chunk := file.read(_CHUNK_BYTES):
                    _reject_lfs_pointer(path, chunk)
                    digest.update(_normalise_line_ends(chunk, path))
                    yield chunk
        except OSError as error:
            raise unreadable(path, error) from None
        self.hashes[name] = digest.hexdigest()

    def stream_text(self, path: Path, max_bytes: int, *, is_strict: bool = True) -> Iterator[bytes]:
        """Yield a text file in pieces of UTF-8, whichever encoding it was saved in.

        Without `is_strict`, bad bytes are replaced.
        """
        chunks = self.stream(path, max_bytes)
        for text in decode_chunks(chunks, path, is_strict=is_strict):
            yield text.encode()

    def use(self, *paths: Path) -> None:
        """Mark these files as inputs of the report."""
        self.used.update(map(name_within_run, paths))

    def _record_hash(self, contents: bytes, path: Path) -> None:
        digest = hashlib.sha256()
        for start in range(0, len(contents), _CHUNK_BYTES):
            chunk = contents[start : start + _CHUNK_BYTES]
            digest.update(_normalise_line_ends(chunk, path))
        # Not through `hashes`: that waits for the thread in which this method may be running.
        self._hashes[name_within_run(path)] = digest.hexdigest()


def hash_on_disk(path: Path) -> str:
    """Return the hash that a HashingReader would record for the file now."""
    file_reader = HashingReader()
    try:
        if path.name == CARD:
            file_reader.read(path, MAX_SIDE_BYTES)
        else:
            for _ in file_reader.stream(path, MAX_STATE_BYTES):
                pass
    except InputError:
        return UNREADABLE
    return file_reader.hashes.get(name_within_run(path), NO_RELEVANT_CONTENT)


def _check_size(path: Path, max_bytes: int) -> None:
    try:
        if not path.is_file():
            raise InputError(path, "is not a regular file", "save it to disk first")
        if path.stat().st_size > max_bytes:
            raise InputError(path, f"is larger than the limit of {max_bytes // 1024**2} MiB")
    except OSError as error:
        raise unreadable(path, error) from None


def _reject_lfs_pointer(path: Path, start: bytes) -> None:
    """Raise an InputError for the placeholder that a clone has until Git LFS fetches the file."""
    if start.startswith(LFS_POINTER.encode()):
        raise InputError(path, "is a Git LFS pointer, not the file itself", "run `git lfs pull`")


def _normalise_line_ends(chunk: bytes, path: Path) -> bytes:
    """Drop the carriage returns from text, because Git may check it out with other line ends."""
    if is_text(path):
        return chunk.replace(b"\r", b"")
    return chunk
