"""Defines what the functions of the Python API return."""

import html
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from reportgen.errors import ReportgenError

_FRAME_ATTRIBUTES = (
    'title="Training report" sandbox="allow-scripts allow-downloads" style="width:100%;height:48rem;border:0"'
)


@dataclass(frozen=True)
class BuiltReport:
    """One run's report on disk."""

    name: str
    folder: Path
    files: tuple[Path, ...]
    headline: str
    """The verdict."""
    findings: Mapping[str, int]
    """How many findings there are of each severity."""
    skipped: bool
    """Whether the report was up to date, and so was left alone."""
    notices: tuple[str, ...] = ()


@dataclass(frozen=True)
class BuildResult:
    """The outcome of `build`. In a notebook it shows the report, or the comparison of several."""

    reports: tuple[BuiltReport, ...]
    errors: tuple[ReportgenError, ...] = ()
    index: tuple[Path, ...] = ()
    """The pages of the comparison."""
    stale: Mapping[Path, str] = field(default_factory=dict)
    """With `check`, why each file is out of date."""
    notices: tuple[str, ...] = ()
    """Remarks about the output folder as a whole."""

    @property
    def page(self) -> Path | None:
        """Return the HTML page to open first."""
        files = list(self.index)
        for report in self.reports:
            files += report.files
        for file in files:
            if file.suffix == ".html":
                return file
        return None

    def _repr_html_(self) -> str | None:
        """Return the HTML that a notebook shows for this result."""
        if self.page is None:
            return None
        # A frame keeps the page's style and script apart from the notebook's.
        page = html.escape(self.page.read_text(encoding="utf-8"))
        return f'<iframe {_FRAME_ATTRIBUTES} srcdoc="{page}"></iframe>'


@dataclass(frozen=True)
class CardResult:
    """The outcome of `card`."""

    text: str
    diff: str
    """The changes to the card, as a unified diff. It is empty if the card was up to date."""
    path: Path | None
    """The local card; None when pushing."""
    url: str | None
    """The commit or pull request, if one was made."""
    notices: tuple[str, ...]
    stale: Mapping[str, str] = field(default_factory=dict)
    """With `check`, why the card or a file of its report is out of date."""
    sent: tuple[str, ...] = ()
    """With `push`, a line for each thing that was sent, or with `dry_run` would be."""
    space_url: str | None = None
