"""Finds and removes the reports of runs that are gone."""

import glob
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from reportgen.commands.fingerprint import NOT_BUILT, changed_files, combined
from reportgen.commands.job import Job, Options
from reportgen.commands.outcome import BuildResult
from reportgen.publish.atomic import write_atomically
from reportgen.publish.folder import clear_folder, read_manifest
from reportgen.publish.manifest import IndexManifest, RunManifest
from reportgen.sources.find.naming import folder_name
from reportgen.sources.source import MANIFEST, Source


def lie_side_by_side(jobs: Sequence[Job]) -> bool:
    """Return whether the runs lie in one folder, under their own names."""
    homes = {job.source.place.parent for job in jobs}
    return len(homes) == 1 and all(job.folder.name in (job.source.place.name, job.source.place.stem) for job in jobs)


def search_of(inputs: Sequence[str], jobs: Sequence[Job], output: Path) -> str:
    """Return a hash that tells one sweep's place from another's, and is the same in every clone."""
    if not lie_side_by_side(jobs):
        return combined(sorted(Path(typed).resolve().name for typed in inputs))[:16]
    home = jobs[0].source.place.parent
    # A folder that also holds the reports is most likely a repository, whose name differs between clones.
    return combined("" if output.absolute().is_relative_to(home) else home.name)[:16]


def has_another_log(job: Job) -> bool:
    """Return whether a run's report, before this build, was made from other files."""
    return bool(job.stale and changed_files(job.source, job.manifest))


def runs_that_left(jobs: Sequence[Job], retrained: set[str], search: str, output: Path) -> list[Path]:
    """Return the report folders whose runs are known to be gone.

    Such a run was compared with some of this build's runs before, and this build has looked where it used to be.
    """
    index, own = read_manifest(output, IndexManifest), {job.folder.name for job in jobs}
    # Another sweep may reuse a name. It then brings other logs under that name, and new names too.
    shared = own & index.inputs.keys()
    is_this_sweep = not index.inputs or shared == own or bool(shared - retrained)
    if not is_this_sweep or index.search not in ("", search) or not (index.side_by_side or index.search):
        return []
    homes = {job.source.place.parent for job in jobs}
    folders = [output / folder_name(name) for name in sorted({*index.inputs, *index.gone} - own)]
    return [
        folder
        for folder in folders
        if not folder.is_symlink()
        and (report := read_manifest(folder, RunManifest)).digest  # A card's report and another comparison have none.
        and index.inputs.get(folder.name) in (None, report.fingerprint, NOT_BUILT)  # Else another run has taken it.
        and not any(_has_run(home, folder.name) for home in homes)
    ]


def remember_gone(gone: Sequence[Path], jobs: Sequence[Job], search: str, output: Path) -> None:
    """Note the leftover reports in the output's manifest, because the comparison no longer lists their runs."""
    old = read_manifest(output, IndexManifest)
    names = [folder.name for folder in gone if (folder / MANIFEST).exists()]
    if not gone and not old.files:  # This build has not looked for them, but it may have taken their names.
        names, search = [name for name in old.gone if all(job.folder.name != name for job in jobs)], old.search
    if names == old.gone:
        return
    if old.files:
        write_atomically(output / MANIFEST, old.model_copy(update={"gone": names}).encoded())
    elif names:
        write_atomically(output / MANIFEST, IndexManifest(gone=names, search=search).encoded())
    else:
        (output / MANIFEST).unlink()


def has_company(source: Source, output: Path) -> bool:
    """Return whether a run that is named alone is part of a comparison whose other runs may still exist."""
    index, own = read_manifest(output, IndexManifest), folder_name(source.name)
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
