"""Gives each run its earlier stages, before its status is worked out and before any worker reads it.

The stage before a run is the first of these that is known:

1. The run whose weights it started from, by the proof of `sources/find/earlier_runs.py`. The candidates are the runs of
   the build, those that `after:` names, and the folders beside the run's own.
2. The run that its last build has proven. A clone lacks the weights that were the proof, so this holds for as long as
   the files of both runs are unchanged. If that run is not here at all, the manifest has what the report said of it.
3. The run that `after:` or `--stages` names.

The stages are among a report's inputs. An earlier stage is read again only if its files have changed.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from reportgen.builds.status import ReportStatus, hash_of, hash_shared_settings, status
from reportgen.config.schema import Config
from reportgen.errors import InputError, ReportgenError
from reportgen.notices import for_author
from reportgen.publish.folder import read_manifest
from reportgen.publish.manifest import EarlierStage, IndexManifest, RunManifest
from reportgen.sources.find.discovery import requested_run, requested_runs
from reportgen.sources.find.earlier_runs import Match, WeightsSearch, local_folder, recorded_stamp, reference_adapter
from reportgen.sources.find.naming import folder_name
from reportgen.sources.source import Source
from reportgen.sources.stage import LinkBasis

Chain = tuple[EarlierStage, ...]
"""The stages before a run, oldest first."""


class _Link(NamedTuple):
    """The run that another one started from."""

    source: Source
    checkpoint: int | None
    basis: LinkBasis


def status_with_stages(
    source: Source,
    config: Config,
    folder: Path | None = None,
    *,
    manifest: RunManifest | None = None,
    others: Sequence[Source] = (),
) -> ReportStatus:
    """Return the status of a run that is handled by itself. `others` are runs that may be its earlier stages."""
    report_status = status(source, config, folder, manifest=manifest)
    return StageFinder(config, [source, *others]).add_to_status(report_status)


def add_stages(statuses: Sequence[ReportStatus], config: Config) -> list[ReportStatus]:
    """Return the statuses of a build's runs, each with its earlier stages."""
    finder = StageFinder(config, [report.source for report in statuses], statuses)
    return [finder.add_to_status(report) for report in statuses]


