"""Finds the files that hold a folder's weights, and takes a quick fingerprint of them."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reportgen.errors import unreadable
from reportgen.sources.file_names import MAX_SIDE_BYTES, is_weights

INPUT_NAME = "the saved weights"
"""What a report calls them among its inputs."""

# In the order in which from_pretrained prefers them.
_NAMES = ("adapter_model.safetensors", "adapter_model.bin", "model.safetensors", "pytorch_model.bin")
_POINTER = re.compile(rb"version https://git-lfs\S+\s+oid sha256:(\w{64})\s+size (\d{1,18})\s*")
_LONGEST_POINTER = 200
# A zip file, as torch writes it, ends in a checksum of each tensor.
_END_BYTES, _PIECES, _PIECE_BYTES = 2**18, 64, 2**12


@dataclass(frozen=True)
class WeightFile:
    path: Path
    size: int
    sha256: str | None = None
    """The hash of a file that is not at hand, from the Hub's listing or a Git LFS pointer."""
    header: Mapping[str, Any] | None = None
    """The header of such a file, if the Hub has told it."""

    @property
    def is_sampled(self) -> bool:
        """Return whether its fingerprint leaves bytes out."""
        return self.sha256 is None and self.size > 2 * _END_BYTES

    def has_the_hash(self, digest: str) -> bool:
        """Return whether the whole file has a hash of the Hub's listing, which is SHA-256 or Git's SHA-1."""
        if self.sha256 or not digest:
            return self.sha256 == digest
        as_git_does = hashlib.sha1(f"blob {self.size}\0".encode(), usedforsecurity=False)
        hasher = as_git_does if len(digest) == 2 * as_git_does.digest_size else hashlib.sha256()
        try:
            with self.path.open("rb") as file:
                return hashlib.file_digest(file, lambda: hasher).hexdigest() == digest
        except OSError as error:
            raise unreadable(self.path, error) from None

    def fingerprint(self) -> str:
        """Return a hash of its size, its two ends and some pieces between them."""
        if self.sha256:
            return self.sha256
        digest = hashlib.sha256(str(self.size).encode())
        pieces = [(self.size * number // _PIECES, _PIECE_BYTES) for number in range(_PIECES * self.is_sampled)]
        with self.path.open("rb", buffering=0) as file:
            for start, length in ((0, _END_BYTES), *pieces, (max(self.size - _END_BYTES, 0), _END_BYTES)):
                file.seek(start)
                digest.update(file.read(length))
        return digest.hexdigest()


WeightsListing = Mapping[Path, WeightFile]


@dataclass(frozen=True)
class WeightFiles:
    files: list[WeightFile]
    missing: list[str]
    """The shards that the index names, and that are gone."""
    lack_an_index: bool = False

    @property
    def are_at_hand(self) -> bool:
        return not any(file.sha256 for file in self.files)

    def fingerprint(self) -> str:
        """Return a hash that changes with the files. Raise an OSError if one cannot be read."""
        parts = [(file.path.name, file.fingerprint()) for file in self.files]
        return hashlib.sha256(json.dumps([parts, self.missing]).encode()).hexdigest()


def weight_files(folder: Path | None, listing: WeightsListing | None) -> WeightFiles | None:
    """Return the files that from_pretrained would load, or None. For a run on the Hub, `listing` has them all."""
    if folder is None:
        return None
    for name in _NAMES:
        for names in ([name], _shards(folder / f"{name}.index.json")):
            found = {one: _on_disk(folder / one) if listing is None else listing.get(folder / one) for one in names}
            if files := list(filter(None, found.values())):
                return WeightFiles(files, [one for one, file in found.items() if file is None])
    paths = folder.glob("*-of-*") if listing is None else [path for path in listing if path.parent == folder]
    shards = sorted(path for path in paths if "-of-" in path.name and is_weights(path.name))
    files = list(filter(None, map(_on_disk if listing is None else listing.get, shards)))
    return WeightFiles(files, [], lack_an_index=True) if files else None


def fingerprint_of_weights(folder: Path | None, listing: WeightsListing | None) -> str | None:
    """Return the fingerprint of a folder's weights, or None if it has none that can be read."""
    try:
        return files.fingerprint() if (files := weight_files(folder, listing)) else None
    except OSError:
        return None


def _shards(index: Path) -> list[str]:
    try:
        names = json.loads(index.read_bytes())["weight_map"].values() if index.stat().st_size <= MAX_SIDE_BYTES else ()
        return sorted(filter(is_weights, set(names)))
    except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return []


def _on_disk(path: Path) -> WeightFile | None:
    try:
        if not path.is_file():
            return None
        size = path.stat().st_size
        pointer = _POINTER.fullmatch(path.read_bytes()) if size <= _LONGEST_POINTER else None
    except OSError:
        return None
    return WeightFile(path, int(pointer[2]), pointer[1].decode()) if pointer else WeightFile(path, size)
