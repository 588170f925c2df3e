"""Keeps the comparison up to date with the runs of a build, and finds the reports of runs that are gone.

The output folder has a manifest of its own. Its inputs are the comparison's settings and the fingerprint of each run's
report, so the comparison is stale as soon as one of the reports is out of date:

    {
      "schema": 1,
      "fingerprint": "7420…",
      "files": {"index.html": "e2cf…"},
      "inputs": {
        "the comparison's settings or its list of unread runs": "14b2…",
        "seed1": "c4ab…",
        "seed2": "not built"
      },
      "gone": ["seed3"],
      "search": "cf1cbb66a638b486",
      "side_by_side": true
    }

An orphan is the report of a run that is gone, as that of seed3 is here. Only `--prune` removes an orphan.
"""

import glob
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING

from reportgen.builds.options import Options
from reportgen.builds.outcome import BuildResult
from reportgen.builds.status import NOT_BUILT, Hashes, ReportStatus, describe_changes, describe_live_script, hash_of
from reportgen.config.schema import Config
from reportgen.errors import InputError, ReportgenError
from reportgen.publish.atomic import write_atomically
from reportgen.publish.folder import clear_folder, find_stale_files, read_manifest, write_folder
from reportgen.publish.manifest import IndexManifest, RunManifest
from reportgen.render.formats import INDEX_FILES, REPORT_FILES, figure_notices, index_files, index_formats
from reportgen.sources.file_names import MANIFEST, name_within_run
from reportgen.sources.find.naming import folder_name
from reportgen.sources.source import Source
from reportgen.wording import listing

if TYPE_CHECKING:
    from reportgen.analysis.comparison.ranking import BaselineProblem

_SETTINGS_INPUT = "the comparison's settings or its list of unread runs"
"""The name of the comparison's one input that is not a run."""

_SEARCH_HASH_DIGITS = 16


@dataclass
class Job:
    """One run on its way through a build."""

    status: ReportStatus
    """The status of its report when the build began."""
    new_manifest: RunManifest | None = None
    """The manifest of its new report, once that has been rendered."""
    notices: tuple[str, ...] = ()
    error: ReportgenError | None = None
    """Why the run could not be read, or its report could not be written."""

    @property
    def source(self) -> Source:
        return self.status.source

    @property
    def folder(self) -> Path:
        return self.status.folder

    @property
    def manifest(self) -> RunManifest:
        """Return the manifest of the new report, or that of the old report if none was rendered."""
        return self.new_manifest or self.status.manifest

    @property
    def rebuilt(self) -> bool:
        return self.new_manifest is not None

    @property
    def is_current(self) -> bool:
        """Return whether the run has an up-to-date report by now."""
        if self.error is not None:
            return False
        return self.rebuilt or not self.status.stale_files

    @property
    def fingerprint(self) -> str:
        """Return what the comparison records as this run's hash."""
        if not self.is_current:
            return NOT_BUILT
        return self.manifest.fingerprint or ""


# The comparison


