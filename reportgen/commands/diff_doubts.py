"""Finds the reasons to doubt that two sets of reports are the old and the new version of the same runs."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from reportgen.commands.fingerprint import changed_files
from reportgen.commands.git import REPORT, Repository
from reportgen.commands.memory import with_memory
from reportgen.config.schema import Config, RunEntry
from reportgen.publish.folder import read_manifest
from reportgen.publish.manifest import RunManifest
from reportgen.sources.find.discovery import discover
from reportgen.sources.find.naming import folder_name
from reportgen.sources.source import MANIFEST, Source
from reportgen.wording import listing

_LEVELS_SEARCHED = 3  # As in experiments/speech/run, from the folder that holds the reports.


def without_a_past(added: Mapping[str, Path], has_others: bool, repository: Repository) -> dict[str, str]:
    """Return a doubt for each added report that may have had an old version. `added` has their files, by name."""
    folders = repository.report_folders() if added and not has_others else {}
    doubts = {}
    for name, path in added.items():
        earlier = [str(folder) for folder, is_kept in folders.items() if folder.name == name or not is_kept]
        if repository.ignores(path):
            doubts[name] = f"Git ignores its {REPORT}, so there is never an old one to compare with."
        elif earlier:
            doubts[name] = f"Its old report may be another folder's, such as {earlier[0]}; compare with that."
    return doubts


def out_of_date(folders: Mapping[str, Path], unlisted: Collection[str], top: Path, config: Config) -> dict[str, str]:
    """Return a doubt for each report that is older than its run. An `unlisted` one also needs a run to vouch for it."""
    runs = _runs_beside(top, folders, config)
    doubts = {}
    for name, folder in folders.items():
        manifest = read_manifest(folder, RunManifest)
        changes = [changed_files(with_memory(run, config, manifest)[0], manifest) for run in runs.get(name, [])]
        if changes and all(changes) and manifest.inputs:
            doubts[name] = f"Its report is older than the run ({listing(changes[0])}); build it again."
        elif not changes and name in unlisted:
            doubts[name] = "Its run was not found and may be the added one; build them together, or remove this report."
    return doubts


def _runs_beside(top: Path, names: Collection[str], config: Config) -> dict[str, list[Source]]:
    """Return the config's runs, and those near the reports that have one of their names. A report records no path."""
    patterns = ["*/" * level + "*" for level in range(_LEVELS_SEARCHED)]
    found = [path for pattern in patterns for path in top.glob(pattern) if path.name in names or path.stem in names]
    nearby = [RunEntry(path=str(path)) for path in found if not (path / MANIFEST).exists()]
    runs: dict[str, list[Source]] = {}
    for entry in (*config.runs, *nearby):
        for run in discover([entry], config)[0]:
            predictions = run.predictions or config.predictions
            runs.setdefault(folder_name(run.name), []).append(replace(run, predictions=predictions))
    return runs
