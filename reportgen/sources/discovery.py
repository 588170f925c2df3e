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
from reportgen.sources.source import STATE, Source, is_checkpoint, is_side_file, newest_checkpoints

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
            if key not in sources or entry.name or entry.title or entry.notes:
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
    return replace(source, name=name, title=title, notes=entry.notes, named_by_user=bool(entry.name))


def _runs_at(typed: str) -> list[Source]:
    if typed.startswith("hf://"):
        from reportgen.sources.hub import download

        folder, name = download(typed)
        found = _runs_in(folder)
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
    return runs + [_file_run(match) for match in matches if match.name == STATE or _holds_log(match)]


def _runs_in(top: Path) -> list[Source]:
    loose = [_file_run(path) for path in sorted(top.iterdir()) if path.name != STATE and _holds_log(path)]
    return [*_folder_runs(top, set()), *loose]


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
        yield Source(place.name, place, states, side_files, checkpoint_only=place != absolute(folder))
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
    if path.suffix.lower() not in (".json", ".txt") or not (os.access(path, os.R_OK) and path.is_file()):
        return False
    with path.open("rb") as file:
        head = file.read(_SNIFFED_BYTES)
    return '"log_history"' in head.decode(json.detect_encoding(head), "replace")
