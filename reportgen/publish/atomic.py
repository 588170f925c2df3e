"""Writing a file so that it is never seen half written."""

import os
import shutil
from pathlib import Path

from reportgen.errors import ReportgenError


def draft_of(path: Path) -> Path:
    """A fixed name, so that the next write or clean-up finds what a kill left behind."""
    return path.with_name(f".{path.name}.reportgen-draft")


def write_atomically(path: Path, contents: bytes) -> None:
    """A file that already has these contents is not touched."""
    draft = draft_of(path)
    try:
        draft.unlink(missing_ok=True)
        if path.is_file() and path.read_bytes() == contents:
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("xb") as file:
                file.write(contents)
                file.flush()
                os.fsync(file.fileno())
            if path.is_file():
                shutil.copymode(path, draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise unwritable(path, error) from None


def unwritable(path: Path, error: OSError) -> ReportgenError:
    return ReportgenError(
        f"{path}: cannot be written ({error.strerror}); check the folder's permissions and free space"
    )
