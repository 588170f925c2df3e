"""Finds a table's header, and works out from its titles what each column is.

A wide table has a column for each series, and a long table has a row for each value:

    step,loss,val_loss        step,metric,value
    10,0.69,0.71              10,loss,0.69
                              10,val_loss,0.71

Either may have a column that names the run. W&B's charts name the run in each title instead: `<run> - loss`.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from reportgen.config.schema import Columns
from reportgen.sources.formats.delimited import TableHeader, possible_headers
from reportgen.sources.public_names import EXPORTED
from reportgen.sources.values import as_number

# In each list, the first title that a table has counts. They are compared in lower case, with _ for a space.
_CERTAIN_STEP_TITLES = ("train/global_step", "trainer/global_step", "global_step", "step")  # These are never a series.
_STEP_TITLES = (
    *_CERTAIN_STEP_TITLES, "steps", "current_steps", "iteration", "iterations", "iter", "train_step", "training_step",
    "total_steps",
)  # fmt: skip
_EPOCH_TITLES = ("epoch", "train/epoch", "epoch/epoch", "epochs", "epoch_number")
# These order the rows, but are not the optimizer's steps: W&B's `_step` counts the calls to log(), and a step may take
# several batches.
_COUNTER_TITLES = ("batch", "_step", "row")
_NAME_TITLES = ("metric", "key", "tag", "metric_name", "variable", "name")
_VALUE_TITLES = ("value", "metric_value")
_RUN_TITLES = ("run", "run_name", "run_id", "run_uuid", "experiment", "model", "model_name", "fold")

_NOT_A_SERIES = re.compile(
    r"(?i)"  # An empty title.
    r"|unnamed: \d+|index"  # Row numbers.
    r"|batch"  # Beside an epoch, it counts within that.
    r"|wall.?time|timestamp"
    r"|(?:.* - )?_\w+"  # W&B's own columns, such as _runtime.
    r"|.*__(?:min|max)"  # The range that W&B exports beside each curve.
)
_METRIC_TITLE = re.compile(r"(?i)loss|reward|acc|^(?:e?val|valid|test)|\b(?:f1|wer|cer|bleu|map)|pearson|spearman|@\d")
_DATASET_TITLE = re.compile(
    r"(?i)(?:text|prompt|completion|sentence|question|label|target|reference|pred\w*|y_\w+)s?\d?"
)


@dataclass(frozen=True)
class Layout:
    """What the columns of a table are, by their index. An index is None if the table has no such column."""

    start: int
    """The position in the file at which the rows begin."""
    delimiter: str
    titles: list[str]
    step: int | None
    epoch: int | None
    name: int | None
    """In a long table, the column that names each row's series."""
    value: int | None
    """In a long table, or in the export of a single series, the column that has the numbers."""
    run: int | None
    has_counter: bool = False
    """Whether the column `step` counts something other than the steps of training."""

    @cached_property
    def series(self) -> list[int]:
        """Return the columns that may hold the numbers of a series."""
        if self.value is not None:
            return [self.value]
        indices = []
        for index, title in enumerate(self.titles):
            if index in (self.step, self.epoch, self.run):
                continue
            if _NOT_A_SERIES.fullmatch(title) or _normalise(title) in _CERTAIN_STEP_TITLES:
                continue
            indices.append(index)
        return indices

    @cached_property
    def numeric_columns(self) -> set[int]:
        """Return the columns whose cells are read as numbers."""
        return {index for index in (self.step, self.epoch, *self.series) if index is not None}

    @cached_property
    def has_a_column_for_each_run(self) -> bool:
        """Return whether the titles are those of W&B's charts: `<run> - <key>`."""
        if not self.series:
            return False
        return all(" - " in self.titles[index] for index in self.series)

    @property
    def has_step_or_epoch(self) -> bool:
        return self.step is not None or self.epoch is not None

    @property
    def is_a_log(self) -> bool:
        """Return whether the table looks like a training's log, and not like a dataset or predictions."""
        if not self.has_step_or_epoch or any(map(_DATASET_TITLE.fullmatch, self.titles)):
            return False
        if self.value is not None:
            is_tensorboard_export = "wall_time" in map(_normalise, self.titles)
            return self.name is not None or is_tensorboard_export
        return any(_METRIC_TITLE.search(self.titles[index]) for index in self.series)


