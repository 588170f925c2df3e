"""Finds where a new launch begins in a log that has no mark for it. This is the one place that reads a step going back.

It follows the steps of the training rows, and passes over the evaluations between them:

    10 20 30 40 30 40 50    A second launch began after step 20. `trainings` decides whether it resumed the first.
    10 20 30 10 20 40 30    Two processes wrote in turn. There is one launch.
    10 20 40 30 50 60       A row is out of order. There is one launch.

Only console output is split by its reader, because its rows have no steps until it has been split.
"""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from reportgen.run import Ints
from reportgen.sources.assemble.placement import training_row_positions
from reportgen.sources.formats.launch import Ending, Launch
from reportgen.sources.training import Training

_MOST_RESTARTS = 100  # A step that goes back more often counts something else.
_MOST_EPOCH_FALLS = 5  # An epoch that falls more often is a script's own counter, such as one within each fold.
_EPOCH_ROUNDING = 0.011  # One log of a training may have the epoch with 2 decimals, and another in full.


def split_at_restarts(log: Launch) -> list[Launch]:
    """Return the launches in what a reader took for one. They share its plan, and the last one has its ending."""
    training_rows = training_row_positions(log)
    steps = log.steps[training_rows]
    restarts = np.flatnonzero(np.diff(steps) < 0) + 1
    if not len(restarts) or _ends_before_the_stated_step(steps, log.ending.step):
        return [log]

    interleaved = _first_interleaved_row(steps, restarts[0])
    if interleaved is not None:
        # One late stretch of rows does not show a second process.
        log = replace(log, origin=replace(log.origin, has_two_writers=len(restarts) > 1))
        # The last restart before that row is where the rows began to mix. From there on, nothing is split.
        restarts = restarts[restarts < interleaved][:-1]
    if len(restarts) > _MOST_RESTARTS or any(_is_stray(steps, restart) for restart in restarts.tolist()):
        return [log]

    starts = [0]
    for restart in restarts.tolist():
        starts.append(_launch_start(log.steps, training_rows, restart))

    earlier_ending = Ending(sign="never-recorded" if log.ending.sign == "never-recorded" else "missing")
    launches = []
    for start, end in pairwise(starts):
        launches.append(replace(log.rows_between(start, end), ending=earlier_ending))
    launches.append(log.rows_between(starts[-1], log.row_count))
    return launches


def resume_steps(training: Training) -> tuple[int, ...]:
    """Return the steps from which a later launch went on.

    A state keeps no abandoned rows, so its steps never go back. But the Trainer works out the epoch anew when it
    resumes, and an epoch that falls while the steps go on shows the resume in any kind of log.
    """
    resumes = list(training.resumes)
    epochs = training.epochs
    if epochs is None or not training.origin.is_trainer_log or not training.plan.counts_epochs:
        return tuple(resumes)

    falls = np.flatnonzero(np.diff(epochs.values) < -_EPOCH_ROUNDING)
    if len(falls) > _MOST_EPOCH_FALLS:
        return tuple(resumes)
    for index in falls:
        last_before, first_after = epochs.steps[index : index + 2].tolist()
        if not any(last_before <= step <= first_after for step in training.resumes):
            resumes.append(last_before)
    return tuple(sorted(resumes))


def _ends_before_the_stated_step(steps: Ints, stated_step: int | None) -> bool:
    """Return whether the log says that training got as far as its furthest row, although the last row is behind it."""
    furthest = steps.max()
    return stated_step is not None and steps[-1] < furthest <= stated_step


def _is_stray(steps: Ints, index: int) -> bool:
    """Return whether a row whose step goes back is out of order, and not the first of a launch."""
    following = steps[index + 1 : index + 3]
    if not len(following):
        return False
    gaps = np.diff(following, prepend=steps[index])
    if gaps[0] < 0:
        return True
    # The next row goes on from the earlier rows, unless it is the second of a launch that logs less often.
    keeps_an_interval = len(gaps) == 2 and gaps[0] == gaps[1]
    return bool(following[0] > steps[:index].max() and not keeps_an_interval)


def _launch_start(steps: Ints, training_rows: Ints, restart: int) -> int:
    """Return the position at which a new launch begins. `restart` is the index of its first row in `training_rows`.

    The launch may begin with an evaluation before that row. The earlier launch may end with one, but at a higher step.
    """
    first_candidate = int(training_rows[restart - 1]) + 1
    first_training_row = int(training_rows[restart])
    candidates = steps[first_candidate : first_training_row + 1]
    is_of_new_launch = (candidates >= 0) & (candidates <= steps[first_training_row])
    return first_candidate + int(np.argmax(is_of_new_launch))


def _first_interleaved_row(steps: Ints, first_restart: int) -> int | None:
    """Return the index at which the step jumps to where an earlier launch had left off, or None if it never does.

    Such a jump shows that the earlier launch is still writing. In `10 20 30 10 20 40 30 50`, it is the jump to 40.
    """
    gaps = np.diff(steps)
    previous_gaps = np.append(0, gaps[:-1])
    usual_gap = gaps[: first_restart - 1].max(initial=0)
    is_jump = gaps > np.maximum(usual_gap, previous_gaps)

    furthest_so_far = np.maximum.accumulate(steps)[:-1]
    continues_furthest = (steps[1:] > furthest_so_far) & (steps[1:] <= furthest_so_far + usual_gap)

    jumps = np.flatnonzero(is_jump & continues_furthest)
    if not len(jumps):
        return None
    return int(jumps[0]) + 1
