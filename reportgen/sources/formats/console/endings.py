"""Explains how a launch ended, from what its log holds after the last sign of progress.

Any error there is reported, whether we know it or not. A known cause only adds advice.
"""

import re
from contextlib import suppress
from datetime import datetime, timedelta

from reportgen.run import Crash
from reportgen.sources.formats.console.causes import BY_A_SIGNAL, BY_THE_SCHEDULER, CAUSES, UNKNOWN, Cause
from reportgen.sources.formats.console.tracebacks import Raised, exceptions_in, plain_lines
from reportgen.wording import printable, shortened

_INTERRUPTED = re.compile(
    r"KeyboardInterrupt|received SIGINT|\(SIGINT\)|\*\*\* (JOB|STEP) .* CANCELLED AT \S+ \*\*\*|^\^C"
)
# The numbers are those of Linux, where these logs are written, and not those of the machine that reads them.
_SIGNALS = {
    1: "SIGHUP",
    2: "SIGINT",
    4: "SIGILL",
    6: "SIGABRT",
    7: "SIGBUS",
    9: "SIGKILL",
    11: "SIGSEGV",
    15: "SIGTERM",
}
_SHELLS_WORDS = {
    "Hangup": 1, "Illegal instruction": 4, "Aborted": 6, "Bus error": 7, "Killed": 9, "Segmentation fault": 11,
    "Terminated": 15,
}  # fmt: skip
_BY_A_SHELL = re.compile(
    r"(?:^|line \d+: +\d+ |task \d+(?:-\d+)?: |^\[\d+\]\+? +(?:\d+ )?|Fatal Python error: )"
    rf"({'|'.join(_SHELLS_WORDS)})(?:$| +\(core dumped\)| {{2}})"
)
_BY_A_LAUNCHER = re.compile(
    r"(?:exitcode\s*: |exits with return code = |non-zero exit status |with exit code )(-?\d{1,3})\b"
    r"|(?:Signals\.SIG\w+: |got signal: )(\d\d?)\b|terminated with signal (SIG[A-Z]{2,6})\b"
)
_KILLED_BY_A_SIGNAL = 128  # A shell reports signal N as exit code 128 + N.
_ERROR_LINE = re.compile(
    r"^(?:[\w.]*(?:Error|Exception)|(?:Fatal |fatal )?[Ee]rror|(?:srun|slurmstepd)\S*: error): |"
    r"^[^A-Za-z]{0,40}(?:ERROR|FATAL|CRITICAL)\b|^\[[\dT:.-]+\] error: |^ *what\(\): |panicked at|Watchdog caught"
)
_TYPE = re.compile(r"((?:\w+\.)+error|_*[A-Z][A-Za-z0-9]*[a-z][A-Za-z0-9]*)(?::|\.|$)")
_TIME_STAMP = re.compile(r"\[?(20\d\d-\d\d-\d\d[ T]\d\d:\d\d:\d\d)")
_OUTLIVED = timedelta(hours=1)  # The peers of a dead process wait for half an hour before they give up.
_CUT_OFF = "The log ends inside a traceback"
_LONGEST_QUOTATION = 600
_LAST_LINES = 10  # An error with no traceback counts only this near the end, because programs also log and go on.


