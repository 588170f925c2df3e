"""From what the user typed to the runs that it stands for."""

import glob
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from reportgen.config.schema import RunEntry
from reportgen.errors import InputError, unreadable
from reportgen.sources.naming import told_apart
from reportgen.sources.source import STATE, Source, is_checkpoint, is_side_file, is_weights, newest_checkpoints

# The Trainer sorts its keys, which puts log_history within the first few hundred bytes.
_SNIFFED_BYTES = 64 * 1024


def discover(entries: Sequence[RunEntry]) -> tuple[list[Source], list[InputError]]:
    """Return each run once, under a name of its own, and an error for each entry that gave none."""
    sources: dict[Path, Source] = {}
    failures = []
    for entry in entries:
        try:
            found = _runs_at(entry.path)
        except InputError as error:
            failures.append(error)
            continue
        except OSError as error:
            failures.append(unreadable(entry.path, error))
            continue
        for source in found:
            key = absolute(source.states[0])
            if key not in sources or entry.name or entry.title or entry.notes or entry.expect:
                sources[key] = _labelled(source, entry, alone=len(found) == 1)
    return told_apart(list(sources.values())), failures


def discover_one(entry: RunEntry) -> Source:
    """The run at this path, whatever other runs lie beneath it."""
    sources, failures = discover([entry])
    if failures:
        raise failures[0]
    own = [source for source in sources if source.place == absolute(Path(entry.path))] or sources
    if len(own) > 1:
        raise InputError(entry.path, f"holds {len(own)} runs; name one of them")
    return replace(own[0], name=entry.name or own[0].name)


def absolute(path: Path) -> Path:
    """Without following links: a file in the Hub's cache is a link to a blob with no useful name."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def _labelled(source: Source, entry: RunEntry, *, alone: bool) -> Source:
    """An entry that stands for several runs puts its name and title in front of each run's own."""
    name, title = entry.name or source.name, entry.title
    if entry.name and not alone:
        name = f"{entry.name}-{source.name}"
    if entry.title and not alone:
        title = f"{entry.title}: {source.name}"
    is_direct = alone and (entry.path.startswith("hf://") or absolute(Path(entry.path)).is_relative_to(source.place))
    is_direct = is_direct and not (glob.has_magic(entry.path) and not os.path.lexists(entry.path))
    return replace(
        source,
        name=name,
        title=title,
        notes=entry.notes,
        expect=entry.expect,
        named_by_user=bool(entry.name),
        named_directly=is_direct,
    )


def _runs_at(typed: str) -> list[Source]:
    if typed.startswith("hf://"):
        from reportgen.sources.hub import download

        folder, name, folders_with_weights = download(typed)
        found = [replace(run, weights_in_root=run.place in folders_with_weights) for run in _runs_in(folder)]
        return [replace(run, name=name) if run.place in (folder, folder.parent) else run for run in found]
    path = Path(typed)
    if path.is_dir():
        found = _runs_in(path)
    elif path.exists():
        found = [_file_run(path)]
    elif matches := sorted(map(Path, glob.glob(typed, recursive=True))):  # noqa: PTH207 - may be absolute
        found = _runs_among(matches)
    else:
        raise InputError(typed, "does not exist; check the path")
    if not found:
        raise InputError(typed, f"holds no {STATE}; name a checkpoint, or call trainer.save_state() after training")
    return found


def _runs_among(matches: list[Path]) -> list[Source]:
    runs = [run for match in matches if match.is_dir() for run in _runs_in(match)]
    return runs + [
        _file_run(match) for match in matches if match.name == STATE or _holds_log(match) or _was_emptied(match)
    ]


def _runs_in(top: Path) -> list[Source]:
    in_folders = list(_folder_runs(top, set()))
    files = [path for path in sorted(top.iterdir()) if path.name != STATE]
    loose = [path for path in files if _holds_log(path)]
    if loose or not in_folders:
        loose = sorted([*loose, *filter(_was_emptied, files)])
    return [*in_folders, *map(_file_run, loose)]


def _folder_runs(folder: Path, visited: set[Path]) -> Iterator[Source]:
    if folder.resolve() in visited:  # Links may form a loop.
        return
    visited.add(folder.resolve())
    children = sorted(
        path.name for path in folder.iterdir() if path.name[0] != "." and os.access(path, os.R_OK) and path.is_dir()
    )
    checkpoints = newest_checkpoints(name for name in children if (folder / name / STATE).exists())
    homes = [folder, *(folder / name for name in checkpoints)]
    if states := tuple(home / STATE for home in homes if (home / STATE).exists()):
        place = _run_folder(folder)
        side_files = tuple(file for home in homes for file in _side_files(home))
        has_weights = any(is_weights(path.name) for path in folder.iterdir())
        yield Source(
            place.name,
            place,
            states,
            side_files,
            checkpoint_only=place != absolute(folder),
            weights_in_root=has_weights,
        )
    for name in children:
        if not is_checkpoint(name):
            yield from _folder_runs(folder / name, visited)


def _file_run(path: Path) -> Source:
    side_files = _side_files(path.parent)
    if path.name == STATE:
        place = _run_folder(path.parent)
        return Source(place.name, place, (path,), side_files, checkpoint_only=place != absolute(path.parent))
    # Beside several states, nothing says whose the other files are.
    if side_files and any(other.name != path.name and _holds_log(other) for other in path.parent.iterdir()):
        side_files = ()
    return Source(path.stem, absolute(path), (path,), side_files)


def _run_folder(folder: Path) -> Path:
    folder = absolute(folder)
    return folder.parent if is_checkpoint(folder.name) else folder


def _side_files(folder: Path) -> tuple[Path, ...]:
    return tuple(sorted(path for path in folder.glob("*") if is_side_file(path.name) and path.is_file()))


def _holds_log(path: Path) -> bool:
    return path.suffix.lower() in (".json", ".txt") and '"log_history"' in (_head(path) or "")


def _was_emptied(path: Path) -> bool:
    """Among loose states, one that lost its log must give an error, and not drop out of the build."""
    if path.suffix.lower() != ".json" or path.name == STATE or is_side_file(path.name) or _holds_log(path):
        return False
    head = _head(path)
    return head is not None and (not head.strip("\0 \t\r\n") or '"best_model_checkpoint"' in head)


def _head(path: Path) -> str | None:
    if not (os.access(path, os.R_OK) and path.is_file()):
        return None
    with path.open("rb") as file:
        head = file.read(_SNIFFED_BYTES)
    return head.decode(json.detect_encoding(head), "replace")
