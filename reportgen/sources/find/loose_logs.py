"""Decides, from what they logged, which run each training in the logs outside an output folder belongs to.

Such a log is *loose*. A training in it may be that of a run nearby, the resume of another, or a run of its own:

    out/trainer_state.json    The run `out`.
    logs/events.out.…         It has the same values as that state, so it joins `out`.
    slurm-102.out             It has other values, so it is the run `slurm-102`.
    slurm-103.out             It resumes slurm-102.out, so it joins `slurm-102`.
    night.log                 It holds two more trainings, which are the runs `night-1` and `night-2`.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from reportgen.config.schema import Columns
from reportgen.sources.assemble.merge import first_step
from reportgen.sources.file_names import absolute, is_events, name_within_run, strip_host
from reportgen.sources.find import output_dirs, wandb_folders
from reportgen.sources.find.folders import Finder, FoundLog, oldest_first
from reportgen.sources.find.loose_trainings import LooseTraining, read_loose_logs, read_own_training
from reportgen.sources.find.matching import Group, assign, has_same_values
from reportgen.sources.formats.kinds import LOG_KINDS, has_generic_name
from reportgen.sources.hashing_reader import ParsedLog
from reportgen.sources.source import RunFiles


def assign_loose_logs(
    settled: Sequence[RunFiles],
    loose: Sequence[RunFiles],
) -> tuple[list[RunFiles], dict[Path, str]]:
    """Return the runs once every loose log has been given to one, and the reason for each log that belongs to none.

    `settled` has the runs whose files are known, which come first in the result. Each item of `loose` has the loose
    logs of one folder, oldest first.
    """
    parsed: dict[Path, ParsedLog] = {}  # All readers share this, so that no log is parsed twice.
    unused: dict[Path, str] = {}
    known_runs = [Group(files, read_own_training(files, parsed)) for files in settled]
    found: list[LooseTraining] = []
    for folder in loose:
        found += read_loose_logs(folder, parsed, unused)

    new_runs = assign(found, known_runs)
    _give_output_folders(new_runs, known_runs)
    for folder in loose:
        new_runs = _give_folder(folder, new_runs, known_runs)
    _name_after_logs(new_runs, known_runs)
    return [_complete_files(run, found, parsed) for run in known_runs + new_runs], unused


def find_repeated_copies(runs: Sequence[RunFiles], columns: Columns | None) -> list[RunFiles]:
    """Return the runs from tables and notebooks that have the values of a run from a more exact kind of log."""
    trainings = [read_own_training(files, dict(files.parsed), columns) for files in runs]
    ranks = [0 if files.states else list(LOG_KINDS).index(files.logs[0][0]) for files in runs]
    repeated = []
    for files, training, rank in zip(runs, trainings, ranks, strict=True):
        if training is None or files.states or not LOG_KINDS[files.logs[0][0]].is_a_copy:
            continue
        more_exact = [other for other, other_rank in zip(trainings, ranks, strict=True) if other_rank < rank]
        if any(other and has_same_values(other, training) for other in more_exact):
            repeated.append(files)
    return repeated


# Giving the new runs a place and a name


def _give_output_folders(new_runs: list[Group], known_runs: list[Group]) -> None:
    """Give an output folder that has no log of its own to the training that last saved a model there."""
    taken = {run.output_folder for run in known_runs}
    finished_last = sorted(new_runs, key=lambda run: any(training.has_ended for training in run.trainings))
    for run in reversed(finished_last):
        folder = run.output_folder
        if folder is None or folder in taken:
            continue
        home = _home_of(run)
        is_beneath_its_logs = folder != home.place and folder.is_relative_to(home.place)
        if is_beneath_its_logs and not home.is_one_file:
            run.files = Finder(kinds=()).run_without_logs(folder)
            taken.add(folder)


def _give_folder(folder: RunFiles, new_runs: list[Group], known_runs: list[Group]) -> list[Group]:
    """Give a folder's name and side files to the run that it stands for, if any. Return the new runs that remain."""
    all_runs = known_runs + new_runs
    with_its_logs = [run for run in all_runs if any(member.folder is folder for member in run.members)]
    own_runs = [run for run in with_its_logs if run.files is None and _home_of(run) is folder]
    if not own_runs:
        return new_runs
    *earlier_runs, latest = own_runs

    # An output folder is one run, unless its logs show that training wrote elsewhere.
    if folder.loose_in is None and not folder.is_one_file and own_runs == with_its_logs:
        latest.members[:0] = [member for run in earlier_runs for member in run.members]
        latest.files = replace(folder, logs=())
        return [run for run in new_runs if run not in earlier_runs]

    others = [run for run in all_runs if run not in own_runs]
    has_runs_beneath = any(_place_of(run).is_relative_to(folder.place) for run in others)
    if not earlier_runs and not has_runs_beneath:
        name = folder.name
        # Logs that are spread over several folders, or that W&B keeps, do not lie where training wrote.
        if any(member.folder is not folder or wandb_folders.launch_of(member.path) for member in latest.members):
            name = output_dirs.name_of(latest.output_dir) or name
        latest.files = replace(folder, name=name, logs=())
    return new_runs


