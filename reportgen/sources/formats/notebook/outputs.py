"""Picks out of a notebook's cells the few outputs that tell about training."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from html.parser import HTMLParser
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from reportgen.errors import InputError
from reportgen.run import Crash
from reportgen.sources.formats.console import scan
from reportgen.sources.formats.console.endings import crash_in
from reportgen.sources.formats.console.scan import row_at
from reportgen.sources.formats.trainer_table import Scores
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.values import as_finite, as_seconds, as_step, numbers_in

# [2245/2745 9:08:47 < 2:02:20, 0.07 it/s, Epoch 2.45/3] while it runs, and [500/500 01:23, Epoch 3/3] at the end.
_LABEL = re.compile(
    r"\[ *\d+/\d+ [^\]<]{0,40}(?:< *(?P<left>[\d:]*)[^\]]{0,40}?)?, Epoch (?P<epoch>[\d.]+)/(?P<epochs>\d+)\]"
)

MAX_NOTEBOOK_BYTES = 512 * 1024**2

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_TRAIN_OUTPUT = re.compile(r"TrainOutput\(global_step=(\d{1,15}), training_loss=([^,)]{1,40})")
_TQDM_WIDGET = re.compile(r" *0%\| *\| 0/(\d{1,12}) \[")
# IPython begins a frame with "File <path>:<line>, in <function>", and before version 8 with "<path> in <function>".
_FRAME = re.compile(r"(?:File )?([^\n]{1,400}?\.py)(?::\d+,)? in (?:\w+\.)*(\w+)")
_LONGEST_RESULT = 2**16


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


@dataclass
class Ended:
    """What `train()` returned. A notebook shows it only if the call ends its cell."""

    step: int
    summary: Scores


@dataclass
class NotebookCell:
    """The outputs of a cell. One that trains several times is cut into parts, each from one training on."""

    order: int | None
    """The execution count, which tells the order in which the cells were run."""
    widgets: list[Widget] = field(default_factory=list)
    printed: list[str] = field(default_factory=list)
    total: int | None = None
    """The total of the first tqdm widget. Its saved text never moves past 0."""
    ended: Ended | None = None
    returned: Scores | None = None
    """The scores in a dict that the cell ends with."""
    crash: Crash | None = None
    died_in_training: bool = False


def cells_in(path: Path, file_reader: HashingReader) -> Iterator[NotebookCell]:
    """Yield each cell that has outputs. Raise an InputError if the file is no notebook."""
    try:
        notebook = from_json(b"".join(file_reader.stream_text(path, MAX_NOTEBOOK_BYTES)))
    except ValueError as error:
        raise InputError(path, f"is not a whole notebook ({error})", "save or download it again") from None
    for saved in _dicts(notebook, "cells"):
        cell = NotebookCell(as_step(saved.get("execution_count")))
        for output in _dicts(saved, "outputs"):
            widget = widget_in(_text(output.get("data"), "text/html"))
            if widget and widget.progress and _is_over(cell, widget):
                yield cell
                cell = NotebookCell(cell.order)
            if widget:
                cell.widgets.append(widget)
            else:
                _add(output, cell)
        yield cell


def _is_over(cell: NotebookCell, training: Widget) -> bool:
    """Return whether the outputs so far are of something before this training, and no earlier state of it."""
    shown = [widget for widget in cell.widgets if widget.progress]
    if not shown:
        return not any("{'loss'" in text for text in cell.printed)
    return not (shown[-1].is_snapshot_of(training) or (training.lines and training.is_snapshot_of(shown[-1])))


def _add(output: dict[str, Any], cell: NotebookCell) -> None:
    if output.get("output_type") == "stream":
        cell.printed.append(_text(output, "text"))
        cell.ended = _ended(cell.printed[-1]) or cell.ended
    elif output.get("output_type") == "error":
        _add_error(output, cell)
    else:
        text = _text(output.get("data"), "text/plain")[:_LONGEST_RESULT]
        if bar := _TQDM_WIDGET.match(text):
            cell.total = cell.total or int(bar[1])
        cell.ended = _ended(text) or cell.ended
        if text.startswith("{'"):
            cell.returned = scores_in(text)


def _ended(text: str) -> Ended | None:
    found = _TRAIN_OUTPUT.search(text)
    if found is None:
        return None
    summary = numbers_in({"train_loss": found[2]}, set()) | scores_in(text[found.end() :].partition("})")[0] + "}")
    return Ended(int(found[1]), summary)


def scores_in(text: str) -> Scores:
    """Return the numbers of the first dict in a text, which IPython may have spread over several lines."""
    one_line = " ".join(text[:_LONGEST_RESULT].split()).encode(errors="replace")
    start = one_line.find(b"{'")
    row = row_at(scan.Place(scan.ROW, one_line, start), needs_a_place=False) if start >= 0 else None
    return numbers_in(row or {}, set())


def _add_error(output: dict[str, Any], cell: NotebookCell) -> None:
    """Rewrite IPython's traceback as Python's, without the lines of source, and let the console's rules explain it."""
    listed = output.get("traceback")
    entries = [_COLOUR.sub("", str(entry)) for entry in listed] if isinstance(listed, list) else []
    frames = [found.groups() for entry in entries if (found := _FRAME.match(entry))]
    name, message = _text(output, "ename") or "Error", _text(output, "evalue")
    if message == "ignored" and entries:  # Colab's placeholder.
        message = entries[-1].partition(": ")[2]
    lines = [f'  File "{file}", line 1, in {function}' for file, function in frames] or [
        '  File "cell", line 1, in run'
    ]
    error = f"{name}: {_COLOUR.sub('', message)}" if message else name
    cell.crash = crash_in("\n".join(["Traceback (most recent call last):", *lines, error, ""]))
    cell.died_in_training = any(file.endswith("trainer.py") and function == "train" for file, function in frames)


def _dicts(parent: object, key: str) -> list[dict[str, Any]]:
    items = parent.get(key) if isinstance(parent, dict) else None
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _text(parent: object, key: str) -> str:
    """Return a text that a notebook stores either whole or as a list of lines."""
    stored = parent.get(key) if isinstance(parent, dict) else None
    if isinstance(stored, list):
        return "".join(line for line in stored if isinstance(line, str))
    return stored if isinstance(stored, str) else ""
