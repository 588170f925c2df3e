"""Defines what a command is asked to do: its config, and the options of a build."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from reportgen.config.loading import ConfigSource, default_settings, load_config
from reportgen.config.schema import Config
from reportgen.errors import ReportgenError
from reportgen.publish.manifest import Manifest, RunManifest
from reportgen.render.formats import FORMATS
from reportgen.sources.formats.kinds import LOG_KINDS
from reportgen.sources.source import Source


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

    def leftover_of_a_watch(self, manifest: Manifest) -> list[str]:
        """Return a reason to rebuild if a killed `--watch` left its script in the folder's pages."""
        if manifest.live and not self.watching:
            return ["--watch left it live"]
        return []


@dataclass
class Job:
    source: Source
    folder: Path
    manifest: RunManifest
    stale: dict[Path, str] = field(default_factory=dict)
    rebuilt: bool = False
    notices: tuple[str, ...] = ()
    error: ReportgenError | None = None
