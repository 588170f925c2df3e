"""Running a function when a training has raised, for which the Trainer has no event."""

import atexit
import sys
import traceback
from collections.abc import Callable
from typing import Any


class LastWords:
    """Spoken once, when the process exits or the notebook's cell ends, unless they were taken back."""

    def __init__(self) -> None:
        self._speak: Callable[[str], None] | None = None
        self._stale_error: BaseException | None = None

    def leave(self, speak: Callable[[str], None]) -> None:
        """`speak` gets the traceback, which is empty if the script caught the error."""
        self.take_back()
        self._speak, self._stale_error = speak, _uncaught()
        atexit.register(self._now)
        if shell := _notebook():
            shell.events.register("post_run_cell", self._now)

    def take_back(self) -> None:
        if self._speak is None:
            return
        self._speak = None
        atexit.unregister(self._now)
        if shell := _notebook():
            shell.events.unregister("post_run_cell", self._now)

    def _now(self, *_: object) -> None:
        speak, error = self._speak, _uncaught()
        self.take_back()
        if speak:
            is_new = error is not None and error is not self._stale_error
            speak("".join(traceback.format_exception(error)) if is_new else "")


def _uncaught() -> BaseException | None:
    return getattr(sys, "last_value", None)


def _notebook() -> Any:
    module = sys.modules.get("IPython")
    return module.get_ipython() if module else None
