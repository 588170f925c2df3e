"""Finds the steps of a table by epoch, which shows none.

The table rounds its epochs down, and from some release of transformers 4 on, a line overwrites the one before if
both show the same number. With 4.5 steps in an epoch:

    step     4     9     13    18    20
    epoch    0.89  2.0   2.89  4.0   4.44
    shown    0           2           4

So a length of an epoch is accepted only if it agrees with the bar, and reproduces the table's first column.
"""

import math
from collections.abc import Sequence

from reportgen.sources.formats.notebook.outputs import Progress, TrainOutput
from reportgen.sources.formats.trainer_table import Scores
from reportgen.sources.values import as_positive

_EPOCH_ROUNDING = 0.005  # The label has two decimals, and so has the result of train() before transformers 4.40.
_FLOAT_ERROR = 1e-9
_MAX_EPOCHS = 100_000  # Each one is simulated.
# The limits of the search for a length with a fraction, which keep it to a few milliseconds.
_MAX_ACCUMULATION = 32
_MAX_SEARCHED_EPOCHS = 100


def steps_of_lines(lines: Sequence[Scores], progress: Progress, train_output: TrainOutput | None) -> list[int] | None:
    """Return the step of each line, or None if the steps do not follow from what the notebook shows."""
    has_ended = progress.is_done or train_output is not None
    last_step = train_output.step if train_output else progress.step
    if has_ended and len(lines) == 1 and progress.planned_epochs == 1:  # Training by epoch ends with an evaluation.
        return [last_step]

    shown_epochs = [line["epoch"] for line in lines]
    for length in epoch_lengths(progress, train_output):
        if length < 1 or last_step / length > _MAX_EPOCHS:
            continue
        for steps in _possible_tables(length, last_step, has_ended=has_ended):
            latest_steps = steps[-len(lines) :]  # After a resume, the table lacks the earlier lines.
            if [_shown_epoch(step, length) for step in latest_steps] == shown_epochs:
                return latest_steps
    return _steps_of_short_epochs(lines, progress)


def epoch_lengths(progress: Progress, train_output: TrainOutput | None) -> list[float]:
    """Return the numbers of steps in an epoch that the bar and the result of train() allow, the likeliest first."""
    if not progress.planned_epochs:  # The epoch of a streamed dataset is not proportional to the step.
        return []
    returned_epoch = as_positive(train_output.summary.get("epoch")) if train_output else None
    if train_output and returned_epoch:
        step, epoch = train_output.step, returned_epoch
        is_rounded = not epoch.is_integer() and round(epoch, 2) == epoch
        if not is_rounded:
            return [step / epoch, round(step / epoch)]
    elif train_output or progress.is_done:
        # The epoch at the end is rounded down, so it can only confirm the plan.
        step = train_output.step if train_output else progress.step
        planned = _planned_length(progress)
        return [planned] if planned and planned * progress.epoch == step else []
    else:
        step, epoch = progress.labelled_count - 1, progress.epoch
    return _whole_lengths(step, epoch, _planned_length(progress))


def _planned_length(progress: Progress) -> int | None:
    """Return the length of an epoch if the plan is one of whole epochs. With max_steps, it is too short."""
    if progress.total and progress.planned_epochs and progress.total % progress.planned_epochs == 0:
        return progress.total // progress.planned_epochs
    return None


def _whole_lengths(step: int, rounded_epoch: float, planned: int | None) -> list[float]:
    """Return the one whole length of an epoch that fits a step and its rounded epoch, or the planned one if it fits."""
    if rounded_epoch <= _EPOCH_ROUNDING:
        return []
    shortest = math.ceil(step / (rounded_epoch + _EPOCH_ROUNDING))
    longest = math.floor(step / (rounded_epoch - _EPOCH_ROUNDING))
    # With gradient accumulation, the last step of an epoch is a short one, and the epoch is up to a step off.
    if planned and abs(planned * rounded_epoch - step) <= 1 + planned * _EPOCH_ROUNDING:
        return [planned]
    return [shortest] if shortest == longest else []


def _possible_tables(length: float, last_step: int, *, has_ended: bool) -> list[list[int]]:
    """Return the steps of each table that such a training may show. Step 0 is that of eval_on_start."""
    epoch_ends = [math.floor(epoch * length + _FLOAT_ERROR) for epoch in range(math.floor(last_step / length) + 2)]
    steps = [step for step in epoch_ends if step < last_step]
    if has_ended:
        evaluated = [[*steps, last_step]]
    elif last_step in epoch_ends:  # That evaluation may still be running.
        evaluated = [[*steps, last_step], steps]
    else:
        evaluated = [steps]

    tables = []
    for all_steps in evaluated:
        last_of_each_epoch = {_shown_epoch(step, length): step for step in all_steps}
        tables += [all_steps, list(last_of_each_epoch.values())]
    return tables


def _shown_epoch(step: int, length: float) -> int:
    return math.floor(step / length + _FLOAT_ERROR)


def _steps_of_short_epochs(lines: Sequence[Scores], progress: Progress) -> list[int] | None:
    """Return the steps of a full training whose epochs end just short of a whole number, so that the first shows as 0.

    Before transformers 4.46, that happens if the batches do not fill the last round of gradient accumulation. The plan
    then leaves out that fraction of a step.
    """
    whole_length = _planned_length(progress)
    if not whole_length or not progress.is_done or progress.step != progress.total:
        return None
    shown_epochs = [line["epoch"] for line in lines]
    if shown_epochs == list(range(len(lines))):
        # Without a training loss, the first line may be from before training.
        if len(lines) != progress.planned_epochs or "loss" not in lines[0]:
            return None
        return [whole_length * epoch for epoch in range(1, len(lines) + 1)]

    # The fractions add up, and the pattern of the skipped epochs may leave only one possibility.
    if progress.step / whole_length > _MAX_SEARCHED_EPOCHS:
        return None
    possible_steps = set()
    for accumulation in range(2, _MAX_ACCUMULATION + 1):
        for left_over in range(1, accumulation):
            length = whole_length + left_over / accumulation
            for table in _possible_tables(length, progress.step, has_ended=True):
                steps = tuple(step for step in table if step > 0)
                if [_shown_epoch(step, length) for step in steps] == shown_epochs:
                    possible_steps.add(steps)
    return list(possible_steps.pop()) if len(possible_steps) == 1 else None
