"""Subtracts what the reader used from a run's files, and words the notices about the rest."""

import filecmp
import hashlib
import os
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from reportgen.errors import InputError, NoTraining
from reportgen.notices import for_author, not_used
from reportgen.sources.file_names import (
    absolute,
    is_checkpoint,
    is_predictions,
    is_recorded_predictions,
    name_within_run,
)
from reportgen.sources.formats.kinds import kind_under_any_name
from reportgen.sources.hashing_reader import HashingReader, hash_on_disk
from reportgen.sources.source import Source
from reportgen.sources.unused.names import known_hosts_and_users, path_within, public_path
from reportgen.sources.unused.signs import is_named_like_error_stream, is_named_like_trainer_output
from reportgen.wording import count, listing, natural_order

_MAX_REASONS = 3  # Further files are only listed, so that a hundred files do not give a hundred notices.
_MAX_NAMES = 8
_MAX_NAMES_OF_ONE_FOLDER = 2  # If the list is too long, a folder with more files is named in their place.
# To see whether a log only repeats the run, it has to be parsed. Past these limits it is named without that.
_MAX_LOGS_COMPARED = 20
_MAX_BYTES_COMPARED = 32 * 1024**2
_KEY_LENGTH = 16

_OTHER_PREDICTIONS = "is not the chosen file of predictions"

RepeatsTheRun = Callable[[str, Path], bool]
"""Reads a log, given its kind and path, and returns whether it adds nothing to the run. It may raise an InputError."""


class UnusedFiles(NamedTuple):
    """The notices about unused files, and what a later build needs to see whether they are current."""

    notices: list[str]
    named: dict[str, str]
    """The public name of each file that the notices cover, by its key."""
    copies: dict[str, str]
    """The hash of each file that needs no notice because it adds nothing, by its key."""


def account_for_files(
    source: Source,
    file_reader: HashingReader,
    reasons: Mapping[str, str],
    repeats_the_run: RepeatsTheRun,
) -> UnusedFiles:
    """Call this once everything is read. `reasons` says why logs were not used, by their names within the run."""
    found_beside = unclaimed_files(source)
    unused = found_beside | _own_unused_files(source, file_reader, reasons)
    if not unused:
        return UnusedFiles([], {}, {})

    used_files = [path for path in source.paths if name_within_run(path) in file_reader.used]
    private_names = known_hosts_and_users([*unused, *(path.absolute() for path in source.paths)])
    listed = source.files.listed_files

    named = {}
    copies = {}
    reasons_by_name = []
    for position, path in enumerate(sorted(unused, key=lambda path: (len(path.parts), natural_order(str(path))))):
        key = key_of(source, path, unused[path])
        is_at_hand = listed is None or listed.get(path, False)
        may_parse = path in found_beside and position < _MAX_LOGS_COMPARED
        if is_at_hand and (_has_same_bytes(path, used_files) or (may_parse and _is_repeat(path, repeats_the_run))):
            copies[key] = hash_on_disk(path)
            continue
        named[key] = public_path(path_within(source.files.place, path), private_names)
        reasons_by_name.append((named[key], unused[path]))
    return UnusedFiles(_word_notices(reasons_by_name), named, copies)


def unclaimed_files(source: Source) -> dict[Path, str]:
    """Return the unused files that the search has found, apart from predictions that the config names."""
    unclaimed = dict(source.files.unused)
    if source.named_predictions:
        unclaimed.pop(Path(os.path.normpath(source.named_predictions)), None)
    return unclaimed


def key_of(source: Source, path: Path, reason: str) -> str:
    """Return what a manifest records of an unused file. It is a hash, because the name may be private."""
    text = f"{path_within(source.files.place, path).as_posix()}: {reason}"
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:_KEY_LENGTH]


def _own_unused_files(source: Source, file_reader: HashingReader, reasons: Mapping[str, str]) -> dict[Path, str]:
    """Return the run's logs that were of no use, and its results, predictions and error streams that were not opened.

    A side file that was opened and left out is an input of the report, and its reader gives the notice.
    """
    unused = {}
    for path in source.paths:
        name = name_within_run(path)
        absolute_path = absolute(path)
        if name in reasons:
            unused[absolute_path] = reasons[name]
        elif name in file_reader.hashes or name in file_reader.used or is_recorded_predictions(name):
            continue
        elif is_predictions(path.name) and not is_checkpoint(path.parent.name):
            unused[absolute_path] = _OTHER_PREDICTIONS
        elif is_named_like_trainer_output(path.name) or is_named_like_error_stream(path.name):
            unused[absolute_path] = ""
    return unused


def _has_same_bytes(path: Path, others: list[Path]) -> bool:
    try:
        return any(other != path and filecmp.cmp(path, other, shallow=False) for other in others)
    except OSError:
        return False


def _is_repeat(path: Path, repeats_the_run: RepeatsTheRun) -> bool:
    """Return whether a file is a log that adds nothing to the run, such as the notebook in which it was trained."""
    kind = kind_under_any_name(path)
    try:
        if kind is None or path.stat().st_size > _MAX_BYTES_COMPARED:
            return False
        return repeats_the_run(kind, path)
    except NoTraining:
        return kind == "notebook"  # It only looked like a log.
    except (InputError, OSError):
        return False


def _word_notices(reasons_by_name: list[tuple[str, str]]) -> list[str]:
    """Return a notice for each of the first files with a reason, and one that lists the others.

    The list is only for the author, because a reader cannot see the folder and learns nothing from a bare name.
    """
    notices: list[str] = []
    others = []
    for name, reason in reasons_by_name:
        if not reason or len(notices) >= _MAX_REASONS:
            others.append(name)
        elif reason == _OTHER_PREDICTIONS:
            notices.append(for_author(not_used(name, reason, "to score it, set predictions.file")))
        else:
            notices.append(not_used(name, reason))

    if len(others) == 1:
        notices.append(for_author(f"{others[0]} was not used."))
    elif others:
        names = listing(_by_folder(others), _MAX_NAMES)
        notices.append(for_author(f"{count(len(others), 'file')} were not used: {names}."))
    return notices


def _by_folder(names: list[str]) -> list[str]:
    """Shorten a long list by naming a subfolder in place of its many files."""
    if len(names) <= _MAX_NAMES:
        return names
    counts = Counter(name.partition("/")[0] for name in names if "/" in name)
    folders = []
    files = []
    for name in names:
        folder = name.partition("/")[0]
        if counts[folder] > _MAX_NAMES_OF_ONE_FOLDER:
            folders.append(f"{folder}/ ({count(counts[folder], 'file')})")
        else:
            files.append(name)
    return [*dict.fromkeys(folders), *files]
