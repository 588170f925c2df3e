"""Explains how a launch ended, from what its log holds after the last sign of progress.

Any error there is reported, whether we know it or not. A known cause only adds advice.
"""

import re
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from reportgen.run import Crash
from reportgen.wording import printable, shortened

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


class Cause(NamedTuple):
    sign: str
    """A regular expression that is searched for in the error's messages."""
    event: str
    advice: str
    frame: str = ""
    """A regular expression that the traceback has to match as well."""


_OUT_OF_GPU_MEMORY = (
    r"(CUDA|HIP|XPU|NPU|MPS backend)( error:)? out of memory|OutOfMemoryError|CUBLAS_STATUS_ALLOC_FAILED"
)
_OUT_OF_HOST_MEMORY = r"oom[-_]kill|Out Of Memory|MemoryError|[Cc]an(no|.)t allocate memory|bad_alloc|TERM_MEMLIMIT"
_IN_EVALUATION = r"in (evaluation_loop|prediction_step|prediction_loop|evaluate|predict)\b"
_SMALLER_EVALUATION = (
    "Lower per_device_eval_batch_size, set eval_accumulation_steps, or shrink the logits with "
    "preprocess_logits_for_metrics."
)

BY_THE_SCHEDULER = (
    Cause(
        r"DUE TO TIME LIMIT|TERM_RUNLIMIT|PBS: job killed: walltime",
        "the job reached its time limit",
        "Ask for more time, or save often and resume in a new job.",
    ),
    Cause(
        r"DUE TO (PREEMPTION|NODE FAILURE|JOB REQUEUE)", "the scheduler took the job's node away", "Submit it again."
    ),
)
# The first that matches counts. For example, a process that runs out of memory makes its peers time out.
CAUSES = (
    *BY_THE_SCHEDULER,
    Cause(_OUT_OF_GPU_MEMORY, "the GPU ran out of memory in an evaluation", _SMALLER_EVALUATION, _IN_EVALUATION),
    Cause(
        _OUT_OF_GPU_MEMORY,
        "the GPU ran out of memory",
        "Try a smaller batch with more gradient accumulation, gradient checkpointing, or shorter sequences.",
    ),
    Cause(
        r"</torch_\d|/dev/shm|[Ss]hared memory( \(shm\)| limit|\.)|insufficient shared memory|allocate shared memory",
        "shared memory was full",
        "Make /dev/shm larger (in Docker, with --shm-size), or use fewer data loader workers.",
    ),
    Cause(_OUT_OF_HOST_MEMORY, "the host ran out of memory in an evaluation", _SMALLER_EVALUATION, _IN_EVALUATION),
    Cause(
        _OUT_OF_HOST_MEMORY,
        "the host ran out of memory",
        "Ask for more memory, use fewer data loader workers, or set eval_accumulation_steps.",
    ),
    Cause(
        r"No space left on device|Disk quota exceeded|PytorchStreamWriter failed writing",
        "the disk was full",
        "Free some space and set save_total_limit. The newest checkpoint may be cut off.",
    ),
    Cause(
        r"device-side assert",
        "a device-side assert failed",
        "A label or token id out of range is the usual cause. Run that batch on the CPU to see which.",
    ),
    Cause(
        r"loss scale already at minimum|Minimum loss scale reached",
        "the fp16 loss scale reached its minimum",
        "Try bf16 or a lower learning rate.",
    ),
    Cause(
        r"Watchdog caught collective operation timeout|NCCL.{0,200}(timeout|timed out)",
        "an NCCL operation timed out",
        "One process likely hung or died, so look at the other ranks' logs. Raise ddp_timeout if it was only slow.",
    ),
)
BY_A_SIGNAL = (
    Cause(
        r"SIGKILL|killed by signal: Killed",
        "the process was killed",
        "A host that ran out of memory is the likely cause, so look at the system's log.",
    ),
    Cause(
        r"SIGHUP",
        "the terminal was closed",
        "Start it under tmux, screen or setsid. nohup does not protect the workers of torchrun.",
    ),
    Cause(r"SIGTERM", "the process was terminated", "A scheduler, a shutdown or another user asked it to stop."),
    Cause(
        r"SIGSEGV|killed by signal: Segmentation fault",
        "the process had a segmentation fault",
        "A native library crashed. Set PYTHONFAULTHANDLER=1 to see where.",
    ),
)
UNKNOWN = Cause("", "training raised an error", "The log has the full text, and `reportgen diagnose` quotes it.")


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
