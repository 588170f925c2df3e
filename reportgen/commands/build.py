"""A build of one run or many: skip what is up to date, render the rest, write it, and compare."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING

from reportgen.commands.fingerprint import combined, run_fingerprint, settings_fingerprint
from reportgen.commands.outcome import BuildResult, BuiltReport
from reportgen.commands.workers import each_run, process_pool
from reportgen.config.schema import Config
from reportgen.errors import InputError, ReportgenError
from reportgen.publish.folder import read_manifest, stale_files, write_folder
from reportgen.publish.manifest import Manifest
from reportgen.render.formats import index_files, index_formats, report_formats
from reportgen.sources.naming import folder_name
from reportgen.sources.requested import requested_runs
from reportgen.sources.source import Source

if TYPE_CHECKING:
    from reportgen.analysis.comparison import Digest
    from reportgen.commands.pipeline import Rendered


@dataclass(frozen=True)
class Options:
    jobs: int = 1
    executor: Executor | None = None
    force: bool = False
    check: bool = False
    on_progress: Callable[[int, int], None] = lambda done, total: None


@dataclass
class _Job:
    """One run on its way through a build."""

    source: Source
    folder: Path
    fingerprint: str
    stale: dict[Path, str] = field(default_factory=dict)
    rebuilt: bool = False
    notices: tuple[str, ...] = ()
    digest: "Digest | None" = None
    error: ReportgenError | None = None


def build_all(inputs: Sequence[str], name: str | None, config: Config, options: Options) -> BuildResult:
    sources, not_found = requested_runs(inputs, name, config)
    settings = settings_fingerprint(config)
    jobs = [_Job(one, config.output / folder_name(one.name), run_fingerprint(one, settings)) for one in sources]
    for job in jobs:
        job.stale = stale_files(job.folder, job.fingerprint, list(report_formats(config)))
    if todo := [job for job in jobs if job.stale or (options.force and not options.check)]:
        _render_and_write(todo, config, options)

    read = [job for job in jobs if not job.error]
    # A mistake in a template fails every run in the same words.
    errors = {str(error): error for error in (*not_found, *(job.error for job in jobs if job.error))}
    result = BuildResult(
        reports=tuple(_report(job) for job in read if job.rebuilt or not job.stale),
        errors=tuple(errors.values()),
        stale={path: reason for job in read for path, reason in job.stale.items()} if options.check else {},
    )
    if len(jobs) + len(not_found) < 2 or not read or not index_formats(config):
        return result
    return _with_index(result, read, _unread(jobs, not_found), config, options)


def _render_and_write(jobs: list[_Job], config: Config, options: Options) -> None:
    from reportgen.commands.pipeline import render_run  # A build with nothing to do is quicker without numpy.

    if options.check:  # It reads a stale run without drawing it, to tell an unreadable one from an outdated one.
        config = config.model_copy(update={"formats": ["json"]})
    by_name = {job.source.name: job for job in jobs}
    with nullcontext(options.executor) if options.executor else process_pool(min(options.jobs, len(jobs))) as executor:
        options.on_progress(0, len(jobs))
        for done, (source, rendered) in enumerate(each_run(render_run, [job.source for job in jobs], config, executor)):
            job = by_name[source.name]
            if isinstance(rendered, ReportgenError):
                job.error = rendered
            elif not options.check:
                _write(job, rendered, options)
            options.on_progress(done + 1, len(jobs))


def _write(job: _Job, rendered: "Rendered", options: Options) -> None:
    try:
        rendered.write(job.folder, force=options.force)
    except ReportgenError as error:
        job.error = error
    job.rebuilt, job.notices, job.digest = True, rendered.notices, rendered.digest


def _report(job: _Job) -> BuiltReport:
    manifest = read_manifest(job.folder)
    files = tuple(job.folder / name for name in manifest.files)
    skipped = not job.rebuilt
    return BuiltReport(job.source.name, job.folder, files, manifest.headline, manifest.findings, skipped, job.notices)


def _unread(jobs: list[_Job], not_found: list[InputError]) -> list[tuple[str, str]]:
    """Names and reasons, with no path in either. A Windows path splits at both separators."""
    unread = [(PureWindowsPath(error.where).name, error.reason) for error in not_found] + [
        (job.source.name, job.error.reason if isinstance(job.error, InputError) else "its report could not be written")
        for job in jobs
        if job.error
    ]
    return sorted(unread)


def _with_index(
    result: BuildResult, jobs: list[_Job], unread: list[tuple[str, str]], config: Config, options: Options
) -> BuildResult:
    fingerprint = combined(
        sorted(job.fingerprint for job in jobs), unread, config.title, config.comparison.model_dump()
    )
    pages = list(index_formats(config))
    stale = stale_files(config.output, fingerprint, pages)
    if options.check:
        return replace(result, stale={**result.stale, **stale})
    if stale or options.force:
        from reportgen.commands.pipeline import digest_run, overflow_allowed
        from reportgen.report.index import make_index

        try:
            runs = [job.digest or digest_run(job.source, config) for job in jobs]
            with overflow_allowed():
                tallies = {report.name: report.findings for report in result.reports}
                files = index_files(make_index(runs, tallies, unread, config), config)
            write_folder(config.output, files, Manifest(fingerprint), force=options.force)
        except ReportgenError as error:
            return replace(result, errors=(*result.errors, error))
    return replace(result, index=tuple(config.output / page for page in pages))
