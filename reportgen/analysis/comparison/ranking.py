"""Sorts runs into sections by task, ranks the groups within each, and marks the baseline.

A comparison has three levels. Only the groups of one section are ranked against each other.

    Section: the runs of one task
        Group "learning_rate=0.003": rank 1, by the mean of its runs
            lr0.003-seed1
            lr0.003-seed2
        Group "learning_rate=0.01": rank 2
            lr0.01-seed1
"""

import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import NamedTuple

from reportgen.analysis.comparison.digest import Digest, Track
from reportgen.analysis.comparison.seeds import (
    differing_settings,
    find_copies,
    group_by_patterns,
    group_by_seeds,
    name_without_seed,
    shared_setting,
)
from reportgen.analysis.comparison.spelling import Spelling
from reportgen.analysis.comparison.tasks import commonest_headline, group_by_task
from reportgen.analysis.result.score import EvalData, why_not_publishable
from reportgen.config.schema import Comparison
from reportgen.notices import with_hint
from reportgen.run import UNFINISHED
from reportgen.sources.assemble.eval_size import overlap
from reportgen.wording import natural_order

_DECIMALS_OF_A_TIE = 12  # Means that differ only by floating-point error share a rank.


@dataclass(frozen=True, eq=False)
class Group:
    """The runs that have the same settings. Their scores are in the unit shown."""

    name: str
    """What index.json and the config call the group."""
    label: str
    """What the pages call it. A setting in it has the page's spelling, as in `learning_rate=3e-3`."""
    runs: list[Digest]
    scores: dict[str, float]
    """The score of each run that enters the mean, by the run's name."""
    rank: int | None = None
    """The place in its section, from 1. It is None if the group has no score, or is the section's only group."""
    copies: Mapping[str, str] = field(default_factory=dict)
    """The original of each run that is only a copy of another run of the group, by the copy's name."""
    is_named_after_settings: bool = False

    @property
    def mean(self) -> float | None:
        if not self.scores:
            return None
        return statistics.fmean(self.scores.values())

    @property
    def deviation(self) -> float | None:
        """Return the sample standard deviation of the scores, or None if there are fewer than two."""
        if len(self.scores) > 1:
            return statistics.stdev(self.scores.values())
        return None

    @property
    def short_name(self) -> str:
        """Return the name that the runs share, if there is one and the group is named after its settings."""
        stems = {name_without_seed(run.name) for run in self.runs}
        if self.is_named_after_settings and len(stems) == 1:
            return stems.pop()
        return self.name

    @property
    def has_failed(self) -> bool:
        """Return whether every run of the group has a finding that is an error, such as a crash."""
        return all(run.has_error for run in self.runs)

    @property
    def is_unfinished(self) -> bool:
        """Return whether the group's score, or its lack of one, is that of runs which crashed or stopped short."""
        return all(run.status in UNFINISHED for run in self.counted or self.runs)

    @property
    def counted(self) -> list[Digest]:
        """Return the runs that enter the mean."""
        return [run for run in self.runs if run.name in self.scores]


class SectionBaseline(NamedTuple):
    """The run or group that the other rows of a section are compared with."""

    name: str
    """The run's name or the group's label."""
    score: float


@dataclass(frozen=True, eq=False)
class Section:
    """Runs that can be ranked against each other, or a single run that is like no other."""

    main: str | None
    """The headline metric, by which the groups are ranked."""
    groups: list[Group]
    """The groups, with the best first."""
    differing: list[str]
    """The names of the settings that differ between the runs."""
    by_best: bool
    """Whether a run is ranked by its best evaluation, and not by its result."""
    spelling: Spelling
    baseline: SectionBaseline | None = None

    @property
    def runs(self) -> list[Digest]:
        runs = []
        for group in self.groups:
            runs += group.runs
        return runs

    @property
    def has_seeds(self) -> bool:
        """Return whether any group has more than one run."""
        return any(len(group.runs) > 1 for group in self.groups)

    @property
    def headline_track(self) -> Track | None:
        """Return one run's track of the headline metric, which gives its label, direction and unit."""
        tracks = self.tracks_of(self.main)
        return tracks[0] if tracks else None

    def tracks_of(self, name: str | None) -> list[Track]:
        """Return the track of a series from each run that has it."""
        return [run.tracks[name] for run in self.runs if name in run.tracks]

    def data_of(self, name: str | None) -> EvalData | None:
        """Return the data that a series was evaluated on. It has a size only if that is the same for all runs."""
        known = [track.data for track in self.tracks_of(name) if track.is_evaluated]
        if not known:
            return None
        sized = [data for data in known if data.size]
        if not sized:
            return known[0]
        # An exact number of examples says more than a range.
        chosen = min(sized, key=lambda data: data.examples is None)
        for data in sized:
            if data.size and chosen.size and not overlap(data.size, chosen.size):
                return replace(chosen, size=None, examples=None)
        return chosen