def layout_of(head: bytes, columns: Columns | None = None) -> Layout | None:
    """Return the layout of the table that begins with this UTF-8 text, or None if it has no header.

    The header is the first line that has a step or an epoch. Failing that, it is the first that has titles at all.
    """
    fallback = None
    for header in possible_headers(head):
        if not _may_be_titles(header.titles):
            continue
        layout = _assign_columns(header, columns or Columns())
        if layout.has_step_or_epoch:
            return layout
        if fallback is None:
            fallback = layout
    return fallback


def begins_like_a_log(head: str) -> bool:
    """Return whether a text begins with the header of a log, as opposed to a dataset's."""
    # A dataset may have thousands of text files. Few of them have these words, and the rest need not be parsed.
    normalised = _normalise(head)
    if not any(title in normalised for title in (*_STEP_TITLES, *_EPOCH_TITLES, *_COUNTER_TITLES)):
        return False
    layout = layout_of(head.encode())
    return layout is not None and layout.is_a_log


def exported_names(path: Path) -> tuple[str, str]:
    """Return the run and the series of a file with one series. TensorBoard states them only in the file's name.

    For example, `run-base-tag-loss.csv` gives `base` and `loss`.
    """
    found = EXPORTED.fullmatch(path.stem)
    if found is None:
        return "", path.stem

    # Keras logs its two sets as two runs, such as `base_train` and `base_validation`. They are one run here.
    run, is_validation = re.subn(r"[_.-]?validation$", "", found["run"])
    run = re.sub(r"[_.-]?train$", "", run).strip(".")
    if is_validation:
        return run, "validation/" + found["tag"]
    return run, found["tag"]


def _may_be_titles(cells: list[str]) -> bool:
    """Return whether a line has two filled cells or more, and no number in its first two."""
    filled_cells = list(filter(None, cells))
    return len(filled_cells) > 1 and all(as_number(cell) is None for cell in cells[:2])


def _assign_columns(header: TableHeader, columns: Columns) -> Layout:
    """Decide what each column is. A step or an epoch that the config names replaces the usual titles."""
    titles = [_normalise(title) for title in header.titles]
    epoch = _find_column(titles, [columns.epoch] if columns.epoch else _EPOCH_TITLES)
    step = _find_column(titles, [columns.step] if columns.step else _STEP_TITLES)
    has_counter = False
    if step is None and epoch is None:
        step = _find_column(titles, _COUNTER_TITLES)
        has_counter = step is not None
    run = _find_column(titles, _RUN_TITLES)
    wide = Layout(header.end, header.delimiter, header.titles, step, epoch, name=None, value=None, run=run)
    is_wandb_counter = wide.has_a_column_for_each_run and step is not None and header.titles[step] == "Step"
    if has_counter or (is_wandb_counter and not columns.step):
        wide = replace(wide, has_counter=True)

    value = _find_column(titles, _VALUE_TITLES)
    if value is None:
        return wide
    name = _find_column(titles, _NAME_TITLES)

    # Beside other series, a column called `value` is just one more.
    other_titles = [header.titles[index] for index in wide.series if index not in (name, value)]
    if any(map(_METRIC_TITLE.search, other_titles)):
        return wide
    if other_titles and name is None and not columns.value:
        return wide
    return replace(wide, name=name, value=value)


def _find_column(titles: Sequence[str], candidates: Iterable[str]) -> int | None:
    """Return the index of the first of the candidates that is among these normalised titles."""
    for candidate in map(_normalise, candidates):
        if candidate in titles:
            return titles.index(candidate)
    return None


def _normalise(title: str) -> str:
    return title.lower().replace(" ", "_")
