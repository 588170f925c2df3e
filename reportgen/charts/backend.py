"""Imports matplotlib regardless of MPLBACKEND. None of our figures needs a backend."""

import os
import sys
from contextlib import suppress


def import_matplotlib() -> None:
    """Import matplotlib even if MPLBACKEND names a missing backend, as it can in a process started by Jupyter."""
    backend = os.environ.pop("MPLBACKEND", None)
    is_first = "matplotlib" not in sys.modules
    try:
        import matplotlib
    finally:
        if backend is not None:
            os.environ["MPLBACKEND"] = backend
    if backend and is_first:
        with suppress(ValueError):  # The caller's own figures still get it, if it is there.
            matplotlib.rcParams["backend"] = backend
