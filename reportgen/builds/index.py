"""Keeps the comparison up to date with the runs of a build, and finds the reports of runs that are gone."""

import glob
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING

from reportgen.builds.options import Options
from reportgen.builds.outcome import BuildResult
from reportgen.builds.status import NOT_BUILT, Hashes, ReportStatus, describe_changes, hash_of, live_script_left
from reportgen.config.schema import Config
from reportgen.errors import InputError, ReportgenError
from reportgen.publish.atomic import write_atomically
from reportgen.publish.folder import clear_folder, read_manifest, stale_files, write_folder
from reportgen.publish.manifest import IndexManifest, RunManifest
from reportgen.render.formats import INDEX_FILES, REPORT_FILES, index_files, index_formats
from reportgen.sources.file_names import MANIFEST, short_name
from reportgen.sources.find.naming import folder_name
from reportgen.sources.source import Source
from reportgen.wording import listing

if TYPE_CHECKING:
    from reportgen.analysis.comparison.ranking import Trouble

_SETTINGS = "the comparison's settings or its list of unread runs"


def _pages(manifest: IndexManifest) -> list[str]:
    """Return the comparison's pages in a manifest. There are none if the folder holds a run's report instead."""
    if manifest.files.keys() & (REPORT_FILES - INDEX_FILES):
        return []
    return [name for name in manifest.files if name in INDEX_FILES]


@dataclass
class Job:
    """One run on its way through a build."""

    status: ReportStatus
    """How its report stood when the build began."""
    new_manifest: RunManifest | None = None
    """The manifest of its new report, once that has been rendered."""
    notices: tuple[str, ...] = ()
    error: ReportgenError | None = None

    @property
    def source(self) -> Source:
        return self.status.source

    @property
    def folder(self) -> Path:
        return self.status.folder

    @property
    def rebuilt(self) -> bool:
        return self.new_manifest is not None

    @property
    def is_current(self) -> bool:
        """Return whether the run has an up-to-date report by now."""
        return self.error is None and (self.rebuilt or not self.status.stale_files)

    @property
    def manifest(self) -> RunManifest:
        return self.new_manifest or self.status.manifest


@dataclass(frozen=True)
class IndexUpdate:
    """Decides whether the comparison is written, left alone or removed, and does that."""

    jobs: Sequence[Job]
    not_found: Sequence[InputError]
    leftovers: Sequence[Path]
    search: str
    config: Config
    options: Options

    def brought_up_to_date(self, result: BuildResult) -> BuildResult:
        """Update the comparison, and return the build's result with the outcome added."""
        old = read_manifest(self.config.output, IndexManifest)
        has_index = bool(_pages(old))
        is_several = len(self.jobs) + len(self.not_found) > 1
        if self.options.watching and has_index and not self.jobs[0].source.options.named_directly:
            is_several = True  # The page that is open must go on showing the run that is left.
        any_read = any(not job.error for job in self.jobs)
        try:
            if is_several and index_formats(self.config) and (any_read or has_index):
                return self._with_index(result, old)
            if not has_index or (is_several and old.inputs == self._inputs()):
                return result
            if self.jobs[0].source.options.named_directly and not is_several:
                return self._with_index_left_alone(result, old)
            return self._without_index(result, old)
        except ReportgenError as error:
            return replace(result, errors=(*result.errors, error))

    def _with_index(self, result: BuildResult, old: IndexManifest) -> BuildResult:
        output, pages = self.config.output, list(index_formats(self.config))
        inputs = self._inputs()
        changes = describe_changes(old.inputs, inputs) + live_script_left(old, is_watched=self.options.watching)
        stale = stale_files(output, old, changes, pages)
        if self.options.check:
            return replace(result, stale={**result.stale, **stale})
        manifest = old
        if stale or self.options.force:
            files, trouble = self._files()
            manifest = IndexManifest(
                fingerprint=hash_of(inputs),
                inputs=inputs,
                side_by_side=share_parent_folder(self.jobs),
                search=self.search,
                trouble=trouble.sentence if trouble else "",
                is_a_mistake=bool(trouble and trouble.is_a_mistake),
            )
            removals = write_folder(output, files, manifest, force=self.options.force)
            result = replace(result, notices=(*result.notices, *removals))
        result = replace(result, index=tuple(output / page for page in pages))
        if manifest.is_a_mistake:
            return replace(result, errors=(*result.errors, ReportgenError(manifest.trouble)))
        return replace(result, notices=(*result.notices, *filter(None, [manifest.trouble])))

    def _with_index_left_alone(self, result: BuildResult, old: IndexManifest) -> BuildResult:
        """Keep the comparison when only one of its runs was named, and say if it is now out of date."""
        (job,) = self.jobs
        name = job.folder.name
        changes = [f"{folder.name} is gone" for folder in self.leftovers]
        if name in old.inputs and old.inputs[name] != self._identity(job):
            changes.append(f"{name} changed")
        if not changes:
            return result
        page = self.config.output / _pages(old)[0]
        reason = f"is out of date ({listing(changes)}); build all its runs together to renew it"
        if self.options.check:
            return replace(result, stale={**result.stale, page: reason})
        if self.options.prune and old.inputs.keys() - {_SETTINGS, name} <= {folder.name for folder in self.leftovers}:
            return self._without_index(result, old)
        return replace(result, notices=(*result.notices, f"{page} {reason}."))

    def _without_index(self, result: BuildResult, old: IndexManifest) -> BuildResult:
        if self.options.check:
            pages = [self.config.output / name for name in _pages(old)]
            return replace(result, stale={**result.stale, **dict.fromkeys(pages, "compares runs that are gone")})
        return replace(result, notices=(*result.notices, *clear_folder(self.config.output)))

    def _inputs(self) -> Hashes:
        config = self.config
        settings = hash_of(config.title, config.comparison.model_dump(), self._unread())
        return {_SETTINGS: settings} | dict(sorted((job.folder.name, self._identity(job)) for job in self.jobs))

    def _identity(self, job: Job) -> str:
        if not job.is_current:
            return NOT_BUILT
        return job.manifest.fingerprint or ""

    def _unread(self) -> list[tuple[str, str]]:
        """Return the name of each run that could not be read and the reason, with no path in either."""
        unread = [
            (Path(short_name(Path(PureWindowsPath(error.where).name))).name, error.reason) for error in self.not_found
        ]
        for job in self.jobs:
            if isinstance(job.error, InputError) and not job.rebuilt:
                unread.append((job.source.name, job.error.reason))
            elif job.error:
                unread.append((job.source.name, "its report could not be written"))
        return sorted(unread)

    def _files(self) -> "tuple[dict[str, bytes], Trouble | None]":
        from reportgen.analysis.comparison.digest import unpacked
        from reportgen.builds.pipeline import examine, overflow_allowed
        from reportgen.report.comparison.index import make_index

        read = [job for job in self.jobs if not job.error]
        runs = [unpacked(job.manifest.digest) or examine(job.source, self.config).digest for job in read]
        with overflow_allowed():
            index = make_index(runs, self._unread(), self.config)
            return index_files(index, self.config, self.options.helper), index.trouble


