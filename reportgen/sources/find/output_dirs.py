"""Turns the `output_dir` that a log has recorded into a folder on this machine, and into the name of a run."""

import os
from pathlib import Path, PureWindowsPath

from reportgen.sources.public_names import public_run_name


def folder_of(output_dir: str, project: Path) -> Path | None:
    """Return the folder within a project that an `output_dir` means, or None if there is none.

    A relative path starts where the script was started. An absolute path may be from another machine, so its longest
    end that exists in the project counts: `/content/asr/out/v2` gives `project/out/v2`.
    """
    path = PureWindowsPath(output_dir)  # It splits at both kinds of slash.
    endings = [path.parts]
    if path.anchor:
        if os.path.isdir(output_dir) and not Path(output_dir).resolve().is_relative_to(project.resolve()):  # noqa: PTH112
            return None
        endings = [path.parts[start:] for start in range(1, len(path.parts))]

    for parts in endings:
        folder = Path(os.path.normpath(project.joinpath(*parts)))
        # Unlike Path.is_dir, this never raises, whatever a log has for a path.
        if folder.is_relative_to(project) and os.path.isdir(folder):  # noqa: PTH112
            return folder
    return None


def name_of(output_dir: str | None) -> str | None:
    """Return the last part of an `output_dir` if it is safe to publish and names something."""
    name = public_run_name(output_dir or "")
    if name in ("", ".", "..", "run"):
        return None
    return name
