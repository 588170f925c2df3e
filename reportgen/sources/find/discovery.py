"""Finds the runs that a command asks for by a path, a glob or a Hub address, and labels them from the config.

What the user has typed is an *input*. Each input becomes a `RunEntry`, like those under `runs:` in the config. Each
entry gives one or more `RunFiles`, and each of those becomes a `Source` with the entry's options and a unique name.
"""

import glob
import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from reportgen.config.schema import Config, Predictions, RunEntry
from reportgen.errors import InputError, ReportgenError, unreadable
from reportgen.notices import with_hint
from reportgen.sources.file_names import STATE, absolute, error_stream_of, name_within_run
from reportgen.sources.find import wandb_above
from reportgen.sources.find.copies import add_tables_and_notebooks
from reportgen.sources.find.folders import Finder, FoundLog, drop_cards
from reportgen.sources.find.grouping import group_by_training
from reportgen.sources.find.naming import make_names_unique
from reportgen.sources.formats.kinds import EXPORT_ADVICE, LOG_KINDS, kind_of_file, may_be_a_lost_log
from reportgen.sources.hub.client import is_on_the_hub
from reportgen.sources.public_names import public_run_name
from reportgen.sources.source import RunFiles, RunOptions, Source
from reportgen.sources.unused.search import add_unused_files
from reportgen.sources.weights.files import weight_files
from reportgen.wording import listing

# Globs for the files that MLflow keeps in its own format.
_TRACKER_FILES = ("meta.yaml", "*/meta.yaml", "mlflow.db")


def requested_runs(
    inputs: Sequence[str | Source],
    name: str | None,
    config: Config,
) -> tuple[list[Source], list[InputError]]:
    """Return the runs of the inputs, or else of the config, and an error for each input that gave none."""
    if not inputs and not config.runs:
        raise ReportgenError("No run was given. Pass a run folder or a log, or list `runs:` in reportgen.yaml.")

    typed = [path for path in inputs if isinstance(path, str)]
    entries = _entries_for(typed, config) if inputs else config.runs
    sources, failures = discover([_override_name(entry, name) for entry in entries], config)
    if in_memory := [source for source in inputs if isinstance(source, Source)]:
        sources += [replace(source, name=name or source.name) for source in in_memory]
        sources = make_names_unique([source.with_options(named_by_user=True) for source in sources])
    if name and len(sources) > 1:
        advice = "set each run's name under `runs:` in the config"
        raise ReportgenError(f"--name needs one run, not {len(sources)}; {advice}.")

    if not inputs:
        sources = [source.with_options(named_directly=False) for source in sources]
    alone = len(sources) + len(failures) == 1
    return [apply_config_defaults(source, config, alone=alone) for source in sources], failures


def requested_run(typed: str, name: str | None, config: Config) -> Source:
    """Return the one run that an input stands for."""
    (entry,) = _entries_for([typed], config)
    source = discover_one(_override_name(entry, name), config)
    return apply_config_defaults(source, config, alone=True)


def apply_config_defaults(source: Source, config: Config, *, alone: bool) -> Source:
    """Add the config's title, notes and expectations to a run. With several runs, the title is the comparison's."""
    options = source.options
    default_title = config.title if alone else None
    return source.with_options(
        title=options.title or default_title,
        notes=options.notes or config.notes,
        expect={**config.expect, **options.expect},
    )


def discover(entries: Sequence[RunEntry], config: Config) -> tuple[list[Source], list[InputError]]:
    """Return each run once, under a name of its own, and an error for each entry that gave none."""
    sources: dict[tuple[Path, str | None, Path | None], Source] = {}
    failures = []
    for entry in entries:
        try:
            runs = _runs_of_entry(entry, config)
        except InputError as error:
            failures.append(error)
            continue
        except OSError as error:
            failures.append(unreadable(entry.path, error))
            continue

        for files in runs:
            # A run is known by its first file. If several entries find it, the last one that has options labels it.
            identity = (absolute(files.paths[0]), files.part, files.place if files.part else None)
            if identity not in sources or _has_options(entry):
                sources[identity] = _make_source(files, entry, config, alone=len(runs) == 1)
    return make_names_unique(list(sources.values())), failures


