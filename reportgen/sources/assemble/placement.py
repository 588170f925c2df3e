"""Decides where each row of a log belongs: in which launch, at which step, or on a branch that was abandoned."""

from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from reportgen.run import Ints
from reportgen.sources.assemble.header import read_header
from reportgen.sources.formats.keys import EPOCH_KEYS, eval_prefixes, is_summary
from reportgen.sources.formats.launch import STEP_KEYS, Block, Launch, blocks_of
from reportgen.sources.values import as_step
from reportgen.wording import count, whole

NOWHERE = -1
_LAST_ROWS = 200

_MOST_RESTARTS = 100  # A step that goes back more often counts something else.
_OF_THE_PLAN = ("max_steps", "num_train_epochs", "logging_steps", "save_steps")


@dataclass
class Placement:
    steps: Ints
    """The step of each row, or NOWHERE for a row that lies on no curve."""
    last_step: int | None = None
    finals: dict[int, str] = field(default_factory=dict)
    """The source of each row that holds final values, by the row's position."""
    steps_inferred: bool = False
    """Whether the steps had to be inferred, because the log's own counter never moved."""
    counts_rows: bool = False
    """Whether the steps only count the rows, because nothing better was known."""
    notices: list[str] = field(default_factory=list)


def place_rows(launch: Launch) -> Placement:
    """Return where each row of the log belongs."""
    placement = Placement(launch.steps.copy())
    pace = training_row_positions(launch)
    if len(pace) > 1 and launch.steps.max() == 0:
        _infer_steps(placement, launch, pace)
    elif not launch.has_two_writers:
        _leave_out_abandoned(placement, pace, as_step(launch.fields.get("global_step")))
    if (placement.steps >= 0).any():
        placement.last_step = int(placement.steps.max())
    _set_finals_apart(placement, launch, _summaries(launch))
    return placement


def _summaries(launch: Launch) -> list[Block]:
    rows: Counter[tuple[str, ...]] = Counter()
    for block in launch.blocks:
        rows[block.keys] += len(block.positions)
    return [block for block in launch.blocks if is_summary(block.keys, only_one=rows[block.keys] == 1)]


def _is_evaluation(block: Block) -> bool:
    return bool(eval_prefixes(block.keys, may_be_summary=False))


def training_row_positions(launch: Launch) -> Ints:
    """Return the positions of the rows that have a step and the most frequent key of training."""
    summaries = _summaries(launch)
    blocks = [block for block in launch.blocks if block not in summaries]
    training = [block for block in blocks if not _is_evaluation(block)] or blocks
    frequency: Counter[str] = Counter()
    for block in training:
        frequency.update({key: len(block.positions) for key in block.keys if key not in (*STEP_KEYS, *EPOCH_KEYS)})
    if not frequency:
        return np.empty(0, dtype=np.int64)
    ((key, _),) = frequency.most_common(1)
    return np.sort(np.concatenate([block.positions[block.steps >= 0] for block in training if key in block.keys]))


def _infer_steps(placement: Placement, launch: Launch, pace: Ints) -> None:
    """Give steps to the rows of a custom loop that never advances the step."""
    inferred, basis = _steps_by_epoch(launch, pace), "their epoch's share of the planned steps"
    if inferred is None:
        inferred, basis = np.searchsorted(pace, np.arange(launch.row_count), side="right"), "their order in the log"
        placement.counts_rows = True
    placement.steps = np.where(placement.steps < 0, NOWHERE, inferred)
    placement.steps_inferred = True
    placement.notices.append(f"The step is 0 in every row, so rows are placed by {basis}.")


def _steps_by_epoch(launch: Launch, pace: Ints) -> Ints | None:
    """Return steps that follow from the epochs, or None unless the plan is known and the epochs all differ."""
    planned_steps, planned_epochs = as_step(launch.fields.get("max_steps")), read_header(launch.fields).planned_epochs
    if not planned_steps or not planned_epochs:
        return None
    progress = np.zeros(launch.row_count)
    for block in launch.blocks:
        for key in set(EPOCH_KEYS) & block.columns.keys():
            progress[block.positions] = np.nan_to_num(block.columns[key]).clip(0, planned_epochs) / planned_epochs
    steps: Ints = np.maximum.accumulate((progress * planned_steps).round().astype(np.int64))
    return steps if (np.diff(steps[pace]) > 0).all() else None


def _leave_out_abandoned(placement: Placement, pace: Ints, global_step: int | None) -> None:
    """Where training went back to an earlier checkpoint, leave out the rows that it had logged past that."""
    steps = placement.steps.copy()
    turns = (np.flatnonzero(np.diff(steps[pace]) < 0) + 1).tolist()
    resumed_at = []
    for turn, end in zip(turns, [*turns[1:], len(pace)], strict=False):
        earlier, later = steps[pace[:turn]], steps[pace[turn:end]]
        if not _is_resume(earlier[earlier >= 0], later, global_step):
            return
        # An evaluation may come before the new launch's first training row.
        between = np.arange(pace[turn - 1] + 1, pace[turn] + 1)
        first = between[(steps[between] >= 0) & (steps[between] <= later[0])][0]
        abandoned = steps[:first] > steps[first]
        if steps[first] == later[0]:  # Else the launch began by evaluating the checkpoint, whose own row stays.
            abandoned |= steps[:first] == later[0]
        steps[:first][abandoned] = NOWHERE
        resumed_at.append(int(later[0]))
    if resumed_at:
        rows = count(int((steps != placement.steps).sum()), "row")
        placement.notices.append(
            f"Training went back to an earlier checkpoint, and logged again from step {whole(resumed_at[-1])}. "
            f"The abandoned branch ({rows}) is left out."
        )
        placement.steps = steps


