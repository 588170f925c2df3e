"""Picks out of a notebook's cells the few outputs that tell about training.

The main one is the Trainer's widget, a piece of HTML with a bar, its label and a table:

    <progress value='500' max='500'></progress> [500/500 01:23, Epoch 3/3]
    <table>
      <tr><th>Step</th><th>Training Loss</th></tr>
      <tr><td>250</td><td>0.693100</td></tr>
    </table>

The others are printed text, the results of `train()` and `evaluate()`, and errors.
"""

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

_MAX_NOTEBOOK_BYTES = 512 * 1024**2
_MAX_RESULT_LENGTH = 2**16  # Characters.

# [2245/2745 9:08:47 < 2:02:20, 0.07 it/s, Epoch 2.45/3] while it runs, and [500/500 01:23, Epoch 3/3] at the end.
_LABEL = re.compile(
    r"\[ *(?P<count>\d{1,15})/\d+ [^\]<]{0,40}"  # The count and the time so far.
    r"(?:< *(?P<left>[\d:]*)[^\]]{0,40}?)?"  # The time left and the speed.
    r", Epoch (?P<epoch>[\d.]+)/(?P<epochs>\d+)\]"
)
_TRAIN_OUTPUT = re.compile(r"TrainOutput\(global_step=(\d{1,15}), training_loss=([^,)]{1,40})")
_TQDM_WIDGET = re.compile(r" *0%\| *\| 0/(\d{1,12}) \[")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# IPython begins a frame with "File <path>:<line>, in <function>", and before version 8 with "<path> in <function>".
_FRAME = re.compile(r"(?:File )?([^\n]{1,400}?\.py)(?::\d+,)? in (?:\w+\.)*(\w+)")


@dataclass(frozen=True)
class Progress:
    """What the bar of a training and its label show."""

    count: int
    """While training runs, this is one more than the steps that are done."""
    total: int | None
    is_done: bool
    epoch: float
    """The epoch that was reached. At the end, it is rounded down."""
    planned_epochs: int | None
    seconds_left: float | None
    labelled_count: int = 0
    """The count that goes with the epoch. The label may lag behind the bar."""

    @property
    def step(self) -> int:
        """Return the number of steps that were done."""
        if self.is_done:
            return self.count
        return max(self.count - 1, 0)


@dataclass(frozen=True)
class Widget:
    """The Trainer's bar and table."""

    progress: Progress | None
    """None for the table of an evaluate(), which has no bar of training."""
    titles: list[str]
    lines: list[list[str]]

    @property
    def is_by_epoch(self) -> bool:
        return self.titles[:1] == ["Epoch"]

    @property
    def has_evaluations(self) -> bool:
        """Return whether each line is an evaluation. Unsloth's columns of training have titles in lower case."""
        further_titles = self.titles[2:]  # After the step or epoch, and the training loss.
        return any(title[:1].isupper() for title in further_titles)

    def is_snapshot_of(self, other: "Widget") -> bool:
        """Return whether this shows the same training as the other, at the same moment or an earlier one."""
        if self.progress is None or other.progress is None:
            return False
        if self.progress.total != other.progress.total:
            return False
        if self.progress.is_done and not self.lines:
            return False
        if self.progress.count > other.progress.count or len(self.lines) > len(other.lines):
            return False

        settled_lines = self.lines
        if len(self.lines) > 1 and not self.progress.is_done:
            settled_lines = self.lines[:-1]  # A later evaluation in the same epoch overwrites the last line.
        return settled_lines == other.lines[: len(settled_lines)]


@dataclass
class TrainOutput:
    """What `train()` returned. A notebook shows it only if the call ends its cell."""

    step: int
    summary: Scores


