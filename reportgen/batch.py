"""A build of one run or many: skip what is up to date, render the rest, write it, and compare."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING

from reportgen.config.schema import Config, RunEntry
from reportgen.errors import InputError, ReportgenError
from reportgen.fingerprint import combined, run_fingerprint, settings_fingerprint
from reportgen.outcome import BuildResult, BuiltReport
from reportgen.publish.folder import read_manifest, stale_files, write_folder
from reportgen.publish.manifest import Manifest
from reportgen.sources.discovery import discover
from reportgen.sources.naming import folder_name
from reportgen.sources.source import Source
from reportgen.workers import each_run, process_pool

if TYPE_CHECKING:
    from reportgen.analysis.comparison import Digest
    from reportgen.pipeline import Rendered


@dataclass(frozen=True)
class Options:
    jobs: int = 1
    executor: Executor | None = None
    force: bool = False
    check: bool = False
    on_progress: Callable[[int, int], None] = lambda done, total: None


def find_runs(inputs: Sequence[str], name: str | None, config: Config) -> tuple[list[Source], list[InputError]]:
    """The runs of the inputs, or else of the config. An input that the config lists too gets its name and notes."""
    listed = {Path(entry.path).resolve(): entry for entry in config.runs}
    entries = [
        listed.get(Path(typed).resolve(), RunEntry(path=typed)).model_copy(update={"path": typed}) for typed in inputs
    ]
    if not (entries := entries or config.runs):
        raise ReportgenError("Name a run folder or a trainer_state.json, or list `runs:` in reportgen.yaml.")
    sources, failures = discover([entry.model_copy(update={"name": name or entry.name}) for entry in entries])
    if name and len(sources) > 1:
        raise ReportgenError(
            f"--name needs one run, but there are {len(sources)}; name them under `runs:` in the config."
        )
    return [with_config_text(source, config, alone=len(sources) + len(failures) == 1) for source in sources], failures


def with_config_text(source: Source, config: Config, *, alone: bool) -> Source:
    return replace(source, title=source.title or (config.title if alone else None), notes=source.notes or config.notes)


def build_all(inputs: Sequence[str], name: str | None, config: Config, options: Options) -> BuildResult:
    sources, not_found = find_runs(inputs, name, config)
    settings = settings_fingerprint(config)
    fingerprints = {source.name: run_fingerprint(source, settings) for source in sources}
    folders = {source.name: config.output / folder_name(source.name) for source in sources}
    pages = [f"report.{suffix}" for suffix in config.formats]
    stale = {name: stale_files(folder, fingerprints[name], pages) for name, folder in folders.items()}
    todo = [source for source in sources if stale[source.name] or (options.force and not options.check)]
    reports = {name: _on_disk(name, folder, skipped=True) for name, folder in folders.items() if not stale[name]}
    failures: dict[str, ReportgenError] = {}
    digests: dict[str, Digest] = {}

    if todo:
        from reportgen import pipeline  # A build with nothing to do is quicker without numpy.

        # A check reads a stale run without drawing it, to tell one that cannot be read from one that is out of date.
        own_config = config.model_copy(update={"formats": ["json"]}) if options.check else config
        jobs = min(options.jobs, len(todo))
        with nullcontext(options.executor) if options.executor else process_pool(jobs) as executor:
            options.on_progress(0, len(todo))
            for done, (source, rendered) in enumerate(each_run(pipeline.render_run, todo, own_config, executor), 1):
                try:
                    if isinstance(rendered, ReportgenError):
                        raise rendered
                    digests[source.name] = rendered.digest
                    if not options.check:
                        reports[source.name] = write_report(
                            source.name, folders[source.name], rendered, fingerprints[source.name], force=options.force
                        )
                except ReportgenError as error:
                    failures[source.name] = error
                    reports.pop(source.name, None)
                options.on_progress(done, len(todo))

    read = [source for source in sources if source.name not in failures]
    errors = {str(error): error for error in (*not_found, *(failures[name] for name in folders if name in failures))}
    result = BuildResult(
        reports=tuple(reports[name] for name in folders if name in reports),
        errors=tuple(errors.values()),
        stale={path: why for source in read for path, why in stale[source.name].items()} if options.check else {},
    )
    if len(sources) + len(not_found) < 2 or not read or set(config.formats) == {"json"}:
        return result
    unread = [(PureWindowsPath(error.where).name, error.reason) for error in not_found]
    unread += [
        (name, getattr(failures[name], "reason", "its report could not be written"))
        for name in folders
        if name in failures
    ]
    fingerprint = combined(
        [fingerprints[one.name] for one in read], unread, config.title, config.comparison.model_dump()
    )
    return _with_index(result, read, digests, unread, fingerprint, config, options)


def write_report(name: str, folder: Path, rendered: "Rendered", fingerprint: str, *, force: bool) -> BuiltReport:
    write_folder(folder, rendered.files, Manifest(fingerprint, {}, rendered.headline, rendered.findings), force=force)
    return replace(_on_disk(name, folder, skipped=False), notices=rendered.notices)


def _on_disk(name: str, folder: Path, *, skipped: bool) -> BuiltReport:
    manifest = read_manifest(folder)
    return BuiltReport(
        name, folder, tuple(folder / file for file in manifest.files), manifest.headline, manifest.findings, skipped
    )


def _with_index(
    result: BuildResult,
    sources: list[Source],
    digests: "dict[str, Digest]",
    unread: list[tuple[str, str]],
    fingerprint: str,
    config: Config,
    options: Options,
) -> BuildResult:
    pages = [f"index.{suffix}" for suffix in config.formats if suffix != "json"]
    stale = stale_files(config.output, fingerprint, pages)
    if options.check:
        return replace(result, stale={**result.stale, **stale})
    if stale or options.force:
        from reportgen.pipeline import digest_run, overflow_allowed
        from reportgen.render.index import index_pages

        try:
            runs = [digests.get(source.name) or digest_run(source, config) for source in sources]
            with overflow_allowed():
                files = index_pages(runs, {report.name: report.findings for report in result.reports}, unread, config)
            write_folder(config.output, files, Manifest(fingerprint), force=options.force)
        except ReportgenError as error:
            return replace(result, errors=(*result.errors, error))
    return replace(result, index=tuple(config.output / page for page in pages))
