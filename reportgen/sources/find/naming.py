"""Gives each run a name that differs from the others and is safe as a folder's name."""

import re
import unicodedata
from collections import Counter
from dataclasses import replace

from reportgen.sources.file_names import is_checkpoint, without_host
from reportgen.sources.source import Source
from reportgen.wording import printable

_FORBIDDEN = re.compile(r'[<>:"/\\|?*]+')
# Windows' device names, and what the comparison writes beside the runs.
_RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?|index\.(html|md|json)|index-figures|paper", re.IGNORECASE)
_MAX_BYTES = 150


def folder_name(name: str) -> str:
    """Turn a run's name into a folder's name that is valid on every system."""
    safe = _FORBIDDEN.sub("-", printable(name)).lstrip(". -")
    safe = safe.encode()[:_MAX_BYTES].decode(errors="ignore").rstrip(". ") or "run"
    return f"run-{safe}" if _RESERVED.fullmatch(safe) else safe


def make_names_unique(sources: list[Source]) -> list[Source]:
    """Add to equal names the nearest folder in which their paths differ, and a number where none does."""
    groups: dict[str, list[Source]] = {}
    for source in sources:
        groups.setdefault(_key(source.name), []).append(source)
    names = [_qualified(source, groups[_key(source.name)]) for source in sources]
    wanted = Counter(map(_key, names))
    taken: set[str] = set()
    renamed = []
    for source, name in zip(sources, names, strict=True):
        unique, number = name, 1
        while _key(unique) in taken or (unique != name and _key(unique) in wanted):
            number += 1
            unique = f"{folder_name(name).encode()[: _MAX_BYTES - 10].decode(errors='ignore')}-{number}"
        taken.add(_key(unique))
        renamed.append(replace(source, name=printable(unique) or "run"))
    return renamed


def _key(name: str) -> str:
    """Return the name as macOS and Windows compare it. Both ignore case, and macOS how accents are encoded."""
    return unicodedata.normalize("NFC", folder_name(name)).casefold()


def _qualified(source: Source, namesakes: list[Source]) -> str:
    if len(namesakes) == 1 or source.options.named_by_user:
        return source.name
    home = source.paths[0].absolute().parent.name
    name = source.name
    if is_checkpoint(home) and sum(other.files.place == source.files.place for other in namesakes) > 1:
        name = f"{name}-{home}"
    rivals = {other.files.place.parent.parts[:0:-1] for other in namesakes}
    folders = []
    for depth, folder in enumerate(source.files.place.parent.parts[:0:-1]):
        remaining = {parts for parts in rivals if parts[depth : depth + 1] == (folder,)}
        if remaining != rivals:
            folders.append(without_host(folder))
        rivals = remaining
    return "-".join([*reversed(folders), name])
