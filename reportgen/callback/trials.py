"""Finds the folder of a trial in a hyperparameter search, which the Trainer does not tell a callback."""

import json
from pathlib import Path
from typing import Any

from reportgen.sources.file_names import STATE
from reportgen.sources.trainer_objects import encode_state


def find_trial_folder(args: Any, state: Any) -> Path | None:
    """Return the folder that has this trial's newest checkpoint.

    Other trials may save at the same time, so the checkpoint must also have this trial's parameters.
    """
    output = Path(args.output_dir).resolve()
    state_files = output.glob(f"*/checkpoint-{state.global_step}/{STATE}")
    trial_params = json.loads(encode_state(state))["trial_params"]  # As they are after a trip through JSON.
    newest_first = sorted(state_files, key=lambda path: path.stat().st_mtime_ns, reverse=True)
    for path in newest_first:
        saved_state = json.loads(path.read_bytes())
        if saved_state.get("trial_params") == trial_params:
            return path.parent.parent
    return None


def create_trial_folder(output: Path) -> Path:
    """Create the first of trial-0, trial-1 and so on that does not exist, and return it."""
    output.mkdir(parents=True, exist_ok=True)
    number = 0
    while True:
        folder = output / f"trial-{number}"
        try:
            folder.mkdir()
        except FileExistsError:
            number += 1
        else:
            return folder
