"""Puts logs in the order in which they were written. File times are not used, because they differ between clones."""

import re
from pathlib import Path

from reportgen.sources.formats.kinds import head_of
from reportgen.sources.source import is_events
from reportgen.wording import natural_order

_TIME = r"[ T](?P<time>\d\d:\d\d:\d\d)"
_DATES = (
    re.compile(r"(?P<year>20\d\d)[-/](?P<month>\d\d)[-/](?P<day>\d\d)" + _TIME),
    re.compile(r"(?P<month>\d\d)/(?P<day>\d\d)/(?P<year>20\d\d)" + _TIME),  # As the example scripts log it.
)


def oldest_first(logs: list[tuple[str, Path]]) -> list[tuple[str, Path]]:
    """Sort logs by the first date in them if all have one, and otherwise by the time or job number in their names."""
    by_name = sorted(logs, key=lambda log: natural_order(log[1].name if is_events(log[1].name) else log[1].as_posix()))
    texts = [path for _, path in logs if not is_events(path.name)]
    if len(texts) < 2:
        return by_name
    dates = {path: _first_date(path) for path in texts}
    if not all(dates.values()):
        return by_name
    return sorted(by_name, key=lambda log: dates.get(log[1], ()))


def _first_date(path: Path) -> tuple[str, ...]:
    try:
        head = head_of(path)
    except OSError:
        return ()
    found = next(filter(None, (date.search(head) for date in _DATES)), None)
    return found.group("year", "month", "day", "time") if found else ()
