"""Writes a file in such a way that nobody sees it half written.

The contents go into a draft in the same folder, such as `.report.html.1f3a9c2e.reportgen-draft`. The draft is then
renamed to the file, which is a single step for the system.
"""

import os
import shutil
import uuid
from contextlib import suppress
from pathlib import Path

from reportgen.errors import ReportgenError

_DRAFT_SUFFIX = ".reportgen-draft"
_MAX_ATTEMPTS = 20  # Each other build that tidies the same folder can take a draft away once.


def write_atomically(path: Path, contents: bytes, *, replacing: bytes | None = None) -> bool:
    """Write a file in one step. A file that already has these contents is not touched.

    Return False, and write nothing, if the file no longer holds the contents that it is `replacing`.
    """
    try:
        if path.is_file() and path.read_bytes() == contents:
            return True
        for _ in range(_MAX_ATTEMPTS - 1):
            with suppress(FileNotFoundError):  # Another build has removed our draft.
                return _write_through_draft(path, contents, replacing)
        # The error of the last attempt is reported.
        return _write_through_draft(path, contents, replacing)
    except OSError as error:
        raise unwritable(path, error) from None


def _write_through_draft(path: Path, contents: bytes, replacing: bytes | None) -> bool:
    unique_part = uuid.uuid4().hex[:8]
    draft = path.with_name(f".{path.name}.{unique_part}{_DRAFT_SUFFIX}")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with draft.open("xb") as file:
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        if path.is_file():
            shutil.copymode(path, draft)
            # This is checked last, to leave as little time as possible for another edit.
            if replacing is not None and path.read_bytes() != replacing:
                return False
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    return True


def remove_drafts(folder: Path) -> None:
    """Remove the temporary files that a killed process has left in a folder."""
    for draft in folder.glob(f".*{_DRAFT_SUFFIX}"):
        with suppress(OSError):
            draft.unlink()


def unwritable(path: Path, error: OSError) -> ReportgenError:
    """Return the error for a file that the system would not let us write."""
    advice = "check the folder's permissions and free space"
    return ReportgenError(f"{path}: cannot be written ({error.strerror}); {advice}")
