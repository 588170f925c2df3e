"""Collects the old and the new version of each run, from reports, logs or Git, and compares them.

Each side of a diff is one of these:

    reports/asr/report.json    One stored report. Its folder may be named instead.
    reports/                   A folder with a report in each subfolder, and perhaps the manifest of an index.
    runs/asr                   Logs, which are read as `diagnose` reads them.

With `--against`, the old side is what a Git commit has in the place of the new reports.

A stored report can hide a change, for example if its run was trained again and the report was not rebuilt. Such a
report gets a doubt, which is passed on with the run's change.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from pydantic import ValidationError

from reportgen.analysis.diff.changes import UNREADABLE, compare_run
from reportgen.analysis.diff.gate import parse_limit
from reportgen.analysis.diff.stored import StoredReport, read_side
from reportgen.analysis.result.score import Doubt
from reportgen.builds.pipeline import examine
from reportgen.builds.status import NOT_BUILT, ReportStatus, hash_shared_settings, status
from reportgen.commands.diagnose import diagnose_run
from reportgen.config.schema import Config, RunEntry
from reportgen.errors import InputError, ReportgenError, unreadable
from reportgen.publish.manifest import IndexManifest, parse_manifest
from reportgen.report.diff import DiffReport, make_diff
from reportgen.sources.assemble.reader import read_run
from reportgen.sources.file_names import MANIFEST, is_checkpoint, name_within_run
from reportgen.sources.find.discovery import discover, requested_runs
from reportgen.sources.find.naming import folder_name
from reportgen.sources.formats.kinds import head_of, kind_of_file
from reportgen.sources.git import REPORT, Repository
from reportgen.sources.source import Source
from reportgen.sources.text import decode_text
from reportgen.wording import listing, natural_order

_LEVELS_SEARCHED = 3  # As in experiments/speech/run, from the folder that holds the reports.

_ReportsByName = dict[str, StoredReport]

_StoredFiles = Mapping[PurePosixPath, bytes]
"""Stored reports and manifests, by their paths within the place that was named."""


class _Snapshot(NamedTuple):
    """The old or the new version of the runs."""

    files: _StoredFiles
    """The files that were found. There are none if logs were named."""
    reports: _ReportsByName

    @property
    def has_subfolders(self) -> bool:
        """Return whether this is a folder of reports, as opposed to a single report or logs."""
        return any(path.parent.name for path in self.files)

    @property
    def index_manifest(self) -> IndexManifest:
        """Return the manifest of a folder of reports. It is empty for a single report or logs."""
        if not self.has_subfolders:
            return IndexManifest()
        contents = self.files.get(PurePosixPath(MANIFEST), b"")
        return parse_manifest(contents, IndexManifest)

    @property
    def indexed_names(self) -> set[str]:
        """Return the runs that the index in a folder of reports compares."""
        return set(self.index_manifest.inputs)


def diff_runs(
    old: str | None, new: str | None, against: str | None, limits: Sequence[str], config: Config
) -> DiffReport:
    """Return the diff between the runs of `new` and those of `old`, or of the same reports at the commit `against`."""
    if (old is None) == (against is None):
        raise ReportgenError(
            "Nothing to compare with. Use `reportgen diff OLD NEW` or `reportgen diff [NEW] --against REF`."
        )
    parsed_limits = [parse_limit(limit) for limit in limits or config.diff.max_regression]
    new = new or str(config.output)
    after = _read_snapshot(new, config, use_cache=against is not None)

    repository = None
    if old is not None:
        before = _read_snapshot(old, config, use_cache=False)
        may_pair_any_names = not (before.has_subfolders and after.has_subfolders)
    else:
        place = Path(new) if after.files else config.output
        repository = Repository(place, against or "")
        before = _read_committed_snapshot(repository, place, against, after)
        may_pair_any_names = bool(after.files) and not after.has_subfolders

    # Two runs that the user has set side by side belong together, whatever they are called.
    if may_pair_any_names and len(before.reports) == 1 and len(after.reports) == 1:
        (new_name,) = after.reports
        (old_report,) = before.reports.values()
        before = before._replace(reports={new_name: old_report})
    after = _drop_removed_runs(before, after)

    doubts = {}
    if after.files:
        doubts = _find_doubts(Path(new), before, after, repository, config)

    old_sides = {name: read_side(report, config.metrics) for name, report in before.reports.items()}
    new_sides = {name: read_side(report, config.metrics) for name, report in after.reports.items()}
    changes = []
    for name in sorted({*old_sides, *new_sides}, key=natural_order):
        changes.append(compare_run(name, old_sides.get(name), new_sides.get(name), doubts.get(name)))
    return make_diff(changes, parsed_limits)


def _drop_removed_runs(before: _Snapshot, after: _Snapshot) -> _Snapshot:
    """Return the new version without the reports of removed runs, which stay on disk until they are pruned."""
    removed = set(after.index_manifest.gone)
    # A report that has dropped out of the index is that of a removed run. One run alone has no index.
    indexed_now = after.indexed_names
    if indexed_now:
        indexed_before = before.indexed_names or set(before.reports)
        removed |= indexed_before - indexed_now

    reports = dict(after.reports)
    for name in removed:
        if name in before.reports:
            reports.pop(name, None)
    return after._replace(reports=reports)


# Reading one side


def _read_snapshot(typed: str, config: Config, *, use_cache: bool) -> _Snapshot:
    """Return the stored reports at a path, or if it has none, the reports that its logs give."""
    path = Path(typed)
    files = _read_stored_files(path)
    reports = _parse_reports(files, path)
    if not reports:
        reports = _reports_from_logs(typed, config, use_cache=use_cache)
    return _Snapshot(files, reports)


def _read_committed_snapshot(repository: Repository, place: Path, ref: str | None, after: _Snapshot) -> _Snapshot:
    """Return the reports that `place` held at the commit `ref`."""
    files = repository.files()
    reports = _parse_reports(files, Path(f"{ref}:{place}"))
    if after.files:
        return _Snapshot(files, reports)

    # The new side is logs, and `place` is the config's output.
    if not reports:
        cause = "contains no reports; pass the folder of reports, or set `output` in the config"
        raise InputError(f"{place} at {ref}", cause)
    if len(after.reports) <= 1:  # One run says nothing about whether others were removed.
        reports = {name: report for name, report in reports.items() if name in after.reports}
    return _Snapshot(files, reports)


def _read_stored_files(path: Path) -> _StoredFiles:
    """Return the stored reports at a path. A run has none, even if its card has one."""
    try:
        if path.is_file():
            if _is_report_file(path):
                return {PurePosixPath(): path.read_bytes()}
            return {}
        if (path / REPORT).is_file():
            return {PurePosixPath(REPORT): (path / REPORT).read_bytes()}
        if not (path / MANIFEST).exists() and _is_run_folder(path):
            return {}

        files = {}
        for file in [*path.glob(f"*/{REPORT}"), *path.glob(MANIFEST)]:
            relative_path = PurePosixPath(file.relative_to(path).as_posix())
            files[relative_path] = file.read_bytes()
        return files
    except OSError as error:
        raise unreadable(path, error) from None


def _is_report_file(path: Path) -> bool:
    """Return whether a file is a report.json, which may have been saved under another name."""
    if path.name == REPORT:
        return True
    is_log = kind_of_file(path) is not None
    return not is_log and '"schema"' in head_of(path)


def _is_run_folder(folder: Path) -> bool:
    """Return whether a folder has a checkpoint, the Trainer's folder for event files, or a log."""
    children = list(folder.glob("*"))
    return any(is_checkpoint(child.name) or child.name == "runs" or kind_of_file(child) for child in children)