class StageFinder:
    """Finds the earlier stages of the runs of one command."""

    def __init__(self, config: Config, sources: Sequence[Source], statuses: Sequence[ReportStatus] = ()) -> None:
        """`statuses` is given only by a build, whose reports lie side by side."""
        self._config = config
        self._by_name = {source.name: source for source in sources}
        self._statuses = {report.source.name: report for report in statuses}
        self._search = WeightsSearch()
        self._sources = sources
        self._found_runs: dict[Path, Source | None] = {}
        self._are_files_same: dict[tuple[str, Path, str | None], bool] = {}
        self._described: dict[tuple[str, Path, int | None], EarlierStage] = {}

    def add_to_status(self, report: ReportStatus) -> ReportStatus:
        """Return the status of a run that knows its earlier stages."""
        source = self.add_to_source(report.source, report.manifest)
        if source is report.source:  # The status keeps the answers that it has worked out.
            return report
        return replace(report, source=source)

    def add_to_source(self, source: Source, manifest: RunManifest) -> Source:
        """Return the run with its earlier stages. `manifest` is that of its last report."""
        chain = self._chain_before(source, manifest, later=[])
        if not chain:
            return source

        stages = []
        for earlier in chain:
            has_report = source.options.in_comparison and self._has_report(earlier.stage.name)
            stages.append(replace(earlier.stage, has_report=has_report))
        records = tuple(earlier.model_dump(mode="json", exclude_defaults=True) for earlier in chain)
        source = replace(source, stages=tuple(stages), cached=replace(source.cached, stages=records))

        stated = source.options.after
        if stated and stated != stages[-1].name:
            notice = for_author(f"The config has `after: {stated}`, but this run started from {stages[-1].name}.")
            source = replace(source, files=replace(source.files, notices=(*source.files.notices, notice)))
        return source

    def _chain_before(self, source: Source, manifest: RunManifest, later: list[Source]) -> Chain:
        """Return the stages before a run. `later` has the runs that came after it, newest first."""
        stated = self._stated_link(source)
        link = self._proven_link(source, manifest, stated)

        remembered = manifest.stages
        if link is None and remembered and remembered[-1].stage.basis == "proven":
            last = remembered[-1]
            if not self._status(source, manifest).changed_files:
                earlier_run = self._run_named(last.stage.name, source)
                if earlier_run is None:
                    return tuple(remembered)
                if self._has_same_files(earlier_run, last.manifest):
                    link = _Link(earlier_run, last.checkpoint, "proven")

        link = link or stated
        if link is None:
            is_only_absent = bool(remembered) and remembered[-1].stage.name == source.options.after
            return tuple(remembered) if is_only_absent else ()
        later = [*later, source]
        _refuse_circle(link.source, later)

        # The manifest of this run's report stands in for that of the earlier stage, which may have no report.
        known = None
        earlier_manifest = RunManifest()
        if remembered and remembered[-1].stage.name == link.source.name:
            known = remembered[-1]
            earlier_manifest = known.manifest.model_copy(update={"stages": remembered[:-1]})
        if local_folder(link.source) in self._unchanged_folders and link.source.name in self._statuses:
            earlier_manifest = self._statuses[link.source.name].manifest
        before = self._chain_before(link.source, earlier_manifest, later)
        try:
            return *before, self._describe(link, known)
        except InputError as error:
            if link.basis == "proven" or self._statuses:  # A build goes on, and reports that run's own error.
                return ()
            raise InputError(
                error.where, f"is the stage before {source.name}, and {error.cause}", error.advice
            ) from None

    # The run that the user names

    def _stated_link(self, source: Source) -> _Link | None:
        name = source.options.after
        if name is None:
            return None
        if name == source.name:
            raise ReportgenError(
                f"{name}: `after:` names the run itself; set it to the run that provided the initial weights."
            )
        earlier_run = self._run_named(name, source)
        if earlier_run:
            return _Link(earlier_run, None, "stated")
        # The config lists that run, but it has not started or is not on this machine.
        if any(name == (entry.name or Path(entry.path).name) for entry in self._config.runs):
            return None

        other_names = sorted({*self._by_name, *self._listed_runs} - {source.name})
        suggestions = get_close_matches(name, other_names, n=1) or other_names
        advice = f"use a run's name, such as {suggestions[0]!r}" if suggestions else "list that run under `runs:`"
        raise ReportgenError(f"{source.name}: `after:` names {name!r}, which is not a known run; {advice}.")

    def _run_named(self, name: str, later_run: Source) -> Source | None:
        """Look for a run among those of the command, then in the config, and then beside a later run."""
        found = self._by_name.get(name) or self._listed_runs.get(name)
        if found:
            return found
        folder = local_folder(later_run)
        if folder is None:
            return None
        neighbour = folder.parent / name
        if neighbour != folder and neighbour in self._search.neighbours(folder.parent):
            return self._run_in(neighbour)
        return None

    @cached_property
    def _listed_runs(self) -> dict[str, Source]:
        """Return the runs of the config, by name."""
        if not self._config.runs:
            return {}
        sources, _ = requested_runs([], None, self._config)
        return {source.name: source for source in sources}

    # The run that the weights prove

    def _proven_link(self, source: Source, manifest: RunManifest, stated: _Link | None) -> _Link | None:
        recorded = recorded_stamp(source)
        reference = reference_adapter(source)
        if not recorded and not reference:
            return None
        candidates = self._candidates(source, stated)
        if not candidates:
            return None

        if recorded:
            link = self._choose(self._search.find_stamp(recorded, candidates), stated)
            if link and _is_own_stamp(recorded, source):
                return link
        if reference:
            return self._choose(self._search.find_adapter(reference, candidates), stated)
        return None

    def _choose(self, matches: Iterable[Match], stated: _Link | None) -> _Link | None:
        """Return the one run among the matches that was meant, if that is clear."""
        links = []
        for match in matches:
            if stated and match.folder == local_folder(stated.source):
                return _Link(stated.source, match.checkpoint, "proven")
            if earlier_run := self._run_in(match.folder):
                links.append(_Link(earlier_run, match.checkpoint, "proven"))
        # Copies of a run have equal weights, and nothing shows which one was meant, unless only one is being built.
        if len(links) > 1:
            links = [link for link in links if local_folder(link.source) in self._by_folder]
        return links[0] if len(links) == 1 else None

    def _candidates(self, source: Source, stated: _Link | None) -> set[Path]:
        """Return the folders in which to look for the weights that a run started from."""
        folder = local_folder(source)
        folders = set(self._folders)
        if folder:
            folders |= self._search.neighbours(folder.parent)
        if stated and (stated_folder := local_folder(stated.source)):
            folders.add(stated_folder)
        if folder in self._unchanged_folders:
            folders -= self._unchanged_folders
        return folders - {folder}

    @cached_property
    def _folders(self) -> set[Path]:
        return set(self._by_folder)

    @cached_property
    def _unchanged_folders(self) -> set[Path]:
        """Return the folders of the runs that the last build compared, if their files are the same.

        That build has looked for links between them, so a build with nothing to do reads no tensor.
        """
        folders = set()
        for folder, source in self._by_folder.items():
            report = self._statuses.get(source.name)
            if report is None or report.manifest.fingerprint is None:
                continue
            was_compared = self._index.inputs.get(report.folder.name) == report.manifest.fingerprint
            # A run with stages has other settings once it knows them, so only its files can be compared here.
            changes = report.changed_files if report.manifest.stages else report.changed_inputs
            if was_compared and not changes:
                folders.add(folder)
        return folders

    @cached_property
    def _by_folder(self) -> dict[Path, Source]:
        by_folder = {}
        for source in self._sources:
            if folder := local_folder(source):
                by_folder[folder] = source
        return by_folder

    def _run_in(self, folder: Path) -> Source | None:
        """Return the run in a folder, or None if it has no log."""
        if folder in self._by_folder:
            return self._by_folder[folder]
        if folder not in self._found_runs:
            self._found_runs[folder] = _find_run(folder, self._config)
        return self._found_runs[folder]

    # What a report says of an earlier stage

    def _describe(self, link: _Link, known: EarlierStage | None) -> EarlierStage:
        """Return the stage, as `known` has it if nothing has changed. The runs after one stage share the answer."""
        key = (link.source.name, link.source.files.place, link.checkpoint)
        if key not in self._described:
            report = self._status(_as_stage(link.source), known.manifest if known else None)
            if known and known.checkpoint == link.checkpoint and known.manifest.inputs and not report.changed_inputs:
                self._described[key] = known
            else:
                self._described[key] = _read_stage(report, link.checkpoint)
        described = self._described[key]
        return described.model_copy(update={"stage": replace(described.stage, basis=link.basis)})

    def _has_same_files(self, source: Source, manifest: RunManifest) -> bool:
        """Return whether an earlier stage is as a manifest lists it. The runs after one stage share the answer."""
        key = (source.name, source.files.place, manifest.fingerprint)
        if key not in self._are_files_same:
            self._are_files_same[key] = not self._status(_as_stage(source), manifest).changed_files
        return self._are_files_same[key]

    def _status(self, source: Source, manifest: RunManifest | None) -> ReportStatus:
        of_build = self._statuses.get(source.name)
        if of_build and of_build.source is source and of_build.manifest is manifest:
            return of_build
        return status(source, self._config, manifest=manifest, shared_hashes=self._shared_hashes)

    @cached_property
    def _shared_hashes(self) -> dict[str, str]:
        return hash_shared_settings(self._config)

    @cached_property
    def _index(self) -> IndexManifest:
        return read_manifest(self._config.output, IndexManifest)

    def _has_report(self, name: str) -> bool:
        """Return whether a run has a report in this build, or in the sweep of a run that is rebuilt by itself."""
        if len(self._statuses) > 1:
            return name in self._statuses
        return folder_name(name) in self._index.inputs


