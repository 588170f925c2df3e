"""Collects the old and the new version of each run, from reports, logs or Git, and compares them."""

import json
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path, PurePosixPath

from pydantic import ValidationError

from reportgen.analysis.diff.changes import UNREADABLE, run_change
from reportgen.analysis.diff.gate import parse_limit
from reportgen.analysis.diff.stored import StoredReport, side_of
from reportgen.analysis.result.score import Doubt
from reportgen.builds.pipeline import examine
from reportgen.builds.status import NOT_BUILT, ReportStatus, shared_settings, status
from reportgen.commands.diagnose import diagnose_run
from reportgen.config.schema import Config, RunEntry
from reportgen.errors import InputError, ReportgenError, unreadable
from reportgen.publish.manifest import IndexManifest, parse_manifest
from reportgen.report.diff import DiffReport, make_diff
from reportgen.sources.assemble.reader import read_run
from reportgen.sources.file_names import MANIFEST, is_checkpoint, short_name
from reportgen.sources.find.discovery import discover, requested_runs
from reportgen.sources.find.naming import folder_name
from reportgen.sources.formats.kinds import head_of, kind_of_file
from reportgen.sources.git import REPORT, Repository
from reportgen.sources.source import Source
from reportgen.sources.text import text_of
from reportgen.wording import listing, natural_order

Reports = dict[str, StoredReport]

StoredFiles = Mapping[PurePosixPath, bytes]
"""Stored reports and manifests, by their paths within the place that was named."""

_LEVELS_SEARCHED = 3  # As in experiments/speech/run, from the folder that holds the reports.


def diff_runs(
    old: str | None, new: str | None, against: str | None, limits: Sequence[str], config: Config
) -> DiffReport:
    """Return the diff between the runs of `new` and those of `old`, or of the same reports at the commit `against`."""
    if (old is None) == (against is None):
        raise ReportgenError("Name the old and the new runs, or the new ones and --against REF.")
    parsed = [parse_limit(limit) for limit in limits or config.diff.max_regression]
    new = new or str(config.output)
    stored, repository = _on_disk(Path(new)), None
    after = _parsed(stored, Path(new)) or _from_logs(new, config, remembers=against is not None)
    if old is not None:
        earlier = _on_disk(Path(old))
        before = _parsed(earlier, Path(old)) or _from_logs(old, config, remembers=False)
        # Two runs that the user has set side by side belong together, whatever they are called.
        are_two_runs = not (_are_in_subfolders(earlier) and _are_in_subfolders(stored))
    else:
        place = Path(new) if stored else config.output
        repository = Repository(place, against or "")
        earlier = repository.files()
        before = _parsed(earlier, Path(f"{against}:{place}"))
        are_two_runs = bool(stored) and not _are_in_subfolders(stored)
        if not stored:
            before = _of_these_runs(before, after, f"{place} at {against}")
    if are_two_runs and len(before) == len(after) == 1:
        before = dict(zip(after, before.values(), strict=True))
    # A report that has dropped out of the index is that of a removed run. One run alone has no index.
    dropped = set(_index_manifest(stored).gone)
    if listed := _listed(stored):
        dropped |= (_listed(earlier) or before.keys()) - listed
    after = {name: report for name, report in after.items() if name not in dropped & before.keys()}
    doubts = _doubts(Path(new), stored, before, after, repository, config) if stored else {}
    sides = [{name: side_of(report, config.metrics) for name, report in one.items()} for one in (before, after)]
    names = sorted({*before, *after}, key=natural_order)
    changes = [run_change(name, sides[0].get(name), sides[1].get(name), doubts.get(name)) for name in names]
    return make_diff(changes, parsed)


def _doubts(
    place: Path, stored: StoredFiles, before: Reports, after: Reports, repository: Repository | None, config: Config
) -> dict[str, Doubt]:
    """Return why a stored report may not show how its run has changed, by the run's name."""
    home = place.parent if place.is_file() else place
    are_several = _are_in_subfolders(stored)
    folders = {name: home / name if are_several else home for name in after}
    added = {name: folders[name] / REPORT for name in after.keys() - before.keys()}
    unchanged = {name for name in after if after[name] == before.get(name)}
    # Two sets of reports that were named may both be past ones, unless nothing was built in between.
    checked = {name: folder for name, folder in folders.items() if repository or name in unchanged}
    top = home.absolute().parent if are_several else home.absolute().parent.parent
    doubts = stale_report_doubts(checked, unchanged - _listed(stored) if added else (), top, config)
    not_built = [name for name, built in _index_manifest(stored).inputs.items() if built == NOT_BUILT]
    doubts = dict.fromkeys(not_built, unread()) | {
        name: doubt for name, doubt in doubts.items() if name not in not_built or doubt.id == UNREADABLE
    }
    return doubts | (missing_baseline_doubts(added, bool(before), repository) if repository else {})


