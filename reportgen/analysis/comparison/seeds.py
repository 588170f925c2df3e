"""Finds the runs that repeat one setting with different seeds.

If the training arguments were saved, the runs' settings show that. Otherwise their names have to show it, as those of
`lr0.01-seed1` and `lr0.01-seed2` do. A setting that is unknown for a run does not count as a difference.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from fnmatch import fnmatchcase

from reportgen.analysis.comparison.digest import Digest
from reportgen.run import Setting
from reportgen.sources.setup.settings import IDENTIFYING_FACTS, SHOWN_WHEN_SET
from reportgen.wording import natural_order

_SEED_IN_A_NAME = re.compile(r"[-_. ]*(?<![a-z])seed[-_=]?\d+", re.IGNORECASE)
_MAY_DIFFER_IN_A_GROUP = ("seed", "transformers_version")


def group_by_seeds(runs: Sequence[Digest]) -> list[list[Digest]]:
    """Group the runs that differ only in their seed."""
    originals = find_copies(runs)
    runs_by_key = defaultdict(list)
    for run in runs:
        if run.name not in originals:
            key = seed_key(run) or (run.name,)
            runs_by_key[key].append(run)

    groups = []
    for members in runs_by_key.values():
        if _have_distinct_seeds(members):
            groups.append(members)
        else:  # Two runs with the same seed differ in something that was not recorded.
            groups += _group_by_name(members)

    groups = _merge_incomplete_groups(groups)
    for run in runs:
        if run.name in originals:
            _place_copy(run, originals[run.name], groups)
    for group in groups:
        group.sort(key=lambda run: natural_order(run.name))
    return groups


def find_copies(runs: Sequence[Digest]) -> dict[str, str]:
    """Return the name of the original by the name of each copy. The original is the one that comes first.

    A copy logged the same values as its original, and no seed, setting or saved weights tell the two apart.
    """
    originals_by_log: dict[Hashable, list[Digest]] = defaultdict(list)
    copies = {}
    for run in runs:
        # Two seeds may well get the same scores, but not the same curve of the training loss.
        if not any(track.is_loss and not track.is_evaluated and len(track.values) > 1 for track in run.tracks.values()):
            continue
        log = tuple((name, tuple(track.steps), tuple(track.values), track.score) for name, track in run.tracks.items())
        for original in originals_by_log[log]:
            if not _are_known_to_differ(run, original):
                copies[run.name] = original.name
                break
        else:
            originals_by_log[log].append(run)
    return copies


def _are_known_to_differ(run: Digest, other: Digest) -> bool:
    if run.fingerprint and other.fingerprint and run.fingerprint != other.fingerprint:
        return True
    return len(_known_values([run, other], "seed")) > 1 or bool(differing_settings([run, other]))


def _place_copy(copy: Digest, original: str, groups: list[list[Digest]]) -> None:
    """Add a copy to its original's group. A lone run and its copy form a group only if they are named as seeds."""
    group = next(group for group in groups if any(run.name == original for run in group))
    if len(group) > 1 or name_without_seed(copy.name) == name_without_seed(original):
        group.append(copy)
    else:
        groups.append([copy])


def _have_distinct_seeds(runs: Sequence[Digest]) -> bool:
    """Return whether no two runs have the same seed. If a run's seed is unknown, its name stands for it."""
    seeds = {run.settings.get("seed", run.name) for run in runs}
    return len(seeds) == len(runs)


def _group_by_name(runs: Sequence[Digest]) -> list[list[Digest]]:
    runs_by_name = defaultdict(list)
    for run in runs:
        runs_by_name[name_without_seed(run.name)].append(run)
    return list(runs_by_name.values())


def _merge_incomplete_groups(groups: list[list[Digest]]) -> list[list[Digest]]:
    """Move the runs that lack some of their files, and so some settings, into the one group that they fit."""
    groups = [list(group) for group in groups]
    most_settings_first = sorted(groups, key=lambda group: len(group[0].settings), reverse=True)
    for group in most_settings_first:
        fitting = [other for other in groups if _may_join(group, other)]
        if len(fitting) == 1 and _have_distinct_seeds([*fitting[0], *group]):
            fitting[0].extend(group)
            group.clear()
    return [group for group in groups if group]


