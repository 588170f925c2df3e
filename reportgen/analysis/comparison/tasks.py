"""Decides which runs can be ranked against each other.

The fingerprints that the callback records of the eval sets decide this. A log alone names no dataset, so without them
it rests on other evidence: the eval metrics that were logged, the sizes of the eval sets, the model, and the length of
an epoch. A run's *plan* is its model, its planned number of steps and its steps per epoch.

A task is a list of runs. A new run is held against the task's first run, unless a function says otherwise.
"""

import math
from collections import Counter
from collections.abc import Sequence

from reportgen.analysis.comparison.digest import Digest, Track
from reportgen.analysis.comparison.seeds import differ_only_in_seed, seed_key
from reportgen.analysis.result.score import ScoredModel, is_same_data, why_not_comparable
from reportgen.run import UNFINISHED
from reportgen.sources.assemble.eval_size import overlap

_SAME_START = 1.5  # Models with the same kind of loss start within this factor of each other.
_ROUND_SIZE = 50  # Many eval sets are cut to a multiple of this, so such a size is no evidence by itself.
_MOST_DOUBLINGS = 4  # Unknown batch sizes are taken to differ by a factor of 1, 2, 4, 8 or 16.
_SAME_EPOCH = 0.02  # As a share. Before transformers 4.40, a logged epoch has only 2 decimals.


def group_by_task(runs: Sequence[Digest], *, all_comparable: bool) -> list[list[Digest]]:
    """Group the runs by task, with the largest group first.

    A run that died before any evaluation joins the runs that it resembles. `all_comparable` is the user's word that
    runs with the same headline metric are of one task.
    """
    tasks: list[list[Digest]] = []
    evaluated_first = sorted(runs, key=lambda run: not run.scored)
    for run in evaluated_first:
        for task in tasks:
            belongs = _fits_by_headline(run, task[0]) if all_comparable else _fits_by_evidence(run, task)
            if belongs:
                task.append(run)
                break
        else:
            tasks.append([run])
    return sorted(tasks, key=len, reverse=True)


def commonest_headline(runs: Sequence[Digest]) -> str | None:
    """Return the headline metric that most of these runs have. An eval metric goes before a series of training."""
    evaluated: Counter[str] = Counter()
    of_training: Counter[str] = Counter()
    for run in runs:
        if not run.main:
            continue
        if run.tracks[run.main].is_evaluated:
            evaluated[run.main] += 1
        else:
            of_training[run.main] += 1
    headlines = evaluated or of_training
    if not headlines:
        return None
    name, _ = headlines.most_common(1)[0]
    return name


def _fits_by_headline(run: Digest, first: Digest) -> bool:
    """Return whether a run belongs to a task, given that the user has declared all runs comparable."""
    if first.scored and not run.scored:
        return True
    shares_a_headline = first.main in run.tracks or run.main in first.tracks or run.main is None
    return shares_a_headline and _can_share_a_scale(run, first)


def _can_share_a_scale(run: Digest, first: Digest) -> bool:
    """Return False if the scale of only one run's headline is known, so that neither can be converted."""
    tracks = _headline_tracks(first.main, run, first)
    if tracks is None:
        return True
    track, first_track = tracks
    return (track.scale is None) == (first_track.scale is None)


def _fits_by_evidence(run: Digest, task: Sequence[Digest]) -> bool:
    """Return whether the logs show that a run belongs to a task."""
    first = task[0]
    others = _worth_comparing(run, task)
    if any(_are_known_to_be_incomparable(run, other, first.main) for other in others):
        return False
    if any(_have_the_same_eval_data(run, other, first.main) for other in others):
        return _same_measure(run, first)
    if not first.scored:
        has_same_headline = run.main is not None and run.main == first.main
        return has_same_headline and _same_training(run, first)
    if not run.scored:
        return _fits_without_evaluation(run, task)

    if run.scored != first.scored:
        return False
    if not _same_eval_sizes(run, first) or not _same_measure(run, first):
        return False
    has_same_model = _both_record_a_model(run, first) and _models_agree(run, first)
    return _has_an_unusual_eval_size(run) or has_same_model or _same_training_set(run, first)


def _worth_comparing(run: Digest, task: Sequence[Digest]) -> list[Digest]:
    """Return one run of a task for each set of conditions, and all that have this run's weights.

    The others would give the same answer, and a task may have a thousand.
    """
    by_conditions = {other.conditions: other for other in task}
    with_equal_weights = [other for other in task if run.fingerprint and other.fingerprint == run.fingerprint]
    return [*by_conditions.values(), *with_equal_weights]


def _fits_without_evaluation(run: Digest, task: Sequence[Digest]) -> bool:
    """Return whether a run with no evaluation is another seed of any run of a task, or died with such a run's plan."""
    if any(differ_only_in_seed(run, other) for other in task):
        return True
    if run.status not in UNFINISHED:
        return False
    if run.max_steps is None:
        return any(_models_agree(run, other) for other in task)
    return any(_same_plan(run, other) for other in task)


