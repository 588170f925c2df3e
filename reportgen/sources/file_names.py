"""Knows the names of the files and folders that the Trainer and reportgen write, and the limits on their sizes.

The Trainer's output folder looks like this:

    trainer_state.json            The state. The root has one only if the script called `save_state()`.
    training_args.bin             Side files, which hold settings and results, and no log.
    config.json
    eval_results.json
    model.safetensors             The weights.
    checkpoint-500/               A state, side files and weights, as they were at step 500.
    runs/Jan05_12-30-00_host/     The folder of one launch, with its event files.
    _predictions/test.jsonl       The predictions that the callback saved, a file for each eval set.
"""

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

from reportgen.sources.public_names import EXPORTED, LAUNCH_FOLDER, public_run_name

STATE = "trainer_state.json"
ARGUMENTS = "training_args.bin"
MODEL_CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
CARD = "README.md"
RECORD = "training_record.json"
PREDICTIONS_FOLDER = "_predictions"  # The Trainer does not push what begins with `_`.
RESULTS_SUFFIX = "_results.json"
_SETUP_FILES = (ARGUMENTS, MODEL_CONFIG, ADAPTER_CONFIG, CARD, RECORD)

# What reportgen keeps in the folder of a report.
MANIFEST = ".reportgen.json"
SUBFOLDERS = ("figures", "index-figures", "paper")

MAX_STATE_BYTES = 1024**3
MAX_SIDE_BYTES = 16 * 1024**2
MAX_PREDICTIONS_BYTES = 64 * 1024**2

LOG_FOLDERS = ("runs", "logs", "log", "tensorboard", "tb")
"""The subfolders of a run that are searched for its logs."""
KERAS_FOLDERS = ("train", "validation")
"""Keras writes the event files of one training to these two folders."""
HPARAMS_FOLDER = re.compile(r"\d{10}\.\d+")
"""Matches the folder, named after the time, in which transformers up to 4.28 repeats the arguments of a launch."""

_CHECKPOINT = re.compile(r"(?:tmp-)?checkpoint-(\d+)|last-checkpoint")
# An event file is called `events.out.tfevents.<time>.<host>.<process>.<count>`. The groups lie around the host.
_HOST_IN_EVENTS = re.compile(r"(events\.out\.tfevents\.\d*).*?((?:\.\d+){2})?(?:\.v2)?$", re.DOTALL)
_PBS_OUTPUT = re.compile(r"\.o(\d+)")  # PBS and Grid Engine write `job.o4711` and `job.e4711`.
_PREDICTIONS = re.compile(
    r"(?i)(?!.*nbest)"
    # Such as `predictions.csv`, `test_preds.npy` or `hyps-dev.txt`.
    r"(?:\w[\w.-]*[_-])?(?:predictions?|preds?|hypotheses|hyps)(?:[_-][\w.-]+)?"
    r"\.(?:jsonl?|csv|tsv|txt|np[yz]|parquet|pkl|pt|xlsx)"
    r"|predict_results[\w-]*\.txt"
    r"|(?:eval|evaluation|test)_transcript(?:ion)?s\.(?:jsonl?|csv|tsv)"
)
# Such as `adapter_model.bin`, or the shard `model-00001-of-00004.safetensors`.
_WEIGHTS = re.compile(r"(adapter_|pytorch_)?model(\.safetensors)?(-\d+-of-\d+)?\.(safetensors|bin)")


def is_events(file_name: str) -> bool:
    """Return whether a file has the name of one of TensorBoard's event files."""
    return file_name.startswith("events.out.tfevents.")


def is_text(path: Path) -> bool:
    """Return whether one of a run's logs or side files counts as text."""
    return path.name != ARGUMENTS and path.suffix != ".wandb" and not is_events(path.name)


def is_weights(file_name: str) -> bool:
    return _WEIGHTS.fullmatch(file_name) is not None


def is_predictions(file_name: str) -> bool:
    """Return whether a file has one of the usual names of saved predictions."""
    return _PREDICTIONS.fullmatch(file_name) is not None and not file_name.endswith(RESULTS_SUFFIX)


def is_recorded_predictions(name: str) -> bool:
    """Return whether a file is one of the callback's predictions, given its name within the run."""
    return name.startswith(f"{PREDICTIONS_FOLDER}/")


def recorded_predictions_in(run_folder: Path) -> list[Path]:
    """Return the files of predictions that the callback saved. A link may lead out of the run, and is left out."""
    folder = run_folder / PREDICTIONS_FOLDER
    if folder.is_symlink():
        return []
    return sorted(path for path in folder.glob("*.jsonl") if path.is_file() and not path.is_symlink())


