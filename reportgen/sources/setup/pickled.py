"""Reads the attributes in training_args.bin without importing or calling anything that the file names."""

import io
import pickle
import pickletools
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

from reportgen.errors import InputError

MAX_PICKLE_BYTES = 1024**2
# Real arguments take about 1,000. Nesting cannot go deeper than this either.
_MAX_OPERATIONS = 20_000
_MAX_SHARED_TUPLES = 20
_NO_TUPLE = re.compile("UNICODE|STRING|BYTES|GLOBAL|REDUCE|NEWOBJ|EMPTY_")


class StandIn:
    """Replaces every class and function in a pickle. It does nothing but keep what it is given."""

    given: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *given: Any, **_: Any) -> None:
        self.given = given

    def __setstate__(self, state: Any) -> None:
        self.state = state[0] if isinstance(state, tuple) and state else state

    # Subclasses of dict and list are filled through these.
    def __setitem__(self, key: Any, value: Any) -> None:
        pass

    def append(self, item: Any) -> None:
        pass

    def __call__(self, *given: Any) -> "StandIn":
        return StandIn(*given)


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        # A class of its own each time, because a pickle can set attributes on it.
        return type("StandIn", (StandIn,), {})

    def persistent_load(self, pid: Any) -> None:
        return None


def read_arguments(contents: bytes, path: Path) -> dict[str, Any]:
    """Return the training arguments by name. Raise an InputError if the file is damaged or too large."""
    try:
        with zipfile.ZipFile(io.BytesIO(contents)) as archive:
            member = next(member for member in archive.infolist() if member.filename.endswith("data.pkl"))
            # zipfile unpacks other methods, such as LZMA, with no limit on the size.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise zipfile.BadZipFile
            with archive.open(member) as file:
                data = file.read(MAX_PICKLE_BYTES + 1)
    except (OSError, zipfile.BadZipFile, zlib.error, StopIteration, RuntimeError, EOFError, ValueError, OverflowError):
        raise InputError(path, "is not an archive written by torch.save") from None
    if len(data) > MAX_PICKLE_BYTES:
        raise InputError(path, f"is larger than the limit of {MAX_PICKLE_BYTES // 1024**2} MiB")
    try:
        _check_operations(data)
        arguments = attributes(_InertUnpickler(io.BytesIO(data)).load())
    except Exception:  # The pickle module documents no complete list.
        raise InputError(path, "is damaged, or too complex for training arguments") from None
    if not arguments:
        raise InputError(path, "holds no training arguments")
    return arguments


def attributes(thing: object) -> dict[str, Any]:
    """Return the attributes of an unpickled or a live object."""
    state = thing.state if isinstance(thing, StandIn) else getattr(thing, "__dict__", thing)
    return state if isinstance(state, dict) else {}


def _check_operations(data: bytes) -> None:
    """Refuse what would exhaust the unpickler itself.

    It sizes its memo by the largest index that it meets, and hashes a tuple anew at each place that shares it.
    """
    is_tuple: dict[object, bool] = {}
    shared, previous = 0, ""
    for position, (operation, argument, _) in enumerate(pickletools.genops(data)):
        name = operation.name
        memo_index = argument if name.endswith("PUT") and isinstance(argument, int) else len(is_tuple)
        if name.endswith("PUT") or name == "MEMOIZE":
            is_tuple[memo_index] = not _NO_TUPLE.search(previous)
        shared += name == "DUP" or (name.endswith("GET") and is_tuple.get(argument, False))
        if max(position, memo_index) > _MAX_OPERATIONS or shared > _MAX_SHARED_TUPLES:
            raise ValueError(name)
        previous = name
