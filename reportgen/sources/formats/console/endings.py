"""Explains how a launch ended, from what its log holds after the last sign of progress.

Any error there is reported, whether we know it or not. A known cause only adds advice. A launch on several GPUs
may end like this:

    [rank0]: Traceback (most recent call last):
    [rank0]:   File "train.py", line 80, in <module>
    [rank0]: torch.OutOfMemoryError: CUDA out of memory.                   The error that we report.
    Traceback (most recent call last):
      File "torchrun", line 8, in <module>
    torch.distributed.elastic.multiprocessing.errors.ChildFailedError:    A wrapper, which names no cause.
      exitcode  : 1 (pid: 4242)                                            How the process exited.
"""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

from reportgen.run import Crash, ErrorStage
from reportgen.wording import printable, shortened

_MAX_LINE_LENGTH = 4000
_MAX_PREFIXES = 20
_MAX_CONTINUATION_LINES = 5  # Of an exception's message.
_MAX_QUOTATION_LENGTH = 600
_LAST_LINES = 10  # An error with no traceback counts only this near the end, because programs also log and go on.
_OUTLIVED_AFTER = timedelta(hours=1)  # The peers of a dead process wait for half an hour before they give up.

# What is taken off a line before it is read.
_COLOUR = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_BAR = re.compile(r"^.{0,400}?\d+/\d+ \[[\d:]+<[^\]]{0,200}\]")
_PREFIX_OF_FRAME = re.compile(r'^(.{1,120}?)(?:  File "|╭─)')
_RANK = re.compile(r"^(?:\[(?:rank|default)\d+\]: ?| *\d+: )+")

# The parts of a traceback.
_TRACEBACK_HEADER = "Traceback (most recent call last)"
_NOT_FATAL = re.compile(r"Exception ignored|--- Logging error ---|Exception in thread")
_CHAINED = re.compile(r"During handling of the above exception|The above exception was the direct cause")
_EXCEPTION = re.compile(r"((?:\w+\.)*)(\w+)(?::(?: +(.*))?|\s*)")  # The module, the name and the message.
_ERROR_SUFFIX = re.compile(r"(?:[Ee]rror|Exception|Interrupt|Exit)$")
_CLASS_NAME = re.compile(r"_*[A-Z][a-z]\w*")
_ERROR_TYPE = re.compile(r"((?:\w+\.)+error|_*[A-Z][A-Za-z0-9]*[a-z][A-Za-z0-9]*)(?::|\.|$)")
_CUT_OFF = "The log ends inside a traceback"

# These only report that another process or thread has failed.
_WRAPPER_NAMES = (
    "ChildFailedError",
    "CalledProcessError",
    "ProcessRaisedException",
    "ProcessExitedException",
    "SignalException",
)
_WRAPPER_MESSAGE = re.compile(r"Caught \w+ in (DataLoader worker|replica|pin memory)")

_TIME_STAMP = re.compile(r"\[?(20\d\d-\d\d-\d\d[ T]\d\d:\d\d:\d\d)")
_INTERRUPTED = re.compile(
    r"KeyboardInterrupt|received SIGINT|\(SIGINT\)|\*\*\* (JOB|STEP) .* CANCELLED AT \S+ \*\*\*|^\^C"
)
_OOM_KILL = re.compile(r"oom[-_]kill")
# A line that reports an error, with or without a traceback.
_ERROR_LINE = re.compile(
    r"^(?:[\w.]*(?:Error|Exception)|(?:Fatal |fatal )?[Ee]rror|(?:srun|slurmstepd)\S*: error): "
    r"|^[^A-Za-z]{0,40}(?:ERROR|FATAL|CRITICAL)\b"  # A logger's level, perhaps after a time.
    r"|^\[[\dT:.-]+\] error: "
    r"|^ *what\(\): "  # C++
    r"|panicked at"  # Rust
    r"|Watchdog caught"  # NCCL
)

