"""`diagnose`: what each run's report would say, with nothing drawn or written."""

from collections.abc import Iterator, Sequence

from reportgen.commands.pipeline import examine, overflow_allowed
from reportgen.commands.workers import each_run
from reportgen.config.schema import Config
from reportgen.errors import ReportgenError
from reportgen.report.run.overview import Overview, make_overview
from reportgen.sources.find.requested import requested_runs
from reportgen.sources.source import Source


def diagnose_run(source: Source, config: Config) -> Overview:
    examined = examine(source, config)
    with overflow_allowed():
        return make_overview(examined.facts, examined.diagnosis)


def diagnose_all(inputs: Sequence[str], config: Config) -> Iterator[Overview | ReportgenError]:
    """An error for each input that was not found, then each run as soon as it is read."""
    sources, not_found = requested_runs(inputs, None, config)
    yield from not_found
    for _, outcome in each_run(diagnose_run, sources, config, None):
        yield outcome
