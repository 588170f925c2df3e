"""Names an unused file in a way that is safe to publish. A script may have put a host or a user into any name."""

import os
import platform
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from reportgen.sources.file_names import is_events, public_file_name
from reportgen.sources.public_names import LAUNCH_FOLDER, holds_home_folders, public_run_name
from reportgen.wording import printable, shortened

_HIDDEN = "…"
_MAX_LENGTH = 100
_HOST_OF_EVENTS = re.compile(r"events\.out\.tfevents\.\d+\.([^.]+)")
_USER_AT_HOST = re.compile(r"[^\W_]+@[a-z][a-z0-9-]*", re.IGNORECASE)
# Such an account or machine names nobody, and the word may well be a part of a file's name.
_IMPERSONAL_NAMES = {"root", "user", "test", "train", "eval", "dev", "runner", "main", "job", "log"}
_SHORTEST_PERSONAL_NAME = 3


def path_within(place: Path, path: Path) -> Path:
    """Return a file's path within a run's folder, or else from the nearest folder that holds them both."""
    folder = next(folder for folder in path.parents if place.is_relative_to(folder))
    return path.relative_to(folder)


def known_hosts_and_users(paths: Iterable[Path]) -> set[str]:
    """Return the names of this machine and its user, and the hosts and users that these absolute paths give away."""
    names = {platform.node().partition(".")[0], os.environ.get("USER", ""), os.environ.get("USERNAME", "")}
    for path in paths:
        if host := _HOST_OF_EVENTS.match(path.name):
            names.add(host[1])
        _root, *folders = path.parent.parts
        if len(folders) > 1 and holds_home_folders(folders[0]):
            names.add(folders[1])
    return {name for name in names if len(name) >= _SHORTEST_PERSONAL_NAME and name not in _IMPERSONAL_NAMES}


def public_path(relative_path: Path, private_names: Collection[str] = ()) -> str:
    """Return a path without any host or user that can be recognised in it."""
    parts = []
    parent = ""
    for part in relative_path.parts:
        is_home_folder = holds_home_folders(parent) and part != relative_path.name
        parts.append(_HIDDEN if is_home_folder else _public_part(part))
        parent = part

    text = "/".join(parts)
    for name in sorted(private_names, key=lambda name: (-len(name), name)):
        text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", _HIDDEN, text, flags=re.IGNORECASE)
    return shortened(printable(text), _MAX_LENGTH)


def _public_part(name: str) -> str:
    if is_events(name) or public_file_name(name) != name:
        return public_file_name(name)
    if launch := LAUNCH_FOLDER.search(name):
        return name[: launch.end()]

    # A full host name may end at any dot, as in `train.gpu1.lab.example.INFO.log`.
    pieces = name.lstrip("_").split(".")
    for count in range(len(pieces), 0, -1):
        start = ".".join(pieces[:count])
        if public_run_name(start) != start:
            return _HIDDEN if count == len(pieces) else f"{_HIDDEN}.{pieces[-1]}"
    return _USER_AT_HOST.sub(_HIDDEN, name)