def discover_one(entry: RunEntry, config: Config) -> Source:
    """Return the run at this path, even if other runs lie beneath it. Raise an InputError if there is no single one.

    Of several trainings in loose logs, a notebook or a table, the latest is returned, and a notice names the others.
    """
    sources, failures = discover([entry], config)
    if failures:
        raise failures[0]
    place = absolute(Path(entry.path))
    if at_this_place := [source for source in sources if source.files.place == place]:
        sources = at_this_place

    chosen = _choose_one(sources, entry)
    others = [source for source in sources if source is not chosen]
    if others:
        chosen = _stand_in_for_others(chosen, others, entry)
    return replace(chosen, name=entry.name or chosen.name)


def files_at(typed: str, config: Config) -> list[Path]:
    """Return every file that may be read for the runs at a path, without reading any."""
    paths: list[Path] = []
    for files in _find_runs(typed, config):
        source = Source(files.name, files, RunOptions(predictions=config.predictions))
        paths += source.paths
        if weights := weight_files(files.weights_folder, None):
            paths += [file.path for file in weights.files]
    return paths


# Entries and their options


def _entries_for(inputs: Sequence[str], config: Config) -> list[RunEntry]:
    """Return an entry for each input. An input that the config lists gets its name, title and notes from there."""
    listed: dict[Path, RunEntry] = {}
    for entry in config.runs:
        listed.setdefault(Path(entry.path).resolve(), entry)

    entries = []
    for typed in inputs:
        entry = listed.get(Path(typed).resolve(), RunEntry(path=typed))
        entries.append(entry.model_copy(update={"path": typed}))
    return entries


def _override_name(entry: RunEntry, name: str | None) -> RunEntry:
    return entry.model_copy(update={"name": name or entry.name})


def _has_options(entry: RunEntry) -> bool:
    """Return whether an entry sets anything besides its path."""
    return bool(entry.model_dump(exclude_defaults=True).keys() - {"path"})


def _make_source(files: RunFiles, entry: RunEntry, config: Config, *, alone: bool) -> Source:
    """Give a run the entry's name, title and other options.

    If the entry has several runs, its name and title go in front of each run's own.
    """
    name = entry.name or files.name
    if entry.name and not alone:
        name = f"{entry.name}-{files.name}"
    title = entry.title
    if entry.title and not alone:
        title = f"{entry.title}: {files.name}"

    options = RunOptions(
        title=title,
        notes=entry.notes,
        # A glob or a folder of runs may include the earlier stage itself.
        after=entry.after if alone or entry.after != name else None,
        expect=entry.expect,
        columns=config.columns,
        predictions=entry.predictions or config.predictions,
        card=entry.card,
        weights="last" if files.is_one_checkpoint else None,
        named_by_user=bool(entry.name),
        named_directly=alone and _points_at_run(entry.path, files),
    )
    return Source(name, files, options)


def _points_at_run(typed: str, files: RunFiles) -> bool:
    """Return whether an input is the run or a path inside it, as opposed to a glob or a folder above it."""
    is_glob = glob.has_magic(typed) and not os.path.lexists(typed)
    if is_glob:
        return False
    return is_on_the_hub(typed) or absolute(Path(typed)).is_relative_to(files.place)


# Choosing one of several runs


def _choose_one(sources: list[Source], entry: RunEntry) -> Source:
    """Return the run that the user most likely means. Raise an InputError if there are several."""
    # A run with a folder or a state of its own takes priority over the loose logs beside it.
    candidates = [source for source in sources if source.files.loose_in in (None, source.files.place)]
    if not candidates:
        return sources[-1]

    # Runs with the same first file are the trainings of one notebook or table.
    first_files = {source.paths[0] for source in candidates}
    if len(first_files) > 1:
        raise InputError(entry.path, f"contains {len(sources)} runs", "pass one of them")
    return candidates[-1]


def _stand_in_for_others(chosen: Source, others: list[Source], entry: RunEntry) -> Source:
    """Label a run as if it were the only one of its entry, and add a notice that names the others."""
    names = []
    for other in others:
        name_of_part = public_run_name(other.files.part or "")
        names.append(name_of_part or name_within_run(other.files.paths[0]))
    notice = with_hint(f"Other trainings are left out: {listing(names)}.", "`reportgen build` reports each of them.")

    name = chosen.name
    files = replace(chosen.files, notices=(*chosen.files.notices, notice))
    if files.loose_in:
        name = files.loose_in.name
        files = replace(files, place=files.loose_in)
    return replace(chosen.with_options(title=entry.title), name=name, files=files)


# Finding the files


