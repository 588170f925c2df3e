"""Reads loose logs into the trainings that they hold, which `matching` then compares.

Some launches have no curve to compare, such as one that died at its start. Each of those gets a *leader* here, and
joins whichever run its leader does.
"""

from dataclasses import dataclass
from pathlib import Path

from reportgen.config.schema import Columns
from reportgen.errors import InputError
from reportgen.sources.assemble.merge import first_step
from reportgen.sources.assemble.reader import read_training
from reportgen.sources.assemble.trainings import trainings_in
from reportgen.sources.file_names import absolute, is_events
from reportgen.sources.find import output_dirs, wandb_folders
from reportgen.sources.hashing_reader import HashingReader, ParsedLog
from reportgen.sources.source import RunFiles, RunOptions, Source
from reportgen.sources.training import Training


@dataclass(eq=False)
class LooseTraining:
    """One training in one loose log."""

    training: Training
    kind: str
    path: Path
    folder: RunFiles
    """The logs that it was found among."""
    output_dir: str | None
    output_folder: Path | None
    """The folder that `output_dir` means, if it is here."""
    leader: "LooseTraining | None" = None
    """The training whose run it joins without a comparison."""


def read_own_training(
    files: RunFiles,
    parsed: dict[Path, ParsedLog],
    columns: Columns | None = None,
) -> Training | None:
    try:
        return read_training(Source(files.name, files, RunOptions(columns=columns)), HashingReader(parsed))
    except InputError:  # The build reports it.
        return None


def read_loose_logs(
    folder: RunFiles,
    parsed: dict[Path, ParsedLog],
    unused: dict[Path, str],
) -> list[LooseTraining]:
    """Return the trainings in the logs of a folder. A log that has none is added to `unused`."""
    source = Source(folder.name, folder)
    by_log: dict[Path, list[LooseTraining]] = {}
    for kind, path in folder.logs:
        try:
            trainings = trainings_in(kind, path, source, HashingReader(parsed))
        except InputError as error:
            unused[path] = error.cause
            continue
        trainings = [training for training in trainings if training.series or training.ending.crash or training.summary]
        if trainings:
            by_log[path] = [
                _loose_training(training, kind, path, folder, is_first=training is trainings[0])
                for training in trainings
            ]
        else:
            unused[path] = "contains no training log"

    for in_one_log in by_log.values():
        _attach_launches_without_training(in_one_log)
    _attach_later_evaluations(by_log)
    _attach_console_of_wandb(by_log)
    return [member for in_one_log in by_log.values() for member in in_one_log]


def _loose_training(training: Training, kind: str, path: Path, folder: RunFiles, *, is_first: bool) -> LooseTraining:
    output_dir = training.origin.output_dir
    project = folder.place
    if launch := wandb_folders.launch_of(path):
        # The launch's first `output_dir` says nothing of a later training in its console output.
        if output_dir is None and is_first:
            output_dir = wandb_folders.output_dir_of_launch(launch)
        project = absolute(launch).parent.parent
    output_folder = output_dirs.folder_of(output_dir, project) if output_dir else None
    return LooseTraining(training, kind, path, folder, output_dir, output_folder)


def _attach_launches_without_training(in_one_log: list[LooseTraining]) -> None:
    """Let a launch that died before its first row, or that only evaluated, go with the next training in its log."""
    leader = in_one_log[-1]
    for member in reversed(in_one_log[:-1]):
        training = member.training
        if training.summary or (training.series and training.step):
            leader = member
        else:
            member.leader = leader


def _attach_later_evaluations(by_log: dict[Path, list[LooseTraining]]) -> None:
    """Let an event file without training rows go with the one before it. A later evaluate() opens a new file."""
    leader = None
    for path, in_one_log in by_log.items():
        if not is_events(path.name):
            continue
        last = in_one_log[-1]
        training = last.training
        # A training records its arguments first, even if it never logs a loss.
        has_trained = first_step(training) or training.summary or training.origin.output_dir
        if leader and not has_trained:
            last.leader = leader
        else:
            leader = last


def _attach_console_of_wandb(by_log: dict[Path, list[LooseTraining]]) -> None:
    """Let `files/output.log` go with the `.wandb` file of its launch, unless that holds several trainings."""
    leader_by_launch = {}
    for path, in_one_log in by_log.items():
        launch = wandb_folders.launch_of(path)
        if launch and path.suffix == ".wandb" and len(in_one_log) == 1:
            leader_by_launch[launch] = in_one_log[0]

    for path, in_one_log in by_log.items():
        launch = wandb_folders.launch_of(path)
        if launch in leader_by_launch and path.suffix != ".wandb":
            for member in in_one_log:
                member.leader = leader_by_launch[launch]
