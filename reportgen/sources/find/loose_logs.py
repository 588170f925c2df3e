"""Decides, from what they logged, which run each log outside an output folder belongs to.

Such a log may be the console output of a run nearby, the resume of another such log, or a training of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from reportgen.errors import InputError
from reportgen.run import Run
from reportgen.sources.assemble.merge import first_step, fit_as_a_resume, same_training
from reportgen.sources.assemble.reader import read_run
from reportgen.sources.assemble.trainings import trainings_in
from reportgen.sources.file_names import short_name
from reportgen.sources.find.folders import absolute, oldest_first
from reportgen.sources.formats.kinds import has_generic_name
from reportgen.sources.hashing_reader import HashingReader, Parsed
from reportgen.sources.source import RunFiles, Source


@dataclass(eq=False)
class _RunWithLogs:
    """A run, and the loose logs that have been found to belong to it."""

    files: RunFiles
    launches: list[Run]
    logs: list[tuple[str, Path]] = field(default_factory=list)
    positions: dict[Path, int] = field(default_factory=dict)

    def fit(self, training: Run) -> float:
        """Return 2 if the training repeats one of the group's launches, up to 1 if it resumes one, and otherwise 0."""
        if any(same_training(launch, training) for launch in self.launches):
            return 2
        return max((fit_as_a_resume(launch, training) for launch in self.launches), default=0)


def assign_loose_logs(settled: Sequence[RunFiles], loose: Sequence[RunFiles]) -> tuple[list[RunFiles], dict[Path, str]]:
    """Return the runs once every loose log has its own, and the reason for each file that is part of none."""
    parsed: dict[Path, Parsed] = {}
    groups = [_RunWithLogs(files, _read(files, parsed)) for files in settled]
    unused: dict[Path, str] = {}
    for pile in loose:
        own_groups = _place(pile, groups, unused, parsed)
        if len(own_groups) == 1 and (pile.loose_in is None or not _has_runs_beneath(pile, groups)):
            own_groups[0].files = replace(pile, logs=())  # A folder with one training gives the run its name.
        groups += own_groups
    return [_files_of(group, parsed) for group in groups], unused


def _place(
    pile: RunFiles, groups: list[_RunWithLogs], unused: dict[Path, str], parsed: dict[Path, Parsed]
) -> list[_RunWithLogs]:
    """Add each log of a folder to the group that it fits. Return new groups for the others, oldest first."""
    trainings = {}
    for kind, path in pile.logs:
        try:
            trainings[kind, path] = trainings_in(kind, path, Source(pile.name, pile), HashingReader(parsed))
        except InputError as error:
            unused[path] = error.cause
    own: list[_RunWithLogs] = []
    # What begins first is placed first, so that a resume finds the launch that it continues.
    for log in sorted(trainings, key=lambda log: min(map(first_step, trainings[log]), default=0)):
        kind, path = log
        if not any(one.series or one.crash for one in trainings[log]):
            unused[path] = "holds no rows of a training"
            continue
        homes = [_best_fit(one, [*groups, *own]) for one in trainings[log]]
        if homes[-1] is None:
            own.append(_RunWithLogs(_named_after(kind, path, pile), []))
            homes[-1] = own[-1]
        for position, (home, training) in enumerate(zip(homes, trainings[log], strict=True)):
            if home is None:
                continue
            home.launches.append(training)
            home.logs.append(log)
            if len(homes) > 1 and (home in groups or len(set(homes) - {None}) > 1):
                home.positions[path] = position
    return sorted(own, key=lambda group: max(map(pile.logs.index, group.logs)))


def _best_fit(training: Run, groups: list[_RunWithLogs]) -> _RunWithLogs | None:
    fit, _, group = max(
        ((group.fit(training), order, group) for order, group in enumerate(groups)), default=(0, 0, None)
    )
    return group if fit else None


def _read(files: RunFiles, parsed: dict[Path, Parsed]) -> list[Run]:
    try:
        return [read_run(Source(files.name, files), HashingReader(parsed))]
    except InputError:  # The build reports it.
        return []


def _has_runs_beneath(pile: RunFiles, groups: list[_RunWithLogs]) -> bool:
    return any(group.files.place.is_relative_to(pile.place) for group in groups)


def _named_after(kind: str, path: Path, pile: RunFiles) -> RunFiles:
    is_alone = len(pile.logs) == 1 and has_generic_name(path, kind)
    return RunFiles(pile.name if is_alone else path.stem, absolute(path), (), loose_in=pile.loose_in)


def _files_of(group: _RunWithLogs, parsed: dict[Path, Parsed]) -> RunFiles:
    files = group.files
    taken = {short_name(path) for path in files.paths}
    # A report tells its files apart by name. A namesake is a second copy of the same output.
    added = [log for log in dict.fromkeys(group.logs) if short_name(log[1]) not in taken]
    if added:
        files = replace(files, logs=tuple(oldest_first([*files.logs, *added])), shared_logs=group.positions)
    return replace(files, parsed={path: parsed[path] for path in files.paths if path in parsed})
