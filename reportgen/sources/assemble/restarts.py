"""Splits a log at the places where its step goes back, because a later launch has appended to it."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from reportgen.run import Ints
from reportgen.sources.assemble.placement import pace_of
from reportgen.sources.formats.launch import Launch

_MOST_RESTARTS = 100  # A step that goes back more often counts something else.
_OF_THE_PLAN = ("max_steps", "num_train_epochs", "logging_steps", "save_steps")


def split_at_restarts(log: Launch) -> list[Launch]:
    """Return the launches in what a reader took for one. The last gets the ending, and all get the plan."""
    if not log.may_restart:
        return [log]
    pace = pace_of(log)
    steps = log.steps[pace]
    turns = np.flatnonzero(np.diff(steps) < 0) + 1
    if len(turns) and (leap := _first_leap_back_ahead(steps, turns[0])):
        log, turns = replace(log, has_two_writers=True), turns[turns < leap][:-1]
    if not 0 < len(turns) <= _MOST_RESTARTS:
        return [log]
    starts = [_first_row(log, int(pace[turn - 1]), int(pace[turn])) for turn in turns]
    *earlier, last = (log.rows_between(start, end) for start, end in pairwise([0, *starts, log.row_count]))
    plan = {name: log.fields.get(name) for name in _OF_THE_PLAN}
    return [*(replace(one, fields=plan, seconds_left=None) for one in earlier), last]


def _first_leap_back_ahead(steps: Ints, first_turn: int) -> int | None:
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