def is_side_file(file_name: str) -> bool:
    """Return whether a file holds a run's settings or results, as opposed to a log."""
    if file_name in _SETUP_FILES or is_predictions(file_name):
        return True
    return file_name.endswith(RESULTS_SUFFIX) and not file_name.startswith(".")


def is_checkpoint(folder_name: str) -> bool:
    return _CHECKPOINT.fullmatch(folder_name) is not None


def checkpoint_step(folder_name: str) -> int | None:
    """Return the step in a checkpoint folder's name, or None if it has none."""
    match = _CHECKPOINT.fullmatch(folder_name)
    if match and match[1]:
        return int(match[1])
    return None


def newest_checkpoints(folder_names: Iterable[str]) -> list[str]:
    """Return the checkpoints, with the highest step first. `last-checkpoint` has no step, so it comes first."""

    def progress(name: str) -> tuple[bool, int]:
        return name == "last-checkpoint", checkpoint_step(name) or 0

    by_name = sorted(filter(is_checkpoint, folder_names))
    return sorted(by_name, key=progress, reverse=True)


def error_stream_of(log: Path) -> Path | None:
    """Return the file that has a log's errors, such as `job.err` beside `job.out` or `job.log`. The two are one log."""
    names = []
    if log.suffix in (".out", ".log", ".txt"):
        names.append(f"{log.stem}.err")
    if job := _PBS_OUTPUT.fullmatch(log.suffix):
        names.append(f"{log.stem}.e{job[1]}")
    if "stdout" in log.name:
        names.append(log.name.replace("stdout", "stderr"))
    for name in names:
        if log.with_name(name).is_file():
            return log.with_name(name)
    return None


def strip_host(folder_name: str) -> str:
    """Return a folder's name without the host's name that the Trainer appends to the folder of a launch."""
    if launch := LAUNCH_FOLDER.match(folder_name):
        return launch[0]
    return folder_name


def absolute(path: Path) -> Path:
    """Make a path absolute without following links, because files in the Hub's cache link to nameless blobs."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def name_within_run(path: Path) -> str:
    """Return a file's path within its run's folder, without any host name.

    Notices and hashes refer to a file by this name, so it must be safe to publish. For example:

        /home/ann/out/trainer_state.json              trainer_state.json
        out/checkpoint-500/trainer_state.json         checkpoint-500/trainer_state.json
        out/logs/train.log                            logs/train.log
        out/runs/Jan05_12-30-00_host/notes.txt        runs/Jan05_12-30-00/notes.txt
    """
    folders = path.absolute().parent.parts[-3:]
    parent = folders[-1]
    name = public_file_name(path.name)

    if parent == PREDICTIONS_FOLDER:
        return public_predictions_name(f"{parent}/{name}")
    if launch := LAUNCH_FOLDER.match(parent):
        return f"runs/{launch[0]}/{name}"
    if path.suffix == ".wandb" and folders[-2:-1] == ("wandb",):  # A resume may have the same id, and so the same name.
        return f"wandb/{parent}/{name}"
    if folders[0] == "wandb" and parent == "files":
        return "/".join([*folders, name])

    is_keras_log = is_events(path.name) and parent in KERAS_FOLDERS
    # If a folder such as `logs` holds a state or a side file, it is the output folder itself.
    is_in_log_folder = parent in LOG_FOLDERS and not is_side_file(name) and name != STATE
    if is_keras_log or is_in_log_folder or is_checkpoint(parent):
        return f"{parent}/{name}"
    return name


def public_predictions_name(recorded_path: str) -> str:
    """Return the name within the run of a file that the record names.

    The file is named after its eval set. If that name had to be escaped, it may be a path, and a hash takes its place.
    """
    if "%" not in recorded_path:
        return recorded_path
    digest = hashlib.sha256(ascii(recorded_path).encode()).hexdigest()
    return f"{PREDICTIONS_FOLDER}/{digest[:8]}.jsonl"


def public_file_name(file_name: str) -> str:
    """Remove the host from the name of an event file, and the run's path from that of a TensorBoard export."""
    if is_events(file_name):
        return _HOST_IN_EVENTS.sub(r"\1\2", file_name)

    export = EXPORTED.fullmatch(file_name)
    if export is None:
        return file_name
    run_name = public_run_name(export["run"])
    if run_name == export["run"]:
        return file_name
    # The exports of Keras's two folders would otherwise get the same name.
    for folder in KERAS_FOLDERS:
        if export["run"].endswith(folder):
            return f"run-{run_name}_{folder}-tag-{export['tag']}"
    return f"run-{run_name}-tag-{export['tag']}"
