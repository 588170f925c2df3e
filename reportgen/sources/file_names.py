"""Knows the names of the files and folders that the Trainer and reportgen write, and the limits on their sizes."""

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
MANIFEST = ".reportgen.json"
SUBFOLDERS = ("figures", "index-figures", "paper")  # Those of a report's folder.
SETUP_FILES = (ARGUMENTS, MODEL_CONFIG, ADAPTER_CONFIG, CARD, RECORD)
RESULTS_SUFFIX = "_results.json"

MAX_STATE_BYTES = 1024**3
MAX_SIDE_BYTES = 16 * 1024**2
MAX_PREDICTIONS_BYTES = 64 * 1024**2

_CHECKPOINT = re.compile(r"(?:tmp-)?checkpoint-(\d+)|last-checkpoint")
HPARAMS_FOLDER = re.compile(r"\d{10}\.\d+")
"""Matches the folder, named after the time, in which transformers up to 4.28 repeats the arguments of a launch."""
KERAS_FOLDERS = ("train", "validation")
LOG_FOLDERS = ("runs", "logs", "log", "tensorboard", "tb")
_HOST_IN_EVENTS = re.compile(r"(events\.out\.tfevents\.\d*).*?((?:\.\d+){2})?(?:\.v2)?$", re.DOTALL)
_PREDICTIONS = re.compile(
    r"(?i)(?!.*nbest)(?:\w[\w.-]*[_-])?(?:predictions?|preds?|hypotheses|hyps)(?:[_-][\w.-]+)?"
    r"\.(?:jsonl?|csv|tsv|txt|np[yz]|parquet|pkl|pt|xlsx)"
    r"|predict_results[\w-]*\.txt|(?:eval|evaluation|test)_transcript(?:ion)?s\.(?:jsonl?|csv|tsv)"
)
_WEIGHTS = re.compile(r"(adapter_|pytorch_)?model(\.safetensors)?(-\d+-of-\d+)?\.(safetensors|bin)")


def is_checkpoint(folder_name: str) -> bool:
    return _CHECKPOINT.fullmatch(folder_name) is not None


def short_name(path: Path) -> str:
    """Return a file's path within its run's folder, without any host name."""
    folders = path.absolute().parent.parts[-3:]
    name = _HOST_IN_EVENTS.sub(r"\1\2", path.name) if is_events(path.name) else path.name
    if (export := EXPORTED.fullmatch(name)) and (run := public_run_name(export["run"])) != export["run"]:
        of_keras = next((f"_{one}" for one in KERAS_FOLDERS if export["run"].endswith(one)), "")
        name = f"run-{run}{of_keras}-tag-{export['tag']}"
    if launch := LAUNCH_FOLDER.match(folders[-1]):
        return f"runs/{launch[0]}/{name}"
    if folders[0] == "wandb" and folders[-1] == "files":
        return "/".join([*folders, name])
    if is_events(path.name) and folders[-1] in KERAS_FOLDERS:
        return f"{folders[-1]}/{name}"
    is_inner = is_checkpoint(folders[-1]) or (folders[-1] in LOG_FOLDERS and not is_side_file(name) and name != STATE)
    return f"{folders[-1]}/{name}" if is_inner else name


def without_host(folder_name: str) -> str:
    """Return a folder's name without the host's name that the Trainer appends to the folder of a launch."""
    launch = LAUNCH_FOLDER.match(folder_name)
    return launch[0] if launch else folder_name


def is_events(file_name: str) -> bool:
    return file_name.startswith("events.out.tfevents.")


def error_stream_of(log: Path) -> Path | None:
    """Return the file that has a log's errors, such as `job.err` beside `job.out` or `job.log`. The two are one log."""
    if log.suffix not in (".out", ".log", ".txt"):
        return None
    for errors in (log.with_suffix(".err"), log.with_name(log.name.replace("stdout", "stderr"))):
        if errors != log and errors.is_file():
            return errors
    return None


def is_text(path: Path) -> bool:
    return path.name != ARGUMENTS and not is_events(path.name)


def is_weights(file_name: str) -> bool:
    return _WEIGHTS.fullmatch(file_name) is not None


def is_predictions(file_name: str) -> bool:
    """Return whether a file has one of the usual names of saved predictions."""
    return _PREDICTIONS.fullmatch(file_name) is not None and not file_name.endswith(RESULTS_SUFFIX)


def is_side_file(file_name: str) -> bool:
    """Return whether a file holds a run's settings or results, as opposed to a log."""
    return (
        file_name in SETUP_FILES
        or is_predictions(file_name)
        or (file_name.endswith(RESULTS_SUFFIX) and not file_name.startswith("."))
    )


def checkpoint_step(folder_name: str) -> int | None:
    """Return the step in a checkpoint folder's name, or None if it has none."""
    match = _CHECKPOINT.fullmatch(folder_name)
    if match and match[1]:
        return int(match[1])
    return None


def newest_checkpoints(folder_names: Iterable[str]) -> list[str]:
    """Return the checkpoints, with the highest step first. `last-checkpoint` has no step, so it comes first."""
    names = sorted(filter(is_checkpoint, folder_names))
    names.sort(key=lambda name: (name == "last-checkpoint", checkpoint_step(name) or 0), reverse=True)
    return names