def crash_in(text: str, earlier: str = "") -> Crash | None:
    """Return the error in the text that follows a launch's last progress, or None if there is none.

    `earlier` has the alarming passages of the last few steps before that. They count if they are from the scheduler,
    or if the text itself only says that some process has failed.
    """
    lines = _since_outlived_errors(plain_lines(text))
    raised, ignored, is_cut_off = exceptions_in(lines)
    lines = ["" if index in ignored else line for index, line in enumerate(lines)]
    for line in (*plain_lines(earlier), *lines):
        if cause := _cause(BY_THE_SCHEDULER, line, ""):
            return Crash(cause.event, cause.advice)
    own = [one for one in raised if not one.is_wrapper]
    death = _death(lines)
    before_the_error = [*plain_lines(earlier), *lines[: own[0].line + 1 if own else None], death]
    messages = "\n".join([*(line for line in lines if not line.startswith(("    ", "│"))), *(one.text for one in own)])
    if any(map(_INTERRUPTED.search, before_the_error)) and not re.search(r"oom[-_]kill", messages):
        return Crash("training was interrupted", is_interruption=True)
    if not own and (death or raised):
        own = [one for one in exceptions_in(plain_lines(earlier))[0] if not one.is_wrapper][-1:]
    detail = _root_cause(own) or _error_line(lines, has_died=bool(death)) or death or _root_cause(raised)
    if not detail and is_cut_off:
        detail = _CUT_OFF
    if not detail:
        return None
    # A launcher kills the other workers once one has raised an error, so that signal is no cause.
    signal = _cause(BY_A_SIGNAL, detail if own else death, text)
    cause = _cause(CAUSES, f"{detail}\n{messages}", text) or signal or UNKNOWN
    if detail in (death, _CUT_OFF):  # These words are our own.
        return Crash(cause.event, cause.advice, detail)
    named = _TYPE.match(detail)
    kind = f"The error is of the type {named[1]}" if named else death
    return Crash(cause.event, cause.advice, kind, printable(shortened(" ".join(detail.split()), _LONGEST_QUOTATION)))


def _since_outlived_errors(lines: list[str]) -> list[str]:
    """Drop a traceback, and all before it, if the program wrote ordinary lines long afterwards."""
    raised_at = latest = None
    start = 0
    for index, line in enumerate(lines):
        if stamp := _TIME_STAMP.match(line):
            with suppress(ValueError):
                latest = datetime.fromisoformat(stamp[1])
        if "Traceback (most" in line:
            raised_at = latest
        elif raised_at and latest and latest - raised_at > _OUTLIVED and not _ERROR_LINE.search(line):
            start, raised_at = index, None
    return lines[start:]


def _cause(causes: tuple[Cause, ...], messages: str, text: str) -> Cause | None:
    return next((one for one in causes if re.search(one.sign, messages) and re.search(one.frame, text)), None)


def _root_cause(raised: list[Raised]) -> str:
    """Return the first exception, and the one that it led to if that was raised while it was handled."""
    if not raised:
        return ""
    last = raised[0]
    for later in raised[1:]:
        if not later.is_chained:
            break
        last = later
    if last.text == raised[0].text:
        return last.text
    return f"{raised[0].text.rstrip('.')}. That led to {last.text}"


def _error_line(lines: list[str], *, has_died: bool) -> str:
    """Return the first line near the end that reports an error, other than a launcher's report of an exit code."""
    if any("exits successfully" in line for line in lines[-_LAST_LINES:]):
        return ""
    for line in lines if has_died else lines[-_LAST_LINES:]:
        is_about_the_exit = _BY_A_LAUNCHER.search(line) or _BY_A_SHELL.search(line) or "ChildFailedError" in line
        if _ERROR_LINE.search(line) and not is_about_the_exit:
            return line.strip()
    return ""


def _death(lines: list[str]) -> str:
    """Say how a shell or a launcher saw the process die, or return "" if none did."""
    for line in lines:
        if found := _BY_A_SHELL.search(line):
            return _by_signal(_SHELLS_WORDS[found[1]])
        if not (found := _BY_A_LAUNCHER.search(line)) or found[1] == "0":
            continue
        if found[3]:
            return f"The process was ended by a signal ({found[3]})"
        code = int(found[1]) if found[1] else -int(found[2])
        if code < 0 or code - _KILLED_BY_A_SIGNAL in _SIGNALS:
            return _by_signal(-code if code < 0 else code - _KILLED_BY_A_SIGNAL)
        return f"A process exited with code {code}"
    return ""


def _by_signal(number: int) -> str:
    name = f" ({_SIGNALS[number]})" if number in _SIGNALS else ""
    return f"The process was ended by signal {number}{name}"
