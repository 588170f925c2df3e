"""Finds the runs that a command asks for by a path, a glob or a Hub address, and labels them from the config."""

import glob
import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from reportgen.config.schema import Config, Predictions, RunEntry
from reportgen.errors import InputError, ReportgenError, unreadable
from reportgen.sources.file_names import STATE, error_stream_of, is_events, short_name
from reportgen.sources.find.copies import add_tables_and_notebooks, split_into_runs
from reportgen.sources.find.folders import Finder, absolute
from reportgen.sources.find.naming import make_names_unique
from reportgen.sources.formats.kinds import EXPORT_ADVICE, LOG_KINDS, kind_of_file, may_be_a_lost_log
from reportgen.sources.hub.client import is_on_the_hub
from reportgen.sources.public_names import LAUNCH_FOLDER, public_run_name
from reportgen.sources.source import RunFiles, RunOptions, Source
from reportgen.sources.weights.files import weight_files
from reportgen.wording import listing

_TRACKERS_OWN_FILES = ("*.wandb", "*/*.wandb", "meta.yaml", "*/meta.yaml", "mlflow.db")

_BLANK_EVENTS = 128  # Bytes. An event file begins with a record of its version, and one row takes more than the rest.


def requested_runs(inputs: Sequence[str], name: str | None, config: Config) -> tuple[list[Source], list[InputError]]:
    """Return the runs of the inputs, or else of the config, and an error for each input that gave none."""
    entries = _entries(inputs, config) or config.runs
    if not entries:
        raise ReportgenError("Name a run folder or a trainer_state.json, or list `runs:` in reportgen.yaml.")
    sources, failures = discover([_named(entry, name) for entry in entries], config)
    if name and len(sources) > 1:
        raise ReportgenError(f"--name needs one run, not {len(sources)}; name them under `runs:` in the config.")
    if not inputs:
        sources = [source.with_options(named_directly=False) for source in sources]
    return [
        apply_config_defaults(source, config, alone=len(sources) + len(failures) == 1) for source in sources
    ], failures


def requested_run(typed: str, name: str | None, config: Config) -> Source:
    """Return the one run that an input stands for."""
    return apply_config_defaults(discover_one(_named(_entries([typed], config)[0], name), config), config, alone=True)


def apply_config_defaults(source: Source, config: Config, *, alone: bool) -> Source:
    """Add the config's title, notes and expectations to a run. With several runs, the title is the comparison's."""
    options = source.options
    return source.with_options(
        title=options.title or (config.title if alone else None),
        notes=options.notes or config.notes,
        expect={**config.expect, **options.expect},
    )


def _entries(inputs: Sequence[str], config: Config) -> list[RunEntry]:
    """Return an entry for each input. An input that the config lists gets its name, title and notes from there."""
    listed = {Path(entry.path).resolve(): entry for entry in reversed(config.runs)}
    known = (listed.get(Path(typed).resolve(), RunEntry(path=typed)) for typed in inputs)
    return [entry.model_copy(update={"path": typed}) for entry, typed in zip(known, inputs, strict=True)]


def _named(entry: RunEntry, name: str | None) -> RunEntry:
    return entry.model_copy(update={"name": name or entry.name})


def discover(entries: Sequence[RunEntry], config: Config) -> tuple[list[Source], list[InputError]]:
    """Return each run once, under a name of its own, and an error for each entry that gave none."""
    sources: dict[tuple[Path, str | None], Source] = {}
    failures = []
    for entry in entries:
        try:
            found = [
                run
                for files in group_by_training(_found_at(entry.path, config, entry.predictions))
                for run in split_into_runs(files, config.columns)
            ]
        except InputError as error:
            failures.append(error)
            continue
        except OSError as error:
            failures.append(unreadable(entry.path, error))
            continue
        for files in found:
            key = absolute(files.paths[0]), files.part
            if key not in sources or entry.model_dump(exclude_defaults=True).keys() - {"path"}:
                sources[key] = _labelled(files, entry, config, alone=len(found) == 1)
    return make_names_unique(list(sources.values())), failures


def discover_one(entry: RunEntry, config: Config) -> Source:
    """Return the run at this path, even if other runs lie beneath it. Raise an InputError if there is no single one."""
    sources, failures = discover([entry], config)
    if failures:
        raise failures[0]
    own = [source for source in sources if source.files.place == absolute(Path(entry.path))] or sources
    # A run with a folder or a state of its own goes before the logs that lie beside it.
    candidates = [source for source in own if source.files.loose_in in (None, source.files.place)] or own[-1:]
    if len({source.paths[0] for source in candidates}) == 1:  # They are the trainings of one notebook or table.
        candidates = candidates[-1:]
    if len(candidates) > 1:
        raise InputError(entry.path, f"holds {len(own)} runs; name one of them")
    chosen = candidates[0]
    name, files = chosen.name, chosen.files
    others = [source.files for source in own if source is not chosen]
    if others:
        names = [public_run_name(other.part or "") or short_name(other.paths[0]) for other in others]
        notice = f"Other trainings are left out: {listing(names)}. `reportgen build` reports each of them."
        files = replace(files, notices=(*files.notices, notice))
        chosen = chosen.with_options(title=entry.title)
        if files.loose_in:
            name, files = files.loose_in.name, replace(files, place=files.loose_in)
    return replace(chosen, name=entry.name or name, files=files)


def files_at(typed: str, config: Config) -> list[Path]:
    """Return every file that may be read for the runs at a path, without reading any."""
    paths: list[Path] = []
    for files in _found_at(typed, config):
        paths += Source(files.name, files, RunOptions(predictions=config.predictions)).paths
        if weights := weight_files(files.weights_folder, None):
            paths += [file.path for file in weights.files]
    return paths


