"""Knows the folder that W&B keeps. It lies where the script was started, and so usually beside the output folder:

project/out/                                                      The output folder.
project/wandb/run-20240105_123000-abc/run-abc.wandb               One launch. Its config has `output_dir`.
project/wandb/run-20240105_123000-abc/files/output.log            The console output of the same launch.
project/wandb/offline-run-20240106_090000-def/                    Another launch.
project/wandb/latest-run                                          A link to the last of them.
"""

import re
from functools import lru_cache
from pathlib import Path

from reportgen.errors import InputError
from reportgen.sources.formats.kinds import head_of

WANDB = "wandb"

_LAUNCH = re.compile(r"(?:offline-|dry)?run-(\d{4})(\d\d)(\d\d)_(\d\d)(\d\d)(\d\d)-(?P<id>.+)")
_LATEST = "latest-run"
# In files/config.yaml, which W&B writes for a launch that is online. Older versions have the line with `desc`.
_OUTPUT_DIR_IN_CONFIG = re.compile(r"^output_dir:\r?\n(?: +desc: .*\n)? +value: ['\"]?([^'\"\r\n]+)", re.MULTILINE)


def is_launch(folder: Path) -> bool:
    """Return whether W&B made this folder for one launch."""
    return folder.name == _LATEST or _LAUNCH.fullmatch(folder.name) is not None


def launch_at(folder: Path) -> Path | None:
    """Return the folder of a launch, given that folder or its `files`. Return None for any other folder."""
    if folder.name == "files":
        folder = folder.parent
    return folder if is_launch(folder) else None


def launch_of(log: Path) -> Path | None:
    """Return the folder of the launch that a file belongs to, or None if the file is not W&B's."""
    return launch_at(log.absolute().parent)


def launches_in(folder: Path) -> list[Path]:
    """Return the folders of the launches in a folder such as `wandb`. `latest-run` counts only if it is alone."""
    try:
        children = sorted(child for child in folder.iterdir() if is_launch(child) and child.is_dir())
    except OSError:
        return []
    launches = [child for child in children if child.name != _LATEST]
    return sorted(launches, key=start_time) or children


def files_of(launch: Path) -> list[Path]:
    """Return the files of a launch that may be logs."""
    return sorted([*launch.glob("*.wandb"), *launch.glob("files/*")])


def start_time(launch: Path) -> tuple[str, ...]:
    """Return when a launch began, as its year, month, day and time. Return () if that is unknown."""
    match = _LAUNCH.fullmatch(launch.name)
    if match is None:
        return ()
    return match[1], match[2], match[3], ":".join(match.group(4, 5, 6))


def launch_id(launch: Path) -> str:
    match = _LAUNCH.fullmatch(launch.resolve().name)
    return match["id"] if match else launch.name


def output_dir_of_launch(launch: Path) -> str | None:
    """Return the first `output_dir` of a launch, without parsing a log. It may be a private path."""
    for path in (*launch.glob("*.wandb"), launch / "files/config.yaml"):
        try:
            status = path.stat()
            output_dir = _read_output_dir(path, status.st_size, status.st_mtime_ns) if path.is_file() else None
        except (OSError, InputError):
            continue
        if output_dir:
            return output_dir
    return None


@lru_cache(maxsize=10_000)  # --watch asks about the same files again and again.
def _read_output_dir(path: Path, size: int, modified: int) -> str | None:
    """`size` and `modified` only make the cache notice a change."""
    if path.name == "config.yaml":
        found = _OUTPUT_DIR_IN_CONFIG.search(head_of(path))
        return found[1] if found else None
    # It needs protobuf, which most builds can spare.
    from reportgen.sources.formats.wandb_records import output_dir_of

    return output_dir_of(path)
