"""Finds the files that hold a folder's weights, and takes a quick fingerprint of them.

The weights are one file, such as `model.safetensors`, or shards that `model.safetensors.index.json` lists:

    {"weight_map": {"lm_head.weight": "model-00002-of-00002.safetensors", ...}}

The contents of a file are not always on disk. The Hub's listing gives only its size and hash, and so does the pointer
that Git LFS leaves in its place:

    version https://git-lfs.github.com/spec/v1
    oid sha256:4d7a2146...
    size 151061672
"""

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
"""What a report calls the weights among its inputs."""

# In the order in which from_pretrained prefers them.
_FILE_NAMES = (
    "adapter_model.safetensors",
    "adapter_model.bin",
    "model.safetensors",
    "pytorch_model.bin",
)
_LFS_POINTER = re.compile(rb"version https://git-lfs\S+\s+oid sha256:(\w{64})\s+size (\d{1,18})\s*")
_MAX_POINTER_BYTES = 200
_GIT_HASH_LENGTH = 40  # A SHA-1 in hexadecimal digits.

# A fingerprint covers both ends of a file, and evenly spaced pieces between them. The end matters most, because a zip
# file, as torch writes it, ends in a checksum of each tensor.
_END_BYTES = 2**18
_PIECE_COUNT = 64
_PIECE_BYTES = 2**12


@dataclass(frozen=True)
class WeightFile:
    """One file of weights, whose contents may be on disk or elsewhere."""

    path: Path
    size: int
    """In bytes. For a Git LFS pointer, it is the size of the real file."""
    sha256: str | None = None
    """The hash from the Hub's listing or a Git LFS pointer. It is None if the contents are on disk."""
    header: Mapping[str, Any] | None = None
    """The safetensors header of a file that is not on disk, if the Hub has sent it."""

    @property
    def is_sampled(self) -> bool:
        """Return whether its fingerprint leaves bytes out."""
        return self.sha256 is None and self.size > 2 * _END_BYTES

    def matches_hash(self, digest: str) -> bool:
        """Return whether the whole file has a hash of the Hub's listing, which is SHA-256 or Git's SHA-1."""
        if self.sha256 or not digest:
            return self.sha256 == digest
        if len(digest) == _GIT_HASH_LENGTH:  # Git hashes this prefix and then the contents.
            hasher = hashlib.sha1(f"blob {self.size}\0".encode(), usedforsecurity=False)
        else:
            hasher = hashlib.sha256()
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
        with self.path.open("rb", buffering=0) as file:
            for start, length in self._fingerprinted_ranges():
                file.seek(start)
                digest.update(file.read(length))
        return digest.hexdigest()

    def _fingerprinted_ranges(self) -> list[tuple[int, int]]:
        """Return the start and the length of each range of bytes that the fingerprint covers."""
        ranges = [(0, _END_BYTES)]
        if self.is_sampled:
            for number in range(_PIECE_COUNT):
                ranges.append((self.size * number // _PIECE_COUNT, _PIECE_BYTES))
        ranges.append((max(self.size - _END_BYTES, 0), _END_BYTES))
        return ranges


WeightsListing = Mapping[Path, WeightFile]
"""The files of weights of a run on the Hub, by the paths that they would have if they were downloaded."""


@dataclass(frozen=True)
class WeightFiles:
    """The files that together hold the weights of one model."""

    files: list[WeightFile]
    missing: list[str]
    """The shards that the index names, and that are gone."""
    lack_an_index: bool = False
    """Whether the files are shards that no index lists."""

    @property
    def are_on_disk(self) -> bool:
        """Return whether the contents of all files are on disk."""
        return not any(file.sha256 for file in self.files)

    def fingerprint(self) -> str:
        """Return a hash that changes with the files. Raise an OSError if one cannot be read."""
        parts = [(file.path.name, file.fingerprint()) for file in self.files]
        return hashlib.sha256(json.dumps([parts, self.missing]).encode()).hexdigest()


def weight_files(folder: Path | None, listing: WeightsListing | None) -> WeightFiles | None:
    """Return the files that from_pretrained would load, or None. For a run on the Hub, `listing` has them all."""
    if folder is None:
        return None
    for name in _FILE_NAMES:
        shard_names = _read_shard_names(folder / f"{name}.index.json")
        for names in ([name], shard_names):
            found = _find_files(folder, names, listing)
            if found.files:
                return found
    return _find_shards_without_index(folder, listing)


def fingerprint_of_weights(folder: Path | None, listing: WeightsListing | None) -> str | None:
    """Return the fingerprint of a folder's weights, or None if it has none that can be read."""
    try:
        files = weight_files(folder, listing)
        if files is None:
            return None
        return files.fingerprint()
    except OSError:
        return None


def _read_shard_names(index: Path) -> list[str]:
    """Return the names of the files in an index. An index that is missing, damaged or too large lists none."""
    try:
        if index.stat().st_size > MAX_SIDE_BYTES:
            return []
        file_of_each_tensor = json.loads(index.read_bytes())["weight_map"]
        names = set(file_of_each_tensor.values())
        return sorted(filter(is_weights, names))
    except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return []


def _find_files(folder: Path, names: list[str], listing: WeightsListing | None) -> WeightFiles:
    files = []
    missing = []
    for name in names:
        file = _find_file(folder / name, listing)
        if file is None:
            missing.append(name)
        else:
            files.append(file)
    return WeightFiles(files, missing)


def _find_shards_without_index(folder: Path, listing: WeightsListing | None) -> WeightFiles | None:
    """Return the files that are named like `model-00001-of-00002.safetensors`, or None."""
    if listing is None:
        paths = list(folder.glob("*-of-*"))
    else:
        paths = [path for path in listing if path.parent == folder]
    shard_paths = [path for path in paths if "-of-" in path.name and is_weights(path.name)]
    files = []
    for path in sorted(shard_paths):
        file = _find_file(path, listing)
        if file is not None:
            files.append(file)
    if not files:
        return None
    return WeightFiles(files, [], lack_an_index=True)


def _find_file(path: Path, listing: WeightsListing | None) -> WeightFile | None:
    """Look a file up in the Hub's listing if there is one, and otherwise on disk."""
    if listing is not None:
        return listing.get(path)
    pointer = None
    try:
        if not path.is_file():
            return None
        size = path.stat().st_size
        if size <= _MAX_POINTER_BYTES:
            pointer = _LFS_POINTER.fullmatch(path.read_bytes())
    except OSError:
        return None
    if pointer:
        return WeightFile(path, size=int(pointer[2]), sha256=pointer[1].decode())
    return WeightFile(path, size)
