"""Reads a notebook into its trainings.

A cell may show a training as the Trainer's table, as printed rows, or as both. Printed rows have every key, so they
are preferred. The scores of an `evaluate()` belong to the training that ran before it. If its Trainer had not trained
yet, they are the starting point of the next training.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from reportgen.errors import NoTraining
from reportgen.run import Final
from reportgen.sources.formats.console.launches import ConsoleLaunch, launches_in
from reportgen.sources.formats.console.reader import convert_launches
from reportgen.sources.formats.console.scan import ProgressBar
from reportgen.sources.formats.keys import eval_prefixes
from reportgen.sources.formats.launch import Ending, Launch, Origin, Plan, Row, rows_to_blocks
from reportgen.sources.formats.notebook.outputs import NotebookCell, Progress, TrainOutput, Widget, cells_in, scores_in
from reportgen.sources.formats.trainer_table import (
    TRAINING_COLUMNS,
    Scores,
    key_for_title,
    parse_numeric_cells,
    split_lines_into_rows,
)
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.values import as_positive, as_step, check_series_count

_TRUNCATED = "Streaming output truncated"  # Colab keeps only the tail of a long stream.
# A printed copy of log_history, which is not another training.
_PRINTED_HISTORY = re.compile(r"^(?:\[\{'|\{'.*'step': ).*", re.MULTILINE)
_EPOCH_LENGTH_TOLERANCE = 0.02  # As a share.

_UNTRAINED_NOTICE = "Left out an evaluate() by a Trainer that had not trained, because it may be of any weights."
_TABLE_NOTICE = (
    "The numbers are from a notebook's table, which holds no learning rate, gradient norm, arguments or best "
    "checkpoint{}. To keep those, call trainer.save_state() or add reportgen's callback."
)


def read_notebook(path: Path, file_reader: HashingReader) -> list[Launch]:
    """Return the trainings in a notebook's saved outputs, from the top. Raise an InputError if there is none."""
    # A key is the index of the cell, and the index of the training within that cell.
    trainings: dict[tuple[int, int], Launch] = {}
    latest_key = None
    untrained_scores: Scores | None = None

    cells = list(cells_in(path, file_reader))
    for cell_index in _execution_order(cells):
        cell = cells[cell_index]
        printed_text = _PRINTED_HISTORY.sub("", "".join(cell.printed))
        printed = launches_in([printed_text.encode(errors="replace")])

        launches = _read_trainings(cell, printed, path.name)
        for index, launch in enumerate(launches):
            latest_key = (cell_index, index)
            trainings[latest_key] = replace(launch, before=launch.before or untrained_scores)
            untrained_scores = None

        for scores, is_untrained in _read_evaluations(cell, printed, has_trained=bool(launches)):
            if is_untrained:
                untrained_scores = scores
            elif latest_key is not None:
                trainings[latest_key] = _add_final_scores(trainings[latest_key], scores)

    if latest_key is None:
        raise NoTraining(
            path, "has no training of the Trainer's in its saved outputs", "save it after the cell has run"
        )
    if untrained_scores:
        latest = trainings[latest_key]
        trainings[latest_key] = replace(latest, notices=(*latest.notices, _UNTRAINED_NOTICE))

    numbered = []
    for number, key in enumerate(sorted(trainings), 1):
        launch = trainings[key]
        numbered.append(replace(launch, origin=replace(launch.origin, part=f"{path.stem}-{number}")))
    return numbered


def _execution_order(cells: list[NotebookCell]) -> list[int]:
    """Return the indices of the cells in the order in which they were run, or from the top if that is unknown."""
    indices = list(range(len(cells)))
    for cell in cells:
        has_output = cell.widgets or cell.printed
        if has_output and cell.execution_count is None:
            return indices
    return sorted(indices, key=lambda index: cells[index].execution_count or 0)


def _add_final_scores(launch: Launch, scores: Scores) -> Launch:
    final = Final("after-summary", scores, eval_prefixes(scores, may_be_summary=False))
    return replace(launch, finals=(*launch.finals, final))


