"""Calls a function once the script or the cell has run, with or without an error. The Trainer has no event for that."""

import atexit
import sys
import traceback
from collections.abc import Callable
from typing import Any


class ExitHook:
    """Calls a function at exit or when the notebook's cell ends, unless it was cancelled."""

    def __init__(self, *, after_every_cell: bool = False) -> None:
        self._after_every_cell = after_every_cell
        self._function: Callable[[str], None] | None = None
        self._stale_error: BaseException | None = None

    def register(self, function: Callable[[str], None]) -> None:
        """Arrange the call. The function gets the traceback, which is empty if the script caught the error."""
        self.cancel()
        self._function, self._stale_error = function, _uncaught()
        atexit.register(self._run)
        if shell := _notebook():
            shell.events.register("post_run_cell", self._run)

    def cancel(self) -> None:
        """Cancel the call, if one is arranged."""
        if self._function is None:
            return
        self._function = None
        atexit.unregister(self._run)
        if shell := _notebook():
            shell.events.unregister("post_run_cell", self._run)

    def _run(self, *_: object) -> None:
        function, error = self._function, _uncaught()
        if not self._after_every_cell:
            self.cancel()
        if function:
            is_new = error is not None and error is not self._stale_error
            function("".join(traceback.format_exception(error)) if is_new else "")


def _uncaught() -> BaseException | None:
    return getattr(sys, "last_value", None)


def _notebook() -> Any:
    module = sys.modules.get("IPython")
    return module.get_ipython() if module else None
