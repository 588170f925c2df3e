"""Builds one run or many: it skips what is up to date, renders and writes the rest, and compares the runs.

`builds/status.py` explains how a stale report is detected.
"""

from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from reportgen.builds.index import (
    IndexUpdate,
    Job,
    find_orphans,
    handle_orphans,
    hash_search_location,
    is_part_of_sweep,
    record_orphans,
)
from reportgen.builds.options import Options
from reportgen.builds.outcome import BuildResult, BuiltReport
from reportgen.builds.stages import add_stages
from reportgen.builds.status import hash_shared_settings, status
from reportgen.builds.workers import map_runs
from reportgen.config.schema import Config
from reportgen.errors import InputError, ReportgenError
from reportgen.processes import process_pool
from reportgen.publish.folder import write_folder
from reportgen.publish.live import remove_beacon
from reportgen.sources.find.discovery import requested_runs
from reportgen.sources.source import Source

if TYPE_CHECKING:
    from reportgen.builds.pipeline import Rendered


def build_all(inputs: Sequence[str | Source], name: str | None, config: Config, options: Options) -> BuildResult:
    """Build the reports of the inputs, or with `options.check` only find out which are stale."""
    sources, not_found = requested_runs(inputs, name, config)
    is_sweep = len(sources) + len(not_found) > 1
    sources = _mark_compared_runs(sources, is_sweep, config)
    jobs = _make_jobs(sources, config, options)

    # Every status is worked out here, before any report is overwritten.
    stale_jobs = [job for job in jobs if job.status.stale_files]
    retrained = {job.folder.name for job in stale_jobs if job.status.changed_files}

    jobs_to_render = stale_jobs
    if options.force and not options.check:
        jobs_to_render = jobs
    if jobs_to_render:
        _render_and_write(jobs_to_render, config, options)

    result = _collect_result(jobs, not_found, options)
    if not (options.watching or options.check):
        remove_beacon(config.output)
    if not jobs:  # Most likely a mistyped path, which must not cost the folder its index.
        return result

    typed = [path for path in inputs if isinstance(path, str)]
    search_hash = hash_search_location(typed, jobs, config.output)
    orphans = find_orphans(jobs, retrained, search_hash, config.output)
    # An input that matched nothing may be mistyped, or on a disk or a Hub that is out of reach. Its run may still
    # exist, so the orphans are then only recorded, and neither mentioned nor removed.
    certain_orphans = [] if not_found else orphans
    index_update = IndexUpdate(jobs, not_found, certain_orphans, search_hash, config, options)
    result = index_update.apply(result)
    result = handle_orphans(result, certain_orphans, options)
    if not options.check:
        record_orphans(orphans, jobs, search_hash, config.output)
    return result


def _mark_compared_runs(sources: list[Source], is_sweep: bool, config: Config) -> list[Source]:
    """Mark the runs whose pages link to the index. A run of a sweep that is rebuilt by itself keeps its link."""
    marked = []
    for source in sources:
        in_comparison = is_sweep or is_part_of_sweep(source, config.output)
        marked.append(source.with_options(in_comparison=in_comparison))
    return marked


def _make_jobs(sources: list[Source], config: Config, options: Options) -> list[Job]:
    shared_hashes = hash_shared_settings(config)
    statuses = []
    for source in sources:
        source = source.with_options(is_watched=options.watching)
        statuses.append(status(source, config, shared_hashes=shared_hashes))
    return [Job(report_status, notices=report_status.notices) for report_status in add_stages(statuses, config)]


def _render_and_write(jobs: list[Job], config: Config, options: Options) -> None:
    """Render each run, and write its report as soon as that is ready. Each job records its own outcome."""
    # A build with nothing to do is quicker without numpy.
    from reportgen.builds.pipeline import render_run

    # A check reads a stale run without drawing it, to tell an unreadable run from an outdated report.
    if options.check:
        config = config.model_copy(update={"formats": ["json"]})

    sources = [job.source for job in jobs]
    jobs_by_name = {job.source.name: job for job in jobs}
    with _choose_executor(options, len(jobs)) as executor:
        options.on_progress(0, len(jobs))
        # The helper draws only for this process. A worker draws its own figures.
        render = render_run if executor else partial(render_run, helper=options.helper)
        outcomes = map_runs(render, sources, config, executor)
        for done, (source, outcome) in enumerate(outcomes, start=1):
            job = jobs_by_name[source.name]
            if isinstance(outcome, ReportgenError):
                job.error = outcome
            elif not options.check:
                _write_report(job, outcome, options)
            options.on_progress(done, len(jobs))


def _choose_executor(options: Options, run_count: int) -> AbstractContextManager[Executor | None]:
    """Return a context that gives the executor to render in, or None to render in this process."""
    if options.executor:  # It belongs to the caller, who also shuts it down.
        return nullcontext(options.executor)
    worker_count = min(options.jobs, run_count)
    if worker_count > 1:
        return process_pool(worker_count)
    return nullcontext()


def _write_report(job: Job, rendered: "Rendered", options: Options) -> None:
    job.notices += rendered.notices
    try:
        removals = write_folder(job.folder, rendered.files, rendered.manifest, force=options.force)
        job.notices += tuple(removals)
    except ReportgenError as error:
        job.error = error
    job.new_manifest = rendered.manifest.with_files(rendered.files)


def _collect_result(jobs: list[Job], not_found: Sequence[InputError], options: Options) -> BuildResult:
    """Return the outcome for the runs' own reports. The comparison is added later."""
    errors: list[ReportgenError] = list(not_found)
    errors += [job.error for job in jobs if job.error]
    # A mistake in a template fails every run in the same words.
    errors_by_message = {str(error): error for error in errors}

    result = BuildResult(
        reports=tuple(_describe_report(job) for job in jobs if job.is_current),
        errors=tuple(errors_by_message.values()),
    )
    if not options.check:
        return result

    stale: dict[Path, str] = {}
    for job in jobs:
        # A run that cannot be read and never had a report is only an error.
        if not job.error or job.manifest.files:
            stale.update(job.status.stale_files)
    return replace(result, stale=stale)


def _describe_report(job: Job) -> BuiltReport:
    manifest = job.manifest
    return BuiltReport(
        name=job.source.name,
        folder=job.folder,
        files=tuple(job.folder / name for name in manifest.files),
        headline=manifest.headline,
        findings=manifest.findings,
        skipped=not job.rebuilt,
        notices=job.notices,
    )