def _read_trainings(cell: NotebookCell, printed: list[ConsoleLaunch], file_name: str) -> list[Launch]:
    """Return the trainings of one cell, from the best output that it has. The cell's error goes to the last one."""
    printed_trainings = [output for output in printed if output.training_row_count]
    has_banner_and_bar = any(output.has_banner and output.furthest_bar for output in printed)

    launches = []
    if shown := _furthest_widget(cell):
        widget, progress = shown
        launch = _launch_from_table(widget, progress, cell.train_output)
        if len(printed_trainings) == 1 and _TRUNCATED not in "".join(cell.printed):
            output = printed_trainings[0]
            launch = _prefer_printed_rows(output, launch, widget, progress, cell.train_output, file_name)
        launches = [launch]
    elif printed_trainings or has_banner_and_bar:
        _complete_from_cell(printed[-1], cell)
        launches = convert_launches(printed, file_name)
    elif cell.train_output or cell.died_in_training:
        empty_table = Widget(None, [], [])
        progress = Progress(
            count=0, total=cell.tqdm_total, is_done=False, epoch=0, planned_epochs=None, seconds_left=None
        )
        launches = [_launch_from_table(empty_table, progress, cell.train_output)]

    if launches and cell.crash:
        ending = launches[-1].ending
        crash = replace(cell.crash, step=ending.step)
        sign = "missing" if cell.died_in_training else ending.sign
        launches[-1] = replace(launches[-1], ending=replace(ending, crash=crash, sign=sign))
    return launches


def _furthest_widget(cell: NotebookCell) -> tuple[Widget, Progress] | None:
    """Return the widget that shows most of a training, because a notebook may also keep an earlier state of it."""
    furthest = None
    furthest_rank = None
    for widget in cell.widgets:
        if widget.progress is None:
            continue
        rank = (widget.progress.is_done, widget.progress.count, len(widget.lines))
        if furthest_rank is None or rank >= furthest_rank:
            furthest = widget, widget.progress
            furthest_rank = rank
    return furthest


def _complete_from_cell(output: ConsoleLaunch, cell: NotebookCell) -> None:
    """Tell a launch what the cell's other outputs show, because a notebook keeps tqdm's bar out of the printed text."""
    output.total = output.total or cell.tqdm_total
    if cell.train_output:
        output.furthest_bar = ProgressBar(cell.train_output.step, None)
        output.summary = output.summary or cell.train_output.summary


def _prefer_printed_rows(
    output: ConsoleLaunch,
    table: Launch,
    widget: Widget,
    progress: Progress,
    train_output: TrainOutput | None,
    file_name: str,
) -> Launch:
    """Return the printed rows in place of the table beside them, if they are complete and can be given steps.

    The rows have every key, and the table gives their steps.
    """
    if table.row_count > output.rows.count + 1:  # They are only a callback's selection.
        return table

    last_step = _last_step(progress, train_output)
    output.total = progress.total
    output.furthest_bar = ProgressBar(last_step, None)
    output.evidence.steps_per_epoch = _estimate_steps_per_epoch(progress, train_output)

    table_steps = []
    for line in _parse_lines(widget, ""):
        if 0 <= line.get("step", -1) <= last_step:
            table_steps.append(int(line["step"]))
    if not _has_evaluations(widget) and len(table_steps) == output.training_row_count:
        # The table has a line for each training row. Any other row, such as the summary, is at the last step.
        remaining_steps = iter(table_steps)
        output.evidence.stated = []
        for is_training in output.evidence.is_training:
            output.evidence.stated.append(next(remaining_steps) if is_training else last_step)

    (launch,) = convert_launches([output], file_name)
    if not launch.origin.has_true_steps:
        return table
    sign = "seen" if train_output else table.ending.sign
    return replace(launch, ending=replace(launch.ending, sign=sign))


def _launch_from_table(widget: Widget, progress: Progress, train_output: TrainOutput | None) -> Launch:
    has_evaluations = _has_evaluations(widget)
    is_by_epoch = widget.titles[:1] == ["Epoch"]
    last_step = _last_step(progress, train_output)

    lines = _parse_lines(widget, "eval_" if has_evaluations else "")
    if is_by_epoch:
        lines = [line for line in lines if 0 <= line.get("epoch", -1) < math.inf]
        lines = _add_steps_to_epochs(lines, progress, train_output)
    rows: list[Row] = list(lines)
    if has_evaluations:
        rows = split_lines_into_rows(lines)
    if train_output:
        # `total_flos` marks the row as the summary.
        rows.append({"total_flos": 0.0} | train_output.summary | {"step": last_step})

    lost_losses = ", and only the latest training loss at each evaluation" if has_evaluations else ""
    notices = [_TABLE_NOTICE.format(lost_losses)]
    if is_by_epoch and widget.lines:
        notices.append("The table has only whole epochs, so its steps are inferred from the progress bar.")

    return Launch(
        rows_to_blocks(rows, 0),
        len(rows),
        Plan(max_steps=as_step(progress.total) or None, epochs=as_positive(progress.planned_epochs)),
        Ending(as_step(last_step), "seen" if progress.is_done else "pending", seconds_left=progress.seconds_left),
        Origin(has_every_loss=not has_evaluations),
        notices=tuple(notices),
    )


