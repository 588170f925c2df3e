"""Reads a notebook into a Launch for each training in it."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from reportgen.errors import NoTraining
from reportgen.run import Final
from reportgen.sources.formats.blocks import blocks_of
from reportgen.sources.formats.console.launches import ConsoleLaunch, launches_in
from reportgen.sources.formats.console.reader import logs_of
from reportgen.sources.formats.console.scan import Bar
from reportgen.sources.formats.keys import eval_prefixes
from reportgen.sources.formats.launch import Launch
from reportgen.sources.formats.notebook.outputs import Cell, Ended, cells_in
from reportgen.sources.formats.notebook.table import has_evaluations, lines_of, steps_per_epoch, table_rows
from reportgen.sources.formats.notebook.widget import Progress, Widget
from reportgen.sources.formats.trainer_table import TRAINING_COLUMNS, Scores, best_checkpoint
from reportgen.sources.hashing_reader import HashingReader

_TRUNCATED = "Streaming output truncated"  # Colab keeps only the tail of a long stream.
_PRINTED_HISTORY = re.compile(r"^(?:\[\{'|\{'.*'step': ).*", re.MULTILINE)  # A copy of log_history, not a training.
_TABLES_ROUNDING = 1e-6
_LOST = (
    "The numbers are from a notebook's table, which holds no learning rate, gradient norm, arguments or best "
    "checkpoint{}. To keep those, call trainer.save_state() or add reportgen's callback."
)


def read_notebook(path: Path, file_reader: HashingReader) -> list[Launch]:
    """Return a Launch for each training in a notebook's saved outputs. Raise an InputError if there is none."""
    trainings: list[tuple[Cell, Launch]] = []
    evaluations: list[tuple[Cell, int, Scores]] = []
    for cell in cells_in(path, file_reader):
        launches = launches_in([_PRINTED_HISTORY.sub("", "".join(cell.printed)).encode(errors="replace")])
        logs = _trainings(cell, launches, path.name)
        trainings += [(cell, log) for log in logs]
        evaluations += [
            (cell, len(trainings), scores) for scores in _evaluations(cell, launches, has_trained=bool(logs))
        ]
    if not trainings:
        raise NoTraining(
            path, "has no training of the Trainer's in its saved outputs", "save it after the cell has run"
        )
    logs = [log for _, log in trainings]
    for cell, trainings_above, scores in evaluations:
        index = _training_before(cell, trainings_above, [own for own, _ in trainings])
        if index is not None:
            logs[index] = _with_evaluation(logs[index], scores)
    return [replace(log, part=f"{path.stem}-{number}") for number, log in enumerate(logs, 1)]


def _trainings(cell: Cell, launches: list[ConsoleLaunch], file: str) -> list[Launch]:
    shown = _without_stale_copies(cell.widgets)
    printed = [launch for launch in launches if launch.training_rows]
    logs = [_table_log(widget, progress, cell.ended if widget is shown[-1][0] else None) for widget, progress in shown]
    if not shown and (printed or any(launch.announced and launch.reached for launch in launches)):
        _add_hints(launches[-1], cell)
        logs = logs_of(launches, file)
    elif len(shown) == len(printed) == 1 and _TRUNCATED not in "".join(cell.printed):
        logs = [_from_printed_rows(printed[0], logs[0], *shown[0], cell.ended, file)]
    elif not shown and (cell.ended or cell.died_in_training):
        logs = [_table_log(Widget(None, [], []), Progress(0, cell.total, False, 0, None, None), cell.ended)]
    if logs and cell.crash:
        last = logs[-1]
        end_sign = "missing" if cell.died_in_training else last.end_sign
        logs[-1] = replace(last, crash=replace(cell.crash, step=last.fields["global_step"]), end_sign=end_sign)
    return logs


def _without_stale_copies(widgets: list[Widget]) -> list[tuple[Widget, Progress]]:
    kept: list[tuple[Widget, Progress]] = []
    for widget in widgets:
        if widget.progress is None:
            continue
        if kept and kept[-1][0].is_snapshot_of(widget):
            kept[-1] = widget, widget.progress
        elif not (kept and widget.lines and widget.is_snapshot_of(kept[-1][0])):
            kept.append((widget, widget.progress))
    return kept


