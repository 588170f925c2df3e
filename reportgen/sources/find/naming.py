"""Gives each run a name that differs from the others and is safe as a folder's name."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import replace

from reportgen.sources.file_names import is_checkpoint, strip_host
from reportgen.sources.source import Source
from reportgen.wording import printable

_FORBIDDEN = re.compile(r'[<>:"/\\|?*]+')
_RESERVED = re.compile(
    r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?"  # Windows' device names.
    r"|index\.(html|md|json)|index-figures|paper",  # What the comparison writes beside the runs.
    re.IGNORECASE,
)
_MAX_BYTES = 150
_BYTES_FOR_A_NUMBER = 10  # A long name is cut by so much more, or `folder_name` would cut its number off again.


def folder_name(name: str) -> str:
    """Turn a run's name into a folder's name that is valid on every system."""
    safe = _FORBIDDEN.sub("-", printable(name)).lstrip(". -")
    safe = _truncate(safe, _MAX_BYTES).rstrip(". ")
    if not safe:
        return "run"
    if _RESERVED.fullmatch(safe):
        return f"run-{safe}"
    return safe


def make_names_unique(sources: list[Source]) -> list[Source]:
    """Add to equal names the nearest folders in which their paths differ, and a number where none does.

    The runs in `bert/seed1/out` and `t5/seed1/out` are named `bert-out` and `t5-out`.
    """
    sources_by_key: dict[str, list[Source]] = defaultdict(list)
    for source in sources:
        sources_by_key[_comparison_key(source.name)].append(source)

    names = []
    for source in sources:
        namesakes = sources_by_key[_comparison_key(source.name)]
        names.append(_qualified_name(source, namesakes))

    renamed = []
    for source, name in zip(sources, _number_duplicates(names), strict=True):
        renamed.append(replace(source, name=printable(name) or "run"))
    return renamed


def _qualified_name(source: Source, namesakes: list[Source]) -> str:
    """Return a run's name with the folders that tell it from its namesakes. Those include the run itself."""
    if len(namesakes) == 1 or source.options.named_by_user:
        return source.name

    # Several checkpoints of one run have the same place.
    name = source.name
    log_folder = source.paths[0].absolute().parent.name
    if is_checkpoint(log_folder):
        places = [namesake.files.place for namesake in namesakes]
        if places.count(source.files.place) > 1:
            name = f"{name}-{log_folder}"

    # Walk up from the run, and add each folder that rules out at least one of the paths that still match.
    matching = {_folders_above(namesake) for namesake in namesakes}
    for depth, folder in enumerate(_folders_above(source)):
        still_matching = {path for path in matching if depth < len(path) and path[depth] == folder}
        if still_matching != matching:
            name = f"{strip_host(folder)}-{name}"
        matching = still_matching
    return name


def _folders_above(source: Source) -> tuple[str, ...]:
    """Return the names of the folders above a run, nearest first, without the root of the file system."""
    return source.files.place.parent.parts[1:][::-1]


def _number_duplicates(names: list[str]) -> list[str]:
    """Add `-2`, `-3` and so on to each name that repeats an earlier one. A number is skipped if that name exists."""
    original_keys = set(map(_comparison_key, names))
    taken_keys: set[str] = set()
    unique_names = []
    for name in names:
        if _comparison_key(name) in taken_keys:
            name = _first_free_name(name, original_keys | taken_keys)
        taken_keys.add(_comparison_key(name))
        unique_names.append(name)
    return unique_names


def _first_free_name(name: str, unavailable_keys: set[str]) -> str:
    stem = _truncate(folder_name(name), _MAX_BYTES - _BYTES_FOR_A_NUMBER)
    number = 2
    while _comparison_key(f"{stem}-{number}") in unavailable_keys:
        number += 1
    return f"{stem}-{number}"


def _comparison_key(name: str) -> str:
    """Return the name as macOS and Windows compare it. Both ignore case, and macOS how accents are encoded."""
    return unicodedata.normalize("NFC", folder_name(name)).casefold()


def _truncate(text: str, max_bytes: int) -> str:
    """Cut a text to a length in UTF-8, without leaving half a character."""
    return text.encode()[:max_bytes].decode(errors="ignore")
