"""Finds and removes the reports of runs that are gone."""

import glob
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from reportgen.commands.job import Job, Options
from reportgen.commands.outcome import BuildResult
from reportgen.errors import InputError
from reportgen.publish.folder import clear_folder, read_manifest
from reportgen.sources.find.naming import folder_name
from reportgen.sources.hub.address import is_on_the_hub
from reportgen.sources.source import MANIFEST, Source


def leftover_reports(jobs: Sequence[Job], not_found: Sequence[InputError], output: Path) -> list[Path]:
    """Return the report folders whose runs are gone.

    A run that is named alone says nothing about other runs, unless they used to lie beside it.
    """
    own = {job.folder.name for job in jobs}
    others = [path.parent for path in sorted(output.glob(f"*/{MANIFEST}")) if path.parent.name not in own]
    if not others:
        return []
    if any(is_on_the_hub(error.where) for error in not_found):  # The Hub may only be out of reach.
        others = [one for one in others if one.name not in {PureWindowsPath(error.where).name for error in not_found}]
    named = [job.source for job in jobs if job.source.named_directly]
    if len(named) == len(jobs):
        index = read_manifest(output)
        others = [one for one in others if index.side_by_side and one.name in index.inputs]
        if not own & index.inputs.keys():
            return []
    homes = {source.place.parent for source in named}
    return [one for one in others if not one.is_symlink() and not any(_has_run(home, one.name) for home in homes)]


def has_company(source: Source, output: Path) -> bool:
    """Return whether a run that is named alone is part of a comparison whose other runs may still exist."""
    index, own = read_manifest(output), folder_name(source.name)
    if not source.named_directly or own not in index.inputs:
        return False
    return not index.side_by_side or any(_has_run(source.place.parent, name) for name in index.inputs if name != own)


def with_leftovers(result: BuildResult, leftovers: Sequence[Path], options: Options) -> BuildResult:
    """Mention the leftover reports in the build's result, or remove them if `--prune` was given."""
    reason = "is the report of a run that is gone; remove it with --prune"
    if options.check:
        return replace(result, stale={**result.stale, **dict.fromkeys(leftovers, reason)})
    if not options.prune:
        return replace(result, notices=(*result.notices, *(f"{folder} {reason}." for folder in leftovers)))
    for folder in leftovers:
        clear_folder(folder)
    return replace(result, notices=(*result.notices, *(f"Removed the report in {folder}." for folder in leftovers)))


def _has_run(home: Path, name: str) -> bool:
    return (home / name).exists() or any(home.glob(f"{glob.escape(name)}.*"))
