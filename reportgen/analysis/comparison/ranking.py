"""Sorts runs into sections by task, ranks the groups within each, and finds the baseline and the settings tried."""

import math
import re
import statistics
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import NamedTuple

from reportgen.analysis.comparison.digest import Digest, Track
from reportgen.analysis.comparison.seeds import by_hand, by_seeds, differing_settings, name_without_seed, shared_setting
from reportgen.analysis.comparison.tasks import by_task, main_of
from reportgen.analysis.result.score import EvalData, why_not_publishable
from reportgen.config.schema import Comparison
from reportgen.run import UNFINISHED, Setting
from reportgen.sources.assemble.eval_size import overlap
from reportgen.wording import natural_order

_VALUES_OF_A_RANGE = 3  # Of two values, the better is always at an edge.


@dataclass(frozen=True, eq=False)
class Group:
    """The runs that have the same settings. Their scores are in the unit shown."""

    name: str
    runs: list[Digest]
    scores: dict[str, float]
    """The score of each run that enters the mean, by its name."""
    rank: int | None = None

    @property
    def mean(self) -> float | None:
        if not self.scores:
            return None
        return statistics.fmean(self.scores.values())

    @property
    def deviation(self) -> float | None:
        """Return the sample standard deviation of the scores, or None for a single one."""
        if len(self.scores) > 1:
            return statistics.stdev(self.scores.values())
        return None

    @property
    def short_name(self) -> str:
        """Return the name for a table, in which one that is made of settings would only repeat other columns."""
        stems = {name_without_seed(run.name) for run in self.runs}
        return stems.pop() if "=" in self.name and len(stems) == 1 else self.name

    @property
    def has_failed(self) -> bool:
        """Return whether every run of the group has a finding that is an error, such as a crash."""
        return all(run.has_error for run in self.runs)

    @property
    def counted(self) -> list[Digest]:
        """Return the runs that enter the mean."""
        return [run for run in self.runs if run.name in self.scores]


@dataclass(frozen=True, eq=False)
class Section:
    """Runs that can be ranked against each other, or a single run that is like no other."""

    main: str | None
    groups: list[Group]
    """The groups, with the best first."""
    differing: list[str]
    by_best: bool
    baseline: tuple[str, float] | None = None

    @property
    def runs(self) -> list[Digest]:
        return [run for group in self.groups for run in group.runs]

    @property
    def example(self) -> Track | None:
        """Return one run's track of the headline metric, which gives its label, direction and unit."""
        return next((run.tracks[self.main] for run in self.runs if self.main in run.tracks), None)

    def data_of(self, name: str | None) -> EvalData | None:
        """Return the data that a series was evaluated on. It has a size only if that is the same for all runs."""
        known = [run.tracks[name].data for run in self.runs if name in run.tracks and run.tracks[name].is_evaluated]
        sized = sorted((data for data in known if data.size), key=lambda data: data.examples is None)
        if not sized:
            return next(iter(known), None)
        if all(data.size and sized[0].size and overlap(data.size, sized[0].size) for data in sized):
            return sized[0]
        return replace(sized[0], size=None, examples=None)

    @property
    def has_seeds(self) -> bool:
        """Return whether any group has more than one run."""
        return any(len(group.runs) > 1 for group in self.groups)


def sections_of(runs: Sequence[Digest], settings: Comparison) -> list[Section]:
    """Return the sections, with the largest first. The order of `runs` does not matter."""
    runs = sorted(runs, key=lambda run: natural_order(run.name))
    return _with_unique_names([_section(task, settings) for task in by_task(runs, all_comparable=settings.comparable)])


def score_of(run: Digest, name: str | None, *, by_best: bool) -> float | None:
    """Return a run's score for a series: that of its result, or with `by_best` its best evaluation.

    A score that is only unconfirmed is ranked, and marked in the table. One that the files disprove is not.
    """
    track = run.tracks.get(name or "")
    if track is None:
        return None
    if by_best and track.is_evaluated:
        return track.metric.best.value if track.metric.best else None
    doubt = why_not_publishable(run.scores[name or ""])
    if doubt and doubt.is_disproof:
        return None
    return track.score


def _section(runs: list[Digest], settings: Comparison) -> Section:
    runs = _on_one_scale(runs)
    main, by_best = main_of(runs), settings.rank_by == "best"
    differing = differing_settings(runs)
    groups = [
        Group(name, members, _scores(members, main, by_best)) for name, members in _members(runs, differing, settings)
    ]
    section = Section(main, groups, differing, by_best)
    sign = section.example.metric.sign if section.example else 1

    def cost(group: Group) -> float:
        if group.mean is None:
            return math.inf
        return round(sign * group.mean, 12)

    ordered = sorted(groups, key=cost)
    costs = [cost(group) for group in ordered]
    if len(groups) > 1:
        ordered = [
            replace(one, rank=costs.index(own) + 1 if one.scores else None)
            for one, own in zip(ordered, costs, strict=True)
        ]
    return replace(section, groups=ordered)


def _on_one_scale(runs: list[Digest]) -> list[Digest]:
    """Show a share in percent if some runs logged it as a fraction and others in percent."""
    forms = {(name, track.scale, track.in_percent) for run in runs for name, track in run.tracks.items() if track.scale}
    mixed = [name for name, kinds in Counter(name for name, _, _ in forms).items() if kinds > 1]
    converted = ({name: run.tracks[name].shown_in_percent() for name in mixed if name in run.tracks} for run in runs)
    return [run.model_copy(update={"tracks": run.tracks | own}) for run, own in zip(runs, converted, strict=True)]