class BaselineProblem(NamedTuple):
    """Why the comparison has no baseline."""

    sentence: str
    is_a_mistake: bool
    """Whether the name is wrong, as opposed to the run being broken."""


class _BaselineCandidate(NamedTuple):
    section: Section
    name: str
    score: float | None


def rank_runs(
    runs: Sequence[Digest], settings: Comparison, earlier: Mapping[str, Sequence[str]] | None = None
) -> list[Section]:
    """Return the sections, with the largest first. The order of `runs` does not matter.

    `earlier` names the stages before each run that has some.
    """
    runs = sorted(runs, key=lambda run: natural_order(run.name))
    rivals = []
    for task in group_by_task(runs, all_comparable=settings.comparable):
        rivals += _split_by_stage(task, earlier or {})
    spelling = Spelling.for_runs(runs)
    sections = [_make_section(task, settings, spelling) for task in sorted(rivals, key=len, reverse=True)]
    return _make_group_names_unique(sections)


def _split_by_stage(task: list[Digest], earlier: Mapping[str, Sequence[str]]) -> list[list[Digest]]:
    """Split the runs of a task so that none is ranked against one of its own earlier stages."""
    names = {run.name for run in task}
    by_depth = defaultdict(list)
    for run in task:
        depth = len(names.intersection(earlier.get(run.name, ())))
        by_depth[depth].append(run)
    return [by_depth[depth] for depth in sorted(by_depth)]


def score_of(run: Digest, name: str | None, *, by_best: bool) -> float | None:
    """Return a run's score for a series: that of its result, or with `by_best` its best evaluation.

    A score that is only unconfirmed is ranked, and marked in the table. A score that the files disprove is not.
    """
    name = name or ""
    track = run.tracks.get(name)
    if track is None:
        return None
    if by_best and track.is_evaluated:
        best = track.metric.best
        return best.value if best else None
    doubt = why_not_publishable(run.scores[name])
    if doubt and doubt.is_disproof:
        return None
    return track.score


def scores_of(runs: Iterable[Digest], name: str | None, *, by_best: bool) -> list[float]:
    """Return the `score_of` each run that has one."""
    scores = [score_of(run, name, by_best=by_best) for run in runs]
    return [score for score in scores if score is not None]


def _make_section(runs: list[Digest], settings: Comparison, spelling: Spelling) -> Section:
    runs = _unify_scales(runs)
    main = commonest_headline(runs)
    by_best = settings.rank_by == "best"
    differing = differing_settings(runs)

    groups = []
    for group in _form_groups(runs, differing, settings, spelling):
        copies = find_copies(group.runs)
        originals = [run for run in group.runs if run.name not in copies]
        groups.append(replace(group, scores=_counted_scores(originals, main, by_best), copies=copies))

    section = Section(main, groups, differing, by_best, spelling)
    sign = section.headline_track.metric.sign if section.headline_track else 1
    return replace(section, groups=_rank_groups(groups, sign))


def _unify_scales(runs: list[Digest]) -> list[Digest]:
    """Show a share in percent if some runs logged it as a fraction and others in percent."""
    forms = defaultdict(set)
    for run in runs:
        for name, track in run.tracks.items():
            if track.scale:
                forms[name].add((track.scale, track.in_percent))

    unified = []
    for run in runs:
        tracks = dict(run.tracks)
        for name, track in run.tracks.items():
            if len(forms[name]) > 1:
                tracks[name] = track.shown_in_percent()
        unified.append(run.model_copy(update={"tracks": tracks}))
    return unified


def _form_groups(runs: list[Digest], differing: list[str], settings: Comparison, spelling: Spelling) -> list[Group]:
    """Return the groups, as yet without their scores."""
    if isinstance(settings.groups, dict):
        return [Group(name, name, members, {}) for name, members in group_by_patterns(runs, settings.groups).items()]
    if settings.groups == "auto":
        groups = group_by_seeds(runs)
        if any(len(members) > 1 for members in groups):
            return _name_groups(groups, differing, spelling)
    return [Group(run.name, run.name, [run], {}) for run in runs]


def _name_groups(groups: list[list[Digest]], differing: list[str], spelling: Spelling) -> list[Group]:
    """Name each group after its settings. If those are unknown or not unique, name it after its first run."""
    named = [_name_after_settings(members, differing, spelling) for members in groups]
    uses = Counter(group.label for group in named)
    for index, group in enumerate(named):
        if not group.label or uses[group.label] > 1:
            stem = name_without_seed(group.runs[0].name)
            named[index] = replace(group, name=stem, label=stem, is_named_after_settings=False)
    return named