def _name_after_logs(new_runs: list[Group], known_runs: list[Group]) -> None:
    """Name each remaining run after its output folder or its first log. Namesakes in one log are numbered."""
    output_names = Counter(
        run.files.name if run.files else output_dirs.name_of(run.output_dir) for run in known_runs + new_runs
    )
    namesakes: dict[tuple[Path, str], list[Group]] = {}
    for run in new_runs:
        if run.files:
            continue
        first = _first_member(run)
        name = _name_of_log(first)
        if output_name := output_dirs.name_of(run.output_dir):
            is_unique = output_names[output_name] == 1
            name = output_name if is_unique else f"{output_name}-{name}"
        namesakes.setdefault((first.path, name), []).append(run)

    for (path, name), runs in namesakes.items():
        for number, run in enumerate(runs, 1):
            own_name = f"{name}-{number}" if len(runs) > 1 else name
            folder = _home_of(run)
            if not folder.is_one_file:
                run.files = RunFiles(own_name, absolute(path), states=(), loose_in=folder.place)
            elif run is new_runs[-1]:  # The files beside a log can only be those of its latest training.
                run.files = replace(folder, name=own_name, logs=())
            else:
                run.files = RunFiles(own_name, folder.place, states=())


def _name_of_log(member: LooseTraining) -> str:
    path = member.path
    if launch := wandb_folders.launch_of(path):
        return wandb_folders.launch_id(launch)
    if is_events(path.name):  # Its name has the time, and then the host.
        started = name_within_run(path).rpartition("tfevents.")[2].partition(".")[0]
        return started if member.output_dir else f"{strip_host(absolute(path).parent.name)}-{started}"
    if len(member.folder.logs) == 1 and has_generic_name(path, member.kind):
        return member.folder.name
    return path.stem


def _first_member(run: Group) -> LooseTraining:
    """Return the training that a run begins with. Of several records of it, that in the deepest folder counts."""
    leaders = [member for member in run.members if member.leader is None]
    return min(leaders, key=lambda member: (first_step(member.training), -len(member.folder.place.parts)))


def _home_of(run: Group) -> RunFiles:
    return _first_member(run).folder


def _place_of(run: Group) -> Path:
    return (run.files or _home_of(run)).place


def _complete_files(run: Group, found: list[LooseTraining], parsed: dict[Path, ParsedLog]) -> RunFiles:
    """Return the run's files together with the logs that it was given, and with what has been parsed of them."""
    files = run.files
    assert files is not None
    taken_names = {name_within_run(path) for path in files.paths}
    added: list[FoundLog] = []
    for kind, path in dict.fromkeys((member.kind, member.path) for member in reversed(run.members)):
        # A report tells its files apart by name. Of namesakes, the latest has the ending.
        if name_within_run(path) not in taken_names:
            taken_names.add(name_within_run(path))
            added.append((kind, path))
    if added:
        files = replace(files, logs=tuple(oldest_first([*files.logs, *added])))

    own_parsed = {path: parsed[path] for path in files.paths if path in parsed}
    for _, path in added:
        # Of a log that also holds the trainings of other runs, the run gets only its own launches.
        in_log = [member for member in found if member.path == path]
        own = [member for member in in_log if member in run.members]
        if own != in_log:
            launches = [launch for member in own for launch in member.training.launches]
            own_parsed[path] = parsed[path]._replace(launches=launches)
            if not files.states:
                files = replace(files, part=files.name)
    return replace(files, parsed=own_parsed)