def _parse_reports(files: _StoredFiles, place: Path) -> _ReportsByName:
    """Return each report under the name of its subfolder, or under the run's own name if it has no subfolder."""
    reports = {}
    for path, contents in files.items():
        if path.name == MANIFEST:
            continue
        try:
            text = decode_text(contents, "report.json")
            data = json.loads(text, parse_constant=lambda _: None)  # NaN and Infinity become None.
            report = StoredReport.model_validate(data)
        except (ValueError, ValidationError, RecursionError):
            raise InputError(place / path, "is not a report that this version can read", "build it again") from None
        name = path.parent.name or folder_name(report.name)
        reports[name] = report
    return reports


def _reports_from_logs(typed: str, config: Config, *, use_cache: bool) -> _ReportsByName:
    """Read the runs at a path.

    A diff against a commit sets `use_cache`. Each run then gets what its committed report knew of files that are not in
    Git.
    """
    sources, not_found = requested_runs([typed], None, config)
    if not_found:
        raise not_found[0]
    reports = {}
    for source in sources:
        if use_cache:
            examined = examine(status(source, config).source, config)
        else:
            examined = diagnose_run(source, config)
        reports[folder_name(source.name)] = StoredReport.model_validate(examined.data)
    return reports


# Doubts about stored reports


def _find_doubts(
    place: Path, before: _Snapshot, after: _Snapshot, repository: Repository | None, config: Config
) -> dict[str, Doubt]:
    """Return why a stored report may not show how its run has changed, by the run's name.

    `place` is where the new reports are. There is a `repository` if the old reports are from a commit.
    """
    named_folder = place.parent if place.is_file() else place
    # A report's run is looked for in the folder that holds the output folder.
    if after.has_subfolders:
        folders = {name: named_folder / name for name in after.reports}
        search_root = named_folder.absolute().parent
    else:
        folders = dict.fromkeys(after.reports, named_folder)
        search_root = named_folder.absolute().parent.parent

    added = {}
    unchanged = set()
    for name, report in after.reports.items():
        if name not in before.reports:
            added[name] = folders[name] / REPORT
        elif report == before.reports[name]:
            unchanged.add(name)

    # Two sets of reports that were named may both be past ones, unless nothing was built in between.
    if repository is None:
        folders = {name: folder for name, folder in folders.items() if name in unchanged}
    # An added report may be that of a renamed run. Its old report then stays behind, unchanged and in no index.
    maybe_renamed = set()
    if added:
        maybe_renamed = unchanged - after.indexed_names
    doubts = _stale_report_doubts(folders, maybe_renamed, search_root, config)

    # The index records each run that its build could not read. A doubt that also knows the cause is kept.
    for name, fingerprint in after.index_manifest.inputs.items():
        knows_cause = name in doubts and doubts[name].id == UNREADABLE
        if fingerprint == NOT_BUILT and not knows_cause:
            doubts[name] = _unreadable_log_doubt()

    if repository:
        doubts |= _missing_baseline_doubts(added, bool(before.reports), repository)
    return doubts


