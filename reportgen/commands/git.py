"""Reads stored reports from a Git commit, without touching the working tree."""

import io
import os
import subprocess
from pathlib import Path, PurePosixPath

from reportgen.errors import InputError, ReportgenError


def reports_at(ref: str, place: Path) -> dict[PurePosixPath, bytes]:
    """Return the report that a file was at a commit, or those in a folder and its subfolders, by their paths in it."""
    place = place.resolve()
    home = next(folder for folder in (place, *place.parents) if folder.is_dir())
    if _git(home, "rev-parse", "--git-dir") is None:
        raise InputError(
            place, "is in no Git repository that Git will open; name the old reports in place of --against"
        )
    commit = _commit(ref, home)
    inside = PurePosixPath(place.relative_to(home).as_posix())
    blobs = {}
    for entry in filter(None, (_git(home, "ls-tree", "-r", "-z", commit, "--", str(inside)) or b"").split(b"\0")):
        details, _, name = entry.partition(b"\t")
        path = PurePosixPath(os.fsdecode(name)).relative_to(inside)
        if not path.parts or (path.name == "report.json" and len(path.parts) <= 2):
            blobs[path] = details.split()[-1]
    answer = io.BytesIO(
        _git(home, "cat-file", "--batch", given=b"".join(blob + b"\n" for blob in blobs.values())) or b""
    )
    reports = {}
    for path in blobs:
        size = answer.readline().split()[-1:]
        if not size or not size[0].isdigit():
            raise InputError(place / path, f"cannot be read at {ref}; fetch that commit's files with `git fetch`")
        reports[path] = answer.read(int(size[0]) + 1)
    return reports


def _commit(ref: str, home: Path) -> str:
    found = _git(home, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    if found:
        return found.decode().strip()
    if (_git(home, "rev-parse", "--is-shallow-repository") or b"").strip() == b"true":
        raise ReportgenError(
            f"{ref!r} is not in this shallow clone. Fetch it with `git fetch origin`, or check out with fetch-depth: 0."
        )
    raise ReportgenError(
        f"Git knows no commit {ref!r}. Check its name, or `git fetch` it; a remote's is like origin/main."
    )


def _git(folder: Path, *arguments: str, given: bytes = b"") -> bytes | None:
    """Return what a Git command prints, or None if it fails."""
    # In a hook these are set, and relative to the root of the repository.
    environment = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
    command = ["git", "--literal-pathspecs", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, input=given, capture_output=True, env=environment, check=False)
    except FileNotFoundError:
        raise ReportgenError(
            "--against needs git; install it, or name the old reports in place of --against."
        ) from None
    return done.stdout if done.returncode == 0 else None
