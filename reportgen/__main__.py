"""Starts the command line, as `reportgen` or as `python -m reportgen`."""

import os
import signal
import sys
import threading
import traceback
from types import FrameType

_INTERRUPTED = 130  # As a shell reports Ctrl-C.
_SECONDS_TO_RETRY = 0.01


def main() -> None:
    """Run the command line, whatever signals and streams it was started with."""
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, _interrupt)
    if hasattr(signal, "SIGCHLD"):  # If our parent ignores it, we could not learn how a process of ours ended.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:  # It is closed, and the next file to be opened would take its place.
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), "r" if name == "stdin" else "w"))
    # We multiply no large matrices, and idle threads of numpy's library would spin on the core that draws.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        from reportgen import cli

        cli.main()
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)


def _interrupt(_: int, frame: FrameType | None) -> None:
    """Raise KeyboardInterrupt, except where a library would turn it into another error."""
    callers = [caller for caller, _ in traceback.walk_stack(frame)]
    if any("importlib._bootstrap" in caller.f_code.co_filename for caller in callers):
        os._exit(_INTERRUPTED)  # A library is half loaded.
    if any(caller.f_globals.get("__name__", "").startswith("pydantic.") for caller in callers):
        # Its compiled part would panic, so the signal is sent again shortly.
        threading.Timer(_SECONDS_TO_RETRY, signal.raise_signal, [signal.SIGINT]).start()
        return
    raise KeyboardInterrupt


if __name__ == "__main__":
    main()
