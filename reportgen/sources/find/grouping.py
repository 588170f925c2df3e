"""Settles which of the logs that a search has found are runs of their own."""

import os
from dataclasses import replace

from reportgen.sources.formats.kinds import LOG_KINDS
from reportgen.sources.public_names import LAUNCH_FOLDER
from reportgen.sources.source import Source, is_events, short_name

_BLANK_EVENTS = 128  # Bytes. An event file begins with a record of its version, and one row takes more than the rest.


def grouped(found: list[Source]) -> list[Source]:
    """Return one Source for each training. Logs are only read if their places leave that open."""
    blank = [source for source in found if _is_blank(source)]
    others = [source for source in found if not _is_blank(source)]
    unused = {path: "holds no rows of a training" for source in blank for _, path in source.logs}
    loose = [source for source in others if _is_open(source, others)]
    if loose:
        from reportgen.sources.find.loose_logs import with_loose_logs_placed  # It needs numpy, which loads slowly.

        others, also_unused = with_loose_logs_placed([source for source in others if source not in loose], loose)
        unused |= also_unused
    if not others:  # Reading these gives the error that names the cause.
        return found
    for path, reason in unused.items():
        nearest = max(
            range(len(others)), key=lambda index: len(os.path.commonpath([others[index].place, path.absolute()]))
        )
        notice = f"{short_name(path)} was not used: it {reason}."
        others[nearest] = replace(others[nearest], notices=(*others[nearest].notices, notice))
    return others


def _is_blank(source: Source) -> bool:
    return not source.states and all(
        is_events(path.name) and path.stat().st_size <= _BLANK_EVENTS for _, path in source.logs
    )


def _is_open(source: Source, found: list[Source]) -> bool:
    """Return whether a folder's logs may be those of several trainings, or of another run that was found."""
    if source.states or LOG_KINDS[source.logs[0][0]].is_a_copy:
        return False
    if LAUNCH_FOLDER.match(source.place.parent.name):  # A trial of a search has its events there, apart from its state.
        return any(other.states for other in found)
    if source.loose_in is None:
        return False
    return len(source.logs) > 1 or any(
        other is not source and other.place.is_relative_to(source.place) for other in found
    )