def _has_evaluations(widget: Widget) -> bool:
    """Return whether each line is an evaluation. Unsloth's further columns of training have titles in lower case."""
    further_titles = widget.titles[2:]  # After the step or epoch, and the training loss.
    return any(title[:1].isupper() for title in further_titles)


def _parse_lines(widget: Widget, prefix: str) -> list[Scores]:
    """Return the numbers in each line of the table, by their key. `prefix` is put before the key of each metric."""
    check_series_count(len(widget.titles))
    keys = [key_for_title(title, prefix) for title in widget.titles]
    return [parse_numeric_cells(zip(keys, cells, strict=False)) for cells in widget.lines]


def _last_step(progress: Progress, train_output: TrainOutput | None) -> int:
    return train_output.step if train_output else progress.step


def _add_steps_to_epochs(lines: list[Scores], progress: Progress, train_output: TrainOutput | None) -> list[Scores]:
    """Give steps to a table by epoch. Its epochs are rounded down, so an epoch that ends at 0.89 shows as 0."""
    steps_per_epoch = _estimate_steps_per_epoch(progress, train_output)
    if not lines or not steps_per_epoch:
        return lines
    last_step = _last_step(progress, train_output)

    # Each line is at least one epoch after the line before.
    epoch = -1.0 if _begins_untrained(lines, progress) else 0.0
    steps = []
    for line in lines:
        epoch = max(line["epoch"], epoch + 1)
        steps.append(round(min(epoch * steps_per_epoch, last_step)))
    if train_output or progress.is_done:  # Training by epoch always ends with an evaluation.
        steps[-1] = last_step

    placed_lines = []
    for line, step in zip(lines, steps, strict=True):
        placed_lines.append(line | {"step": step, "epoch": step / steps_per_epoch})
    return placed_lines


def _estimate_steps_per_epoch(progress: Progress, train_output: TrainOutput | None) -> float | None:
    """Return the length of an epoch: from the result of train(), else from a running bar, else from the plan."""
    if train_output:
        last_epoch = as_positive(train_output.summary.get("epoch"))
        if last_epoch:
            return train_output.step / last_epoch

    if not progress.is_done and progress.epoch >= 1:  # Its two decimals are then precise enough.
        measured = progress.step / progress.epoch
        planned = (progress.total or 0) / (progress.planned_epochs or 1)
        if math.isclose(planned, measured, rel_tol=_EPOCH_LENGTH_TOLERANCE):
            return planned
        return measured

    if progress.total and progress.planned_epochs:
        return progress.total / progress.planned_epochs
    return None


def _begins_untrained(lines: list[Scores], progress: Progress) -> bool:
    """Return whether a first line of epoch 0 is that of eval_on_start: then there is one line more than epochs."""
    if progress.step == progress.total:
        epochs_done = progress.planned_epochs or 0
    else:
        epochs_done = math.floor(progress.epoch)
    first_line = lines[0]
    return first_line["epoch"] == 0 and "loss" not in first_line and len(lines) > epochs_done


def _read_evaluations(
    cell: NotebookCell, printed: list[ConsoleLaunch], *, has_trained: bool
) -> Iterator[tuple[Scores, bool]]:
    """Yield the scores of each evaluate() apart from a training, and whether its Trainer had not trained yet."""
    score_dicts = []
    if cell.returned_scores:
        score_dicts.append(cell.returned_scores)
    has_printed_training = any(output.training_row_count for output in printed)
    ends_with_training = has_trained and cell.train_output
    if not has_printed_training and not ends_with_training:
        for text in "".join(cell.printed).splitlines():
            if "{'eval_" in text or "{'test_" in text:
                score_dicts.append(scores_in(text))

    # transformers 5 also shows the scores as a table of one line, with fewer digits.
    table_lines = []
    for widget in cell.widgets:
        if not widget.progress:
            table_lines += _parse_lines(widget, "eval_")
    is_table_before_training = any(map(_is_before_training, table_lines))

    for row in score_dicts or table_lines:
        scores = {key: value for key, value in row.items() if key not in TRAINING_COLUMNS}
        if not eval_prefixes(scores):
            continue
        if table_lines:
            is_untrained = is_table_before_training
        else:  # Before any training, there is no epoch to add to the scores.
            is_untrained = "eval_runtime" in row and "epoch" not in row
        yield scores, is_untrained


def _is_before_training(line: Scores) -> bool:
    """Return whether a line of a table is at step or epoch 0, and has no training loss."""
    position = line.get("step", line.get("epoch"))
    return position == 0 and "loss" not in line
