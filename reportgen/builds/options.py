"""Defines what a command is asked to do: its config, and the options of a build."""

from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from reportgen.charts.pictures import Helper
from reportgen.config.loading import ConfigSource, default_settings, load_config
from reportgen.config.schema import Config
from reportgen.render.formats import FORMATS
from reportgen.sources.formats.kinds import LOG_KINDS


@dataclass(frozen=True, kw_only=True)
class Options:
    """How a build does its work. What a report says is decided by the config."""

    jobs: int = 1
    """The largest number of processes that render runs at the same time."""
    executor: Executor | None = None
    """The caller's own executor, which renders the runs in place of those processes."""
    helper: Helper | None = None
    """Draws the figures of what is rendered in this process."""
    force: bool = False
    """Whether to write even what is up to date, and over edits and files that are not ours."""
    check: bool = False
    """Whether to write nothing, and only list the stale files."""
    prune: bool = False
    """Whether to remove the reports of runs that are gone."""
    watching: bool = False
    """Whether this build is one of the many that `--watch` starts."""
    on_progress: Callable[[int, int], None] = lambda done, total: None
    """Gets the number of runs that are done, and the number that have to be rendered."""


def load_settings(
    source: ConfigSource = None, flags: Mapping[str, Any] | None = None, *, inputs: bool = True
) -> Config:
    """Return the defaults, overridden by the user's config and then by the flags that were given.

    `inputs` tells whether the command names its runs itself.
    """
    for kind in LOG_KINDS:
        if kind not in default_settings()["sources"]:
            raise RuntimeError(f"The kind of log {kind!r} would never be read. Add it to `sources` in config.yaml.")
    # The config package may not import the later stages, so it is told which names are valid.
    choices: dict[str, Collection[str]] = {"formats": FORMATS, "sources": LOG_KINDS}
    return load_config(source, flags or {}, choices, inputs=inputs)
