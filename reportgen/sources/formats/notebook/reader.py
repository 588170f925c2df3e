"""Reads a notebook into its trainings."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from reportgen.errors import NoTraining
from reportgen.run import Final
from reportgen.sources.formats.console.launches import ConsoleLaunch, launches_in
from reportgen.sources.formats.console.reader import logs_of
from reportgen.sources.formats.console.scan import ProgressBar
from reportgen.sources.formats.keys import eval_prefixes
from reportgen.sources.formats.launch import Launch, Row, blocks_of
from reportgen.sources.formats.notebook.outputs import Ended, NotebookCell, Progress, Widget, cells_in, scores_in
from reportgen.sources.formats.trainer_table import TRAINING_COLUMNS, Scores, key_of, numbers_of, rows_of
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.values import as_positive, check_series_count

_TRUNCATED = "Streaming output truncated"  # Colab keeps only the tail of a long stream.
_PRINTED_HISTORY = re.compile(r"^(?:\[\{'|\{'.*'step': ).*", re.MULTILINE)  # A copy of log_history, not a training.
_OF_OTHER_WEIGHTS = "Left out an evaluate() by a Trainer that had not trained, because it may be of any weights."
_LOST = (
    "The numbers are from a notebook's table, which holds no learning rate, gradient norm, arguments or best "
    "checkpoint{}. To keep those, call trainer.save_state() or add reportgen's callback."
)


def read_notebook(path: Path, file_reader: HashingReader) -> list[Launch]:
    """Return the trainings in a notebook's saved outputs. Raise an InputError if there is none."""
    trainings: dict[tuple[int, int], Launch] = {}  # By their cell, from the top, and their place in it.
    untrained: Scores | None = None
    cells = list(enumerate(cells_in(path, file_reader)))
    if all(cell.order is not None for _, cell in cells if cell.widgets or cell.printed):
        cells.sort(key=lambda entry: entry[1].order or 0)  # They need not have been run from top to bottom.
    for place, cell in cells:
        printed = launches_in([_PRINTED_HISTORY.sub("", "".join(cell.printed)).encode(errors="replace")])
        own = _trainings(cell, printed, path.name)
        for number, launch in enumerate(own):
            trainings[place, number], untrained = replace(launch, before=launch.before or untrained), None
        for scores, is_untrained in _evaluations(cell, printed, has_trained=bool(own)):
            if is_untrained:
                untrained = scores
            elif trainings:
                latest = next(reversed(trainings))
                final = Final("after-summary", scores, eval_prefixes(scores, may_be_summary=False))
                trainings[latest] = replace(trainings[latest], finals=(*trainings[latest].finals, final))
    if not trainings:
        raise NoTraining(
            path, "has no training of the Trainer's in its saved outputs", "save it after the cell has run"
        )
    if untrained:
        latest = next(reversed(trainings))
        trainings[latest] = replace(trainings[latest], notices=(*trainings[latest].notices, _OF_OTHER_WEIGHTS))
    return [replace(trainings[key], part=f"{path.stem}-{number}") for number, key in enumerate(sorted(trainings), 1)]


def _trainings(cell: NotebookCell, launches: list[ConsoleLaunch], file: str) -> list[Launch]:
    shown = [(widget, widget.progress) for widget in cell.widgets if widget.progress]
    printed = [launch for launch in launches if launch.training_rows]
    logs = []
    if shown:
        # A notebook may also keep an earlier state of the table.
        widget, progress = max(reversed(shown), key=lambda one: (one[1].is_done, one[1].count, len(one[0].lines)))
        logs = [_table_log(widget, progress, cell.ended)]
        if len(printed) == 1 and _TRUNCATED not in "".join(cell.printed):
            logs = [_from_printed_rows(printed[0], logs[0], widget, progress, cell.ended, file)]
    elif printed or any(launch.announced and launch.reached for launch in launches):
        _add_hints(launches[-1], cell)
        logs = logs_of(launches, file)
    elif cell.ended or cell.died_in_training:
        logs = [_table_log(Widget(None, [], []), Progress(0, cell.total, False, 0, None, None), cell.ended)]
    if logs and cell.crash:
        last = logs[-1]
        end_sign = "missing" if cell.died_in_training else last.end_sign
        logs[-1] = replace(last, crash=replace(cell.crash, step=last.fields["global_step"]), end_sign=end_sign)
    return logs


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


def _add_hints(launch: ConsoleLaunch, cell: NotebookCell) -> None:
    """Tell a launch what the cell's other outputs show, because a notebook keeps tqdm's bar out of the printed text."""
    launch.total = launch.total or cell.total
    if cell.ended:
        launch.reached = ProgressBar(cell.ended.step, None)
        launch.summary = launch.summary or cell.ended.summary


def _from_printed_rows(
    launch: ConsoleLaunch, table: Launch, widget: Widget, progress: Progress, ended: Ended | None, file: str
) -> Launch:
    """Prefer printed rows to the table beside them, because they have every key. The table gives their steps."""
    if table.row_count > launch.rows.count + 1:  # They are only a callback's selection.
        return table
    launch.total, launch.reached = progress.total, ProgressBar(table.fields["global_step"], None)
    launch.clues.steps_per_epoch = steps_per_epoch(progress, ended)
    steps = [int(line["step"]) for line in lines_of(widget, "") if 0 <= line.get("step", -1) <= launch.reached.step]
    if not has_evaluations(widget) and len(steps) == launch.training_rows:
        in_turn = iter(steps)
        launch.clues.stated = [
            next(in_turn) if is_training else launch.reached.step for is_training in launch.clues.is_training
        ]
    (printed,) = logs_of([launch], file)
    return replace(printed, end_sign="seen" if ended else table.end_sign) if printed.has_true_steps else table


def _evaluations(
    cell: NotebookCell, launches: list[ConsoleLaunch], *, has_trained: bool
) -> Iterator[tuple[Scores, bool]]:
    """Yield the scores of each evaluate() apart from a training, and whether its Trainer had not trained yet."""
    found = [cell.returned] if cell.returned else []
    if not any(launch.training_rows for launch in launches) and not (has_trained and cell.ended):
        found += [
            scores_in(line) for line in "".join(cell.printed).splitlines() if "{'eval_" in line or "{'test_" in line
        ]
    # transformers 5 also shows the scores as a table of one line, with fewer digits.
    lines = [line for one in cell.widgets if not one.progress for line in lines_of(one, "eval_")]
    is_at_the_start = any(line.get("step", line.get("epoch")) == 0 and "loss" not in line for line in lines)
    for row in found or lines:
        scores = {key: value for key, value in row.items() if key not in TRAINING_COLUMNS}
        # Before any training, there is no epoch to add to the scores.
        lacks_an_epoch = "eval_runtime" in row and "epoch" not in row
        if eval_prefixes(scores):
            yield scores, is_at_the_start or (lacks_an_epoch and not lines)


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
