"""One run, from its files to those of its report. Rendering writes nothing, so it can run in any worker."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from reportgen.analysis.comparison import Digest, digest
from reportgen.analysis.facts import Facts, analyse
from reportgen.analysis.weights import Choice
from reportgen.commands.fingerprint import run_fingerprint, settings_fingerprint
from reportgen.config.schema import Config
from reportgen.findings.diagnosis import Diagnosis, diagnose
from reportgen.publish.folder import write_folder
from reportgen.publish.manifest import Manifest
from reportgen.render.formats import Files, report_files
from reportgen.report.data import result_data
from reportgen.report.report import Report, make_report
from reportgen.sources.reader import read_run
from reportgen.sources.source import Source

# A run that blew up logs values whose sums and squares overflow. That is data, and no cause for a library's warning.
overflow_allowed = partial(np.errstate, all="ignore")


@dataclass(frozen=True)
class Rendered:
    """A report that is ready to be written."""

    files: Files
    manifest: Manifest
    notices: tuple[str, ...]
    digest: Digest

    def write(self, folder: Path, *, force: bool) -> None:
        write_folder(folder, self.files, self.manifest, force=force)


def examine(source: Source, config: Config, told: Choice | None = None) -> tuple[Facts, Diagnosis]:
    with overflow_allowed():
        facts = analyse(read_run(source), config, told)
        return facts, diagnose(facts, config.findings)


def digest_run(source: Source, config: Config) -> Digest:
    with overflow_allowed():
        facts = analyse(read_run(source), config)
        return digest(facts, result_data(facts.result))


def render_run(source: Source, config: Config) -> Rendered:
    return render_examined(source, *examine(source, config), config)[0]


def render_examined(source: Source, facts: Facts, diagnosis: Diagnosis, config: Config) -> tuple[Rendered, Report]:
    with overflow_allowed():
        report = make_report(facts, diagnosis, config, source.title, source.notes)
        files = report_files(report, config)
        manifest = Manifest(
            run_fingerprint(source, settings_fingerprint(config)),
            headline=report.headline.verdict,
            findings=diagnosis.tally,
        )
        return Rendered(files, manifest, facts.run.notices, digest(facts, report.data["result"])), report
