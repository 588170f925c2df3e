"""Turns the Trainer's table in a notebook into rows with steps."""

import math

from reportgen.sources.formats.launch import Row
from reportgen.sources.formats.notebook.outputs import Ended
from reportgen.sources.formats.notebook.widget import Progress, Widget
from reportgen.sources.formats.trainer_table import Scores, key_of, numbers_of, rows_of
from reportgen.sources.values import as_positive, check_series_count


def has_evaluations(widget: Widget) -> bool:
    """Return whether each line is an evaluation. Unsloth's further columns of training have titles in lower case."""
    return any(title[:1].isupper() for title in widget.titles[2:])


def lines_of(widget: Widget, prefix: str) -> list[Scores]:
    """Return the numbers in each line of the table, by their key."""
    check_series_count(len(widget.titles))
    keys = [key_of(title, prefix) for title in widget.titles]
    return [numbers_of(zip(keys, cells, strict=False)) for cells in widget.lines]


def table_rows(widget: Widget, progress: Progress, ended: Ended | None) -> list[Row]:
    """Return the rows that the table stands for."""
    lines = lines_of(widget, "eval_" if has_evaluations(widget) else "")
    if widget.titles[:1] == ["Epoch"]:
        lines = _with_steps([line for line in lines if 0 <= line.get("epoch", -1) < math.inf], progress, ended)
    return rows_of(lines) if has_evaluations(widget) else list(lines)


def steps_per_epoch(progress: Progress, ended: Ended | None) -> float | None:
    """Return the length of an epoch, from the best clue that there is."""
    if ended and (epoch := as_positive(ended.summary.get("epoch"))):
        return ended.step / epoch
    if not progress.is_done and progress.epoch >= 1:  # Its two decimals are then precise enough.
        estimate = progress.step / progress.epoch
        planned = (progress.total or 0) / (progress.planned_epochs or 1)
        return planned if math.isclose(planned, estimate, rel_tol=0.02) else estimate
    if progress.total and progress.planned_epochs:
        return progress.total / progress.planned_epochs
    return None


def _with_steps(lines: list[Scores], progress: Progress, ended: Ended | None) -> list[Scores]:
    """Give steps to a table by epoch. Its epochs are rounded down, so an epoch that ends at 0.89 shows as 0."""
    per_epoch = steps_per_epoch(progress, ended)
    if not lines or not per_epoch:
        return lines
    last_step = ended.step if ended else progress.step
    epochs = [line["epoch"] for line in lines]
    epoch = -1.0 if _begins_untrained(lines, progress) else 0.0
    steps = []
    for shown in epochs:
        epoch = max(shown, epoch + 1)
        steps.append(round(min(epoch * per_epoch, last_step)))
    if ended or progress.is_done:  # Training by epoch always ends with an evaluation.
        steps[-1] = last_step
    return [line | {"step": step, "epoch": step / per_epoch} for line, step in zip(lines, steps, strict=True)]


def _begins_untrained(lines: list[Scores], progress: Progress) -> bool:
    """Return whether a first line of epoch 0 is that of eval_on_start: then there is one line more than epochs."""
    done = progress.planned_epochs if progress.step == progress.total else math.floor(progress.epoch)
    return lines[0]["epoch"] == 0 and "loss" not in lines[0] and len(lines) > (done or 0)
