"""Works out what each run's report would say, without drawing or writing anything."""

from collections.abc import Iterator, Sequence
from functools import partial

from reportgen.builds.pipeline import Examined, examine
from reportgen.builds.stages import StageFinder
from reportgen.builds.status import restore_dates_from_card
from reportgen.builds.workers import map_runs
from reportgen.config.schema import Config
from reportgen.errors import ReportgenError
from reportgen.publish.folder import read_manifest
from reportgen.publish.hub import REPORT_FOLDER
from reportgen.publish.manifest import RunManifest
from reportgen.sources.find.discovery import requested_runs
from reportgen.sources.source import Source


def diagnose_run(source: Source, config: Config, finder: StageFinder | None = None) -> Examined:
    """Return what the files in a run's folder show. What a build has left elsewhere does not count."""
    finder = finder or StageFinder(config, [source])
    card_manifest = read_manifest(source.files.place / REPORT_FOLDER, RunManifest)
    return examine(finder.add_to_source(restore_dates_from_card(source), card_manifest), config)


def diagnose_all(inputs: Sequence[str], config: Config) -> Iterator[Examined | ReportgenError]:
    """Yield an error for each input that was not found, and then each run as soon as it has been read."""
    sources, not_found = requested_runs(inputs, None, config)
    yield from not_found
    diagnose = partial(diagnose_run, finder=StageFinder(config, sources))
    for _, outcome in map_runs(diagnose, sources, config, executor=None):
        yield outcome
