"""Reads stored reports from a Git commit, without touching the working tree."""

import io
import os
import subprocess
from pathlib import Path, PurePosixPath

from reportgen.errors import InputError, ReportgenError
from reportgen.sources.file_names import MANIFEST

REPORT = "report.json"
_STORED_FILES = (REPORT, MANIFEST)


class Repository:
    """The Git repository around a report, or a folder of reports, as it was at one commit."""

    def __init__(self, place: Path, ref: str) -> None:
        """`place` is the report or the folder, and need not exist any more. `ref` names the commit."""
        self._place = place.resolve()
        self._ref = ref
        self._working_folder = _nearest_folder(self._place)
        if run_git(self._working_folder, "rev-parse", "--git-dir") is None:
            advice = "pass the old reports instead of --against"
            raise InputError(place, "is not in a Git repository, or Git refuses to open the repository", advice)
        self._commit = _resolve_commit(ref, self._working_folder)

    def files(self) -> dict[PurePosixPath, bytes]:
        """Return the contents that the commit has for the place, by path relative to the place.

        If the place was a file, that is the only entry. If it was a folder, the entries are the reports and manifests
        in it and in its direct subfolders.
        """
        blob_ids = self._blob_ids()
        request = "\n".join(blob_ids.values()).encode()
        # For each id, Git prints the line `<id> blob <size>`, the contents and a line break.
        answer = io.BytesIO(self._output("cat-file", "--batch", stdin=request))

        files = {}
        for path in blob_ids:
            header = answer.readline().split()
            if not header or not header[-1].isdigit():
                advice = "fetch that commit's files with `git fetch`"
                raise InputError(self._place / path, f"cannot be read at {self._ref}", advice)
            size = int(header[-1])
            files[path] = answer.read(size + 1)
        return files

    def report_folders(self) -> dict[PurePosixPath, bool]:
        """Return each folder of the commit that held a report, and whether the report is still there."""
        top_level = self._output("rev-parse", "--show-toplevel").rstrip(b"\n")
        root = Path(os.fsdecode(top_level))

        folders = {}
        for name in self._list_tree("--full-tree", "--name-only", self._commit):
            path = PurePosixPath(name)
            if path.name in _STORED_FILES:
                folders[path.parent] = (root / path).exists()
        return folders

    def ignores(self, path: Path) -> bool:
        """Return whether Git is told never to commit this file."""
        ignored = run_git(
            self._working_folder,
            "check-ignore",
            "--stdin",
            stdin=os.fsencode(path.resolve()),
            literal_paths=False,
        )
        return bool(ignored)

    def _blob_ids(self) -> dict[PurePosixPath, str]:
        """Return Git's id for each file that `files` returns."""
        place = PurePosixPath(self._place.relative_to(self._working_folder).as_posix())
        blob_ids = {}
        for entry in self._list_tree(self._commit, "--", str(place)):
            details, _, name = entry.partition("\t")  # `<mode> blob <id>`, a tab, and the path.
            path = PurePosixPath(name).relative_to(place)
            is_the_place = not path.parts
            if is_the_place or (path.name in _STORED_FILES and len(path.parts) <= 2):
                blob_ids[path] = details.split()[-1]
        return blob_ids

    def _list_tree(self, *arguments: str) -> list[str]:
        """Return the entries that `git ls-tree` prints, those of all subfolders included."""
        output = self._output("ls-tree", "-r", "-z", *arguments)
        return [os.fsdecode(entry) for entry in output.split(b"\0") if entry]

    def _output(self, *arguments: str, stdin: bytes = b"") -> bytes:
        """Return what a Git command prints, or nothing if it fails."""
        return run_git(self._working_folder, *arguments, stdin=stdin) or b""


def run_git(
    folder: Path,
    *arguments: str,
    stdin: bytes = b"",
    literal_paths: bool = True,
) -> bytes | None:
    """Return what a Git command prints, or None if it fails.

    With `literal_paths`, Git does not read a character such as `*` in a path as a wildcard.
    """
    # In a hook these are set, and relative to the root of the repository.
    environment = dict(os.environ)
    environment.pop("GIT_DIR", None)
    environment.pop("GIT_WORK_TREE", None)

    command = ["git"]
    if literal_paths:
        command.append("--literal-pathspecs")
    command += arguments

    try:
        process = subprocess.run(
            command,
            cwd=folder,
            input=stdin,
            capture_output=True,
            env=environment,
            check=False,
        )
    except FileNotFoundError:
        message = "--against needs git; install it, or pass the old reports instead of --against."
        raise ReportgenError(message) from None
    if process.returncode != 0:
        return None
    return process.stdout


def _nearest_folder(path: Path) -> Path:
    """Return the path if it is a folder, and otherwise the nearest folder above it that exists."""
    return next(folder for folder in (path, *path.parents) if folder.is_dir())


def _resolve_commit(ref: str, folder: Path) -> str:
    """Return the id of the commit that a branch, a tag or any other name stands for."""
    revision = f"{ref}^{{commit}}"
    commit = run_git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", revision)
    if commit:
        return commit.decode().strip()

    is_shallow = run_git(folder, "rev-parse", "--is-shallow-repository") or b""
    if is_shallow.strip() == b"true":
        advice = "Run `git fetch origin`, or check out with fetch-depth: 0."
        raise ReportgenError(f"{ref!r} is not in this shallow clone. {advice}")
    advice = "Check the name, or run `git fetch`. A remote branch is written as origin/main."
    raise ReportgenError(f"Git cannot find the commit {ref!r}. {advice}")
