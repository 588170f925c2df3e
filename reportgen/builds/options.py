"""Defines what a command is asked to do: its config, and the options of a build."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from reportgen.config.loading import ConfigSource, default_settings, load_config
from reportgen.config.schema import Config
from reportgen.render.formats import FORMATS
from reportgen.sources.formats.kinds import LOG_KINDS


def load_settings(
    source: ConfigSource = None, flags: Mapping[str, Any] | None = None, *, inputs: bool = True
) -> Config:
    """Return the defaults, overridden by the user's config and then by the flags that were given."""
    for kind in LOG_KINDS:
        if kind not in default_settings()["sources"]:
            raise RuntimeError(f"The kind of log {kind!r} would never be read. Add it to `sources` in config.yaml.")
    return load_config(source, flags or {}, {"formats": FORMATS, "sources": LOG_KINDS}, inputs=inputs)


@dataclass(frozen=True, kw_only=True)
class Options:
    jobs: int = 1
    executor: Executor | None = None
    helper: Executor | None = None
    """Draws the figures of what is rendered in this process."""
    force: bool = False
    check: bool = False
    prune: bool = False
    watching: bool = False
    on_progress: Callable[[int, int], None] = lambda done, total: None
