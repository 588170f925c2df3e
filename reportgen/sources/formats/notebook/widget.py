"""Parses the HTML that the Trainer shows in a notebook: a progress bar with its label, and a table."""

import re
from dataclasses import dataclass
from html.parser import HTMLParser

from reportgen.sources.values import as_finite, as_seconds, as_step

# [2245/2745 9:08:47 < 2:02:20, 0.07 it/s, Epoch 2.45/3] while it runs, and [500/500 01:23, Epoch 3/3] at the end.
_LABEL = re.compile(
    r"\[ *\d+/\d+ [^\]<]{0,40}(?:< *(?P<left>[\d:]*)[^\]]{0,40}?)?, Epoch (?P<epoch>[\d.]+)/(?P<epochs>\d+)\]"
)


@dataclass(frozen=True)
class Progress:
    count: int
    """While training runs, this is one more than the steps that are done."""
    total: int | None
    is_done: bool
    epoch: float
    """The epoch that was reached. At the end, it is rounded down."""
    planned_epochs: int | None
    seconds_left: float | None

    @property
    def step(self) -> int:
        """Return the number of steps that were done."""
        return self.count if self.is_done else max(self.count - 1, 0)


@dataclass(frozen=True)
class Widget:
    progress: Progress | None
    """None for the table of an evaluate(), which has no bar of training."""
    titles: list[str]
    lines: list[list[str]]

    def is_snapshot_of(self, other: "Widget") -> bool:
        """Return whether this shows the same training as the other, at the same moment or an earlier one."""
        if self.progress is None or other.progress is None or self.progress.total != other.progress.total:
            return False
        is_behind = self.progress.count <= other.progress.count and len(self.lines) <= len(other.lines)
        if self.progress.is_done and not self.lines:
            return False
        # A later evaluation in the same epoch overwrites the last line.
        settled = self.lines[:-1] if len(self.lines) > 1 and not self.progress.is_done else self.lines
        return is_behind and settled == other.lines[: len(settled)]


class _Parser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.bars: list[dict[str, str | None]] = []
        self.label: list[str] = []
        self.lines: list[list[str]] = []
        self._is_in_a_cell = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        """Begin a bar, a line or a cell."""
        if tag == "progress":
            self.bars.append(dict(attrs))
        elif tag == "tr":
            self.lines.append([])
        elif tag in ("td", "th") and self.lines:
            self.lines[-1].append("")
            self._is_in_a_cell = True

    def handle_endtag(self, tag: str) -> None:
        """End a cell."""
        if tag in ("td", "th", "tr"):
            self._is_in_a_cell = False

    def handle_data(self, data: str) -> None:
        """Add text to the open cell, or to the label of the first bar."""
        if self._is_in_a_cell and self.lines[-1]:
            self.lines[-1][-1] += data.strip()
        elif len(self.bars) == 1:
            self.label.append(data)


def widget_in(html: str) -> Widget | None:
    """Return the Trainer's bar and table in a piece of HTML, or None if it is something else."""
    if "<progress" not in html and "<th>Training Loss</th>" not in html:
        return None
    parser = _Parser()
    try:
        parser.feed(html)
        parser.close()
    except AssertionError:  # Before Python 3.13, this is how the parser refuses a broken declaration.
        return None
    titles, *lines = parser.lines or [[]]
    last_step = "".join(lines[-1][:1]) if lines and titles[:1] == ["Step"] else ""
    progress = _progress(parser.bars[0], "".join(parser.label), last_step) if parser.bars else None
    if progress is None and (parser.bars or titles[:1] != ["Training Loss"]):
        return None
    return Widget(progress, titles, lines)


def _progress(bar: dict[str, str | None], label: str, last_step: str) -> Progress | None:
    found, count = _LABEL.search(label), as_step(bar.get("value"))
    if found is None or count is None:
        return None
    total = as_step(bar.get("max")) or None
    # The label loses its estimate one step before the end, but its epoch has decimals until training has ended.
    is_done = found["left"] is None and count == total and "." not in found["epoch"]
    epochs, epoch = as_step(found["epochs"]) or None, as_finite(found["epoch"]) or 0
    # Early stopping leaves the label of a running bar, with a whole epoch. But the count is then no step ahead.
    is_at_an_evaluation = last_step == str(count) or count * (epochs or 0) == epoch * (total or 0) > 0
    is_done = is_done or (is_at_an_evaluation and "." not in found["epoch"])
    return Progress(count, total, is_done, epoch, epochs, as_seconds(found["left"]))