def share_parent_folder(jobs: Sequence[Job]) -> bool:
    """Return whether the runs lie in one folder, under their own names."""
    homes = {job.source.files.place.parent for job in jobs}
    return len(homes) == 1 and all(
        job.folder.name in (job.source.files.place.name, job.source.files.place.stem) for job in jobs
    )


def hash_search_location(inputs: Sequence[str], jobs: Sequence[Job], output: Path) -> str:
    """Return a hash that tells one sweep's place from another's, and is the same in every clone."""
    if not share_parent_folder(jobs):
        return hash_of(sorted(Path(typed).resolve().name for typed in inputs))[:16]
    home = jobs[0].source.files.place.parent
    # A folder that also holds the reports is most likely a repository, whose name differs between clones.
    return hash_of("" if output.absolute().is_relative_to(home) else home.name)[:16]


def orphaned_reports(jobs: Sequence[Job], retrained: set[str], search: str, output: Path) -> list[Path]:
    """Return the report folders whose runs are known to be gone.

    Such a run was compared with some of this build's runs before, and this build has looked where it used to be.
    """
    index, own = read_manifest(output, IndexManifest), {job.folder.name for job in jobs}
    # Another sweep may reuse a name. It then brings other logs under that name, and new names too.
    shared = own & index.inputs.keys()
    is_this_sweep = not index.inputs or shared == own or bool(shared - retrained)
    if not is_this_sweep or index.search not in ("", search) or not (index.side_by_side or index.search):
        return []
    homes = {job.source.files.place.parent for job in jobs}
    folders = [output / folder_name(name) for name in sorted({*index.inputs, *index.gone} - own)]
    return [
        folder
        for folder in folders
        if not folder.is_symlink()
        and (report := read_manifest(folder, RunManifest)).digest  # A card's report and another comparison have none.
        and index.inputs.get(folder.name) in (None, report.fingerprint, NOT_BUILT)  # Else another run has taken it.
        and not any(_has_run(home, folder.name) for home in homes)
    ]


def record_orphans(gone: Sequence[Path], jobs: Sequence[Job], search: str, output: Path) -> None:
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


def is_part_of_sweep(source: Source, output: Path) -> bool:
    """Return whether a run that is named alone is part of a comparison whose other runs may still exist."""
    index, own = read_manifest(output, IndexManifest), folder_name(source.name)
    if not source.options.named_directly or own not in index.inputs:
        return False
    return not index.side_by_side or any(
        _has_run(source.files.place.parent, name) for name in index.inputs if name != own
    )


def handle_orphans(result: BuildResult, leftovers: Sequence[Path], options: Options) -> BuildResult:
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
