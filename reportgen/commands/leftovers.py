"""Finds and removes the reports of runs that are gone."""

import glob
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from reportgen.commands.fingerprint import combined
from reportgen.commands.job import Job, Options
from reportgen.commands.outcome import BuildResult
from reportgen.publish.atomic import write_atomically
from reportgen.publish.folder import clear_folder, read_manifest
from reportgen.publish.manifest import Manifest
from reportgen.sources.find.naming import folder_name
from reportgen.sources.source import MANIFEST, Source


def search_of(inputs: Sequence[str]) -> str:
    """Return a hash that tells one set of inputs from another, and is the same in every clone."""
    return combined(sorted(Path(typed).resolve().name for typed in inputs))[:16]


def runs_that_left(jobs: Sequence[Job], search: str, output: Path) -> list[Path]:
    """Return the report folders whose runs are known to be gone.

    Such a run was compared with some of this build's runs before, and this build has looked where it used to be.
    """
    index, own = read_manifest(output), {job.folder.name for job in jobs}
    is_this_sweep = not own.isdisjoint(index.inputs) or not index.inputs
    if not is_this_sweep or index.search not in ("", search) or not (index.side_by_side or index.search):
        return []
    homes = {job.source.place.parent for job in jobs}
    folders = [output / folder_name(name) for name in sorted({*index.inputs, *index.gone} - own)]
    return [
        folder
        for folder in folders
        if not folder.is_symlink()
        and read_manifest(folder).digest  # A card's report and another comparison have none.
        and not any(_has_run(home, folder.name) for home in homes)
    ]


def remember_gone(gone: Sequence[Path], search: str, output: Path) -> None:
    """Note the leftover reports in the output's manifest, because the comparison no longer lists their runs."""
    old = read_manifest(output)
    names = [folder.name for folder in gone if (folder / MANIFEST).exists()]
    if names == old.gone or (old.gone and not gone and not old.files):
        return
    if old.files:
        write_atomically(output / MANIFEST, old.model_copy(update={"gone": names}).encoded())
    elif names:
        write_atomically(output / MANIFEST, Manifest(gone=names, search=search).encoded())
    else:
        (output / MANIFEST).unlink()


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
