"""Starts the command line, as `reportgen` or as `python -m reportgen`."""

import os
import re
import signal
import sys
import threading
import traceback
from contextlib import AbstractContextManager, nullcontext
from types import FrameType

from reportgen.charts.pictures import Helper, drawing_helper
from reportgen.processes import default_jobs

_EXIT_INTERRUPTED = 130  # As a shell reports Ctrl-C.
_SECONDS_TO_RETRY = 0.01


def main() -> None:
    """Run the command line, whatever signals and streams it was started with."""
    _set_signal_handlers()
    _reopen_closed_streams()
    # We multiply no large matrices, and idle threads of numpy's library would spin on the core that draws.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        with _start_helper(sys.argv[1:]) as helper:
            from reportgen import cli  # It loads while the helper loads matplotlib.

            cli.main(helper)
    except KeyboardInterrupt:
        sys.exit(_EXIT_INTERRUPTED)


def _start_helper(arguments: list[str]) -> AbstractContextManager[Helper | None]:
    """Start the helper that draws, if the command is a single build that may use several processes.

    Loading the real parser of the arguments takes a tenth of a build, and the helper should not wait for that. This
    is only a guess at them: the output is the same with or without the helper.
    """
    if arguments[:1] != ["build"] or not {"--check", "--watch"}.isdisjoint(arguments):
        return nullcontext()
    jobs_flags = re.findall(r" (?:-j|--jobs)[ =]?(\d{1,9})\b", " ".join(arguments))
    jobs = int(jobs_flags[-1]) if jobs_flags else default_jobs()
    if jobs < 2:
        return nullcontext()
    return drawing_helper(jobs)


def _set_signal_handlers() -> None:
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, _interrupt)
    # If our parent ignores SIGCHLD, we could not learn how a process of ours ended.
    if hasattr(signal, "SIGCHLD"):
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)


def _reopen_closed_streams() -> None:
    """Connect each closed standard stream to the null device, or the next file to be opened would take its place."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, os.O_RDWR)
            setattr(sys, name, os.fdopen(descriptor, mode))


def _interrupt(_: int, frame: FrameType | None) -> None:
    """Raise KeyboardInterrupt, except where a library would turn it into another error."""
    callers = [caller for caller, _ in traceback.walk_stack(frame)]
    if any(map(_is_importing, callers)):
        os._exit(_EXIT_INTERRUPTED)  # A library is half loaded.
    if any(map(_is_in_pydantic, callers)):
        # Its compiled part would panic, so the signal is sent again shortly.
        threading.Timer(_SECONDS_TO_RETRY, signal.raise_signal, [signal.SIGINT]).start()
        return
    raise KeyboardInterrupt


def _is_importing(frame: FrameType) -> bool:
    return "importlib._bootstrap" in frame.f_code.co_filename


def _is_in_pydantic(frame: FrameType) -> bool:
    module_name: str = frame.f_globals.get("__name__", "")
    return module_name.startswith("pydantic.")


if __name__ == "__main__":
    main()
