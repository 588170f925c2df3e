"""Turns the Trainer's bar and table into a Launch."""

import itertools
import math
from dataclasses import dataclass

from reportgen.notices import with_hint
from reportgen.run import PositionUnit
from reportgen.sources.formats.launch import Ending, Launch, Origin, Plan, Row, rows_to_blocks
from reportgen.sources.formats.notebook.epoch_steps import steps_of_lines
from reportgen.sources.formats.notebook.outputs import Progress, TrainOutput, Widget
from reportgen.sources.formats.trainer_table import Scores, key_for_title, parse_numeric_cells, split_lines_into_rows
from reportgen.sources.values import as_positive, as_step, check_series_count
from reportgen.wording import sentences, whole

_TABLE_NOTICE = "The values are from a notebook's table, which has no learning rate, gradient norm or best checkpoint."
_SPARSE_LOSS_NOTICE = "The table has one training loss per evaluation."
_TABLE_HINT = "For a full log, call trainer.save_state() or add reportgen.ReportCallback."
_STEPS_NOTICE = "The table has only whole epochs, so steps are calculated from the progress bar."


@dataclass(frozen=True)
class _PlacedLines:
    """The lines of a table, each with its place under the key `step`."""

    lines: list[Scores]
    unit: PositionUnit
    reached: int
    planned: int | None
    notices: tuple[str, ...] = ()


def launch_from_table(widget: Widget, progress: Progress, train_output: TrainOutput | None) -> Launch:
    lines = parse_lines(widget, "eval_" if widget.has_evaluations else "")
    if widget.is_by_epoch:
        placed = _place_lines_by_epoch(lines, progress, train_output)
    else:
        placed = _place_lines_by_step(lines, progress, train_output)

    rows: list[Row] = list(placed.lines)
    if widget.has_evaluations:
        rows = split_lines_into_rows(placed.lines)
    if train_output:
        # `total_flos` marks the row as the summary.
        rows.append({"total_flos": 0.0} | train_output.summary | {"step": placed.reached})

    notice = sentences(_TABLE_NOTICE, _SPARSE_LOSS_NOTICE if widget.has_evaluations else "")
    return Launch(
        rows_to_blocks(rows, 0),
        len(rows),
        Plan(max_steps=as_step(placed.planned) or None, epochs=as_positive(progress.planned_epochs)),
        Ending(as_step(placed.reached), "seen" if progress.is_done else "pending", seconds_left=progress.seconds_left),
        Origin(unit=placed.unit, can_be_lined_up=placed.unit == "step", has_every_loss=not widget.has_evaluations),
        notices=(with_hint(notice, _TABLE_HINT), *placed.notices),
    )


def parse_lines(widget: Widget, prefix: str) -> list[Scores]:
    """Return the numbers in each line of the table, by their key. `prefix` is put before the key of each metric."""
    check_series_count(len(widget.titles))
    keys = [key_for_title(title, prefix) for title in widget.titles]
    return [parse_numeric_cells(zip(keys, cells, strict=False)) for cells in widget.lines]


def reached_step(progress: Progress, train_output: TrainOutput | None) -> int:
    return train_output.step if train_output else progress.step


def _place_lines_by_step(lines: list[Scores], progress: Progress, train_output: TrainOutput | None) -> _PlacedLines:
    reached = reached_step(progress, train_output)
    if lines and not train_output:  # The bar is redrawn only now and then, so the table may be ahead of it.
        reached = max(reached, as_step(lines[-1].get("step")) or 0)
    return _PlacedLines(lines, "step", reached, progress.total)


def _place_lines_by_epoch(lines: list[Scores], progress: Progress, train_output: TrainOutput | None) -> _PlacedLines:
    """Give the lines their steps if those follow from the bar. Otherwise, count their epochs or their rows."""
    last_step = reached_step(progress, train_output)
    lines = [line for line in lines if 0 <= line.get("epoch", -1) < math.inf]
    if not lines:
        return _PlacedLines([], "step", last_step, progress.total)

    epochs = [int(line["epoch"]) for line in lines]
    steps = steps_of_lines(lines, progress, train_output)
    # An epoch that repeats or is skipped shows that they were rounded down. So does an epoch 0 that was trained.
    begins_whole = epochs[0] > 0 or (steps is not None and steps[0] == 0)
    are_epochs_whole = begins_whole and all(later == earlier + 1 for earlier, later in itertools.pairwise(epochs))
    if not are_epochs_whole:
        lines = [_without_epoch(line) for line in lines]

    if steps is not None:
        lines = _with_places(lines, steps)
        if train_output and "epoch" in train_output.summary:  # The last line may lie between two whole epochs.
            lines[-1]["epoch"] = train_output.summary["epoch"]
        return _PlacedLines(lines, "step", last_step, progress.total, (_STEPS_NOTICE,))

    unit: PositionUnit = "epoch" if are_epochs_whole else "row"
    places = epochs if are_epochs_whole else list(range(1, len(lines) + 1))
    # There is one evaluation in each epoch, so the planned epochs are also the planned rows.
    planned = progress.planned_epochs if last_step != progress.total else None
    notice = (
        f"The table has no steps and rounds its epochs down, so this report counts {unit}s. "
        f"The progress bar ends at step {whole(last_step)}."
    )
    return _PlacedLines(_with_places(lines, places), unit, places[-1], planned, (notice,))


def _with_places(lines: list[Scores], places: list[int]) -> list[Scores]:
    return [line | {"step": place} for line, place in zip(lines, places, strict=True)]


def _without_epoch(line: Scores) -> Scores:
    return {key: value for key, value in line.items() if key != "epoch"}
