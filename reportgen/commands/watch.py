"""Builds again whenever a run's files change, for `build --watch`.

Files are polled, because no event arrives from a network file system. A poll looks only at sizes and times. If one of
those has changed, a build follows, and that decides by hashes which reports are stale.
"""

import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from reportgen.builds.options import Options
from reportgen.builds.outcome import BuildResult
from reportgen.commands.build import build_all
from reportgen.config.schema import Config
from reportgen.errors import ReportgenError
from reportgen.publish.live import make_live, make_plain
from reportgen.sources.find.discovery import files_at, requested_runs
from reportgen.sources.hub.client import is_on_the_hub

# The pause between two polls, in seconds.
_SHORTEST_PAUSE = 1.0
_SHORTEST_PAUSE_FOR_THE_HUB = 60.0
_PAUSE_PER_SECOND_OF_POLLING = 50  # So that polling takes 2% of a core, however many runs there are.


def watch(
    inputs: Sequence[str], name: str | None, config: Config, options: Options, show: Callable[[BuildResult], None]
) -> BuildResult:
    """Build on every change until Ctrl-C or SIGTERM. Then leave the folder as a plain build would, and return that."""
    # A script's background job starts with SIGINT ignored, and the watch would outlive a Ctrl-C to that script.
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        _build_on_every_change(inputs, name, config, replace(options, watching=True), show)
    make_plain(config.output)
    return build_all(inputs, name, config, replace(options, force=False))


def _build_on_every_change(
    inputs: Sequence[str], name: str | None, config: Config, options: Options, show: Callable[[BuildResult], None]
) -> None:
    requested_runs(inputs, name, config)  # A mistake in the command ends it, because waiting cannot mend that.
    paths = inputs or [entry.path for entry in config.runs]
    shortest_pause = _SHORTEST_PAUSE
    if any(is_on_the_hub(path) for path in paths):
        shortest_pause = _SHORTEST_PAUSE_FOR_THE_HUB

    stats_at_last_build = None
    written_files: list[Path] = []
    while True:
        started = time.process_time()
        stats = _stat_inputs(paths, config)
        seconds_of_polling = time.process_time() - started

        if stats != stats_at_last_build or not all(file.exists() for file in written_files):
            result = _build_live_pages(inputs, name, config, options)
            show(result)
            stats_at_last_build = stats
            written_files = _sample_written_files(result)
            options = replace(options, force=False)  # It applies only to the first build.
        time.sleep(max(shortest_pause, _PAUSE_PER_SECOND_OF_POLLING * seconds_of_polling))


def _build_live_pages(inputs: Sequence[str], name: str | None, config: Config, options: Options) -> BuildResult:
    try:
        result = build_all(inputs, name, config, options)
        make_live(config.output)
    except ReportgenError as error:  # Such as a full disk, which may pass.
        return BuildResult(reports=(), errors=(error,))
    return result


def _sample_written_files(result: BuildResult) -> list[Path]:
    """Return the comparison's pages and one file of each report. That is enough to notice a deleted folder."""
    files = list(result.index)
    for report in result.reports:
        if report.files:
            files.append(report.files[0])
    return files


def _stat_inputs(paths: Sequence[str], config: Config) -> list[object]:
    """Return a cheap summary of the inputs, which changes whenever a build could give another result."""
    stats: list[object] = []
    for typed in paths:
        try:
            for path in files_at(typed, config):
                stat = path.stat()
                stats.append((path, stat.st_size, stat.st_mtime_ns))
        except (ReportgenError, OSError) as error:  # Such as a checkpoint that is just being rotated away.
            stats.append(str(error))
    return stats
