"""Reads a notebook into its trainings.

A cell may show a training as the Trainer's table, as printed rows, or as both. Printed rows have every key, so they
are preferred. The scores of an `evaluate()` belong to the training that ran before it. If its Trainer had not trained
yet, they are the starting point of the next training.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from reportgen.errors import NoTraining
from reportgen.run import Final
from reportgen.sources.formats.console.launches import ConsoleLaunch, launches_in
from reportgen.sources.formats.console.reader import convert_launches
from reportgen.sources.formats.console.scan import ProgressBar
from reportgen.sources.formats.keys import eval_prefixes
from reportgen.sources.formats.launch import Launch
from reportgen.sources.formats.notebook.epoch_steps import epoch_lengths
from reportgen.sources.formats.notebook.outputs import NotebookCell, Progress, TrainOutput, Widget, cells_in, scores_in
from reportgen.sources.formats.notebook.settings import add_arguments, calls_of_trainings, train_calls_by_cell
from reportgen.sources.formats.notebook.table import launch_from_table, parse_lines, reached_step
from reportgen.sources.formats.trainer_table import (
    TRAINING_COLUMNS,
    Scores,
)
from reportgen.sources.hashing_reader import HashingReader

_TRUNCATED = "Streaming output truncated"  # Colab keeps only the tail of a long stream.
# A printed copy of log_history, which is not another training.
_PRINTED_HISTORY = re.compile(r"^(?:\[\{'|\{'.*'step': ).*", re.MULTILINE)

_UNTRAINED_NOTICE = "Left out an evaluate() call by a Trainer that had not trained, because its weights are unknown."


def read_notebook(path: Path, file_reader: HashingReader) -> list[Launch]:
    """Return the trainings in a notebook's saved outputs, from the top. Raise an InputError if there is none."""
    # A key is the index of the cell, and the index of the training within that cell.
    trainings: dict[tuple[int, int], Launch] = {}
    latest_key = None
    untrained_scores: Scores | None = None

    cells = list(cells_in(path, file_reader))
    order = _execution_order(cells)
    for cell_index in order:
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
            path, "has no saved output of trainer.train()", "run the training cell, then save the notebook"
        )
    if untrained_scores:
        latest = trainings[latest_key]
        trainings[latest_key] = replace(latest, notices=(*latest.notices, _UNTRAINED_NOTICE))

    numbered = []
    for number, launch in enumerate(_add_arguments(trainings, cells, order), 1):
        numbered.append(replace(launch, origin=replace(launch.origin, part=f"{path.stem}-{number}")))
    return numbered


def _execution_order(cells: list[NotebookCell]) -> list[int]:
    """Return the indices of the cells that ran, in that order. If it is unknown, return all from the top."""
    indices = list(range(len(cells)))
    for cell in cells:
        has_output = cell.widgets or cell.printed or cell.train_output
        if has_output and cell.execution_count is None:
            return indices
    counts = {cell.number: cell.execution_count for cell in cells if cell.execution_count is not None}
    if not counts or len(set(counts.values())) < len(counts):  # The counts begin again when the kernel restarts.
        return indices
    counted = [index for index in indices if cells[index].number in counts]
    return sorted(counted, key=lambda index: counts[cells[index].number])


def _add_arguments(
    trainings: dict[tuple[int, int], Launch], cells: list[NotebookCell], order: list[int]
) -> list[Launch]:
    """Return the trainings from the top, each with the arguments that the source shows."""
    calls_by_cell = train_calls_by_cell(cells, order)
    keys_by_cell = defaultdict(list)
    for key in sorted(trainings):
        keys_by_cell[cells[key[0]].number].append(key)

    launches = []
    for number, keys in keys_by_cell.items():
        calls = calls_of_trainings(calls_by_cell.get(number, []), len(keys))
        for (cell_index, index), call in zip(keys, calls, strict=True):
            shown = _furthest_widget(cells[cell_index])
            widget = shown[0] if shown and index == 0 else None
            launches.append(add_arguments(trainings[cell_index, index], call, widget))
    return launches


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
        launch = launch_from_table(widget, progress, cell.train_output)
        if len(printed_trainings) == 1 and _TRUNCATED not in "".join(cell.printed):
            output = printed_trainings[0]
            launch = _prefer_printed_rows(output, launch, widget, progress, cell.train_output, file_name)
        loaded_best = next((output.loaded_best for output in printed if output.loaded_best), None)
        launches = [replace(launch, ending=replace(launch.ending, best=loaded_best))]
    elif printed_trainings or has_banner_and_bar:
        _complete_from_cell(printed[-1], cell)
        launches = convert_launches(printed, file_name)
    elif cell.train_output:
        launches = [_launch_without_rows(cell.tqdm_total, cell.train_output)]

    # An error inside train() is not that of a training which has ended. The next one died before it showed anything.
    if cell.died_in_training and not launches:
        launches = [_launch_without_rows(cell.tqdm_total, None)]
    elif cell.died_in_training and _has_ended(cell, printed_trainings):
        launches.append(_launch_without_rows(None, None))

    if launches and cell.crash:
        ending = launches[-1].ending
        crash = replace(cell.crash, step=ending.step)
        sign = "missing" if cell.died_in_training else ending.sign
        launches[-1] = replace(launches[-1], ending=replace(ending, crash=crash, sign=sign))
    return launches


def _launch_without_rows(total: int | None, train_output: TrainOutput | None) -> Launch:
    progress = Progress(count=0, total=total, is_done=False, epoch=0, planned_epochs=None, seconds_left=None)
    return launch_from_table(Widget(None, [], []), progress, train_output)


def _has_ended(cell: NotebookCell, printed_trainings: list[ConsoleLaunch]) -> bool:
    """Return whether the last training that a cell shows has come to its end."""
    if cell.train_output:
        return True
    if shown := _furthest_widget(cell):
        _, progress = shown
        return progress.is_done
    return bool(printed_trainings and printed_trainings[-1].summary)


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

    last_step = reached_step(progress, train_output)
    output.total = progress.total
    output.furthest_bar = ProgressBar(last_step, None)
    output.evidence.steps_per_epoch = next(iter(epoch_lengths(progress, train_output)), None)

    table_steps = []
    for line in parse_lines(widget, ""):
        if 0 <= line.get("step", -1) <= last_step:
            table_steps.append(int(line["step"]))
    if not widget.has_evaluations and len(table_steps) == output.training_row_count:
        # The table has a line for each training row. Any other row, such as the summary, is at the last step.
        remaining_steps = iter(table_steps)
        output.evidence.stated = []
        for is_training in output.evidence.is_training:
            output.evidence.stated.append(next(remaining_steps) if is_training else last_step)

    (launch,) = convert_launches([output], file_name)
    if launch.origin.unit != "step":
        return table
    sign = "seen" if train_output else table.ending.sign
    return replace(launch, ending=replace(launch.ending, sign=sign))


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
            table_lines += parse_lines(widget, "eval_")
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
