"""Finds the reasons to doubt that two sets of reports are the old and the new version of the same runs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from reportgen.analysis.diff.changes import UNREADABLE
from reportgen.analysis.result.score import Doubt
from reportgen.commands.fingerprint import changed_files
from reportgen.commands.git import REPORT, Repository
from reportgen.commands.memory import with_memory
from reportgen.config.schema import Config, RunEntry
from reportgen.errors import InputError
from reportgen.publish.folder import read_manifest
from reportgen.publish.manifest import RunManifest
from reportgen.sources.assemble.reader import read_run
from reportgen.sources.find.discovery import discover
from reportgen.sources.find.naming import folder_name
from reportgen.sources.source import MANIFEST, Source, short_name
from reportgen.wording import listing

_LEVELS_SEARCHED = 3  # As in experiments/speech/run, from the folder that holds the reports.


def without_a_past(added: Mapping[str, Path], has_others: bool, repository: Repository) -> dict[str, Doubt]:
    """Return a doubt for each added report that may have had an old version. `added` has their files, by name."""
    folders = repository.report_folders() if added and not has_others else {}
    doubts = {}
    for name, path in added.items():
        earlier = [str(folder) for folder, is_kept in folders.items() if folder.name == name or not is_kept]
        if repository.ignores(path):
            doubts[name] = Doubt(
                "no-old-report", f"Git ignores its {REPORT}, so there is never an old one to compare with."
            )
        elif earlier:
            message = f"Its old report may be another folder's, such as {earlier[0]}; compare with that."
            doubts[name] = Doubt("no-old-report", message)
    return doubts


def out_of_date(folders: Mapping[str, Path], unlisted: Collection[str], top: Path, config: Config) -> dict[str, Doubt]:
    """Return a doubt for each report that is older than its run. An `unlisted` one also needs a run to vouch for it."""
    runs = _runs_beside(top, folders, config)
    doubts = {}
    for name, folder in folders.items():
        manifest = read_manifest(folder, RunManifest)
        candidates = [with_memory(run, config, manifest)[0] for run in runs.get(name, [])]
        changes = [changed_files(run, manifest) for run in candidates]
        if changes and all(changes) and manifest.inputs:
            message = f"Its report is older than the run ({listing(changes[0])}); build it again."
            doubts[name] = _why_unreadable(candidates, manifest) or Doubt("outdated-report", message)
        elif not changes and name in unlisted:
            message = "Its run was not found and may be the added one; build them together, or remove this report."
            doubts[name] = Doubt("run-not-found", message)
    return doubts


def unread(reason: str = "") -> Doubt:
    """Return the doubt about a report that is still the old one, because its run's log could not be read."""
    cause = f" (it {reason})" if reason else ""
    return Doubt(UNREADABLE, f"Its log could not be read{cause}, so its report is still the old one.")


def _why_unreadable(candidates: Sequence[Source], manifest: RunManifest) -> Doubt | None:
    """A file that only has the run's name, such as its config, is none of the report's inputs and does not count."""
    for run in candidates:
        if any(short_name(path) in manifest.inputs for path in run.files):
            try:
                read_run(run)
            except InputError as error:
                return unread(error.cause)
    return None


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