def _listed(files: StoredFiles) -> set[str]:
    """Return the runs that the index in a folder of reports compares."""
    return set(_index_manifest(files).inputs)


def _index_manifest(files: StoredFiles) -> IndexManifest:
    """Return the manifest of a folder of reports, which is empty for a single report."""
    if not _are_in_subfolders(files):
        return IndexManifest()
    return parse_manifest(files.get(PurePosixPath(MANIFEST), b""), IndexManifest)


def _on_disk(path: Path) -> StoredFiles:
    """Return the stored reports at a path. A run has none, even if its card has one."""
    try:
        if path.is_file():
            is_a_report = path.name == REPORT or (kind_of_file(path) is None and '"schema"' in head_of(path))
            return {PurePosixPath(): path.read_bytes()} if is_a_report else {}
        if (path / REPORT).is_file():
            return {PurePosixPath(REPORT): (path / REPORT).read_bytes()}
        if not (path / MANIFEST).exists() and _is_a_run(path):
            return {}
        files = [*path.glob(f"*/{REPORT}"), *path.glob(MANIFEST)]
        return {PurePosixPath(file.relative_to(path).as_posix()): file.read_bytes() for file in files}
    except OSError as error:
        raise unreadable(path, error) from None


def _is_a_run(folder: Path) -> bool:
    children = list(folder.glob("*"))
    return any(is_checkpoint(child.name) or child.name == "runs" or kind_of_file(child) for child in children)


def _are_in_subfolders(files: StoredFiles) -> bool:
    return any(path.parent.name for path in files)


def _parsed(files: StoredFiles, place: Path) -> Reports:
    reports = {}
    for path, contents in files.items():
        if path.name == MANIFEST:
            continue
        try:
            report = StoredReport.model_validate(
                json.loads(text_of(contents, "report.json"), parse_constant=lambda _: None)
            )
        except (ValueError, ValidationError, RecursionError):
            raise InputError(place / path, "is no report that this release can read; build it again") from None
        reports[path.parent.name or folder_name(report.name)] = report
    return reports


def _from_logs(typed: str, config: Config, *, remembers: bool) -> Reports:
    """Read the runs. Against a commit, each `remembers` what its committed report knew of files that are not in Git."""
    sources, not_found = requested_runs([typed], None, config)
    if not_found:
        raise not_found[0]
    reports = {}
    for source in sources:
        examined = examine(status(source, config).source, config) if remembers else diagnose_run(source, config)
        reports[folder_name(source.name)] = StoredReport.model_validate(examined.data)
    return reports


def _of_these_runs(before: Reports, after: Reports, where: str) -> Reports:
    """Return the committed reports to compare logs with. One run says nothing about whether others were removed."""
    if not before:
        raise InputError(where, "holds no reports; name the folder of reports, or set `output` in the config")
    return before if len(after) > 1 else {name: report for name, report in before.items() if name in after}


def missing_baseline_doubts(added: Mapping[str, Path], has_others: bool, repository: Repository) -> dict[str, Doubt]:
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


def stale_report_doubts(
    folders: Mapping[str, Path], unlisted: Collection[str], top: Path, config: Config
) -> dict[str, Doubt]:
    """Return a doubt for each report that is older than its run. An `unlisted` one also needs a run to vouch for it."""
    runs, shared = _runs_beside(top, folders, config), shared_settings(config)
    doubts = {}
    for name, folder in folders.items():
        statuses = [status(run, config, folder, shared=shared) for run in runs.get(name, [])]
        changes = [candidate.changed_files for candidate in statuses]
        if changes and all(changes) and statuses[0].manifest.inputs:
            message = f"Its report is older than the run ({listing(changes[0])}); build it again."
            doubts[name] = _why_unreadable(statuses) or Doubt("outdated-report", message)
        elif not changes and name in unlisted:
            message = "Its run was not found and may be the added one; build them together, or remove this report."
            doubts[name] = Doubt("run-not-found", message)
    return doubts


def unread(reason: str = "") -> Doubt:
    """Return the doubt about a report that is still the old one, because its run's log could not be read."""
    cause = f" (it {reason})" if reason else ""
    return Doubt(UNREADABLE, f"Its log could not be read{cause}, so its report is still the old one.")


def _why_unreadable(statuses: Sequence[ReportStatus]) -> Doubt | None:
    """A file that only has the run's name, such as its config, is none of the report's inputs and does not count."""
    for candidate in statuses:
        if any(short_name(path) in candidate.manifest.inputs for path in candidate.source.paths):
            try:
                read_run(candidate.source)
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
            runs.setdefault(folder_name(run.name), []).append(run)
    return runs