def _headline_tracks(main: str | None, run: Digest, other: Digest) -> tuple[Track, Track] | None:
    """Return both runs' tracks of a headline metric, or None if one is missing or was NaN throughout."""
    if main not in run.tracks or main not in other.tracks:
        return None
    track = run.tracks[main]
    other_track = other.tracks[main]
    if not track.values or not other_track.values:
        return None
    return track, other_track


def _are_known_to_be_incomparable(run: Digest, other: Digest, main: str | None) -> bool:
    """Return whether the headline scores of two runs are known to say nothing about which is better."""
    if main is None or _headline_tracks(main, run, other) is None:
        return False
    return why_not_comparable(other.scores[main], run.scores[main]) is not None


def _have_the_same_eval_data(run: Digest, other: Digest, main: str | None) -> bool:
    """Return whether the fingerprints prove that two runs measured a headline metric on the same data."""
    tracks = _headline_tracks(main, run, other)
    return tracks is not None and is_same_data(tracks[0].data, tracks[1].data)


def _same_training(run: Digest, other: Digest) -> bool:
    """Return whether two runs without evaluations appear to have the same data, model and plan."""
    # An equal number of steps is no evidence by itself.
    has_more_evidence = run.steps_per_epoch is not None or bool(run.model) or seed_key(run) is not None
    return has_more_evidence and _same_plan(run, other)


def _same_eval_sizes(run: Digest, other: Digest) -> bool:
    """Return whether two runs know the sizes of the same eval sets, and each set may have one size in both."""
    if run.eval_sizes.keys() != other.eval_sizes.keys():
        return False
    return all(overlap(size, other.eval_sizes[name]) for name, size in run.eval_sizes.items())


def _has_an_unusual_eval_size(run: Digest) -> bool:
    """Return whether an eval set's size, such as 872, is unlikely to be shared with another dataset by chance."""
    return any(low % _ROUND_SIZE or high % _ROUND_SIZE for low, high in run.eval_sizes.values())


def _same_measure(run: Digest, first: Digest) -> bool:
    """Return whether the first run's headline metric appears to measure the same thing in both runs."""
    tracks = _headline_tracks(first.main or "", run, first)
    if tracks is None:
        return _models_agree(run, first)
    track, first_track = tracks
    if not track.is_evaluated:
        return _models_agree(run, first)
    if not track.is_loss:
        return True
    # A loss also depends on the model's vocabulary and objective. If the recorded models differed,
    # `_are_known_to_be_incomparable` would have parted the runs already.
    if _both_record_a_model(run, first) or _same_plan(run, first):
        return True
    starts = (track.values[0], first_track.values[0])
    return max(starts) <= _SAME_START * min(starts)


def _same_training_set(run: Digest, other: Digest) -> bool:
    """Return whether two runs' epochs may be of one dataset.

    Another batch size changes the steps of an epoch: 100 steps of 32 examples are 200 steps of 16.
    """
    if run.steps_per_epoch is None and other.steps_per_epoch is None:
        return True
    if run.steps_per_epoch is None or other.steps_per_epoch is None or run.unit != other.unit:
        return _same_plan(run, other)
    fewer_steps, more_steps = sorted([run.steps_per_epoch, other.steps_per_epoch])
    if fewer_steps <= 0:
        return False

    doublings = round(math.log2(more_steps) - math.log2(fewer_steps))
    if run.batch_size and other.batch_size:
        smaller_batch, larger_batch = sorted([run.batch_size, other.batch_size])
        factors = [1, larger_batch / smaller_batch]
    else:
        factors = [2.0 ** min(doublings, _MOST_DOUBLINGS)]
    for factor in factors:
        # The last batch of an epoch may be a short one, which saves up to `factor - 1` of the smaller steps.
        if math.isclose(fewer_steps * factor, more_steps, rel_tol=_SAME_EPOCH, abs_tol=factor - 1):
            return True
    return False


def _same_plan(run: Digest, other: Digest) -> bool:
    """Return whether two runs planned the same number of steps, and nothing else in their plans is known to differ."""
    if run.max_steps is None or run.max_steps != other.max_steps or run.unit != other.unit:
        return False
    if not _models_agree(run, other):
        return False
    if run.steps_per_epoch is None or other.steps_per_epoch is None:
        return True
    return math.isclose(run.steps_per_epoch, other.steps_per_epoch, rel_tol=_SAME_EPOCH)


def _both_record_a_model(run: Digest, other: Digest) -> bool:
    """Return whether some fact about the model, such as its architecture, is known for both runs."""
    return bool(run.model.keys() & other.model.keys())


def _models_agree(run: Digest, other: Digest) -> bool:
    """Return whether the facts about the model that are known for both runs are equal. There may be none."""
    return not ScoredModel(run.model).is_another_kind_than(ScoredModel(other.model))
