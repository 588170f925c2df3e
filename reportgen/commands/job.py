"""Defines the options of a build, and the record that follows one run through it."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from pathlib import Path

from reportgen.errors import ReportgenError
from reportgen.publish.manifest import Manifest, RunManifest
from reportgen.sources.source import Source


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
