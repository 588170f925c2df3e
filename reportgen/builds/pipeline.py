"""Takes one run from its logs to the files of its report. Rendering writes nothing, so any worker can do it."""

from concurrent.futures import Executor
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np

from reportgen.analysis.comparison.digest import Digest, FindingTag, digest
from reportgen.analysis.facts import Facts, analyse
from reportgen.builds.status import arguments_to_remember, combined, run_settings, shared_settings
from reportgen.config.schema import Config
from reportgen.findings.diagnosis import Diagnosis, diagnose
from reportgen.publish.folder import write_folder
from reportgen.publish.manifest import RunManifest
from reportgen.render.formats import Files, report_files
from reportgen.report.run.data import result_data
from reportgen.report.run.report import Report, make_report
from reportgen.sources.assemble.reader import read_run
from reportgen.sources.source import Source

# A run that blew up logs values whose sums and squares overflow. That is data, and no cause for a library's warning.
overflow_allowed = partial(np.errstate, all="ignore")


@dataclass(frozen=True)
class Rendered:
    """A report that is ready to be written."""

    files: Files
    manifest: RunManifest
    notices: tuple[str, ...]
    digest: str
    """What a comparison needs of the run, packed as text."""

    def write(self, folder: Path, *, force: bool) -> list[str]:
        """Write the report and its manifest into a folder, and return a notice of what was removed."""
        return write_folder(folder, self.files, self.manifest, force=force)


@dataclass(frozen=True)
class Examined:
    """A run that has been read, analysed and checked."""

    source: Source
    facts: Facts
    diagnosis: Diagnosis

    def report(self, config: Config) -> Report:
        """Return what the report says, in no particular format."""
        with overflow_allowed():
            return make_report(self.facts, self.diagnosis, config, self.source)

    def manifest(self, report: Report, config: Config) -> RunManifest:
        """Return the record of what the report is built from."""
        run, predictions, read = self.facts.run, self.facts.predictions, self.facts.run.inputs
        inputs = run_settings(self.source, shared_settings(config)) | dict(read.used)
        return RunManifest(
            fingerprint=combined(inputs),
            inputs=inputs,
            passed_over=dict(read.passed_over),
            too_old=list(read.too_old),
            training=read.training,
            arguments=arguments_to_remember(run),
            weights=asdict(run.saved_weights) if run.saved_weights else {},
            predictions=predictions.packed() if predictions else "",
            headline=report.headline.verdict,
            findings=self.diagnosis.tally,
        )

    def render(self, report: Report, config: Config, helper: Executor | None = None) -> Rendered:
        """Draw the figures and return the report's files."""
        with overflow_allowed():
            files = report_files(report, config, helper)
        return Rendered(files, self.manifest(report, config), self.facts.run.notices, self.digest().packed())

    def digest(self) -> Digest:
        """Return what a comparison needs of the run."""
        remarks = [FindingTag(finding.id, finding.severity) for finding in self.diagnosis.findings]
        assessment = self.diagnosis.assessment
        answers: dict[str, str] = {"overall": assessment.overall}
        answers |= {name: one.answer for name, one in assessment.answers.items()}
        with overflow_allowed():
            return digest(self.facts, result_data(self.facts), remarks, answers)


def examine(source: Source, config: Config) -> Examined:
    """Read, analyse and check one run."""
    config = config.model_copy(update={"predictions": source.options.predictions})
    with overflow_allowed():
        facts = analyse(read_run(source), config, source.options.weights, source.options.expect)
        return Examined(source, facts, diagnose(facts, config.findings))


def render_run(source: Source, config: Config, helper: Executor | None = None) -> Rendered:
    """Read one run and return the files of its report."""
    examined = examine(source, config)
    return examined.render(examined.report(config), config, helper)