def _labelled(files: RunFiles, entry: RunEntry, config: Config, *, alone: bool) -> Source:
    """Give a run the entry's name, title and other options.

    If the entry has several runs, its name and title go in front of each run's own.
    """
    name, title = entry.name or files.name, entry.title
    if entry.name and not alone:
        name = f"{entry.name}-{files.name}"
    if entry.title and not alone:
        title = f"{entry.title}: {files.name}"
    is_direct = alone and (is_on_the_hub(entry.path) or absolute(Path(entry.path)).is_relative_to(files.place))
    is_direct = is_direct and not (glob.has_magic(entry.path) and not os.path.lexists(entry.path))
    options = RunOptions(
        title=title,
        notes=entry.notes,
        expect=entry.expect,
        columns=config.columns,
        predictions=entry.predictions or config.predictions,
        card=entry.card,
        weights="last" if files.is_one_checkpoint else None,
        named_by_user=bool(entry.name),
        named_directly=is_direct,
    )
    return Source(name, files, options)


def _found_at(typed: str, config: Config, predictions: Predictions | None = None) -> list[RunFiles]:
    kinds = config.sources
    if is_on_the_hub(typed):
        found = _runs_on_the_hub(typed, kinds, (predictions or config.predictions).file)
    elif Path(typed).is_dir():
        found = _runs_in(Path(typed), kinds)
    elif Path(typed).exists():
        found = [Finder(kinds).file_run(Path(typed))]
    elif matches := sorted(map(Path, glob.glob(typed, recursive=True))):  # noqa: PTH207 - may be absolute
        found = _runs_among(matches, kinds)
    else:
        raise InputError(typed, "does not exist; check the path")
    if not found and Path(typed).is_dir() and any(any(Path(typed).glob(sign)) for sign in _TRACKERS_OWN_FILES):
        raise InputError(typed, f"is in a tracker's own format, which is not read; {EXPORT_ADVICE}")
    if not found:
        raise InputError(typed, f"holds no {STATE} or other log; name a checkpoint, or call trainer.save_state()")
    return found


def _runs_in(folder: Path, kinds: Collection[str]) -> list[RunFiles]:
    exact = Finder([kind for kind in kinds if not LOG_KINDS[kind].is_a_copy]).runs_in(folder)
    return add_tables_and_notebooks(folder, exact, kinds)


def _runs_on_the_hub(address: str, kinds: Collection[str], predictions: str | None) -> list[RunFiles]:
    from reportgen.sources.hub.download import download

    folder, name, listed = download(address, kinds, predictions)
    homes = {path.parent for path in listed}
    found = [replace(run, weights_in_root=run.place in homes, listed_weights=listed) for run in _runs_in(folder, kinds)]
    return [replace(run, name=name) if folder.is_relative_to(run.place) else run for run in found]


def _runs_among(matches: list[Path], kinds: Collection[str]) -> list[RunFiles]:
    runs = [run for match in matches if match.is_dir() for run in _runs_in(match, kinds)]
    files = [match for match in matches if kind_of_file(match) in kinds or may_be_a_lost_log(match)]
    claimed = {absolute(path) for run in runs for path in run.paths}
    claimed.update(absolute(errors) for errors in map(error_stream_of, files) if errors)
    files = [file for file in files if absolute(file) not in claimed]
    states = [file for file in files if kind_of_file(file) in ("state", None)]
    logs = [(kind, file) for file in files if file not in states and (kind := kind_of_file(file))]
    if runs or states:  # As in a folder, a card beside runs is no run of its own.
        logs = [(kind, file) for kind, file in logs if not LOG_KINDS[kind].last_resort]
    copies = [file for kind, file in logs if LOG_KINDS[kind].is_a_copy]
    logs = [(kind, file) for kind, file in logs if file not in copies]
    if not (runs or states or logs):
        return list(map(Finder(kinds).file_run, copies))
    return [
        *runs,
        *map(Finder(kinds).file_run, states),
        *Finder(kinds).log_runs(logs, has_company=bool(runs or states)),
    ]


def group_by_training(found: list[RunFiles]) -> list[RunFiles]:
    """Return one RunFiles for each training. Logs are only read if their places leave that open."""
    blank = [run for run in found if _is_blank(run)]
    others = [run for run in found if not _is_blank(run)]
    unused = {path: "holds no rows of a training" for run in blank for _, path in run.logs}
    loose = [run for run in others if _is_open(run, others)]
    if loose:
        from reportgen.sources.find.loose_logs import assign_loose_logs  # It needs numpy, which loads slowly.

        others, also_unused = assign_loose_logs([run for run in others if run not in loose], loose)
        unused |= also_unused
    if not others:  # Reading these gives the error that names the cause.
        return found
    for path, reason in unused.items():
        nearest = max(
            range(len(others)), key=lambda index: len(os.path.commonpath([others[index].place, path.absolute()]))
        )
        notice = f"{short_name(path)} was not used: it {reason}."
        others[nearest] = replace(others[nearest], notices=(*others[nearest].notices, notice))
    return others


def _is_blank(run: RunFiles) -> bool:
    return not run.states and all(is_events(path.name) and path.stat().st_size <= _BLANK_EVENTS for _, path in run.logs)


def _is_open(run: RunFiles, found: list[RunFiles]) -> bool:
    """Return whether a folder's logs may be those of several trainings, or of another run that was found."""
    if run.states or LOG_KINDS[run.logs[0][0]].is_a_copy:
        return False
    if LAUNCH_FOLDER.match(run.place.parent.name):  # A trial of a search has its events there, apart from its state.
        return any(other.states for other in found)
    if run.loose_in is None:
        return False
    return len(run.logs) > 1 or any(other is not run and other.place.is_relative_to(run.place) for other in found)
