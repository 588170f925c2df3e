"""Keeps the comparison up to date with the runs of a build."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING

from reportgen.commands.fingerprint import NOT_BUILT, Hashes, combined, differences
from reportgen.commands.job import Job, Options
from reportgen.commands.leftovers import lie_side_by_side
from reportgen.commands.outcome import BuildResult
from reportgen.config.schema import Config
from reportgen.errors import InputError, ReportgenError
from reportgen.publish.folder import clear_folder, read_manifest, stale_files, write_folder
from reportgen.publish.manifest import IndexManifest
from reportgen.render.formats import INDEX_FILES, REPORT_FILES, index_files, index_formats
from reportgen.sources.source import short_name
from reportgen.wording import listing

if TYPE_CHECKING:
    from reportgen.analysis.comparison.ranking import Trouble

_SETTINGS = "the comparison's settings or its list of unread runs"


def _pages(manifest: IndexManifest) -> list[str]:
    """Return the comparison's pages in a manifest. There are none if the folder holds a run's report instead."""
    if manifest.files.keys() & (REPORT_FILES - INDEX_FILES):
        return []
    return [name for name in manifest.files if name in INDEX_FILES]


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
        if self.options.watching and has_index and not self.jobs[0].source.named_directly:
            is_several = True  # The page that is open must go on showing the run that is left.
        any_read = any(not job.error for job in self.jobs)
        try:
            if is_several and index_formats(self.config) and (any_read or has_index):
                return self._with_index(result, old)
            if not has_index or (is_several and old.inputs == self._inputs()):
                return result
            if self.jobs[0].source.named_directly and not is_several:
                return self._with_index_left_alone(result, old)
            return self._without_index(result, old)
        except ReportgenError as error:
            return replace(result, errors=(*result.errors, error))

    def _with_index(self, result: BuildResult, old: IndexManifest) -> BuildResult:
        output, pages = self.config.output, list(index_formats(self.config))
        inputs = self._inputs()
        stale = stale_files(output, old, differences(old.inputs, inputs) + self.options.leftover_of_a_watch(old), pages)
        if self.options.check:
            return replace(result, stale={**result.stale, **stale})
        manifest = old
        if stale or self.options.force:
            files, trouble = self._files()
            manifest = IndexManifest(
                fingerprint=combined(inputs),
                inputs=inputs,
                side_by_side=lie_side_by_side(self.jobs),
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
        settings = combined(config.title, config.comparison.model_dump(), self._unread())
        return {_SETTINGS: settings} | dict(sorted((job.folder.name, self._identity(job)) for job in self.jobs))

    def _identity(self, job: Job) -> str:
        if job.error or (job.stale and not job.rebuilt):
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
        from reportgen.commands.pipeline import examine, overflow_allowed
        from reportgen.report.comparison.index import make_index

        read = [job for job in self.jobs if not job.error]
        runs = [unpacked(job.manifest.digest) or examine(job.source, self.config).digest() for job in read]
        with overflow_allowed():
            index = make_index(runs, self._unread(), self.config)
            return index_files(index, self.config, self.options.helper), index.trouble
