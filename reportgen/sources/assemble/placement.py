"""Decides where each row of one launch belongs: at which step, or on no curve.

A row's *position* is its index in the log, and its *step* is the training step that it belongs to. Usually the step is
the logged one. The exceptions are these:

     0  0  0  0  0  0  0    A custom loop never advanced the step, so the steps are inferred.
    10 20 30 summary 30     The summary and the evaluation after it are final values, and lie on no curve.
"""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from reportgen.run import Ints
from reportgen.sources.formats.keys import EPOCH_KEYS, eval_prefixes, is_summary
from reportgen.sources.formats.launch import STEP_KEYS, Block, Launch, rows_to_blocks

_NOWHERE = -1  # The step of a row that lies on no curve.
_MOST_CLOSING_ROWS = 200  # So many rows at the end are searched for evaluations that followed training.


@dataclass
class Placement:
    """Where the rows of one launch belong."""

    steps: Ints
    """The step of each row, or -1 for a row that lies on no curve."""
    last_step: int | None = None
    finals: dict[int, str] = field(default_factory=dict)
    """The `Final.source` of each row that holds final values, by the row's position."""
    steps_inferred: bool = False
    """Whether the steps had to be inferred, because the log's own counter never moved."""
    counts_rows: bool = False
    """Whether the steps only count the rows, because nothing better was known."""
    notices: list[str] = field(default_factory=list)


def insert_score_before_training(launch: Launch) -> Launch:
    """Return the launch with a first row, at step 0, for what was measured before `train()`.

    A resumed launch gets no such row, because it measured the weights of a checkpoint.
    """
    if not launch.before or (launch.steps == 0).any():
        return launch
    steps = launch.steps[training_row_positions(launch)]
    # A fresh launch logs its first row within one logging interval.
    is_resumed = len(steps) > 1 and steps[0] > steps[1] - steps[0]
    if is_resumed:
        return launch

    first_row = rows_to_blocks([launch.before | {"step": 0}], 0)
    shifted = [replace(block, positions=block.positions + 1) for block in launch.blocks]
    return replace(launch, blocks=first_row + shifted, row_count=launch.row_count + 1)


def place_rows(launch: Launch) -> Placement:
    """Return where each row of the log belongs."""
    placement = Placement(launch.steps.copy())
    training_rows = training_row_positions(launch)

    if len(training_rows) > 1 and launch.steps.max() == 0:
        _infer_steps(placement, launch, training_rows)

    if (placement.steps >= 0).any():
        placement.last_step = int(placement.steps.max())
    _set_finals_apart(placement, launch)
    return placement


# Kinds of row


def training_row_positions(launch: Launch) -> Ints:
    """Return the positions of the rows that have a step and the most frequent key of training.

    In a log that has nothing but evaluations, those stand in for the training rows.
    """
    summaries = _summary_blocks(launch)
    blocks = [block for block in launch.blocks if block not in summaries]
    training_blocks = [block for block in blocks if not _is_evaluation(block)]
    if not training_blocks:
        training_blocks = blocks

    rows_by_key: Counter[str] = Counter()
    for block in training_blocks:
        for key in block.keys:
            if key not in STEP_KEYS and key not in EPOCH_KEYS:
                rows_by_key[key] += len(block.positions)
    if not rows_by_key:
        return np.empty(0, dtype=np.int64)
    most_frequent_key, _ = rows_by_key.most_common(1)[0]

    positions = []
    for block in training_blocks:
        if most_frequent_key in block.keys:
            positions.append(block.positions[block.steps >= 0])
    return np.sort(np.concatenate(positions))


def _summary_blocks(launch: Launch) -> list[Block]:
    """Return the blocks whose rows are closing summaries. A state that was trained further has several summaries."""
    row_counts: Counter[tuple[str, ...]] = Counter()
    for block in launch.blocks:
        row_counts[block.keys] += len(block.positions)

    summaries = []
    for block in launch.blocks:
        if is_summary(block.keys, only_one=row_counts[block.keys] == 1):
            summaries.append(block)
    return summaries


def _is_evaluation(block: Block) -> bool:
    return bool(eval_prefixes(block.keys, may_be_summary=False))


# A step that never advances


