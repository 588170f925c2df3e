"""Collects the old and the new version of each run, from reports, logs or Git, and compares them."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from pydantic import ValidationError

from reportgen.analysis.diff.changes import run_change
from reportgen.analysis.diff.gate import parse_limit
from reportgen.analysis.diff.stored import StoredReport, side_of
from reportgen.commands.diagnose import diagnose_all
from reportgen.commands.git import reports_at
from reportgen.config.schema import Config
from reportgen.errors import InputError, ReportgenError, unreadable
from reportgen.report.diff import DiffReport, make_diff
from reportgen.sources.find.naming import folder_name
from reportgen.sources.formats.detection import head_of
from reportgen.sources.formats.kinds import kind_of_file
from reportgen.sources.formats.state import decoded
from reportgen.sources.source import MANIFEST, is_checkpoint
from reportgen.wording import natural_order

Reports = dict[str, StoredReport]

_REPORT = "report.json"


def diff_runs(old: str | None, new: str, against: str | None, limits: Sequence[str], config: Config) -> DiffReport:
    """Return the diff between the runs of `new` and those of `old`, or of the same reports at the commit `against`."""
    if (old is None) == (against is None):
        raise ReportgenError("Name the old and the new runs, or the new ones and --against REF.")
    parsed = [parse_limit(limit) for limit in limits or config.diff.max_regression]
    stored = _on_disk(Path(new))
    after = _parsed(stored, Path(new)) if stored else _from_logs(new, config)
    if old is not None:
        earlier = _on_disk(Path(old))
        before = _parsed(earlier, Path(old)) if earlier else _from_logs(old, config)
        # Two runs that the user has set side by side belong together, whatever they are called.
        are_two_runs = len(before) == len(after) == 1 and not (
            _are_in_subfolders(earlier) and _are_in_subfolders(stored)
        )
    else:
        place = Path(new) if stored else config.output
        earlier = reports_at(against or "", place)
        before = _parsed(earlier, Path(f"{against}:{place}"))
        are_two_runs = bool(stored) and len(before) == len(after) == 1 and not _are_in_subfolders(stored)
        if not stored:
            before = _of_these_runs(before, after, f"{place} at {against}")
    if are_two_runs:
        before = dict(zip(after, before.values(), strict=True))
    sides = [{name: side_of(report, config.metrics) for name, report in one.items()} for one in (before, after)]
    names = sorted({*before, *after}, key=natural_order)
    return make_diff([run_change(name, sides[0].get(name), sides[1].get(name)) for name in names], parsed)


def _on_disk(path: Path) -> dict[PurePosixPath, bytes]:
    """Return the stored reports at a path, by their paths within it. A run has none, even if its card has one."""
    try:
        if path.is_file():
            is_a_report = path.name == _REPORT or (kind_of_file(path) is None and '"schema"' in head_of(path))
            return {PurePosixPath(): path.read_bytes()} if is_a_report else {}
        if (path / _REPORT).is_file():
            return {PurePosixPath(_REPORT): (path / _REPORT).read_bytes()}
        if not (path / MANIFEST).exists() and _is_a_run(path):
            return {}
        return {PurePosixPath(file.parent.name, _REPORT): file.read_bytes() for file in path.glob(f"*/{_REPORT}")}
    except OSError as error:
        raise unreadable(path, error) from None


def _is_a_run(folder: Path) -> bool:
    children = list(folder.glob("*"))
    return any(is_checkpoint(child.name) or child.name == "runs" or kind_of_file(child) for child in children)


def _are_in_subfolders(files: Mapping[PurePosixPath, bytes]) -> bool:
    return any(path.parent.name for path in files)


def _parsed(files: Mapping[PurePosixPath, bytes], place: Path) -> Reports:
    reports = {}
    for path, contents in files.items():
        try:
            report = StoredReport.model_validate(json.loads(decoded(contents), parse_constant=lambda _: None))
        except (ValueError, ValidationError, RecursionError):
            raise InputError(place / path, "is no report that this release can read; build it again") from None
        reports[path.parent.name or folder_name(report.name)] = report
    return reports


def _from_logs(typed: str, config: Config) -> Reports:
    reports = {}
    for outcome in diagnose_all([typed], config):
        if isinstance(outcome, ReportgenError):
            raise outcome
        reports[folder_name(outcome.name)] = StoredReport.model_validate(outcome.data)
    return reports


def _of_these_runs(before: Reports, after: Reports, where: str) -> Reports:
    """Return the committed reports to compare logs with. One run says nothing about whether others were removed."""
    if not before:
        raise InputError(where, "holds no reports; name the folder of reports, or set `output` in the config")
    return before if len(after) > 1 else {name: report for name, report in before.items() if name in after}