def _name_after_settings(runs: list[Digest], differing: list[str], spelling: Spelling) -> Group:
    """Return a group with a name such as `learning_rate=0.01, lora_rank=8`, or "" if the arguments are unknown."""
    name_parts = []
    label_parts = []
    if any("seed" in run.settings for run in runs):
        for name in differing:
            value = shared_setting(runs, name)
            if value is not None:
                name_parts.append(f"{name}={value}")
                label_parts.append(f"{name}={spelling.write(name, value)}")
    return Group(", ".join(name_parts), ", ".join(label_parts), runs, {}, is_named_after_settings=True)


def _counted_scores(runs: list[Digest], main: str | None, by_best: bool) -> dict[str, float]:
    """Return the scores that enter a group's mean. An unfinished run counts only if no ended run has a score."""
    all_scores = {}
    ended_scores = {}
    for run in runs:
        score = score_of(run, main, by_best=by_best)
        if score is None:
            continue
        all_scores[run.name] = score
        if run.status not in UNFINISHED:
            ended_scores[run.name] = score
    return ended_scores or all_scores


def _rank_groups(groups: list[Group], sign: int) -> list[Group]:
    """Sort the groups with the best first, and give them ranks. Equal means share a rank, as in 1, 1, 3."""

    def cost(group: Group) -> float:
        if group.mean is None:
            return math.inf
        return round(sign * group.mean, _DECIMALS_OF_A_TIE)

    if len(groups) == 1:
        return groups
    best_first = sorted(groups, key=cost)
    costs = [cost(group) for group in best_first]
    ranked = []
    for group, group_cost in zip(best_first, costs, strict=True):
        rank = costs.index(group_cost) + 1 if group.scores else None
        ranked.append(replace(group, rank=rank))
    return ranked


def _make_group_names_unique(sections: list[Section]) -> list[Section]:
    """Number the groups whose name was used before, in any section, as in `small (2)`."""
    uses: Counter[str] = Counter()
    renamed = []
    for section in sections:
        groups = []
        for group in section.groups:
            uses[group.name] += 1
            if uses[group.name] > 1:
                suffix = f" ({uses[group.name]})"
                group = replace(group, name=group.name + suffix, label=group.label + suffix)
            groups.append(group)
        renamed.append(replace(section, groups=groups))
    return renamed


def mark_baseline(
    sections: list[Section], wanted: str, unread: Collection[str]
) -> tuple[list[Section], BaselineProblem | None]:
    """Mark the baseline in its section. If that is not possible, return the sections as they are, and the reason.

    The user may name a group, a run or a run's path. `unread` has the names of the runs that could not be read.
    """
    candidates = _baseline_candidates(sections)
    last_part = re.split(r"[\\/]", wanted.rstrip("\\/"))[-1]
    without_suffix = last_part.rpartition(".")[0]
    spellings = (wanted, last_part, without_suffix)
    matches = [candidates[name] for name in spellings if name in candidates]

    if not matches:
        if not candidates or any(name in unread for name in spellings):
            sentence = f"The baseline {last_part!r} could not be read, so no differences are shown."
            return sections, BaselineProblem(sentence, is_a_mistake=False)
        suggestions = get_close_matches(wanted, candidates, n=1) or list(candidates)
        sentence = with_hint(
            f"The baseline {last_part!r} is not among these runs.",
            f"Name a run or a group, such as {suggestions[0]!r}.",
        )
        return sections, BaselineProblem(sentence, is_a_mistake=True)

    match = matches[0]
    if match.score is None:
        sentence = f"The baseline {match.name!r} has no score, so no differences are shown."
        return sections, BaselineProblem(sentence, is_a_mistake=False)

    marked = list(sections)
    baseline = SectionBaseline(match.name, match.score)
    marked[sections.index(match.section)] = replace(match.section, baseline=baseline)
    return marked, None


def _baseline_candidates(sections: list[Section]) -> dict[str, _BaselineCandidate]:
    """Return what each name that the user may give stands for.

    A later entry replaces an earlier one. So within a section, a group's name wins over a run's name, and a run's name
    wins over a group's short name. A short name that several groups share stands for the best of them.
    """
    candidates = {}
    for section in sections:
        for group in reversed(section.groups):
            for name in (group.short_name, group.label):
                candidates[name] = _BaselineCandidate(section, group.label, group.mean)
        for run in section.runs:
            score = score_of(run, section.main, by_best=section.by_best)
            candidates[run.name] = _BaselineCandidate(section, run.name, score)
        for group in section.groups:
            candidates[group.name] = _BaselineCandidate(section, group.label, group.mean)
    return candidates
