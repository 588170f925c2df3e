"""Defines the errors that a user can cause and can fix."""


class ReportgenError(Exception):
    """A problem with the input, the config or the destination, worded for the user."""


class InputError(ReportgenError):
    """An input that cannot be read.

    The full message has the form `where: cause; quoted; advice`. `where` is a path and `quoted` is text from the
    file, so neither is published. Pages show only `cause`, because `advice` is for the author.
    """

    def __init__(self, where: object, cause: str, advice: str = "", quoted: str = "") -> None:
        super().__init__(str(where), cause, advice, quoted)
        self.where = str(where)
        self.cause = cause
        self.advice = advice
        self.quoted = quoted

    def __str__(self) -> str:
        return f"{self.where}: {_join_clauses(self.cause, self.quoted, self.advice)}"


class NoTraining(InputError):
    """The file is readable, but no training has left anything in it."""


def unreadable(where: object, error: OSError) -> InputError:
    """Return the error for a file that the system would not let us read."""
    return InputError(where, f"cannot be read ({error.strerror})", "check the path and its permissions")


def _join_clauses(*clauses: str) -> str:
    return "; ".join(clause for clause in clauses if clause)