def _members(runs: list[Digest], differing: list[str], settings: Comparison) -> list[tuple[str, list[Digest]]]:
    if isinstance(settings.groups, dict):
        return list(by_hand(runs, settings.groups).items())
    groups = by_seeds(runs) if settings.groups == "auto" else []
    if all(len(members) == 1 for members in groups):
        return [(run.name, [run]) for run in runs]
    by_settings = [_named_by_settings(members, differing) for members in groups]
    uses = Counter(by_settings)
    return [
        (name if name and uses[name] == 1 else name_without_seed(members[0].name), members)
        for name, members in zip(by_settings, groups, strict=True)
    ]


def _named_by_settings(runs: list[Digest], differing: list[str]) -> str:
    if not any("seed" in run.settings for run in runs):
        return ""
    values: dict[str, Setting | None] = {name: shared_setting(runs, name) for name in differing}
    return ", ".join(f"{name}={value}" for name, value in values.items() if value is not None)


def _scores(runs: list[Digest], main: str | None, by_best: bool) -> dict[str, float]:
    """Return the scores that enter a group's mean. An unfinished run counts only if no run of the group has ended."""
    scores = {run.name: score for run in runs if (score := score_of(run, main, by_best=by_best)) is not None}
    ended = {run.name for run in runs if run.status not in UNFINISHED}
    return {name: score for name, score in scores.items() if name in ended} or scores


def _with_unique_names(sections: list[Section]) -> list[Section]:
    uses: Counter[str] = Counter()

    def unique(group: Group) -> Group:
        uses[group.name] += 1
        if uses[group.name] == 1:
            return group
        return replace(group, name=f"{group.name} ({uses[group.name]})")

    return [replace(section, groups=list(map(unique, section.groups))) for section in sections]


class Trouble(NamedTuple):
    """Why the comparison has no baseline."""

    sentence: str
    is_a_mistake: bool
    """Whether the name is wrong, as opposed to the run being broken."""


def with_baseline(
    sections: list[Section], wanted: str, unread: Collection[str]
) -> tuple[list[Section], Trouble | None]:
    """Mark the baseline in its section. The user may name a group, a run or a run's path."""
    known: dict[str, tuple[Section, str, float | None]] = {}
    for section in sections:
        known |= {group.short_name: (section, group.name, group.mean) for group in reversed(section.groups)}
        known |= {
            run.name: (section, run.name, score_of(run, section.main, by_best=section.by_best)) for run in section.runs
        }
        known |= {group.name: (section, group.name, group.mean) for group in section.groups}
    last_part = re.split(r"[\\/]", wanted.rstrip("\\/"))[-1]
    spellings = (wanted, last_part, last_part.rpartition(".")[0])
    found = next((known[name] for name in spellings if name in known), None)
    if found is None and (not known or any(name in unread for name in spellings)):
        return sections, Trouble(f"The baseline {last_part!r} could not be read, so no difference is shown.", False)
    if found is None:
        close = get_close_matches(wanted, known, n=1) or list(known)[:1]
        return sections, Trouble(
            f"The baseline {last_part!r} is no run or group of this build; name one such as {close[0]!r}.", True
        )
    home, name, score = found
    if score is None:
        return sections, Trouble(
            f"The baseline {name!r} has no result to compare with, so no difference is shown.", False
        )
    return [replace(section, baseline=(name, score)) if section is home else section for section in sections], None


def placed(section: Section) -> Section:
    """Return the section without the groups whose settings are unknown, as those of a run that died early are."""

    def known(group: Group) -> int:
        return sum(shared_setting(group.runs, name) is not None for name in section.differing)

    most = max(map(known, section.groups))
    groups = [one for one in section.groups if known(one) == most or (one.scores and not one.has_failed and known(one))]
    return replace(section, groups=groups)


def settings_tried(section: Section) -> dict[str, list[Setting]]:
    """Return each group's value of every setting that was varied, with the one that has the most values first.

    A setting that only follows another, as lora_alpha follows the rank, is left out.
    """
    tried: dict[str, list[Setting]] = {}
    for name in section.differing:
        values = [value for group in section.groups if (value := shared_setting(group.runs, name)) is not None]
        if (
            len(values) == len(section.groups)
            and len(set(values)) > 1
            and not any(_follows(values, other) for other in tried.values())
        ):
            tried[name] = values
    return dict(sorted(tried.items(), key=lambda one: (-len(set(one[1])), "learning" not in one[0])))


def as_numbers(values: Sequence[Setting]) -> list[float] | None:
    """Return the values of a setting as numbers, or None if any is a word or a switch."""
    numbers = [float(value) for value in values if isinstance(value, int | float) and not isinstance(value, bool)]
    return numbers if len(numbers) == len(values) else None


def best_at_an_edge(section: Section) -> dict[str, str]:
    """Return "lowest" or "highest" for each setting whose best value is an end of the range that was tried."""
    edges, section = {}, placed(section)
    for name, values in settings_tried(section).items():
        if (numbers := as_numbers(values)) and len(set(numbers)) >= _VALUES_OF_A_RANGE:
            best = {number for number, group in zip(numbers, section.groups, strict=True) if group.rank == 1}
            if best == {max(numbers)}:
                edges[name] = "highest"
            elif best == {min(numbers)} and min(numbers) > 0:  # Nothing lies below a weight decay of 0.
                edges[name] = "lowest"
    return edges


def _follows(values: list[Setting], other: list[Setting]) -> bool:
    pairs = len(set(zip(values, other, strict=True)))
    if pairs == len(values):  # In a random search all values differ, so only a fixed ratio shows a link.
        own, theirs = as_numbers(values) or [], as_numbers(other) or []
        return bool(own and theirs and all(theirs)) and len({a / b for a, b in zip(own, theirs, strict=True)}) == 1
    return pairs == len(set(values)) == len(set(other))
