"""Finds the exceptions in console output, whatever a launcher has put in front of each line."""

import re
from typing import NamedTuple

_COLOUR = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_BAR = re.compile(r"^.{0,400}?\d+/\d+ \[[\d:]+<[^\]]{0,200}\]")
_BEFORE_A_FRAME = re.compile(r'^(.{1,120}?)(?:  File "|╭─)')
_RANK = re.compile(r"^(?:\[(?:rank|default)\d+\]: ?| *\d+: )+")
_HEADER = "Traceback (most recent call last)"
_NOT_FATAL = re.compile(r"Exception ignored|--- Logging error ---|Exception in thread")
_CHAINED = re.compile(r"During handling of the above exception|The above exception was the direct cause")
_EXCEPTION = re.compile(r"((?:\w+\.)*)(\w+)(?::(?: +(.*))?|\s*)")
_NAMED_LIKE_AN_ERROR = re.compile(r"(?:[Ee]rror|Exception|Interrupt|Exit)$")
_CLASS_NAME = re.compile(r"_*[A-Z][a-z]\w*")
_WRAPPERS = (
    "ChildFailedError",
    "CalledProcessError",
    "ProcessRaisedException",
    "ProcessExitedException",
    "SignalException",
)
_RETHROWN = re.compile(r"Caught \w+ in (DataLoader worker|replica|pin memory)")
_LONGEST_LINE = 4000
_MOST_PREFIXES = 20


class Raised(NamedTuple):
    line: int
    """The index of its line."""
    text: str
    is_wrapper: bool
    """Whether it only reports that another process or thread has failed."""
    is_chained: bool
    """Whether it was raised while the one before it was being handled."""


def plain_lines(text: str) -> list[str]:
    """Return the lines that have text, without colours, progress bars and the prefixes of launchers."""
    lines = [_BAR.sub("", line[:_LONGEST_LINE]).rstrip() for line in re.split(r"[\r\n]+", _COLOUR.sub("", text))]
    # Whatever stands before a frame stands before every line of that process, with other numbers.
    found = (match[1] for line in lines if (match := _BEFORE_A_FRAME.match(line)) and match[1].strip())
    shapes = list(dict.fromkeys(re.sub(r"\d+", r"\\d+", re.escape(prefix)) for prefix in found))[:_MOST_PREFIXES]
    prefixes = re.compile("^(?:" + "|".join(sorted(shapes, key=len, reverse=True)) + ")")
    lines = [_RANK.sub("", prefixes.sub("", line)) for line in lines]
    return [line for line in lines if line.strip()]


def exceptions_in(lines: list[str]) -> tuple[list[Raised], set[int], bool]:
    """Return the fatal exceptions, the lines of those that Python ignored, and whether a traceback is cut off."""
    raised: list[Raised] = []
    ignored: set[int] = set()
    is_open = is_ignored = is_chained = False
    for index, line in enumerate(lines):
        before = lines[index - 1] if index else ""
        if _HEADER in line or (not is_open and line.startswith('  File "') and not is_ignored):
            is_chained = bool(_CHAINED.search(before))
            is_open, is_ignored = True, bool(_NOT_FATAL.search(before)) or (is_ignored and is_chained)
        elif is_open and (exception := _exception_at(lines, index)):
            is_open = False
            if is_ignored:
                ignored.add(index)
                continue
            is_wrapper = exception.startswith(_WRAPPERS) or bool(_RETHROWN.search(exception))
            raised.append(Raised(index, exception, is_wrapper, is_chained))
    return raised, ignored, is_open and not is_ignored


def _exception_at(lines: list[str], index: int) -> str | None:
    """Return the exception that a line states, with the indented lines that continue it."""
    found = _EXCEPTION.fullmatch(lines[index])
    if found is None:
        return None
    module, name, message = found.groups()
    follows_a_frame = lines[index - 1].startswith((" ", "╰"))
    if not (_NAMED_LIKE_AN_ERROR.search(name) or (follows_a_frame and (module or _CLASS_NAME.fullmatch(name)))):
        return None
    parts = [message or ""]
    for line in lines[index + 1 : index + 6]:
        starts_below = not "".join(parts) and lines[index].endswith(":")
        if _HEADER in line or 'File "' in line or not (line[0].isspace() or starts_below):
            break
        parts.append(line.strip())
    if name[0].islower():  # `error` alone would say nothing.
        name = module + name
    return f"{name}: {' '.join(parts).strip()}".removesuffix(": ")