# The numbers are those of Linux, where these logs are written, and not those of the machine that reads them.
_SIGNAL_NAMES = {
    1: "SIGHUP",
    2: "SIGINT",
    4: "SIGILL",
    6: "SIGABRT",
    7: "SIGBUS",
    9: "SIGKILL",
    11: "SIGSEGV",
    15: "SIGTERM",
}
_SIGNAL_BY_SHELL_WORDS = {
    "Hangup": 1,
    "Illegal instruction": 4,
    "Aborted": 6,
    "Bus error": 7,
    "Killed": 9,
    "Segmentation fault": 11,
    "Terminated": 15,
}
# Such as `job.sh: line 7: 4242 Killed  python train.py`.
_SHELL_REPORT = re.compile(
    r"(?:^|line \d+: +\d+ |task \d+(?:-\d+)?: |^\[\d+\]\+? +(?:\d+ )?|Fatal Python error: )"
    rf"({'|'.join(_SIGNAL_BY_SHELL_WORDS)})(?:$| +\(core dumped\)| {{2}})"
)
# One of the three groups matches: an exit code, a signal's number or a signal's name.
_LAUNCHER_REPORT = re.compile(
    r"(?:exitcode\s*: |exits with return code = |non-zero exit status |with exit code )(-?\d{1,3})\b"
    r"|(?:Signals\.SIG\w+: |got signal: )(\d\d?)\b"
    r"|terminated with signal (SIG[A-Z]{2,6})\b"
)
_SIGNAL_EXIT_OFFSET = 128  # A shell reports signal N as exit code 128 + N.

# What the Trainer, or a script in its own words, prints once a model is on disk.
_MODEL_WAS_SAVED = re.compile(
    r"\b(?:model|weights|adapters?)(?: has been| was| is| successfully)* saved\b"
    r"|\bsaved (?:\w+ ){0,3}(?:model|weights|adapters?)\b",
    re.IGNORECASE,
)
_DENIAL = re.compile(r"\b(?:no|not|never|cannot|failed)\b", re.IGNORECASE)
_FRAME_OF_FINAL_SAVE = re.compile(r"\bin (?:save_model|save_state|_save|_save_checkpoint|on_train_end)\b")

OUT_OF_DATA = Crash(
    "the training data ran out",
    "Usually a streaming dataset is exhausted. Lower max_steps, or make the dataset repeat.",
    is_out_of_data=True,
)


class _Cause(NamedTuple):
    pattern: str
    """A regular expression that is searched for in the error's messages."""
    event: str
    advice: str
    frame_pattern: str = ""
    """A regular expression that the traceback has to match as well."""


_OUT_OF_GPU_MEMORY = (
    r"(CUDA|HIP|XPU|NPU|MPS backend)( error:)? out of memory|OutOfMemoryError|CUBLAS_STATUS_ALLOC_FAILED"
)
_OUT_OF_HOST_MEMORY = r"oom[-_]kill|Out Of Memory|MemoryError|[Cc]an(no|.)t allocate memory|bad_alloc|TERM_MEMLIMIT"
_IN_EVALUATION = r"in (evaluation_loop|prediction_step|prediction_loop|evaluate|predict)\b"
_EVALUATION_ADVICE = (
    "Lower per_device_eval_batch_size, set eval_accumulation_steps, or shrink the logits with "
    "preprocess_logits_for_metrics."
)

_SCHEDULER_CAUSES = (
    _Cause(
        r"DUE TO TIME LIMIT|TERM_RUNLIMIT|PBS: job killed: walltime",
        "the job reached its time limit",
        "Request more time, or save checkpoints often and resume in a new job.",
    ),
    _Cause(
        r"DUE TO (PREEMPTION|NODE FAILURE|JOB REQUEUE)",
        "the job was preempted or lost its node",
        "Submit the job again.",
    ),
)
# The first that matches counts. For example, a process that runs out of memory makes its peers time out.
_CAUSES = (
    *_SCHEDULER_CAUSES,
    _Cause(_OUT_OF_GPU_MEMORY, "the GPU ran out of memory in an evaluation", _EVALUATION_ADVICE, _IN_EVALUATION),
    _Cause(
        _OUT_OF_GPU_MEMORY,
        "the GPU ran out of memory",
        "Try a smaller batch with more gradient accumulation, gradient checkpointing, or shorter sequences.",
    ),
    _Cause(
        r"</torch_\d|/dev/shm|[Ss]hared memory( \(shm\)| limit|\.)|insufficient shared memory|allocate shared memory",
        "shared memory was full",
        "Make /dev/shm larger (in Docker, with --shm-size), or use fewer data loader workers.",
    ),
    _Cause(_OUT_OF_HOST_MEMORY, "the host ran out of memory in an evaluation", _EVALUATION_ADVICE, _IN_EVALUATION),
    _Cause(
        _OUT_OF_HOST_MEMORY,
        "the host ran out of memory",
        "Request more memory, use fewer data loader workers, or set eval_accumulation_steps.",
    ),
    _Cause(
        r"No space left on device|Disk quota exceeded|PytorchStreamWriter failed writing",
        "the disk was full",
        "Free some space and set save_total_limit.",
    ),
    _Cause(
        r"device-side assert",
        "a device-side assert failed",
        "Usually a label or token id is out of range. Run the failing batch on the CPU for a clearer error.",
    ),
    _Cause(
        r"loss scale already at minimum|Minimum loss scale reached",
        "the fp16 loss scale reached its minimum",
        "Try bf16 or a lower learning rate.",
    ),
    _Cause(
        r"Watchdog caught collective operation timeout|NCCL.{0,200}(timeout|timed out)",
        "an NCCL operation timed out",
        "One rank probably hung or died. Check the other ranks' logs. If a rank was only slow, raise ddp_timeout.",
    ),
)
_SIGNAL_CAUSES = (
    _Cause(
        r"SIGKILL|killed by signal: Killed",
        "the process was killed",
        "The host probably ran out of memory. Check the system log.",
    ),
    _Cause(
        r"SIGHUP",
        "the terminal was closed",
        "Start the training under tmux, screen or setsid. nohup does not protect the workers of torchrun.",
    ),
    _Cause(r"SIGTERM", "the process was terminated", "SIGTERM usually comes from a scheduler or a shutdown."),
    _Cause(
        r"SIGSEGV|killed by signal: Segmentation fault",
        "the process had a segmentation fault",
        "A native library crashed. Set PYTHONFAULTHANDLER=1 to see where.",
    ),
)
_UNKNOWN_CAUSE = _Cause("", "training raised an error", "")


