"""Finds a table's header, and works out from its titles what each column is."""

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
_STEPS = (
    "train/global_step", "trainer/global_step", "global_step", "step", "steps", "current_steps", "iteration",
    "iterations", "iter", "train_step", "training_step", "total_steps", "batch",
)  # fmt: skip
_EPOCHS = ("epoch", "train/epoch", "epoch/epoch", "epochs", "epoch_number")
_CALLS = "_step"  # W&B counts the calls to log(), which is a last resort.
_NAMES = ("metric", "key", "tag", "metric_name", "variable", "name")
_VALUES = ("value", "metric_value")
_RUNS = ("run", "run_name", "run_id", "run_uuid", "experiment", "model", "model_name", "fold")
# Times, row numbers, and the range that W&B exports beside each curve.
_NO_SERIES = re.compile(r"(?i)|unnamed: \d+|index|wall.?time|timestamp|(?:.* - )?_\w+|.*__(?:min|max)")
_OF_A_LOG = re.compile(r"(?i)loss|reward|acc|^(?:e?val|valid|test)|\b(?:f1|wer|cer|bleu|map)|pearson|spearman|@\d")
_OF_A_DATASET = re.compile(
    r"(?i)(?:text|prompt|completion|sentence|question|label|target|reference|pred\w*|y_\w+)s?\d?"
)


@dataclass(frozen=True)
class Layout:
    """What the columns of a table are, by their index."""

    start: int
    """The position in the file at which the rows begin."""
    delimiter: str
    titles: list[str]
    step: int | None
    epoch: int | None
    name: int | None
    """In a long table, the column that names each row's series. `value` has its number."""
    value: int | None
    run: int | None

    @cached_property
    def series(self) -> list[int]:
        """Return the columns that may hold the numbers of a series."""
        if self.value is not None:
            return [self.value]
        taken = (self.step, self.epoch, self.run)
        return [
            index
            for index, title in enumerate(self.titles)
            if index not in taken and not _NO_SERIES.fullmatch(title) and _plain(title) not in _STEPS[:4]
        ]

    @cached_property
    def has_a_column_for_each_run(self) -> bool:
        """Return whether the titles are those of W&B's charts: `<run> - <key>`."""
        return bool(self.series) and all(" - " in self.titles[index] for index in self.series)

    @property
    def is_placed(self) -> bool:
        """Return whether the table has a column for the step or the epoch."""
        return self.step is not None or self.epoch is not None

    @property
    def is_a_log(self) -> bool:
        """Return whether the table looks like a training's log, and not like a dataset or predictions."""
        if not self.is_placed or any(map(_OF_A_DATASET.fullmatch, self.titles)):
            return False
        if self.value is not None:
            return self.name is not None or "wall_time" in map(_plain, self.titles)
        return any(_OF_A_LOG.search(self.titles[index]) for index in self.series)


def layout_of(head: bytes, columns: Columns | None = None) -> Layout | None:
    """Return the layout of the table that begins with this UTF-8 text, or None if it has no header."""
    layouts = []
    for header in possible_headers(head):
        if sum(map(bool, header.titles)) > 1 and all(as_number(title) is None for title in header.titles[:2]):
            layouts.append(_layout(header, columns or Columns()))
            if layouts[-1].is_placed:
                return layouts[-1]
    return next(iter(layouts), None)


def exported_names(path: Path) -> tuple[str, str]:
    """Return the run and the series of a file with one series. TensorBoard states them only in the file's name."""
    found = EXPORTED.fullmatch(path.stem)
    if found is None:
        return "", path.stem
    # Keras logs its two sets as two runs.
    run, is_validation = re.subn(r"[_.-]?validation$", "", found["run"])
    return re.sub(r"[_.-]?train$", "", run).strip("."), "validation/" * is_validation + found["tag"]


def _layout(header: TableHeader, columns: Columns) -> Layout:
    plain = list(map(_plain, header.titles))
    epoch = _first(plain, [columns.epoch] if columns.epoch else _EPOCHS)
    step = _first(plain, [columns.step] if columns.step else _STEPS)
    if step is None and epoch is None:
        step = _first(plain, [_CALLS, "row"])
    value = _first(plain, _VALUES)
    name = None if value is None else _first(plain, _NAMES)
    wide = Layout(header.end, header.delimiter, header.titles, step, epoch, None, None, _first(plain, _RUNS))
    # Beside other series, a column called `value` is just one more.
    others = [header.titles[index] for index in wide.series if index not in (name, value)]
    is_wide = any(map(_OF_A_LOG.search, others)) or (name is None and others and not columns.value)
    return wide if is_wide else replace(wide, name=name, value=value)


def _first(titles: Sequence[str], wanted: Iterable[str]) -> int | None:
    return next((titles.index(name) for name in map(_plain, wanted) if name in titles), None)


def _plain(title: str) -> str:
    return title.lower().replace(" ", "_")
