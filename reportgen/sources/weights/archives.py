"""Reads the listing of a `.bin` file of weights, which is a zip archive. Nothing in it is unpacked or unpickled.

pytorch_model/data.pkl    the names, shapes and dtypes of the tensors
pytorch_model/data/0      the values of one tensor
"""

import pickle
import zipfile
from typing import NamedTuple

from reportgen.sources.weights.files import WeightFile
from reportgen.sources.weights.tensors import Unloadable


class Member(NamedTuple):
    """An entry of an archive."""

    size: int
    checksum: int


def members_of(file: WeightFile) -> dict[str, Member]:
    """Return the entries `data.pkl` and `data/*` by name. Raise Unloadable if the archive is damaged or has none."""
    with file.path.open("rb") as opened:
        start = opened.read(4)
        if start.startswith(pickle.PROTO):  # Before 1.6, torch wrote a bare pickle, and it still loads one.
            return {}
        try:
            entries = zipfile.ZipFile(opened).infolist()
        except (zipfile.BadZipFile, ValueError, NotImplementedError):
            raise Unloadable("cut-off" if start.startswith(b"PK") else "invalid-file", file) from None
    members = {}
    for entry in entries:
        name = entry.filename.partition("/")[2]
        if name == "data.pkl" or name.startswith("data/"):
            members[name] = Member(entry.file_size, entry.CRC)
    if not members.keys() - {"data.pkl"}:
        raise Unloadable("no-tensors", file)
    if "data.pkl" not in members:
        raise Unloadable("invalid-file", file)
    return members
