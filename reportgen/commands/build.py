"""Builds one run or many: it skips what is up to date, renders and writes the rest, and compares the runs."""

from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from reportgen.builds.index import (
    IndexUpdate,
    Job,
    handle_orphans,
    hash_search_location,
    is_part_of_sweep,
    orphaned_reports,
    record_orphans,
)
from reportgen.builds.options import Options
from reportgen.builds.outcome import BuildResult, BuiltReport
from reportgen.builds.status import shared_settings, status
from reportgen.builds.workers import map_runs, process_pool
from reportgen.config.schema import Config
from reportgen.errors import ReportgenError
from reportgen.publish.folder import write_folder
from reportgen.publish.live import remove_beacon
from reportgen.sources.find.discovery import requested_runs
from reportgen.sources.source import Source

if TYPE_CHECKING:
    from reportgen.builds.pipeline import Rendered


def build_all(inputs: Sequence[str], name: str | None, config: Config, options: Options) -> BuildResult:
    """Build the reports of the inputs, or with `options.check` only find out which are stale."""
    sources, not_found = requested_runs(inputs, name, config)
    sources = _linked_to_the_index(sources, len(sources) + len(not_found) > 1, config)
    shared = shared_settings(config)
    statuses = [status(source.with_options(is_watched=options.watching), config, shared=shared) for source in sources]
    jobs = [Job(before, notices=before.notices) for before in statuses]
    retrained = {before.folder.name for before in statuses if before.stale_files and before.changed_files}
    if todo := [job for job in jobs if job.status.stale_files or (options.force and not options.check)]:
        _render_and_write(todo, config, options)

    # A mistake in a template fails every run in the same words.
    errors = {str(error): error for error in (*not_found, *(job.error for job in jobs if job.error))}
    result = BuildResult(
        reports=tuple(_report(job) for job in jobs if job.is_current),
        errors=tuple(errors.values()),
    )
    if options.check:
        built = [job for job in jobs if not job.error or job.manifest.files]
        result = replace(
            result, stale={path: reason for job in built for path, reason in job.status.stale_files.items()}
        )
    if not (options.watching or options.check):
        remove_beacon(config.output)
    if not jobs:  # Most likely a mistyped path, which must not cost the folder its index.
        return result
    search = hash_search_location(inputs, jobs, config.output)
    gone = orphaned_reports(jobs, retrained, search, config.output)
    # An input that matched nothing may be mistyped, or on a disk or a Hub that is out of reach.
    leftovers = [] if not_found else gone
    result = IndexUpdate(jobs, not_found, leftovers, search, config, options).brought_up_to_date(result)
    result = handle_orphans(result, leftovers, options)
    if not options.check:
        record_orphans(gone, jobs, search, config.output)
    return result


def _linked_to_the_index(sources: list[Source], are_several: bool, config: Config) -> list[Source]:
    """Mark the runs whose pages link to the index. A run of a sweep that is rebuilt by itself keeps its link."""
    return [one.with_options(in_comparison=are_several or is_part_of_sweep(one, config.output)) for one in sources]


def _render_and_write(jobs: list[Job], config: Config, options: Options) -> None:
    from reportgen.builds.pipeline import render_run  # A build with nothing to do is quicker without numpy.

    if options.check:  # It reads a stale run without drawing it, to tell an unreadable one from an outdated one.
        config = config.model_copy(update={"formats": ["json"]})
    by_name = {job.source.name: job for job in jobs}
    with _executor(options, len(jobs)) as executor:
        options.on_progress(0, len(jobs))
        render = render_run if executor else partial(render_run, helper=options.helper)
        for done, (source, rendered) in enumerate(map_runs(render, [job.source for job in jobs], config, executor)):
            job = by_name[source.name]
            if isinstance(rendered, ReportgenError):
                job.error = rendered
            elif not options.check:
                _write(job, rendered, options)
            options.on_progress(done + 1, len(jobs))


def _executor(options: Options, runs: int) -> AbstractContextManager[Executor | None]:
    if options.executor:  # The caller's own, which is the caller's to shut down.
        return nullcontext(options.executor)
    size = min(options.jobs, runs)
    return process_pool(size) if size > 1 else nullcontext()


def _write(job: Job, rendered: "Rendered", options: Options) -> None:
    job.notices += rendered.notices
    try:
        job.notices += tuple(write_folder(job.folder, rendered.files, rendered.manifest, force=options.force))
    except ReportgenError as error:
        job.error = error
    job.new_manifest = rendered.manifest.with_files(rendered.files)


def _report(job: Job) -> BuiltReport:
    manifest = job.manifest
    files = tuple(job.folder / name for name in manifest.files)
    skipped = not job.rebuilt
    return BuiltReport(job.source.name, job.folder, files, manifest.headline, manifest.findings, skipped, job.notices)