@dataclass(frozen=True)
class IndexUpdate:
    """Decides whether the comparison is written, left alone or removed, and does that.

    With `options.check` it changes nothing, and only lists the stale pages in the result.
    """

    jobs: Sequence[Job]
    not_found: Sequence[InputError]
    """An error for each input that matched no run."""
    orphans: Sequence[Path]
    search_hash: str
    """The result of `hash_search_location`."""
    config: Config
    options: Options

    def apply(self, result: BuildResult) -> BuildResult:
        """Update the comparison, and return the build's result with the outcome added."""
        old = read_manifest(self.config.output, IndexManifest)
        try:
            return self._write_keep_or_remove(result, old)
        except ReportgenError as error:
            return _add_error(result, error)

    def _write_keep_or_remove(self, result: BuildResult, old: IndexManifest) -> BuildResult:
        has_index = bool(_index_pages(old))
        is_named_directly = self.jobs[0].source.options.named_directly
        is_sweep = len(self.jobs) + len(self.not_found) > 1
        if self.options.watching and has_index and not is_named_directly:
            is_sweep = True  # The page that is open must go on showing the run that is left.

        was_any_run_read = any(not job.error for job in self.jobs)
        if is_sweep and index_formats(self.config) and (was_any_run_read or has_index):
            return self._write_if_stale(result, old)
        if not has_index:
            return result

        # The folder has a comparison from an earlier build, and this build writes none.
        if is_sweep and old.inputs == self._hash_inputs():
            return result  # It is in formats that were not asked for this time, but it is still current.
        if not is_sweep and is_named_directly:
            return self._keep_and_warn(result, old)
        return self._remove(result, old)

    def _write_if_stale(self, result: BuildResult, old: IndexManifest) -> BuildResult:
        output = self.config.output
        pages = list(index_formats(self.config))
        inputs = self._hash_inputs()
        changes = describe_changes(old.inputs, inputs)
        changes += describe_live_script(old, is_watched=self.options.watching)
        stale = find_stale_files(output, old, changes, pages)
        if self.options.check:
            return _add_stale(result, stale)

        manifest = old
        if stale or self.options.force:
            files, trouble, notices = self._render()
            manifest = self._make_manifest(inputs, trouble)
            removals = write_folder(output, files, manifest, force=self.options.force)
            result = _add_notices(result, [*removals, *notices])
        result = replace(result, index=tuple(output / page for page in pages))

        # A problem with the baseline is in the manifest, so a build that writes nothing reports it too.
        if manifest.is_a_mistake:
            return _add_error(result, ReportgenError(manifest.trouble))
        if manifest.trouble:
            return _add_notices(result, [manifest.trouble])
        return result

    def _keep_and_warn(self, result: BuildResult, old: IndexManifest) -> BuildResult:
        """Keep the comparison when only one of its runs was named, and say if it is now out of date."""
        (job,) = self.jobs
        name = job.folder.name
        changes = [f"{folder.name} no longer exists" for folder in self.orphans]
        if name in old.inputs and old.inputs[name] != job.fingerprint:
            changes.append(f"{name} changed")
        if not changes:
            return result

        page = self.config.output / _index_pages(old)[0]
        reason = f"is out of date ({listing(changes)}); to update it, build all its runs together"
        if self.options.check:
            return _add_stale(result, {page: reason})

        other_runs = old.inputs.keys() - {_SETTINGS_INPUT, name}
        gone_runs = {folder.name for folder in self.orphans}
        if self.options.prune and other_runs <= gone_runs:  # Nothing is left to compare with.
            return self._remove(result, old)
        return _add_notices(result, [f"{page} {reason}."])

    def _remove(self, result: BuildResult, old: IndexManifest) -> BuildResult:
        output = self.config.output
        if self.options.check:
            stale = {output / name: "compares runs that no longer exist" for name in _index_pages(old)}
            return _add_stale(result, stale)
        return _add_notices(result, clear_folder(output))

    def _hash_inputs(self) -> Hashes:
        """Return the hash of the comparison's settings, and then each run's fingerprint in the order of the names."""
        settings = hash_of(self.config.title, self.config.comparison.model_dump(), self._unread_runs())
        fingerprints = sorted((job.folder.name, job.fingerprint) for job in self.jobs)
        return {_SETTINGS_INPUT: settings} | dict(fingerprints)

    def _unread_runs(self) -> list[tuple[str, str]]:
        """Return the name of each run that could not be read and the cause. Paths and advice stay in the terminal."""
        unread = [(_public_name(error.where), error.cause) for error in self.not_found]
        for job in self.jobs:
            # A job that was rebuilt has been read, so its error comes from writing.
            if isinstance(job.error, InputError) and not job.rebuilt:
                unread.append((job.source.name, job.error.cause))
            elif job.error:
                unread.append((job.source.name, "its report could not be written"))
        return sorted(unread)

    def _render(self) -> "tuple[dict[str, bytes], BaselineProblem | None, tuple[str, ...]]":
        """Return the comparison's files, what is wrong with its baseline, if anything, and its notices."""
        # These need numpy, which a build with nothing to do can spare.
        from reportgen.analysis.comparison.digest import unpack_digest
        from reportgen.builds.pipeline import examine, overflow_allowed
        from reportgen.report.comparison.index import make_index

        digests = []
        chains = {}
        for job in self.jobs:
            if job.error:
                continue
            digest = unpack_digest(job.manifest.digest)
            if digest is None:  # The stored one is damaged or from another release, so the run is read again.
                digest = examine(job.source, self.config).digest
            digests.append(digest)
            if job.source.stages and job.manifest.own_stage:
                chains[job.source.name] = [*job.source.stages, job.manifest.own_stage]

        with overflow_allowed():
            index = make_index(digests, self._unread_runs(), self.config, chains)
            files = index_files(index, self.config, self.options.helper)
        return files, index.trouble, figure_notices(index, self.config, for_run=False)

    def _make_manifest(self, inputs: Hashes, trouble: "BaselineProblem | None") -> IndexManifest:
        return IndexManifest(
            fingerprint=hash_of(inputs),
            inputs=inputs,
            side_by_side=_share_parent_folder(self.jobs),
            search=self.search_hash,
            trouble=trouble.sentence if trouble else "",
            is_a_mistake=bool(trouble and trouble.is_a_mistake),
        )


