"""Starts the command line, as `reportgen` or as `python -m reportgen`."""

import os
import signal
import sys
from types import FrameType

_INTERRUPTED = 130  # As a shell reports Ctrl-C.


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
    """Leave at once during an import, because a library that is half loaded turns an exception into another."""
    while frame and "importlib._bootstrap" not in frame.f_code.co_filename:
        frame = frame.f_back
    if frame:
        os._exit(_INTERRUPTED)
    raise KeyboardInterrupt


if __name__ == "__main__":
    main()
