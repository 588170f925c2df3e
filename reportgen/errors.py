"""Defines the errors that a user can cause and can fix."""


class ReportgenError(Exception):
    """A problem with the input, the config or the destination, worded for the user."""


class InputError(ReportgenError):
    """An input that cannot be read. `reason` holds no path, so it can be published."""

    def __init__(self, where: object, reason: str) -> None:
        super().__init__(str(where), reason)
        self.where = str(where)
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.where}: {self.reason}"


class NoTraining(InputError):
    """The file is readable, but no training has left anything in it."""


def unreadable(where: object, error: OSError) -> InputError:
    """Return the error for a file that the system would not let us read."""
    return InputError(where, f"cannot be read ({error.strerror}); check the path and its permissions")