def _may_join(group: list[Digest], other: list[Digest]) -> bool:
    """Return whether a group may be a part of another, of which more is known. Its first run stands for a group."""
    if not other or other is group:
        return False
    settings = group[0].settings
    other_settings = other[0].settings
    has_fewer_settings = len(settings) < len(other_settings)
    has_vaguer_model = "model_type" in settings and "architecture" in other_settings
    return (has_fewer_settings or has_vaguer_model) and differ_only_in_seed(group[0], other[0])


def group_by_patterns(runs: Sequence[Digest], patterns: Mapping[str, Sequence[str]]) -> dict[str, list[Digest]]:
    """Group the runs by the user's patterns, such as `{"small": ["small-*"]}`.

    A run joins the first group that it matches. A run that matches none is a group of its own.
    """
    groups = defaultdict(list)
    for run in runs:
        groups[_matching_group(run.name, patterns)].append(run)
    return groups


def _matching_group(run_name: str, patterns: Mapping[str, Sequence[str]]) -> str:
    for group_name, globs in patterns.items():
        for glob in globs:
            # As a glob, a name such as `run[1]` does not match itself.
            if run_name == glob or fnmatchcase(run_name, glob):
                return group_name
    return run_name


def seed_key(run: Digest) -> Hashable | None:
    """Return a key that is equal for runs which differ only in their seed, or None if nothing shows that."""
    if "seed" in run.settings:
        names = sorted(run.settings.keys() - _MAY_DIFFER_IN_A_GROUP)
        return tuple((name, run.settings[name]) for name in names)
    stem = name_without_seed(run.name)
    if stem == run.name:
        return None
    return stem


def name_without_seed(name: str) -> str:
    """Return a run's name without a part such as `seed2`."""
    if not _SEED_IN_A_NAME.search(name):
        return name
    stem = _SEED_IN_A_NAME.sub("", name).strip("-_. ")
    return stem or "all seeds"


def differ_only_in_seed(run: Digest, other: Digest) -> bool:
    """Return whether two runs differ only in their seed. Where a setting is unknown, their names have to show it."""
    key = seed_key(run)
    if key is not None and key == seed_key(other):
        return True

    have_same_name = name_without_seed(run.name) == name_without_seed(other.name)
    # The names do not matter if the training arguments are known, and only facts about the model are missing.
    known_for_only_one = run.settings.keys() ^ other.settings.keys()
    lack_only_the_model = "seed" in run.settings and known_for_only_one.issubset(IDENTIFYING_FACTS)
    if not have_same_name and not lack_only_the_model:
        return False
    differing = set(differing_settings([run, other]))
    return differing.issubset(_MAY_DIFFER_IN_A_GROUP)


def differing_settings(runs: Sequence[Digest]) -> list[str]:
    """Return the names of the settings, other than the seed, that differ between these runs."""
    all_settings: dict[str, Setting] = {}
    for run in runs:
        all_settings |= run.settings
    all_settings.pop("seed", None)
    return [name for name in all_settings if len(_known_values(runs, name)) > 1]


def shared_setting(runs: Sequence[Digest], name: str) -> Setting | None:
    """Return the value of a setting if it is the same in all runs for which it is known, and otherwise None."""
    values = _known_values(runs, name)
    if len(values) == 1:
        return values.pop()
    return None


def _known_values(runs: Sequence[Digest], name: str) -> set[Setting | None]:
    """Return the values that a setting is known to have in these runs. None means that it was switched off.

    A switch such as fp16 is recorded only when it is on. A recorded seed shows that the training arguments were read.
    """
    values: set[Setting | None] = set()
    for run in runs:
        if name in run.settings:
            values.add(run.settings[name])
        elif "seed" in run.settings and name in SHOWN_WHEN_SET:
            values.add(None)
    return values