def _index_pages(manifest: IndexManifest) -> list[str]:
    """Return the comparison's pages in a manifest. There are none if the folder holds a run's report instead."""
    pages_only_a_run_has = REPORT_FILES - INDEX_FILES
    if manifest.files.keys() & pages_only_a_run_has:
        return []
    return [name for name in manifest.files if name in INDEX_FILES]


def _public_name(typed_path: str) -> str:
    """Return the last part of a path, without the host's name that the name of an event file holds."""
    file_name = PureWindowsPath(typed_path).name  # This class splits at both / and \.
    return Path(name_within_run(Path(file_name))).name


def is_part_of_sweep(source: Source, output: Path) -> bool:
    """Return whether a run that is named alone is part of a comparison whose other runs may still exist."""
    index = read_manifest(output, IndexManifest)
    run_name = folder_name(source.name)
    if not source.options.named_directly or run_name not in index.inputs:
        return False
    if not index.side_by_side:
        return True  # The other runs could be anywhere, so they may well exist.
    parent = source.files.place.parent
    return any(_holds_run(parent, name) for name in index.inputs if name != run_name)


def _share_parent_folder(jobs: Sequence[Job]) -> bool:
    """Return whether the runs lie in one folder, under their own names."""
    if len(_parent_folders(jobs)) != 1:
        return False
    for job in jobs:
        place = job.source.files.place
        if job.folder.name not in (place.name, place.stem):
            return False
    return True


def _parent_folders(jobs: Sequence[Job]) -> set[Path]:
    return {job.source.files.place.parent for job in jobs}


def _holds_run(parent: Path, name: str) -> bool:
    """Return whether a folder has something that is named like a run, such as `seed1/` or `seed1.log`."""
    return (parent / name).exists() or any(parent.glob(f"{glob.escape(name)}.*"))


# The reports of runs that are gone


def hash_search_location(inputs: Sequence[str], jobs: Sequence[Job], output: Path) -> str:
    """Return a hash that tells one sweep's place from another's, and is the same in every clone."""
    if not _share_parent_folder(jobs):
        input_names = sorted(Path(typed).resolve().name for typed in inputs)
        return hash_of(input_names)[:_SEARCH_HASH_DIGITS]

    parent = jobs[0].source.files.place.parent
    parent_name = parent.name
    # A folder that also holds the reports is most likely a repository, whose name differs between clones.
    if output.absolute().is_relative_to(parent):
        parent_name = ""
    return hash_of(parent_name)[:_SEARCH_HASH_DIGITS]


