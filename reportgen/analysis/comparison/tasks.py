"""Decides which runs can be ranked against each other. A log names no dataset, so this rests on other evidence."""

import math
from collections import Counter
from collections.abc import Sequence

from reportgen.analysis.comparison.digest import Digest, Track
from reportgen.analysis.comparison.seeds import are_seeds_of_one_setting, seed_key
from reportgen.analysis.result.score import why_not_comparable
from reportgen.run import UNFINISHED

_SAME_START = 1.5  # Models with the same kind of loss start within this factor of each other.
_ROUND_SIZE = 50
_MOST_DOUBLINGS = 4
_SAME_EPOCH = 0.02  # Before 4.40 an epoch has only 2 decimals.


def by_task(runs: Sequence[Digest], *, all_comparable: bool) -> list[list[Digest]]:
    """Group the runs by task, largest group first.

    A run that died before any evaluation joins those that it resembles.
    """
    tasks: list[list[Digest]] = []
    for run in sorted(runs, key=lambda run: not run.scored):
        home = next((task for task in tasks if _belongs(run, task, all_comparable)), None)
        if home is None:
            tasks.append([run])
        else:
            home.append(run)
    return sorted(tasks, key=len, reverse=True)


def main_of(runs: Sequence[Digest]) -> str | None:
    """Return the headline metric that most of these runs have."""
    evaluated = [run.main for run in runs if run.main and run.tracks[run.main].is_evaluated]
    names = Counter(evaluated or [run.main for run in runs if run.main])
    return names.most_common(1)[0][0] if names else None


def _belongs(run: Digest, task: Sequence[Digest], all_comparable: bool) -> bool:
    first = task[0]
    if not all_comparable and not all(_can_be_compared(run, other, first.main) for other in task):
        return False
    if first.scored and not run.scored:
        died_early = run.status in UNFINISHED
        is_sibling = any(are_seeds_of_one_setting(run, other) for other in task)
        return all_comparable or is_sibling or (died_early and any(_may_have_the_plan_of(run, one) for one in task))
    if all_comparable:
        shares_a_headline = first.main in run.tracks or run.main in first.tracks or run.main is None
        return shares_a_headline and _can_share_a_scale(run, first)
    if not first.scored:
        return run.main == first.main and run.main is not None and _same_training(run, first)
    if run.scored != first.scored or not _same_sizes(run, first) or not _same_measure(run, first):
        return False
    # Many eval sets are cut to a round size, so such a size is no evidence by itself.
    has_a_telling_size = any(low % _ROUND_SIZE or high % _ROUND_SIZE for low, high in run.eval_sizes.values())
    has_one_model = bool(run.model.keys() & first.model.keys()) and _models_agree(run, first)
    return has_a_telling_size or has_one_model or _same_training_set(run, first)


def _can_be_compared(run: Digest, other: Digest, main: str | None) -> bool:
    """Return False if the headline scores of two runs are known to say nothing about which is better."""
    if (
        main not in run.tracks
        or main not in other.tracks
        or not (run.tracks[main].values and other.tracks[main].values)
    ):
        return True
    return why_not_comparable(other.scores[main], run.scores[main]) is None


def _same_training_set(run: Digest, other: Digest) -> bool:
    """Return whether two runs' epochs may be of one dataset. Another batch size changes the steps of an epoch."""
    if run.steps_per_epoch is None or other.steps_per_epoch is None:
        return run.steps_per_epoch == other.steps_per_epoch or _same_plan(run, other)
    short, long = sorted([run.steps_per_epoch, other.steps_per_epoch])
    if short <= 0:
        return False
    factors = {2.0 ** min(round(math.log2(long) - math.log2(short)), _MOST_DOUBLINGS)}
    if run.batch_size and other.batch_size:
        factors = {1, max(run.batch_size, other.batch_size) / min(run.batch_size, other.batch_size)}
    # The last batch of an epoch may be a short one.
    return any(math.isclose(short * factor, long, rel_tol=_SAME_EPOCH, abs_tol=factor - 1) for factor in factors)


def _same_sizes(run: Digest, other: Digest) -> bool:
    if run.eval_sizes.keys() != other.eval_sizes.keys():
        return False
    ranges = ((own, other.eval_sizes[name]) for name, own in run.eval_sizes.items())
    return all(own[0] <= theirs[1] and theirs[0] <= own[1] for own, theirs in ranges)


def _same_measure(run: Digest, other: Digest) -> bool:
    own, theirs = run.tracks.get(other.main or ""), other.tracks.get(other.main or "")
    if not (own and theirs and own.values and theirs.values and own.is_evaluated):  # One was NaN throughout.
        return _models_agree(run, other)
    if own.is_loss:  # A loss also depends on the model's vocabulary and objective.
        return bool(run.model.keys() & other.model.keys()) or _same_plan(run, other) or _start_alike(own, theirs)
    return True


def _can_share_a_scale(run: Digest, other: Digest) -> bool:
    """Return False if the scale of only one run's headline is known, so that neither can be converted."""
    tracks = [one.tracks[other.main] for one in (run, other) if other.main in one.tracks]
    return len({track.scale is None for track in tracks if track.values}) < 2


def _same_training(run: Digest, other: Digest) -> bool:
    """Return whether two runs without evaluations appear to have the same data, model and plan."""
    knows_the_data = run.steps_per_epoch is not None or bool(run.model) or seed_key(run) is not None
    return knows_the_data and _same_plan(run, other)


def _models_agree(run: Digest, other: Digest) -> bool:
    return all(other.model.get(name, value) == value for name, value in run.model.items())


def _may_have_the_plan_of(run: Digest, other: Digest) -> bool:
    return _same_plan(run, other) or (run.max_steps is None and _models_agree(run, other))


def _same_plan(run: Digest, other: Digest) -> bool:
    if not _models_agree(run, other) or run.max_steps != other.max_steps or run.max_steps is None:
        return False
    if run.steps_per_epoch is None or other.steps_per_epoch is None:
        return True
    return math.isclose(run.steps_per_epoch, other.steps_per_epoch, rel_tol=_SAME_EPOCH)


def _start_alike(own: Track, theirs: Track) -> bool:
    return max(own.values[0], theirs.values[0]) <= _SAME_START * min(own.values[0], theirs.values[0])