def _table_log(widget: Widget, progress: Progress, ended: Ended | None) -> Launch:
    rows = table_rows(widget, progress, ended)
    step = ended.step if ended else progress.step
    if ended:
        rows.append({"total_flos": 0.0} | ended.summary | {"step": step})
    notices = [_LOST.format(", and only the latest training loss at each evaluation" * has_evaluations(widget))]
    if widget.titles[:1] == ["Epoch"] and widget.lines:
        notices.append("The table has only whole epochs, so its steps are inferred from the progress bar.")
    fields = {"global_step": step, "max_steps": progress.total, "num_train_epochs": progress.planned_epochs}
    return Launch(
        fields,
        blocks_of(rows, 0),
        len(rows),
        notices=tuple(notices),
        seconds_left=progress.seconds_left,
        end_sign="seen" if progress.is_done else "pending",
        has_every_loss=not has_evaluations(widget),
    )


def _add_hints(launch: ConsoleLaunch, cell: Cell) -> None:
    """Tell a launch what the cell's other outputs show, because a notebook keeps tqdm's bar out of the printed text."""
    launch.total = launch.total or cell.total
    if cell.ended:
        launch.reached = Bar(cell.ended.step, None)
        launch.summary = launch.summary or cell.ended.summary


def _from_printed_rows(
    launch: ConsoleLaunch, table: Launch, widget: Widget, progress: Progress, ended: Ended | None, file: str
) -> Launch:
    """Prefer printed rows to the table beside them, because they have every key. The table gives their steps."""
    if table.row_count > launch.rows.count + 1:  # They are only a callback's selection.
        return table
    launch.total, launch.reached = progress.total, Bar(table.fields["global_step"], None)
    launch.clues.steps_per_epoch = steps_per_epoch(progress, ended)
    steps = [int(line["step"]) for line in lines_of(widget, "") if 0 <= line.get("step", -1) <= launch.reached.step]
    if not has_evaluations(widget) and len(steps) == launch.training_rows:
        in_turn = iter(steps)
        launch.clues.stated = [
            next(in_turn) if is_training else launch.reached.step for is_training in launch.clues.is_training
        ]
    (printed,) = logs_of([launch], file)
    return replace(printed, end_sign="seen" if ended else table.end_sign) if printed.has_true_steps else table


def _evaluations(cell: Cell, launches: list[ConsoleLaunch], *, has_trained: bool) -> list[Scores]:
    """Return the scores of each evaluate() that the cell shows apart from a training."""
    found = [cell.returned] if cell.returned else []
    if not any(launch.training_rows for launch in launches) and not (has_trained and cell.ended):
        blocks = [block for launch in launches for block in launch.rows.blocks()]
        found += [block.row(index) for block in blocks for index in range(len(block.positions))]
    # transformers 5 also shows the scores as a table of one line, with fewer digits.
    found = found or [line for one in cell.widgets if not one.progress for line in lines_of(one, "eval_")]
    return [scores for scores in found if eval_prefixes(scores)]


def _with_evaluation(log: Launch, scores: Scores) -> Launch:
    values = {key: value for key, value in scores.items() if key not in TRAINING_COLUMNS}
    final = Final("after-summary", values, eval_prefixes(values, may_be_summary=False))
    rows = log.rows_at(np.arange(log.row_count))
    lines = [row | {"step": log.steps[position]} for position, row in rows.items() if "eval_loss" in row]
    matches = [line for line in lines if abs(line["eval_loss"] - scores.get("eval_loss", np.nan)) <= _TABLES_ROUNDING]
    best = best_checkpoint(matches, lines[-1]) if lines else {}
    return replace(log, fields=best | log.fields, finals=(*log.finals, final))


def _training_before(cell: Cell, trainings_above: int, trained_in: list[Cell]) -> int | None:
    """Return the index of the training that ran last before a cell. Cells need not have been run from top to bottom."""
    orders = [one.order for one in trained_in if one.order is not None]
    if cell.order is None or len(orders) < len(trained_in):
        return trainings_above - 1 if trainings_above else None
    earlier = [(order, index) for index, order in enumerate(orders) if order <= cell.order]
    return max(earlier)[1] if earlier else None