class _Raised(NamedTuple):
    """An exception at the end of a traceback."""

    line_index: int
    text: str
    is_wrapper: bool
    """Whether it only reports that another process or thread has failed."""
    is_chained: bool
    """Whether it was raised while the one before it was being handled."""


class _Tracebacks(NamedTuple):
    fatal: list[_Raised]
    ignored_lines: set[int]
    """The indices of the lines that state an exception which Python ignored."""
    is_cut_off: bool
    """Whether the text ends inside the traceback of a fatal exception."""

    def unwrapped(self) -> list[_Raised]:
        """Return the fatal exceptions that are no wrappers."""
        return [raised for raised in self.fatal if not raised.is_wrapper]


def crash_in(text: str, earlier: str = "") -> Crash | None:
    """Return the error in the text that follows a launch's last progress, or None if there is none.

    `earlier` has the alarming passages of the last few steps before that. They count if they are from the scheduler,
    or if the text itself only says that some process has failed.
    """
    earlier_lines = _clean_lines(earlier)
    lines = _drop_outlived_errors(_clean_lines(text))
    tracebacks = _parse_tracebacks(lines)
    for index in tracebacks.ignored_lines:
        lines[index] = ""

    for line in earlier_lines + lines:
        if cause := _find_cause(_SCHEDULER_CAUSES, line, ""):
            return Crash(cause.event, cause.advice)

    exceptions = tracebacks.unwrapped()
    exit_report = _describe_exit(lines)
    messages = _join_messages(lines, exceptions)

    # An interruption counts only if it came no later than the first exception.
    lines_up_to_error = lines
    if exceptions:
        lines_up_to_error = lines[: exceptions[0].line_index + 1]
    is_interrupted = any(map(_INTERRUPTED.search, [*earlier_lines, *lines_up_to_error, exit_report]))
    if is_interrupted and not _OOM_KILL.search(messages):
        return Crash("training was interrupted", is_interruption=True)

    if not exceptions and (exit_report or tracebacks.fatal):
        exceptions = _parse_tracebacks(earlier_lines).unwrapped()[-1:]
    # The most exact description comes first.
    detail = (
        _describe_exceptions(exceptions)
        or _find_error_line(lines, has_exited=bool(exit_report))
        or exit_report
        or _describe_exceptions(tracebacks.fatal)
    )
    if not detail:
        if not tracebacks.is_cut_off:
            return None
        detail = _CUT_OFF

    # A launcher kills the other workers once one has raised an error, so that signal is no cause.
    signal_text = detail if exceptions else exit_report
    cause = (
        _find_cause(_CAUSES, f"{detail}\n{messages}", text)
        or _find_cause(_SIGNAL_CAUSES, signal_text, text)
        or _UNKNOWN_CAUSE
    )
    return _make_crash(cause, detail, exit_report)