def _find_run(folder: Path, config: Config) -> Source | None:
    try:
        source = requested_run(str(folder), None, config)
    except InputError:
        return None
    return source if local_folder(source) == folder else None


def _as_stage(source: Source) -> Source:
    """Return a run without the options that depend on the command, and that do not matter to a later stage."""
    return source.with_options(title=None, notes=None, in_comparison=False)


def _refuse_circle(earlier_run: Source, later: list[Source]) -> None:
    for position, run in enumerate(later):
        if run.files.place == earlier_run.files.place and run.paths == earlier_run.paths:
            circle = " after ".join(source.name for source in [*later[position:], earlier_run])
            raise ReportgenError(f"The stages form a cycle: {circle}. Correct `after:`, or the order of --stages.")


def _is_own_stamp(stamp: str, source: Source) -> bool:
    """Return whether the record with this stamp is that of the run, and not one that an earlier training has left."""
    from reportgen.sources.assemble.reader import read_run  # It needs numpy, which loads slowly.

    try:
        provenance = read_run(source).setup.provenance
    except InputError:
        return False
    return provenance is not None and provenance.starting_weights == stamp


def _read_stage(report: ReportStatus, checkpoint: int | None) -> EarlierStage:
    # These need numpy, which a build with nothing to do can spare.
    from reportgen.builds.pipeline import examine

    examined = examine(report.source, report.config)
    files_hash = hash_of(sorted(examined.facts.run.inputs.used.items()))
    stage = replace(examined.stage(checkpoint), files_hash=files_hash)
    return EarlierStage(stage=stage, checkpoint=checkpoint, manifest=examined.inputs_manifest)
