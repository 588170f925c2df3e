"""Calls a function once the script or the cell has run, with or without an error. The Trainer has no event for that."""

import atexit
import sys
import traceback
from collections.abc import Callable
from typing import Any


class ExitHook:
    """Calls a function at exit or when the notebook's cell ends, unless it was cancelled.

    The function is called only once, unless `after_every_cell` is set.
    """

    def __init__(self, *, after_every_cell: bool = False) -> None:
        self._after_every_cell = after_every_cell
        self._function: Callable[[str], None] | None = None
        self._earlier_error: BaseException | None = None

    def register(self, function: Callable[[str], None]) -> None:
        """Arrange the call. The function gets the traceback, which is empty if the script caught the error."""
        self.cancel()
        self._function = function
        # Python keeps the error of an earlier cell, which must not be taken for a new one.
        self._earlier_error = _last_uncaught_error()
        atexit.register(self._run)
        shell = _notebook_shell()
        if shell:
            shell.events.register("post_run_cell", self._run)

    def cancel(self) -> None:
        """Cancel the call, if one is arranged."""
        if self._function is None:
            return
        self._function = None
        atexit.unregister(self._run)
        shell = _notebook_shell()
        if shell:
            shell.events.unregister("post_run_cell", self._run)

    def _run(self, *_: object) -> None:
        function = self._function  # Cancelling clears the attribute.
        error = _last_uncaught_error()
        if not self._after_every_cell:
            self.cancel()
        if function is None:
            return
        if error is None or error is self._earlier_error:
            function("")
        else:
            function("".join(traceback.format_exception(error)))


def _last_uncaught_error() -> BaseException | None:
    return getattr(sys, "last_value", None)


def _notebook_shell() -> Any:
    """Return IPython's shell, or None in a plain script. IPython is never imported for this."""
    ipython = sys.modules.get("IPython")
    if ipython is None:
        return None
    return ipython.get_ipython()
