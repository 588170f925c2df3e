"""Builds one run or many: it skips what is up to date, renders and writes the rest, and compares the runs."""

from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from reportgen.builds.index import (
    IndexUpdate,
    has_another_log,
    has_company,
    remember_gone,
    runs_that_left,
    search_of,
    with_leftovers,
)
from reportgen.builds.options import Job, Options
from reportgen.builds.outcome import BuildResult, BuiltReport
from reportgen.builds.status import Hashes, changed_inputs, run_settings, shared_settings, with_memory
from reportgen.builds.workers import each_run, process_pool
from reportgen.config.schema import Config
from reportgen.errors import ReportgenError
from reportgen.publish.folder import read_manifest, stale_files
from reportgen.publish.live import remove_beacon
from reportgen.publish.manifest import RunManifest
from reportgen.render.formats import report_formats
from reportgen.sources.find.discovery import requested_runs
from reportgen.sources.find.naming import folder_name
from reportgen.sources.source import Source

if TYPE_CHECKING:
    from reportgen.builds.pipeline import Rendered


def build_all(inputs: Sequence[str], name: str | None, config: Config, options: Options) -> BuildResult:
    """Build the reports of the inputs, or with `options.check` only find out which are stale."""
    sources, not_found = requested_runs(inputs, name, config)
    sources = _linked_to_the_index(sources, len(sources) + len(not_found) > 1, config)
    settings = shared_settings(config)
    jobs = [_job(source, settings, config, options) for source in sources]
    retrained = {job.folder.name for job in jobs if has_another_log(job)}
    if todo := [job for job in jobs if job.stale or (options.force and not options.check)]:
        _render_and_write(todo, config, options)

    # A mistake in a template fails every run in the same words.
    errors = {str(error): error for error in (*not_found, *(job.error for job in jobs if job.error))}
    result = BuildResult(
        reports=tuple(_report(job) for job in jobs if not job.error and (job.rebuilt or not job.stale)),
        errors=tuple(errors.values()),
    )
    if options.check:
        built = [job for job in jobs if not job.error or job.manifest.files]
        result = replace(result, stale={path: reason for job in built for path, reason in job.stale.items()})
    if not (options.watching or options.check):
        remove_beacon(config.output)
    if not jobs:  # Most likely a mistyped path, which must not cost the folder its index.
        return result
    search = search_of(inputs, jobs, config.output)
    gone = runs_that_left(jobs, retrained, search, config.output)
    # An input that matched nothing may be mistyped, or on a disk or a Hub that is out of reach.
    leftovers = [] if not_found else gone
    result = IndexUpdate(jobs, not_found, leftovers, search, config, options).brought_up_to_date(result)
    result = with_leftovers(result, leftovers, options)
    if not options.check:
        remember_gone(gone, jobs, search, config.output)
    return result


def _linked_to_the_index(sources: list[Source], are_several: bool, config: Config) -> list[Source]:
    """Mark the runs whose pages link to the index. A run of a sweep that is rebuilt by itself keeps its link."""
    return [one.with_options(in_comparison=are_several or has_company(one, config.output)) for one in sources]


def _job(source: Source, settings: Hashes, config: Config, options: Options) -> Job:
    folder = config.output / folder_name(source.name)
    manifest = read_manifest(folder, RunManifest)
    source, notices = with_memory(source.with_options(is_watched=options.watching), config)
    changes = changed_inputs(source, run_settings(source, settings), manifest) + options.leftover_of_a_watch(manifest)
    stale = stale_files(folder, manifest, changes, list(report_formats(config)))
    return Job(source, folder, manifest, stale, notices=notices)


def _render_and_write(jobs: list[Job], config: Config, options: Options) -> None:
    from reportgen.builds.pipeline import render_run  # A build with nothing to do is quicker without numpy.

    if options.check:  # It reads a stale run without drawing it, to tell an unreadable one from an outdated one.
        config = config.model_copy(update={"formats": ["json"]})
    by_name = {job.source.name: job for job in jobs}
    with _executor(options, len(jobs)) as executor:
        options.on_progress(0, len(jobs))
        render = render_run if executor else partial(render_run, helper=options.helper)
        for done, (source, rendered) in enumerate(each_run(render, [job.source for job in jobs], config, executor)):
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
    manifest = rendered.manifest.model_copy(update={"digest": rendered.digest})
    job.notices += rendered.notices
    try:
        job.notices += tuple(replace(rendered, manifest=manifest).write(job.folder, force=options.force))
    except ReportgenError as error:
        job.error = error
    job.manifest, job.rebuilt = manifest.with_files(rendered.files), True


def _report(job: Job) -> BuiltReport:
    manifest = job.manifest
    files = tuple(job.folder / name for name in manifest.files)
    skipped = not job.rebuilt
    return BuiltReport(job.source.name, job.folder, files, manifest.headline, manifest.findings, skipped, job.notices)
