"""Finds the jumps of the training loss that have no harmless explanation.

A jump from which the loss never comes back is a divergence, and any other jump is a spike.
"""

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.config.schema import Thresholds
from reportgen.findings.signals.curves import (
    negligible_rise,
    starting_loss,
)
from reportgen.findings.signals.excursions import MIN_ROWS, Excursion, find_excursions
from reportgen.findings.signals.resumes import resume_before
from reportgen.run import Series

LASTING_ROWS = 3  # A loss that is up for fewer rows at the end of the log may still come back.

_RESTART_RATIO = 2  # A learning rate that has halved and then doubles again has begun a new cycle.
_RESTART_ROWS = 5  # The loss follows a restart within this many rows.
_COMMON_JUMPS_SHARE = 0.01  # Jumps in more than this share of the rows are the tail of the noise.
_HARDEST_BATCH_FACTOR = 1.5  # A jump that adds this many times the loss of the untrained model is not such noise.


def find_unexplained_jumps(facts: Facts, loss: Series, settings: Thresholds) -> list[Excursion]:
    """Return the excursions of the loss that have no harmless explanation."""
    ratio = 1 + settings["rise"]
    min_rise = negligible_rise(facts)
    jumps = find_excursions(loss, ratio, settings["noise_multiple"], min_rise)
    if not jumps:
        return []
    weaker_jumps = find_excursions(loss, ratio, settings["noise_multiple"] / 2, min_rise)
    are_jumps_common = len(weaker_jumps) > _COMMON_JUMPS_SHARE * len(loss) + LASTING_ROWS
    usual_loss = float(np.median(loss.values))

    unexplained = []
    for jump in jumps:
        if _follows_an_easy_start(jump, loss, ratio, usual_loss):
            continue
        if _is_a_hard_batch(jump, loss, facts, min_rise, are_jumps_common):
            continue
        if _follows_a_restart(facts, jump.start) and not _starts_over_at_a_resume(jump, loss, facts):
            continue
        unexplained.append(jump)
    return unexplained


def is_lasting(jump: Excursion) -> bool:
    return not jump.came_back and jump.rows >= LASTING_ROWS


def _follows_an_easy_start(jump: Excursion, loss: Series, ratio: float, usual_loss: float) -> bool:
    """An easy batch can open a run. The loss then rises a little, or jumps from far below its usual value."""
    if jump.start <= loss.steps[LASTING_ROWS - 1] and jump.level <= ratio**2 * jump.before:
        return True
    is_early = jump.start <= loss.steps[MIN_ROWS - 1]
    return is_early and jump.came_back and ratio**2 * jump.before < usual_loss


def _is_a_hard_batch(jump: Excursion, loss: Series, facts: Facts, near_zero: float, are_jumps_common: bool) -> bool:
    """Once a model gets most answers right, its loss jumps at each hard batch."""
    if not jump.came_back:
        return False
    is_single_step = jump.rows == 1 and loss.at(jump.start - 1) is not None
    if is_single_step and jump.before < near_zero:
        return True
    height = jump.peak.value - jump.before
    return are_jumps_common and height < _HARDEST_BATCH_FACTOR * starting_loss(facts)


def _follows_a_restart(facts: Facts, step: int) -> bool:
    """Return whether the learning rate, after decaying, jumped back up in the few rows up to this step."""
    if facts.metrics.learning_rate is None:
        return False
    rates = facts.metrics.learning_rate.finite
    rates_so_far = rates.values[: np.searchsorted(rates.steps, step, side="right")]
    if not len(rates_so_far):
        return False
    window = max(_RESTART_ROWS, len(rates) // 50) + 1
    recent = rates_so_far[-window:]
    lowest_row = len(rates_so_far) - len(recent) + recent.argmin()

    earlier_peak = rates_so_far[:lowest_row].max(initial=0)
    lowest = rates_so_far[lowest_row]
    current = rates_so_far[-1]
    had_decayed = _RESTART_RATIO * lowest < earlier_peak
    has_risen_again = _RESTART_RATIO * lowest < current
    is_within_earlier_range = current < _RESTART_RATIO * earlier_peak
    return bool(had_decayed and has_risen_again and is_within_earlier_range)


def _starts_over_at_a_resume(jump: Excursion, loss: Series, facts: Facts) -> bool:
    """A resume that loses the weights may lose the scheduler too. The loss is then nearer to its start than before."""
    halfway = (jump.before + starting_loss(facts)) / 2
    return jump.peak.value > halfway and resume_before(facts, loss, jump.start) is not None