def _is_resume(earlier: Ints, later: Ints, global_step: int | None) -> bool:
    """Return whether `later` continues from a checkpoint of `earlier`, and is not merely out of order."""
    if global_step is not None and later[-1] <= global_step < earlier[-1]:  # The state says that the run is behind.
        return True
    # A resumed launch passes through the same steps again. One repeated row may just be a stray.
    passed_again = earlier[(earlier >= later[0]) & (earlier <= later[-1])]
    return len(passed_again) > 1 and bool(np.isin(passed_again, later).all())


def with_score_before_training(launch: Launch) -> Launch:
    """Make step 0 of what was measured before `train()`. A launch that resumed had weights from later on."""
    steps = launch.steps[training_row_positions(launch)]
    is_resumed = len(steps) > 1 and steps[0] > steps[1] - steps[0]
    if not launch.before or is_resumed or (launch.steps == 0).any():
        return launch
    later = [replace(block, positions=block.positions + 1) for block in launch.blocks]
    return replace(launch, blocks=blocks_of([launch.before | {"step": 0}], 0) + later, row_count=launch.row_count + 1)


def _after_training(launch: Launch, steps: Ints, trained_to: int) -> list[int]:
    """Return the evaluations that followed training, in a log with no summary to show where that ended.

    Such a one repeats the last evaluation's keys at its step. Tools that count from 0 log it one step later.
    """
    last_rows = launch.rows_at(np.flatnonzero((steps >= trained_to) & (steps <= trained_to + 1))[-_LAST_ROWS:])
    seen: set[str] = set()
    later: list[int] = []
    for position, row in last_rows.items():
        scores = eval_prefixes(row, may_be_summary=False).keys()
        is_one_step_on = steps[position] > trained_to and not launch.is_the_trainers and launch.unit == "step"
        if scores and (later or (scores <= seen and steps[position] == trained_to) or (is_one_step_on and seen)):
            later.append(position)
        seen |= scores
    return later if steps.max() <= trained_to + 1 else []


def _set_finals_apart(placement: Placement, launch: Launch, summary_blocks: list[Block]) -> None:
    steps, finals = placement.steps, placement.finals
    for block in launch.blocks:
        finals |= dict.fromkeys(block.positions[block.steps < 0].tolist(), "no-step")
    summaries = [position for block in summary_blocks for position in block.positions.tolist()]
    finals |= dict.fromkeys(summaries, "earlier-summary")
    training = [block for block in launch.blocks if block in summary_blocks or not _is_evaluation(block)]
    trained_to = max((steps[block.positions].max() for block in training), default=0)
    closing = max(summaries, default=None)
    if closing is not None and (steps[closing] >= trained_to or launch.steps[closing] < 0):
        later = closing + np.flatnonzero(steps[closing:] >= steps[closing])
        finals |= dict.fromkeys(later.tolist(), "after-summary")
        finals[closing] = "summary"
    elif trained_to and not launch.has_two_writers and (later_scores := _after_training(launch, steps, trained_to)):
        finals |= dict.fromkeys(later_scores, "after-summary")
        placement.last_step = int(trained_to)
    steps[list(finals)] = NOWHERE


def split_at_restarts(log: Launch) -> list[Launch]:
    """Return the launches in what a reader took for one. The last gets the ending, and all get the plan."""
    if not log.may_restart:
        return [log]
    pace = training_row_positions(log)
    steps = log.steps[pace]
    turns = np.flatnonzero(np.diff(steps) < 0) + 1
    if len(turns) and (leap := _first_interleaved_row(steps, turns[0])):
        log, turns = replace(log, has_two_writers=True), turns[turns < leap][:-1]
    if not 0 < len(turns) <= _MOST_RESTARTS:
        return [log]
    starts = [_first_row(log, int(pace[turn - 1]), int(pace[turn])) for turn in turns]
    *earlier, last = (log.rows_between(start, end) for start, end in pairwise([0, *starts, log.row_count]))
    plan = {name: log.fields.get(name) for name in _OF_THE_PLAN}
    return [*(replace(one, fields=plan, seconds_left=None) for one in earlier), last]


def _first_interleaved_row(steps: Ints, first_turn: int) -> int | None:
    """Return the row at which the step leaps to where an earlier launch had left off. That one still writes."""
    gaps, furthest = np.diff(steps), np.maximum.accumulate(steps)[:-1]
    usual = gaps[: first_turn - 1].max(initial=0)
    goes_on = (steps[1:] > furthest) & (steps[1:] <= furthest + usual)
    leaps = np.flatnonzero(goes_on & (gaps > np.maximum(usual, np.append(0, gaps[:-1]))))
    return int(leaps[0]) + 1 if len(leaps) else None


def _first_row(log: Launch, last_of_the_earlier: int, first_of_training: int) -> int:
    """Return where a launch begins, which may be with an evaluation before its first row of training."""
    between = log.steps[last_of_the_earlier + 1 : first_of_training + 1]
    return last_of_the_earlier + 1 + int(np.argmax((between >= 0) & (between <= between[-1])))