def _stale_report_doubts(
    folders: Mapping[str, Path], maybe_renamed: Collection[str], search_root: Path, config: Config
) -> dict[str, Doubt]:
    """Return a doubt for each report that is older than its run, or that is `maybe_renamed` and has no run."""
    runs_by_name = _find_runs_of_reports(search_root, folders, config)
    shared_hashes = hash_shared_settings(config)
    doubts = {}
    for name, folder in folders.items():
        runs = runs_by_name.get(name, [])
        if not runs:
            if name in maybe_renamed:
                message = (
                    "The run was not found and may have been renamed. Build all runs together, or remove this report."
                )
                doubts[name] = Doubt("run-not-found", message)
            continue

        # Several runs may have the report's name. The report is stale only if it matches none of them.
        statuses = [status(run, config, folder, shared_hashes=shared_hashes) for run in runs]
        changes = [run_status.changed_files for run_status in statuses]
        if all(changes) and statuses[0].manifest.inputs:
            message = f"The report is older than the run ({listing(changes[0])}). Build the report again."
            doubts[name] = _find_unreadable_log(statuses) or Doubt("outdated-report", message)
    return doubts


def _find_runs_of_reports(search_root: Path, names: Collection[str], config: Config) -> dict[str, list[Source]]:
    """Return the config's runs, and those near the reports that have one of their names. A report records no path."""
    entries = list(config.runs)
    for level in range(_LEVELS_SEARCHED):
        for path in search_root.glob("*/" * level + "*"):
            has_name = path.name in names or path.stem in names
            if has_name and not (path / MANIFEST).exists():  # A folder with a manifest is a report.
                entries.append(RunEntry(path=str(path)))

    runs_by_name: dict[str, list[Source]] = {}
    for entry in entries:
        runs = discover([entry], config)[0]
        for run in runs:
            runs_by_name.setdefault(folder_name(run.name), []).append(run)
    return runs_by_name


def _find_unreadable_log(statuses: Sequence[ReportStatus]) -> Doubt | None:
    """Return a doubt if the report is stale because its run cannot be read, so that building again would not help."""
    for run_status in statuses:
        source = run_status.source
        # A file that only has the run's name, such as its config, is none of the report's inputs and does not count.
        if not any(name_within_run(path) in run_status.manifest.inputs for path in source.paths):
            continue
        try:
            read_run(source)
        except InputError as error:
            return _unreadable_log_doubt(error.cause)
    return None


def _unreadable_log_doubt(cause: str = "") -> Doubt:
    """Return the doubt about a report that is still the old one, because its run's log could not be read."""
    detail = f" (it {cause})" if cause else ""
    return Doubt(UNREADABLE, f"The run's log could not be read{detail}, so the report was not updated.")


def _missing_baseline_doubts(
    added: Mapping[str, Path], has_old_reports: bool, repository: Repository
) -> dict[str, Doubt]:
    """Return a doubt for each added report that may have had an old version. `added` has their files, by name."""
    # If the commit has no report in this place, the reports may have been moved here.
    committed_folders = {}
    if added and not has_old_reports:
        committed_folders = repository.report_folders()

    doubts = {}
    for name, path in added.items():
        if repository.ignores(path):
            message = f"Git ignores this run's {REPORT}, so there is no old report to compare with."
            doubts[name] = Doubt("no-old-report", message)
            continue
        for folder, still_exists in committed_folders.items():
            if folder.name == name or not still_exists:
                message = f"The old report may be in another folder, such as {folder}. Compare with that folder."
                doubts[name] = Doubt("no-old-report", message)
                break
    return doubts