def _runs_of_entry(entry: RunEntry, config: Config) -> list[RunFiles]:
    found = _find_runs(entry.path, config, entry.predictions)
    runs, unused_logs = group_by_training(found, config.columns)
    if Path(entry.path).is_dir():
        runs = wandb_above.add_by_values(Path(entry.path), runs, config.sources)
    return add_unused_files(runs, entry.path, config.sources, unused_logs)


def _find_runs(typed: str, config: Config, predictions: Predictions | None = None) -> list[RunFiles]:
    """Return the runs of an input, as far as the places of files show them. Raise an InputError if there is none."""
    kinds = config.sources
    path = Path(typed)
    if is_on_the_hub(typed):
        predictions = predictions or config.predictions
        runs = _runs_on_the_hub(typed, kinds, predictions.file)
    elif path.is_dir():
        runs = wandb_above.add_by_output_dir(path, _runs_in_folder(path, kinds), kinds)
    elif path.exists():
        runs = [Finder(kinds).file_run(path)]
    else:
        matches = glob.glob(typed, recursive=True)  # noqa: PTH207 - may be absolute
        if not matches:
            raise InputError(typed, "does not exist", "check the path")
        runs = _runs_among_matches(sorted(map(Path, matches)), kinds)

    if runs:
        return runs
    if path.is_dir() and any(any(path.glob(pattern)) for pattern in _TRACKER_FILES):
        raise InputError(typed, "is in an unsupported tracker format", EXPORT_ADVICE)
    advice = "pass a checkpoint folder, or call trainer.save_state() after training"
    raise InputError(typed, f"contains no {STATE} or other log", advice)


def _runs_in_folder(folder: Path, kinds: Collection[str]) -> list[RunFiles]:
    exact_kinds = [kind for kind in kinds if not LOG_KINDS[kind].is_a_copy]
    runs = Finder(exact_kinds).runs_in(folder)
    return add_tables_and_notebooks(folder, runs, kinds)


def _runs_on_the_hub(address: str, kinds: Collection[str], predictions: str | None) -> list[RunFiles]:
    """Download the logs and side files of a model, and search them like any folder. Its weights are only listed."""
    from reportgen.sources.hub.download import download

    folder, name, listed_weights, listed_files = download(address, kinds, predictions)
    if folder.is_file():
        return [replace(Finder(kinds).file_run(folder), listed_files=listed_files)]
    folders_with_weights = {path.parent for path in listed_weights}

    runs = []
    for run in _runs_in_folder(folder, kinds):
        has_weights = run.place in folders_with_weights
        run = replace(run, weights_in_root=has_weights, listed_weights=listed_weights, listed_files=listed_files)
        # The run that the address points at is named after the address, and not after its folder in the cache.
        if folder.is_relative_to(run.place):
            run = replace(run, name=name)
        runs.append(run)
    return runs


def _runs_among_matches(matches: list[Path], kinds: Collection[str]) -> list[RunFiles]:
    """Return the runs among the folders and files that a glob has matched."""
    runs = []
    for match in matches:
        if match.is_dir():
            runs += wandb_above.add_by_output_dir(match, _runs_in_folder(match, kinds), kinds)

    states = []
    logs: list[FoundLog] = []
    copies = []
    for path in _unclaimed_logs(matches, runs, kinds):
        kind = kind_of_file(path)
        if kind is None or kind == "state":  # A damaged log has no kind.
            states.append(path)
        elif LOG_KINDS[kind].is_a_copy:
            copies.append(path)
        else:
            logs.append((kind, path))

    finder = Finder(kinds)
    runs += map(finder.file_run, states)
    if runs:  # As in a folder, a card beside runs is no run of its own.
        logs = drop_cards(logs)
    if not runs and not logs:
        return [finder.file_run(path) for path in copies]
    return runs + finder.log_runs(logs, has_other_runs=bool(runs))


def _unclaimed_logs(matches: list[Path], runs: list[RunFiles], kinds: Collection[str]) -> list[Path]:
    """Return the matches that are logs, and neither a file of these runs nor the error stream of another match."""
    logs = [path for path in matches if kind_of_file(path) in kinds or may_be_a_lost_log(path)]

    claimed: set[Path] = set()
    for run in runs:
        claimed.update(map(absolute, run.paths))
    for log in logs:
        if error_stream := error_stream_of(log):
            claimed.add(absolute(error_stream))
    return [log for log in logs if absolute(log) not in claimed]
