"""What an error's text says of why a run died, with nothing in it that names a machine or a person."""

import re

from reportgen.run import Cause, Crash
from reportgen.wording import printable, shortened

# The first that matches counts: a process that runs out of memory makes its peers time out.
_SIGNS: dict[Cause, str] = {
    "time-limit": r"DUE TO TIME LIMIT|TERM_RUNLIMIT|PBS: job killed: walltime",
    "gpu-memory": r"(CUDA|HIP|XPU|MPS backend)( error:)? out of memory|OutOfMemoryError|CUBLAS_STATUS_ALLOC_FAILED",
    "host-memory": r"oom[-_]kill|Out Of Memory|\bMemoryError|[Cc]an(no|.)t allocate memory|bad_alloc",
    "disk-full": r"No space left on device|Disk quota exceeded|PytorchStreamWriter failed writing",
    "device-assert": r"device-side assert",
    "loss-scale": r"loss scale already at minimum|Minimum loss scale reached",
    "interrupted": r"KeyboardInterrupt|got signal: 2\b",
    "nccl-timeout": r"Watchdog caught collective operation timeout|NCCL.{0,200}(timeout|timed out)",
    "preempted": r"DUE TO (PREEMPTION|NODE FAILURE)",
    "killed": r"\bKilled\s|killed by signal: Killed|exitcode\s*: -9\b|SIGKILL",
}
_CANCELLED = re.compile(r"\*\*\* (JOB|STEP) \S+ (ON \S+ )?CANCELLED")
_EXCEPTION = re.compile(
    r"^(?:\[rank\d+\]: ?|\[default\d+\]:|\d+: )?(?:\w+\.)*+([A-Z]\w*+)(?::(?: ++(.*+))?| *+)\r?$(?:\n\s*+(.*+))?",
    re.MULTILINE,
)
_INDENTED_FRAME = re.compile(r'^.{0,16}?  File "', re.MULTILINE)
_LAUNCHERS_ERRORS = ("ChildFailedError", "CalledProcessError", "ProcessRaisedException")
_COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")

# Paths, addresses, settings, names with a dot or a hyphen and a digit, and anything as long as a token.
_REVEALING = re.compile(r"[/\\@=]|\w[.:]\w*[A-Za-z]|[A-Za-z][.:]\d|\d+\.\d+\.\d|[A-Za-z]{2}[\w-]*\d|\bhf_|\w{32}")
_HARMLESS = re.compile(r"\W*(torch\.\w+|(b?float|u?int|fp|bf|utf-?)\d+|cuda:\d|\w+_\w+\(\))\W*")
_NAMES_A_MACHINE = re.compile(
    r"\b((?:host(?:name)?|node|server|user|password|token|key)s?(?: is)?:? )(?!of |to |for )\S+", re.I
)
_QUOTED = re.compile(r"""(['"])[^'"]*[/\\ ][^'"]*\1""")
_LONGEST_DETAIL = 200


def crash_in(text: str) -> Crash | None:
    """For the text from the first sign of an error to the end of its launch."""
    text = _COLOUR.sub("", text)
    # Frames quote source lines, which may mention any error.
    messages = "\n".join(line for line in text.splitlines() if not re.match(r"(\[rank\d+\]:)? {4}(?! )", line)) + "\n"
    for cause, sign in _SIGNS.items():
        if re.search(sign, messages):
            return Crash(cause)
    if detail := _first_exception(text):
        return Crash("other", detail)
    if _CANCELLED.search(text):
        return Crash("interrupted")
    return None


def _first_exception(text: str) -> str:
    frame = _INDENTED_FRAME.search(text)
    if frame is None:
        return ""
    for found in _EXCEPTION.finditer(text, frame.start()):
        kind, line, next_line = found.groups()
        if kind in _LAUNCHERS_ERRORS:
            continue
        if not line and found[0].split("\n")[0].strip().endswith(":"):  # The message begins with a line break.
            line = next_line
        if message := _cleaned(line or ""):
            return f"{kind}: {message}"
        return kind
    return ""


def _hidden_if_revealing(word: str) -> str:
    if _REVEALING.search(word) and not _HARMLESS.fullmatch(word):
        return "…"
    return word


def _cleaned(message: str) -> str:
    message = _QUOTED.sub("…", message.partition("\r")[0][: 5 * _LONGEST_DETAIL])
    words = map(_hidden_if_revealing, _NAMES_A_MACHINE.sub(r"\1…", message).split())
    return printable(shortened(re.sub(r"…( …)+", "…", " ".join(words)), _LONGEST_DETAIL))