def stage_after_summary(text: str) -> ErrorStage:
    """Return where the error was raised in the text that follows a training's summary.

    A job may run several scripts, and nothing marks where one ends. So the error counts against the training only if
    it passes through the Trainer's final save, or if the process was killed before any sign of that save.
    """
    lines = _clean_lines(text)
    exceptions = _parse_tracebacks(lines).unwrapped()
    was_saved = False
    for line in lines:
        if _TRACEBACK_HEADER in line or _ERROR_LINE.search(line) or _is_about_exit(line):
            break
        was_saved = was_saved or bool(_MODEL_WAS_SAVED.search(line) and not _DENIAL.search(line))

    is_in_final_save = bool(_FRAME_OF_FINAL_SAVE.search(text))
    if was_saved:
        return "outside-training" if is_in_final_save else "after-save"
    return "training" if is_in_final_save or not exceptions else "outside-training"


def raised_at(crash: Crash, stage: ErrorStage) -> Crash:
    """Return the crash with its stage. Outside training, an error of no known cause is not put down to training."""
    if stage != "training" and crash.event == _UNKNOWN_CAUSE.event:
        crash = replace(crash, event="a script raised an error")
    return replace(crash, stage=stage)


def _clean_lines(text: str) -> list[str]:
    """Return the lines that have text, without colours, progress bars and the prefixes of launchers."""
    raw_lines = re.split(r"[\r\n]+", _COLOUR.sub("", text))
    lines = [_BAR.sub("", line[:_MAX_LINE_LENGTH]).rstrip() for line in raw_lines]
    prefix = _learn_prefixes(lines)
    lines = [_RANK.sub("", prefix.sub("", line)) for line in lines]
    return [line for line in lines if line.strip()]


def _learn_prefixes(lines: list[str]) -> re.Pattern[str]:
    """Return a pattern for the prefixes that launchers have put on these lines.

    Whatever stands before a frame stands before every line of that process, with other numbers. For example,
    `(worker pid=17)   File "train.py"` shows that `(worker pid=18) ` is a prefix too.
    """
    patterns: list[str] = []
    for line in lines:
        found = _PREFIX_OF_FRAME.match(line)
        if not found or not found[1].strip():
            continue
        pattern = re.sub(r"\d+", r"\\d+", re.escape(found[1]))
        if pattern not in patterns and len(patterns) < _MAX_PREFIXES:
            patterns.append(pattern)
    longest_first = sorted(patterns, key=len, reverse=True)
    return re.compile("^(?:" + "|".join(longest_first) + ")")


def _drop_outlived_errors(lines: list[str]) -> list[str]:
    """Drop a traceback, and all before it, if the program wrote ordinary lines long afterwards."""
    latest_time = None
    traceback_time = None
    start = 0
    for index, line in enumerate(lines):
        if stamp := _TIME_STAMP.match(line):
            with suppress(ValueError):
                latest_time = datetime.fromisoformat(stamp[1])

        if "Traceback (most" in line:
            traceback_time = latest_time
        elif traceback_time and latest_time:
            is_long_after = latest_time - traceback_time > _OUTLIVED_AFTER
            if is_long_after and not _ERROR_LINE.search(line):
                start = index
                traceback_time = None
    return lines[start:]


def _parse_tracebacks(lines: list[str]) -> _Tracebacks:
    """Find the exception that ends each traceback. The line above a traceback tells whether it was fatal."""
    fatal: list[_Raised] = []
    ignored_lines: set[int] = set()
    # These three describe the latest traceback.
    is_open = False
    is_ignored = False
    is_chained = False

    for index, line in enumerate(lines):
        # A frame opens a traceback too, if the header is missing.
        is_first_frame = not is_open and not is_ignored and line.startswith('  File "')
        if _TRACEBACK_HEADER in line or is_first_frame:
            line_above = lines[index - 1] if index else ""
            is_open = True
            is_chained = bool(_CHAINED.search(line_above))
            continues_ignored = is_ignored and is_chained
            is_ignored = continues_ignored or bool(_NOT_FATAL.search(line_above))
            continue
        if not is_open:
            continue

        exception = _exception_at(lines, index)
        if not exception:
            continue
        is_open = False
        if is_ignored:
            ignored_lines.add(index)
        else:
            is_wrapper = exception.startswith(_WRAPPER_NAMES) or bool(_WRAPPER_MESSAGE.search(exception))
            fatal.append(_Raised(index, exception, is_wrapper, is_chained))
    return _Tracebacks(fatal, ignored_lines, is_cut_off=is_open and not is_ignored)