def find_orphans(jobs: Sequence[Job], retrained: set[str], search_hash: str, output: Path) -> list[Path]:
    """Return the report folders whose runs are known to be gone.

    Such a run was compared with some of this build's runs before, and this build has looked where it used to be.
    `retrained` names the runs of this build whose files have changed.
    """
    index = read_manifest(output, IndexManifest)
    run_names = {job.folder.name for job in jobs}
    if not _is_same_sweep(index, run_names, retrained) or not _is_same_search(index, search_hash):
        return []

    parents = _parent_folders(jobs)
    earlier_names = {*index.inputs, *index.gone}
    orphans = []
    for name in sorted(earlier_names - run_names):
        folder = output / folder_name(name)
        if not _holds_compared_report(folder, index):
            continue
        if not any(_holds_run(parent, folder.name) for parent in parents):
            orphans.append(folder)
    return orphans


def _is_same_sweep(index: IndexManifest, run_names: set[str], retrained: set[str]) -> bool:
    """Return whether this build's runs belong to the sweep that the old comparison was about.

    Another sweep may reuse a name. It then brings other logs under that name, and new names too. So the sweep is the
    same if it has no new name, or if one of the old names still has its old logs.
    """
    if not index.inputs:
        return True
    known_names = run_names & index.inputs.keys()
    has_no_new_name = known_names == run_names
    has_unchanged_run = bool(known_names - retrained)
    return has_no_new_name or has_unchanged_run


def _is_same_search(index: IndexManifest, search_hash: str) -> bool:
    """Return whether this build has looked for runs where the build of the old comparison did."""
    if index.search:
        return index.search == search_hash
    # The place was not recorded. But if the runs lay in one folder, the others would be beside this build's runs.
    return index.side_by_side


def _holds_compared_report(folder: Path, index: IndexManifest) -> bool:
    """Return whether a folder still holds the report of a run that was part of the comparison."""
    if folder.is_symlink():
        return False
    report = read_manifest(folder, RunManifest)
    if not report.digest:  # A card's report and another comparison have none.
        return False
    # With any other fingerprint, another run has taken over the folder.
    return index.inputs.get(folder.name) in (None, report.fingerprint, NOT_BUILT)


def handle_orphans(result: BuildResult, orphans: Sequence[Path], options: Options) -> BuildResult:
    """Mention the orphans in the build's result, or remove them if `--prune` was given."""
    reason = "is the report of a run that no longer exists; remove it with --prune"
    if options.check:
        return _add_stale(result, dict.fromkeys(orphans, reason))

    notices = []
    for folder in orphans:
        if options.prune:
            clear_folder(folder)
            notices.append(f"Removed the report in {folder}.")
        else:
            notices.append(f"{folder} {reason}.")
    return _add_notices(result, notices)


def record_orphans(orphans: Sequence[Path], jobs: Sequence[Job], search_hash: str, output: Path) -> None:
    """Note the orphans in the output's manifest, because the comparison no longer lists their runs."""
    old = read_manifest(output, IndexManifest)
    if orphans or old.files:
        # A report that was just pruned has no manifest any more.
        names = [folder.name for folder in orphans if (folder / MANIFEST).exists()]
    else:
        # This build has not looked for the recorded orphans, but it may have taken their names.
        run_names = {job.folder.name for job in jobs}
        names = [name for name in old.gone if name not in run_names]
        search_hash = old.search
    if names == old.gone:
        return

    path = output / MANIFEST
    if old.files:
        write_atomically(path, old.model_copy(update={"gone": names}).encoded())
    elif names:  # There is no comparison, so the manifest exists only to list the orphans.
        write_atomically(path, IndexManifest(gone=names, search=search_hash).encoded())
    else:
        path.unlink()


# Adding to a build's result, which is frozen


def _add_notices(result: BuildResult, notices: Iterable[str]) -> BuildResult:
    return replace(result, notices=(*result.notices, *notices))


def _add_stale(result: BuildResult, stale: Mapping[Path, str]) -> BuildResult:
    return replace(result, stale={**result.stale, **stale})


def _add_error(result: BuildResult, error: ReportgenError) -> BuildResult:
    return replace(result, errors=(*result.errors, error))
