"""Reads stored reports from a Git commit, without touching the working tree."""

import io
import os
import subprocess
from pathlib import Path, PurePosixPath

from reportgen.errors import InputError, ReportgenError
from reportgen.sources.file_names import MANIFEST

REPORT = "report.json"


class Repository:
    """The Git repository around a report, or a folder of reports, as it was at one commit."""

    def __init__(self, place: Path, ref: str) -> None:
        self._place, self._ref = place.resolve(), ref
        self._home = next(folder for folder in (self._place, *self._place.parents) if folder.is_dir())
        if run_git(self._home, "rev-parse", "--git-dir") is None:
            advice = "name the old reports in place of --against"
            raise InputError(place, "is in no Git repository that Git will open", advice)
        self._commit = _commit(ref, self._home)

    def files(self) -> dict[PurePosixPath, bytes]:
        """Return the report that the place was, or the reports and manifests in it and its subfolders, by path."""
        inside = PurePosixPath(self._place.relative_to(self._home).as_posix())
        blobs = {}
        for entry in self._listed("ls-tree", "-r", "-z", self._commit, "--", str(inside)):
            details, _, name = entry.partition("\t")
            path = PurePosixPath(name).relative_to(inside)
            if not path.parts or (path.name in (REPORT, MANIFEST) and len(path.parts) <= 2):
                blobs[path] = details.split()[-1]
        answer = io.BytesIO(run_git(self._home, "cat-file", "--batch", given="\n".join(blobs.values()).encode()) or b"")
        files = {}
        for path in blobs:
            size = answer.readline().split()[-1:]
            if not size or not size[0].isdigit():
                advice = "fetch that commit's files with `git fetch`"
                raise InputError(self._place / path, f"cannot be read at {self._ref}", advice)
            files[path] = answer.read(int(size[0]) + 1)
        return files

    def report_folders(self) -> dict[PurePosixPath, bool]:
        """Return each folder of the commit that held a report, and whether it is still there."""
        top = Path(os.fsdecode((run_git(self._home, "rev-parse", "--show-toplevel") or b"").rstrip(b"\n")))
        paths = map(PurePosixPath, self._listed("ls-tree", "-r", "-z", "--full-tree", "--name-only", self._commit))
        return {path.parent: (top / path).exists() for path in paths if path.name in (REPORT, MANIFEST)}

    def ignores(self, path: Path) -> bool:
        """Return whether Git is told never to commit this file."""
        return bool(run_git(self._home, "check-ignore", "--stdin", given=os.fsencode(path.resolve()), is_literal=False))

    def _listed(self, *arguments: str) -> list[str]:
        return [os.fsdecode(entry) for entry in (run_git(self._home, *arguments) or b"").split(b"\0") if entry]


def _commit(ref: str, home: Path) -> str:
    found = run_git(home, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    if found:
        return found.decode().strip()
    if (run_git(home, "rev-parse", "--is-shallow-repository") or b"").strip() == b"true":
        raise ReportgenError(
            f"{ref!r} is not in this shallow clone. Fetch it with `git fetch origin`, or check out with fetch-depth: 0."
        )
    raise ReportgenError(
        f"Git knows no commit {ref!r}. Check its name, or `git fetch` it; a remote's is like origin/main."
    )


def run_git(folder: Path, *arguments: str, given: bytes = b"", is_literal: bool = True) -> bytes | None:
    """Return what a Git command prints, or None if it fails."""
    # In a hook these are set, and relative to the root of the repository.
    environment = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
    command = ["git", "--literal-pathspecs", *arguments] if is_literal else ["git", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, input=given, capture_output=True, env=environment, check=False)
    except FileNotFoundError:
        raise ReportgenError(
            "--against needs git; install it, or name the old reports in place of --against."
        ) from None
    return done.stdout if done.returncode == 0 else None