def _infer_steps(placement: Placement, launch: Launch, training_rows: Ints) -> None:
    """Give steps to the rows of a custom loop that never advances the step."""
    inferred = _steps_from_epochs(launch, training_rows)
    basis = "steps are estimated from the epochs"
    if inferred is None:
        # A row's step is the number of training rows up to it.
        inferred = np.searchsorted(training_rows, np.arange(launch.row_count), side="right")
        basis = "the rows are numbered in order"
        placement.counts_rows = True

    placement.steps = np.where(placement.steps < 0, _NOWHERE, inferred)
    placement.steps_inferred = True
    placement.notices.append(f"The step is 0 in every row, so {basis}.")


def _steps_from_epochs(launch: Launch, training_rows: Ints) -> Ints | None:
    """Return steps that follow from the epochs, or None unless the plan is known and the epochs all differ."""
    planned_steps = launch.plan.max_steps
    planned_epochs = launch.plan.epochs
    if not planned_steps or not planned_epochs or not launch.plan.counts_epochs:
        return None

    share_done = np.zeros(launch.row_count)
    for block in launch.blocks:
        for key in set(EPOCH_KEYS) & block.columns.keys():
            epochs = np.nan_to_num(block.columns[key]).clip(0, planned_epochs)
            share_done[block.positions] = epochs / planned_epochs

    # The running maximum gives a row without an epoch the step of the row before it.
    steps: Ints = np.maximum.accumulate((share_done * planned_steps).round().astype(np.int64))
    if (np.diff(steps[training_rows]) > 0).all():
        return steps
    return None


# Rows that lie on no curve


def _set_finals_apart(placement: Placement, launch: Launch) -> None:
    """Take the rows without a step, the summaries, and whatever was logged after training off the curves."""
    steps = placement.steps

    def mark(positions: list[int], source: str) -> None:
        """Record these rows as final values. A later mark replaces an earlier one."""
        placement.finals.update(dict.fromkeys(positions, source))

    for block in launch.blocks:
        mark(block.positions[block.steps < 0].tolist(), "no-step")

    summary_blocks = _summary_blocks(launch)
    summaries: list[int] = []
    for block in summary_blocks:
        summaries += block.positions.tolist()
    mark(summaries, "earlier-summary")

    last_steps = []
    for block in launch.blocks:
        if block in summary_blocks or not _is_evaluation(block):
            last_steps.append(int(steps[block.positions].max()))
    trained_to = max(last_steps, default=0)

    # The last summary closes the launch, unless training went on past its step.
    closing = max(summaries, default=None)
    if closing is not None and (steps[closing] >= trained_to or launch.steps[closing] < 0):
        from_closing_on = closing + np.flatnonzero(steps[closing:] >= steps[closing])
        mark(from_closing_on.tolist(), "after-summary")
        mark([closing], "summary")
    elif trained_to and not launch.origin.has_two_writers:
        evaluations = _evaluations_after_training(launch, steps, trained_to)
        if evaluations:
            mark(evaluations, "after-summary")
            placement.last_step = trained_to

    steps[list(placement.finals)] = _NOWHERE


def _evaluations_after_training(launch: Launch, steps: Ints, trained_to: int) -> list[int]:
    """Return the positions of the evaluations that followed training, in a log with no summary to show where it ended.

    The first of them repeats the keys of the last regular evaluation, at the same step. Tools that count from 0 log it
    one step later. Every evaluation after it counts too.
    """
    if steps.max() > trained_to + 1:
        return []
    may_count_from_zero = not launch.origin.is_trainer_log and launch.origin.unit == "step"
    closing_rows = np.flatnonzero(steps >= trained_to)[-_MOST_CLOSING_ROWS:]

    seen_keys: set[str] = set()
    positions: list[int] = []
    for position, row in launch.rows_at(closing_rows).items():
        score_keys = eval_prefixes(row, may_be_summary=False).keys()
        if not score_keys:
            continue
        if steps[position] == trained_to:
            follows_training = score_keys <= seen_keys
        else:
            follows_training = may_count_from_zero and bool(seen_keys)
        if follows_training or positions:
            positions.append(position)
        seen_keys.update(score_keys)
    return positions
