"""Works out what each run's report would say, without drawing or writing anything."""

from collections.abc import Iterator, Sequence

from reportgen.builds.pipeline import Examined, examine
from reportgen.builds.status import restore_dates_from_card
from reportgen.builds.workers import map_runs
from reportgen.config.schema import Config
from reportgen.errors import ReportgenError
from reportgen.sources.find.discovery import requested_runs
from reportgen.sources.source import Source


def diagnose_run(source: Source, config: Config) -> Examined:
    """Return what the files in a run's folder show. What a build has left elsewhere does not count."""
    return examine(restore_dates_from_card(source), config)


def diagnose_all(inputs: Sequence[str], config: Config) -> Iterator[Examined | ReportgenError]:
    """Yield an error for each input that was not found, and then each run as soon as it has been read."""
    sources, not_found = requested_runs(inputs, None, config)
    yield from not_found
    for _, outcome in map_runs(diagnose_run, sources, config, executor=None):
        yield outcome