@dataclass
class NotebookCell:
    """A cell of code with its outputs. One that trains several times is cut into parts, each from one training on."""

    number: int
    """The place of the cell in the notebook."""
    source: str
    execution_count: int | None
    """It tells the order in which the cells were run."""
    widgets: list[Widget] = field(default_factory=list)
    printed: list[str] = field(default_factory=list)
    """The pieces of text that it wrote to stdout and stderr."""
    tqdm_total: int | None = None
    """The total of the first tqdm widget. Its saved text never moves past 0."""
    train_output: TrainOutput | None = None
    returned_scores: Scores | None = None
    """The scores in a dict that the cell ends with."""
    crash: Crash | None = None
    died_in_training: bool = False


class _WidgetParser(HTMLParser):
    """Collects the attributes of each bar, the label of the first, and the cells of the table."""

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


def cells_in(path: Path, file_reader: HashingReader) -> Iterator[NotebookCell]:
    """Yield the outputs of each cell, from the top. Raise an InputError if the file is no notebook."""
    try:
        notebook = from_json(b"".join(file_reader.stream_text(path, _MAX_NOTEBOOK_BYTES)))
    except ValueError as error:
        raise InputError(path, f"is not a valid notebook ({error})", "save or download it again") from None

    for number, saved_cell in enumerate(_get_dicts(notebook, "cells")):
        if saved_cell.get("cell_type") in ("markdown", "raw"):
            continue
        cell = NotebookCell(number, _get_text(saved_cell, "source"), as_step(saved_cell.get("execution_count")))
        for output in _get_dicts(saved_cell, "outputs"):
            widget = _parse_widget(_get_text(output.get("data"), "text/html"))
            if widget is None:
                _add_output(output, cell)
                continue
            if widget.progress and _starts_new_part(widget, cell):
                yield cell
                cell = NotebookCell(number, cell.source, cell.execution_count)
            cell.widgets.append(widget)
        yield cell


def scores_in(text: str) -> Scores:
    """Return the numbers of the first dict in a text, which IPython may have spread over several lines."""
    words = text[:_MAX_RESULT_LENGTH].split()
    line = " ".join(words).encode(errors="replace")
    start = line.find(b"{'")
    if start < 0:
        return {}
    row = row_at(scan.Place(scan.ROW, line, start), needs_row_key=False)
    return numbers_in(row or {}, set())


def _parse_widget(html: str) -> Widget | None:
    """Return the Trainer's bar and table in a piece of HTML, or None if it is something else."""
    if "<progress" not in html and "<th>Training Loss</th>" not in html:
        return None
    parser = _WidgetParser()
    try:
        parser.feed(html)
        parser.close()
    except AssertionError:  # Before Python 3.13, this is how the parser refuses a broken declaration.
        return None
    titles, *lines = parser.lines or [[]]

    if not parser.bars:
        is_table_of_evaluate = titles[:1] == ["Training Loss"]
        if is_table_of_evaluate:
            return Widget(None, titles, lines)
        return None

    last_step = ""
    if titles[:1] == ["Step"] and lines and lines[-1]:
        last_step = lines[-1][0]
    progress = _parse_progress(parser.bars[0], "".join(parser.label), last_step)
    if progress is None:
        return None
    return Widget(progress, titles, lines)


def _parse_progress(bar: dict[str, str | None], label: str, last_step: str) -> Progress | None:
    """Read a bar's attributes and its label, or return None if it is not a training's bar.

    `last_step` is the step in the table's last line, or "" if there is none.
    """
    found = _LABEL.search(label)
    count = as_step(bar.get("value"))
    if found is None or count is None:
        return None
    total = as_step(bar.get("max")) or None
    epoch = as_finite(found["epoch"]) or 0
    planned_epochs = as_step(found["epochs"]) or None

    # The label loses its estimate one step before the end, but its epoch has decimals until training has ended.
    has_whole_epoch = "." not in found["epoch"]
    is_full = found["left"] is None and count == total
    # Early stopping leaves the label of a running bar, with a whole epoch. But the count is then no step ahead.
    is_at_end_of_epoch = False
    if count and total and planned_epochs:
        is_at_end_of_epoch = count * planned_epochs == epoch * total
    is_at_evaluation = last_step == str(count) or is_at_end_of_epoch

    is_done = has_whole_epoch and (is_full or is_at_evaluation)
    return Progress(count, total, is_done, epoch, planned_epochs, as_seconds(found["left"]), int(found["count"]))


