"""Finds the runs that repeat one setting with different seeds."""

import re
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from fnmatch import fnmatchcase

from reportgen.analysis.comparison.digest import Digest
from reportgen.run import Setting
from reportgen.sources.setup.settings import OF_THE_MODEL, SHOWN_WHEN_SET
from reportgen.wording import natural_order

_SEED_IN_A_NAME = re.compile(r"[-_. ]*(?<![a-z])seed[-_=]?\d+", re.IGNORECASE)
_NO_SETTINGS = ("seed", "transformers_version")


def seed_key(run: Digest) -> Hashable | None:
    """Return a key that is equal for runs which differ only in their seed, or None if nothing shows that."""
    if "seed" in run.settings:
        return tuple(sorted((name, value) for name, value in run.settings.items() if name not in _NO_SETTINGS))
    stem = name_without_seed(run.name)
    return stem if stem != run.name else None


def name_without_seed(name: str) -> str:
    """Return a run's name without a part such as `seed2`."""
    if not _SEED_IN_A_NAME.search(name):
        return name
    return _SEED_IN_A_NAME.sub("", name).strip("-_. ") or "all seeds"


def by_seeds(runs: Sequence[Digest]) -> list[list[Digest]]:
    """Group the runs that differ only in their seed."""
    alike = defaultdict(list)
    for run in runs:
        alike[seed_key(run) or (run.name,)].append(run)
    groups = [group for members in alike.values() for group in _with_distinct_seeds(members)]
    # A run that lacks some of its files joins the one group that it fits.
    for group in sorted(groups, key=lambda members: len(members[0].settings), reverse=True):
        homes = [other for other in groups if other and other is not group and _knows_less(group[0], other[0])]
        homes = [other for other in homes if are_seeds_of_one_setting(group[0], other[0])]
        if len(homes) == 1 and _has_distinct_seeds([*homes[0], *group]):
            homes[0] += group
            group.clear()
    return [sorted(group, key=lambda run: natural_order(run.name)) for group in groups if group]


def are_seeds_of_one_setting(run: Digest, other: Digest) -> bool:
    """Return whether two runs differ only in their seed. Where a setting is unknown, their names have to tell."""
    if seed_key(run) is not None and seed_key(run) == seed_key(other):
        return True
    lacking = run.settings.keys() ^ other.settings.keys()
    lacks_only_the_model = "seed" in run.settings and lacking <= set(OF_THE_MODEL)
    are_namesakes = name_without_seed(run.name) == name_without_seed(other.name)
    return (are_namesakes or lacks_only_the_model) and set(differing_settings([run, other])) <= set(_NO_SETTINGS)


def _knows_less(run: Digest, other: Digest) -> bool:
    return len(run.settings) < len(other.settings) or (
        "model_type" in run.settings and "architecture" in other.settings
    )


def by_hand(runs: Sequence[Digest], patterns: Mapping[str, Sequence[str]]) -> dict[str, list[Digest]]:
    """Group the runs by the user's patterns. A run that matches none is a group of its own."""
    groups = defaultdict(list)
    for run in runs:
        named = (
            name for name, own in patterns.items() if run.name in own or any(fnmatchcase(run.name, one) for one in own)
        )
        groups[next(named, run.name)].append(run)
    return groups


def differing_settings(runs: Sequence[Digest]) -> list[str]:
    """Return the names of the settings, other than the seed, that differ between these runs."""
    names = dict.fromkeys(name for run in runs for name in run.settings if name != "seed")
    return [name for name in names if len({run.settings.get(name) for run in runs if _tells(run, name)}) > 1]


def shared_setting(runs: Sequence[Digest], name: str) -> Setting | None:
    """Return the value of a setting if all runs that tell it have the same one, and otherwise None."""
    values = {run.settings.get(name) for run in runs if _tells(run, name)}
    return values.pop() if len(values) == 1 else None


def _tells(run: Digest, name: str) -> bool:
    """Return whether a run's value of a setting is known. A switch such as fp16 is recorded only when it is on."""
    return name in run.settings or ("seed" in run.settings and name in SHOWN_WHEN_SET)


def _with_distinct_seeds(runs: list[Digest]) -> list[list[Digest]]:
    """Split runs by name if two have the same seed, because they then differ in something that was not recorded."""
    if _has_distinct_seeds(runs):
        return [runs]
    by_name = defaultdict(list)
    for run in runs:
        by_name[name_without_seed(run.name)].append(run)
    return list(by_name.values())


def _has_distinct_seeds(runs: Sequence[Digest]) -> bool:
    return len({run.settings.get("seed", run.name) for run in runs}) == len(runs)
