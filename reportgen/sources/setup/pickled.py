"""Reads the attributes in training_args.bin without importing or calling anything that the file names.

`torch.save` writes a zip archive. Its member `data.pkl` is a pickle of the TrainingArguments object:

    training_args/data.pkl
    training_args/version

Loading a pickle in the usual way can run any code. Here, every class and function that it names is replaced by a
`StandIn`, which only stores what it is given.
"""

import io
import pickle
import pickletools
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

from reportgen.errors import InputError

_MAX_PICKLE_BYTES = 1024**2
# Real arguments take about 1,000 operations. This also limits how deep objects can be nested.
_MAX_OPERATIONS = 20_000
# The unpickler hashes a tuple again at each place that shares it, so shared tuples inside each other take very long.
_MAX_SHARED_TUPLES = 20
# The pickle operations whose result is text, bytes, a class, a StandIn or an empty container.
_MAKES_NO_TUPLE = re.compile("UNICODE|STRING|BYTES|GLOBAL|REDUCE|NEWOBJ|EMPTY_")


class StandIn:
    """Replaces every class and function in a pickle. It does nothing but keep what it is given."""

    given: tuple[Any, ...] = ()
    """The arguments of the call that made it. For a member of an enum, that is the member's value."""
    state: Any = None
    """What the pickle has stored for the object, which is usually its attributes by name."""

    def __init__(self, *given: Any, **_: Any) -> None:
        self.given = given

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, tuple) and state:  # An object with __slots__ is saved as (attributes, slots).
            self.state = state[0]
        else:
            self.state = state

    # Subclasses of dict and list are filled through these.
    def __setitem__(self, key: Any, value: Any) -> None:
        pass

    def append(self, item: Any) -> None:
        pass

    def __call__(self, *given: Any) -> "StandIn":
        return StandIn(*given)


class _InertUnpickler(pickle.Unpickler):
    """An unpickler that imports nothing."""

    def find_class(self, module: str, name: str) -> type:
        # Each call makes a new class, because a pickle can set attributes on the class that it gets.
        return type("StandIn", (StandIn,), {})

    def persistent_load(self, pid: Any) -> None:
        """Skip data that is stored outside the pickle, such as the values of a tensor."""
        return


def read_arguments(contents: bytes, path: Path) -> dict[str, Any]:
    """Return the training arguments by name. Raise an InputError if the file is damaged or too large."""
    data = _extract_pickle(contents, path)
    try:
        _check_operations(data)
        unpickled = _InertUnpickler(io.BytesIO(data)).load()
        arguments = attributes(unpickled)
    except Exception:  # The pickle module documents no complete list.
        raise InputError(path, "is damaged, or too complex for training arguments") from None
    if not arguments:
        raise InputError(path, "contains no training arguments")
    return arguments


def attributes(thing: object) -> dict[str, Any]:
    """Return the attributes of an unpickled or a live object. A dict is returned as it is, and None gives {}."""
    if isinstance(thing, StandIn):
        state = thing.state
    else:
        state = getattr(thing, "__dict__", thing)
    if isinstance(state, dict):
        return state
    return {}


def _extract_pickle(contents: bytes, path: Path) -> bytes:
    """Return the archive's `data.pkl`. Raise an InputError if there is none, or if it is too large."""
    try:
        with zipfile.ZipFile(io.BytesIO(contents)) as archive, archive.open(_find_pickle(archive)) as file:
            data = file.read(_MAX_PICKLE_BYTES + 1)
    except (OSError, zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, ValueError, OverflowError):
        raise InputError(path, "is not an archive written by torch.save") from None
    if len(data) > _MAX_PICKLE_BYTES:
        raise InputError(path, f"is larger than the limit of {_MAX_PICKLE_BYTES // 1024**2} MiB")
    return data


def _find_pickle(archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    """Return the first member that is called `data.pkl`. Raise BadZipFile if it is missing or not safe to unpack."""
    for member in archive.infolist():
        if member.filename.endswith("data.pkl"):
            # zipfile unpacks other methods, such as LZMA, with no limit on the size.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise zipfile.BadZipFile
            return member
    raise zipfile.BadZipFile


def _check_operations(data: bytes) -> None:
    """Raise a ValueError for a pickle that would exhaust the memory or the time of the unpickler itself.

    A pickle uses an object twice by storing it in the unpickler's memo (PUT, MEMOIZE) and fetching it again (GET), or
    by repeating it (DUP). The unpickler sizes its memo by the largest index that it meets, so the index is limited
    too.
    """
    may_be_tuple: dict[object, bool] = {}  # By index in the memo.
    shared_tuples = 0
    previous_name = ""
    for position, (operation, argument, _) in enumerate(pickletools.genops(data)):
        name = operation.name
        is_put = name.endswith("PUT")
        if is_put and isinstance(argument, int):
            memo_index = argument
        else:  # MEMOIZE names no index, and takes the next one.
            memo_index = len(may_be_tuple)

        if is_put or name == "MEMOIZE":
            may_be_tuple[memo_index] = not _MAKES_NO_TUPLE.search(previous_name)
        fetches_tuple = name.endswith("GET") and may_be_tuple.get(argument, False)
        if name == "DUP" or fetches_tuple:
            shared_tuples += 1

        if max(position, memo_index) > _MAX_OPERATIONS or shared_tuples > _MAX_SHARED_TUPLES:
            raise ValueError(name)
        previous_name = name