def _starts_new_part(widget: Widget, cell: NotebookCell) -> bool:
    """Return whether the outputs so far are of something before this training, and no other state of it."""
    earlier_widgets = [earlier for earlier in cell.widgets if earlier.progress]
    if not earlier_widgets:
        has_printed_rows = any("{'loss'" in text for text in cell.printed)
        return not has_printed_rows

    previous = earlier_widgets[-1]
    if previous.is_snapshot_of(widget):
        return False
    is_stale_snapshot = bool(widget.lines) and widget.is_snapshot_of(previous)
    return not is_stale_snapshot


def _add_output(output: dict[str, Any], cell: NotebookCell) -> None:
    """Add an output that is no widget of the Trainer's: printed text, an error, or a displayed value."""
    output_type = output.get("output_type")
    if output_type == "error":
        _add_error(output, cell)
        return

    if output_type == "stream":
        text = _get_text(output, "text")
        cell.printed.append(text)
    else:
        text = _get_text(output.get("data"), "text/plain")[:_MAX_RESULT_LENGTH]
        tqdm_bar = _TQDM_WIDGET.match(text)
        if tqdm_bar and not cell.tqdm_total:
            cell.tqdm_total = int(tqdm_bar[1])
        if text.startswith("{'"):
            cell.returned_scores = scores_in(text)
    cell.train_output = _parse_train_output(text) or cell.train_output


def _parse_train_output(text: str) -> TrainOutput | None:
    """Read a text such as `TrainOutput(global_step=500, training_loss=0.41, metrics={'epoch': 3.0, ...})`."""
    found = _TRAIN_OUTPUT.search(text)
    if found is None:
        return None
    step, mean_loss = found.groups()
    metrics_text, _, _ = text[found.end() :].partition("})")
    summary = numbers_in({"train_loss": mean_loss}, set()) | scores_in(metrics_text + "}")
    return TrainOutput(int(step), summary)


def _add_error(output: dict[str, Any], cell: NotebookCell) -> None:
    """Rewrite IPython's traceback as Python's, without the lines of source, and let the console's rules explain it."""
    saved_entries = output.get("traceback")
    if not isinstance(saved_entries, list):
        saved_entries = []
    entries = [_COLOUR.sub("", str(entry)) for entry in saved_entries]

    frames = []
    died_in_training = False
    for entry in entries:
        if found := _FRAME.match(entry):
            file, function = found.groups()
            frames.append(f'  File "{file}", line 1, in {function}')
            if file.endswith("trainer.py") and function == "train":
                died_in_training = True
    if not frames:
        frames.append('  File "cell", line 1, in run')

    error = _get_text(output, "ename") or "Error"
    message = _get_text(output, "evalue")
    if message == "ignored" and entries:  # Colab's placeholder. The last entry has the real message.
        _, _, message = entries[-1].partition(": ")
    if message:
        error += ": " + _COLOUR.sub("", message)

    cell.crash = crash_in("\n".join(["Traceback (most recent call last):", *frames, error, ""]))
    cell.died_in_training = died_in_training


def _get_dicts(parent: object, key: str) -> list[dict[str, Any]]:
    """Return the dicts in the list under a key. Anything of another shape is skipped."""
    if not isinstance(parent, dict):
        return []
    items = parent.get(key)
    if not isinstance(items, list):
        return []
    return [item for item in items if isinstance(item, dict)]


def _get_text(parent: object, key: str) -> str:
    """Return a text that a notebook stores either whole or as a list of lines, or "" if there is none."""
    if not isinstance(parent, dict):
        return ""
    stored = parent.get(key)
    if isinstance(stored, list):
        return "".join(line for line in stored if isinstance(line, str))
    if isinstance(stored, str):
        return stored
    return ""
