"""Builds again whenever a run's files change, for `build --watch`."""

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

# Files are polled, because no event arrives from a network file system.
_SHORTEST_PAUSE = 1.0
_SHORTEST_PAUSE_FOR_THE_HUB = 60.0
_PAUSE_PER_SECOND_OF_LOOKING = 50  # So that looking takes 2% of a core, however many runs there are.


def watch(
    inputs: Sequence[str], name: str | None, config: Config, options: Options, show: Callable[[BuildResult], None]
) -> BuildResult:
    """Build on every change until Ctrl-C or SIGTERM. Then leave the folder as a plain build would, and return that."""
    # A script's background job starts with SIGINT ignored, and the watch would outlive a Ctrl-C to that script.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        _build_on_every_change(inputs, name, config, replace(options, watching=True), show)
    make_plain(config.output)
    return build_all(inputs, name, config, replace(options, force=False))


def _build_on_every_change(
    inputs: Sequence[str], name: str | None, config: Config, options: Options, show: Callable[[BuildResult], None]
) -> None:
    requested_runs(inputs, name, config)  # A mistake in the command ends it, because waiting cannot mend that.
    paths = inputs or [entry.path for entry in config.runs]
    shortest = _SHORTEST_PAUSE_FOR_THE_HUB if any(is_on_the_hub(path) for path in paths) else _SHORTEST_PAUSE
    built = None
    written: list[Path] = []
    while True:
        started = time.process_time()
        seen = _stat_inputs(paths, config)
        pause = max(shortest, _PAUSE_PER_SECOND_OF_LOOKING * (time.process_time() - started))
        if seen != built or not all(file.exists() for file in written):
            try:
                result = build_all(inputs, name, config, options)
                make_live(config.output)
            except ReportgenError as error:  # Such as a full disk, which may pass.
                result = BuildResult((), (error,))
            show(result)
            written = [*result.index, *(report.files[0] for report in result.reports if report.files)]
            built, options = seen, replace(options, force=False)
        time.sleep(pause)


def _stat_inputs(paths: Sequence[str], config: Config) -> list[object]:
    """Return a cheap summary of the inputs, which changes whenever a build could give another result."""
    seen: list[object] = []
    for typed in paths:
        try:
            for path in files_at(typed, config):
                status = path.stat()
                seen.append((path, status.st_size, status.st_mtime_ns))
        except (ReportgenError, OSError) as error:  # Such as a checkpoint that is just being rotated away.
            seen.append(str(error))
    return seen