def _exception_at(lines: list[str], index: int) -> str | None:
    """Return the exception that a line states, with the indented lines that continue it."""
    found = _EXCEPTION.fullmatch(lines[index])
    if found is None:
        return None
    module, name, message = found.groups()

    # An exception with an unusual name, such as `StopIteration`, is known by its place right below a frame.
    follows_frame = lines[index - 1].startswith((" ", "╰"))
    may_be_class = bool(module or _CLASS_NAME.fullmatch(name))
    if not _ERROR_SUFFIX.search(name) and not (follows_frame and may_be_class):
        return None

    parts = [message] if message else []
    for line in lines[index + 1 : index + 1 + _MAX_CONTINUATION_LINES]:
        if _TRACEBACK_HEADER in line or 'File "' in line:
            break
        is_start_of_message = not parts and lines[index].endswith(":")
        if not line[0].isspace() and not is_start_of_message:
            break
        parts.append(line.strip())

    if name[0].islower():  # `error` alone would say nothing.
        name = module + name
    full_message = " ".join(parts).strip()
    return f"{name}: {full_message}".removesuffix(": ")


def _describe_exit(lines: list[str]) -> str:
    """Say how a shell or a launcher saw the process die, or return "" if none did."""
    for line in lines:
        if found := _SHELL_REPORT.search(line):
            return _describe_signal(_SIGNAL_BY_SHELL_WORDS[found[1]])

        found = _LAUNCHER_REPORT.search(line)
        if found is None:
            continue
        exit_code, signal_number, signal_name = found.groups()
        if signal_name:
            return f"The log reports {signal_name}"
        if signal_number:
            return _describe_exit_code(-int(signal_number))
        if exit_code != "0":
            return _describe_exit_code(int(exit_code))
    return ""


def _describe_exit_code(code: int) -> str:
    if code < 0:  # Python reports signal N as -N.
        return _describe_signal(-code)
    if code - _SIGNAL_EXIT_OFFSET in _SIGNAL_NAMES:
        return _describe_signal(code - _SIGNAL_EXIT_OFFSET)
    return f"A process exited with code {code}"


def _describe_signal(number: int) -> str:
    description = f"The log reports signal {number}"
    if number in _SIGNAL_NAMES:
        description += f" ({_SIGNAL_NAMES[number]})"
    return description


def _join_messages(lines: list[str], exceptions: list[_Raised]) -> str:
    """Return the text in which causes are looked for. It leaves out the source code that tracebacks quote."""
    messages = [line for line in lines if not line.startswith(("    ", "│"))]
    messages += [raised.text for raised in exceptions]
    return "\n".join(messages)


def _describe_exceptions(exceptions: list[_Raised]) -> str:
    """Return the first exception, and the one that it led to if that was raised while it was handled."""
    if not exceptions:
        return ""
    first = exceptions[0]
    last_of_chain = first
    for later in exceptions[1:]:
        if not later.is_chained:
            break
        last_of_chain = later
    if last_of_chain.text == first.text:
        return first.text
    return f"{first.text.rstrip('.')}. That led to {last_of_chain.text}"


def _find_error_line(lines: list[str], *, has_exited: bool) -> str:
    """Return the first line that reports an error, other than a launcher's report of an exit code.

    Only the last lines count, unless the process is known to have exited with a failure.
    """
    last_lines = lines[-_LAST_LINES:]
    if any("exits successfully" in line for line in last_lines):
        return ""
    candidates = lines if has_exited else last_lines
    for line in candidates:
        if _ERROR_LINE.search(line) and not _is_about_exit(line):
            return line.strip()
    return ""


def _is_about_exit(line: str) -> bool:
    return bool(_LAUNCHER_REPORT.search(line) or _SHELL_REPORT.search(line) or "ChildFailedError" in line)


def _find_cause(causes: tuple[_Cause, ...], messages: str, traceback: str) -> _Cause | None:
    for cause in causes:
        if re.search(cause.pattern, messages) and re.search(cause.frame_pattern, traceback):
            return cause
    return None


def _make_crash(cause: _Cause, detail: str, exit_report: str) -> Crash:
    """Return the crash. The log's own words can hold anything, so only the error's type leaves the quotation."""
    if detail in (exit_report, _CUT_OFF):  # These words are our own.
        return Crash(cause.event, cause.advice, detail)

    kind = exit_report
    if error_type := _ERROR_TYPE.match(detail):
        kind = f"The error type is {error_type[1]}"
    on_one_line = " ".join(detail.split())
    quotation = printable(shortened(on_one_line, _MAX_QUOTATION_LENGTH))
    return Crash(cause.event, cause.advice, kind, quotation)
